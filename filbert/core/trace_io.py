"""Traces as netCDF and as strict JSON."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import TraceError
from filbert.core.files import replacing

if TYPE_CHECKING:
    import xarray as xr

type TraceSource = str | os.PathLike[str] | bytes | Mapping[str, Any]

HDF5_SIGNATURE = b"\x89HDF"
SPELLINGS: dict[str, Any] = {"NaN": np.isnan, "Infinity": np.isposinf, "-Infinity": np.isneginf}


def strict_values(array: NDArray[Any]) -> Any:
    """Nested lists for JSON, in which what is not finite is text."""
    if array.dtype.kind == "M":
        return np.datetime_as_string(array).tolist()
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    items = array.astype(object)
    for spelling, test in SPELLINGS.items():
        items[test(array)] = spelling
    return items.tolist()


def _variable_to_json(variable: Any) -> dict[str, Any]:
    values = variable.to_numpy()
    dtype = "str" if values.dtype.kind in "OUT" else str(values.dtype)
    return {
        "dims": list(variable.dims),
        "attrs": {},
        "data": strict_values(values),
        "dtype": dtype,
        "shape": list(values.shape),
    }


def _group_to_json(group: xr.Dataset) -> dict[str, Any]:
    return {
        "coords": {name: _variable_to_json(group.variables[name]) for name in group.coords},
        "attrs": {name: strict_values(np.asarray(value)) for name, value in group.attrs.items()},
        "dims": dict(group.sizes),
        "data_vars": {name: _variable_to_json(group.variables[name]) for name in group.data_vars},
    }


def to_json(trace: xr.DataTree) -> bytes:
    groups = {name: _group_to_json(group.to_dataset()) for name, group in trace.children.items()}
    return json.dumps(groups, allow_nan=False, separators=(",", ":")).encode()


def to_netcdf(trace: xr.DataTree) -> bytes:
    return bytes(trace.to_netcdf(engine="h5netcdf"))


def write_trace(trace: xr.DataTree, path: Path) -> None:
    """Write JSON if the name ends in `.json`, and otherwise netCDF. An older file stays until the new one is whole."""
    try:
        with replacing(path) as draft:
            if path.suffix.lower() == ".json":
                draft.write_bytes(to_json(trace))
            else:
                trace.to_netcdf(draft, engine="h5netcdf")
    except OSError as error:
        raise TraceError(f"The trace cannot be written to {path}: {error.strerror or error}.") from None


def read_trace(source: TraceSource) -> xr.DataTree:
    """A trace from a netCDF or JSON file, from the bytes of either, or from JSON that is already parsed."""
    import xarray as xr

    try:
        if isinstance(source, Mapping):
            return _from_json(source)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            is_netcdf = file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE
            file.seek(0)
            if not is_netcdf:
                return _from_json(json.load(file))
            with xr.open_datatree(file, engine="h5netcdf") as trace:
                return trace.load()
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise TraceError(f"This cannot be read as a trace in netCDF or JSON: {error!s:.200}") from None


def _from_json(groups: Mapping[str, Any]) -> xr.DataTree:
    import xarray as xr

    def variables(items: Mapping[str, Any]) -> dict[str, Any]:
        # NumPy reads the spellings of NaN and the infinities itself.
        return {name: (item["dims"], np.array(item["data"], item["dtype"])) for name, item in items.items()}

    datasets = {
        name: xr.Dataset(variables(group["data_vars"]), variables(group["coords"]), group["attrs"])
        for name, group in groups.items()
    }
    trace = xr.DataTree.from_dict(datasets)
    trace.attrs = dict(datasets["posterior"].attrs)
    return trace
