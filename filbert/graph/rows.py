"""A node for only some of its rows, so that a long array can be computed a piece at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.elementwise import apply
from filbert.graph.node import Axis, Kind, Node, data, in_order, index_data
from filbert.graph.structure import MOVE, broadcast, matvec, move, positions_of, take, total

type Cut = tuple[Node, int]  # a node, and the place of the axis to select from


def select_rows(root: Node, at: int, positions: NDArray[Any]) -> Node:
    """These positions along an axis. What does not treat its rows apart, such as a recurrence, is computed whole."""
    rows, done = Axis(len(positions)), dict[Cut, Node]()
    cuts: Any = in_order([(root, at)], _parts)  # type: ignore[arg-type, list-item]
    for node, place in cuts:
        parts = {part[0]: done[part] for part in _parts((node, place))}
        done[node, place] = _rebuilt(node, place, positions, rows, [parts.get(item, item) for item in node.operands])
    return done[root, at]


def _parts(cut: Cut) -> list[Cut]:
    """The operands that have the same rows."""
    node, at = cut
    match node.kind:
        case Kind.BROADCAST if at in node.detail:
            return [(node.operands[0], node.detail.index(at))]
        case Kind.ELEMENTWISE | Kind.SUM:
            return [(operand, at) for operand in node.operands if operand.shape]
        case Kind.TAKE | Kind.MATVEC:
            return [(node.operands[node.kind is Kind.TAKE], at)]
    return []


def _rebuilt(node: Node, at: int, positions: NDArray[Any], rows: Axis, operands: list[Node]) -> Node:
    shape = (*node.shape[:at], rows, *node.shape[at + 1 :])
    match node.kind:
        case Kind.DATA:
            return (index_data if node.detail else data)(
                np.asarray(node.value)[(slice(None),) * at + (positions,)], shape
            )
        case Kind.BROADCAST:
            return broadcast(operands[0], shape, node.detail)
        case Kind.ELEMENTWISE:
            return apply(node.detail, *operands)
        case Kind.SUM:
            return total(operands[0], range(len(shape), len(operands[0].shape)))
        case Kind.TAKE:
            return move(operands[0], np.asarray(operands[1].value), shape) if node.detail == MOVE else take(*operands)
        case Kind.MATVEC:
            return matvec(*operands)
    return take(node, index_data(positions_of(node).take(positions, at), shape))
