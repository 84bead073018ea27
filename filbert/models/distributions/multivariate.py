"""Distributions of vectors and matrices. One outcome is the last axis, or for LKJCholesky a whole matrix."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log, square
from filbert.graph.node import Node, data
from filbert.graph.routines.along import spread
from filbert.graph.routines.linear import cholesky, diagonal, solve
from filbert.graph.structure import broadcast_to, increments, take, total
from filbert.models import transforms
from filbert.models.distributions.base import Count, Distribution, Domain, Positive, Real, Simplex, Vector
from filbert.models.distributions.real import Normal
from filbert.models.distributions.stable import LOG_PI, log_rising, times
from filbert.shaders.special import HALF_LOG_TWO_PI

Ends = Annotated[Node, Domain.ENDS]


def _summed(x: Node) -> Node:
    return total(x, [len(x.shape) - 1])


def _repeated(value: Node, x: Node) -> Node:
    """A value for each outcome, repeated along it."""
    return spread(value, x, len(x.shape) - 1)


@dataclass(frozen=True)
class Dirichlet(Distribution):
    """A simplex, with mean alpha / sum(alpha)."""

    support, transform = Domain.SIMPLEX, transforms.Simplex()
    alpha: Annotated[Node, Domain.POSITIVES]

    def log_density(self, x: Node) -> Node:
        alpha = broadcast_to(self.alpha, x.shape)
        return _summed(times(alpha - 1.0, log(x)) if alpha.is_known else (alpha - 1.0) * log(x)) + (
            apply("lgamma", _summed(alpha)) - _summed(apply("lgamma", alpha))
        )


@dataclass(frozen=True)
class Multinomial(Distribution):
    """The counts of each category in `n` trials."""

    support = Domain.COUNTS
    n: Count
    p: Simplex

    def conditions(self, x: Node) -> list[tuple[Node, str]]:
        return [(_summed(x).apply("equal", self.n), "sum to `n`")]

    def log_density(self, x: Node) -> Node:
        ways = apply("lgamma", self.n + 1.0) - _summed(apply("lgamma", x + 1.0))
        return _summed(times(x, log(broadcast_to(self.p, x.shape)))) + ways


@dataclass(frozen=True)
class MvNormal(Distribution):
    """With a covariance matrix."""

    support = Domain.VECTOR
    mu: Vector
    cov: Annotated[Node, Domain.SYMMETRIC]

    def log_density(self, x: Node) -> Node:
        factor = cholesky(self.cov)
        if factor.value is not None and not np.isfinite(factor.value).all():
            raise ModelError("the `cov` of MvNormal must be positive definite.")
        return MvNormalCholesky(self.mu, factor).log_density(x)


@dataclass(frozen=True)
class MvNormalCholesky(Distribution, name="MvNormal"):
    """With the covariance's lower Cholesky factor."""

    support = Domain.VECTOR
    mu: Vector
    chol: Annotated[Node, Domain.FACTOR]

    def log_density(self, x: Node) -> Node:
        z = solve(self.chol, x - broadcast_to(self.mu, x.shape))
        return -0.5 * _summed(square(z)) - total(log(diagonal(self.chol)) + HALF_LOG_TWO_PI)


@dataclass(frozen=True)
class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix, whose density goes as its determinant to the power eta − 1."""

    support, transform = Domain.CORRELATION_FACTOR, transforms.CorrelationFactor()
    eta: Positive

    def log_density(self, x: Node) -> Node:
        # Lewandowski, Kurowicka and Joe (2009), equation 16, with the Jacobian from the matrix to its factor.
        row = data(np.arange(x.lengths[0]), x.shape[:1])
        below = data(x.lengths[0] - 1) - row
        constants = log_rising(self.eta + 0.5 * below, 0.5 * row) - 0.5 * LOG_PI * row
        return total((row > 0.0) * (below + 2.0 * self.eta - 2.0) * log(diagonal(x)) + constants)


@dataclass(frozen=True)
class ZeroSumNormal(Distribution):
    """Normal(0, sigma) values, given that they sum to 0."""

    support, transform = Domain.ZERO_SUM, transforms.ZeroSum()
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return _on_zero_sum(_summed(square(x)), self.sigma, x)


def _on_zero_sum(squares: Node, sigma: Node, x: Node) -> Node:
    return -0.5 * squares / square(sigma) - data(x.lengths[-1] - 1) * (log(sigma) + HALF_LOG_TWO_PI)


@dataclass(frozen=True)
class GaussianRandomWalk(Distribution):
    """The running sum of Normal(mu, sigma) steps from 0."""

    support = Domain.VECTOR
    mu: Real
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return _summed(Normal(_repeated(self.mu, x), _repeated(self.sigma, x)).log_density(increments(x)))


@dataclass(frozen=True)
class ICAR(Distribution):
    """Values that sum to 0, with Normal(0, sigma) differences between neighbours. Each edge of a connected graph is
    listed once. The constant omits the graph's own determinant.
    """

    support, transform = Domain.ZERO_SUM, transforms.ZeroSum()
    node1: Ends
    node2: Ends
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        from scipy.sparse import coo_array, csgraph

        if len(x.shape) > 1 or self.node1.shape != self.node2.shape:
            raise ModelError("ICAR takes one vector, and two columns along the same edges.")
        edges = coo_array((np.ones(self.node1.size), (self.node1.value, self.node2.value)), x.lengths * 2)
        if (parts := csgraph.connected_components(edges, directed=False)[0]) > 1:
            raise ModelError(f"the graph of ICAR falls into {parts} parts, so it would be improper. Link them.")
        return _on_zero_sum(total(square(take(x, self.node1) - take(x, self.node2))), self.sigma, x)
