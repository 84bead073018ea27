"""Detecting loops that a software Vulkan driver ended early.

Mesa's lavapipe gives all loops of a subgroup one budget of about 65,535 iterations. Once it is spent, every
later loop runs once, with no error. So each thread ends by adding a count of three to a slot that the host cleared.
"""

from dataclasses import replace

from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Op, Type

SLOTS = "guard_slots"  # with the dispatch's number: an integer for each thread
LENGTH = "guard_length"  # an argument, so that the driver cannot unroll the loop
EXPECTED = 3


def guard_loops(program: ir.Program, width: int, number: int) -> ir.Program:
    builder = Builder()
    count = builder.declare(builder.constant(0))
    with builder.loop(builder.constant(0), builder.argument(LENGTH, Type.I32), ir.LoopKind.SERIAL):
        builder.accumulate(count, builder.constant(1))
    first = builder.apply(Op.MUL, builder.apply(Op.WORKGROUP, type=Type.I32), builder.constant(width))
    thread = builder.apply(Op.ADD, first, builder.apply(Op.LANE, type=Type.I32))
    slots = builder.array(f"{SLOTS}{number}", Type.I32, ir.Space.COMMON)
    builder.store(slots, thread, builder.apply(Op.ADD, builder.load(slots, thread), builder.read(count)))
    return replace(program, body=program.body + builder.block)
