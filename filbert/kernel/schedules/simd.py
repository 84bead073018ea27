"""The CPU schedule. Each innermost parallel loop runs on SIMD lanes, and long loops are cut into blocks.

Where cores outnumber chains, a team of threads shares the blocks. The blocks are the same with or without one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from filbert.kernel import ir
from filbert.kernel.analysis import profile
from filbert.kernel.builder import Builder
from filbert.kernel.ir import LoopKind, Op, Type
from filbert.kernel.passes.outline import TILE, Task, block_arguments, emit_iteration, outline
from filbert.kernel.passes.rewrite import recompute, with_blocks
from filbert.kernel.schedules import team

# A block must outweigh its hand-over to another core, and the sums that end it.
BLOCK_OPERATIONS = 40_000
MIN_BLOCKS, MAX_BLOCKS = 4, 64
HEAVY_OPERATIONS = 1_000_000
MAIN, ASSIST = "main", "assist"


@dataclass(frozen=True)
class Simd:
    """`shared` are the loops to cut into blocks. A heavy program runs long enough to repay a thorough compilation."""

    shared: tuple[ir.Loop, ...] = ()
    is_heavy: bool = False

    @classmethod
    def fit(cls, program: ir.Program, arguments: Mapping[str, Any]) -> tuple["Simd", dict[str, int]]:
        """The schedule for these arguments, and the further arguments that it takes."""
        shared: list[ir.Loop] = []
        extra: dict[str, int] = {}
        for loop, cost in profile(program).stages.items():
            count = cost.count(arguments)
            most = min(cost.work(arguments).operations // BLOCK_OPERATIONS, count // TILE, MAX_BLOCKS)
            if most >= MIN_BLOCKS:
                blocks = 1 << (most.bit_length() - 1)
                extra |= block_arguments(len(shared), count, -(-count // (blocks * TILE)))
                shared.append(loop)
        is_heavy = bool(shared) or profile(program).cost.work(arguments).operations >= HEAVY_OPERATIONS
        return cls(tuple(shared), is_heavy), extra

    def apply(self, program: ir.Program) -> list[ir.Program]:
        """The program `main`. With shared loops, also `assist` and the tasks that both call."""
        jobs: dict[int, team.Job] = {}

        def run(builder: Builder, task: Task) -> None:
            jobs[task.number] = team.Job(ir.Program(f"task{task.number}", _mapped(_block_of(task))), task.blocks)
            with builder.active():
                team.lead(task.number, jobs[task.number])

        main = ir.Program(MAIN, _mapped(outline(profile(program).body, self.shared, run)))
        if not jobs:
            return [main]
        with Builder().active() as builder:
            team.assist([jobs[number] for number in sorted(jobs)])
        return [main, ir.Program(ASSIST, builder.block), *(job.program for job in jobs.values())]


def _block_of(task: Task) -> ir.Block:
    builder = Builder()
    changes, block = task.enter(builder), builder.apply(Op.WORKGROUP, type=Type.I32)
    start, length = task.start(builder, block), task.start(builder, builder.constant(1))
    rest = builder.apply(Op.SUB, recompute(builder, task.loop.stop), start)
    count = builder.apply(Op.SELECT, builder.apply(Op.LT, rest, length), rest, length)
    with builder.loop(builder.constant(0), count, LoopKind.PARALLEL) as index:
        emit_iteration(builder, task, changes, builder.apply(Op.ADD, start, index))
    task.store_sums(builder, block, [builder.read(changes[total]) for total in task.partials])
    return builder.block


def _mapped(block: ir.Block) -> ir.Block:
    result: ir.Block = []
    for statement in block:
        if isinstance(statement, ir.Loop) and ir.is_parallel(statement):
            is_outer = any(map(ir.is_parallel, ir.walk(statement.body)))
            statement = replace(statement, kind=LoopKind.SERIAL if is_outer else LoopKind.SIMD)
        result.append(with_blocks(statement, _mapped))
    return result
