import subprocess
import sys
from datetime import date

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan import until
from scipy import special, stats

import filbert
from filbert.interop import Translated, arithmetic, distributions, from_pymc, imported
from filbert.models.data.pins import checksum
from tests.support import bambi_models, pymc_models
from tests.support.statistics import sample

SHORT = {"chains": 2, "draws": 50, "tune": 100}
pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning", "ignore::pymc.ImputationWarning")


@pytest.fixture(autouse=True)
def _no_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.mark.parametrize("name", pymc_models.MODELS)
def test_a_pymc_model_imports(name):
    original = pymc_models.build(name)
    model, data = from_pymc(original)
    stored = {*model.parameters, *(key for key, item in model.definitions.items() if item.stored)}
    assert stored >= {item.name for item in (*original.free_RVs, *original.deterministics)}
    assert data.keys() >= {item.name for item in (*original.observed_RVs, *original.data_vars)}


@pytest.mark.parametrize("name", bambi_models.FORMULAS)
def test_a_bambi_model_imports(name):
    original = bambi_models.build(name)
    assert original.response_term.name in from_pymc(original)[1]


def test_the_text_reads_as_if_written_by_hand():
    model, data = from_pymc(pymc_models.build("radon"))
    assert model.source.splitlines() == [
        "dim house = 150",
        "data county[county], uranium[county], y[house], county_of[house] in county from 0, floor[house]",
        f'pinned county = 35, county_of = "{checksum(data["county_of"])}"',
        "",
        "g[2] ~ Normal(0, 2)",
        "z[county] ~ Normal(0, 1)",
        "spread ~ Exponential(1)",
        "a := g[0] + g[1] * (uranium - mean(uranium)) + z * spread",
        "b ~ Normal(0, 1)",
        "sigma ~ Exponential(1)",
        "y ~ Normal(a[county_of] + b * floor, sigma)",
    ]
    assert data["county"][2] == "county 2"


def test_pymcs_functions_take_the_trace():
    original = pymc_models.build("radon")
    trace = sample(original, log_likelihood=True, **SHORT)
    ours, posterior = trace["log_likelihood"]["y"].values, trace["posterior"]
    del trace["log_likelihood"]
    assert posterior["a"].dims == ("chain", "draw", "county")
    assert posterior["g"].dims == ("chain", "draw", "g_dim_0")
    with original:
        pm.compute_log_likelihood(trace, progressbar=False)
        drawn = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)["posterior_predictive"]["y"]
    np.testing.assert_allclose(trace["log_likelihood"]["y"], ours, rtol=1e-9)
    data = trace["constant_data"]
    means = posterior["a"].isel(county=data["county_of"]) + posterior["b"] * data["floor"]
    assert stats.kstest(((drawn - means) / posterior["sigma"]).values.ravel(), "norm").pvalue > 1e-6


@pytest.mark.parametrize("name", ["multilevel", "centred", "categorical"])
def test_bambi_predicts_what_the_model_fitted(name):
    original = bambi_models.build(name)
    trace = sample(original, log_likelihood=True, **SHORT)
    assert "__obs__" not in trace["posterior"].dims
    original.predict(trace, kind="response", random_seed=1)
    posterior, (outcome,) = trace["posterior"], trace["observed_data"].data_vars.values()
    if name == "categorical":
        expected = np.log(posterior["p"].values[..., np.arange(outcome.size), outcome.values])
    else:
        expected = stats.norm.logpdf(outcome, posterior["mu"], posterior["sigma"].values[..., None])
    np.testing.assert_allclose(trace["log_likelihood"][outcome.name], expected, rtol=1e-8)
    assert trace["posterior_predictive"][outcome.name].shape == (2, 50, 120)


def test_the_trace_has_pymcs_names_and_coordinates():
    coords = {
        "day": pd.date_range("2024-01-01", periods=3),
        "dose (mg)": [0.5, 1.0, 2.5],
        "odd": ['say "a"', "{b}", "c\nd"],
        "id": np.arange(40)[::-1],
        "in": ["7", "08", "9"],
    }
    with pm.Model(name="inner", coords=coords) as original:
        x = [pm.Normal(f"{name} effect", dims=name) for name in coords]
        pm.Deterministic("bare", x[0] + x[1] + x[2][1] + x[3][0] + x[1][2] + x[4][1])
        pm.Deterministic("data", x[0][:, None] * pm.Data("unit", 2.0), dims=("dose (mg)", None))
        pm.Data("unused", [1, 2, 3], dims="odd")
    trace = sample(original, **SHORT)
    for name, labels in coords.items():
        assert list(trace["posterior"][f"inner::{name} effect"][name].values) == list(labels)
    assert trace["posterior"]["inner::bare"].dims[2:] == ("inner::bare_dim_0",)
    assert trace["posterior"]["inner::data"].dims[2:] == ("dose (mg)", "inner::data_dim_1")
    assert trace["constant_data"]["inner::unused"].sel(odd="{b}") == 2


