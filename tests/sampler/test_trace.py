import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import filbert
from filbert.core.trace_io import write_trace
from tests.support.statistics import assert_mean, sample
from tests.support.traces import to_json, to_netcdf

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MODEL = """
data earn[house], basement[house], county[house], scale
mu ~ Normal(0, scale)
alpha[county] ~ Normal(mu, 1)
L[county, county] ~ Normal(0, 1)
draw[2] ~ Normal(0, 1)
shift := alpha - mu
log(earn) ~ Normal(alpha[county] + draw[0] * basement, 1)
"""
DATA = pd.DataFrame(
    {"earn": [1.0, 2, 3, 4], "basement": [True, False, True, True], "county": ["Öst", "=b", "Öst", "c"], "scale": 2},
    index=[7, 5, 9, 11],
)


@pytest.fixture(scope="module")
def trace():
    return sample(MODEL, DATA, log_likelihood=True)


def test_groups_names_and_coordinates(trace):
    assert set(trace.children) == {"posterior", "sample_stats", "observed_data", "constant_data", "log_likelihood"}
    posterior = trace["posterior"]
    assert {name: variable.dims[2:] for name, variable in posterior.data_vars.items()} == {
        "mu": (),
        "alpha": ("county",),
        "L": ("county", "county_2"),
        "draw_": ("draw_dim_0",),
        "shift": ("county",),
    }
    assert posterior["county"].to_numpy().tolist() == posterior["county_2"].to_numpy().tolist() == ["=b", "c", "Öst"]
    np.testing.assert_allclose(posterior["shift"], posterior["alpha"] - posterior["mu"])
    assert set(trace["sample_stats"].data_vars) == {
        "diverging",
        "energy",
        "reached_max_treedepth",
        "lp",
        "acceptance_rate",
        "step_size",
        "tree_depth",
        "n_steps",
    }
    assert trace["sample_stats"]["diverging"].dtype == bool
    assert trace["constant_data"]["county_label"].to_numpy().tolist() == DATA["county"].tolist()
    assert trace["observed_data"]["log_earn"].to_series().equals(np.log(DATA["earn"]))
    assert all(type(value) in (str, int, float) for value in trace.attrs.values())
    assert {
        "seed": 1,
        "device": "cpu",
        "precision": "f64",
        "inference_library_version": filbert.__version__,
    }.items() <= trace.attrs.items()


def test_the_log_likelihood_is_pointwise(trace):
    posterior = trace["posterior"]
    mean = (
        posterior["alpha"].sel(county=DATA["county"].tolist()).to_numpy()
        + posterior["draw_"].to_numpy()[..., :1] * DATA["basement"].to_numpy()
    )
    np.testing.assert_allclose(
        trace["log_likelihood"]["log_earn"], stats.norm.logpdf(np.log(DATA["earn"]), mean), 1e-12
    )


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_takes_the_trace_as_it_is(trace):
    table = filbert.summary(trace)
    assert len(table) == 18
    pd.testing.assert_frame_equal(table, az.summary(trace, round_to="none"), check_frame_type=False)
    assert az.loo(trace).n_data_points == 4
    assert az.diagnose(trace, show_diagnostics=False) is False


@pytest.mark.parametrize("name", ["label", "variable", "summary", "sample", "chain"])
def test_a_dimension_may_have_a_name_that_arviz_uses(name):
    model = f"data {name}[row], {name}_label[row], one in {name}\n"
    model += f"a[{name}] ~ Normal(0, 1)\n{name}_label ~ Normal(a[one], 1)"
    trace = sample(model, {name: ["p", "q"], f"{name}_label": [1, 2], "one": "q"}, draws=50)
    assert list(filbert.summary(trace, "a").index) == ["a[p]", "a[q]"]
    assert trace["constant_data"][f"{name}_label_"].to_numpy().tolist() == ["p", "q"]


@pytest.mark.parametrize("rows", [10, 1_000_000])
def test_the_trace_keeps_the_data_as_it_was(rows):
    X = np.random.default_rng(0).normal(size=(rows, 8))
    model, before = "data X[row, k], y[row]\nb[k] ~ Normal(0, 1)\ny ~ Normal(X @ b, 1)", X.copy()
    trace = sample(model, {"X": X, "y": X[:, 0]}, draws=10)
    X *= 2
    np.testing.assert_array_equal(trace["constant_data"]["X"], before)
    np.testing.assert_array_equal(trace["observed_data"]["y"], before[:, 0])


