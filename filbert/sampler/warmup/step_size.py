"""Tuning a chain's step size, by stochastic approximation with Kesten's rule, and choosing the kind of step.

The gain falls only when the acceptance rate crosses its target, so a step size that is far off moves quickly.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.kernel.frontend import kernel
from filbert.kernel.language import select
from filbert.kernel.state import State
from filbert.shaders.elementary import exp

FIRST_STEP_SIZE = 0.25
# With a metric that fits, a step of 2 is already unstable. The limit acts only where the density is nearly flat.
MAX_STEP_SIZE = 1000.0
# A matched step of this size is a quarter turn, which ends at an independent draw.
MAX_MATCHED_SIZE = 2.0
# Where the curvature varies, a chain can stick in a region that is too narrow for its steps. Short ones free it.
CAREFUL_PERIOD, CAREFUL_SHARE = 10, 0.3
# Before the first crossing, a draw that accepts every step doubles the size, and none shrinks it more than fourfold.
GAIN = math.log(2)
# A plain step's errors help to mix the tails. So matched steps must be this much fewer, and the run this much quicker.
MATCHED_FEWER, MATCHED_QUICKER = 1.6, 1.3
# A trajectory takes about this many steps, times the fourth root of the error. Below the second, one step will do.
SHORTEST_TREE, ONE_STEP_ERROR = 3, 0.1


def matching_gains(errors: NDArray[Any], dimension: int, overheads: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each item: whether matched steps pay, and how many plain steps one of them replaces.

    `errors` is the mean of |x + g|² under the metric, which is 0 for a standard normal. The variance of a matched
    step's energy error grows with that alone, and a plain step's with the dimension too. `overheads` is the other work
    of a draw, in steps.
    """
    plain = SHORTEST_TREE * (dimension + errors) ** 0.25
    matched = np.where(errors < ONE_STEP_ERROR, 1, SHORTEST_TREE * np.maximum(errors, 1) ** 0.25)
    pays = (plain > MATCHED_FEWER * matched) & (plain + overheads > MATCHED_QUICKER * (matched + overheads))
    return pays, plain / matched


class StepSize(State):
    value: float
    target: float  # for the acceptance rate
    excess: float  # of the last draw's acceptance rate
    crossings: int
    is_careful: bool
    is_matched: bool  # to a standard normal; see `matched_lag`

    @kernel
    def at(self, draw: int) -> float:
        return self.value * select(self.is_careful and draw % CAREFUL_PERIOD == 0, CAREFUL_SHARE, 1.0)

    @kernel
    def learn(self, acceptance: float) -> None:
        excess = acceptance - self.target
        self.crossings += excess * self.excess < 0.0
        change = GAIN * excess / ((1.0 - self.target) * (1 + self.crossings))
        limit = select(self.is_matched, MAX_MATCHED_SIZE, MAX_STEP_SIZE)
        self.value, self.excess = min(self.value * exp(max(change, -2.0 * GAIN)), limit), excess
