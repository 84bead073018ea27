"""Gaussian processes: marginalised, latent, and by basis functions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def _covariance(x, diagonal):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    return alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + diagonal * np.eye(len(x))


def gp_regr(data):
    covariance = _covariance(data["x"], pm.HalfNormal("sigma", 1))
    pm.MvNormal("outcome", np.zeros(len(data["x"])), cov=covariance, observed=data["y"])


def gp_pois_regr(data):
    factor = pt.linalg.cholesky(_covariance(data["x"], 1e-10))
    f = pm.Deterministic("f", factor @ pm.Normal("f_tilde", 0, 1, shape=len(data["x"])))
    pm.Poisson("outcome", pt.exp(f), observed=data["k"])


def _basis_expansion(data, suffix):
    frequencies = data[f"slambda_{suffix}"][:, 0]
    scale = pm.HalfStudentT(f"sdgp_{suffix}", nu=3, sigma=36)
    length = pm.InverseGamma(f"lscale_{suffix}", 1.124909, 0.0177)
    weights = scale * (2 * np.pi) ** 0.25 * pt.sqrt(length) * pt.exp(-((length * frequencies) ** 2) / 4)
    return pt.dot(data[f"Xgp_{suffix}"], weights * pm.Normal(f"zgp_{suffix}", 0, 1, shape=len(frequencies)))


def accel_gp(data):
    mean = pm.StudentT("Intercept", nu=3, mu=-13, sigma=36) + _basis_expansion(data, "1")
    log_scale = pm.StudentT("Intercept_sigma", nu=3, mu=0, sigma=10) + _basis_expansion(data, "sigma_1")
    pm.Normal("outcome", mean, pt.exp(log_scale), observed=data["Y"])
