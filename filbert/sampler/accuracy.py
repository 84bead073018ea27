"""Checking a run in less than f64 against f64, at fixed warm-up draws."""

import numpy as np

from filbert.core.errors import PrecisionError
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


class AccuracyCheck:
    """Only differences of the log density matter, so an error that all points share is no fault."""

    def __init__(self, bound: BoundModel, precision: Precision, chains: int, tune: int, total: int) -> None:
        self.bound, self.precision = bound, precision
        first, count = max(int(ADAPTING_SHARE * tune), 1), -(-POINTS // chains)
        self.draws = (
            [] if precision is Precision.F64 else sorted({min(first + SPACING * n, total) for n in range(count)})
        )
        self._errors: list[float] = []

    def inspect(self, chains: StateBuffers) -> None:
        positions = chains.field("tree.draw.position")[:POINTS].astype(np.float64)
        for position, value in zip(positions, chains.field("tree.draw.log_density"), strict=False):
            self._errors.append(float(value - values_at([self.bound.log_density], position)[0]))
        spread = np.ptp(self._errors)
        if not spread <= MAX_SPREAD:
            raise self._failure(f"differences of the log density are off by {spread:.2g}")
        scales = np.sqrt(chains.field("tree.trajectory.inverse_metric")[:POINTS])
        grain = np.max(np.spacing(np.abs(positions).astype(self.precision.real.dtype)) / scales)
        if grain > MAX_GRAIN:
            raise self._failure(f"a parameter moves in steps of {grain:.2g} standard deviations")

    def _failure(self, finding: str) -> PrecisionError:
        return PrecisionError(
            f'precision="{self.precision.label}" is too coarse for this posterior: {finding}. Use "f64" or "auto".'
        )
