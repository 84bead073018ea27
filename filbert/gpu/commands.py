"""Recording command buffers once, and submitting them with as little delay as Python allows."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import vulkan as vk

from filbert.core.errors import DeviceError
from filbert.gpu.calls import failure, reporting
from filbert.gpu.memory import Allocation
from filbert.gpu.physical import PhysicalDevice
from filbert.kernel.device import Counters

# Polling a fence answers about 25 µs sooner than sleeping on it, which matters only for short work.
POLL_SECONDS = 2e-3
FOREVER = 2**64 - 1
WORK_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT


class Queue:
    """A device's compute queue, which threads may share."""

    def __init__(self, device: Any, physical: PhysicalDevice, counters: Counters) -> None:
        self.device, self.counters = device, counters
        self.handle = vk.vkGetDeviceQueue(device, physical.queue_family, 0)
        self.lock = threading.RLock()
        self.closed = False
        # A software device needs the core that polling would take.
        self.poll_seconds = 0.0 if physical.info.kind == "software" else POLL_SECONDS
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        with reporting("create a command pool"):
            description = vk.VkCommandPoolCreateInfo(flags=flags, queueFamilyIndex=physical.queue_family)
            self._pool = vk.vkCreateCommandPool(device, description, None)
        self._fences: list[Any] = []
        self._idle: deque[tuple[Any, Any]] = deque()

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError("The Vulkan device is closed or was lost. Open it again.")

    @contextmanager
    def record(self) -> Iterator[Commands]:
        """Commands to fill in. They see all earlier work, and the host sees their results."""
        with self.lock, reporting("record commands"):
            self.require_open()
            started = time.perf_counter()
            parts = self._idle.pop() if self._idle else self._new_parts()
            commands = Commands(self, *parts)
            weakref.finalize(commands, self._idle.append, parts)
            vk.vkResetCommandBuffer(commands.handle, 0)
            vk.vkBeginCommandBuffer(commands.handle, vk.VkCommandBufferBeginInfo())
            commands.barrier()
            yield commands
            commands.barrier(vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT)
            vk.vkEndCommandBuffer(commands.handle)
            self.counters.record_seconds += time.perf_counter() - started

    def _new_parts(self) -> tuple[Any, Any]:
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        self._fences.append(vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None))
        return vk.vkAllocateCommandBuffers(self.device, request)[0], self._fences[-1]

    def destroy(self) -> None:
        for fence in self._fences:
            vk.vkDestroyFence(self.device, fence, None)
        vk.vkDestroyCommandPool(self.device, self._pool, None)


class Commands:
    """A command buffer. Its methods call the loader directly, because the wrappers cost more than the GPU."""

    def __init__(self, queue: Queue, handle: Any, fence: Any) -> None:
        self.queue, self.handle, self.dispatches = queue, handle, 0
        self._fence, self._fences = fence, vk.ffi.new("VkFence[]", [fence])
        self._handles = vk.ffi.new("VkCommandBuffer[]", [handle])
        submission = {
            "sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO,
            "commandBufferCount": 1,
            "pCommandBuffers": self._handles,
        }
        self._submission = vk.ffi.new("VkSubmitInfo*", submission)

    def barrier(self, stages: int = WORK_STAGES, access: int = READS | WRITES) -> None:
        barrier = vk.ffi.new("VkMemoryBarrier*", [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, vk.ffi.NULL, WRITES, access])
        vk.lib.vkCmdPipelineBarrier(self.handle, WORK_STAGES, stages, 0, 1, barrier, 0, vk.ffi.NULL, 0, vk.ffi.NULL)

    def copy(self, source: tuple[Allocation, int], target: tuple[Allocation, int], size: int) -> None:
        """Each end is an allocation and a byte in it."""
        region = vk.ffi.new("VkBufferCopy*", [source[0].offset + source[1], target[0].offset + target[1], size])
        vk.lib.vkCmdCopyBuffer(self.handle, source[0].block.buffer, target[0].block.buffer, 1, region)

    def set_arguments(self, layout: Any, address: int) -> None:
        value = vk.ffi.new("uint64_t*", address)
        vk.lib.vkCmdPushConstants(
            self.handle, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, vk.ffi.sizeof("uint64_t"), value
        )

    def dispatch(self, pipeline: Any, across: int, down: int) -> None:
        if self.dispatches:
            self.barrier()
        vk.lib.vkCmdBindPipeline(self.handle, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        vk.lib.vkCmdDispatch(self.handle, across, down, 1)
        self.dispatches += 1

    def run(self) -> None:
        queue, lib, clock = self.queue, vk.lib, time.perf_counter
        with queue.lock:
            queue.require_open()
            started = clock()
            lib.vkResetFences(queue.device, 1, self._fences)
            try:
                result = lib.vkQueueSubmit(queue.handle, 1, self._submission, self._fence)
                submitted = clock()
                if result == vk.VK_SUCCESS:
                    result = self._wait(submitted + queue.poll_seconds)
            except BaseException:
                # Also after Ctrl-C, the device must leave the buffers before the caller reads or frees them.
                lib.vkQueueWaitIdle(queue.handle)
                raise
            counters = queue.counters
            counters.submissions += 1
            counters.dispatches += self.dispatches
            counters.submit_seconds += submitted - started
            counters.wait_seconds += clock() - submitted
            if result != vk.VK_SUCCESS:
                queue.closed = result == vk.VK_ERROR_DEVICE_LOST
                raise failure("run a kernel", vk.exception_codes[result])

    def _wait(self, poll_until: float) -> int:
        status, device, fence, clock = (vk.lib.vkGetFenceStatus, self.queue.device, self._fence, time.perf_counter)
        while (result := status(device, fence)) == vk.VK_NOT_READY:
            if clock() > poll_until:
                return int(vk.lib.vkWaitForFences(device, 1, self._fences, True, FOREVER))
        return int(result)
