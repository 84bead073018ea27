"""Deciding which nodes are computed together in one loop, and which are kept in memory.

A task is a node that needs a loop of its own to finish: a reduction, or an array that is read in another
order than it is computed in. Everything else is computed where it is used. Tasks over the same axes share a
loop as soon as their operands allow, which joins the forward and backward passes over the same rows.
"""

from dataclasses import dataclass, field

from filbert.graph.graph import Graph, Output
from filbert.graph.node import Kind, Node, Shape, in_order
from filbert.graph.operations import OPERATIONS

type Task = Node | Output

# Recomputing a node is cheaper than storing and loading it, up to about this many operations.
RECOMPUTE_COST = 6
GATHER_COST = 4


@dataclass
class Stage:
    """One loop nest. With a `scatter`, it visits rows grouped by that node's index."""

    shape: Shape
    tasks: list[Task]
    scatter: Node | None
    shared: list[Node] = field(default_factory=list)  # stored, because a later stage would recompute them
    computed: list[Node] = field(default_factory=list)  # for each element, with the scalars that they use
    loaded: list[Node] = field(default_factory=list)  # from earlier stages

    @property
    def is_rows(self) -> bool:
        return any(axis.holds_rows for axis in self.shape)


def own_cost(node: Node) -> int:
    """Operations for one element, without those of its operands."""
    if node.kind is Kind.ELEMENTWISE:
        return OPERATIONS[node.detail].cost
    return int(node.detail) if node.kind is Kind.MATVEC else GATHER_COST if node.kind is Kind.TAKE else 0


def is_reduction(node: Task) -> bool:
    if isinstance(node, Output):
        return False
    return node.kind in (Kind.SUM, Kind.VECMAT) or (node.kind is Kind.SCATTER and bool(node.operands[1].shape))


def term(task: Task) -> Node:
    """What a task's loop computes for each element."""
    if isinstance(task, Output):
        return task.node
    return task.operands[task.kind is Kind.VECMAT] if is_reduction(task) else task


def inline_operands(node: Node) -> tuple[Node, ...]:
    """The operands that are needed at the node's own element, or are scalars."""
    if node.kind is Kind.BROADCAST:
        return node.operands if node.detail in ((), tuple(range(len(node.shape)))) else ()
    if node.kind is Kind.ELEMENTWISE or (node.kind is Kind.SCATTER and not is_reduction(node)):
        return node.operands
    return ()


def memory_operand(node: Node) -> Node | None:
    """The operand that a node reads from memory."""
    if node.kind not in (Kind.BROADCAST, Kind.RESHAPE, Kind.TAKE, Kind.MATVEC) or inline_operands(node):
        return None
    operand = node.operands[node.kind is Kind.MATVEC]
    while operand.kind is Kind.RESHAPE:
        operand = operand.operands[0]
    return operand


def plan_stages(graph: Graph) -> list[Stage]:
    waits = _dependencies(graph)
    # A task is as urgent as the longest line of tasks that wait for it.
    urgency = dict.fromkeys(waits, 0)
    for task in reversed(waits):
        for earlier in waits[task]:
            urgency[earlier] = max(urgency[earlier], urgency[task] + 1)
    stages: list[Stage] = []
    done: set[Task] = set()
    while ready := [task for task in waits if task not in done and waits[task] <= done]:
        shape = term(max(ready, key=urgency.__getitem__)).shape
        tasks = [task for task in ready if term(task).shape == shape]
        scatters = [
            task for task in tasks if isinstance(task, Node) and is_reduction(task) and task.kind is Kind.SCATTER
        ]
        later = [
            task for task in scatters if (task.operands[1], task.shape) != (scatters[0].operands[1], scatters[0].shape)
        ]
        stages.append(Stage(shape, [task for task in tasks if task not in later], scatters[0] if scatters else None))
        done.update(stages[-1].tasks)
    _share(graph, stages)
    return stages


def _dependencies(graph: Graph) -> dict[Task, frozenset[Task]]:
    """Every task with the tasks that it waits for, each after those."""
    needs: dict[Node, frozenset[Task]] = {}
    kept: set[Node] = set()
    for node in graph.nodes:
        source = memory_operand(node)
        if is_reduction(node):
            needs[node] = frozenset({node})
        elif source is not None and source.kind not in (Kind.DATA, Kind.INPUT):
            needs[node] = frozenset({source})
            kept.add(source)
        else:
            needs[node] = frozenset().union(*(needs[operand] for operand in inline_operands(node)))
    tasks: list[Task] = [node for node in graph.nodes if node in kept or is_reduction(node)]
    tasks += [output for output in graph.outputs if output.node.shape]
    return {task: needs[term(task)] for task in tasks}


def _share(graph: Graph, stages: list[Stage]) -> None:
    cost: dict[Node, int] = {}
    for node in graph.nodes:
        cost[node] = own_cost(node) + sum(cost[operand] for operand in inline_operands(node)) if node.shape else 0
    first_stage: dict[Node, Stage] = {}
    stored: set[Task] = set()

    def computed_operands(node: Node) -> tuple[Node, ...]:
        if node not in stored and node in first_stage and cost[node] > RECOMPUTE_COST:
            first_stage[node].shared.append(node)
            stored.add(node)
        return () if node in stored or not node.shape else inline_operands(node)

    for stage in stages:
        for node in in_order(map(term, stage.tasks), computed_operands):
            first_stage.setdefault(node, stage)
            (stage.loaded if node in stored and node.shape else stage.computed).append(node)
        stored.update(stage.tasks)
