"""Models with effects by group."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def eight_schools_noncentered(data):
    raw = pm.Normal("theta_trans", 0, 1, shape=int(data["J"]))
    theta = pm.Deterministic("theta", pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * raw)
    pm.Normal("outcome", theta, data["sigma"], observed=data["y"].astype(float))


def _by_county(name, data):
    raw = pm.Normal(f"{name}_raw", 0, 1, shape=int(data["J"]))
    return (pm.Normal(f"mu_{name}", 0, 10) + pm.HalfNormal(f"sigma_{name}", 1) * raw)[data["county_idx"] - 1]


def radon_hierarchical_intercept_noncentered(data):
    beta = pm.Normal("beta", 0, 10, shape=2)
    mean = _by_county("alpha", data) + beta[0] * data["log_uppm"] + beta[1] * data["floor_measure"]
    pm.Normal("outcome", mean, pm.HalfNormal("sigma_y", 1), observed=data["log_radon"])


def radon_variable_intercept_slope_noncentered(data):
    mean = _by_county("alpha", data) + _by_county("beta", data) * data["floor_measure"]
    pm.Normal("outcome", mean, pm.HalfNormal("sigma_y", 1), observed=data["log_radon"])


def rats_model(data):
    alpha, beta = (
        pm.Normal(name, pm.Normal(f"mu_{name}", 0, 100), pm.HalfFlat(f"sigma_{name}"), shape=int(data["N"]))
        for name in ("alpha", "beta")
    )
    rat = data["rat"] - 1
    mean = alpha[rat] + beta[rat] * (data["x"] - data["xbar"])
    pm.Normal("outcome", mean, pm.HalfFlat("sigma_y"), observed=data["y"].astype(float))


def seeds_model(data):
    alpha0, alpha1, alpha2, alpha12 = (pm.Normal(f"alpha{suffix}", 0, 1000) for suffix in (0, 1, 2, 12))
    b = pm.Normal("b", 0, pm.Gamma("tau", 0.001, 0.001) ** -0.5, shape=int(data["I"]))
    logit = alpha0 + alpha1 * data["x1"] + alpha2 * data["x2"] + alpha12 * (data["x1"] * data["x2"]) + b
    pm.Binomial("outcome", data["N"], logit_p=logit, observed=data["n"])


def surgical_model(data):
    # PyMC would start this prior at its mode, 0.001, deep in the funnel.
    variance = pm.InverseGamma("sigmasq", 0.001, 0.001, initval=1.0)
    b = pm.Normal("b", pm.Normal("mu", 0, 1000), pt.sqrt(variance), shape=int(data["N"]))
    pm.Binomial("outcome", data["n"], logit_p=b, observed=data["r"])


def irt_2pl(data):
    items, people = data["y"].shape
    theta = pm.Normal("theta", 0, pm.HalfCauchy("sigma_theta", 2), shape=people)
    a = pm.LogNormal("a", 0, pm.HalfCauchy("sigma_a", 2), shape=items)
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), pm.HalfCauchy("sigma_b", 2), shape=items)
    pm.Bernoulli("outcome", logit_p=a[:, None] * (theta - b[:, None]), observed=data["y"])


def election88_full(data):
    beta, black, female = pm.Normal("beta", 0, 100, shape=5), data["black"], data["female"]
    logit = beta[0] + beta[1] * black + beta[2] * female + beta[3] * data["v_prev_full"] + beta[4] * (female * black)
    for name, column in zip("abcde", ("age", "edu", "age_edu", "state", "region_full"), strict=True):
        effect = pm.Normal(name, 0, pm.Uniform(f"sigma_{name}", 0, 100), shape=int(data[f"n_{column}"]))
        logit += effect[data[column] - 1]
    pm.Bernoulli("outcome", logit_p=logit, observed=data["y"])


def bym2_offset_only(data):
    areas = int(data["N"])
    rho, theta, phi = pm.Beta("rho", 0.5, 0.5), pm.Normal("theta", 0, 1, shape=areas), pm.Flat("phi", shape=areas)
    # `pm.ICAR` has this density, but takes a dense adjacency matrix.
    differences = phi[data["node1"] - 1] - phi[data["node2"] - 1]
    pm.Potential("neighbours", -0.5 * pt.sum(differences**2) - 0.5 * (phi.sum() / (0.001 * areas)) ** 2)
    effect = pt.sqrt(1 - rho) * theta + pt.sqrt(rho / data["scaling_factor"]) * phi
    log_rate = np.log(data["E"]) + pm.Normal("beta0", 0, 1) + pm.HalfNormal("sigma", 1) * effect
    pm.Poisson("outcome", pt.exp(log_rate), observed=data["y"])
