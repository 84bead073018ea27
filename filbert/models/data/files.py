"""Reading a file of data, in the format that its suffix names."""

import csv
import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.request import Request
from filbert.models.data.source import Source, Spelling, read_object
from filbert.models.data.table import read_header, read_table

NETCDF_3_SIGNATURE = b"CDF"


def read_file(path: Path, request: Request) -> Source:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise DataError(f"{path.name} is not a kind of file that Filbert reads: {', '.join(READERS)}.")
    try:
        return reader(path, request)
    except UnicodeError:
        raise DataError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"{path.name} cannot be read: {str(error).strip()}") from None


def _read_delimited(path: Path, request: Request) -> Source:
    header = read_header(path, request)
    return Source(path.name, request, read_table(path, header, request), header.names, True, Spelling.CELLS)


def read_json(path: Path) -> Any:
    content = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_unique_keys)
    if not all(isinstance(row, dict) for row in (content if isinstance(content, list) else [content])):
        raise DataError(f"{path.name} must hold an object of columns, or a list of objects that are rows.")
    return content


def _read_json(path: Path, request: Request) -> Source:
    if isinstance(content := read_json(path), list):
        content = pd.DataFrame([row for row in content if row], dtype=object)
    return replace(read_object(content, path.name, request, loosely=True), spelling=Spelling.JSON)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise ValueError(f"`{key}` appears twice in one object.")
        seen[key] = value
    return seen


def _read_parquet(path: Path, request: Request) -> Source:
    import pyarrow

    try:
        frame = pd.read_parquet(path, engine="pyarrow")
    except pyarrow.ArrowException as error:
        raise DataError(f"{path.name} cannot be read as Parquet: {error}") from None
    return read_object(frame, path.name, request, loosely=True)


def _read_npz(path: Path, request: Request) -> Source:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return read_object(arrays, path.name, request, loosely=True)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path.name} cannot be read as npz: {error}") from None
    except ValueError as error:
        raise DataError(
            f"{path.name} cannot be read: {error}. Filbert never unpickles, so save numbers, and text with "
            "`astype(str)`."
        ) from None


def _read_netcdf(path: Path, request: Request) -> Source:
    import xarray as xr

    with path.open("rb") as file:
        if file.read(len(NETCDF_3_SIGNATURE)) == NETCDF_3_SIGNATURE:
            raise DataError(
                f"{path.name} is a netCDF-3 file, and Filbert reads only netCDF-4. Convert it with `nccopy -k nc4`, "
                "or open it with xarray and pass the Dataset."
            )
    with xr.open_dataset(path, engine="h5netcdf", decode_timedelta=False) as dataset:
        return read_object(dataset, path.name, request, loosely=True)


READERS: dict[str, Callable[[Path, Request], Source]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".npz": _read_npz,
    ".nc": _read_netcdf,
    ".nc4": _read_netcdf,
}
