"""Putting a column's values in the order of a dimension's elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.graph.node import Axis
from filbert.models.data.column import Column, as_labels


@dataclass(frozen=True)
class Dimension:
    axis: Axis
    origin: str  # words for what gave it its size
    labels: pd.Index[Any] | None = None  # which select elements
    index: pd.Index[Any] | None = None  # by which data is aligned: the labels, or else an index that came with data
    lines: NDArray[Any] | None = None  # of each element, in its file
    has_given_order: bool = True  # where otherwise it is that of the sorted labels

    @property
    def coordinates(self) -> pd.Index[Any] | None:
        return self.index if self.index is not None and self.index.is_unique else None


def find_labels(labels: pd.Index[Any], wanted: pd.Index[Any]) -> NDArray[Any]:
    """Positions in `labels`, or -1. Labels of different types match by their text."""
    kinds = {"i" if index.dtype.kind in "uf" else index.dtype.kind for index in (labels, wanted)}
    return np.asarray(
        labels.get_indexer(wanted) if len(kinds) == 1 else labels.astype(str).get_indexer(wanted.astype(str))
    )


def by_index(column: Column, axis: int, dimension: Dimension) -> Column:
    """Align an axis by the index that came with it. Where either has none, the order stands."""
    own, name, length = column.index(axis), dimension.axis.name, column.values.shape[axis]
    if dimension.labels is None and length != dimension.axis.length:
        own = None
    if own is None or dimension.index is None or (index := as_labels(own)).equals(dimension.index):
        if length != dimension.axis.length:
            raise DataError(
                f"`{column.name}` has {length:,} values along `{name}`, but {dimension.origin} gives it "
                f"{dimension.axis.length:,}."
            )
        return column
    if index.has_duplicates:
        raise DataError(
            f"`{column.name}` cannot be aligned along `{name}`: its index has "
            f"{index[index.duplicated()].tolist()[0]!r} twice."
        )
    found = find_labels(index, dimension.index)
    if (found < 0).any():
        label = dimension.index[found < 0].tolist()[0]
        raise DataError(f"`{column.name}` has no value for the {name} {label!r}, which is in {dimension.origin}.")
    return column.select(found, axis)


def by_group(
    column: Column,
    dimension: Dimension,
    pickers: Sequence[Column],
    is_table: bool,
    groups_of: Callable[[str], NDArray[Any]],
) -> Column:
    """Align the first axis of data along a dimension that `pickers` pick from, each with a value for every row.

    The data may have one value for each group, or repeat it on each of the group's rows.
    """
    name, length, index = dimension.axis.name, len(column.values), column.index(0)
    beside = [picker for picker in pickers if picker.values.shape == (length,)]
    if beside and (is_table or (index is not None and any(index.equals(picker.index(0)) for picker in beside))):
        return _from_repeats(column, dimension, beside, groups_of)
    if column.is_labelled(0):
        return by_index(column, 0, dimension)
    is_per_group = length == dimension.axis.length
    # The index that pandas gives by default may or may not be meant, where the labels happen to be 0, 1, 2, …
    if (
        index is not None
        and is_per_group
        and dimension.index is not None
        and (find_labels(index, dimension.index) >= 0).all()
    ):
        if not beside and (dimension.labels is None or not dimension.has_given_order or index.equals(dimension.index)):
            return by_index(column, 0, dimension)
        raise DataError(
            f"`{column.name}` has the index 0, 1, 2, …, which could be labels of `{name}` or only positions. Pass "
            "it as a mapping by label."
        )
    if beside and not (is_per_group and dimension.has_given_order):
        return _from_repeats(column, dimension, beside, groups_of)
    return by_position(column, 0, dimension)


def by_position(column: Column, axis: int, dimension: Dimension) -> Column:
    if not dimension.has_given_order:
        raise DataError(
            f"`{column.name}` is a bare array along `{dimension.axis.name}`, whose order is only that of "
            f"{dimension.origin}, sorted. Give its labels in `coords` or with `dim`, or pass it as a Series or a "
            "mapping by label."
        )
    return by_index(column.without_index(axis), axis, dimension)


def _from_repeats(
    column: Column, dimension: Dimension, pickers: Sequence[Column], groups_of: Callable[[str], NDArray[Any]]
) -> Column:
    name = dimension.axis.name
    if len(pickers) > 1:
        raise DataError(
            f"`{column.name}` has a value on each row, which could belong to `{pickers[0].name}` or "
            f"`{pickers[1].name}`. Pass it as a Series or a mapping by label."
        )
    column.require_present()
    groups = groups_of(pickers[0].name)
    present, first = np.unique(groups, return_index=True)
    if len(present) < dimension.axis.length:
        absent = np.setdiff1d(np.arange(dimension.axis.length), present)[0]
        label = absent if dimension.index is None else dimension.index.tolist()[absent]
        raise DataError(f"`{column.name}` has no value for the {name} {label!r}, which has no rows.")
    if (differs := column.values != column.values[first[groups]]).any():
        raise column.refuse(
            differs, f"unlike an earlier row of the same {name}. Data along `{name}` has one value for each."
        )
    return column.select(first, 0)
