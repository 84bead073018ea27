"""Recording command buffers once, and submitting them with as little delay as Python allows."""

from __future__ import annotations

import functools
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
from filbert.gpu.physical import PhysicalDevice
from filbert.kernel.device import Counters

# Polling a fence answers about 25 µs sooner than sleeping on it, which matters only for short work.
POLL_SECONDS = 2e-3
FOREVER = 2**64 - 1
RUNNING = 2  # submissions of enqueued work at a time
LONGEST_BACKLOG = 16  # dispatches, beyond which the host waits
WORTH_SUBMITTING = 2**13  # workgroups
BEGIN = vk.ffi.new("VkCommandBufferBeginInfo*", [vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO])
WORK_STAGES = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
READS = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT

type Place = tuple[Any, int]  # a Vulkan buffer, and a byte in it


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
        self._backlog: Commands | None = None
        self._running: deque[Commands] = deque()
        self._spare: list[Commands] = []

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError("The Vulkan device is closed or was lost. Open it again.")

    @contextmanager
    def record(self) -> Iterator[Commands]:
        """Commands to fill in, and then to run any number of times."""
        with self.lock:
            self.require_open()
            started = time.perf_counter()
            parts = self._idle.pop() if self._idle else self._new_parts()
            commands = Commands(self, *parts)
            weakref.finalize(commands, self._idle.append, parts)
            commands.begin()
            yield commands
            commands.end()
            self.counters.record_seconds += time.perf_counter() - started

    def backlog(self) -> Commands:
        """The commands to which enqueued work is added. Hold the lock, and call `advance` afterwards."""
        self.require_open()
        if self._backlog is None:
            commands = self._spare.pop() if self._spare else Commands(self, *self._new_parts())
            commands.begin()
            self._backlog = commands
        return self._backlog

    def advance(self, workgroups: int) -> None:
        """Submit the backlog if it is worth a submission, and the device is about to run dry. Otherwise it grows."""
        is_full = self.backlog().dispatches >= LONGEST_BACKLOG
        if is_full or workgroups >= WORTH_SUBMITTING:
            while self._running and (self._running[0].is_done() or (is_full and len(self._running) >= RUNNING)):
                self._wait_for_oldest()
            if len(self._running) < RUNNING:
                self.flush()

    def flush(self) -> None:
        if commands := self._backlog:
            try:
                self._backlog = None
                commands.end()
                commands.submit()
                self._running.append(commands)
            except BaseException:
                self.closed = True  # because tensors may have missed their work
                raise

    def finish(self) -> None:
        """Wait for all enqueued work."""
        if not self.closed:
            self.flush()
            while self._running:
                self._wait_for_oldest()

    def _wait_for_oldest(self) -> None:
        self._running[0].wait()
        self._spare.append(self._running.popleft())

    def check(self, result: int) -> None:
        if result != vk.VK_SUCCESS:
            self.closed |= result == vk.VK_ERROR_DEVICE_LOST
            raise failure("run a kernel", vk.exception_codes[result])

    def _new_parts(self) -> tuple[Any, Any]:
        request = vk.VkCommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        with reporting("record commands"):
            self._fences.append(vk.vkCreateFence(self.device, vk.VkFenceCreateInfo(), None))
            return vk.vkAllocateCommandBuffers(self.device, request)[0], self._fences[-1]

    def destroy(self) -> None:
        self.closed = True
        vk.lib.vkQueueWaitIdle(self.handle)
        for fence in self._fences:
            vk.vkDestroyFence(self.device, fence, None)
        vk.vkDestroyCommandPool(self.device, self._pool, None)


@functools.cache
def _memory_barrier(access: int) -> Any:
    return vk.ffi.new("VkMemoryBarrier*", [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, vk.ffi.NULL, WRITES, access])


class Commands:
    """A command buffer. Its methods call the loader directly, because the wrappers cost more than the GPU.

    The commands see all earlier work, and the host sees their results.
    """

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

    def begin(self) -> None:
        self.queue.check(vk.lib.vkBeginCommandBuffer(self.handle, BEGIN))
        self.dispatches = 0
        self.barrier()

    def end(self) -> None:
        self.barrier(vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT)
        self.queue.check(vk.lib.vkEndCommandBuffer(self.handle))

    def barrier(self, stages: int = WORK_STAGES, access: int = READS | WRITES) -> None:
        barrier, none = _memory_barrier(access), vk.ffi.NULL
        vk.lib.vkCmdPipelineBarrier(self.handle, WORK_STAGES, stages, 0, 1, barrier, 0, none, 0, none)

    def copy(self, source: Place, target: Place, size: int) -> None:
        region = vk.ffi.new("VkBufferCopy*", [source[1], target[1], size])
        vk.lib.vkCmdCopyBuffer(self.handle, source[0], target[0], 1, region)

    def write(self, target: Place, content: bytes) -> None:
        """Store up to 64 KiB, which travel with the commands."""
        self.barrier()
        vk.lib.vkCmdUpdateBuffer(self.handle, *target, len(content), vk.ffi.from_buffer(content))
        self.barrier()

    def push(self, layout: Any, constants: bytes) -> None:
        content = vk.ffi.from_buffer(constants)
        vk.lib.vkCmdPushConstants(self.handle, layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(constants), content)

    def dispatch(self, pipeline: Any, across: int, down: int, indirect: Place | None = None) -> None:
        if self.dispatches:
            self.barrier()
        vk.lib.vkCmdBindPipeline(self.handle, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        if indirect:
            self.barrier(vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT, vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT)
            vk.lib.vkCmdDispatchIndirect(self.handle, *indirect)
        else:
            vk.lib.vkCmdDispatch(self.handle, across, down, 1)
        self.dispatches += 1

    def run(self) -> None:
        queue = self.queue
        with queue.lock:
            queue.require_open()
            queue.flush()
            try:
                self.submit()
                self.wait()
            except BaseException:
                # Also after Ctrl-C, the device must leave the buffers before the caller reads or frees them.
                vk.lib.vkQueueWaitIdle(queue.handle)
                raise
            queue.counters.dispatches += self.dispatches

    def submit(self) -> None:
        queue, started = self.queue, time.perf_counter()
        vk.lib.vkResetFences(queue.device, 1, self._fences)
        queue.check(vk.lib.vkQueueSubmit(queue.handle, 1, self._submission, self._fence))
        queue.counters.submissions += 1
        queue.counters.submit_seconds += time.perf_counter() - started

    def is_done(self) -> bool:
        return bool(vk.lib.vkGetFenceStatus(self.queue.device, self._fence) == vk.VK_SUCCESS)

    def wait(self) -> None:
        queue, status, clock = self.queue, vk.lib.vkGetFenceStatus, time.perf_counter
        started = clock()
        while (result := status(queue.device, self._fence)) == vk.VK_NOT_READY:
            if clock() - started > queue.poll_seconds:
                vk.lib.vkWaitForFences(queue.device, 1, self._fences, True, FOREVER)
        queue.counters.wait_seconds += clock() - started
        queue.check(result)
