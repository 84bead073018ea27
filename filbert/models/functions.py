"""The functions of the language. A parameter's annotation says how its argument is read.

A `Node` is any expression, and an `int` a whole number that depends on no parameter. An `Axis` is a dimension's name
or a size, and a `Picker` a column of labels. A list is written in brackets. `dimensions` is not the user's to give.
"""

import math
from collections.abc import Callable

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph import structure
from filbert.graph.elementwise import apply, exp, log, log1mexp, log1p, logaddexp, square, where
from filbert.graph.node import Axis, Node, Shape, constant, data, lengths
from filbert.graph.routines import along, linear
from filbert.graph.structure import broadcast, broadcast_to, join, move, positions_of, total
from filbert.models import special
from filbert.models.distributions.base import Domain
from filbert.models.selection import Picker
from filbert.models.shapes import Axes, broadcast_together, common_shape, describe_shape, require_size

type Function = Callable[..., Node]

FUNCTIONS: dict[str, Function] = {}
_SAME = "abs arctan cos erf exp expm1 floor lgamma log log1p sigmoid sin softplus sqrt square tanh"


def _unary(operation: str) -> Function:
    return lambda x: apply(operation, x)


# These broadcast their arguments, and are as in NumPy and SciPy.
ELEMENTWISE: dict[str, Function] = {
    **{name: _unary(name) for name in _SAME.split()},
    "arccos": lambda x: apply("arccot", x / apply("sqrt", (1.0 - x) * (1.0 + x))),
    "arcsin": lambda x: apply("arctan", x / apply("sqrt", (1.0 - x) * (1.0 + x))),
    "arctan2": special.arctan2,
    "arccosh": lambda x: log1p((x - 1.0) + apply("sqrt", (x - 1.0) * (x + 1.0))),
    "arcsinh": special.arcsinh,
    "arctanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "ceil": lambda x: -apply("floor", -x),
    "clip": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "i0e": lambda x: exp(apply("scaled_bessel", apply("abs", x))),
    "ive": lambda order, x: exp(apply("log_ive", order, x)),
    "log1mexp": log1mexp,
    "log_ndtr": _unary("normal_log_cdf"),
    "log10": lambda x: log(x) / math.log(10),
    "log2": lambda x: log(x) / math.log(2),
    "logaddexp": logaddexp,
    "logit": lambda x: log(x) - log1p(-x),
    "maximum": lambda a, b: apply("maximum", a, b),
    "minimum": lambda a, b: apply("minimum", a, b),
    "ndtr": lambda x: exp(apply("normal_log_cdf", x)),
    "ndtri": special.ndtri,
    "sign": lambda x: (x > 0.0) - (x < 0.0),
    "sinh": lambda x: 0.5 * (apply("expm1", x) - apply("expm1", -x)),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "where": lambda condition, a, b: where(condition, a, b),
}


def function[F: Function](body: F) -> F:
    FUNCTIONS[body.__name__.rstrip("_")] = body
    return body


def _axis(x: Node, axis: int, extra: int = 0) -> int:
    count = len(x.shape) + extra
    if not -count <= axis < count:
        raise ModelError(f"there is no axis {axis} in {describe_shape(x.shape)}.")
    return axis % count


def _along(x: Node, axis: int | None) -> tuple[Node, int]:
    """With no axis, all elements are taken in a row."""
    if axis is not None:
        return x, _axis(x, axis)
    return (x if len(x.shape) == 1 else structure.reshape(x, (Axis(x.size),))), 0


@function
def sum_(x: Node, axis: int | None = None) -> Node:
    """The sum of all elements, or along an axis. The reductions below are alike."""
    return total(x, None if axis is None else [_axis(x, axis)])


@function
def mean(x: Node, axis: int | None = None) -> Node:
    """The mean."""
    return sum_(x, axis) / data(x.size if axis is None else x.lengths[_axis(x, axis)])


