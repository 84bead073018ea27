"""Elementwise functions, with NumPy's rules for types. They only extend an expression, which later runs as one."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from filbert.core.errors import TensorError
from filbert.kernel.device import Device
from filbert.kernel.ir import TYPES, Type
from filbert.tensor.array import Pending, Tensor, TensorLike
from filbert.tensor.creation import asarray, common_device
from filbert.tensor.formula import Expression
from filbert.tensor.shapes import common_shape, refusing, widened

# An expression with more steps is evaluated in pieces. So is one that keeps a quarter of the memory alive in
# more than a few inputs.
MAX_WEIGHT = 400
FEW_INPUTS = 8
MAX_MULTIPLIED_POWER = 16
AS_THEY_ARE = frozenset({Tensor, int, float})

type Operand = Tensor | np.generic | int | float
type Unary = Callable[[TensorLike], Tensor]
type Binary = Callable[[TensorLike, TensorLike], Tensor]


def _weight(item: Tensor | np.generic) -> int:
    if not isinstance(item, Tensor):
        return 1
    if isinstance(source := item.source, Pending):
        return source.weight
    return 1 + min(
        4 * MAX_WEIGHT * item.size * item.type.bytes // item.device.info.memory_bytes, MAX_WEIGHT // FEW_INPUTS
    )


def pending(device: Device, operation: str, type: Type, *operands: Tensor | np.generic) -> Tensor:
    shape, source = common_shape(*[item.shape for item in operands]), Pending(operation, operands)
    result, source.weight = Tensor(device, type, shape, source), 1 + sum(map(_weight, operands))
    if source.weight > MAX_WEIGHT:  # which counts a shared part once for each use
        expression = Expression(result)
        source.weight = len(expression.steps) + sum(_weight(item) - 1 for item, _ in expression.inputs)
    return result.evaluate() if source.weight > MAX_WEIGHT else result


def cast(x: Tensor, type: Type) -> Tensor:
    return x if x.type is type else pending(x.device, "cast", type, x)


def _operands(items: Sequence[Any]) -> tuple[Device, list[Operand]]:
    """Python's numbers stay as they are, because they adapt to the type of the others."""
    device = common_device(items)
    return device, [item if type(item) in AS_THEY_ARE else _operand(item, device) for item in items]


def _operand(item: Any, device: Device) -> Operand:
    if isinstance(item, bool):
        return np.bool_(item)
    return item if isinstance(item, np.generic) else asarray(item, device=device)


def _kind(item: Any) -> Any:
    return type(item) if type(item) in (int, float) else item.dtype


def _converted(item: Operand, type: Type) -> Tensor | np.generic:
    if isinstance(item, Tensor):
        return cast(item, type)
    try:
        return type.dtype.type(item)
    except OverflowError:
        raise TensorError(f"The number {item!s:.60} does not fit in {type}.") from None


