"""The Vulkan instance, and what its devices can do."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import vulkan as vk

from filbert.core.errors import DeviceError
from filbert.gpu.calls import reporting
from filbert.kernel.device import DeviceInfo
from filbert.kernel.schedules.dispatch import Limits, power_of_two

KINDS = ("other", "integrated", "discrete", "virtual", "software")
GUESSED_UNITS = {"discrete": 24, "virtual": 24}
SOFTWARE_BLOCK_TILES = 64
API_VERSION = vk.VK_MAKE_VERSION(1, 2, 0)
# Only to ask for `maxBufferSize`, which is core from here. An instance may name a later version than its devices have.
HIGHEST_VERSION = vk.VK_MAKE_VERSION(1, 3, 0)
PORTABILITY = "VK_KHR_portability_enumeration"
FEATURES_12 = "bufferDeviceAddress", "vulkanMemoryModel", "shaderSubgroupExtendedTypes"


@dataclass(frozen=True)
class MemoryType:
    flags: int
    heap_bytes: int


@dataclass(frozen=True)
class PhysicalDevice:
    handle: Any
    info: DeviceInfo
    limits: Limits
    queue_family: int
    memory_types: tuple[MemoryType, ...]
    extensions: frozenset[str]
    max_allocation: int
    max_workgroups: int
    vendor_id: int
    device_id: int
    cache_uuid: bytes


@functools.cache
def _instance() -> Any:
    with reporting("start"):
        # Drivers such as MoltenVK are listed only on request.
        portable = any(item.extensionName == PORTABILITY for item in vk.vkEnumerateInstanceExtensionProperties(None))
        application = vk.VkApplicationInfo(pApplicationName="Filbert", apiVersion=HIGHEST_VERSION)
        description = vk.VkInstanceCreateInfo(
            flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
            pApplicationInfo=application,
            ppEnabledExtensionNames=[PORTABILITY] if portable else None,
        )
        return vk.vkCreateInstance(description, None)


@functools.cache
def physical_devices() -> list[PhysicalDevice]:
    instance = _instance()
    with reporting("list its devices"):
        handles = vk.vkEnumeratePhysicalDevices(instance)
        devices = [_describe(handle, number, _Report(handle)) for number, handle in enumerate(handles)]
    if not devices:
        raise DeviceError("Vulkan is installed, but no driver offers a device.")
    return devices


def _query(function: Any, handle: Any, outer: Any, inner: Any) -> Any:
    """Fill one extension structure through `vkGetPhysicalDevice…2`."""
    function(handle, vk.ffi.addressof(head := outer(pNext=inner)))
    del head
    return inner


class _Report:
    """What the driver says of a device. Before Vulkan 1.2, the later structures stay empty."""

    def __init__(self, handle: Any) -> None:
        self.basic, self.features = vk.vkGetPhysicalDeviceProperties(handle), vk.vkGetPhysicalDeviceFeatures(handle)
        self.extensions = frozenset(
            item.extensionName for item in vk.vkEnumerateDeviceExtensionProperties(handle, None)
        )
        self.core11, self.core12 = vk.VkPhysicalDeviceVulkan11Properties(), vk.VkPhysicalDeviceVulkan12Properties()
        self.features12 = vk.VkPhysicalDeviceVulkan12Features()
        self.sizes = vk.VkPhysicalDeviceSubgroupSizeControlProperties()
        self.buffers = vk.VkPhysicalDeviceMaintenance4Properties()
        if self.basic.apiVersion >= API_VERSION:
            _query(vk.vkGetPhysicalDeviceFeatures2, handle, vk.VkPhysicalDeviceFeatures2, self.features12)
            optional = [self.sizes] if "VK_EXT_subgroup_size_control" in self.extensions else []
            if "VK_KHR_maintenance4" in self.extensions or self.basic.apiVersion >= HIGHEST_VERSION:
                optional.append(self.buffers)
            for part in self.core11, self.core12, *optional:
                _query(vk.vkGetPhysicalDeviceProperties2, handle, vk.VkPhysicalDeviceProperties2, part)
        families = enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(handle))
        self.compute = [index for index, family in families if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
        types = (memory.memoryTypes[index] for index in range(memory.memoryTypeCount))
        self.memory = tuple(MemoryType(type.propertyFlags, memory.memoryHeaps[type.heapIndex].size) for type in types)

    def missing(self) -> tuple[str, ...]:
        if self.basic.apiVersion < API_VERSION:
            return ("Vulkan 1.2",)
        needs = {
            "a compute queue": self.compute,
            "shaderInt64": self.features.shaderInt64,
            **{name: getattr(self.features12, name) for name in FEATURES_12},
            "subgroup arithmetic": self.core11.subgroupSupportedOperations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT,
            # Without it a driver may assume that nothing is NaN, and a divergence would pass as a good step.
            "shaderSignedZeroInfNanPreserveFloat32": self.core12.shaderSignedZeroInfNanPreserveFloat32,
        }
        return tuple(name for name, present in needs.items() if not present)


def _describe(handle: Any, number: int, report: _Report) -> PhysicalDevice:
    basic, core11, core12, kind = report.basic, report.core11, report.core12, KINDS[report.basic.deviceType]
    widest = min(basic.limits.maxComputeWorkGroupInvocations, basic.limits.maxComputeWorkGroupSize[0])
    units, fast_f64 = _compute_units(handle, report.extensions, kind)
    local = (type for type in report.memory if type.flags & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
    driver = (vk.ffi.string(text).decode(errors="replace") for text in (core12.driverName, core12.driverInfo))
    info = DeviceInfo(
        id=f"vulkan:{number}",
        name=basic.deviceName,
        kind=kind,
        f64=bool(report.features.shaderFloat64 and core12.shaderSignedZeroInfNanPreserveFloat64),
        memory_bytes=max(type.heap_bytes for type in local),
        subgroup_size=core11.subgroupSize,
        max_threads=power_of_two(widest + 1) // 2,  # which kernels need, and Vulkan does not promise
        shared_bytes=basic.limits.maxComputeSharedMemorySize,
        compute_units=units,
        fast_f64=fast_f64,
        driver=" ".join(driver),
        missing=report.missing(),
    )
    smallest = report.sizes.minSubgroupSize or core11.subgroupSize
    largest = min(core11.maxMemoryAllocationSize, info.memory_bytes)
    limits = Limits(info.max_threads, core11.subgroupSize, smallest, info.shared_bytes, units)
    return PhysicalDevice(
        handle=handle,
        info=info,
        limits=replace(limits, max_block_tiles=SOFTWARE_BLOCK_TILES) if kind == "software" else limits,
        queue_family=report.compute[0] if report.compute else -1,
        memory_types=report.memory,
        extensions=report.extensions,
        max_allocation=min(largest, report.buffers.maxBufferSize or largest),
        max_workgroups=basic.limits.maxComputeWorkGroupCount[0],
        vendor_id=basic.vendorID,
        device_id=basic.deviceID,
        cache_uuid=bytes(vk.ffi.buffer(basic.obj.pipelineCacheUUID)),
    )


def _compute_units(handle: Any, extensions: frozenset[str], kind: str) -> tuple[int, bool]:
    """Their number, and whether they are quick at f64. Core Vulkan tells neither."""
    query = functools.partial(_query, vk.vkGetPhysicalDeviceProperties2, handle, vk.VkPhysicalDeviceProperties2)
    if "VK_NV_shader_sm_builtins" in extensions:
        cores = query(vk.VkPhysicalDeviceShaderSMBuiltinsPropertiesNV())
        # Of NVIDIA's large chips, only those for data centres hold 64 warps on a multiprocessor.
        return cores.shaderSMCount, cores.shaderWarpsPerSM == 64 and cores.shaderSMCount >= 56
    if "VK_AMD_shader_core_properties" in extensions:
        cores = query(vk.VkPhysicalDeviceShaderCorePropertiesAMD())
        # Each has half the lanes of an NVIDIA multiprocessor.
        return max(
            cores.shaderEngineCount * cores.shaderArraysPerEngineCount * cores.computeUnitsPerShaderArray // 2, 1
        ), False
    return GUESSED_UNITS.get(kind, 4), False


def create_device(physical: PhysicalDevice) -> Any:
    """A logical device with one compute queue, and the features that kernels use."""
    priorities = [1.0]
    queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=physical.queue_family, pQueuePriorities=priorities)]
    features = vk.VkPhysicalDeviceFeatures(shaderInt64=True, shaderFloat64=physical.info.f64)
    features12 = vk.VkPhysicalDeviceVulkan12Features(**dict.fromkeys(FEATURES_12, True))
    description = vk.VkDeviceCreateInfo(
        pNext=features12,
        pQueueCreateInfos=queues,
        pEnabledFeatures=features,
        ppEnabledExtensionNames=sorted(physical.extensions & {"VK_KHR_portability_subset"}) or None,
    )
    with reporting(f"open {physical.info.name}"):
        return vk.vkCreateDevice(physical.handle, description, None)
