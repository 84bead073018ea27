"""Finding a model's hierarchical groups: the vectors whose spread one other parameter sets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from filbert.graph.node import Kind, Node, constant, in_order, values_at
from filbert.graph.structure import input_start, scalar_factor
from filbert.models.binding import BoundModel, BoundParameter
from filbert.sampler.warmup.metric import Reals
from filbert.shaders.geometry import LOADINGS, PARENTS, RATE

MAX_GROUPS, MAX_PROBED = 32, 16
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


def find_groups(bound: BoundModel) -> tuple[tuple[Group, ...], Reals | None]:
    """The groups, and loadings that leave them as they are."""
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
        start = input_start(item)
        for place in range(start, start + item.size):
            point[place] += 1
            changes[place], point[place] = values_at([node], point)[0].ravel() - value, level
    return value, {place: change for place, change in changes.items() if change.any()}
