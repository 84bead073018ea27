"""A model run forward: the graph that draws its parameters from their priors, and its outcomes given those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from filbert.core.errors import DataError, ModelError
from filbert.graph.node import Kind, Node, Shape, constant, in_order
from filbert.graph.routines.formula import variable
from filbert.graph.routines.random import Noise, Sort, derived_seed
from filbert.graph.structure import broadcast_to, input_part, total
from filbert.models import syntax
from filbert.models.checks import located
from filbert.models.composites import Censored
from filbert.models.data.dimensions import Dimensions
from filbert.models.distributions.base import Domain
from filbert.models.expressions import Evaluator
from filbert.models.law import Law, guarded
from filbert.models.law_calls import fitted, read_statement
from filbert.models.model import Model, Parameter

COUNTERS = 2  # the numbers of the draw and of the attempt, which end the input vector


class Lenient(Evaluator):
    """A column that is absent, or has a gap, stands as a variable. So it is an error only if a result needs it."""

    def __init__(self, model: Model, dimensions: Dimensions) -> None:
        super().__init__(model, dimensions)
        self.lacking: dict[Node, DataError] = {}

    def _stand_in(self, name: str, error: DataError) -> Node:
        node = variable(self.dimensions.shape(self.model.data[name].dimensions))
        self.lacking[node] = error
        return node

    def named(self, name: str) -> Node:
        try:
            return super().named(name)
        except DataError as error:
            return self.nodes.setdefault(name, self._stand_in(name, error))

    def compare_text(self, expression: syntax.Binary) -> Node:
        try:
            return super().compare_text(expression)
        except DataError as error:
            return self._stand_in(expression.names()[0].name, error)

    def require_data(self, results: Iterable[Node]) -> None:
        for node in in_order(results):
            if node in self.lacking:
                raise self.lacking[node]


class Simulation:
    """Draws everything. The input vector has `first` numbers for a subclass, and then the counters.

    A draw counts only if every node of `failures` is zero. Otherwise it must be attempted again.
    """

    def __init__(self, evaluator: Lenient, seed: int, first: int = 0) -> None:
        self.evaluator, self.model, self.dimensions = evaluator, evaluator.model, evaluator.dimensions
        self.seed, self.counters = seed, [input_part(first + at, ()) for at in range(COUNTERS)]
        self.failures: dict[syntax.Place, Node] = {}
        self.laws: dict[str, Law] = {}

    def run(self, names: Sequence[str]) -> tuple[dict[str, Node], dict[str, Node]]:
        """The parameters and definitions that have these names, and the outcomes that do."""
        nodes, outcomes = self.evaluator.nodes, {}
        for step in self.model.steps:
            with located(step.place):
                match step:
                    case Parameter():
                        nodes[step.name] = self.parameter(step)
                    case syntax.Definition():
                        nodes[step.name] = self.evaluator.node(step.value)
                    case syntax.Tilde() if self.model.outcomes[step] in names:
                        outcomes[self.model.outcomes[step]] = self.outcome(step)
        variables = {name: nodes[name] for name in names if name in self.model.stored}
        self.evaluator.require_data([*variables.values(), *outcomes.values(), *self.failures.values()])
        return variables, outcomes

    def parameter(self, parameter: Parameter) -> Node:
        value, conditions = self.prior_draw(parameter)
        self.reject_unless(parameter.place, conditions)
        return value

    def outcome(self, statement: syntax.Tilde) -> Node:
        value, conditions = self.outcome_draw(statement)
        self.reject_unless(statement.place, conditions)
        return value

    def reject_unless(self, place: syntax.Place, conditions: Sequence[Node]) -> None:
        if conditions:
            self.failures[place] = sum((total(1.0 - condition) for condition in conditions), constant(0))

    def prior_draw(self, parameter: Parameter) -> tuple[Node, list[Node]]:
        law, options = read_statement(self.evaluator, parameter.distribution)
        shape = self.dimensions.shape(parameter.dimensions)
        value, conditions = self._draw(parameter.name, fitted(law, shape), shape, parameter.distribution)
        if "ordered" in options and self.evaluator.integer(options["ordered"]):
            if not shape or law.support.rank:
                raise ModelError("`ordered` needs a dimension, and a distribution of single numbers.")
            if all(_is_shared(item.node, item.batch) for _, item in self.laws[parameter.name].all_arguments()):
                return Sort().call(shape, value), conditions
            conditions += Domain.INCREASING.conditions(value)
        return value, conditions

    def outcome_draw(self, statement: syntax.Tilde) -> tuple[Node, list[Node]]:
        left, law = statement.left, read_statement(self.evaluator, statement.distribution)[0]
        declared = self.model.data.get(left.name) if isinstance(left, syntax.Name) else None
        shape = self.dimensions.shape(declared.dimensions) if declared else self.evaluator.node(left).shape
        law = law.parts[0] if isinstance(law, Censored) else law
        return self._draw(self.model.outcomes[statement], fitted(law, shape), shape, left)

    def _draw(self, name: str, law: Law, shape: Shape, subject: syntax.Expression) -> tuple[Node, list[Node]]:
        self.laws[name] = law
        conditions = self.evaluator.checks.unsettled(law.argument_requirements(), subject)
        noise = Noise(derived_seed(self.seed, "draw", name), self.counters[0], self.counters[1], shape)
        return broadcast_to(law.draw(noise), shape), conditions


def is_valid(conditions: Sequence[Node], shape: Shape) -> Node:
    """1 for each element of an array for which all conditions hold."""
    return guarded(broadcast_to(constant(0), shape), conditions) >= 0.0


def _is_shared(argument: Node, batch: Shape) -> bool:
    """Whether an argument is the same all along the last axis of the outcomes."""
    last = len(batch) - 1
    if last < 0 or (argument.kind is Kind.BROADCAST and last not in argument.detail):
        return True
    return argument.value is not None and not np.diff(argument.value, axis=last).any()
