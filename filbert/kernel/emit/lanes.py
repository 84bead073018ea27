"""How a value differs across the lanes of a SIMD loop. Consecutive indexes need no gather."""

from enum import IntEnum

from filbert.kernel import ir
from filbert.kernel.ir import Op, Type


class Spread(IntEnum):
    UNIFORM = 0
    ALIGNED = 1  # consecutive, from a multiple of the number of lanes
    CONSECUTIVE = 2
    VARYING = 3


def is_consecutive(spread: Spread) -> bool:
    return spread in (Spread.ALIGNED, Spread.CONSECUTIVE)


def spread_of(instruction: ir.Instruction, operands: list[Spread], lanes: int) -> Spread:
    """Unless the result is `VARYING`, the instruction applies to the first lane's values alone."""
    spread = max(operands)
    if not is_consecutive(spread):
        return spread
    if instruction.type is not Type.I32 or len(operands) != 2 or min(operands) is not Spread.UNIFORM:
        return Spread.VARYING
    uniform = instruction.operands[operands.index(Spread.UNIFORM)]
    is_second = operands[1] is Spread.UNIFORM
    if instruction.op is Op.ADD or (instruction.op is Op.SUB and is_second):
        return spread if is_multiple(uniform, lanes) else Spread.CONSECUTIVE
    if spread is Spread.ALIGNED and is_second and isinstance(uniform, ir.Constant):
        # All lanes lie in one tile of 2ᵏ ≥ lanes: they share its number, and have consecutive places in it.
        if instruction.op is Op.SHR and 2**uniform.value >= lanes:
            return Spread.UNIFORM
        if instruction.op is Op.AND and (uniform.value + 1) % lanes == 0:
            return Spread.ALIGNED
    return Spread.VARYING


def is_multiple(value: ir.Value, lanes: int) -> bool:
    if isinstance(value, ir.Instruction) and value.op in (Op.MUL, Op.ADD):
        combine = any if value.op is Op.MUL else all
        return combine(is_multiple(operand, lanes) for operand in value.operands)
    if isinstance(value, ir.Argument):
        return value.multiple % lanes == 0
    return isinstance(value, ir.Constant) and value.value % lanes == 0
