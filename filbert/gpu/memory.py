"""A pool of device memory. Small buffers are slots in shared blocks, and large ones have a block each."""

from __future__ import annotations

import ctypes
import functools
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import vulkan as vk
from numpy.typing import NDArray

from filbert.core.errors import DeviceError
from filbert.gpu.calls import failure
from filbert.gpu.commands import Place, Queue
from filbert.gpu.physical import PhysicalDevice
from filbert.kernel.device import Placement

SMALLEST_SLOT = 256
SHARED_BLOCK = 2**20
IDLE_SHARE = 0.25  # of the device's memory, beyond which idle blocks go back before the pool grows
USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
# Flags to look for, best first. Vulkan guarantees that some type has the last.
WANTED = {
    Placement.DEVICE: (vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0),
    Placement.HOST: (MAPPABLE | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, MAPPABLE),
}


@dataclass(frozen=True)
class PoolStatistics:
    reserved_bytes: int  # held from the driver
    used_bytes: int  # in buffers that are alive
    allocations: int  # requests to the driver so far
    reuses: int  # buffers served without one


@dataclass(eq=False)
class _Block:
    buffer: Any
    memory: Any
    size: int
    slot_size: int
    address: int
    mapped: int
    free: list[int] = field(default_factory=list)

    @property
    def used_bytes(self) -> int:
        return self.size - len(self.free) * self.slot_size


@dataclass(eq=False, slots=True)
class Allocation:
    """A slot, which goes back to the pool when nothing refers to it or to a view of it."""

    block: _Block
    offset: int
    returned: deque[tuple[_Block, int]]

    def __del__(self) -> None:
        self.returned.append((self.block, self.offset))

    @property
    def address(self) -> int:
        return self.block.address + self.offset

    def place(self, address: int) -> Place:
        return self.block.buffer, address - self.block.address

    def view(self, size: int) -> NDArray[np.uint8]:
        memory = (ctypes.c_uint8 * self.block.slot_size).from_address(self.block.mapped + self.offset)
        memory.allocation = self  # type: ignore[attr-defined]
        return np.frombuffer(memory, np.uint8, size)


@functools.lru_cache
def slot_size(size: int) -> int:
    """A power of two while small, and beyond that within an eighth of the size."""
    power = 1 << (max(size, SMALLEST_SLOT) - 1).bit_length()
    return power if power <= SHARED_BLOCK else -(-size // (power // 16)) * (power // 16)


class MemoryPool:
    """Enqueued work may still use a slot that has come back. The queue runs in order, so the next user waits for it."""

    def __init__(self, queue: Queue, physical: PhysicalDevice) -> None:
        self._queue, self._device, self._lock, self._physical = queue, queue.device, queue.lock, physical
        self._blocks: dict[tuple[Placement, int], list[_Block]] = defaultdict(list)
        # The garbage collector can run at any point, so it only queues what it frees.
        self._returned: deque[tuple[_Block, int]] = deque()
        self._allocations = self._reuses = 0

    def allocate(self, size: int, placement: Placement) -> Allocation:
        if size > self._physical.max_allocation:
            limit, name = self._physical.max_allocation, self._physical.info.name
            raise DeviceError(f"A buffer of {size:,} bytes is larger than the {limit:,} that {name} can allocate.")
        slot = min(slot_size(size), self._physical.max_allocation)
        with self._lock:
            self._collect()
            block = next((block for block in self._blocks[placement, slot] if block.free), None)
            self._reuses += block is not None
            if block is None:
                block = self._grow(slot, placement)
                self._blocks[placement, slot].append(block)
            return Allocation(block, block.free.pop(), self._returned)

    def statistics(self) -> PoolStatistics:
        with self._lock:
            self._collect()
            blocks = [block for blocks in self._blocks.values() for block in blocks]
            reserved, used = sum(block.size for block in blocks), sum(block.used_bytes for block in blocks)
            return PoolStatistics(reserved, used, self._allocations, self._reuses)

    def release(self) -> None:
        """Give every block that holds no live buffer back to the driver."""
        with self._lock:
            self._queue.finish()
            self._collect()
            for blocks in self._blocks.values():
                for block in [block for block in blocks if not block.used_bytes]:
                    blocks.remove(block)
                    vk.vkDestroyBuffer(self._device, block.buffer, None)
                    vk.vkFreeMemory(self._device, block.memory, None)

    def _collect(self) -> None:
        while self._returned:
            block, offset = self._returned.popleft()
            block.free.append(offset)

    def _grow(self, slot: int, placement: Placement) -> _Block:
        held = self.statistics()
        if held.reserved_bytes - held.used_bytes > IDLE_SHARE * self._physical.info.memory_bytes:
            self.release()
        try:
            try:
                return self._new_block(slot, placement)
            except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory, vk.VkErrorTooManyObjects):
                self.release()
                return self._new_block(slot, placement)
        except vk.VkError as error:
            raise failure(f"allocate {slot:,} bytes", type(error)) from None

    def _new_block(self, slot: int, placement: Placement) -> _Block:
        device, size = self._device, max(slot, SHARED_BLOCK)
        buffer, memory = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=size, usage=USAGE), None), None
        try:
            needs = vk.vkGetBufferMemoryRequirements(device, buffer)
            flags = vk.VkMemoryAllocateFlagsInfo(flags=vk.lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
            type = self._memory_type(needs, placement)
            request = vk.VkMemoryAllocateInfo(pNext=flags, allocationSize=needs.size, memoryTypeIndex=type)
            memory = vk.vkAllocateMemory(device, request, None)
            vk.vkBindBufferMemory(device, buffer, memory, 0)
            mapped = 0
            if placement is Placement.HOST:
                mapped = np.frombuffer(vk.vkMapMemory(device, memory, 0, size, 0), np.uint8).ctypes.data
        except vk.VkError:
            vk.vkDestroyBuffer(device, buffer, None)
            vk.vkFreeMemory(device, memory or vk.ffi.NULL, None)
            raise
        self._allocations += 1
        address = vk.lib.vkGetBufferDeviceAddress(
            device, vk.ffi.addressof(query := vk.VkBufferDeviceAddressInfo(buffer=buffer))
        )
        del query
        return _Block(buffer, memory, size, slot, address, mapped, list(range(0, size, slot)))

    def _memory_type(self, needs: Any, placement: Placement) -> int:
        """Asking a heap for more than its size is not an error that a driver must report."""
        for wanted in WANTED[placement]:
            for index, type in enumerate(self._physical.memory_types):
                if (
                    needs.memoryTypeBits >> index & 1
                    and type.flags & wanted == wanted
                    and needs.size <= type.heap_bytes
                ):
                    return index
        raise vk.VkErrorOutOfDeviceMemory
