"""A distribution as a model uses it: with its arguments, its bounds, and what they require."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from filbert.graph.elementwise import log1mexp, where
from filbert.graph.node import Node, Shape, constant
from filbert.graph.structure import broadcast_to
from filbert.models.distributions import LOG_TWO, Bounds, Distribution, Domain
from filbert.models.syntax import Expression


@dataclass(frozen=True)
class Argument:
    node: Node
    expression: Expression


@dataclass(frozen=True)
class Requirement:
    """`subject`, which is the argument `name` or else the outcome, must be as `words` say where `holds` is 1."""

    holds: Node
    subject: Node
    name: str | None
    words: str


@dataclass(frozen=True)
class Law:
    """`arguments` has the family's own, and any `lower` and `upper` that truncate it."""

    family: type[Distribution]
    arguments: dict[str, Argument]

    def over(self, shape: Shape) -> Law:
        arguments = {name: replace(item, node=broadcast_to(item.node, shape)) for name, item in self.arguments.items()}
        return Law(self.family, arguments)

    @property
    def base(self) -> Distribution:
        return self.family(**{name: self.arguments[name].node for name in self.family.domains()})

    def _cuts(self) -> Bounds:
        """The bounds that cut something off the family's support, moved inside it."""
        cuts: list[Node | None] = []
        for name, own, sign, inward in zip(
            ("lower", "upper"), self.base.bounds(), (1, -1), ("maximum", "minimum"), strict=True
        ):
            cut = self.arguments[name].node if name in self.arguments and name not in self.family.domains() else None
            limit = -sign * math.inf if own is None else own.value
            if cut is None or (
                cut.value is not None and limit is not None and np.all(sign * cut.value <= sign * limit)
            ):
                cuts.append(None)
            elif cut.value is not None and not cut.value.any():
                cuts.append(constant(0))  # so that the compiler knows the parameter's logarithm and sign
            else:
                cuts.append(cut if own is None else cut.apply(inward, own))
        return cuts[0], cuts[1]

    def bounds(self) -> Bounds:
        (lower, upper), (own_lower, own_upper) = self._cuts(), self.base.bounds()
        return lower or own_lower, upper or own_upper

    def argument_requirements(self) -> Iterator[Requirement]:
        for name, domain in self.family.domains().items():
            node = self.arguments[name].node
            if not domain.surely_contains(node):
                yield Requirement(domain.contains(node), node, name, domain.value)
        lower, upper = self.bounds()
        if lower is not None and upper is not None:
            name, bound, words = (
                ("upper", upper, "above the lower")
                if "upper" in self.arguments
                else ("lower", lower, "below the upper")
            )
            yield Requirement(lower < upper, bound, name, f"{words} bound")

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        support = self.family.support
        if support is not Domain.REAL:
            yield Requirement(support.contains(x), x, None, support.value)
        lower, upper = self.bounds() if support is Domain.REAL else self._cuts()
        if lower is not None:
            yield Requirement(x >= lower, x, None, "at or above the lower bound")
        if upper is not None:
            yield Requirement(x <= upper, x, None, "at or below the upper bound")

    def log_density(self, x: Node) -> Node:
        """For an x that meets the requirements."""
        density = self.base.log_density(x)
        return density - self._log_mass(*self._cuts()) if self.family.is_proper else density

    def log_cdf(self, x: Node) -> Node:
        return self._within(x, self._log_mass(self._cuts()[0], x) - self._log_mass(*self._cuts()), -math.inf, 0.0)

    def log_sf(self, x: Node) -> Node:
        return self._within(x, self._log_mass(x, self._cuts()[1]) - self._log_mass(*self._cuts()), 0.0, -math.inf)

    def _within(self, x: Node, inside: Node, below: float, above: float) -> Node:
        lower, upper = self.bounds()
        return where(x <= (lower or -math.inf), below, where(x >= (upper or math.inf), above, inside))

    def _log_mass(self, lower: Node | None, upper: Node | None) -> Node:
        """The family's log probability between two points of its support. None is the end of it."""
        base = self.base
        if lower is None or upper is None:
            return base.log_sf(lower) if lower else base.log_cdf(upper) if upper else constant(0)
        # Subtract in the tail that the interval is nearer to, where the two terms are small.
        from_left = base.log_cdf(upper) + log1mexp(base.log_cdf(lower) - base.log_cdf(upper))
        from_right = base.log_sf(lower) + log1mexp(base.log_sf(upper) - base.log_sf(lower))
        return where(base.log_cdf(lower) < -LOG_TWO, from_left, from_right)
