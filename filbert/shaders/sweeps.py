"""Kernels that sweep a formula over strided arrays, and either store its values or reduce them.

A sweep sees rows and columns. Neighbouring lanes take neighbouring columns, and the rows may have several axes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.lanes import (
    argument,
    array_argument,
    barrier,
    lane_index,
    load_run,
    load_where,
    shared,
    store_run,
    workgroup_index,
)
from filbert.kernel.language import Registers, select, unrolled
from filbert.shaders.reducers import Reducer, State


@dataclass(frozen=True)
class Input:
    """An array, or with no `type`, the positions that it would have."""

    type: Type | None
    stride: int | None  # between columns: 0, 1, or None for any


@dataclass(frozen=True)
class Tiling:
    """A workgroup has `width` lanes, `across` of them in a row. A lane takes `unroll` runs of `run` columns at once.

    Runs start at multiples of their length, and may reach past the end of a row.
    """

    width: int
    across: int
    run: int
    unroll: int
    masks: bool

    @property
    def down(self) -> int:
        return self.width // self.across

    @property
    def columns(self) -> int:
        return self.across * self.run

    def phases(self, count: int, each: int) -> list[tuple[Any, Any, bool]]:
        """Ranges of the steps that take `count` things, and whether all lanes have work. Masks slow the CPU."""
        whole, steps = count // each, (count + each - 1) // each
        return [(0, whole, True), (whole, steps, False)] if self.masks else [(0, steps, False)]

    def place(self, block: int) -> tuple[int, int]:
        """This lane's row, in a block of rows, and its first column."""
        row = block * self.down + (lane_index() >> self.across.bit_length() - 1)
        return row, (lane_index() & self.across - 1) * self.run


