"""Distributions on the real line, or on an interval of it."""

import math
from dataclasses import dataclass

from filbert.graph.elementwise import apply, exp, log, log1mexp, log1p, softplus, square, where
from filbert.graph.node import Node, constant
from filbert.graph.routines.random import Noise
from filbert.graph.structure import operand_of
from filbert.models.distributions.base import Distribution, Domain, NonNegative, Positive, Real
from filbert.models.distributions.stable import LOG_PI, LOG_TWO, TINY, beta_kernel, incomplete_beta
from filbert.models.transforms import Bounds, Circle
from filbert.shaders import variates
from filbert.shaders.special import HALF_LOG_TWO_PI


class _Symmetric(Distribution):
    """A standard form, moved and scaled by the last two arguments."""

    def standard(self, z: Node) -> Node:
        raise NotImplementedError

    def standard_cdf(self, z: Node) -> Node:
        raise NotImplementedError

    def standard_draw(self, noise: Noise) -> Node:
        raise NotImplementedError

    def log_constant(self) -> Node:
        return constant(0)

    def _placement(self) -> list[Node]:
        return list(vars(self).values())[-2:]

    def _standardised(self, x: Node) -> tuple[Node, Node]:
        centre, scale = self._placement()
        return (x - centre) / scale, scale

    def log_density(self, x: Node) -> Node:
        z, scale = self._standardised(x)
        return self.standard(z) + (self.log_constant() - log(scale))

    def log_cdf(self, x: Node) -> Node:
        return self.standard_cdf(self._standardised(x)[0])

    def log_sf(self, x: Node) -> Node:
        return self.standard_cdf(-self._standardised(x)[0])

    def draw(self, noise: Noise) -> Node:
        centre, scale = self._placement()
        return centre + scale * self.standard_draw(noise)


@dataclass(frozen=True)
class Normal(_Symmetric):
    """`sigma` is the standard deviation."""

    mu: Real
    sigma: Positive

    def standard(self, z: Node) -> Node:
        return -0.5 * square(z)

    def log_constant(self) -> Node:
        return constant(-HALF_LOG_TWO_PI)

    def standard_cdf(self, z: Node) -> Node:
        return apply("normal_log_cdf", z)

    def standard_draw(self, noise: Noise) -> Node:
        return noise.normal()


@dataclass(frozen=True)
class StudentT(_Symmetric):
    """`nu` is the degrees of freedom."""

    nu: Positive
    mu: Real
    sigma: Positive

    def standard(self, z: Node) -> Node:
        return -0.5 * (self.nu + 1.0) * log1p(square(z) / self.nu)

    def log_constant(self) -> Node:
        return apply("student_t_log_constant", self.nu)

    def masses(self, z: Node) -> tuple[Node, Node, Node]:
        """Whether z is in a tail; if so, the log of the mass beyond it; and if not, the mass from 0 to z over z."""
        ratio, half = square(z) / self.nu, 0.5 * self.nu
        is_tail = ratio * (self.nu + 2.0) > 3.0
        shapes = where(is_tail, half, 0.5), where(is_tail, 0.5, half)
        mass = (
            self.standard(z)
            + self.log_constant()
            + apply("beta_fraction", *shapes, where(is_tail, 1.0, ratio) / (1.0 + ratio))
        )
        return is_tail, mass + log(apply("abs", z) / self.nu), exp(mass)

    def standard_cdf(self, z: Node) -> Node:
        is_tail, beyond, within = self.masses(z)
        return where(is_tail, where(z < 0.0, beyond, log1mexp(beyond)), log(0.5 + z * within))

    def standard_draw(self, noise: Noise) -> Node:
        return noise.normal() * exp(0.5 * (log(0.5 * self.nu) - noise.log_gamma(0.5 * self.nu)))


@dataclass(frozen=True)
class Cauchy(_Symmetric):
    """Student's t with one degree of freedom."""

    loc: Real
    scale: Positive

    def standard(self, z: Node) -> Node:
        return -log1p(square(z))

    def log_constant(self) -> Node:
        return constant(-LOG_PI)

    def standard_cdf(self, z: Node) -> Node:
        return where(z < 0.0, log(apply("arccot", -z) / math.pi), log1p(-apply("arccot", z) / math.pi))

    def standard_draw(self, noise: Noise) -> Node:
        return noise.normal() / noise.normal()


@dataclass(frozen=True)
class Laplace(_Symmetric):
    """The density falls as exp(−abs(x − loc) / scale)."""

    loc: Real
    scale: Positive

    def standard(self, z: Node) -> Node:
        return -apply("abs", z)

    def log_constant(self) -> Node:
        return constant(-LOG_TWO)

    def standard_cdf(self, z: Node) -> Node:
        return where(z < 0.0, z - LOG_TWO, log1p(-0.5 * exp(-z)))

    def standard_draw(self, noise: Noise) -> Node:
        return noise.exponential() - noise.exponential()


@dataclass(frozen=True)
class Logistic(_Symmetric):
    """The CDF is sigmoid((x − loc) / scale)."""

    loc: Real
    scale: Positive

    def standard(self, z: Node) -> Node:
        return -softplus(z) - softplus(-z)

    def standard_cdf(self, z: Node) -> Node:
        return -softplus(-z)

    def standard_draw(self, noise: Noise) -> Node:
        log_u, log_rest = log_both(noise.uniform())
        return log_u - log_rest


