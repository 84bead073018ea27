"""Fitting a metric to draws and their gradients, so that they look most like those of a standard normal.

That is the least Fisher divergence (Seyboldt, Carlson and Carpenter, arXiv:2603.18845). For a normal target it is
exact from a few points, wherever they lie. Draws and gradients have the axes item, chain, row and parameter.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.sampler.chain import SCALE_LIMIT
from filbert.shaders.geometry import BLOCK

type Reals = NDArray[np.float64]

# Up to this dimension, the metric may be dense. Beyond it, it may have this many directions.
DENSE_DIMENSION, LOW_RANK = 64, 32
MAX_DIRECTION_ELEMENTS = 2**24
POWER_ITERATIONS = 2
RIDGE = 1e-12
# A chain keeps scales of its own where they fit this much better than the shared metric, as in another mode.
OWN_ADVANTAGE = 4.0


@dataclass(frozen=True)
class Metric:
    """The factor diag(scales) · W of `Trajectory`. Each chain has its own scales, and uses `blocks` of W."""

    scales: Reals
    blocks: NDArray[Any]
    directions: Reals
    stretches: Reals

    def _stretched(self, vectors: Reals, power: int) -> Reals:
        rank = BLOCK * int(self.blocks.max())
        if not rank:
            return vectors
        directions = self.directions[:, None, :rank]
        changes = ((1 + self.stretches[:, None, :rank]) ** power - 1) * (self.blocks > 0)[..., None]
        return vectors + (vectors @ directions.mT * changes[:, :, None]) @ directions

    def white_positions(self, positions: Reals) -> Reals:
        return self._stretched(positions / self.scales[:, :, None], -1)

    def white_gradients(self, gradients: Reals) -> Reals:
        return self._stretched(gradients * self.scales[:, :, None], 1)

    def plain_gradients(self, white: Reals) -> Reals:
        return self._stretched(white, -1) / self.scales[:, :, None]


def room_for_directions(dimension: int) -> int:
    most = dimension if dimension <= DENSE_DIMENSION else min(LOW_RANK, MAX_DIRECTION_ELEMENTS // dimension)
    return -(-most // BLOCK) * BLOCK


def deviations(values: Reals) -> Reals:
    """From each chain's own mean, because chains may be in different modes."""
    return np.asarray(values - values.sum(axis=2, keepdims=True) / values.shape[2])


def squares(values: Reals) -> Reals:
    """Summed over the rows."""
    return np.asarray(np.einsum("icrd,icrd->icd", values, values))


def own_scales(x_squares: Reals, g_squares: Reals, otherwise: Reals) -> Reals:
    scales = np.sqrt(np.sqrt(x_squares / g_squares))
    return np.where((scales > 1 / SCALE_LIMIT) & (scales < SCALE_LIMIT), scales, otherwise)


