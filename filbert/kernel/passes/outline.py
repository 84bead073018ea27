"""Moving a long parallel loop into a task, whose blocks of iterations many threads or workgroups can run.

The blocks depend only on the arguments, and their sums are added in order. So the result is the same whoever
runs them.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import LoopKind, Op, Type
from filbert.kernel.passes.rewrite import free_values, recompute, substitute, with_blocks

# A block is a whole number of tiles of this many iterations, so that its loads stay aligned.
TILE = 32


@dataclass(frozen=True)
class Task:
    """A parallel loop that takes what it needs from memory. Its two arguments say how it is cut into blocks."""

    number: int
    loop: ir.Loop
    blocks: ir.Value
    tiles: ir.Value  # in each block
    captured: dict[ir.Value | ir.Variable, tuple[ir.View, ir.Value]]
    partials: dict[ir.Variable, ir.View]  # an element for each block

    def enter(self, builder: Builder) -> dict[Any, Any]:
        """Load what the loop takes, and start its sums. The result replaces what the loop refers to."""
        changes: dict[Any, Any] = {}
        for item in free_values([self.loop]):
            if item in self.captured:
                changes[item] = builder.cast(builder.load(*self.captured[item]), item.type)
            else:
                changes[item] = recompute(builder, item)
        for variable in (item for item in self.captured if isinstance(item, ir.Variable)):
            changes[variable] = builder.declare(builder.cast(builder.load(*self.captured[variable]), variable.type))
        return changes | {total: builder.declare(builder.constant(0, total.type)) for total in self.partials}

    def start(self, builder: Builder, block: ir.Value) -> ir.Value:
        return builder.apply(Op.MUL, builder.apply(Op.MUL, block, self.tiles), builder.constant(TILE))

    def store_sums(self, builder: Builder, block: ir.Value, sums: list[ir.Value]) -> None:
        for view, value in zip(self.partials.values(), sums, strict=True):
            builder.store(replace(view, offset=recompute(builder, view.offset)), block, value)


def block_arguments(number: int, count: int, tiles: int) -> dict[str, int]:
    """The arguments that cut a task's `count` iterations into blocks of `tiles` tiles."""
    return {f"blocks{number}": -(-count // (tiles * TILE)), f"tiles{number}": tiles}


def outline(block: ir.Block, loops: Collection[ir.Loop], run: Callable[[Builder, Task], None]) -> ir.Block:
    """Replace each of `loops` by the code that `run` emits for its task. Tasks are numbered like `loops`."""
    builder, numbers = Builder(), {loop: number for number, loop in enumerate(loops)}

    def replaced(block: ir.Block) -> ir.Block:
        with builder.inside([]) as result:
            for statement in block:
                if isinstance(statement, ir.Loop) and statement in numbers:
                    task = _capture(builder, statement, numbers[statement])
                    run(builder, task)
                    _gather(builder, task)
                else:
                    builder.emit(with_blocks(statement, replaced))
        return result

    return replaced(block)


def _capture(builder: Builder, loop: ir.Loop, number: int) -> Task:
    inner = {item.variable for item in ir.walk(loop.body) if isinstance(item, ir.Declare)}
    read = (item.variable for item in ir.walk(loop.body) if isinstance(item, ir.Read) and item.variable not in inner)
    values: dict[ir.Value | ir.Variable, ir.Value] = {variable: builder.read(variable) for variable in read}
    values |= {value: value for value in free_values([loop]) if not ir.from_arguments(value)}
    captured: dict[ir.Value | ir.Variable, tuple[ir.View, ir.Value]] = {}
    for type in dict.fromkeys(item.type.stored for item in values):
        items = [item for item in values if item.type.stored is type]
        view = builder.temporary(type, builder.constant(len(items)), f"captured{number}_{type}")
        for position, item in enumerate(items):
            captured[item] = view, builder.constant(position)
            builder.store(*captured[item], values[item])
    blocks, tiles = (builder.argument(f"{name}{number}", Type.I32) for name in ("blocks", "tiles"))
    partials = {}
    for type, totals in ir.by_type(ir.reductions(loop)).items():
        view = builder.temporary(
            type, builder.apply(Op.MUL, builder.constant(len(totals)), blocks), f"sums{number}_{type}"
        )
        for position, total in enumerate(totals):
            partials[total] = ir.View(view.array, builder.apply(Op.MUL, builder.constant(position), blocks), blocks)
    return Task(number, loop, blocks, tiles, captured, partials)


def _gather(builder: Builder, task: Task) -> None:
    if task.partials:
        with builder.loop(builder.constant(0), task.blocks, LoopKind.PARALLEL) as block:
            for total, view in task.partials.items():
                builder.accumulate(total, builder.load(view, block))


def emit_iteration(builder: Builder, task: Task, changes: dict[Any, Any], index: ir.Value) -> None:
    builder.block += substitute(task.loop.body, {**changes, task.loop.index: index})
