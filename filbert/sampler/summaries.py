"""Means, quantiles, R-hat, effective sample sizes and standard errors, as ArviZ defines them."""

import functools
import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

import filbert.tensor as ft
from filbert.core.errors import TraceError
from filbert.kernel.device import Device
from filbert.shaders import diagnostics
from filbert.shaders.diagnostics import BULK, FOLDED, HIGH_TAIL, LOW_TAIL, QUANTILES, SERIES, SQUARES, VALUES
from filbert.tensor.creation import DeviceLike, positions
from filbert.tensor.sorting import quantile_places, sorting_order

COLUMNS = "mean", "sd", "eti89_lb", "eti89_ub", "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "mcse_sd"
MASS = 0.89
PROBABILITIES = 1 - MASS, MASS, (1 - MASS) / 2, 1 - (1 - MASS) / 2  # of the tails, and of the interval
MIN_DRAWS = 4
# Draws at a time. A core's share stays in its cache, and each takes about 200 bytes of a GPU's memory.
CORE_CHUNK, GPU_CHUNK, GPU_BYTES = 2**17, 2**23, 2000
GROUP_WIDTH = 256
THREAD_DRAWS = 2**14  # that make it worth waking a thread

type Draws = NDArray[Any] | ft.Tensor


def summarise(draws: Draws, device: DeviceLike = None) -> dict[str, NDArray[np.float64]]:
    """The `COLUMNS` for draws of shape (..., chains, draws), each of shape (...).

    It runs on `device`, which by default is where the draws are. A device with no f64 leaves it to the CPU.
    """
    draws = draws if isinstance(draws, ft.Tensor) else np.asarray(draws)
    if draws.ndim < 2 or draws.dtype.kind not in "biuf":
        raise TraceError(f"Draws are numbers of shape (..., chains, draws), not {draws.dtype} of shape {draws.shape}.")
    target = ft.get_device(device or (draws.device if isinstance(draws, ft.Tensor) else None))
    target = target if target.info.f64 else ft.get_device()
    info, (chains, length) = target.info, draws.shape[-2:]
    elements = CORE_CHUNK * info.max_threads if info.kind == "cpu" else min(GPU_CHUNK, info.memory_bytes // GPU_BYTES)
    parts = [np.full((len(COLUMNS), 0 if draws.size else math.prod(draws.shape[:-2])), np.nan)]
    for chunk in _chunks(draws[None], max(elements // (chains * length), 1)) if draws.size else ():
        parts.append(_columns(ft.asarray(chunk, device=target, copy=False).reshape(-1, chains, length)))
    return dict(zip(COLUMNS, np.concatenate(parts, axis=1).reshape(len(COLUMNS), *draws.shape[:-2]), strict=True))


def _chunks(draws: Draws, scalars: int) -> Iterator[Draws]:
    """Views of at most so many scalars, in C order. The host converts an array, which saves compiling a cast."""
    each = math.prod(draws.shape[1:-2])
    for start in range(0, len(draws), step := max(scalars // each, 1)):
        if each > scalars:
            yield from _chunks(draws[start], scalars)
        else:
            chunk = draws[start : start + step]
            yield chunk if isinstance(chunk, ft.Tensor) else np.ascontiguousarray(chunk, np.float64)


@functools.lru_cache(2)
def _scores(count: int) -> NDArray[np.float64]:
    """Blom's normal scores, for the ranks 1, 1.5, 2 and so on. Importing SciPy takes longer than most summaries."""
    shares = (np.arange(2, count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    lower = np.fromiter(map(NormalDist().inv_cdf, shares.data), float)
    return np.concatenate([lower, [0.0], -lower[::-1]])


def _run(function: Callable[..., None], device: Device, draws: int, **arguments: Any) -> dict[str, ft.Tensor]:
    """A fixed width makes a scalar's results the same, however many are beside it."""
    threads = max(math.isqrt(draws // THREAD_DRAWS), 1)
    return ft.run(
        function, schedule=device.schedules[0], checked=False, group_width=GROUP_WIDTH, cpu_threads=threads, **arguments
    )


def _columns(draws: ft.Tensor) -> NDArray[np.float64]:
    device, (scalars, chains, length) = draws.device, draws.shape
    half, size = length // 2 * (length >= MIN_DRAWS), chains * length
    values = halves = draws.reshape(scalars, size)
    order = halves_order = sorting_order(values)
    if 2 * half != length:
        is_early = positions(2 * half, device) < half
        halves = ft.where(is_early, draws[..., : 2 * half], draws[..., length - 2 * half :]).reshape(scalars, -1)
        halves_order = sorting_order(halves)
    count, (places, shares) = 2 * chains * half, quantile_places(PROBABILITIES, size)
    found = _run(
        diagnostics.describe,
        device,
        draws.size,
        count=count,
        values=values.astype(float),
        order=order,
        halves=halves.astype(float),
        halves_order=halves_order,
        places=places,
        shares=shares,
        scores=ft.asarray(_scores(count), device=device, copy=False),
        statistics=ft.empty((scalars, QUANTILES + len(places)), device=device),
        series=ft.empty((scalars, len(SERIES) * count), device=device),
    )
    mean, second, fourth, low_tail, _, lower, upper = np.asarray(found["statistics"]).T
    ess, r_hat = np.full((2, len(SERIES), scalars), np.nan)
    if half:
        ess, r_hat = _mixing(found["series"].reshape(-1, 2 * chains, half)).reshape(2, scalars, -1).transpose(0, 2, 1)
    with np.errstate(all="ignore"):
        sd = np.sqrt(second * size / (size - 1))
        tail, worst = np.minimum(ess[LOW_TAIL], ess[HIGH_TAIL]), np.fmax(r_hat[BULK], r_hat[FOLDED])
        errors = sd / np.sqrt(ess[VALUES]), np.sqrt((fourth - second**2) / ess[SQUARES] / second / 4)
    judged = np.array([ess[BULK], tail, worst if chains > 1 else worst + np.nan, *errors])
    return np.array([mean, sd, lower, upper, *np.where(np.isnan(low_tail) & np.isnan(mean), np.nan, judged)])


def _mixing(series: ft.Tensor) -> NDArray[np.float64]:
    """The ESS and the R-hat of each series, of shape (chains, draws)."""
    _, chains, length = series.shape

    def mix(rows: ft.Tensor, covariances: Draws) -> NDArray[np.float64]:
        arrays = {"series": rows, "covariances": covariances, "results": ft.empty((len(rows), 3), device=rows.device)}
        found = _run(diagnostics.mix, rows.device, rows.size // len(SERIES), chains=chains, length=length, **arrays)
        return np.asarray(found["results"])

    results = mix(series, ft.empty((len(series), 0), device=series.device))
    for row in np.flatnonzero(results[:, 0] == diagnostics.UNFINISHED):
        slow = np.asarray(series[row])
        spectrum = np.fft.rfft(slow - slow.mean(axis=1, keepdims=True), 2 << (length - 1).bit_length())
        covariances = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=0))[None, :length]
        results[row] = mix(ft.asarray(slow[None]), covariances)[0]
    time, r_hat, is_constant = results.T
    return np.array(
        [chains * length / np.where(is_constant, 1, np.maximum(time, 1 / math.log10(chains * length))), r_hat]
    )
