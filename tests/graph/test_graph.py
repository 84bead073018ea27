"""Fused code and gradients, against NumPy written beside each expression and its finite differences."""

import numpy as np
import pytest
from scipy import special

from filbert import Model
from filbert.cpu.device import CpuDevice, cpu_device
from filbert.graph.compile import Precision, compile_graph, evaluate
from filbert.graph.fusion import plan_stages
from filbert.graph.node import values_at
from filbert.graph.ordering import TILE, Ordering
from filbert.models.binding import bind
from filbert.shaders.leapfrog import leapfrog_chain

DECLARATIONS = {
    "x": "data x[row]",
    "X": "data X[row, feature]",
    "W": "data W[row, wide]",
    "g": "data g[row] in group from 0",
    "h": "data h[row] in other from 0",
    "G": "data G[row, feature] in group from 0",
    "s": "s ~ Flat()",
    "r": "r[row] ~ Flat()",
    "a": "a[group] ~ Flat()",
    "c": "c[other] ~ Flat()",
    "b": "b[feature] ~ Flat()",
    "w": "w[wide] ~ Flat()",
    "M": "M[group, feature] ~ Flat()",
    "k": "k[3] ~ Flat()",
}
SIZES = {"row": 203, "feature": 3, "wide": 70, "group": 11, "other": 4}
NUMPY = vars(np) | {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "var": lambda x: np.var(x, ddof=1),
    "cholesky": np.linalg.cholesky,
    "logdet": lambda x: np.linalg.slogdet(x)[1],
    "solve_triangular": lambda x, b, transposed=False: np.linalg.solve(x.T if transposed else x, b),
    **{name: getattr(special, name) for name in ("logsumexp", "softmax", "log_softmax", "ndtr")},
    "sd": lambda x, axis=None: np.std(x, axis, ddof=1),
}

EXPRESSIONS = [
    "tanh(s * x + s) / (2 + s * s) - x",
    "-(-s * x) * (3 * r) * -r + (s * r) * (s * x)",
    "square(a[g] + s * x)",
    "exp(a[g] * x + c[h] - s) + sigmoid(c[h] * r)",
    "softplus(X @ b + a[g]) * r",
    "square(X @ exp(b)) + tanh(X @ (b * s))",
    "tanh(W @ w) + square(r @ X) @ b",
    "square(r @ W)",
    "square(M @ b) * a",
    "square(sum(M[g] * X, axis=1) + s)",
    "square(M[g, 0] + M[g, 2] * x)",
    "tanh(a[G] * X)",
    "tanh(a[:, None] * (b - a[:, None]) * M)",
    "square(sum(tanh(M), axis=0)) + mean(M, axis=0) * sd(M, axis=0)",
    "square(r - mean(r)) * sum(exp(a))",
    "square(r[1:] - s * r[:-1]) + r[::-1][1:] * r[0]",
    "k[0] * x + square(k[1] * x + k[-1]) + sum(k * b)",
    "sum(square(k[[2, 2, 0]])) + sum(exp(k)[1:])",
    "where(x > 0, log(abs(x) * exp(s)), r ** 3) + minimum(r, s) * maximum(r, x)",
    "exp(r) ** s + sqrt(1 + r ** 2) + log1p(expm1(r) ** 2) + (1 + exp(s)) ** -2",
    "square(a[g] + r[::-1]) + square(c[h] * r[::-1])",
    "tanh(M[:, None, :] * c[:, None] + M[:, :1, None])",
    "square(cumsum(r)) / 99 + logsumexp(r) + max(r) * min(r * x) + softmax(r) * x + var(r)",
    "square(cumsum(M, axis=0)) + logsumexp(M, axis=0) + log_softmax(M, axis=1) + max(M, axis=1)[:, None] + prod(b)",
    "square(concatenate([a, [s], 2 * c])[1:] * diff(concatenate([c, a, [1]])))",
    "tanh(transpose(stack([a, s * a], axis=1)) @ M) + reshape(M, [-1])[4] * diag(b)[1]",
    "sin(r) * cos(s * r) + tan(r / 4) + arctan(r) * arcsin(tanh(r)) + arccos(tanh(r)) * sinh(r) / cosh(s)",
    "logaddexp(r, s) + clip(r, -0.3, 0.4) + log2(exp(r) + 1) * log10(exp(s)) + sign(r) * ceil(x) * ndtr(r)",
    "logdet(transpose(M) @ M + eye(3)) + square(cholesky(transpose(M) @ M + diag(exp(b))))",
    "square(solve_triangular(cholesky(transpose(M) @ M), transpose(M))) * a",
    "square(solve_triangular(cholesky(transpose(M) @ M), b, transposed=True))",
]


