"""The table of elementwise operations: each one's kernel code, derivatives and form on known data."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.cpu.device import cpu_device
from filbert.graph.node import Node, Operand
from filbert.kernel import ir, language
from filbert.kernel.frontend import kernel
from filbert.kernel.language import cast, parallel, select, type_of
from filbert.kernel.program import build_program
from filbert.kernel.values import Array
from filbert.shaders import bessel, elementary, incomplete, special, tails

# A rule takes the result and the operands, and gives the derivative in one operand.
type Rule = Callable[..., Operand]


@dataclass(frozen=True)
class Operation:
    """`rules` has an entry for each operand, or None where the derivative is zero or, if `partial`, unknown."""

    code: Callable[..., Any]
    rules: tuple[Rule | None, ...]
    numpy: Callable[..., Any] | None = None
    cost: int = 1
    partial: bool = False

    def compute(self, *values: NDArray[Any]) -> Any:
        """The operation on known data, in f64. Where NumPy lacks it, the kernel code runs on the CPU."""
        values = tuple(value.astype(np.float64, copy=False) for value in values)
        if self.numpy is not None:
            return self.numpy(*values)
        operands = np.stack(np.broadcast_arrays(*values))
        result, device = np.empty(operands.shape[1:]), cpu_device()
        arguments = {"operands": device.wrap(operands.reshape(-1)), "result": device.wrap(result.reshape(-1))}
        device.prepare(_map_program(self), 1, arguments).run()
        return result


@kernel
def _map(operation: Operation, operands: Array[float], result: Array[float]) -> None:
    rows = [operands.row(number, result.size) for number in language.unrolled(len(operation.rules))]
    for i in parallel(result.size):
        result[i] = operation.code(*[row[i] for row in rows])


@functools.cache
def _map_program(operation: Operation) -> ir.Program:
    return build_program(_map, operation=operation)


def _comparison(compare: Callable[[Any, Any], Any]) -> Operation:
    """Truth is 1 and falsehood 0."""
    return Operation(lambda a, b: cast(compare(a, b), type_of(a)), (None, None), compare)


def _where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return condition.apply("where", chosen, otherwise)


def _with_partials(name: str, function: Callable[..., Any], count: int) -> dict[str, Operation]:
    """Rows for a function of `count` operands that also takes a direction, and gives its derivative in that."""

    def code(at: int | None) -> Callable[..., Any]:
        direction = [float(at == other) for other in range(count)]
        return lambda *operands: function(*operands, *direction)[at is not None]

    def rule(at: int) -> Rule:
        return lambda y, first, *others: first.apply(f"{name}_slope{at}", *others)

    slopes = {
        f"{name}_slope{at}": Operation(code(at), (None,) * count, cost=30 * SERIES, partial=True) for at in range(count)
    }
    return {name: Operation(code(None), tuple(map(rule, range(count))), cost=20 * SERIES), **slopes}


SERIES = 20  # the cost of a function that sums one

OPERATIONS: dict[str, Operation] = {
    "add": Operation(operator.add, (lambda *_: 1.0, lambda *_: 1.0), np.add),
    "subtract": Operation(operator.sub, (lambda *_: 1.0, lambda *_: -1.0), np.subtract),
    "multiply": Operation(operator.mul, (lambda y, a, b: b, lambda y, a, b: a), np.multiply),
    "divide": Operation(operator.truediv, (lambda y, a, b: 1.0 / b, lambda y, a, b: -y * (1.0 / b)), np.divide, 8),
    # A zero base gives a zero derivative, so that a row of zeros adds nothing to a gradient.
    "power": Operation(
        elementary.power,
        (
            lambda y, a, b: _where(a, b * y / a, b.apply("equal", 1.0)),
            lambda y, a, b: _where(a, y * a.apply("log"), 0.0),
        ),
        np.power,
        2 * SERIES,
    ),
    "minimum": Operation(
        lambda a, b: select(b != b, b, language.minimum(a, b)),
        (lambda y, a, b: a <= b, lambda y, a, b: b < a),
        np.minimum,
    ),
    "maximum": Operation(
        lambda a, b: select(b != b, b, language.maximum(a, b)),
        (lambda y, a, b: a >= b, lambda y, a, b: b > a),
        np.maximum,
    ),
    "less": _comparison(operator.lt),
    "less_equal": _comparison(operator.le),
    "equal": _comparison(operator.eq),
    "not_equal": _comparison(operator.ne),
    # The differentiator selects the adjoint here, where for the others it multiplies it.
    "where": Operation(lambda test, a, b: select(test != 0.0, a, b), (None, lambda *_: 1.0, lambda *_: 1.0), np.where),
    "abs": Operation(abs, (lambda y, x: (x > 0.0) - (x < 0.0),), np.abs),
    "detach": Operation(lambda x: x, (None,), np.positive, 0),
    "sin": Operation(elementary.sin, (lambda y, x: x.apply("cos"),), np.sin, SERIES),
    "cos": Operation(elementary.cos, (lambda y, x: -x.apply("sin"),), np.cos, SERIES),
    "arctan": Operation(elementary.arctan, (lambda y, x: 1.0 / (1.0 + x * x),), np.arctan, SERIES),
    "floor": Operation(language.floor, (None,), np.floor),
    "ceil": Operation(lambda x: -language.floor(-x), (None,), np.ceil),
    "negative": Operation(operator.neg, (lambda *_: -1.0,), np.negative),
    "sign": Operation(lambda x: select(x > 0, 1, select(x < 0, -1, x)), (None,), np.sign),
    "reciprocal": Operation(lambda x: 1.0 / x, (lambda y, x: -y * y,), np.reciprocal, 8),
    "relu": Operation(lambda x: language.maximum(x, 0), (lambda y, x: x > 0.0,), lambda x: np.maximum(x, 0)),
    "erf": Operation(special.erf, (lambda y, x: 2 / np.sqrt(np.pi) * (-x * x).apply("exp"),), cost=3 * SERIES),
    "gelu": Operation(special.gelu, (None,), cost=3 * SERIES, partial=True),
    "square": Operation(lambda x: x * x, (lambda y, x: 2.0 * x,), np.square),
    "sqrt": Operation(language.sqrt, (lambda y, x: _where(x, 0.5 / y, 0.0),), np.sqrt, 8),
    "exp": Operation(elementary.exp, (lambda y, x: y,), np.exp, SERIES),
    "expm1": Operation(elementary.expm1, (lambda y, x: y + 1.0,), np.expm1, SERIES),
    "log": Operation(elementary.log, (lambda y, x: 1.0 / x,), np.log, SERIES),
    "log1p": Operation(elementary.log1p, (lambda y, x: 1.0 / (1.0 + x),), np.log1p, SERIES),
    "softplus": Operation(
        elementary.softplus,
        (lambda y, x: x.apply("sigmoid"),),
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),  # `logaddexp` is several times slower
        2 * SERIES,
    ),
    "sigmoid": Operation(elementary.sigmoid, (lambda y, x: y * (-x).apply("sigmoid"),), cost=SERIES),
    "tanh": Operation(elementary.tanh, (lambda y, x: 1.0 - y * y,), np.tanh, SERIES),
    "arccot": Operation(elementary.arccot, (lambda y, x: -1.0 / (1.0 + x * x),), lambda x: np.arctan2(1, x), SERIES),
    "lgamma": Operation(special.lgamma, (lambda y, x: x.apply("digamma"),), cost=4 * SERIES),
    "log_abs_gamma": Operation(special.log_abs_gamma, (None,), cost=7 * SERIES, partial=True),
    "digamma": Operation(special.digamma, (None,), cost=4 * SERIES, partial=True),
    "stirling_error": Operation(
        special.stirling_error, (lambda y, x: x.apply("stirling_error_slope"),), cost=3 * SERIES
    ),
    "stirling_error_slope": Operation(special.stirling_error_slope, (None,), cost=2 * SERIES, partial=True),
    "normal_log_cdf": Operation(
        special.normal_log_cdf, (lambda y, z: z.apply("normal_log_cdf_slope"),), cost=5 * SERIES
    ),
    "normal_log_cdf_slope": Operation(special.normal_log_cdf_slope, (None,), cost=3 * SERIES, partial=True),
    "student_t_log_constant": Operation(
        special.student_t_log_constant, (lambda y, nu: nu.apply("student_t_log_constant_slope"),), cost=7 * SERIES
    ),
    "student_t_log_constant_slope": Operation(
        special.student_t_log_constant_slope, (None,), cost=5 * SERIES, partial=True
    ),
    "scaled_bessel": Operation(
        lambda x: incomplete.scaled_bessel(x)[0], (lambda y, x: x.apply("scaled_bessel_slope"),), cost=8 * SERIES
    ),
    "scaled_bessel_slope": Operation(lambda x: incomplete.scaled_bessel(x)[1], (None,), cost=8 * SERIES, partial=True),
    # For z ≤ 0. Its derivatives are those of the skew normal's CDF.
    "skew_integral": Operation(
        tails.skew_integral,
        (
            lambda y, z, a: z * (1.0 + a * a) + (-y).apply("exp") / (a * z).apply("normal_log_cdf_slope"),
            lambda y, z, a: z * z * a - (-y).apply("exp") / (1.0 + a * a),
        ),
        cost=200 * SERIES,
    ),
    # For an order and an x that are not negative.
    "log_ive": Operation(
        lambda v, x: bessel.log_ive(v, x)[0],
        (None, lambda y, v, x: v.apply("log_ive_slope", x)),
        cost=20 * SERIES,
        partial=True,
    ),
    "log_ive_slope": Operation(lambda v, x: bessel.log_ive(v, x)[1], (None, None), cost=20 * SERIES, partial=True),
    **_with_partials("beta_binomial_sum", tails.beta_binomial_sum, 4),
    **_with_partials("beta_fraction", incomplete.beta_fraction, 3),
    **_with_partials("gamma_series", incomplete.gamma_series, 2),
    **_with_partials("gamma_fraction", incomplete.gamma_fraction, 2),
}
