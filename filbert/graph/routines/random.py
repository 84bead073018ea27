"""Random arrays in a graph. Each number has its own Philox counter, so none depends on how the work is cut."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from filbert.graph.elementwise import log
from filbert.graph.node import Kind, Node, Shape, data
from filbert.graph.routines.along import ONE
from filbert.graph.routines.base import Routine, Tensor, elements_at
from filbert.graph.routines.formula import Formula
from filbert.graph.structure import reshape
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, floor, parallel, select
from filbert.shaders import variates
from filbert.shaders.elementary import INFINITY
from filbert.shaders.philox import Key

STREAM_OPERANDS = 4  # the key's two halves, the draw and the attempt


def derived_seed(seed: int, *purpose: object) -> int:
    """A seed of 63 bits, whose stream has nothing to do with that of `seed` or of another purpose."""
    return int.from_bytes(hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()) >> 1


def _source(operands: Sequence[Tensor], element: int) -> variates.Source:
    low, high, draw, attempt = (cast(operand.values, Type.I32) for operand in operands[:STREAM_OPERANDS])
    return variates.Source(Key(low, high), element, draw, attempt)


class _Drawing(Routine):
    def adjoints(self, node: Node, adjoint: Node) -> list[None]:
        return [None] * len(node.operands)

    def operations(self, node: Node) -> int:
        return 50 * node.size


class Separate(_Drawing):
    """Each element comes from the operands' elements in the same place, or from scalars."""

    def at_each(self, shape: Shape, *operands: Node) -> Node:
        plain = (item.operands[0] if item.kind is Kind.BROADCAST and not item.detail else item for item in operands)
        return reshape(self.call(shape or (ONE,), *plain), shape)


@dataclass(frozen=True)
class _Variate(Separate):
    function: Callable[..., float]

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        for at in parallel(math.prod(result.lengths)):
            result.values[at] = self.function(_source(operands, at), *elements_at(operands[STREAM_OPERANDS:], at))


@dataclass(frozen=True)
class _Root(Separate):
    """The operands are the two ends of the search, and the formula's further inputs."""

    formula: Formula
    is_whole: bool

    @kernel
    def _probe(self, low: float, high: float) -> float:
        """Toward an infinite end, the steps double."""
        middle = select(high == INFINITY, low + max(abs(low), 1.0), 0.5 * low + 0.5 * high)
        middle = select(low == -INFINITY, high - max(abs(high), 1.0), middle)
        return floor(middle) if self.is_whole else middle

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        for at in parallel(math.prod(result.lengths)):
            low, high, *others = elements_at(operands, at)
            x = self._probe(low, high)
            while low < x and x < high:
                is_short = self.formula.code([x, *others])[0] < 0.0
                low, high = select(is_short, x, low), select(is_short, high, x)
                x = self._probe(low, high)
            result.values[at] = high

    def operations(self, node: Node) -> int:
        return 10 * node.size * self.formula.cost


def first_root(rising: Node, x: Node, low: Node, high: Node, is_whole: bool) -> Node:
    """The least value of the variable x, above `low` and up to `high`, at which a rising function is not negative."""
    formula, further = Formula.of([rising], [x])
    return _Root(formula, is_whole).at_each(x.shape, low, high, *further)


@dataclass(frozen=True)
class _Multinomial(_Drawing):
    """Each count is binomial, given those before it."""

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        width, shares = result.lengths[-1], operands[-1].values
        for row in parallel(math.prod(result.lengths[:-1])):
            left = elements_at(operands[-2:-1], row)[0]
            for at in range(row * width, (row + 1) * width):
                count = result.values[at] = variates.binomial(_source(operands, at), left, shares[at])
                left -= count


@dataclass(frozen=True)
class Sort(_Drawing):
    """Along the last axis, by counting the smaller elements, which suits short ones. Ties keep their order."""

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        width, values = result.lengths[-1], operands[0].values
        for at in parallel(math.prod(result.lengths)):
            first, rank = at - at % width, 0
            for other in range(first, first + width):
                rank += select(values[other] < values[at] or (values[other] == values[at] and other < at), 1, 0)
            result.values[first + rank] = values[at]


@dataclass(frozen=True)
class Noise:
    """Gives arrays of `shape`, each with a stream of its own. `draw` and `attempt` are scalars that count."""

    seed: int
    draw: Node
    attempt: Node
    shape: Shape = ()
    _count: Iterator[int] = field(default_factory=itertools.count)

    def over(self, shape: Shape) -> Noise:
        return replace(self, shape=shape)

    def _stream(self) -> tuple[Node, ...]:
        key = Key.from_seed(derived_seed(self.seed, next(self._count)))
        return data(key.low), data(key.high), self.draw, self.attempt

    def variate(self, function: Callable[..., float], *arguments: Node) -> Node:
        return _Variate(function).at_each(self.shape, *self._stream(), *arguments)

    def uniform(self) -> Node:
        return self.variate(variates.uniform)

    def normal(self) -> Node:
        return self.variate(variates.normal)

    def exponential(self) -> Node:
        return -log(self.uniform())

    def log_gamma(self, shape: Node) -> Node:
        return self.variate(variates.log_gamma, shape)

    def multinomial(self, n: Node, shares: Node) -> Node:
        """`shares` has each category's probability, given that none before it came up."""
        return _Multinomial().call(self.shape, *self._stream(), n, shares)
