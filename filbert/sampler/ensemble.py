"""The host's copy of all that the chains of some items know. A single run has one item."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.core.settings import Settings
from filbert.cpu.device import cpu_device
from filbert.kernel.device import StateBuffers
from filbert.kernel.ir import Type
from filbert.models.binding import BoundModel
from filbert.sampler.chain import NOTES, Chain
from filbert.sampler.estimate import Workload
from filbert.sampler.warmup.centring import Hierarchy
from filbert.sampler.warmup.groups import Group
from filbert.sampler.warmup.matching import may_match
from filbert.sampler.warmup.metric import Reals, room_for_directions
from filbert.shaders.geometry import GROUP_LENGTH, LOADINGS, SIZE
from filbert.shaders.philox import Key

# The draws that the chains of an item note in one window.
MIN_WINDOW_POINTS, MAX_WINDOW_POINTS, MIN_WINDOW_ROWS, MAX_WINDOW_ELEMENTS = 32, 256, 4, 2**24


@dataclass(frozen=True)
class Item:
    bound: BoundModel
    work: Workload
    groups: tuple[Group, ...]
    loadings: Reals | None
    initial: Reals | None  # a row for each chain, or one for all
    seed: int  # of its own streams


class Shape(NamedTuple):
    dimension: int
    groups: tuple[Group, ...]


def window_rows(chains: int, dimension: int) -> int:
    points = min(max(MAX_WINDOW_ELEMENTS // (2 * dimension), MIN_WINDOW_POINTS), MAX_WINDOW_POINTS)
    return max(points // chains, MIN_WINDOW_ROWS)


def _aligned_zeros(*shape: int) -> Reals:
    array = cpu_device().allocate(Type.F64, 1, math.prod(shape)).array.reshape(shape)
    array.fill(0)
    return array


class Ensemble:
    """Arrays are by item, and then by chain. Vectors are padded to a `width` that holds the largest item."""

    def __init__(
        self, items: Sequence[Item], costs: Sequence[tuple[float, float]], settings: Settings, real: Type
    ) -> None:
        count, self.shapes = len(items), [Shape(item.bound.dimension, item.groups) for item in items]
        self.chains, self.dimension = settings.chains, max(shape.dimension for shape in self.shapes)
        self.width = -(-self.dimension // Chain.alignment) * Chain.alignment
        self.window_rows = window_rows(self.chains, self.width)
        self.block_costs, self.draw_costs = np.transpose(costs)
        self.may_match = np.array([may_match(item.bound.model, settings) for item in items])
        self.state = StateBuffers.zeros(Chain, cpu_device(), count * self.chains, self.width, real)
        self._fields: dict[str, NDArray[Any]] = {}
        rank = max(map(room_for_directions, {shape.dimension for shape in self.shapes}))
        room = max(len(shape.groups) for shape in self.shapes)
        self.window = np.zeros((count, self.chains, self.window_rows, 2 * self.width + len(NOTES)), real.dtype)
        self.jumps = np.zeros((count, self.chains, settings.max_tree_depth, 2 * self.width + 1), real.dtype)
        self.directions, self.stretches = _aligned_zeros(count, rank, self.width), np.zeros((count, rank))
        self.groups = np.zeros((count, room, GROUP_LENGTH), np.int32)
        self.loadings = np.zeros((count, LOADINGS * (room > 0), self.width))
        self.windows = np.zeros((count, 3), np.int32)  # the current one's number, rows and draws
        self.restarts = np.zeros(count, np.int32)
        keys = [Key.from_seed(item.seed) for item in items]
        self.field("orders.key_low").T[:] = [key.low for key in keys]
        self.field("orders.key_high").T[:] = [key.high for key in keys]
        is_real = np.arange(self.width) < np.array([shape.dimension for shape in self.shapes])[:, None, None]
        self.field("tree.trajectory.scales")[:], self.field("initial")[:] = is_real, np.where(is_real, np.nan, 0)
        for number, item in enumerate(items):
            if item.initial is not None:
                self.field("initial")[number, :, : item.bound.dimension] = item.initial
            for place, (start, _, is_centred, scale, parents) in enumerate(item.groups):
                self.groups[number, place] = start, 0, is_centred, scale, *parents
            if item.groups:
                self.loadings[number, :, : item.bound.dimension] = item.loadings

    @property
    def has_groups(self) -> bool:
        return self.groups.size > 0

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """All that changes during a run."""
        names = "window", "jumps", "directions", "stretches", "groups", "loadings", "windows", "restarts"
        parts = zip(("integers", "reals", "vectors"), self.state.buffers, strict=True)
        return {name: getattr(self, name) for name in names} | {name: buffer.array for name, buffer in parts}

    def field(self, name: str) -> NDArray[Any]:
        """A view of one field of `Chain`."""
        if name not in self._fields:
            values = self.state.field(name)
            self._fields[name] = values.reshape(-1, self.chains, *values.shape[1:], copy=False)
        return self._fields[name]

    def set_hierarchy(self, items: NDArray[Any], hierarchy: Hierarchy) -> None:
        """A group that is left as the model has it gets no members, and so costs nothing."""
        active, count = hierarchy.active, len(hierarchy.groups)
        self.loadings[items, :, : hierarchy.loadings.shape[2]] = hierarchy.loadings
        self.groups[items, :count, SIZE] = active * [group.size for group in hierarchy.groups]
        self.field("tree.trajectory.groups")[items] = (active * np.arange(1, count + 1)).max(axis=1, keepdims=True)