@function
def var(x: Node, axis: int | None = None) -> Node:
    """The variance, dividing by n − 1."""
    x, axis = _along(x, axis)
    if x.lengths[axis] < 2:
        raise ModelError("`sd` and `var` need at least two values.")
    return total(square(x - along.spread(mean(x, axis), x, axis)), [axis]) / data(x.lengths[axis] - 1)


@function
def sd(x: Node, axis: int | None = None) -> Node:
    """The square root of `var`."""
    return apply("sqrt", var(x, axis))


def _product(x: Node, add: Callable[[Node], Node]) -> Node:
    zeros, safe = add(x.apply("equal", 0.0)), where(x, x, 1.0)
    # With one zero, the product is linear in that element.
    lone = where(zeros, where(zeros > 1.0, 0.0, add(where(x, 0.0, x))), 1.0)
    return apply("power", -1.0, add(x < 0.0)) * lone * exp(add(log(apply("abs", safe))))


@function
def prod(x: Node, axis: int | None = None) -> Node:
    """The product."""
    return _product(x, lambda terms: sum_(terms, axis))


@function
def all_(x: Node, axis: int | None = None) -> Node:
    """1 if no element is 0."""
    return sum_(x.apply("equal", 0.0), axis).apply("equal", 0.0)


@function
def any_(x: Node, axis: int | None = None) -> Node:
    """1 if some element is not 0."""
    return sum_(x.apply("not_equal", 0.0), axis) > 0.0


@function
def sum_by(x: Node, group: Picker) -> Node:
    """For each element of the dimension that the column `group` picks from, the sum of x over its rows."""
    rows = group.positions
    if lengths(common_shape([x.shape, rows.shape])) != rows.lengths:
        raise ModelError(f"x is {describe_shape(x.shape)}, but `{group.name}` is {describe_shape(rows.shape)}.")
    return structure.scatter(broadcast_to(x, rows.shape), rows, (group.axis,))


@function
def max_(x: Node, axis: int | None = None) -> Node:
    """The largest element."""
    return along.largest(*_along(x, axis))


@function
def min_(x: Node, axis: int | None = None) -> Node:
    """The smallest element."""
    return -max_(-x, axis)


@function
def logsumexp(x: Node, axis: int | None = None) -> Node:
    """log(sum(exp(x))), with no overflow."""
    return along.logsumexp(*_along(x, axis))


@function
def log_softmax(x: Node, axis: int = -1) -> Node:
    """x less its `logsumexp`."""
    return along.log_softmax(x, _axis(x, axis))


@function
def softmax(x: Node, axis: int = -1) -> Node:
    """Probabilities in proportion to exp(x)."""
    return exp(log_softmax(x, axis))


@function
def cumsum(x: Node, axis: int | None = None) -> Node:
    """Running sums."""
    return along.cumsum(*_along(x, axis))


@function
def cumprod(x: Node, axis: int | None = None) -> Node:
    """Running products."""
    return _product(x, lambda terms: cumsum(terms, axis))


@function
def diff(dimensions: Axes, x: Node, axis: int = -1) -> Node:
    """Each element less the one before."""
    at = _axis(x, axis)
    if x.lengths[at] < 2:
        raise ModelError("`diff` needs at least two values.")
    shape = (*x.shape[:at], dimensions.unnamed(x.lengths[at] - 1), *x.shape[at + 1 :])
    return move(x, np.delete(positions_of(x), 0, at), shape) - move(x, np.delete(positions_of(x), -1, at), shape)


