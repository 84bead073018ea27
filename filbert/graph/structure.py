"""Building the nodes that move or combine elements: broadcasts, sums, gathers and matrix products."""

import functools
import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from filbert.graph.node import Axis, Kind, Node, Shape, constant, data, index_data, lengths, make

# A known matrix up to this wide is unrolled along its rows, so that its product and adjoint share one pass.
MAX_UNROLLED_WIDTH = 64
PRODUCT_ROWS = 4096
MOVE = "move"


def scalar_factor(node: Node) -> tuple[Node, Node]:
    """A scalar and a node whose product is this node."""
    if node.is_a("multiply") and not node.operands[0].shape:
        return node.operands[0], node.operands[1]
    return constant(1), node


def operand_of(node: Node, operation: str) -> Node | None:
    """The x for which a node is `operation(x)`, if there is one."""
    if node.kind is Kind.BROADCAST:
        inner = operand_of(node.operands[0], operation)
        return inner and broadcast(inner, node.shape, node.detail)
    return node.operands[0] if node.is_a(operation) else None


def input_part(offset: int, shape: Shape) -> Node:
    """Elements of the kernel's input vector. The offset is compiled in only if it is zero."""
    return make(Kind.INPUT, shape, (index_data(offset),) if offset else ())


def input_start(node: Node) -> int:
    """The offset that `input_part` was given."""
    return sum(int(np.asarray(offset.value)) for offset in node.operands)


def broadcast(node: Node, shape: Shape, places: tuple[int | None, ...]) -> Node:
    """`places` gives each axis of the node its position in `shape`, or None to stretch an axis of length 1."""
    if node.shape == shape and places == tuple(range(len(shape))):
        return node
    if node.kind is Kind.BROADCAST:
        return broadcast(node.operands[0], shape, tuple(None if at is None else places[at] for at in node.detail))

    def view(value: NDArray[Any]) -> NDArray[Any]:
        kept = [at for at in places if at is not None]
        value = value.reshape([shape[at].length for at in kept]).transpose(np.argsort(kept).tolist())
        value = value.reshape([axis.length if at in kept else 1 for at, axis in enumerate(shape)])
        return np.broadcast_to(value, lengths(shape))

    return make(Kind.BROADCAST, shape, (node,), places, view)


def broadcast_to(node: Node, shape: Shape) -> Node:
    """Align the last axes, as NumPy does."""
    first = len(shape) - len(node.shape)
    places = tuple(at if axis.length == shape[at].length else None for at, axis in enumerate(node.shape, first))
    return broadcast(node, shape, places)


def transpose(node: Node, order: tuple[int, ...]) -> Node:
    return broadcast(node, tuple(node.shape[at] for at in order), tuple(map(order.index, range(len(order)))))


