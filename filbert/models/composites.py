"""Laws that are made from others: mixtures, extra zeros, and censoring."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log, log1mexp, logaddexp, where
from filbert.graph.node import Axis, Node, constant, data, index_data
from filbert.graph.routines.random import Noise
from filbert.graph.structure import broadcast, broadcast_to, move, positions_of, take, transpose
from filbert.models.distributions.base import Domain
from filbert.models.distributions.discrete import Categorical, CategoricalLogit
from filbert.models.distributions.real import log_both
from filbert.models.law import Law, Requirement, draw_between, guarded, log_between
from filbert.models.shapes import require_size
from filbert.models.transforms import Bounds, Transform

ZERO = constant(0)
JUST_BELOW_ZERO = -1e-30  # in f32 too


def entry(node: Node, number: int) -> Node:
    """One entry along the last axis."""
    return (
        move(node, positions_of(node)[..., number], node.shape[:-1])
        if node.shape[1:]
        else take(node, index_data(number))
    )


def _fits(law: Law, x: Node) -> Node:
    """1 for each outcome that is in the support."""
    conditions = (item.holds for item in law.outcome_requirements(x))
    return guarded(broadcast_to(ZERO, law.batch(x.shape)), conditions) >= 0.0


def _anywhere(law: Law, x: Node) -> Node:
    """The log density, which is −∞ outside the support."""
    return where(_fits(law, x), law.log_density(x), -math.inf)


@dataclass(frozen=True)
class Mixture(Law):
    """One of `components`, with the probabilities `weights`. They are a list, or one distribution whose arguments
    have them on their last axis.
    """

    @property
    def support(self) -> Domain:
        first = self.parts[0].support
        if all(part.support is first for part in self.parts):
            return first
        return Domain.COUNT if first.is_discrete else Domain.REAL

    def _mixed(self, of: Callable[[Law], Node]) -> Node:
        weights = log(self.arguments["weights"].node)
        return functools.reduce(logaddexp, (entry(weights, at) + of(part) for at, part in enumerate(self.parts)))

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        fits = functools.reduce(functools.partial(apply, "maximum"), (_fits(part, x) for part in self.parts))
        yield self.requiring(fits, x, "be possible under one of its components")

    def log_density(self, x: Node) -> Node:
        return self._mixed(lambda part: _anywhere(part, x))

    def log_cdf(self, x: Node) -> Node:
        return self._mixed(lambda part: part.log_cdf(x))

    def log_sf(self, x: Node) -> Node:
        return self._mixed(lambda part: part.log_sf(x))

    def bounds(self) -> Bounds:
        def widest(operation: str, bounds: tuple[Node | None, ...]) -> Node | None:
            given = [bound for bound in bounds if bound is not None]
            return functools.reduce(functools.partial(apply, operation), given) if len(given) == len(bounds) else None

        lowers, uppers = zip(*(part.bounds() for part in self.parts), strict=True)
        return widest("minimum", lowers), widest("maximum", uppers)

    def fixed_transform(self) -> Transform | None:
        transforms = [part.fixed_transform() for part in self.parts]
        if len(set(map(type, transforms))) > 1:
            raise ModelError("if one component of a parameter's Mixture is VonMises, all must be.")
        return transforms[0]

    def draw(self, noise: Noise) -> Node:
        batch = self.batch(noise.shape)
        chosen = Categorical(self.arguments["weights"].node).draw(noise.over(batch))
        chosen = broadcast(chosen, noise.shape, tuple(range(len(batch))))
        result, *others = (part.draw(noise) for part in self.parts)
        for number, other in enumerate(others, 1):
            result = where(chosen.apply("equal", number), other, result)
        return result


@dataclass(frozen=True)
class Hurdle(Law):
    """Zero with probability `p`, and otherwise the distribution without its zeros."""

    def _own_zero(self, x: Node) -> Node:
        return _anywhere(self.parts[0], broadcast_to(ZERO, x.shape))

    def _shares(self, x: Node) -> tuple[Node, Node]:
        """The logs of the probability of zero, and of the factor on the distribution everywhere else."""
        log_p, log_rest = log_both(self.arguments["p"].node)
        return log_p, log_rest - log1mexp(self._own_zero(x)) if self.support.is_discrete else log_rest

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        for item in self.parts[0].outcome_requirements(x):
            yield Requirement(where(x, item.holds, 1.0), x, None, item.rule)

    def log_density(self, x: Node) -> Node:
        zero, factor = self._shares(x)
        return where(x, factor + self.parts[0].log_density(x), zero)

    def _log_tail(self, x: Node) -> Node:
        """The probability of the side of x that zero is not on."""
        return self._shares(x)[1] + where(x < 0.0, self.parts[0].log_cdf(x), self.parts[0].log_sf(x))

    def log_cdf(self, x: Node) -> Node:
        tail = self._log_tail(x)
        return where(x < 0.0, tail, log1mexp(tail))

    def log_sf(self, x: Node) -> Node:
        tail = self._log_tail(x)
        return where(x < 0.0, log1mexp(tail), tail)

    def before(self, x: Node) -> Node:
        return where(x, super().before(x), JUST_BELOW_ZERO)

    def _draw_rest(self, noise: Noise) -> Node:
        part = self.parts[0]
        if not self.support.is_discrete:
            return part.draw(noise)
        if part.has_cdf:
            return draw_between(part, noise, ZERO, None)
        # The counts that have no CDF have a greatest outcome, so their masses can be listed.
        if (most := part.bounds()[1]) is None or most.value is None:
            raise ModelError(f"to be drawn from, {self.name} needs a distribution with a CDF or a greatest outcome.")
        require_size(shape := (Axis(max(int(most.value.max()), 1)), *noise.shape))
        counts = broadcast(data(np.arange(shape[0].length) + 1, shape[:1]), shape, (0,))
        masses = broadcast_to(_anywhere(part.over(shape), counts), shape)
        return CategoricalLogit(transpose(masses, (*range(1, len(shape)), 0))).draw(noise) + 1.0

    def draw(self, noise: Noise) -> Node:
        return where(noise.uniform() < self.arguments["p"].node, 0.0, self._draw_rest(noise))


@dataclass(frozen=True)
class ZeroInflated(Hurdle):
    """Zero with probability `p`, and otherwise the distribution, which may give zeros too."""

    def _shares(self, x: Node) -> tuple[Node, Node]:
        log_p, log_rest = log_both(self.arguments["p"].node)
        return logaddexp(log_p, log_rest + self._own_zero(x)) if self.support.is_discrete else log_p, log_rest

    def _draw_rest(self, noise: Noise) -> Node:
        return self.parts[0].draw(noise)


@dataclass(frozen=True)
class Censored(Law):
    """Where `right` is 1 the true value is at least the outcome, and where `left` is 1, at most. Where `until` is
    above the outcome, it lies between them.
    """

    def flags(self, x: Node) -> dict[str, Node]:
        flags = {name: item.node > x if name == "until" else item.node for name, item in self.arguments.items()}
        if not all(flag.is_known for flag in flags.values()):
            raise ModelError("which rows are censored cannot depend on a parameter.")
        # Code for a kind that no row has would only cost time.
        return {name: flag for name, flag in flags.items() if flag.satisfies(np.any)}

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        kinds = functools.reduce(operator.add, self.flags(x).values(), broadcast_to(ZERO, x.shape))
        yield self.requiring(kinds <= 1.0, x, "be censored in only one way")
        if "until" in self.arguments:
            yield self.requiring(x <= self.arguments["until"].node, x, "not be above `until`")
        # A censored outcome may lie on the edge of the support, or beyond a bound that the arguments set.
        domain = Domain.NON_NEGATIVE if self.support is Domain.POSITIVE else self.support
        yield from (self.requiring(holds, x, f"be {domain.words}") for holds in domain.conditions(x))
        left = self.flags(x).get("left")
        if left and domain is Domain.NON_NEGATIVE and not self.parts[0].parts:
            yield self.requiring(where(left, x > 0.0, 1.0), x, "be positive where it is censored on the left")
        for item in self.parts[0].outcome_requirements(x):
            yield Requirement(where(kinds, 1.0, item.holds), x, None, item.rule)

    def observing(self, outcome: Node, true: Node) -> tuple[Self, Node]:
        """The law and the outcomes, had the true values been these. A row stays censored where its value falls in
        the range that was observed, and otherwise it is seen exactly.
        """
        ranges = {"left": true <= outcome, "right": true >= outcome}
        if until := self.arguments.get("until"):
            ranges["until"] = (true >= outcome) * (true <= until.node)
        stays = {name: flag * ranges[name] for name, flag in self.flags(outcome).items()}
        value = where(functools.reduce(operator.add, stays.values(), ZERO), outcome, true)
        arguments = {
            name: replace(item, node=where(stays.get(name, ZERO), item.node, value if name == "until" else 0.0))
            for name, item in self.arguments.items()
        }
        return replace(self, arguments=arguments), value

    def log_density(self, x: Node) -> Node:
        part, result = self.parts[0], self.parts[0].log_density(x)
        for name, flag in self.flags(x).items():
            upper = self.arguments["until"].node if name == "until" else x if name == "left" else None
            result = where(flag, log_between(part, None if name == "left" else part.before(x), upper), result)
        return result

    def draw(self, noise: Noise) -> Node:
        """The true value, as nothing says where it would have been censored."""
        return self.parts[0].draw(noise)


# Each with its required arguments and its optional ones. None stands for distributions.
COMPOSITES: dict[str, tuple[type[Law], dict[str, Domain | None], dict[str, Domain]]] = {
    "Mixture": (Mixture, {"weights": Domain.SIMPLEX, "components": None}, {}),
    "ZeroInflated": (ZeroInflated, {"p": Domain.PROBABILITY, "distribution": None}, {}),
    "Hurdle": (Hurdle, {"p": Domain.PROBABILITY, "distribution": None}, {}),
    "Censored": (
        Censored,
        {"distribution": None},
        {"left": Domain.BINARY, "right": Domain.BINARY, "until": Domain.REAL},
    ),
}