def case(expression, rows=SIZES["row"]):
    random = np.random.default_rng(rows)
    names = {name for name in DECLARATIONS if name in compile(expression, "", "eval").co_names}
    sizes = SIZES | {"row": rows}
    # Groups differ widely in size, and the last is empty.
    data = {
        "x": random.normal(size=rows),
        "X": random.normal(size=(rows, 3)),
        "W": random.normal(size=(rows, 70)) / 8,
        "g": np.minimum(random.geometric(0.4, rows) - 1, 9),
        "h": random.integers(4, size=rows),
        "G": random.integers(11, size=(rows, 3)),
    }
    lines = [DECLARATIONS[name] for name in DECLARATIONS if name in names] + [
        f"dim {name} = {size}" for name, size in sizes.items()
    ]
    data = {name: value for name, value in data.items() if name in names}
    bound = bind(Model("\n".join([*lines, f"target += {expression}"])), data)

    def truth(point):
        values = {
            name: point[item.offset :][: item.input.size].reshape(item.input.lengths)
            for name, item in bound.parameters.items()
        }
        return np.sum(eval(expression, NUMPY | data | values))

    return bound, truth, random.normal(0, 0.5, bound.dimension)


def compiled(bound, point, device, schedule=None):
    value, *slopes = evaluate([bound.log_density, *bound.gradients], point[None], device, schedule=schedule)
    return value[0], np.concatenate([slope.ravel() for slope in slopes])


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients(place, expression, monkeypatch):
    # Every loop is shared out, as only long ones otherwise are.
    monkeypatch.setattr("filbert.kernel.schedules.grid.STAGE_OPERATIONS", 0)
    bound, truth, point = case(expression)
    value, gradient = compiled(bound, point, place.device, place.schedule)
    assert value == pytest.approx(truth(point), rel=1e-12)
    differences = [(truth(point + step) - truth(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    # A central difference loses about ε · |value| / step.
    np.testing.assert_allclose(gradient, differences, rtol=1e-6, atol=1e-9 * (abs(value) + SIZES["row"]))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_no_access_is_out_of_range_at_any_size(expression):
    checked = CpuDevice(checked=True)
    for rows in 2, 32, 33, 1500, 40_001:
        bound, _, point = case(expression, rows)
        value, gradient = compiled(bound, point, checked)
        expected, *slopes = values_at([bound.log_density, *bound.gradients], point)
        assert value == pytest.approx(expected, rel=1e-11)
        np.testing.assert_allclose(gradient, np.concatenate([slope.ravel() for slope in slopes]), 1e-9, 1e-9)


RADON = """
data y[house], x[house], X[house, feature], county[house]
mu ~ Normal(0, {scale})
alpha[county] ~ Normal(mu, 1)
b[feature] ~ Normal(0, 1)
sigma ~ HalfNormal(1)
y ~ Normal(alpha[county] + mu * x + X @ b, sigma)
"""


def radon(rows, groups, scale=10):
    data = {"y": np.ones(rows), "x": np.ones(rows), "X": np.ones((rows, 2)), "county": np.arange(rows) % groups}
    return bind(Model(RADON.format(scale=scale)), data).density_graph


def test_the_forward_and_backward_passes_share_one_loop_over_the_rows():
    assert [stage.shape[0].name for stage in plan_stages(radon(50, 5))].count("house") == 1


def test_new_data_and_new_priors_compile_nothing():
    programs = {
        compile_graph(leapfrog_chain, graph, Precision.F64, cpu_device(), has_groups=False).program
        for graph in (radon(50, 5), radon(999, 70, 2.5), radon(2, 2))
    }
    assert len(programs) == 1


@pytest.mark.parametrize("seed", range(20))
def test_an_ordering_gives_each_row_one_slot_in_a_chunk_of_its_group(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(1, 300)
    index = (groups * random.random(random.integers(1, 5000)) ** random.uniform(0.2, 9)).astype(np.int32)
    ordering = Ordering.of(index, groups, threads=2 ** random.integers(12))
    tile, row, lane = np.unravel_index(
        ordering.slot_of_row, (ordering.slots // (ordering.height * TILE), ordering.height, TILE)
    )
    chunk = tile * TILE + lane
    np.testing.assert_array_equal(ordering.row_of_slot[ordering.slot_of_row], np.arange(len(index)))
    np.testing.assert_array_equal(ordering.groups[chunk], index)
    np.testing.assert_array_equal(np.bincount(chunk), ordering.counts)
    assert (row < ordering.counts[chunk]).all()
    assert ((ordering.starts[index] <= chunk) & (chunk < ordering.starts[index + 1])).all()
