"""Warm-up: windows of growing length, after each of which the chains of an item pool what they saw.

Items that reach a stop together are handled together, but nothing passes between them.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.settings import MAX_AUTOMATIC_TUNE, Settings
from filbert.core.threads import thread_pool
from filbert.sampler.ensemble import Ensemble, Shape
from filbert.sampler.warmup.centring import Points
from filbert.sampler.warmup.metric import Reals
from filbert.sampler.warmup.step_size import FIRST_STEP_SIZE
from filbert.sampler.warmup.trajectory_length import MIN_POINTS, best_depths
from filbert.sampler.warmup.window import Window

FIRST_WINDOW, GROWTH = 6, 1.55
# The last window only tunes the step size.
LAST_WINDOW, LAST_SHARE = 25, 0.1
# The first windows are far from the posterior and have a poor metric, so deep trees would be wasted.
EARLY_DEPTHS = 4, 5, 6, 7
# Windows count from 0.
LOW_RANK_FROM, NEAR_FROM, CHECKED_WINDOW, JUDGED_FROM, HARD_FROM = 1, 2, 2, 4, 6
# A posterior that its metric leaves further from normal than this gets more windows, to find its divergences.
MAX_MISFIT = 2.0
# Beyond this its curvature varies so much that it is given smaller steps, though none has diverged yet.
RISKY_MISFIT = 3.0
# Where more draws than this diverge, the target is raised.
MAX_DIVERGING = 0.002
STEP_SIZE_SPREAD = 2.5
ITEMS_FOR_A_THREAD = 128


@dataclass(frozen=True)
class Checked:
    """Draws in the model's coordinates, by item, chain and row, and the least spread of each coordinate."""

    items: NDArray[Any]
    points: Points
    scales: Reals
    is_early: bool


