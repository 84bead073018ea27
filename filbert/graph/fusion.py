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
    """One loop nest, or one call of a routine. With a `scatter`, it visits rows grouped by that node's index."""

    shape: Shape
    tasks: list[Task]
    scatter: Node | None
    shared: list[Node] = field(default_factory=list)  # stored, because a later stage would recompute them
    computed: list[Node] = field(default_factory=list)  # for each element, with the scalars that they use
    loaded: list[Node] = field(default_factory=list)  # from earlier stages

    @property
    def call(self) -> Node | None:
        return self.tasks[0] if is_call(self.tasks[0]) and isinstance(self.tasks[0], Node) else None

    @property
    def loops(self) -> list[Shape]:
        """The axes of each loop. One loop covers them all, unless something tells them apart."""
        is_broadcast = any(node.kind is Kind.BROADCAST and memory_operand(node) for node in self.computed)
        is_partial = any(isinstance(task, Node) and task.kind is Kind.SUM and task.shape for task in self.tasks)
        return [(axis,) for axis in self.shape] if is_broadcast or is_partial else [self.shape]

    @property
    def reads_across(self) -> bool:
        """Whether it only sums transposed matrices, whose neighbours in memory lie along its last axis but one."""
        last = len(self.shape) - 1
        full = [
            node
            for node in (*self.computed, *self.loaded)
            if node.shape and (node.kind is not Kind.BROADCAST or {last - 1, last} <= set(node.detail))
            if node.kind is not Kind.ELEMENTWISE or node in self.loaded
        ]
        is_transposed = all(node.kind is Kind.BROADCAST and node.detail[-1] == last - 1 for node in full)
        return bool(full) and is_transposed and not self.shared and all(map(is_reduction, self.tasks))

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


def scatters_among(tasks: list[Task]) -> list[Node]:
    return [task for task in tasks if isinstance(task, Node) and is_reduction(task) and task.kind is Kind.SCATTER]


def is_call(task: Task) -> bool:
    return isinstance(task, Node) and task.kind is Kind.CALL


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
    return stored_as(node.operands[node.kind is Kind.MATVEC])


def stored_as(node: Node) -> Node:
    """The node whose memory has this one's elements."""
    while node.kind is Kind.RESHAPE:
        node = node.operands[0]
    return node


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
        first = max(ready, key=urgency.__getitem__)
        shape = term(first).shape
        tasks = (
            [first] if is_call(first) else [task for task in ready if term(task).shape == shape and not is_call(task)]
        )
        scatters = scatters_among(tasks)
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

    def in_memory(node: Node) -> frozenset[Task]:
        if node.kind in (Kind.DATA, Kind.INPUT):
            return frozenset()
        kept.add(node)
        return frozenset({node})

    calls: dict[Task, frozenset[Task]] = {}
    for node in graph.nodes:
        source = node if is_reduction(node) or is_call(node) else memory_operand(node)
        needs[node] = (
            in_memory(source) if source else frozenset().union(*(needs[item] for item in inline_operands(node)))
        )
        if is_call(node):
            calls[node] = frozenset().union(
                *(in_memory(stored_as(item)) if item.shape else needs[item] for item in node.operands)
            )
    tasks: list[Task] = [
        *(node for node in graph.nodes if node in kept),
        *(item for item in graph.outputs if item.node.shape),
    ]
    return {task: calls[task] if task in calls else needs[term(task)] for task in tasks}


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
