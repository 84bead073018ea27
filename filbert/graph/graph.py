"""A graph with its outputs, and the signature that says which graphs can share compiled code."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from filbert.core.errors import LimitError
from filbert.graph.node import Kind, Node, in_order, index_data

# The time to compile grows steeply with the size of a kernel.
MAX_NODES = 5000


@dataclass(frozen=True, eq=False)
class Output:
    """A node to write into the kernel's output array number `target`, from `offset`."""

    node: Node
    target: int
    offset: Node | None

    @classmethod
    def at(cls, node: Node, target: int, offset: int = 0) -> "Output":
        return cls(node, target, index_data(offset) if offset else None)


class Graph:
    """`result` is a scalar for the kernel code to return. Nodes and axes are numbered in a canonical order."""

    def __init__(self, outputs: Sequence[Output], result: Node | None = None) -> None:
        self.outputs, self.result = tuple(outputs), result
        roots = [node for output in outputs for node in (output.node, output.offset)] + [result]
        self.nodes = in_order(node for node in roots if node is not None)
        if len(self.nodes) > MAX_NODES:
            raise LimitError(
                f"The model and its gradient have {len(self.nodes):,} operations, and the limit is {MAX_NODES:,}. "
                "Write repeated terms as one expression over a dimension."
            )
        self.fed = self.nodes  # whose values the kernel gets; see `tape.with_values`
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        self.axes = list(dict.fromkeys(axis for node in self.nodes for axis in node.shape))
        self.axis_numbers = {axis: number for number, axis in enumerate(self.axes)}
        self.signature: Hashable = (
            tuple((axis.static and axis.length, axis.holds_rows) for axis in self.axes),
            tuple(map(self._describe, self.nodes)),
            tuple(node and self.numbers[node] for node in roots),
            tuple(output.target for output in outputs),
        )

    def _describe(self, node: Node) -> tuple[Kind, Hashable, tuple[int, ...], tuple[int, ...]]:
        shape = tuple(self.axis_numbers[axis] for axis in node.shape)
        return node.kind, node.detail, shape, tuple(self.numbers[operand] for operand in node.operands)
