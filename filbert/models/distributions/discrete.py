"""Distributions of counts and categories. A CDF here takes a whole number from 0 to one below the greatest outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, exp, log, log1mexp, log1p, softplus, where
from filbert.graph.node import Axis, Node, constant, data, index_data
from filbert.graph.routines.along import cumsum, log_softmax, spread
from filbert.graph.routines.random import Noise
from filbert.graph.structure import broadcast_to, move, operand_of, positions_of, take, total
from filbert.models.distributions.base import (
    FAMILIES,
    Count,
    Distribution,
    Domain,
    NonNegative,
    Positive,
    Probability,
    Real,
    Simplex,
    Vector,
)
from filbert.models.distributions.real import Beta, Logistic, log_both
from filbert.models.distributions.stable import (
    beta_kernel,
    incomplete_beta,
    incomplete_gamma,
    log_choose,
    log_rising,
    stirling,
    times,
)
from filbert.models.transforms import Bounds
from filbert.shaders import variates
from filbert.shaders.special import HALF_LOG_TWO_PI


class _Logit(Distribution):
    """A family's form with `logit` in place of `p`."""

    def plain(self) -> Distribution:
        arguments = dict(vars(self))
        return FAMILIES[self.name][0](**{"p": apply("sigmoid", arguments.pop("logit")), **arguments})

    def bounds(self) -> Bounds:
        return self.plain().bounds()

    def log_density(self, x: Node) -> Node:
        return self.plain().log_density(x)

    def log_cdf(self, x: Node) -> Node:
        return self.plain().log_cdf(x)

    def log_sf(self, x: Node) -> Node:
        return self.plain().log_sf(x)

    def draw(self, noise: Noise) -> Node:
        return self.plain().draw(noise)


@dataclass(frozen=True)
class Bernoulli(Distribution):
    """1 with probability `p`."""

    support = Domain.BINARY
    p: Probability

    def log_density(self, x: Node) -> Node:
        if logit := operand_of(self.p, "sigmoid"):
            return BernoulliLogit(logit).log_density(x)
        return where(x, *log_both(self.p))

    def log_cdf(self, x: Node) -> Node:
        return log_both(self.p)[1]

    def log_sf(self, x: Node) -> Node:
        return log_both(self.p)[0]

    def draw(self, noise: Noise) -> Node:
        return noise.uniform() < self.p


@dataclass(frozen=True)
class BernoulliLogit(_Logit, name="Bernoulli"):
    """With the log odds."""

    support = Domain.BINARY
    logit: Real

    def log_density(self, x: Node) -> Node:
        return -softplus((1.0 - 2.0 * x) * self.logit)


@dataclass(frozen=True)
class Binomial(Distribution):
    """Successes in `n` trials."""

    support = Domain.COUNT
    n: Count
    p: Probability

    def bounds(self) -> Bounds:
        return constant(0), self.n

    def log_density(self, x: Node) -> Node:
        # Each count multiplies the distance from its own best probability, and what is left is small.
        (log_p, log_q), rest = log_both(self.p), self.n - x
        hits, misses = apply("maximum", x, 1.0), apply("maximum", rest, 1.0)
        best = beta_kernel(hits, misses, -log1p(misses / hits), -log1p(hits / misses)) + log(1.0 / hits + 1.0 / misses)
        return (
            times(x, log_p + log1p(rest / hits)) + times(rest, log_q + log1p(x / misses)) + where(x * rest, best, 0.0)
        )

    def log_cdf(self, x: Node) -> Node:
        return incomplete_beta(x + 1.0, self.n - x, *log_both(self.p))[1]

    def log_sf(self, x: Node) -> Node:
        return incomplete_beta(x + 1.0, self.n - x, *log_both(self.p))[0]

    def draw(self, noise: Noise) -> Node:
        return noise.variate(variates.binomial, self.n, self.p)


@dataclass(frozen=True)
class BinomialLogit(_Logit, name="Binomial"):
    """With the log odds."""

    support = Domain.COUNT
    n: Count
    logit: Real


@dataclass(frozen=True)
class BetaBinomial(Distribution):
    """Binomial, with a `p` from Beta(a, b)."""

    support = Domain.COUNT
    n: Count
    a: Positive
    b: Positive

    def bounds(self) -> Bounds:
        return constant(0), self.n

    def log_density(self, x: Node) -> Node:
        rising = log_rising(self.a, x) + log_rising(self.b, self.n - x) - log_rising(self.a + self.b, self.n)
        return rising + log_choose(self.n, x)

    def _summed(self, x: Node) -> Node:
        return self.log_density(x) + apply("beta_binomial_sum", x, self.n, self.a, self.b)

    def log_cdf(self, x: Node) -> Node:
        below, above = self._summed(x), BetaBinomial(self.n, self.b, self.a)._summed(self.n - x - 1.0)
        return where(below < above, below, log1mexp(above))

    def log_sf(self, x: Node) -> Node:
        return BetaBinomial(self.n, self.b, self.a).log_cdf(self.n - x - 1.0)

    def draw(self, noise: Noise) -> Node:
        return Binomial(self.n, Beta(self.a, self.b).draw(noise)).draw(noise)


