"""What a routine is, and how a graph calls one."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.cpu.device import cpu_device
from filbert.graph.node import Kind, Node, Shape, lengths, make
from filbert.kernel import ir
from filbert.kernel.builder import Builder, current
from filbert.kernel.ir import Space, Type
from filbert.kernel.values import Array, Scalar


@dataclass(frozen=True)
class Tensor:
    """An operand or the result, in kernel code. With no lengths, `values` is a number."""

    values: Any
    lengths: Sequence[Any]


def elements_at(tensors: Sequence[Tensor], index: int) -> list[Any]:
    """An element of each array, and each number as it is."""
    return [tensor.values[index] if tensor.lengths else tensor.values for tensor in tensors]


class Routine(ABC):
    """Equal routines emit equal code, so a subclass is a frozen dataclass that holds no data."""

    @abstractmethod
    def emit(self, result: Tensor, *operands: Any) -> None:
        """Kernel code that fills the result, in C order."""

    @abstractmethod
    def adjoints(self, node: Node, adjoint: Node) -> Sequence[Node | None]:
        """What the adjoint of a call adds to that of each operand."""

    @abstractmethod
    def operations(self, node: Node) -> int:
        """A rough count, for choosing a plan."""

    def call(self, shape: Shape, *operands: Node) -> Node:
        """The result has at least one axis."""
        return make(Kind.CALL, shape, operands, self, functools.partial(_compute, self, lengths(shape)))


def _compute(routine: Routine, shape: tuple[int, ...], *values: NDArray[Any]) -> NDArray[Any]:
    """On known data, the routine's own kernel runs on the CPU."""
    device, arrays = cpu_device(), [np.empty(shape), *(np.array(value, np.float64, order="C") for value in values)]
    arguments: dict[str, Any] = {}
    for number, array in enumerate(arrays):
        arguments[f"tensor{number}"] = device.wrap(array.reshape(-1)) if array.ndim else float(array)
        arguments |= {f"length{number}_{axis}": length for axis, length in enumerate(array.shape)}
    device.prepare(_program(routine, tuple(array.ndim for array in arrays)), 1, arguments).run()
    return arrays[0]


@functools.lru_cache(maxsize=64)
def _program(routine: Routine, ranks: tuple[int, ...]) -> ir.Program:
    with Builder().active() as builder:
        tensors = []
        for number, rank in enumerate(ranks):
            name = f"tensor{number}"
            values: Any = (
                Array(builder.array(name, Type.F64, Space.COMMON)) if rank else Scalar(builder.argument(name, Type.F64))
            )
            sizes = [Scalar(builder.argument(f"length{number}_{axis}", Type.I32)) for axis in range(rank)]
            tensors.append(Tensor(values, sizes))
        emit_as_one_stage(routine, tensors)
    return ir.Program(type(routine).__name__, builder.block)


def emit_as_one_stage(routine: Routine, tensors: Sequence[Tensor]) -> None:
    """Schedules cut a program only at its top, so a branch keeps a routine's loops together."""
    builder = current()
    with builder.when(builder.constant(True, Type.BOOL)):
        routine.emit(*tensors)
