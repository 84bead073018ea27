"""Kernel code for a graph, stage by stage."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from filbert.graph import feeds
from filbert.graph.fusion import (
    Stage,
    Task,
    inline_operands,
    memory_operand,
    plan_stages,
    scatters_among,
    stored_as,
    term,
)
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Axis, Kind, Node, Shape, in_order
from filbert.graph.operations import OPERATIONS
from filbert.graph.ordering import TILE, tile_start
from filbert.graph.routines.base import Tensor, emit_as_one_stage
from filbert.graph.structure import MOVE
from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, maximum, select, temporary
from filbert.kernel.values import Array, Scalar, as_index, as_value

# A dot product is summed in this many parts, so that no addition waits for the one before.
DOT_PARTS = 4


@dataclass(frozen=True)
class _Memory:
    """Where a node's elements are: by slot of the scatter node `order`, or else in C order."""

    array: Array[Any]
    order: int | None = None


@dataclass
class _Place:
    """The element that a stage is at, and the values computed there."""

    type: Type
    order: int | None = None
    indexes: list[Any] = field(default_factory=list)
    flat: Any = 0
    values: dict[Any, Any] = field(default_factory=dict)


@contextmanager
def _loop(stop: Any, start: Any = 0, kind: ir.LoopKind = ir.LoopKind.PARALLEL) -> Iterator[Any]:
    with current().loop(as_index(start), as_index(stop), kind) as index:
        yield Scalar(index)


