"""Random numbers from the distributions that all others are drawn through. Each takes a `Source` and its arguments.

Arguments that are not valid give any number, but never an endless loop.
"""

import math
from dataclasses import dataclass

from filbert.kernel.frontend import kernel
from filbert.kernel.language import floor, select, sqrt
from filbert.shaders import philox
from filbert.shaders.elementary import INFINITY, NAN, arctan, cos, exp, log, log1p, sin
from filbert.shaders.special import HALF_LOG_TWO_PI, stirling_error

# Below this mean, a count is found by adding up probabilities.
SMALL_MEAN = 10.0


@dataclass(frozen=True)
class Source:
    """The random numbers of one element of one draw. A draw that is rejected gets another `attempt`."""

    key: philox.Key
    element: int
    draw: int
    attempt: int

    def words(self, number: int = 0) -> philox.Words:
        return philox.philox(self.key, (self.element, self.draw, self.attempt, number))

    def pair(self, number: int = 0) -> tuple[float, float]:
        """Two uniform numbers."""
        words = self.words(number)
        return philox.uniform(*words[:2]), philox.uniform(*words[2:])


def uniform(source: Source) -> float:
    return source.pair()[0]


def normal(source: Source) -> float:
    return philox.normal(source.words())


@kernel
def log_gamma(source: Source, shape: float) -> float:
    """The logarithm, which a small shape does not underflow. Marsaglia and Tsang (2000)."""
    d = abs(shape) + select(shape < 1.0, 2 / 3, -1 / 3)
    number, step, is_rejected = 0, 0.0, True
    while is_rejected:
        z = philox.normal(source.words(number + 1))
        step = z / sqrt(9.0 * d)
        log_ratio = 0.5 * z * z + d * (3.0 * log1p(step) - step * (3.0 + step * (3.0 + step)))
        is_rejected = step <= -1.0 or log(source.pair(number + 2)[0]) >= log_ratio
        number += 2
    result = log(d) + 3.0 * log1p(step)
    if shape < 1.0:
        result += log(uniform(source)) / shape
    return result


@kernel
def _poisson_log_mass(count: float, rate: float) -> float:
    some = max(count, 1.0)
    gap = (rate - some) / some
    return select(
        count > 0.0, some * (log1p(gap) - gap) - 0.5 * log(some) - HALF_LOG_TWO_PI - stirling_error(some), -rate
    )


@kernel
def _by_search(source: Source, first: float, ratio: float, slope: float) -> float:
    """A count whose masses start at `first`, and go on by the factors (ratio + slope · k) / (k + 1)."""
    count, mass, rest = 0.0, first, uniform(source)
    while rest > mass and mass * (ratio + slope * count) > 0.0:
        rest -= mass
        mass *= (ratio + slope * count) / (count + 1.0)
        count += 1.0
    return count


@kernel
def _proposal(source: Source, number: int, a: float, b: float, centre: float) -> tuple[float, float]:
    """A count from the hat of Hörmann's transformed rejection (1993), and a uniform height under the hat there."""
    u, v = source.pair(number)
    edge = 0.5 - abs(u - 0.5)
    return floor((2.0 * a / edge + b) * (u - 0.5) + centre), v / (a / (edge * edge) + b)


@kernel
def poisson(source: Source, rate: float) -> float:
    count = select(rate >= 0.0, rate, NAN)
    if rate >= 0.0 and rate < SMALL_MEAN:
        count = _by_search(source, exp(-rate), rate, 0.0)
    b = 0.931 + 2.53 * sqrt(rate)
    number, is_rejected = 0, rate >= SMALL_MEAN and rate < INFINITY
    while is_rejected:
        count, height = _proposal(source, number, 0.02483 * b - 0.059, b, rate + 0.43)
        is_rejected = count < 0.0 or log(height * (1.1239 + 1.1328 / (b - 3.4))) > _poisson_log_mass(count, rate)
        number += 1
    return count


@kernel
def _binomial_log_mass(count: float, n: float, p: float) -> float:
    """Up to a constant."""
    return _poisson_log_mass(count, n * p) + _poisson_log_mass(n - count, n * (1.0 - p))


@kernel
def binomial(source: Source, n: float, p: float) -> float:
    rare, count = min(p, 1.0 - p), NAN
    if rare >= 0.0 and n * rare < SMALL_MEAN:
        odds = rare / (1.0 - rare)
        count = min(_by_search(source, exp(n * log1p(-rare)), n * odds, -odds), n)
    if n * rare >= SMALL_MEAN and n > 0.0:
        spread = sqrt(n * rare * (1.0 - rare))
        b, peak = 1.15 + 2.53 * spread, _binomial_log_mass(floor((n + 1.0) * rare), n, rare)
        number, is_rejected = 0, True
        while is_rejected:
            count, height = _proposal(source, number, 0.0248 * b + 0.01 * rare - 0.0873, b, n * rare + 0.5)
            is_above = log(height * (2.83 + 5.1 / b) * spread) > _binomial_log_mass(count, n, rare) - peak
            is_rejected = count < 0.0 or count > n or is_above
            number += 1
    return select(p > 0.5, n - count, count)


@kernel
def von_mises(source: Source, kappa: float) -> float:
    """About zero. The hat is a wrapped Cauchy density, which goes as 1 / (1 + 2y), with y = 2κ sin²(θ/2)."""
    number, tangent, is_rejected = 0, 0.0, True
    while is_rejected:
        u, v = source.pair(number)
        tangent = cos(math.pi * u) / (sin(math.pi * u) * sqrt(1.0 + 4.0 * kappa))
        y = 2.0 * abs(kappa) * tangent * tangent / (1.0 + tangent * tangent)
        is_rejected = v > (0.5 + y) * exp(0.5 - y)
        number += 1
    return 2.0 * arctan(tangent)
