"""Choosing how far each hierarchical group is centred. `shaders.geometry.Centring` defines the change of variables.

No linear metric removes a funnel. Any choice here leaves the posterior as it is, and draws are reported on the
model's own parameters.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.sampler.warmup.groups import Group
from filbert.sampler.warmup.metric import Reals
from filbert.shaders.geometry import (
    FIRST_SLOPE,
    INTERCEPT,
    KNEE,
    MEAN,
    OFFSET,
    RATE,
    RIDGE_KNEE,
    RIDGE_SLOPE,
)

LOG_KNEES = np.r_[-8, -3:3.1:0.5, 8]  # of q, where the scale is typical
# In the log of a variance, for each element. Less than this is within the reach of the metric.
MIN_GAIN = 0.03
# A group has a ridge if its gradients sum to those of an intercept, with this correlation, and it is this long.
MIN_CORRELATION, MIN_STRETCH = 0.9, 1.5


@dataclass(frozen=True)
class Points:
    """By item, chain and row."""

    positions: Reals
    gradients: Reals
    log_densities: Reals


@dataclass(frozen=True)
class Hierarchy:
    """The groups of some items, and their `loadings` by item, row and parameter. A knee of zero changes nothing."""

    groups: tuple[Group, ...]
    loadings: Reals

    @property
    def active(self) -> NDArray[Any]:
        """By item and group."""
        return np.asarray(self.loadings[:, KNEE, [group.start for group in self.groups]] > 0)

    def converted(self, points: Points, to_model: bool) -> Points:
        """From the sampler's coordinates to the model's, or back."""
        if not (active := self.active).any():
            return points
        arrays = [array.copy() for array in vars(points).values()]
        for group, items in zip(self.groups, active.T, strict=True):
            if items.any():
                part = Points(*(array[items] for array in arrays))
                for step in (_shrink, _stretch_average)[:: 1 if to_model else -1]:
                    step(group, self.loadings[items, :, group.members], part, to_model)
                for array, changed in zip(arrays, vars(part).values(), strict=True):
                    array[items] = changed
        return Points(*arrays)

    def fitted(self, points: Points) -> "Hierarchy":
        """With the knees and means under which each element of these model points is nearest to normal."""
        loadings, is_free = self.loadings.copy(), np.ones(self.loadings.shape[2], bool)
        for group in self.groups:
            is_free[group.members] = is_free[[group.scale, *group.parents]] = False
        flat = Points(*(array.reshape(len(array), -1, *array.shape[3:]) for array in vars(points).values()))
        for group in self.groups:
            loadings[:, :RATE, group.members] = 0
            _fit(group, loadings[:, :, group.members], flat, np.flatnonzero(is_free))
        return replace(self, loadings=loadings)


def _centres(group: Group, rows: Reals, positions: Reals) -> Reals:
    return np.asarray(rows[:, None, None, OFFSET] + positions[..., group.parents] @ rows[:, None, FIRST_SLOPE:])


def _roots(group: Group, q: Reals) -> tuple[Reals, Reals, Reals]:
    """√c, √(1 − c) and r."""
    root = 1 / np.sqrt(1 + q * q)
    return root, q * root, q * root if group.is_centred else root


def _shrink(group: Group, rows: Reals, points: Points, to_model: bool) -> None:
    x, g, sign = points.positions[..., group.members], points.gradients[..., group.members], -1 if to_model else 1
    knee, mean, rate = (rows[:, None, None, row] for row in (KNEE, MEAN, RATE))
    root, other_root, ratio = _roots(group, knee * np.exp(rate * points.positions[..., group.scale, None]))
    shrunk, mean = root**2 * _centres(group, rows, points.positions), other_root * mean
    if to_model:
        x[:], g[:] = shrunk + ratio * (x + mean), g / ratio
    growth = group.is_centred - other_root**2
    moved = growth * (x - shrunk) + root**2 * ratio * mean - 2 * other_root**2 * shrunk
    points.gradients[..., group.scale] += sign * (rate * (moved * g + growth)).sum(axis=3)
    pulls = (root**2 * g) @ rows[:, None, FIRST_SLOPE:].mT
    for number, parent in enumerate(group.parents):
        points.gradients[..., parent] += sign * pulls[..., number]
    points.log_densities[:] += sign * np.log(ratio).sum(axis=3)
    if not to_model:
        x[:], g[:] = (x - shrunk) / ratio - mean, g * ratio


def _stretch_average(group: Group, rows: Reals, points: Points, to_model: bool) -> None:
    if not rows[:, RIDGE_KNEE, 0].any():
        return
    x, g, sign = points.positions[..., group.members], points.gradients[..., group.members], -1 if to_model else 1
    knee, slope, rate = (rows[:, None, None, row, 0] for row in (RIDGE_KNEE, RIDGE_SLOPE, RATE))
    scale = np.exp(rate * points.positions[..., group.scale])
    stretch, slope = np.sqrt(1 + (knee * scale) ** 2), slope * (1 if group.is_centred else scale)
    intercept = np.arange(len(rows)), slice(None), slice(None), rows[:, INTERCEPT, 0].astype(np.intp)
    counter, growth = slope * points.gradients[intercept], 1 - stretch**-2
    average, pull = (x - rows[:, None, None, OFFSET]).mean(axis=3), g.sum(axis=3)
    new_average, new_pull = (
        (average * stretch, pull / stretch + counter) if to_model else (average / stretch, stretch * (pull - counter))
    )
    x += (new_average - average)[..., None]
    g += (new_pull - pull)[..., None] / group.size
    if to_model:
        average, pull = new_average, new_pull
    moved = average * (growth * (pull - counter) - (not group.is_centred) * counter)
    points.gradients[..., group.scale] += sign * rate * (moved + growth)
    points.positions[intercept] += sign * slope * average
    points.log_densities[:] += sign * np.log(stretch)


def _fit(group: Group, rows: Reals, points: Points, intercepts: NDArray[Any]) -> None:
    """Fill the rows. Arrays here are by item, then by point, and then by element."""
    log_scales = rows[:, RATE, :1] * points.positions[..., group.scale]
    # A scale that hardly varies makes no funnel.
    if not (varies := 4 * log_scales.var(axis=1) > MIN_GAIN).any():
        return
    centres = rows[:, None, OFFSET] + points.positions[..., group.parents] @ rows[:, FIRST_SLOPE:]
    x, g = points.positions[..., group.members] - centres, points.gradients[..., group.members]
    has_ridge = np.zeros(len(rows), bool)
    averages, pulls = x.mean(axis=2), g.sum(axis=2)
    is_long = averages.var(axis=1) * pulls.var(axis=1) > MIN_STRETCH**2
    if intercepts.size and is_long.any():
        ridges = _fit_ridge(group, averages, pulls, log_scales, points.gradients[..., intercepts])
        has_ridge = is_long & (ridges[:, 0] > 0) & ~rows[:, FIRST_SLOPE:].any(axis=(1, 2))
        ridges[:, 2] = intercepts[ridges[:, 2].astype(np.intp)]
        rows[:, RIDGE_KNEE : INTERCEPT + 1, 0] = ridges
        x, g = (part - has_ridge[:, None, None] * part.mean(axis=2, keepdims=True) for part in (x, g))
    rows[:, KNEE], means, gains = _fit_elements(group, x, g, log_scales[:, None])
    rows[:, MEAN] = means + centres.mean(axis=1)
    rows[~has_ridge, RIDGE_KNEE : INTERCEPT + 1] = 0
    rows[~(varies & ((gains > MIN_GAIN) | has_ridge) & np.isfinite(rows).all(axis=(1, 2))), :RATE] = 0


def _fit_ridge(group: Group, averages: Reals, pulls: Reals, log_scales: Reals, candidates: Reals) -> Reals:
    """For each item: the knee, or zero for none, the slope, and the number of the intercept among the candidates."""
    scales = np.exp(log_scales)
    typical = np.exp(log_scales.mean(axis=1))
    averages, pulls = (averages / scales, pulls) if group.is_centred else (averages, pulls / scales)
    # The prior's part of the gradient is proportional to this. What is left comes from the data.
    prior = averages / scales - (averages / scales).mean(axis=1, keepdims=True)
    prior = prior[..., None] / np.sqrt((prior**2).sum(axis=1))[:, None, None]
    both = np.concatenate([pulls[..., None], candidates], axis=2)
    both -= both.mean(axis=1, keepdims=True) + prior * (prior.mT @ both)
    products, sizes = (both[..., :1].mT @ both)[:, 0], (both**2).sum(axis=1)
    correlations = np.nan_to_num(np.abs(products[:, 1:]) / np.sqrt(sizes[:, 1:] * sizes[:, :1]))
    best = np.arange(len(pulls)), correlations.argmax(axis=1)
    # The prior sets the spread of the average, and the data that of the gradient.
    knees = averages.std(axis=1) * both[..., 0].std(axis=1)
    is_ridge = (correlations[best] > MIN_CORRELATION) & (knees * typical > MIN_STRETCH)
    return np.stack([np.where(is_ridge, knees, 0), (products / sizes)[:, 1:][best], best[1]], axis=1)


def _fit_elements(group: Group, x: Reals, g: Reals, log_scales: Reals) -> tuple[Reals, Reals, Reals]:
    """The knees and means, and each item's gain. The second axis here is for the candidate knees."""
    knees, count = np.exp(LOG_KNEES[:, None] - log_scales.mean(axis=2, keepdims=True)), x.shape[1]
    _, regressor, ratio = _roots(group, knees * np.exp(log_scales))
    regressor = regressor - regressor.mean(axis=2, keepdims=True)
    spread = (regressor**2).mean(axis=2, keepdims=True)
    (x_variance, x_slope), (g_variance, g_slope) = (
        ((w**2 @ v**2 - (w @ v) ** 2 / count) / count, (w * regressor) @ v / count / spread)
        for w, v in ((1 / ratio, x), (ratio, g))
    )
    x_variance -= x_slope**2 * spread
    # The product of the two variances is 1 for a normal, and more for anything else.
    misfits = np.log(x_variance * g_variance / (x.var(axis=1) * g.var(axis=1))[:, None])
    typical = misfits.mean(axis=2, keepdims=True)
    # A draw plus its scaled gradient is its conditional mean, free of the draw's own noise.
    means = x_slope + np.sqrt(x_variance / g_variance) * g_slope
    best = np.argmin(misfits + typical, axis=1, keepdims=True)
    knees, means = (np.take_along_axis(values, best, axis=1)[:, 0] for values in (knees, means))
    return knees, means, -typical.min(axis=(1, 2))