class Lowering:
    """Emits a graph into the kernel being built, and adds the feeds that the code needs to `names`.

    Stages over rows of observations compute in `row_type`. With `packs`, a matrix is laid out for a GPU's wide loads.
    """

    def __init__(self, graph: Graph, names: dict[feeds.Feed, str], row_type: Type, packs: bool) -> None:
        self.graph, self.names, self.row_type, self.packs = graph, names, row_type, packs
        self.builder = current()
        self.uniform = _Place(self.builder.real)
        self.memory: dict[Node, _Memory] = {}
        # The result's sums must be accurate. Any gradient that is a function of position gives valid dynamics.
        self.precise = set(in_order([graph.result])) if graph.result else set(graph.nodes)

    def emit(self, source: Array[float], targets: Sequence[Array[float]]) -> Any:
        """Read inputs from `source`, write the outputs to `targets`, and give the result."""
        self.source, self.targets = source, targets
        for stage in plan_stages(self.graph):
            if stage.call:
                self.call(stage.call)
            else:
                self.stage(stage)
        for output in self.graph.outputs:
            if not output.node.shape:
                self.destination(output)[0] = self.value(output.node, self.uniform)
        return self.graph.result and self.value(self.graph.result, self.uniform)

    # Arguments and memory

    def name(self, feed: feeds.Feed) -> str:
        return f"{feeds.PREFIX}.{self.names.setdefault(feed, f'feed{len(self.names)}')}"

    def number(self, feed: feeds.Feed, type: Type = Type.I32) -> Any:
        return Scalar(self.builder.argument(self.name(feed), type))

    def array(self, feed: feeds.Feed, type: Type = Type.I32) -> Array[Any]:
        return Array(self.builder.array(self.name(feed), type, ir.Space.COMMON))

    def length(self, axis: Axis) -> Any:
        return axis.length if axis.static else self.number(feeds.Length(self.graph.axis_numbers[axis]))

    def size(self, shape: Shape) -> Any:
        return math.prod(map(self.length, shape))

    def offset(self, node: Node | None) -> Any:
        return 0 if node is None else self.number(feeds.Values(self.graph.numbers[node], Type.I32))

    def destination(self, output: Output) -> Array[Any]:
        return self.targets[output.target].part(self.offset(output.offset), self.size(output.node.shape))

    def elements(self, node: Node, place: _Place, order: int | None = None) -> Array[Any]:
        """The array of a node that is in memory. Data comes in the place's type, and in the order asked for."""
        if node.kind is Kind.INPUT:
            return self.source.part(self.offset(node.operands[0] if node.operands else None), self.size(node.shape))
        if node.kind is Kind.DATA:
            type = Type.I32 if node.detail == "index" else place.type
            return self.array(feeds.Values(self.graph.numbers[node], type, order), type)
        return self.memory[node].array

    def position(self, place: _Place, order: int | None) -> Any:
        """Where this element lies in an array of another order."""
        return place.flat if order == place.order else self.array(feeds.SlotMap(place.order, order))[place.flat]

    # Elements

    def value(self, root: Node, place: _Place) -> Any:
        for node in in_order([root], lambda node: self.pending(node, place)):
            if node not in place.values:
                place.values[node] = self.compute(node, place)
        return place.values[root]

    def pending(self, node: Node, place: _Place) -> tuple[Node, ...]:
        return () if node in place.values or node in self.memory else inline_operands(node)

    def compute(self, node: Node, place: _Place) -> Any:
        if node.kind is Kind.CONSTANT:
            return cast(float(node.detail), place.type)
        if node.kind is Kind.DATA:
            if node.shape:
                return self.elements(node, place, place.order)[place.flat]
            type = Type.I32 if node.detail == "index" else place.type
            return self.number(feeds.Values(self.graph.numbers[node], type), type)
        if node.kind is Kind.INPUT or node in self.memory:
            order = self.memory[node].order if node in self.memory else None
            return cast(self.elements(node, place)[self.position(place, order)], place.type)
        source = memory_operand(node)
        if source is not None:
            return cast(self.read(node, source, place), place.type)
        operands = [place.values[operand] for operand in node.operands]
        if node.kind is Kind.ELEMENTWISE:
            return OPERATIONS[node.detail].code(*operands)
        if node.kind is Kind.SCATTER:
            return select(self.position(place, None) == operands[1], operands[0], 0.0)
        return operands[0]

    def read(self, node: Node, source: Node, place: _Place) -> Any:
        if node.kind is Kind.MATVEC:
            products = [
                entry * factor
                for entry, factor in zip(self.matrix_row(node, place), place.values[node, "vector"], strict=True)
            ]
            parts = [
                functools.reduce(operator.add, products[first::DOT_PARTS])
                for first in range(min(DOT_PARTS, len(products)))
            ]
            return functools.reduce(operator.add, parts)
        if node.kind is Kind.TAKE and node.detail == MOVE:
            at = self.value(node.operands[1], place)
            return select(at >= 0, self.elements(source, place)[maximum(at, 0)], 0.0)
        if node.kind is Kind.TAKE:
            return self.elements(source, place)[self.value(node.operands[1], place)]
        if node.kind is Kind.RESHAPE:
            return self.elements(source, place)[self.position(place, None)]
        indexes = place.indexes if place.order is None else [self.position(place, None)]
        flat = 0
        for axis, at in zip(node.operands[0].shape, node.detail, strict=True):
            flat = flat if at is None else flat * self.length(axis) + indexes[at]
        return self.elements(source, place)[flat]

    def matrix_row(self, node: Node, place: _Place) -> list[Any]:
        matrix, width = node.operands[0], node.detail
        if (matrix, "row") not in place.values:
            run = ir.PACK_BYTES // place.type.bytes if self.packs else 1
            tiles = self.array(feeds.Tiles(self.graph.numbers[matrix], place.type, place.order, run), place.type)
            start, in_runs = tile_start(place.flat, width), width - width % run if self.packs else 0
            plain = tiles.part(start, (width - 1) * TILE + 1)
            runs = tiles.part(start + (place.flat & (TILE - 1)) * (run - 1), (in_runs - run) * TILE + run).packed()
            place.values[matrix, "row"] = [
                runs[column // run * run * TILE + column % run] if column < in_runs else plain[column * TILE]
                for column in range(width)
            ]
        return list(place.values[matrix, "row"])

    # Stages

    def call(self, node: Node) -> None:
        self.memory[node] = _Memory(temporary(self.size(node.shape)))
        tensors = [
            Tensor(
                self.elements(stored_as(item), self.uniform) if item.shape else self.value(item, self.uniform),
                list(map(self.length, item.shape)),
            )
            for item in (node, *node.operands)
        ]
        emit_as_one_stage(node.detail, tensors)

    def stage(self, stage: Stage) -> None:
        place = _Place(
            self.row_type if stage.is_rows else self.builder.real,
            self.graph.numbers[stage.scatter] if stage.scatter else None,
        )
        nodes = in_order(map(term, stage.tasks), lambda node: self.pending(node, place) if node.shape else ())
        self.hoist(nodes, place)
        homes = {
            task: _Memory(temporary(self.size(task.shape)))
            for task in stage.tasks
            if isinstance(task, Node) and task.shape
        }
        size = self.size(stage.shape) if place.order is None else self.number(feeds.OrderingPart(place.order, "slots"))
        homes |= {node: _Memory(temporary(size, place.type), place.order) for node in stage.shared}
        if place.order is None:
            self.nest(stage, place, homes, {})
        else:
            self.chunks(stage, place, homes, nodes)
        self.memory |= homes

    def hoist(self, nodes: list[Node], place: _Place) -> None:
        """Compute before a loop what is the same for all of its elements."""
        for node in nodes:
            if not node.shape:
                value = self.value(node, self.uniform)
                place.values[node] = cast(value, place.type) if value.value.type.is_float else value
            elif node.kind is Kind.MATVEC and node not in self.memory:
                vector = self.elements(memory_operand(node) or node, place)
                place.values[node, "vector"] = [cast(vector[column], place.type) for column in range(node.detail)]

    def open_sums(self, tasks: list[Node], place: _Place) -> dict[Task, list[ir.Variable]]:
        sums: dict[Task, list[ir.Variable]] = {}
        for task in tasks:
            zero = as_value(0.0, self.builder.real if task in self.precise else place.type)
            sums[task] = [self.builder.declare(zero) for _ in range(task.detail if task.kind is Kind.VECMAT else 1)]
        return sums

    @contextmanager
    def summing(
        self, stage: Stage, place: _Place, homes: dict[Node, _Memory], depth: int
    ) -> Iterator[dict[Task, list[ir.Variable]]]:
        """The sums over the loops from `depth` inward, which are stored when those end."""
        tasks = [
            task
            for task in stage.tasks
            if isinstance(task, Node) and (task.kind, depth) in ((Kind.VECMAT, 0), (Kind.SUM, len(task.shape)))
        ]
        sums, flat = self.open_sums(tasks, place), place.flat
        yield sums
        for task in tasks:
            for number, variable in enumerate(sums[task]):
                total = Scalar(self.builder.read(variable))
                if task.shape:
                    homes[task].array[flat + number] = total
                else:
                    self.uniform.values[task] = cast(total, self.builder.real)

    def nest(
        self, stage: Stage, place: _Place, homes: dict[Node, _Memory], sums: dict[Task, list[ir.Variable]]
    ) -> None:
        depth = len(place.indexes)
        if depth == len(stage.loops):
            self.body(stage, place, homes, sums)
            return
        length = self.size(stage.loops[depth])
        kind = ir.LoopKind.SERIAL if 0 < depth == len(stage.loops) - 1 and stage.reads_across else ir.LoopKind.PARALLEL
        with self.summing(stage, place, homes, depth) as opened, _loop(length, kind=kind) as index:
            place.indexes.append(index)
            place.flat = place.flat * length + index
            self.nest(stage, place, homes, sums | opened)

    def chunks(self, stage: Stage, place: _Place, homes: dict[Node, _Memory], nodes: list[Node]) -> None:
        scatters = scatters_among(stage.tasks)
        part = functools.partial(feeds.OrderingPart, self.graph.numbers[scatters[0]])
        count, height, index = (self.number(part("chunks")), self.number(part("height")), scatters[0].operands[1])
        partials = {task: temporary(count, place.type) for task in scatters}
        with self.summing(stage, place, homes, 0) as sums, _loop(count) as chunk:
            place.values[index] = self.array(part("groups"))[chunk]
            for node in nodes:
                if node.kind is Kind.TAKE and node.operands[1] is index and node not in self.memory:
                    self.value(node, place)
            chunk_sums, rows = self.open_sums(scatters, place), self.array(part("counts"))[chunk]
            with _loop(height, kind=ir.LoopKind.SERIAL) as row, self.builder.when(as_value(row < rows)):
                place.flat = tile_start(chunk, height) + row * TILE
                self.body(stage, place, homes, sums | chunk_sums)
            for task in scatters:
                partials[task][chunk] = Scalar(self.builder.read(chunk_sums[task][0]))
        starts = self.array(part("starts"))
        with _loop(self.size(scatters[0].shape)) as group:
            group_sums = self.open_sums(scatters, self.uniform)
            with _loop(starts[group + 1], start=starts[group], kind=ir.LoopKind.SERIAL) as chunk:
                for task in scatters:
                    self.builder.accumulate(group_sums[task][0], as_value(partials[task][chunk]))
            for task in scatters:
                homes[task].array[group] = Scalar(self.builder.read(group_sums[task][0]))

    def body(
        self, stage: Stage, place: _Place, homes: dict[Node, _Memory], sums: dict[Task, list[ir.Variable]]
    ) -> None:
        for task in (*stage.tasks, *stage.shared):
            value = self.value(term(task), place)
            if isinstance(task, Output):
                self.destination(task)[self.position(place, None)] = value
            elif task not in sums:
                homes[task].array[self.position(place, homes[task].order)] = value
            else:
                terms = (
                    [entry * value for entry in self.matrix_row(task, place)] if task.kind is Kind.VECMAT else [value]
                )
                for variable, item in zip(sums[task], terms, strict=True):
                    self.builder.accumulate(variable, as_value(item))
