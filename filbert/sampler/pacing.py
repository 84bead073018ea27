"""Sizing dispatches. Short ones give progress and cancellation, and keep a GPU's watchdog away."""

import time
from collections.abc import Callable

from filbert.core.errors import LoopLimitError

TARGET_SECONDS = 0.05
# Slow on purpose, so that the first dispatch is short on any device.
FIRST_OPERATIONS = 2e7
MAX_GROWTH = 8


class Pacer:
    """`steps` is the most that a chain should take in the next dispatch. No draw depends on it."""

    def __init__(self, operations_per_step: int, ceiling: int) -> None:
        self.ceiling = ceiling
        self.steps = max(min(int(FIRST_OPERATIONS / max(operations_per_step, 1)), ceiling), 1)

    def run(self, dispatch: Callable[[int], int]) -> None:
        """`dispatch` takes a limit and gives the steps taken. If a driver cuts its loops, it runs again with fewer."""
        while True:
            started = time.perf_counter()
            try:
                taken = dispatch(self.steps)
                break
            except LoopLimitError:
                if self.steps == 1:
                    raise
                self.steps = self.ceiling = self.steps // 2
        fitting = int(taken * TARGET_SECONDS / (time.perf_counter() - started))
        self.steps = max(min(fitting, self.steps * MAX_GROWTH, self.ceiling), 1)
