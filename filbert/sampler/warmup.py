"""Warm-up: dual averaging of the step size, and a diagonal metric from draws and their gradients.

The method is that of Seyboldt, Carlson and Carpenter (arXiv:2603.18845).
"""

import math
from typing import Annotated

from filbert.kernel.frontend import kernel
from filbert.kernel.language import clamp, is_finite, parallel, real, select, sqrt
from filbert.kernel.state import State, Vector, Vectors
from filbert.sampler.tree import Point, Tree
from filbert.shaders.elementary import exp, log

FIRST_STEP_SIZE = 0.1
# With a metric that fits, a step of 2 is already unstable. The limit acts only where the density is flat.
LOG_MAX_STEP_SIZE = math.log(math.pi)
OFFSET, GAIN, DECAY = 10.0, 0.05, 0.75  # t₀, γ and κ of Hoffman and Gelman
METRIC_LIMIT = 1e30
EARLY_SHARE, ADAPTING_SHARE = 0.3, 0.85
EARLY_WINDOW, FIRST_LATE_WINDOW = 10, 80
MIN_WINDOW = 3


class StepSize(State):
    count: int
    log_centre: float
    shortfall: float  # of the acceptance rate, averaged
    log_current: float
    log_average: float

    @kernel
    def restart(self) -> None:
        self.count, self.shortfall = 0, 0.0
        self.log_current = self.log_average = math.log(FIRST_STEP_SIZE)
        self.log_centre = math.log(10 * FIRST_STEP_SIZE)

    @kernel
    def learn(self, acceptance: float, target: float) -> None:
        self.count += 1
        count = real(self.count)
        self.shortfall += (target - acceptance - self.shortfall) / (count + OFFSET)
        self.log_current = min(self.log_centre - self.shortfall * sqrt(count) / GAIN, LOG_MAX_STEP_SIZE)
        self.log_average += exp(-DECAY * log(count)) * (self.log_current - self.log_average)


class Moments(State):
    """Welford's running means and sums of squared deviations, in two windows."""

    means: Annotated[Vectors, 2]
    squares: Annotated[Vectors, 2]

    @kernel
    def add(self, window: int, count: int, i: int, value: float) -> float:
        """Add the window's `count`th value, and give its sum of squares."""
        mean = select(count == 1, value, self.means[window][i])
        step = value - mean
        mean += step / count
        self.means[window][i] = mean
        squares = self.squares[window][i] = select(count == 1, 0.0, self.squares[window][i]) + step * (value - mean)
        return squares


class Metric(State):
    """Two overlapping windows. The older one gives the metric, until the newer is full and takes its place."""

    older: int
    older_count: int
    newer_count: int
    positions: Moments
    gradients: Moments

    @kernel
    def learn(self, point: Point, inverse_metric: Vector) -> None:
        self.older_count += 1
        self.newer_count += 1
        older, newer = self.older, 1 - self.older
        for i in parallel(inverse_metric.size):
            position, gradient = point.position[i], point.gradient[i]
            self.positions.add(newer, self.newer_count, i, position)
            self.gradients.add(newer, self.newer_count, i, gradient)
            # For independent normals this is the variance, from any few points.
            estimate = sqrt(self.positions.add(older, self.older_count, i, position)) / sqrt(
                self.gradients.add(older, self.older_count, i, gradient)
            )
            is_usable = self.older_count >= MIN_WINDOW and estimate > 0.0 and is_finite(estimate)
            inverse_metric[i] = select(is_usable, clamp(estimate, 1 / METRIC_LIMIT, METRIC_LIMIT), inverse_metric[i])

    @kernel
    def switch_windows(self) -> None:
        self.older, self.older_count, self.newer_count = 1 - self.older, self.newer_count, 0


class Warmup(State):
    step_size: StepSize
    metric: Metric
    late_window: int
    has_estimate: bool

    @kernel
    def begin(self, point: Point, inverse_metric: Vector) -> None:
        self.step_size.restart()
        self.late_window = FIRST_LATE_WINDOW
        for i in parallel(inverse_metric.size):
            slope = abs(point.gradient[i])
            inverse_metric[i] = select(slope > 0.0, clamp(1.0 / slope, 1 / METRIC_LIMIT, METRIC_LIMIT), 1.0)

    @kernel
    def learn(self, tree: Tree, draw: int, tune: int, target: float) -> None:
        """Learn from the transition that has just ended, which is number `draw` from 0."""
        metric, frozen_from = self.metric, ADAPTING_SHARE * real(tune)
        is_early = real(draw) < EARLY_SHARE * real(tune)
        window = select(is_early, EARLY_WINDOW, self.late_window)
        # No new window starts if it could not fill. From then on the metric changes little.
        is_late = real(draw + window) > frozen_from
        acceptance = select(is_late, tree.symmetric_acceptance, tree.acceptance) / tree.trajectory.steps
        self.step_size.learn(acceptance, target)
        if tree.moved and real(draw) < frozen_from:
            if metric.newer_count >= window and not is_late:
                metric.switch_windows()
                self.late_window += select(is_early, 0, window // 2)
            metric.learn(tree.draw, tree.trajectory.inverse_metric)
            if metric.older_count >= MIN_WINDOW and not self.has_estimate:
                self.has_estimate = True
                self.step_size.restart()

    @kernel
    def next_step_size(self, is_warming_up: bool) -> float:
        return exp(select(is_warming_up, self.step_size.log_current, self.step_size.log_average))
