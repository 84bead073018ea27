"""Choosing how far each hierarchical group is centred. `shaders.geometry.Centring` defines the change of variables.

No linear metric removes a funnel. Any choice here leaves the posterior as it is, and draws are reported on the
model's own parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.graph.node import Kind, Node, in_order, values_at
from filbert.graph.structure import scalar_factor
from filbert.models.binding import BoundModel, BoundParameter
from filbert.sampler.metric import Reals
from filbert.shaders.geometry import EXPONENT, FIRST_SLOPE, LOADINGS, OFFSET, PARENTS, SHIFT

MAX_GROUPS, MAX_PROBED = 32, 16
EXPONENTS = np.linspace(-1, 1, 9)
# In the log of a variance, for each element. Less than this is within the reach of the metric.
MIN_GAIN = 0.05


class Group(NamedTuple):
    """Places in the position vector, in the order of the kernel's table."""

    start: int
    size: int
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
    found = []
    for parameter in bound.parameters.values():
        if parameter.input.size > 1:
            for centre, spread in _centres_and_spreads(bound, parameter):
                scale, line = _line(spread, bound.dimension), _line(centre, bound.dimension)
                if scale and len(scale[1]) == 1 and line and len(line[1]) <= PARENTS:
                    (place,) = scale[1]
                    parents = (*line[1], *[place] * PARENTS)[:PARENTS]
                    found.append((Group(parameter.offset, parameter.input.size, place, parents), *line))
                    break
    # Groups are changed in any order, so none may move what another depends on.
    above = {place for group, _, _ in found for place in (group.scale, *group.parents)}
    found = [item for item in found if not any(0 <= place - item[0].start < item[0].size for place in above)]
    loadings = np.zeros((LOADINGS, bound.dimension)) if found else None
    for group, offset, slopes in found[:MAX_GROUPS]:
        assert loadings is not None
        for row, values in (OFFSET, offset), *enumerate(slopes.values(), FIRST_SLOPE):
            loadings[row, group.members] = values
    return tuple(group for group, _, _ in found[:MAX_GROUPS]), loadings


def _centres_and_spreads(bound: BoundModel, parameter: BoundParameter) -> Iterator[tuple[Node, Node]]:
    arguments = {name: item.node for name, item in parameter.law.arguments.items()}
    centre, spread = arguments.get("mu", arguments.get("loc")), arguments.get("sigma", arguments.get("scale"))
    if centre is None or spread is None or {centre.size, spread.size} - {1, parameter.input.size}:
        return
    if not spread.is_known:
        yield centre, spread
        return
    # The model is non-centred if it multiplies the vector by a parameter.
    for node in bound.density_graph.nodes:
        factor, rest = scalar_factor(node)
        if not factor.is_known and parameter.input in (rest, rest.kind is Kind.TAKE and rest.operands[0]):
            yield centre, factor
            return


def _line(node: Node, dimension: int) -> tuple[Reals, dict[int, Reals]] | None:
    """A node's value at zero, and its change along each coordinate that it depends on, if those are few."""
    inputs = [item for item in in_order([node]) if item.kind is Kind.INPUT]
    if sum(item.size for item in inputs) > MAX_PROBED:
        return None
    point, slopes = np.zeros(dimension), {}
    offset = values_at([node], point)[0].ravel()
    for item in inputs:
        start = sum(int(np.asarray(operand.value)) for operand in item.operands)
        for place in range(start, start + item.size):
            point[place] = 1.0
            slopes[place], point[place] = values_at([node], point)[0].ravel() - offset, 0.0
    is_finite = all(np.isfinite(values).all() for values in (offset, *slopes.values()))
    return (offset, {place: slope for place, slope in slopes.items() if slope.any()}) if is_finite else None


@dataclass(frozen=True)
class Hierarchy:
    """The groups of some items, and their `loadings` by item, row and parameter."""

    groups: tuple[Group, ...]
    loadings: Reals

    @property
    def active(self) -> NDArray[Any]:
        """By item and group."""
        return np.stack([self.loadings[:, EXPONENT, group.members].any(axis=1) for group in self.groups], axis=1)

    def _rows(self, group: Group) -> Reals:
        return self.loadings[:, None, None, :, group.members]

    def _centres(self, group: Group, positions: Reals) -> Reals:
        slopes = self.loadings[:, None, FIRST_SLOPE:, group.members]
        return self._rows(group)[..., OFFSET, :] + positions[..., group.parents] @ slopes

    def converted(self, points: Points, to_model: bool) -> Points:
        """From the sampler's coordinates to the model's, or back."""
        if not self.loadings[:, EXPONENT].any():
            return points
        x, g, log_densities = points.positions.copy(), points.gradients.copy(), points.log_densities.copy()
        sign = -1 if to_model else 1
        for group in self.groups:
            rows, members, centres = self._rows(group), group.members, self._centres(group, x)
            exponents, held = rows[..., EXPONENT, :], 1 - np.abs(rows[..., EXPONENT, :])
            log_ratios = exponents * x[..., group.scale, None] - rows[..., SHIFT, :]
            ratios = np.exp(log_ratios)
            if to_model:
                x[..., members] = centres + ratios * (x[..., members] - held * centres)
                g[..., members] /= ratios
            offsets, slopes = x[..., members] - centres, g[..., members]
            g[..., group.scale] += sign * (exponents * (offsets * slopes + 1)).sum(axis=3)
            pulls = ((1 - ratios * held) * slopes) @ self.loadings[:, None, FIRST_SLOPE:, members].mT
            for number, parent in enumerate(group.parents):
                g[..., parent] += sign * pulls[..., number]
            log_densities += sign * log_ratios.sum(axis=3)
            if not to_model:
                x[..., members] = offsets / ratios + held * centres
                g[..., members] *= ratios
        return Points(x, g, log_densities)

    def fitted(self, points: Points) -> "Hierarchy":
        """With the exponents under which each element of these model points is nearest to normal."""
        loadings, items = self.loadings.copy(), len(self.loadings)
        for group in self.groups:
            scales = points.positions[..., group.scale].reshape(items, 1, -1)
            pivots = scales.mean(axis=2, keepdims=True)
            ratios = np.exp(EXPONENTS[:, None] * (scales - pivots))
            offsets = points.positions[..., group.members] - self._centres(group, points.positions)
            # The product of the two variances is 1 for a normal, and more for anything else.
            misfits = np.log(_variances(1 / ratios, offsets) * _variances(ratios, points.gradients[..., group.members]))
            misfits -= misfits[:, [len(EXPONENTS) // 2]]
            typical = misfits.mean(axis=2, keepdims=True)
            exponents = EXPONENTS[np.argmin(misfits + typical, axis=1)] * (typical.min(axis=1) < -MIN_GAIN)
            loadings[:, EXPONENT, group.members] = exponents
            loadings[:, SHIFT, group.members] = exponents * np.nan_to_num(pivots[:, 0])
        return replace(self, loadings=loadings)


def _variances(weights: Reals, values: Reals) -> Reals:
    """Of the values times each row of weights, over all the points of an item."""
    count = weights.shape[2]
    values = values.reshape(len(values), count, -1)
    return np.asarray(weights**2 @ values**2 / count - (weights @ values / count) ** 2)
