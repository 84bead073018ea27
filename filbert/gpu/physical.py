"""The Vulkan instance, and what its devices can do."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import vulkan as vk

from filbert.core.errors import DeviceError
from filbert.gpu.calls import reporting
from filbert.kernel.device import DeviceInfo
from filbert.kernel.ir import Type
from filbert.kernel.schedules.dispatch import Limits

KINDS = ("other", "integrated", "discrete", "virtual", "software")
GUESSED_UNITS = {"discrete": 24, "virtual": 24}
SOFTWARE_BLOCK_TILES = 64
API_VERSION = vk.VK_MAKE_VERSION(1, 2, 0)
PORTABILITY = "VK_KHR_portability_enumeration"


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
    preserving: frozenset[Type]  # the float types whose infinities and NaN a shader can ask to keep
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
        application = vk.VkApplicationInfo(pApplicationName="Filbert", apiVersion=API_VERSION)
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
        devices = [_describe(handle, number) for number, handle in enumerate(vk.vkEnumeratePhysicalDevices(instance))]
    if not devices:
        raise DeviceError("Vulkan is installed, but no driver offers a device.")
    return devices


def _query(function: Any, handle: Any, outer: Any, inner: Any) -> Any:
    """Fill one extension structure through `vkGetPhysicalDevice…2`."""
    function(handle, vk.ffi.addressof(head := outer(pNext=inner)))
    del head
    return inner


def _describe(handle: Any, number: int) -> PhysicalDevice:
    basic, features = vk.vkGetPhysicalDeviceProperties(handle), vk.vkGetPhysicalDeviceFeatures(handle)
    extensions = frozenset(item.extensionName for item in vk.vkEnumerateDeviceExtensionProperties(handle, None))
    core11, core12 = vk.VkPhysicalDeviceVulkan11Properties(), vk.VkPhysicalDeviceVulkan12Properties()
    features12, sizes = (vk.VkPhysicalDeviceVulkan12Features(), vk.VkPhysicalDeviceSubgroupSizeControlProperties())
    if basic.apiVersion >= API_VERSION:
        _query(vk.vkGetPhysicalDeviceFeatures2, handle, vk.VkPhysicalDeviceFeatures2, features12)
        for part in (core11, core12, *([sizes] if "VK_EXT_subgroup_size_control" in extensions else [])):
            _query(vk.vkGetPhysicalDeviceProperties2, handle, vk.VkPhysicalDeviceProperties2, part)

    families = enumerate(vk.vkGetPhysicalDeviceQueueFamilyProperties(handle))
    compute = [index for index, family in families if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
    needs = {
        "Vulkan 1.2": basic.apiVersion >= API_VERSION,
        "a compute queue": compute,
        "shaderInt64": features.shaderInt64,
        "bufferDeviceAddress": features12.bufferDeviceAddress,
        "vulkanMemoryModel": features12.vulkanMemoryModel,
        "subgroup arithmetic": core11.subgroupSupportedOperations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT,
    }
    memory = vk.vkGetPhysicalDeviceMemoryProperties(handle)
    types = (memory.memoryTypes[index] for index in range(memory.memoryTypeCount))
    memory_types = tuple(MemoryType(type.propertyFlags, memory.memoryHeaps[type.heapIndex].size) for type in types)
    limits = basic.limits
    width = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
    units, fast_f64 = _compute_units(handle, extensions, KINDS[basic.deviceType])
    info = DeviceInfo(
        id=f"vulkan:{number}",
        name=basic.deviceName,
        kind=KINDS[basic.deviceType],
        f64=bool(features.shaderFloat64),
        memory_bytes=max(
            type.heap_bytes for type in memory_types if type.flags & vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        ),
        subgroup_size=core11.subgroupSize,
        max_threads=width,
        shared_bytes=limits.maxComputeSharedMemorySize,
        compute_units=units,
        fast_f64=fast_f64,
        driver=" ".join(
            vk.ffi.string(text).decode(errors="replace") for text in (core12.driverName, core12.driverInfo)
        ),
        missing=tuple(name for name, present in needs.items() if not present),
    )
    smallest = sizes.minSubgroupSize or core11.subgroupSize
    scheduling = Limits(width, core11.subgroupSize, smallest, info.shared_bytes, units)
    preserves = {
        Type.F32: core12.shaderSignedZeroInfNanPreserveFloat32,
        Type.F64: core12.shaderSignedZeroInfNanPreserveFloat64,
    }
    return PhysicalDevice(
        handle=handle,
        info=info,
        limits=replace(scheduling, max_block_tiles=SOFTWARE_BLOCK_TILES) if info.kind == "software" else scheduling,
        queue_family=compute[0] if compute else -1,
        memory_types=memory_types,
        extensions=extensions,
        preserving=frozenset(type for type, can in preserves.items() if can),
        max_allocation=core11.maxMemoryAllocationSize,
        max_workgroups=limits.maxComputeWorkGroupCount[0],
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
    features12 = vk.VkPhysicalDeviceVulkan12Features(bufferDeviceAddress=True, vulkanMemoryModel=True)
    description = vk.VkDeviceCreateInfo(
        pNext=features12,
        pQueueCreateInfos=queues,
        pEnabledFeatures=features,
        ppEnabledExtensionNames=sorted(physical.extensions & {"VK_KHR_portability_subset"}) or None,
    )
    with reporting(f"open {physical.info.name}"):
        return vk.vkCreateDevice(physical.handle, description, None)
