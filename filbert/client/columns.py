"""Data without the values that the model cannot read. Names stay, since errors list and suggest them."""

import csv
import io
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import xarray as xr

from filbert.api import schemas
from filbert.core.bundle import File
from filbert.core.errors import DataError, FilbertError
from filbert.models import syntax
from filbert.models.data.column import as_labels
from filbert.models.data.files import read_file, read_json
from filbert.models.data.request import Request
from filbert.models.data.table import TOTAL, read_cells, read_header
from filbert.models.parser import parse

UNREADABLE = (
    DataError,
    OSError,
    ValueError,
    RuntimeError,
    EOFError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    pyarrow.ArrowException,
)


def request_of(model: str, coords: Any, by: Any) -> Request:
    """The service refuses a model or labels that cannot be read, and needs no data for that."""
    try:
        statements = parse(model)
        lists = {
            item.name: [getattr(label, "value", "") for label in item.value.items]
            for item in statements
            if isinstance(item, syntax.Dimension) and isinstance(item.value, syntax.List)
        }
        given = {name: labels for name, labels in dict(coords or {}).items() if not isinstance(labels, int)}
        listed = {name: as_labels(list(labels)).astype(str).tolist() for name, labels in (lists | given).items()}
    except (FilbertError, TypeError, ValueError):
        statements, listed = [], {}
    data = {by: syntax.Data(syntax.Place(1, 1, by), by, (), None, None)} if isinstance(by, str) else {}
    return Request(data | {item.name: item for item in statements if isinstance(item, syntax.Data)}, (), listed, True)


@dataclass(frozen=True)
class Pruner:
    """`requests` has one for each model. In a batch, a file that cannot be read fails only its own item.

    `found` gathers the wanted names that the data has.
    """

    requests: list[Request]
    is_batch: bool
    found: set[str] = field(default_factory=set)

    def data_sets(self, data: Any) -> Any:
        if isinstance(data, Mapping) and list(data) != ["dataset_id"]:
            return {label: self.data(each) for label, each in data.items()}
        return self.data(data)

    def data(self, data: Any, loosely: bool = False) -> Any:
        match data:
            case list() | tuple():
                return [self.data(item) for item in data]
            case schemas.Upload():
                return {"dataset_id": data.id}
            case os.PathLike() | str():
                return self._file(Path(data))
            case pd.DataFrame():
                frame = data.copy(deep=False)
                for position in self._unused(data.columns, loosely=True):
                    frame.isetitem(position, pd.Categorical.from_codes(np.full(len(frame), -1), pd.Index([0])))
                return frame
            case xr.Dataset():
                names = [*data, *data.coords]
                unused = [names[at] for at in self._unused(names, loosely) if names[at] not in data.xindexes]
                blank = data.assign({name: np.nan for name in unused if name in data.data_vars})
                return blank.assign_coords({name: np.nan for name in unused if name in data.coords})
            case Mapping() if list(data) != ["dataset_id"]:
                blanks = self._unused(data, loosely)
                return {name: _blank(data, name) if at in blanks else data[name] for at, name in enumerate(data)}
        return data

    def _unused(self, names: Iterable[Any], loosely: bool) -> set[int]:
        listed = list(names)
        found = [request.find(listed, loosely) for request in self.requests]
        self.found.update(*found)
        return set(range(len(listed))).difference(*(positions for each in found for positions in each.values()))

    def _file(self, path: Path) -> File | DataError:
        content = io.BytesIO()
        try:
            self._rewrite(path, content)
        except UNREADABLE as cause:
            error = self._refusal(path, cause)
            if self.is_batch:
                return error
            raise error from None
        has_changed = content.getbuffer().nbytes
        return File(path.name, np.frombuffer(content.getbuffer(), np.uint8)) if has_changed else File.of(path)

    def _refusal(self, path: Path, cause: Exception) -> DataError:
        """The local function's error, if it has one."""
        try:
            read_file(path, self.requests[0])
        except DataError as error:
            return error
        return DataError(f"{path.name} cannot be sent without its other columns: {cause}. `upload` sends all of it.")

    def _rewrite(self, path: Path, file: io.BytesIO) -> None:
        match path.suffix.lower():
            case ".csv" | ".tsv" | ".txt":
                self._rewrite_table(path, file)
            case ".json":
                content = read_json(path)
                rows = [self.data(row, True) for row in content] if isinstance(content, list) else None
                file.write(json.dumps(self.data(content, True) if rows is None else rows).encode())
            case ".parquet" | ".pq":
                self.data(pd.read_parquet(path, engine="pyarrow")).to_parquet(file)
            case ".npz":
                with path.open("rb") as source, np.lib.npyio.NpzFile(source, allow_pickle=False) as arrays:
                    np.savez(file, **self.data(arrays, True))
            case ".nc" | ".nc4":
                with xr.open_dataset(path, engine="h5netcdf", decode_timedelta=False) as dataset:
                    file.write(self.data(dataset, True).to_netcdf(engine="h5netcdf"))
            case _:
                raise DataError("Filbert reads no such file.")

    def _rewrite_table(self, path: Path, file: io.BytesIO) -> None:
        """Titles are left out. Rows keep their line numbers, a total is still marked, and no row becomes empty."""
        header = max((read_header(path, request) for request in self.requests), key=lambda item: len(item.names))
        if not (unused := self._unused(header.names, loosely=True)) and not header.start:
            return
        cells = read_cells(path, header, str).iloc[:, :-1]
        totals = [cell for cell in cells.tail(1).to_numpy().ravel() if isinstance(cell, str) and TOTAL.fullmatch(cell)]
        is_bare = cells.drop(columns=list(unused)).isna().all(axis=1)
        for position in unused:
            column = cells[position].astype(object)
            cells[position] = column.where(column.isin(totals), np.where(is_bare & column.notna(), "x", ""))
        with path.open(encoding="utf-8-sig") as source:
            file.write(("\n" * header.start + "".join(itertools.islice(source, header.start, header.line))).encode())
        rows = cells.reindex(range(cells.index[-1] + 1 if len(cells) else 0))
        rows.to_csv(file, sep=header.separator, header=False, index=False)


def _blank(data: Mapping[Any, Any], name: Any) -> Any:
    """A scalar stays one, which is how rows are told from tables."""
    return None if isinstance(data, dict) and (data[name] is None or np.isscalar(data[name])) else []
