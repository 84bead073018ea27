"""Checking shapes, axes and dtypes, and the arithmetic of strides."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from filbert.core.errors import LimitError, TensorError
from filbert.kernel.device import MAX_ELEMENTS
from filbert.kernel.ir import TYPES, Type

type Shape = tuple[int, ...]
type ShapeLike = int | Sequence[int]
type Axes = int | Sequence[int] | None
type Axis = tuple[int, tuple[int, ...]]  # a length, and the stride of each of some arrays


@contextmanager
def refusing(action: str) -> Iterator[None]:
    """Report what NumPy or Python objects to as a `TensorError`."""
    try:
        yield
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise TensorError(f"Cannot {action}: {str(error).rstrip('. ')}.") from None


def as_type(dtype: DTypeLike) -> Type:
    with refusing("use this dtype"):
        native = np.dtype(dtype).newbyteorder("=")
    if native not in TYPES:
        raise TensorError(f"A tensor cannot hold {native}. Its dtype is one of {', '.join(Type)}.")
    return TYPES[native]


def widened(dtype: np.dtype[Any]) -> Type:
    """NumPy's type, or for one of 8 or 16 bits, that of 32."""
    is_narrow = dtype.kind in "iuf" and dtype.itemsize < 4
    return as_type(f"{dtype.kind}4") if is_narrow else TYPES.get(dtype) or as_type(dtype)


def as_whole(name: str, number: Any, least: int, most: int = MAX_ELEMENTS) -> int:
    if not isinstance(number, int | np.integer) or not least <= number <= most:
        raise TensorError(f"`{name}` must be a whole number from {least} to {most:,}, not {number!r:.60}.")
    return int(number)


def as_lengths(shape: ShapeLike) -> Shape:
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise TensorError(f"Cannot use {shape!r:.60} as a shape, which holds whole numbers.") from None


@functools.lru_cache
def checked_size(shape: Shape) -> int:
    size = math.prod(shape)
    if shape and min(shape) < 0:
        raise TensorError(f"The shape {shape} has a negative length.")
    if size > MAX_ELEMENTS or (not size and max(shape) > MAX_ELEMENTS):
        raise LimitError(f"A tensor of shape {shape} exceeds the limit of {MAX_ELEMENTS:,} elements.")
    return size


def as_axes(axis: Axes, shape: Shape) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    try:
        return normalize_axis_tuple(axis, len(shape))
    except (TypeError, ValueError, OverflowError) as error:
        raise TensorError(f"Cannot use the axis {axis!r:.60} with the shape {shape}: {error}.") from None


def reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if at in axes else length for at, length in enumerate(shape) if keepdims or at not in axes)


def as_axis(axis: int, shape: Shape) -> int:
    if not isinstance(axis, int | np.integer):
        raise TensorError(f"One axis is needed here, not {axis!r:.60}.")
    return as_axes(axis, shape)[0]


@functools.lru_cache
def common_shape(*shapes: Shape) -> Shape:
    distinct = dict.fromkeys(shapes)
    rank = max(map(len, distinct), default=0)
    lengths = [{*column} - {1} or {1} for column in zip(*((1,) * (rank - len(s)) + s for s in distinct), strict=True)]
    if any(len(choices) > 1 for choices in lengths):
        raise TensorError(f"The shapes {' and '.join(map(str, distinct))} cannot be broadcast together.")
    return tuple(choices.pop() for choices in lengths)


@functools.lru_cache
def dense_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for length in reversed(shape):
        strides.append(stride)
        stride *= length
    return tuple(reversed(strides))


@functools.lru_cache
def stretched_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides of an array that is broadcast to `target`."""
    return (0,) * (len(target) - len(shape)) + tuple(by * (n != 1) for n, by in zip(shape, strides, strict=True))


def joined(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    result: list[Axis] = []
    for length, strides in axes:
        if result and result[-1][1] == tuple(length * stride for stride in strides):
            result[-1] = result[-1][0] * length, strides
        elif length != 1:
            result.append((length, strides))
    return result


def power_of_four(number: int) -> int:
    """The least that is no smaller."""
    return 1 << 2 * -(-max(number - 1, 0).bit_length() // 2)
