"""Exact rewrites of a scalar's sums over rows, which spend a pass over the data once to save one in every step."""

from collections import defaultdict

from filbert.graph.node import Axis, Kind, Node, in_order
from filbert.graph.rewrites.hoisting import hoisted
from filbert.graph.rewrites.merging import merged_sums
from filbert.graph.rewrites.rows import rebuilt
from filbert.graph.rewrites.squares import without_rows
from filbert.graph.structure import total

# A shorter loop takes less time in a whole run than its rewrite would.
MIN_ROWS = 256


def rewritten(root: Node) -> Node:
    """An equal scalar, up to rounding, that is quicker to compute."""
    sums: dict[Axis, list[Node]] = defaultdict(list)
    for node in in_order([root], _scalar_operands):
        if node.kind is Kind.SUM and len(node.operands[0].shape) == 1 and node.operands[0].size >= MIN_ROWS:
            sums[node.operands[0].shape[0]].append(node)
    changes: dict[Node, Node] = {}
    for nodes in sums.values():
        changes |= {node: new for node in nodes if (new := without_rows(node.operands[0])) is not None}
        if rest := [node for node in nodes if node not in changes]:
            terms = hoisted([node.operands[0] for node in rest])
            changes.update(zip(rest, merged_sums(terms) or map(total, terms), strict=True))
    return rebuilt([root], changes)[0]


def _scalar_operands(node: Node) -> tuple[Node, ...]:
    return node.operands if node.kind is Kind.ELEMENTWISE else ()