def window_ends(tune: int) -> list[int]:
    """The stops of a warm-up of this length. The last window but one takes what another would not fill."""
    last = min(max(LAST_WINDOW, int(LAST_SHARE * tune)), tune // 3)
    lengths = (round(FIRST_WINDOW * GROWTH**number) for number in itertools.count())
    ends = [*itertools.takewhile(lambda end: end <= 0.8 * (tune - last), itertools.accumulate(lengths))]
    return [*ends, *[tune - last] * (tune - last >= FIRST_WINDOW), tune]


class Warmup:
    """All that it knows is in the ensemble, so a checkpoint of that is enough."""

    def __init__(self, ensemble: Ensemble, settings: Settings) -> None:
        self.ensemble, self.settings = ensemble, settings
        self.ends = window_ends(MAX_AUTOMATIC_TUNE if settings.tune is None else settings.tune)

    def begin(self) -> None:
        field, everything = self.ensemble.field, slice(None)
        field("orders.tune")[:], field("orders.hmc_steps")[:] = self.ends[-1], self.settings.steps or 0
        field("step_size.value")[:], field("step_size.target")[:] = FIRST_STEP_SIZE, self.settings.target_accept
        if self.ends[-1]:
            self._order(everything, 0, 0, self.ends[0])
        else:
            self._release(everything, 0)

    def update(self, arrived: NDArray[Any]) -> list[Checked]:
        """Learn from the windows of these items, and give them their next orders."""
        ensemble, alike = self.ensemble, defaultdict(list)
        facts = (ensemble.field(name)[arrived, 0].tolist() for name in ("draw", "orders.tune"))
        for item, *key in zip(arrived.tolist(), *ensemble.windows[arrived, :2].T.tolist(), *facts, strict=True):
            alike[ensemble.shapes[item], *key].append(item)
        tasks: list[tuple[Any, ...]] = [
            (np.array(members[start : start + ITEMS_FOR_A_THREAD]), *key)
            for key, members in alike.items()
            for start in range(0, len(members), ITEMS_FOR_A_THREAD)
        ]
        each = thread_pool().map if len(arrived) > ITEMS_FOR_A_THREAD else map
        return [checked for checked in each(lambda task: self._update(*task), tasks) if checked]

    @np.errstate(all="ignore")
    def _update(
        self, items: NDArray[Any], shape: Shape, number: int, rows: int, draw: int, tune: int
    ) -> Checked | None:
        window = Window(self.ensemble, items, shape, rows)
        if draw == tune:
            self._finish(window, tune)
        else:
            self._adapt(window, number, draw)
        if draw < tune and number != CHECKED_WINDOW:
            return None
        least = window.metric.scales * (1 + window.metric.stretches.min(axis=1, initial=0))[:, None, None]
        return Checked(items, window.points, least, is_early=draw < tune)

    def _order(self, items: Any, number: int, draw: int, stop: int) -> None:
        field, limit = self.ensemble.field, self.settings.max_tree_depth
        # The first draws of a window still reflect the last metric.
        usable = stop - draw - (stop - draw) // 5
        field("orders.stop")[items] = stop
        field("orders.stride")[items] = max(usable // self.ensemble.window_rows, 1)
        is_early = number < len(EARLY_DEPTHS) and stop < self.ends[-1]
        field("orders.depth")[items] = min(EARLY_DEPTHS[number], limit) if is_early else limit
        field("step_size.crossings")[items], field("step_size.excess")[items] = min(number, JUDGED_FROM), 0.0
        self.ensemble.windows[items] = number, min(usable, self.ensemble.window_rows), stop - draw

    def _release(self, items: Any, tune: int) -> None:
        self.ensemble.field("orders.stop")[items] = tune + self.settings.draws
        self.ensemble.field("orders.depth")[items] = self.settings.max_tree_depth

    def _adapt(self, window: Window, number: int, draw: int) -> None:
        items, settled = window.items, np.zeros(len(window.items), bool)
        if number >= JUDGED_FROM:
            strays, misfits, is_late = window.restart_strays(), window.misfits(), number >= HARD_FROM
            # An early window may owe one divergence to a step size that had not settled.
            diverged = window.notes["diverged"].reshape(len(items), -1)
            is_risky = diverged.sum(axis=1) > (not is_late) + MAX_DIVERGING * diverged.shape[1]
            raised = window.raise_target(is_risky | ((misfits > RISKY_MISFIT) & (number >= HARD_FROM - 1) & ~strays))
            unsettled = strays | raised | ((misfits > MAX_MISFIT) & (not is_late))
            settled = ~unsettled & window.chains_agree() & (self.settings.tune is None)
        window.refit(number >= LOW_RANK_FROM, number >= NEAR_FROM)
        self._order(items, number + 1, draw, self.ends[number + 1])
        if settled.any():
            targets = self.ensemble.field("step_size.target")[items, 0]
            # A higher target makes rejections rarer, so it takes longer to measure.
            for target in np.unique(targets[settled]):
                chosen = items[settled & (targets == target)]
                length = round(max(LAST_WINDOW * max(0.2 / (1 - target), 1), LAST_SHARE * draw))
                tune = min(draw + length, self.ends[-1])
                self._order(chosen, number + 1, draw, tune)
                self.ensemble.field("orders.tune")[chosen] = tune

    def _finish(self, window: Window, tune: int) -> None:
        items, sizes = window.items, self.ensemble.field("step_size.value")
        # Step sizes that differ by chance are averaged. One that is far from the rest belongs to another mode.
        logs = np.log(sizes[items])
        alike = np.abs(logs - np.sort(logs)[:, [logs.shape[1] // 2]]) < np.log(STEP_SIZE_SPREAD)
        typical = (logs * alike).sum(axis=1, keepdims=True) / alike.sum(axis=1, keepdims=True)
        sizes[items] = np.exp(np.where(alike, typical, logs))
        targets = self.ensemble.field("step_size.target")[items]
        self.ensemble.field("step_size.is_careful")[items] = targets > self.settings.target_accept + 1e-6
        self._release(items, tune)
        if not self.settings.steps:
            self._set_lengths(window)

    def _set_lengths(self, window: Window) -> None:
        """HMC with no given number of steps has been NUTS so far."""
        ensemble, items, size, width = self.ensemble, window.items, window.size, self.ensemble.width
        count, is_hmc = ensemble.chains * ensemble.windows[items[0], 2], self.settings.method == "hmc"
        if count >= MIN_POINTS or is_hmc:
            unpadded = np.r_[:size, width : width + size, -1]
            jumps = ensemble.jumps[items].sum(axis=1, dtype=np.float64)[..., unpadded] / count
            offsets = window.sampled.positions - ensemble.field("centre")[items, :, None, :size]
            offsets = offsets.reshape(len(items), -1, size)
            costs, is_matched = ensemble.draw_costs[items], ensemble.field("step_size.matched_limit")[items, 0] > 0
            depths = best_depths(jumps, count, offsets, window.misfits(), costs, is_matched, self.settings)
            # The draw of a tree lies half of its length away, on average.
            # A lone long step is seldom accepted far out in a tail.
            ensemble.field("step_size.is_careful")[items] |= (depths == 1)[:, None]
            name, lengths = ("hmc_steps", 1 << (depths - 1)) if is_hmc else ("depth", depths)
            ensemble.field(f"orders.{name}")[items] = lengths[:, None]
