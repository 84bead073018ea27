"""Checking a run in less than f64 against f64, at fixed warm-up draws.

The references are computed beside the run. A failure ends the run whenever it is found, so its timing changes
no draw that is kept.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import PrecisionError
from filbert.core.settings import Settings
from filbert.graph.compile import Precision
from filbert.graph.node import values_at
from filbert.kernel.device import StateBuffers
from filbert.models.binding import BoundModel
from filbert.sampler.warmup import ADAPTING_SHARE

POINTS = 8
SPACING = 3  # draws between the points of one chain, so that it has moved
# Errors of this size in the log density change no probability by more than 5%, and average out far below that.
MAX_SPREAD = 0.05
MAX_GRAIN = 0.05  # of neighbouring positions, in posterior standard deviations
# An automatic choice is also checked this early, because a precision that is far too coarse makes warm-up crawl.
EARLY_DRAW = 40
# Chains may then be far from the posterior, where errors are large but small beside the differences.
EARLY_RELATIVE_SPREAD = 1e-3


class AccuracyCheck:
    """Only differences of the log density matter, so an error that all points share is no fault."""

    def __init__(self, bound: BoundModel, precision: Precision, settings: Settings) -> None:
        self.bound, self.precision = bound, precision
        first, total = max(int(ADAPTING_SHARE * settings.tune), 1), settings.tune + settings.draws
        late = {min(first + SPACING * number, total) for number in range(-(-POINTS // settings.chains))}
        self._early = {EARLY_DRAW} if settings.precision == "auto" else set()
        self.draws = set() if precision is Precision.F64 else late | self._early
        self._errors: list[float] = []
        self._results: list[Future[None]] = []
        self._worker = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._worker.shutdown(cancel_futures=kind not in (None, KeyboardInterrupt))
        if kind in (None, KeyboardInterrupt):
            self.poll()

    def poll(self) -> None:
        """Raise `PrecisionError` if a check has failed."""
        while self._results and self._results[0].done():
            self._results.pop(0).result()

    def inspect(self, chains: StateBuffers, draw: int) -> None:
        names = "tree.draw.position", "tree.draw.log_density", "tree.trajectory.inverse_metric"
        state = (chains.field(name)[:POINTS].astype(np.float64) for name in names)
        self._results.append(self._worker.submit(self._compare, draw in self._early, *state))

    def _compare(self, is_early: bool, positions: NDArray[Any], values: NDArray[Any], metrics: NDArray[Any]) -> None:
        errors = list(values - [values_at([self.bound.log_density], position)[0] for position in positions])
        self._errors += [] if is_early else errors
        spread = np.ptp(errors if is_early else self._errors)
        if not spread <= MAX_SPREAD + is_early * EARLY_RELATIVE_SPREAD * np.ptp(values):
            raise self._failure(f"differences of the log density are off by {spread:.2g}")
        grain = np.max(np.spacing(np.abs(positions).astype(np.float32)) / np.sqrt(metrics))
        if grain > MAX_GRAIN:
            raise self._failure(f"a parameter moves in steps of {grain:.2g} standard deviations")

    def _failure(self, finding: str) -> PrecisionError:
        return PrecisionError(
            f'precision="{self.precision.label}" is too coarse for this posterior: {finding}. Use "f64".'
        )