@function
def reshape(dimensions: Axes, x: Node, shape: list[Axis]) -> Node:
    """The same elements in C order, along sizes or named dimensions. One size may be -1."""
    known = math.prod(axis.length for axis in shape if axis.length > 0)
    axes = tuple(axis if axis.length > 0 else dimensions.unnamed(max(x.size // known, 1)) for axis in shape)
    if math.prod(lengths(axes)) != x.size:
        raise ModelError(f"{describe_shape(x.shape)} has {x.size} elements, which do not fill {describe_shape(axes)}.")
    return broadcast_to(x, axes) if lengths(axes) == x.lengths else structure.reshape(x, axes)


@function
def broadcast_to_(x: Node, shape: list[Axis]) -> Node:
    """x repeated, along sizes or named dimensions."""
    if lengths(whole := common_shape([_shape(*shape), x.shape])) != lengths(tuple(shape)):
        raise ModelError(f"{describe_shape(x.shape)} is larger than {describe_shape(tuple(shape))}.")
    return broadcast_to(x, whole)


@function
def transpose(x: Node, axes: list[int] | None = None) -> Node:
    """With the axes in reverse order, or in the order of the list `axes`."""
    order = tuple(reversed(range(len(x.shape))) if axes is None else (_axis(x, at) for at in axes))
    if sorted(order) != list(range(len(x.shape))):
        raise ModelError(f"`axes` must list each axis of {describe_shape(x.shape)} once.")
    return structure.transpose(x, order)


@function
def concatenate(dimensions: Axes, arrays: list[Node], axis: int = 0) -> Node:
    """Arrays joined along an axis. A scalar counts as a vector of one."""
    arrays = [array if array.shape else broadcast_to(array, (dimensions.unnamed(1),)) for array in arrays]
    at = _axis(arrays[0], axis)
    others = [array.shape[:at] + array.shape[at + 1 :] for array in arrays]
    if len({(len(array.shape), lengths(other)) for array, other in zip(arrays, others, strict=True)}) > 1:
        raise ModelError("these arrays must have the same shape, but for the axis that joins them.")
    rest = common_shape(others)
    shape = (*rest[:at], dimensions.unnamed(sum(array.lengths[at] for array in arrays)), *rest[at:])
    require_size(shape)
    return join(arrays, at, shape)


@function
def stack(dimensions: Axes, arrays: list[Node], axis: int = 0) -> Node:
    """Arrays broadcast together, and joined along a new axis. `[a, b]` is `stack([a, b])`."""
    inner = common_shape([array.shape for array in arrays])
    at = _axis(broadcast_to(arrays[0], inner), axis, extra=1)
    shape = (*inner[:at], dimensions.unnamed(len(arrays)), *inner[at:])
    require_size(shape)
    if all(array.is_known for array in arrays):
        return data(np.stack([np.asarray(broadcast_to(array, inner).value) for array in arrays], at), shape)
    position = broadcast(data(np.arange(len(arrays)), shape[at : at + 1]), shape, (at,))
    places = tuple(place for place in range(len(shape)) if place != at)
    result, *rest = (broadcast(broadcast_to(array, inner), shape, places) for array in arrays)
    for number, array in enumerate(rest, 1):
        result = where(position.apply("equal", number), array, result)
    return result


def _shape(*axes: Axis) -> Shape:
    if min(lengths(axes)) < 1:
        raise ModelError("a size must be 1 or more.")
    require_size(axes)
    return axes


@function
def zeros(size: Axis) -> Node:
    """A vector of zeros, of a size or along a named dimension."""
    return broadcast_to(constant(0), _shape(size))


@function
def ones(size: Axis) -> Node:
    """A vector of ones."""
    return zeros(size) + 1.0


@function
def arange(size: Axis) -> Node:
    """0, 1, 2, …"""
    return data(np.arange(_shape(size)[0].length), (size,))


@function
def eye(size: Axis) -> Node:
    """The identity matrix."""
    return data(np.eye(_shape(size, size)[0].length), (size, size))


def _square(matrix: Node) -> Node:
    if len(matrix.shape) != 2 or matrix.lengths[0] != matrix.lengths[1]:
        raise ModelError(f"a square matrix is needed here, not {describe_shape(matrix.shape)}.")
    return matrix


@function
def diag(x: Node) -> Node:
    """A matrix's diagonal, or the matrix with a vector on its diagonal."""
    if len(x.shape) != 1:
        return linear.diagonal(_square(x))
    shape = _shape(*x.shape * 2)
    return move(x, np.diag(positions_of(x) + 1) - 1, shape)


@function
def cholesky(matrix: Node) -> Node:
    """The lower Cholesky factor, from the lower triangle. It is NaN unless the matrix is positive definite."""
    return linear.cholesky(_square(matrix))


@function
def solve_triangular(lower: Node, b: Node, transposed: int = 0) -> Node:
    """The x for which `lower @ x` is b, a vector or a matrix. With `transposed=True`, for `transpose(lower) @ x`.
    It reads only the lower triangle.
    """
    if len(b.shape) not in (1, 2) or b.lengths[0] != _square(lower).lengths[0]:
        raise ModelError(f"{describe_shape(lower.shape)} cannot be solved for {describe_shape(b.shape)}.")
    common_shape([b.shape[:1], lower.shape[:1]])
    return transpose(linear.solve(lower, transpose(b), bool(transposed)))


@function
def logdet(matrix: Node) -> Node:
    """The log determinant of a symmetric, positive definite matrix. Of any other it is NaN."""
    value = 2.0 * total(log(linear.diagonal(cholesky(matrix))))
    return where(all_(Domain.SYMMETRIC.conditions(matrix)[0]), value, math.nan)


@function
def inv(matrix: Node) -> Node:
    """The inverse of any square matrix. With a covariance matrix, `cholesky` and `solve_triangular` are quicker."""
    return linear.eliminate(_square(matrix)).inverse


@function
def det(matrix: Node) -> Node:
    """The determinant of any square matrix."""
    result = linear.eliminate(_square(matrix))
    return result.sign * exp(result.log_determinant)


@function
def logabsdet(matrix: Node) -> Node:
    """log(abs(det(matrix))), with no overflow."""
    return linear.eliminate(_square(matrix)).log_determinant


def _covariance(
    correlation: Callable[[Node], Node], x: Node, amplitude: Node, length: Node, other: Node | None
) -> Node:
    other = other or x
    if (
        len(x.shape) not in (1, 2)
        or len(other.shape) != len(x.shape)
        or amplitude.shape
        or len(length.shape) >= len(x.shape)
    ):
        raise ModelError(
            "inputs are a vector, or a matrix with a row for each point. The amplitude is a scalar, and so is "
            "the length, unless it has a value for each column."
        )
    shape = _shape(x.shape[0], other.shape[0], *common_shape([x.shape[1:], other.shape[1:]]))
    # Differences come first, so that inputs such as dates lose no digits to their size.
    gaps = broadcast(x, shape, (0, 2)[: len(x.shape)]) - broadcast(other, shape, (1, 2)[: len(x.shape)])
    gaps, length = broadcast_together([gaps, length])
    return square(amplitude) * correlation(total(square(gaps / length), range(2, len(shape))))


@function
def exp_quad(x: Node, amplitude: Node, length: Node, other: Node | None = None) -> Node:
    """The covariance amplitude² · exp(−d² / 2), where d is the distance over `length` between points of x, or to
    `other`.
    """
    return _covariance(lambda squares: exp(-0.5 * squares), x, amplitude, length, other)


def _matern(order: int, polynomial: Callable[[Node], Node | float]) -> Callable[[Node], Node]:
    return lambda squares: polynomial(d := apply("sqrt", order * squares)) * exp(-d)


@function
def matern12(x: Node, amplitude: Node, length: Node, other: Node | None = None) -> Node:
    """Likewise, the Matérn covariance of order 1/2."""
    return _covariance(_matern(1, lambda d: 1.0), x, amplitude, length, other)


@function
def matern32(x: Node, amplitude: Node, length: Node, other: Node | None = None) -> Node:
    """Of order 3/2."""
    return _covariance(_matern(3, lambda d: 1.0 + d), x, amplitude, length, other)


@function
def matern52(x: Node, amplitude: Node, length: Node, other: Node | None = None) -> Node:
    """Of order 5/2."""
    return _covariance(_matern(5, lambda d: 1.0 + d + square(d) / 3.0), x, amplitude, length, other)
