"""Labelling a table's rows by its key, the column that says which element of a dimension each row is.

A keyed column is then joined like a Series, so that the order of its rows does not matter.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.models.data.column import Column, as_labels
from filbert.models.data.request import Request
from filbert.models.data.source import Source


def key_name(source: Source, dimension: str) -> str | None:
    """A key is named like its dimension, or like a column that picks from that."""
    found = [
        name
        for name in (dimension, *source.request.pickers(dimension))
        if name in source.columns and source.columns[name].values.ndim == 1
    ]
    return found[0] if found else None


def with_keys(columns: Mapping[str, Column], origins: Mapping[str, Source], request: Request) -> dict[str, Column]:
    keyed = {name: column.transposed(request.axes(name)) for name, column in columns.items()}
    for dimension in request.dimensions:
        # `Dimensions` refuses a column with the wrong number of axes.
        along = [name for name in request.along(dimension) if keyed[name].values.ndim == len(request.axes(name))]
        for source in dict.fromkeys(origins[name] for name in along):
            names = [name for name in along if origins[name] is source]
            if (key := _key(source, dimension, origins, keyed[names[0]])) is None:
                continue
            for name in names:
                for axis in (at for at, item in enumerate(request.axes(name)) if item == dimension):
                    keyed[name] = _keyed(keyed[name], axis, key, source)
        if not request.pickers(dimension) and dimension not in (*request.listed, *request.data):
            _require_one_order([keyed[name] for name in along], dimension, origins, request)
    return keyed


def _key(source: Source, dimension: str, origins: Mapping[str, Source], column: Column) -> Column | None:
    """The key that a source's data along a dimension is joined by, if it needs one."""
    request = source.request
    pickers = request.pickers(dimension)
    if any(origins.get(name) is source for name in (dimension, *pickers)):
        return None  # its values stand beside the model's own column of labels
    if source.is_table and all(request.axes(name)[0] != dimension for name in request.along(dimension)):
        return None
    name = key_name(source, dimension)
    others = [origins[item] for item in (*request.along(dimension), *pickers) if origins[item] is not source]
    if not pickers and not any(other.is_table or key_name(other, dimension) for other in others):
        # Nothing is joined, but rows that name the listed labels must not be read in another order.
        return _read_key(source, name, dimension) if name and source.is_table and _names_labels(source, name) else None
    if name is not None:
        return _read_key(source, name, dimension)
    if source.is_table and request.axes(column.name)[0] == dimension and not _has_meant_index(column):
        raise DataError(
            f"`{column.name}` is in {source.title}, which has no column `{dimension}` to join it to "
            f"{others[0].title} by. Add one, or put the data along `{dimension}` in one table."
        )
    return None


def _names_labels(source: Source, name: str) -> bool:
    listed = source.request.labels_of(name)
    return bool(listed) and bool(as_labels(source.columns[name].values).astype(str).isin(listed).any())


def _has_meant_index(column: Column) -> bool:
    """Unnamed numbers are what sorting or filtering leaves of the index that pandas gives by default."""
    index = column.index(0)
    return index is not None and (index.name is not None or index.dtype.kind not in "iu")


def _read_key(source: Source, name: str, dimension: str) -> Column:
    request = source.request
    try:
        key = source.column(name)
        _, labels = key.factorize()
    except DataError as error:
        raise DataError(f"In {source.title}, {error}") from None
    counted = [item for item in request.pickers(dimension) if request.data[item].base is not None]
    if counted and dimension not in request.listed and not labels.astype(str).str.fullmatch("-?[0-9]+").all():
        raise DataError(
            f"`{counted[0]}` holds positions in `{dimension}`, but `{name}` in {source.title} holds labels. Give it "
            f"positions too, or give the order of the labels with `dim {dimension}` or `coords`."
        )
    return key


def _keyed(column: Column, axis: int, key: Column, source: Source) -> Column:
    """The column with one element for each label of the key along an axis, and those labels as its index."""
    own, beside = column.index(axis), key.index(0)
    if (source.is_table and axis) or (own is not None and key.dimensions == (key.name,)):
        return column
    if own is not None and (column.is_labelled(axis) if beside is None else not own.equals(beside)):
        return column  # it has labels of its own
    if column.values.shape[axis] != len(key.values):
        raise DataError(
            f"In {source.title}, `{column.name}` has {column.values.shape[axis]:,} values, but `{key.name}` has "
            f"{len(key.values):,} labels for them."
        )
    codes, labels = key.factorize()
    first = np.unique(codes, return_index=True)[1]
    if len(first) < len(codes):
        _require_repeats_agree(column, column.values.take(first[codes], axis), key, source)
    indexes = [column.index(at) for at in range(column.values.ndim)]
    indexes[axis] = labels.rename(key.name)
    return replace(column.select(first, axis), indexes=tuple(indexes), dimensions=())


def _require_repeats_agree(column: Column, firsts: NDArray[Any], key: Column, source: Source) -> None:
    request = source.request
    if not any(request.pickers(axis) for axis in request.axes(column.name)):
        repeated = pd.Series(key.factorize()[0]).duplicated().to_numpy()
        raise key.refuse(repeated, f"as in an earlier row of {source.title}, so its rows cannot be joined by it.")
    own, expected = (np.where(pd.isna(values), None, values) for values in (column.values, firsts))  # type: ignore[call-overload]
    if (differs := own != expected).any():
        raise column.refuse(differs, f"unlike an earlier row of {source.title} with the same `{key.name}`.")


def _require_one_order(columns: list[Column], dimension: str, origins: Mapping[str, Source], request: Request) -> None:
    """A bare array has no place beside sources that order their rows in different ways."""
    indexes = {column.name: column.index(request.axes(column.name).index(dimension)) for column in columns}
    labelled = {name: index for name, index in indexes.items() if index is not None}
    bare = [name for name in indexes if name not in labelled]
    for name, index in labelled.items() if bare else ():
        first = next(iter(labelled))
        if origins[name] is not origins[first] and not index.equals(labelled[first]):
            raise DataError(
                f"`{bare[0]}` has no labels along `{dimension}`, and {origins[first].title} and "
                f"{origins[name].title} order it differently. Give it a column `{dimension}`, or an index."
            )
