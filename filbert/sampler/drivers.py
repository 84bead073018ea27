"""Advancing all chains of an ensemble, with the tree builder on the host or on the device."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import LoopLimitError
from filbert.core.settings import Settings
from filbert.cpu.device import cpu_device
from filbert.graph.compile import Graphs
from filbert.kernel import ir
from filbert.kernel.device import Buffer, Device, Placement, StateBuffers
from filbert.kernel.ir import Type
from filbert.kernel.program import build_program
from filbert.sampler.chain import MAX_STEPS, MIN_STEPS, STATISTICS, Chain, build_on_host, sample_on_device
from filbert.sampler.ensemble import Ensemble
from filbert.sampler.pacing import Pacer
from filbert.sampler.plan import Plan
from filbert.sampler.stepper import Stepper, geometry_argument
from filbert.sampler.u_turn import SPAN_VECTORS

# A round trip to a GPU takes about as long as this many operations of one chain, so a few spare steps are cheap.
ROUND_TRIP_OPERATIONS = 200_000
MAX_SPARE_STEPS = 15
MAX_BUDGET = 2**24
MAX_PASSES = 128  # of a staged kernel, each of which adds to its commands
STATE, TABLES = ("integers", "reals", "vectors"), ("directions", "stretches", "groups", "loadings")


class Driver(ABC):
    """After `advance` the ensemble's integers are current, and after `fetch` all of it."""

    def __init__(self, ensemble: Ensemble, settings: Settings, device: Device, real: Type, is_lane: bool) -> None:
        self.ensemble, self.count = ensemble, len(ensemble.shapes) * ensemble.chains
        self._copies: list[tuple[str, Buffer, NDArray[Any]]] = []
        self.control = device.allocate(Type.I32, 1, 2, Placement.HOST)
        self.control.array.fill(0)
        # The integers are read after every dispatch, which in the host's memory takes no transfer.
        integers = self.resident(STATE[:1], device, real, self.count, is_lane, near_host=not is_lane)
        others = self.resident(STATE[1:], device, real, self.count, is_lane)
        self.state = StateBuffers(Chain, ensemble.width, *integers, *others)
        spans = device.allocate(real, self.count, SPAN_VECTORS * settings.max_tree_depth * ensemble.width)
        self.spans, rows = replace(spans, interleaved=is_lane), sum(settings.kept_rows)
        self.outputs = [
            device.allocate(real, self.count, rows * width) for width in (ensemble.dimension, len(STATISTICS))
        ]
        # Only the host reads the window, so the device writes it to the host's memory.
        window = device.allocate(real, self.count, ensemble.window[0, 0].size, Placement.HOST)
        window.array.fill(0)
        ensemble.window = window.array.reshape(ensemble.window.shape)
        job = {
            "chains": ensemble.chains,
            "dimension": ensemble.dimension,
            "kept_warmup": settings.kept_rows[0],
            "thin": settings.thin,
            "max_depth": settings.max_tree_depth,
            "window_rows": ensemble.window_rows,
            "spans": self.spans,
            "window": window,
            "jumps": self.resident(["jumps"], device, real, self.count)[0],
            "draws": self.outputs[0],
            "statistics": self.outputs[1],
        }
        geometry = self.geometry(device, real)
        self.arguments: dict[str, Any] = {
            "chain": self.state,
            "job": job,
            "control": self.control,
            "geometry": geometry,
        }

    def resident(
        self,
        names: Sequence[str],
        device: Device,
        real: Type,
        rows: int = 1,
        interleaved: bool = False,
        near_host: bool = False,
    ) -> list[Buffer]:
        """Buffers for some of the ensemble's arrays, which `fetch` and `send` keep in step with them."""
        arrays = [self.ensemble.arrays[name].reshape(rows, -1) for name in names]
        typed = [array.astype(real.dtype, copy=False) if array.dtype.kind == "f" else array for array in arrays]
        buffers = device.put(typed, interleaved, Placement.HOST if near_host else Placement.DEVICE)
        pairs = zip(names, buffers, arrays, strict=True)
        self._copies += [(name, buffer, array) for name, buffer, array in pairs if buffer.host is not array]
        return buffers

    def geometry(self, device: Device, real: Type) -> dict[str, Any]:
        ensemble = self.ensemble
        tables = self.resident(TABLES, device, real)
        return geometry_argument(ensemble.chains, ensemble.stretches.shape[1], ensemble.groups.shape[1], *tables)

    @abstractmethod
    def advance(self) -> None:
        """Work for a moment."""

    def fetch(self, names: Sequence[str] = (*STATE, "jumps")) -> None:
        copies = [(buffer, array) for name, buffer, array in self._copies if name in names]
        far = iter(self.spans.device.read([buffer for buffer, _ in copies if buffer.host is None]))
        for buffer, array in copies:
            np.copyto(array, next(far) if buffer.host is None else buffer.host)

    def send(self, names: Sequence[str] = (*STATE, *TABLES)) -> None:
        """Give the device what the host has changed."""
        for device in {buffer.device for _, buffer, _ in self._copies}:
            device.upload([(b, array) for name, b, array in self._copies if name in names and b.device is device])

    def results(self, statistics: bool = True) -> list[NDArray[Any]]:
        """The positions and the statistics, by item, chain and row. Rows that no chain reached are undefined."""
        ensemble, arrays = self.ensemble, self.spans.device.read(self.outputs[: 1 + statistics])
        shapes = ((len(ensemble.shapes), ensemble.chains, -1, width) for width in (ensemble.dimension, len(STATISTICS)))
        return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=False)]

    def saved(self, rows: int) -> dict[str, NDArray[Any]]:
        """A copy of everything, with this many rows of the results."""
        self.fetch()
        results = {
            name: array[:, :, :rows] for name, array in zip(("draws", "statistics"), self.results(), strict=True)
        }
        copies = {name: array.copy() for name, array in (self.ensemble.arrays | results).items()}
        return copies | {"spans": self.spans.device.download([self.spans])[0]}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        for name, array in self.ensemble.arrays.items():
            np.copyto(array, saved[name])
        results = self.results()
        for array, rows in zip(results, (saved["draws"], saved["statistics"]), strict=True):
            array[:, :, : rows.shape[2]] = rows[:, :, : array.shape[2]]
        self.spans.device.upload([(self.spans, saved["spans"]), *zip(self.outputs, results, strict=True)])
        self.send((*STATE, *TABLES, "jumps"))


