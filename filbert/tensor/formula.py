"""A pending expression as kernel code. Equal formulas share their programs, whatever their numbers and arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from filbert.graph.operations import OPERATIONS, SERIES, Operation
from filbert.kernel.builder import current
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import TYPES, Type
from filbert.kernel.lanes import argument
from filbert.kernel.language import cast, select, type_of
from filbert.shaders import philox
from filbert.tensor.array import Pending, Stored, Tensor

INPUT, NUMBER = "input", "number"
# These work on unsigned integers, which may overflow as NumPy's do.
WRAPPING = frozenset({"add", "subtract", "multiply", "negative", "square"})


def _random(draw: Callable[[philox.Words], Any]) -> Operation:
    def code(low: Any, high: Any, call_low: Any, call_high: Any, position: Any) -> Any:
        return draw(philox.philox(philox.Key(low, high), (position, 0, call_low, call_high)))

    return Operation(code, (), cost=6 * SERIES)


@kernel
def _whole_power(base: int, exponent: int) -> Any:
    """For an exponent that is not negative."""
    wrapping, result = type_of(base).unsigned, cast(1, type_of(base).unsigned)
    factor, rest = cast(base, wrapping), exponent
    while rest > 0:
        result, factor, rest = select((rest & 1) != 0, result * factor, result), factor * factor, rest >> 1
    return result


# What models have no use for, beside their own table.
TABLE = OPERATIONS | {
    "cast": Operation(lambda x: x, (), cost=0),
    "undefined": Operation(lambda: 0, (), cost=0),
    "bitwise_and": Operation(operator.and_, ()),
    "bitwise_or": Operation(operator.or_, ()),
    "bitwise_xor": Operation(operator.xor, ()),
    "whole_abs": Operation(lambda x: select(x < 0, -cast(x, type_of(x).unsigned), cast(x, type_of(x).unsigned)), ()),
    "whole_power": Operation(_whole_power, (), cost=4 * SERIES),
    "uniform": _random(lambda words: philox.uniform(words[0], words[1])),
    "normal": _random(philox.normal),
}


# A name, a type, and the numbers of earlier steps, or else that of an input or a number.
type Step = tuple[str, Type, tuple[int, ...]]


class Formula(NamedTuple):
    steps: tuple[Step, ...]

    @property
    def cost(self) -> int:
        return sum(TABLE[name].cost if name in TABLE else 3 * (name == INPUT) for name, _, _ in self.steps)

    def __call__(self, *elements: Any) -> Any:
        # A product is never fused with a sum, so an expression has one value in every sweep that it is part of.
        builder, values = current(), list[Any]()
        outer, builder.exact = builder.exact, True
        for name, type, operands in self.steps:
            if name == INPUT:
                value = elements[operands[0]]
            elif name == NUMBER:
                value = argument(f"number{operands[0]}", type.stored)
            else:
                value = _code(name, type, *(values[at] for at in operands))
            values.append(cast(value, type))
        builder.exact = outer
        return values[-1]


def _code(name: str, type: Type, *operands: Any) -> Any:
    types = [type, *map(type_of, operands)]
    current().real = next((item for item in types if item.is_float), Type.F32)
    if name in WRAPPING and not type.is_float:
        return TABLE[name].code(*(cast(item, type.unsigned) for item in operands))
    return TABLE[name].code(*(cast(item, type_of(item).stored) for item in operands))


class Expression:
    """A tensor's formula, with the stored tensors and the numbers that it reads."""

    def __init__(self, tensor: Tensor) -> None:
        self.steps: list[Step] = []
        self.inputs: list[tuple[Tensor, Stored]] = []
        self.numbers: dict[str, Any] = {}
        self._add(tensor, {})

    def _add(self, item: Tensor | np.generic, known: dict[int, tuple[int, Any]]) -> int:
        if id(item) in known:
            return known[id(item)][0]
        if not isinstance(item, Tensor):
            self.steps.append((NUMBER, TYPES[item.dtype], (len(self.numbers),)))
            self.numbers[f"number{len(self.numbers)}"] = item.item()
            return len(self.steps) - 1
        if isinstance(source := item.source, Pending):
            operands = tuple([self._add(operand, known) for operand in source.operands])
            self.steps.append((source.operation, item.type, operands))
        else:
            self.steps.append((INPUT, item.type, (len(self.inputs),)))
            self.inputs.append((item, source))
        # The item is kept, so that no other takes its id if another thread evaluates what refers to it.
        known[id(item)] = len(self.steps) - 1, item
        return len(self.steps) - 1
