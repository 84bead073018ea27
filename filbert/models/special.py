"""Special functions of the language, built from the graph's operations, which give their derivatives."""

import math

from filbert.graph.elementwise import apply, exp, log, log1p, square, where
from filbert.graph.node import Node
from filbert.shaders.special import HALF_LOG_TWO_PI

ROOT_TWO, ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _polynomial(x: Node, *coefficients: float) -> Node:
    """With the constant term first."""
    return coefficients[0] + x * (_polynomial(x, *coefficients[1:]) if coefficients[2:] else coefficients[1])


def _sign(x: Node) -> Node:
    """1 at zero, so that an odd function built on `x * _sign(x)` keeps its slope there."""
    return where(x < 0.0, -1.0, 1.0)


def arctan2(y: Node, x: Node) -> Node:
    flat = apply("arctan", y / where(x, x, 1.0)) + where(x < 0.0, _sign(y) * math.pi, 0.0)
    return where(apply("abs", y) <= apply("abs", x), flat, _sign(y) * (0.5 * math.pi) - apply("arctan", x / y))


def arcsinh(x: Node) -> Node:
    size = x * _sign(x)
    near = log1p(size + square(x) / (1.0 + apply("sqrt", 1.0 + square(x))))
    return _sign(x) * where(size < 1e8, near, log(size) + math.log(2))


def erfc(x: Node) -> Node:
    return 2.0 * exp(apply("normal_log_cdf", -ROOT_TWO * x))


def erfcx(x: Node) -> Node:
    far = _polynomial(0.5 / square(x), 1, -1, 3, -15, 105, -945, 10395) / (ROOT_PI * x)
    return where(x > 20.0, far, 2.0 * exp(square(x) + apply("normal_log_cdf", -ROOT_TWO * x)))


def ndtri(p: Node) -> Node:
    """Newton's method on the log of the nearer tail, from Abramowitz and Stegun's 26.2.22."""
    target = where(p < 0.5, log(p), log1p(-p))
    t = apply("sqrt", -2.0 * target)
    z = _polynomial(t, 2.30753, 0.27061) / _polynomial(t, 1, 0.99229, 0.04481) - t
    for _ in range(4):
        # The last step alone has the right derivative.
        z = apply("detach", z)
        tail = apply("normal_log_cdf", z)
        z = z + (target - tail) * exp(tail + 0.5 * square(z) + HALF_LOG_TWO_PI)
    return -_sign(p - 0.5) * where(target <= -math.inf, -math.inf, z)
