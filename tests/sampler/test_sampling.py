"""Properties of whole runs, wherever the tree is built."""

import _thread
import itertools

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import filbert
from filbert.cpu.device import CpuDevice
from filbert.sampler import drivers, pacing, stepper
from tests.support.statistics import Z, assert_mean, assert_quantiles, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

CORRELATED = "x ~ Normal(0, 1)\ny ~ Normal(1.8 * x, 2.4)"  # sds 1 and 3, correlation 0.6
FUNNEL = "data y[school]\ns ~ HalfNormal(2)\nz[school] ~ Normal(0, s)\ny ~ Normal(z, 1)"
FUNNEL_DATA = {"y": [2.8, 0.8, -0.3, 0.7, -1.1, 0.1, 1.8, 1.2, -2.0]}
TREES = pytest.mark.parametrize("tree", ["host", "device"])


def draws_of(trace):
    groups = (trace[group].to_dataset() for group in ("posterior", "sample_stats"))
    return np.concatenate([variable.to_numpy().ravel() for group in groups for variable in group.values()])


def assert_correlated_moments(trace):
    x, y = trace["posterior"]["x"], trace["posterior"]["y"]
    for product, truth in (x * x, 1), (y * y, 9), (x * y, 1.8):
        assert_mean(product, truth)


@TREES
@pytest.mark.parametrize("method", [{}, {"method": "hmc", "steps": 5}], ids=["nuts", "hmc"])
def test_a_correlated_normal(place, tree, method):
    trace = sample(CORRELATED, **place.options, tree=tree, draws=3000, **method)
    assert trace.attrs["tree"] == tree
    assert_correlated_moments(trace)
    assert not method or (trace["sample_stats"]["n_steps"] == 5).all()


