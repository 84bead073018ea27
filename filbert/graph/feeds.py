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

from filbert.graph.graph import Graph
from filbert.graph.ordering import TILE, Ordering
from filbert.kernel.device import Device
from filbert.kernel.ir import Type

PREFIX = "graph"
TILING_ROWS = 2**14  # are rearranged at a time, which keeps the copy in cache


class Source:
    """A graph, with the orderings of its scatter nodes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._orderings: dict[int, Ordering] = {}

    def value(self, number: int) -> NDArray[Any]:
        return np.asarray(self.graph.nodes[number].value)

    def ordering(self, scatter: int) -> Ordering:
        if scatter not in self._orderings:
            node = self.graph.nodes[scatter]
            self._orderings[scatter] = Ordering.of(np.asarray(node.operands[1].value), node.size)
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
    """A matrix in tiles of rows, each stored column by column."""

    def make(self, source: Source) -> NDArray[Any]:
        matrix = source.value(self.node)
        rows = None if self.order is None else source.ordering(self.order).row_of_slot
        count, width = len(matrix if rows is None else rows), matrix.shape[1]
        tiles = np.empty((-(-count // TILE), width, TILE), self.type.dtype)
        for start in range(0, count, TILING_ROWS):
            part = slice(start, start + TILING_ROWS)
            block = matrix[part] if rows is None else matrix[rows[part]]
            block = np.pad(block, ((0, -len(block) % TILE), (0, 0))) if len(block) % TILE else block
            tiles[start // TILE :][: len(block) // TILE] = block.reshape(-1, TILE, width).transpose(0, 2, 1)
        return tiles.reshape(-1)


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


def make_feeds(feeds: Mapping[Feed, str], graph: Graph) -> dict[str, Any]:
    """The numbers and host arrays for a graph, by name."""
    source = Source(graph)
    return {name: feed.make(source) for feed, name in feeds.items()}


def upload_feeds(values: Mapping[str, Any], device: Device) -> dict[str, Any]:
    """The arguments to add to a launch on `device`."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {PREFIX: {**values, **dict(zip(arrays, device.put(list(arrays.values())), strict=True))}}
