"""The protocol that the CPU and Vulkan runtimes share: buffers, launches and counters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import KernelError, LimitError
from filbert.kernel import ir
from filbert.kernel.arguments import Layout, evaluate, is_given, look_up, row_length
from filbert.kernel.ir import Space, Type
from filbert.kernel.state import State

# Kernels index with 32-bit integers, and a loop may step a little past its end.
MAX_ELEMENTS = 2**31 - 2**24


class Placement(Enum):
    DEVICE = auto()  # fastest for kernels; the host uploads and downloads
    HOST = auto()  # the host reads and writes it in place, between launches


@dataclass(frozen=True)
class DeviceInfo:
    id: str  # "cpu" or "vulkan:N"
    name: str
    kind: str  # "cpu", "discrete", "integrated", "virtual", "software" or "other"
    f64: bool
    memory_bytes: int
    subgroup_size: int  # on the CPU, the f64 lanes of a vector
    max_threads: int  # of a workgroup, or of the process
    shared_bytes: int = 0
    compute_units: int = 1  # a guess, where the driver does not say
    fast_f64: bool = True  # most GPUs take 16 to 64 times longer than for f32
    driver: str = ""
    missing: tuple[str, ...] = ()  # features without which Filbert cannot use it


@dataclass
class Counters:
    """Totals since the device was opened."""

    dispatches: int = 0
    submissions: int = 0
    compilations: int = 0
    record_seconds: float = 0.0
    submit_seconds: float = 0.0
    wait_seconds: float = 0.0


@dataclass(eq=False, slots=True)
class Buffer:
    """`rows` rows of `length` elements. Its memory is given back when nothing refers to it."""

    device: Device
    type: Type
    rows: int
    length: int
    address: int
    host: NDArray[Any] | None = None
    allocation: Any = None
    interleaved: bool = False  # the memory holds the transpose, so that the lane schedule reads rows side by side

    @property
    def size(self) -> int:
        return self.rows * self.length

    @property
    def bytes(self) -> int:
        return self.size * self.type.bytes

    def part(self, start: int, length: int) -> Buffer:
        """Some of the elements, as one row."""
        host = None if self.host is None else self.host.reshape(1, -1)[:, start : start + length]
        return replace(self, rows=1, length=length, address=self.address + start * self.type.bytes, host=host)

    def __index__(self) -> int:
        """An argument block holds a buffer as its address."""
        return self.address

    @property
    def array(self) -> NDArray[Any]:
        """The memory itself, of shape (rows, length)."""
        if self.host is None:
            raise KernelError("This buffer is in device memory: download it to read it.")
        return self.host


class Launch(Protocol):
    """A kernel with its arguments, ready to run any number of times."""

    is_staged: bool  # each pass of the kernel's main loop takes dispatches of its own

    def run(self, passes: int = 1, operations: float | None = None) -> None:
        """Run the kernel for every chain, and wait for it. Its main loop must end within `passes`.

        `operations` is a guess at the work of all chains, for where the last run says little of the next.
        """


class Device(ABC):
    info: DeviceInfo
    counters: Counters
    schedules: tuple[str, ...]
    packs_loads: bool  # so each thread should read neighbouring elements, where SIMD lanes should read side by side

    @abstractmethod
    def allocate(self, type: Type, rows: int, length: int, placement: Placement = Placement.DEVICE) -> Buffer:
        """A buffer of undefined content."""

    @abstractmethod
    def upload(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        """Copy each array into its buffer, converting its type."""

    @abstractmethod
    def download(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        """Copies of the buffers, of shape (rows, length)."""

    @abstractmethod
    def prepare(
        self, program: ir.Program, chains: int, arguments: Mapping[str, Any], schedule: str | None = None
    ) -> Launch:
        """Compile a program, or find it compiled, and bind its arguments. The first of `schedules` is the default."""

    @abstractmethod
    def enqueue(
        self, program: ir.Program, workgroups: int, arguments: Mapping[str, Any], indirect: Buffer | None = None
    ) -> None:
        """Start a program that names its lanes. All later work on the device sees its results. Nothing is checked.

        `indirect` holds three integers, with the last 1, whose product lowers the number of workgroups.
        """

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all that was enqueued."""

    @abstractmethod
    def threads_for_a_chain(self, chains: int, schedule: str | None) -> int:
        """How many iterations of a long parallel loop run at once. Data can be laid out to suit."""

    def put(
        self, arrays: Sequence[NDArray[Any]], interleaved: bool = False, placement: Placement = Placement.DEVICE
    ) -> list[Buffer]:
        """Buffers that hold these arrays, with a row for each row of a matrix. The CPU does not copy them."""
        buffers = [
            self.allocate(Type(rows.dtype.name), len(rows), rows.shape[1], placement) for rows in map(as_rows, arrays)
        ]
        buffers = [replace(buffer, interleaved=interleaved) for buffer in buffers]
        self.upload(list(zip(buffers, arrays, strict=True)))
        return buffers

    def read(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        """Like `download`, but the CPU gives the memory itself."""
        return self.download(buffers)

    def bind(self, layout: Layout, chains: int, workers: int, arguments: Mapping[str, Any]) -> dict[ir.Array, Buffer]:
        """The checked buffer for each array of a program, with new ones for its temporaries."""
        buffers = {}
        for array in layout.arrays:
            if is_given(array):
                buffers[array] = self._checked(array, look_up(arguments, array.name), chains)
            else:
                buffer = self.allocate(array.type, workers, evaluate(array.length, arguments) or 0)
                buffers[array] = replace(buffer, interleaved=layout.interleaves)
            if buffers[array].interleaved and not layout.interleaves:
                raise KernelError(f"The argument `{array.name}` is interleaved, which only the lane schedule can use.")
            if row_length(array, buffers[array]) > MAX_ELEMENTS:
                raise LimitError(
                    f"An array of {row_length(array, buffers[array]):,} elements exceeds the limit of {MAX_ELEMENTS:,}."
                )
        return buffers

    def _checked(self, array: ir.Array, buffer: object, chains: int) -> Buffer:
        if not isinstance(buffer, Buffer) or buffer.device is not self or buffer.type is not array.type:
            raise KernelError(f"The argument `{array.name}` must be a buffer of {array.type} on {self.info.id}.")
        if array.space is Space.CHAIN and buffer.rows < chains:
            raise KernelError(f"The argument `{array.name}` has {buffer.rows} rows, for {chains} chains.")
        return buffer


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.ndim == 2 else array.reshape(1, array.size)


@dataclass(frozen=True)
class StateBuffers:
    """The host's side of a `State` argument, for all chains."""

    cls: type[State]
    width: int
    integers: Buffer
    reals: Buffer
    vectors: Buffer

    @classmethod
    def zeros(cls, state: type[State], device: Device, chains: int, width: int, real: Type) -> StateBuffers:
        """A state that the host can read and write in place."""
        layout = state.layout
        parts = ((Type.I32, len(layout.integers)), (real, len(layout.reals)), (real, layout.vector_count * width))
        buffers = [device.allocate(type, chains, length, Placement.HOST) for type, length in parts]
        for buffer in buffers:
            buffer.array.fill(0)
        return cls(state, width, *buffers)

    @property
    def buffers(self) -> tuple[Buffer, Buffer, Buffer]:
        return self.integers, self.reals, self.vectors

    def field(self, name: str) -> NDArray[Any]:
        """A view of one field, with chains on its first axis. Of several vectors, it is the first."""
        layout = self.cls.layout
        if name in layout.integers:
            return self.integers.array[:, layout.integers[name]]
        if name in layout.reals:
            return self.reals.array[:, layout.reals[name]]
        start = layout.vectors[name] * self.width
        return np.asarray(self.vectors.array[:, start : start + self.width])
