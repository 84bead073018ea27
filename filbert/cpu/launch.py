"""Running a compiled kernel on threads: workers take chains in turn, and each may lead a team."""

import itertools
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from filbert.core.threads import thread_pool
from filbert.cpu.jit import Library
from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.device import Buffer, Counters
from filbert.kernel.passes.bounds import Checked
from filbert.kernel.schedules import team

# Waking a thread takes about this long, so a launch uses threads only if it has this much work for each.
THREAD_WAKE_SECONDS = 5e-5
OPERATION_SECONDS = 1e-10  # on one core, roughly
TURNS_PER_WORKER = 8


@dataclass(frozen=True)
class Kernel:
    layout: Layout
    library: Library
    main: Callable[[bytes, int, int, int], None]
    assist: Callable[[bytes, int, int, int], None] | None


@dataclass
class CpuLaunch:
    kernel: Kernel
    block: bytes
    buffers: Mapping[ir.Array, Buffer]  # keeps the addresses in the block alive
    chains: int
    mailboxes: NDArray[Any]  # by worker and member
    counters: Counters
    checked: Checked | None = None
    faults: Buffer | None = None
    busy_seconds: float = math.inf  # of all workers, in the last run
    is_staged: bool = False

    def run(self, passes: int = 1, operations: float | None = None) -> None:
        started, (workers, team_size, _) = time.perf_counter(), self.mailboxes.shape
        self.mailboxes.fill(team.IDLE)
        expected = self.busy_seconds if operations is None else operations * OPERATION_SECONDS
        if workers * team_size > 1 and expected >= THREAD_WAKE_SECONDS * workers * team_size:
            self._run_on_threads(workers, team_size)
        elif self.chains:
            self.kernel.main(self.block, 0, self.chains, 0)
            self.busy_seconds = time.perf_counter() - started
        self.counters.dispatches += 1
        self.counters.submissions += 1
        self.counters.wait_seconds += time.perf_counter() - started
        if self.checked and self.faults:
            self.checked.require_no_fault(self.faults.array)

    def _run_on_threads(self, workers: int, team_size: int) -> None:
        size = max(self.chains // (workers * TURNS_PER_WORKER), 1)
        starts, pool, states = itertools.count(0, size), thread_pool(), self.mailboxes[..., team.STATE]

        def work(worker: int) -> float:
            started = time.perf_counter()
            while (first := next(starts)) < self.chains:
                self.kernel.main(self.block, first, min(first + size, self.chains), worker)
            states[worker] = team.DISMISSED
            return time.perf_counter() - started

        leaders: list[Future[Any]] = []
        members: list[Future[Any]] = []
        try:
            leaders += (pool.submit(work, worker) for worker in range(1, workers))
            if self.kernel.assist:
                places = itertools.product(range(1, team_size), range(workers))
                members += (pool.submit(self.kernel.assist, self.block, at, at + 1, worker) for at, worker in places)
            self.busy_seconds = work(0)
        finally:
            # Also after Ctrl-C, the others must leave the buffers before the caller reads or frees them.
            states[[0, *(worker for worker, future in enumerate(leaders, 1) if future.cancel())]] = team.DISMISSED
            states[len(leaders) + 1 :] = team.DISMISSED
            wait([future for future in (*leaders, *members) if not future.cancel()])
        self.busy_seconds += sum(future.result() for future in leaders if not future.cancelled())
