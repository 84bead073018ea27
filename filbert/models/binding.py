"""Binding a model to its data, which gives the graph of its log density and of all that a trace stores."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.core.errors import DataError, LimitError, SettingsError
from filbert.graph.elementwise import where
from filbert.graph.gradient import gradient
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Node, Shape, constant
from filbert.graph.structure import broadcast_to, input_part, total
from filbert.models import syntax
from filbert.models.data.dimensions import Dimensions, label_columns
from filbert.models.data.inputs import DataSource, Inputs, read_inputs
from filbert.models.expressions import Evaluator, located
from filbert.models.law import Law
from filbert.models.model import Model, Parameter
from filbert.models.shapes import common_shape, describe_shape
from filbert.models.syntax import Place, suggestion
from filbert.models.transforms import constrain, unconstrain

MAX_DIMENSION = 10_000_000


@dataclass(frozen=True)
class BoundParameter:
    name: str
    offset: int  # in the position vector
    input: Node
    value: Node  # within its bounds
    free: Node  # on the real line
    is_proper: bool


@dataclass(frozen=True)
class Term:
    """What a statement adds to the log density: the sum of `pointwise`, or −∞ unless all `conditions` hold."""

    place: Place
    pointwise: Node
    conditions: tuple[Node, ...] = ()

    @property
    def total(self) -> Node:
        result = total(self.pointwise)
        for condition in self.conditions:
            result = where(total(1.0 - condition), -math.inf, result)
        return result

    @property
    def guarded(self) -> Node:
        return functools.reduce(
            lambda result, condition: where(condition, result, -math.inf), self.conditions, self.pointwise
        )


@dataclass(frozen=True)
class Observation:
    value: Node
    term: Term


class BoundModel:
    """The input vector holds the parameters in the order of the text, each in C order.

    They are on the real line, and the log density has their Jacobian, unless the model is bound `constrained`.
    """

    def __init__(self, model: Model, dimensions: Dimensions, constrained: bool = False) -> None:
        self.model, self.dimensions, self.constrained = model, dimensions, constrained
        self.evaluator = Evaluator(model, dimensions)
        self.terms: list[Term] = []
        self.observations: dict[str, Observation] = {}
        self._inputs: dict[str, tuple[int, Node]] = {}
        self.dimension = 0
        for name, parameter in model.parameters.items():
            self._inputs[name] = (self.dimension, input_part(self.dimension, dimensions.shape(parameter.dimensions)))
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
                        self._observe(step)
                    case syntax.Target():
                        self.terms.append(Term(step.place, self.evaluator.node(step.value)))
                        self.evaluator.require_finite(self.terms[-1].pointwise, step.value)
        self.parameters = {name: parameters[name] for name in model.parameters}
        self.terms.sort(key=lambda term: (term.place.line, term.place.column))

    @property
    def stored(self) -> dict[str, Node]:
        """The parameters, and what `:=` defines."""
        names = [*self.parameters, *(name for name, item in self.model.definitions.items() if item.stored)]
        return {name: self.evaluator.nodes[name] for name in names}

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

    def _law(self, expression: syntax.Expression, shape: Shape) -> Law:
        law = self.evaluator.law(expression)
        for name, argument in law.arguments.items():
            with located(argument.expression.place):
                common = common_shape([shape, argument.node.shape])
            if tuple(axis.length for axis in common) != tuple(axis.length for axis in shape):
                raise argument.expression.place.error(
                    f"`{name}` is {describe_shape(argument.node.shape)}, which is larger than the left side, "
                    f"{describe_shape(shape)}. A parameter declares its dimensions in brackets before `~`."
                )
        return law.over(shape)

    def _parameter(self, parameter: Parameter) -> BoundParameter:
        offset, source = self._inputs[parameter.name]
        law = self._law(parameter.distribution, source.shape)
        conditions = self.evaluator.unsettled(law.argument_requirements(), law, None)
        if self.constrained:
            value, log_jacobian, free = source, constant(0), unconstrain(source, law.bounds())
            conditions += self.evaluator.unsettled(law.outcome_requirements(source), law, None)
        else:
            (value, log_jacobian), free = constrain(source, law.bounds()), source
        self.evaluator.nodes[parameter.name] = value
        density = broadcast_to(log_jacobian + law.log_density(value), source.shape)
        self.terms.append(Term(parameter.place, density, tuple(conditions)))
        return BoundParameter(parameter.name, offset, source, value, free, law.family.is_proper)

    def _observe(self, statement: syntax.Tilde) -> None:
        value = self.evaluator.node(statement.left)
        self.evaluator.require_finite(value, statement.left)
        law = self._law(statement.distribution, value.shape)
        requirements = [*law.argument_requirements(), *law.outcome_requirements(value)]
        conditions = self.evaluator.unsettled(requirements, law, statement.left)
        for axis in value.shape[:1]:
            axis.holds_rows = True
        self.terms.append(Term(statement.place, broadcast_to(law.log_density(value), value.shape), tuple(conditions)))
        self.observations[self._outcome_name(statement)] = Observation(value, self.terms[-1])

    def _outcome_name(self, statement: syntax.Tilde) -> str:
        """`log(earn)` is stored as `log_earn`."""
        text = statement.place.line_text[statement.place.column - 1 :].partition("~")[0]
        name = "_".join(re.findall(r"\w+", text))
        taken = {*self.observations, *(() if isinstance(statement.left, syntax.Name) else self.model.data)}
        return next(
            item for item in (name, *(f"{name}_{count + 2}" for count in range(len(taken)))) if item not in taken
        )


def bind_data(model: Model, source: DataSource, coords: Mapping[str, Sequence[Any]] | None = None) -> Dimensions:
    """Read the model's data, and resolve its dimensions."""
    listed = {*(coords or {}), *(name for name, size in model.sizes.items() if isinstance(size.value, syntax.List))}
    labels = dict.fromkeys(model.text_names, False)
    labels |= {name: (model.data[name].target or name) in listed for name in label_columns(model)}
    inputs = read_inputs(source, model.data, labels)
    supplied = {name.casefold(): name for name in inputs.supplied if name not in model.data}
    for name, parameter in model.parameters.items():
        if name not in model.used_names and name.casefold() in supplied:
            raise parameter.place.error(
                f"`{name}` would be a parameter that nothing uses, but the data has `{supplied[name.casefold()]}`. "
                f"To observe it, declare it, as in `data {name}[row]`."
            )
    for name in coords or {}:
        if name not in model.dimension_names:
            raise SettingsError(
                f"`coords` has `{name}`, which is not a dimension of the "
                f"model.{suggestion(name, model.dimension_names)}"
            )
    declared = {name: _declared(model, inputs, item) for name, item in model.sizes.items()}
    for name, given in (coords or {}).items():
        if isinstance(size := declared.get(name), int) and size != len(given):
            raise DataError(f"`dim {name}` is {size}, but `coords` gives it {len(given)} labels.")
    return Dimensions(model, inputs, {**declared, **(coords or {})})


def _declared(model: Model, inputs: Inputs, statement: syntax.Dimension) -> list[Any] | int:
    """The labels or the size that `dim` gives."""
    value = statement.value
    if isinstance(value, syntax.List):
        labels = [item.value for item in value.items if isinstance(item, syntax.Text | syntax.Number)]
        if len(labels) < len(value.items):
            raise value.place.error("labels are text in quotes, or numbers.")
        return labels
    for item in value.names():
        if item.name not in model.data or model.data[item.name].dimensions:
            raise item.place.error("a size is made of numbers and scalar data, such as `data n`.")
    evaluator = Evaluator(model, Dimensions(model, inputs, {}))
    if (size := evaluator.integer(value)) < 1:
        raise value.place.error(f"a size must be 1 or more, but this is {size}.")
    return size


def bind(
    model: Model, source: DataSource, coords: Mapping[str, Sequence[Any]] | None = None, constrained: bool = False
) -> BoundModel:
    return BoundModel(model, bind_data(model, source, coords), constrained)
