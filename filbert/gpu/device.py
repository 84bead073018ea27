"""An open Vulkan device."""

from __future__ import annotations

import math
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import vulkan as vk
from numpy.typing import NDArray

from filbert.core.errors import DeviceError
from filbert.gpu.commands import Place, Queue
from filbert.gpu.launch import Shaders, Step, VulkanLaunch, lanes_shader, rectangle
from filbert.gpu.memory import MemoryPool
from filbert.gpu.physical import PhysicalDevice, create_device
from filbert.gpu.pipelines import Pipelines
from filbert.gpu.transfers import transfer
from filbert.kernel import ir
from filbert.kernel.arguments import PUSH_BYTES, Layout
from filbert.kernel.device import Buffer, Counters, Device, Launch, Placement
from filbert.kernel.ir import Type
from filbert.kernel.passes import loop_guard
from filbert.kernel.schedules.dispatch import CHAINS, Schedule
from filbert.kernel.schedules.grid import Grid
from filbert.kernel.schedules.group import Group
from filbert.kernel.schedules.lane import Lane

SCHEDULES: dict[str, type[Schedule]] = {"group": Group, "grid": Grid, "lane": Lane}
ADDRESS = struct.Struct("=Q")


class VulkanDevice(Device):
    """Get one from `open_vulkan`. Threads may share it."""

    schedules = tuple(SCHEDULES)
    packs_loads = True

    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical, self.info, self.counters = physical, physical.info, Counters()
        handle = create_device(physical)
        self.queue = Queue(handle, physical, self.counters)
        self.pool = MemoryPool(self.queue, physical)
        self._pipelines = Pipelines(handle, physical, self.counters)
        self._shaders: weakref.WeakKeyDictionary[ir.Program, dict[Schedule, Shaders]] = weakref.WeakKeyDictionary()
        self._enqueued: weakref.WeakKeyDictionary[ir.Program, tuple[Layout, Any]] = weakref.WeakKeyDictionary()
        self._stop = weakref.finalize(self, _stop, self.queue, self._pipelines)
        self._destroy = weakref.finalize(self, _destroy, handle, self.pool, self._stop)

    @property
    def closed(self) -> bool:
        return self.queue.closed

    def close(self) -> None:
        """Refuse further work, and free what no live buffer needs. The rest goes when this object does."""
        with self.queue.lock:
            self._stop()
            self.pool.release()
            if not self.pool.statistics().reserved_bytes:
                self._destroy()

    def allocate(self, type: Type, rows: int, length: int, placement: Placement = Placement.DEVICE) -> Buffer:
        size = rows * length * type.bytes
        with self.queue.lock:
            self.queue.require_open()
            if placement is Placement.HOST:  # enqueued work may still read the slot, and the host does not queue
                self.queue.finish()
            allocation = self.pool.allocate(size, placement)
        host = allocation.view(size).view(type.dtype).reshape(rows, length) if placement is Placement.HOST else None
        return Buffer(self, type, rows, length, allocation.address, host, allocation)

    def upload(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> None:
        self._transfer([(buffer, _as_stored(buffer, array)) for buffer, array in pairs], upload=True)

    def download(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        pairs = [(buffer, np.empty(buffer.size, buffer.type.dtype)) for buffer in buffers]
        self._transfer(pairs, upload=False)
        return [
            array.reshape(buffer.rows, buffer.length, order="F" if buffer.interleaved else "C")
            for buffer, array in pairs
        ]

    def _transfer(self, pairs: Sequence[tuple[Buffer, NDArray[Any]]], upload: bool) -> None:
        if any(buffer.device is not self for buffer, _ in pairs):
            raise DeviceError(f"A buffer belongs to another device than {self.info.id}.")
        with self.queue.lock:
            self.queue.require_open()
            transfer(self.queue, self.pool, pairs, upload)

    def threads_for_a_chain(self, chains: int, schedule: str | None) -> int:
        return SCHEDULES[schedule or self.schedules[0]].threads(chains, self.physical.limits)

    def prepare(
        self, program: ir.Program, chains: int, arguments: Mapping[str, Any], schedule: str | None = None
    ) -> Launch:
        arguments = {**arguments, CHAINS: chains, loop_guard.LENGTH: loop_guard.EXPECTED}
        fitted, extra = SCHEDULES[schedule or self.schedules[0]].fit(program, arguments, self.physical.limits)
        arguments |= extra
        known = self._shaders.setdefault(program, {})
        shaders = known.get(fitted) or known.setdefault(fitted, Shaders.of(program, fitted, self.physical))
        steps = []
        for number, (dispatch, spirv) in enumerate(zip(shaders.dispatches, shaders.spirv, strict=True)):
            workgroups, slots = rectangle(arguments[dispatch.workgroups], self.physical.max_workgroups), None
            if self.info.kind == "software":
                slots = self.allocate(Type.I32, 1, math.prod(workgroups) * dispatch.width, Placement.HOST)
                arguments[f"{loop_guard.SLOTS}{number}"] = slots
            with self.queue.lock:
                self.queue.require_open()
                steps.append(Step(self._pipelines.get(spirv), workgroups, dispatch.repeated, slots))
        buffers = self.bind(shaders.layout, chains, chains, arguments)
        constants, kept = shaders.layout.pack(arguments, buffers), list(buffers.values())
        if len(constants) > PUSH_BYTES:
            kept += self.put([np.frombuffer(constants, np.int32)])
            constants = ADDRESS.pack(kept[-1].address)
        return VulkanLaunch(self.queue, self._pipelines, steps, constants, kept)

    def enqueue(
        self, program: ir.Program, workgroups: int, arguments: Mapping[str, Any], indirect: Buffer | None = None
    ) -> None:
        layout, pipeline = self._enqueued.get(program) or self._enqueued.setdefault(program, self._compile(program))
        constants = layout.pack_by_name({**arguments, CHAINS: workgroups})
        with self.queue.lock:
            block = self.allocate(Type.I32, 1, len(constants) // 4) if len(constants) > PUSH_BYTES else None
            commands = self.queue.backlog()
            if block:
                commands.write(_place(block), constants)
            commands.push(self._pipelines.layout, ADDRESS.pack(block.address) if block else constants)
            across, down = rectangle(workgroups, self.physical.max_workgroups)
            commands.dispatch(pipeline, across, down, _place(indirect) if indirect else None)
            self.counters.dispatches += 1
            self.queue.advance(workgroups)

    def synchronize(self) -> None:
        with self.queue.lock:
            self.queue.require_open()
            self.queue.finish()

    def _compile(self, program: ir.Program) -> tuple[Layout, Any]:
        layout, spirv = lanes_shader(program, self.physical)
        with self.queue.lock:
            self.queue.require_open()
            return layout, self._pipelines.get(spirv)


def _place(buffer: Buffer) -> Place:
    place: Place = buffer.allocation.place(buffer.address)
    return place


def _as_stored(buffer: Buffer, array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(buffer.rows, buffer.length).ravel("F" if buffer.interleaved else "C")


def _stop(queue: Queue, pipelines: Pipelines) -> None:
    with queue.lock:
        queue.destroy()
        pipelines.destroy()


def _destroy(handle: Any, pool: MemoryPool, stop: Callable[[], None]) -> None:
    stop()
    pool.release()
    # A live NumPy view of mapped memory must stay valid, and then the device stays too.
    if not pool.statistics().reserved_bytes:
        vk.vkDestroyDevice(handle, None)
