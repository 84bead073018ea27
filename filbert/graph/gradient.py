"""Reverse-mode differentiation of a scalar node."""

from collections.abc import Iterator, Sequence

from filbert.core.errors import ModelError
from filbert.graph.elementwise import where
from filbert.graph.node import Kind, Node, constant, in_order, lift
from filbert.graph.operations import OPERATIONS
from filbert.graph.structure import MOVE, broadcast, broadcast_to, move_back, reshape, scatter, take, total, vecmat


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivative of `output` in each input, with that input's shape."""
    adjoints = {output: constant(1)}
    # Where `where` or a gather leaves an element out, its adjoint must stay zero, though a derivative be infinite.
    masked: set[Node] = set()
    for node in reversed(in_order([output], lambda node: () if node.is_known else node.operands)):
        if node not in adjoints or node.is_known:
            continue
        for operand, share in _shares(node, adjoints[node], node in masked):
            adjoints[operand] = adjoints[operand] + share if operand in adjoints else share
            if node in masked or node.is_a("where") or node.kind is Kind.TAKE:
                masked.add(operand)
    return [adjoints.get(node) or broadcast_to(constant(0), node.shape) for node in inputs]


def _shares(node: Node, adjoint: Node, is_masked: bool) -> Iterator[tuple[Node, Node]]:
    """What a node's adjoint adds to that of each operand that is not known."""
    operands = node.operands
    match node.kind:
        case Kind.ELEMENTWISE:
            for position, operand in enumerate(operands):
                share = None if operand.is_known else _elementwise_share(node, position, adjoint, is_masked)
                if share is not None:
                    yield operand, share if operand.shape else total(share)
        case Kind.BROADCAST:
            kept = sorted(at for at in node.detail if at is not None)
            summed = total(adjoint, [at for at in range(len(node.shape)) if at not in kept])
            yield operands[0], broadcast(summed, operands[0].shape, tuple(map(node.detail.index, kept)))
        case Kind.RESHAPE:
            yield operands[0], reshape(adjoint, operands[0].shape)
        case Kind.SUM:
            yield operands[0], broadcast(adjoint, operands[0].shape, tuple(range(len(node.shape))))
        case Kind.CALL:
            shares = zip(operands, node.detail.adjoints(node, adjoint), strict=True)
            yield from ((operand, share) for operand, share in shares if share and not operand.is_known)
        case Kind.TAKE if node.detail == MOVE:
            yield operands[0], move_back(adjoint, operands[1], operands[0].shape)
        case Kind.TAKE:
            yield operands[0], scatter(adjoint, operands[1], operands[0].shape)
        case Kind.SCATTER:
            yield operands[0], take(adjoint, operands[1])
        case Kind.MATVEC:
            yield operands[1], broadcast_to(vecmat(operands[0], adjoint), operands[1].shape)


def _elementwise_share(node: Node, position: int, adjoint: Node, is_masked: bool) -> Node | None:
    operation = OPERATIONS[node.detail]
    rule = operation.rules[position]
    if rule is None:
        if operation.partial:
            raise ModelError(f"Argument {position + 1} of `{node.detail}` cannot depend on a parameter.")
        return None
    if node.is_a("where"):
        return where(node.operands[0], *((adjoint, 0.0) if position == 1 else (0.0, adjoint)))
    derivative = lift(rule(node, *node.operands))
    share = adjoint * derivative
    return where(adjoint, share, 0.0) if is_masked and derivative.kind is not Kind.CONSTANT else share
