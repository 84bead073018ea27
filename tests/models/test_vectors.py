"""Distributions of vectors and matrices, their transforms, and covariance functions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import filbert
from filbert.graph.node import values_at
from filbert.models.binding import bind
from filbert.models.points import unconstrained
from tests.support.statistics import assert_mean, assert_quantiles, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

RANDOM = np.random.default_rng(0)
ROWS, COVARIANCE = RANDOM.normal(size=(7, 3)), np.cov(RANDOM.normal(size=(3, 9)))
SHARES, COUNTS = special.softmax(ROWS, axis=1), RANDOM.multinomial(9, [0.2, 0.3, 0.5], 7)


@pytest.mark.parametrize(
    ("distribution", "y", "value", "truth"),
    [
        ("MvNormal(v, C)", ROWS, [1, 0, 2], lambda v: stats.multivariate_normal.logpdf(ROWS, v, COVARIANCE)),
        (
            "MvNormal(0, C + diag(v))",
            ROWS,
            [1, 3, 2],
            lambda v: stats.multivariate_normal.logpdf(ROWS, None, COVARIANCE + np.diag(v)),
        ),
        (
            "MvNormal(v[0], chol=v[:, None] * cholesky(C))",
            ROWS,
            [1, 3, 2],
            lambda v: stats.multivariate_normal.logpdf(ROWS - v[0], None, np.outer(v, v) * COVARIANCE),
        ),
        ("Dirichlet(v)", SHARES, [0.3, 2, 9], lambda v: stats.dirichlet.logpdf(SHARES.T, v)),
        (
            "Multinomial(9, softmax(v))",
            COUNTS,
            [0.3, 2, -1],
            lambda v: stats.multinomial.logpmf(COUNTS, 9, special.softmax(v)),
        ),
        (
            "GaussianRandomWalk(v[0], v[1])",
            ROWS,
            [0.3, 2, 0],
            lambda v: stats.norm.logpdf(np.diff(ROWS, prepend=0), v[0], v[1]),
        ),
    ],
)
def test_a_density_and_its_gradient_agree_with_scipy(device, distribution, y, value, truth):
    model = f"data y[row, k], C[k, k]\nv[k] ~ Flat()\ntarget += 0 * C\ny ~ {distribution}"
    computed, gradient = filbert.log_density(model, {"y": y, "C": COVARIANCE}, {"v": value}, device=device.info.id)
    assert computed == pytest.approx(truth(np.array(value, float)).sum(), rel=1e-12)
    slopes = [np.sum(truth(value + step) - truth(value - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient["v"], slopes, 1e-6, 1e-7)


@pytest.mark.parametrize("offset", [0, 1798761600])
def test_a_matern_process_with_repeated_and_large_inputs(device, offset):
    model = "data x[row], y[row]\nlength ~ Flat()\ny ~ MvNormal(0, matern32(x, 1, length) + 0.1 * eye(row))"
    data = {"x": np.array([0, 0, 1]) + offset, "y": [0.5, 0.3, -0.2]}
    value, gradient = filbert.log_density(model, data, {"length": 1}, device=device.info.id)
    assert (value, gradient["length"]) == pytest.approx((-2.1714188244, 0.1431057866), abs=1e-10)


@pytest.mark.parametrize(
    ("function", "order"), [("matern12", 0.5), ("matern32", 1.5), ("matern52", 2.5), ("exp_quad", None)]
)
def test_covariances_of_points_in_several_dimensions(function, order):
    model = f"data X[row, k], Z[other, k]\nw[row, other] ~ Flat()\ntarget += w * {function}(X, 2, [1, 2, 3], Z)"
    computed = filbert.log_density(model, {"X": ROWS[:5], "Z": ROWS[5:]}, {"w": 0})[1]["w"]
    d = np.linalg.norm((ROWS[:5, None] - ROWS[5:]) / [1, 2, 3], axis=2) * np.sqrt(2 * (order or 0.5))
    truth = 2 ** (1 - order) / special.gamma(order) * d**order * special.kv(order, d) if order else np.exp(-(d**2) / 2)
    np.testing.assert_allclose(computed, 4 * truth, 1e-12)


@pytest.mark.parametrize(
    ("prior", "coordinates"),
    [
        ("x[2, 4] ~ Dirichlet([1, 2, 3, 4])", lambda x: x[:, :-1]),
        ("x[4, 4] ~ LKJCholesky(1.5)", lambda x: x[np.tril_indices(4, -1)]),
        *(
            (f"x[2, 3] ~ Normal(0, 1, {bounds}ordered=True)", np.ravel)
            for bounds in ("", "lower=1, ", "upper=1, ", "lower=1, upper=2, ")
        ),
    ],
)
def test_a_transform_has_the_right_jacobian_and_inverse(prior, coordinates):
    bound = bind(filbert.Model(prior), None)
    free = np.random.default_rng(0).normal(size=bound.dimension)

    def value(point):
        return values_at([bound.parameters["x"].value], point)[0]

    steps = 1e-6 * np.eye(len(free))
    jacobian = [np.ravel(coordinates(value(free + step)) - coordinates(value(free - step))) / 2e-6 for step in steps]
    expected = filbert.log_density(prior, None, {"x": value(free)})[0] + np.linalg.slogdet(jacobian)[1]
    assert values_at([bound.log_density], free)[0] == pytest.approx(expected, abs=1e-7)
    np.testing.assert_allclose(unconstrained(bound, {"x": value(free)}), free, atol=1e-9)


def test_lkj_integrates_to_one():
    # For 2 × 2 the one free entry is the correlation r, and (r + 1) / 2 is Beta(eta, eta).
    value, _ = filbert.log_density("L[2, 2] ~ LKJCholesky(3)", None, {"L": [[1, 0], [0.6, 0.8]]})
    assert value == pytest.approx(stats.beta(3, 3, -1, 2).logpdf(0.6))
    # The 3 × 3 correlation matrices have volume π² / 2.
    assert filbert.log_density("L[3, 3] ~ LKJCholesky(1)", None, {"L": np.eye(3)})[0] == pytest.approx(
        np.log(2 / np.pi**2)
    )


def test_a_flat_dirichlet(device):
    p = sample("p[4] ~ Dirichlet(1)", device=device.info.id, tree="device")["posterior"]["p"].to_numpy()
    for component in np.moveaxis(p, 2, 0):
        assert_mean(component, 0.25)
        assert_mean((component - 0.25) ** 2, 0.0375)


def test_two_ordered_normals(device):
    x = sample("x[2] ~ Normal(0, 1, ordered=True)", device=device.info.id, tree="device")["posterior"]["x"].to_numpy()
    for values, mean in (x[..., 0], -0.5641895835), (x[..., 1], 0.5641895835):
        assert_mean(values, mean)
        assert_mean((values - mean) ** 2, 0.8256452712**2)


def test_lkj_correlations(device):
    model = "L[10, 10] ~ LKJCholesky(2)\nR := L @ transpose(L)"
    R = sample(model, device=device.info.id, tree="device", draws=400)["posterior"]["R"].to_numpy()
    assert (np.linalg.eigvalsh(R) > 0).all()
    for row, column in (1, 0), (9, 0), (5, 4), (9, 8):
        assert_mean(R[..., row, column], 0)
        assert_mean(R[..., row, column] ** 2, 1 / 13)


def test_values_that_sum_to_zero_leave_their_scales_prior_alone():
    posterior = sample("s ~ LogNormal(0, 0.3)\nx[5] ~ ZeroSumNormal(s)", draws=4000)["posterior"]
    np.testing.assert_allclose(posterior["x"].sum("x_dim_0"), 0, atol=1e-12)
    assert_quantiles(posterior["s"], stats.lognorm(0.3).ppf)
    for component in np.moveaxis((posterior["x"] / posterior["s"]).to_numpy(), 2, 0):
        assert_mean(component**2, 4 / 5)


def test_icar_has_the_covariance_of_its_graph():
    model = "data a[edge] in area, b[edge] in area\nphi[area] ~ ICAR(a, b, 2)"
    phi = sample(model, {"a": list("ppq"), "b": list("qrs")}, draws=4000)["posterior"]["phi"].to_numpy()
    covariance = 4 * np.linalg.pinv([[2, -1, -1, 0], [-1, 2, 0, -1], [-1, 0, 1, 0], [0, -1, 0, 1]])
    for row, column in np.ndindex(4, 4):
        assert_mean(phi[..., row] * phi[..., column], covariance[row, column])
    with pytest.raises(filbert.ModelError, match="falls into 2 parts"):
        sample(model, {"a": list("pr"), "b": list("qs")})
    with pytest.raises(filbert.ModelError, match="each edge once"):
        sample(model, {"a": list("pqq"), "b": list("qpr")})


def test_logdet_does_not_take_a_matrix_for_symmetric():
    model = "r ~ Flat(); target += logdet([[2, r], [0.5, 2]])"
    assert filbert.log_density(model, None, {"r": 0.5})[0] == pytest.approx(np.log(3.75))
    assert np.isnan(filbert.log_density(model, None, {"r": 1.5})[0])


def test_categories_may_be_labels():
    model, answers = (
        "data y[row] in kind\np[kind] ~ Dirichlet(1)\ny ~ Categorical(p)",
        ["no", "yes", "no", "maybe", "no"],
    )
    assert_mean(sample(model, {"y": answers})["posterior"]["p"].sel(kind="no"), 4 / 8)
    ordinal = "data y[row] in level\nt ~ Flat()\ny ~ OrderedLogistic(t, [-1, 1])"
    with pytest.raises(filbert.ModelError, match="have no order"):
        sample(ordinal, {"y": answers})
    ordered = {"y": pd.Categorical(answers, ["no", "maybe", "yes"])}
    assert filbert.log_density(ordinal, ordered, {"t": 0.3}) == filbert.log_density(
        ordinal.replace(" in level", ""), {"y": [0, 2, 0, 1, 0]}, {"t": 0.3}
    )
