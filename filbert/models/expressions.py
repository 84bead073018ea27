"""Turning expressions into graph nodes."""

from __future__ import annotations

import functools
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filbert.core.errors import LimitError, ModelError
from filbert.graph.elementwise import apply, square, where
from filbert.graph.node import Axis, Node, constant, data, index_data
from filbert.models import calls, law_calls, recurrences, syntax
from filbert.models.checks import Checks, located
from filbert.models.data.column import as_labels
from filbert.models.data.dimensions import Dimensions, indexed_dimension
from filbert.models.data.joins import find_labels
from filbert.models.functions import ELEMENTWISE, FUNCTIONS, stack
from filbert.models.model import Model
from filbert.models.parser import MAX_DEPTH
from filbert.models.selection import Labels, Picker, Selector, select
from filbert.models.shapes import broadcast_together, matrix_product
from filbert.models.syntax import Expression

OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power",
    "<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal",
}  # fmt: skip
MIRRORED = {">": "less", ">=": "less_equal"}
MAX_EVALUATIONS = 50_000
UNROLLED_POWERS = frozenset(range(1, 17))


type Scope = Mapping[str, Node | Passed]


@dataclass(frozen=True)
class Passed:
    """An argument of a user's function, which selects as it would where it was written. A column of labels has no
    `node`, as it may not hold numbers.
    """

    expression: Expression
    scope: Scope
    node: Node | None