@pytest.mark.parametrize("draws", [2_000_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_the_tree_has_no_slight_bias(draws):
    # With millions of effective draws, a bias of 0.4% in the variance is over 5 standard errors.
    x, y = sample(CORRELATED, draws=draws, device="cpu")["posterior"].to_dataset().to_dataarray().to_numpy()
    for product, truth in (x * x, 1), (y * y, 9), (x * y, 1.8):
        batches = product.reshape(4000, -1).mean(axis=1)
        error = batches.std() / np.sqrt(len(batches))
        assert error < 0.0014 * truth
        assert abs(batches.mean() - truth) < 4 * error


def test_nuts_is_as_efficient_as_it_should_be():
    trace = sample("x[50] ~ Normal(0, 1)", draws=5000)
    x, steps = trace["posterior"]["x"].to_numpy(), int(trace["sample_stats"]["n_steps"].sum())
    # A choice at the top that does not favour the new half repeats one draw in eight here, and has less than
    # one effective draw for every two. Favouring it makes the chain antithetic.
    assert np.mean((x[:, 1:] == x[:, :-1]).all(axis=2)) < 0.02
    assert array_stats.ess(x, method="mean", chain_axis=0, draw_axis=1).mean() / steps > 1 / 7


def test_warm_up_recovers_the_scales_of_independent_normals(place):
    scales = np.array([1e-6, 0.01, 1, 300, 1e6])
    trace = sample("data s[k]\nx[k] ~ Normal(s, s)", {"s": scales}, **place.options, draws=500)
    # Only a metric that matches all five scales allows steps this long.
    assert trace["sample_stats"]["step_size"].min() > 0.5
    assert_mean(((trace["posterior"]["x"] - scales) / scales) ** 2, 1)


def test_a_higher_target_takes_smaller_steps():
    low, high = (
        sample("x[20] ~ Normal(0, 1)", target_accept=target, tune=2000)["sample_stats"] for target in (0.6, 0.95)
    )
    assert low["step_size"].mean() > 1.5 * high["step_size"].mean()
    assert low["acceptance_rate"].mean() < 0.7 < 0.9 < high["acceptance_rate"].mean()


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize("method", [{}, {"method": "hmc", "steps": 9}], ids=["nuts", "hmc"])
def test_draws_do_not_depend_on_k(place, monkeypatch, precision, method):
    traces, counters = [], place.device.counters
    submissions = [counters.submissions]
    for most, spare in (1, 0), (5, 0), (256, 200):
        monkeypatch.setattr(stepper, "MAX_STEPS", most)
        monkeypatch.setattr(drivers, "MAX_SPARE_STEPS", spare)
        traces.append(
            sample(
                FUNNEL,
                FUNNEL_DATA,
                **place.options,
                tree="host",
                precision=precision,
                tune=60,
                draws=40,
                **method,
            )
        )
        submissions.append(counters.submissions)
    assert (np.diff(submissions, 2) < 0).all(), "longer chains take fewer submissions"
    for trace in traces[1:]:
        np.testing.assert_array_equal(draws_of(trace), draws_of(traces[0]))


def test_draws_do_not_depend_on_the_dispatch_budget(place, monkeypatch):
    options = {**place.options, "tree": "device", "tune": 60, "draws": 40}
    counters = place.device.counters
    first, whole, before = counters.submissions, sample(FUNNEL, FUNNEL_DATA, **options), counters.submissions
    monkeypatch.setattr(drivers, "MAX_BUDGET", 2)
    monkeypatch.setattr(drivers, "MAX_PASSES", 1)
    cut = sample(FUNNEL, FUNNEL_DATA, **options)
    assert counters.submissions - before > 5 * (before - first)
    np.testing.assert_array_equal(draws_of(cut), draws_of(whole))


@TREES
def test_draws_do_not_depend_on_threads_and_stay_in_range(monkeypatch, tree):
    results = []
    for threads in 1, 3:
        device = CpuDevice(threads, checked=True)
        for module in "plan", "drivers", "ensemble":
            monkeypatch.setattr(f"filbert.sampler.{module}.cpu_device", lambda device=device: device)
        results.append(
            draws_of(sample(FUNNEL, FUNNEL_DATA, tree=tree, chains=5, thin=3, max_tree_depth=3, save_warmup=True))
        )
    np.testing.assert_array_equal(*results)


def test_a_seed_repeats_and_adjacent_seeds_share_no_chain(device):
    first, again, other = (
        sample(CORRELATED, device=device.info.id, seed=seed, tune=20, draws=20) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(draws_of(first), draws_of(again))
    chains = [*first["posterior"]["x"].to_numpy(), *other["posterior"]["x"].to_numpy()]
    assert not any(np.intersect1d(one, two).size for one, two in itertools.combinations(chains, 2))


def test_without_a_seed_the_recorded_one_repeats_the_run():
    first, second = sample(CORRELATED, seed=None, draws=10), sample(CORRELATED, seed=None, draws=10)
    assert first.attrs["seed"] != second.attrs["seed"]
    np.testing.assert_array_equal(draws_of(first), draws_of(sample(CORRELATED, seed=first.attrs["seed"], draws=10)))


def test_thinning_and_warm_up_draws_come_from_the_same_chain():
    whole = sample(CORRELATED, tune=30, draws=20)
    thinned = sample(CORRELATED, tune=30, draws=20, thin=3, save_warmup=True)
    np.testing.assert_array_equal(thinned["posterior"]["x"], whole["posterior"]["x"][:, 2::3])
    assert thinned["warmup_posterior"]["x"].shape == thinned["warmup_sample_stats"]["lp"].shape == (4, 30)


def test_the_statistics_describe_each_draw():
    trace = sample(CORRELATED, draws=3000)
    statistics, x, y = trace["sample_stats"], trace["posterior"]["x"], trace["posterior"]["y"]
    np.testing.assert_allclose(statistics["lp"], stats.norm.logpdf(x) + stats.norm.logpdf(y, 1.8 * x, 2.4), 1e-12)
    assert_mean(statistics["energy"] + statistics["lp"], 1, "the kinetic energy")
    depth, steps = statistics["tree_depth"], statistics["n_steps"]
    assert ((2 ** (depth - 1) <= steps) & (steps < 2**depth)).all()


@pytest.mark.parametrize(
    ("prior", "truth"),
    [
        ("Normal(0, 1, lower=40, upper=41)", stats.truncnorm(40, 41)),
        ("Normal(1, 2, upper=0)", stats.truncnorm(-np.inf, -0.5, 1, 2)),
        ("Uniform(-3, 5)", stats.uniform(-3, 8)),
        ("Flat(lower=2, upper=3)", stats.uniform(2, 1)),
        ("HalfCauchy(5)", stats.halfcauchy(scale=5)),
        ("LogNormal(1, 0.5)", stats.lognorm(0.5, scale=np.e)),
    ],
)
def test_bounded_parameters(device, prior, truth):
    x = sample(f"x ~ {prior}", device=device.info.id, draws=1500)["posterior"]["x"]
    assert truth.support()[0] < x.min() < x.max() < truth.support()[1]
    assert_quantiles(x, truth.ppf)


def test_a_bound_that_depends_on_a_parameter_leaves_that_parameters_prior_alone():
    assert_quantiles(
        sample("a ~ Normal(0, 1)\nb ~ Normal(0, 1, lower=a)", draws=10_000)["posterior"]["a"], stats.norm.ppf
    )


def test_discrete_outcomes_give_their_conjugate_posteriors(device):
    model = "data y[row], n[day]\np ~ Uniform(0, 1)\nrate ~ Exponential(2)\ny ~ Bernoulli(p)\nn ~ Poisson(rate)"
    posterior = sample(model, {"y": [1, 0, 0, 1, 0], "n": [3, 0, 7]}, device=device.info.id)["posterior"]
    assert_quantiles(posterior["p"], stats.beta(3, 4).ppf)
    assert_quantiles(posterior["rate"], stats.gamma(11, scale=1 / 5).ppf)


def test_chains_start_apart_or_where_they_are_told():
    model = "a ~ Normal(0, 1)\ns ~ Normal(0, 1, lower=a)\nb[2] ~ Normal(0, 1)"
    # The first metric is the inverse of the gradient, so this ripple keeps a step within 0.01 of its start.
    stuck = {"tune": 0, "draws": 1, "chains": 200, "max_tree_depth": 1}
    model += "\ntarget += 0.01 * sin(1e9 * (a + s + sum(b)))"
    posterior = sample(model, init={"a": 5.0, "s": 5.5}, **stuck)["posterior"]
    np.testing.assert_allclose([posterior["a"], posterior["s"] - 0.5], 5, atol=0.01)
    assert abs(posterior["b"].mean()) < Z * np.sqrt(4 / 3 / 400)
    assert stats.kstest(posterior["b"].to_numpy().ravel(), stats.uniform(-2, 4).cdf).pvalue > 1e-5
    each = sample(model, init=[{"a": 1}, {"a": 2}], **stuck | {"chains": 2})["posterior"]["a"]
    np.testing.assert_allclose(each.T, [[1, 2]], atol=0.01)


@TREES
def test_a_start_is_retried_and_a_failure_names_the_statement_and_row(place, tree):
    model, options = (
        "data y[row]\nt ~ Normal(0, 1)\ny ~ Uniform(-5, t)",
        {**place.options, "tree": tree, "draws": 20, "tune": 20},
    )
    assert sample(model, {"y": [0, 1.5]}, **options)["posterior"]["t"].min() >= 1.5
    with pytest.raises(filbert.SamplingError, match=r"(?s)100 tries.*Line 3.*log density is (-inf|nan) in row 1"):
        sample(model, {"y": [-4, 9]}, **options)


def test_no_chain_starts_where_a_recurrence_explodes():
    model = """data y[t]; b ~ Normal(0, 2)
    def residual(last, now) = now - b * last
    target += -0.5 * scan(residual, 0, y) ** 2"""
    trace = sample(model, {"y": np.random.default_rng(0).normal(size=200)}, chains=50, draws=50)
    # Half of all random starts lie where the log density is below −10⁶, and most of those below −10¹⁶.
    assert trace["sample_stats"]["lp"].min() > -1e6


def test_a_flat_parameter_with_no_data_is_named():
    with pytest.raises(filbert.SamplingError, match="`lost` has a flat prior"):
        sample("x ~ Normal(0, 1)\nlost ~ Flat()")
    with pytest.raises(filbert.SamplingError, match="`lost` has a flat prior"):
        sample("x ~ Normal(0, 1)\nlost[3] ~ Flat(lower=0)")
    trace = sample("data y[row]\na ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 1)", {"y": [1.0, 2.0]})
    assert any("R-hat" in finding and "a (" in finding for finding in filbert.diagnose(trace))


def test_f32_is_an_error_where_it_is_too_coarse():
    model = "data y[row]\nmu ~ Flat()\ny ~ Normal(mu, 1)"
    with pytest.raises(filbert.PrecisionError, match="too coarse"):
        sample(model, {"y": np.tile([-1.0, 1.0], 500_000)}, precision="f32", tune=60, draws=1, max_tree_depth=4)
    with pytest.raises(filbert.PrecisionError, match="too coarse"):
        sample("x ~ Normal(1e6, 0.1)", precision="f32", init={"x": 1e6})
    far = "data y[row]; m ~ Normal(0, 1e9); s ~ HalfNormal(1); y ~ Normal(m, s)"
    for seed in range(8):
        with pytest.raises(filbert.PrecisionError, match="too coarse"):
            sample(far, {"y": 1e7 + np.arange(9) / 100}, precision="f32", seed=seed, chains=2, draws=200)


@pytest.mark.parametrize(("precision", "is_rewritten"), [("auto", True), ("auto", False), ("f64", False)])
def test_a_million_rows_are_summed_accurately(precision, is_rewritten, monkeypatch):
    if not is_rewritten:
        monkeypatch.setattr("filbert.graph.rewrites.MIN_ROWS", np.inf)
    trace = sample(
        "data y[row]\nmu ~ Flat()\ny ~ Normal(mu, 1)",
        {"y": np.tile([-1.0, 1.0], 500_000)},
        precision=precision,
        tune=150,
        draws=400,
    )
    assert_mean(trace["posterior"]["mu"], 0)
    assert_mean(trace["posterior"]["mu"] ** 2, 1e-6)


@TREES
def test_ctrl_c_keeps_the_finished_draws(device, monkeypatch, tree):
    options = {"device": device.info.id, "tree": tree, "tune": 20}
    real_update = filbert.core.progress.ProgressBars.update

    def update(self, state):
        real_update(self, state)
        if state.draws.min() > 50:
            _thread.interrupt_main()

    with monkeypatch.context() as patch:
        patch.setattr(filbert.core.progress.ProgressBars, "update", update)
        patch.setattr(pacing, "FIRST_OPERATIONS", 1e6)
        with pytest.warns(filbert.SamplingWarning, match="interrupted"):
            cut = sample(CORRELATED, draws=200_000, **options)
    kept = cut["posterior"].sizes["draw"]
    assert 30 < kept < 200_000
    assert cut.attrs["interrupted"] == 1
    np.testing.assert_array_equal(draws_of(cut), draws_of(sample(CORRELATED, draws=kept, **options)))


def test_ctrl_c_before_any_draw_goes_through(monkeypatch):
    monkeypatch.setattr("filbert.core.progress.ProgressBars.update", lambda *_: _thread.interrupt_main())
    with pytest.raises(KeyboardInterrupt):
        sample(CORRELATED, tune=10**8)


def test_work_that_lavapipe_would_cut_is_split_or_refused(lavapipe):
    model, options = "data y[row]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)", {"device": lavapipe.info.id}
    value, _ = filbert.log_density("data y[row]\ny ~ Normal(0, 1)", {"y": np.zeros(100_000)}, {}, **options)
    assert value == pytest.approx(-91893.853320, abs=1e-6)
    # 256 steps over these rows are beyond the limit, so the dispatch is split.
    rows = {"y": np.zeros(150_000)}
    here, there = (
        filbert.leapfrog(model, rows, [0.01], [1.0], 1e-4, 600, device=name) for name in ("cpu", lavapipe.info.id)
    )
    np.testing.assert_allclose(there.log_density, here.log_density, rtol=1e-13)
    wide = "data y[row, column]\nmu[row] ~ Normal(0, 1)\ny ~ Normal(mu[:, None], 1)"
    for tree in "host", "device":
        with pytest.raises(filbert.LoopLimitError):
            sample(wide, {"y": np.zeros((2, 70_000))}, tree=tree, schedule="group", **options)


def test_a_run_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(filbert.LimitError, match=r"3,200\.\d GB for its trace"):
        sample(
            "data y[row]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)",
            {"y": np.zeros(10**6)},
            log_likelihood=True,
            draws=100_000,
        )
