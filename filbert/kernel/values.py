"""What kernel code holds while it is compiled: scalars and arrays whose operators emit IR."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.ir import Op, Type

RANKS = {type: rank for rank, type in enumerate(Type)}


def common_type(*items: Any) -> Type:
    """The type in which to combine scalars. A Python number adapts to the others, as in NumPy."""
    typed = [item.value.type for item in items if isinstance(item, Scalar)]
    result = max(typed, key=RANKS.__getitem__, default=Type.BOOL)
    if not result.is_float and any(isinstance(item, float) for item in items):
        return current().real
    if result is Type.BOOL and any(type(item) is int for item in items):
        return Type.I32
    return result


def as_value(item: Any, type: Type | None = None) -> ir.Value:
    if isinstance(item, Scalar):
        return current().cast(item.value, type or item.value.type)
    if isinstance(item, bool | int | float):
        return current().constant(item, type or common_type(item))
    raise KernelError(f"A number is needed here, not {item.__class__.__name__}.")


def as_index(item: Any) -> ir.Value:
    if (type := common_type(item)).is_float:
        raise KernelError("An index or a count must be an integer.")
    if type.bytes > Type.I32.bytes:  # a number out of range must stay so, and not wrap round to a valid one
        narrow = as_value(item, Type.I32)
        fits = apply(Op.EQ, Scalar(narrow), item)
        return current().apply(Op.SELECT, fits.value, narrow, as_value(2**31 - 1))
    return as_value(item, Type.I32)


def as_next_value(item: Any, variable: ir.Variable) -> ir.Value:
    """A loop's variable keeps its first type, so an integer must not take what it would cut short."""
    old, new = variable.type, common_type(item)
    if not old.is_float and (new.is_float or new.bytes > max(old.bytes, Type.I32.bytes)):
        kind, start = ("a float", "0.0") if new.is_float else (new, f"cast(0, Type.{new.name})")
        raise KernelError(
            f"{current().source}: a variable starts as an integer and becomes {kind}. Start it like `{start}`."
        )
    return as_value(item, old)


def apply(op: Op, *items: Any, type: Type | None = None) -> Any:
    """Apply `op` to the items, after promoting them to `type` or to their common type."""
    type = type or common_type(*items)
    for item in items:
        if isinstance(item, int) and not type.holds(item):
            raise KernelError(f"{current().source}: {item} does not fit in {type}. Cast the other number first.")
    return Scalar(current().apply(op, *(as_value(item, type) for item in items)))


def _operator(op: Op, swapped: bool = False) -> Callable[[Any, Any], Any]:
    return lambda left, right: apply(op, right, left) if swapped else apply(op, left, right)


def _divide(left: Any, right: Any) -> Any:
    return apply(Op.DIV, left, right, type=common_type(left, right, 1.0))


class Scalar:
    """A number that is known only at run time. `//` and `%` are for integers that are not negative."""

    __slots__ = ("value",)

    def __init__(self, value: ir.Value) -> None:
        self.value = value

    __add__, __radd__ = _operator(Op.ADD), _operator(Op.ADD, swapped=True)
    __sub__, __rsub__ = _operator(Op.SUB), _operator(Op.SUB, swapped=True)
    __mul__, __rmul__ = _operator(Op.MUL), _operator(Op.MUL, swapped=True)
    __and__, __rand__ = _operator(Op.AND), _operator(Op.AND, swapped=True)
    __or__, __ror__ = _operator(Op.OR), _operator(Op.OR, swapped=True)
    __xor__, __rxor__ = _operator(Op.XOR), _operator(Op.XOR, swapped=True)
    __lshift__, __rlshift__ = _operator(Op.SHL), _operator(Op.SHL, swapped=True)
    __rshift__, __rrshift__ = _operator(Op.SHR), _operator(Op.SHR, swapped=True)
    __lt__, __gt__ = _operator(Op.LT), _operator(Op.LT, swapped=True)
    __le__, __ge__ = _operator(Op.LE), _operator(Op.LE, swapped=True)
    __eq__, __ne__ = _operator(Op.EQ), _operator(Op.NE)
    __truediv__ = _divide

    def __rtruediv__(self, other: Any) -> Any:
        return _divide(other, self)

    def __floordiv__(self, other: Any) -> Any:
        if (type := common_type(self, other, 1)).is_float:
            raise KernelError(f"{current().source}: `//` and `%` are for integers.")
        return apply(Op.DIV, self, other, type=type)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __neg__(self) -> Any:
        return apply(Op.NEG, self) if self.value.type.is_float else 0 - self

    def __abs__(self) -> Any:
        return apply(Op.ABS, self)

    def __bool__(self) -> bool:
        raise KernelError("A run-time value can be tested only by `if`, `while`, `and`, `or` and `not`.")


class Sum:
    """Stands for an outer variable inside a parallel loop, where it can only be added to."""

    def __init__(self, variable: ir.Variable) -> None:
        self.variable = variable

    def __iadd__(self, term: Any) -> Sum:
        current().accumulate(self.variable, as_next_value(term, self.variable))
        return self


class Array[T]:
    """Elements in memory. As the annotation of a kernel's parameter: an array that all chains share."""

    def __init__(self, view: ir.View) -> None:
        self.view = view

    @property
    def size(self) -> int:
        size: Any = Scalar(self.view.size)
        return size  # type: ignore[no-any-return]

    def __getitem__(self, index: int) -> T:
        return Scalar(current().load(self.view, self._place(index)))  # type: ignore[return-value]

    def __setitem__(self, index: int, item: T) -> None:
        current().store(self.view, self._place(index), as_value(item, self.view.array.type))

    def __iter__(self) -> Iterator[T]:
        raise KernelError(f"{current().source}: loop over an array's indexes, as in `for i in range(x.size)`.")

    def _place(self, index: int) -> ir.Value:
        return as_index(self.size + index if isinstance(index, int) and index < 0 else index)

    def part(self, start: int, size: int) -> Array[T]:
        """`size` elements from `start`."""
        offset, alignment = as_index(start), self.view.alignment
        if not ir.is_constant(offset, 0):
            alignment = (alignment, offset) if alignment is not None and _is_fixed(offset) else None
        return self._moved(offset, size, alignment)

    def row(self, number: int, width: int) -> Array[T]:
        """One row, where this array holds rows of `width` elements one after another."""
        stride = as_index(width)
        aligned = _is_fixed(stride) and self.view.alignment == ()
        offset = current().apply(Op.MUL, as_index(number), stride)
        return self._moved(offset, width, stride if aligned else None)

    def packed(self) -> Array[T]:
        """The same elements, with the promise that `ir.View` describes."""
        return Array(replace(self.view, packed=True))

    def _moved(self, offset: ir.Value, size: int, alignment: Any) -> Array[T]:
        start = current().apply(Op.ADD, self.view.offset, offset)
        return Array(ir.View(self.view.array, start, as_index(size), alignment))


class Row[T](Array[T]):
    """As the annotation of a kernel's parameter: this chain's row of an array that has one per chain."""


def _is_fixed(value: ir.Value) -> bool:
    return isinstance(value, ir.Constant | ir.Argument)
