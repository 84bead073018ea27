"""New data for a fitted model: which dimensions it replaces, which gain labels, and what it leaves as it was."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.graph.node import Axis
from filbert.models.data.column import Column, as_labels
from filbert.models.data.dimensions import Dimensions, indexed_dimension
from filbert.models.data.joins import Dimension, find_labels
from filbert.models.data.request import axes_of
from filbert.models.data.spelling import gist_of
from filbert.models.model import Model

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)")


@dataclass(frozen=True)
class Change:
    """What became of a fitted axis."""

    dimension: Dimension
    origins: NDArray[Any]  # each element's position in the fitted dimension, or -1 if it is unseen
    is_replaced: bool  # by new rows, where otherwise unseen labels follow the fitted ones

    @property
    def axis(self) -> Axis:
        return self.dimension.axis

    @property
    def unseen(self) -> list[Any]:
        positions, labels = np.flatnonzero(self.origins < 0), self.dimension.index
        return list((positions if labels is None else labels[positions]).tolist())


def parameter_dimensions(model: Model) -> set[str]:
    return {axis for parameter in model.parameters.values() for axis in axes_of(parameter) if axis}


def picked_dimensions(model: Model) -> set[str]:
    """Those whose elements a column along another dimension picks."""
    targets = ((indexed_dimension(model, data), data) for data in model.data.values())
    return {target for target, data in targets if target and target not in axes_of(data)}


def kept_coordinates(fitted: Dimensions, rows: Collection[str]) -> dict[str, Any]:
    """The labels or the size of each dimension that new data must match, such as the columns of a matrix."""
    picked, kept = picked_dimensions(fitted.model), dict[str, Any]()
    for name, item in fitted.by_name.items():
        has_text = item.index is not None and item.index.dtype.kind == "O"
        # Positions count through the labels, so there their order must stay.
        if (item.labels is None and has_text) if name in picked else name not in rows:
            kept[name] = item.axis.length if item.index is None else list(item.index)
    return kept


def extended(
    fitted: Dimensions, new: Dimensions, rows: Collection[str], listed: Collection[str]
) -> tuple[Dimensions, dict[Axis, Change]]:
    """The dimensions and columns to predict with, and the changes by fitted axis. Other axes are the fitted ones.

    The labels of the `listed` dimensions are meant as they are spelt.
    """
    model, picked = fitted.model, picked_dimensions(fitted.model)
    own = parameter_dimensions(model)
    by_name, changes, places = dict(fitted.by_name), {}, {}
    for name, old in fitted.by_name.items():
        if (given := new.find(name)) is None:
            continue
        if name in picked:
            places[name], change = _grown(old, given)
        elif name not in rows:
            if given.axis.length != old.axis.length:
                raise DataError(
                    f"The model was fitted with {old.axis.length:,} elements of `{name}`, so it needs as many."
                )
            change = None
        else:
            change = _replaced(old, given, _has_same_columns(fitted, new, name))
        if change:
            if name in picked | own and name not in listed:
                _require_distinct(old, change)
            by_name[name], changes[old.axis] = change.dimension, change
        elif name in rows and name not in picked:
            by_name[name] = replace(given, axis=old.axis)
    replaced = {str(change.axis.name) for change in changes.values() if change.is_replaced}
    # Even where the new rows repeat the fitted ones, a column that they lack may be a misspelt one.
    given_rows = {axis for name, data in model.data.items() if name not in new.absent for axis in axes_of(data)[:1]}
    renewed, columns, absent = replaced | (given_rows & set(rows)) - picked, {}, {}
    for name, data in model.data.items():
        axes = axes_of(data)
        if name in new.absent and renewed.intersection(axes):
            absent[name] = new.absent[name]
        elif name in new.absent and (grown := [item for item in changes.values() if item.axis.name in axes]):
            unseen = f"the unseen {grown[0].axis.name} {grown[0].unseen[0]!r}"
            absent[name] = DataError(f"The new data has no `{name}`, and the fit has none for {unseen}.")
        elif name not in new.absent and not places.keys() & axes:
            columns[name] = new.column(name)
        else:
            old_column = None if replaced.intersection(axes) else fitted.column(name)
            new_column = None if name in new.absent else new.column(name)
            columns[name] = _merged(old_column, new_column, axes, places, by_name)
    return Dimensions(model, by_name, columns, absent, fitted.unnamed_axes), changes


def _require_distinct(old: Dimension, change: Change) -> None:
    """An unseen label must be more than another spelling of a fitted one."""
    if old.index is None or change.dimension.index is None or not (unseen := change.unseen):
        return
    fitted, name = dict(zip(_gists(old.index), old.index.tolist(), strict=True)), old.axis.name
    for label, gist in zip(unseen, _gists(unseen), strict=True):
        if gist in fitted:
            raise DataError(
                f"The new data has the {name} {label!r}, and the fit has {fitted[gist]!r}. Spell them alike, or if "
                "they do differ, list the new data's labels in `coords`."
            )


def _gists(labels: Iterable[Any]) -> list[str | Decimal]:
    texts = gist_of(pd.Series(list(map(str, labels)), dtype=str))
    return [Decimal(text) if NUMBER.fullmatch(text) else text for text in texts]


def _grown(old: Dimension, given: Dimension) -> tuple[NDArray[Any], Change | None]:
    """Where each of the given elements goes, and the change, if some are unseen."""
    length, labels = old.axis.length, None
    if old.labels is None or given.index is None:
        places = np.arange(given.axis.length)
    else:
        places = find_labels(old.labels, given.index)
        labels = as_labels([*old.labels, *given.index[places < 0]])
        places[places < 0] = np.arange(length, len(labels))
    if (total := int(places.max()) + 1) <= length:
        return places, None
    if labels is None and old.labels is not None:
        raise DataError(f"{given.origin} has more values along `{old.axis.name}` than the fit. Pass them by label.")
    dimension = Dimension(Axis(total, old.axis.name), given.origin, labels, given.index if labels is None else labels)
    return places, Change(dimension, np.where(np.arange(total) < length, np.arange(total), -1), is_replaced=False)


def _replaced(old: Dimension, given: Dimension, has_same_columns: bool) -> Change | None:
    """Rows are known by their labels. Rows that have none are new, unless they repeat the fitted data."""
    index = given.coordinates
    # Unnamed numbers are what sorting or filtering leaves of the index that pandas gives by default.
    if index is not None and (given.labels is not None or index.name is not None or index.dtype.kind not in "iu"):
        origins = find_labels(pd.RangeIndex(old.axis.length) if old.index is None else old.index, index)
        if has_same_columns and np.array_equal(origins, np.arange(old.axis.length)):
            return None
        return Change(given, origins, is_replaced=True)
    if has_same_columns and given.axis.length == old.axis.length:
        return None
    return Change(given, np.full(given.axis.length, -1), is_replaced=True)


def _has_same_columns(fitted: Dimensions, new: Dimensions, dimension: str) -> bool:
    along = [name for name, data in fitted.model.data.items() if dimension in axes_of(data) and name not in new.absent]
    pairs = ((fitted.column(name).values, new.column(name).values) for name in along)
    return all(
        old.shape == given.shape and np.all((old == given) | (pd.isna(old) & pd.isna(given))) for old, given in pairs
    )


def _merged(
    old: Column | None,
    new: Column | None,
    axes: list[str],
    places: Mapping[str, NDArray[Any]],
    by_name: Mapping[str, Dimension],
) -> Column:
    """The new values over the fitted ones. An element that has neither is missing."""
    either = new or old
    assert either is not None
    sizes = zip(axes, either.values.shape, strict=True)
    shape = tuple(by_name[axis].axis.length if axis else length for axis, length in sizes)
    if old is not None and new is None and shape == old.values.shape:
        return old
    values = np.full(shape, None, object)
    if old is not None:
        values[tuple(map(slice, old.values.shape))] = old.values
    if new is not None:
        sizes = zip(axes, new.values.shape, strict=True)
        values[np.ix_(*(places.get(axis, np.arange(length)) for axis, length in sizes))] = new.values
    return Column(either.name, values)
