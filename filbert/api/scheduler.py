"""Giving jobs their turns on workers.

A job that comes in is due at once, and one that paused is due after as long as it has run so far, up to
`MAX_DELAY`. A job that is due, and finds no place, makes the longest-running one pause. So a short job hardly waits,
long ones alternate seldom, and none waits for ever.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from filbert.api.bodies import JOB_BODIES
from filbert.api.problems import problem_of
from filbert.api.processes import CrashError, Pool, Worker, scratch_folder
from filbert.api.schemas import Problem
from filbert.api.store import JobRecord, Store
from filbert.core.errors import DeadlineError, DeviceError, FilbertError

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.1
MAX_DELAY = 30.0
MAX_CRASHES = 3
# A job that cannot pause gives up its place after this time, and goes on beside the others.
ASIDE_SECONDS = 1.0
# A worker that was told to end is killed after this time: soon, unless it has draws to write.
QUICK_GRACE, LONG_GRACE = 0.5, 20.0


@dataclass(eq=False)
class Entry:
    """A job whose state in memory is ahead of the database's."""

    job: JobRecord
    due: float = field(default_factory=time.monotonic)
    turn: "Turn | None" = None
    is_ending: bool = False
    is_saved: bool = True
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def can_pause(self) -> bool:
        return JOB_BODIES[self.job.kind].can_pause

    @property
    def is_long(self) -> bool:
        return JOB_BODIES[self.job.kind].is_long

    def publish(self, job: JobRecord) -> None:
        self.job, changed, self.changed = job, self.changed, asyncio.Event()
        changed.set()

    def updated(self, **changes: Any) -> JobRecord:
        return JobRecord(**dict(self.job) | changes)


@dataclass(eq=False)
class Turn:
    gpu: str | None
    task: asyncio.Task[None]
    seconds_before: float
    began: float = field(default_factory=time.monotonic)
    worker: Worker | None = None
    has_reported: bool = False
    is_pausing: bool = False
    checkpoints: int = 0

    @property
    def seconds(self) -> float:
        return self.seconds_before + time.monotonic() - self.began


