"""The series and continued fractions of the incomplete gamma and beta functions, and of a Bessel function.

Each gives a logarithm and its derivative in a direction, which is known at compile time.
Code for whichever is not used is removed.
"""

import math

from filbert.kernel.frontend import kernel
from filbert.kernel.language import cast, select, type_of
from filbert.shaders.elementary import NAN, format_of, log

# They converge in about 10 √shape terms at worst. Past the limit the result is NaN.
MAX_TERMS = 100_000


def _tolerance(x: float) -> float:
    return 2.0 ** -format_of(x).mantissa_bits


@kernel
def _lentz(c: float, d: float, c_slope: float, d_slope: float, numerator: float, slope: float) -> tuple[float, ...]:
    """One more level, numerator / (1 + …), by Lentz's method. The slopes of c and d are of their logarithms."""
    next_c, next_d = 1.0 + numerator / c, 1.0 / (1.0 + numerator * d)
    return next_c, next_d, (slope - numerator * c_slope) / (c * next_c), -(slope + numerator * d_slope) * d * next_d


@kernel
def beta_fraction(a: float, b: float, x: float, da: float, db: float, dx: float) -> tuple[float, float]:
    """I_x(a, b) · a B(a, b) / (xᵃ (1 − x)ᵇ), for x below about a / (a + b). DLMF 8.17.22."""
    zero = cast(0.0, type_of(x))
    first = -(a + b) * x / (a + 1.0)
    d = 1.0 / (1.0 + first)
    d_slope = d * ((da + db) * x + (a + b) * dx + first * da) / (a + 1.0)
    value, slope, c, c_slope, m, change = d, d_slope, zero + 1.0, zero, zero + 1.0, zero + 1.0
    while change > _tolerance(x) * 4.0 and m < MAX_TERMS:
        low, middle, high = a + 2.0 * m - 1.0, a + 2.0 * m, a + 2.0 * m + 1.0
        even = m * (b - m) * x / (low * middle)
        even_slope = m * (db * x + (b - m) * dx) / (low * middle) - even * da * (1.0 / low + 1.0 / middle)
        scale = -(a + m) * (a + b + m) / (middle * high)
        odd_slope = scale * (dx + x * (da / (a + m) + (da + db) / (a + b + m) - da * (1.0 / middle + 1.0 / high)))
        change = zero
        for level in (even, even_slope), (scale * x, odd_slope):
            c, d, c_slope, d_slope = _lentz(c, d, c_slope, d_slope, *level)
            value, slope = value * c * d, slope + c_slope + d_slope
            change += abs(c * d - 1.0) + _relative(c_slope + d_slope, slope, da, db, dx)
        m += 1.0
    return select(m < MAX_TERMS, log(value), NAN), slope


def _relative(change: float, total: float, *direction: float) -> float:
    """The derivative's share of a stopping test. A fraction that ends for a whole shape goes on in its derivative."""
    return abs(change) / (abs(total) + 1.0) if any(direction) else 0.0


@kernel
def gamma_series(a: float, x: float, da: float, dx: float) -> tuple[float, float]:
    """P(a, x) · Γ(a + 1) eˣ / xᵃ, for x below about a. DLMF 8.7.1."""
    zero = cast(0.0, type_of(x))
    term, term_slope, value, slope, n = zero + 1.0, zero, zero + 1.0, zero, zero + 1.0
    while term + abs(term_slope) > _tolerance(x) * 0.1 * value and n < MAX_TERMS:
        ratio = x / (a + n)
        term, term_slope = term * ratio, term_slope * ratio + term * (dx - ratio * da) / (a + n)
        value, slope, n = value + term, slope + term_slope, n + 1.0
    return select(n < MAX_TERMS, log(value), NAN), slope / value


@kernel
def gamma_fraction(a: float, x: float, da: float, dx: float) -> tuple[float, float]:
    """Q(a, x) · Γ(a) eˣ / xᵃ, for x above a. Legendre's fraction, scaled so that each denominator is 1."""
    zero = cast(0.0, type_of(x))
    below = x + 1.0 - a
    value, slope = 1.0 / below, (da - dx) / below
    c, d, c_slope, d_slope, n, change = zero + math.inf, zero + 1.0, zero, zero, zero + 1.0, zero + 1.0
    while change > _tolerance(x) * 2.0 and n < MAX_TERMS:
        product = below * (below + 2.0)
        numerator = n * (a - n) / product
        numerator_slope = n * da / product - numerator * (dx - da) * (1.0 / below + 1.0 / (below + 2.0))
        c, d, c_slope, d_slope = _lentz(c, d, c_slope, d_slope, numerator, numerator_slope)
        value, slope = value * c * d, slope + c_slope + d_slope
        change = abs(c * d - 1.0) + _relative(c_slope + d_slope, slope, da, dx)
        below, n = below + 2.0, n + 1.0
    return select(n < MAX_TERMS, log(value), NAN), slope


@kernel
def scaled_bessel(x: float) -> tuple[float, float]:
    """I₀(x) · e⁻ˣ, for x ≥ 0. DLMF 10.25.2, and for large x 10.40.1."""
    zero = cast(0.0, type_of(x))
    is_large = x > -0.55 * math.log(_tolerance(x))
    term, value, weighted, n = zero + 1.0, zero + 1.0, zero, zero + 1.0
    while term > _tolerance(x) * 0.5 * value:
        term *= select(is_large, (2.0 * n - 1.0) * (2.0 * n - 1.0) / (8.0 * n * x), 0.25 * x * x / (n * n))
        value, weighted, n = value + term, weighted + n * term, n + 1.0
    slope = select(is_large, -(weighted / value + 0.5) / x, select(x > 0.0, 2.0 * weighted / (value * x), 0.0) - 1.0)
    return log(value) - select(is_large, 0.5 * log(2 * math.pi * x), x), slope
