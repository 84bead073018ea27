"""Advancing all chains of a run, with the tree builder on the host or on the device."""

import functools
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import LoopLimitError
from filbert.core.settings import Settings
from filbert.cpu.device import cpu_device
from filbert.graph.compile import compile_graph
from filbert.graph.graph import Graph
from filbert.kernel import ir
from filbert.kernel.analysis import estimate_work
from filbert.kernel.device import Buffer, Device, Placement, StateBuffers
from filbert.kernel.ir import Type
from filbert.kernel.program import build_program
from filbert.sampler.chain import MAX_STEPS, MIN_STEPS, STATISTICS, STOP_DRAW, Chain, build_on_host, sample_on_device
from filbert.sampler.pacing import Pacer
from filbert.sampler.plan import Plan
from filbert.sampler.stepper import Stepper
from filbert.sampler.u_turn import SPAN_VECTORS
from filbert.shaders.philox import Key

# A round trip to a GPU takes about as long as this many operations of one chain, so a few spare steps are cheap.
ROUND_TRIP_OPERATIONS = 200_000
MAX_SPARE_STEPS = 15
MAX_BUDGET = 2**24
MAX_PASSES = 512  # of a staged kernel, each of which adds to its commands


class Driver(ABC):
    """`chains` is the state on the host. After `advance` its integers are current, and after `fetch` all of it."""

    def __init__(self, settings: Settings, seed: int, initial: NDArray[Any], device: Device, real: Type) -> None:
        count, dimension = settings.chains, initial.shape[1]
        self.chains = StateBuffers.zeros(Chain, cpu_device(), count, dimension, real)
        self.chains.field("initial")[:] = initial
        self.control = device.allocate(Type.I32, 1, 3, Placement.HOST)
        self.control.array.fill(0)
        rows = sum(settings.kept_rows)
        self.outputs = [device.allocate(real, count, rows * width) for width in (dimension, len(STATISTICS))]
        self.job: dict[str, Any] = {
            "key": Key.from_seed(seed),
            "tune": settings.tune,
            "kept_warmup": settings.kept_rows[0],
            "thin": settings.thin,
            "target_accept": settings.target_accept,
            "max_depth": settings.max_tree_depth,
            "hmc_steps": settings.steps or 0,
            "spans": device.allocate(real, count, SPAN_VECTORS * settings.max_tree_depth * dimension),
            "draws": self.outputs[0],
            "statistics": self.outputs[1],
        }

    @abstractmethod
    def advance(self, stop_draw: int) -> None:
        """Work for a moment. No chain goes past `stop_draw` transitions."""

    def fetch(self) -> None:  # noqa: B027
        """Bring the whole state to the host."""

    def results(self) -> list[NDArray[Any]]:
        """The positions and the statistics, by chain and row. Rows that no chain reached are undefined."""
        return self.outputs[0].device.read(self.outputs)


@functools.cache
def _host_program(link: Type) -> ir.Program:
    linked = ("request", "positions", "momenta", "gradients", "log_densities")
    return build_program(build_on_host, Type.F64, **dict.fromkeys(linked, link))


class HostTree(Driver):
    """Trees are built on the CPU in f64, from the steps that the device makes for all chains in one submission."""

    def __init__(self, graph: Graph, settings: Settings, seed: int, initial: NDArray[Any], plan: Plan) -> None:
        cpu = cpu_device()
        super().__init__(settings, seed, initial, cpu, Type.F64)
        self.stepper = stepper = Stepper(graph, initial.shape[1], settings.chains, plan)

        def shared(buffer: Buffer) -> Buffer:
            return cpu.wrap(buffer.array)

        request = StateBuffers(stepper.request.cls, stepper.request.width, *map(shared, stepper.request.buffers))
        arguments: dict[str, Any] = {name: shared(buffer) for name, buffer in stepper.results.items()}
        arguments |= {"chain": self.chains, "job": self.job, "control": self.control, "request": request}
        self.builder = cpu.prepare(_host_program(plan.precision.real), settings.chains, arguments)
        spare = 0 if plan.device is cpu else ROUND_TRIP_OPERATIONS // stepper.operations
        self.control.array[0, MIN_STEPS:] = min(spare, MAX_SPARE_STEPS), stepper.capacity

    def advance(self, stop_draw: int) -> None:
        self.control.array[0, STOP_DRAW] = stop_draw
        if self.stepper.counts.any():
            self.stepper.run()
        self.builder.run()


class DeviceTree(Driver):
    """The whole sampler is one kernel, so no chain waits for another's tree."""

    def __init__(self, graph: Graph, settings: Settings, seed: int, initial: NDArray[Any], plan: Plan) -> None:
        self.device = device = plan.device
        super().__init__(settings, seed, initial, device, plan.precision.real)
        is_lane = plan.schedule == "lane"
        parts = device.put([buffer.array for buffer in self.chains.buffers], interleaved=is_lane)
        self.resident = StateBuffers(Chain, self.chains.width, *parts)
        self.job["spans"] = replace(self.job["spans"], interleaved=is_lane)
        compiled = compile_graph(sample_on_device, graph, plan.precision, device)
        arguments = compiled.arguments(graph, device, settings.chains, plan.schedule) | {
            "chain": self.resident,
            "job": self.job,
            "control": self.control,
        }
        self.launch = device.prepare(compiled.program, settings.chains, arguments, plan.schedule)
        operations = estimate_work(compiled.program, arguments).operations
        self.pacer = Pacer(settings.chains * operations, MAX_PASSES if self.launch.is_staged else MAX_BUDGET)

    def advance(self, stop_draw: int) -> None:
        self.control.array[0, STOP_DRAW] = stop_draw
        self.pacer.run(self._dispatch)
        self._fetch(1)

    def fetch(self) -> None:
        self._fetch(3)

    def _fetch(self, parts: int) -> None:
        for buffer, array in zip(self.chains.buffers, self.device.read(self.resident.buffers[:parts]), strict=False):
            np.copyto(buffer.array, array)

    def _dispatch(self, limit: int) -> int:
        # Powers of two keep the recordings of a staged kernel few.
        limit = self.control.array[0, MAX_STEPS] = 1 << (limit.bit_length() - 1) if self.launch.is_staged else limit
        # A software device may cut the dispatch short, and then it must be undone.
        state = [*self.resident.buffers, self.job["spans"]] if self.device.info.kind == "software" else []
        saved = self.device.download(state)
        try:
            self.launch.run(limit)
        except LoopLimitError:
            self.device.upload(list(zip(state, saved, strict=True)))
            raise
        return limit