class Scheduler:
    def __init__(
        self,
        store: Store,
        save: Callable[[JobRecord], Awaitable[None]],
        pool: Pool,
        gpus: list[str],
        on_finish: Callable[[JobRecord], None],
    ) -> None:
        self.store, self.save, self.pool, self.gpus, self.on_finish = store, save, pool, gpus, on_finish
        self.entries: dict[str, Entry] = {}
        self.is_closing = False
        self._background: set[asyncio.Future[Any]] = set()

    def add(self, job: JobRecord) -> None:
        self.entries[job.id] = Entry(job)
        self._dispatch()

    async def run(self) -> None:
        while True:
            for entry in list(self.entries.values()):
                if entry.job.deadline and entry.job.deadline <= datetime.now(UTC) and not entry.is_ending:
                    late = DeadlineError("The job did not finish by its deadline. Any finished draws are kept.")
                    self._spawn(self.end(entry, status="failed", error=Problem.of(late)))
                elif not entry.is_saved:
                    await self._record(entry, entry.job)
                elif entry.job.is_finished and entry.turn is None:
                    self.entries.pop(entry.job.id, None)
            self._dispatch()
            await asyncio.sleep(TICK_SECONDS)

    async def watch(self, entry: Entry) -> AsyncIterator[JobRecord]:
        """The job now, and after changes, until it has finished or the service stops."""
        while True:
            changed, job = entry.changed, entry.job
            yield job
            if job.is_finished or self.is_closing:
                return
            await changed.wait()

    async def end(self, entry: Entry, **changes: Any) -> None:
        """Give a job its final state, unless it has one. Its worker winds down afterwards."""
        if entry.is_ending:
            async for _ in self.watch(entry):
                pass
            return
        entry.is_ending = True
        if entry.turn and entry.turn.task is not asyncio.current_task():
            self._dismiss(entry, entry.turn, "stop")
        job = entry.updated(finished_at=time.time(), **changes)
        await self._record(entry, job)
        entry.publish(job)
        self.on_finish(job)

    async def settle(self, entry: Entry) -> None:
        """Wait until the job's files hold all its draws so far."""
        if (turn := entry.turn) is None:
            return
        if entry.is_ending:
            await asyncio.wait([turn.task])
        elif turn.worker and turn.has_reported and entry.can_pause:
            turn.worker.send(order="save")
            wanted = turn.checkpoints + 1
            while entry.turn is turn and turn.checkpoints < wanted:
                await entry.changed.wait()

    async def drop(self, entry: Entry) -> None:
        await self.end(entry, status="cancelled")
        await self.settle(entry)
        self.entries.pop(entry.job.id, None)

    async def close(self) -> None:
        """Running jobs leave a checkpoint, and go on after the next start."""
        self.is_closing, turns = True, []
        for entry in self.entries.values():
            entry.publish(entry.job)
            if entry.turn:
                turns.append(entry.turn.task)
                self._dismiss(entry, entry.turn, "leave")
        await asyncio.gather(*turns, *self._background, return_exceptions=True)

    def _dismiss(self, entry: Entry, turn: Turn, order: str) -> None:
        grace = 0.0
        if turn.worker:
            turn.worker.send(order=order)
            grace = LONG_GRACE if entry.can_pause and turn.has_reported else QUICK_GRACE
        asyncio.get_running_loop().call_later(grace, turn.task.cancel)

    def _dispatch(self) -> None:
        if self.is_closing:
            return
        now, size = time.monotonic(), self.pool.size
        turns = {entry: entry.turn for entry in self.entries.values() if entry.turn}
        places = size - sum(entry.can_pause or now - turn.began < ASIDE_SECONDS for entry, turn in turns.items())
        unpausable, long = sum(not entry.can_pause for entry in turns), sum(entry.is_long for entry in turns)
        unserved = -sum(turn.is_pausing or entry.is_ending for entry, turn in turns.items())
        waiting = (entry for entry in self.entries.values() if not entry.turn and not entry.is_ending)
        for entry in sorted(waiting, key=lambda entry: entry.due):
            if (not entry.can_pause and unpausable >= 2 * size) or (entry.is_long and long >= 2 * size - 1):
                continue
            if places > 0:
                places, unpausable, long = places - 1, unpausable + (not entry.can_pause), long + entry.is_long
                self._begin(entry)
            else:
                unserved += entry.due <= now
        for entry, turn in sorted(turns.items(), key=lambda pair: -pair[1].seconds):
            if unserved > 0 and entry.can_pause and turn.worker and not turn.is_pausing:
                turn.worker.send(order="pause")
                turn.is_pausing, unserved = True, unserved - 1

    def _begin(self, entry: Entry) -> None:
        def after(_: object) -> None:
            entry.turn, entry.due = None, time.monotonic() + min(entry.job.seconds, MAX_DELAY)
            entry.publish(entry.job)
            self._dispatch()

        load = Counter(other.turn.gpu for other in self.entries.values() if other.turn)
        gpu = min(self.gpus, key=load.__getitem__, default=None)
        entry.turn = Turn(gpu, asyncio.create_task(self._take_turn(entry)), entry.job.seconds)
        entry.turn.task.add_done_callback(after)
        if entry.job.status == "queued":
            self._change(entry, status="running", started_at=time.time())

    async def _take_turn(self, entry: Entry) -> None:
        turn = entry.turn
        assert turn is not None
        try:
            outcome = await self._call(entry, turn)
        except CrashError as error:
            logger.warning("Worker lost", extra={"job": entry.job.id})
            self._change(entry, crashes=entry.job.crashes + 1)
            if entry.job.crashes >= MAX_CRASHES:
                await self.end(entry, status="failed", error=problem_of(error))
        except DeviceError as error:
            await self.end(entry, status="failed", error=Problem.of(error, status=503))
        except Exception as error:
            if not isinstance(error, FilbertError):
                logger.exception("A turn failed", extra={"job": entry.job.id})
            await self.end(entry, status="failed", error=problem_of(error))
        else:
            if outcome.pop("is_paused"):
                self._change(entry, seconds=turn.seconds, **outcome)
            else:
                await self.end(entry, status="succeeded", seconds=turn.seconds, **outcome)

    async def _call(self, entry: Entry, turn: Turn) -> Any:
        def on_note(note: dict[str, Any]) -> None:
            turn.has_reported = True
            if note.pop("saved", False):
                turn.checkpoints += 1
                self._change(entry, seconds=turn.seconds, **note)
            entry.publish(entry.job if entry.is_ending else entry.updated(seconds=turn.seconds, **note))

        job = entry.job
        async with scratch_folder(self.store.scratch) as scratch, self.pool.worker(turn.gpu) as worker:
            turn.worker, place = worker, {"owner": job.owner, "folder": self.store.path(job), "scratch": scratch}
            logger.info("Turn began", extra={"job": job.id, "pid": worker.process.pid, "gpu": turn.gpu})
            try:
                return await worker.call("take_turn", on_note, overrides=job.overrides, **place)
            except DeviceError:
                worker.kill()  # a driver may not recover within a process
                raise
            finally:
                turn.worker = None

    def _change(self, entry: Entry, **changes: Any) -> None:
        """A change that nobody waits for. Losing it would only repeat some work."""
        if not entry.is_ending:
            entry.publish(entry.updated(**changes))
            self._spawn(self.save(entry.job))

    async def _record(self, entry: Entry, job: JobRecord) -> None:
        """If the database fails, as on a full disk, `run` tries again."""
        try:
            if self.entries.get(job.id) is entry:
                await self.save(job)
            entry.is_saved = True
        except Exception:
            if entry.is_saved:
                logger.exception("A job's state cannot be stored yet", extra={"job": job.id})
            entry.is_saved = False

    def _spawn(self, work: Awaitable[None]) -> None:
        def after(future: asyncio.Future[None]) -> None:
            self._background.discard(future)
            with suppress(asyncio.CancelledError):
                future.exception()

        self._background.add(future := asyncio.ensure_future(work))
        future.add_done_callback(after)
