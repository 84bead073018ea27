"""The work in one evaluation of a graph, stage by stage, known before any code is built."""

import math
from dataclasses import dataclass

from filbert.graph.fusion import Stage, own_cost, plan_stages
from filbert.graph.graph import Graph
from filbert.graph.node import Kind, Node, lengths


@dataclass(frozen=True)
class StageCost:
    """All but the first three are for each element."""

    elements: int
    parallel: int  # the iterations of its outer loop
    sums: int  # of the whole loop
    is_rows: bool
    operations: int
    columns: int  # numbers read from data
    gathers: int  # numbers reached through an index
    is_serial: bool = False  # a routine, whose operations wait for each other


def stage_costs(graph: Graph) -> list[StageCost]:
    return [_cost(stage) for stage in plan_stages(graph)]


def _cost(stage: Stage) -> StageCost:
    if stage.call:
        return StageCost(1, 1, 0, False, stage.call.detail.operations(stage.call), 0, 0, is_serial=True)
    tasks = [task for task in stage.tasks if isinstance(task, Node)]
    arrays = [node for node in stage.computed if node.shape]
    matrices = {node.operands[0]: node.detail for node in (*arrays, *tasks) if node.kind in (Kind.MATVEC, Kind.VECMAT)}
    sums = sum(task.detail if task.kind is Kind.VECMAT else not task.shape for task in tasks)
    index = stage.scatter and stage.scatter.operands[1]
    gathers = sum(node.kind is Kind.TAKE and node.operands[1] is not index for node in arrays)
    gathers += len(stage.loaded) if stage.scatter else 0
    columns = sum(node.kind is Kind.DATA for node in arrays) + sum(matrices.values())
    return StageCost(
        elements=math.prod(lengths(stage.shape)),
        parallel=math.prod(lengths(stage.loops[0])),
        sums=sums,
        is_rows=stage.is_rows,
        operations=sum(map(own_cost, arrays)) + sums + columns + len(stage.tasks),
        columns=columns,
        gathers=gathers,
    )
