"""Bambi formulas of the kinds that its users write, on a small simulated table."""

import bambi
import numpy as np
import pandas as pd
from scipy.special import expit


def table():
    r, rows = np.random.default_rng(2), 120
    x, z, g, h = r.normal(3, 1, rows), r.normal(size=rows), r.integers(8, size=rows), r.integers(3, size=rows)
    eta = 0.6 * (x - 3) + r.normal(0, 0.7, 8)[g] + r.normal(0, 0.5, 8)[g] * z
    y = eta + r.normal(size=rows)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": [f"site {at}" for at in g],
            "h": np.array(["low", "mid", "top"])[h],
            "y": y,
            "yes": (y > 0).astype(int),
            "count": r.poisson(np.exp(0.5 + eta / 2)),
            "n": 12,
            "hits": r.binomial(12, expit(eta)),
            "share": expit(y / 2),
            "time": r.gamma(3, np.exp(eta / 3)),
            "ended": np.where(r.random(rows) < 0.3, "right", "none"),
            "grade": pd.Categorical.from_codes(np.digitize(y, [-1, 0, 1]), list("abcd"), ordered=True),
            "kind": np.array(["cat", "dog", "eel"])[np.digitize(eta + r.logistic(size=rows), [-0.7, 0.7])],
        }
    )


# Each has its formulas, and options for `bambi.Model`.
FORMULAS = {
    "linear": (["y ~ x * h + I(z ** 2)"], {}),
    "multilevel": (["y ~ x + (z | g)"], {}),
    "centred": (["y ~ x + (0 + h | g)"], {"noncentered": False}),
    "logistic": (["yes ~ scale(x) + (1 | g)"], {"family": "bernoulli"}),
    "binomial": (["p(hits, n) ~ x + z"], {"family": "binomial", "link": "probit"}),
    "offset": (["count ~ x + offset(log(time))"], {"family": "negativebinomial"}),
    "inflated": (["count ~ x", "psi ~ z"], {"family": "zero_inflated_poisson"}),
    "beta": (["share ~ x + I(z ** 2)"], {"family": "beta"}),
    "distributional": (["y ~ x", "sigma ~ z"], {"family": "t"}),
    "survival": (["censored(time, ended) ~ x"], {"family": "weibull", "link": "log"}),
    "ordinal": (["grade ~ 0 + z + scale(x)"], {"family": "cumulative"}),
    "categorical": (["kind ~ x + (1 | g)"], {"family": "categorical"}),
}


def build(name):
    formulas, options = FORMULAS[name]
    built = bambi.Model(bambi.Formula(*formulas), table(), **options)
    built.build()
    return built
