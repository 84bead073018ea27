"""Choosing how far each hierarchical group is centred. `shaders.geometry.Centring` defines the change of variables.

No linear metric removes a funnel. Any choice here leaves the posterior as it is, and draws are reported on the
model's own parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.graph.node import Kind, Node, constant, in_order, values_at
from filbert.graph.structure import scalar_factor
from filbert.models.binding import BoundModel, BoundParameter
from filbert.sampler.metric import Reals
from filbert.shaders.geometry import FIRST_SLOPE, KNEE, LOADINGS, MEAN, OFFSET, PARENTS, RATE

MAX_GROUPS, MAX_PROBED = 32, 16
LOG_KNEES = np.linspace(-3, 3, 13)  # of q, where the scale is typical
# In the log of a variance, for each element. Less than this is within the reach of the metric.
MIN_GAIN = 0.02
# Far below zero, every transform of a positive parameter is an exponential.
FAR = -10.0


class Group(NamedTuple):
    """Places in the position vector, in the order of the kernel's table."""

    start: int
    size: int
    is_centred: bool
    scale: int
    parents: tuple[int, ...]

    @property
    def members(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True)
class Points:
    """By item, chain and row."""

    positions: Reals
    gradients: Reals
    log_densities: Reals


def find_groups(bound: BoundModel) -> tuple[tuple[Group, ...], Reals | None]:
    """The vectors whose spread one other parameter sets, and loadings that leave them as they are."""
    found = [pair for item in bound.parameters.values() if item.input.size > 1 and (pair := _group_of(bound, item))]
    # Groups are changed in any order, so none may move what another depends on.
    above = {place for group, _ in found for place in (group.scale, *group.parents)}
    found = [item for item in found if not any(0 <= place - item[0].start < item[0].size for place in above)]
    if not found:
        return (), None
    loadings = np.zeros((LOADINGS, bound.dimension))
    for group, rows in found[:MAX_GROUPS]:
        for row, values in enumerate(rows, RATE):
            loadings[row, group.members] = values
    return tuple(group for group, _ in found[:MAX_GROUPS]), loadings


def _group_of(bound: BoundModel, parameter: BoundParameter) -> tuple[Group, list[Reals]] | None:
    """With its rate, offset and slopes."""
    arguments = {name: item.node for name, item in parameter.law.arguments.items()}
    centre, spread = arguments.get("mu", arguments.get("loc")), arguments.get("sigma", arguments.get("scale"))
    if centre is None or spread is None or {centre.size, spread.size} - {1, parameter.input.size}:
        return None
    is_centred = not spread.is_known
    if not is_centred:
        centre, spread = constant(0), next(_factors(bound, parameter.input), spread)
    (level, changes), (offset, slopes) = _probe(spread, bound.dimension, FAR), _probe(centre, bound.dimension, 0.0)
    if len(changes) != 1 or len(slopes) > PARENTS:
        return None
    ((scale, change),) = changes.items()
    with np.errstate(all="ignore"):
        rows = [np.log1p(change[:1] / level[:1]), offset, *slopes.values()]
    group = Group(parameter.offset, parameter.input.size, is_centred, scale, (*slopes, *[scale] * PARENTS)[:PARENTS])
    return (group, rows) if all(np.isfinite(row).all() for row in rows) else None


def _factors(bound: BoundModel, vector: Node) -> Iterator[Node]:
    """The scalars, depending on parameters, by which the model multiplies a vector."""
    for node in in_order([bound.log_density]):
        factor, rest = scalar_factor(node)
        if not factor.is_known and vector in (rest, rest.kind is Kind.TAKE and rest.operands[0]):
            yield factor


