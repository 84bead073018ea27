"""The run-time arguments of a graph's kernel code.

A feed says how to make one argument from the graph's data. It names nodes and axes by number, so it holds no
data itself, and serves every graph with the same signature.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.threads import thread_pool
from filbert.graph.graph import Graph
from filbert.graph.ordering import TILE, Ordering
from filbert.kernel.device import Buffer, Device
from filbert.kernel.ir import Type

PREFIX = "graph"
SLAB_ELEMENTS = 2**22  # are uploaded at a time
PIECE_TILES = 160  # are rearranged by one thread at a time


class Source:
    """A graph, with the orderings of its scatter nodes."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph, self.threads = graph, threads
        self._orderings: dict[int, Ordering] = {}

    def value(self, number: int) -> NDArray[Any]:
        return np.asarray(self.graph.fed[number].value)

    def ordering(self, scatter: int) -> Ordering:
        if scatter not in self._orderings:
            node = self.graph.nodes[scatter]
            self._orderings[scatter] = Ordering.of(np.asarray(node.operands[1].value), node.size, self.threads)
        return self._orderings[scatter]


@dataclass(frozen=True)
class Length:
    axis: int

    def make(self, source: Source) -> int:
        return source.graph.axes[self.axis].length


@dataclass(frozen=True)
class Values:
    """A data node's values, by slot if the stage is ordered by the scatter node `order`."""

    node: int
    type: Type
    order: int | None = None

    def make(self, source: Source) -> Any:
        value = source.value(self.node)
        if self.order is not None:
            value = value[source.ordering(self.order).row_of_slot]
        with np.errstate(over="ignore"):
            value = value.astype(self.type.dtype, copy=False)
        return value.reshape(-1) if value.ndim else value.item()


@dataclass(frozen=True)
class Tiles(Values):
    """A matrix in tiles of rows, each stored by runs of `run` columns, and then column by column."""

    run: int = 1

    def make(self, source: Source) -> TiledMatrix:
        rows = None if self.order is None else source.ordering(self.order).row_of_slot
        return TiledMatrix(source.value(self.node), rows, self.type, self.run)


@dataclass(frozen=True)
class TiledMatrix:
    """It is rearranged on its way to the device, so that the host never holds a second copy."""

    matrix: NDArray[Any]
    rows: NDArray[Any] | None
    type: Type
    run: int

    @property
    def count(self) -> int:
        """Of tiles."""
        return -(-len(self.matrix if self.rows is None else self.rows) // TILE)

    def put(self, device: Device) -> Buffer:
        width, count = self.matrix.shape[1], self.count
        buffer, slab_tiles = device.allocate(self.type, 1, count * width * TILE), SLAB_ELEMENTS // (width * TILE)
        spare = np.empty(min(count, slab_tiles) * width * TILE * (buffer.host is None), self.type.dtype)
        for first in range(0, count, slab_tiles):
            part = buffer.part(first * width * TILE, min(slab_tiles, count - first) * width * TILE)
            slab = (spare[: part.size] if part.host is None else part.host).reshape(-1, width, TILE)
            pieces = [(first + start, slab[start : start + PIECE_TILES]) for start in range(0, len(slab), PIECE_TILES)]
            list((thread_pool().map if len(pieces) > 1 else map)(self._fill, pieces))
            if part.host is None:
                device.upload([(part, slab)])
        return buffer

    def whole(self) -> NDArray[Any]:
        tiles = np.empty((self.count, self.matrix.shape[1], TILE), self.type.dtype)
        self._fill((0, tiles))
        return tiles.reshape(-1)

    def _fill(self, piece: tuple[int, NDArray[Any]]) -> None:
        first, tiles = piece
        span = slice(first * TILE, (first + len(tiles)) * TILE)
        block = self.matrix[span] if self.rows is None else self.matrix[self.rows[span]]
        block = np.vstack([block, np.zeros((-len(block) % TILE, block.shape[1]))]) if len(block) % TILE else block
        count, runs = len(tiles), block.shape[1] // self.run
        block, in_runs = block.reshape(count, TILE, -1), runs * self.run
        with np.errstate(over="ignore"):
            packed = block[..., :in_runs].reshape(count, TILE, runs, self.run)
            tiles[:, :in_runs].reshape(count, runs, TILE, self.run, copy=False)[:] = packed.transpose(0, 2, 1, 3)
            tiles[:, in_runs:] = block[..., in_runs:].transpose(0, 2, 1)


@dataclass(frozen=True)
class OrderingPart:
    order: int
    name: str

    def make(self, source: Source) -> Any:
        return getattr(source.ordering(self.order), self.name)


@dataclass(frozen=True)
class SlotMap:
    """For each slot of one order, the same row's slot in another. None is the order of the data."""

    order: int | None
    other: int | None

    def make(self, source: Source) -> NDArray[Any]:
        rows = slice(None) if self.order is None else source.ordering(self.order).row_of_slot
        return np.asarray(rows if self.other is None else source.ordering(self.other).slot_of_row[rows])


type Feed = Length | Values | OrderingPart | SlotMap


def feed_arguments(feeds: Mapping[Feed, str], graph: Graph, device: Device, threads: int) -> dict[str, Any]:
    """The arguments to add to a launch on `device`, where this many threads serve each chain."""
    source = Source(graph, threads)
    values = {name: feed.make(source) for feed, name in feeds.items()}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    values |= dict(zip(arrays, device.put(list(arrays.values())), strict=True))
    return {
        PREFIX: {name: value.put(device) if isinstance(value, TiledMatrix) else value for name, value in values.items()}
    }
