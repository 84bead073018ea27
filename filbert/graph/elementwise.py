"""Building elementwise nodes, with rewrites that move work out of loops.

Work on known data is done now. Work on a broadcast operand is done before it is broadcast. Scalar factors
move outward, where a sum can take them out of its loop.
"""

import math

from filbert.graph.node import Kind, Node, Operand, constant, is_number, lift, make
from filbert.graph.operations import OPERATIONS
from filbert.graph.structure import broadcast, scalar_factor


def apply(operation: str, *items: Operand) -> Node:
    """Each operand is a scalar, or has the one shape of the result."""
    operands = tuple(map(lift, items))
    shape = next((operand.shape for operand in operands if operand.shape), ())
    operands = tuple(item.operands[0] if item.kind is Kind.BROADCAST and not item.detail else item for item in operands)
    arrays = [operand for operand in operands if operand.shape]
    stretches = {(item.operands[0].shape, item.detail) if item.kind is Kind.BROADCAST else None for item in arrays}
    if len(stretches) == 1 and None not in stretches:
        inner = apply(operation, *(item.operands[0] if item.shape else item for item in operands))
        return broadcast(inner, shape, arrays[0].detail)
    result = None if all(item.is_known for item in operands) else _rewritten(operation, *operands)
    if result is None:
        own_shape = shape if arrays else ()
        result = make(Kind.ELEMENTWISE, own_shape, operands, operation, OPERATIONS[operation].compute)
    return result if result.shape == shape else broadcast(result, shape, ())


def _rewritten(operation: str, first: Node, second: Node | None = None, *rest: Node) -> Node | None:
    if second is None:
        if operation == "log" and first.is_a("exp"):
            return first.operands[0]
        return apply(operation, first.operands[1]) if operation == "abs" and _is_negation(first) else None
    match operation:
        case "add" | "subtract" if is_number(second, 0):
            return first
        case "add" | "subtract" if is_number(first, 0):
            return second if operation == "add" else -second
        case "add" | "subtract" if _is_negation(second):
            return apply("subtract" if operation == "add" else "add", first, second.operands[1])
        case "multiply":
            return _product(first, second)
        case "divide" if not is_number(first, 1):
            # The derivatives need the reciprocal too, and it is often known, or the same for every element.
            return first * (1.0 / second)
        case "where" if first.is_known and not first.shape:
            return second if first.value else rest[0]
    return None


def _is_negation(node: Node) -> bool:
    return node.is_a("multiply") and is_number(node.operands[0], -1)


def _product(left: Node, right: Node) -> Node | None:
    """A product in its normal form: a scalar factor comes first, and a constant before any other scalar."""
    if is_number(left, 1) or is_number(right, 1):
        return right if is_number(left, 1) else left
    if _rank(right) < _rank(left):
        return right * left
    (outer, inner), (other_outer, other_inner) = _split(left), _split(right)
    if _rank(left) < _rank(right):
        return (left * other_outer) * other_inner if other_inner is not right else None
    if inner is left and other_inner is right:
        return None
    return (outer * other_outer) * (inner * other_inner)


def _rank(node: Node) -> int:
    return 2 if node.shape else 0 if node.kind is Kind.CONSTANT else 1


def _split(node: Node) -> tuple[Node, Node]:
    if node.shape or (node.is_a("multiply") and node.operands[0].kind is Kind.CONSTANT):
        return scalar_factor(node)
    return constant(1), node


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def exp(x: Operand) -> Node:
    return apply("exp", x)


def log(x: Operand) -> Node:
    return apply("log", x)


def log1p(x: Operand) -> Node:
    return apply("log1p", x)


def softplus(x: Operand) -> Node:
    return apply("softplus", x)


def square(x: Operand) -> Node:
    return apply("square", x)


def log1mexp(x: Node) -> Node:
    """log(1 − eˣ), for x ≤ 0."""
    return where(x < -0.7, log1p(-exp(x)), log(-apply("expm1", x)))


def logaddexp(a: Node, b: Node) -> Node:
    """log(eᵃ + eᵇ). Where one is −∞, it has no gradient."""
    larger, smaller = where(a < b, b, a), where(a < b, a, b)
    return larger + where(smaller <= -math.inf, 0.0, softplus(smaller - larger))
