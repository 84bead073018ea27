"""The group schedule: one workgroup for each chain, whose threads share each outermost parallel loop."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from filbert.kernel import ir
from filbert.kernel.analysis import Profile, profile
from filbert.kernel.arguments import evaluate
from filbert.kernel.builder import Builder
from filbert.kernel.ir import LoopKind, Op, Space, Type
from filbert.kernel.passes.rewrite import substitute, with_blocks
from filbert.kernel.schedules.barriers import Access, Accesses, insert_barriers
from filbert.kernel.schedules.dispatch import CHAINS, Dispatch, Limits, power_of_two
from filbert.kernel.schedules.serial import serialise

LEADER = "leader"
GROUP_WIDTH = "group_width"  # an argument that sets the width, so that results do not depend on the number of chains
# Up to this many partial sums, every thread adds them itself, which saves a barrier.
DIRECT_PARTIALS = 16
# More threads than this leave each too few registers.
MAX_WIDTH = 512
# Once chains give every compute unit this many threads, wider workgroups only add to the cost of their sums.
THREADS_PER_UNIT = 256


@dataclass(frozen=True)
class Group:
    """`width` threads in at most `subgroups` subgroups. `shared` gives room in shared memory to temporaries."""

    width: int
    subgroups: int
    shared: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def threads(chains: int, limits: Limits) -> int:
        busy = power_of_two(THREADS_PER_UNIT * limits.compute_units // chains * 2 // 3)
        return min(max(busy, limits.subgroup_size), MAX_WIDTH, limits.max_width)

    @classmethod
    def sized(cls, longest_loop: int, chains: int, facts: Profile, limits: Limits) -> Self:
        return cls.of_width(min(power_of_two(longest_loop), cls.threads(chains, limits)), facts, limits)

    @classmethod
    def of_width(cls, wanted: int, facts: Profile, limits: Limits) -> Self:
        width = min(max(power_of_two(wanted), limits.subgroup_size), MAX_WIDTH, limits.max_width)
        while width > 1 and _reduction_bytes(facts, width // limits.min_subgroup_size) > limits.shared_bytes // 2:
            width //= 2
        return cls(width, max(width // limits.min_subgroup_size, 1))

    @classmethod
    def fit(cls, program: ir.Program, arguments: Mapping[str, Any], limits: Limits) -> tuple[Self, dict[str, int]]:
        """Sizes round up to powers of two, so that similar data shares its code."""
        facts = profile(program)
        if GROUP_WIDTH in arguments:
            group = cls.of_width(arguments[GROUP_WIDTH], facts, limits)
        else:
            longest = max((cost.count(arguments) for cost in facts.cost.parallel_loops()), default=1)
            group = cls.sized(longest, arguments[CHAINS], facts, limits)
        # Narrow workgroups take less, so that several fit on a compute unit.
        room = limits.shared_bytes * min(4 * group.width, MAX_WIDTH) // MAX_WIDTH - _reduction_bytes(
            facts, group.subgroups
        )
        shared = []
        for array in facts.temporaries:
            capacity = power_of_two(max(evaluate(array.length, arguments) or 1, 64))
            if capacity * array.type.bytes <= room:
                room -= capacity * array.type.bytes
                shared.append((array.name, capacity))
        return replace(group, shared=tuple(shared)), {}

    def apply(self, program: ir.Program) -> list[Dispatch]:
        facts, capacities = profile(program), dict(self.shared)
        moved = {
            array: replace(array, space=Space.WORKGROUP, length=ir.Constant(Type.I32, capacities[array.name]))
            for array in facts.temporaries
            if array.name in capacities
        }
        body = GroupLowering(self.width, self.subgroups).finish(substitute(facts.body, moved))
        return [Dispatch(replace(program, body=body), self.width)]


def _reduction_bytes(facts: Profile, subgroups: int) -> int:
    """Loops share their room for partial sums, which is apart for each type."""
    most: dict[Type, int] = {}
    for totals in facts.reductions.values():
        for type, variables in ir.by_type(totals).items():
            most[type] = max(most.get(type, 0), len(variables))
    return sum(count * type.bytes * (subgroups + 1) + 16 for type, count in most.items())


class GroupLowering:
    """Rewrites a chain's work as the work of one thread of its workgroup."""

    def __init__(self, width: int, subgroups: int) -> None:
        self.builder = builder = Builder()
        self.subgroups = subgroups
        self.width = builder.constant(width)
        self.lane = builder.apply(Op.LANE, type=Type.I32)
        self.is_leader = builder.apply(Op.EQ, self.lane, builder.constant(0))
        self.regions: dict[ir.Statement, Accesses] = {}
        self.shared: dict[str, ir.Array] = {}

    def finish(self, block: ir.Block) -> ir.Block:
        return insert_barriers([*self.builder.block, *self.lower(block)], self.regions)

    def lower(self, block: ir.Block) -> ir.Block:
        with self.builder.inside([]) as result:
            for statement in block:
                if isinstance(statement, ir.Loop) and ir.is_parallel(statement):
                    self.share(statement)
                elif isinstance(statement, ir.Store):
                    self.builder.emit(ir.If(self.is_leader, [statement]))
                    self.close_region(LEADER)
                else:
                    self.builder.emit(with_blocks(statement, self.lower))
        return result

    def close_region(self, owner: Hashable | None = None, index: ir.Value | None = None) -> None:
        """Record the accesses of the last statement. One at `index` has its view's alignment as owner."""
        region = self.builder.block[-1]
        self.regions[region] = frozenset(
            Access(item.view.array, isinstance(item, ir.Store), item.view.alignment if item.index is index else owner)
            for item in ir.walk([region])
            if isinstance(item, ir.Load | ir.Store)
        )

    def share(self, loop: ir.Loop) -> None:
        builder = self.builder
        partials = {total: builder.declare(builder.constant(0, total.type)) for total in ir.reductions(loop)}
        body = serialise(substitute(loop.body, dict(partials)))
        start = builder.apply(Op.ADD, loop.start, self.lane)
        builder.emit(ir.Loop(loop.index, start, loop.stop, self.width, LoopKind.SERIAL, body))
        self.close_region(index=loop.index if ir.is_constant(loop.start, 0) else None)
        for totals in ir.by_type(list(partials)).values():
            sums = self.sum_over_threads([builder.read(partials[total]) for total in totals])
            for total, value in zip(totals, sums, strict=True):
                builder.accumulate(total, value)

    def sum_over_threads(self, values: list[ir.Value]) -> list[ir.Value]:
        """Each value summed over the workgroup, in a fixed order, and known to every thread."""
        builder, count, type = self.builder, len(values), values[0].type
        values = [builder.apply(Op.SUBGROUP_SUM, value) for value in values]
        if self.subgroups == 1:
            return values
        partials = self.shared_room("partials", type, count * self.subgroups)
        first = builder.apply(Op.MUL, builder.apply(Op.SUBGROUP, type=Type.I32), builder.constant(count))
        with builder.when(builder.apply(Op.SUBGROUP_FIRST, type=Type.BOOL)):
            for number, value in enumerate(values):
                builder.store(partials, builder.apply(Op.ADD, first, builder.constant(number)), value)
        self.close_region()
        numbers = [builder.constant(number) for number in range(count)]
        if count * self.subgroups <= DIRECT_PARTIALS:
            return [self.sum_partials(partials, number, count) for number in numbers]
        totals = self.shared_room("totals", type, count)
        with builder.loop(self.lane, builder.constant(count), LoopKind.SERIAL, self.width) as mine:
            builder.store(totals, mine, self.sum_partials(partials, mine, count))
        self.close_region()
        return [builder.load(totals, number) for number in numbers]

    def sum_partials(self, partials: ir.View, number: ir.Value, count: int) -> ir.Value:
        builder = self.builder
        total = builder.declare(builder.constant(0, partials.array.type))
        stop = builder.apply(Op.MUL, builder.apply(Op.SUBGROUP_COUNT, type=Type.I32), builder.constant(count))
        with builder.loop(number, stop, LoopKind.SERIAL, builder.constant(count)) as position:
            builder.accumulate(total, builder.load(partials, position))
        self.close_region()
        return builder.read(total)

    def shared_room(self, purpose: str, type: Type, length: int) -> ir.View:
        """Shared memory that all loops reuse, grown to at least `length`."""
        name = f"{purpose}_{type}"
        array = self.shared.setdefault(name, ir.Array(name, type, Space.WORKGROUP, self.builder.constant(length)))
        array.length = self.builder.constant(max(length, evaluate(array.length, {}) or 0))
        return self.builder.whole(array)