@dataclass(frozen=True)
class Poisson(Distribution):
    """The mean is `rate`. For a log link, write `Poisson(exp(…))`."""

    support, log_linked = Domain.COUNT, "rate"
    rate: NonNegative

    def log_density(self, x: Node) -> Node:
        # In terms of the rate's distance from the count, which spares large counts a difference of large terms.
        count = apply("maximum", x, 1.0)
        saturated = where(x, -0.5 * log(count) - HALF_LOG_TWO_PI - stirling(count), -1.0)
        distance = log(self.rate) - log(count)
        if operand_of(self.rate, "exp"):
            return x * distance - count * apply("expm1", distance) + saturated
        return where(x, count * (distance - apply("expm1", distance)), 1.0 - self.rate) + saturated

    def log_cdf(self, x: Node) -> Node:
        return incomplete_gamma(x + 1.0, log(self.rate))[1]

    def log_sf(self, x: Node) -> Node:
        return incomplete_gamma(x + 1.0, log(self.rate))[0]

    def draw(self, noise: Noise) -> Node:
        return noise.variate(variates.poisson, self.rate)


@dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """The mean is `mu`, and the variance is mu + mu² / phi."""

    support, log_linked = Domain.COUNT, "mu"
    mu: NonNegative
    phi: Positive

    def _log_odds(self) -> tuple[Node, Node]:
        return -log1p(self.mu / self.phi), -log1p(self.phi / self.mu)

    def log_density(self, x: Node) -> Node:
        count = apply("maximum", x, 1.0)
        return where(x, beta_kernel(self.phi, count, *self._log_odds()) - log(count), self.phi * self._log_odds()[0])

    def log_cdf(self, x: Node) -> Node:
        return incomplete_beta(self.phi, x + 1.0, *self._log_odds())[0]

    def log_sf(self, x: Node) -> Node:
        return incomplete_beta(self.phi, x + 1.0, *self._log_odds())[1]

    def draw(self, noise: Noise) -> Node:
        return Poisson(exp(noise.log_gamma(self.phi)) * (self.mu / self.phi)).draw(noise)


@dataclass(frozen=True)
class Geometric(Distribution):
    """The trials up to the first success, which is counted: 1, 2, 3, …"""

    support = Domain.COUNT
    p: Probability

    def bounds(self) -> Bounds:
        return constant(1), None

    def log_density(self, x: Node) -> Node:
        return self.log_sf(x - 1.0) + log_both(self.p)[0]

    def log_sf(self, x: Node) -> Node:
        return times(x, log_both(self.p)[1])

    def draw(self, noise: Noise) -> Node:
        return apply("floor", noise.exponential() / -log_both(self.p)[1]) + 1.0


class Categories(Distribution, name="_Categories"):
    """An outcome counts from 0, or is a column of labels of the categories' dimension."""

    support = Domain.COUNT

    def count(self) -> int:
        vector: Node = list(vars(self).values())[-1]
        return vector.lengths[-1]

    def bounds(self) -> Bounds:
        return constant(0), data(self.count() - 1)

    def picker(self, x: Node) -> Callable[[Node], Node]:
        """A function that gives each outcome its entry of an array with the categories on its last axis."""
        if x.value is None:
            raise ModelError(f"the outcome of {self.name} cannot depend on a parameter.")
        index = index_data(np.clip(x.value, 0, self.count() - 1), x.shape)

        def pick(entries: Node) -> Node:
            if len(entries.shape) == 1:
                return take(entries, index)
            return move(entries, positions_of(entries)[..., 0] + index.value, x.shape)

        return pick


def _count_below(edges: Node, x: Node, most: int) -> Node:
    """How many of the edges, which lie along the last axis, are below each x."""
    edges, last = broadcast_to(edges, (*x.shape, edges.shape[-1])), len(x.shape)
    return apply("minimum", total(edges < spread(x, edges, last), [last]), data(most))


@dataclass(frozen=True)
class Categorical(Categories):
    """Category k with probability p[k]."""

    p: Simplex

    def log_density(self, x: Node) -> Node:
        return self.picker(x)(log(self.p))

    def draw(self, noise: Noise) -> Node:
        running = cumsum(self.p, len(self.p.shape) - 1)
        return _count_below(running, noise.uniform() * total(self.p, [len(self.p.shape) - 1]), self.count() - 1)


@dataclass(frozen=True)
class CategoricalLogit(Categories, name="Categorical"):
    """With p = softmax(logit)."""

    logit: Vector

    def log_density(self, x: Node) -> Node:
        return self.picker(x)(log_softmax(self.logit, len(self.logit.shape) - 1))

    def draw(self, noise: Noise) -> Node:
        return Categorical(exp(log_softmax(self.logit, len(self.logit.shape) - 1))).draw(noise)


@dataclass(frozen=True)
class OrderedLogistic(Categories):
    """The number of `cutpoints` that lie below `eta` plus logistic noise."""

    eta: Real
    cutpoints: Annotated[Node, Domain.INCREASING]

    def count(self) -> int:
        return self.cutpoints.lengths[-1] + 1

    def log_density(self, x: Node) -> Node:
        flat, count, pick = positions_of(self.cutpoints), self.count(), self.picker(x)
        shape, none = (*self.cutpoints.shape[:-1], Axis(count)), np.full((*flat.shape[:-1], 1), -1)
        below, above = (
            move(self.cutpoints, np.concatenate(parts, -1), shape) for parts in ((none, flat), (flat, none))
        )
        is_inner = broadcast_to(data(np.arange(count) % (count - 1) != 0, shape[-1:]), shape)
        # sigmoid(a) − sigmoid(b) = sigmoid(a) · sigmoid(−b) · (1 − exp(b − a)), with no difference of near equals.
        width = pick(where(is_inner, log1mexp(below - above), 0.0))
        return (
            width - (x > 0.0) * softplus(pick(below) - self.eta) - (x < count - 1.0) * softplus(self.eta - pick(above))
        )

    def draw(self, noise: Noise) -> Node:
        return _count_below(self.cutpoints, Logistic(self.eta, constant(1)).draw(noise), self.count() - 1)
