"""Checking a run in less than f64 against f64, at fixed warm-up draws.

The references are computed beside the run. A failure ends the run whenever it is found, so its timing changes
no draw that is kept.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import PrecisionError
from filbert.core.settings import Settings
from filbert.core.threads import usable_cores
from filbert.graph.compile import Precision
from filbert.graph.node import values_at
from filbert.models.binding import BoundModel
from filbert.sampler.warmup.schedule import Checked

POINTS, EARLY_POINTS = 8, 4
MAX_THREADS = 4  # each holds a few arrays as long as the data
SPACING = 3  # draws between the points of one chain, so that it has moved
# Errors of this size in the log density change no probability by more than 5%, and average out far below that.
MAX_SPREAD = 0.05
MAX_GRAIN = 0.05  # of neighbouring positions, in posterior standard deviations
# An automatic choice is also checked early, because a precision that is far too coarse makes warm-up crawl.
# Chains may then be far from the posterior, where errors are large but small beside the differences.
EARLY_RELATIVE_SPREAD = 1e-3


class AccuracyCheck:
    """Only differences of the log density matter, so an error that all points share is no fault."""

    def __init__(self, bounds: Sequence[BoundModel], precision: Precision, settings: Settings) -> None:
        self.bounds, self.precision, self.is_automatic = bounds, precision, settings.precision == "auto"
        self._results: list[tuple[int, Future[PrecisionError | None]]] = []
        self._threads = min(max(usable_cores() // 4, 1), MAX_THREADS)
        self._worker = ThreadPoolExecutor(1)

    def inspect(self, checked: Checked) -> None:
        if self.precision is not Precision.F64 and (self.is_automatic or not checked.is_early):
            parts = checked.points.positions, checked.points.log_densities, checked.scales
            for item, positions, values, scales in zip(checked.items.tolist(), *parts, strict=True):
                arguments = self.bounds[item], positions, values, scales, checked.is_early
                self._results.append((item, self._worker.submit(self.compare, *arguments)))

    def failures(self, wait: bool) -> Iterator[tuple[int, PrecisionError]]:
        while self._results and (wait or self._results[0][1].done()):
            item, result = self._results.pop(0)
            if error := result.result():
                yield item, error

    def compare(
        self,
        bound: BoundModel,
        positions: NDArray[Any],
        values: NDArray[Any],
        scales: NDArray[Any],
        is_early: bool = False,
    ) -> PrecisionError | None:
        """The arrays are by chain, and the first two then by draw."""
        if not is_early and positions.shape[1] >= POINTS and not np.ptp(positions, axis=1).all():
            return self._failure("a parameter does not move")
        numbers = np.arange(min(EARLY_POINTS if is_early else POINTS, values[:, ::SPACING].size))
        chains, rows = numbers % len(values), numbers // len(values) * SPACING
        positions, values = positions[chains, rows].astype(np.float64), values[chains, rows]
        with ThreadPoolExecutor(self._threads) as pool:
            spread = np.ptp(values - list(pool.map(lambda point: values_at([bound.log_density], point)[0], positions)))
        if not spread <= MAX_SPREAD + is_early * EARLY_RELATIVE_SPREAD * np.ptp(values):
            return self._failure(f"differences of the log density are off by {spread:.2g}")
        grain = np.max(np.spacing(np.abs(positions).astype(np.float32)) / scales[chains])
        return (
            self._failure(f"a parameter moves in steps of {grain:.2g} standard deviations")
            if grain > MAX_GRAIN
            else None
        )

    def _failure(self, finding: str) -> PrecisionError:
        return PrecisionError(
            f'precision="{self.precision.label}" is too coarse for this posterior: {finding}. Use "f64".'
        )
