"""From the fields of a request to the arguments of Filbert's functions.

To those functions, text in the place of data or of a trace is a path. So only what is listed here reaches them.
"""

import math
import os
import re
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py  # type: ignore[import-untyped]
import pandas as pd
import pyarrow
import pyarrow.parquet
import xarray as xr

from filbert.api.bodies import BatchBody, Body, JobBody
from filbert.api.store import ID, TABLES, DatasetRecord, JobRecord, ModelRecord, Store
from filbert.core.bundle import File, read_bundle
from filbert.core.errors import DataError, LimitError, ModelError, ServiceError, TraceError
from filbert.core.files import flush
from filbert.core.scores import score_from_tree
from filbert.core.trace_io import HDF5_SIGNATURE, read_trace
from filbert.interop import Translated
from filbert.models.data.files import READERS
from filbert.models.model import as_model


@dataclass(frozen=True)
class Inputs:
    """What a request refers to by id is linked into its `folder`, and so lasts as long as the job."""

    store: Store
    owner: str
    folder: Path
    scratch: Path
    max_bytes: int

    def arguments(self, body: Body) -> dict[str, Any]:
        """All fields but those about the job itself. Options that were not given are left out."""
        readers: dict[str, Callable[[Any], Any]] = {
            "model": self.model,
            "simulator": lambda value: None if value is None else self.model(value),
            "data": self.data,
            "new_data": self.data,
            "trace": self.trace,
            "scores": lambda values: {name: self.score(value) for name, value in values.items()},
        }
        if isinstance(body, BatchBody):
            models = self._stored(body.model)
            if isinstance(models, list | tuple | dict) and not _reference(models, "model_id"):
                readers["model"] = lambda _: _each(self.source, models)
            elif body.by is None:
                readers["data"] = self.data_sets
        given = body.model_fields_set - JobBody.model_fields.keys()
        return {
            name: readers.get(name, lambda same: same)(item) for name, item in body if name in given or name in readers
        }

    def source(self, value: Any) -> str | Translated:
        """A translation is the client's, of a PyMC model."""
        if id := _reference(value, "model_id"):
            return self._fetched(ModelRecord, id).read_text(encoding="utf-8")
        match self._stored(value):
            case str(text):
                return text
            case {"translation": tuple([str(text), data])}:
                return Translated(text, self.data(data))
        raise ModelError('A model is its text, or {"model_id": …}.')

    def model(self, value: Any) -> Any:
        return as_model(source) if isinstance(source := self.source(value), str) else source

    def trace(self, value: Any) -> xr.DataTree:
        id = _reference(value, "job_id")
        match value := read_bundle(self._fetched(JobRecord, id)) if id else self._stored(value):
            case xr.DataTree():
                return value
            case dict():
                return read_trace(value)
            case File() if (
                Path(value.name).suffix.lower() in (".nc", ".nc4") and value.content[:4].tobytes() == HDF5_SIGNATURE
            ):
                return read_trace(self._unpacked(value))
        raise TraceError('A trace is {"job_id": …}, {"dataset_id": …} or the trace itself. It is never a path.')

    def score(self, value: Any) -> Any:
        if "score" not in (tree := self.trace(value)).children:
            raise TraceError("Only the results of `loo` and `kfold` can be compared.")
        return score_from_tree(tree)

    def data_sets(self, value: Any) -> Any:
        if not isinstance(value := self._stored(value), dict):
            return self.data(value)
        parts = (part for item in value.values() for part in (item if isinstance(item, list | tuple) else [item]))
        if not all(isinstance(part, dict | pd.DataFrame | xr.Dataset | File | DataError) for part in parts):
            raise DataError(
                "A batch takes a list or a mapping of data sets. To split one table by a column, pass `by`."
            )
        return _each(self.data, value)

    def data(self, value: Any) -> Any:
        match value := self._stored(value):
            case None | dict() | pd.DataFrame() | xr.Dataset() | DataError():
                return value
            case list() | tuple():
                return [self.data(item) for item in value]
            case File():
                return self._unpacked(value)
        error = DataError('Data is an object of columns, {"dataset_id": …}, or a list of those. It is never a path.')
        error.field = "data"
        raise error

    def _stored(self, value: Any) -> Any:
        id = _reference(value, "dataset_id")
        return read_bundle(self._fetched(DatasetRecord, id)) if id else value

    def _fetched(self, kind: type[JobRecord | DatasetRecord | ModelRecord], id: str) -> Path:
        path = self.folder / "inputs" / f"{TABLES[kind]}-{id}"
        if ID.fullmatch(id) and path.exists():
            return path
        record = self.store.get(kind, self.owner, id)
        path.parent.mkdir(exist_ok=True)
        if isinstance(record, ModelRecord):
            path.write_text(record.model, encoding="utf-8")
            flush(path)
        elif isinstance(record, DatasetRecord):
            try:
                os.link(self.store.path(record), path)
            except FileNotFoundError:
                raise ServiceError(f"The dataset {id!r} has just been deleted.", 404) from None
            os.utime(path)
        elif record.status == "succeeded":
            os.link(self.store.path(record) / "result", path)
        else:
            raise ServiceError(f"Job {id} has no result to use: its status is `{record.status}`.", 409)
        flush(path.parent)
        return path

    def _unpacked(self, file: File) -> Path:
        """Under its own name, which messages show."""
        suffix = Path(file.name).suffix.lower()
        if suffix not in READERS:
            raise DataError(f"{file.name[:200]} is not a kind of file that Filbert reads: {', '.join(READERS)}.")
        name = re.sub(r"[/\\\0\ud800-\udfff]", "_", file.name)[-60:]
        path = Path(tempfile.mkdtemp(dir=self.scratch)) / name
        path.write_bytes(file.content.data)
        try:
            size = SIZES.get(suffix, os.path.getsize)(path)
        except (OSError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile, pyarrow.ArrowException) as error:
            raise DataError(f"{name} cannot be read: {error}") from None
        if size > self.max_bytes:
            raise LimitError(f"{name} unpacks to {size:,} bytes, and the service's limit is {self.max_bytes:,}.")
        return path


def _each(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, dict):
        return {label: function(value) for label, value in values.items()}
    return list(map(function, values))


def _reference(value: Any, key: str) -> str | None:
    is_reference = isinstance(value, dict) and len(value) == 1 and isinstance(value.get(key), str)
    return value[key] if is_reference else None


def _npz_bytes(path: Path) -> int:
    with zipfile.ZipFile(path) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _parquet_bytes(path: Path) -> int:
    """A repeated value is stored once, so each counts for at least 8 bytes."""
    metadata = pyarrow.parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks)


def _netcdf_bytes(path: Path) -> int:
    """It also refuses the three ways in which HDF5 can read other files."""
    sizes, refusal = [], DataError(f"{path.name} refers to other files, which the service does not follow.")
    with h5py.File(path) as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        if not all(isinstance(link, h5py.HardLink | h5py.SoftLink) for link in links.values()):
            raise refusal
        for name in (name for name, link in links.items() if isinstance(link, h5py.HardLink)):
            if isinstance(item := file[name], h5py.Dataset):
                if item.external or item.is_virtual:
                    raise refusal
                sizes.append(math.prod(item.shape or ()) * item.dtype.itemsize)
    return sum(sizes)


SIZES: dict[str, Callable[[Path], int]] = {
    ".npz": _npz_bytes,
    ".parquet": _parquet_bytes,
    ".pq": _parquet_bytes,
    ".nc": _netcdf_bytes,
    ".nc4": _netcdf_bytes,
}
