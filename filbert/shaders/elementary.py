"""Exponentials, logarithms and angles, in the precision of their argument.

Vulkan has none of these in f64, and its f32 logarithm is poor near 1. They have no branches, so the CPU runs
the same code on SIMD lanes. Each reduces its argument to a short range, and sums a Taylor series there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from filbert.kernel.frontend import exact_kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import bitcast, cast, clamp, floor, fma, select, type_of, unrolled

INFINITY, NAN = math.inf, math.nan


@dataclass(frozen=True)
class Format:
    """A floating-point format, and the terms that series need in it."""

    type: Type
    integer: Type
    mantissa_bits: int
    bias: int
    log2_high: float  # so short that its product with an exponent is exact
    log2_low: float
    exp_terms: int
    log_terms: int
    sine_terms: int
    arctan_terms: int
    pi_parts: tuple[float, ...]  # likewise short

    @property
    def overflow(self) -> float:
        """A little over the logarithm of the largest number."""
        return (self.bias + 1.25) * math.log(2)

    @property
    def underflow(self) -> float:
        return -(self.bias + self.mantissa_bits + 2) * math.log(2)


SINGLE = Format(
    Type.F32,
    Type.I32,
    23,
    127,
    0.693359375,
    -2.1219444005469057e-04,
    7,
    4,
    6,
    9,
    (3.140625, 0.0009675025939941406, 1.5099579909783765e-07),
)
DOUBLE = Format(
    Type.F64,
    Type.I64,
    52,
    1023,
    0.6931471803691238,
    1.9082149292705877e-10,
    13,
    10,
    11,
    20,
    (3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14),
)


def format_of(x: float) -> Format:
    return SINGLE if type_of(x) is Type.F32 else DOUBLE


def polynomial(x: float, coefficients: Sequence[float]) -> float:
    """Lowest power first. The even and odd powers are summed apart, which halves the wait for each product."""
    if len(coefficients) == 1:
        return coefficients[0]
    if len(coefficients) < 6:
        return fma(x, polynomial(x, coefficients[1:]), coefficients[0])
    return fma(x, polynomial(x * x, coefficients[1::2]), polynomial(x * x, coefficients[::2]))


@exact_kernel
def power_of_two(exponent: int, form: Format) -> float:
    result: float = bitcast(cast(exponent + form.bias, form.integer) << form.mantissa_bits, form.type)
    return result


@exact_kernel
def _split_exponential(x: float) -> tuple[int, float]:
    """k and m such that eˣ = 2ᵏ (1 + m)."""
    form = format_of(x)
    k = floor(fma(x, 1 / math.log(2), 0.5))
    rest = fma(k, -form.log2_low, fma(k, -form.log2_high, x))
    series = polynomial(rest, [1 / math.factorial(n + 1) for n in unrolled(1, form.exp_terms)])
    return cast(k, Type.I32), fma(rest * rest, series, rest)


@exact_kernel
def exp(x: float) -> float:
    form = format_of(x)
    k, m = _split_exponential(clamp(x, form.underflow, form.overflow))
    # In two steps, so that the result can overflow, or underflow gradually.
    scale = power_of_two(k >> 1, form)
    return fma(m, scale, scale) * power_of_two(k - (k >> 1), form)


@exact_kernel
def exp_of_negative(x: float) -> float:
    """A quicker eˣ for x ≤ 0. In place of anything tinier, and for NaN, it gives about the least normal number."""
    form = format_of(x)
    lowest = (3 - form.bias) * math.log(2)
    k, m = _split_exponential(select(x > lowest, x, lowest))
    return fma(m, power_of_two(k, form), power_of_two(k, form))


@exact_kernel
def expm1(x: float) -> float:
    form = format_of(x)
    k, m = _split_exponential(clamp(x, -40.0, form.overflow))
    half = power_of_two(k - 1, form)
    return 2.0 * fma(half, m, half - 0.5)


@exact_kernel
def _log_near_one(f: float, denominator: float) -> float:
    """log(1 + f) for √½ ≤ 1 + f ≤ √2, given 2 + f. It is 2 artanh(s), with s = f / (2 + f)."""
    s = f / denominator
    series = polynomial(s * s, [2 / (2 * n + 3) for n in unrolled(format_of(f).log_terms)])
    return fma(s, fma(s * s, series, -f), f)


@exact_kernel
def log(x: float) -> float:
    form = format_of(x)
    is_tiny = x < 2.0 ** (1 - form.bias)
    bits = bitcast(select(is_tiny, x * 2.0**form.mantissa_bits, x), form.integer)
    # Counting from the bits of √½ gives the exponent that leaves a mantissa in [√½, √2).
    exponent = (bits - bitcast(cast(math.sqrt(0.5), form.type), form.integer)) >> form.mantissa_bits
    mantissa = bitcast(bits - (exponent << form.mantissa_bits), form.type)
    k = cast(cast(exponent, Type.I32) - select(is_tiny, form.mantissa_bits, 0), form.type)
    result = fma(k, form.log2_high, fma(k, form.log2_low, _log_near_one(mantissa - 1.0, mantissa + 1.0)))
    return select(x > 0.0, select(x < INFINITY, result, x), select(x == 0.0, cast(-INFINITY, form.type), NAN))


@exact_kernel
def log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = x - (rounded - 1.0)
    return log(rounded) + select(rounded > 0.0 and x < 1e30, lost / rounded, 0.0)


@exact_kernel
def softplus(x: float) -> float:
    """log(1 + eˣ)."""
    small = exp(-abs(x))
    # 1 + small lies in [1, 2], so at most one halving brings it near 1.
    is_halved = small > math.sqrt(2) - 1
    f = select(is_halved, fma(small, 0.5, -0.5), small)
    return select(x > 0.0, x, 0.0) + (_log_near_one(f, 2.0 + f) + select(is_halved, cast(math.log(2), type_of(x)), 0.0))


@exact_kernel
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return select(x > 0.0, 1.0, small) / (1.0 + small)


@exact_kernel
def tanh(x: float) -> float:
    m = expm1(-2.0 * abs(x))
    return select(x < 0.0, m, -m) / (2.0 + m)


@exact_kernel
def power(base: float, exponent: float) -> float:
    """As NumPy's. The error grows with |exponent · log base|."""
    size = exp(exponent * log(abs(base)))
    is_odd = floor(0.5 * exponent) != 0.5 * exponent
    size = select(exponent == 0.0 or abs(base) == 1.0, 1.0, size)
    is_whole, is_signed = floor(exponent) == exponent, bitcast(base, format_of(base).integer) < 0
    is_undefined = base < 0.0 and base > -INFINITY and not is_whole
    return select(is_undefined, NAN, select(is_signed and is_whole and is_odd, -size, size))


