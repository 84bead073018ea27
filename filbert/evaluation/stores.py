"""Where a batch keeps its results: in memory, or in a folder from which it can resume."""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from filbert.core import batches
from filbert.core.batches import MANIFEST, PARTS, STATUS_SCHEMA, SUCCEEDED, TIMED_OUT, TRACES, Batch, Record, typed
from filbert.core.errors import SettingsError, TraceError
from filbert.core.evaluation import BatchOptions
from filbert.core.files import replacing
from filbert.core.settings import chosen_seed
from filbert.core.trace_io import write_trace
from filbert.core.version import __version__
from filbert.evaluation.chunks import SCHEMA, Results
from filbert.evaluation.items import Items
from filbert.models.data.dimensions import Dimensions
from filbert.models.data.extension import parameter_dimensions
from filbert.sampler.summaries import COLUMNS

# These change no result that is already there.
FREE_OPTIONS = {"progress", "deadline", "format", "output", "scheduler", "seed"}


class MemoryStore:
    """`plans` has the settings that place each model, by a digest of its text."""

    def __init__(self, items: Items, options: BatchOptions) -> None:
        self.is_numbered, self.options, self.seed = items.is_numbered, options, chosen_seed(options.seed)
        self.records: dict[str, Record] = {}  # of the items that this run has come to
        self._earlier: dict[str, Record] = {}
        self._plans: dict[str, Mapping[str, str]] = {}
        self._tables: list[pa.Table] = [SCHEMA.empty_table()]
        self._traces: dict[str, Any] = {}

    @property
    def others(self) -> list[str]:
        """The items of earlier runs that this one has not come to."""
        return [label for label in self._earlier if label not in self.records]

    def plan(self, source: str, proposed: Mapping[str, str]) -> Mapping[str, str]:
        """The first that was proposed for a model's text."""
        return self._plans.setdefault(hashlib.blake2b(source.encode(), digest_size=8).hexdigest(), proposed)

    def has(self, record: Record, dimensions: Dimensions) -> bool:
        """Whether an item is done. It may add to the record what says so next time."""
        return False

    def add(self, results: Results) -> None:
        self.records |= {record["item"]: record for record in results.records}
        self._tables.append(results.table)
        self._traces |= results.traces

    def close(self) -> None:
        pass

    def batch(self) -> Batch:
        return Batch.of(self.records.values(), self._tables, self.is_numbered, self._traces)


