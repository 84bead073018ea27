"""Maps from the real line, where the sampler moves, to the values that a parameter may take."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, exp, log, softplus, square, where
from filbert.graph.node import Axis, Node, Shape, constant, data, index_data
from filbert.graph.routines.along import cumsum, log_softmax, spread
from filbert.graph.structure import broadcast, broadcast_to, increments, move, positions_of, take, total
from filbert.models.special import arctan2

type Bounds = tuple[Node | None, Node | None]


def is_partly_infinite(x: Node | None) -> bool:
    return x is not None and x.is_known and x.satisfies(lambda values: np.isinf(values).any())


def without_infinities(x: Node) -> Node:
    """With a harmless number for each, for a branch that `where` will leave out."""
    return where(apply("abs", x) < math.inf, x, 1.0) if is_partly_infinite(x) else x


class Transform(ABC):
    def free_shape(self, shape: Shape, axis: Callable[[int], Axis]) -> Shape:
        """The shape on the real line. `axis` gives an axis of a length."""
        return shape

    @abstractmethod
    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        """The value, and terms whose sum is the log of the Jacobian."""

    @abstractmethod
    def unconstrain(self, value: Node, free_shape: Shape) -> Node: ...


@dataclass(frozen=True)
class Interval(Transform):
    bounds: Bounds

    def _cases(self) -> "tuple[Node, Interval, Interval] | None":
        """If a bound is infinite in places: where it is finite, and the transforms for there and for the rest."""
        lower, upper = self.bounds
        if lower and is_partly_infinite(lower):
            return lower > -math.inf, Interval((without_infinities(lower), upper)), Interval((None, upper))
        if upper and is_partly_infinite(upper):
            return upper < math.inf, Interval((lower, without_infinities(upper))), Interval((lower, None))
        return None

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        lower, upper = self.bounds
        if cases := self._cases():
            chosen, other = (item.constrain(free, shape) for item in cases[1:])
            return where(cases[0], chosen[0], other[0]), where(cases[0], chosen[1], other[1])
        if lower is not None and upper is not None:
            width = upper - lower
            return lower + width * apply("sigmoid", free), -softplus(free) - softplus(-free) + log(width)
        if lower is not None:
            return lower + exp(free), free
        if upper is not None:
            return upper - exp(free), free
        return free, constant(0)

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        lower, upper = self.bounds
        if cases := self._cases():
            return where(cases[0], *(item.unconstrain(value, free_shape) for item in cases[1:]))
        if lower is not None:
            return log(value - lower) if upper is None else log(value - lower) - log(upper - value)
        return value if upper is None else log(upper - value)


@dataclass(frozen=True)
class Ordered(Transform):
    """Increasing along the last axis, on which the bounds are constant.

    With one bound or none, the gaps are eᵘ. With two, an increasing vector on the real line is mapped between them.
    """

    bounds: Bounds

    def _is_gap(self, shape: Shape) -> Node:
        has_gap = np.arange(shape[-1].length) + (self.bounds[0] is not None and self.bounds[1] is None) > 0
        return broadcast_to(data(has_gap, shape[-1:]), shape)

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        (lower, upper), is_gap = self.bounds, self._is_gap(shape)
        rising, log_jacobian = cumsum(where(is_gap, exp(free), free), len(shape) - 1), is_gap * free
        if upper is None:
            return (lower or 0.0) + rising, log_jacobian
        value, more = Interval(self.bounds).constrain(rising if lower else -rising, shape)
        return value, log_jacobian + more

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        lower, upper = self.bounds
        rising = (
            value - (lower or 0.0)
            if upper is None
            else Interval(self.bounds).unconstrain(value, free_shape) * (1.0 if lower else -1.0)
        )
        gaps = increments(rising)
        return where(self._is_gap(value.shape), log(gaps), gaps)


class Circle(Transform):
    """The angle of a point in the plane, so that nothing parts −π from π. The point's distance is Gamma(16, 16)."""

    def free_shape(self, shape: Shape, axis: Callable[[int], Axis]) -> Shape:
        return *shape, axis(2)

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        x, y = (take(free, index_data(positions_of(free)[..., at], shape)) for at in range(2))
        radius = apply("sqrt", square(x) + square(y))
        return arctan2(y, x), 14.0 * log(radius) - 16.0 * radius + (16 * math.log(16) - math.lgamma(16))

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        angle = broadcast(value, free_shape, tuple(range(len(value.shape))))
        return apply("cos", angle - broadcast_to(data([0, math.pi / 2], free_shape[-1:]), free_shape))


class ZeroSum(Transform):
    """A reflection that takes vectors which end in zero to those which sum to zero. It keeps lengths."""

    def free_shape(self, shape: Shape, axis: Callable[[int], Axis]) -> Shape:
        if not shape or shape[-1].length < 2:
            raise ModelError("this distribution needs a last dimension of 2 or more, in brackets before `~`.")
        return *shape[:-1], axis(shape[-1].length - 1)

    def _reflected(self, x: Node) -> Node:
        count, last = x.lengths[-1], len(x.shape) - 1
        normal = 1 / math.sqrt(count) + (np.arange(count) == count - 1)
        mirror = broadcast_to(data(normal * math.sqrt(2 / (normal @ normal)), x.shape[-1:]), x.shape)
        return x - mirror * spread(total(mirror * x, [last]), x, last)

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        padded = np.concatenate([positions_of(free), np.full((*free.lengths[:-1], 1), -1)], -1)
        return self._reflected(move(free, padded, shape)), constant(0)

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        return move(self._reflected(value), positions_of(value)[..., :-1], free_shape)


class Simplex(ZeroSum):
    """The softmax of a vector that sums to zero, which treats all components alike."""

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        logarithm, count = log_softmax(super().constrain(free, shape)[0], len(shape) - 1), shape[-1].length
        return exp(logarithm), logarithm + data(0.5 * math.log(count) / count)

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        return super().unconstrain(log(value), free_shape)


class CorrelationFactor(Transform):
    """Each entry below the diagonal is tanh(u) times the length that its row has left."""

    def free_shape(self, shape: Shape, axis: Callable[[int], Axis]) -> Shape:
        if len(shape) != 2 or shape[0].length != shape[1].length or shape[0].length < 2:
            raise ModelError("this distribution needs a square matrix of 2 × 2 or more, as in `L[k, k] ~`.")
        return (axis(math.comb(shape[0].length, 2)),)

    def constrain(self, free: Node, shape: Shape) -> tuple[Node, Node]:
        below = np.tri(shape[0].length, k=-1, dtype=bool)
        places = np.where(below, below.cumsum().reshape(below.shape) - 1, -1)
        # log(1 − tanh² u), which stays finite where tanh rounds to 1.
        shrink = move(2.0 * (math.log(2) - free - softplus(-2.0 * free)), places, shape)
        log_left = 0.5 * (cumsum(shrink, 1) - shrink)
        value = (move(apply("tanh", free), places, shape) + data(np.eye(len(below)), shape)) * exp(log_left)
        return value, shrink + data(below, shape) * log_left

    def unconstrain(self, value: Node, free_shape: Shape) -> Node:
        share = value / apply("sqrt", 1.0 - cumsum(square(value), 1) + square(value))
        share = move(share, positions_of(value)[np.tri(value.lengths[0], k=-1, dtype=bool)], free_shape)
        return 0.5 * log((1.0 + share) / (1.0 - share))
