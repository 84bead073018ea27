"""Planning the passes that store or reduce a formula: how each shares its axes among lanes and workgroups.

The passes for a formula and a layout are planned once, so a repeated operation only allocates and enqueues.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from filbert.kernel import ir
from filbert.kernel.device import DeviceInfo
from filbert.kernel.ir import PACK_BYTES, Type
from filbert.kernel.lanes import lanes_program
from filbert.kernel.schedules.dispatch import power_of_two
from filbert.shaders import sweeps
from filbert.shaders.reducers import Reducer, State
from filbert.shaders.sweeps import Input, Sweep, Tiling
from filbert.tensor.formula import Formula, Step
from filbert.tensor.shapes import Axis, Shape, dense_strides, joined, power_of_four

CACHED = 1024
GPU_WIDTH = 256
GPU_LANE_BYTES = 64  # of each input, that a lane asks for before it waits
UNROLLED_COST = 2000  # beyond which a formula has enough work to hide the wait, and would be slow to compile
# Tiles for a workgroup. The CPU's lanes are few, and each workgroup costs it a call.
CPU_STEPS, GPU_STEPS = 256, 8
CPU_DEPTH, GPU_DEPTH = 16, 128  # for a lane. The CPU prefetches only so many streams.
SHORT = 16
SECTOR_LANES = 8  # fewer in a row would write only part of what a GPU's memory takes at once


class Lanes(NamedTuple):
    width: int
    is_cpu: bool

    @classmethod
    def of(cls, info: DeviceInfo) -> Lanes:
        return cls(2 * info.subgroup_size, True) if info.kind == "cpu" else cls(min(info.max_threads, GPU_WIDTH), False)


class Leaf(NamedTuple):
    """An input's type, or None for positions, and whether its first element starts a pack."""

    type: Type | None
    is_aligned: bool


@dataclass(frozen=True)
class Terms:
    """The state for each element, from the formula or, in a reduction's later passes, as it was stored."""

    formula: Formula | None
    reducer: Reducer | None

    def __call__(self, *elements: Any) -> State:
        if self.formula is None:
            return elements
        return self.reducer.lift(self.formula(*elements)) if self.reducer else [self.formula(*elements)]

    @property
    def cost(self) -> int:
        return (self.formula.cost if self.formula else 1) + (self.reducer.cost if self.reducer else 0)


@dataclass(frozen=True)
class Pass:
    program: ir.Program
    workgroups: int
    arguments: dict[str, int]
    outputs: int
    size: int  # of each


def _program(function: Callable[..., None], sweep: Sweep) -> ir.Program:
    return lanes_program(function, sweep.tiling.width, sweep=sweep, reducer=sweep.reducer)


