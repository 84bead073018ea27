"""Observations: their outcomes, weights and missing rows, and the terms that statements add to the log density."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.graph.elementwise import where
from filbert.graph.node import Axis, Node, data, index_data
from filbert.graph.structure import broadcast, broadcast_to, move, positions_of, total
from filbert.models import syntax
from filbert.models.composites import Censored
from filbert.models.data.dimensions import indexed_dimension
from filbert.models.expressions import Evaluator
from filbert.models.functions import ELEMENTWISE
from filbert.models.law import Law, Requirement, guarded
from filbert.models.law_calls import categories, fitted, is_over_categories, read_statement
from filbert.models.selection import Picker
from filbert.models.shapes import common_shape, describe_shape


@dataclass(frozen=True)
class Term:
    """What a statement adds to the log density: the sum of `pointwise`, or −∞ unless all `conditions` hold."""

    place: syntax.Place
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
        return guarded(self.pointwise, self.conditions)


@dataclass(frozen=True)
class Observation:
    """If some outcomes are missing, `kept` has the flat positions of the rest, and they lie along an axis of their
    own.
    """

    term: Term
    value: Node
    log_likelihood: Node
    law: Law
    outcomes: Node  # all of them, with stand-ins for the missing
    weight: Node | None
    kept: NDArray[Any] | None = None

    @property
    def missing(self) -> int:
        return self.term.pointwise.size - self.log_likelihood.size

    def present(self, node: Node) -> Node:
        """An array like all the outcomes, without those that are missing."""
        return node if self.kept is None else move(node, self.kept, self.value.shape)


@dataclass(frozen=True)
class Edit:
    """A change to what is observed. All else that reads the outcome's column still sees the data."""

    dropped: NDArray[Any] | None = None  # true for each outcome to leave out
    values: NDArray[Any] | None = None  # that stand for the true values, before any censoring


def observe(evaluator: Evaluator, statement: syntax.Tilde, edit: Edit | None = None) -> Observation:
    law, options = read_statement(evaluator, statement.distribution)
    for name in options.keys() & {"ordered", "init"}:
        raise options[name].place.error(f"`{name}` is for parameters.")
    value: Node | None
    left, present = statement.left, None
    if edit and edit.values is not None and isinstance(left, syntax.Name) and left.name in evaluator.dimensions.absent:
        value = data(edit.values, evaluator.dimensions.shape(evaluator.model.data[left.name].dimensions))
    elif gaps := _labels_with_gaps(evaluator, left, law):
        value, present = gaps
    elif (value := categories(evaluator, left, law)) is None:
        value, present = _outcome(evaluator, left, may_miss=not law.support.rank)
    law, batch = fitted(law, value.shape), law.batch(value.shape)
    if edit and edit.values is not None:
        true = data(edit.values, value.shape)
        law, value = law.observing(value, true) if isinstance(law, Censored) else (law, true)
    if edit and edit.dropped is not None:
        present = data(~edit.dropped, batch) * (present or 1.0)
    outcome = [_only_where(present, item) for item in law.outcome_requirements(value)]
    requirements, pointwise = [*law.argument_requirements()], broadcast_to(law.log_density(value), batch)
    weight = None
    if "weight" in options:
        weight = evaluator.node(options["weight"])
        evaluator.checks.require_finite(weight, options["weight"])
        if not weight.is_known or len(common_shape([weight.shape, batch])) > len(batch) or weight.size > pointwise.size:
            raise options["weight"].place.error(f"`weight` is data that fits {describe_shape(batch)}.")
        requirements.append(Requirement(weight >= 0.0, weight, options["weight"], "`weight` must be zero or more"))
        weight = broadcast_to(weight, batch)
        pointwise = where(weight, weight * pointwise, 0.0)
        outcome = [item if item.holds.is_known else _only_where(weight, item) for item in outcome]
    conditions = tuple(evaluator.checks.unsettled([*requirements, *outcome], statement.left))
    for axis in batch[:1]:
        axis.holds_rows = True
    if present is None:
        return Observation(Term(statement.place, pointwise, conditions), value, pointwise, law, value, weight)
    kept = np.flatnonzero(np.asarray(present.value))
    rows = (Axis(len(kept), batch[0].name if len(batch) == 1 else None),)
    term = Term(statement.place, where(present, pointwise, 0.0), conditions)
    elements = positions_of(value).reshape(pointwise.size, -1)[kept]
    return Observation(
        term,
        move(value, elements, rows + value.shape[len(batch) :]),
        move(pointwise, kept, rows),
        law,
        value,
        weight,
        kept,
    )


def _only_where(counts: Node | None, requirement: Requirement) -> Requirement:
    """A requirement may have the axes of one outcome too."""
    if counts is None:
        return requirement
    shape = max(requirement.holds.shape, counts.shape, key=len)
    return replace(
        requirement, holds=where(broadcast(counts, shape, tuple(range(len(counts.shape)))), requirement.holds, 1.0)
    )


def _labels_with_gaps(evaluator: Evaluator, left: syntax.Expression, law: Law) -> tuple[Node, Node] | None:
    """Like `_outcome`, for a column of categories of which some are missing."""
    model, dimensions = evaluator.model, evaluator.dimensions
    declared = model.data.get(left.name) if isinstance(left, syntax.Name) and is_over_categories(law) else None
    if declared is None or not (target := indexed_dimension(model, declared)):
        return None
    if not (is_missing := np.asarray(pd.isna(dimensions.column(declared.name).values))).any():
        return None
    positions = index_data(dimensions.positions(declared.name, may_miss=True), dimensions.shape(declared.dimensions))
    value = categories(evaluator, left, law, Picker(declared.name, dimensions.get(target).axis, positions, False))
    return (value, data(~is_missing, value.shape)) if value else None


def _outcome(evaluator: Evaluator, left: syntax.Expression, may_miss: bool) -> tuple[Node, Node | None]:
    """The outcomes, with a stand-in for each that is missing, and if any is, a node that is 1 for the others.

    A missing cell drops one outcome only if the left side treats each element apart. Elsewhere it is an error.
    """
    model, dimensions = evaluator.model, evaluator.dimensions
    is_elementwise = all(
        not isinstance(item, syntax.Index | syntax.List | syntax.Text)
        and getattr(item, "operator", None) != "@"
        and (
            not isinstance(item, syntax.Call) or (item.function in ELEMENTWISE and item.function not in model.functions)
        )
        for item in left.walk()
    )
    stand_ins, masks = {}, []
    for name in {item.name: None for item in left.names() if item.name in model.data and is_elementwise and may_miss}:
        column, shape = dimensions.column(name), dimensions.shape(model.data[name].dimensions)
        if (is_missing := np.asarray(pd.isna(column.values))).any():
            stand_ins[name] = data(column.filled().numbers(), shape)
            masks.append(data(~is_missing, shape))
    with evaluator.scope(stand_ins):
        value = evaluator.node(left)
    present = (
        math.prod((broadcast_to(mask, value.shape) for mask in masks[1:]), start=broadcast_to(masks[0], value.shape))
        if masks
        else None
    )
    evaluator.checks.require_finite(where(present, value, 0.0) if present else value, left)
    return value, present
