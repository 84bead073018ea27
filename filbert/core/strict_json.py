"""Results as strict JSON, in pieces of bounded size. What is not finite is "NaN", "Infinity" or "-Infinity"."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pydantic_core
import xarray as xr
from numpy.typing import NDArray

BLOCK = 100_000  # elements


def json_parts(value: Any) -> Iterator[bytes]:
    """A tree is an object of its groups, each as in `Dataset.to_dict`. A table with a default index is a list of
    rows, and any other is an object of rows by label.
    """
    match value:
        case xr.DataTree():
            yield from json_parts({name: group.to_dataset() for name, group in value.children.items()})
        case xr.Dataset():
            coords, variables = value.coords.variables, value.data_vars.variables
            yield from json_parts({"coords": coords, "attrs": value.attrs, "dims": value.sizes, "data_vars": variables})
        case xr.Variable():
            values = value.to_numpy()
            dtype = "str" if values.dtype.kind in "OUT" else str(values.dtype)
            yield from json_parts(
                {"dims": value.dims, "attrs": value.attrs, "data": values, "dtype": dtype, "shape": values.shape}
            )
        case pd.DataFrame():
            is_labelled = not isinstance(value.index, pd.RangeIndex)
            yield _dumps(value.to_dict("index") if is_labelled else value.to_dict("records"))
        case Mapping():
            yield b"{"
            for at, (name, item) in enumerate(value.items()):
                yield b"," * bool(at) + _dumps(str(name)) + b":"
                yield from json_parts(item)
            yield b"}"
        case np.ndarray() | np.generic():
            yield from _array_parts(np.asarray(value))
        case _:
            yield _dumps(value)


def _array_parts(array: NDArray[Any]) -> Iterator[bytes]:
    if array.size <= BLOCK:
        yield _dumps((np.datetime_as_string(array) if array.dtype.kind == "M" else array).tolist())
        return
    rows = BLOCK * len(array) // array.size
    for start in range(0, len(array), rows or 1):
        yield b"," if start else b"["
        if rows:
            yield next(_array_parts(array[start : start + rows]))[1:-1]
        else:
            yield from _array_parts(array[start])
    yield b"]"


def _dumps(value: Any) -> bytes:
    return pydantic_core.to_json(value, inf_nan_mode="strings", fallback=str)
