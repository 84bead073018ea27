"""Selecting with brackets: by position, slice, label, or a column of labels. Every index is checked here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.node import Axis, Node, Shape, index_data
from filbert.graph.structure import broadcast, move, positions_of, take
from filbert.models.data.column import as_labels
from filbert.models.data.joins import Dimension, find_labels
from filbert.models.shapes import common_shape, describe_shape, require_size
from filbert.models.syntax import suggestion

if TYPE_CHECKING:
    from filbert.models.data.dimensions import Dimensions


@dataclass(frozen=True)
class Picker:
    """A column that picks elements of a dimension. If it holds positions, an unnamed axis of that length will do."""

    name: str
    axis: Axis
    positions: Node
    holds_positions: bool = False


@dataclass(frozen=True)
class Labels:
    """Text from the model: one label, or a list of them."""

    values: str | tuple[str, ...]


type Selector = Picker | Labels | Node | slice | None


def select(source: Node, selectors: Sequence[Selector], dimensions: Dimensions) -> Node:
    count = sum(selector is not None for selector in selectors)
    if count > len(source.shape):
        raise ModelError(f"too many indexes for {describe_shape(source.shape)}.")
    axes = iter(source.shape)
    items: list[tuple[Axis | None, Node | slice | None]] = []
    for selector in (*selectors, *[slice(None)] * (len(source.shape) - count)):
        if selector is None:
            items.append((None, None))
        else:
            axis = next(axes)
            items.append((axis, selector if isinstance(selector, slice) else _positions(selector, axis, dimensions)))
    picks = [item for _, item in items if isinstance(item, Node)]
    shape = _result_shape(items, common_shape([pick.shape for pick in picks]), dimensions)
    require_size(shape)
    if all(item is None or item == slice(None) for _, item in items):
        return broadcast(source, shape, tuple(at for at, (axis, _) in enumerate(items) if axis))
    if len(items) == 1 and picks:
        return take(source, picks[0])
    key = [item.value if isinstance(item, Node) else item for _, item in items]
    flat = positions_of(source)
    arrays = [at for at, (_, item) in enumerate(items) if isinstance(item, Node) and item.shape]
    if len(arrays) == len(shape) == 1 and len(items) == len(picks):
        # `b[county, 0]` takes the column first, so that all gathers by `county` share one ordering of the rows.
        key[arrays[0]] = slice(None)
        return take(move(source, flat[tuple(key)], (source.shape[arrays[0]],)), picks[arrays[0]])
    # Slices and single positions never repeat an element.
    return (
        take(source, index_data(flat[tuple(key)], shape))
        if arrays or not shape
        else move(source, flat[tuple(key)], shape)
    )


def _result_shape(items: Sequence[tuple[Axis | None, Any]], picked: Shape, dimensions: Dimensions) -> Shape:
    """As in NumPy, the picked axes replace the indexes if those stand together, and otherwise come first."""
    places = [at for at, (_, item) in enumerate(items) if isinstance(item, Node)]
    shape: list[Axis] = []
    for axis, item in items:
        if axis is None:
            shape.append(dimensions.unnamed(1))
        elif isinstance(item, slice):
            length = len(range(axis.length)[item])
            if not length:
                raise ModelError(f"this slice selects none of {axis.length} elements.")
            shape.append(axis if item == slice(None) else dimensions.unnamed(length))
    at = places[0] if places and places[-1] - places[0] == len(places) - 1 else 0
    return (*shape[:at], *picked, *shape[at:])


def _positions(selector: Any, axis: Axis, dimensions: Dimensions) -> Node:
    dimension = dimensions.get(axis.name) if axis.name else Dimension(axis, "")
    labels = dimension.coordinates if isinstance(selector, Labels) else dimension.labels
    if isinstance(selector, Picker):
        fits = selector.holds_positions and not axis.name and axis.length == selector.axis.length
        if selector.axis is not axis and not fits:
            raise ModelError(
                f"`{selector.name}` picks from `{selector.axis.name}`, but this axis is {describe_shape((axis,))}."
            )
        return selector.positions
    if isinstance(selector, Labels):
        if labels is None:
            raise ModelError(
                f"the axis {describe_shape((axis,))} has no labels. Give them with `dim {axis.name or 'name'} = [...]`."
            )
        wanted = np.atleast_1d(selector.values).tolist()
        found = find_labels(labels, as_labels(wanted))
        for label in (label for label, at in zip(wanted, found, strict=True) if at < 0):
            raise ModelError(f"`{axis.name}` has no label {label!r}.{suggestion(label, map(str, labels[:1000]))}")
        return index_data(found, () if isinstance(selector.values, str) else (dimensions.unnamed(len(wanted)),))
    value = selector.value
    if value is None:
        raise ModelError("an index cannot depend on a parameter.")
    if labels is not None and labels.dtype.kind in "iuf":
        raise ModelError(
            f"`{axis.name}` has numbers as labels, so a number here is ambiguous. Put a label in quotes, as in "
            f'["{labels[0]}"].'
        )
    bad = (value != np.floor(value)) | (value < -axis.length) | (value >= axis.length)
    if bad.any():
        raise ModelError(
            f"{value[bad].flat[0]:g} is not a position among {axis.length} elements, which count from 0 to "
            f"{axis.length - 1}."
        )
    return index_data(value % axis.length, selector.shape)
