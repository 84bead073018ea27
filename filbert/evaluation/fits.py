"""Many fits side by side: how many go together, and their summaries, computed on the device that sampled them."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import FilbertError
from filbert.core.settings import Settings
from filbert.cpu.device import cpu_device
from filbert.evaluation.binder import Bound
from filbert.evaluation.watch import stop_if
from filbert.graph.compile import Graphs, Precision
from filbert.graph.node import Kind
from filbert.kernel.device import Device, DeviceInfo
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import chain_index, temporary
from filbert.kernel.values import Array
from filbert.models.binding import BoundModel
from filbert.sampler.batch import plan_batch, sample_many
from filbert.sampler.chain import STATISTICS
from filbert.sampler.run import Run
from filbert.sampler.summaries import COLUMNS, summarise
from filbert.tensor import from_buffer

# What the draws and the data of the fits that run together may take.
CPU_BYTES, GPU_BYTES, GPU_MEMORY_SHARE = 2**28, 2**31, 1 / 8
MAX_TOGETHER, FIRST_FOR_A_CORE = 4096, 4


def memory_budget(info: DeviceInfo) -> int:
    return CPU_BYTES if info.kind in ("cpu", "software") else min(GPU_BYTES, int(info.memory_bytes * GPU_MEMORY_SHARE))


def fit_bytes(bound: BoundModel, scalars: int, settings: Settings) -> int:
    """Roughly what one fit holds, if it has this many scalars to summarise."""
    data = sum(node.size for node in bound.density_graph.nodes if node.kind is Kind.DATA)
    return 8 * (
        settings.chains * sum(settings.kept_rows) * (2 * bound.dimension + scalars + len(STATISTICS)) + 3 * data
    )


def fit_each(
    bind: Callable[[int], BoundModel], keys: Sequence[str], settings: Settings, cancelled: threading.Event | None
) -> Iterator[tuple[BoundModel, Run] | FilbertError]:
    """The fits of similar models, in order. `bind` takes a key's position. `settings` has a seed."""
    assert settings.seed is not None
    plan, size, waiting = None, 1, dict[int, BoundModel | FilbertError]()
    for number in range(len(keys)):
        try:
            bound = waiting[number] = bind(number)
        except FilbertError as error:
            waiting[number] = error
        else:
            plan = plan or plan_batch(bound, len(keys), settings)
            most = FIRST_FOR_A_CORE * plan.info.max_threads if plan.info.kind == "cpu" else MAX_TOGETHER
            size = min(memory_budget(plan.info) // fit_bytes(bound, 0, settings), 4 * most)
        if len(waiting) >= size or number == len(keys) - 1:
            results: dict[int, Any] = dict(waiting)
            if plan and (bounds := {at: item for at, item in waiting.items() if isinstance(item, BoundModel)}):
                arguments = list(bounds.values()), [keys[at] for at in bounds], settings, settings.seed, plan
                runs = sample_many(*arguments, poll=lambda engine: stop_if(cancelled), statistics=False)
                for at, run in zip(bounds, runs, strict=True):
                    results[at] = run if isinstance(run, FilbertError) else (bounds[at], run)
            yield from results.values()
            waiting.clear()


@kernel
def _store(
    density: Callable[..., Any],
    draws: int,
    widest: int,
    points: Array[float],
    starts: Array[int],
    rows: Array[int],
    values: Array[float],
) -> None:
    """A chain serves one draw of one item. `values` is by scalar and draw, and an item has some `rows` of it."""
    item, draw = chain_index() // draws, chain_index() % draws
    width, scalars = (starts[item + 1] - starts[item]) // draws, temporary(widest)
    density(points.part(starts[item] + draw * width, width), scalars)
    for row in range(rows[item], rows[item + 1]):
        values[row * draws + draw] = scalars[row - rows[item]]


def summarise_fits(fits: Sequence[tuple[Bound, Run]]) -> list[NDArray[np.float64]]:
    """For each fit, an array by scalar and column."""
    kinds: dict[Hashable, list[int]] = defaultdict(list)
    by_identity: dict[int, list[int]] = {}
    for number, (bound, run) in enumerate(fits):
        # Hashing a signature is slow, and replayed items share theirs.
        if (key := id(bound.stored.signature)) not in by_identity:
            by_identity[key] = kinds[bound.stored.signature, run.plan.info.id]
        by_identity[key].append(number)
    results: dict[int, NDArray[np.float64]] = {}
    for numbers in kinds.values():
        plan = fits[numbers[0]][1].plan
        tables = _summarise_alike([fits[number] for number in numbers], plan.device if plan.info.f64 else cpu_device())
        results.update(zip(numbers, tables, strict=True))
    return [results[number] for number in range(len(fits))]


def _summarise_alike(fits: Sequence[tuple[Bound, Run]], device: Device) -> Iterable[NDArray[np.float64]]:
    positions = [run.positions[:, run.warmup_rows :] for _, run in fits]
    chains, length, _ = positions[0].shape
    starts = [0, *itertools.accumulate(array.size for array in positions)]
    rows = [0, *itertools.accumulate(len(bound.labels) for bound, _ in fits)]
    points, values = device.allocate(Type.F64, 1, starts[-1]), device.allocate(Type.F64, 1, rows[-1] * chains * length)
    device.upload([(points.part(start, array.size), array) for start, array in zip(starts, positions, strict=False)])
    arguments = dict(
        zip(("starts", "rows"), device.put([np.array(starts, np.int32), np.array(rows, np.int32)]), strict=True)
    )
    numbers = {"draws": chains * length, "widest": int(np.diff(rows).max())}
    graphs, schedule = (
        Graphs([bound.stored for bound, _ in fits], chains * length),
        "cpu" if device.info.kind == "cpu" else "lane",
    )
    everything = {**arguments, **numbers, "points": points, "values": values}
    graphs.prepare(_store, Precision.F64, device, schedule, len(fits) * chains * length, everything).run()
    columns = summarise(from_buffer(values, (rows[-1], chains, length)))
    return np.split(np.stack([columns[name] for name in COLUMNS], axis=1), rows[1:-1])
