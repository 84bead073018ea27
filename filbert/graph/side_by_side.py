"""One kernel for the graphs of many items, which have one signature but their own data and lengths.

Each argument becomes a table, with an entry or a section for each item. A chain reads those of its own item.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from filbert.graph.feeds import PREFIX, Feed, Source, TiledMatrix, Values
from filbert.graph.graph import Graph
from filbert.graph.lowering import Lowering
from filbert.graph.ordering import TILE
from filbert.kernel import ir
from filbert.kernel.device import Device
from filbert.kernel.ir import Space, Type
from filbert.kernel.language import chain_index
from filbert.kernel.values import Array, Scalar, as_index

CHAINS = "chains"
LONG_AXIS = 2048


def group_width(graph: Graph) -> int:
    """The threads for each chain on a GPU. The order of sums follows it, so it depends on the item alone."""
    return 256 if any(axis.length > LONG_AXIS for axis in graph.axes) else 32


class SideBySide(Lowering):
    def emit(self, source: Array[float], targets: Sequence[Array[float]]) -> Any:
        builder, chains = self.builder, Scalar(self.builder.argument(f"{PREFIX}.{CHAINS}", Type.I32))
        self._item, self._next = as_index(chain_index() // chains), as_index(chain_index() // chains + 1)  # type: ignore[operator]
        self._loads: dict[tuple[str, ir.Value], ir.Load] = {}
        block, start = builder.block, len(builder.block)
        result = super().emit(source, targets)
        # All loads come first, so that none is repeated in a loop.
        block[start:start] = self._loads.values()
        largest = {load: f"{name}_largest" for (name, _), load in self._loads.items()}
        for array in ir.arrays(block[start:]):
            if array.space is Space.TEMPORARY:
                array.length = self._bound(array.length, largest)
        return result

    def _bound(self, length: ir.Value, largest: Mapping[ir.Load, str]) -> ir.Value:
        """A temporary's length for the largest item."""
        if isinstance(length, ir.Load):
            return self.builder.argument(largest[length], Type.I32)
        if isinstance(length, ir.Instruction):
            return ir.Instruction(length.type, length.op, tuple(self._bound(item, largest) for item in length.operands))
        return length

    def _entry(self, name: str, type: Type, index: ir.Value) -> Any:
        view = self.builder.array(name, type, Space.COMMON)
        return Scalar(self._loads.setdefault((name, index), ir.Load(type, view, index)))

    def number(self, feed: Feed, type: Type = Type.I32) -> Any:
        return self._entry(self.name(feed), type, self._item)

    def array(self, feed: Feed, type: Type = Type.I32) -> Array[Any]:
        start, end = (self._entry(f"{self.name(feed)}_starts", Type.I32, at) for at in (self._item, self._next))
        return super().array(feed, type).part(start, end - start)


def _made(feed: Feed, sources: Sequence[Source]) -> list[Any]:
    """Graphs that differ only in some data share their other nodes, and so those feeds."""
    if not isinstance(feed, Values) or feed.order is not None:
        return [feed.make(source) for source in sources]
    by_node = {source.graph.fed[feed.node]: source for source in sources}
    values = {node: feed.make(source) for node, source in by_node.items()}
    return [values[source.graph.fed[feed.node]] for source in sources]


def table_arguments(
    feeds: Mapping[Feed, str], graphs: Sequence[Graph], chains: int, device: Device, threads: int
) -> dict[str, Any]:
    """Like `feed_arguments`, for items of this many chains each."""
    sources = [Source(graph, threads) for graph in graphs]
    numbers, tables = {CHAINS: chains}, {}
    for feed, name in feeds.items():
        values: list[Any] = _made(feed, sources)
        values = [value.whole() if isinstance(value, TiledMatrix) else value for value in values]
        if not isinstance(values[0], np.ndarray):
            with np.errstate(over="ignore"):
                tables[name] = np.array(values, getattr(feed, "type", Type.I32).dtype)
            numbers[f"{name}_largest"] = max(values)
            continue
        # Sections start at whole tiles, which keeps wide loads aligned.
        starts = np.cumsum([0, *(-(-len(value) // TILE) * TILE for value in values)])
        tables[name], tables[f"{name}_starts"] = np.zeros(starts[-1], values[0].dtype), starts.astype(np.int32)
        for start, value in zip(starts.tolist(), values, strict=False):
            tables[name][start : start + len(value)] = value
    return {PREFIX: numbers | dict(zip(tables, device.put(list(tables.values())), strict=True))}
