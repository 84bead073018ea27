"""Traces as netCDF, strict JSON, Zarr and bundles."""

from __future__ import annotations

import io
import json
import os
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from filbert.core.errors import DataError, TraceError
from filbert.core.files import replacing, write_archive

if TYPE_CHECKING:
    import xarray as xr

type TraceSource = str | os.PathLike[str] | bytes | Mapping[str, Any]

HDF5_SIGNATURE, ZIP_SIGNATURE = b"\x89HDF", b"PK\x03\x04"
SUFFIXES = {"netcdf": ".nc", "json": ".json", "zarr": ".zip", "bundle": ".bundle"}
OTHER_SUFFIXES = ".csv", ".tsv", ".txt", ".parquet", ".pq", ".npz", ".npy", ".xlsx", ".html", ".pkl", ".rds"
NEEDS_TRACE = (
    "This needs a trace with a `posterior` group, as `filbert.sample` gives, or `filbert.read_trace` from a file."
)


def _write_netcdf(trace: xr.DataTree, path: Path) -> None:
    trace.to_netcdf(path, engine="h5netcdf")


def _write_json(value: Any, path: Path) -> None:
    from filbert.core.strict_json import json_parts

    with path.open("wb") as file:
        file.writelines(json_parts(value))


def _write_bundle(value: Any, path: Path) -> None:
    from filbert.core.bundle import write_bundle

    write_bundle(value, path)


def _write_zarr(trace: xr.DataTree, path: Path) -> None:
    """By way of a folder, because xarray rewrites entries, which a zip file would then hold twice."""
    _zarr()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with warnings.catch_warnings(action="ignore"):  # that text has no settled type in Zarr
            trace.to_zarr(folder, mode="w", consolidated=False)
        write_archive(Path(folder), path)


def _zarr() -> Any:
    try:
        import zarr
    except ImportError:
        raise TraceError("Zarr needs the package `zarr`: install it, or Filbert's extra of that name.") from None
    return zarr


# JSON and bundles hold other results too.
WRITERS: dict[str, Callable[[Any, Path], None]] = {
    "netcdf": _write_netcdf,
    "json": _write_json,
    "zarr": _write_zarr,
    "bundle": _write_bundle,
}


def format_of(path: Path) -> str:
    if path.suffix.lower() in OTHER_SUFFIXES:
        raise TraceError(f"A trace cannot be written as {path.suffix}. End its name in .nc, .json or .zip.")
    return next((name for name, suffix in SUFFIXES.items() if suffix == path.suffix.lower()), "netcdf")


def write_trace(trace: xr.DataTree, path: Path) -> None:
    """Write JSON if the name ends in `.json`, zipped Zarr for `.zip`, and otherwise netCDF.

    An older file stays until the new one is whole.
    """
    try:
        with replacing(path, durably=True) as draft:
            WRITERS[format_of(path)](trace, draft)
    except OSError as error:
        raise TraceError(f"The trace cannot be written to {path}: {error.strerror or error}.") from None


def read_trace(source: TraceSource) -> xr.DataTree:
    """A trace from a file in netCDF, JSON or zipped Zarr, from its bytes, or from JSON that is already parsed."""
    import xarray as xr

    try:
        if isinstance(source, Mapping):
            return _from_json(source)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            if not isinstance(trace := _read(file), xr.DataTree):
                raise ValueError("it holds another kind of result")
            return trace
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile, DataError) as error:
        raise TraceError(f"This cannot be read as a trace in netCDF, JSON or Zarr: {error!s:.200}") from None


def _read(file: IO[bytes]) -> Any:
    import xarray as xr

    from filbert.core.bundle import SIGNATURE, read_bundle

    start = file.read(len(SIGNATURE))
    file.seek(0)
    if start == SIGNATURE:
        return read_bundle(bytearray(file.read()))
    if start.startswith(HDF5_SIGNATURE):
        with xr.open_datatree(file, engine="h5netcdf") as trace:
            return trace.load()
    if start.startswith(ZIP_SIGNATURE):
        _zarr()
        with zipfile.ZipFile(file) as archive, tempfile.TemporaryDirectory() as folder:
            archive.extractall(folder)
            return xr.open_datatree(folder, engine="zarr", consolidated=False).load()
    return _from_json(json.load(file))


def _from_json(groups: Mapping[str, Any]) -> xr.DataTree:
    import xarray as xr

    def variables(items: Mapping[str, Any]) -> dict[str, Any]:
        # NumPy reads the spellings of NaN and the infinities itself.
        return {
            name: (item["dims"], np.array(item["data"], item["dtype"]), item.get("attrs"))
            for name, item in items.items()
        }

    if not groups:
        raise ValueError("it has no groups")
    datasets = {
        name: xr.Dataset(variables(group["data_vars"]), variables(group["coords"]), group["attrs"])
        for name, group in groups.items()
    }
    trace = xr.DataTree.from_dict(datasets)
    trace.attrs = dict(datasets.get("posterior", next(iter(datasets.values()))).attrs)
    return trace
