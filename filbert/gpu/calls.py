"""Reporting the failures of Vulkan calls as Filbert's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import vulkan as vk

from filbert.core.errors import DeviceError

CAUSES = {
    vk.VkErrorOutOfDeviceMemory: "the device is out of memory",
    vk.VkErrorOutOfHostMemory: "the host is out of memory",
    vk.VkErrorTooManyObjects: "the driver allows no more allocations",
    vk.VkErrorDeviceLost: "the device was lost, and the next run will open it anew",
    vk.VkErrorIncompatibleDriver: "no driver for Vulkan 1.2 or later is installed",
}


def failure(action: str, error: type[Exception]) -> DeviceError:
    return DeviceError(f"Vulkan could not {action}: {CAUSES.get(error, error.__name__)}.")


@contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (vk.VkError, vk.VkException) as error:
        raise failure(action, type(error)) from None
