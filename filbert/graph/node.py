"""The nodes of a tensor graph. Equal expressions are one node, so identity compares them."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Shape = tuple[Axis, ...]
type Operand = Node | float


@dataclass(eq=False)
class Axis:
    """Loops over one axis can fuse. Its length is a run-time argument, unless it is `static`."""

    length: int
    name: str | None = None
    static: bool = False
    holds_rows: bool = False  # of observations, where `mixed` precision computes in f32


class Kind(StrEnum):
    CONSTANT = auto()  # compiled in; the detail is its text
    DATA = auto()  # known at binding, and passed at run time
    INPUT = auto()  # the part of the kernel's input vector that starts at the one operand
    ELEMENTWISE = auto()  # the detail names the operation; an operand has the node's shape, or is a scalar
    BROADCAST = auto()  # the detail gives each operand axis its place in the result, or None if its length is 1
    RESHAPE = auto()
    SUM = auto()  # over the operand's trailing axes
    TAKE = auto()  # (source, index): the index is data, and counts through the flattened source; see `move`
    SCATTER = auto()  # (values, index): the adjoint of TAKE, for an index of at most one axis
    MATVEC = auto()  # (matrix, vector): the matrix is data, and the detail is its small width
    VECMAT = auto()  # (matrix, vector): the adjoint of MATVEC
    CALL = auto()  # the detail is a routine
    VARIABLE = auto()  # an argument of the body of a routine


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda left, right: lift(right).apply(name, left) if swapped else left.apply(name, right)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`value` is set wherever the node depends on no input. `compute` is its NumPy form, on its operands' values."""

    kind: Kind
    shape: Shape
    operands: tuple[Node, ...] = ()
    detail: Any = None
    value: NDArray[Any] | None = None
    compute: Callable[..., Any] | None = None
    serial: int = field(default_factory=itertools.count().__next__)
    tape: ClassVar[Any] = None  # that records what is computed from this node; see `graph.tape`

    @property
    def lengths(self) -> tuple[int, ...]:
        return lengths(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.lengths)

    @property
    def is_known(self) -> bool:
        return self.value is not None

    def satisfies(self, test: Callable[[NDArray[Any]], Any]) -> bool:
        """A test of a known node's value. Unlike reading `value`, it lets a tape serve other data that passes."""
        return bool(test(np.asarray(self.value)))

    def is_a(self, operation: str) -> bool:
        return self.kind is Kind.ELEMENTWISE and self.detail == operation

    def apply(self, operation: str, *others: Operand) -> Node:
        from filbert.graph.elementwise import apply  # which builds on this module

        return apply(operation, self, *others)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)

    def __neg__(self) -> Node:
        return -1.0 * self


_nodes: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()


def lengths(shape: Shape) -> tuple[int, ...]:
    return tuple(axis.length for axis in shape)


def make(
    kind: Kind,
    shape: Shape,
    operands: tuple[Node, ...],
    detail: Hashable = None,
    compute: Callable[..., Any] | None = None,
) -> Node:
    """The node for an expression. If all operands are known, `compute` turns their values into data now."""
    key = (kind, shape, tuple(operand.serial for operand in operands), detail)
    node = _nodes.get(key)
    if node is not None:
        return node
    if compute is None or not all(operand.is_known for operand in operands):
        node = Node(kind, shape, operands, detail, None, compute)
    elif tape := next((operand.tape for operand in operands if operand.tape), None):
        node = tape.fold(kind, shape, operands, detail, compute)
    else:
        with np.errstate(all="ignore"):
            value = np.asarray(compute(*(operand.value for operand in operands)), np.float64)
        if kind is Kind.BROADCAST:  # stays a view, so that a kernel reads only the operand
            node = Node(kind, shape, operands, detail, value)
        elif not shape and all(operand.kind is Kind.CONSTANT for operand in operands):
            node = constant(float(value))
        else:
            node = data(value, shape)
    return _nodes.setdefault(key, node)


def constant(number: float) -> Node:
    text = repr(float(number))
    return _nodes.get(text) or _nodes.setdefault(text, Node(Kind.CONSTANT, (), (), text, np.asarray(float(number))))


def data(value: ArrayLike, shape: Shape = ()) -> Node:
    array = np.asarray(value)
    # Single-precision data stays as it is, because it may be too large to copy.
    array = array if array.dtype == np.float32 and array.ndim == 2 else array.astype(np.float64, copy=False)
    return Node(Kind.DATA, shape, value=array.reshape(lengths(shape)))


def index_data(value: ArrayLike, shape: Shape = ()) -> Node:
    """Positions, which the caller has checked."""
    return Node(Kind.DATA, shape, detail="index", value=np.asarray(value, np.int32).reshape(lengths(shape)))


def lift(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else constant(operand)


def is_number(node: Node, number: float) -> bool:
    return node.kind is Kind.CONSTANT and bool(node.value == number)


def in_order(
    roots: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = lambda node: node.operands
) -> list[Node]:
    """The roots and all that `operands` reaches from them, each after its operands."""
    done: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        child = next((child for child in pending if child not in done), None)
        if child is not None:
            stack.append((child, iter(operands(child))))
            continue
        stack.pop()
        if node is not None:
            done[node] = None
    return list(done)


def values_at(nodes: Sequence[Node], inputs: NDArray[Any]) -> list[NDArray[Any]]:
    """The nodes' values for one input vector, in f64 by NumPy. It compiles nothing, so it suits a few points."""
    order = in_order(nodes, lambda node: () if node.is_known else node.operands)
    last_use = {operand: node for node in order if not node.is_known for operand in node.operands}
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node.is_known:
                values[node] = node.value
                continue
            operands = [values[operand] for operand in node.operands]
            value = node.compute(*operands) if node.compute else inputs[sum(operands) :][: node.size]
            values[node] = np.asarray(value, np.float64).reshape(node.lengths)
            for operand in {*node.operands} - {*nodes}:
                if last_use[operand] is node:
                    del values[operand]
    return [values[node] for node in nodes]
