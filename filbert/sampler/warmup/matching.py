"""Choosing where leapfrog steps are matched to a normal. `shaders.leapfrog.matched_lag` defines them.

They are exact anywhere. But they are long, and carry a chain less far into a tail than plain ones, so they are kept
for posteriors that show no wall and can hide no second mode.
"""

import functools

import numpy as np

from filbert.core.settings import Settings
from filbert.models import syntax
from filbert.models.calls import is_distribution
from filbert.models.model import Model, expressions_in
from filbert.sampler.warmup.metric import Reals

# With these, a density can be normal all around the draws of warm-up, and rise again further out.
MODE_MAKERS = frozenset(
    {"Mixture", "Custom", "VonMises", "logaddexp", "logsumexp", "sin", "cos", "tan", "abs", "where", "scan", "ode"}
    | {"max", "min", "maximum", "minimum", "clip", "sign", "floor", "ceil"}
)
# A step of this size is a quarter turn, which ends at an independent draw.
QUARTER_TURN = 2.0
# A step is at most this over the root of the worst parameter's error. Longer ones overshoot a steep side, and diverge.
CAUTION = 0.25
# A trajectory has this length. Plain steps are this long, over the fourth root of the error and the dimension.
TRAJECTORY, PLAIN_SIZE = 4.8, 1.6
ONE_STEP_ERROR = 0.1  # in all, below which a quarter turn is nearly always accepted
# A plain step's errors help to mix the tails. So matched steps must be this much fewer, and the run this much quicker.
MIN_FEWER, MIN_QUICKER = 1.6, 1.3


@functools.lru_cache(maxsize=64)
def may_have_modes(model: Model) -> bool:
    for step in model.steps:
        calls = (item for item in expressions_in(step) if isinstance(item, syntax.Call))
        for call in (call for call in calls if call.function in MODE_MAKERS):
            if isinstance(step, syntax.Function) or is_distribution(call.function):
                return True
            if model.reached_from(call) & model.parameters.keys():
                return True
    return any(isinstance(step, syntax.Target) for step in model.steps)


def may_match(model: Model, settings: Settings) -> bool:
    """A given number of quarter turns could be a whole turn."""
    return settings.steps is None and not may_have_modes(model)


def matched_limits(errors: Reals, overheads: Reals) -> tuple[Reals, Reals]:
    """For each item: the largest matched step, or 0 if they do not pay, and how many plain steps one replaces.

    `errors` is the mean of (x + g)² under the metric, by item and parameter, which is 0 for a standard normal. The
    variance of a matched step's energy error grows with their sum, and a plain step's with the dimension too.
    `overheads` is the other work of a draw, in steps.
    """
    total, limits = errors.sum(axis=1), np.minimum(CAUTION / np.sqrt(errors.max(axis=1)), QUARTER_TURN)
    plain = TRAJECTORY / PLAIN_SIZE * (errors.shape[1] + total) ** 0.25
    matched = TRAJECTORY / np.minimum(PLAIN_SIZE / np.maximum(total, 1) ** 0.25, limits)
    matched[(total < ONE_STEP_ERROR) & (limits == QUARTER_TURN)] = 1
    pays = (plain > MIN_FEWER * matched) & (plain + overheads > MIN_QUICKER * (matched + overheads))
    return np.where(pays, limits, 0), plain / matched
