"""A tiled matrix product. A workgroup stages panels of both factors in shared memory, and a lane sums a small tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import TYPES, Type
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

PADDING = 4  # keeps the lanes that fill a panel along its depth on different banks


@dataclass(frozen=True)
class Tile:
    """`down` × `across` lanes, each with `rows` × `columns` sums in runs of `run`. A panel is `depth` deep."""

    down: int
    across: int
    rows: int
    columns: int
    run: int
    depth: int
    masks: bool = False

    @property
    def width(self) -> int:
        return self.down * self.across

    @property
    def shape(self) -> tuple[int, int]:
        return self.down * self.rows, self.across * self.columns

    def shared_bytes(self, type: Type) -> int:
        return 2 * self.depth * (sum(self.shape) + 2 * PADDING) * type.bytes


@dataclass(frozen=True)
class Factor:
    """Whether the lanes that load a panel lie along its depth, and whether their elements are then adjacent."""

    along_depth: bool
    is_dense: bool
    is_packed: bool  # each run of lines is a pack in memory


class _Panel:
    """A tile's rows of the left factor or columns of the right, from line `first`. Its two rooms take turns."""

    def __init__(
        self, name: str, factor: Factor, tile: Tile, type: Type, batch: int, first: int, is_left: bool
    ) -> None:
        self.tile, self.source = tile, array_argument(name, type)
        size, lanes = tile.shape[not is_left], tile.down if is_left else tile.across
        own = lane_index() >> tile.across.bit_length() - 1 if is_left else lane_index() & tile.across - 1
        self.runs = [(number * lanes + own) * tile.run for number in range(size // lanes // tile.run)]
        # The CPU stores whole vectors as it loaded them.
        self.line_step, self.level_step = (tile.depth, 1) if tile.masks and factor.along_depth else (1, size + PADDING)
        self.room_size = tile.depth * (size + PADDING)
        self.rooms = shared(2 * self.room_size, type)
        # A lane fills whole runs of lines, each at one level.
        fast = tile.depth if factor.along_depth else size // tile.run
        numbers = [lane_index() + start for start in range(0, size // tile.run * tile.depth, tile.width)]
        slows, fasts = (
            [number >> fast.bit_length() - 1 for number in numbers],
            [number & fast - 1 for number in numbers],
        )
        runs, levels = (slows, fasts) if factor.along_depth else (fasts, slows)
        self.cells = [(run * tile.run, level) for run, level in zip(runs, levels, strict=True)]
        self.together = tile.run if factor.is_packed else 1
        strides = [argument(f"{name}_line"), argument(f"{name}_level")]
        strides[factor.along_depth] = 1 if factor.is_dense else strides[factor.along_depth]
        self.line_stride, self.level_stride = strides
        self.start = argument(f"{name}_start") + batch * argument(f"{name}_batch") + first * self.line_stride
        self.lines = argument(f"{name}_lines") - first

    def load(self, first: int, stop: int) -> list[Any]:
        """This lane's share of the panel that starts at depth `first`. Lines beyond the factor hold anything."""
        start, runs = self.start + first * self.level_stride, []
        for line, level in self.cells:
            has_level, items = level < stop - first, []
            for own in (line + place for place in range(0, self.tile.run, self.together)):
                place, is_inside = start + (own * self.line_stride + level * self.level_stride), own < self.lines
                items += load_where(is_inside & has_level, self._load_together, place, self.tile.masks)
            runs.append((has_level, items))
        return runs

    def _load_together(self, place: int) -> list[Any]:
        return load_run(self.source, place, self.together)

    def stage(self, room: int, runs: list[Any]) -> None:
        for (line, level), (has_level, items) in zip(self.cells, runs, strict=True):
            place = room * self.room_size + (line * self.line_step + level * self.level_step)
            store_run(self.rooms, place, [select(has_level, item, 0) for item in items])

    def read(self, room: int, level: int) -> list[Any]:
        starts = (room * self.room_size + run * self.line_step + level * self.level_step for run in self.runs)
        return [item for start in starts for item in load_run(self.rooms, start, self.tile.run)]

    def own_lines(self) -> list[Any]:
        return [run + place for run in self.runs for place in range(self.tile.run)]


@kernel
def multiply(
    tile: Tile, factors: tuple[Factor, Factor], dtype: np.dtype[Any], depth: int, parts: int, span: int
) -> None:
    """The result has the shape (batch, parts, rows, columns). Each part sums `span` of the depth."""
    type, (height, breadth) = TYPES[dtype], tile.shape
    rows, columns = argument("left_lines"), argument("right_lines")
    down, across = (rows + height - 1) // height, (columns + breadth - 1) // breadth
    number = argument("first_workgroup") + workgroup_index()
    top, edge, matrix = number % down * height, number // down % across * breadth, number // down // across
    left = _Panel("left", factors[0], tile, type, matrix // parts, top, is_left=True)
    right = _Panel("right", factors[1], tile, type, matrix // parts, edge, is_left=False)
    first = matrix % parts * span
    stop, sums = first + min(span, depth - first), Registers([0] * (tile.rows * tile.columns), type)
    for panel in left, right:
        panel.stage(0, panel.load(first, stop))
    for step in range((stop - first + tile.depth - 1) // tile.depth):
        barrier()
        # The next panels are on their way while these are multiplied.
        coming = [side.load(first + (step + 1) * tile.depth, stop) for side in (left, right)]
        sums.set(_add_products(sums.get(), left, right, step & 1))
        left.stage(step + 1 & 1, coming[0])
        right.stage(step + 1 & 1, coming[1])
    result = array_argument("result", type).part((matrix * rows + top) * columns + edge, 0)
    places = [(row, column) for row in left.own_lines() for column in right.own_lines()]
    for item in zip(places, sums.get(), strict=True):
        (row, column), total = item
        if row < left.lines and column < right.lines:
            result[row * columns + column] = total


def _add_products(sums: list[Any], left: _Panel, right: _Panel, room: int) -> list[Any]:
    for level in unrolled(left.tile.depth):
        rows, columns = left.read(room, level), right.read(room, level)
        products = (row * column for row in rows for column in columns)
        sums = [total + product for total, product in zip(sums, products, strict=True)]
    return sums
