"""Tools that passes share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Op


def with_blocks[S: ir.Statement](statement: S, change: Callable[[ir.Block], ir.Block]) -> S:
    """The statement, or if it has blocks, a copy with `change` applied to each."""
    changes: dict[str, Any] = {
        name: change(getattr(statement, name)) for name in ir.BLOCK_FIELDS.get(type(statement), ())
    }
    return replace(statement, **changes) if changes else statement


def substitute(block: ir.Block, changes: dict[Any, Any]) -> ir.Block:
    """A copy of a block in which values, variables and arrays are replaced.

    `changes` gains an entry for every value that the block defines.
    """

    def mapped(item: Any) -> Any:
        match item:
            case ir.View():
                return replace(item, array=mapped(item.array), offset=mapped(item.offset), size=mapped(item.size))
            case list():
                return [copied(statement) for statement in item]
            case tuple():
                return tuple(map(mapped, item))
        return changes.get(item, item) if isinstance(item, ir.Value | ir.Variable | ir.Array) else item

    def copied(statement: ir.Statement) -> ir.Statement:
        copy = type(statement)(**{name: mapped(item) for name, item in vars(statement).items()})
        if isinstance(statement, ir.Value):
            changes[statement] = copy
        return copy

    return [copied(statement) for statement in block]


def as_while(loop: ir.Loop) -> ir.Block:
    """A counted loop as a `While`, whose header defines the loop's index anew."""
    builder = Builder()
    counter = builder.declare(loop.start)
    with builder.inside([]) as header:
        index = builder.read(counter)
        condition = builder.apply(Op.LT, index, loop.stop)
    with builder.inside(substitute(loop.body, {loop.index: index})) as body:
        builder.write(counter, builder.apply(Op.ADD, index, loop.step))
    builder.emit(ir.While(header, condition, body))
    return builder.block


def recompute(builder: Builder, value: ir.Value) -> ir.Value:
    """Emit again a value that depends on arguments alone."""
    if not isinstance(value, ir.Instruction):
        return value
    return builder.apply(value.op, *(recompute(builder, operand) for operand in value.operands), type=value.type)


def free_values(block: ir.Block) -> list[ir.Value]:
    """The values that a block uses, and that code before it defines."""
    statements = list(ir.walk(block))
    own = {*statements, *(item.index for item in statements if isinstance(item, ir.Loop))}
    used = dict.fromkeys(value for statement in statements for value in ir.operands(statement))
    return [value for value in used if value not in own and not isinstance(value, ir.Constant | ir.Argument)]
