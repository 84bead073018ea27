"""The items of a batch: the data sets of a list or of one table, or several models."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.typing import DataFrameGroupBy

from filbert.core.errors import DataError, SettingsError
from filbert.core.evaluation import BatchOptions
from filbert.evaluation.arguments import observed_names, with_data
from filbert.models.binding import read_data
from filbert.models.data.column import Column, as_labels
from filbert.models.data.dimensions import Dimensions, indexed_dimension
from filbert.models.data.inputs import DataSource, read_sources
from filbert.models.data.joins import Dimension
from filbert.models.data.reading import Coords, wanted_labels
from filbert.models.data.source import Source
from filbert.models.model import Model, ModelSource
from filbert.models.syntax import Data, Place, suggestion

ONE_DATA_SET = pd.DataFrame, os.PathLike, str, DataError


@dataclass(frozen=True)
class Items:
    """`members` has each label with its model and its data. `model` is the one that all share, if there is one."""

    members: Iterable[tuple[Any, ModelSource, DataSource]]
    count: int | None
    is_numbered: bool
    model: Model | None


def items_of(model: Any, data: Any, options: BatchOptions) -> Items:
    if isinstance(model, list | tuple | Mapping):
        if options.by is not None:
            raise SettingsError(
                "A batch has one model for many data sets, or many models for one. So `by` takes one model."
            )
        pairs, count, is_numbered = _labelled(model)
        return Items(((label, each, data) for label, each in pairs), count, is_numbered, None)
    parsed, data = with_data(model, data)
    if options.by is not None:
        labels, parts = _split(parsed, data, options.by, options)
        members = ((label, parsed, part) for label, part in zip(labels, parts, strict=True))
        return Items(members, len(labels), _are_integers(labels), parsed)
    data = dict(iter(data)) if isinstance(data, DataFrameGroupBy) else data
    has_columns = isinstance(data, Mapping) and not all(map(_may_be_data_set, data.values()))
    if has_columns or isinstance(data, ONE_DATA_SET) or not isinstance(data, Iterable):
        raise DataError("A batch takes a list or a mapping of data sets. To split one table by a column, pass `by`.")
    pairs, count, is_numbered = _labelled(data)
    return Items(((label, parsed, each) for label, each in pairs), count, is_numbered, parsed)


class Reader:
    """Reads items' data. Bare arrays with the shapes and the `dim` sizes of the last ones need no joins."""

    def __init__(self, coords: Coords, by: str | None) -> None:
        self.coords, self.by = coords, by
        self._form: Any = None
        self._dimensions: dict[str, Dimension] = {}

    def read(self, model: Model, data: DataSource) -> Dimensions:
        arrays = _bare_arrays(model, data)
        sizes = [
            arrays[item.name].tolist()
            for size in model.sizes.values()
            for item in size.value.names()
            if item.name in arrays
        ]
        form = arrays and (model, list(data), [array.shape for array in arrays.values()], sizes)  # type: ignore[arg-type]
        if form and form == self._form:
            return Dimensions(
                model, self._dimensions, {name: Column(name, array) for name, array in arrays.items()}, {}
            )
        # The labels of the items may be listed too, to say that those which look alike do differ.
        coords = {name: item for name, item in self.coords.items() if name != self.by or name in model.dimension_names}
        dimensions = read_data(model, data, coords)
        shapes = [dimensions.column(name).values.shape for name in model.data]
        if form and shapes == form[2] and not any(indexed_dimension(model, item) for item in model.data.values()):
            self._form, self._dimensions = (
                form,
                {name: found for name in model.dimension_names if (found := dimensions.find(name))},
            )
        return dimensions


def _bare_arrays(model: Model, data: Any) -> dict[str, NDArray[Any]]:
    """The model's data, if all of it is numbers with no labels, and none needs comparing with a pin."""
    if model.pins or type(data) is not dict:
        return {}
    if not all(type(data.get(name)) in (np.ndarray, int, float) for name in model.data):
        return {}
    arrays = {name: np.asarray(data[name]) for name in model.data}
    return arrays if all(array.dtype.kind in "biuf" and array.itemsize <= 8 for array in arrays.values()) else {}


