"""Each rewrite keeps the log density and its gradient, and shortens the loops."""

import numpy as np
import pytest

import filbert
from filbert import Model
from filbert.graph.compile import evaluate
from filbert.graph.node import values_at
from filbert.models.binding import bind
from filbert.sampler.estimate import Workload
from filbert.sampler.sampling import reduced

ROWS = 3000
DECLARED = {name: f"{name}[row]" for name in ("y", "x", "flag", "w", "level", "holes", "count", "hit")}
DECLARED |= {"g": "g[row] in first from 0", "h": "h[row] in second from 0", "top": "top[row] in third from 0"}
DECLARED |= {"X": "X[row, feature]", "Wide": "Wide[row, many]", "Few": "Few[row, pair]"}
PRIORS = {
    "a": "a[first] ~ Normal(0, 1)",
    "c": "c[first] ~ Normal(0, 1)",
    "d": "d[second] ~ Normal(0, 1)",
    "e": "e[third] ~ Normal(0, 1)",
    "b": "b[feature] ~ Normal(0, 1)",
    "v": "v[many] ~ Normal(0, 1)",
    "u": "u[pair] ~ Normal(0, 1)",
    "m": "m ~ Normal(0, 1)",
    "s": "s ~ HalfNormal(1)",
}
# With the most rows that a loop may keep, and the most gathers.
CASES = {
    "y ~ Normal(m + X @ b, s)": (5, 0),
    "y ~ Normal(Wide @ v, s)": (71 * 70, 0),
    "y ~ Normal(m * x + s * (X @ b) * flag, w + 1)": (5, 0),
    "w + 1 ~ LogNormal(m - 2 * x, s)": (5, 0),
    "holes ~ Normal(m * x, s, weight=w)": (5, 0),
    "y ~ Normal(m + a[g] + X @ b, s)": (30, 0),
    "y ~ Normal(a[g] + c[g] * flag + m * x, s)": (30, 0),
    "holes ~ Normal(a[g] + s * c[g] * level + m * level, 2)": (30, 0),
    "y ~ Normal(a[g] + d[h] * x, s)": (120, 4),
    "hit ~ Bernoulli(logit=m * flag + Few @ u)": (16, 0),
    "hit ~ Bernoulli(logit=a[g] + e[top] + d[h] + m * level + s * flag)": (480, 2),
    "count ~ Poisson(exp(a[g] + m))": (30 * 12, 0),
    "count ~ NegativeBinomial(exp(m * flag), s)": (24, 0),
    "y ~ StudentT(4, a[g] + e[top] + m * level, s)": (ROWS, 0),
}


def bound_case(statement, seed=0):
    random = np.random.default_rng(seed)
    g = random.choice(np.r_[:11, 12:30], ROWS)  # one group is empty
    columns = {name: random.normal(size=ROWS) for name in ("y", "x")}
    columns |= {
        "g": g,
        "h": random.integers(4, size=ROWS),
        "top": g // 7,
        "level": np.sin(g),
        "count": random.poisson(2, ROWS),
    }
    columns |= {
        "flag": (random.random(ROWS) < 0.3) * (g != 3),
        "hit": random.integers(2, size=ROWS),
        "w": random.integers(3, size=ROWS),
    }
    columns |= {
        "X": random.normal(size=(ROWS, 3)),
        "Wide": random.normal(size=(ROWS, 70)),
        "Few": random.integers(2, size=(ROWS, 2)),
    }
    columns["holes"] = np.where(random.random(ROWS) < 0.1, np.nan, columns["y"])
    words = set("".join(letter if letter.isalpha() else " " for letter in statement).split())
    used = [name for name in DECLARED if name in words]
    lines = [
        f"data {', '.join(DECLARED[name] for name in used)}",
        *(PRIORS[name] for name in PRIORS if name in words),
        statement,
    ]
    return bind(Model("\n".join(lines)), {name: columns[name] for name in used})


@pytest.mark.parametrize("statement", CASES)
def test_a_rewrite_keeps_the_density_and_shortens_the_loops(statement):
    for seed in range(3):
        bound = bound_case(statement, seed)
        twin, point = reduced(bound), np.random.default_rng(seed).normal(size=bound.dimension)
        expected, found = (values_at([item.log_density, *item.gradients], point) for item in (bound, twin))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12 * abs(expected[0]))
    stages, (rows, gathers) = Workload.of(twin, 1).stages, CASES[statement]
    assert max(stage.elements for stage in stages) <= rows
    assert sum(stage.gathers for stage in stages if stage.elements > 30) <= gathers


@pytest.mark.parametrize("statement", list(CASES)[6:11:2])
def test_a_rewritten_graph_compiles(device, statement):
    bound = bound_case(statement)
    twin, point = reduced(bound), np.random.default_rng(0).normal(size=bound.dimension)
    found = evaluate([twin.log_density, *twin.gradients], point[None], device)
    for ours, theirs in zip(found, values_at([bound.log_density, *bound.gradients], point), strict=True):
        np.testing.assert_allclose(ours[0], theirs, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize(
    "statement", ["y ~ Normal(exp(m * x), s)", "y ~ StudentT(4, X @ b, s)", "y ~ Normal(cumsum(m * flag), s)"]
)
def test_what_cannot_gain_is_left_alone(statement):
    bound = bound_case(statement)
    assert reduced(bound) is bound


def test_data_far_from_zero_loses_no_accuracy():
    noise = np.random.default_rng(0).normal(size=100_000)
    bound = bind(Model("data y[row]\nm ~ Flat()\ntarget += -0.5 * (y - m) ** 2"), {"y": 1e9 + noise})
    (value,) = values_at([reduced(bound).log_density], np.array([1e9]))
    # Raw sums of squares would be off by 10⁷.
    assert value == pytest.approx(-0.5 * np.sum((1e9 + noise - 1e9) ** 2), abs=0.01)


def test_pointwise_results_keep_their_rows():
    y = np.tile([0, 1, 1], 200)
    trace = filbert.sample("data y[row]\np ~ Uniform(0, 1)\ny ~ Bernoulli(p)", {"y": y}, draws=5, log_likelihood=True)
    p = trace["posterior"]["p"].to_numpy()[..., None]
    np.testing.assert_allclose(trace["log_likelihood"]["y"], np.log(np.where(y, p, 1 - p)))
