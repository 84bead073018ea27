"""The progress of long work, and the way to stop it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from filbert.core.errors import SamplingError
from filbert.core.progress import ProgressBars, Status

type Report = Callable[[int, int | None], None]


def stop_if(cancelled: threading.Event | None) -> None:
    if cancelled and cancelled.is_set():
        raise SamplingError("The run was cancelled.")


@dataclass(frozen=True)
class Watch:
    """`report` hears how much is done, of what total. Setting `cancelled` ends the work with `SamplingError`."""

    shows: bool
    cancelled: threading.Event | None
    report: Report | None

    @contextmanager
    def counting(self, total: int | None) -> Iterator[Callable[[int], None]]:
        """Yields a function that takes how many more are done."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            bars.update(Status(done, total))
            if self.report:
                self.report(done, total)
            stop_if(self.cancelled)

        with ProgressBars(self.shows) as bars:
            advance(0)
            yield advance
