"""Pareto-smoothed importance sampling for leaving one observation out.

Vehtari, Simpson, Gelman, Yao and Gabry (arXiv:1507.02646). The tail is fitted as in Zhang and Stephens (2009).
"""

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, chain_index, is_finite, parallel, real, select, sqrt, temporary, unrolled
from filbert.kernel.values import Array, Row
from filbert.shaders.elementary import INFINITY, exp, expm1, log, log1p

LPPD, ELPD, PARETO_K, RESULTS = range(4)
BISECTIONS = 60  # after which the values that are left count as equal
FACTORS = 4  # that are multiplied before their logarithm is taken
PRIOR_DRAWS, PRIOR_K = 10.0, 0.5
MAX_LOG_RATIO = 700.0  # of two weights


@kernel
def score_rows(values: Array[float], draws: int, rows: int, tail: int, result: Row[float], smooths: bool) -> None:
    """Each chain serves one column of `values`, which has log likelihoods by draw and row."""
    column, lowest, highest = temporary(draws), INFINITY, -INFINITY
    for draw in range(draws):
        value = column[draw] = values[draw * rows + chain_index()]
        lowest, highest = min(lowest, value), max(highest, value)
    shift, likelihood = select(is_finite(highest), highest, 0.0), 0.0
    for draw in parallel(draws):
        likelihood += exp(column[draw] - shift)
    result[LPPD] = shift + log(likelihood / draws)
    if smooths:
        result[ELPD], result[PARETO_K] = _leave_out(column, draws, tail, lowest, highest)


@kernel
def _leave_out(column: Array[float], draws: int, tail: int, lowest: float, highest: float) -> tuple[float, float]:
    """A draw's weight is exp(lowest − value), so the largest is 1, and weight × likelihood is the same for all."""
    least, cutoff = _least_values(column, draws, tail, lowest, highest)
    floor, weights = exp(lowest - cutoff), 0.0
    for draw in parallel(draws):
        weights += exp(lowest - max(column[draw], cutoff))
    excess = temporary(tail + FACTORS)
    for i in parallel(tail + FACTORS):
        excess[i] = select(i < tail, exp(lowest - least[min(i, tail - 1)]) - floor, 0.0)
    k, sigma = _fit_pareto(excess, tail)
    is_flat, is_wild = excess[(tail + 2) // 4 - 1] <= excess[0], not cutoff - lowest < MAX_LOG_RATIO
    is_smoothed = is_finite(k) and sigma > 0.0 and not is_flat and not is_wild
    products = real(draws - tail)
    for i in parallel(tail):
        quantile = min(sigma * expm1(-k * log1p(-(i + 0.5) / tail)) / k, 1.0 - floor)
        weights += select(is_smoothed, quantile, excess[i])
        products += select(is_smoothed, (floor + quantile) / (floor + excess[i]), 1.0)
    # Weights that tie have no tail to fit, and are as safe as bounded ones.
    return lowest + log(products / weights), select(is_smoothed, k, select(is_flat and not is_wild, 0.0, INFINITY))


@kernel
def _least_values(column: Array[float], draws: int, tail: int, low: float, high: float) -> tuple[Array[float], float]:
    """The `tail` least values from the greatest down, and the next value above them."""
    step, is_found = 0, False
    while step < BISECTIONS and not is_found:
        middle, count = 0.5 * (low + high), 0.0
        for draw in parallel(draws):
            count += select(column[draw] < middle, 1.0, 0.0)
        low, high = select(count <= tail, middle, low), select(count <= tail, high, middle)
        step, is_found = step + 1, count == tail
    found, size, cutoff = temporary(tail + 1), 0, INFINITY
    for draw in range(draws):
        value = found[size] = column[draw]
        size += select(value < low, 1, 0)
        cutoff = min(cutoff, select(value < low, INFINITY, value))
    least = temporary(tail)
    for i in parallel(tail):
        least[i] = cutoff
    for i in range(size):
        value, rank = found[i], 0.0
        for other in parallel(size):
            rank += select(found[other] < value or (found[other] == value and other < i), 1.0, 0.0)
        least[tail - 1 - cast(rank, Type.I32)] = value
    return least, cutoff


@kernel
def _mean_log(excess: Array[float], size: int, theta: float) -> float:
    """The mean of log(1 − theta · excess)."""
    total, length = 0.0, (size + FACTORS - 1) // FACTORS
    for i in parallel(length):
        change = 0.0
        for part in unrolled(FACTORS):
            change -= theta * excess[i + part * length] * (1.0 + change)
        total += log1p(change)
    return total / size


@kernel
def _fit_pareto(excess: Array[float], size: int) -> tuple[float, float]:
    """The shape and the scale, from the posterior mean of their ratio on a grid. `excess` increases."""
    points, quartile = 30 + cast(sqrt(real(size)), Type.I32), excess[(size + 2) // 4 - 1]
    best, total, weighted = -INFINITY, 0.0, 0.0
    for point in range(points):
        theta = 1.0 / excess[size - 1] + (1.0 - sqrt(points / (point + 0.5))) / (3.0 * quartile)
        k = _mean_log(excess, size, theta)
        profile = size * (log(-theta / k) - k - 1.0)
        ratio = exp(-abs(profile - best))
        old, new = select(profile > best, ratio, 1.0), select(profile > best, 1.0, ratio)
        best, total, weighted = max(best, profile), total * old + new, weighted * old + new * theta
    k = _mean_log(excess, size, weighted / total)
    return (size * k + PRIOR_DRAWS * PRIOR_K) / (size + PRIOR_DRAWS), -k * total / weighted