def test_chains_start_at_pymcs_initial_values():
    with pm.Model() as original:
        pm.Mixture("x", [0.5, 0.5], pm.Normal.dist([0, 60], 1), initval=60)
    assert sample(original, **SHORT)["posterior"]["x"].min() > 50


def test_data_is_read_when_the_model_is_imported():
    with pm.Model() as original:
        pm.Normal("y", pm.Normal("mu") * pm.Data("x", [1.0, 2.0]), observed=pm.Data("seen", [0.0, 1.0]))
        first = from_pymc(original)[1]
        pm.set_data({"x": [3.0, 4.0, 5.0], "seen": [1.0, 1.0, 2.0]})
    assert (list(first["x"]), list(from_pymc(original)[1]["y"])) == ([1, 2], [1, 1, 2])


def test_forms_that_pytensor_would_stabilise_stay_stable():
    with pm.Model() as original:
        x = pm.Flat("x", shape=2)
        pm.Potential("far", pt.log(1 - 1 / (1 + pt.exp(-x[0]))) + pt.log(pt.exp(x).sum()) + pt.log(1 + pt.exp(x[1])))
        pm.Bernoulli("y", pm.math.invlogit(x[1]), observed=0)
    value, gradient = filbert.log_density(*from_pymc(original), {"x": [800, 801]})
    assert value == pytest.approx(-800 + special.logsumexp([800, 801]))
    assert np.isfinite(gradient["x"]).all()


def test_predictors_of_any_scale_can_be_checked():
    x = np.linspace(-3e4, 5e4, 30)
    with pm.Model() as original:
        eta = pm.Normal("b") * x
        pm.OrderedLogistic("grade", eta, pm.Normal("cuts", [-1, 1]), observed=np.arange(30) % 3)
        pm.Poisson("count", pt.exp(eta), observed=np.arange(30))
    assert "OrderedLogistic" in from_pymc(original)[0].source


def test_a_model_whose_initial_point_is_invalid_can_be_checked():
    with pm.Model() as original:
        pm.Normal("y", 0, pm.Normal("a") - abs(pm.Normal("b")) - 0.5, observed=1.0)
    assert list(from_pymc(original)[0].parameters) == ["a", "b"]


def test_bounds_may_be_infinite_in_some_rows():
    with pm.Model() as original:
        pm.TruncatedNormal("y", pm.Normal("mu"), lower=0, upper=[2, np.inf], observed=[1, 3])
    expected = stats.truncnorm.logpdf([1, 3], 0, [2, np.inf]).sum() + stats.norm.logpdf(0)
    assert filbert.log_density(*from_pymc(original), {"mu": 0})[0] == pytest.approx(expected)


def test_a_long_loop_imports():
    with pm.Model() as original:
        level, rate = 0.0, pm.Beta("rate", 2, 2)
        for step in range(120):
            level = rate * level + np.sin(step)
        pm.Normal("y", level, observed=1.0)
    assert list(from_pymc(original)[0].parameters) == ["rate"]


