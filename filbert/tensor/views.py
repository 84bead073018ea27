"""Other ways to see a tensor's memory. An expression is evaluated first."""

import math
import operator
from typing import Any

import numpy as np

from filbert.core.errors import TensorError
from filbert.tensor.array import Stored, Tensor, TensorLike
from filbert.tensor.creation import asarray
from filbert.tensor.shapes import (
    Axes,
    Shape,
    ShapeLike,
    as_axes,
    as_lengths,
    common_shape,
    dense_strides,
    joined,
    refusing,
    stretched_strides,
)


def _view(x: Tensor, shape: Shape, strides: Shape, shift: int = 0) -> Tensor:
    source = x.stored()
    return Tensor(x.device, x.type, shape, Stored(source.buffer, source.start + shift, strides))


def reshape(x: TensorLike, shape: ShapeLike) -> Tensor:
    """One length may be -1. The elements are copied only if no strides can describe the result."""
    x, asked = asarray(x), as_lengths(shape)
    rest = math.prod(length for length in asked if length != -1)
    lengths = tuple(x.size // rest if length == -1 and rest else length for length in asked)
    if math.prod(lengths) != x.size or asked.count(-1) > 1 or min(lengths, default=0) < 0:
        raise TensorError(f"A tensor of shape {x.shape} cannot take the shape {asked}.")
    if lengths == x.shape:
        return x
    strides = _split_strides(x, lengths) if x.size else None
    return _view(x.copy(), lengths, dense_strides(lengths)) if strides is None else _view(x, lengths, strides)


def _split_strides(x: Tensor, lengths: Shape) -> Shape | None:
    runs = joined(zip(x.shape, zip(x.stored().strides), strict=True))
    strides, left, stride = [], 1, 1
    for length in reversed(lengths):
        if left == 1 and length > 1:
            left, (stride,) = runs.pop()
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(strides))


def transpose(x: TensorLike, axes: Axes = None) -> Tensor:
    x = asarray(x)
    order = as_axes(axes, x.shape)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise TensorError(f"The axes {axes} do not put all of the shape {x.shape} in an order.")
    if list(order) == sorted(order):
        return x
    strides = x.stored().strides
    return _view(x, tuple(x.shape[axis] for axis in order), tuple(strides[axis] for axis in order))


def moveaxis(x: TensorLike, source: Axes, destination: Axes) -> Tensor:
    x = asarray(x)
    with refusing(f"move the axes {source} to {destination}"):
        moved = dict(zip(as_axes(destination, x.shape), as_axes(source, x.shape), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[place] if place in moved else next(others) for place in range(x.ndim)])


def broadcast_to(x: TensorLike, shape: ShapeLike) -> Tensor:
    x, lengths = asarray(x), as_lengths(shape)
    if common_shape(x.shape, lengths) != lengths:
        raise TensorError(f"The shape {x.shape} cannot be broadcast to {lengths}.")
    return _view(x, lengths, stretched_strides(x.shape, x.stored().strides, lengths))


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for integers, slices, None and an ellipsis."""
    axes, shape, strides, shift = zip(x.shape, x.stored().strides, strict=True), [], [], 0
    for item in _spelt_out(x.shape, key if isinstance(key, tuple) else (key,)):
        length, stride = (1, 0) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            with refusing(f"use {item}"):
                taken = range(length)[item or slice(None)]
            shape.append(len(taken))
            strides.append(stride * taken.step if len(taken) > 1 else stride)
            shift += stride * taken.start if taken else 0
        elif -length <= item < length:
            shift += stride * (operator.index(item) % length)
        else:
            raise TensorError(f"The index {item} is out of range for an axis of length {length}.")
    return _view(x, tuple(shape), tuple(strides), shift)


def _spelt_out(shape: Shape, key: tuple[Any, ...]) -> tuple[Any, ...]:
    for item in key:
        if isinstance(item, bool) or not (item is None or item is ... or isinstance(item, int | np.integer | slice)):
            raise TensorError(f"A tensor takes integers, slices, None and `...` as indexes, not {item!r:.60}.")
    key = key if ... in key else (*key, ...)
    spare, at = len(shape) + 1 - sum(item is not None for item in key), key.index(...)
    if spare < 0 or key.count(...) > 1:
        raise TensorError(f"There are too many indexes for the shape {shape}.")
    return *key[:at], *[slice(None)] * spare, *key[at + 1 :]
