import threading

import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import filbert
from filbert.core.scores import compare, score_from_tree, score_to_tree
from filbert.evaluation import pointwise
from filbert.evaluation.scores import kfold, loo
from filbert.report.pages import describe
from scripts.simulate_gallery import GALLERY, TRUTH
from tests.support.statistics import Z, sample, standard_error
from tests.support.traces import to_netcdf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MEAN = "data y[row]; mu ~ Normal(0, 1); y ~ Normal(mu, 1)"
SCHOOLS = GALLERY / "eight_schools.model", GALLERY / "eight_schools.json"


def held_out(y, kept):
    """The exact predictive density under MEAN, given the values `kept`."""
    return stats.norm.logpdf(y, np.sum(kept) / (len(kept) + 1), np.sqrt(1 + 1 / (len(kept) + 1)))


def assert_like_arviz(ours, trace):
    theirs = arviz_stats.loo(trace, pointwise=True)
    for name in "elpd", "se", "p", "good_k", "n_samples", "n_data_points", "warning":
        assert ours[name] == pytest.approx(theirs[name], rel=1e-9), name
    xr.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, rtol=1e-9)
    xr.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-7)


@pytest.mark.parametrize("name", TRUTH)
def test_loo_in_small_chunks_agrees_with_arviz(name, monkeypatch):
    monkeypatch.setattr(pointwise, "MAX_VALUES", 600 * 37)
    model = GALLERY / f"{name}.model"
    trace = sample(model, GALLERY / f"{name}.csv", chains=2, draws=300, log_likelihood=True)
    assert_like_arviz(loo(model, trace.drop_nodes("log_likelihood")), trace)


@pytest.mark.parametrize(
    "options",
    [{"chains": 1, "draws": 40}, {"chains": 2, "draws": 400}, {"chains": 2, "draws": 400, "method": "hmc", "steps": 1}],
)
def test_loo_agrees_with_arviz_on_every_device(device, options):
    trace = sample(*SCHOOLS, log_likelihood=True, **options)
    assert_like_arviz(loo(SCHOOLS[0], trace, device=device.info.id), trace)


def test_loo_agrees_with_arviz_under_the_schedules_of_a_real_gpu(vulkan, monkeypatch):
    monkeypatch.setattr(pointwise, "SCHEDULES", {})
    model = GALLERY / "radon.model"
    trace = sample(model, GALLERY / "radon.csv", chains=2, draws=150, log_likelihood=True)
    assert_like_arviz(loo(model, trace, device=vulkan.info.id), trace)


def test_loo_of_a_matrix_of_outcomes_with_gaps():
    y = np.random.default_rng(0).normal(size=(3, 20))
    y[1, 5] = np.nan
    model = "data y[a, b]; m[b] ~ Normal(0, 1); s[a] ~ HalfNormal(1); y ~ Normal(m, s[:, None])"
    for values in y, np.nan_to_num(y):
        trace = sample(model, {"y": values}, draws=200, log_likelihood=True)
        assert_like_arviz(loo(model, trace), trace)


def test_loo_of_a_normal_mean_is_exact_within_its_monte_carlo_error():
    trace = sample(MEAN, {"y": [1, 2, 3]}, draws=25_000, log_likelihood=True)
    weights = np.exp(-trace["log_likelihood"]["y"].to_numpy())
    error = standard_error((weights / weights.mean(axis=(0, 1))).sum(axis=2))
    assert abs(loo(MEAN, trace).elpd + 5.0216720416) < Z * error < 0.1


def test_loo_of_a_model_with_an_angle():
    model = "data y[row]; m ~ VonMises(0, 1); y ~ VonMises(m, 2)"
    trace = sample(model, {"y": [3, -3, 2.5]}, draws=100, log_likelihood=True)
    assert_like_arviz(loo(model, trace), trace)


def test_a_constant_row_does_not_break_loo():
    model = "data y[row], x[row]; b ~ Normal(0, 1); y ~ Bernoulli(logit=b * x)"
    score = loo(model, sample(model, {"y": [1, 0, 1], "x": [1, 0, -0.5]}))
    assert score.elpd_i[1] == pytest.approx(-0.6931471806, abs=1e-10)
    assert (score.pareto_k[1], score.elpd_i.shape, score.warning) == (0, (3,), False)


def test_a_missing_outcome_is_no_observation():
    trace = sample(MEAN, {"y": [1, None, 3]})
    for score in loo(MEAN, trace), kfold(MEAN, trace):
        assert (score.n_data_points, score.elpd_i["row"].to_numpy().tolist()) == (2, [0, 2])
        assert score.elpd_i.to_numpy() == pytest.approx([held_out(1, [3]), held_out(3, [1])], abs=0.25)