@pytest.mark.parametrize(
    ("table", "key", "wrong", "message"),
    [
        (distributions.SAME, "weibull", ("Weibull", "scale shape"), "the log density of `y` is"),
        (arithmetic.FUNCTIONS, "Tanh", "arctan", "`shown` is"),
    ],
)
def test_a_wrong_translation_is_refused(monkeypatch, table, key, wrong, message):
    with pm.Model() as original:
        pm.Deterministic("shown", pt.tanh(shape := pm.HalfNormal("shape")))
        pm.Weibull("y", shape, 2, observed=[1.0, 3.0])
    monkeypatch.setitem(table, key, wrong)
    with pytest.raises(filbert.ModelError, match=f"differs from PyMC's model: {message}"):
        from_pymc(original)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("pm.Potential('q', pytensor.gradient.zero_grad(x))", "differs from PyMC's model: the gradient in `x`"),
        ("pm.Poisson('k', 3)", "`k` cannot be imported, because it uses a discrete parameter"),
        ("pm.Poisson('k', 3, observed=[1, np.nan])", "`k_unobserved` .* discrete parameter"),
        ("pm.Deterministic('d', pt.sort(x))", "`d` cannot be imported, because it uses the operation `Sort"),
        ("pm.Normal('y', pt.psi(x), observed=[1, 2])", "`y` cannot be imported, because it uses the operation `psi`"),
        ("pm.Potential('q', x[x > 0])", "`q` .* an index that depends on a parameter"),
        ("pm.Interpolated('z', np.arange(3.0), np.ones(3))", "`z` .* the operation `SplineWrapper"),
        ("pm.Normal('y', x[0], observed=pm.Minibatch(np.ones(9), batch_size=3), total_size=9)", "`y` .* Minibatch"),
        ("pm.Deterministic('d', pymc_models.scan(lambda a: (a / 2, until(a < 1)), None, x[0], n_steps=9))", "until"),
        ("pm.Censored('z', pm.Normal.dist(x), lower=0, upper=None)", "`z` .* a point mass"),
        ("pm.Censored('z', pm.Normal.dist(x), lower=0, upper=None, observed=[1, np.nan])", "`z_unobs.* a point mass"),
        ("pm.HurdleGamma('z', 0.5, 2, 2)", "`z` .* a point mass"),
        ("pm.Mixture('z', [0.5, 0.5], [pm.Normal.dist(), pm.Censored.dist(pm.Normal.dist(), 0, 1)])", "a point mass"),
        ("pm.Normal('True')", "`True` .* Rename it"),
        ("pm.modelcontext(None).add_coord('a`', [1, 2]), pm.Normal('z', dims='a`')", "`z` .* 'a`'.* Rename it"),
        ("pm.Normal('label')", "`label` .* Rename it"),
        ("pm.HalfNormal('y', x[0] ** 2, observed=-1)", "`y` .* outcome of HalfNormal must be zero or more"),
        ("pm.Potential('q', pt.log(-(x**2)))", "not finite near its initial point"),
    ],
)
def test_what_cannot_be_imported_is_named(statement, message):
    with pm.Model() as original:
        eval(statement, globals() | {"x": pm.Normal("x", shape=2), "until": until})
    with pytest.raises(filbert.FilbertError, match=message):
        from_pymc(original)


def test_only_pymc_and_bambi_models_are_imported():
    with pytest.raises(filbert.ModelError, match="not str"):
        from_pymc("x ~ Normal(0, 1)")
    with pytest.raises(filbert.DataError, match="its own data"):
        imported(pymc_models.build("schools"), {"y": [1]})
    assert imported(Translated("text", {"y": 1}), None) == ("text", {"y": 1})
    code = "import sys, filbert.interop as i; i.imported('', 1); print({'pymc', 'filbert.models'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(
    ("expression", "truth"),
    [
        (lambda x: (x > -9) + (x < 0), lambda x: 1),
        (lambda x: pt.dot(pt.stack([x > -9, x < 0]), np.ones(2, bool)), lambda x: 1),
        (pt.gammaln, special.gammaln),
        (pt.gamma, special.gamma),
        (lambda x: pt.iv(np.arange(4), x), lambda x: special.iv(np.arange(4), x).sum()),
    ],
)
def test_values_far_from_the_checked_points_are_pymcs(expression, truth):
    with pm.Model() as original:
        pm.Potential("q", 1.0 * expression(pm.Flat("x", initval=3)))
    model, data = from_pymc(original)
    for x in -2.3, -1.5, 2.0:
        value, gradient = filbert.log_density(model, data, {"x": x})
        assert value == pytest.approx(truth(x))
        assert gradient["x"] == pytest.approx((truth(x + 1e-6) - truth(x - 1e-6)) / 2e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "arguments", "outside"),
    [(pm.VonMises, {"mu": 0, "kappa": 2}, [0, 2 * np.pi]), (pm.TruncatedNormal, {"lower": [-9, -1]}, [-3, -2])],
)
def test_ordered_values_keep_their_support(family, arguments, outside):
    with pm.Model() as original:
        family("x", **arguments, shape=2, default_transform=pm.distributions.transforms.ordered, initval=[0, 0.5])
    model, data = from_pymc(original)
    assert filbert.log_density(model, data, {"x": outside})[0] == -np.inf


@pytest.mark.parametrize(
    ("labels", "stored"),
    [([True, False], [1, 0]), ([date(2024, 1, 3), date(2024, 1, 1)], ["2024-01-03", "2024-01-01"])],
)
def test_truths_and_dates_are_labels(labels, stored):
    with pm.Model(coords={"k": labels}) as original:
        pm.Normal("y", pm.Normal("a", [9, 0], 0.1, dims="k")[0], observed=[9.0, 9.0])
    model, data = from_pymc(original)
    trace = filbert.predict(model, sample(model, data, **SHORT), data, seed=1)
    assert list(trace["posterior"]["k"].values) == stored
    assert trace["predictions"]["y"].mean() > 8


def test_bambis_linear_predictors_are_not_stored_under_an_alias():
    original = bambi.Model(bambi.Formula("y ~ x", "sigma ~ z"), bambi_models.table())
    original.set_alias({"mu": {"mu": "centre"}, "sigma": {"sigma": "spread"}})
    definitions = from_pymc(original)[0].definitions
    assert not definitions["centre"].stored
    assert not definitions["spread"].stored
