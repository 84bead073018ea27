"""A distribution as a model uses it: with its arguments, its bounds, and what they require."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log, log1mexp, where
from filbert.graph.node import Axis, Node, Shape, constant, lift
from filbert.graph.routines.formula import variable
from filbert.graph.routines.random import Noise, first_root
from filbert.graph.structure import broadcast_to, total
from filbert.models.distributions.base import Distribution, Domain
from filbert.models.distributions.real import Uniform
from filbert.models.distributions.stable import LOG_TWO, TINY
from filbert.models.shapes import common_shape, describe_shape
from filbert.models.syntax import Expression
from filbert.models.transforms import Bounds, Interval, Transform, is_partly_infinite, without_infinities


@dataclass(frozen=True)
class Argument:
    node: Node
    expression: Expression
    domain: Domain = Domain.REAL
    picks: Axis | None = None  # where it is a column of positions

    @property
    def batch(self) -> Shape:
        """The axes along which it differs from one outcome to another."""
        return self.node.shape[: max(len(self.node.shape) - self.domain.rank, 0)]

    def over(self, batch: Shape) -> Argument:
        if self.domain.rank and not self.batch:
            return self
        return replace(self, node=broadcast_to(self.node, batch + self.node.shape[len(self.batch) :]))


@dataclass(frozen=True)
class Requirement:
    """`rule` is about `subject`, and is met where `holds` is 1. With no `expression`, the subject is the outcome."""

    holds: Node
    subject: Node
    expression: Expression | None
    rule: str


def guarded(values: Node, conditions: Iterable[Node]) -> Node:
    """−∞ wherever a condition fails. A condition may have the axes of one outcome too, or be about all."""
    for condition in conditions:
        rank = len(values.shape) if condition.lengths[: len(values.shape)] == values.lengths else 0
        failures = total(1.0 - condition, range(rank, len(condition.shape)))
        values = where(broadcast_to(failures, values.shape), -math.inf, values)
    return values


@dataclass(frozen=True)
class Law(ABC):
    """`parts` are the laws that it is made from."""

    name: str
    arguments: dict[str, Argument]
    parts: tuple[Law, ...] = field(default=(), kw_only=True)

    @property
    def support(self) -> Domain:
        return self.parts[0].support

    @property
    def is_proper(self) -> bool:
        return all(part.is_proper for part in self.parts)

    @property
    def has_cdf(self) -> bool:
        return all(part.has_cdf for part in self.parts)

    def all_arguments(self) -> Iterator[tuple[str, Argument]]:
        yield from self.arguments.items()
        for part in self.parts:
            yield from part.all_arguments()

    def batch(self, shape: Shape) -> Shape:
        """The shape of the log density of an array."""
        if len(shape) < self.support.rank or (self.support.rank == 2 < len(shape)):
            raise ModelError(f"an outcome of {self.name} is {self.support.words}, and this is {describe_shape(shape)}.")
        return shape[: len(shape) - self.support.rank]

    def over(self, shape: Shape) -> Self:
        """With its arguments broadcast for outcomes of this shape."""
        arguments = {name: argument.over(self.batch(shape)) for name, argument in self.arguments.items()}
        return replace(self, arguments=arguments, parts=tuple(part.over(shape) for part in self.parts))

    def argument_requirements(self) -> Iterator[Requirement]:
        for name, item in self.arguments.items():
            for holds in item.domain.conditions(item.node):
                yield Requirement(
                    holds, item.node, item.expression, f"the `{name}` of {self.name} must be {item.domain.words}"
                )
        for part in self.parts:
            yield from part.argument_requirements()

    def requiring(self, holds: Node, x: Node, words: str) -> Requirement:
        return Requirement(holds, x, None, f"the outcome of {self.name} must {words}")

    @abstractmethod
    def outcome_requirements(self, x: Node) -> Iterator[Requirement]: ...

    @abstractmethod
    def log_density(self, x: Node) -> Node:
        """For an x that meets the requirements."""

    @abstractmethod
    def draw(self, noise: Noise) -> Node:
        """An outcome, with the shape of the noise."""

    def log_cdf(self, x: Node) -> Node:
        raise ModelError(f"{self.name} has no log CDF.")

    def log_sf(self, x: Node) -> Node:
        return log1mexp(self.log_cdf(x))

    def bounds(self) -> Bounds:
        raise ModelError(f"{self.name} is for observations. It cannot declare a parameter, or be part of a truncation.")

    def fixed_transform(self) -> Transform | None:
        """For a support that bounds do not describe."""
        return None

    def transform(self) -> Transform:
        return self.fixed_transform() or Interval(self.bounds())

    def before(self, x: Node) -> Node:
        """A point whose CDF is the probability of being below x."""
        return -apply("floor", -x) - 1.0 if self.support.is_discrete else x


def log_between(law: Law | Distribution, lower: Node | None, upper: Node | None) -> Node:
    """The log probability of being above `lower`, and at most `upper`."""
    if lower is None or upper is None:
        return law.log_sf(lower) if lower else law.log_cdf(upper) if upper else constant(0)
    # Subtract in the tail that the interval is nearer to, where the two terms are small.
    from_left = law.log_cdf(upper) + log1mexp(law.log_cdf(lower) - law.log_cdf(upper))
    from_right = law.log_sf(lower) + log1mexp(law.log_sf(upper) - law.log_sf(lower))
    return where(law.log_cdf(lower) < -LOG_TWO, from_left, from_right)


def draw_between(law: Law, noise: Noise, lower: Node | None, upper: Node | None) -> Node:
    """A draw above `lower`, and at most `upper`. Where a plain draw misses, the CDF is inverted, in any tail."""
    first, x, is_whole = law.draw(noise), variable(noise.shape), law.support.is_discrete
    excess = log_between(law, lower, x) - (log_between(law, lower, upper) + log(noise.uniform()))
    low, high = lower or lift(-math.inf), upper or lift(math.inf)
    is_inside = (low < first) * (first <= high)
    high = apply("floor", high) if is_whole else high
    return first_root(excess, x, where(is_inside, first, low), where(is_inside, first, high), is_whole)


@dataclass(frozen=True)
class Plain(Law):
    """One family, as it is declared."""

    family: type[Distribution]

    @property
    def support(self) -> Domain:
        return self.family.support

    @property
    def is_proper(self) -> bool:
        return self.family.is_proper

    @property
    def has_cdf(self) -> bool:
        return self.family.has_cdf()

    @property
    def base(self) -> Distribution:
        return self.family(**{name: argument.node for name, argument in self.arguments.items()})

    def over(self, shape: Shape) -> Self:
        self.batch(shape)
        for name, item in self.arguments.items():
            own = item.node.shape[len(item.batch) :]
            # A scalar then stands for every element.
            is_free = self.support.rank and item.domain.rank == 1 and item.domain is not Domain.SIMPLEX
            if (len(own) < item.domain.rank and not is_free) or (item.domain.rank == 2 and item.batch):
                raise item.expression.place.error(f"the `{name}` of {self.name} must be {item.domain.words}.")
            for axis in own if self.support.rank and item.domain is not Domain.ENDS else ():
                stretches = is_free and axis.length == 1
                if (axis.length != shape[-1].length and not stretches) or not common_shape([(axis,), shape[-1:]]):
                    raise item.expression.place.error(
                        f"`{name}` is {describe_shape(own)}, for outcomes of {describe_shape(shape[-1:])}."
                    )
        return super().over(shape)

    def bounds(self) -> Bounds:
        return self.base.bounds()

    def fixed_transform(self) -> Transform | None:
        return self.family.transform

    def argument_requirements(self) -> Iterator[Requirement]:
        yield from super().argument_requirements()
        if (upper := self.arguments.get("upper")) is not None:
            yield Requirement(
                self.arguments["lower"].node < upper.node,
                upper.node,
                upper.expression,
                f"the `upper` of {self.name} must be above the lower bound",
            )

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        yield from (self.requiring(holds, x, f"be {self.support.words}") for holds in self.support.conditions(x))
        yield from (self.requiring(holds, x, words) for holds, words in self.base.conditions(x))
        if self.family.bounds is not Distribution.bounds:
            yield from _within(self, x, self.bounds())

    def log_density(self, x: Node) -> Node:
        return self.base.log_density(x)

    def log_cdf(self, x: Node) -> Node:
        return self._clipped(x, self.base.log_cdf(self._point(x)), -math.inf, 0.0)

    def log_sf(self, x: Node) -> Node:
        return self._clipped(x, self.base.log_sf(self._point(x)), 0.0, -math.inf)

    def _point(self, x: Node) -> Node:
        return without_infinities(apply("floor", x) if self.support.is_discrete else x)

    def _clipped(self, x: Node, inside: Node, below: float, above: float) -> Node:
        lower, upper = self.bounds()
        is_below = x < lower if lower and self.support.is_discrete else x <= (lower or -math.inf)
        return where(is_below, below, where(x >= (upper or math.inf), above, inside))

    def draw(self, noise: Noise) -> Node:
        x = self.base.draw(noise)
        return apply("maximum", x, TINY) if self.support is Domain.POSITIVE else x


def _within(law: Law, x: Node, bounds: Bounds) -> Iterator[Requirement]:
    if bounds[0] is not None:
        yield law.requiring(x >= bounds[0], x, "be at or above the lower bound")
    if bounds[1] is not None:
        yield law.requiring(x <= bounds[1], x, "be at or below the upper bound")


@dataclass(frozen=True)
class Truncated(Law):
    """Its one part, cut to the arguments `lower` and `upper`, which belong to it."""

    def _cuts(self) -> Bounds:
        """The bounds that cut something off the part's support, moved inside it."""
        cuts: list[Node | None] = []
        sides = ("lower", 1, "maximum"), ("upper", -1, "minimum")
        for (name, sign, inward), own in zip(sides, self.parts[0].bounds(), strict=True):
            cut = self.arguments[name].node if name in self.arguments else None
            limit = -sign * math.inf if own is None else own.value
            if cut is None or (
                cut.value is not None and limit is not None and np.all(sign * cut.value <= sign * limit)
            ):
                cuts.append(None)
            elif cut.value is not None and not cut.value.any() and limit is not None and np.all(sign * limit <= 0):
                cuts.append(constant(0))  # so that the compiler knows the parameter's logarithm and sign
            else:
                cuts.append(cut if own is None else apply(inward, cut, own))
        return cuts[0], cuts[1]

    def bounds(self) -> Bounds:
        (lower, upper), (own_lower, own_upper) = self._cuts(), self.parts[0].bounds()
        return lower or own_lower, upper or own_upper

    def argument_requirements(self) -> Iterator[Requirement]:
        yield from super().argument_requirements()
        (lower, upper), name = self.bounds(), list(self.arguments)[-1]
        if lower is not None and upper is not None:
            words, item = "above the lower" if name == "upper" else "below the upper", self.arguments[name]
            yield Requirement(
                self.before(lower) < upper,
                item.node,
                item.expression,
                f"the `{name}` of {self.name} must be {words} bound",
            )

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        yield from self.parts[0].outcome_requirements(x)
        yield from _within(self, x, self._cuts())

    def _log_mass(self, above: Node | None = None, up_to: Node | None = None) -> Node:
        lower, upper = self._cuts()
        return log_between(self.parts[0], above or (lower and self.before(lower)), up_to or upper)

    def log_density(self, x: Node) -> Node:
        density = self.parts[0].log_density(x)
        return density - self._log_mass() if self.is_proper else density

    def log_cdf(self, x: Node) -> Node:
        return self._clipped(x, self._log_mass(up_to=x), -math.inf, 0.0)

    def log_sf(self, x: Node) -> Node:
        return self._clipped(x, self._log_mass(above=x), 0.0, -math.inf)

    def _clipped(self, x: Node, mass: Node, below: float, above: float) -> Node:
        lower, upper = self._cuts()
        inside = where(x >= (upper or math.inf), above, mass - self._log_mass())
        return where(x <= (self.before(lower) if lower else -math.inf), below, inside)

    def draw(self, noise: Noise) -> Node:
        lower, upper = self.bounds()
        is_box = all(item and item.is_known and not is_partly_infinite(item) for item in (lower, upper))
        if not self.is_proper and lower and upper and is_box:
            return Uniform(lower, upper).draw(noise)
        cut_below, cut_above = self._cuts()
        if cut_below is None and cut_above is None:
            return self.parts[0].draw(noise)
        return draw_between(self.parts[0], noise, lower and self.before(lower), upper)
