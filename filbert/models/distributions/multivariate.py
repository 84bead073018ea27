"""Distributions of vectors and matrices. One outcome is the last axis, or for LKJCholesky a whole matrix."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from filbert.core.errors import LimitError, ModelError
from filbert.graph.elementwise import apply, exp, log, square, where
from filbert.graph.node import Axis, Node, Shape, data, lengths
from filbert.graph.routines.along import CumulativeSum, cumsum, log_softmax, spread
from filbert.graph.routines.linear import cholesky, diagonal, solve
from filbert.graph.routines.random import Noise
from filbert.graph.structure import broadcast, broadcast_to, increments, take, total
from filbert.models import transforms
from filbert.models.distributions.base import Count, Distribution, Domain, Positive, Real, Simplex, Vector
from filbert.models.distributions.real import Normal
from filbert.models.distributions.stable import LOG_PI, TINY, log_rising, times
from filbert.shaders.special import HALF_LOG_TWO_PI

Ends = Annotated[Node, Domain.ENDS]

MAX_DRAWN_AREAS = 10_000  # a draw needs a dense matrix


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

    def draw(self, noise: Noise) -> Node:
        sizes = noise.log_gamma(broadcast_to(self.alpha, noise.shape))
        return apply("maximum", exp(log_softmax(sizes, len(noise.shape) - 1)), TINY)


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

    def draw(self, noise: Noise) -> Node:
        p = broadcast_to(self.p, noise.shape)
        later = CumulativeSum(backward=True).call(p.shape, p)
        return noise.multinomial(self.n, where(p < later, p / later, 1.0))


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

    def draw(self, noise: Noise) -> Node:
        return MvNormalCholesky(self.mu, cholesky(self.cov)).draw(noise)


@dataclass(frozen=True)
class MvNormalCholesky(Distribution, name="MvNormal"):
    """With the covariance's lower Cholesky factor."""

    support = Domain.VECTOR
    mu: Vector
    chol: Annotated[Node, Domain.FACTOR]

    def log_density(self, x: Node) -> Node:
        z = solve(self.chol, x - broadcast_to(self.mu, x.shape))
        return -0.5 * _summed(square(z)) - total(log(diagonal(self.chol)) + HALF_LOG_TWO_PI)

    def draw(self, noise: Noise) -> Node:
        z, last = noise.normal(), len(noise.shape)
        shape = *z.shape, z.shape[-1]
        products = broadcast(self.chol, shape, (last - 1, last)) * broadcast(z, shape, (*range(last - 1), last))
        return broadcast_to(self.mu, z.shape) + total(products, [last])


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

    def draw(self, noise: Noise) -> Node:
        # The partial correlations are independent, and each is a symmetric Beta on (−1, 1).
        size, (_, column) = noise.shape[0].length, np.tril_indices(noise.shape[0].length, -1)
        pairs = noise.over((Axis(len(column)),))
        shapes = self.eta + data(0.5 * (size - 2 - column), pairs.shape)
        return self.transform.constrain(0.5 * (pairs.log_gamma(shapes) - pairs.log_gamma(shapes)), noise.shape)[0]


@dataclass(frozen=True)
class ZeroSumNormal(Distribution):
    """Normal(0, sigma) values, given that they sum to 0."""

    support, transform = Domain.ZERO_SUM, transforms.ZeroSum()
    sigma: Positive

    def log_density(self, x: Node) -> Node:
        return _on_zero_sum(_summed(square(x)), self.sigma, x)

    def draw(self, noise: Noise) -> Node:
        z = _centred(noise.normal())
        return _repeated(self.sigma, z) * z


def _centred(x: Node) -> Node:
    return x - _repeated(_summed(x) / data(x.lengths[-1]), x)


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

    def draw(self, noise: Noise) -> Node:
        z = noise.normal()
        return cumsum(_repeated(self.mu, z) + _repeated(self.sigma, z) * z, len(z.shape) - 1)


@dataclass(frozen=True)
class ICAR(Distribution):
    """Values that sum to 0, with Normal(0, sigma) differences between neighbours. Each edge of a connected graph is
    listed once. The constant omits the graph's own determinant.
    """

    support, transform = Domain.ZERO_SUM, transforms.ZeroSum()
    node1: Ends
    node2: Ends
    sigma: Positive

    def _edges(self, shape: Shape) -> Any:
        from scipy.sparse import coo_array, csgraph

        if len(shape) > 1 or self.node1.shape != self.node2.shape:
            raise ModelError("ICAR takes one vector, and two columns along the same edges.")
        edges = coo_array((np.ones(self.node1.size), (self.node1.value, self.node2.value)), lengths(shape) * 2)
        if (parts := csgraph.connected_components(edges, directed=False)[0]) > 1:
            raise ModelError(f"the graph of ICAR falls into {parts} parts, so it would be improper. Link them.")
        if (edges + edges.T).max() > 1:
            raise ModelError("ICAR takes each edge once, in one direction, and none from an area to itself.")
        return edges

    def log_density(self, x: Node) -> Node:
        self._edges(x.shape)
        return _on_zero_sum(total(square(take(x, self.node1) - take(x, self.node2))), self.sigma, x)

    def draw(self, noise: Noise) -> Node:
        from scipy.sparse import csgraph

        if (size := noise.shape[-1].length) > MAX_DRAWN_AREAS:
            raise LimitError(f"ICAR can be drawn on up to {MAX_DRAWN_AREAS:,} areas, and this has {size:,}.")
        # A constant makes the precision invertible, and changes only the mean, which is taken out.
        edges = self._edges(noise.shape)
        factor = np.linalg.cholesky(csgraph.laplacian(edges + edges.T).toarray() + 1 / size)
        return self.sigma * _centred(solve(data(factor, noise.shape * 2), noise.normal(), transposed=True))