class Evaluator:
    """`nodes` holds what names stand for. Data is added to it on first use."""

    def __init__(self, model: Model, dimensions: Dimensions) -> None:
        self.model, self.dimensions = model, dimensions
        self.nodes: dict[str, Node] = {}
        self._pickers: dict[str, Picker] = {}
        self.checks = Checks(model, dimensions)
        self._local: Scope = {}
        self._depth = self._count = 0

    def node(self, expression: Expression) -> Node:
        self._depth, self._count = self._depth + 1, self._count + 1
        if self._depth > MAX_DEPTH + 1 or self._count > MAX_EVALUATIONS:
            raise LimitError(
                f"With its functions written out, the model is past the limit of {MAX_EVALUATIONS:,} terms, "
                f"nested {MAX_DEPTH} deep."
            )
        node = self._evaluate(expression)
        self._depth -= 1
        return node

    def _evaluate(self, expression: Expression) -> Node:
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
                    return stack(self.dimensions, self.operands(expression.items))
                case syntax.Index():
                    return select(
                        self.node(expression.target), list(map(self.selector, expression.items)), self.dimensions
                    )
                case syntax.Call():
                    return self.call(expression)
                case syntax.Block():
                    return self.block(expression)
            raise ModelError("a number is needed here.")

    def block(self, block: syntax.Block) -> Node:
        with self.scope(self._local):
            for step in block.steps:
                self._local = {**self._local, step.name: self.hand_over(step.value)}
            return self.node(block.value)

    def hand_over(self, item: Expression) -> Passed:
        return Passed(item, self._local, None if self.picker(item) else self.node(item))

    def named(self, name: str) -> Node:
        if isinstance(local := self._local.get(name), Passed):
            with self.scope(local.scope):
                return local.node or self.node(local.expression)
        if local:
            return local
        if name not in self.nodes and name in self.model.data:
            shape = self.dimensions.shape(self.model.data[name].dimensions)
            self.nodes[name] = data(self.dimensions.column(name).numbers(), shape)
        return self.nodes.get(name) or constant(calls.CONSTANTS[name])

    def limit(self, expression: Expression) -> Node:
        """A bound, which as data may be infinite in some rows."""
        name = expression.name if isinstance(expression, syntax.Name) else None
        if name in self.model.data and name not in {*self._local, *self.nodes}:
            values = self.dimensions.column(name).numbers(may_be_infinite=True)
            if np.isinf(values).any():
                return data(values, self.dimensions.shape(self.model.data[name].dimensions))
        node = self.node(expression)
        if node.is_known:
            self.checks.require_finite(where(apply("abs", node).apply("equal", np.inf), 0.0, node), expression)
        return node

    def operands(self, expressions: Sequence[Expression]) -> list[Node]:
        """Nodes that are about to be combined. Data that meets a parameter must be finite."""
        nodes = list(map(self.node, expressions))
        if not all(node.is_known for node in nodes):
            for node, expression in zip(nodes, expressions, strict=True):
                self.checks.require_finite(node, expression)
        return nodes

    def binary(self, expression: syntax.Binary) -> Node:
        operator, exponent = expression.operator, expression.right
        if isinstance(expression.left, syntax.Text) or isinstance(expression.right, syntax.Text):
            return self.compare_text(expression)
        left, right = self.operands([expression.left, expression.right])
        if operator == "@":
            return matrix_product(left, right, is_finite=not self.checks.branches)
        if operator == "**" and isinstance(exponent, syntax.Number) and abs(exponent.value) in UNROLLED_POWERS:
            return _whole_power(left, int(exponent.value))
        if (
            operator == "/"
            and not (left.is_known or self.checks.branches)
            and right.value is not None
            and not right.value.all()
        ):
            raise self.checks.refuse(right, right, expression.right, "a divisor must not be zero")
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
            or name.name not in self.model.data.keys() - self._local.keys()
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
            raise self.checks.refuse(node, node >= 0.0, item, "a position that comes from data counts from 0")
        return node

    def passed(self, item: Expression) -> Passed | None:
        local = self._local.get(item.name) if isinstance(item, syntax.Name) else None
        return local if isinstance(local, Passed) else None

    def columns_in(self, item: Expression) -> list[str]:
        columns = self.checks.columns_in(item)
        for passed in filter(None, map(self.passed, {name.name: name for name in item.names()}.values())):
            with self.scope(passed.scope):
                columns = columns or self.columns_in(passed.expression)
        return columns

    def is_truth(self, item: Expression) -> bool:
        while isinstance(item, syntax.Index) or (isinstance(item, syntax.Name) and item.name in self.model.definitions):
            item = item.target if isinstance(item, syntax.Index) else self.model.definitions[item.name].value
        if passed := self.passed(item):
            with self.scope(passed.scope):
                return self.is_truth(passed.expression)
        if isinstance(item, syntax.List):
            return any(map(self.is_truth, item.items))
        is_condition = isinstance(item, syntax.Binary) and item.operator[0] in "<>=!&|"
        return is_condition or (isinstance(item, syntax.Name) and item.name in ("True", "False"))

    def picker(self, item: Expression) -> Picker | None:
        """A column that picks from a dimension, or a selection from one, such as `state[county]`."""
        if passed := self.passed(item):
            with self.scope(passed.scope):
                return self.picker(passed.expression)
        if isinstance(item, syntax.Index) and (whole := self.picker(item.target)):
            with located(item.place):
                part = select(whole.positions, list(map(self.selector, item.items)), self.dimensions)
            return replace(whole, positions=index_data(np.asarray(part.value), part.shape))
        declared = self.model.data.get(item.name) if isinstance(item, syntax.Name) else None
        if (
            declared is None
            or declared.name in self._local
            or (target := indexed_dimension(self.model, declared)) is None
        ):
            return None
        if declared.name not in self._pickers:
            positions = index_data(self.dimensions.positions(declared.name), self.dimensions.shape(declared.dimensions))
            axis = self.dimensions.get(target).axis
            self._pickers[declared.name] = Picker(declared.name, axis, positions, declared.base is not None)
        return self._pickers[declared.name]

    def integer(self, expression: Expression) -> int:
        node = self.node(expression)
        if node.shape or node.value is None or not float(node.value).is_integer():
            raise expression.place.error("a whole number that depends on no parameter is needed here.")
        return int(node.value)

    def axis(self, expression: Expression) -> Axis:
        if isinstance(expression, syntax.Name) and expression.name in {*self.model.dimension_names} - {*self._local}:
            return self.dimensions.get(expression).axis
        return self.dimensions.unnamed(self.integer(expression))

    def call(self, call: syntax.Call) -> Node:
        arguments, name = calls.match_arguments(call, self.model.functions), call.function
        if name in self.model.functions:
            return self.invoke(name, *map(self.hand_over, arguments.values()))
        if name in ELEMENTWISE:
            self.checks.branches += name == "where"
            nodes = self.operands(list(arguments.values()))
            self.checks.branches -= name == "where"
            return ELEMENTWISE[name](*broadcast_together(nodes))
        if name in FUNCTIONS:
            parameters = calls.parameters_of(name)
            values = {key: self.read_as(parameters[key].annotation, item) for key, item in arguments.items()}
            extra = {"dimensions": self.dimensions} if len(parameters) < FUNCTIONS[name].__code__.co_argcount else {}
            return FUNCTIONS[name](**values, **extra)
        if name in calls.PROBABILITIES:
            return law_calls.probability(self, name, arguments["distribution"], arguments["x"])
        if name in ("scan", "ode"):
            body = functools.partial(self.invoke, arguments.pop("f").names()[0].name)
            values = dict(zip(arguments, map(self.node, arguments.values()), strict=True))
            for key, node in values.items():
                self.checks.require_finite(node, arguments[key])
            if name == "ode":
                return recurrences.ode(body, **values)
            return recurrences.scan(self.dimensions, body, values.pop("init"), list(values.values()))
        raise ModelError(f"`{name}` is a distribution, not a value. It follows `~`, or goes into `logpdf`.")

    def read_as(self, annotation: Any, expression: Expression) -> Any:
        if type(None) in (kinds := typing.get_args(annotation)):
            annotation = kinds[0]
        if annotation is Picker:
            if picker := self.picker(expression):
                return picker
            raise expression.place.error("a column of labels, such as `data county[house] in place`, is needed here.")
        if typing.get_origin(annotation) is list:
            if not isinstance(expression, syntax.List):
                raise expression.place.error("a list in brackets is needed here.")
            return [self.read_as(typing.get_args(annotation)[0], item) for item in expression.items]
        if annotation is int:
            return self.integer(expression)
        return self.axis(expression) if annotation is Axis else self.node(expression)

    def invoke(self, name: str, *arguments: Node | Passed) -> Node:
        function = self.model.functions[name]
        with self.scope(dict(zip(function.parameters, arguments, strict=True))):
            return self.node(function.value)

    @contextmanager
    def scope(self, names: Scope) -> Iterator[None]:
        """These names hide the model's own."""
        outer, self._local = self._local, names
        yield
        self._local = outer


def _whole_power(base: Node, exponent: int) -> Node:
    if exponent < 0:
        return 1.0 / _whole_power(base, -exponent)
    if exponent == 1:
        return base
    return square(_whole_power(base, exponent // 2)) * (base if exponent % 2 else 1.0)
