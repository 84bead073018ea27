"""Listing, choosing and sharing Vulkan devices, on machines with or without Vulkan."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING

from filbert.core.errors import DeviceError
from filbert.kernel.device import DeviceInfo

if TYPE_CHECKING:
    from filbert.gpu.device import VulkanDevice
    from filbert.gpu.physical import PhysicalDevice

PREFERENCE = ("discrete", "integrated", "virtual", "other", "software")

_lock = threading.RLock()
_opened: dict[str, VulkanDevice] = {}


def _physical_devices() -> list[PhysicalDevice]:
    try:
        from filbert.gpu.physical import physical_devices
    except OSError:
        raise DeviceError(
            "Vulkan is not available: no Vulkan loader is installed. Install your GPU's driver "
            '(on Debian and Ubuntu, also `libvulkan1`), or use device="cpu".'
        ) from None
    with _lock:
        return physical_devices()


def vulkan_devices() -> list[DeviceInfo]:
    """Every Vulkan device. Raises `DeviceError`, with the reason, where there is none."""
    return [physical.info for physical in _physical_devices()]


def choose_vulkan(name: str = "vulkan") -> DeviceInfo:
    """The device `vulkan:N`, or for `vulkan` the one that `FILBERT_GPU` names, or else the most capable."""
    name = (os.environ.get("FILBERT_GPU") or name) if name == "vulkan" else name
    devices = vulkan_devices()
    named = [info for info in devices if name in ("vulkan", info.id)]
    if not named:
        found = ", ".join(f"{info.id} ({info.name})" for info in devices)
        raise DeviceError(f"There is no device {name}. The Vulkan devices are {found}.")
    best = min(named, key=lambda info: (bool(info.missing), PREFERENCE.index(info.kind), -info.memory_bytes))
    if best.missing:
        raise DeviceError(f"{best.id} ({best.name}) lacks what Filbert needs: {', '.join(best.missing)}.")
    return best


def open_vulkan(name: str = "vulkan") -> VulkanDevice:
    """The chosen device. Opening it again gives the same object, until it is closed or lost."""
    info = choose_vulkan(name)
    from filbert.gpu.device import VulkanDevice

    with _lock:
        if info.id not in _opened or _opened[info.id].closed:
            _opened[info.id] = VulkanDevice(next(item for item in _physical_devices() if item.info is info))
        return _opened[info.id]
