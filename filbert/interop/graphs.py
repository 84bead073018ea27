"""What is known of the variables of a PyTensor graph without compiling it: shapes, constant values and ranges."""

import math
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import walk
from pytensor.tensor.random.op import RNGConsumerOp

type Variable = Any

TINY = math.ulp(0.0)
ANYTHING, POSITIVE = (-math.inf, math.inf), (TINY, math.inf)
RANGES = {"Exp": POSITIVE, "Softplus": POSITIVE, "Sigmoid": (TINY, math.nextafter(1, 0))}
SHAPED_BY_SHAPES = "DimShuffle", "Dot", "Sum", "Mean", "Max", "Min", "ViewOp", "SpecifyShape"
KEEP_SIGN = "Add", "Mul", "TrueDiv", "Reciprocal", "Sqrt", "Sqr", "Abs", "Sum", "DimShuffle"


def _fill_by_where(graph: Any, node: Any) -> list[Variable]:
    """PyTensor interprets `fill`, which every gradient has, one element at a time."""
    like, value = node.inputs
    return [pt.switch(np.array(True), value, like).astype(value.dtype)]


PYTHON = Mode(linker="py", optimizer=dfs_rewriter(node_rewriter([pt.fill])(_fill_by_where)))


class Untranslatable(Exception):
    """Its text completes "it uses"."""


class Level(IntEnum):
    """What a variable depends on."""

    CONSTANT = 0
    DATA = 1
    PARAMETER = 2


def core_op(variable: Variable) -> Any:
    op = variable.owner and variable.owner.op
    return getattr(op, "scalar_op", op) if type(op).__name__ == "Elemwise" else getattr(op, "core_op", op)


def kind(variable: Variable) -> str:
    """The name of the operation that gives a variable."""
    op = core_op(variable)
    return "ViewOp" if isinstance(op, ViewOp) else type(op).__name__


