"""The tensor: an array that never changes, and that is either stored on its device or still an expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import filbert.tensor as ft  # whose functions build on this module
from filbert.core.errors import TensorError
from filbert.kernel.device import Buffer, Device
from filbert.kernel.ir import PACK_BYTES, Type
from filbert.tensor.shapes import Axes, Shape, as_type, checked_size, dense_strides, joined

type TensorLike = Tensor | ArrayLike


@dataclass(slots=True)
class Stored:
    """Strides count elements. With no buffer, each element is its own position. A bool takes 32 bits."""

    buffer: Buffer | None
    start: int
    strides: Shape

    @property
    def is_aligned(self) -> bool:
        """Whether the first element starts a pack."""
        return self.buffer is not None and not (self.buffer.address + self.start * self.buffer.type.bytes) % PACK_BYTES


@dataclass(slots=True)
class Pending:
    """An elementwise operation. `weight` bounds the size of the whole expression."""

    operation: str
    operands: tuple[Tensor | np.generic, ...]
    weight: int = 1


def _operator(name: str, swapped: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda left, right: getattr(ft, name)(*((right, left) if swapped else (left, right)))


def _method(name: str) -> Callable[..., Tensor]:
    return lambda tensor, *arguments, **options: getattr(ft, name)(tensor, *arguments, **options)


class Tensor:
    """Make one with `asarray`, `zeros` and the like, and read it with `numpy.asarray`."""

    __slots__ = "device", "shape", "size", "source", "type"

    def __init__(self, device: Device, type: Type, shape: Shape, source: Stored | Pending) -> None:
        self.device, self.type, self.shape, self.source = device, type, shape, source
        self.size = checked_size(shape)

    @classmethod
    def allocate(cls, device: Device, type: Type, shape: Shape) -> Tensor:
        """For a kernel to fill in, before anything else sees it."""
        buffer = device.allocate(type.stored, 1, checked_size(shape))
        return cls(device, type, shape, Stored(buffer, 0, dense_strides(shape)))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Tensor:
        return ft.transpose(self)

    def evaluate(self) -> Tensor:
        """Start to compute the values, if they are still an expression, and keep them. It gives this tensor."""
        self.stored()
        return self

    def stored(self) -> Stored:
        if isinstance(source := self.source, Pending):
            source = self.source = self.copy().stored()
        return source

    def copy(self) -> Tensor:
        """The values in new memory, in C order."""
        from filbert.tensor.fusion import store

        return store(self)

    def buffer(self) -> Buffer:
        """The elements in C order, as one row. It is the tensor's own memory where they lie so already."""
        source = self.stored()
        axes = joined(zip(self.shape, zip(source.strides), strict=True))
        if source.buffer is None or axes not in ([], [(self.size, (1,))]):
            return self.copy().buffer()
        return source.buffer if source.buffer.length == self.size else source.buffer.part(source.start, self.size)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return ft.elementwise.cast(self, as_type(dtype))

    def reshape(self, *shape: Any) -> Tensor:
        return ft.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        order: Axes = axes[0] if len(axes) == 1 else axes or None
        return ft.transpose(self, order)

    def item(self) -> Any:
        if self.size != 1:
            raise TensorError(f"A tensor of shape {self.shape} is not a single number.")
        return np.asarray(self).item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        buffer = self.buffer()
        if copy is False:
            if self.device.info.kind != "cpu" or self.type is Type.BOOL:
                raise ValueError("Only a tensor of numbers on the CPU can be read without a copy.")
            return np.broadcast_to(buffer.array.reshape(self.shape), self.shape)
        return self.device.download([buffer])[0].reshape(self.shape).astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        """NumPy's functions, and the operators of its arrays, stay on the device where there is a counterpart."""
        name = {"absolute": "abs"}.get(ufunc.__name__, ufunc.__name__)
        if method == "__call__" and name in ft.__all__ and not options:
            return getattr(ft, name)(*operands)
        written = operands[:1] if method == "at" else options.get("out", ())
        if any(isinstance(item, Tensor) for item in written):
            return NotImplemented
        return _call_on_host(getattr(ufunc, method), operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """NumPy's other functions work on a copy."""
        # The wrapper would come back here for a tensor in an unusual container.
        return _call_on_host(getattr(function, "__wrapped__", function), arguments, options)

    def __getitem__(self, key: Any) -> Tensor:
        return ft.views.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TensorError("A tensor never changes. Make a new one, for example with `where`.")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        return bool(ft.equal(self, value).sum(dtype=Type.I32.dtype))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"Only an integer with no axes can be an index, not a {self!r}.")
        return int(self)

    def __format__(self, form: str) -> str:
        return format(self.item(), form) if form else repr(self)

    def __float__(self) -> float:
        return float(self.item())

    def __reduce__(self) -> tuple[Any, ...]:
        return ft.asarray, (np.asarray(self), None, self.device.info.id)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.type}, device={self.device.info.id})"

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __pos__ = _method("asarray")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    sum, mean, var, std = _method("sum"), _method("mean"), _method("var"), _method("std")
    min, max, cumsum, argsort = _method("min"), _method("max"), _method("cumsum"), _method("argsort")


def _call_on_host(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function(*_on_host(arguments), **{name: _on_host(item) for name, item in options.items()})


def _on_host(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_on_host, item))
    # Read-only, so that a function that would change the tensor fails, and does not change a copy.
    return np.broadcast_to(np.asarray(item), item.shape) if isinstance(item, Tensor) else item
