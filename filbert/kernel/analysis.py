"""Estimating the work of a program for given arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from filbert.kernel import ir
from filbert.kernel.arguments import evaluate


@dataclass(frozen=True)
class Work:
    """One chain's work. A loop whose length only the kernel knows counts once, and both sides of a branch count."""

    operations: int = 0
    bytes: int = 0
    longest_loop: int = 0


def estimate_work(block: ir.Block, arguments: Mapping[str, Any]) -> Work:
    operations = bytes = longest = 0
    for statement in block:
        operations += isinstance(statement, ir.Instruction | ir.Accumulate)
        if isinstance(statement, ir.Load | ir.Store):
            bytes += statement.view.array.type.bytes
        for inner in ir.blocks(statement):
            count = trip_count(statement, arguments) if isinstance(statement, ir.Loop) else 1
            work = estimate_work(inner, arguments)
            operations += count * work.operations
            bytes += count * work.bytes
            longest = max(longest, work.longest_loop, count)
    return Work(operations, bytes, longest)


def trip_count(loop: ir.Loop, arguments: Mapping[str, Any]) -> int:
    start, stop, step = (evaluate(value, arguments) for value in ir.operands(loop))
    return 1 if stop is None else max(-((start or 0) - stop) // (step or 1), 0)


def shared_bytes(program: ir.Program) -> int:
    """The shared memory that a scheduled program needs."""
    shared = (array for array in ir.arrays(program.body) if array.space is ir.Space.WORKGROUP)
    return sum((evaluate(array.length, {}) or 0) * array.type.bytes for array in shared)
