"""Binding a model to its data, which gives the graph of its log density and of all that a trace stores."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.core.errors import LimitError, ModelError
from filbert.graph.gradient import gradient
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Kind, Node, Shape, constant
from filbert.graph.structure import broadcast_to, input_part, total
from filbert.models import syntax
from filbert.models.checks import located
from filbert.models.data.dimensions import Dimensions
from filbert.models.data.inputs import DataSource
from filbert.models.data.reading import Coords, bind_data
from filbert.models.distributions.base import Domain
from filbert.models.expressions import Evaluator
from filbert.models.law import Law
from filbert.models.law_calls import fitted, read_statement
from filbert.models.model import Model, Parameter, declared_family
from filbert.models.observations import Edit, Observation, Term, observe
from filbert.models.transforms import Interval, Ordered, Transform, is_partly_infinite

MAX_DIMENSION = 10_000_000


@dataclass(frozen=True)
class BoundParameter:
    name: str
    offset: int  # in the position vector
    input: Node
    value: Node  # within its bounds
    free: Node  # on the real line
    law: Law
    is_ordered: bool

    @property
    def is_proper(self) -> bool:
        return self.law.is_proper


class BoundModel:
    """The input vector holds the parameters in the order of the text, each in C order.

    They are on the real line, and the log density has their Jacobian, unless the model is bound `constrained`.
    """

    def __init__(
        self,
        model: Model,
        dimensions: Dimensions,
        constrained: bool = False,
        edits: Mapping[str, Edit] | None = None,
        evaluator: Evaluator | None = None,
    ) -> None:
        self.model, self.dimensions, self.constrained = model, dimensions, constrained
        self.evaluator = evaluator or Evaluator(model, dimensions)
        self.terms: list[Term] = []
        self.observations: dict[str, Observation] = {}
        self._inputs: dict[str, tuple[int, Node]] = {}
        self.dimension = 0
        for name, parameter in model.parameters.items():
            self._inputs[name] = (self.dimension, input_part(self.dimension, self._input_shape(parameter)))
            self.dimension += self._inputs[name][1].size
            if self.dimension > MAX_DIMENSION:
                raise LimitError(
                    f"With `{name}`, the model has {self.dimension:,} parameters. The limit is {MAX_DIMENSION:,}."
                )
        parameters = {}
        for step in model.steps:
            with located(step.place):
                match step:
                    case Parameter():
                        parameters[step.name] = self._parameter(step)
                    case syntax.Definition():
                        self.evaluator.nodes[step.name] = self.evaluator.node(step.value)
                    case syntax.Tilde():
                        name = model.outcomes[step]
                        observation = self.observations[name] = observe(self.evaluator, step, (edits or {}).get(name))
                        self.terms.append(observation.term)
                    case syntax.Target():
                        self.terms.append(Term(step.place, self.evaluator.node(step.value)))
                        self.evaluator.checks.require_finite(self.terms[-1].pointwise, step.value)
        self.parameters = {name: parameters[name] for name in model.parameters}
        self.terms.sort(key=lambda term: (term.place.line, term.place.column))

    @property
    def missing(self) -> dict[str, int]:
        """How many of each observation's outcomes were left out."""
        return {name: item.missing for name, item in self.observations.items() if item.missing}

    @property
    def stored(self) -> dict[str, Node]:
        return {name: self.evaluator.nodes[name] for name in self.model.stored}

    @functools.cached_property
    def log_density(self) -> Node:
        return functools.reduce(operator.add, (term.total for term in self.terms), constant(0))

    @functools.cached_property
    def gradients(self) -> list[Node]:
        return gradient(self.log_density, [parameter.input for parameter in self.parameters.values()])

    @functools.cached_property
    def density_graph(self) -> Graph:
        """Gives the log density, and writes its gradient."""
        pairs = zip(self.gradients, self.parameters.values(), strict=True)
        return Graph([Output.at(node, 0, parameter.offset) for node, parameter in pairs], self.log_density)

    def _input_shape(self, parameter: Parameter) -> Shape:
        shape, family = self.dimensions.shape(parameter.dimensions), declared_family(parameter.distribution)
        if self.constrained or family is None or family.transform is None:
            return shape
        with located(parameter.place):
            return family.transform.free_shape(shape, self.dimensions.unnamed)

    def _parameter(self, parameter: Parameter) -> BoundParameter:
        (offset, source), shape = self._inputs[parameter.name], self.dimensions.shape(parameter.dimensions)
        law, options = read_statement(self.evaluator, parameter.distribution)
        if "weight" in options:
            raise options["weight"].place.error("`weight` is for observations.")
        law = fitted(law, shape)
        transform, requirements = law.transform(), list(law.argument_requirements())
        if "ordered" in options and self.evaluator.integer(options["ordered"]):
            transform = _ordered(transform, law, shape)
        if self.constrained:
            free_shape = transform.free_shape(shape, self.dimensions.unnamed)
            value, log_jacobian, free = source, constant(0), transform.unconstrain(source, free_shape)
            order = Domain.INCREASING.conditions(value) if isinstance(transform, Ordered) else []
            requirements += [
                *law.outcome_requirements(value),
                *(law.requiring(holds, value, "increase") for holds in order),
            ]
        else:
            (value, log_jacobian), free = transform.constrain(source, shape), source
        self.evaluator.nodes[parameter.name] = value
        conditions = tuple(self.evaluator.checks.unsettled(requirements, parameter.distribution))
        batch, log_jacobian = law.batch(shape), broadcast_to(log_jacobian, shape)
        density = total(log_jacobian, range(len(batch), len(shape))) + broadcast_to(law.log_density(value), batch)
        self.terms.append(Term(parameter.place, density, conditions))
        return BoundParameter(parameter.name, offset, source, value, free, law, isinstance(transform, Ordered))


def _ordered(transform: Transform, law: Law, shape: Shape) -> Ordered:
    if not shape or not isinstance(transform, Interval):
        raise ModelError("`ordered` needs a dimension, and a distribution of single numbers.")
    for bound in transform.bounds:
        if bound and bound.shape and (bound.kind is not Kind.BROADCAST or len(shape) - 1 in bound.detail):
            raise ModelError(f"with `ordered`, the bounds of {law.name} must be the same along the last dimension.")
        if is_partly_infinite(bound):
            raise ModelError(f"with `ordered`, a bound of {law.name} must be finite in all rows or in none.")
    return Ordered(transform.bounds)


def bind(
    model: Model, source: DataSource, coords: Mapping[str, Sequence[Any]] | None = None, constrained: bool = False
) -> BoundModel:
    return BoundModel(model, read_data(model, source, coords), constrained)


def read_data(model: Model, source: DataSource, coords: Coords | None, partial: bool = False) -> Dimensions:
    """With `partial`, a column that the data lacks is an error only where it is read."""
    return bind_data(model, source, coords, lambda known, size: Evaluator(model, known).integer(size), partial)
