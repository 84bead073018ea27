"""Parameter values by name, as the vector that kernels take."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import SettingsError
from filbert.graph.node import values_at
from filbert.models.binding import BoundModel
from filbert.models.data.column import Column
from filbert.models.data.joins import by_index
from filbert.models.starts import declared_starts
from filbert.models.syntax import suggestion


def pack(bound: BoundModel, values: Mapping[str, Any]) -> NDArray[np.float64]:
    """The input vector, with NaN for parameters that have no value. A value broadcasts, or is joined by label."""
    vector = np.full(bound.dimension, np.nan)
    for name, numbers in _aligned(bound, values):
        node = bound.parameters[name].input
        try:
            vector[bound.parameters[name].offset :][: node.size] = np.broadcast_to(numbers, node.lengths).ravel()
        except ValueError:
            raise SettingsError(f"`{name}` has the shape {node.lengths}, but its value has {numbers.shape}.") from None
    return vector


def pack_many(bound: BoundModel, values: Mapping[str, Any]) -> NDArray[np.float64]:
    """Input vectors along the last axis. Axes before a parameter's own are for the points, and broadcast."""
    arrays, leading = dict(_aligned(bound, values)), {}
    for name, parameter in bound.parameters.items():
        if name not in arrays:
            raise SettingsError(f"Every parameter needs a value, and there is none for `{name}`.")
        shape, own = arrays[name].shape, parameter.input.lengths
        leading[name] = shape[: max(len(shape) - len(own), 0)]
        if shape != leading[name] + own:
            raise SettingsError(f"The value of `{name}` has the shape {shape}, which must end in {own}.")
    try:
        points = np.broadcast_shapes(*leading.values())
    except ValueError:
        raise SettingsError(f"The values differ in their numbers of points: {leading}.") from None
    vectors = np.empty((*points, bound.dimension))
    for name, parameter in bound.parameters.items():
        size = parameter.input.size
        vectors[..., parameter.offset :][..., :size] = arrays[name].reshape(*leading[name], size)
    return vectors


def _aligned(bound: BoundModel, values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    if not isinstance(values, Mapping):
        raise SettingsError(f"Values are a mapping from the names of parameters, not {type(values).__name__}.")
    for name, value in values.items():
        if name not in bound.parameters:
            raise SettingsError(f"`{name}` is not a parameter of the model.{suggestion(str(name), bound.parameters)}")
        shape, column = bound.parameters[name].input.shape, Column.of(name, value)
        leading = [f" {at}" for at in range(column.values.ndim - len(shape))]  # which no axis is named
        column = column.transposed([*leading, *(axis.name or "" for axis in shape)])
        for at, axis in zip(range(column.values.ndim)[::-1], shape[::-1], strict=False):
            if axis.name and column.is_labelled(at):
                column = by_index(column, at, bound.dimensions.get(axis.name))
        yield name, column.numbers()


def unconstrained(bound: BoundModel, values: Mapping[str, Any]) -> NDArray[np.float64]:
    """Values within their bounds as a position on the real line, with NaN for parameters that have none."""
    if not values:
        return pack(bound, {})
    twin = BoundModel(bound.model, bound.dimensions, constrained=True)
    free = values_at([parameter.free for parameter in twin.parameters.values()], pack(twin, values))
    for name, value in zip(twin.parameters, free, strict=True):
        if name in values and not np.isfinite(value).all():
            raise SettingsError(
                f"The value of `{name}` must lie strictly within its bounds, and any parameter in those needs a "
                "value too."
            )
    return np.concatenate([value.ravel() for value in free])


def initial_positions(bound: BoundModel, init: Mapping[str, Any] | list[dict[str, Any]]) -> NDArray[np.float64]:
    """A row for each chain, or one for all."""
    declared, given = declared_starts(bound), init if isinstance(init, list) else [init]
    return np.stack([unconstrained(bound, {**declared, **values}) for values in given])
