"""Estimates of the time for all chains to take one leapfrog step, by which plans are compared.

They are a rule, not a timing, so a job gets the same plan every time. The constants are round figures for recent
hardware, and `python -m benchmarks.plans` shows how well they rank the plans. Times are in microseconds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from filbert.graph.compile import Precision
from filbert.graph.cost import StageCost, stage_costs
from filbert.kernel.device import DeviceInfo
from filbert.kernel.schedules import grid, group, simd
from filbert.models.binding import BoundModel

TREE_OPERATIONS = 60  # for each parameter, in the leapfrog step and the tree builder together
STEP_OPERATIONS = 500
DRAW_OPERATIONS, DRAW_START, GPU_DRAW = 600, 25_000, 1.0
RUN_SHARE = 400_000  # for each draw, of the time that a single run spends in Python
BLOCK_OPERATIONS, BLOCK_START = 30, 600  # for each parameter, and once, in a block of low-rank directions

CPU_STEP = 0.2
CPU_VECTOR_OPERATION = 0.0005
CPU_GATHER = 0.0008
CPU_CACHE_BYTES = 1.5e6
CPU_CACHE_RATE, CPU_MEMORY_RATE, CPU_TOTAL_MEMORY_RATE = 30e3, 10e3, 100e3  # bytes in a microsecond
CPU_HAND_OVER = 6.0

UNIT_OPERATION = 1 / 130e3  # in f32, on a compute unit with enough threads
THREAD_OPERATION, THREAD_LOAD = 0.003, 0.2  # where one thread waits for each
UNIT_READ_RATE = 70e3
SUBGROUP_SUM_OPERATIONS = 20  # for each thread
TREE_LATENCY, DISPATCH, GPU_BLOCK = 3.5, 8.5, 1.5
GATHER_OPERATIONS = 100  # for a load that neighbouring threads do not share
TREE_UNIFORM_OPERATIONS = 400  # that each thread repeats, in f64
ROUND_TRIP, BUS_RATE = 8.0, 10e3  # the first is shared by the steps of a tree


@dataclass(frozen=True)
class Workload:
    stages: Sequence[StageCost]
    dimension: int
    chains: int

    @classmethod
    def of(cls, bound: BoundModel, chains: int) -> Self:
        return cls(stage_costs(bound.density_graph), bound.dimension, chains)

    @property
    def operations(self) -> int:
        """Of one chain's step."""
        return (
            sum(stage.elements * stage.operations for stage in self.stages)
            + TREE_OPERATIONS * self.dimension
            + STEP_OPERATIONS
        )

    def data_bytes(self, precision: Precision) -> int:
        return sum(stage.elements * stage.columns * _width(stage, precision) for stage in self.stages)


def _width(stage: StageCost, precision: Precision) -> int:
    return precision.value[stage.is_rows].bytes


def step_time(
    work: Workload, info: DeviceInfo, host: DeviceInfo, schedule: str, tree: str, precision: Precision
) -> float:
    if schedule == "cpu":
        return _cpu(work, info, precision) + (ROUND_TRIP if tree == "host" else 0)
    gpu = _Gpu(work, info, precision)
    time = gpu.lane() if schedule == "lane" else gpu.shared(is_grid=schedule == "grid")
    if tree == "device":
        return time
    transfer = 3 * precision.real.bytes * work.dimension * work.chains / BUS_RATE
    # The host asks for some steps that its trees do not use, and every chain waits for the longest tree.
    return 1.5 * (time + transfer) + ROUND_TRIP + 2 * _cpu(Workload((), work.dimension, work.chains), host, precision)


def side_costs(
    work: Workload, info: DeviceInfo, schedule: str, precision: Precision, is_batch: bool
) -> tuple[float, float]:
    """In steps: what a block of low-rank directions adds to a step, and a run's other work for each draw.

    Warm-up weighs its choices by these, so they depend neither on the number of cores nor on the number of draws.
    """
    if schedule == "cpu":
        step = work.operations + 3 * STEP_OPERATIONS
        draw = DRAW_OPERATIONS * work.dimension + (DRAW_START if is_batch else RUN_SHARE)
        return (BLOCK_OPERATIONS * work.dimension + BLOCK_START) / step, draw / step
    time = step_time(work, info, info, schedule, "device", precision)
    return GPU_BLOCK * (1 + work.dimension / group.MAX_WIDTH) / time, GPU_DRAW