@dataclass(frozen=True)
class Sweep:
    """`formula` turns an element of each input into a state, which with no `reducer` is the value to store."""

    formula: Callable[..., State]
    inputs: tuple[Input, ...]
    row_axes: int
    tiling: Tiling
    type: Type
    reducer: Reducer | None = None
    is_last: bool = False  # of a reduction's passes

    def starts(self, row: int) -> list[Any]:
        """Where a row starts in each input."""
        starts = [argument(f"start{number}") for number in range(len(self.inputs))]
        for axis in reversed(range(self.row_axes)):
            length = argument(f"length{axis}")
            row, index = (row // length, row % length) if axis else (0, row)
            starts = [start + index * argument(f"stride{number}_{axis}") for number, start in enumerate(starts)]
        return starts

    def load(self, starts: Sequence[Any], column: int, is_inside: bool) -> list[tuple[Any, ...]]:
        """The inputs' elements at each column of a run."""
        runs = [self._load(number, start, column, is_inside) for number, start in enumerate(starts)]
        return [tuple(run[place] for run in runs) for place in range(self.tiling.run)]

    def _load(self, number: int, start: int, column: int, is_inside: bool) -> list[Any]:
        source, run = self.inputs[number], self.tiling.run
        stride = argument(f"stride{number}") if source.stride is None else source.stride
        if source.type is None:
            return [start + (column + place) * stride for place in range(run)]
        array, count = array_argument(f"input{number}", source.type), 1 if source.stride == 0 else run
        items = load_where(is_inside, lambda at: load_run(array, at, count), start + column * stride, self.tiling.masks)
        return items * (run // count)

    def store(self, start: int, states: Sequence[State]) -> None:
        if self.reducer and self.is_last:
            states = [self.reducer.finish(state) for state in states]
        for number, items in enumerate(zip(*states, strict=True)):
            store_run(array_argument(f"output{number}", self.type), start, items)

    def identity(self) -> State:
        return self.reducer.identity(self.type) if self.reducer else ()

    def term(self, elements: Sequence[Any], is_inside: bool) -> State:
        pairs = zip(self.formula(*elements), self.identity(), strict=True)
        return [select(is_inside, value, nothing) for value, nothing in pairs]


@kernel
def store_values(sweep: Sweep, rows: int, columns: int, parts: int, span: int) -> None:
    """Each workgroup takes `span` columns, which is one of `parts`."""
    tiling, first = sweep.tiling, workgroup_index() % parts * span
    (row, own), tile = tiling.place(workgroup_index() // parts), tiling.columns * tiling.unroll
    if row < rows:
        starts = sweep.starts(row)
        for phase in tiling.phases(min(span, columns - first), tile):
            for step in range(phase[0], phase[1]):
                _store_tile(sweep, starts, row * columns, first + step * tile + own, columns, phase[2])


@kernel
def _store_tile(sweep: Sweep, starts: Sequence[int], target: int, first: int, columns: int, is_whole: bool) -> None:
    places = [first + number * sweep.tiling.columns for number in unrolled(sweep.tiling.unroll)]
    runs = [sweep.load(starts, column, is_whole or column < columns) for column in places]
    for number in unrolled(len(places)):
        values = [sweep.formula(*elements) for elements in runs[number]]
        if is_whole or places[number] < columns:
            sweep.store(target + places[number], values)


@kernel
def reduce_columns(sweep: Sweep, reducer: Reducer, rows: int, columns: int, parts: int, span: int) -> None:
    """Give a state for each row, and each of its `parts` of `span` columns."""
    tiling, part = sweep.tiling, workgroup_index() % parts
    (row, own), tile = tiling.place(workgroup_index() // parts), tiling.columns * tiling.unroll
    starts, total = sweep.starts(min(row, rows - 1)), Registers(sweep.identity(), sweep.type)
    for phase in tiling.phases(min(span, columns - part * span), tile):
        for step in range(phase[0], phase[1]):
            places = [part * span + step * tile + own + number * tiling.columns for number in unrolled(tiling.unroll)]
            runs = [(column, sweep.load(starts, column, phase[2] or column < columns)) for column in places]
            items = [(item, column + at) for column, run in runs for at, item in enumerate(run)]
            total.set(
                reducer.combine([total.get(), *[sweep.term(item, phase[2] or at < columns) for item, at in items]])
            )
    _combine_lanes(sweep, reducer, total)
    if own == 0 and row < rows:
        sweep.store(row * parts + part, [total.get()])


@kernel
def _combine_lanes(sweep: Sweep, reducer: Reducer, total: Registers) -> None:
    """Leave each row's total in its first lane. Every round joins four lanes."""
    lane, left = lane_index(), sweep.tiling.across
    rooms = [shared(sweep.tiling.width, sweep.type) for _ in sweep.identity()]
    own = lane & left - 1
    counts = [left >> shift for shift in unrolled(0, left.bit_length() - 1)][::2]
    for count in counts:
        quarter = -(-count // 4)
        for number in unrolled(len(rooms)):
            if own >= quarter and own < count:
                rooms[number][lane] = total.get()[number]
        barrier()
        if own < quarter:
            others = [[room[lane + at * quarter] for room in rooms] for at in unrolled(1, count // quarter)]
            total.set(reducer.combine([total.get(), *others]))


@kernel
def reduce_depth(sweep: Sweep, reducer: Reducer, rows: int, columns: int, parts: int, span: int, depth: int) -> None:
    """Give a state for each row and column, over a further axis. The last axis of the rows cuts that into `parts`."""
    tiling = sweep.tiling
    tiles = (columns + tiling.columns - 1) // tiling.columns
    row, own = tiling.place(workgroup_index() // tiles)
    column = workgroup_index() % tiles * tiling.columns + own
    if row < rows and column < columns:
        starts, count = sweep.starts(row), min(span, depth - row % parts * span)
        strides = [argument(f"depth{number}") for number in unrolled(len(starts))]
        totals = [Registers(sweep.identity(), sweep.type) for _ in unrolled(tiling.run)]
        for step in range((count + tiling.unroll - 1) // tiling.unroll):
            levels = [step * tiling.unroll + number for number in unrolled(tiling.unroll)]
            moved = [[start + level * by for start, by in zip(starts, strides, strict=True)] for level in levels]
            runs = [(level, sweep.load(at, column, level < count)) for level, at in zip(levels, moved, strict=True)]
            for place in unrolled(tiling.run):
                terms = [sweep.term(run[place], level < count) for level, run in runs]
                totals[place].set(reducer.combine([totals[place].get(), *terms]))
        sweep.store(row * columns + column, [total.get() for total in totals])
