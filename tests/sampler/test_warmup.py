"""What warm-up learns and decides."""

import numpy as np
import pytest
from scipy import integrate, stats

import filbert
from filbert import Model
from filbert.graph.node import values_at
from filbert.models.binding import bind
from filbert.sampler.sampling import Sampling
from filbert.sampler.warmup.centring import Hierarchy, Points
from filbert.sampler.warmup.groups import find_groups
from filbert.sampler.warmup.metric import Metric, deviations, fit_metric, room_for_directions
from filbert.sampler.warmup.schedule import window_ends
from filbert.shaders.geometry import FIRST_SLOPE, INTERCEPT, KNEE, MEAN, RIDGE_KNEE, RIDGE_SLOPE
from tests.support.statistics import assert_mean, assert_quantiles, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

SCHOOLS = {"y": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), "sigma": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])}
CENTRED = (
    "data y[k], sigma[k]\nmu ~ Normal(0, 5)\ntau ~ HalfCauchy(5)\ntheta[k] ~ Normal(mu, tau)\ny ~ Normal(theta, sigma)"
)
NON_CENTRED = CENTRED.replace("theta[k] ~ Normal(mu, tau)", "z[k] ~ Normal(0, 1)\ntheta := mu + tau * z")


def fitted_covariance(covariance, rows, block_cost=0.0):
    """From points that are not draws of the normal at all, which the fit does not need."""
    size, random = len(covariance), np.random.default_rng(0)
    x = deviations(random.uniform(size=(1, 4, rows, size)) @ np.linalg.cholesky(covariance).T)
    rank = room_for_directions(size)
    old = Metric(np.ones((1, 4, size)), np.zeros((1, 4), int), np.zeros((1, rank, size)), np.zeros((1, rank)))
    metric = fit_metric(x, -x @ np.linalg.inv(covariance), old, rank, np.array([block_cost]))
    factor = metric.white_gradients(np.eye(size)[None, None].repeat(4, axis=1))[0, 0]
    return factor @ factor.T, metric


def test_a_dense_metric_recovers_a_normal_from_few_points():
    root = np.random.default_rng(1).normal(size=(12, 12)) * np.logspace(-3, 3, 12)[:, None]
    found, _ = fitted_covariance(root @ root.T, 9)
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(root @ root.T, found)).real, 1, atol=1e-4)


def test_a_low_rank_metric_finds_a_few_directions_among_many_and_is_kept_only_if_it_pays():
    directions = np.linalg.qr(np.random.default_rng(1).normal(size=(500, 3))).Q
    covariance = np.eye(500) + directions * [400, 50, -0.99] @ directions.T
    found, metric = fitted_covariance(covariance, 40, block_cost=0.5)
    assert (metric.blocks == 1).all()
    assert np.linalg.cond(np.linalg.solve(np.linalg.cholesky(found), np.linalg.cholesky(covariance))) < 3
    assert not fitted_covariance(np.eye(500) + 0.3 * directions @ directions.T, 40, block_cost=0.5)[1].blocks.any()


@pytest.mark.parametrize("tree", ["host", "device"])
def test_a_narrow_ridge_is_sampled_with_short_trees(place, tree):
    model = "a ~ Normal(0, 100)\nb[11] ~ Flat()\ntarget += -0.5 * ((b - a) / 0.01) ** 2"
    trace = sample(model, **place.options, tree=tree, draws=300)
    a, b = (trace["posterior"][name] for name in "ab")
    assert trace["sample_stats"]["n_steps"].mean() < 10
    assert_mean(a**2, 100**2)
    assert_mean((b - a) ** 2, 0.01**2)


def test_the_sampler_has_no_slight_bias_with_every_default_on():
    model = (
        "s ~ Normal(0, 1)\nm ~ Normal(s, 0.3)\nx[2] ~ Normal(m, exp(s))\ntarget += -0.5 * (x[0] - m) ** 2 * exp(-2 * s)"
    )
    trace = sample(model, draws=1_000_000, device="cpu")
    assert trace.attrs["recentred"] == 2
    assert trace.attrs["metric_rank"] > 0
    s, m, x = (trace["posterior"][name].to_numpy() for name in "smx")
    z = (x - m[..., None]) * np.exp(-s[..., None])
    for product, truth in (s * s, 1), (s * m, 1), (m * m, 1.09), (z[..., 0] ** 2, 0.5), (z[..., 1] ** 2, 1):
        batches = product.reshape(4000, -1).mean(axis=1)
        error = batches.std() / np.sqrt(len(batches))
        assert error < 0.002 * truth
        assert abs(batches.mean() - truth) < 4 * error


