"""Computing a graph's nodes at many points, in chunks of bounded memory and time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import SamplingError
from filbert.core.settings import Placement
from filbert.graph.compile import evaluate
from filbert.graph.cost import stage_costs
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Node
from filbert.models.simulation import COUNTERS, Simulation
from filbert.sampler.estimate import Workload
from filbert.sampler.memory import Needs, require_room
from filbert.sampler.plan import Plan, plan_steps

CHUNK_ELEMENTS = 2**23  # that the stages of one launch visit
# Draws that must be rejected are given up after so many attempts for each, or so many elements in all.
MIN_ATTEMPTS, MAX_ATTEMPTED_ELEMENTS = 100, 2**29


class Cost:
    """Of computing some nodes at one point, for which their stages visit so many `elements`."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._stages = stage_costs(Graph([Output.at(node, target) for target, node in enumerate(nodes)]))
        self.size = sum(node.size for node in nodes)
        self.elements = sum(stage.elements for stage in self._stages) + self.size

    def plan(self, count: int, placement: Placement, are_fetched: bool = True) -> Plan:
        """As for one leapfrog step of `count` chains, which sends three vectors to the host."""
        plan = plan_steps(Workload(self._stages, self.size // 3 * are_fetched, count), placement, steps=1)
        # A software device ends long loops, and a workgroup's threads have the shortest.
        is_cut = plan.info.kind == "software" and placement.schedule == "auto"
        return replace(plan, schedule="group") if is_cut else plan


class Computation:
    """The nodes, with a plan for about `count` points."""

    def __init__(self, nodes: Sequence[Node], count: int, placement: Placement) -> None:
        self.nodes, self.cost = nodes, Cost(nodes)
        self.plan = self.cost.plan(count, placement)
        least = self.plan.info.max_threads if self.plan.info.kind == "cpu" else 1
        self.chunk = max(CHUNK_ELEMENTS // self.cost.elements, least)

    def at(self, points: NDArray[Any]) -> list[NDArray[Any]]:
        """Each node's values, with the points on the first axis."""
        plan, size = self.plan, 8 * len(points) * self.cost.size
        require_room(Needs(size, size), plan.info)
        results = [np.empty((len(points), *node.lengths)) for node in self.nodes]
        for start in range(0, len(points), self.chunk):
            rows = slice(start, start + self.chunk)
            values = evaluate(self.nodes, points[rows], plan.device, plan.precision, plan.schedule)
            for result, value in zip(results, values, strict=True):
                result[rows] = value
        return results


def simulate(
    simulation: Simulation, nodes: Sequence[Node], given: NDArray[Any], placement: Placement
) -> tuple[list[NDArray[Any]], Plan]:
    """A draw of the nodes for each row of `given`, which begins the input vector."""
    computation = Computation(nodes, len(given), placement)
    points = np.zeros((len(given), given.shape[1] + COUNTERS))
    points[:, :-COUNTERS], points[:, -COUNTERS] = given, np.arange(len(given))
    if simulation.failures:
        _find_attempts(simulation, points, placement)
    return computation.at(points), computation.plan


def _find_attempts(simulation: Simulation, points: NDArray[Any], placement: Placement) -> None:
    """Give each point the number of its first attempt that is valid."""
    check = Computation(list(simulation.failures.values()), len(points), placement)
    pending, first, spent = np.arange(len(points)), 0, 0
    while len(pending):
        count = min(first + 1, max(check.chunk // len(pending), 1))
        tried = np.repeat(points[pending], count, axis=0)
        tried[:, -1] = np.tile(np.arange(first, first + count), len(pending))
        failed = np.stack(check.at(tried)) != 0
        is_valid = ~failed.any(axis=0).reshape(-1, count)
        points[pending, -1] = first + is_valid.argmax(axis=1)
        pending, first, spent = pending[~is_valid.any(axis=1)], first + count, spent + len(tried) * check.cost.elements
        if len(pending) and first >= MIN_ATTEMPTS and spent > MAX_ATTEMPTED_ELEMENTS:
            place = list(simulation.failures)[failed.sum(axis=1).argmax()]
            message = (
                f"after {first:,} attempts, {len(pending):,} draws still give this statement an argument that is not "
                "valid, or values out of order. Bound the parameters, or give ordered values one common prior."
            )
            raise SamplingError(place.explain(message))
