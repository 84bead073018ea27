"""The built-in functions of the kernel language. `docs/tensors.md` describes the language."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel.builder import current
from filbert.kernel.ir import LoopKind, Op, Type
from filbert.kernel.values import Array, Scalar, apply, as_index, as_value, common_type


@dataclass(frozen=True)
class Range:
    """The indexes of a loop that runs in the kernel, where other iterables are unrolled."""

    start: Any
    stop: Any
    kind: LoopKind

    @classmethod
    def of(cls, kind: LoopKind, first: Any, second: Any = None) -> "Range":
        return cls(0, first, kind) if second is None else cls(first, second, kind)

    def __iter__(self) -> Iterator[int]:
        raise KernelError("Only the `for` statement of a kernel can loop over a run-time range.")


def parallel(first: int, second: int | None = None) -> Range:
    """Like `range`, for a loop whose iterations are independent, but for `+=` on outer names."""
    return Range.of(LoopKind.PARALLEL, first, second)


def unrolled(first: int, second: int | None = None) -> list[int]:
    """Like `range`, for a loop that is written out when the kernel is compiled."""
    return list(range(first) if second is None else range(first, second))


def chain_index() -> int:
    """Which chain this is, from 0."""
    index: Any = Scalar(current().apply(Op.CHAIN, type=Type.I32))
    return index  # type: ignore[no-any-return]


def temporary(size: int, type: Type | None = None) -> Array[Any]:
    """An array of undefined content, for this chain and dispatch. `size` depends on arguments alone."""
    return Array(current().temporary(type or current().real, as_index(size)))


def type_of(item: Any) -> Type:
    return common_type(item)


def cast(item: Any, type: Type) -> Any:
    """Convert a number. A float becomes an integer by truncation, and an arbitrary one if out of range."""
    return Scalar(as_value(item, type))


def real(item: Any) -> float:
    """Convert a number to the type that `float` stands for in this kernel."""
    result: float = cast(item, current().real)
    return result


def bitcast(item: Any, type: Type) -> Any:
    return Scalar(current().apply(Op.BITCAST, as_value(item), type=type))


def select[T](condition: bool, chosen: T, otherwise: T) -> T:
    """`chosen if condition else otherwise`, of which both sides are computed."""
    type = common_type(chosen, otherwise)
    values = as_value(condition, Type.BOOL), as_value(chosen, type), as_value(otherwise, type)
    return Scalar(current().apply(Op.SELECT, *values))  # type: ignore[return-value]


def minimum[T: float](first: T, second: T) -> T:
    """The smaller number. A NaN in `first` passes through."""
    return select(second < first, second, first)


def maximum[T: float](first: T, second: T) -> T:
    """The larger number. A NaN in `first` passes through."""
    return select(second > first, second, first)


def clamp[T: float](item: T, lowest: T, highest: T) -> T:
    return minimum(maximum(item, lowest), highest)


def is_finite(item: float) -> bool:
    return abs(item) < float("inf")


def sqrt(item: float) -> float:
    result: float = apply(Op.SQRT, item, type=common_type(item, 1.0))
    return result


def floor(item: float) -> float:
    result: float = apply(Op.FLOOR, item)
    return result


def fma(left: float, right: float, addend: float) -> float:
    """`left * right + addend`, which the device may round once or twice."""
    result: float = apply(Op.FMA, left, right, addend)
    return result


def mul_high(left: int, right: int) -> int:
    """The upper half of the 64-bit product of two unsigned 32-bit integers."""
    result: int = apply(Op.MUL_HIGH, left, right, type=Type.U32)
    return result


class Registers:
    """Numbers that a loop can change together, where otherwise it changes only single names."""

    def __init__(self, items: Sequence[Any], type: Type | None = None) -> None:
        self._variables = [current().declare(as_value(item, type or current().real)) for item in items]

    def get(self) -> list[Any]:
        return [Scalar(current().read(variable)) for variable in self._variables]

    def set(self, items: Sequence[Any]) -> None:
        for variable, item in zip(self._variables, items, strict=True):
            current().write(variable, as_value(item, variable.type))

    def store(self, array: Array[float]) -> None:
        for index, item in enumerate(self.get()):
            array[index] = item
