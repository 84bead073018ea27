"""What the routes can do, apart from HTTP. The server's process only moves files and records: workers do the rest."""

import asyncio
import functools
import logging
import math
import os
import time
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from filbert.api.monitoring import Metrics
from filbert.api.processes import Pool, scratch_folder
from filbert.api.scheduler import Scheduler
from filbert.api.settings import ServiceSettings
from filbert.api.store import DatasetRecord, JobRecord, Record, Store
from filbert.core.errors import ServiceError, SettingsError
from filbert.core.files import flush, move_durably
from filbert.core.version import __version__

logger = logging.getLogger(__name__)

CLERKS, HELPERS = 4, 3
CORES_FOR_A_WORKER = 4
SWEEP_SECONDS = 600
DAY = 86_400


class Service:
    """Clerks check what comes in, and helpers compute answers, so that neither waits for a job or for the other."""

    devices: list[dict[str, Any]]
    scheduler: Scheduler

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings, self.store, self.metrics = settings, Store(settings), Metrics()
        self.clerks, self.helpers = Pool("clerk", CLERKS, settings), Pool("helper", HELPERS, settings)
        self._database = ThreadPoolExecutor(1, "filbert-database")
        self._admitting = asyncio.Lock()

    def query[T](self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> asyncio.Future[T]:
        """Call a method of the store. Calls take effect in the order in which they were made."""
        call = functools.partial(function, *arguments, **keywords)
        return asyncio.shield(asyncio.wrap_future(self._database.submit(call)))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._database.shutdown)
            stack.callback(self.helpers.close)
            stack.callback(self.clerks.close)
            self.devices = await self.clerks.call("devices", owner="", folder="", scratch="")
            gpus = usable_gpus(self.devices)
            cores = self.devices[0]["max_threads"]
            size = self.settings.workers or max(2, len(gpus), cores // CORES_FOR_A_WORKER)
            stack.callback((pool := Pool("job", size, self.settings)).close)
            save = functools.partial(self.query, self.store.save)
            self.scheduler = Scheduler(self.store, save, pool, gpus, self.metrics.job_finished)
            stack.push_async_callback(self.scheduler.close)
            self.metrics.watch(lambda: [entry.job for entry in self.scheduler.entries.values()], self.store.root)
            for job in sorted(await self.query(self.store.unfinished), key=lambda job: job.created_at):
                self.scheduler.add(job)
            for chore in self.scheduler.run(), self._sweep():
                stack.callback(asyncio.create_task(chore).cancel)
            logger.info("Ready", extra={"data_dir": self.store.root, "workers": size, "gpus": gpus, "pid": os.getpid()})
            yield

    async def _sweep(self) -> None:
        days = self.settings.retention_days or math.inf
        while True:
            try:
                await self.query(self.store.delete_unused, time.time() - SWEEP_SECONDS)
                for record in await self.query(self.store.older_than, max(time.time() - days * DAY, 0)):
                    await self.delete(record)
            except Exception:
                logger.exception("Old jobs cannot be deleted")
            await asyncio.sleep(min(SWEEP_SECONDS, days * DAY / 2))

    def current(self, job: JobRecord) -> JobRecord:
        return entry.job if (entry := self.scheduler.entries.get(job.id)) else job

    async def job(self, owner: str, id: str) -> JobRecord:
        if (entry := self.scheduler.entries.get(id)) and entry.job.owner == owner:
            return entry.job
        return await self.query(self.store.get, JobRecord, owner, id)

    async def watch(self, job: JobRecord) -> AsyncIterator[JobRecord]:
        if entry := self.scheduler.entries.get(job.id):
            async for state in self.scheduler.watch(entry):
                yield state
        else:
            yield await self.job(job.owner, job.id)

    def require_room(self, owner: str) -> None:
        jobs = (entry.job for entry in self.scheduler.entries.values())
        if sum(job.owner == owner and not job.is_finished for job in jobs) >= (limit := self.settings.max_queue):
            raise ServiceError(f"The queue is full: you have {limit:,} unfinished jobs, which is the limit.", 429)

    async def submit(
        self, owner: str, scratch: Path, fingerprint: str, key: str | None, task: str = "admit", **arguments: Any
    ) -> JobRecord:
        """Make a job of `scratch/job/request`. It is on the disk when this returns."""
        submitted, folder = time.time(), scratch / "job"
        if earlier := await self._earlier(owner, key, fingerprint):
            return earlier
        self.require_room(owner)
        fields = await self.clerks.call(task, owner=owner, folder=folder, scratch=scratch, **arguments)
        timeout = fields.pop("timeout")
        fields |= {"created_at": submitted, "deadline": timeout and submitted + timeout, "idempotency_key": key}
        job = JobRecord(id=uuid.uuid4().hex, owner=owner, fingerprint=fingerprint, **fields)
        async with self._admitting:
            if earlier := await self._earlier(owner, key, fingerprint):
                return earlier
            self.require_room(owner)
            await self.query(self._store, job, folder)
            self.scheduler.add(job)
        logger.info("Job submitted", extra={"job": job.id, "kind": job.kind, "owner": owner})
        return job

    async def _earlier(self, owner: str, key: str | None, fingerprint: str) -> JobRecord | None:
        if key is None:
            return None
        for job in (await self.query(self.store.page, JobRecord, 1, owner=owner, idempotency_key=key)).items:
            if job.fingerprint != fingerprint:
                raise SettingsError("This Idempotency-Key was used for another request.", "Idempotency-Key")
            return self.current(job)
        return None

    def _store(self, record: JobRecord | DatasetRecord, content: Path) -> None:
        (path := self.store.path(record)).parent.mkdir(exist_ok=True)
        move_durably(content, path)
        self.store.save(record)

    async def add_dataset(self, record: DatasetRecord, scratch: Path, file_name: str | None) -> None:
        place = {"owner": record.owner, "folder": scratch / "job", "scratch": scratch}
        await self.clerks.call("pack_dataset", file_name=file_name, **place)
        await asyncio.to_thread(flush, scratch / "answer")  # which may take too long for the database's thread
        await self.query(self._store, record, scratch / "answer")

    async def cancel(self, job: JobRecord) -> JobRecord:
        if entry := self.scheduler.entries.get(job.id):
            await self.scheduler.end(entry, status="cancelled")
        return await self.job(job.owner, job.id)

    async def delete(self, record: Record) -> None:
        if isinstance(record, JobRecord) and (entry := self.scheduler.entries.get(record.id)):
            await self.scheduler.drop(entry)
        await self.query(self.store.delete, record)
        logger.info("Deleted", extra={"id": record.id, "owner": record.owner})

    async def view(self, job: JobRecord, stack: AsyncExitStack, part: str, form: str, **selection: Any) -> Path:
        """A file with a part of a job's result, which lasts as long as `stack`."""
        folder = self.store.path(job)
        if job.status != "succeeded" and (entry := self.scheduler.entries.get(job.id)):
            await self.scheduler.settle(entry)
        is_stored = part == "result" and form == "bundle" and not selection
        kept = folder / ("result" if is_stored else f"cached-{__version__}-{part}.{form}")
        if kept.exists():
            return kept
        scratch = await stack.enter_async_context(scratch_folder(self.store.scratch))
        place = {"owner": job.owner, "folder": folder, "scratch": scratch}
        try:
            await self.helpers.call("view", overrides=job.overrides, part=part, form=form, **place, **selection)
        except ServiceError:
            await self.job(job.owner, job.id)  # it may have been deleted meanwhile
            raise
        if job.status != "succeeded" or part not in ("summary", "report"):
            return scratch / "answer"
        await asyncio.to_thread(move_durably, scratch / "answer", kept)
        return kept


def usable_gpus(devices: list[dict[str, Any]]) -> list[str]:
    """An integrated GPU counts only where there is no other, since a job would be slower on it."""
    if chosen := os.environ.get("FILBERT_GPU"):
        return [chosen]
    usable = [info for info in devices if info["kind"] not in ("cpu", "software") and not info["missing"]]
    return [info["id"] for info in [info for info in usable if info["kind"] != "integrated"] or usable]
