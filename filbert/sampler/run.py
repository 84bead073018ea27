"""One run of the sampler, from a bound model to its draws on the unconstrained scale."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import PrecisionError, SamplingError
from filbert.core.settings import Settings
from filbert.graph.compile import Precision
from filbert.models.binding import BoundModel
from filbert.models.points import initial_positions
from filbert.sampler.accuracy import AccuracyCheck
from filbert.sampler.chain import START_ATTEMPTS, STATISTICS
from filbert.sampler.drivers import DeviceTree, Driver, HostTree
from filbert.sampler.plan import Plan
from filbert.sampler.progress import ProgressBars
from filbert.sampler.start import failed_start


@dataclass(frozen=True)
class Run:
    """`positions` and `statistics` are by chain and row. The first `warmup_rows` are from warm-up."""

    plan: Plan
    seed: int
    chains: NDArray[Any]  # their numbers
    positions: NDArray[Any]
    statistics: NDArray[Any]
    warmup_rows: int
    divergences: int
    too_deep: int
    steps_taken: int
    was_interrupted: bool
    dispatches: int
    setup_seconds: float
    sampling_seconds: float


def run_chains(
    bound: BoundModel, settings: Settings, seed: int, plan: Plan, cancelled: threading.Event | None = None
) -> Run:
    """Sample. After Ctrl-C it gives the finished draws, or if there are none, lets the interrupt through.

    Setting `cancelled` ends it with `SamplingError`.
    """
    started, counters = time.perf_counter(), plan.device.counters
    dispatches = counters.dispatches
    initial = initial_positions(bound, settings.init)
    driver = (HostTree if plan.tree == "host" else DeviceTree)(bound.density_graph, settings, seed, initial, plan)
    prepared, was_interrupted = time.perf_counter(), False
    try:
        _drive(driver, bound, settings, plan, cancelled)
    except KeyboardInterrupt:
        was_interrupted = True
    driver.fetch()
    if driver.chains.field("draw").max() < settings.tune + settings.thin:
        raise KeyboardInterrupt
    # All chains give the same number of draws, because stopping on time favours regions where trees are cheap.
    finished = (driver.chains.field("draw") - settings.tune) // settings.thin
    chains, warmup_rows = np.flatnonzero(finished > 0), settings.kept_rows[0]
    kept = (chains if len(chains) < settings.chains else slice(None), slice(warmup_rows + finished[chains].min()))
    positions, statistics = driver.results()
    return Run(
        plan=plan,
        seed=seed,
        chains=chains,
        positions=positions.reshape(settings.chains, -1, bound.dimension)[kept],
        statistics=statistics.reshape(settings.chains, -1, len(STATISTICS))[kept],
        warmup_rows=warmup_rows,
        divergences=int(driver.chains.field("divergences").sum()),
        too_deep=int(driver.chains.field("too_deep").sum()),
        steps_taken=int(driver.chains.field("steps_taken").sum()),
        was_interrupted=was_interrupted,
        dispatches=counters.dispatches - dispatches,
        setup_seconds=prepared - started,
        sampling_seconds=time.perf_counter() - prepared,
    )


def _drive(
    driver: Driver, bound: BoundModel, settings: Settings, plan: Plan, cancelled: threading.Event | None
) -> None:
    total, state = settings.tune + settings.draws, driver.chains
    draws, attempts, valid = (state.field(name) for name in ("draw", "attempts", "valid_starts"))
    check = AccuracyCheck(bound, plan.precision, settings)
    with check, ProgressBars(settings.chains, settings.tune, total, settings.progress) as bars:
        for stop in sorted({*check.draws, total}):
            while (slowest := draws.min()) < stop:
                if not slowest and (failed := (attempts == START_ATTEMPTS) & (valid == 0)).any():
                    driver.fetch()
                    if settings.precision == "auto" and plan.precision is not Precision.F64:
                        raise PrecisionError("no start was found.")
                    raise failed_start(bound, state.field("tree.candidate.position")[failed.argmax()])
                if cancelled and cancelled.is_set():
                    raise SamplingError("The run was cancelled.")
                driver.advance(stop)
                bars.update(state)
                check.poll()
            if stop in check.draws:
                driver.fetch()
                check.inspect(state, stop)
