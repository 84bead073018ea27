"""Giving each dimension its size and labels, and arranging every column along them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError, LimitError
from filbert.graph.node import Axis, Shape
from filbert.kernel.device import MAX_ELEMENTS
from filbert.models.data.column import Column, as_labels
from filbert.models.data.inputs import Inputs
from filbert.models.model import Model
from filbert.models.syntax import Data, Expression, Name, Number


@dataclass
class Dimension:
    axis: Axis
    origin: str  # words for what gave it its size
    labels: pd.Index[Any] | None = None  # which select elements
    coordinates: pd.Index[Any] | None = None  # which the trace shows
    lines: NDArray[Any] | None = None  # of each element, in its file


def indexed_dimension(model: Model, data: Data) -> str | None:
    """The dimension whose elements a column picks."""
    return data.target or (data.name if data.name in model.dimension_names else None)


def label_columns(model: Model) -> list[str]:
    return [name for name, data in model.data.items() if indexed_dimension(model, data) and data.base is None]


def find_labels(labels: pd.Index[Any], wanted: pd.Index[Any]) -> NDArray[Any]:
    """Positions in `labels`, or -1. Labels of different types match by their text."""
    if (labels.dtype.kind in "iuf") != (wanted.dtype.kind in "iuf") or "M" in labels.dtype.kind + wanted.dtype.kind:
        labels, wanted = (
            (labels, wanted) if labels.dtype.kind == wanted.dtype.kind else (labels.astype(str), wanted.astype(str))
        )
    return np.asarray(labels.get_indexer(wanted))


class Dimensions:
    """`declared` gives dimensions their labels, or their size."""

    def __init__(self, model: Model, inputs: Inputs, declared: Mapping[str, Sequence[Any] | int]) -> None:
        self.model, self.inputs, self.declared = model, inputs, declared
        self.by_name: dict[str, Dimension] = {}
        self._unnamed: dict[int, Axis] = {}
        self._raw = {name: self._shaped(data, inputs.columns[name]) for name, data in model.data.items()}
        self._pickers: dict[str, list[Data]] = {}
        for data in model.data.values():
            if target := indexed_dimension(model, data):
                self._pickers.setdefault(target, []).append(data)
        self._factors = {name: self._raw[name].factorize() for name in label_columns(model)}

    def unnamed(self, length: int) -> Axis:
        return self._unnamed.setdefault(length, Axis(length, static=length <= 64))

    def shape(self, dimensions: Sequence[Expression]) -> Shape:
        shape = tuple(
            self.unnamed(int(item.value)) if isinstance(item, Number) else self.get(item).axis for item in dimensions
        )
        require_size(shape)
        return shape

    def get(self, item: Expression | str) -> Dimension:
        name = item.name if isinstance(item, Name) else str(item)
        if name not in self.by_name:
            dimension = self._labelled(name) or self._sized(name)
            if dimension is None:
                message = f"nothing gives the size of `{name}`. Declare data along it, or write `dim {name} = …`."
                raise item.place.error(message) if isinstance(item, Expression) else DataError(message)
            self.by_name[name] = dimension
        return self.by_name[name]

    def column(self, name: str) -> Column:
        """A column with one element for each of its dimensions' elements, in their order."""
        return self._arranged(self._raw[name])

    def positions(self, name: str) -> NDArray[Any]:
        """The elements of its dimension that a column picks, arranged like `column`."""
        return self._arranged(replace(self._raw[name], values=self._raw_positions(name))).values

    # Sizes and labels

    def _shaped(self, data: Data, column: Column) -> Column:
        names = tuple(item.name if isinstance(item, Name) else "" for item in data.dimensions)
        if column.dimensions != names and sorted(column.dimensions) == sorted(names):
            order = [column.dimensions.index(name) for name in names]
            column = replace(
                column, values=column.values.transpose(order), indexes=tuple(column.indexes[at] for at in order)
            )
        if not column.values.size:
            raise DataError(f"`{data.name}` has no rows.")
        if not names and column.values.ndim == 1 and (self.inputs.is_table or column.values.size == 1):
            column.require_present()
            if (differs := column.values != column.values[0]).any():
                raise column.refuse(
                    differs,
                    f"unlike its first row, but `data {data.name}` declares one number. Write `data {data.name}[row]`.",
                )
            return Column(data.name, column.values[:1].reshape(()))
        if column.values.ndim != len(names):
            raise DataError(
                f"`{data.name}` has the shape {column.values.shape}, but line {data.place.line} of the model "
                f"declares it with {len(names)} dimension{'s' * (len(names) != 1)}."
            )
        return column

    def _users(self, name: str) -> list[tuple[Column, int]]:
        """Each column that lies along a dimension, with that axis."""
        axes = ((data.name, at, item) for data in self.model.data.values() for at, item in enumerate(data.dimensions))
        return [(self._raw[column], at) for column, at, item in axes if isinstance(item, Name) and item.name == name]

    def _own_labels(self, name: str) -> Any:
        """Labels that were given for a dimension, where others come from the columns that pick from it."""
        if not isinstance(declared := self.declared.get(name, 0), int):
            return declared
        for column, axis in self._users(name):
            if column.name == name and column.values.ndim == 1:
                return self._factors[name][1][self._factors[name][0]] if name in self._factors else None
            if column.dimensions and column.index(axis) is not None:
                return column.index(axis)
        return None

    def _labelled(self, name: str) -> Dimension | None:
        pickers = [data.name for data in self._pickers.get(name, []) if data.base is None]
        labels, origin = self._own_labels(name), f"the labels of `{name}`"
        if labels is None and pickers:
            origin = f"the labels in `{pickers[0]}`"
            ordered = [found for picker in pickers if (found := self._raw[picker].categories) is not None]
            distinct = as_labels([label for picker in pickers for label in self._factors[picker][1]])
            labels = as_labels(
                [*(label for found in ordered for label in as_labels(found)), *distinct.sort_values()]
            ).unique()
        if labels is None:
            return None
        labels = as_labels(labels)
        if labels.has_duplicates or labels.empty:
            problem = "are empty" if labels.empty else f"have {labels[labels.duplicated()].tolist()[0]!r} twice"
            raise DataError(f"The labels of `{name}` {problem}.")
        if isinstance(size := self.declared.get(name), int) and size != len(labels):
            raise DataError(
                f"`dim {name}` is {size}, but {origin} number {len(labels)}. If the column holds positions, "
                f"declare it `in {name} from 1`."
            )
        return Dimension(Axis(len(labels), name), origin, labels, labels)

    def _sized(self, name: str) -> Dimension | None:
        if isinstance(size := self.declared.get(name), int):
            return Dimension(Axis(size, name), f"`dim {name}`")
        pickers = self._pickers.get(name, [])
        for column, axis in sorted(self._users(name), key=lambda user: user[0].index(user[1]) is None):
            if not (pickers and self.inputs.is_table):
                index = column.index(axis)
                coordinates = as_labels(index) if index is not None and index.is_unique else None
                return Dimension(
                    Axis(column.values.shape[axis], name), f"`{column.name}`", None, coordinates, column.lines
                )
        sizes = [int(self._raw[data.name].numbers().max()) + 1 - (data.base or 0) for data in pickers]
        return Dimension(Axis(max(*sizes, 1), name), f"the positions in `{pickers[0].name}`") if sizes else None

    # Arranging

    def _raw_positions(self, name: str) -> NDArray[Any]:
        data, column = self.model.data[name], self._raw[name]
        target = str(indexed_dimension(self.model, data))
        dimension = self.get(target)
        require_size((dimension.axis,))
        if dimension.labels is not None and data.base is None:
            codes, distinct = self._factors[name]
            positions = find_labels(dimension.labels, distinct)[codes]
            if (positions < 0).any():
                raise column.refuse(positions < 0, f"which is not among {dimension.origin}.")
            return np.asarray(positions)
        base, length, numbers = data.base or 0, dimension.axis.length, column.numbers().astype(np.float64)
        if (numbers != np.floor(numbers)).any():
            raise column.refuse(numbers != np.floor(numbers), "which is not a whole number, so it is no position.")
        if (outside := (numbers < base) | (numbers >= base + length)).any():
            raise column.refuse(
                outside,
                f"but `{target}` has {length} elements, which `from {base}` numbers {base} to {base + length - 1}. "
                f"If the column counts from {1 - base}, declare it `in {target} from {1 - base}`.",
            )
        return (numbers - base).astype(np.int32)

    def _arranged(self, column: Column) -> Column:
        for axis, item in enumerate(self.model.data[column.name].dimensions):
            length = column.values.shape[axis]
            if isinstance(item, Name):
                column = self._along(column, axis, item.name)
            elif isinstance(item, Number) and length != item.value:
                raise DataError(
                    f"`{column.name}` has {length} values on an axis that the model declares with {item.value:g}."
                )
        return column

    def _along(self, column: Column, axis: int, name: str) -> Column:
        dimension, length = self.get(name), column.values.shape[axis]
        index = column.index(axis) if dimension.labels is None or column.dimensions else column.labels(axis)
        is_given = dimension.labels is None or self._own_labels(name) is not None
        for data in self._pickers.get(name, []):
            picker = self._raw[data.name]
            is_own = (
                isinstance(data.dimensions[0], Name) and data.dimensions[0].name == name if data.dimensions else True
            )
            has_its_rows = axis == 0 and picker.values.shape == (length,) and _same_index(picker.index(0), index)
            if (
                has_its_rows
                and not is_own
                and (self.inputs.is_table or not is_given or length != dimension.axis.length)
            ):
                return self._from_repeats(column, name)
        if (
            index is not None
            and dimension.coordinates is not None
            and (index.is_unique or dimension.labels is not None)
        ):
            found = self._joined(column, as_labels(index), dimension, name)
            if found is not None:
                return column if np.array_equal(found, np.arange(length)) else column.select(found, axis)
        if not is_given:
            raise DataError(
                f"`{column.name}` is a bare array along `{name}`, whose order is only that of {dimension.origin}, "
                "sorted. "
                f"Give its labels in `coords` or with `dim {name} = [...]`, or pass it as a Series or a mapping "
                "by label."
            )
        if length != dimension.axis.length:
            raise DataError(
                f"`{column.name}` has {length:,} values along `{name}`, but {dimension.origin} gives it "
                f"{dimension.axis.length:,}."
            )
        return column

    def _joined(self, column: Column, index: pd.Index[Any], dimension: Dimension, name: str) -> NDArray[Any] | None:
        if index.has_duplicates:
            raise DataError(f"`{column.name}` has the label {index[index.duplicated()].tolist()[0]!r} twice.")
        assert dimension.coordinates is not None
        if index.equals(dimension.coordinates):
            return None
        found = find_labels(index, dimension.coordinates)
        if dimension.labels is None and len(index) != len(found):
            return None
        if (found < 0).any():
            label = dimension.coordinates[found < 0].tolist()[0]
            raise DataError(f"`{column.name}` has no value for the {name} {label!r}, which is in {dimension.origin}.")
        return found

    def _from_repeats(self, column: Column, name: str) -> Column:
        """One value for each group, from a column that repeats it on each of the group's rows."""
        pickers = [data.name for data in self._pickers[name]]
        if len(pickers) > 1:
            raise DataError(
                f"`{column.name}` has a value on each row, which could belong to `{pickers[0]}` or "
                f"`{pickers[1]}`. Pass it as a Series or a mapping by label."
            )
        column.require_present()
        groups, dimension = self._raw_positions(pickers[0]), self.get(name)
        present, first = np.unique(groups, return_index=True)
        if len(present) < dimension.axis.length:
            absent = np.setdiff1d(np.arange(dimension.axis.length), present)[0]
            label = absent if dimension.labels is None else dimension.labels.tolist()[absent]
            raise DataError(f"`{column.name}` has no value for the {name} {label!r}, which has no rows.")
        if (differs := column.values != column.values[first[groups]]).any():
            raise column.refuse(
                differs, f"unlike an earlier row of the same {name}. Data along `{name}` has one value for each."
            )
        return column.select(first, 0)


def _same_index(first: pd.Index[Any] | None, second: pd.Index[Any] | None) -> bool:
    return second is None or (first is not None and first.equals(second))


def require_size(shape: Shape) -> None:
    size = np.prod([float(axis.length) for axis in shape])
    if size > MAX_ELEMENTS:
        raise LimitError(f"An array of {size:,.0f} elements exceeds the limit of {MAX_ELEMENTS:,}.")