def plain(variable: Variable) -> Variable:
    """Without the names, casts and leading axes that change none of its values."""
    while (
        kind(variable) in ("ViewOp", "Identity", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar")
        or (kind(variable) == "DimShuffle" and variable.owner.op.is_left_expand_dims)
        or (kind(variable) == "Cast" and np.can_cast(variable.owner.inputs[0].dtype, variable.dtype))
    ):
        variable = variable.owner.inputs[0]
    return variable


def operands(variable: Variable, operation: str) -> list[Variable]:
    """The inputs of the operation that gives a variable, or none if another does."""
    variable = plain(variable)
    return list(variable.owner.inputs) if kind(variable) == operation else []


def inlined(variable: Variable) -> Variable:
    """An output of an operation that is made of others, in terms of those."""
    return variable.owner.op.fgraph.bind(variable.owner.inputs)[variable.index]


class Facts:
    """A model's own variables are entered by the caller. `consulted` has those whose values something rests on."""

    def __init__(self) -> None:
        self.levels: dict[Variable, Level] = {}
        self.shapes: dict[Variable, tuple[int, ...]] = {}
        self.values: dict[Variable, Any] = {}
        self.ranges: dict[Variable, tuple[float, float]] = {}
        self.consulted: set[Variable] = set()

    def placeholder(self, shape: Sequence[int], dtype: str = "float64") -> Variable:
        variable = pt.tensor(dtype=dtype, shape=tuple(shape))
        self.levels[variable] = Level.PARAMETER
        return variable

    def level(self, variable: Variable) -> Level:
        if variable not in self.levels:
            if variable.owner is None:
                is_known = isinstance(variable, Constant) or hasattr(variable, "get_value")
                self.levels[variable] = Level.CONSTANT if is_known else Level.PARAMETER
            elif isinstance(variable.owner.op, RNGConsumerOp):
                self.levels[variable] = Level.PARAMETER
            else:
                self.levels[variable] = max(map(self.level, _read(variable)), default=Level.CONSTANT)
        return self.levels[variable]

    def varies(self, variable: Variable) -> bool:
        return self.level(variable) is Level.PARAMETER

    def shape(self, variable: Variable) -> tuple[int, ...]:
        if variable not in self.shapes:
            self.shapes[variable] = self._shape(variable)
        return self.shapes[variable]

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        if None not in (static := getattr(variable.type, "shape", ())):
            return tuple(static)
        if not self.varies(variable):
            self._consult_for_shape(variable)
            return tuple(np.shape(self.peek(variable)))
        if (node := variable.owner) is None:
            raise Untranslatable(f"`{variable}`, which is not part of the model")
        shapes = [self.shape(item) if hasattr(item.type, "shape") else None for item in node.inputs]
        if type(node.op).__name__ == "Elemwise":
            return np.broadcast_shapes(*shapes)  # type: ignore[arg-type]
        if kind(variable) == "Scan" and node.op.info.as_while:
            raise Untranslatable("a `scan` that ends with `until`")
        if kind(variable) == "IfElse":
            return self.shape(node.inputs[1 + variable.index])
        given = [shape and tuple(pt.constant(length, dtype="int64") for length in shape) for shape in shapes]
        try:
            lengths = node.op.infer_shape(node, given)[variable.index]
            return tuple(int(self.value(pt.as_tensor(length))) for length in lengths)
        except (AttributeError, NotImplementedError, RecursionError, pt.exceptions.ShapeError):
            raise Untranslatable(f"the operation `{node.op}`") from None

    def _consult_for_shape(self, variable: Variable) -> None:
        if variable.owner and (type(variable.owner.op).__name__ == "Elemwise" or kind(variable) in SHAPED_BY_SHAPES):
            for item in variable.owner.inputs:
                self.shape(item)
        elif variable.owner:
            self.consulted.add(variable)

    def size(self, variable: Variable) -> int:
        return math.prod(self.shape(variable))

    def value(self, variable: Variable) -> Any:
        value = self.peek(variable)
        self.consulted.add(variable)
        return value

    def sources(self, ends: Collection[Variable]) -> set[Variable]:
        """Those of `ends` from which the consulted values come."""
        found = walk(self.consulted, lambda item: _read(item) if item.owner and item not in ends else None)
        return {item for item in found if item in ends}

    def peek(self, variable: Variable) -> Any:
        """The value, for a use that leaves the text right for other data too."""
        if variable not in self.values:
            if self.varies(variable):
                raise Untranslatable("a size or an index that depends on a parameter")
            self.values[variable] = self._value(variable)
        return self.values[variable]

    def _value(self, variable: Variable) -> Any:
        if (node := variable.owner) is None:
            return variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
        match kind(variable):
            case "Shape":
                return np.array(self.shape(node.inputs[0]), np.int64)
            case "Shape_i":
                return np.array(self.shape(node.inputs[0])[node.op.i], np.int64)
            case "Second":
                return np.broadcast_to(self.peek(node.inputs[1]), np.broadcast_shapes(*map(self.shape, node.inputs)))
            case "Sum" if not node.inputs[0].ndim:  # which may still name an axis
                return self.peek(node.inputs[0])
            case "AllocEmpty":
                return np.zeros([int(self.value(item)) for item in node.inputs], variable.dtype)
        if isinstance(node.op, OpFromGraph):
            return self.peek(inlined(variable))
        values = list(map(self.peek, node.inputs))
        if kind(variable) in ("Scan", "IfElse"):
            inputs = [item.type() for item in node.inputs]
            output = node.op.make_node(*inputs).outputs[variable.index]
            return pytensor.function(inputs, output, mode=PYTHON, on_unused_input="ignore")(*values)
        results: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.prepare_node(node, None, None, "py")
        node.op.perform(node, values, results)
        return results[variable.index][0]

    def equals(self, variable: Variable, number: float) -> bool:
        """Where it does not, the text has a general form, which holds for any data."""
        if is_equal := not self.varies(variable) and bool(np.all(self.peek(variable) == number)):
            self.consulted.add(variable)
        return is_equal

    def range(self, variable: Variable) -> tuple[float, float]:
        """Bounds on all of its elements."""
        if (variable := plain(variable)) not in self.ranges:
            name = kind(variable)
            if not self.varies(variable):
                values = np.asarray(self.value(variable), float)
                self.ranges[variable] = values.min(initial=math.inf), values.max(initial=-math.inf)
            elif name in KEEP_SIGN or name in ("Pow", "Sign", "Subtensor", "AdvancedSubtensor"):
                inputs = variable.owner.inputs[: None if name in KEEP_SIGN else 1]
                lows = [self.range(item)[0] for item in inputs]
                is_positive = all(low >= 0 for low in lows) and (sum(lows) if name == "Add" else min(lows)) > 0
                self.ranges[variable] = POSITIVE if is_positive else ANYTHING
            elif name == "Switch" and (truth := self.truth(variable.owner.inputs[0])) is not None:
                self.ranges[variable] = self.range(variable.owner.inputs[1 if truth else 2])
            else:
                self.ranges[variable] = RANGES.get(name, ANYTHING)
        return self.ranges[variable]

    def truth(self, condition: Variable) -> bool | None:
        """Whether a condition always holds or never does, if that is plain."""
        if not self.varies(condition := plain(condition)):
            values = np.asarray(self.value(condition))
            return True if values.all() else None if values.any() else False
        name, inputs = kind(condition), condition.owner.inputs if condition.owner else []
        if name in ("LT", "LE", "GT", "GE"):
            small, large = map(self.range, inputs if name[0] == "L" else inputs[::-1])
            holds = small[1] < large[0] if name[1] == "T" else small[1] <= large[0]
            fails = small[0] >= large[1] if name[1] == "T" else small[0] > large[1]
            return True if holds else False if fails else None
        if name in ("EQ", "NEQ"):
            lower, upper = sorted(map(self.range, inputs))
            return name == "NEQ" if lower[1] < upper[0] else None
        if name not in ("All", "MakeVector", "DimShuffle", "AND", "OR"):
            return None
        truths = set(map(self.truth, inputs))
        if name in ("AND", "OR") and (name == "OR") in truths:
            return name == "OR"
        return truths.pop() if len(truths) == 1 else None


def _read(variable: Variable) -> Sequence[Variable]:
    """The inputs whose values matter, where of the others only the shape does."""
    inputs: Sequence[Variable] = variable.owner.inputs
    return {"Shape": (), "Shape_i": (), "Second": inputs[1:]}.get(kind(variable), inputs)