def reshape(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if not shape or not node.shape:
        return broadcast(node, shape, (None,) * len(node.shape))
    return make(Kind.RESHAPE, shape, (node,), compute=lambda value: value)


def total(node: Node, axes: Collection[int] | None = None) -> Node:
    """The sum over some axes, or all."""
    summed = sorted(range(len(node.shape)) if axes is None else axes)
    kept = [at for at in range(len(node.shape)) if at not in summed]
    if not summed:
        return node
    factor, rest = scalar_factor(node)
    if rest is not node:
        return factor * total(rest, summed)
    if node.kind is Kind.BROADCAST and not kept:
        repeats = math.prod(axis.length for at, axis in enumerate(node.shape) if at not in node.detail)
        return data(repeats) * total(node.operands[0])
    if node.is_a("add") or node.is_a("subtract"):
        parts = [broadcast_to(operand, node.shape) for operand in node.operands]
        if not kept and any(part.is_known or part.kind is Kind.BROADCAST for part in parts):
            return total(parts[0]).apply(node.detail, total(parts[1]))
    node = _transposed_term(node, (*kept, *summed))
    trailing = tuple(range(len(kept), len(node.shape)))
    return make(Kind.SUM, node.shape[: len(kept)], (node,), compute=lambda value: value.sum(trailing, np.float64))


def _transposed_term(node: Node, order: tuple[int, ...]) -> Node:
    """A product of data and broadcast values is rebuilt in the new order, so that it need not be stored first."""
    is_light = node.is_a("multiply") and all(item.kind in (Kind.DATA, Kind.BROADCAST) for item in node.operands)
    if not is_light or order == tuple(sorted(order)):
        return transpose(node, order)
    left, right = (transpose(item, order) for item in node.operands)
    left, right = (
        data(np.array(new.value, order="C"), new.shape) if old.kind is Kind.DATA else new
        for old, new in zip(node.operands, (left, right), strict=True)
    )
    return left * right


def take(source: Node, index: Node) -> Node:
    if source.kind is Kind.BROADCAST and not source.detail:
        return broadcast(source.operands[0], index.shape, ())
    return make(Kind.TAKE, index.shape, (source, index), compute=np.take)


def move(source: Node, positions: ArrayLike, shape: Shape) -> Node:
    """Like `take`, for positions that never repeat, so that the adjoint is a move too. Position -1 gives zero."""
    if not source.shape:
        source = reshape(source, (Axis(1, static=True),))
    index = index_data(positions, shape)
    return make(Kind.TAKE, shape, (source, index), MOVE, lambda values, at: np.append(values, 0.0)[at])


def move_back(values: Node, index: Node, shape: Shape) -> Node:
    """The adjoint of a move."""
    origins = np.full(math.prod(lengths(shape)) + 1, -1)
    origins[np.ravel(np.asarray(index.value))] = np.arange(index.size)
    return move(values, origins[:-1], shape)


def positions_of(node: Node) -> NDArray[Any]:
    """Each element's place in C order. NumPy rearranges these to say how to move the elements."""
    return np.arange(node.size, dtype=np.int32).reshape(node.lengths)


def join(parts: Sequence[Node], axis: int, shape: Shape) -> Node:
    """Concatenate."""
    if all(part.is_known for part in parts):
        return data(np.concatenate([np.asarray(part.value) for part in parts], axis), shape)
    blanks = [np.full(part.lengths, -1) for part in parts]
    placed = (
        np.concatenate([*blanks[:at], positions_of(part), *blanks[at + 1 :]], axis) for at, part in enumerate(parts)
    )
    return functools.reduce(operator.add, map(move, parts, placed, [shape] * len(parts)))


def scatter(values: Node, index: Node, shape: Shape) -> Node:
    """An array of zeros, to which each value is added at its index."""
    if len(index.shape) > 1:
        flat = (Axis(index.size),)
        values, index = reshape(values, flat), index_data(np.asarray(index.value), flat)
    factor, rest = scalar_factor(values) if values.shape else (constant(1), values)

    def compute(weights: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(positions.ravel(), weights.ravel(), math.prod(lengths(shape)))

    return factor * make(Kind.SCATTER, shape, (rest, index), compute=compute)


def matvec(matrix: Node, vector: Node) -> Node:
    width = matrix.lengths[1]
    if matrix.kind is Kind.DATA and width <= MAX_UNROLLED_WIDTH:
        return make(Kind.MATVEC, matrix.shape[:1], (matrix, vector), width, _product_by_rows)
    return total(matrix * broadcast(vector, matrix.shape, (1,)), [1])


def _product_by_rows(matrix: NDArray[Any], vector: NDArray[Any]) -> NDArray[Any]:
    """In f64, with no f64 copy of a whole f32 matrix."""
    return np.concatenate(
        [matrix[start : start + PRODUCT_ROWS] @ vector for start in range(0, len(matrix), PRODUCT_ROWS)]
    )


def vecmat(matrix: Node, vector: Node) -> Node:
    """The adjoint of a MATVEC node."""
    factor, rest = scalar_factor(vector)
    return factor * make(Kind.VECMAT, matrix.shape[1:], (matrix, rest), matrix.lengths[1], lambda a, v: v @ a)


def increments(x: Node) -> Node:
    """The inverse of a running sum along the last axis: the first element, and then each less the one before."""
    return x - move(x, np.where(np.arange(x.lengths[-1]), positions_of(x) - 1, -1), x.shape)
