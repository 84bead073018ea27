"""Choosing where and how a run takes place."""

from dataclasses import dataclass

from filbert.core.errors import SettingsError
from filbert.core.settings import Placement, Settings
from filbert.cpu.device import cpu_device
from filbert.gpu.registry import open_vulkan
from filbert.graph.compile import Precision
from filbert.kernel.device import Device


@dataclass(frozen=True)
class Plan:
    device: Device
    schedule: str
    tree: str
    precision: Precision


def choose_device(options: Placement) -> Device:
    return cpu_device() if options.device in ("auto", "cpu") else open_vulkan(options.device)


def choose_precision(options: Placement) -> Precision:
    return Precision.F64 if options.precision == "auto" else Precision[options.precision.upper()]


def choose_plan(settings: Settings) -> Plan:
    device = open_vulkan() if (settings.device, settings.schedule) == ("auto", "group") else choose_device(settings)
    schedule = "cpu" if device.info.kind == "cpu" else "group"
    if settings.schedule not in ("auto", schedule):
        raise SettingsError(f"The `{settings.schedule}` schedule does not run on the device {device.info.id}.")
    tree = settings.tree if settings.tree != "auto" else "device" if schedule == "cpu" else "host"
    return Plan(device, schedule, tree, choose_precision(settings))