@exact_kernel
def _sine_near_zero(angle: float) -> float:
    terms = format_of(angle).sine_terms
    return angle * polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in unrolled(terms)])


@exact_kernel
def cos_turns(turns: float) -> float:
    """cos(2π · turns)."""
    return _sine_near_zero((0.25 - abs(turns - floor(turns + 0.5))) * (2 * math.pi))


@exact_kernel
def _shifted_sine(x: float, shift: float) -> float:
    """sin(x + shift · π). It is accurate while |x| is below about 10⁴ in f32, and 10⁹ in f64."""
    halves = floor(fma(x, 1 / math.pi, shift + 0.5))
    for part in format_of(x).pi_parts:
        x = fma(halves - shift, -part, x)
    return select(floor(0.5 * halves) == 0.5 * halves, _sine_near_zero(x), -_sine_near_zero(x))


@exact_kernel
def sin(x: float) -> float:
    return _shifted_sine(x, 0.0)


@exact_kernel
def cos(x: float) -> float:
    return _shifted_sine(x, 0.5)


@exact_kernel
def arctan(x: float) -> float:
    angle = arccot(1.0 / abs(x))
    return select(x < 0.0, -angle, angle)


@exact_kernel
def arccot(x: float) -> float:
    """The angle in (0, π) whose cotangent is x. It keeps its relative accuracy as x grows."""
    size, form = abs(x), format_of(x)
    is_large, is_small = size > 1 + math.sqrt(2), size < math.sqrt(2) - 1
    t = select(is_large, 1.0, select(is_small, -size, 1.0 - size)) / select(
        is_large, size, select(is_small, 1.0, 1.0 + size)
    )
    series = polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in unrolled(form.arctan_terms)])
    angle = fma(t, series, select(is_large, 0.0, select(is_small, cast(math.pi / 2, form.type), math.pi / 4)))
    return select(x < 0.0, math.pi - angle, angle)
