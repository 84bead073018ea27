"""How far a trajectory goes. In a normal direction, a quarter of a period gives an independent draw."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from filbert.core.settings import Settings
from filbert.sampler.ensemble import Ensemble
from filbert.sampler.metric import Reals

FIRST_HMC_STEPS = 8
QUARTER_PERIOD = math.pi / 2
MAX_MISFIT = 0.0


def first(settings: Settings) -> int:
    return 0 if settings.method == "nuts" else settings.steps or FIRST_HMC_STEPS


def set_hmc_steps(ensemble: Ensemble, items: NDArray[Any], white: Callable[[], Reals], settings: Settings) -> None:
    pass


def limit_depth(ensemble: Ensemble, items: NDArray[Any], x: Reals, g: Reals, settings: Settings) -> None:
    pass
