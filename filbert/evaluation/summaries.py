"""The summaries of many fits, computed together on the device that sampled them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.cpu.device import cpu_device
from filbert.evaluation.binder import Bound
from filbert.graph.compile import Graphs, Precision
from filbert.kernel.device import Device
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import chain_index, temporary
from filbert.kernel.values import Array
from filbert.sampler.run import Run
from filbert.sampler.summaries import COLUMNS, summarise
from filbert.tensor import from_buffer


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
