"""NumPy's rules for broadcasting and matrix products, where differently named dimensions never combine."""

import math
from collections.abc import Sequence
from typing import Protocol

from filbert.core.errors import LimitError, ModelError
from filbert.graph.node import Axis, Node, Shape, lengths
from filbert.graph.structure import broadcast, broadcast_to, matvec, total, transpose
from filbert.kernel.device import MAX_ELEMENTS


class Axes(Protocol):
    def unnamed(self, length: int) -> Axis: ...


def require_size(shape: Shape) -> None:
    if (size := math.prod(lengths(shape))) > MAX_ELEMENTS:
        raise LimitError(f"An array of {size:,} elements exceeds the limit of {MAX_ELEMENTS:,}.")


def describe_shape(shape: Shape) -> str:
    return f"[{', '.join(axis.name or str(axis.length) for axis in shape)}]" if shape else "a scalar"


def _combine(first: Axis, second: Axis, may_stretch: bool = True) -> Axis:
    if first.name and second.name and first is not second:
        raise ModelError(
            f"the dimensions `{first.name}` and `{second.name}` cannot be combined. Select from one with a column "
            "of its labels, or add an axis with `[:, None]`."
        )
    for one, other in (first, second), (second, first):
        if may_stretch and one.length == 1 and not one.name:
            return other
    if first.length != second.length:
        ours, theirs = (
            f"`{axis.name}` has {axis.length}" if axis.name else f"one has {axis.length}" for axis in (first, second)
        )
        raise ModelError(f"these axes differ in length: {ours} elements, and {theirs}.")
    return first if first.name else second


def common_shape(shapes: Sequence[Shape]) -> Shape:
    shapes = [(), *shapes]
    result = [*sorted(shapes, key=lambda shape: -len(shape))[0]]
    for shape in shapes:
        for at in range(-len(shape), 0):
            result[at] = _combine(result[at], shape[at])
    require_size(tuple(result))
    return tuple(result)


def broadcast_together(nodes: Sequence[Node]) -> list[Node]:
    shape = common_shape([node.shape for node in nodes])
    return [broadcast_to(node, shape) if node.shape else node for node in nodes]


def matrix_product(left: Node, right: Node, is_finite: bool) -> Node:
    """The quick form of the product would spread a value that is not finite to the whole gradient."""
    if not all(1 <= len(node.shape) <= 2 for node in (left, right)):
        raise ModelError(
            f"`@` takes vectors and matrices, not {describe_shape(left.shape)} and {describe_shape(right.shape)}."
        )
    inner = _combine(left.shape[-1], right.shape[0], may_stretch=False)
    if is_finite and len(left.shape) + len(right.shape) == 3:
        return matvec(left, right) if len(left.shape) == 2 else matvec(transpose(right, (1, 0)), left)
    shape = (*left.shape[:-1], *right.shape[1:], inner)
    require_size(shape)
    last = len(shape) - 1
    places = (0, last)[-len(left.shape) :], (last, last - 1)[: len(right.shape)]
    return total(broadcast(left, shape, places[0]) * broadcast(right, shape, places[1]), [last])