def tau_quantile(y, sigma, mean_sd):
    """The effects and their mean integrate out exactly."""
    tau = np.geomspace(1e-6, 1e3, 2000)
    margins = (stats.multivariate_normal.logpdf(y, cov=mean_sd**2 + np.diag(sigma**2 + value**2)) for value in tau)
    cdf = integrate.cumulative_trapezoid(np.exp(list(margins)) / (25 + tau**2), tau, initial=0)
    return lambda level: np.interp(level, cdf / cdf[-1], tau)


@pytest.mark.parametrize(("model", "shrink"), [(CENTRED, 1), (NON_CENTRED, 1), (NON_CENTRED, 0.1)])
def test_a_funnel_is_sampled_to_its_neck_however_the_model_is_written(device, model, shrink):
    data = SCHOOLS | {"sigma": shrink * SCHOOLS["sigma"]}
    trace = sample(model, data, device=device.info.id, draws=1500 if device.info.kind == "software" else 20_000)
    assert trace.attrs["recentred"] == 8
    assert trace["sample_stats"]["diverging"].mean() < 0.003
    assert_quantiles(trace["posterior"]["tau"], tau_quantile(data["y"], data["sigma"], 5), (0.02, 0.1, 0.5, 0.9))
    values = {name: trace["posterior"][name][2, -1].to_numpy() for name in Model(model).parameters}
    expected, _ = filbert.log_density(model, data, values | {"tau": np.log(values["tau"])}, unconstrained=True)
    assert trace["sample_stats"]["lp"][2, -1] == pytest.approx(expected)


@pytest.mark.parametrize("effects", ["e[k] ~ Normal(0, tau)", "z[k] ~ Normal(0, 1)\ne = tau * z"])
def test_a_few_well_measured_groups_beside_an_intercept(device, effects):
    model = f"data y[k]\nb ~ Normal(0, 10)\ntau ~ HalfCauchy(5)\n{effects}\ny ~ Normal(b + e, 0.05)"
    y = np.array([0.3, -0.2, 0.9, 0.1])
    trace = sample(model, {"y": y}, device=device.info.id, draws=1500 if device.info.kind == "software" else 20_000)
    assert trace["sample_stats"]["diverging"].mean() < 0.003
    assert trace["sample_stats"]["n_steps"].mean() < 10
    assert_quantiles(trace["posterior"]["tau"], tau_quantile(y, np.full(4, 0.05), 10), (0.02, 0.5, 0.9, 0.98))


