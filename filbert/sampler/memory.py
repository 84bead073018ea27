"""The memory that a run needs, so that one that cannot fit is refused before it starts."""

from contextvars import ContextVar
from dataclasses import dataclass

import psutil

from filbert.core.errors import LimitError
from filbert.core.settings import Settings
from filbert.graph.compile import Precision
from filbert.kernel.device import DeviceInfo
from filbert.sampler.chain import STATISTICS, Chain
from filbert.sampler.ensemble import window_rows
from filbert.sampler.estimate import Workload
from filbert.sampler.u_turn import SPAN_VECTORS
from filbert.sampler.warmup.metric import room_for_directions

USABLE_SHARE = 0.9  # of a GPU's memory
PADDING = 1.25  # of data that is ordered by group, and rounded up by the pool
# The service sets it in its workers.
max_trace_bytes: ContextVar[float] = ContextVar("max_trace_bytes", default=float("inf"))


@dataclass(frozen=True)
class Needs:
    """In bytes, beyond the caller's own copy of the data."""

    trace: int
    host: int
    device: int = 0

    def __str__(self) -> str:
        on_device = f", and {format_bytes(self.device)} on the device" if self.device else ""
        return f"{format_bytes(self.host)} on the host, with {format_bytes(self.trace)} for its trace{on_device}"


def format_bytes(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def _chain_bytes(dimension: int, settings: Settings) -> int:
    """The tree builders' state, and the draws that they record."""
    vectors = Chain.layout.vector_count + SPAN_VECTORS * settings.max_tree_depth
    vectors += 2 * window_rows(settings.chains, dimension) + -(-room_for_directions(dimension) // settings.chains)
    return 8 * settings.chains * (vectors * dimension + sum(settings.kept_rows) * (dimension + len(STATISTICS)))


def device_bytes(work: Workload, settings: Settings, tree: str, precision: Precision) -> int:
    # A stage with a gather has indexes, and may keep a number for each element and chain.
    kept = sum(stage.elements * (4 * stage.gathers + 8 * work.chains) for stage in work.stages if stage.gathers)
    state = _chain_bytes(work.dimension, settings) if tree == "device" else 8 * 12 * work.chains * work.dimension
    return int(PADDING * work.data_bytes(precision)) + kept + state


def memory_needs(
    work: Workload, settings: Settings, scalars: int, info: DeviceInfo, tree: str, precision: Precision
) -> Needs:
    """The trace has this many `scalars` for each draw."""
    trace = 8 * settings.chains * sum(settings.kept_rows) * (scalars + len(STATISTICS))
    # The trace's copy of the data is made after the CPU's kernels have given up theirs.
    data = max(work.data_bytes(Precision.F64), int(PADDING * work.data_bytes(precision)) * (info.kind == "cpu"))
    host = trace + _chain_bytes(work.dimension, settings) + data
    if info.kind == "cpu":
        return Needs(trace, host)
    return Needs(trace, host, device_bytes(work, settings, tree, precision))


def has_room(info: DeviceInfo, size: int) -> bool:
    return info.kind == "cpu" or size <= USABLE_SHARE * info.memory_bytes


def require_room(needs: Needs, info: DeviceInfo) -> None:
    advice = "Take fewer draws or chains, or store less with `thin` and `var_names`."
    if needs.trace > (limit := max_trace_bytes.get()):
        sizes = format_bytes(needs.trace), format_bytes(limit)
        raise LimitError(f"The result would take {sizes[0]}, and the service's limit is {sizes[1]}. {advice}")
    if needs.host > (free := psutil.virtual_memory().available):
        raise LimitError(f"This run needs memory: {needs}. The host has {format_bytes(free)} free. {advice}")
    if not has_room(info, needs.device):
        raise LimitError(f"This run needs memory: {needs}. {info.name} has {format_bytes(info.memory_bytes)}. {advice}")
