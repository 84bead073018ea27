"""Scores for each observation, from all draws of a few rows at a time. No array of draws × rows is ever whole."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.settings import Placement
from filbert.evaluation.compute import Cost
from filbert.graph.compile import Precision, compile_graph
from filbert.graph.graph import Graph, Output
from filbert.graph.node import Node
from filbert.graph.routines.along import ONE
from filbert.graph.rows import select_rows
from filbert.graph.structure import reshape
from filbert.kernel import ir
from filbert.kernel.device import Buffer
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.program import build_program
from filbert.kernel.values import Row
from filbert.sampler.plan import Plan
from filbert.shaders.psis import RESULTS, score_rows

CPU_VALUES, MAX_VALUES = 2**22, 2**26  # draws × rows in one chunk
MEMORY_SHARE = 1 / 64  # in values for each byte
# A workgroup serves a draw, and then a thread serves a row, unless the device would end so long a loop.
GPU_SCHEDULES = "group", "lane"
SCHEDULES = {"cpu": ("cpu", "cpu"), "software": ("group", "group")}


@kernel
def _fill(density: Callable[..., Any], points: Row[float], values: Row[float]) -> None:
    density(points, values)


@functools.cache
def _score_program(smooths: bool) -> ir.Program:
    return build_program(score_rows, Type.F64, smooths=smooths)


def score_elements(
    node: Node, wanted: NDArray[Any], points: NDArray[Any], device: str, tail: int, advance: Callable[[int], None]
) -> NDArray[Any]:
    """For each wanted element of a log likelihood, in C order, the results of `score_rows`. With no `tail` of
    weights to smooth, only LPPD is defined. `advance` hears how many more are done.
    """
    node, wanted = (node, wanted) if node.shape else (reshape(node, (ONE,)), wanted.reshape(1))
    at = int(np.argmax(node.lengths))
    rows = np.flatnonzero(np.moveaxis(wanted, at, 0).reshape(node.lengths[at], -1).any(axis=1))
    cost = Cost([select_rows(node, at, rows) if len(rows) < node.lengths[at] else node])
    plan = cost.plan(len(points), Placement(device=device), are_fetched=False)
    values = min(MAX_VALUES, int(plan.info.memory_bytes * MEMORY_SHARE))
    if plan.info.kind in ("cpu", "software"):
        # Small chunks suit the cache, unless each must compute a long array whole.
        values = min(values, max(CPU_VALUES, len(points) * Cost([select_rows(node, at, rows[:1])]).elements))
    # An odd length keeps the draws of one row from crowding into a few sets of the cache.
    step = values // (len(points) * node.size // node.lengths[at]) | 1
    (source,), results = plan.device.put([points]), np.full((*node.lengths, RESULTS), np.nan)
    for start in range(0, len(rows), step):
        index = (slice(None),) * at + (rows[start : start + step],)
        results[index] = _score_chunk(select_rows(node, at, rows[start : start + step]), source, plan, tail)
        advance(int(np.count_nonzero(wanted[index])))
    return np.asarray(results[wanted])


def _score_chunk(node: Node, points: Buffer, plan: Plan, tail: int) -> NDArray[Any]:
    device, graph, draws = plan.device, Graph([Output.at(node, 0)]), points.rows
    values, results = device.allocate(Type.F64, draws, node.size), device.allocate(Type.F64, node.size, RESULTS)
    by_draw, by_row = SCHEDULES.get(plan.info.kind, GPU_SCHEDULES)
    compiled = compile_graph(_fill, graph, Precision.F64, device)
    arguments = compiled.arguments(graph, device, draws, by_draw) | {"points": points, "values": values}
    device.prepare(compiled.program, draws, arguments, by_draw).run()
    arguments = {
        "values": values.part(0, values.size),
        "draws": draws,
        "rows": node.size,
        "tail": tail,
        "result": results,
    }
    device.prepare(_score_program(tail > 0), node.size, arguments, by_row).run()
    return device.read([results])[0].reshape(*node.lengths, RESULTS)
