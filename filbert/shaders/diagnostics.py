"""Kernels behind the summary of one scalar's draws (Vehtari, Gelman, Simpson, Carpenter and Bürkner, arXiv:1903.08008).

`describe` gives its moments, its quantiles and six series, and `mix` gives the ESS and R-hat of each series. A series
holds the halves of the chains, one after another. Each loop's length passes through a division, which keeps it
from becoming a task for several threads: there are scalars enough to share out, and tasks take longer to compile.
"""

import math

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import is_finite, parallel, real, select, sqrt, temporary
from filbert.kernel.values import Array, Row
from filbert.shaders.elementary import INFINITY, NAN
from filbert.shaders.order import interpolate, tie_balance

BULK, FOLDED, VALUES, SQUARES, LOW_TAIL, HIGH_TAIL = SERIES = range(6)
MEAN, SECOND_MOMENT, FOURTH_MOMENT, QUANTILES = range(4)
MERGED_BITS = 5  # one lane merges 2⁵ distances
CONSTANT_WITHIN = 1e-15
# Beyond this lag, a Fourier transform gives autocovariances sooner than sums do.
MAX_LAG = 512
UNFINISHED = -math.inf


@kernel
def describe(
    count: int,
    values: Row[float],
    order: Row[int],
    halves: Row[float],
    halves_order: Row[int],
    places: Array[int],
    shares: Array[float],
    scores: Array[float],
    statistics: Row[float],
    series: Row[float],
) -> None:
    """`halves` are the `count` values without the middle draw of an odd chain. Each order sorts its row.

    The first two quantiles bound the tails. `scores` are the normal quantiles for each rank, in steps of a half.
    """
    mean = _moments(values, statistics)
    for k in range(places.size):
        lower, upper = values[order[places[k]]], values[order[min(places[k] + 1, values.size - 1)]]
        statistics[QUANTILES + k] = interpolate(lower, upper, shares[k], values[order[values.size - 1]])
    low, high = statistics[QUANTILES], statistics[QUANTILES + 1]
    # The first row of each is for the values, and the second for their distances from the median.
    keys, sources, size = temporary(2 * count), temporary(2 * count, Type.I32), halves.size // 2 * 2
    for i in parallel(size):
        keys[i], sources[i], value = halves[halves_order[i]], halves_order[i], halves[i]
        series[VALUES * size + i], series[SQUARES * size + i] = value, (value - mean) * (value - mean)
        series[LOW_TAIL * size + i], series[HIGH_TAIL * size + i] = real(value <= low), real(value <= high)
    if size > 0:
        _fold(size, keys, sources)
    for kind in range(FOLDED + 1):
        for i in parallel(size):
            row = keys.part(kind * size, size)
            score = select(row[i] == row[i], scores[2 * i + tie_balance(row, i)], NAN)
            series[kind * size + sources[kind * size + i]] = score


@kernel
def _moments(values: Array[float], statistics: Array[float]) -> float:
    """Sums are of differences, so that a constant has exactly its own mean, and no spread."""
    first, size = select(is_finite(values[0]), values[0], 0.0), real(values.size)
    total, second, fourth = 0.0, 0.0, 0.0
    for i in parallel(values.size // 1):
        total += values[i] - first
    mean = first + total / size
    for i in parallel(values.size // 1):
        square = (values[i] - mean) * (values[i] - mean)
        second += square
        fourth += square * square
    statistics[MEAN], statistics[SECOND_MOMENT], statistics[FOURTH_MOMENT] = mean, second / size, fourth / size
    return mean


@kernel
def _fold(size: int, keys: Array[float], sources: Array[int]) -> None:
    """Sort the distances from the median, by merging those below it with those above."""
    half = size >> 1
    median = 0.5 * (keys[half - 1] + keys[half])
    for piece in parallel((size - 1 >> MERGED_BITS) + 1):
        # Find how many of the distances before this piece come from below.
        start = piece << MERGED_BITS
        taken, most = max(start - half, 0), min(start, half)
        while taken < most:
            middle = taken + most >> 1
            is_more = median - keys[half - 1 - middle] <= keys[half + start - middle - 1] - median
            taken, most = select(is_more, middle + 1, taken), select(is_more, most, middle)
        for place in range(start, min(start + 2**MERGED_BITS, size)):
            below, above = half - 1 - taken, half + place - taken
            down, up = median - keys[max(below, 0)], keys[min(above, size - 1)] - median
            is_below = above == size or (below >= 0 and down <= up)
            keys[size + place] = select(is_below, down, up)
            # A median that is not finite leaves no order, but every element must still get a place.
            sources[size + place] = sources[select(is_finite(median), select(is_below, below, above), place)]
            taken += select(is_below, 1, 0)


@kernel
def mix(chains: int, length: int, series: Row[float], covariances: Row[float], results: Row[float]) -> None:
    """The integrated autocorrelation time, by Geyer's initial monotone sequence, R-hat, and whether it is constant.

    Autocovariances are summed as they are needed, unless they are given.
    """
    size, centred, left = series.size // 1, temporary(chains * length + 1), temporary(chains * length, Type.I32)
    centre, between, changes = 0.0, 0.0, 0
    for chain in range(chains):
        draws, total = series.row(chain, length), 0.0
        for i in parallel(length // 1):
            total += draws[i] - draws[0]
            changes += select(abs(draws[i] - series[0]) < CONSTANT_WITHIN, 0, 1)
        mean = draws[0] + total / length
        for i in parallel(length // 1):
            centred[chain * length + i], left[chain * length + i] = draws[i] - mean, length - i
        between += (mean - centre) * (mean - centre) * chain / (chain + 1)
        centre += (mean - centre) / (chain + 1)
    lag, within, variance, even, pair, least, time = 0, 0.0, 0.0, 1.0, INFINITY, INFINITY, -1.0
    limit = min(length - 2, select(covariances.size > 0, length, MAX_LAG))
    while lag == 0 or (lag < limit and pair > 0.0):
        first, second = 0.0, 0.0
        if covariances.size > 0:
            first, second = covariances[lag], covariances[lag + 1]
        else:
            for i in parallel(size - lag):
                first += select(left[i] > lag, centred[i] * centred[i + lag], 0.0)
                second += select(left[i] > lag + 1, centred[i] * centred[i + lag + 1], 0.0)
        if lag == 0:
            within, variance = first / (size - chains), first / size + between / (chains - 1)
        else:
            least = min(least, pair)
            time, even = time + 2.0 * least, 1.0 - (within - first / size) / variance
        pair, lag = even + 1.0 - (within - second / size) / variance, lag + 2
    time = select(pair == pair, time + select(even > 0.0 or pair >= 0.0, even, 0.0), NAN)
    results[0] = select(lag < length - 2 and pair > 0.0, UNFINISHED, time)
    results[1], results[2] = sqrt(variance / within), real(changes == 0)
