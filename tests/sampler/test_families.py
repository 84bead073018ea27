"""Each of the six named families against its analytic quantiles and moments, as prior and as likelihood."""

import numpy as np
import pytest
from scipy import stats

from tests.support.statistics import assert_mean, assert_quantiles, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

PRIORS = {
    "Normal(1, 2)": stats.norm(1, 2),
    "Exponential(2)": stats.expon(scale=0.5),
    "StudentT(7, 1, 2)": stats.t(7, 1, 2),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "HalfNormal(2)": stats.halfnorm(scale=2),
    "Weibull(3, 2)": stats.weibull_min(3, scale=2),
}
LIKELIHOODS = {
    "Normal(t, 2)": lambda t: stats.norm(t, 2),
    "Exponential(t)": lambda t: stats.expon(scale=1 / t),
    "StudentT(t, 1, 2)": lambda t: stats.t(t, 1, 2),
    "Cauchy(1, t)": lambda t: stats.cauchy(1, t),
    "HalfNormal(t)": lambda t: stats.halfnorm(scale=t),
    "Weibull(t, 2)": lambda t: stats.weibull_min(t, scale=2),
}


def effort(device, dimension):
    """Many coordinates need few draws, and a software device is slow."""
    if dimension > 1:
        return {"chains": 2, "tune": 200, "draws": 200, "max_tree_depth": 7} if device.info.kind == "software" else {}
    return {"draws": 1500 if device.info.kind == "software" else 10_000}


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize("dimension", [1, 256])
@pytest.mark.parametrize("family", PRIORS)
def test_as_a_prior(device, family, dimension, precision):
    model, truth = f"data n\ndim size = n\nx[size] ~ {family}", PRIORS[family]
    options = {"device": device.info.id, "schedule": device.schedules[0], "tree": "host", "precision": precision}
    trace = sample(model, {"n": dimension}, **options, **effort(device, dimension))
    x = trace["posterior"]["x"].to_numpy()
    assert_quantiles(x, truth.ppf)
    if np.isfinite(truth.var()):
        assert_mean(x, truth.mean(), "the mean")
        assert_mean((x - truth.mean()) ** 2, truth.var(), "the variance")


@pytest.mark.parametrize("precision", ["f32", "mixed", "f64"])
@pytest.mark.parametrize("family", LIKELIHOODS)
def test_as_a_likelihood(device, family, precision):
    y = LIKELIHOODS[family](2.0).rvs(40, random_state=0)
    model = f"data y[row]\nt ~ LogNormal(0.5, 0.5)\ny ~ {family}"
    t = sample(model, {"y": y}, device=device.info.id, precision=precision, **effort(device, 1))["posterior"]["t"]
    grid = np.exp(np.linspace(-4, 4, 8001))  # even in log t, where the prior is normal
    log_weights = stats.norm(0.5, 0.5).logpdf(np.log(grid)) + LIKELIHOODS[family](grid[:, None]).logpdf(y).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(grid, weights=weights)
    assert_mean(t, mean, "the mean")
    assert_mean((t - mean) ** 2, np.average((grid - mean) ** 2, weights=weights), "the variance")
