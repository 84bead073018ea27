"""Estimating the work of a program, and of its parallel loops, for given arguments."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from filbert.kernel import ir
from filbert.kernel.arguments import evaluate
from filbert.kernel.passes.dead_code import remove_dead_code


@dataclass(frozen=True)
class Work:
    """One chain's work. A loop whose length only the kernel knows counts once, and both sides of a branch count."""

    operations: int
    bytes: int


@dataclass(frozen=True)
class Cost:
    """A block's own work, and the loops within it. `loop` repeats the block."""

    loop: ir.Loop | None
    own: Work
    inner: tuple[Cost, ...]

    @classmethod
    def of(cls, block: ir.Block, loop: ir.Loop | None = None) -> Cost:
        statements = list(_outside_loops(block))
        operations = sum(isinstance(item, ir.Instruction | ir.Accumulate | ir.Load | ir.Store) for item in statements)
        bytes = sum(item.view.array.type.bytes for item in statements if isinstance(item, ir.Load | ir.Store))
        inner = tuple(cls.of(item.body, item) for item in statements if isinstance(item, ir.Loop))
        return cls(loop, Work(operations, bytes), inner)

    def count(self, arguments: Mapping[str, Any]) -> int:
        if self.loop is None or (stop := evaluate(self.loop.stop, arguments)) is None:
            return 1
        return max(stop - (evaluate(self.loop.start, arguments) or 0), 0)

    def work(self, arguments: Mapping[str, Any]) -> Work:
        parts, count = [self.own, *(cost.work(arguments) for cost in self.inner)], self.count(arguments)
        return Work(count * sum(part.operations for part in parts), count * sum(part.bytes for part in parts))

    def parallel_loops(self) -> Iterator[Cost]:
        """Those that no other encloses."""
        for cost in self.inner:
            yield from [cost] if cost.loop and ir.is_parallel(cost.loop) else cost.parallel_loops()


def _outside_loops(block: ir.Block) -> Iterator[ir.Statement]:
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, ir.Loop) else ir.blocks(statement):
            yield from _outside_loops(inner)


@dataclass(frozen=True)
class Profile:
    """What schedules need to know of a program. `body` is free of dead code."""

    body: ir.Block
    cost: Cost
    reductions: dict[ir.Loop, list[ir.Variable]]  # of each outermost parallel loop
    stages: dict[ir.Loop, Cost]  # the parallel loops that a whole device could share
    temporaries: list[ir.Array]


_profiles: weakref.WeakKeyDictionary[ir.Program, Profile] = weakref.WeakKeyDictionary()


def profile(program: ir.Program) -> Profile:
    if program not in _profiles:
        body = remove_dead_code(program.body)
        cost = Cost.of(body)
        loops = {item.loop: item for item in cost.parallel_loops() if item.loop}
        # A stage stands at the top of the program or of its main loop, and the host knows its length.
        repeated = [item.body for item in body if isinstance(item, ir.Loop | ir.While) and not ir.is_parallel(item)]
        top = [item for block in (body, *repeated) for item in block if isinstance(item, ir.Loop) and item in loops]
        stages = {loop: loops[loop] for loop in top if ir.is_constant(loop.start, 0) and ir.from_arguments(loop.stop)}
        temporaries = [array for array in ir.arrays(body) if array.space is ir.Space.TEMPORARY]
        _profiles[program] = Profile(body, cost, {loop: ir.reductions(loop) for loop in loops}, stages, temporaries)
    return _profiles[program]
