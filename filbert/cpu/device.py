"""The CPU as a device: buffers are NumPy arrays, and chains run on threads."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from filbert.core.errors import DeviceError
from filbert.core.threads import usable_cores
from filbert.cpu.jit import Processor, host_processor, load_library
from filbert.cpu.launch import THREAD_WAKE_SECONDS, CpuLaunch, Kernel
from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.device import Buffer, Counters, Device, DeviceInfo, Launch, Placement, as_rows
from filbert.kernel.emit.llvm_module import emit_llvm
from filbert.kernel.ir import TYPES, Type
from filbert.kernel.passes.bounds import FAULT, Checked, check_bounds
from filbert.kernel.passes.dead_code import remove_dead_code
from filbert.kernel.passes.outline import TILE
from filbert.kernel.schedules import team
from filbert.kernel.schedules.simd import ASSIST, MAIN, Simd

CACHE_LINE = 64
CHECKED_BYTES = 2**27
LONG_SOURCE = 100_000  # characters
THREADS = "cpu_threads"  # an argument that limits them, for work too short to wake them all


@dataclass
class _Enqueued:
    """How long a workgroup took the last time decides whether threads are worth waking."""

    kernel: Kernel
    seconds: float = math.inf


@dataclass(frozen=True)
class _Known:
    checked: Checked | None
    kernels: dict[Simd, Kernel] = field(default_factory=dict)


class CpuDevice(Device):
    """With `checked`, an access out of range raises `KernelError` with its source line, and harms nothing."""

    schedules = ("cpu",)
    packs_loads = False

    def __init__(self, threads: int | None = None, checked: bool = False, processor: Processor | None = None) -> None:
        self.threads = threads or usable_cores()
        self.checked = checked
        self.processor = processor or host_processor()
        lanes, memory = self.processor.target.vector_bits // 64, psutil.virtual_memory().total
        self.info = DeviceInfo("cpu", self.processor.name, "cpu", True, memory, lanes, self.threads)
        self.counters = Counters()
        self._programs: weakref.WeakKeyDictionary[ir.Program, _Known] = weakref.WeakKeyDictionary()
        self._enqueued: weakref.WeakKeyDictionary[ir.Program, _Enqueued] = weakref.WeakKeyDictionary()

    def allocate(self, type: Type, rows: int, length: int, placement: Placement = Placement.DEVICE) -> Buffer:
        size = rows * length * type.bytes
        try:
            # The system would promise the memory, and end the process once it is used.
            if size > CHECKED_BYTES and size > psutil.virtual_memory().available:
                raise MemoryError
            memory = np.empty(size + 2 * CACHE_LINE, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"There is not enough memory for a buffer of {size:,} bytes.") from None
        address = memory.ctypes.data
        start = -address % CACHE_LINE
        return Buffer(self, type, rows, length, address + start, np.ndarray((rows, length), type.dtype, memory, start))

    def wrap(self, array: NDArray[Any]) -> Buffer:
        """A buffer over the memory of a C-contiguous array."""
        rows = as_rows(array)
        return Buffer(self, TYPES[array.dtype], rows.shape[0], rows.shape[1], rows.ctypes.data, rows)

    def put(
        self, arrays: Sequence[NDArray[Any]], interleaved: bool = False, placement: Placement = Placement.DEVICE
    ) -> list[Buffer]:
        return [self.wrap(np.ascontiguousarray(array)) for array in arrays]

    def upload(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        for buffer, array in pairs:
            buffer.array[:] = array.reshape(buffer.rows, buffer.length)

    def download(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        return [buffer.array.copy() for buffer in buffers]

    def read(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        return [buffer.array for buffer in buffers]

    def prepare(
        self, program: ir.Program, chains: int, arguments: Mapping[str, Any], schedule: str | None = None
    ) -> Launch:
        known = self._programs.get(program) or self._programs.setdefault(
            program, _Known(check_bounds(program) if self.checked else None)
        )
        program = known.checked.program if known.checked else program
        fitted, extra = Simd.fit(program, arguments)
        kernel = known.kernels.get(fitted) or known.kernels.setdefault(
            fitted, self._compile(fitted.apply(program), fitted.is_heavy)
        )
        threads = min(self.threads, arguments.get(THREADS) or self.threads)
        workers = min(threads, chains)
        most_blocks = max((count for name, count in extra.items() if name.startswith("blocks")), default=1)
        team_size = min(threads // max(chains, 1), most_blocks) or 1
        mailboxes = self.allocate(Type.I32, workers, team_size * team.MAILBOX_LENGTH)
        faults = self.wrap(np.zeros((chains if self.checked else 0, 3), np.int32))
        arguments = {**arguments, **extra, FAULT: faults, team.MAILBOXES: mailboxes, team.SIZE: team_size}
        buffers = self.bind(kernel.layout, chains, workers, arguments)
        block, boxes = kernel.layout.pack(arguments, buffers), mailboxes.array.reshape(workers, team_size, -1)
        return CpuLaunch(kernel, block, buffers, chains, boxes, self.counters, known.checked, faults)

    def enqueue(
        self, program: ir.Program, workgroups: int, arguments: Mapping[str, Any], indirect: Buffer | None = None
    ) -> None:
        known = self._enqueued.get(program) or self._enqueued.setdefault(
            program, _Enqueued(self._compile([replace(program, name=MAIN, body=remove_dead_code(program.body))]))
        )
        workgroups = workgroups if indirect is None else min(workgroups, int(indirect.array.prod()))
        if workgroups:
            # Threads are woken one by one, so the best number grows with the root of the work.
            workers = min(self.threads, workgroups, math.sqrt(known.seconds * workgroups / THREAD_WAKE_SECONDS))
            block, boxes = known.kernel.layout.pack_by_name(arguments), np.empty((int(workers) or 1, 1, 1), np.int32)
            launch = CpuLaunch(known.kernel, block, {}, workgroups, boxes, self.counters)
            launch.run()
            known.seconds = launch.busy_seconds / workgroups

    def synchronize(self) -> None:
        """The CPU finishes each kernel before it returns."""

    def threads_for_a_chain(self, chains: int, schedule: str | None) -> int:
        return TILE  # whatever the number of cores, because draws must not depend on it

    def _compile(self, programs: list[ir.Program], is_heavy: bool = False) -> Kernel:
        layout = Layout(programs)
        source = emit_llvm(programs, layout, self.processor.target)
        # A long program with little work takes far longer to compile than to run.
        library = load_library(source, self.processor, is_thorough=is_heavy or len(source) < LONG_SOURCE)
        self.counters.compilations += library.was_compiled
        return Kernel(layout, library, library.function(MAIN), library.function(ASSIST) if len(programs) > 1 else None)


@functools.cache
def cpu_device() -> CpuDevice:
    """The device that all of Filbert shares."""
    return CpuDevice()