def refit_error(y, kept, draws=1000):
    """Of the log of a mean of likelihoods, over this many effective draws."""
    variance = 1 / (len(kept) + 1)
    second = stats.norm.logpdf(y, np.sum(kept) * variance, np.sqrt(0.5 + variance)) - np.log(2 * np.sqrt(np.pi))
    return np.sqrt(np.expm1(second - 2 * held_out(y, kept)) / draws)


def test_an_exact_refit_replaces_a_row_with_a_high_k():
    model = "data y[row], s[row]; mu ~ Normal(0, 1); y ~ Normal(mu, s)"
    trace = sample(model, {"y": [0, 0, 1], "s": [1, 1, 0.05]})
    with pytest.warns(filbert.SamplingWarning, match="Pareto k is above 0.70 for 1 of 3"):
        rough = loo(model, trace)
    exact, truth = loo(model, trace, refit=True), stats.norm.logpdf(1, 0, np.sqrt(1 / 3 + 0.05**2))
    # A draw's likelihood there has a relative variance of 36.
    assert abs(exact.elpd_i[2] - truth) < Z * np.sqrt(36 / 1000) < abs(rough.elpd_i[2] - truth)
    assert (rough.warning, exact.warning) == (True, False)
    assert exact.elpd_i[:2].equals(rough.elpd_i[:2])


def test_kfold_only_drops_likelihood_terms():
    y, folds = np.array([1.0, 2, 0, -1, 0.5, 1.5]), np.array(list("abcabc"))
    # The prior reads all of y, held out or not, and is N(0, 1).
    model = "data y[row]; mu ~ Normal(sum(y) - 4, 1); y ~ Normal(mu, 1)"
    score = kfold(model, sample(model, {"y": y}), folds=folds)
    assert score.n_folds == 3
    for value, fold, ours in zip(y, folds, score.elpd_i, strict=True):
        assert abs(ours - held_out(value, y[folds != fold])) < Z * refit_error(value, y[folds != fold])


def test_kfold_by_group_predicts_each_group_from_its_prior():
    model = "data y[row], g[row]; a[g] ~ Normal(0, 1); y ~ Normal(a[g], 1)"
    y = np.array([1, 1.2, -1, -0.8, 0, 0.1])
    trace = sample(model, {"y": y, "g": list("ppqqrr")})
    score = kfold(model, trace, by="g")
    assert score.n_folds == 3
    assert (np.abs(score.elpd_i - held_out(y, [])) < Z * refit_error(y, [])).all()
    assert score.elpd == kfold(model, trace, by="g").elpd < kfold(model, trace).elpd


def test_a_held_out_outcome_does_not_bound_the_parameters():
    model = "data y[row]; top ~ Uniform(0.5, 4); y ~ Uniform(0, top)"
    score = kfold(model, sample(model, {"y": [0.5, 2]}, init={"top": 3}), k=2)
    # Given 0.5, the density of `top` is 1 / (top · log 8), and the likelihood has a relative variance below 3.
    assert abs(score.elpd_i[1] - np.log((1 / 2 - 1 / 4) / np.log(8))) < Z * np.sqrt(3 / 1000)


def test_a_vector_outcome_is_held_out_whole():
    model = "data y[row, k]; mu ~ Normal(0, 1); y ~ MvNormal(mu, eye(k))"
    y = np.array([[0.5, 1], [1, 0]])
    score = kfold(model, sample(model, {"y": y}))
    exact = [
        stats.multivariate_normal(np.full(2, y[1 - row].sum() / 3), np.eye(2) + 1 / 3).logpdf(y[row]) for row in (0, 1)
    ]
    assert score.elpd_i.to_numpy() == pytest.approx(exact, abs=Z * np.sqrt(0.3 / 1000))


def test_several_outcomes_are_scored_apart_or_by_row():
    model = "data y[row], z[row]; mu ~ Normal(0, 1); y ~ Normal(mu, 1); z ~ Normal(mu, 2)"
    random = np.random.default_rng(0)
    trace = sample(model, {"y": random.normal(size=20), "z": random.normal(size=20)}, log_likelihood=True)
    apart = loo(model, trace)
    for name in "yz":
        theirs = arviz_stats.loo(trace, var_name=name, pointwise=True)
        assert apart.elpd_i[apart.elpd_i["outcome"] == name].to_numpy() == pytest.approx(theirs.elpd_i)
        assert loo(model, trace, var_names=[name]).elpd == pytest.approx(theirs.elpd)
    trace["log_likelihood"] = xr.Dataset({"both": trace["log_likelihood"]["y"] + trace["log_likelihood"]["z"]})
    assert loo(model, trace, joint=True).elpd == pytest.approx(arviz_stats.loo(trace).elpd)
    assert kfold(model, trace, k=2, joint=True).n_data_points == 20


