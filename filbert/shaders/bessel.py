"""The modified Bessel function of the first kind, of any order."""

from filbert.kernel.frontend import kernel
from filbert.kernel.language import cast, floor, select, sqrt, type_of
from filbert.shaders.elementary import NAN, format_of, log
from filbert.shaders.incomplete import MAX_TERMS
from filbert.shaders.special import lgamma


@kernel
def log_ive(order: float, x: float) -> tuple[float, float]:
    """log(Iᵥ(x) · e⁻ˣ) and its derivative in x. DLMF 10.25.2, summed both ways from its largest term."""
    one, quarter = cast(1.0, type_of(x)), 0.25 * x * x
    peak = floor(0.5 * (sqrt(order * order + x * x) - order))
    up, down, value, weighted, n = one, one, one, one - 1.0, one
    while up + down > 2.0 ** -format_of(x).mantissa_bits * value and n < MAX_TERMS:
        up *= quarter / ((peak + n) * (peak + n + order))
        down = select(n <= peak, down * (peak - n + 1.0) * (peak - n + 1.0 + order) / quarter, 0.0)
        value, weighted, n = value + up + down, weighted + n * (up - down), n + 1.0
    power = 2.0 * peak + order
    top = select(power > 0.0, power * log(0.5 * x), 0.0) - lgamma(peak + 1.0) - lgamma(peak + order + 1.0)
    mean_power = power + 2.0 * weighted / value
    is_valid = n < MAX_TERMS and x >= 0.0 and order >= 0.0
    return select(is_valid, top + log(value) - x, NAN), select(mean_power > 0.0, mean_power / x, 0.0) - 1.0
