"""The cumulative sum and the maximum along an axis, and what is built on them."""

import math
from dataclasses import dataclass
from typing import Any

from filbert.graph.elementwise import apply, exp, log, where
from filbert.graph.node import Axis, Node
from filbert.graph.routines.base import Routine, Tensor
from filbert.graph.structure import broadcast, reshape, total, transpose
from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel, select

ONE = Axis(1, static=True)


@dataclass(frozen=True)
class CumulativeSum(Routine):
    """Along the last axis."""

    backward: bool = False

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        width = result.lengths[-1]
        for row in parallel(math.prod(result.lengths[:-1])):
            running = 0.0
            for step in range(width):
                at = row * width + (width - 1 - step if self.backward else step)
                running += operands[0].values[at]
                result.values[at] = running

    def adjoints(self, node: Node, adjoint: Node) -> list[Node]:
        return [CumulativeSum(not self.backward).call(node.shape, adjoint)]

    def operations(self, node: Node) -> int:
        return 4 * node.size


@dataclass(frozen=True)
class Maximum(Routine):
    """Along the last axis, which the result keeps with length 1. NaN passes through."""

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        width = operands[0].lengths[-1]
        for row in parallel(math.prod(result.lengths)):
            largest = -math.inf
            for step in range(width):
                value = operands[0].values[row * width + step]
                largest = select(value > largest or value != value, value, largest)
            result.values[row] = largest

    def adjoints(self, node: Node, adjoint: Node) -> list[Node]:
        (x,) = node.operands
        leading = tuple(range(len(x.shape) - 1))
        is_largest = x.apply("equal", broadcast(node, x.shape, (*leading, None)))
        ties = broadcast(total(is_largest, [len(leading)]), x.shape, leading)
        return [where(is_largest, broadcast(adjoint, x.shape, (*leading, None)) / ties, 0.0)]

    def operations(self, node: Node) -> int:
        return 4 * node.operands[0].size


def _others(x: Node, axis: int) -> tuple[int, ...]:
    return tuple(at for at in range(len(x.shape)) if at != axis)


def spread(reduced: Node, x: Node, axis: int) -> Node:
    """A reduction of x along an axis, repeated to the shape of x."""
    return broadcast(reduced, x.shape, _others(x, axis))


def cumsum(x: Node, axis: int) -> Node:
    order = (*_others(x, axis), axis)
    moved = transpose(x, order)
    return broadcast(CumulativeSum().call(moved.shape, moved), x.shape, order)


def largest(x: Node, axis: int) -> Node:
    moved = transpose(x, (*_others(x, axis), axis))
    return reshape(Maximum().call((*moved.shape[:-1], ONE), moved), moved.shape[:-1])


def logsumexp(x: Node, axis: int) -> Node:
    # Any finite shift gives the same value, so it needs no gradient.
    peak = apply("detach", largest(x, axis))
    shift = where(apply("abs", peak) < math.inf, peak, 0.0)
    return log(total(exp(x - spread(shift, x, axis)), [axis])) + shift


def log_softmax(x: Node, axis: int) -> Node:
    return x - spread(logsumexp(x, axis), x, axis)