@pytest.fixture(scope="module")
def earnings():
    table = pd.DataFrame({"earn": np.random.default_rng(0).lognormal(0, 0.4, 120)})
    laws = {"normal": "earn ~ Normal", "lognormal": "earn ~ LogNormal", "logged": "log(earn) ~ Normal"}
    models = {name: f"data earn[row]; m ~ Normal(0, 2); s ~ HalfNormal(1); {law}(m, s)" for name, law in laws.items()}
    traces = {name: sample(model, table, log_likelihood=True) for name, model in models.items()}
    return traces, {name: loo(models[name], trace) for name, trace in traces.items()}


@pytest.mark.parametrize("method", ["stacking", "pseudo-bma"])
def test_the_comparison_is_arvizs(earnings, method):
    traces, scores = ({name: part[name] for name in ("normal", "lognormal")} for part in earnings)
    table = compare(scores, method=method)
    pd.testing.assert_frame_equal(table, arviz_stats.compare(traces, method=method, round_to="none"), atol=1e-6)
    assert table.index[0] == "lognormal"


def test_models_of_different_observed_values_are_not_compared(earnings):
    with pytest.raises(filbert.DataError, match="`normal` and `logged` cannot be compared"):
        compare(earnings[1])
    with pytest.raises(filbert.SettingsError, match="not a result"):
        compare(earnings[0])


def test_a_score_survives_a_file(earnings):
    for score in earnings[1]["normal"], kfold(MEAN, sample(MEAN, {"y": [1, 2]})):
        read = score_from_tree(filbert.read_trace(to_netcdf(score_to_tree(score))))
        assert (type(read), str(read)) == (type(score), str(score))
        assert compare({"ours": score, "read": read})["elpd_diff"].tolist() == [0, 0]


def test_bad_requests_are_refused():
    trace = sample(MEAN, {"y": [1, 2, 3]}, draws=50)
    for options, words in (
        ({"by": "g"}, "`by` must name"),
        ({"folds": [1, 2]}, "2 entries"),
        ({"folds": [1, 1, 1]}, "two or more"),
    ):
        with pytest.raises(filbert.SettingsError, match=words):
            kfold(MEAN, trace, **options)
    with pytest.raises(filbert.ModelError, match="reads the observed rows"):
        loo(twice := MEAN + "; target += logpdf(Normal(mu, 1), y)", sample(twice, {"y": [1, 2, 3]}, draws=50))
    (edited := trace.copy(deep=True))["posterior"]["mu"] += 1
    with pytest.raises(filbert.TraceError, match="log densities differ"):
        loo(MEAN, edited)
    with pytest.raises(filbert.TraceError, match="at least 25 draws"):
        loo(MEAN, trace.isel(draw=slice(5), missing_dims="ignore"))
    (cancelled := threading.Event()).set()
    with pytest.raises(filbert.SamplingError, match="cancelled"):
        loo(MEAN, trace, cancelled=cancelled)


def test_refits_stay_in_the_mode_that_init_chose():
    # A mode at -10 traps a chain that starts near 0, and predicts far worse than the one at 10.
    model = "data y[row]; m ~ Normal(0, 20); y ~ Normal(where(m > 5, m, 30 + (m + 10) ** 2), 1)"
    trace = sample(model, {"y": [10.0] * 6}, init={"m": 10}, chains=2, draws=200, tune=50)
    assert filbert.kfold(model, trace, k=10**30, progress=False).elpd == pytest.approx(-6.06, abs=0.2)


def test_models_that_weigh_their_rows_differently_are_not_compared():
    models = [f"data y[row]; m ~ Normal(0, 1); y ~ Normal(m, 3{more})" for more in ("", ", weight=1", ", weight=2")]
    plain, once, twice = (
        filbert.loo(item, sample(item, {"y": [1, 2, 3]}, draws=100), progress=False) for item in models
    )
    assert len(filbert.compare({"plain": plain, "once": once})) == 2
    with pytest.raises(filbert.DataError, match="the same weights"):
        filbert.compare({"plain": plain, "twice": twice})


def test_a_score_remembers_that_its_refits_did_not_mix():
    stuck = {"tune": 0, "method": "hmc", "steps": 1, "init": [{"mu": -900}, {"mu": 900}], "chains": 2, "draws": 30}
    wide = "data y[row]; mu ~ Normal(0, 1000); y ~ Normal(mu, 1000)"
    scores = {
        "good": kfold(MEAN, sample(MEAN, {"y": [1, 2, 3]})),
        "bad": score_from_tree(score_to_tree(kfold(wide, sample(wide, {"y": [1, 2, 3]}, **stuck)))),
    }
    assert dict(compare(scores)["diag_elpd"]) == {"good": "", "bad": "doubtful refits"}
    assert "did not mix" in describe(scores["bad"]).findings[0]
