"""The distributions, each declared once. Gradients come from differentiating these expressions.

A log density puts the terms that do not involve x last, which lets a sum take them out of its loop.
"""

import inspect
import math
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, ClassVar

from filbert.core.errors import ModelError
from filbert.graph.elementwise import exp, log, log1mexp, log1p, softplus, square, where
from filbert.graph.node import Node, constant
from filbert.graph.structure import operand_of
from filbert.shaders.special import HALF_LOG_TWO_PI

LOG_TWO, LOG_PI = math.log(2), math.log(math.pi)

type Bounds = tuple[Node | None, Node | None]


class Domain(Enum):
    """The values that an argument or an outcome may take, as the words that complete "must be"."""

    REAL = "a real number"
    POSITIVE = "positive"
    NON_NEGATIVE = "zero or more"
    PROBABILITY = "between 0 and 1"
    BINARY = "0 or 1"
    COUNT = "a whole number, zero or more"

    @property
    def is_discrete(self) -> bool:
        return self in (Domain.BINARY, Domain.COUNT)

    def contains(self, x: Node) -> Node:
        match self:
            case Domain.POSITIVE:
                return x > 0.0
            case Domain.NON_NEGATIVE:
                return x >= 0.0
            case Domain.PROBABILITY:
                return (x >= 0.0) * (x <= 1.0)
            case Domain.BINARY:
                return x.apply("equal", 0.0) + x.apply("equal", 1.0)
            case Domain.COUNT:
                return (x >= 0.0) * x.apply("equal", x.apply("floor"))
        return constant(1)

    def surely_contains(self, x: Node) -> bool:
        if self in (Domain.POSITIVE, Domain.NON_NEGATIVE):
            return any(operand_of(x, operation) for operation in ("exp", "sigmoid", "softplus"))
        return self is Domain.REAL or (self is Domain.PROBABILITY and bool(operand_of(x, "sigmoid")))


Real = Annotated[Node, Domain.REAL]
Positive = Annotated[Node, Domain.POSITIVE]
NonNegative = Annotated[Node, Domain.NON_NEGATIVE]
Probability = Annotated[Node, Domain.PROBABILITY]


class Distribution:
    """Arguments and x have one shape, or are scalars. The methods need not check that either is valid."""

    name: ClassVar[str]
    support: ClassVar[Domain] = Domain.REAL
    is_proper: ClassVar[bool] = True

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name or cls.__name__
        FAMILIES.setdefault(cls.name, []).append(cls)

    @classmethod
    def domains(cls) -> dict[str, Domain]:
        return {name: hint.__metadata__[0] for name, hint in inspect.get_annotations(cls).items()}

    def bounds(self) -> Bounds:
        return (None if self.support is Domain.REAL else constant(0)), None

    def log_density(self, x: Node) -> Node:
        raise NotImplementedError

    def log_cdf(self, x: Node) -> Node:
        raise ModelError(f"{self.name} has no log CDF, which bounds, `logcdf` and `logsf` need.")

    def log_sf(self, x: Node) -> Node:
        return log1mexp(self.log_cdf(x))


# Each name with its forms, which the names of their arguments tell apart.
FAMILIES: dict[str, list[type[Distribution]]] = {}


@dataclass(frozen=True)
class Normal(Distribution):
    mu: Real
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return -0.5 * square((x - self.mu) / self.sigma) - (log(self.sigma) + HALF_LOG_TWO_PI)

    def log_cdf(self, x: Node) -> Node:
        return ((x - self.mu) / self.sigma).apply("normal_log_cdf")

    def log_sf(self, x: Node) -> Node:
        return ((self.mu - x) / self.sigma).apply("normal_log_cdf")


@dataclass(frozen=True)
class HalfNormal(Distribution):
    support = Domain.NON_NEGATIVE
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return Normal(constant(0), self.sigma).log_density(x) + LOG_TWO

    def log_cdf(self, x: Node) -> Node:
        # Near zero the survival function is too close to 1 to subtract, and a series takes over.
        z = x / self.sigma
        series = (
            log(z) + log1p(square(z) * (square(z) * (1 / 40 - square(z) / 336) - 1 / 6)) + (LOG_TWO - HALF_LOG_TWO_PI)
        )
        return where(z < 0.03, series, log1mexp(self.log_sf(x)))

    def log_sf(self, x: Node) -> Node:
        return Normal(constant(0), self.sigma).log_sf(x) + LOG_TWO