@pytest.mark.parametrize(
    "prior",
    [
        "x[k] ~ Normal(a + b[1] * y, s)",
        "x[k] ~ LogNormal(2, 1 / sqrt(s))\ntarget += a * sum(b)",
        "x[k] ~ StudentT(3, 0, 1)\ny ~ Normal(a + sum(b) + s * x, 1)",
    ],
)
def test_the_kernel_and_the_host_make_one_change_of_variables_with_its_gradient_and_jacobian(place, prior):
    header = "data y[k]\na ~ Normal(0, 1)\nb[2] ~ Normal(0, 1)\ns ~ Uniform(0, 9)\n"
    bound = bind(Model(header + prior + "\ntarget += sum(y * sin(x))"), {"y": [0.3, -1.0, 2.0]})
    sampling = Sampling(bound, filbert.Settings(**place.options, tree="device", tune=0, draws=3, chains=1, seed=1))
    ensemble, ((group,), loadings) = sampling._engine.ensemble, find_groups(bound)
    loadings[[KNEE, MEAN], group.members] = np.random.default_rng(0).uniform(0.3, 2, (2, 3))
    if not loadings[FIRST_SLOPE:].any():
        loadings[[RIDGE_KNEE, RIDGE_SLOPE, INTERCEPT], group.start] = 1.3, 0.7, 1
    hierarchy = Hierarchy((group,), loadings[None])
    ensemble.set_hierarchy(np.array([0]), hierarchy)
    sampling._engine.driver.send()
    while not sampling.is_finished:
        sampling.advance()
    sampling._engine.driver.fetch()

    def sampled(w):
        blank = Points(w[None, None, None], np.zeros((1, 1, 1, 7)), np.zeros((1, 1, 1)))
        x = hierarchy.converted(blank, to_model=True).positions
        value, *slopes = values_at([bound.log_density, *bound.gradients], x.ravel())
        points = Points(x, np.hstack(slopes).reshape(x.shape), value.reshape(1, 1, 1))
        return points, hierarchy.converted(points, to_model=False)

    names = "draw.position", "draw.gradient", "trajectory.scales"
    w, white, scales = (ensemble.field(f"tree.{name}")[0, 0, :7] for name in names)
    model_point, point = sampled(w)
    np.testing.assert_allclose(sampling.result().positions[0, -1], model_point.positions.ravel())
    np.testing.assert_allclose(point.positions.ravel(), w)
    np.testing.assert_allclose(point.gradients.ravel(), white / scales)
    np.testing.assert_allclose(point.log_densities.item(), ensemble.field("tree.draw.log_density").item())
    np.testing.assert_allclose(hierarchy.converted(point, to_model=True).gradients, model_point.gradients)
    pairs = [(sampled(w + h), sampled(w - h)) for h in 1e-6 * np.eye(7)]
    slopes = [(up[1].log_densities - down[1].log_densities).item() / 2e-6 for up, down in pairs]
    np.testing.assert_allclose(point.gradients.ravel(), slopes, rtol=1e-6, atol=1e-7)
    jacobian = [(up[0].positions - down[0].positions).ravel() / 2e-6 for up, down in pairs]
    assert (point.log_densities - model_point.log_densities).item() == pytest.approx(np.linalg.slogdet(jacobian)[1])


def two_modes(log_weight, width):
    mixture = f"logaddexp(sum(logpdf(Normal(0, 1), x)), {log_weight} + sum(logpdf(Normal(1000, {width}), x)))"
    return sample(f"x[6] ~ Flat()\ntarget += {mixture}", init=[{"x": x} for x in (0, 1000, 1000, 0)], draws=300)


def test_a_chain_leaves_a_mode_of_no_weight():
    trace = two_modes(-40, 1)
    assert trace.attrs["restarted_chains"] == 2
    assert_mean(trace["posterior"]["x"] ** 2, 1)


@pytest.mark.parametrize(("log_weight", "width"), [(0, 0.005), (-5, 1)])
def test_a_mode_that_may_matter_is_left_for_r_hat_to_show(log_weight, width):
    trace = two_modes(log_weight, width)
    assert trace.attrs["restarted_chains"] == 0
    assert_mean((trace["posterior"]["x"][1:3] - 1000) ** 2, width**2)
    assert any("R-hat" in finding for finding in filbert.diagnose(trace))


def test_warm_up_is_as_long_as_the_posterior_needs_or_as_it_is_told():
    easy, curved = "x[5] ~ Normal(0, 1)", "a ~ Normal(0, 1)\nb ~ Normal(a * a, 0.05)"
    short, long = (sample(model, draws=10, save_warmup=True) for model in (easy, curved))
    assert short.attrs["tune"] < 150 < 300 < long.attrs["tune"] <= 600
    assert short["warmup_posterior"].sizes["draw"] == short.attrs["tune"]
    assert short.attrs["tuned_target_accept"] == 0.8 < long.attrs["tuned_target_accept"]
    for tune in *range(40), 99, 1000:
        assert sample(easy, tune=tune, draws=2, chains=1 + tune % 3).attrs["tune"] == tune
        assert (np.diff([0, *window_ends(tune)]) > 0).all() or not tune


def test_a_costly_normal_posterior_takes_one_step_for_a_draw_with_no_warning():
    X = np.random.default_rng(0).normal(size=(6000, 25))
    trace = sample(
        "data X[row, k], y[row]\nb[k] ~ Normal(0, 1)\ny ~ Bernoulli(logit=X @ b)", {"X": X, "y": np.arange(6000) % 2}
    )
    assert trace["sample_stats"]["n_steps"].max() == trace.attrs["tuned_tree_depth"] == 1
    assert not trace["sample_stats"]["reached_max_treedepth"].any()
    assert filbert.summary(trace)[["ess_bulk", "ess_tail"]].to_numpy().min() > 1000


