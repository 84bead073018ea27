import json
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import filbert
from filbert.evaluation.prediction import log_densities, log_likelihood, predict, sample_prior
from scripts.simulate_gallery import GALLERY, TRUTH
from tests.support.statistics import assert_mean, sample
from tests.support.traces import to_json, to_netcdf

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

HOUSES = pd.DataFrame({"county": list("bbaacc"), "x": [1.0, 2, 3, 4, 5, 9], "y": [1.0, 2, 0, 1, 3, 4]})
GROUPS = """
data y[house], x[house], county[house]
tau ~ HalfNormal(1)
alpha[county] ~ Normal(2, tau)
beta ~ Normal(0, 1)
level := alpha[county] + beta * x
y ~ Normal(level, 1)
"""


def quick(model, data, **options):
    return sample(model, data, **{"chains": 2, "draws": 200, **options})


def assert_standard_normal(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > 1e-6


@pytest.fixture(scope="module")
def houses():
    return quick(GROUPS, HOUSES, log_likelihood=True)


def test_posterior_predictive_draws_follow_each_posterior_draw(houses, device):
    trace = predict(GROUPS, houses, seed=1, device=device.info.id)
    assert_standard_normal(trace["posterior_predictive"]["y"] - trace["posterior"]["level"])
    assert trace["posterior_predictive"]["y"].dims == ("chain", "draw", "house")
    assert "posterior_predictive" not in houses.children
    assert trace["posterior_predictive"].equals(
        predict(GROUPS, houses, seed=1, device=device.info.id)["posterior_predictive"]
    )


def test_log_likelihood_is_that_of_sample_and_of_scipy(houses, device):
    values = log_likelihood(GROUPS, houses.drop_nodes("log_likelihood"), device=device.info.id)["log_likelihood"]["y"]
    xr.testing.assert_allclose(values, houses["log_likelihood"]["y"])
    assert values.to_numpy() == pytest.approx(stats.norm.logpdf(HOUSES["y"], houses["posterior"]["level"]))


def test_known_labels_keep_their_draws_and_unseen_ones_draw_from_their_prior(houses, device):
    new = pd.DataFrame({"county": ["c", "z", "a", "z"], "x": [0.0, 0, 2, 1]}, index=[7, 8, 9, 10])
    with pytest.warns(filbert.SamplingWarning, match="did not see the county 'z'"):
        trace = predict(GROUPS, houses, new, seed=1, device=device.info.id)
    drawn, posterior = trace["predictions"], houses["posterior"]
    assert drawn.attrs["unseen_labels"] == "county: z"
    assert drawn["house"].to_numpy().tolist() == [7, 8, 9, 10]
    assert drawn["alpha"].sel(county=["a", "b", "c"]).equals(posterior["alpha"])
    assert_standard_normal((drawn["alpha"].sel(county="z") - 2) / posterior["tau"])
    expected = (
        drawn["alpha"].sel(county=list(new["county"])).to_numpy()
        + posterior["beta"].to_numpy()[..., None] * new["x"].to_numpy()
    )
    assert drawn["level"].to_numpy() == pytest.approx(expected)
    assert_standard_normal(drawn["y"] - drawn["level"])
    assert trace["predictions_constant_data"]["county_label"].to_numpy().tolist() == list(new["county"])


@pytest.mark.parametrize(
    ("predictor", "expected"),
    [
        ("(x - mean(x)) / sd(x)", lambda x: (x - 4) / HOUSES["x"].std()),
        ("standard(x) + standard(2 * x + 1)", lambda x: 2 * (x - 4) / HOUSES["x"].std()),
        ("x / max(x) + centre", lambda x: x / 9 + np.log1p(HOUSES["y"]).mean()),
        ("x - x[0]", lambda x: x - 1),
        ("x / (x @ x)", lambda x: x / 136),
        ("sum(stack([x, x ** 2], 1), axis=1)", lambda x: x + x**2),
        ("(stack([x, x], 1) - mean(stack([x, x], 1), axis=0)) @ [1, 1]", lambda x: 2 * (x - 4)),
    ],
)
def test_reductions_of_data_keep_their_fitted_values(predictor, expected):
    model = f"""
    data y[row], x[row]
    def standard(v) = (v - mean(v)) / sd(v)
    logged = log1p(y); centre = mean(logged)
    b ~ Normal(0, 1)
    used := {predictor}
    y ~ Normal(b * used, 1)
    """
    for x in np.array([10.0]), np.arange(6.0):
        drawn = predict(model, quick(model, HOUSES, draws=5), {"x": x})["predictions"]
        assert drawn["used"][0, 0].to_numpy() == pytest.approx(expected(x))


def test_group_level_data_is_joined_with_what_was_fitted():
    model = """data y[row], g[row], u[g]; k ~ Normal(0, 1); a[g] ~ Normal(k * u, 1)
    m := a[g] + u[g] - mean(u); y ~ Normal(m, 1)"""
    trace = quick(model, {"y": [1, 2, 3], "g": ["p", "q", "p"], "u": {"p": 1, "q": 3}})
    drawn = predict(model, trace, pd.DataFrame({"g": ["r", "q"], "u": [50, 3]}), seed=1)["predictions"]
    assert (drawn["m"].to_numpy() - drawn["a"].sel(g=["r", "q"]).to_numpy())[0, 0] == pytest.approx([48, 1])
    assert_standard_normal(drawn["a"].sel(g="r") - 50 * trace["posterior"]["k"])
    assert predict(model, trace, {"g": ["q"]})["predictions"]["m"].shape == (2, 200, 1)
    with pytest.raises(filbert.DataError, match="no `u`, and the fit has none for the unseen g 'r'"):
        predict(model, trace, {"g": ["r"]})


def test_sums_by_group_stay_for_known_groups_and_are_taken_anew_for_unseen_ones():
    model = "data y[row], x[row], g[row] in place; b ~ Normal(0, 1); m := sum_by(x, g)[g]; y ~ Normal(b * m, 1)"
    trace = quick(model, {"y": [1, 2, 4], "x": [1, 2, 3], "g": list("aab")}, draws=5)
    drawn = predict(model, trace, {"x": [10, 20, 5], "g": list("acc")})["predictions"]
    assert drawn["m"][0, 0].to_numpy().tolist() == [3, 25, 25]


def test_positions_past_the_fitted_ones_are_unseen():
    model = "data y[row], j[row] in g from 1; a[g] ~ Normal(0, 1); m := a[j]; y ~ Normal(m, 1)"
    trace = quick(model, {"y": [5, -5], "j": [1, 2]})
    drawn = predict(model, trace, {"j": [3, 2]}, seed=1)["predictions"]["m"].to_numpy()
    assert (drawn[..., 1] == trace["posterior"]["a"][..., 1]).all()
    assert_standard_normal(drawn[..., 0])


def test_a_parameter_for_each_row_is_kept_only_for_the_same_rows():
    model, data = GALLERY / "eight_schools.model", {"y": [28, 8, -3], "sigma": [15, 10, 16]}
    trace = quick(model, data, coords={"school": list("ABC")})
    theta = trace["posterior"]["theta"]
    assert predict(model, trace, {"sigma": [15, 10, 16]}, var_names=["theta"])["predictions"][
        "theta"
    ].to_numpy() == pytest.approx(theta)
    assert_standard_normal(predict(model, trace, {"sigma": [1, 2, 3]}, seed=1)["predictions"]["z"])
    labelled = predict(model, trace, {"sigma": {"C": 1, "D": 2}})["predictions"]
    assert labelled["theta"].sel(school="C").to_numpy() == pytest.approx(theta.sel(school="C"))
    assert labelled.attrs["unseen_labels"] == "school: D"


def test_the_columns_of_a_matrix_are_matched_by_label():
    model = "data X[row, k], y[row]; b[k] ~ Normal(0, 1); m := X @ b; y ~ Normal(m, 1)"
    table = pd.DataFrame({"u": [1.0, 0], "v": [0.0, 1]})
    trace = quick(model, {"X": table, "y": [3, -3]}, draws=5)
    drawn = predict(model, trace, {"X": pd.DataFrame({"v": [1.0], "u": [0.0]})})["predictions"]["m"]
    assert (drawn[..., 0] == trace["posterior"]["b"].sel(k="v")).all()
    with pytest.raises(filbert.DataError, match="along `k`"):
        predict(model, trace, {"X": [[1, 2, 3]]})


def test_text_that_the_new_rows_lack_is_no_error():
    model = 'data y[row], sex[row]; b ~ Normal(0, 1); m := b * (sex == "f"); y ~ Normal(m, 1)'
    trace = quick(model, {"y": [1, 2], "sex": ["f", "m"]}, draws=5)
    assert not predict(model, trace, {"sex": ["m"] * 3})["predictions"]["m"].any()


@pytest.mark.parametrize(
    ("prior", "effect", "words"),
    [
        ("ZeroSumNormal(1)", "a[county]", "drawn together"),
        ("Normal(0, 1, ordered=True)", "a[county]", "drawn together"),
        ("Flat()", "a[county]", "improper"),
        ("Normal(0, 1); target += -sum(a ** 2)", "a[county]", "target"),
        ("Normal(0, 1)", "a[county] - mean(a)", "combines"),
        ("Normal(0, 1)", "cumsum(a)[county]", "combines"),
        ("Normal(0, 1)", "a[county] - a[-1]", "combines"),
    ],
)
def test_unseen_labels_are_refused_where_they_would_be_wrong(prior, effect, words):
    model = f"data y[house], county[house]; a[county] ~ {prior}; y ~ Normal({effect}, 1)"
    trace = quick(model, HOUSES, draws=5)
    assert predict(model, trace, {"county": ["c"]})["predictions"]["y"].shape == (2, 5, 1)
    with pytest.raises(filbert.ModelError, match=f"(?s)unseen county 'z'.*{words}"):
        predict(model, trace, {"county": ["z"]})


def test_what_would_be_wrong_or_cannot_be_read_is_refused(houses):
    model = "data y[row], x[row]; m ~ Normal(0, 1); y ~ Normal(m, 1); t = m * x; target += -t ** 2"
    with pytest.raises(filbert.ModelError, match="reads the observed rows through `x`"):
        predict(model, quick(model, HOUSES, draws=5))
    for new, words in ({"x": [1]}, "no `county`"), ({"county": ["a"]}, "no `x`"), ({"z": 1}, "no `x`"):
        with pytest.raises(filbert.DataError, match=words):
            predict(GROUPS, houses, new)
    with pytest.raises(filbert.DataError, match="`x` is missing in row 1"):
        predict(GROUPS, houses, {"county": ["a", "a"], "x": [1, None]})
    with pytest.raises(filbert.TraceError, match="no draws of the parameter `tau`"):
        predict(GROUPS, quick(GROUPS, HOUSES, draws=5, var_names=["beta"]))
    with pytest.raises(filbert.SettingsError, match="Did you mean `level`"):
        predict(GROUPS, houses, var_names=["levl"])


def test_an_argument_that_is_not_valid_on_a_new_row_gives_nan_and_a_warning():
    model = "data y[row], x[row]; s ~ HalfNormal(1); y ~ Normal(0, s * x)"
    with pytest.warns(filbert.SamplingWarning, match="10 draws of `y` are NaN"):
        drawn = predict(model, quick(model, HOUSES, draws=5), {"x": [1, -1]})["predictions"]["y"]
    assert np.isnan(drawn).all(["chain", "draw"]).to_numpy().tolist() == [False, True]


@pytest.mark.parametrize("left", ["y", "log(y)"])
def test_missing_outcomes_are_left_out_of_every_group_alike(left):
    model, data = (
        f"data y[row]; m ~ Normal(0, 1); {left} ~ Normal(m, 1)",
        {"y": pd.Series([1, None, 3, None], list("abcd"))},
    )
    trace = log_likelihood(model, predict(model, quick(model, data, draws=5)))
    groups = [trace[name] for name in ("observed_data", "log_likelihood", "posterior_predictive")]
    for group in *groups, sample_prior(model, data)["prior_predictive"]:
        assert group["row"].to_numpy().tolist() == ["a", "c"]


@pytest.mark.parametrize("name", TRUTH)
def test_a_gallery_model_is_drawn_from_and_read_back_from_its_stored_trace(name):
    model, path = GALLERY / f"{name}.model", GALLERY / f"{name}.csv"
    trace = quick(model, path, draws=20, log_likelihood=True)
    (outcome,) = trace["observed_data"].data_vars
    for stored in to_json(trace), to_netcdf(trace):
        xr.testing.assert_allclose(
            log_likelihood(model, filbert.read_trace(stored))["log_likelihood"][outcome],
            trace["log_likelihood"][outcome],
        )
    observed = trace["observed_data"][outcome]
    for drawn in predict(model, trace)["posterior_predictive"], sample_prior(model, path, draws=20)["prior_predictive"]:
        assert drawn[outcome].dims[2:] == observed.dims
        assert not drawn[outcome].isnull().any()
        assert name != "ordinal" or set(drawn[outcome].to_numpy().flat) == set(observed.to_numpy())
    new = (
        pd.read_csv(path)
        .head(7)
        .drop(columns=[] if name == "garch" else [outcome.removeprefix("log_"), outcome, "running"], errors="ignore")
    )
    if name == "gaussian_process":
        with pytest.raises(filbert.ModelError, match="one outcome along all of `sample`"):
            predict(model, trace, new)
        return
    with warnings.catch_warnings(action="error"):
        predicted = predict(model, trace, new, coords={} if new.columns.size else {"visit": range(7)})
    assert filbert.read_trace(to_netcdf(predicted))["predictions"][outcome].shape == (2, 20, 7)


def test_the_log_density_at_many_points_is_that_at_each(houses, device):
    values = houses["posterior"].dataset[["tau", "alpha", "beta"]].isel(draw=slice(3), county=[2, 0, 1])
    density, gradient = log_densities(GROUPS, HOUSES, values, device=device.info.id)
    assert density.shape == (2, 3)
    one, slopes = filbert.log_density(GROUPS, HOUSES, values.isel(chain=1, draw=2))
    assert density[1, 2] == pytest.approx(one)
    for name, slope in slopes.items():
        assert gradient[name][1, 2] == pytest.approx(slope)
    grid = {"tau": 1, "alpha": [0, 0, 0], "beta": np.arange(4)}
    assert log_densities(GROUPS, HOUSES, grid, unconstrained=True)[1]["alpha"].shape == (4, 3)
    with pytest.raises(filbert.SettingsError, match="numbers of points"):
        log_densities(GROUPS, HOUSES, grid | {"tau": [1, 2]})


@pytest.mark.parametrize("stored", [to_netcdf, to_json])
@pytest.mark.parametrize(
    "statement", ["p[3] ~ Dirichlet(1); y ~ Categorical(p)", "t ~ Normal(0, 9); y ~ OrderedLogistic(t, [-1, 1])"]
)
def test_categories_keep_their_order_though_no_parameter_lies_along_them(statement, stored):
    model, answers = f"data y[row] in level; {statement}", pd.Categorical(["low"] * 50, ["low", "mid", "high"])
    trace = filbert.read_trace(stored(quick(model, {"y": answers})))
    assert (predict(model, trace, seed=1)["posterior_predictive"]["y"] == "low").mean() > 0.9


@pytest.mark.parametrize("centred", ["effect - mean(effect)", "centre(effect)"])
def test_a_mean_with_parameters_in_it_keeps_its_fitted_value_where_the_outcome_reads_it(centred):
    model = f"""
    data y[row], x[row]
    def centre(v) = v - mean(v)
    b ~ Normal(0, 1)
    effect = b * x; level := {centred}; average := mean(effect)
    y ~ Normal(level, 1)
    """
    trace = quick(model, HOUSES)
    drawn, b = (
        predict(model, trace, {"x": [10]}, var_names=["level", "average"])["predictions"],
        trace["posterior"]["b"],
    )
    assert drawn["level"][..., 0].to_numpy() == pytest.approx(6 * b.to_numpy())
    assert drawn["average"].to_numpy() == pytest.approx(10 * b.to_numpy())


def test_a_value_that_is_selected_by_label_is_the_new_one_if_there_is_one():
    model = 'data x[day], y[day]; b ~ Normal(0, 1); gap := x - x["mon"]; y ~ Normal(b * gap, 1)'
    trace = quick(model, pd.DataFrame({"x": [1, 2], "y": [0, 0]}, ["mon", "tue"]))
    for days, expected in (["mon", "wed"], [0, 2]), (["wed", "thu"], [4, 6]), (None, [4, 6]):
        drawn = predict(model, trace, pd.DataFrame({"x": [5, 7]}, days))["predictions"]
        assert drawn["gap"][0, 0].to_numpy().tolist() == expected


def test_new_data_that_cannot_serve_is_refused_with_its_cause(houses):
    with pytest.raises(filbert.DataError, match="not a number"):
        predict(GROUPS, houses, {"county": ["a"], "x": [1], "y": [{}]})
    with pytest.raises(filbert.SettingsError, match="no points"):
        log_densities("m ~ Normal(0, 1)", None, {"m": []})


@pytest.mark.parametrize("form", ["frame", "categorical", "csv", "json"])
@pytest.mark.parametrize(("a", "b", "base"), [("no", "yes", ""), (3, 7, ""), (1, 2, "from 1")])
def test_a_missing_category_drops_out_like_any_outcome(a, b, base, form, tmp_path):
    model = f"data y[row] in kind {base}, x[row]; p[kind] ~ Dirichlet(1 + mean(x)); y ~ Categorical(p)"
    table = pd.DataFrame({"x": 0, "y": pd.Series([None, b, a, None, b, b], dtype=object)})
    table.to_csv(tmp_path / "y.csv", index=False)
    (tmp_path / "y.json").write_text(json.dumps(table.to_dict("list")))
    data = {"frame": table, "categorical": table.astype({"y": "category"})}.get(form, tmp_path / f"y.{form}")
    trace = filbert.read_trace(to_netcdf(quick(model, data)))
    assert_mean(trace["posterior"]["p"][..., 1], 4 / 6)
    assert trace["observed_data"]["y"].to_series().to_dict() == {1: b, 2: a, 4: b, 5: b}
    expected = np.log(trace["posterior"]["p"].to_numpy()[..., [1, 0, 1, 1]])
    assert log_likelihood(model, trace)["log_likelihood"]["y"].to_numpy() == pytest.approx(expected)
    assert predict(model, trace)["posterior_predictive"]["row"].to_numpy().tolist() == [1, 2, 4, 5]
    assert filbert.kfold(model, trace, k=2, progress=False).n_data_points == 4
    for new in table[:2], table[:1]:
        assert set(np.unique(predict(model, trace, new)["predictions"]["y"])) == {a, b}


def test_a_missing_category_is_an_error_where_it_selects():
    model = "data y[row] in kind, z[row]; p[kind] ~ Dirichlet(1); y ~ Categorical(p); z ~ Normal(p[y], 1)"
    for y, words in (["a", None, "b"], "`y` is missing in row 1"), ([None] * 3, "`y` is missing in every row"):
        with pytest.raises(filbert.DataError, match=words):
            quick(model, {"y": y, "z": [1, 2, 3]}, coords={"kind": ["a", "b"]})


def test_statistics_of_a_matrix_keep_their_fitted_values():
    model = """
    data y[row], X[row, f], g[row], U[g, f]
    a[g] ~ Normal(0, 1)
    centred := U - mean(U, axis=0); totals := sum(U, axis=1); gap := X - X[0]
    y ~ Normal(a[g], 1)
    """
    old = {"y": [0, 0], "X": [[1, 2], [3, 4]], "g": ["a", "b"], "U": pd.DataFrame([[0, 2], [2, 4]], ["a", "b"])}
    trace = quick(model, old, draws=5)
    for label in "b", "c":
        new = {"X": [[9, 9]], "g": [label], "U": pd.DataFrame([[10, 10]], [label])}
        drawn = predict(model, trace, new)["predictions"].dataset.isel(chain=0, draw=0).sel(g=["a", label])
        assert drawn["centred"].to_numpy().tolist() == [[-1, -1], [9, 7]]
        assert drawn["totals"].to_numpy().tolist() == [2, 20]
        assert drawn["gap"].to_numpy().tolist() == [[8, 7]]


def test_a_sum_over_groups_for_each_row_follows_the_new_group_values():
    model = """
    data y[row], g[row], W[row, g], u[g]
    a[g] ~ Normal(0, 1); near := sum(W * u, axis=1); y ~ Normal(a[g] + near, 1)
    """
    old = {"y": [0, 0], "g": ["a", "b"], "W": [[1, 1], [0, 1]], "u": [1, 2]}
    trace = quick(model, old, draws=5, coords={"g": ["a", "b"]})
    drawn = predict(model, trace, {"u": pd.Series({"a": 10, "b": 20})})["predictions"]
    assert drawn["near"][0, 0].to_numpy().tolist() == [30, 20]


def test_a_misspelt_column_is_refused_though_the_others_repeat_the_fitted_rows(houses):
    with pytest.raises(filbert.DataError, match="has no `x`"):
        predict(GROUPS, houses, HOUSES.rename(columns={"x": "xx"}))


def test_a_blank_outcome_gives_the_number_of_rows():
    model, blank = "data y[row]; m ~ Normal(0, 1); y ~ Normal(m, 1)", {"y": [np.nan] * 3}
    assert sample_prior(model, blank, draws=5)["prior_predictive"]["y"].shape == (1, 5, 3)
    assert predict(model, quick(model, {"y": [1]}), blank)["predictions"]["y"].shape == (2, 200, 3)
    assert filbert.calibrate(model, blank, simulations=10, draws=50, seed=1, progress=False).attrs["failed_fits"] == 0
    with pytest.raises(filbert.DataError, match="missing in every row"):
        quick(model, blank)


def test_a_mean_of_some_rows_keeps_its_fitted_value():
    model = "data X[row, k], y[row]\nb[k] ~ Normal(0, 1)\nm := (X - mean(X[1:], axis=0)) @ b\ny ~ Normal(m, 1)"
    X, new = np.random.default_rng(0).normal(size=(2, 6, 2))
    trace = filbert.sample(model, {"X": X, "y": np.zeros(6)}, draws=5, seed=1, progress=False)
    predicted = filbert.predict(model, trace, {"X": new})["predictions"]["m"]
    np.testing.assert_allclose(predicted, trace["posterior"]["b"].to_numpy() @ (new - X[1:].mean(axis=0)).T)


def test_a_mean_of_a_block_keeps_its_fitted_value_and_a_sum_along_its_rows_does_not():
    model = """data X[row, k], y[row]
    b ~ Normal(0, 1)
    m := b * sum(X[:, 1:] - mean(X[1:, 1:], axis=0), axis=1) + sum(X[::-1, 1:], axis=1)
    y ~ Normal(m, 1)"""
    X, new = np.random.default_rng(0).normal(size=(2, 6, 3))
    trace = filbert.sample(model, {"X": X, "y": np.zeros(6)}, draws=5, seed=1, progress=False)
    centred, b = (new[:, 1:] - X[1:, 1:].mean(axis=0)).sum(axis=1), trace["posterior"]["b"].to_numpy()[..., None]
    predicted = filbert.predict(model, trace, {"X": new})["predictions"]["m"]
    np.testing.assert_allclose(predicted, b * centred + new[::-1, 1:].sum(axis=1))
