"""The workloads: each one's data, its model in Filbert's language, and the same model for the peers.

A peer's model is written once, against the few calls that `peers.py` maps to PyMC and to NumPyro.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import posteriordb


@dataclass(frozen=True)
class Workload:
    model: str
    data: Callable[[], dict]
    peer_model: Callable
    chains: int = 4
    is_batch: bool = False  # each array of its data has a first axis for the data sets


def eight_schools(m, data):
    theta = m.draw("mu", "Normal", 0, 5) + m.draw("tau", "HalfCauchy", 5) * m.draw("z", "Normal", 0, 1, size=8)
    m.observe("Normal", data["y"], theta, data["sigma"])


def diamonds(m, data):
    mean = m.draw("Intercept", "StudentT", 3, 8, 10) + m.dot(data["Z"], m.draw("b", "Normal", 0, 1, size=24))
    m.observe("Normal", data["Y"], mean, m.draw("sigma", "HalfStudentT", 3, 10))


def radon(m, data):
    raw = m.draw("alpha_raw", "Normal", 0, 1, size=int(data["J"]))
    alpha = m.draw("mu_alpha", "Normal", 0, 10) + m.draw("sigma_alpha", "HalfNormal", 1) * raw
    beta = m.draw("beta", "Normal", 0, 10, size=2)
    mean = alpha[data["county_idx"] - 1] + beta[0] * data["log_uppm"] + beta[1] * data["floor_measure"]
    m.observe("Normal", data["log_radon"], mean, m.draw("sigma_y", "HalfNormal", 1))


def irt(m, data):
    items, people = data["y"].shape
    theta = m.draw("theta", "Normal", 0, m.draw("sigma_theta", "HalfCauchy", 2), size=people)
    a = m.draw("a", "LogNormal", 0, m.draw("sigma_a", "HalfCauchy", 2), size=items)
    b = m.draw("b", "Normal", m.draw("mu_b", "Normal", 0, 5), m.draw("sigma_b", "HalfCauchy", 2), size=items)
    m.observe("BernoulliLogit", data["y"], a[:, None] * (theta - b[:, None]))


def election88(m, data):
    beta, black, female = m.draw("beta", "Normal", 0, 100, size=5), data["black"], data["female"]
    logit = beta[0] + beta[1] * black + beta[2] * female + beta[3] * data["v_prev_full"] + beta[4] * (female * black)
    for name, column in zip("abcde", ("age", "edu", "age_edu", "state", "region_full"), strict=True):
        effect = m.draw(name, "Normal", 0, m.draw(f"sigma_{name}", "Uniform", 0, 100), size=int(data[f"n_{column}"]))
        logit += effect[data[column] - 1]
    m.observe("BernoulliLogit", data["y"], logit)


def garch(m, data):
    mu, alpha1 = m.draw("mu", "Flat"), m.draw("alpha1", "Uniform", 0, 1)
    # A share of the room that alpha1 leaves, with the Jacobian that makes the prior flat.
    beta1, y = (1 - alpha1) * m.draw("beta1_share", "Uniform", 0, 1), data["y"]
    m.add(m.log(1 - alpha1))
    pushes = m.draw("alpha0", "HalfFlat") + alpha1 * (y[:-1] - mu) ** 2
    m.observe("Normal", y, mu, m.linear_recurrence(float(data["sigma1"]) ** 2, beta1, pushes) ** 0.5)


def logistic(m, data):
    beta = m.draw("beta", "Normal", 0, 1, size=data["X"].shape[1])
    m.observe("BernoulliLogit", data["y"], m.dot(data["X"], beta))


def poisson(m, data):
    u = m.draw("u", "Normal", m.draw("mu", "Normal", 0, 1), m.draw("s", "HalfNormal", 1), size=int(data["groups"]))
    b = m.draw("b", "Normal", 0, 1, size=data["X"].shape[1])
    m.observe("Poisson", data["y"], m.exp(u[data["g"]] + m.dot(data["X"], b)))


def robust(m, data):
    mean = m.draw("a", "Normal", 0, 2) + m.dot(data["X"], m.draw("b", "Normal", 0, 2, size=5))
    m.observe("StudentT", data["y"], 4, mean, m.draw("s", "HalfNormal", 2))


ROBUST = """
data X[row, feature], y[row]
a ~ Normal(0, 2)
b[feature] ~ Normal(0, 2)
s ~ HalfNormal(2)
y ~ StudentT(4, a + X @ b, s)
"""

LOGISTIC = """
data X[row, feature], y[row]
beta[feature] ~ Normal(0, 1)
y ~ Bernoulli(logit=X @ beta)
"""

POISSON = """
data groups, g[row] in group from 0, X[row, feature], y[row]
dim group = groups
mu ~ Normal(0, 1)
s ~ HalfNormal(1)
u[group] ~ Normal(mu, s)
b[feature] ~ Normal(0, 1)
y ~ Poisson(exp(u[g] + X @ b))
"""


def logistic_data(rows, columns):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns))
    logit = X @ random.normal(0, columns**-0.5, columns)
    return {"X": X, "y": (random.logistic(size=rows) < logit).astype(np.int32)}


def poisson_data(rows, groups):
    random = np.random.default_rng(0)
    X, g = random.standard_normal((rows, 10)), random.integers(groups, size=rows)
    rate = np.exp(random.normal(0, 0.5, groups)[g] + X @ random.normal(0, 0.1, 10))
    return {"groups": np.array(groups), "g": g, "X": X, "y": random.poisson(rate)}


def robust_data(sets, rows):
    random = np.random.default_rng(0)
    X, b = random.standard_normal((sets, rows, 5)), random.standard_normal((sets, 5, 1))
    return {"X": X, "y": random.standard_normal((sets, 1)) + (X @ b)[..., 0] + random.standard_t(4, (sets, rows))}


def diamonds_data():
    data = posteriordb.data("diamonds-diamonds")
    return data | {"Z": data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)}


def from_posteriordb(posterior, peer_model, data=None):
    return Workload(posteriordb.model(posterior), data or partial(posteriordb.data, posterior), peer_model)


WORKLOADS = {
    "eight_schools": from_posteriordb("eight_schools-eight_schools_noncentered", eight_schools),
    "diamonds": from_posteriordb("diamonds-diamonds", diamonds, diamonds_data),
    "radon": from_posteriordb("radon_all-radon_hierarchical_intercept_noncentered", radon),
    "irt": from_posteriordb("irt_2pl-irt_2pl", irt),
    "election88": from_posteriordb("election88-election88_full", election88),
    "garch": from_posteriordb("garch-garch11", garch),
    "logistic_10k": Workload(LOGISTIC, partial(logistic_data, 10_000, 25), logistic),
    "poisson_200k": Workload(POISSON, partial(poisson_data, 200_000, 2_000), poisson),
    "logistic_1m": Workload(LOGISTIC, partial(logistic_data, 1_000_000, 50), logistic),
    "many_chains": Workload(LOGISTIC, partial(logistic_data, 1_000, 25), logistic, chains=1024),
    "batch": Workload(ROBUST, partial(robust_data, 1000, 200), robust, is_batch=True),
}

# Sizes between the workloads, for judging the automatic choice of a plan.
BETWEEN = {
    "logistic_2k": Workload(LOGISTIC, partial(logistic_data, 2_000, 15), logistic),
    "logistic_25k": Workload(LOGISTIC, partial(logistic_data, 25_000, 8), logistic),
    "logistic_300k": Workload(LOGISTIC, partial(logistic_data, 300_000, 20), logistic),
    "poisson_50k": Workload(POISSON, partial(poisson_data, 50_000, 500), poisson),
    "chains_48": Workload(LOGISTIC, partial(logistic_data, 5_000, 30), logistic, chains=48),
}