@dataclass(frozen=True)
class Planner:
    lanes: Lanes
    terms: Terms
    type: Type
    leaves: tuple[Leaf, ...]

    @property
    def unit(self) -> Axis:
        return 1, (0,) * len(self.leaves)

    def tiling(self, rows: Sequence[Axis], columns: Axis, is_stored: bool) -> Tiling:
        """With all lanes in one row. `is_stored` says that each column has its own result."""
        width, is_cpu = self.lanes
        if is_cpu:
            return Tiling(width, width, 1, 4 if self.terms.reducer and self.terms.cost < 60 else 1, masks=True)
        size = max(type.bytes for type in (self.type, *(leaf.type for leaf in self.leaves)) if type)
        items = min(GPU_LANE_BYTES // size, power_of_two(UNROLLED_COST // (2 * self.terms.cost + 1)))
        run = min(PACK_BYTES // size, items)
        is_packed = all(
            not leaf.type or by == 0 or (by == 1 and leaf.is_aligned and not any(row[1][at] % run for row in rows))
            for at, (leaf, by) in enumerate(zip(self.leaves, columns[1], strict=True))
        )
        run = run if is_packed and not (is_stored and rows and columns[0] % run) else 1
        return Tiling(width, width, run, items // run, masks=False)

    def shaped(self, tiling: Tiling, rows: Sequence[Axis], columns: Axis, steps: int) -> Tiling:
        """With only so many lanes in a row that a GPU's have about `steps` steps each."""
        if not rows:
            return tiling
        runs, is_gpu = -(-columns[0] // tiling.run), not self.lanes.is_cpu
        across = min(power_of_four(-(-runs // (steps * tiling.unroll if is_gpu else 1))), tiling.width)
        if any(0 < abs(down) < abs(by) for down, by in zip(rows[-1][1], columns[1], strict=True)):
            # An input is transposed, so the lanes in one column share its cache lines.
            across = min(across, max(tiling.width // power_of_two(rows[-1][0]), SECTOR_LANES if is_gpu else 4))
        return replace(tiling, across=across, unroll=min(tiling.unroll, power_of_two(-(-runs // across))))

    def sweep(self, rows: Sequence[Axis], columns: Axis, tiling: Tiling, is_last: bool) -> tuple[Sweep, dict[str, int]]:
        inputs = [
            Input(leaf.type, by if by in (0, 1) else None) for leaf, by in zip(self.leaves, columns[1], strict=True)
        ]
        arguments = {"rows": math.prod(length for length, _ in rows), "columns": columns[0]}
        arguments |= {f"stride{number}": stride for number, stride in enumerate(columns[1])}
        for axis, (length, strides) in enumerate(rows):
            arguments |= {f"length{axis}": length} | {f"stride{n}_{axis}": by for n, by in enumerate(strides)}
        return Sweep(self.terms, tuple(inputs), len(rows), tiling, self.type, self.terms.reducer, is_last), arguments

    def outputs(self, is_last: bool) -> int:
        reducer = self.terms.reducer
        return 1 if reducer is None else reducer.results if is_last else len(reducer.identity(self.type))

    def store(self, axes: Sequence[Axis]) -> Pass:
        *rows, columns = axes or [self.unit]
        tiling = self.shaped(self.tiling(rows, columns, is_stored=True), rows, columns, steps=1)
        span = tiling.columns * tiling.unroll * (CPU_STEPS if self.lanes.is_cpu else 1)
        sweep, arguments = self.sweep(rows, columns, tiling, is_last=False)
        parts = -(-columns[0] // span)
        workgroups, size = parts * -(-arguments["rows"] // tiling.down), arguments["rows"] * columns[0]
        return Pass(
            _program(sweeps.store_values, sweep), workgroups, arguments | {"parts": parts, "span": span}, 1, size
        )

    def reduce(self, kept: list[Axis], reduced: list[Axis]) -> list[Pass]:
        """Each pass takes one axis, or cuts it into parts: the one that lies closest in memory, unless it is short."""
        along = min(reduced or [self.unit], key=lambda axis: (axis[0] < SHORT, _distance(axis)))
        left = [axis for axis in reduced if axis is not along]
        others = kept + left
        if others and others[-1][0] >= SHORT and (_distance(others[-1]) < _distance(along) or along[0] < 4):
            first, place = self._reduce_depth(others[:-1], others[-1], along, not left), len(others) - 1
        else:
            first, place = self._reduce_columns(others, along, not left), len(others)
        if not left and first.arguments["parts"] == 1:
            return [first]
        lengths = [length for length, _ in others]
        lengths.insert(place, first.arguments["parts"])
        axes = [(n, (by,) * first.outputs) for n, by in zip(lengths, dense_strides(tuple(lengths)), strict=True)]
        keeps = [at + (at >= place) for at in range(len(kept))]
        later = Planner(
            self.lanes, Terms(None, self.terms.reducer), self.type, (Leaf(self.type, True),) * first.outputs
        )
        rest = (axis for at, axis in enumerate(axes) if at not in keeps)
        return [first, *later.reduce(joined(axes[at] for at in keeps), joined(rest))]

    def _reduce_columns(self, rows: list[Axis], columns: Axis, ends: bool) -> Pass:
        tiling = self.shaped(self.tiling(rows, columns, is_stored=False), rows, columns, GPU_STEPS // 2)
        span = tiling.columns * tiling.unroll * (CPU_STEPS // 2 if self.lanes.is_cpu else GPU_STEPS)
        parts = max(-(-columns[0] // span), 1)
        sweep, arguments = self.sweep(rows, columns, tiling, ends and parts == 1)
        workgroups, size = parts * -(-arguments["rows"] // tiling.down), parts * arguments["rows"]
        arguments |= {"parts": parts, "span": span}
        return Pass(_program(sweeps.reduce_columns, sweep), workgroups, arguments, self.outputs(sweep.is_last), size)

    def _reduce_depth(self, rows: list[Axis], columns: Axis, depth: Axis, ends: bool) -> Pass:
        tiling = self.tiling([*rows, depth], columns, is_stored=True)
        tiling = replace(tiling, across=min(power_of_four(-(-columns[0] // tiling.run)), tiling.width))
        span = CPU_DEPTH if self.lanes.is_cpu else GPU_DEPTH
        parts = max(-(-depth[0] // span), 1)
        cut = parts, tuple(stride * span * (parts > 1) for stride in depth[1])
        sweep, arguments = self.sweep([*rows, cut], columns, tiling, ends and parts == 1)
        arguments |= {"parts": parts, "span": span, "depth": depth[0]}
        arguments |= {f"depth{number}": stride for number, stride in enumerate(depth[1])}
        workgroups = -(-columns[0] // tiling.columns) * -(-arguments["rows"] // tiling.down)
        size = arguments["rows"] * columns[0]
        return Pass(_program(sweeps.reduce_depth, sweep), workgroups, arguments, self.outputs(sweep.is_last), size)


def _distance(axis: Axis) -> int:
    return max(map(abs, axis[1]), default=0)


@functools.lru_cache(CACHED)
def plan_passes(
    lanes: Lanes,
    steps: tuple[Step, ...],
    shape: Shape,
    inputs: tuple[tuple[Type | None, bool, Shape], ...],
    reducer: Reducer | None,
    reduced: tuple[int, ...],
) -> list[Pass]:
    leaves, type = tuple(Leaf(type, is_aligned) for type, is_aligned, _ in inputs), steps[-1][1].stored
    planner = Planner(lanes, Terms(Formula(steps), reducer), type, leaves)
    axes = [(length, tuple(strides[at] for *_, strides in inputs)) for at, length in enumerate(shape)]
    if reducer is None:
        return [planner.store(joined(axes))]
    kept = joined(axis for at, axis in enumerate(axes) if at not in reduced)
    return planner.reduce(kept, joined(sorted((axes[at] for at in reduced), key=_distance, reverse=True)))
