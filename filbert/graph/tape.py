"""Recording how a graph was built from its data, so that the graph for other data of the same shape costs little.

Whatever is computed from traced data by building nodes is replayed. Whatever else read such data becomes a guard: a
test must give the same answer, and a value that was read must be the same. Where all guards hold, building the graph
again would have taken the same steps.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.graph import Graph
from filbert.graph.node import Kind, Node, Shape, lengths

type Values = dict[Node, NDArray[Any]]


class _Traced(Node):
    """It has the attributes `tape` and `array` too."""

    is_known = True

    @property
    def value(self) -> NDArray[Any]:
        array: NDArray[Any] = vars(self)["array"]
        if self.tape:
            self.tape.guards[self, None] = lambda other: np.array_equal(other, array)
        return array

    def satisfies(self, test: Callable[[NDArray[Any]], Any]) -> bool:
        answer = bool(test(vars(self)["array"]))
        if self.tape:
            self.tape.guards[self, test] = lambda other: bool(test(other)) == answer
        return answer


def _array(node: Node) -> NDArray[Any]:
    """A known node's value, with no guard."""
    return np.asarray(vars(node)["array"] if isinstance(node, _Traced) else node.value)


class Tape:
    def __init__(self) -> None:
        self.guards: dict[tuple[Node, Hashable], Callable[[NDArray[Any]], bool]] = {}
        self._sources: list[Node] = []
        self._steps: list[tuple[Node, Callable[..., Any], tuple[Node, ...]]] = []

    def _traced(self, plain: Node) -> Node:
        node = object.__new__(_Traced)
        vars(node).update(vars(plain), array=plain.value, tape=self)
        return node

    def source(self, plain: Node) -> Node:
        """Stands for a data node."""
        self._sources.append(self._traced(plain))
        return self._sources[-1]

    def fold(
        self, kind: Kind, shape: Shape, operands: tuple[Node, ...], detail: Hashable, compute: Callable[..., Any]
    ) -> Node:
        """What `make` gives for known operands, of which some are traced."""
        with np.errstate(all="ignore"):
            value = np.asarray(compute(*map(_array, operands)), np.float64).reshape(lengths(shape))
        plain = (
            Node(kind, shape, operands, detail, value)
            if kind is Kind.BROADCAST
            else Node(Kind.DATA, shape, value=value)
        )
        self._steps.append((self._traced(plain), compute, operands))
        return self._steps[-1][0]

    def close(self) -> None:
        """From now on, its nodes are like any other."""
        for node in (*self._sources, *(step[0] for step in self._steps)):
            vars(node)["tape"] = None

    def replay(self, arrays: Iterable[NDArray[Any]]) -> Values | None:
        """Every traced node's value, given that of each source, or None if a guard fails."""
        values = dict(zip(self._sources, arrays, strict=True))
        with np.errstate(all="ignore"):
            for node, compute, operands in self._steps:
                value = compute(*[values.get(operand, operand.value) for operand in operands])
                values[node] = np.asarray(value, np.float64).reshape(vars(node)["array"].shape)
            return values if all(holds(values[node]) for (node, _), holds in self.guards.items()) else None


def with_values(graph: Graph, values: Values) -> Graph:
    """The graph, as far as its feeds read it, with other data. It shares its nodes, axes and signature."""
    result = copy.copy(graph)
    result.fed = list(graph.nodes)
    for node, value in values.items():
        if node in graph.numbers:
            result.fed[graph.numbers[node]] = Node(node.kind, node.shape, (), node.detail, value)
    return result
