"""The grid schedule: the whole GPU shares each long parallel loop, as a dispatch of its own.

In that dispatch a workgroup takes one block of iterations, with a subgroup for each of a few chains. They read
the same data together, so one pass over memory serves them all. The code between long loops runs under the
group schedule.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from filbert.kernel import ir
from filbert.kernel.analysis import profile
from filbert.kernel.builder import Builder
from filbert.kernel.ir import LoopKind, Op, Type
from filbert.kernel.passes.cut import ACTIVE, ZERO, cut_at_calls
from filbert.kernel.passes.dead_code import remove_dead_code
from filbert.kernel.passes.outline import TILE, Task, block_arguments, emit_iteration, outline
from filbert.kernel.passes.rewrite import recompute
from filbert.kernel.schedules.dispatch import CHAINS, Dispatch, Limits, power_of_two
from filbert.kernel.schedules.group import Group, GroupLowering
from filbert.kernel.schedules.serial import serialise

# An argument for a caller that cannot say how many passes the main loop makes. No loop within that becomes a stage.
SINGLE_PASS = "single pass"
# A loop with less work is quicker in one workgroup than with two more dispatches.
STAGE_OPERATIONS = 300_000
CHAINS_TOGETHER = 4
SUBGROUPS_PER_UNIT = 24
# A loop with more sums than this takes so many registers that a unit holds half as many subgroups.
MANY_SUMS = 32
# More blocks read faster, until adding up their sums costs more than that saves.
MAX_BLOCKS, MAX_PARTIAL_SUMS = 1024, 2**14
# A lone chain takes several iterations of a loop this short at once, so that enough loads are under way.
SHORT_LOOP, UNROLL = 40, 8


@dataclass(frozen=True)
class Grid:
    stages: tuple[ir.Loop, ...]
    together: int  # chains in a workgroup
    width: int  # of those workgroups
    between: Group

    @staticmethod
    def threads(chains: int, limits: Limits) -> int:
        return limits.subgroup_size * _blocks(chains, limits, MAX_BLOCKS)

    @classmethod
    def fit(cls, program: ir.Program, arguments: Mapping[str, Any], limits: Limits) -> tuple[Self, dict[str, int]]:
        facts, chains = profile(program), arguments[CHAINS]
        works = {loop: cost.work(arguments).operations for loop, cost in facts.stages.items()}
        if SINGLE_PASS in arguments:
            works = {loop: work for loop, work in works.items() if loop in facts.body}
        # The longest loop is always a stage, so that asking for this schedule gives it.
        stages = [loop for loop, work in works.items() if work >= min(STAGE_OPERATIONS, max(works.values()))]
        together = min(power_of_two(chains), CHAINS_TOGETHER, limits.max_width // limits.subgroup_size)
        extra: dict[str, int] = {}
        longest = 1
        for number, loop in enumerate(stages):
            count = facts.stages[loop].count(arguments)
            sums = len(facts.reductions[loop])
            blocks = _blocks(chains * (1 + (sums > MANY_SUMS)), limits, max(MAX_PARTIAL_SUMS // (sums + 1), MAX_BLOCKS))
            tiles = max(min(-(-count // (blocks * TILE)), limits.max_block_tiles), 1)
            is_staggered = tiles >= 2 * together
            extra |= block_arguments(number, count, -(-tiles // together) * together if is_staggered else tiles)
            extra[f"stagger{number}"] = TILE * is_staggered
            extra[f"workgroups{number}"] = extra[f"blocks{number}"] * -(-chains // together)
            longest = max(longest, extra[f"blocks{number}"] // 4)
        rest = (cost.count(arguments) for cost in facts.cost.parallel_loops() if cost.loop not in stages)
        between = Group.sized(max(longest, *rest, 1), chains, facts, limits)
        return cls(tuple(stages), together, together * limits.subgroup_size, between), extra

    def apply(self, program: ir.Program) -> list[Dispatch]:
        numbers: dict[ir.Program, int] = {}

        def call(builder: Builder, task: Task) -> None:
            stage = ir.Program(f"{program.name}_stage{task.number}", self._stage(task))
            numbers[stage] = task.number
            builder.emit(ir.Call(stage, ZERO, ZERO))

        dispatches = []
        for piece in cut_at_calls(outline(profile(program).body, self.stages, call)):
            if isinstance(piece.code, ir.Call):
                stage = piece.code.program
                dispatches.append(Dispatch(stage, self.width, f"workgroups{numbers[stage]}", piece.repeated))
            else:
                body = GroupLowering(self.between.width, self.between.subgroups).finish(remove_dead_code(piece.code))
                dispatches.append(Dispatch(ir.Program(program.name, body), self.between.width, CHAINS, piece.repeated))
        return dispatches

    def _stage(self, task: Task) -> ir.Block:
        builder = Builder()
        apply, together = builder.apply, builder.constant(self.together)
        chains, workgroup = builder.argument(CHAINS, Type.I32), apply(Op.WORKGROUP, type=Type.I32)
        across = apply(Op.DIV, apply(Op.ADD, chains, builder.constant(self.together - 1)), together)
        block = apply(Op.DIV, workgroup, across)
        first_chain = apply(Op.MUL, apply(Op.SUB, workgroup, apply(Op.MUL, block, across)), together)
        # Nothing here assumes the size or the number of subgroups, which a driver may choose.
        subgroup, subgroups = apply(Op.SUBGROUP, type=Type.I32), apply(Op.SUBGROUP_COUNT, type=Type.I32)
        with builder.loop(subgroup, together, LoopKind.SERIAL, subgroups) as member:
            chain = apply(Op.ADD, first_chain, member)
            with builder.when(apply(Op.LT, chain, chains)):
                builder.emit(ir.Serve(chain))
                with builder.when(builder.cast(builder.load(ACTIVE, ZERO), Type.BOOL)):
                    _run_block(builder, task, block, member, is_alone=self.together == 1)
        return serialise(builder.block)


def _blocks(chains: int, limits: Limits, most: int) -> int:
    return min(max(SUBGROUPS_PER_UNIT * limits.compute_units // chains, 1), most)


def _least(builder: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.apply(Op.SELECT, builder.apply(Op.LT, left, right), left, right)


def _run_block(builder: Builder, task: Task, block: ir.Value, member: ir.Value, is_alone: bool) -> None:
    apply, one = builder.apply, builder.constant(1)
    changes, stop = task.enter(builder), recompute(builder, task.loop.stop)
    rank, size = apply(Op.SUBGROUP_SUM_BEFORE, one), apply(Op.SUBGROUP_SUM, one)
    start, end = task.start(builder, block), task.start(builder, apply(Op.ADD, block, one))
    # Each chain takes a few tiles in an order of its own. So all are fetched at once, each by one chain for all.
    stagger = apply(Op.MUL, member, builder.argument(f"stagger{task.number}", Type.I32))
    if is_alone and sum(1 for _ in ir.walk(task.loop.body)) <= SHORT_LOOP:
        stride, count = apply(Op.MUL, size, builder.constant(UNROLL)), apply(Op.SUB, _least(builder, end, stop), start)
        rest = apply(Op.ADD, start, apply(Op.MUL, apply(Op.DIV, count, stride), stride))
        with builder.loop(apply(Op.ADD, start, rank), rest, LoopKind.SERIAL, stride) as position:
            for number in range(UNROLL):
                index = apply(Op.ADD, position, apply(Op.MUL, size, builder.constant(number)))
                emit_iteration(builder, task, changes, index)
        start = rest
    with builder.loop(apply(Op.ADD, start, rank), end, LoopKind.SERIAL, size) as position:
        index = apply(Op.XOR, position, stagger)
        with builder.when(apply(Op.LT, index, stop)):
            emit_iteration(builder, task, changes, index)
    sums = [apply(Op.SUBGROUP_SUM, builder.read(changes[total])) for total in task.partials]
    with builder.when(apply(Op.EQ, rank, ZERO)):
        task.store_sums(builder, block, sums)