@pytest.fixture
def costly_steps(monkeypatch):
    """Warm-up then chooses as it would for a model with many rows."""
    monkeypatch.setattr("filbert.sampler.engine.side_costs", lambda *_: (0.0, 0.0))


@pytest.mark.parametrize("tree", ["host", "device"])
def test_matched_steps_keep_the_energy_of_a_normal_of_any_dimension(place, tree, costly_steps):
    scales = np.geomspace(0.1, 10, 300)
    trace = sample("data s[k]\nx[k] ~ Normal(1, s)", {"s": scales}, **place.options, tree=tree, draws=200)
    assert trace.attrs["matched_steps"] == 1
    assert trace["sample_stats"]["step_size"].median() > 1.5
    np.testing.assert_allclose(trace["sample_stats"]["acceptance_rate"], 1, rtol=1e-6)
    assert_mean((((trace["posterior"]["x"] - 1) / scales) ** 2).mean("k"), 1)


@pytest.mark.parametrize(("shape", "size", "lone"), [(60, 4, True), (20, 40, False)])
def test_matched_steps_have_no_slight_bias_in_either_tail_of_a_skewed_posterior(costly_steps, shape, size, lone):
    trace = sample(f"x[{size}] ~ Gamma({shape}, 1)", draws=2_000_000 // size, device="cpu")
    assert (trace.attrs["matched_steps"], trace.attrs["tuned_tree_depth"] == 1) == (1, lone)
    x, truth = trace["posterior"]["x"].to_numpy(), stats.gamma(shape)
    tails = (x < truth.ppf(1e-3), 1e-3, 0.03), (x > truth.isf(1e-3), 1e-3, 0.03)
    for values, expected, precision in ((x - shape) ** 2, shape, 0.002), *tails:
        batches = values.reshape(400, -1).mean(axis=1)
        error = batches.std() / np.sqrt(len(batches))
        assert error < precision * expected
        assert abs(batches.mean() - expected) < 4 * error


@pytest.mark.parametrize(
    ("more", "options", "is_matched"),
    [
        ("", {}, True),
        ("data t\ns ~ Normal(sin(t), 1)", {}, True),
        ("", {"target_accept": 0.9}, False),
        ("", {"method": "hmc", "steps": 4}, False),
        ("s ~ HalfNormal(1)", {}, False),
        ("s ~ Mixture([0.9, 0.1], [Normal(0, 1), Normal(9, 1)])", {}, False),
        ("s ~ Flat()\ntarget += log(exp(-s * s / 2) + exp(-(s - 9) ** 2 / 2))", {}, False),
        ("def wave(a) = cos(a)\ns ~ Normal(0.001 * wave(x[0]), 1)", {}, False),
    ],
)
def test_steps_stay_plain_beside_a_wall_or_a_possible_mode_or_when_asked(costly_steps, more, options, is_matched):
    trace = sample(f"x[20] ~ Normal(0, 1)\n{more}", {"t": 1.0} if "data" in more else None, draws=10, **options)
    assert trace.attrs["matched_steps"] == is_matched


def test_a_large_hierarchy_with_a_small_scale_does_not_diverge():
    random = np.random.default_rng(0)
    sigma = random.uniform(0.5, 1.5, 300)
    data = {"y": random.normal(0, np.hypot(sigma, 0.2)), "sigma": sigma}
    # Steps that are as long as its other parameters allow diverge in three runs of four.
    assert sum(sample(NON_CENTRED, data, seed=seed).attrs["divergences"] > 0 for seed in range(12)) <= 3


def test_hmc_chooses_its_own_steps():
    trace = sample("x[400] ~ Normal(0, 1)", method="hmc")
    steps = np.unique(trace["sample_stats"]["n_steps"])
    # About a quarter of a period.
    assert len(steps) == 1
    assert 0.9 < steps[0] * trace["sample_stats"]["step_size"].mean() < 2.7
    assert_mean(trace["posterior"]["x"] ** 2, 1)
