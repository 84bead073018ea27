"""The CPU schedule: each innermost parallel loop runs on SIMD lanes, and the loops around it are serial."""

from dataclasses import replace

from filbert.kernel import ir
from filbert.kernel.passes.dead_code import remove_dead_code
from filbert.kernel.passes.rewrite import with_blocks


def schedule_simd(program: ir.Program) -> ir.Program:
    return replace(program, body=_mapped(remove_dead_code(program.body)))


def _mapped(block: ir.Block) -> ir.Block:
    result: ir.Block = []
    for statement in block:
        if isinstance(statement, ir.Loop) and ir.is_parallel(statement):
            is_outer = any(map(ir.is_parallel, ir.walk(statement.body)))
            statement = replace(statement, kind=ir.LoopKind.SERIAL if is_outer else ir.LoopKind.SIMD)
        result.append(with_blocks(statement, _mapped))
    return result
