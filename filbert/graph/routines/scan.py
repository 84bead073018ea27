"""Recurrences. Only what depends on the state runs in order: the rest, and most of the gradient, is parallel."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.graph.gradient import gradient
from filbert.graph.node import Axis, Node, Shape, index_data
from filbert.graph.routines.base import Routine, Tensor, elements_at
from filbert.graph.routines.formula import Formula, substitute, variable
from filbert.graph.structure import broadcast_to, move, take, total
from filbert.kernel.frontend import kernel
from filbert.kernel.language import Registers


@dataclass(frozen=True)
class Scan(Routine):
    """The operands are the first state's elements, and then inputs that are scalars or have a value for each step.

    The result has a row for each state. Going `backward`, the first state is the last row.
    """

    step: Formula
    backward: bool

    @property
    def size(self) -> int:
        return len(self.step.results)

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        steps, size = result.lengths[0] - 1, self.size
        state = Registers([operand.values for operand in operands[:size]])
        state.store(result.values.part(steps * size if self.backward else 0, size))
        for count in range(steps):
            time = steps - 1 - count if self.backward else count
            inputs = elements_at(operands[size:], time)
            state.set(self.step.code(state.get() + inputs))
            state.store(result.values.part((time if self.backward else time + 1) * size, size))

    def adjoints(self, node: Node, adjoint: Node) -> list[Node]:
        size, inputs, steps = self.size, node.operands[self.size :], node.lengths[0] - 1
        time = next((operand.shape for operand in inputs if operand.shape), (Axis(steps),))

        def columns(array: Node, first: int) -> list[Node]:
            return [move(array, (first + np.arange(steps)) * size + column, time) for column in range(size)]

        before, later, direct = ([variable() for _ in range(count)] for count in (self.step.inputs, size, size))
        slopes = gradient(functools.reduce(operator.add, map(operator.mul, self.step.nodes(before), later)), before)
        known = dict(zip(before, (*columns(node, 0), *inputs), strict=True))
        # A state's adjoint is its own, plus what the next state passes back.
        totals = scan(
            [own + passed for own, passed in zip(direct, slopes, strict=False)],
            dict(zip(later, (take(adjoint, index_data(steps * size + at)) for at in range(size)), strict=True)),
            known | dict(zip(direct, columns(adjoint, 0), strict=True)),
            node.shape,
            backward=True,
        )
        shares = substitute(slopes[size:], known | dict(zip(later, columns(totals, 1), strict=True)))
        stepwise = (broadcast_to(share, time) for share in shares)
        firsts = [take(totals, index_data(at)) for at in range(size)]
        return firsts + [
            share if operand.shape else total(share) for share, operand in zip(stepwise, inputs, strict=True)
        ]

    def operations(self, node: Node) -> int:
        return node.lengths[0] * (self.step.cost + self.step.inputs)


def scan(
    results: Sequence[Node],
    states: Mapping[Node, Node],
    inputs: Mapping[Node, Node],
    shape: Shape,
    backward: bool = False,
) -> Node:
    """Every state of a recurrence, whose next state has the elements `results`.

    `states` gives the variables for the state's elements their first values, and `inputs` gives the others theirs.
    """
    formula, further = Formula.of(results, list(states))
    return Scan(formula, backward).call(shape, *states.values(), *substitute(further, inputs))
