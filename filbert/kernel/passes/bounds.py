"""Checked execution: every access is tested, and the first that is out of range is recorded."""

from dataclasses import dataclass, replace

from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Op, Type
from filbert.kernel.passes.rewrite import recompute, substitute, with_blocks

FAULT = "bounds fault"  # a row of three integers for each chain: the site counted from 1, the index, the size


@dataclass(frozen=True)
class Checked:
    program: ir.Program
    sites: list[str]

    def describe(self, site: int, index: int, size: int) -> str:
        return f"{self.sites[site - 1]}: index {index} is out of range for {size} elements."


def check_bounds(program: ir.Program) -> Checked:
    """The program, with each access that is out of range recorded and sent to element 0 instead."""
    builder = Builder()
    fault = builder.array(FAULT, Type.I32, ir.Space.CHAIN)
    zero = builder.constant(0)
    sites: list[str] = []

    def record(index: ir.Value, size: ir.Value) -> ir.Value:
        inside = builder.apply(Op.AND, builder.apply(Op.LE, zero, index), builder.apply(Op.LT, index, size))
        with builder.inside([]) as report, builder.when(builder.apply(Op.EQ, builder.load(fault, zero), zero)):
            for column, value in enumerate((builder.constant(len(sites)), index, size)):
                builder.store(fault, builder.constant(column), value)
        builder.emit(ir.If(inside, [], report))
        return inside

    def guard(access: ir.Load | ir.Store) -> None:
        view = access.view
        sites.append(f"{access.source or program.name}, in `{view.array.name}`")
        position = builder.apply(Op.ADD, view.offset, access.index)
        inside = builder.apply(
            Op.AND, record(access.index, view.size), record(position, recompute(builder, view.array.length))
        )
        access.view, access.index = (builder.whole(view.array), builder.apply(Op.SELECT, inside, position, zero))

    def guarded(block: ir.Block) -> ir.Block:
        with builder.inside([]) as result:
            for statement in block:
                if isinstance(statement, ir.Load | ir.Store):
                    guard(statement)
                builder.emit(with_blocks(statement, guarded))
        return result

    return Checked(replace(program, body=guarded(substitute(program.body, {}))), sites)
