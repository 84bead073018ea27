"""Holding data to what a model's text was made from, where that text has some of it built in."""

import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.models.data.dimensions import Dimensions
from filbert.models.syntax import Pin, suggestion


def checksum(values: NDArray[Any]) -> str:
    """It is the same for every type and layout of the same numbers."""
    numbers = np.add(values.ravel(), 0.0, dtype=np.float64)  # which turns −0 into 0
    return f"{zlib.crc32(numbers.data, zlib.crc32(str(values.shape).encode())):08x}"


def require_pinned(dimensions: Dimensions, supplied: Collection[str]) -> None:
    for pin in dimensions.model.pins:
        if change := _change(pin, dimensions, supplied):
            raise DataError(
                f"{change}, which line {pin.place.line} of the model pins. The text was made for that data, and "
                "would go on using it. Change the data in PyMC or Bambi, and import the model again."
            )


def _change(pin: Pin, dimensions: Dimensions, supplied: Collection[str]) -> str | None:
    name, model = pin.name, dimensions.model
    if pin.value is None:
        return (
            f"The data has `{name}`, but the model holds those values under another name, or in its text"
            if name in supplied
            else None
        )
    known, kind = (model.data, "data") if isinstance(pin.value, str) else (model.dimension_names, "a dimension")
    if name not in known:
        raise pin.place.error(f"`{name}` is not {kind} of the model.{suggestion(name, known)}")
    if isinstance(pin.value, str):
        is_same = name in dimensions.absent or checksum(dimensions.column(name).numbers(True)) == pin.value
        return None if is_same else f"`{name}` differs from its imported values"
    if (found := dimensions.find(name)) and found.axis.length != pin.value:
        return f"`{name}` has {found.axis.length:,} elements and not {pin.value:,.0f}"
    return None
