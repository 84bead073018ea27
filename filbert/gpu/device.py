"""An open Vulkan device, which runs programs under the group schedule."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import vulkan as vk
from numpy.typing import NDArray

from filbert.core.errors import DeviceError, LoopLimitError
from filbert.gpu.commands import Commands, Queue
from filbert.gpu.memory import MemoryPool
from filbert.gpu.physical import PhysicalDevice, create_device
from filbert.gpu.pipelines import Pipelines
from filbert.gpu.transfers import transfer
from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.device import Buffer, Counters, Device, Launch, Placement
from filbert.kernel.emit.spirv import emit_spirv
from filbert.kernel.ir import Type
from filbert.kernel.passes import loop_guard
from filbert.kernel.schedules.group import Group


@dataclass(frozen=True)
class Shader:
    layout: Layout
    spirv: bytes


class VulkanDevice(Device):
    """Get one from `open_vulkan`. Threads may share it."""

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical, self.info, self.counters = physical, physical.info, Counters()
        self._handle = handle = create_device(physical)
        self.pool = MemoryPool(handle, physical)
        self._queue = Queue(handle, physical, self.counters)
        self._pipelines = Pipelines(handle, physical, self.counters)
        self._shaders: weakref.WeakKeyDictionary[ir.Program, dict[Group, Shader]] = weakref.WeakKeyDictionary()
        self._destroy = weakref.finalize(self, _destroy, handle, self.pool, self._queue, self._pipelines)

    @property
    def closed(self) -> bool:
        return self._queue.closed

    def close(self) -> None:
        """Refuse further work, and free what no live buffer needs. Closing again does nothing."""
        with self._queue.lock:
            self._queue.closed = True
            self._destroy()

    def allocate(self, type: Type, rows: int, length: int, placement: Placement = Placement.DEVICE) -> Buffer:
        size = rows * length * type.bytes
        with self._queue.lock:
            self._queue.require_open()
            allocation = self.pool.allocate(size, placement)
        host = allocation.view(size).view(type.dtype).reshape(rows, length) if placement is Placement.HOST else None
        return Buffer(self, type, rows, length, allocation.address, host, allocation)

    def upload(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        self._transfer([(buffer, array.reshape(buffer.size)) for buffer, array in pairs], upload=True)

    def download(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        pairs = [(buffer, np.empty(buffer.size, buffer.type.dtype)) for buffer in buffers]
        self._transfer(pairs, upload=False)
        return [array.reshape(buffer.rows, buffer.length) for buffer, array in pairs]

    def _transfer(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]], upload: bool) -> None:
        if any(buffer.device is not self for buffer, _ in pairs):
            raise DeviceError(f"A buffer belongs to another device than {self.info.id}.")
        with self._queue.lock:
            self._queue.require_open()
            transfer(self._queue, self.pool, pairs, upload)

    def shader(self, program: ir.Program, schedule: Group) -> Shader:
        shaders = self._shaders.setdefault(program, {})
        if schedule not in shaders:
            if not self.info.f64 and any(
                isinstance(item, ir.Value) and item.type is Type.F64 for item in ir.walk(program.body)
            ):
                raise DeviceError(f'{self.info.name} has no f64. Use device="cpu", or precision="f32".')
            scheduled = schedule.apply(program)
            if self.info.kind == "software":
                scheduled = loop_guard.guard_loops(scheduled, schedule.width)
            layout = Layout(scheduled)
            shaders[schedule] = Shader(layout, emit_spirv(scheduled, layout, schedule.width, self.physical.preserving))
        return shaders[schedule]

    def prepare(self, program: ir.Program, chains: int, arguments: Mapping[str, Any]) -> Launch:
        schedule = Group.fit(program, arguments, self.physical.limits)
        shader, slots = self.shader(program, schedule), None
        if self.info.kind == "software":
            slots = self.allocate(Type.I32, chains, schedule.width, Placement.HOST)
            arguments = {**arguments, loop_guard.SLOTS: slots, loop_guard.LENGTH: loop_guard.EXPECTED}
        buffers = self.bind(shader.layout, chains, chains, arguments)
        (block,) = self.put([np.frombuffer(shader.layout.pack(arguments, buffers), np.int32)])
        with self._queue.record() as commands:
            commands.set_arguments(self._pipelines.layout, block.address)
            commands.dispatch(self._pipelines.get(shader.spirv), chains, 1)
        return _Launch(commands, [block, *buffers.values()], slots)


@dataclass(frozen=True)
class _Launch:
    commands: Commands
    buffers: list[Buffer]  # keeps the recorded addresses alive
    guard_slots: Buffer | None

    def run(self) -> None:
        if self.guard_slots is None:
            self.commands.run()
            return
        self.guard_slots.array.fill(0)
        self.commands.run()
        if (self.guard_slots.array != loop_guard.EXPECTED).any():
            raise LoopLimitError(
                f"{self.guard_slots.device.info.name} is a software Vulkan device that ends loops after about "
                '65,535 iterations, and this work needs more. Use device="cpu", or a real GPU.'
            )


def _destroy(handle: Any, pool: MemoryPool, queue: Queue, pipelines: Pipelines) -> None:
    with queue.lock:
        queue.closed = True
        pipelines.destroy()
        queue.destroy()
        pool.release()
        # A live NumPy view of mapped memory must stay valid, and then the device stays too.
        if not pool.statistics().reserved_bytes:
            vk.vkDestroyDevice(handle, None)