def log_of_rest(log_hazard: Node) -> Node:
    """log(1 − exp(−hazard)). A hazard that underflows is itself the answer."""
    return where(log_hazard < -40.0, log_hazard, log1mexp(-exp(log_hazard)))


@dataclass(frozen=True)
class Gumbel(Distribution):
    """The form for maxima, with its long tail to the right."""

    loc: Real
    scale: Positive

    def log_density(self, x: Node) -> Node:
        return (self.loc - x) / self.scale + self.log_cdf(x) - log(self.scale)

    def log_cdf(self, x: Node) -> Node:
        return -exp((self.loc - x) / self.scale)

    def log_sf(self, x: Node) -> Node:
        return log_of_rest((self.loc - x) / self.scale)

    def draw(self, noise: Noise) -> Node:
        return self.loc - self.scale * log(noise.exponential())


@dataclass(frozen=True)
class SkewNormal(Distribution):
    """A positive `alpha` skews it to the right."""

    loc: Real
    scale: Positive
    alpha: Real

    def log_density(self, x: Node) -> Node:
        skew = apply("normal_log_cdf", self.alpha * ((x - self.loc) / self.scale))
        return skew + Normal(self.loc, self.scale).log_density(x) + LOG_TWO

    def _tails(self, x: Node) -> tuple[Node, Node]:
        """Whether x is below `loc`, and the log of the mass beyond it on that side."""
        is_left = x < self.loc
        side = where(is_left, 1.0, -1.0)
        z, alpha = side * (x - self.loc) / self.scale, side * self.alpha
        size, both = where(alpha < 0.0, -alpha, alpha), apply("normal_log_cdf", z) + LOG_TWO
        short = apply("skew_integral", z, size) - 0.5 * square(z) * (1.0 + square(size)) - LOG_PI
        # The short tail and the long one add up to twice the normal's.
        return is_left, where(alpha < 0.0, both + log1mexp(short - both), short)

    def log_cdf(self, x: Node) -> Node:
        is_left, tail = self._tails(x)
        return where(is_left, tail, log1mexp(tail))

    def log_sf(self, x: Node) -> Node:
        is_left, tail = self._tails(x)
        return where(is_left, log1mexp(tail), tail)

    def draw(self, noise: Noise) -> Node:
        z = self.alpha * apply("abs", noise.normal()) + noise.normal()
        return self.loc + self.scale * z / apply("sqrt", 1.0 + square(self.alpha))


@dataclass(frozen=True)
class VonMises(Distribution):
    """Angles in radians. A parameter is given between −π and π, and moves freely round the circle."""

    transform = Circle()
    mu: Real
    kappa: NonNegative

    def log_density(self, x: Node) -> Node:
        spread = -2.0 * self.kappa * square(apply("sin", 0.5 * (x - self.mu)))
        return spread - (apply("scaled_bessel", self.kappa) + 2 * HALF_LOG_TWO_PI)

    def draw(self, noise: Noise) -> Node:
        angle = self.mu + noise.variate(variates.von_mises, self.kappa)
        return angle - math.tau * apply("floor", angle / math.tau + 0.5)


@dataclass(frozen=True)
class Beta(Distribution):
    """The mean is a / (a + b)."""

    support = Domain.PROBABILITY
    a: Positive
    b: Positive

    def conditions(self, x: Node) -> list[tuple[Node, str]]:
        return [((x > 0.0) * (x < 1.0), "be neither 0 nor 1")]

    def log_density(self, x: Node) -> Node:
        log_x, log_rest = log_both(x)
        return beta_kernel(self.a, self.b, log_x, log_rest) - log_x - log_rest

    def log_cdf(self, x: Node) -> Node:
        return incomplete_beta(self.a, self.b, *log_both(x))[0]

    def log_sf(self, x: Node) -> Node:
        return incomplete_beta(self.a, self.b, *log_both(x))[1]

    def draw(self, noise: Noise) -> Node:
        p = apply("sigmoid", noise.log_gamma(self.a) - noise.log_gamma(self.b))
        return apply("minimum", apply("maximum", p, TINY), math.nextafter(1, 0))


def log_both(p: Node) -> tuple[Node, Node]:
    """log p and log(1 − p), from the log odds or the normal quantile if p was made from that."""
    if logit := operand_of(p, "sigmoid"):
        return -softplus(-logit), -softplus(logit)
    if (logarithm := operand_of(p, "exp")) and (z := operand_of(logarithm, "normal_log_cdf")):
        return logarithm, apply("normal_log_cdf", -z)
    return log(p), log1p(-p)


@dataclass(frozen=True)
class Uniform(Distribution):
    """Constant between its arguments."""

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

    def draw(self, noise: Noise) -> Node:
        return self.lower + (self.upper - self.lower) * noise.uniform()


@dataclass(frozen=True)
class Flat(Distribution):
    """Improper, with log density 0. Bounds only restrict it."""

    is_proper = False

    def log_density(self, x: Node) -> Node:
        return constant(0)
