"""The database and the data folder. The migrations define the tables, in which times are seconds since 1970.

jobs/ID/request      the body as it came, in JSON or as a bundle
jobs/ID/inputs/      what it refers to by id: links to data sets and results, and the texts of models
jobs/ID/checkpoint   a bundle
jobs/ID/result       a bundle
datasets/OWNER/ID    a bundle, whose time is that of its last use, and which has a link for each job
scratch/             files that are not whole yet, and answers on their way out
"""

import fcntl
import functools
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from filbert.api.schemas import UNFINISHED, Job, Page, StoredModel, Upload
from filbert.api.settings import ServiceSettings
from filbert.core.errors import ServiceError, SettingsError

ID = re.compile(r"[0-9a-f]{32}")
POSTGRESQL_LOCK = int.from_bytes(b"filbert")


class JobRecord(Job):
    owner: str
    idempotency_key: str | None
    fingerprint: str
    """Of the request, which a repeated key must match."""
    overrides: dict[str, Any]
    """Fields that replace the request's: the seed that was drawn, and the draws of an extended job."""
    crashes: int = 0


class DatasetRecord(Upload):
    owner: str
    temporary: bool = False
    """Whether it goes with the last job that uses it."""


class ModelRecord(StoredModel):
    owner: str


type Record = JobRecord | DatasetRecord | ModelRecord

TABLES: dict[type, str] = {JobRecord: "jobs", DatasetRecord: "datasets", ModelRecord: "models"}


class Store:
    """One thread of the server writes. Workers only read."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.root = settings.data_dir.expanduser().resolve()
        self.scratch = self.root / "scratch"
        self.engine = _engine(settings, self.root)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make this process the store's only server, and bring the tables up to date."""
        from alembic import command, config, util

        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in "jobs", "datasets", "scratch":
                (self.root / name).mkdir(mode=0o700, exist_ok=True)
            lock = (self.root / "lock").open("w")
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self.engine.name == "sqlite":
                (self.root / "filbert.db").touch(0o600)  # SQLite gives its other files the mode of this one
                for path in self.root.glob("filbert.db*"):
                    path.chmod(0o600)
            connection = self.engine.connect()
            is_shared = self.engine.name == "postgresql"
            if is_shared and not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(POSTGRESQL_LOCK))):
                raise ServiceError("Another Filbert service uses this database.")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "filbert.api:migrations")
            command.upgrade(settings, "head")
            connection.commit()
        except BlockingIOError:
            raise ServiceError(f"Another Filbert service uses {self.root}. Choose another --data-dir.") from None
        except util.CommandError as error:
            raise ServiceError(
                f"The database is from a newer version of Filbert, or is not Filbert's: {error}"
            ) from None
        except (OSError, sa.exc.DBAPIError) as error:
            raise ServiceError(f"The store cannot be opened: {getattr(error, 'orig', error)}") from None
        for leftover in filter(lambda path: ID.fullmatch(path.name), self.scratch.iterdir()):
            shutil.rmtree(leftover)
        with lock:
            try:
                yield
            finally:
                connection.invalidate()
                self.engine.dispose()

    def path(self, record: JobRecord | DatasetRecord) -> Path:
        return self.root / ("jobs" if isinstance(record, JobRecord) else f"datasets/{record.owner}") / record.id

    @functools.cached_property
    def _tables(self) -> dict[type, sa.Table]:
        metadata = sa.MetaData()
        return {kind: sa.Table(name, metadata, autoload_with=self.engine) for kind, name in TABLES.items()}

    def save(self, record: Record) -> None:
        table = self._tables[type(record)]
        row = {
            name: item.timestamp() if isinstance(item, datetime) else item for name, item in record.model_dump().items()
        }
        with self.engine.begin() as connection:
            if not connection.execute(table.update().filter_by(owner=record.owner, id=record.id), row).rowcount:
                connection.execute(table.insert(), row)

    def delete(self, record: Record) -> None:
        """The files go first, which also makes room for the database on a full disk."""
        links = list(self.path(record).glob("inputs/datasets-*")) if isinstance(record, JobRecord) else []
        with suppress(FileNotFoundError):
            if isinstance(record, JobRecord):
                shutil.rmtree(self.path(record))
            elif isinstance(record, DatasetRecord):
                self.path(record).unlink()
        with self.engine.begin() as connection:
            connection.execute(self._tables[type(record)].delete().filter_by(owner=record.owner, id=record.id))
        for link in links:
            self.delete_unused(math.inf, owner=record.owner, id=link.name.removeprefix("datasets-"))

    def delete_unused(self, time: float, **equal: Any) -> None:
        """The temporary data sets that no job has, and that were last used before `time`."""
        for row in self._rows(self._tables[DatasetRecord].select().filter_by(temporary=True, **equal)):
            path = self.path(dataset := DatasetRecord(**row))
            if not self._is_used_since(dataset, time) and not (path.exists() and path.stat().st_nlink > 1):
                self.delete(dataset)

    def touch(self, owner: str, id: str) -> DatasetRecord:
        os.utime(self.path(dataset := self.get(DatasetRecord, owner, id)))
        return dataset

    def _is_used_since(self, dataset: DatasetRecord, time: float) -> bool:
        return (path := self.path(dataset)).exists() and path.stat().st_mtime >= time

    def get[R: Record](self, kind: type[R], owner: str, id: str) -> R:
        if ID.fullmatch(id) and (found := self.page(kind, 1, owner=owner, id=id).items):
            return found[0]
        raise ServiceError(f"There is no {TABLES[kind].removesuffix('s')} {id[:64]!r}.", 404)

    def page[R: Record](self, record: type[R], /, limit: int, cursor: int | None = None, **equal: Any) -> Page[R]:
        table = self._tables[record]
        query = table.select().filter_by(**equal).order_by(table.c.number.desc()).limit(limit + 1)
        rows = self._rows(query if cursor is None else query.where(table.c.number < cursor))
        items = [record(**row) for row in rows[:limit]]
        return Page(items=items, next=rows[limit - 1]["number"] if rows[limit:] else None)

    def unfinished(self) -> list[JobRecord]:
        jobs = self._tables[JobRecord]
        return [JobRecord(**row) for row in self._rows(jobs.select().where(jobs.c.status.in_(UNFINISHED)))]

    def older_than(self, time: float) -> list[Record]:
        jobs, datasets = self._tables[JobRecord], self._tables[DatasetRecord]
        old = (DatasetRecord(**row) for row in self._rows(datasets.select().where(datasets.c.created_at < time)))
        return [
            *(JobRecord(**row) for row in self._rows(jobs.select().where(jobs.c.finished_at < time))),
            *(dataset for dataset in old if not self._is_used_since(dataset, time)),
        ]

    def _rows(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]


def _engine(settings: ServiceSettings, root: Path) -> sa.Engine:
    if settings.database_url is None:
        engine = sa.create_engine(sa.URL.create("sqlite", database=str(root / "filbert.db")))
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    scheme, _, rest = settings.database_url.get_secret_value().partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise SettingsError("FILBERT_DATABASE_URL must start with postgresql://. Without it, the service uses SQLite.")
    try:
        return sa.create_engine(f"postgresql+psycopg://{rest}", pool_pre_ping=True)
    except ImportError:
        raise SettingsError("PostgreSQL needs the package `psycopg`: install Filbert's extra `postgres`.") from None
    except (ValueError, sa.exc.ArgumentError):
        raise SettingsError("FILBERT_DATABASE_URL has the form postgresql://user:password@host:port/name.") from None


def _prepare_sqlite(connection: Any, _: Any) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    connection.autocommit = False  # so that a migration is one transaction
