"""Removing what no store depends on."""

from collections import defaultdict

from filbert.kernel import ir
from filbert.kernel.passes.rewrite import with_blocks


def remove_dead_code(block: ir.Block) -> ir.Block:
    parents: dict[object, ir.Statement] = {}
    writers: dict[ir.Variable, list[ir.Statement]] = defaultdict(list)
    pending: list[object] = []
    for statement in ir.walk(block):
        parents.update((child, statement) for inner in ir.blocks(statement) for child in inner)
        if isinstance(statement, ir.Declare | ir.Write | ir.Accumulate):
            writers[statement.variable].append(statement)
        elif isinstance(statement, ir.Store | ir.Barrier | ir.Exchange | ir.Call | ir.Serve):
            pending.append(statement)

    statements = set(ir.walk(block))
    live: set[object] = set()
    while pending:
        item = pending.pop()
        if item in live or item not in statements:
            continue
        live.add(item)
        pending += [parents.get(item), *ir.operands(item)]
        if isinstance(item, ir.Read):
            pending += writers.pop(item.variable, [])

    def pruned(block: ir.Block) -> ir.Block:
        return [with_blocks(statement, pruned) for statement in block if statement in live]

    return pruned(block)