def _probe(node: Node, dimension: int, level: float) -> tuple[Reals, dict[int, Reals]]:
    """A node's value where all coordinates are at one level, and its change for a step in each that it depends on.

    The value is NaN if those may be many.
    """
    inputs = [item for item in in_order([node]) if item.kind is Kind.INPUT]
    if sum(item.size for item in inputs) > MAX_PROBED:
        return np.array([np.nan]), {}
    point, changes = np.full(dimension, level), {}
    value = values_at([node], point)[0].flatten()
    for item in inputs:
        start = sum(int(np.asarray(operand.value)) for operand in item.operands)
        for place in range(start, start + item.size):
            point[place] += 1
            changes[place], point[place] = values_at([node], point)[0].ravel() - value, level
    return value, {place: change for place, change in changes.items() if change.any()}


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
                _convert(group, self.loadings[items, :, group.members], part, to_model)
                for array, changed in zip(arrays, vars(part).values(), strict=True):
                    array[items] = changed
        return Points(*arrays)

    def fitted(self, points: Points) -> "Hierarchy":
        """With the knees and means under which each element of these model points is nearest to normal."""
        loadings = self.loadings.copy()
        for group in self.groups:
            loadings[:, [KNEE, MEAN], group.members] = _fit(group, loadings[:, :, group.members], points)
        return replace(self, loadings=loadings)


def _centres(group: Group, rows: Reals, positions: Reals) -> Reals:
    return np.asarray(rows[:, None, None, OFFSET] + positions[..., group.parents] @ rows[:, None, FIRST_SLOPE:])


def _roots(group: Group, q: Reals) -> tuple[Reals, Reals, Reals]:
    """√c, √(1 − c) and r."""
    root = 1 / np.sqrt(1 + q * q)
    return root, q * root, q * root if group.is_centred else root


def _convert(group: Group, rows: Reals, points: Points, to_model: bool) -> None:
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


def _fit(group: Group, rows: Reals, points: Points) -> Reals:
    """Arrays here are by item, then by candidate knee or by point, and then by point or by element."""
    items = len(rows)
    log_scales = rows[:, RATE, :1, None] * points.positions[..., group.scale].reshape(items, 1, -1)
    # A scale that hardly varies makes no funnel.
    if not (varies := 4 * log_scales.var(axis=2) > MIN_GAIN).any():
        return np.zeros((items, 2, 1))
    centres = _centres(group, rows, points.positions).reshape(items, -1, group.size)
    x = points.positions[..., group.members].reshape(centres.shape) - centres
    g = points.gradients[..., group.members].reshape(centres.shape)
    knees = np.exp(LOG_KNEES[:, None] - log_scales.mean(axis=2, keepdims=True))
    _, regressor, ratio = _roots(group, knees * np.exp(log_scales))
    regressor = regressor - regressor.mean(axis=2, keepdims=True)
    spread = (regressor**2).mean(axis=2, keepdims=True)
    (x_variance, x_slope), (g_variance, g_slope) = (
        ((w**2 @ v**2 - (w @ v) ** 2 / x.shape[1]) / x.shape[1], (w * regressor) @ v / x.shape[1] / spread)
        for w, v in ((1 / ratio, x), (ratio, g))
    )
    x_variance -= x_slope**2 * spread
    # The product of the two variances is 1 for a normal, and more for anything else.
    misfits = np.log(x_variance * g_variance / (x.var(axis=1) * g.var(axis=1))[:, None])
    typical = misfits.mean(axis=2, keepdims=True)
    # A draw plus its scaled gradient is its conditional mean, free of the draw's own noise.
    means = x_slope + np.sqrt(x_variance / g_variance) * g_slope + centres.mean(axis=1, keepdims=True)
    best = np.argmin(misfits + typical, axis=1, keepdims=True)
    chosen = np.concatenate([np.take_along_axis(values, best, axis=1) for values in (knees, means)], axis=1)
    is_useful = varies[:, 0] & (typical.min(axis=(1, 2)) < -MIN_GAIN) & np.isfinite(chosen).all(axis=(1, 2))
    return np.where(is_useful[:, None, None], chosen, 0.0)
