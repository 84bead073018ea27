"""The gamma function, and the normal's tails and the constant of Student's t, in the precision of their argument."""

import math

from filbert.kernel.frontend import kernel
from filbert.kernel.language import floor, fma, select, unrolled
from filbert.shaders.elementary import DOUBLE, INFINITY, exp, format_of, log, log1p, polynomial, sin

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B₂, B₄, …
# The Chebyshev coefficients of (1 + 2x) erfcx(x) in (x − 3.75) / (x + 3.75), interpolated at 40 nodes with mpmath.
ERFCX_CENTRE = 3.75
ERFCX = (
    1.1775789345674017, -0.004590054580646478, -0.08424913336651792, 0.05920993999819189,
    -0.026658668435305753, 0.009074997670705265, -0.002413163540417608, 0.0004907758365258086,
    -6.916973302501207e-05, 4.13902798607301e-06, 7.74038306619849e-07, -2.1886401049234397e-07,
    1.076499946567091e-08, 4.521959811218287e-09, -7.754400208831351e-10, -6.318088340886684e-11,
    2.86879501093067e-11, 1.9455868545777347e-13, -9.65469674843344e-13, 3.25254814814874e-14,
    3.3478119482868056e-14, -1.864562880419313e-15, -1.2507950530688648e-15, 7.418235256624044e-17,
    5.068148904796111e-17,
)  # fmt: skip


def _asymptotic_from(x: float) -> int:
    """Where Stirling's series becomes exact in the precision of x."""
    return 10 if format_of(x) is DOUBLE else 3


@kernel
def stirling_error(x: float) -> float:
    """log Γ(x) − ((x − ½) log x − x + ½ log 2π), for x > 0. Densities use it to avoid differences of large terms."""
    shift = _asymptotic_from(x)
    y = select(x < shift, x + shift, x)
    series = polynomial(1.0 / (y * y), [b / ((2 * n + 2) * (2 * n + 1)) for n, b in enumerate(BERNOULLI)]) / y
    # Γ(y) = Γ(x) · x (x + 1) … (x + shift − 1). Dividing each factor by y keeps the terms below small.
    product, inverse = x / y, 1.0 / y
    for k in unrolled(1, shift):
        product *= (x + k) * inverse
    return series + select(x < shift, (0.5 - x) * log(x / y) - log(product) - shift, 0.0)


@kernel
def stirling_error_slope(x: float) -> float:
    """The derivative of `stirling_error`: ψ(x) − log x + 1 / 2x."""
    shift = _asymptotic_from(x)
    y = select(x < shift, x + shift, x)
    series = polynomial(1.0 / (y * y), [-b / (2 * n + 2) for n, b in enumerate(BERNOULLI)]) / (y * y)
    # The sum of 1 / (x + k), as one fraction.
    numerator, denominator = 0.5, x
    for k in unrolled(1, shift):
        numerator, denominator = fma(numerator, x + k, denominator), denominator * (x + k)
    return series + select(x < shift, -log(x / y) - 0.5 / y - numerator / denominator, 0.0)


@kernel
def lgamma(x: float) -> float:
    """log Γ(x), for x ≥ 0. Near its zeros at 1 and 2 it is accurate in absolute terms."""
    result = (x - 0.5) * log(x) - x + HALF_LOG_TWO_PI + stirling_error(x)
    return select(x == 0.0 or x == INFINITY, INFINITY, result)


@kernel
def log_abs_gamma(x: float) -> float:
    """log |Γ(x)| on the whole line, by Γ(x) Γ(−x) = −π / (x sin πx)."""
    mirrored, fraction = lgamma(abs(x)), abs(x) - floor(abs(x))
    reflected = -log(sin(math.pi * min(fraction, 1.0 - fraction)) / math.pi) - log(abs(x)) - mirrored
    return select(x < 0.0, select(floor(x) == x, INFINITY, reflected), mirrored)


@kernel
def digamma(x: float) -> float:
    """The derivative of `lgamma`, for x > 0."""
    return log(x) - 0.5 / x + stirling_error_slope(x)


@kernel
def _scaled_normal_tail(z: float) -> float:
    """Φ(−|z|) · e^(z²/2)."""
    x = abs(z) * math.sqrt(0.5)
    t = 1.0 - 2 * ERFCX_CENTRE / (x + ERFCX_CENTRE)
    coefficients = ERFCX if format_of(z) is DOUBLE else ERFCX[:13]
    later, latest = 0.0, 0.0
    for coefficient in coefficients[:0:-1]:
        later, latest = fma(2.0 * t, later, coefficient - latest), later
    return fma(t, later, coefficients[0] - latest) / (2.0 + 4.0 * x)


@kernel
def erf(x: float) -> float:
    terms = unrolled(13 if format_of(x) is DOUBLE else 7)
    near_zero = polynomial(x * x, [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in terms])
    size = 1.0 - 2.0 * _scaled_normal_tail(x * math.sqrt(2)) * exp(-x * x)
    return select(abs(x) < 0.5, x * near_zero, select(x < 0.0, -size, size))


@kernel
def gelu(x: float) -> float:
    """x Φ(x), with its limit at −∞."""
    tail = _scaled_normal_tail(x) * exp(-0.5 * x * x)
    return select(x == -INFINITY, 0.0, x * select(x < 0.0, tail, 1.0 - tail))


@kernel
def normal_log_cdf(z: float) -> float:
    tail = _scaled_normal_tail(z)
    return select(z < 0.0, log(tail) - 0.5 * z * z, log1p(-tail * exp(-0.5 * z * z)))


@kernel
def normal_log_cdf_slope(z: float) -> float:
    tail, bell = _scaled_normal_tail(z), exp(-0.5 * z * z)
    return select(z < 0.0, 1.0, bell) / (select(z < 0.0, tail, 1.0 - tail * bell) * math.sqrt(2 * math.pi))


@kernel
def student_t_log_constant(nu: float) -> float:
    """The log density of Student's t at zero, with no cancellation for large ν."""
    half = 0.5 * nu
    return half * log1p(1.0 / nu) - 0.5 - HALF_LOG_TWO_PI + stirling_error(half + 0.5) - stirling_error(half)


@kernel
def student_t_log_constant_slope(nu: float) -> float:
    half = 0.5 * nu
    return 0.5 * (log1p(1.0 / nu) - 1.0 / (nu + 1.0) + stirling_error_slope(half + 0.5) - stirling_error_slope(half))
