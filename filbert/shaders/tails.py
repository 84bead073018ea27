"""The tails of the skew normal and beta-binomial distributions, each over a factor that keeps it in range."""

import math

import numpy as np

from filbert.kernel.frontend import kernel
from filbert.kernel.language import cast, select, sqrt, type_of
from filbert.shaders.elementary import NAN, exp, format_of, log
from filbert.shaders.incomplete import MAX_TERMS

# Gauss–Legendre points and weights from 0 to 1.
RULE = [
    (float(point + 1) / 2, float(weight) / 2) for point, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True)
]
LARGE = 2.0**40


@kernel
def skew_integral(z: float, alpha: float) -> float:
    """The log of ∫ exp(−z² (t² − α²) / 2) / (1 + t²) dt from α up, for α ≥ 0. Each panel is as wide as its
    integrand stays smooth.
    """
    value = start = cast(0.0, type_of(z))
    rest = value + 1.0
    while rest > 2.0 ** -format_of(z).mantissa_bits * value:
        t = alpha + start
        width = 1.0 / (abs(z) + 0.5 * z * z * t + 1.5 / sqrt(1.0 + t * t))
        for pair in RULE:
            point, weight = pair
            beyond = start + point * width
            t = alpha + beyond
            height = exp(-0.5 * z * z * beyond * (t + alpha)) / (1.0 + t * t)
            value, rest = value + weight * width * height, height * math.pi * (1.0 + t)
        start += width
    return log(value)


@kernel
def beta_binomial_sum(k: float, n: float, a: float, b: float, *direction: float) -> tuple[float, float]:
    """The log of the masses from 0 to k over the mass at k, and its derivative in a direction."""
    zero = cast(0.0, type_of(a))
    term, term_slope, value, slope, shift = zero + 1.0, zero, zero + 1.0, zero, zero
    j = select(k < MAX_TERMS, k, 0.0)
    while j > 0.0:
        term *= j * (n - j + b) / ((n - j + 1.0) * (j - 1.0 + a))
        term_slope += direction[3] / (n - j + b) - direction[2] / (j - 1.0 + a)
        value, slope, j = value + term, slope + term * term_slope, j - 1.0
        if value > LARGE:
            term, value, slope, shift = term / LARGE, value / LARGE, slope / LARGE, shift + 1.0
    return select(k < MAX_TERMS, log(value) + shift * math.log(LARGE), NAN), slope / value
