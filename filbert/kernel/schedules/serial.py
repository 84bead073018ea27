"""Running parallel loops one iteration at a time."""

from dataclasses import replace

from filbert.kernel import ir
from filbert.kernel.passes.rewrite import with_blocks


def serialise(block: ir.Block) -> ir.Block:
    statements = (with_blocks(statement, serialise) for statement in block)
    return [replace(item, kind=ir.LoopKind.SERIAL) if isinstance(item, ir.Loop) else item for item in statements]
