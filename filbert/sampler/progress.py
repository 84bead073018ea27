"""Progress bars on standard error."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Self

import numpy as np

from filbert.kernel.device import StateBuffers

if TYPE_CHECKING:
    from rich.progress import Progress

# A run that ends sooner than this shows nothing, and pays nothing.
DELAY_SECONDS = 0.3
REFRESH_SECONDS = 0.1
MAX_BARS = 8


class ProgressBars:
    """One bar for each chain, or one for all where there are many."""

    def __init__(self, chains: int, tune: int, total: int, enabled: bool) -> None:
        self.chains, self.tune, self.total = chains, tune, total
        self._due = time.perf_counter() + DELAY_SECONDS if enabled else float("inf")
        self._display: Progress | None = None
        self._latest: StateBuffers | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._display is not None:
            self._draw()
            self._display.stop()

    def update(self, state: StateBuffers) -> None:
        self._latest = state
        if time.perf_counter() >= self._due:
            self._draw()
            self._due = time.perf_counter() + REFRESH_SECONDS

    def _draw(self) -> None:
        assert self._latest is not None
        display = self._display = self._display or self._open()
        columns = (np.array_split(self._latest.field(name), len(display.task_ids)) for name in ("draw", "divergences"))
        for task, draws, divergences in zip(display.task_ids, *columns, strict=True):
            phase = "warm-up" if draws.min() < self.tune else f"{divergences.sum()} divergences"
            display.update(task, completed=int(draws.mean()), phase=phase)
        display.refresh()

    def _open(self) -> Progress:
        from rich import progress
        from rich.console import Console

        columns = (
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
        )
        display = progress.Progress(
            *columns,
            "{task.fields[phase]}",
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        for name in (
            [f"chain {chain}" for chain in range(self.chains)]
            if self.chains <= MAX_BARS
            else [f"{self.chains:,} chains"]
        ):
            display.add_task(name, total=self.total, phase="")
        display.start()
        return display
