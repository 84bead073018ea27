"""The results of a batch, in memory or in its folder.

A folder has `parts`, each written whole when some items finish. A part is Parquet with rows of the tidy table, and
has its items' statuses in its metadata. Where an item is in several parts, the last one counts.
"""

from __future__ import annotations

import datetime
import functools
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from filbert.core.errors import TraceError
from filbert.core.trace_io import read_trace

if TYPE_CHECKING:
    import xarray as xr

MANIFEST, PARTS, TRACES = "batch.json", "parts", "traces"
SUCCEEDED, FAILED, TIMED_OUT = "succeeded", "failed", "timed_out"
STATUS_SCHEMA = pa.schema(
    {
        "item": pa.string(),
        "status": pa.string(),
        "error": pa.string(),
        "diagnosis": pa.string(),  # a finding on each line
        "divergences": pa.int64(),
        "max_r_hat": pa.float64(),
        "min_ess": pa.float64(),
        "seconds": pa.float64(),
    }
)

type Record = dict[str, Any]  # an item's status, with its `position` and what else resuming needs


@dataclass(frozen=True)
class Item:
    label: Any
    status: str
    error: str | None
    diagnosis: list[str]
    summary: pd.DataFrame | None = field(repr=False)
    _trace: xr.DataTree | Path | None = field(repr=False)

    @functools.cached_property
    def trace(self) -> xr.DataTree | None:
        """With `keep_traces`."""
        return read_trace(self._trace) if isinstance(self._trace, Path) else self._trace


class Batch(Mapping[Any, Item]):
    """Items by label. `statuses` has a row for each, and `table` one for each scalar of each."""

    was_interrupted = False  # so that it lacks the items that were not done

    def __init__(
        self, statuses: pd.DataFrame, table: pd.DataFrame, traces: Mapping[str, xr.DataTree] | Path | None = None
    ) -> None:
        self.statuses, self.table, self._traces = statuses, table, traces or {}

    @classmethod
    def of(
        cls,
        records: Iterable[Record],
        tables: Iterable[pa.Table],
        is_numbered: bool,
        traces: Mapping[str, xr.DataTree] | Path,
    ) -> Self:
        statuses, table = status_table(records), pa.concat_tables(tables)
        table = table.take(pc.sort_indices(pc.index_in(table["item"], statuses["item"].combine_chunks())))
        return cls(typed(statuses, is_numbered).to_pandas(), typed(table, is_numbered).to_pandas(), traces)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """What an output folder has so far."""
        path = Path(folder)
        manifest, records = read_manifest(path), read_records(path)
        tables = [table_schema(manifest["columns"]).empty_table(), *read_tables(path, records)]
        return cls.of(records.values(), tables, manifest["is_numbered"], path)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {str(label): at for at, label in enumerate(self)}

    @functools.cached_property
    def _rows(self) -> dict[str, Any]:
        return {str(label): rows for label, rows in self.table.groupby("item", sort=False).indices.items()}

    def __getitem__(self, label: Any) -> Item:
        text = next((item for item in _spellings(label) if item in self._places), str(label))
        row, rows = self.statuses.iloc[self._places[text]], self._rows.get(text)
        summary = None if rows is None else self.table.iloc[rows, 1:].set_index("variable").rename_axis(None)
        error, diagnosis = (None if pd.isna(row[name]) else row[name] for name in ("error", "diagnosis"))
        trace = self._traces.get(text) if isinstance(self._traces, Mapping) else trace_path(self._traces, text)
        is_kept = summary is not None and (not isinstance(trace, Path) or trace.exists())
        return Item(
            label, row["status"], error, diagnosis.split("\n") if diagnosis else [], summary, trace if is_kept else None
        )

    def __iter__(self) -> Iterator[Any]:
        return iter(self.statuses["item"].tolist())

    def __len__(self) -> int:
        return len(self.statuses)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses["status"].value_counts().items())
        return f"<Batch of {len(self):,} items: {counts or 'none'}>"


def _spellings(label: Any) -> Iterator[str]:
    """A label is found by the value that its column had: 2.0 for 2, and a date in any of its types."""
    yield str(label)
    if isinstance(label, float | np.floating) and label.is_integer():
        yield str(int(label))
    elif isinstance(label, datetime.date | np.datetime64):
        yield from (text := str(pd.Timestamp(label)), text.removesuffix(" 00:00:00"))
    elif isinstance(label, str):
        yield f"{label} 00:00:00"


def table_schema(columns: Iterable[str]) -> pa.Schema:
    """Of the tidy table, given the summary's columns."""
    return pa.schema({"item": pa.string(), "variable": pa.string(), **dict.fromkeys(columns, pa.float64())})


def status_table(records: Iterable[Record]) -> pa.Table:
    return pa.Table.from_pylist(sorted(records, key=lambda record: record["position"]), STATUS_SCHEMA)


def typed(table: pa.Table, is_numbered: bool) -> pa.Table:
    """Labels are stored as text, and given back as integers if all were."""
    return table.set_column(0, "item", table["item"].cast(pa.int64())) if is_numbered else table


def trace_path(folder: Path, label: str) -> Path:
    """A label may be any text, so the name is its digest."""
    return folder / TRACES / f"{hashlib.blake2b(label.encode(), digest_size=12).hexdigest()}.nc"


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise TraceError(f"{folder} cannot be read as the output of a batch: {error}") from None


def read_records(folder: Path) -> dict[str, Record]:
    """The latest of each item, with the name of the `part` that has its rows."""
    records: dict[str, Record] = {}
    for path in sorted((folder / PARTS).glob("*.parquet")):
        try:
            stored = json.loads(pq.read_schema(path).metadata[b"items"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TraceError(f"{path} is damaged. Remove it, and its items are fitted again. ({error})") from None
        records |= {record["item"]: {"part": path.name} | record for record in stored}
    return records


def read_tables(folder: Path, records: Mapping[str, Record]) -> Iterator[pa.Table]:
    """The tidy table, a part at a time."""
    by_part: dict[str, list[str]] = {}
    for label, record in records.items():
        by_part.setdefault(record["part"], []).append(label)
    for name in sorted(by_part):
        table = pq.ParquetFile(folder / PARTS / name).read().replace_schema_metadata()
        yield table.filter(pc.is_in(table["item"], pa.array(by_part[name], pa.string())))
