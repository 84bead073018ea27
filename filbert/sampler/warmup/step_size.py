"""Tuning a chain's step size, by stochastic approximation with Kesten's rule.

The gain falls only when the acceptance rate crosses its target, so a step size that is far off moves quickly.
"""

import math

from filbert.kernel.frontend import kernel
from filbert.kernel.language import select
from filbert.kernel.state import State
from filbert.shaders.elementary import exp

FIRST_STEP_SIZE = 0.25
# With a metric that fits, a step of 2 is already unstable. The limit acts only where the density is nearly flat.
MAX_STEP_SIZE = 1000.0
# Where the curvature varies, a chain can stick in a region that is too narrow for its steps. Short ones free it.
CAREFUL_PERIOD, CAREFUL_SHARE = 10, 0.3
# Before the first crossing, a draw that accepts every step doubles the size, and none shrinks it more than fourfold.
GAIN = math.log(2)


class StepSize(State):
    value: float
    matched_limit: float  # the largest size of steps that are matched to a normal, or 0 for plain steps
    target: float  # for the acceptance rate
    excess: float  # of the last draw's acceptance rate
    crossings: int
    is_careful: bool

    @kernel
    def at(self, draw: int) -> float:
        return self.value * select(self.is_careful and draw % CAREFUL_PERIOD == 0, CAREFUL_SHARE, 1.0)

    @kernel
    def learn(self, acceptance: float) -> None:
        excess = acceptance - self.target
        self.crossings += excess * self.excess < 0.0
        change = GAIN * excess / ((1.0 - self.target) * (1 + self.crossings))
        limit = select(self.matched_limit > 0.0, self.matched_limit, MAX_STEP_SIZE)
        self.value, self.excess = min(self.value * exp(max(change, -2.0 * GAIN)), limit), excess
