"""Scalar functions, which are the bodies of recurrences and ODEs.

A body is first a graph over variables. It is written out element by element, so that its state stays in registers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import LimitError, ModelError
from filbert.graph.elementwise import apply
from filbert.graph.node import Kind, Node, Shape, constant, in_order, index_data, lengths
from filbert.graph.operations import OPERATIONS
from filbert.graph.routines.along import Maximum
from filbert.graph.structure import take
from filbert.kernel.language import real

MAX_STEPS = 3000


def variable(shape: Shape = ()) -> Node:
    return Node(Kind.VARIABLE, shape)


def dependents(roots: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """The nodes below the roots that depend on the variables, each after its operands."""
    found = dict.fromkeys(variables)
    for node in in_order(roots, lambda node: () if node.is_known else node.operands):
        if any(operand in found for operand in node.operands):
            found[node] = None
    return list(found)[len(variables) :]


@dataclass(frozen=True)
class Formula:
    """Values are numbered: first the inputs, then the steps. A step is an operation, or the text of a constant."""

    inputs: int
    steps: tuple[tuple[str, tuple[int, ...]], ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, results: Sequence[Node], variables: Sequence[Node]) -> tuple[Formula, list[Node]]:
        """The formula, and its further inputs: the largest parts that do not depend on the variables."""
        inner = dependents(results, variables)
        own = {*variables, *inner}
        outer = dict.fromkeys(
            item for item in (*(part for node in inner for part in node.operands), *results) if item not in own
        )
        further = [node for node in outer if node.kind is not Kind.CONSTANT]
        steps = [*(node for node in outer if node.kind is Kind.CONSTANT), *inner]
        if len(steps) > MAX_STEPS:
            raise LimitError(
                f"A function for `scan` or `ode`, with its derivatives, has {len(steps):,} operations. The limit "
                f"is {MAX_STEPS:,}."
            )
        numbers = {node: number for number, node in enumerate((*variables, *further, *steps))}
        code = tuple((node.detail, tuple(numbers[operand] for operand in node.operands)) for node in steps)
        return cls(len(variables) + len(further), code, tuple(numbers[node] for node in results)), further

    @property
    def cost(self) -> int:
        return sum(OPERATIONS[name].cost for name, operands in self.steps if operands)

    def nodes(self, inputs: Sequence[Node]) -> list[Node]:
        values = list(inputs)
        for name, operands in self.steps:
            values.append(apply(name, *(values[at] for at in operands)) if operands else constant(float(name)))
        return [values[at] for at in self.results]

    def code(self, inputs: Sequence[Any]) -> list[Any]:
        values = list(inputs)
        for name, operands in self.steps:
            values.append(OPERATIONS[name].code(*(values[at] for at in operands)) if operands else real(float(name)))
        return [values[at] for at in self.results]


def substitute(results: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """Scalar expressions with their variables replaced, by scalars or by arrays of one shape."""
    formula, further = Formula.of(results, list(values))
    return formula.nodes([*values.values(), *further])


def elements(node: Node) -> list[Node]:
    return [take(node, index_data(at)) for at in range(node.size)] if node.shape else [node]


def scalarise(root: Node, variables: Mapping[Node, Sequence[Node]]) -> list[Node]:
    """The elements of a node, in terms of the scalar variables that stand for the elements of each variable."""
    arrays = {node: np.array(scalars, object).reshape(node.lengths) for node, scalars in variables.items()}

    def array(node: Node) -> NDArray[Any]:
        if node.size > MAX_STEPS:
            raise LimitError(
                f"In a function for `scan` or `ode`, an array has {node.size:,} elements. The limit is {MAX_STEPS:,}."
            )
        if node not in arrays:
            is_stretched = node.kind is Kind.BROADCAST and node.compute
            arrays[node] = (
                _elementwise(node, array) if is_stretched else np.array(elements(node), object).reshape(node.lengths)
            )
        return arrays[node]

    for node in dependents([root], list(variables)):
        arrays[node] = np.array(_elementwise(node, array), object).reshape(lengths(node.shape))
    return list(array(root).flat)


def _elementwise(node: Node, array: Any) -> Any:
    first = array(node.operands[0])
    match node.kind:
        case Kind.ELEMENTWISE:
            return np.frompyfunc(functools.partial(apply, node.detail), len(node.operands), 1)(
                *map(array, node.operands)
            )
        case Kind.BROADCAST | Kind.RESHAPE if node.compute:
            return node.compute(first)
        case Kind.TAKE:
            return np.append(first, np.array(constant(0), object))[np.asarray(node.operands[1].value)]
        case Kind.SUM:
            return [functools.reduce(operator.add, row) for row in first.reshape(node.size, -1)]
        case Kind.MATVEC:
            return [functools.reduce(operator.add, row * array(node.operands[1])) for row in first]
        case Kind.CALL if isinstance(node.detail, Maximum):
            return [functools.reduce(functools.partial(apply, "maximum"), row) for row in first.reshape(node.size, -1)]
    raise ModelError(
        "a function for `scan` or `ode` cannot apply `scan`, `ode`, `cumsum` or linear algebra to its arguments."
    )