@functools.cache
def _host_program(link: Type, has_groups: bool) -> ir.Program:
    linked = ("request", "positions", "momenta", "gradients", "log_densities")
    return build_program(build_on_host, Type.F64, has_groups=has_groups, **dict.fromkeys(linked, link))


class HostTree(Driver):
    """Trees are built on the CPU in f64, from the steps that the device makes for all chains in one submission."""

    def __init__(self, graphs: Graphs, operations: int, ensemble: Ensemble, settings: Settings, plan: Plan) -> None:
        cpu, real = cpu_device(), plan.precision.real
        super().__init__(ensemble, settings, cpu, Type.F64, is_lane=False)
        geometry = self.geometry(plan.device, real)
        self.stepper = stepper = Stepper(graphs, operations, ensemble.width, self.count, plan, geometry)

        def shared(buffer: Buffer) -> Buffer:
            return cpu.wrap(buffer.array)

        request = StateBuffers(stepper.request.cls, stepper.request.width, *map(shared, stepper.request.buffers))
        arguments = {name: shared(buffer) for name, buffer in stepper.results.items()} | self.arguments
        program = _host_program(real, ensemble.has_groups)
        self.builder = cpu.prepare(program, self.count, arguments | {"request": request})
        spare = 0 if plan.device is cpu else ROUND_TRIP_OPERATIONS // operations
        self.control.array[0, [MIN_STEPS, MAX_STEPS]] = min(spare, MAX_SPARE_STEPS), stepper.capacity

    def advance(self) -> None:
        if self.stepper.counts.any():
            self.stepper.run()
        self.builder.run()


class DeviceTree(Driver):
    """The whole sampler is one kernel, so no chain waits for another's tree."""

    def __init__(self, graphs: Graphs, operations: int, ensemble: Ensemble, settings: Settings, plan: Plan) -> None:
        device = plan.device
        self.device, self.operations = device, operations
        super().__init__(ensemble, settings, device, plan.precision.real, plan.schedule == "lane")
        self.launch = graphs.prepare(
            sample_on_device,
            plan.precision,
            device,
            plan.schedule,
            self.count,
            self.arguments,
            has_groups=ensemble.has_groups,
        )
        self.pacer = Pacer(self.count * operations, MAX_PASSES if self.launch.is_staged else MAX_BUDGET)

    def advance(self) -> None:
        self.pacer.run(self._dispatch)

    def _dispatch(self, limit: int) -> int:
        field = self.ensemble.field
        left = np.maximum(field("orders.stop") - field("draw"), 0).astype(np.int64) << field("recent_doublings")
        if self.launch.is_staged:
            # Passes cost time after the chains have stopped. Powers of two keep the recordings few.
            limit = 1 << (min(limit, max(int(left.max()), 16)).bit_length() - 1)
        self.control.array[0, MAX_STEPS] = limit
        # A software device may cut the dispatch short, and then it must be undone.
        state = (
            [*self.state.buffers, self.spans, self.arguments["job"]["jumps"]]
            if self.device.info.kind == "software"
            else []
        )
        saved = self.device.download(state)
        try:
            self.launch.run(limit, self.operations * float(np.minimum(left + 16, limit).sum()))
        except LoopLimitError:
            self.device.upload(list(zip(state, saved, strict=True)))
            raise
        self.fetch(STATE[:1])
        steps = field("recent_steps")
        return int(steps.sum()) // max(int(np.count_nonzero(steps)), 1)
