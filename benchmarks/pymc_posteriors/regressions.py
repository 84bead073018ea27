"""Models of independent rows with no groups: linear and logistic regressions, and one mixture."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def _linear(outcome, *predictors, cauchy_scale=None):
    """Flat coefficients, of which the first is the intercept. `sigma` is flat too, unless it is given a scale."""
    X = np.column_stack([np.ones(len(outcome)), *predictors])
    beta = pm.Flat("beta", shape=X.shape[1])
    sigma = pm.HalfCauchy("sigma", cauchy_scale) if cauchy_scale else pm.HalfFlat("sigma")
    pm.Normal("outcome", pt.dot(X, beta), sigma, observed=outcome.astype(float))


def earn_height(data):
    _linear(data["earn"], data["height"])


def logearn_height(data):
    _linear(np.log(data["earn"]), data["height"])


def logearn_interaction(data):
    _linear(np.log(data["earn"]), data["height"], data["male"], data["height"] * data["male"])


def logearn_logheight_male(data):
    _linear(np.log(data["earn"]), np.log(data["height"]), data["male"])


def kidscore_interaction(data):
    _linear(data["kid_score"], data["mom_hs"], data["mom_iq"], data["mom_hs"] * data["mom_iq"], cauchy_scale=2.5)


def kidscore_momhs(data):
    _linear(data["kid_score"], data["mom_hs"], cauchy_scale=2.5)


def kidscore_momiq(data):
    _linear(data["kid_score"], data["mom_iq"], cauchy_scale=2.5)


def kidscore_interaction_z(data):
    school, iq = ((data[name] - data[name].mean()) / (2 * data[name].std(ddof=1)) for name in ("mom_hs", "mom_iq"))
    _linear(data["kid_score"], school, iq, school * iq)


def kidscore_mom_work(data):
    _linear(data["kid_score"], *(data["mom_work"] == level for level in (2, 3, 4)))


BUSH_SIZES = "diam1", "diam2", "canopy_height", "total_height", "density"


def mesquite(data):
    _linear(data["weight"], *(data[name] for name in BUSH_SIZES), data["group"])


def logmesquite(data):
    _linear(np.log(data["weight"]), *(np.log(data[name]) for name in BUSH_SIZES), data["group"])


def logmesquite_logvolume(data):
    _linear(np.log(data["weight"]), np.log(data["diam1"] * data["diam2"] * data["canopy_height"]))


def nes(data):
    ages = (data["age_discrete"] == level for level in (2, 3, 4))
    _linear(data["partyid7"], data["real_ideo"], data["race_adj"], *ages, data["educ1"], data["gender"], data["income"])


def kilpisjarvi(data):
    alpha = pm.Normal("alpha", data["pmualpha"], data["psalpha"])
    beta = pm.Normal("beta", data["pmubeta"], data["psbeta"])
    pm.Normal("outcome", alpha + beta * data["x"], pm.HalfFlat("sigma"), observed=data["y"])


def blr(data):
    beta = pm.Normal("beta", 0, 10, shape=int(data["D"]))
    pm.Normal("outcome", pt.dot(data["X"], beta), pm.HalfNormal("sigma", 10), observed=data["y"])


def diamonds(data):
    centred = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + pt.dot(centred, pm.Normal("b", 0, 1, shape=24))
    pm.Normal("outcome", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=data["Y"])


def prophet(data):
    hinges = np.maximum(0, data["t"][:, None] - data["t_change"])
    delta = pm.Laplace("delta", 0, data["tau"], shape=int(data["S"]))
    trend = pm.Normal("m", 0, 5) + pm.Normal("k", 0, 5) * data["t"] + pt.dot(hinges, delta)
    seasons = pt.dot(data["X"], pm.Normal("beta", 0, data["sigmas"]))
    pm.Normal("outcome", trend + seasons, pm.HalfNormal("sigma_obs", 0.5), observed=data["y"])


def _logistic(outcome, *predictors):
    logit = pm.Flat("alpha") + pt.dot(np.column_stack(predictors), pm.Flat("beta", shape=len(predictors)))
    pm.Bernoulli("outcome", logit_p=logit, observed=outcome)


def nes_logit_model(data):
    _logistic(data["vote"], data["income"].astype(float))


def wells_interaction_c_model(data):
    distance, arsenic = (data["dist"] - data["dist"].mean()) / 100, data["arsenic"] - data["arsenic"].mean()
    _logistic(data["switched"], distance, arsenic, distance * arsenic)


def dogs(data):
    y = data["y"]
    ones = y.cumsum(axis=1) - y
    zeros = np.arange(y.shape[1]) - ones
    beta = pm.Normal("beta", 0, 100, shape=3)
    pm.Bernoulli("outcome", logit_p=beta[0] + beta[1] * zeros + beta[2] * ones, observed=y)


def logistic_regression_rhs(data):
    size, half_df = int(data["d"]), data["slab_df"] / 2
    tau = pm.HalfStudentT("tau", nu=data["nu_global"], sigma=2 * data["scale_global"])
    scale = tau * pm.HalfStudentT("lambda", nu=data["nu_local"], sigma=1, shape=size)
    slab = data["slab_scale"] * pt.sqrt(pm.InverseGamma("caux", half_df, half_df))
    beta = pm.Normal("z", 0, 1, shape=size) * scale * slab / pt.sqrt(slab**2 + scale**2)
    logit = pm.Normal("beta0", 0, data["scale_icept"]) + pt.dot(data["x"], beta)
    pm.Bernoulli("outcome", logit_p=logit, observed=data["y"])


def low_dim_gauss_mix(data):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1.0, 1.0])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("outcome", w=pt.stack([theta, 1 - theta]), mu=mu, sigma=sigma, observed=data["y"])
