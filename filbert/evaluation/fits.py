"""Many fits side by side, and how many go together."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from filbert.core.errors import FilbertError
from filbert.core.settings import Settings
from filbert.evaluation.watch import stop_if
from filbert.graph.node import Kind
from filbert.kernel.device import DeviceInfo
from filbert.models.binding import BoundModel
from filbert.sampler.batch import plan_batch, sample_many
from filbert.sampler.chain import STATISTICS
from filbert.sampler.run import Run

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
