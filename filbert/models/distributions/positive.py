"""Distributions on the positive numbers."""

from dataclasses import dataclass

from filbert.graph.elementwise import apply, exp, log, log1mexp, log1p, square, where
from filbert.graph.node import Node, constant
from filbert.graph.routines.random import Noise
from filbert.models.distributions.base import Distribution, Domain, Positive, Real
from filbert.models.distributions.real import Cauchy, Normal, StudentT, log_of_rest
from filbert.models.distributions.stable import LOG_TWO, gamma_kernel, incomplete_gamma
from filbert.models.transforms import Bounds
from filbert.shaders.special import HALF_LOG_TWO_PI

ZERO = constant(0)


class _Half(Distribution):
    """The right half of a distribution that is symmetric about zero."""

    support = Domain.NON_NEGATIVE

    def whole(self) -> Distribution:
        raise NotImplementedError

    def log_density(self, x: Node) -> Node:
        return self.whole().log_density(x) + LOG_TWO

    def log_sf(self, x: Node) -> Node:
        # Near zero the whole's tail is too close to ½ to double.
        return where(self.log_cdf(x) < -1.0, log1mexp(self.log_cdf(x)), self.log_tail(x))

    def log_tail(self, x: Node) -> Node:
        return self.whole().log_sf(x) + LOG_TWO

    def draw(self, noise: Noise) -> Node:
        return apply("abs", self.whole().draw(noise))


@dataclass(frozen=True)
class HalfNormal(_Half):
    """The absolute value of Normal(0, sigma)."""

    sigma: Positive

    def whole(self) -> Distribution:
        return Normal(ZERO, self.sigma)

    def log_cdf(self, x: Node) -> Node:
        z = x / self.sigma
        series = log(z) + log1p(square(z) * (square(z) * (1 / 40 - square(z) / 336) - 1 / 6))
        return where(z < 0.03, series + (LOG_TWO - HALF_LOG_TWO_PI), log1mexp(self.log_tail(x)))


@dataclass(frozen=True)
class HalfStudentT(_Half):
    """The absolute value of StudentT(nu, 0, sigma)."""

    nu: Positive
    sigma: Positive

    def whole(self) -> StudentT:
        return StudentT(self.nu, ZERO, self.sigma)

    def log_cdf(self, x: Node) -> Node:
        is_tail, beyond, within = self.whole().masses(x / self.sigma)
        return where(is_tail, log1mexp(beyond + LOG_TWO), log(2.0 * x / self.sigma * within))


@dataclass(frozen=True)
class HalfCauchy(_Half):
    """The absolute value of Cauchy(0, scale)."""

    scale: Positive

    def whole(self) -> Cauchy:
        return Cauchy(ZERO, self.scale)

    def log_cdf(self, x: Node) -> Node:
        return self.whole().standard_cdf(-self.scale / x) + LOG_TWO


@dataclass(frozen=True)
class LogNormal(Distribution):
    """log x is Normal(mu, sigma)."""

    support = Domain.POSITIVE
    mu: Real
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_density(log(x)) - log(x)

    def log_cdf(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_cdf(log(x))

    def log_sf(self, x: Node) -> Node:
        return Normal(self.mu, self.sigma).log_sf(log(x))

    def draw(self, noise: Noise) -> Node:
        return exp(Normal(self.mu, self.sigma).draw(noise))


@dataclass(frozen=True)
class Exponential(Distribution):
    """The mean is 1 / rate."""

    support = Domain.NON_NEGATIVE
    rate: Positive

    def log_density(self, x: Node) -> Node:
        return self.log_sf(x) + log(self.rate)

    def log_sf(self, x: Node) -> Node:
        return -self.rate * x

    def draw(self, noise: Noise) -> Node:
        return noise.exponential() / self.rate


@dataclass(frozen=True)
class Weibull(Distribution):
    """The survival function is exp(−(x / scale) ** shape)."""

    support = Domain.POSITIVE
    shape: Positive
    scale: Positive

    def _log_hazard(self, x: Node) -> Node:
        return self.shape * (log(x) - log(self.scale))

    def log_density(self, x: Node) -> Node:
        return self._log_hazard(x) + self.log_sf(x) - log(x) + log(self.shape)

    def log_cdf(self, x: Node) -> Node:
        return log_of_rest(self._log_hazard(x))

    def log_sf(self, x: Node) -> Node:
        return -exp(self._log_hazard(x))

    def draw(self, noise: Noise) -> Node:
        return self.scale * exp(log(noise.exponential()) / self.shape)


@dataclass(frozen=True)
class Gamma(Distribution):
    """The mean is shape / rate."""

    support = Domain.POSITIVE
    shape: Positive
    rate: Positive

    def log_density(self, x: Node) -> Node:
        return gamma_kernel(self.shape, log(x) + log(self.rate)) - log(x)

    def log_cdf(self, x: Node) -> Node:
        return incomplete_gamma(self.shape, log(x) + log(self.rate))[0]

    def log_sf(self, x: Node) -> Node:
        return incomplete_gamma(self.shape, log(x) + log(self.rate))[1]

    def draw(self, noise: Noise) -> Node:
        return exp(noise.log_gamma(self.shape) - log(self.rate))


@dataclass(frozen=True)
class InverseGamma(Distribution):
    """1 / x is Gamma(shape, rate=scale)."""

    support = Domain.POSITIVE
    shape: Positive
    scale: Positive

    def log_density(self, x: Node) -> Node:
        return gamma_kernel(self.shape, log(self.scale) - log(x)) - log(x)

    def log_cdf(self, x: Node) -> Node:
        return incomplete_gamma(self.shape, log(self.scale) - log(x))[1]

    def log_sf(self, x: Node) -> Node:
        return incomplete_gamma(self.shape, log(self.scale) - log(x))[0]

    def draw(self, noise: Noise) -> Node:
        return exp(log(self.scale) - noise.log_gamma(self.shape))


@dataclass(frozen=True)
class Pareto(Distribution):
    """The survival function is (minimum / x) ** alpha, from `minimum` up."""

    minimum: Positive
    alpha: Positive

    def bounds(self) -> Bounds:
        return self.minimum, None

    def log_density(self, x: Node) -> Node:
        return self.log_sf(x) - log(x) + log(self.alpha)

    def log_sf(self, x: Node) -> Node:
        return -self.alpha * log1p((x - self.minimum) / self.minimum)

    def draw(self, noise: Noise) -> Node:
        return self.minimum * exp(noise.exponential() / self.alpha)
