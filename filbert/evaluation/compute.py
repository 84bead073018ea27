"""Computing a graph's nodes at many points, in chunks of bounded memory and time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import SamplingError
from filbert.core.settings import Placement
from filbert.graph.compile import evaluate
from filbert.graph.cost import StageCost, stage_costs
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Node
from filbert.models.simulation import COUNTERS, Simulation
from filbert.sampler.estimate import Workload
from filbert.sampler.memory import Needs, require_room
from filbert.sampler.plan import Plan, plan_steps

CHUNK_ELEMENTS = 2**23  # that the stages of one launch visit
# Draws that must be rejected are given up after so many attempts for each, or so many elements in all.
MIN_ATTEMPTS, MAX_ATTEMPTED_ELEMENTS = 100, 2**29


def _stages(nodes: Sequence[Node]) -> list[StageCost]:
    return stage_costs(Graph([Output.at(node, target) for target, node in enumerate(nodes)]))


def visited_elements(nodes: Sequence[Node]) -> int:
    """For one point."""
    return sum(stage.elements for stage in _stages(nodes)) + sum(node.size for node in nodes)


def plan_for(nodes: Sequence[Node], count: int, placement: Placement, are_fetched: bool = True) -> Plan:
    """As for one leapfrog step of `count` chains, which sends three vectors to the host."""
    work = Workload(_stages(nodes), sum(node.size for node in nodes) // 3 * are_fetched, count)
    plan = plan_steps(work, placement, steps=1)
    # A software device ends long loops, and a workgroup's threads have the shortest.
    return replace(plan, schedule="group") if plan.info.kind == "software" and placement.schedule == "auto" else plan


class Computation:
    """The nodes, with a plan for about `count` points."""

    def __init__(self, nodes: Sequence[Node], count: int, placement: Placement) -> None:
        self.nodes, self.plan = nodes, plan_for(nodes, count, placement)
        self.elements = visited_elements(nodes)
        self.chunk = max(CHUNK_ELEMENTS // self.elements, self.plan.info.max_threads if self.is_on_cpu else 1)

    @property
    def is_on_cpu(self) -> bool:
        return self.plan.info.kind == "cpu"

    def blank(self, count: int) -> list[NDArray[Any]]:
        require_memory(8 * count * sum(node.size for node in self.nodes), self.plan)
        return [np.empty((count, *node.lengths)) for node in self.nodes]

    def at(self, points: NDArray[Any]) -> list[NDArray[Any]]:
        """Each node's values, with the points on the first axis."""
        results, plan = self.blank(len(points)), self.plan
        for start in range(0, len(points), self.chunk):
            rows = slice(start, start + self.chunk)
            values = evaluate(self.nodes, points[rows], plan.device, plan.precision, plan.schedule)
            for result, value in zip(results, values, strict=True):
                result[rows] = value
        return results


def require_memory(size: int, plan: Plan) -> None:
    require_room(Needs(size, size), plan.info)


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
        pending, first, spent = pending[~is_valid.any(axis=1)], first + count, spent + len(tried) * check.elements
        if len(pending) and first >= MIN_ATTEMPTS and spent > MAX_ATTEMPTED_ELEMENTS:
            place = list(simulation.failures)[failed.sum(axis=1).argmax()]
            message = (
                f"after {first:,} attempts, {len(pending):,} draws still give this statement an argument that is not "
                "valid, or values out of order. Bound the parameters, or give ordered values one common prior."
            )
            raise SamplingError(place.explain(message))
