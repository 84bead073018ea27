"""The graph that draws outcomes given a posterior draw, on the fitted data or on new data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import where
from filbert.graph.node import Axis, Kind, Node, Shape, constant, data, in_order, index_data
from filbert.graph.routines.random import Separate
from filbert.graph.structure import broadcast, broadcast_to, positions_of, take
from filbert.models import syntax
from filbert.models.binding import BoundModel
from filbert.models.data.dimensions import Dimensions
from filbert.models.data.extension import Change, picked_dimensions
from filbert.models.expressions import Evaluator
from filbert.models.model import Model, Parameter
from filbert.models.simulation import Lenient, Simulation, is_valid

REDUCTIONS = frozenset({"sum", "mean", "var", "sd", "prod", "all", "any", "sum_by", "max", "min", "logsumexp"})
STATISTICS = frozenset({"mean", "var", "sd"})

type Changes = Mapping[Axis, Change]
# An expression after the calls that it is evaluated in, since a function's body has a value for each call.
type Site = tuple[syntax.Expression, ...]


@dataclass(frozen=True)
class Reduction:
    """As it was fitted."""

    value: Node
    axes: frozenset[Axis]  # of its operands
    is_statistic: bool  # of a whole column or of all groups, so it stays whatever has changed


class _Located(Evaluator):
    site: Site = ()

    def call(self, call: syntax.Call) -> Node:
        self.site = (*self.site, call)
        node = super().call(call)
        self.site = self.site[:-1]
        return node


class Recorder(_Located):
    """Notes every reduction of data: a function such as `mean`, a product with `@`, or one element or row.

    So it does with a mean or a spread that has parameters in it, if a `~` reads it, as in `eta - mean(eta)`.
    """

    def __init__(self, model: Model, dimensions: Dimensions) -> None:
        super().__init__(model, dimensions)
        self.reductions: dict[Site, Reduction] = {}
        self._operands: list[list[Shape]] = [[]]
        laws = [step.distribution for step in model.steps if isinstance(step, Parameter | syntax.Tilde)]
        names = {name for law in laws for name in model.reached_from(law)}
        roots = [*laws, *(item.value for name, item in model.definitions.items() if name in names)]
        self._picked = picked_dimensions(model)
        self._modelled = {item for root in roots for item in root.walk()}

    def node(self, expression: syntax.Expression) -> Node:
        self._operands.append([])
        node = super().node(expression)
        operands = self._operands.pop()
        self._operands[-1].append(node.shape)
        if reduction := self._reduction(expression, node, operands):
            self.reductions[*self.site, expression] = reduction
        return node

    def _reduction(self, expression: syntax.Expression, node: Node, operands: list[Shape]) -> Reduction | None:
        function, axes = getattr(expression, "function", None), frozenset[Axis]().union(*operands)
        is_function = function in REDUCTIONS - self.model.functions.keys()
        if not node.is_known:
            if not is_function or function not in STATISTICS or (*self.site, expression)[0] not in self._modelled:
                return None
            inputs = (item.shape for item in in_order([node]) if item.kind is Kind.INPUT)
            return Reduction(node, axes.difference(*inputs), is_statistic=False)
        if is_function:
            has_column = any(self.model.data[name].dimensions for name in self.columns_in(expression))
            is_over_groups = any(axis.name in self._picked for axis in axes.difference(node.shape))
            # A slice hides the axis that it was taken along.
            shapes = [self.dimensions.shape(self.model.data[name].dimensions) for name in self.columns_in(expression)]
            if all(axis.name for axis in node.shape):
                axes = axes.union(*shapes)
            elif operands and operands[0][1:] == node.shape != operands[0][:-1]:
                axes = axes.union(*(shape[:1] for shape in shapes))
            return Reduction(node, axes, has_column and (not node.shape or is_over_groups))
        is_element = isinstance(expression, syntax.Index) and axes > set(node.shape)
        return Reduction(node, axes, False) if is_element or getattr(expression, "operator", None) == "@" else None


class _Replayer(_Located, Lenient):
    """Reductions over the fitted rows keep their values."""

    def __init__(self, recorder: Recorder, dimensions: Dimensions, changes: Changes) -> None:
        super().__init__(recorder.model, dimensions)
        self.reductions, self.changes = recorder.reductions, changes
        self.replaced = {axis for axis, change in changes.items() if change.is_replaced}

    def node(self, expression: syntax.Expression) -> Node:
        kept = self.reductions.get((*self.site, expression))
        if (
            kept
            and isinstance(expression, syntax.Index)
            and all(isinstance(item, syntax.Text) for item in expression.items)
        ):
            with suppress(ModelError):  # a label names the same thing in the new data, if that has it
                return super().node(expression)
        if kept and self._stays(kept):
            value, is_unseen = _carried(kept.value, self.changes)
            return where(is_unseen, super().node(expression), value) if is_unseen else value
        return super().node(expression)

    def _stays(self, kept: Reduction) -> bool:
        is_statistic = kept.is_statistic and not any(axis.holds_rows for axis in kept.value.shape)
        return self.replaced.isdisjoint(kept.value.shape) and (is_statistic or bool(self.replaced & kept.axes))

    def compare_text(self, expression: syntax.Binary) -> Node:
        try:
            return super().compare_text(expression)
        except ModelError:  # the fitted data had the text, and the new data need not
            shape = self.dimensions.shape(self.model.data[expression.names()[0].name].dimensions)
            return broadcast_to(constant(expression.operator == "!="), shape)


def _carried(node: Node, changes: Changes) -> tuple[Node, Node | None]:
    """A fitted array along the new axes, and if some elements are unseen, a node that is 1 for those."""
    if changes.keys().isdisjoint(node.shape):
        return node, None
    shape = tuple(changes[axis].axis if axis in changes else axis for axis in node.shape)
    origins = np.ix_(*(changes[axis].origins if axis in changes else np.arange(axis.length) for axis in node.shape))
    is_unseen = np.any(np.broadcast_arrays(*(origin < 0 for origin in origins)), axis=0)
    return take(node, index_data(positions_of(node)[origins], shape)), data(
        is_unseen, shape
    ) if is_unseen.any() else None


class Forecast(Simulation):
    """`fitted` is bound `constrained`, with a `Recorder`. Its input vector comes first."""

    def __init__(self, fitted: BoundModel, dimensions: Dimensions, changes: Changes, seed: int) -> None:
        assert isinstance(fitted.evaluator, Recorder)
        super().__init__(_Replayer(fitted.evaluator, dimensions, changes), seed, fitted.dimension)
        self.fitted, self.changes = fitted, changes
        self._draws: dict[str, Node] = {}  # of outcomes, before any is masked
        # Changed axes along which a parameter lies.
        self.moved = {
            change.axis: change
            for axis, change in changes.items()
            if any(axis in parameter.input.shape for parameter in fitted.parameters.values())
        }

    def run(self, names: Sequence[str]) -> tuple[dict[str, Node], dict[str, Node]]:
        variables, outcomes = super().run(names)
        for name, node in (*variables.items(), *self._draws.items()):
            self._require_separate(name, node)
        return variables, outcomes

    def parameter(self, parameter: Parameter) -> Node:
        value, is_unseen = _carried(self.fitted.parameters[parameter.name].input, self.changes)
        if is_unseen is None:
            return value
        bound = self.fitted.parameters[parameter.name]
        grown = [axis for axis in value.shape if axis in self.moved and self.moved[axis].unseen]
        event = value.shape[len(value.shape) - max(bound.law.support.rank, bound.is_ordered) :]
        targets = (step for step in self.model.steps if isinstance(step, syntax.Target))
        if any(axis in event for axis in grown):
            raise self._refusal(grown[-1], f"the elements of `{parameter.name}` are drawn together")
        if any(parameter.name in self.model.reached_from(step.value) for step in targets):
            raise self._refusal(grown[0], f"`target +=` is part of the prior of `{parameter.name}`")
        if not bound.is_proper and not all(item and item.is_known for item in bound.law.bounds()):
            raise self._refusal(grown[0], f"the prior of `{parameter.name}` is improper")
        drawn, conditions = self.prior_draw(parameter)
        if conditions:
            batch = value.shape[: len(value.shape) - len(event)]
            counts = data(
                np.asarray(is_unseen.value).reshape(math.prod(axis.length for axis in batch), -1)[:, 0], batch
            )
            self.reject_unless(parameter.place, [where(counts, is_valid(conditions, batch), 1.0)])
        return where(is_unseen, drawn, value)

    def outcome(self, statement: syntax.Tilde) -> Node:
        """It is NaN where an argument is not valid."""
        name, (value, conditions) = self.model.outcomes[statement], self.outcome_draw(statement)
        batch = self.laws[name].batch(value.shape)
        for axis in value.shape[len(batch) :]:
            if any(change.axis is axis for change in self.changes.values()):
                raise ModelError(
                    f"`{name}` is one outcome along all of `{axis.name}`, so new elements depend on the observed "
                    "ones, and cannot be predicted from the parameters alone."
                )
        self._draws[name] = value
        return where(broadcast(is_valid(conditions, batch), value.shape, tuple(range(len(batch)))), value, math.nan)

    def _refusal(self, axis: Axis, reason: str) -> ModelError:
        unseen = self.moved[axis].unseen
        what = (
            f"the unseen {axis.name} {unseen[0]!r}" if unseen else f"other rows of `{axis.name}` than the fitted ones"
        )
        return ModelError(f"Nothing can be predicted for {what}, because {reason}.")

    def _require_separate(self, name: str, root: Node) -> None:
        for node in in_order([root]):
            for operand in (item for item in node.operands if not item.is_known):
                for at, axis in enumerate(operand.shape):
                    if axis in self.moved and _couples(node, operand.shape, at, self.moved[axis]):
                        raise self._refusal(axis, f"`{name}` combines the elements of a parameter along `{axis.name}`")


def _couples(node: Node, shape: Shape, at: int, change: Change) -> bool:
    """Whether a node's value for one element of an operand's axis depends on which others there are."""
    if node.kind is Kind.CALL and not isinstance(node.detail, Separate):
        return at == len(shape) - 1 or shape[at] not in node.shape
    if shape[at] in node.shape:
        return False
    if node.kind is not Kind.TAKE:
        return True
    if gained := set(node.shape) - set(shape):
        return not any(axis.name for axis in gained)  # a column picks, where a slice shifts
    read = np.unravel_index(np.maximum(np.asarray(node.operands[1].value), 0), [axis.length for axis in shape])[at]
    return change.is_replaced or bool((change.origins[read] < 0).any())
