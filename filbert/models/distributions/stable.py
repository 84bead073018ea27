"""Combinations of gamma functions, written so that no large terms cancel."""

import math
import sys

from filbert.graph.elementwise import apply, log, log1mexp, log1p, where
from filbert.graph.node import Node, Operand
from filbert.shaders.special import HALF_LOG_TWO_PI

LOG_TWO, LOG_PI = math.log(2), math.log(math.pi)
TINY = sys.float_info.min  # stands for a positive draw that would round to zero


def stirling(x: Operand) -> Node:
    return apply("stirling_error", x)


def gamma_kernel(a: Node, log_x: Node) -> Node:
    """log(xᵃ e⁻ˣ / Γ(a)), in terms of the distance of x from a."""
    distance = log_x - log(a)
    return a * (distance - apply("expm1", distance)) + (0.5 * log(a) - HALF_LOG_TWO_PI - stirling(a))


def beta_kernel(a: Node, b: Node, log_x: Node, log_rest: Node) -> Node:
    """log(xᵃ (1 − x)ᵇ / B(a, b)), given the logarithms of x and of 1 − x."""
    peak = 0.5 * log(a * b / (a + b)) - HALF_LOG_TWO_PI + stirling(a + b) - stirling(a) - stirling(b)
    return a * (log_x + log1p(b / a)) + b * (log_rest + log1p(a / b)) + peak


def log_rising(a: Node, count: Node) -> Node:
    """log Γ(a + count) − log Γ(a)."""
    return (a - 0.5) * log1p(count / a) + count * (log(a + count) - 1.0) + stirling(a + count) - stirling(a)


def log_choose(n: Node, k: Node) -> Node:
    smaller = apply("minimum", k, n - k)
    return log_rising(n - smaller + 1.0, smaller) - apply("lgamma", smaller + 1.0)


def times(count: Node, logarithm: Node) -> Node:
    """A count of zero gives zero, even where the logarithm is −∞."""
    return where(count, count * logarithm, 0.0)


def _both_tails(is_left: Node, near: Node) -> tuple[Node, Node]:
    return where(is_left, near, log1mexp(near)), where(is_left, log1mexp(near), near)


def incomplete_gamma(a: Node, log_x: Node) -> tuple[Node, Node]:
    """log P(a, x) and log Q(a, x)."""
    x = apply("exp", log_x)
    is_left = x < a + 0.5
    # Each side is given a point at which the other's loop ends at once.
    series = apply("gamma_series", a, where(is_left, x, 0.0)) - log(a)
    fraction = apply("gamma_fraction", where(is_left, 1.0, a), where(is_left, 1e9, x))
    return _both_tails(is_left, gamma_kernel(a, log_x) + where(is_left, series, fraction))


def incomplete_beta(a: Node, b: Node, log_x: Node, log_rest: Node) -> tuple[Node, Node]:
    """log I_x(a, b) and the log of its complement, given the logarithms of x and of 1 − x."""
    is_left = log_x - log_rest < log((a + 1.0) / (b + 1.0))
    first, second = where(is_left, a, b), where(is_left, b, a)
    fraction = apply("beta_fraction", first, second, apply("exp", where(is_left, log_x, log_rest)))
    return _both_tails(is_left, beta_kernel(a, b, log_x, log_rest) + fraction - log(first))
