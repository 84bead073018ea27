"""How far some work has come, and bars that show it on standard error."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

if TYPE_CHECKING:
    import rich.progress

# A run that ends sooner than this shows nothing, and pays nothing.
DELAY_SECONDS = 0.3
REFRESH_SECONDS = 0.1
MAX_BARS = 8


class ChainProgress(Protocol):
    """The draws and divergences of each chain. `total` counts the draws of warm-up too."""

    @property
    def draws(self) -> Any: ...
    @property
    def divergences(self) -> Any: ...
    @property
    def tune(self) -> int: ...
    @property
    def total(self) -> int: ...


@dataclass(frozen=True)
class Bar:
    name: str
    done: int
    phase: str = ""


@dataclass(frozen=True)
class Status:
    """`done` of `total`, in all. A run has a bar for each chain, or one for all where there are many."""

    done: int = 0
    total: int | None = None
    bars: list[Bar] = field(default_factory=list)

    @classmethod
    def of(cls, run: ChainProgress) -> Self:
        chains = len(run.draws)
        names = [f"chain {chain}" for chain in range(chains)] if chains <= MAX_BARS else [f"{chains:,} chains"]
        columns = (np.array_split(column, len(names)) for column in (run.draws, run.divergences))
        bars = [
            Bar(name, int(draws.mean()), "warm-up" if draws.min() < run.tune else f"{divergences.sum()} divergences")
            for name, draws, divergences in zip(names, *columns, strict=True)
        ]
        return cls(int(run.draws.mean()), int(run.total), bars)


class ProgressBars:
    def __init__(self, enabled: bool) -> None:
        self._due = time.perf_counter() + DELAY_SECONDS if enabled else float("inf")
        self._display: rich.progress.Progress | None = None
        self._latest: Status | ChainProgress = Status()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._display is not None:
            self._draw()
            self._display.stop()

    def update(self, latest: Status | ChainProgress) -> None:
        self._latest = latest
        if time.perf_counter() >= self._due and latest != Status():
            self._draw()
            self._due = time.perf_counter() + REFRESH_SECONDS

    def _draw(self) -> None:
        status = self._latest if isinstance(self._latest, Status) else Status.of(self._latest)
        display = self._display = self._display or _open_display()
        bars = status.bars or [Bar("", status.done)]
        for _ in bars[len(display.task_ids) :]:
            display.add_task("", total=None, phase="")
        for task, bar in zip(display.task_ids, bars, strict=False):
            display.update(task, description=bar.name, completed=bar.done, total=status.total, phase=bar.phase)
        display.refresh()


def _open_display() -> rich.progress.Progress:
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        "{task.fields[phase]}",
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.start()
    return display
