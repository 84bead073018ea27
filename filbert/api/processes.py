"""The server's side of worker processes, which do all that could take long or crash.

A call is one line of JSON. The worker answers with any number of notes, and then with a value or a problem.
"""

import asyncio
import json
import logging
import multiprocessing
import shutil
import socket
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from filbert.api.schemas import Problem
from filbert.api.settings import ServiceSettings
from filbert.core.errors import LimitError, ServiceError

logger = logging.getLogger(__name__)

# Workers are forked from a process that has imported Filbert, so a new one is ready in milliseconds.
CONTEXT = multiprocessing.get_context("forkserver")
MAX_LINE_BYTES = 2**26


class CrashError(ServiceError):
    """A worker ended in the middle of a call."""


@dataclass(eq=False)
class Worker:
    process: BaseProcess
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    gpu: str | None = None

    @property
    def is_alive(self) -> bool:
        return not (self.reader.at_eof() or self.writer.is_closing())

    def send(self, **message: Any) -> None:
        if self.is_alive:
            self.writer.write(json.dumps(message, default=str).encode() + b"\n")

    async def call(self, function: str, on_note: Callable[[Any], Any] = id, /, **arguments: Any) -> Any:
        """Cancelling the call ends the process."""
        self.send(call=function, gpu=self.gpu, arguments=arguments)
        try:
            while "note" in (reply := json.loads(await self.reader.readuntil())):
                on_note(reply["note"])
        except (asyncio.IncompleteReadError, ConnectionError):
            self.kill()
            raise CrashError("A worker process ended unexpectedly. It may have run out of memory.", 503) from None
        except BaseException:
            self.kill()
            raise
        if "traceback" in reply:
            logger.error("A worker failed", extra={"call": function, "exception": reply["traceback"]})
            self.kill()
        if "problem" in reply:
            raise Problem(**reply["problem"]).to_error()
        return reply["value"]

    def kill(self) -> None:
        self.process.kill()
        self.writer.close()


def _serve(*arguments: Any) -> None:
    from filbert.api.worker import serve

    serve(*arguments)


class Pool:
    """Workers start when they are needed. Up to `size` stay warm, and that many calls run at once."""

    def __init__(self, role: str, size: int, settings: ServiceSettings) -> None:
        CONTEXT.set_forkserver_preload(["filbert.api.worker"])
        self.role, self.size, self.settings = role, size, settings
        self._idle: list[Worker] = []
        self._places = asyncio.Semaphore(size)

    async def call(self, function: str, /, **arguments: Any) -> Any:
        """For calls that can be repeated, as one is if its worker dies."""
        try:
            async with self._places, asyncio.timeout(seconds := self.settings.max_call_seconds):
                with suppress(CrashError):
                    async with self.worker() as worker:
                        return await worker.call(function, **arguments)
                async with self.worker() as worker:
                    return await worker.call(function, **arguments)
        except TimeoutError:
            raise LimitError(f"This takes longer than the service's limit of {seconds:g} seconds.") from None

    @asynccontextmanager
    async def worker(self, gpu: str | None = None) -> AsyncIterator[Worker]:
        """The one that was used last, whose caches are warmest."""
        for dead in [worker for worker in self._idle if not worker.is_alive]:
            self._idle.remove(dead)
            dead.kill()
        if suitable := [worker for worker in self._idle if worker.gpu == gpu]:
            self._idle.remove(worker := suitable[-1])
        else:
            worker = await self._start(gpu)
        try:
            yield worker
        finally:
            self._idle += [worker] * worker.is_alive
            if len(self._idle) > self.size:
                self._idle.pop(0).kill()

    async def _start(self, gpu: str | None) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            process = CONTEXT.Process(target=_serve, args=(theirs, self.role, self.settings))
            try:
                await asyncio.to_thread(process.start)
                reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES)
            except BaseException as error:
                ours.close()
                if isinstance(error, OSError | EOFError):
                    raise CrashError(f"A worker process cannot be started: {error}", 503) from None
                raise
        logger.info("Worker started", extra={"role": self.role, "pid": process.pid, "gpu": gpu})
        return Worker(process, reader, writer, gpu)

    def close(self) -> None:
        self.size = 0
        while self._idle:
            self._idle.pop().kill()


@asynccontextmanager
async def scratch_folder(parent: Path) -> AsyncIterator[Path]:
    (folder := parent / uuid.uuid4().hex).mkdir()
    try:
        yield folder
    finally:
        asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, folder, True)  # nobody need wait for it
