"""Parameter values by name, as the vector that kernels take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import SettingsError
from filbert.graph.node import values_at
from filbert.models.binding import BoundModel
from filbert.models.data.column import Column, as_labels
from filbert.models.data.dimensions import find_labels
from filbert.models.syntax import suggestion


def pack(bound: BoundModel, values: Mapping[str, Any]) -> NDArray[np.float64]:
    """The input vector, with NaN for parameters that have no value. A value broadcasts, or is joined by label."""
    vector = np.full(bound.dimension, np.nan)
    for name, value in values.items():
        if name not in bound.parameters:
            raise SettingsError(f"`{name}` is not a parameter of the model.{suggestion(str(name), bound.parameters)}")
        parameter, column = bound.parameters[name], Column.of(name, value)
        numbers = column.numbers()
        for at, axis in enumerate(parameter.input.shape[: numbers.ndim]):
            labels = bound.dimensions.get(axis.name).labels if axis.name else None
            if labels is not None and (index := column.labels(at)) is not None:
                found = find_labels(as_labels(index), labels) if index.is_unique else np.full(1, -1)
                if (found < 0).any():
                    raise SettingsError(f"`{name}` needs one value for each label of `{axis.name}`.")
                numbers = numbers.take(found, at)
        try:
            vector[parameter.offset :][: parameter.input.size] = np.broadcast_to(
                numbers, parameter.input.lengths
            ).ravel()
        except ValueError:
            raise SettingsError(
                f"`{name}` has the shape {parameter.input.lengths}, but its value has {numbers.shape}."
            ) from None
    return vector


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
