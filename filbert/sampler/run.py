"""What a run of the sampler gives: its draws on the unconstrained scale, and how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from filbert.sampler.plan import Plan


@dataclass(frozen=True)
class Run:
    """`positions` and `statistics` are by chain and row. The first `warmup_rows` are from warm-up."""

    plan: Plan
    seed: int
    chains: NDArray[Any]  # their numbers
    positions: NDArray[Any]
    statistics: NDArray[Any]
    tune: int
    warmup_rows: int
    divergences: int
    too_deep: int
    steps_taken: int
    was_interrupted: bool
    dispatches: int
    setup_seconds: float
    sampling_seconds: float
    facts: Mapping[str, float]  # what warm-up chose
