"""The draws that the chains of some items noted in a window of warm-up, and what is learnt from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.settings import Settings
from filbert.sampler.chain import NOTES
from filbert.sampler.ensemble import Ensemble, Shape
from filbert.sampler.warmup.centring import Hierarchy, Points
from filbert.sampler.warmup.matching import matched_limits
from filbert.sampler.warmup.metric import (
    Metric,
    Reals,
    deviations,
    fit_metric,
    own_scales,
    room_for_directions,
    squares,
)
from filbert.sampler.warmup.step_size import MAX_STEP_SIZE

# Chains agree if, for every parameter, the means of their halves vary by less than this share of its variance.
MAX_DISAGREEMENT = 0.35
USUAL_TARGET, MAX_RAISED_TARGET = Settings().target_accept, 0.95
# A chain is restarted beside the best if the log of its mode's mass is less by this, and a half for each parameter.
NEGLIGIBLE_MASS = 15.0


class Window:
    """Arrays are by item, chain and row, and row 0 is the latest draw.

    `sampled` is in the sampler's coordinates, and `points` in the model's.
    """

    def __init__(self, ensemble: Ensemble, items: NDArray[Any], shape: Shape, rows: int) -> None:
        self.ensemble, self.items, self.size = ensemble, items, shape.dimension
        noted, width = ensemble.window[items, :, :rows].astype(np.float64, copy=False), ensemble.width
        self.notes = dict(zip(NOTES, noted[..., 2 * width :].transpose(3, 0, 1, 2), strict=True))
        self.metric = Metric(
            ensemble.field("tree.trajectory.scales")[items, :, : self.size].astype(np.float64, copy=False),
            ensemble.field("tree.trajectory.blocks")[items],
            ensemble.directions[items, :, : self.size],
            ensemble.stretches[items],
        )
        self.white_gradients = noted[..., width : width + self.size]
        gradients = self.metric.plain_gradients(self.white_gradients)
        self.sampled = self.points = Points(noted[..., : self.size], gradients, self.notes["log_density"])
        self.hierarchy = Hierarchy(shape.groups, ensemble.loadings[items, :, : self.size]) if shape.groups else None
        if self.hierarchy:
            self.points = self.hierarchy.converted(self.sampled, to_model=True)

    def restart_strays(self) -> NDArray[np.bool_]:
        """Move each chain that has come to rest in a mode of no weight to the best chain. It says in which items."""
        values, margin = self.sampled.log_densities, NEGLIGIBLE_MASS + self.size / 2
        heights, half = values.mean(axis=2), values.shape[2] // 2
        deficits = heights.max(axis=1, keepdims=True) - heights
        strays = deficits > margin
        if strays.any():
            xx, gg = (squares(deviations(part)) for part in (self.sampled.positions, self.sampled.gradients))
            masses = heights + np.log(own_scales(xx, gg, self.metric.scales)).sum(axis=2)
            climbs = values[..., :half].mean(axis=2) - values[..., half:].mean(axis=2)
            best = heights.argmax(axis=1)
            strays &= (masses[np.arange(len(best)), best, None] - masses > margin) & (climbs < deficits / 4)
            for at, chain in np.argwhere(strays):
                self._copy_chain(at, best[at], chain)
        return np.asarray(strays.any(axis=1))

    def _copy_chain(self, at: int, source: int, chain: int) -> None:
        arrays = *vars(self.points).values(), *vars(self.sampled).values(), self.white_gradients, self.notes["diverged"]
        rows = self.white_gradients.shape[2]
        for array in arrays:
            array[at, chain] = np.roll(array[at, source], (chain + 1) * rows // (self.ensemble.chains + 1), axis=0)
        self.metric.scales[at, chain] = self.metric.scales[at, source]
        sizes, item = self.ensemble.field("step_size.value"), self.items[at]
        sizes[item, chain] = sizes[item, source]
        self.ensemble.restarts[item] += 1

    def raise_target(self, wanted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Divergences bias the draws, and smaller steps often end them. It says which items now aim higher."""
        targets = self.ensemble.field("step_size.target")
        old = targets[self.items, 0]
        raised = wanted & (old < MAX_RAISED_TARGET - 1e-6)
        targets[self.items[raised]] = np.minimum((1 + old[raised, None]) / 2, MAX_RAISED_TARGET)
        return np.asarray(raised)

    def misfits(self) -> Reals:
        """The mean variance of the draws times that of the gradients, under the metric: 1 for a normal that it fits."""
        x, g = self.metric.white_positions(deviations(self.sampled.positions)), deviations(self.white_gradients)
        count = x.shape[1] * (x.shape[2] - 1) * self.size
        return np.asarray(squares(x).sum(axis=(1, 2)) * squares(g).sum(axis=(1, 2)) / count**2)

    def chains_agree(self) -> NDArray[np.bool_]:
        values = np.concatenate([self.points.positions, self.points.log_densities[..., None]], axis=3)
        items, chains, rows, width = values.shape
        halves = values[:, :, : rows // 2 * 2].reshape(items, 2 * chains, rows // 2, width)
        within = squares(deviations(halves)).mean(axis=1) / (rows // 2 - 1)
        excess = halves.mean(axis=2).var(axis=1, ddof=1) / within - 1 / (rows // 2)
        return np.asarray((excess < MAX_DISAGREEMENT).all(axis=1))

    def refit(self, may_be_low_rank: bool, is_near: bool) -> None:
        """The centring and the kind of step change only if the chains are near the posterior."""
        ensemble, items, size, field = self.ensemble, self.items, self.size, self.ensemble.field
        if self.hierarchy and is_near:
            hierarchy = self.hierarchy.fitted(self.points)
            self.sampled = hierarchy.converted(self.points, to_model=False)
            ensemble.set_hierarchy(items, hierarchy)
        x, g = deviations(self.sampled.positions), deviations(self.sampled.gradients)
        rank = may_be_low_rank * room_for_directions(size)
        self.metric = fit_metric(x, g, self.metric, rank, ensemble.block_costs[items])
        white = self.metric.white_gradients(self.sampled.gradients)
        self._refit_steps(x, deviations(white), is_near)
        field("tree.trajectory.scales")[items, :, :size] = self.metric.scales
        field("tree.trajectory.blocks")[items] = self.metric.blocks
        ensemble.directions[items, :, :size], ensemble.stretches[items] = self.metric.directions, self.metric.stretches
        field("centre")[items, :, :size] = self.sampled.positions.mean(axis=(1, 2))[:, None]
        for name in "tree.draw.position", "origin":
            field(name)[items, :, :size] = self.sampled.positions[:, :, 0]
        field("tree.draw.gradient")[items, :, :size] = white[:, :, 0]
        field("tree.draw.log_density")[items] = self.sampled.log_densities[:, :, 0]

    def _refit_steps(self, x: Reals, white: Reals, is_near: bool) -> None:
        """From the deviations of the draws, and those of their gradients under the new metric."""
        ensemble, items = self.ensemble, self.items
        sizes, limits, targets = (ensemble.field(f"step_size.{name}") for name in ("value", "matched_limit", "target"))
        # The largest gradients limit the step size, so their change predicts its change.
        ratios = np.sqrt(squares(deviations(self.white_gradients)).sum(axis=2) / squares(white).sum(axis=2))
        if is_near and ensemble.may_match[items].any():
            errors = squares(self.metric.white_positions(x) + white).sum(axis=1) / (x.shape[1] * (x.shape[2] - 1))
            new, gains = matched_limits(errors, ensemble.draw_costs[items])
            # A higher target, be it the user's or raised after divergences, asks for shorter steps.
            new = new[:, None] * (ensemble.may_match[items, None] & (targets[items] < USUAL_TARGET + 1e-6))
            ratios *= gains[:, None] ** (np.sign(new) - np.sign(limits[items]))
            limits[items] = new
        scaled = sizes[items] * np.where((ratios > 0) & (ratios < np.inf), ratios, 1)
        sizes[items] = np.minimum(scaled, np.where(limits[items] > 0, limits[items], MAX_STEP_SIZE))
