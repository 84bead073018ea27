"""Checked execution: every access is tested, and the first fault is recorded.

A chain that has a fault touches no memory out of range, and leaves its `while` loops, which might now never end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Op, Type
from filbert.kernel.passes.rewrite import free_values, recompute, substitute, with_blocks

FAULT = "bounds fault"  # a row of three integers for each chain: the site counted from 1, the index, the size


@dataclass(frozen=True)
class Checked:
    program: ir.Program
    sites: list[tuple[str, str]]  # where, and what: a template for `index` and `size`

    def require_no_fault(self, faults: NDArray[Any]) -> None:
        """`faults` has the row that each chain recorded."""
        for site, index, size in faults[faults[:, 0] != 0]:
            where, what = self.sites[site - 1]
            raise KernelError(f"{where}: {what.format(index=index, size=size)}.")


def check_bounds(program: ir.Program, fault: str = FAULT, divisions: bool = False) -> Checked:
    """The program with its tests. It takes the further argument `fault`, which must start as zeros.

    `divisions` tests those of integers too. The sampler divides negative numbers where it discards the quotient.
    """
    for loop in ir.walk(program.body):
        if isinstance(loop, ir.Loop) and ir.is_parallel(loop):
            _refuse_fixed_stores(loop)
    checker = _Checker(program.name, fault, divisions)
    return Checked(replace(program, body=checker.block(program.body)), checker.sites)


def _refuse_fixed_stores(loop: ir.Loop) -> None:
    """`total[0] += x[i]` would keep the terms of only some iterations."""
    fixed = set(free_values([loop]))
    for store in (statement for statement in loop.body if isinstance(statement, ir.Store)):
        if all(
            item in fixed or isinstance(item, ir.Constant | ir.Argument) for item in (store.view.offset, store.index)
        ):
            raise KernelError(
                f"{store.source}: every iteration of a parallel loop writes the same element of "
                f"`{store.view.array.name}`. Add to a name with `+=`, and store that after the loop."
            )


class _Checker:
    def __init__(self, name: str, fault: str, divisions: bool) -> None:
        self.name, self.divisions, self.builder = name, divisions, Builder()
        self.fault, self.zero = self.builder.array(fault, Type.I32, ir.Space.CHAIN), self.builder.constant(0)
        self.sites: list[tuple[str, str]] = []
        self.changes: dict[Any, Any] = {}
        self.stops: dict[ir.Value, ir.Value] = {}  # of the loop indexes that start at zero or more

    def block(self, block: ir.Block) -> ir.Block:
        with self.builder.inside([]) as result:
            for statement in block:
                self.statement(statement)
        return result

    def statement(self, original: ir.Statement) -> None:
        builder = self.builder
        if isinstance(original, ir.Loop) and isinstance(original.start, ir.Constant) and original.start.value >= 0:
            self.stops[original.index] = original.stop
        # The blocks come first, because a `While` takes its condition from one.
        blocks = [self.block(block) for block in ir.blocks(original)]
        (statement,) = substitute([with_blocks(original, lambda _: [])], self.changes)
        for empty, block in zip(ir.blocks(statement), blocks, strict=True):
            empty += block
        match statement:
            case ir.Load() if not self.is_safe(statement):
                loaded = builder.declare(builder.constant(0, statement.type))
                with self.within_bounds(statement):
                    builder.write(loaded, builder.emit(statement))
                self.changes[original] = builder.read(loaded)
                return
            case ir.Store() if not self.is_safe(statement):
                with self.within_bounds(statement):
                    builder.emit(statement)
                return
            case ir.Instruction(op=Op.DIV) if self.divisions and not statement.type.is_float:
                self.check_division(statement)
            case ir.While():
                with builder.inside(statement.header):
                    statement.condition = builder.apply(Op.AND, statement.condition, self.has_no_fault())
        builder.emit(statement)

    def is_safe(self, access: ir.Load | ir.Store) -> bool:
        """Whether it is the `x[i]` of a loop up to `x.size`."""
        return _is_whole(access.view) and self.stops.get(access.index) is access.view.size

    @contextmanager
    def within_bounds(self, access: ir.Load | ir.Store) -> Iterator[None]:
        builder, index, view = self.builder, access.index, access.view
        access.view = replace(view, packed=False)  # because each element now has a branch of its own
        where = f"{access.source or self.name}, in `{view.array.name}`"
        self.sites.append((where, "index {index} is out of range for {size} elements"))
        with self.require(self.is_below(index, view.size), index, view.size):
            if _is_whole(view):
                yield
                return
            # Signed integers must not overflow, and a GPU takes no negative offset, whatever index follows it.
            total = builder.apply(Op.ADD, builder.cast(view.offset, Type.U32), builder.cast(index, Type.U32))
            is_before = builder.apply(Op.LT, view.offset, self.zero)
            position = builder.apply(Op.SELECT, is_before, view.offset, builder.cast(total, Type.I32))
            length = recompute(builder, view.array.length)
            with self.require(self.is_below(position, length), position, length):
                yield

    def check_division(self, division: ir.Instruction) -> None:
        """Below zero the IR's division is not Python's, and by zero it would end the process."""
        builder, (dividend, divisor) = self.builder, division.operands
        zero, one = builder.constant(0, division.type), builder.constant(1, division.type)
        is_valid = builder.apply(Op.AND, builder.apply(Op.LE, zero, dividend), builder.apply(Op.LT, zero, divisor))
        self.sites.append((f"The kernel `{self.name}`", "`//` or `%` has a negative number, or divides by zero"))
        with self.require(is_valid, self.zero, self.zero):
            pass
        if not (isinstance(divisor, ir.Constant) and divisor.value > 0):
            division.operands = dividend, builder.apply(Op.SELECT, is_valid, divisor, one)

    @contextmanager
    def require(self, condition: ir.Value, index: ir.Value, size: ir.Value) -> Iterator[None]:
        """Emit what needs the condition. Where it fails, the newest site is recorded instead."""
        builder = self.builder
        with builder.inside([]) as record, builder.when(self.has_no_fault()):
            for column, value in enumerate((builder.constant(len(self.sites)), index, size)):
                builder.store(self.fault, builder.constant(column), value)
        with builder.inside([]) as block:
            yield
        builder.emit(ir.If(condition, block, record))

    def is_below(self, index: ir.Value, size: ir.Value) -> ir.Value:
        apply = self.builder.apply
        return apply(Op.AND, apply(Op.LE, self.zero, index), apply(Op.LT, index, size))

    def has_no_fault(self) -> ir.Value:
        return self.builder.apply(Op.EQ, self.builder.load(self.fault, self.zero), self.zero)


def _is_whole(view: ir.View) -> bool:
    return ir.is_constant(view.offset, 0) and view.size is view.array.length
