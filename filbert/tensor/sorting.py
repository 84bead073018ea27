"""Sorting along an axis, and the ranks and quantiles that follow from it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from filbert.core.errors import TensorError
from filbert.core.threads import thread_pool, usable_cores
from filbert.kernel.ir import Type
from filbert.kernel.lanes import lanes_program
from filbert.shaders import order
from filbert.tensor.array import Tensor, TensorLike
from filbert.tensor.creation import as_floats, asarray, full, positions
from filbert.tensor.elementwise import isnan, where
from filbert.tensor.planning import Lanes
from filbert.tensor.radix import radix_sort
from filbert.tensor.shapes import Axes, Shape, as_axes, as_axis, reduced_shape, refusing
from filbert.tensor.views import moveaxis

THREAD_ELEMENTS = 2**15  # that make it worth waking a thread to sort


def _along(function: Callable[[Tensor], Tensor], x: TensorLike, axis: int | None) -> Tensor:
    """Apply a function of the last axis to any one, or with None to all elements in a row."""
    x = asarray(x)
    if axis is None:
        return function(x.reshape(-1))
    return moveaxis(function(moveaxis(x, as_axis(axis, x.shape), -1)), -1, axis)


def _by_numpy(function: Callable[..., NDArray[Any]], x: Tensor, type: Type) -> Tensor:
    """Where ties may come in any order, NumPy's SIMD sorts beat a radix sort on the CPU several times."""
    result = Tensor.allocate(x.device, type, x.shape)
    rows, target = (item.buffer().array.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for item in (x, result))
    count = max(min(usable_cores(), len(rows), x.size // THREAD_ELEMENTS), 1)

    def work(number: int) -> None:
        part = slice(len(rows) * number // count, len(rows) * (number + 1) // count)
        target[part] = function(rows[part])

    others = {number: thread_pool().submit(work, number) for number in range(1, count)}
    work(0)
    for number, future in others.items():
        work(number) if future.cancel() else future.result()
    return result


def _sorted(x: Tensor) -> Tensor:
    return _by_numpy(np.sort, x, x.type) if x.device.info.kind == "cpu" else radix_sort(x, bits=_bits(x))


def _bits(x: Tensor) -> int | None:
    return 1 if x.type is Type.BOOL else None


def _with_order(x: Tensor) -> tuple[Tensor, Tensor]:
    return radix_sort(x, positions(x.shape, x.device, axes=1), bits=_bits(x))


def sorting_order(x: Tensor, stable: bool = False) -> Tensor:
    """Like `argsort` along the last axis, in 32-bit integers."""
    return _by_numpy(np.argsort, x, Type.I32) if x.device.info.kind == "cpu" and not stable else _with_order(x)[1]


def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """NaN comes last."""
    return _along(_sorted, x, axis)


def argsort(x: TensorLike, axis: int | None = -1, *, stable: bool = True) -> Tensor:
    """Equal elements keep their order. Without `stable` they may not, which is quicker on the CPU."""
    return _along(lambda rows: sorting_order(rows, stable), x, axis).astype(np.int64)


def _ranks(x: Tensor) -> Tensor:
    device, width = x.device, Lanes.of(x.device.info).width
    result = Tensor.allocate(device, Type.F64 if device.info.f64 else Type.F32, x.shape)
    if x.size:
        keys, indexes = (item.buffer() for item in _with_order(x))
        program = lanes_program(order.average_ranks, width, result.type, keys=keys.type)
        arguments = {"size": x.size, "length": x.shape[-1], "keys": keys, "order": indexes, "ranks": result.buffer()}
        device.enqueue(program, -(-x.size // width), arguments)
    return result


def ranks(x: TensorLike, axis: int | None = None) -> Tensor:
    """As `scipy.stats.rankdata`: from 1, with ties given their average. A NaN makes all of its line NaN."""
    return _along(_ranks, x, axis)


def quantile_places(q: ArrayLike, length: int) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """For each probability, the place in sorted values below its quantile, and its share of the way to the next."""
    shares, places = np.modf((length - 1) * np.ravel(q).astype(np.float64))
    return places.astype(np.int32), shares


def _sorted_lines(x: TensorLike, axis: Axes, keepdims: bool) -> tuple[Tensor, Shape]:
    """A row of floats for each result of a reduction, and the shape of those results."""
    x = as_floats(x)
    axes = as_axes(axis, x.shape)
    shape, length = reduced_shape(x.shape, axes, keepdims), math.prod(x.shape[at] for at in axes)
    return _sorted(moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), length)), shape


def quantile(x: TensorLike, q: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """By linear interpolation, in the type of `x` if that is a float. The axes of `q` come first."""
    with refusing(f"use {q!r:.60} as probabilities"):
        q = np.asarray(q, np.float64)
    if not ((q >= 0) & (q <= 1)).all():
        raise TensorError("The probabilities of quantiles must lie between 0 and 1.")
    keys, kept = _sorted_lines(x, axis, keepdims)
    device, (rows, length), shape = keys.device, keys.shape, (*q.shape, *kept)
    if not keys.size or not q.size:
        return full(shape, np.nan, keys.dtype, device)
    result, width = Tensor.allocate(device, keys.type, shape), Lanes.of(device.info).width
    places, shares = quantile_places(q, length)
    arguments = {"keys": keys.buffer(), "results": result.buffer(), "size": result.size, "rows": rows, "length": length}
    arguments["places"], arguments["shares"] = device.put([places, shares.astype(keys.dtype)])
    device.enqueue(lanes_program(order.quantiles, width, keys.type), -(-result.size // width), arguments)
    return result


def median(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of two. As a quantile, it would be NaN beside an infinity."""
    keys, shape = _sorted_lines(x, axis, keepdims)
    if not keys.size:
        return full(shape, np.nan, keys.dtype, keys.device)
    half, is_odd = divmod(keys.shape[1], 2)
    middle = keys[:, half] if is_odd else (keys[:, half - 1] + keys[:, half]) / 2
    return where(isnan(keys[:, -1]), np.nan, middle).evaluate().reshape(shape)
