"""Giving each dimension its size and labels, and every column its order along them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.graph.node import Axis, Shape
from filbert.models.data.column import Column, as_labels
from filbert.models.data.inputs import Inputs
from filbert.models.data.joins import Dimension, by_group, by_index, by_position, find_labels
from filbert.models.model import Model
from filbert.models.shapes import require_size
from filbert.models.syntax import Data, Expression, Name, Number


def indexed_dimension(model: Model, data: Data) -> str | None:
    """The dimension whose elements a column picks."""
    return data.target or (data.name if data.name in model.dimension_names else None)


def label_columns(model: Model) -> list[str]:
    return [name for name, data in model.data.items() if indexed_dimension(model, data) and data.base is None]


class Dimensions:
    """A model's dimensions, and its columns in their order. `absent` has the error for each column that it lacks."""

    def __init__(
        self,
        model: Model,
        by_name: dict[str, Dimension],
        columns: dict[str, Column],
        absent: Mapping[str, DataError],
        unnamed_axes: dict[int, Axis] | None = None,
    ) -> None:
        self.model, self.by_name, self.absent, self._columns = model, by_name, absent, columns
        self.unnamed_axes = dict(unnamed_axes or {})
        self.blank: set[str] = set()  # outcomes that count as absent, but give the number of rows

    def unnamed(self, length: int) -> Axis:
        return self.unnamed_axes.setdefault(length, Axis(length, static=length <= 64))

    def shape(self, dimensions: Sequence[Expression]) -> Shape:
        shape = tuple(
            self.unnamed(int(item.value)) if isinstance(item, Number) else self.get(item).axis for item in dimensions
        )
        require_size(shape)
        return shape

    def find(self, name: str) -> Dimension | None:
        return self.by_name.get(name)

    def get(self, item: Expression | str) -> Dimension:
        name = item.name if isinstance(item, Name) else str(item)
        if (dimension := self.find(name)) is None:
            message = f"nothing gives the size of `{name}`. Declare data along it, or write `dim {name} = …`."
            if self.absent:
                message = f"nothing gives the size of `{name}`. Pass data along it, or its labels in `coords`."
            raise item.place.error(message) if isinstance(item, Expression) else DataError(message)
        return dimension

    def column(self, name: str) -> Column:
        """A column with one element for each of its dimensions' elements, in their order."""
        if name in self.absent:
            raise self.absent[name]
        return self._columns[name]

    def positions(self, name: str, may_miss: bool = False) -> NDArray[Any]:
        """The elements of its dimension that a column picks, arranged like `column`. An outcome `may_miss` some, which
        then have stand-ins.
        """
        column = self.column(name)
        if not may_miss:
            column.require_present()
        return self._positions(column)

    def _positions(self, column: Column) -> NDArray[Any]:
        return self._picks(column.filled())

    def _factor(self, column: Column) -> tuple[NDArray[Any], pd.Index[Any]]:
        return column.factorize()

    def _picks(self, column: Column) -> NDArray[Any]:
        data = self.model.data[column.name]
        target = str(indexed_dimension(self.model, data))
        dimension = self.get(target)
        require_size((dimension.axis,))
        if dimension.labels is not None and data.base is None:
            codes, distinct = self._factor(column)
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


