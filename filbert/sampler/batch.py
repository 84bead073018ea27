"""Sampling many bound models, with the chains of all that share a program side by side."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from filbert.core.errors import DeadlineError, FilbertError
from filbert.core.settings import Settings
from filbert.graph.compile import Graphs
from filbert.graph.side_by_side import group_width
from filbert.models.binding import BoundModel
from filbert.models.points import initial_positions
from filbert.models.starts import declared_starts
from filbert.sampler.engine import Engine
from filbert.sampler.ensemble import Item
from filbert.sampler.estimate import Workload
from filbert.sampler.memory import memory_needs, require_room
from filbert.sampler.plan import Plan, plan_sampling
from filbert.sampler.run import Run
from filbert.sampler.start import require_samplable
from filbert.sampler.warmup.groups import find_groups

# The grid gives a whole GPU to one item at a time, which is of no use once chains alone can fill it.
MAX_GRID_CHAINS = 256


def plan_batch(typical: BoundModel, count: int, settings: Settings) -> Plan:
    """For `count` items like this one. `mixed` is not chosen, because its check would cost more than it saves."""
    work = Workload.of(typical, count * settings.chains)
    chosen = {"precision": "f64"} if settings.precision == "auto" else {}
    plan = plan_sampling(work, settings.model_copy(update=chosen))
    is_crowded = plan.schedule == "grid" != settings.schedule and work.chains > MAX_GRID_CHAINS
    return replace(plan, schedule="group") if is_crowded else plan


def item_seed(seed: int, key: object) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {key}".encode(), digest_size=8).digest())


def sample_many(
    bounds: Sequence[BoundModel],
    keys: Sequence[object],
    settings: Settings,
    seed: int,
    plan: Plan,
    deadline: float = math.inf,
    poll: Callable[[Engine], object] = lambda engine: None,
    statistics: bool = True,
) -> list[Run | FilbertError]:
    """A run or an error for each item, whose random numbers depend only on the seed and the text of its key.

    `deadline` is the seconds that an item may take, counting its own share of each dispatch. `poll` is called
    between dispatches, and may fail items, or raise to end the batch. Without `statistics`, a run may lack them.
    """
    results: dict[int, Run | FilbertError] = {}
    together: dict[Hashable, dict[int, Item]] = defaultdict(dict)
    known: dict[int, tuple[Hashable, Item]] = {}
    kinds: dict[Hashable, int] = {}
    for number, (bound, key) in enumerate(zip(bounds, keys, strict=True)):
        try:
            graph = bound.density_graph
            # Items that differ only in their data's values share their list of axes.
            if id(graph.axes) not in known:
                require_samplable(bound)
                # Items are padded to the largest, so those with far more parameters go apart.
                traits = graph.signature, (bound.dimension // 64).bit_length(), group_width(graph)
                initial = initial_positions(bound, settings.init) if settings.init or declared_starts(bound) else None
                first = Item(bound, Workload.of(bound, settings.chains), *find_groups(bound), initial, 0)
                known[id(graph.axes)] = kinds.setdefault(traits, len(kinds)), first
            kind, first = known[id(graph.axes)]
            is_same = first.initial is None or first.bound is bound
            initial = first.initial if is_same else initial_positions(bound, settings.init)
        except FilbertError as error:
            results[number] = error
            continue
        groups = find_groups(bound) if first.groups and first.bound is not bound else (first.groups, first.loadings)
        together[number if plan.schedule == "grid" else kind][number] = Item(
            bound, first.work, *groups, initial, item_seed(seed, key)
        )
    for items in together.values():
        for part in _fitting(list(items.items()), settings, plan):
            if isinstance(part, tuple):
                results[part[0]] = part[1]
                continue
            engine = _finished(list(part.values()), settings, plan, deadline, poll)
            results.update(zip(part, engine.results(seed, statistics), strict=True))
    return [results[number] for number in range(len(bounds))]


def _fitting(
    items: list[tuple[int, Item]], settings: Settings, plan: Plan
) -> Iterator[dict[int, Item] | tuple[int, FilbertError]]:
    """Parts that fit in memory, and the error of each item that does not fit alone."""
    largest = max((item.work for _, item in items), key=lambda work: work.dimension)
    everything = settings.model_copy(update={"chains": len(items) * settings.chains})
    try:
        require_room(memory_needs(largest, everything, 0, plan.info, plan.tree, plan.precision), plan.info)
    except FilbertError as error:
        if len(items) == 1:
            yield items[0][0], error
        else:
            for half in items[: len(items) // 2], items[len(items) // 2 :]:
                yield from _fitting(half, settings, plan)
    else:
        yield dict(items)


def _finished(
    items: list[Item], settings: Settings, plan: Plan, deadline: float, poll: Callable[[Engine], object]
) -> Engine:
    graphs = [item.bound.density_graph for item in items]
    engine = Engine(items, Graphs(graphs, None if plan.schedule == "grid" else settings.chains), settings, plan)
    while engine.running.any():
        engine.advance()
        poll(engine)
        for late in np.flatnonzero(engine.running & (engine.seconds > deadline)).tolist():
            engine.fail(late, DeadlineError(f"Sampling did not end within the deadline of {deadline:g} s."))
    return engine
