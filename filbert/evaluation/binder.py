"""Binding many data sets. The first of each shape is bound in full, and the others replay its arithmetic."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.core.settings import Settings
from filbert.graph.graph import Graph, Output
from filbert.graph.node import data
from filbert.graph.tape import Tape, with_values
from filbert.models.binding import BoundModel
from filbert.models.data.dimensions import Dimensions, indexed_dimension
from filbert.models.data.joins import Dimension
from filbert.models.expressions import Evaluator
from filbert.models.model import Model
from filbert.sampler.diagnosis import row_labels
from filbert.sampler.trace import Layout, stored_nodes

TEMPLATES_FOR_A_SHAPE, MAX_SHAPES, MAX_ELEMENTS = 3, 512, 2**22


@dataclass(frozen=True)
class Bound:
    """`stored` writes the scalars of the summary, which have these `labels`, one after another."""

    model: BoundModel
    stored: Graph
    labels: list[str]
    missing: int

    @classmethod
    def of(cls, model: BoundModel, settings: Settings) -> Bound:
        nodes, outputs, labels = stored_nodes(model, settings)["posterior"], [], list[str]()
        arrays = {name: (node.shape, np.empty(0)) for name, node in nodes.items()}
        variables, coordinates = Layout(model.dimensions, model.observations).arrange(arrays)
        for node, (name, (axes, _)) in zip(nodes.values(), variables.items(), strict=True):
            outputs.append(Output.at(node, 0, len(labels)))
            labels += row_labels(name, [coordinates[axis] for axis in axes])
        return cls(model, Graph(outputs), labels, sum(model.missing.values()))


def _recorded(dimensions: Dimensions, arrays: Mapping[str, NDArray[Any]]) -> tuple[BoundModel, Tape]:
    model, tape = dimensions.model, Tape()
    evaluator = Evaluator(model, dimensions)
    for name, array in arrays.items():
        evaluator.nodes[name] = tape.source(data(array, dimensions.shape(model.data[name].dimensions)))
    bound = BoundModel(model, dimensions, evaluator=evaluator)
    _ = bound.density_graph
    tape.close()
    return bound, tape


class _Replayed(BoundModel):
    """It has what the sampler's kernels need. Any other use binds it in full, as its template was bound."""

    def __init__(
        self, dimensions: Dimensions, arrays: Mapping[str, NDArray[Any]], dimension: int, graph: Graph
    ) -> None:
        self.model, self.dimensions, self._arrays = dimensions.model, dimensions, arrays
        self.dimension, self.density_graph = dimension, graph

    def __getattr__(self, name: str) -> Any:
        if "evaluator" not in vars(self):
            vars(self).update(vars(_recorded(self.dimensions, self._arrays)[0]))
        return object.__getattribute__(self, name)


@dataclass(frozen=True)
class _Template:
    bound: Bound
    tape: Tape
    indexed: list[str]  # the dimensions whose coordinates matter

    def fits(self, dimensions: Dimensions, labelled: list[str]) -> bool:
        """Whether all is the same but the columns of numbers."""
        own = self.bound.model.dimensions
        for name, ours in own.by_name.items():
            theirs = dimensions.get(name)
            if _traits(ours) != _traits(theirs):
                return False
            if (ours.labels is not None or name in self.indexed) and not _are_same(ours.index, theirs.index):
                return False
        columns = ((own.column(name), dimensions.column(name)) for name in labelled)
        return all(
            ours.values.dtype == theirs.values.dtype
            and np.array_equal(ours.values, theirs.values)
            and _are_same(ours.categories, theirs.categories)
            for ours, theirs in columns
        )


def _traits(dimension: Dimension) -> Hashable:
    return dimension.axis.length, dimension.has_given_order, dimension.labels is None


def _are_same(ours: Any, theirs: Any) -> bool:
    return ours is theirs if ours is None or theirs is None else ours.dtype == theirs.dtype and ours.equals(theirs)


class Binder:
    """Its templates hold their data, so it starts afresh when they grow too many or too large."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self._labelled = [
            name for name, item in model.data.items() if indexed_dimension(model, item) or name in model.text_names
        ]
        self._numeric = [name for name in model.data if name not in self._labelled]
        self._templates: dict[Hashable, list[_Template]] = {}
        self._elements = 0

    def bind(self, dimensions: Dimensions) -> Bound:
        try:
            arrays = {name: _as_data(dimensions.column(name).numbers()) for name in self._numeric}
        except DataError:  # a missing outcome, or an error that binding will name
            return Bound.of(BoundModel(self.model, dimensions), self.settings)
        if len(self._templates) > MAX_SHAPES or self._elements > MAX_ELEMENTS:
            self._templates, self._elements = {}, 0
        templates = self._templates.setdefault(tuple((array.shape, array.dtype) for array in arrays.values()), [])
        for template in templates:
            if (
                template.fits(dimensions, self._labelled)
                and (values := template.tape.replay(arrays.values())) is not None
            ):
                like = template.bound
                replayed = _Replayed(
                    dimensions, arrays, like.model.dimension, with_values(like.model.density_graph, values)
                )
                return Bound(replayed, with_values(like.stored, values), like.labels, like.missing)
        templates[:] = self._record(dimensions, arrays), *templates[: TEMPLATES_FOR_A_SHAPE - 1]
        return templates[0].bound

    def _record(self, dimensions: Dimensions, arrays: Mapping[str, NDArray[Any]]) -> _Template:
        model, tape = _recorded(dimensions, arrays)
        bound = Bound.of(model, self.settings)
        self._elements += sum(node.size for node in model.density_graph.nodes if node.is_known)
        stored = {axis.name for output in bound.stored.outputs for axis in output.node.shape}
        return _Template(bound, tape, [name for name in dimensions.by_name if self.model.has_text or name in stored])


def _as_data(array: NDArray[Any]) -> NDArray[Any]:
    """In the type that a data node holds."""
    return array if array.dtype == np.float32 and array.ndim == 2 else array.astype(np.float64, copy=False)