class Joined(Dimensions):
    """Found from the columns as they came, on first use. `declared` gives dimensions their labels, or their size."""

    def __init__(self, model: Model, inputs: Inputs, declared: Mapping[str, Sequence[Any] | int]) -> None:
        super().__init__(model, {}, {}, inputs.absent)
        self.inputs, self.declared = inputs, declared
        self._raw = {name: self._shaped(model.data[name], column) for name, column in inputs.columns.items()}
        self._pickers: dict[str, list[Data]] = {}
        self._whole: dict[str, Column] = {}  # the pickers, with stand-ins for missing outcomes
        for name, column in self._raw.items():
            is_outcome = name in model.outcomes.values()
            if is_outcome and np.all(pd.isna(column.values)):
                self.blank.add(name)
                self.absent = {**self.absent, name: DataError(f"`{name}` is missing in every row.")}
            elif target := indexed_dimension(model, model.data[name]):
                self._whole[name] = column.filled() if is_outcome else column
                self._pickers.setdefault(target, []).append(model.data[name])
        self._factors = {name: self._whole[name].factorize() for name in label_columns(model) if name in self._whole}

    def find(self, name: str) -> Dimension | None:
        if name not in self.by_name and (dimension := self._labelled(name) or self._sized(name)):
            self.by_name[name] = dimension
        return super().find(name)

    def column(self, name: str) -> Column:
        if name not in self._columns and name in self._raw:
            self._columns[name] = self._arranged(self._raw[name])
        return super().column(name)

    def _positions(self, column: Column) -> NDArray[Any]:
        return self._arranged(replace(self._raw[column.name], values=self._raw_positions(column.name))).values

    def _factor(self, column: Column) -> tuple[NDArray[Any], pd.Index[Any]]:
        return self._factors[column.name]

    # Sizes and labels

    def _shaped(self, data: Data, column: Column) -> Column:
        names = data.dimensions
        if not column.values.size:
            raise DataError(f"`{data.name}` has no rows.")
        if (
            not names
            and column.values.ndim == 1
            and (self.inputs.origins[data.name].is_table or column.values.size == 1)
        ):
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
        axes = (
            (data.name, at, item)
            for data in map(self.model.data.__getitem__, self._raw)
            for at, item in enumerate(data.dimensions)
        )
        return [(self._raw[column], at) for column, at, item in axes if isinstance(item, Name) and item.name == name]

    def _own_labels(self, name: str) -> Any:
        """Labels that were given for a dimension, where others come from the columns that pick from it."""
        if not isinstance(declared := self.declared.get(name, 0), int):
            return declared
        for column, axis in sorted(self._users(name), key=lambda user: user[0].name != name):
            if column.name == name and column.values.ndim == 1:
                return self._factors[name][1][self._factors[name][0]] if name in self._factors else None
            if column.dimensions[axis : axis + 1] == (name,) and column.index(axis) is not None:
                return column.index(axis)
        return None

    def _labelled(self, name: str) -> Dimension | None:
        pickers = [data.name for data in self._pickers.get(name, []) if data.base is None]
        labels, origin = self._own_labels(name), f"the labels of `{name}`"
        is_given = labels is not None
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
        return Dimension(Axis(len(labels), name), origin, labels, labels, has_given_order=is_given)

    def _sized(self, name: str) -> Dimension | None:
        pickers, size = self._pickers.get(name, []), self.declared.get(name)
        # In a picker's own table, data along the dimension repeats on each row, and so does not give its size.
        users = [
            user
            for user in self._users(name)
            if not any(self.inputs.share_table(user[0].name, data.name) for data in pickers)
        ]
        users.sort(
            key=lambda user: (bool(pickers) and not user[0].is_labelled(user[1]), user[0].index(user[1]) is None)
        )
        if isinstance(size, int):
            origin = f"`dim {name}`"
        elif users:
            size, origin = users[0][0].values.shape[users[0][1]], f"`{users[0][0].name}`"
        elif pickers:
            size = max(1, *(int(self._whole[data.name].numbers().max()) + 1 - (data.base or 0) for data in pickers))
            origin = f"the positions in `{pickers[0].name}`"
        else:
            return None
        column, axis = next((user for user in users if user[0].values.shape[user[1]] == size), (None, 0))
        index = None if column is None or (own := column.index(axis)) is None else as_labels(own)
        if pickers and column is not None and index is not None and column.is_labelled(axis):
            # An index of numbers says which position each value has.
            positions = pd.RangeIndex(pickers[0].base or 0, size + (pickers[0].base or 0))
            index = positions if index.astype(str).str.fullmatch("-?[0-9]+").all() else index
        return Dimension(Axis(size, name), origin, None, index, column.lines if column else None)

    # Arranging

    def _raw_positions(self, name: str) -> NDArray[Any]:
        return self._picks(self._whole[name])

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
        dimension = self.get(name)
        # A column along the dimension itself, such as `parent[node] in node`, has no rows to repeat values on.
        own = {user.name for user, _ in self._users(name)}
        pickers = [self._raw[data.name] for data in self._pickers.get(name, []) if data.name not in own]
        source = self.inputs.origins[column.name]
        is_beside_labels = name in own and self.inputs.share_table(name, column.name)
        if pickers and axis == 0 and not is_beside_labels:
            beside = [picker for picker in pickers if self.inputs.origins[picker.name] is source]
            return by_group(column, dimension, beside, source.is_table, self._raw_positions)
        is_aligned = column.is_labelled(axis) and not is_beside_labels
        if dimension.labels is None or (is_aligned and column.name != name):
            return by_index(column, axis, dimension)
        return by_position(column, axis, dimension)