@dataclass(frozen=True)
class LogNormal(Distribution):
    support = Domain.POSITIVE
    mu: Real
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_density(log(x)) - log(x)

    def log_cdf(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_cdf(log(x))

    def log_sf(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_sf(log(x))


@dataclass(frozen=True)
class StudentT(Distribution):
    nu: Positive
    mu: Real
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        kernel = -0.5 * (self.nu + 1.0) * log1p(square((x - self.mu) / self.sigma) / self.nu)
        return kernel + (self.nu.apply("student_t_log_constant") - log(self.sigma))

    def log_cdf(self, x: Node) -> Node:
        return self._log_below((x - self.mu) / self.sigma)

    def log_sf(self, x: Node) -> Node:
        return self._log_below((self.mu - x) / self.sigma)

    def _log_below(self, t: Node) -> Node:
        if not self.nu.is_known:
            raise ModelError(
                "the log CDF of StudentT, which bounds need too, takes only a `nu` that is a number or data."
            )
        return self.nu.apply("student_t_log_cdf", t)


@dataclass(frozen=True)
class Cauchy(Distribution):
    loc: Real
    scale: Positive

    def log_density(self, x: Node) -> Node:
        return -log1p(square((x - self.loc) / self.scale)) - (log(self.scale) + LOG_PI)

    def log_cdf(self, x: Node) -> Node:
        return _log_share_above((self.loc - x) / self.scale)

    def log_sf(self, x: Node) -> Node:
        return _log_share_above((x - self.loc) / self.scale)


def _log_share_above(z: Node) -> Node:
    return where(z > 0.0, log(z.apply("arccot") / math.pi), log1p(-(-z).apply("arccot") / math.pi))


@dataclass(frozen=True)
class HalfCauchy(Distribution):
    support = Domain.NON_NEGATIVE
    scale: Positive

    def log_density(self, x: Node) -> Node:
        return Cauchy(constant(0), self.scale).log_density(x) + LOG_TWO

    def log_cdf(self, x: Node) -> Node:
        return _log_share_above(self.scale / x) + LOG_TWO

    def log_sf(self, x: Node) -> Node:
        return _log_share_above(x / self.scale) + LOG_TWO


@dataclass(frozen=True)
class Exponential(Distribution):
    support = Domain.NON_NEGATIVE
    rate: Positive

    def log_density(self, x: Node) -> Node:
        return self.log_sf(x) + log(self.rate)

    def log_cdf(self, x: Node) -> Node:
        return log1mexp(self.log_sf(x))

    def log_sf(self, x: Node) -> Node:
        return -self.rate * x


@dataclass(frozen=True)
class Weibull(Distribution):
    support = Domain.POSITIVE
    shape: Positive
    scale: Positive

    def _log_hazard(self, x: Node) -> Node:
        """Of the cumulative hazard, (x / scale)^shape."""
        return self.shape * (log(x) - log(self.scale))

    def log_density(self, x: Node) -> Node:
        return self._log_hazard(x) + self.log_sf(x) - log(x) + log(self.shape)

    def log_cdf(self, x: Node) -> Node:
        # Far to the left the hazard underflows, and is the CDF.
        return where(self._log_hazard(x) < -40.0, self._log_hazard(x), log1mexp(self.log_sf(x)))

    def log_sf(self, x: Node) -> Node:
        return -exp(self._log_hazard(x))


@dataclass(frozen=True)
class Uniform(Distribution):
    lower: Real
    upper: Real

    def bounds(self) -> Bounds:
        return self.lower, self.upper

    def log_density(self, x: Node) -> Node:
        return -log(self.upper - self.lower)

    def log_cdf(self, x: Node) -> Node:
        return log((x - self.lower) / (self.upper - self.lower))

    def log_sf(self, x: Node) -> Node:
        return log((self.upper - x) / (self.upper - self.lower))


@dataclass(frozen=True)
class Flat(Distribution):
    is_proper = False

    def log_density(self, x: Node) -> Node:
        return constant(0)


@dataclass(frozen=True)
class Bernoulli(Distribution):
    support = Domain.BINARY
    p: Probability

    def log_density(self, x: Node) -> Node:
        if logit := operand_of(self.p, "sigmoid"):
            return BernoulliLogit(logit).log_density(x)
        return where(x, log(self.p), log1p(-self.p))


@dataclass(frozen=True)
class BernoulliLogit(Distribution, name="Bernoulli"):
    support = Domain.BINARY
    logit: Real

    def log_density(self, x: Node) -> Node:
        return -softplus((1.0 - 2.0 * x) * self.logit)


@dataclass(frozen=True)
class Poisson(Distribution):
    support = Domain.COUNT
    rate: NonNegative

    def log_density(self, x: Node) -> Node:
        # In terms of the rate's distance from the count, which spares large counts a difference of large terms.
        count = x.apply("maximum", 1.0)
        saturated = where(x, -0.5 * log(count) - HALF_LOG_TWO_PI - count.apply("stirling_error"), -1.0)
        distance = log(self.rate) - log(count)
        if operand_of(self.rate, "exp"):
            return x * distance - count * distance.apply("expm1") + saturated
        return where(x, count * (distance - distance.apply("expm1")), 1.0 - self.rate) + saturated
