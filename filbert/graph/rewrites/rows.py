"""Expressions that treat each row apart, and their parts that are linear in the parameters."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.elementwise import apply
from filbert.graph.node import Kind, Node, Shape, constant, data, in_order
from filbert.graph.structure import MOVE, broadcast_to, matvec, take


def row_operands(node: Node) -> tuple[Node, ...]:
    """The operands that are taken row by row."""
    is_inner = node.kind is Kind.ELEMENTWISE and not node.is_known
    return tuple(item for item in node.operands if item.shape) if is_inner else ()


def rebuilt(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """The roots, with some nodes replaced. Only elementwise nodes lie between them."""
    new = dict(changes)
    for node in in_order(
        roots, lambda node: node.operands if node.kind is Kind.ELEMENTWISE and node not in new else ()
    ):
        if node not in new and node.kind is Kind.ELEMENTWISE and any(item in new for item in node.operands):
            new[node] = apply(node.detail, *(new.get(item, item) for item in node.operands))
    return [new.get(root, root) for root in roots]


@dataclass(frozen=True)
class Part:
    """`column · factor`, `column · factor[index]` or `column · (matrix @ factor)`. Only the factor is not data."""

    factor: Node
    column: NDArray[Any] | None = None
    index: Node | None = None
    matrix: Node | None = None

    def node(self, shape: Shape) -> Node:
        value = (
            take(self.factor, self.index)
            if self.index
            else matvec(self.matrix, self.factor)
            if self.matrix
            else self.factor
        )
        return value if self.column is None else value * data(self.column, shape)


def part_of(node: Node) -> Part | None:
    """A node of one axis as a part, if it is a plain one."""
    if not node.shape or (node.kind is Kind.BROADCAST and not node.detail):
        return Part(node.operands[0] if node.shape else node)
    if node.value is not None:
        return Part(constant(1), node.value)
    if node.kind is Kind.TAKE and node.detail != MOVE:
        return Part(node.operands[0], index=node.operands[1])
    if node.kind is Kind.MATVEC:
        return Part(node.operands[1], matrix=node.operands[0])
    if node.kind is Kind.SUM and node.operands[0].is_a("multiply") and len(node.operands[0].shape) == 2:
        matrix, vector = node.operands[0].operands  # of a product that is too wide to unroll
        if matrix.kind is Kind.DATA and matrix.shape and vector.kind is Kind.BROADCAST and vector.detail == (1,):
            return Part(vector.operands[0], matrix=matrix)
    return None


def linear_parts(roots: Sequence[Node], most: int = 256) -> dict[Node, list[Part]]:
    """Each node under the roots that is a sum of parts, with those parts."""
    forms: dict[Node, list[Part]] = {}
    for node in in_order(roots, row_operands):
        if part := part_of(node):
            forms[node] = [part]
        elif node.kind is Kind.ELEMENTWISE and len(node.operands) == 2:
            left, right = (forms.get(item) if item.shape else [Part(item)] for item in node.operands)
            if left and right and (parts := _combined(node, left, right)) and len(parts) <= most:
                forms[node] = parts
    return forms


def _combined(node: Node, left: list[Part], right: list[Part]) -> list[Part] | None:
    if node.detail in ("add", "subtract"):
        return left + (right if node.detail == "add" else [replace(part, factor=-part.factor) for part in right])
    for (first, *others), parts in (left, right), (right, left):
        if node.detail == "multiply" and not others and not first.index and not first.matrix:
            return [
                replace(part, factor=first.factor * part.factor, column=_times(first.column, part.column))
                for part in parts
            ]
    return None


def _times(first: NDArray[Any] | None, second: NDArray[Any] | None) -> NDArray[Any] | None:
    return first if second is None else second if first is None else np.multiply(first, second)


def sum_of(parts: Sequence[Part], shape: Shape) -> Node:
    return broadcast_to(functools.reduce(operator.add, (part.node(shape) for part in parts)), shape)
