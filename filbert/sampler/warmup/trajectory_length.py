"""Choosing how far a trajectory may go, from how far each doubling moved the draws of the last window of warm-up.

NUTS goes on until it turns, which in a well-scaled posterior is about twice as far as pays. The measure is the
expected squared jump of each coordinate and of its square. The second is the ChEES criterion (Hoffman, Radul and
Sountsov, AISTATS 2021), taken coordinate by coordinate.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.settings import Settings
from filbert.sampler.warmup.metric import Reals

# A limit is a risk in tails that warm-up did not visit, and gives fewer effective draws. So it must gain this much
# for each step, and keep this share of the effective draws.
MIN_GAIN, MIN_SHARE = 1.45, 0.4
# Where draws are far from independent or normal, one jump says less about many, and the gain must be plain.
MIXING, NORMAL_MISFIT, PLAIN_GAIN = 0.25, 1.3, 2.5
# One step is a random walk, unless it is about a quarter turn. Then it gives this share of an effective draw, and
# a longer tree adds nothing.
ONE_STEP_SHARE = 0.5
MIN_POINTS = 64


def best_depths(
    jumps: Reals,
    count: int,
    offsets: Reals,
    misfits: Reals,
    overheads: Reals,
    is_matched: NDArray[Any],
    settings: Settings,
) -> NDArray[Any]:
    """The number of doublings for each item.

    `jumps` holds means of `count` draws, by item and depth: those of the coordinates, those of their squares, and the
    steps. `offsets` are draws less the centre of those squares, by item and point. `overheads` is the other work of a
    draw, in steps.
    """
    variances = np.concatenate([(offsets**2).mean(axis=1), (offsets**2).var(axis=1)], axis=1)[:, None]
    # A jump of 2 · variance · (1 − ρ) gives (1 − ρ) / (1 + ρ) effective draws, and tails never get more than one.
    firsts, seconds = np.split(np.minimum(jumps[..., :-1] / (2 * variances), 1), 2, axis=2)
    # The least of many estimates is too low, by about this factor. That of the squares would be mostly noise.
    luck = 1 + np.sqrt(3 * np.log(firsts.shape[2]) / count)
    moved = np.minimum(np.minimum(luck * firsts.min(axis=2), firsts.mean(axis=2)), seconds.mean(axis=2))
    effective = np.nan_to_num(moved / (2 - moved))
    is_one_enough = is_matched & (effective[:, 0] > ONE_STEP_SHARE)
    effective = np.minimum(effective, effective[:, -1:])
    rates = effective / (jumps[..., -1] + overheads[:, None])
    if settings.method == "hmc":
        rates[is_matched & ~is_one_enough, 0] = 0
        return np.asarray(rates.argmax(axis=1) + 1)
    gains = np.where((effective > MIXING) & (misfits[:, None] < NORMAL_MISFIT), MIN_GAIN, PLAIN_GAIN)
    gains[:, 0] = np.where(is_one_enough, 1, np.inf)
    rates *= (effective >= MIN_SHARE * effective[:, -1:]) & (rates > gains * rates[:, -1:])
    return np.where(rates.any(axis=1), rates.argmax(axis=1) + 1, settings.max_tree_depth)