class FolderStore(MemoryStore):
    def __init__(self, items: Items, options: BatchOptions, folder: Path) -> None:
        super().__init__(items, options)
        self._restored: list[Record] = []  # that no part yet says are good again
        self.folder, self._summary = folder, folder / f"summary.{options.format}"
        given = options.model_dump(exclude=FREE_OPTIONS) | {"model": items.model and items.model.source}
        settings = json.loads(json.dumps(given, default=_plain))
        self._manifest = {
            "version": __version__,
            "is_numbered": self.is_numbered,
            "seed": self.seed,
            "settings": settings,
            "columns": COLUMNS,
            "plans": {},
        }
        with self._writing():
            if (folder / MANIFEST).exists():
                self._resume(batches.read_manifest(folder))
            elif any(folder.glob("summary.*")) or any(folder.glob("items.*")) or (folder / PARTS).exists():
                raise SettingsError(f"{folder} has files that a batch would overwrite. Choose another `output`.")
            folder.mkdir(parents=True, exist_ok=True)
            self._write_manifest()
            (folder / PARTS).mkdir(exist_ok=True)
            numbers = (path.name.partition("-")[0] for path in (folder / PARTS).glob("*.parquet"))
            self._count = max(map(int, filter(str.isdecimal, numbers)), default=0)
            if options.format == "csv":
                self._export_summary(self._summary)

    def _resume(self, old: dict[str, Any]) -> None:
        ours: Any = self._manifest["settings"]
        differences = [
            name for name in ours if json.dumps(old["settings"].get(name, ours[name])) != json.dumps(ours[name])
        ]
        if self.options.seed not in (None, old["seed"]):
            differences.append("seed")
        if old["is_numbered"] != self.is_numbered:
            differences.append("labels")
        if differences:
            raise SettingsError(
                f"{self.folder} has the results of a batch that differs in `{'`, `'.join(differences)}`. "
                "Run that batch to resume it, or choose another `output`."
            )
        self._manifest, self.seed, self._plans = old, old["seed"], old["plans"]
        self._earlier = batches.read_records(self.folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TraceError(f"The results cannot be written to {self.folder}: {error.strerror or error}.") from None

    def _write_manifest(self) -> None:
        with _durably(self.folder / MANIFEST) as file:
            file.write(json.dumps(self._manifest | {"plans": self._plans}, indent=1).encode())

    def plan(self, source: str, proposed: Mapping[str, str]) -> Mapping[str, str]:
        if (plan := super().plan(source, proposed)) is proposed:
            with self._writing():
                self._write_manifest()
        return plan

    def has(self, record: Record, dimensions: Dimensions) -> bool:
        """An item that failed is tried again, and one that ran out of time if it now has more."""
        record |= {"digest": _digest(dimensions, self.options.keep_traces), "deadline": self.options.deadline}
        old = self._earlier.get(record["item"], {})
        if (success := old.get("success")) and success["digest"] == record["digest"]:
            self._restored.append(old := success)
        if old.get("digest") == record["digest"] and (
            old["status"] == SUCCEEDED
            or (old["status"] == TIMED_OUT and (self.options.deadline or np.inf) <= old["deadline"])
        ):
            self.records[record["item"]] = old | {"position": record["position"]}
        return record["item"] in self.records

    def add(self, results: Results) -> None:
        """A failure remembers the success that it hides, so that one run on the wrong data costs no work."""
        for record in (record for record in results.records if record["status"] != SUCCEEDED):
            old = self._earlier.get(record["item"], {})
            record["success"] = old if old.get("status") == SUCCEEDED else old.get("success")
        with self._writing():
            for label, trace in results.traces.items():
                (self.folder / TRACES).mkdir(exist_ok=True)
                write_trace(trace, batches.trace_path(self.folder, label))
            name = self._write_part(results)
            self.records |= {record["item"]: record | {"part": name} for record in results.records}
            if self.options.format == "csv":
                with self._summary.open("ab") as file:
                    write_csv(typed(results.table, self.is_numbered), file, has_header=False)

    def _write_part(self, results: Results) -> str:
        self._count += 1
        name = f"{self._count:08}-{uuid.uuid4().hex[:8]}.parquet"
        with _durably(self.folder / PARTS / name) as file:
            pq.write_table(results.table.replace_schema_metadata({"items": json.dumps(results.records)}), file)
        return name

    def close(self) -> None:
        with self._writing():
            if self._restored:
                self._write_part(Results(self._restored))
            statuses = batches.status_table((self._earlier | self.records).values())
            # Tables that an earlier run wrote in the other format must not go stale.
            for path in self.folder / "summary.parquet", self.folder / "summary.csv":
                if path == self._summary or path.exists():
                    self._export_summary(path)
                    self._export(path.with_stem("items"), STATUS_SCHEMA, [statuses])

    def _export_summary(self, path: Path) -> None:
        self._export(path, SCHEMA, batches.read_tables(self.folder, self._earlier | self.records))

    def _export(self, path: Path, schema: pa.Schema, parts: Iterable[pa.Table]) -> None:
        empty, tables = typed(schema.empty_table(), self.is_numbered), (typed(part, self.is_numbered) for part in parts)
        with _durably(path) as file:
            if path.suffix == ".csv":
                write_csv(empty, file, has_header=True)
                for table in tables:
                    write_csv(table, file, has_header=False)
            else:
                with pq.ParquetWriter(file, empty.schema) as writer:
                    for table in tables:
                        writer.write_table(table)

    def batch(self) -> Batch:
        tables = [SCHEMA.empty_table(), *batches.read_tables(self.folder, self.records)]
        return Batch.of(self.records.values(), tables, self.is_numbered, self.folder)


@contextmanager
def _durably(path: Path) -> Iterator[BinaryIO]:
    with replacing(path, durably=True) as draft, draft.open("wb") as file:
        yield file


def write_csv(table: pa.Table, file: BinaryIO, has_header: bool) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    columns = [
        pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    pyarrow.csv.write_csv(pa.table(columns, table.schema), file, pyarrow.csv.WriteOptions(include_header=has_header))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _digest(dimensions: Dimensions, keeps_trace: bool) -> str:
    """Of an item's model and data."""
    model = dimensions.model
    digest = hashlib.blake2b(model.source.encode(), digest_size=12)
    arrays = [dimensions.column(name).values for name in model.data]
    # An item's rows get other numbers when its table grows. They count only where a result may show or use them.
    reads_all = keeps_trace or model.has_text or len(model.stored) > len(model.parameters)
    shown = parameter_dimensions(model)
    for name in sorted(model.dimension_names):
        found = dimensions.find(name)
        if found and found.index is not None and (reads_all or name in shown or found.labels is not None):
            arrays.append(found.index.to_numpy())
    for array in arrays:
        digest.update(f"{array.shape}{array.dtype.str}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())
    return digest.hexdigest()
