"""Turning expressions into graph nodes, and checking what can be checked now that the data is known."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from filbert.core.errors import DataError, FilbertError, ModelError
from filbert.graph.elementwise import apply, square, where
from filbert.graph.node import Kind, Node, Shape, constant, data, index_data
from filbert.graph.structure import broadcast, broadcast_to
from filbert.models import calls, syntax
from filbert.models.data.column import as_labels, describe_place
from filbert.models.data.dimensions import Dimensions, indexed_dimension
from filbert.models.data.joins import find_labels
from filbert.models.distributions import FAMILIES
from filbert.models.law import Argument, Law, Requirement
from filbert.models.model import Model
from filbert.models.selection import Labels, Picker, Selector, select
from filbert.models.shapes import broadcast_together, common_shape, matrix_product
from filbert.models.syntax import Expression, Place

OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power",
    "<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal",
}  # fmt: skip
MIRRORED = {">": "less", ">=": "less_equal"}
UNROLLED_POWERS = frozenset(range(1, 17))


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Give a place to any model error that has none."""
    try:
        yield
    except ModelError as error:
        raise (error if error.line else place.error(str(error))) from None


class Evaluator:
    """`nodes` holds what names stand for. Data is added to it on first use."""

    def __init__(self, model: Model, dimensions: Dimensions) -> None:
        self.model, self.dimensions = model, dimensions
        self.nodes: dict[str, Node] = {}
        self._pickers: dict[str, Picker] = {}
        self._branches = 0  # inside `where`, which may leave out values that are not finite

    def node(self, expression: Expression) -> Node:
        with located(expression.place):
            match expression:
                case syntax.Number():
                    return data(expression.value)
                case syntax.Name():
                    return self.named(expression.name)
                case syntax.Negative():
                    return -self.node(expression.operand)
                case syntax.Binary():
                    return self.binary(expression)
                case syntax.List():
                    return self.stacked(expression.items)
                case syntax.Index():
                    return select(
                        self.node(expression.target), list(map(self.selector, expression.items)), self.dimensions
                    )
                case syntax.Call():
                    return self.call(expression)
            raise ModelError("a number is needed here.")

    def named(self, name: str) -> Node:
        if name not in self.nodes and name in self.model.data:
            shape = self.dimensions.shape(self.model.data[name].dimensions)
            self.nodes[name] = data(self.dimensions.column(name).numbers(), shape)
        return self.nodes.get(name) or constant(calls.CONSTANTS[name])

    def operands(self, expressions: Sequence[Expression]) -> list[Node]:
        """Nodes that are about to be combined. Data that meets a parameter must be finite."""
        nodes = list(map(self.node, expressions))
        if not self._branches and not all(node.is_known for node in nodes):
            for node, expression in zip(nodes, expressions, strict=True):
                self.require_finite(node, expression)
        return nodes

    def binary(self, expression: syntax.Binary) -> Node:
        operator, exponent = expression.operator, expression.right
        if isinstance(expression.left, syntax.Text) or isinstance(expression.right, syntax.Text):
            return self.compare_text(expression)
        left, right = self.operands([expression.left, expression.right])
        if operator == "@":
            return matrix_product(left, right, is_finite=not self._branches)
        if operator == "**" and isinstance(exponent, syntax.Number) and abs(exponent.value) in UNROLLED_POWERS:
            return _whole_power(left, int(exponent.value))
        if (
            operator == "/"
            and not (left.is_known or self._branches)
            and right.value is not None
            and not right.value.all()
        ):
            raise self.refuse(right, right.value == 0, expression.right, "a divisor must not be zero")
        left, right = broadcast_together([left, right])
        if operator in "&|":
            return apply(
                "minimum" if operator == "&" else "maximum", *(item.apply("not_equal", 0.0) for item in (left, right))
            )
        return (
            apply(MIRRORED[operator], right, left) if operator in MIRRORED else apply(OPERATORS[operator], left, right)
        )

    def compare_text(self, expression: syntax.Binary) -> Node:
        name, text = sorted((expression.left, expression.right), key=lambda item: isinstance(item, syntax.Text))
        if (
            expression.operator not in ("==", "!=")
            or not isinstance(name, syntax.Name)
            or name.name not in self.model.data
        ):
            raise ModelError("text can only be compared with a data column, by `==` or `!=`.")
        assert isinstance(text, syntax.Text)
        codes, labels = self.dimensions.column(name.name).factorize()
        code = find_labels(labels, as_labels([text.value]))[0]
        if code < 0:
            raise ModelError(
                f"`{name.name}` is never {text.value!r}.{syntax.suggestion(text.value, map(str, labels[:1000]))}"
            )
        return data(
            (codes == code) == (expression.operator == "=="),
            self.dimensions.shape(self.model.data[name.name].dimensions),
        )

    def stacked(self, items: Sequence[Expression]) -> Node:
        nodes = self.operands(items)
        inner = common_shape([node.shape for node in nodes])
        shape = (self.dimensions.unnamed(len(nodes)), *inner)
        if all(node.is_known for node in nodes):
            return data(np.stack([np.asarray(broadcast_to(node, inner).value) for node in nodes]), shape)
        position, result = (
            broadcast(data(np.arange(len(nodes)), shape[:1]), shape, (0,)),
            broadcast_to(nodes[0], shape),
        )
        for number, node in enumerate(nodes[1:], 1):
            result = where(position.apply("equal", number), broadcast_to(node, shape), result)
        return result

    def selector(self, item: Expression) -> Selector:
        match item:
            case syntax.NewAxis():
                return None
            case syntax.Text():
                return Labels(item.value)
            case syntax.List() if all(isinstance(label, syntax.Text) for label in item.items):
                return Labels(tuple(label.value for label in item.items if isinstance(label, syntax.Text)))
            case syntax.Slice():
                start, stop, step = (part and self.integer(part) for part in (item.start, item.stop, item.step))
                if step == 0:
                    raise item.place.error("the step of a slice cannot be zero.")
                return slice(start, stop, step)
        return self.picker(item) or self.positions(item)

    def positions(self, item: Expression) -> Node:
        node, columns = self.node(item), self.columns_in(item)
        if self.is_truth(item):
            raise item.place.error("a condition cannot select elements. Multiply by it, or use `where`.")
        if node.value is not None and columns and node.shape:
            raise item.place.error(
                f"a column indexes only its own dimension. Declare `{columns[0]}` with `in` and that dimension if "
                "it holds labels, and add `from 0` or `from 1` if it holds positions."
            )
        if node.value is not None and columns and node.value < 0:
            raise self.refuse(node, node.value < 0, item, "a position that comes from data counts from 0")
        return node

    def is_truth(self, item: Expression) -> bool:
        while isinstance(item, syntax.Index) or (isinstance(item, syntax.Name) and item.name in self.model.definitions):
            item = item.target if isinstance(item, syntax.Index) else self.model.definitions[item.name].value
        if isinstance(item, syntax.List):
            return any(map(self.is_truth, item.items))
        is_condition = isinstance(item, syntax.Binary) and item.operator[0] in "<>=!&|"
        return is_condition or (isinstance(item, syntax.Name) and item.name in ("True", "False"))

    def picker(self, item: Expression) -> Picker | None:
        """A column that picks from a dimension, or a selection from one, such as `state[county]`."""
        if isinstance(item, syntax.Index) and (whole := self.picker(item.target)):
            with located(item.place):
                part = select(whole.positions, list(map(self.selector, item.items)), self.dimensions)
            return Picker(whole.name, whole.axis, index_data(np.asarray(part.value), part.shape))
        declared = self.model.data.get(item.name) if isinstance(item, syntax.Name) else None
        if declared is None or (target := indexed_dimension(self.model, declared)) is None:
            return None
        if declared.name not in self._pickers:
            positions = index_data(self.dimensions.positions(declared.name), self.dimensions.shape(declared.dimensions))
            self._pickers[declared.name] = Picker(declared.name, self.dimensions.get(target).axis, positions)
        return self._pickers[declared.name]

    def integer(self, expression: Expression) -> int:
        node = self.node(expression)
        if node.shape or node.value is None or not float(node.value).is_integer():
            raise expression.place.error("a whole number that depends on no parameter is needed here.")
        return int(node.value)

    def call(self, call: syntax.Call) -> Node:
        arguments, name = calls.match_arguments(call), call.function
        if name in calls.ELEMENTWISE:
            self._branches += name == "where"
            nodes = self.operands(list(arguments.values()))
            self._branches -= name == "where"
            return calls.ELEMENTWISE[name](*broadcast_together(nodes))
        if name in calls.REDUCTIONS:
            x = self.node(arguments["x"])
            axes = range(len(x.shape))
            axis = self.integer(arguments["axis"]) if "axis" in arguments else None
            if axis is not None and not -len(axes) <= axis < len(axes):
                raise ModelError(f"there is no axis {axis} among {len(axes)}.")
            return calls.REDUCTIONS[name](x, axes if axis is None else [axes[axis]])
        if name in calls.PROBABILITIES:
            return self.probability(name, self.law(arguments["distribution"]), self.node(arguments["x"]))
        raise ModelError(f"`{name}` is a distribution, not a value. It follows `~`, or goes into `logpdf`.")

    def probability(self, function: str, law: Law, x: Node) -> Node:
        shape = common_shape([x.shape, *(argument.node.shape for argument in law.arguments.values())])
        law, x = law.over(shape), broadcast_to(x, shape)
        conditions = self.unsettled(law.argument_requirements(), law, None)
        if function == "logpdf":
            conditions += [requirement.holds for requirement in law.outcome_requirements(x)]
        result = {"logpdf": law.log_density, "logcdf": law.log_cdf, "logsf": law.log_sf}[function](x)
        for condition in conditions:
            result = where(condition, result, -math.inf)
        return broadcast_to(result, shape)

    def law(self, expression: Expression) -> Law:
        if not isinstance(expression, syntax.Call) or expression.function not in FAMILIES:
            raise expression.place.error("a distribution, such as `Normal(0, 1)`, is needed here.")
        arguments = {name: Argument(self.node(item), item) for name, item in calls.match_arguments(expression).items()}
        family = calls.family_of(expression)
        for name, argument in arguments.items() if not self._branches else ():
            # A bound that is infinite throughout is no bound.
            if name in family.domains() or not np.all(argument.node.value == {"lower": -np.inf, "upper": np.inf}[name]):
                self.require_finite(argument.node, argument.expression)
        return Law(family, arguments)

    # Checks on data

    def unsettled(self, requirements: Iterable[Requirement], law: Law, outcome: Expression | None) -> list[Node]:
        """Check the requirements that are known now, and give the conditions of the rest."""
        conditions = []
        for requirement in requirements:
            holds = requirement.holds
            if holds.value is None or (self._branches and not holds.value.all()):
                conditions.append(holds)
            elif not holds.value.all():
                subject = (
                    f"the `{requirement.name}` of {law.family.name}"
                    if requirement.name
                    else f"the outcome of {law.family.name}"
                )
                expression = law.arguments[requirement.name].expression if requirement.name else outcome
                assert expression is not None
                raise self.refuse(
                    broadcast_to(requirement.subject, holds.shape),
                    holds.value == 0,
                    expression,
                    f"{subject} must be {requirement.words}",
                )
        return conditions

    def require_finite(self, node: Node, expression: Expression) -> None:
        is_column = isinstance(expression, syntax.Name) and expression.name in self.model.data
        if (
            node.value is not None
            and node.kind is not Kind.CONSTANT
            and not is_column
            and not np.isfinite(node.value).all()
        ):
            raise self.refuse(node, ~np.isfinite(node.value), expression, "this must be finite")

    def refuse(self, node: Node, bad: Any, expression: Expression, rule: str) -> FilbertError:
        flat = int(np.argmax(bad))
        columns = " and ".join(f"`{name}`" for name in self.columns_in(expression))
        found = f"{rule}, but it is {np.asarray(node.value).flat[flat]:.15g}"
        if not columns:
            return expression.place.error(f"{found}.")
        return DataError(expression.place.explain(f"{found}{self.describe_place(flat, node.shape)} of {columns}."))

    def describe_place(self, flat: int, shape: Shape) -> str:
        lines = self.dimensions.get(shape[0].name).lines if shape and shape[0].name else None
        return describe_place(flat, tuple(axis.length for axis in shape), lines) or " in the value"

    def columns_in(self, expression: Expression) -> list[str]:
        """The data that an expression reads, directly or through definitions."""
        names = list(dict.fromkeys(item.name for item in expression.names()))
        for name in names:
            if name in self.model.definitions:
                names += [item.name for item in self.model.definitions[name].value.names() if item.name not in names]
        return [name for name in dict.fromkeys(names) if name in self.model.data]


def _whole_power(base: Node, exponent: int) -> Node:
    if exponent < 0:
        return 1.0 / _whole_power(base, -exponent)
    if exponent == 1:
        return base
    return square(_whole_power(base, exponent // 2)) * (base if exponent % 2 else 1.0)
