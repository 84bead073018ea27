"""Reductions over any axes, each fused with the expression that it reads, and cumulative sums."""

import builtins
import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from filbert.core.errors import TensorError
from filbert.graph.operations import OPERATIONS
from filbert.kernel import ir
from filbert.kernel.device import Buffer
from filbert.kernel.ir import PACK_BYTES, Type
from filbert.kernel.lanes import lanes_program
from filbert.shaders import reducers
from filbert.shaders.reducers import Reducer
from filbert.shaders.scan import scan
from filbert.shaders.sweeps import Tiling
from filbert.tensor.array import Tensor, TensorLike
from filbert.tensor.creation import as_floats, asarray
from filbert.tensor.elementwise import cast, exp, isfinite, sqrt, where
from filbert.tensor.fusion import dense, reduce
from filbert.tensor.planning import Lanes
from filbert.tensor.shapes import Axes, as_axes, as_axis

LEAST = reducers.extreme(OPERATIONS["minimum"].code, is_largest=False)
GREATEST = reducers.extreme(OPERATIONS["maximum"].code, is_largest=True)
# A lane's share of a line to scan. If the line is dense, the CPU reads on, and a GPU's lanes must stay close together.
SCAN_SPAN, CPU_LINE_SPAN, GPU_LINE_SPAN = 32, 4096, 8


def _summable(x: TensorLike, dtype: DTypeLike | None) -> Tensor:
    x = asarray(x, dtype)
    if dtype is not None and x.type is Type.BOOL:
        raise TensorError("A sum cannot have the dtype bool. Use `max` to find whether any element is true.")
    return x if x.type.is_float or dtype is not None else cast(x, Type.U64 if x.dtype.kind == "u" else Type.I64)


def _count(x: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def sum(x: TensorLike, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    x = _summable(x, dtype)
    return reduce(x, reducers.SUM, as_axes(axis, x.shape), keepdims)[0]


def mean(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    x = as_floats(x)
    axes = as_axes(axis, x.shape)
    return reduce(x, reducers.MEAN, axes, keepdims, _count(x, axes))[0]


def var(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    x = as_floats(x)
    axes = as_axes(axis, x.shape)
    return reduce(x, reducers.VARIANCE, axes, keepdims, builtins.max(_count(x, axes) - ddof, 0))[0]


def std(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    return sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


def _extreme(x: Tensor, reducer: Reducer, axis: Axes, keepdims: bool) -> Tensor:
    axes = as_axes(axis, x.shape)
    if not _count(x, axes):
        raise TensorError(f"There is no least or greatest element along an empty axis of the shape {x.shape}.")
    result = reduce(cast(x, Type.I32) if x.type is Type.BOOL else x, reducer, axes, keepdims)[0]
    return Tensor(x.device, x.type, result.shape, result.source)


def min(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme(asarray(x), LEAST, axis, keepdims)


def max(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme(asarray(x), GREATEST, axis, keepdims)


def logsumexp(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """It reads `x` once, and keeps a running maximum."""
    x = as_floats(x)
    return reduce(x, reducers.LOG_SUM_EXP, as_axes(axis, x.shape), keepdims)[0]


def softmax(x: TensorLike, axis: Axes = None) -> Tensor:
    """One pass finds the maximum and the sum together. The rest is an expression, which fuses with what follows."""
    x = as_floats(x)
    peak, total = reduce(x, reducers.EXPONENTIALS, as_axes(axis, x.shape), keepdims=True)
    return exp(x - peak) / where(isfinite(peak), total, np.nan)


def cumsum(x: TensorLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    x = _summable(x, dtype)
    x = x.reshape(-1) if axis is None or not x.shape else x
    at, buffer = as_axis(0 if axis is None else axis, x.shape), x.buffer()
    if not x.size:
        return x
    return dense(x.device, x.type, x.shape, scanned(buffer, x.shape[at], math.prod(x.shape[at + 1 :])))


@functools.cache
def _scan_program(tiling: Tiling, type: Type, only_totals: bool) -> ir.Program:
    # Unsigned integers may overflow, as NumPy's do.
    arrays = dict.fromkeys(("source", "totals", "target"), type if type.is_float else type.unsigned)
    return lanes_program(scan, tiling.width, tiling=tiling, only_totals=only_totals, **arrays)


def scanned(source: Buffer, length: int, inner: int) -> Buffer:
    """The cumulative sums of an array of shape (any, length, inner)."""
    device, type, lines = source.device, source.type, source.size // length
    width, is_cpu = Lanes.of(device.info)
    run, span = PACK_BYTES // type.bytes, SCAN_SPAN if inner > 1 else CPU_LINE_SPAN if is_cpu else GPU_LINE_SPAN
    run = run if inner == 1 and not source.address % PACK_BYTES and (lines == 1 or not length % run) else 1
    tiling = Tiling(1, 1, 1, 1, False) if is_cpu else Tiling(width, width, run, builtins.min(span, 16) // run, False)
    parts = -(-length // span)
    arguments = {
        "source": source,
        "lanes": lines * parts,
        "length": length,
        "inner": inner,
        "parts": parts,
        "span": span,
    }
    totals, workgroups = source, -(-lines * parts // tiling.width)
    if parts > 1:
        totals = device.allocate(type, 1, lines * parts)
        device.enqueue(_scan_program(tiling, type, True), workgroups, arguments | {"totals": totals, "target": totals})
        totals = scanned(totals, parts, inner)
    target = device.allocate(type, 1, source.size)
    device.enqueue(_scan_program(tiling, type, False), workgroups, arguments | {"totals": totals, "target": target})
    return target
