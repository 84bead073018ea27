"""Where the chunks of a batch run: in this process, or on the workers of a Dask cluster."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from typing import Any

from filbert.core.errors import DeviceError, SettingsError
from filbert.evaluation.watch import stop_if

POLL_SECONDS, CONNECT_SECONDS = 0.2, 10
QUEUED_FOR_A_WORKER = 2


class Local:
    workers = 1

    def __init__(self, cancelled: threading.Event | None) -> None:
        self.cancelled = cancelled

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    def results[T](self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """In any order. `calls` is read only a little ahead. Here the function takes `cancelled` too."""
        return (function(*arguments, cancelled=self.cancelled) for arguments in calls)


class Cluster(Local):
    """Dask runs a chunk again if its worker dies."""

    def __init__(self, client: Any, cancelled: threading.Event | None) -> None:
        super().__init__(cancelled)
        self._client, self._executor = client, client.get_executor(pure=False)
        self.workers = max(len(client.nthreads()), 1)

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return next(self.results(function, [arguments]))

    def results[T](self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        pending: set[Future[T]] = set()
        for arguments in calls:
            pending.add(self._executor.submit(function, *arguments))
            while len(pending) >= QUEUED_FOR_A_WORKER * self.workers:
                yield from self._finished(pending)
            self.workers = max(len(self._client.nthreads()), 1)
        while pending:
            yield from self._finished(pending)

    def _finished[T](self, pending: set[Future[T]]) -> Iterator[T]:
        stop_if(self.cancelled)
        for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
            pending.remove(future)
            yield future.result()


@contextmanager
def workers_at(scheduler: str | None, cancelled: threading.Event | None) -> Iterator[Local]:
    if scheduler is None:
        yield Local(cancelled)
        return
    try:
        import distributed
    except ImportError:
        raise SettingsError("`scheduler` needs Dask. Install Filbert with its `cluster` extra.") from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"The Dask scheduler at {scheduler} cannot be reached: {error}") from None
    try:
        with client:
            yield Cluster(client, cancelled)
    except (distributed.KilledWorker, CancelledError, OSError) as error:
        raise DeviceError(f"The Dask cluster at {scheduler} lost the batch: {error!r:.300}") from None
