import numpy as np
import pymc as pm
import pytest
from scipy import stats

import filbert

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

X, Y, OPTIONS = np.arange(1.0, 6), np.array([1.0, 2, 2, 5, 4]), {"seed": 1, "draws": 200, "progress": False}


def line(centre=0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", centre) * pm.Data("x", X), observed=Y)
    return model


def test_every_function_takes_a_pymc_model():
    model = line()
    trace, (text, data) = filbert.sample(model, **OPTIONS), filbert.from_pymc(model)
    expected = stats.norm.logpdf(Y, trace["posterior"]["b"].to_numpy()[..., None] * X)
    assert filbert.log_likelihood(model, trace)["log_likelihood"]["y"].to_numpy() == pytest.approx(expected)
    for score in filbert.loo, filbert.kfold:
        assert score(model, trace, progress=False).elpd == score(text, trace, progress=False).elpd
    assert filbert.predict(model, trace, seed=1).equals(filbert.predict(text, trace, seed=1))
    assert filbert.sample_prior(model, seed=1).equals(filbert.sample_prior(text, data, seed=1))
    assert filbert.log_densities(model, None, {"b": [0]})[0] == pytest.approx(stats.norm.logpdf([0, *Y]).sum())
    assert filbert.calibrate(model, simulations=20, **OPTIONS).attrs["passed"]
    results = filbert.batch({"near": model, "far": line(56)}, **OPTIONS)
    assert [round(item.summary.loc["b", "mean"]) for item in results.values()] == [1, 2]


def test_a_pymc_model_is_refused_with_other_data_than_it_was_fitted_to():
    trace = filbert.sample(model := line(), **OPTIONS)
    with pytest.raises(filbert.DataError, match="sample_posterior_predictive"):
        filbert.predict(model, trace, {"x": X + 1})
    pm.set_data({"x": X + 1}, model)
    with pytest.raises(filbert.TraceError, match="`x` differs"):
        filbert.predict(model, trace)