def fit_metric(x: Reals, g: Reals, old: Metric, rank: int, block_cost: Reals) -> Metric:
    """The metric for these deviations.

    It has at most `rank` directions. A block of them makes an item's steps dearer by the share `block_cost`.
    """
    (items, chains, rows, dimension), xx, gg = x.shape, squares(x), squares(g)
    own = own_scales(xx, gg, old.scales)
    rough = np.exp(np.log(own).sum(axis=1, keepdims=True) / chains)
    x_weights, g_weights = _weights(
        (xx / rough**2).sum(axis=2, keepdims=True), (gg * rough**2).sum(axis=2, keepdims=True)
    )
    shared = own_scales(x_weights.mT @ xx, g_weights.mT @ gg, rough)
    directions, stretches = np.zeros_like(old.directions), np.zeros_like(old.stretches)
    blocks = np.zeros((items, 1), np.int32)
    if (rank := min(rank, dimension, chains * (rows - 1) // 2)) > 1:
        x_scaled = (x * (np.sqrt(x_weights) / shared)[:, :, None]).reshape(items, -1, dimension)
        g_scaled = (g * (np.sqrt(g_weights) * shared)[:, :, None]).reshape(items, -1, dimension)
        variances, directions[:, :rank], hidden = _spectrum(x_scaled, g_scaled, rank)
        blocks[:, 0] = _blocks_that_pay(variances, hidden, dimension, block_cost)
        stretches[:, :rank] = (np.sqrt(variances) - 1) * (np.arange(rank) < BLOCK * blocks)
    metric = Metric(shared, blocks, directions, stretches)
    misfit = squares(metric.white_positions(x)).sum(axis=2) * squares(metric.white_gradients(g)).sum(axis=2)
    shares = misfit <= OWN_ADVANTAGE * np.sqrt(xx * gg).sum(axis=2) ** 2
    return Metric(np.where(shares[..., None], shared, own), blocks * shares, directions, stretches)


def _weights(x_sums: Reals, g_sums: Reals) -> tuple[Reals, Reals]:
    """Every chain counts alike, though one that is still far away has far larger moves and gradients.

    Its two weights differ only if it also sees another curvature, because the fit is exact only where they are equal.
    """
    x_logs, g_logs = np.log(x_sums), np.log(g_sums)
    is_usable = np.isfinite(x_logs + g_logs)
    sizes, tilts = np.where(is_usable, (x_logs + g_logs) / 2, np.inf), np.where(is_usable, (x_logs - g_logs) / 2, 0)
    tilts -= tilts.sum(axis=1, keepdims=True) / tilts.shape[1]
    tilts -= np.minimum(np.maximum(tilts, -1), 1)
    return np.exp(-sizes - tilts), np.exp(-sizes + tilts)


def _spectrum(x: Reals, g: Reals, rank: int) -> tuple[Reals, Reals, Reals]:
    """Variances, the farthest from 1 first, and their directions. Those that may be noise are 1.

    The third result is the variance that a direction may have and still hide in the noise of so few points.
    """
    x, g, basis = np.where(np.isfinite(x), x, 0.0), np.where(np.isfinite(g), g, 0.0), None
    hidden = np.ones(len(x))
    if rank < x.shape[2]:
        # For a standard normal g = −x. So x + g lies in the directions that the scales have left wrong.
        residuals = x + g
        basis = residuals[:, :: x.shape[1] // rank][:, :rank].mT
        for _ in range(POWER_ITERATIONS):
            basis = np.linalg.qr(residuals.mT @ (residuals @ basis)).Q
        total, found, size = (np.einsum("ink,ink->i", part, part) for part in (residuals, residuals @ basis, x))
        hidden += (total - found) / (size + 1e-300) * x.shape[2] / (x.shape[1] - rank)
        x, g = x @ basis, g @ basis
    a, b = x.mT @ x, g.mT @ g
    ridge = (RIDGE * np.einsum("ikk->i", a + b) + 1e-150)[:, None, None] * np.eye(rank)
    # With B = L Lᵀ and Lᵀ A L = V D Vᵀ, the solution of S B S = A is F Fᵀ, where F = L⁻ᵀ V D^¼.
    lower = np.linalg.cholesky(b + ridge)
    products, rotation = np.linalg.eigh(lower.mT @ (a + ridge) @ lower)
    factor = np.linalg.solve(lower.mT, rotation * np.abs(products[:, None]) ** 0.25)
    variances, vectors = np.linalg.eigh(factor @ factor.mT)
    # How far the gradients are from linear in the draws says how much of the spectrum is chance.
    nonlinear = 1 - np.einsum("ink,ink->i", x, g) ** 2 / np.sqrt(np.abs(products)).sum(axis=1) ** 2
    noise = 2 * np.sqrt(np.abs(nonlinear) * rank / (x.shape[1] - rank))
    logs = np.log(np.maximum(variances, RIDGE))
    logs = np.sign(logs) * np.sqrt(np.maximum(logs**2 - noise[:, None] ** 2, 0))
    items, order = np.arange(len(x))[:, None], np.argsort(-np.abs(logs), axis=1)
    vectors = vectors.mT[items, order]
    return np.exp(logs[items, order]), vectors if basis is None else vectors @ basis.mT, hidden


def _blocks_that_pay(variances: Reals, hidden: Reals, dimension: int, block_cost: Reals) -> NDArray[Any]:
    """A trajectory must cross the widest direction, in steps that the narrow ones allow."""
    counts = np.arange(-(-variances.shape[1] // BLOCK) + 1)
    left = np.where(np.arange(variances.shape[1]) < BLOCK * counts[:, None], 1.0, variances[:, None])
    steps = (
        np.sqrt(np.maximum(left.max(axis=2), hidden[:, None]))
        * (1 + np.maximum(left**-2 - 1, 0).sum(axis=2) / dimension) ** 0.25
    )
    return np.asarray(np.argmin(steps * (1 + counts * block_cost[:, None]), axis=1))