def _may_be_data_set(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(part, (Mapping, *ONE_DATA_SET)) for part in parts)


def _labelled(values: Any) -> tuple[Iterable[tuple[Any, Any]], int | None, bool]:
    if not isinstance(values, Mapping):
        count = len(values) if hasattr(values, "__len__") else None
        # An iterator may fill the same arrays again, while earlier items still wait.
        return enumerate(map(copy.deepcopy, values) if count is None else values), count, True
    if as_labels([str(label) for label in values]).has_duplicates:
        raise DataError("Two items of the batch have labels that read the same, such as 1 and '1'.")
    return values.items(), len(values), _are_integers(values)


def _are_integers(labels: Iterable[Any]) -> bool:
    return all(
        isinstance(label, int | np.integer) and not isinstance(label, bool) and abs(int(label)) < 2**63
        for label in labels
    )


def _split(
    model: Model, data: DataSource, by: str, options: BatchOptions
) -> tuple[pd.Index[Any], Iterator[list[Source]]]:
    """The sorted labels, and the sources of each. Those that have no column `by` serve all items whole."""
    texts, listed = wanted_labels(model, options.coords)
    declared = {by: Data(Place(1, 1, by), by, (), None, None), **model.data}
    keyed = read_sources(data, declared, texts | {by}, listed)[1]
    # A column that the model reads as numbers is read again, as that.
    sources = read_sources(data, model.data, texts, listed)[1] if by in model.data.keys() - texts else keyed
    splitters = {at: _Splitter(source, keyed[at], by) for at, source in enumerate(sources) if by in keyed[at].columns}
    if not splitters:
        supplied = [name for source in keyed for name in source.supplied]
        raise DataError(f"The data has no column `{by}` to split it by.{suggestion(by, supplied)}")
    # A table of facts about the items may list more of them than have observations, or fewer.
    outcomes = observed_names(model)
    leading = [item for item in splitters.values() if any(map(item.source.has, outcomes))] or splitters.values()
    labels = as_labels([label for item in leading for label in item.labels]).unique().sort_values()
    parts = (
        [splitters[at].part(label) if at in splitters else source for at, source in enumerate(sources)]
        for label in labels
    )
    return labels, parts


class _Splitter:
    def __init__(self, source: Source, keyed: Source, by: str) -> None:
        key, request = keyed.column(by), source.request
        if key.values.ndim != 1 or not key.values.size:
            raise DataError(f"`{by}` must have one label for each row, but it has the shape {key.values.shape}.")
        codes, labels = key.factorize()
        self.source, self.labels = source, labels
        self._order, ends = np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)).tolist()
        self._rows = dict(zip(map(str, labels), map(slice, [0, *ends], ends), strict=True))
        # Outside a table, an array along the columns of a matrix may have as many values as there are rows.
        across = {axis for name in request.data for axis in request.axes(name)[1:]} | {""}
        self._axes: dict[str, int] = {}  # along which each column is split
        for name, column in source.columns.items():
            if key.dimensions and column.dimensions:
                if key.dimensions[0] in column.dimensions:
                    self._axes[name] = column.dimensions.index(key.dimensions[0])
            elif column.values.shape[:1] == codes.shape and (
                source.is_table or name not in request.data or across.isdisjoint(request.axes(name)[:1])
            ):
                self._axes[name] = 0

    def part(self, label: Any) -> Source:
        rows: NDArray[Any] = self._order[self._rows.get(str(label), slice(0))]
        source, columns, index = self.source, dict(self.source.columns), None
        for name, axis in self._axes.items():
            column = columns[name].select(rows, axis)
            if (
                len(rows) == 1
                and name in source.request.data
                and column.values.ndim == len(source.request.axes(name)) + 1 > 1
            ):
                column = column.without_axis(axis)  # as in an array by item and week
            elif (whole := column.index(axis)) is not None:
                index = index if source.is_table and index is not None else whole.take(rows)
                column = replace(column, indexes=(*column.indexes[:axis], index, *column.indexes[axis + 1 :]))
            columns[name] = column
        return replace(source, columns=columns)