def _cpu(work: Workload, info: DeviceInfo, precision: Precision) -> float:
    cores, time = (
        info.max_threads,
        CPU_STEP + work.dimension * TREE_OPERATIONS * CPU_VECTOR_OPERATION / info.subgroup_size,
    )
    for stage in work.stages:
        if stage.is_serial:
            time += stage.operations * CPU_VECTOR_OPERATION
            continue
        blocks = stage.elements * stage.operations // simd.BLOCK_OPERATIONS
        team = (
            min(max(cores // work.chains, 1), blocks, max(stage.parallel // 32, 1)) if blocks >= simd.MIN_BLOCKS else 1
        )
        elements, width = stage.elements / team, _width(stage, precision)
        computing = elements * (
            stage.operations * CPU_VECTOR_OPERATION * width / 8 / info.subgroup_size + stage.gathers * CPU_GATHER
        )
        size = elements * stage.columns * width
        memory_rate = min(CPU_MEMORY_RATE, CPU_TOTAL_MEMORY_RATE / min(cores, team * work.chains))
        time += max(computing, size / (CPU_CACHE_RATE if size < CPU_CACHE_BYTES else memory_rate)) + CPU_HAND_OVER * (
            team > 1
        )
    return time * max(work.chains / cores, 1)


@dataclass(frozen=True)
class _Gpu:
    work: Workload
    info: DeviceInfo
    precision: Precision

    def slowness(self, width: int) -> float:
        return 1.0 if width == 4 else 2.5 if self.info.fast_f64 else 40.0

    @property
    def tree(self) -> StageCost:
        return StageCost(self.work.dimension, max(self.work.dimension, 1), 8, False, TREE_OPERATIONS, 0, 0)

    def on_threads(self, stage: StageCost, threads: int) -> float:
        """With this many threads for each chain: the wait of one, or the time for all on the units that they reach."""
        width, chains, units = _width(stage, self.precision), self.work.chains, self.info.compute_units
        operations = stage.operations + stage.gathers * GATHER_OPERATIONS
        rounds = math.ceil(stage.parallel / threads) * stage.elements / stage.parallel
        waiting = rounds * (THREAD_LOAD + operations * THREAD_OPERATION * math.sqrt(self.slowness(width)))
        used = min(units, chains * math.ceil(threads / group.MAX_WIDTH))
        total = rounds * threads * operations + threads * stage.sums * SUBGROUP_SUM_OPERATIONS * (threads > 1)
        return max(waiting, chains * total * UNIT_OPERATION * self.slowness(width) / used)

    def reading(self, stage: StageCost, units: float, passes: float) -> float:
        return passes * stage.elements * stage.columns * _width(stage, self.precision) / (units * UNIT_READ_RATE)

    def lane(self) -> float:
        # The threads of a subgroup are at different points of their trees, so each runs most of every branch.
        return 4 * TREE_LATENCY + sum(self.on_threads(stage, 1) for stage in (*self.work.stages, *[self.tree] * 12))

    def shared(self, is_grid: bool) -> float:
        info, chains = self.info, self.work.chains
        wide = [
            stage
            for stage in self.work.stages
            if is_grid and not stage.is_serial and stage.elements * stage.operations >= grid.STAGE_OPERATIONS
        ]
        narrow = [stage for stage in (*self.work.stages, self.tree) if stage not in wide]
        busy = group.THREADS_PER_UNIT * info.compute_units // chains
        threads = max(min(max(stage.parallel for stage in narrow), busy, group.MAX_WIDTH), info.subgroup_size)
        units = min(chains, info.compute_units)
        uniform = (
            chains
            * threads
            * TREE_UNIFORM_OPERATIONS
            * UNIT_OPERATION
            * self.slowness(self.precision.real.bytes)
            / units
        )
        time = max(TREE_LATENCY, uniform) + 2 * DISPATCH * max(len(wide), is_grid)
        time += sum(max(self.on_threads(stage, threads), self.reading(stage, units, chains)) for stage in narrow)
        for stage in wide:
            threads = max(
                min(stage.parallel, grid.SUBGROUPS_PER_UNIT * info.subgroup_size * info.compute_units // chains),
                info.subgroup_size,
            )
            # Memory serves all units at a fraction of the rate of their caches.
            memory_units = info.compute_units / (3.5 if info.fast_f64 else 7)
            time += max(
                self.on_threads(stage, threads),
                self.reading(stage, memory_units, math.ceil(chains / grid.CHAINS_TOGETHER)),
            )
        return time
