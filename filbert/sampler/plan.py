"""Choosing the device, the schedule, the tree's place and the precision of a run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from filbert.core.errors import DeviceError, SettingsError
from filbert.core.settings import Placement, Settings
from filbert.cpu.device import cpu_device
from filbert.gpu.registry import choose_vulkan, open_vulkan
from filbert.graph.compile import Precision
from filbert.kernel.device import Device, DeviceInfo
from filbert.sampler.estimate import Workload, step_time
from filbert.sampler.memory import device_bytes, has_room

TYPICAL_TREE, TYPICAL_TUNE = 10, 150  # steps, and draws
# In microseconds. No GPU takes a step sooner than this, so a CPU that does is chosen without starting Vulkan.
QUICKEST_GPU_STEP = 6.0
GPU_SETUP = 50e3  # with the round trips of warm-up
UPLOAD_RATE = 3e3  # bytes in a microsecond, with their rearrangement
# `mixed` must gain enough to pay for its check, which needs a warm-up.
MIXED_HANDICAP, MIXED_SETUP, MIXED_MIN_TUNE, MIXED_MIN_ROWS = 1.15, 10e3, 100, 500


@dataclass(frozen=True)
class Plan:
    info: DeviceInfo
    schedule: str
    tree: str
    precision: Precision
    reason: str = ""

    @property
    def device(self) -> Device:
        return cpu_device() if self.info.kind == "cpu" else open_vulkan(self.info.id)

    @property
    def options(self) -> dict[str, str]:
        """The settings that ask for this plan."""
        return {"device": self.info.id, "schedule": self.schedule, "tree": self.tree, "precision": self.precision.label}

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.options.items())


def plan_sampling(work: Workload, settings: Settings) -> Plan:
    trees = ("device", "host") if settings.tree == "auto" else (settings.tree,)
    tune = TYPICAL_TUNE if settings.tune is None else settings.tune
    steps = (tune + settings.draws) * (settings.steps or TYPICAL_TREE)
    # A recurrence or a factorisation multiplies the errors of its inputs.
    rows = sum(stage.elements for stage in work.stages if stage.is_rows) * (
        not any(stage.is_serial for stage in work.stages)
    )
    return _Chooser(work, settings, trees, steps, tune >= MIXED_MIN_TUNE and rows >= MIXED_MIN_ROWS).choose()


def plan_steps(work: Workload, options: Placement, steps: int) -> Plan:
    """For evaluations outside a run. They have no warm-up in which to check `mixed`."""
    return _Chooser(work, options, ("host",), steps, may_mix=False).choose()


@dataclass(frozen=True)
class _Chooser:
    work: Workload
    options: Placement
    trees: Sequence[str]
    steps: int
    may_mix: bool

    def choose(self) -> Plan:
        options, cpu = self.options, cpu_device().info
        if options.device == "cpu" or options.schedule == "cpu":
            if options.device.startswith("vulkan") or options.schedule not in ("auto", "cpu"):
                raise SettingsError(f"The `{options.schedule}` schedule does not run on the device {options.device}.")
            return self.best([cpu], "The CPU was asked for.")
        if options.device != "auto":
            return self.best([choose_vulkan(options.device)], "The device was asked for.")
        if options.schedule != "auto":
            return self.best([self.gpu()], f"The `{options.schedule}` schedule needs a GPU.")
        on_cpu = self.best([cpu], "The work is too small for a GPU to help.")
        if self.step(on_cpu) < QUICKEST_GPU_STEP or self.time(on_cpu) < 2 * GPU_SETUP:
            return on_cpu
        try:
            gpu = self.gpu()
        except DeviceError as error:
            return self.best([cpu], f"No GPU can be used. {error}")
        return self.best([cpu, gpu], f"The CPU was compared with {gpu.name}.")

    def gpu(self) -> DeviceInfo:
        info = choose_vulkan()
        if info.kind == "software":
            raise DeviceError(f'{info.name} is a software device, which runs only with device="vulkan".')
        if not info.f64 and self.options.precision != "f32":
            raise DeviceError(f"{info.name} has no f64.")
        return info

    def plans(self, info: DeviceInfo) -> Iterator[Plan]:
        options = self.options
        schedules = (
            ("cpu",)
            if info.kind == "cpu"
            else ("group", "grid", "lane")
            if options.schedule == "auto"
            else (options.schedule,)
        )
        precisions = (
            [Precision.F64, Precision.MIXED][: 1 + self.may_mix]
            if options.precision == "auto"
            else [Precision[options.precision.upper()]]
        )
        return itertools.starmap(Plan, itertools.product([info], schedules, self.trees, precisions))

    def step(self, plan: Plan) -> float:
        return step_time(self.work, plan.info, cpu_device().info, plan.schedule, plan.tree, plan.precision)

    def time(self, plan: Plan) -> float:
        time = self.steps * self.step(plan)
        if plan.precision is Precision.MIXED:
            time = MIXED_HANDICAP * time + MIXED_SETUP
        return time + (0 if plan.info.kind == "cpu" else GPU_SETUP + self.work.data_bytes(plan.precision) / UPLOAD_RATE)

    def fits(self, plan: Plan) -> bool:
        options = self.options
        return not isinstance(options, Settings) or has_room(
            plan.info, device_bytes(self.work, options, plan.tree, plan.precision)
        )

    def best(self, devices: Sequence[DeviceInfo], why: str) -> Plan:
        """If no plan fits in memory, the check before the run says so."""
        ranked = sorted(
            (plan for info in devices for plan in self.plans(info)),
            key=lambda plan: (not self.fits(plan), self.time(plan)),
        )
        chosen = ranked[0]
        rival = next((plan for plan in ranked if plan.info is not chosen.info), ranked[1] if ranked[1:] else None)
        why += f" A step of all chains is estimated at {self.step(chosen):,.1f} µs"
        if rival is not None:
            why += f", against {self.step(rival):,.1f} µs with {rival}"
            why += "" if self.fits(rival) else ", which would not fit in memory"
        return Plan(chosen.info, chosen.schedule, chosen.tree, chosen.precision, why + ".")