@functools.cache
def _types(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> list[Type]:
    """Of the operands, and then of the result."""
    with refusing(f"apply `{ufunc.__name__}` to {' and '.join(str(np.dtype(kind)) for kind in kinds)}"):
        return [widened(dtype) for dtype in ufunc.resolve_dtypes((*kinds, None))]


def _apply(ufunc: np.ufunc, items: Sequence[Any], operation: str, whole: str | None = None) -> Tensor:
    """`ufunc` gives the types. `whole` is the operation for integers, where that is another."""
    device, operands = _operands(items)
    *types, result = _types(ufunc, tuple(map(_kind, operands)))
    name = operation if whole is None or result.is_float else whole
    return pending(device, name, result, *map(_converted, operands, types))


def _unary(ufunc: np.ufunc, operation: str | None = None, whole: str | None = None) -> Unary:
    return lambda x: _apply(ufunc, [x], operation or ufunc.__name__, whole)


def _binary(ufunc: np.ufunc) -> Binary:
    return lambda left, right: _apply(ufunc, [left, right], ufunc.__name__)


def _comparison(ufunc: np.ufunc, compare: Callable[[Any, Any], bool]) -> Binary:
    """Integers compare exactly, also where no one type holds both."""

    def function(left: TensorLike, right: TensorLike) -> Tensor:
        device, operands = _operands([left, right])
        types = _types(ufunc, tuple(map(_kind, operands)))[:2]
        for item, type in zip(operands, types, strict=True):
            if isinstance(item, int) and not type.holds(item):
                other = operands[operands[0] is item]
                outcome = compare(*(each if each is item else 0 for each in operands))
                return where(other, outcome, outcome)
        if types[0] is types[1]:
            return pending(device, ufunc.__name__, Type.BOOL, *map(_converted, operands, types))
        signed: Any = operands[types[0] is Type.U64]
        unsigned = [_converted(item, Type.U64) for item in operands]
        if_negative = compare(*(-(type is Type.I64) for type in types))
        return where(signed < 0, if_negative, pending(device, ufunc.__name__, Type.BOOL, *unsigned))

    return function


add, subtract, multiply, divide = map(_binary, (np.add, np.subtract, np.multiply, np.divide))
maximum, minimum = _binary(np.maximum), _binary(np.minimum)
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
less, less_equal = _comparison(np.less, operator.lt), _comparison(np.less_equal, operator.le)
equal, not_equal = _comparison(np.equal, operator.eq), _comparison(np.not_equal, operator.ne)
exp, expm1, log, log1p, sqrt, tanh = map(_unary, (np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.tanh))
negative, sign, square = map(_unary, (np.negative, np.sign, np.square))
ceil, floor = _unary(np.ceil, whole="cast"), _unary(np.floor, whole="cast")
abs = _unary(np.abs, "abs", whole="whole_abs")
sigmoid, gelu, erf, lgamma = (_unary(np.exp, name) for name in ("sigmoid", "gelu", "erf", "log_abs_gamma"))
relu = _unary(np.abs, "relu")


def greater(left: TensorLike, right: TensorLike) -> Tensor:
    return less(right, left)


def greater_equal(left: TensorLike, right: TensorLike) -> Tensor:
    return less_equal(right, left)


def isnan(x: TensorLike) -> Tensor:
    x = asarray(x)
    return not_equal(x, x)


def isfinite(x: TensorLike) -> Tensor:
    x = asarray(x)
    return less(abs(x), np.inf) if x.type.is_float else equal(x, x)


def invert(x: TensorLike) -> Tensor:
    x = asarray(x)
    with refusing(f"invert {x.dtype}"):
        return bitwise_xor(x, np.invert(np.zeros((), x.dtype)))


def reciprocal(x: TensorLike) -> Tensor:
    """As in NumPy, that of an integer is truncated."""
    x = asarray(x)
    x = cast(x, _types(np.reciprocal, (x.dtype,))[0])
    return _apply(np.reciprocal, [x], "reciprocal") if x.type.is_float else multiply(x, equal(abs(x), 1))


def power(base: TensorLike, exponent: TensorLike) -> Tensor:
    """A small whole exponent that is given as a number becomes products, which are exact where they can be."""
    device, (left, right) = _operands([base, exponent])
    type = _types(np.power, (_kind(left), _kind(right)))[-1]
    if not type.is_float and (True in less(right, 0) if isinstance(right, Tensor) else np.less(right, 0)):
        raise TensorError("An integer cannot have a negative integer power. Convert it to a float first.")
    if isinstance(left, Tensor) and not isinstance(right, Tensor):
        number = right.item() if isinstance(right, np.generic) else right
        if number in (0.5, -1):
            return (sqrt if number > 0 else reciprocal)(cast(left, type))
        if number in range(1, MAX_MULTIPLIED_POWER + 1):
            return _products(cast(left, type), int(number))
    name = "power" if type.is_float else "whole_power"
    return pending(device, name, type, _converted(left, type), _converted(right, type))


def _products(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    return multiply(_products(x, exponent - 1), x) if exponent % 2 else square(_products(x, exponent // 2))


def where(condition: TensorLike, chosen: TensorLike, otherwise: TensorLike) -> Tensor:
    device, (test, *sides) = _operands([condition, chosen, otherwise])
    with refusing("choose between these values"):
        dtype = np.result_type(*(side.dtype if isinstance(side, Tensor) else side for side in sides))
    type = TYPES.get(dtype) or widened(dtype)
    return pending(device, "where", type, _converted(test, Type.BOOL), *(_converted(side, type) for side in sides))
