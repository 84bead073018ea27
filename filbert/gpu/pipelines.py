"""Compute pipelines, cached in memory and on disk."""

import struct
import threading
from typing import Any

import vulkan as vk

from filbert.gpu.calls import reporting
from filbert.gpu.physical import PhysicalDevice
from filbert.kernel import cache
from filbert.kernel.arguments import PUSH_BYTES
from filbert.kernel.device import Counters

# The start of every driver's cache data: its length, version 1, the vendor, the device and the cache UUID.
HEADER = struct.Struct("<4I16s")


class Pipelines:
    """Each shader has its own entry on disk, so that processes never overwrite each other's work."""

    def __init__(self, device: Any, physical: PhysicalDevice, counters: Counters) -> None:
        self._device, self._counters = device, counters
        self._header = HEADER.pack(HEADER.size, 1, physical.vendor_id, physical.device_id, physical.cache_uuid)
        self._lock = threading.Lock()
        self._pipelines: dict[bytes, Any] = {}
        ranges = [vk.VkPushConstantRange(stageFlags=vk.VK_SHADER_STAGE_COMPUTE_BIT, offset=0, size=PUSH_BYTES)]
        with reporting("create a pipeline layout"):
            self.layout = vk.vkCreatePipelineLayout(
                device, vk.VkPipelineLayoutCreateInfo(pPushConstantRanges=ranges), None
            )

    def get(self, spirv: bytes) -> Any:
        with self._lock, reporting("compile a kernel"):
            if spirv not in self._pipelines:
                self._pipelines[spirv] = self._create(spirv)
            return self._pipelines[spirv]

    def destroy(self) -> None:
        for pipeline in self._pipelines.values():
            vk.vkDestroyPipeline(self._device, pipeline, None)
        vk.vkDestroyPipelineLayout(self._device, self.layout, None)

    def _create(self, spirv: bytes) -> Any:
        device, path = self._device, cache.entry_path("pipeline", spirv, self._header)
        stored = cache.read_entry(path) or b""
        # Some drivers crash on another device's data.
        stored = stored if stored.startswith(self._header) else b""
        data = vk.ffi.from_buffer(stored)
        driver_cache = vk.vkCreatePipelineCache(
            device, vk.VkPipelineCacheCreateInfo(initialDataSize=len(stored), pInitialData=data), None
        )
        module = vk.vkCreateShaderModule(device, vk.VkShaderModuleCreateInfo(codeSize=len(spirv), pCode=spirv), None)
        try:
            stage = vk.VkPipelineShaderStageCreateInfo(
                stage=vk.VK_SHADER_STAGE_COMPUTE_BIT, module=module, pName="main"
            )
            description = vk.VkComputePipelineCreateInfo(stage=stage, layout=self.layout, basePipelineIndex=-1)
            pipeline = vk.vkCreateComputePipelines(device, driver_cache, 1, [description], None)[0]
            if not stored:
                self._counters.compilations += 1
                cache.write_entry(path, self._contents(driver_cache))
            return pipeline
        finally:
            vk.vkDestroyShaderModule(device, module, None)
            vk.vkDestroyPipelineCache(device, driver_cache, None)

    def _contents(self, driver_cache: Any) -> bytes:
        size = vk.ffi.new("size_t*")
        vk.lib.vkGetPipelineCacheData(self._device, driver_cache, size, vk.ffi.NULL)
        data = vk.ffi.new("char[]", size[0])
        result = vk.lib.vkGetPipelineCacheData(self._device, driver_cache, size, data)
        return bytes(vk.ffi.buffer(data, size[0])) if result == vk.VK_SUCCESS else b""