def test_var_names_chooses_what_is_stored():
    assert list(sample(MODEL, DATA, var_names=["shift"], draws=5)["posterior"].data_vars) == ["shift"]
    with pytest.raises(filbert.SettingsError, match="Did you mean `alpha`"):
        sample(MODEL, DATA, var_names=["alfa"])


def test_every_form_reads_back_whole(tmp_path):
    model = "data day[row]\nx[day] ~ Normal(0, 1)\nodd := [log(-1 - x ** 2), exp(1e3 + x), -exp(1e3 + x)]"
    trace = sample(model, {"day": pd.to_datetime(["2024-01-31", "2023-12-01"])}, draws=5)
    for name in "trace.nc", "trace.json":
        write_trace(trace, tmp_path / name)
    parsed = json.loads(to_json(trace), parse_constant=pytest.fail)
    assert [row[0] for row in parsed["posterior"]["data_vars"]["odd"]["data"][0][0]] == ["NaN", "Infinity", "-Infinity"]
    for source in tmp_path / "trace.nc", str(tmp_path / "trace.json"), to_netcdf(trace), to_json(trace), parsed:
        again = filbert.read_trace(source)
        xr.testing.assert_identical(again, trace)
        assert again["sample_stats"]["diverging"].dtype == bool
    assert sorted(path.name for path in tmp_path.iterdir()) == ["trace.json", "trace.nc"]


def test_labels_survive_both_formats(trace):
    for source in to_netcdf(trace), to_json(trace):
        xr.testing.assert_identical(filbert.read_trace(source), trace)
    assert xr.Dataset.from_dict(json.loads(to_json(trace))["posterior"]).equals(trace["posterior"].to_dataset())


@pytest.mark.parametrize("source", [b"", b"[1]", b"\x89HDF\r\n", {"posterior": 3}, "absent.nc"])
def test_what_is_no_trace_is_refused(source):
    with pytest.raises(filbert.TraceError):
        filbert.read_trace(source)


def test_the_diagnosis_names_each_problem(trace):
    assert filbert.diagnose(trace) == []
    with pytest.warns(filbert.SamplingWarning, match="diverged"):
        funnel = sample("s ~ Normal(0, 3)\nx[9] ~ Normal(0, exp(s / 2))\ntarget += where(s < -1, -inf, 0)", draws=200)
    assert "diverged" in filbert.diagnose(funnel)[0]
    with pytest.warns(filbert.SamplingWarning, match="depth limit"):
        ridge = sample("a ~ Normal(0, 1)\nb ~ Normal(a * a, 0.01)", max_tree_depth=3)
    findings = " ".join(filbert.diagnose(ridge))
    for words in "depth limit", "R-hat is above 1.01 for", "effective sample size is below 400 for":
        assert words in findings
    assert "one chain" in filbert.diagnose(sample("x ~ Normal(0, 1)", chains=1))[-1]


def test_a_missing_outcome_drops_out_and_the_rest_keep_their_rows(device):
    model, data = (
        "data y[row]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)",
        pd.DataFrame({"y": [1, None, 3]}, index=list("abc")),
    )
    with pytest.warns(filbert.SamplingWarning, match="`y` is missing in 1 places"):
        trace = sample(model, data, log_likelihood=True, device=device.info.id)
    assert_mean(trace["posterior"]["mu"], 4 / 3)
    assert_mean((trace["posterior"]["mu"] - 4 / 3) ** 2, 1 / 3)
    assert trace["observed_data"]["y"].to_series().to_dict() == {"a": 1, "c": 3}
    assert trace["log_likelihood"]["row"].to_numpy().tolist() == ["a", "c"]
    assert az.loo(trace).n_data_points == 2
    assert "left out: 1 in all" in filbert.diagnose(trace)[0]


def test_outcomes_may_miss_different_rows_and_have_any_name():
    model = "data `price/kg`[row], n[row]\nmu ~ Normal(0, 1)\nlog(`price/kg`) ~ Normal(mu, 1)\nn ~ Poisson(exp(mu))"
    trace = filbert.read_trace(to_netcdf(sample(model, {"price/kg": [None, 1, 1], "n": [4, 5, np.nan]}, draws=10)))
    observed = {name: item.to_series().to_dict() for name, item in trace["observed_data"].data_vars.items()}
    assert observed == {"log_price_kg": {1: 0, 2: 0}, "n": {0: 4, 1: 5}}
    for left in "n - mean(n)", "n[1:]":
        with pytest.raises(filbert.DataError, match="`n` is missing in row 2"):
            sample(f"data n[row]\nmu ~ Normal(0, 1)\n{left} ~ Normal(mu, 1)", {"n": [4, 5, np.nan]})
