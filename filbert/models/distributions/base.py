"""What a distribution declares.

A log density puts the terms that do not involve x last, which lets a sum take them out of its loop.
"""

import inspect
from enum import Enum
from typing import Annotated, ClassVar

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log1mexp
from filbert.graph.node import Axis, Node, constant
from filbert.graph.routines.random import Noise
from filbert.graph.structure import move, operand_of, positions_of, total
from filbert.models.transforms import Bounds, Transform

# Numbers that were written with six digits still sum to 1 within this.
SUM_TOLERANCE = 1e-5


class Domain(Enum):
    """The values that an argument or an outcome may take: words that complete "must be", and its own axes."""

    REAL = "a real number", 0
    POSITIVE = "positive", 0
    NON_NEGATIVE = "zero or more", 0
    PROBABILITY = "between 0 and 1", 0
    BINARY = "0 or 1", 0
    COUNT = "a whole number, zero or more", 0
    VECTOR = "a vector", 1
    POSITIVES = "a vector of positive numbers", 1
    COUNTS = "a vector of whole numbers, zero or more", 1
    SIMPLEX = "a vector of probabilities that sum to 1", 1
    ZERO_SUM = "a vector that sums to 0", 1
    INCREASING = "an increasing vector", 1
    ENDS = "a column that picks from the last dimension", 1
    SYMMETRIC = "a symmetric matrix", 2
    FACTOR = "lower triangular, with a positive diagonal", 2
    CORRELATION_FACTOR = "the Cholesky factor of a correlation matrix", 2

    @property
    def words(self) -> str:
        return self.value[0]

    @property
    def rank(self) -> int:
        return self.value[1]

    @property
    def is_discrete(self) -> bool:
        return self in (Domain.BINARY, Domain.COUNT, Domain.COUNTS)

    def conditions(self, x: Node) -> list[Node]:
        """Nodes that are 1 throughout if x is in the domain. None is needed where that is plain from its form."""
        is_positive = any(operand_of(x, operation) for operation in ("exp", "sigmoid", "softplus"))
        last = [len(x.shape) - 1]
        match self:
            case Domain.POSITIVE | Domain.POSITIVES if not is_positive:
                return [x > 0.0]
            case Domain.NON_NEGATIVE if not is_positive:
                return [x >= 0.0]
            case Domain.PROBABILITY if not operand_of(x, "sigmoid"):
                return [(x >= 0.0) * (x <= 1.0)]
            case Domain.BINARY:
                return [x.apply("equal", 0.0) + x.apply("equal", 1.0)]
            case Domain.COUNT | Domain.COUNTS:
                return [(x >= 0.0) * x.apply("equal", x.apply("floor"))]
            case Domain.SIMPLEX:
                return [*Domain.NON_NEGATIVE.conditions(x), _is_near(total(x, last), 1.0)]
            case Domain.ZERO_SUM:
                return [apply("abs", total(x, last)) <= SUM_TOLERANCE * total(apply("abs", x), last)]
            case Domain.INCREASING if x.lengths[-1] > 1:
                return [differences(x) > 0.0]
            case Domain.SYMMETRIC:
                return [
                    apply("abs", x - move(x, positions_of(x).T, x.shape))
                    <= SUM_TOLERANCE * total(apply("abs", x)) / x.size
                ]
            case Domain.FACTOR | Domain.CORRELATION_FACTOR:
                flat = positions_of(x)
                above = move(x, np.where(np.tri(len(flat)), -1, flat), x.shape)
                rows = [_is_near(total(x * x, last), 1.0)] if self is Domain.CORRELATION_FACTOR else []
                return [above.apply("equal", 0.0), move(x, flat.diagonal(), x.shape[:1]) > 0.0, *rows]
        return []


def _is_near(x: Node, number: float) -> Node:
    return apply("abs", x - number) <= SUM_TOLERANCE


def differences(x: Node) -> Node:
    """Along the last axis."""
    flat, shape = positions_of(x), (*x.shape[:-1], Axis(x.lengths[-1] - 1))
    return move(x, flat[..., 1:], shape) - move(x, flat[..., :-1], shape)


Real = Annotated[Node, Domain.REAL]
Positive = Annotated[Node, Domain.POSITIVE]
NonNegative = Annotated[Node, Domain.NON_NEGATIVE]
Probability = Annotated[Node, Domain.PROBABILITY]
Count = Annotated[Node, Domain.COUNT]
Vector = Annotated[Node, Domain.VECTOR]
Simplex = Annotated[Node, Domain.SIMPLEX]


class Distribution:
    """The methods need not check that x or the arguments are valid.

    Scalar arguments have the shape of the result. That is the shape of x without the axes of one outcome, which the
    support gives. Other arguments have that shape and then their own axes, or only their own.
    """

    name: ClassVar[str]
    support: ClassVar[Domain] = Domain.REAL
    is_proper: ClassVar[bool] = True
    log_linked: ClassVar[str | None] = None  # an argument that costs less, and needs no check, as exp(…)
    transform: ClassVar[Transform | None] = None  # for a support that bounds do not describe

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.name = name or cls.__name__
        if not cls.name.startswith("_"):
            FAMILIES.setdefault(cls.name, []).append(cls)

    @classmethod
    def domains(cls) -> dict[str, Domain]:
        return {name: hint.__metadata__[0] for name, hint in inspect.get_annotations(cls).items()}

    @classmethod
    def has_cdf(cls) -> bool:
        return cls.log_cdf is not Distribution.log_cdf or cls.log_sf is not Distribution.log_sf

    def bounds(self) -> Bounds:
        """The least and the greatest outcome."""
        upper = constant(1) if self.support in (Domain.PROBABILITY, Domain.BINARY) else None
        return (None if self.support is Domain.REAL or self.support.rank else constant(0)), upper

    def conditions(self, x: Node) -> list[tuple[Node, str]]:
        """What an outcome must satisfy beyond its support and its bounds, each with words that complete "must"."""
        return []

    def log_density(self, x: Node) -> Node:
        raise NotImplementedError

    def log_cdf(self, x: Node) -> Node:
        return log1mexp(self.log_sf(x))

    def log_sf(self, x: Node) -> Node:
        """Of being above x."""
        if not self.has_cdf():
            raise ModelError(f"{self.name} has no log CDF, which bounds, `Censored`, `logcdf` and `logsf` need.")
        return log1mexp(self.log_cdf(x))

    def draw(self, noise: Noise) -> Node:
        """An outcome, with the shape of the noise."""
        raise ModelError(f"{self.name} cannot be drawn from. That needs a proper distribution of a known family.")


# Each name with its forms, which the names of their arguments tell apart.
FAMILIES: dict[str, list[type[Distribution]]] = {}
