"""The CPU as a device: buffers are NumPy arrays, and chains run on threads."""

from __future__ import annotations

import functools
import itertools
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from filbert.core.errors import DeviceError, KernelError
from filbert.cpu.jit import Function, Processor, host_processor, load_function
from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.device import Buffer, Counters, Device, DeviceInfo, Launch, Placement, as_rows
from filbert.kernel.emit.llvm import emit_llvm
from filbert.kernel.ir import Type
from filbert.kernel.passes.bounds import FAULT, Checked, check_bounds
from filbert.kernel.schedules.simd import schedule_simd

CACHE_LINE = 64
# Waking other threads takes about this long, so a launch that is quicker stays on the caller's.
THREAD_WAKE_SECONDS = 1e-4
BLOCKS_PER_THREAD = 8


@dataclass(frozen=True)
class _Kernel:
    layout: Layout
    function: Function
    checked: Checked | None


class CpuDevice(Device):
    """With `checked`, an access out of range raises `KernelError` with its source line, and harms nothing."""

    def __init__(self, threads: int | None = None, checked: bool = False, processor: Processor | None = None) -> None:
        self.threads = threads or _usable_cores()
        self.checked = checked
        self.processor = processor or host_processor()
        lanes, memory = self.processor.target.vector_bits // 64, psutil.virtual_memory().total
        self.info = DeviceInfo("cpu", self.processor.name, "cpu", True, memory, lanes, self.threads)
        self.counters = Counters()
        self._kernels: weakref.WeakKeyDictionary[ir.Program, _Kernel] = weakref.WeakKeyDictionary()

    def allocate(self, type: Type, rows: int, length: int, placement: Placement = Placement.DEVICE) -> Buffer:
        size = rows * length * type.bytes
        try:
            memory = np.empty(size + 2 * CACHE_LINE, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"There is not enough memory for a buffer of {size:,} bytes.") from None
        start = -memory.ctypes.data % CACHE_LINE
        return self.wrap(memory[start : start + size].view(type.dtype).reshape(rows, length))

    def wrap(self, array: NDArray[Any]) -> Buffer:
        """A buffer over the memory of a C-contiguous array."""
        rows = as_rows(array)
        return Buffer(self, Type(array.dtype.name), rows.shape[0], rows.shape[1], rows.ctypes.data, rows)

    def put(self, arrays: Sequence[NDArray[Any]]) -> list[Buffer]:
        return [self.wrap(np.ascontiguousarray(array)) for array in arrays]

    def upload(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        for buffer, array in pairs:
            buffer.array[:] = array.reshape(buffer.rows, buffer.length)

    def download(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        return [buffer.array.copy() for buffer in buffers]

    def read(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        return [buffer.array for buffer in buffers]

    def prepare(self, program: ir.Program, chains: int, arguments: Mapping[str, Any]) -> Launch:
        kernel = self._kernels.get(program) or self._kernels.setdefault(program, self._compile(program))
        workers = min(self.threads, chains)
        faults = self.wrap(np.zeros((chains if self.checked else 0, 3), np.int32))
        arguments = {**arguments, FAULT: faults}
        buffers = self.bind(kernel.layout, chains, workers, arguments)
        return _Launch(self, kernel, chains, workers, kernel.layout.pack(arguments, buffers), buffers, faults)

    def _compile(self, program: ir.Program) -> _Kernel:
        checked = check_bounds(program) if self.checked else None
        scheduled = schedule_simd(checked.program if checked else program)
        layout = Layout(scheduled)
        function = load_function(emit_llvm(scheduled, layout, self.processor.target), self.processor)
        self.counters.compilations += function.was_compiled
        return _Kernel(layout, function, checked)


@dataclass
class _Launch:
    device: CpuDevice
    kernel: _Kernel
    chains: int
    workers: int
    block: bytes
    buffers: Mapping[ir.Array, Buffer]  # keeps the addresses in the block alive
    faults: Buffer
    busy_seconds: float = THREAD_WAKE_SECONDS  # of the caller's thread, times the threads, in the last run

    def run(self) -> None:
        started = time.perf_counter()
        if self.workers > 1 and self.busy_seconds >= THREAD_WAKE_SECONDS:
            self._run_on_threads()
        elif self.chains:
            self.kernel.function.call(self.block, 0, self.chains, 0)
            self.busy_seconds = time.perf_counter() - started
        counters = self.device.counters
        counters.dispatches += 1
        counters.submissions += 1
        counters.wait_seconds += time.perf_counter() - started
        if self.kernel.checked:
            for fault in self.faults.array[self.faults.array[:, 0] != 0]:
                raise KernelError(self.kernel.checked.describe(*fault))

    def _run_on_threads(self) -> None:
        size = max(self.chains // (self.workers * BLOCKS_PER_THREAD), 1)
        starts = itertools.count(0, size)

        def work(worker: int) -> float:
            started = time.perf_counter()
            while (first := next(starts)) < self.chains:
                self.kernel.function.call(self.block, first, min(first + size, self.chains), worker)
            return time.perf_counter() - started

        others = [_thread_pool(os.getpid()).submit(work, worker) for worker in range(1, self.workers)]
        try:
            self.busy_seconds = work(0)
        finally:
            # Also after Ctrl-C, the others must leave the buffers before the caller reads or frees them.
            wait([future for future in others if not future.cancel()])
        self.busy_seconds += sum(future.result() for future in others if not future.cancelled())


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _thread_pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(max_workers=max(_usable_cores(), 4), thread_name_prefix="filbert")


@functools.cache
def cpu_device() -> CpuDevice:
    """The device that all of Filbert shares."""
    return CpuDevice()
