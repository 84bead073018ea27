"""Laws that are made from others: mixtures, extra zeros, and censoring."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log, log1mexp, logaddexp, where
from filbert.graph.node import Node, constant, index_data
from filbert.graph.structure import broadcast_to, move, positions_of, take
from filbert.models.distributions.base import Domain
from filbert.models.distributions.real import log_both
from filbert.models.law import Law, Requirement, log_between
from filbert.models.transforms import Bounds

ZERO = constant(0)


def entry(node: Node, number: int) -> Node:
    """One entry along the last axis."""
    return (
        move(node, positions_of(node)[..., number], node.shape[:-1])
        if node.shape[1:]
        else take(node, index_data(number))
    )


def _fits(law: Law, x: Node) -> Node:
    return functools.reduce(operator.mul, (item.holds for item in law.outcome_requirements(x)), constant(1))


def _anywhere(law: Law, x: Node) -> Node:
    """The log density, which is −∞ outside the support."""
    return where(_fits(law, x), law.log_density(x), -math.inf)


@dataclass(frozen=True)
class Mixture(Law):
    """One of `components`, with the probabilities `weights`. They are a list, or one distribution whose arguments
    have them on their last axis.
    """

    def _mixed(self, of: Callable[[Law], Node]) -> Node:
        weights = log(self.arguments["weights"].node)
        return functools.reduce(logaddexp, (entry(weights, at) + of(part) for at, part in enumerate(self.parts)))

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        fits = functools.reduce(functools.partial(apply, "maximum"), (_fits(part, x) for part in self.parts))
        yield self.requiring(broadcast_to(fits, x.shape), x, "be possible under one of its components")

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


@dataclass(frozen=True)
class Hurdle(Law):
    """Zero with probability `p`, and otherwise the distribution without its zeros."""

    def _rest(self, x: Node) -> Node:
        part = self.parts[0]
        return part.log_density(x) - (log1mexp(_anywhere(part, ZERO)) if self.support.is_discrete else 0.0)

    def _zero(self, log_p: Node, log_rest: Node) -> Node:
        return log_p

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        for item in self.parts[0].outcome_requirements(x):
            yield Requirement(where(x, item.holds, 1.0), x, None, item.rule)

    def log_density(self, x: Node) -> Node:
        log_p, log_rest = log_both(self.arguments["p"].node)
        return where(x, log_rest + self._rest(x), self._zero(log_p, log_rest))


@dataclass(frozen=True)
class ZeroInflated(Hurdle):
    """Zero with probability `p`, and otherwise the distribution, which may give zeros too."""

    def _rest(self, x: Node) -> Node:
        return self.parts[0].log_density(x)

    def _zero(self, log_p: Node, log_rest: Node) -> Node:
        return logaddexp(log_p, log_rest + _anywhere(self.parts[0], ZERO)) if self.support.is_discrete else log_p


@dataclass(frozen=True)
class Censored(Law):
    """Where `right` is 1 the true value is at least the outcome, and where `left` is 1, at most. Where `until` is
    above the outcome, it lies between them.
    """

    def _flags(self, x: Node) -> dict[str, Node]:
        flags = {name: item.node > x if name == "until" else item.node for name, item in self.arguments.items()}
        if not all(flag.is_known for flag in flags.values()):
            raise ModelError("which rows are censored cannot depend on a parameter.")
        # Code for a kind that no row has would only cost time.
        return {name: flag for name, flag in flags.items() if np.any(np.asarray(flag.value))}

    def outcome_requirements(self, x: Node) -> Iterator[Requirement]:
        kinds = functools.reduce(operator.add, self._flags(x).values(), broadcast_to(ZERO, x.shape))
        yield self.requiring(kinds <= 1.0, x, "be censored in only one way")
        if "until" in self.arguments:
            yield self.requiring(x <= self.arguments["until"].node, x, "not be above `until`")
        for item in self.parts[0].outcome_requirements(x):
            yield Requirement(where(kinds, 1.0, item.holds), x, None, item.rule)

    def log_density(self, x: Node) -> Node:
        part, result = self.parts[0], self.parts[0].log_density(x)
        for name, flag in self._flags(x).items():
            upper = self.arguments["until"].node if name == "until" else x if name == "left" else None
            result = where(flag, log_between(part, None if name == "left" else part.before(x), upper), result)
        return result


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
