"""Rewrites keep the log density and gradient of random regressions, on data with awkward columns and groups."""

import re

import numpy as np

from filbert import Model
from filbert.graph.node import values_at
from filbert.models.binding import bind
from filbert.sampler.sampling import reduced

PARAMETERS = {"a": "a[G]", "c": "c[G]", "d": "d[H]", "u": "u[T]", "b": "b[F]", "m": "m", "N": "N[G, H]"}
PICKS = {"g": "g[row] in G from 0", "h": "h[row] in H from 0", "t": "t[row] in T from 0", "X": "X[row, F]"}
TERMS = """m; 2; x; m * x; m * z; a[g]; a[g]; c[g] * x; a[g] * z; d[h]; d[h] * x; u[t]; X @ b; (X @ b) * z; N[g, h]
N[g, 1] * x; (a * s)[g]; a[g] / s; (m + c[g]) * x; (x - mean(x)) * m; where(f, a[g], m); a[g] * d[h]; mean(a[g])"""
SCALES = "s", "2", "e", "s * e", "s / sqrt(e)", "exp(d[h])"
STATEMENTS = [
    *["y ~ Normal({eta}, {scale}{weight})"] * 4,
    "log(p) ~ Normal({eta}, {scale}{weight})",
    "y ~ Normal({small}, {scale}, lower=-9, upper=8 + e{weight})",
    "y ~ Censored(Normal({small}, {scale}), left=f{weight})",
    "y ~ Mixture([0.3, 0.7], [Normal({eta}, s), Normal(m, e)]{weight})",
    "p ~ Censored(Weibull(s, exp({small})), right=f{weight})",
    "k ~ Poisson(e * exp({small}){weight})",
    "k ~ Hurdle(sigmoid({small}), Poisson(s){weight})",
    "hit ~ Binomial(e, logit={eta}{weight})",
    "target += (w - 1) * ({eta}) ** 2",
    "target += where(f, square({eta}), 0) + m * x",
]


def pick(random, options):
    return options[random.integers(len(options))]


def random_data(random, rows, groups):
    g, is_coarse = random.choice([at for at in range(groups) if at != 1], rows), random.random() < 0.5
    y = random.normal(size=rows).round(0 if is_coarse else 9)
    columns = [np.zeros(rows), np.ones(rows), np.sin(g), 1e-9 * (g == 0), random.random(rows) < 0.3]
    columns += [] if is_coarse else [random.normal(size=rows), 2000 + random.normal(size=rows)]
    outcomes = {"y": y, "p": np.exp(y), "k": random.poisson(1, rows), "hit": random.integers(2, size=rows)}
    is_missing = random.random(rows) < pick(random, [0, 0, 0.1, 0.9])
    return {name: np.where(is_missing, np.nan, values) for name, values in outcomes.items()} | {
        "g": g,
        "h": random.integers(3, size=rows),
        "t": g // 4,
        "x": pick(random, columns),
        "z": pick(random, columns),
        "X": np.column_stack([pick(random, columns) for _ in range(pick(random, [1, 2, 5, 70]))]),
        "w": pick(random, [random.integers(3, size=rows), 0.5 * (g != 2)]),
        "f": random.random(rows) < 0.3,
        "e": random.integers(1, 3, rows),
    }


def random_statement(random):
    terms = random.choice(re.split("; |\n", TERMS), random.integers(1, 6))
    eta = " ".join(f"{pick(random, '++-')} {term}" for term in terms).removeprefix("+")
    parts = {"scale": pick(random, SCALES), "weight": pick(random, ["", "", ", weight=w"])}
    return pick(random, STATEMENTS).format(eta=eta, small=f"({eta}) / 3000", **parts)


def random_model(random):
    rows, groups = pick(random, [256, 300, 1000, 5000]), pick(random, [1, 3, 10, 60, 256])
    data, statements = random_data(random, rows, groups), {random_statement(random) for _ in range(2)}
    words = set(re.findall(r"\w+", " ".join(statements)))
    lines = [f"dim G = {groups}; dim H = 3; dim T = {groups // 4 + 1}; dim F = {data['X'].shape[1]}"]
    lines += [f"data {PICKS.get(name, f'{name}[row]')}" for name in data if name in words]
    lines += [f"{head} ~ Normal(0, 1)" for name, head in PARAMETERS.items() if name in words]
    text = "\n".join([*lines, "s ~ HalfNormal(1)", *sorted(statements)])
    return text, {name: values for name, values in data.items() if name in words}


def test_random_regressions_keep_their_density():
    rewritten = 0
    for seed in range(150):
        text, data = random_model(random := np.random.default_rng(seed))
        twin = reduced(bound := bind(Model(text), data))
        point = random.normal(size=bound.dimension)
        expected, found = (
            np.concatenate(values_at([item.log_density, *item.gradients], point), axis=None) for item in (bound, twin)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11 * abs(expected).max(), err_msg=text)
        rewritten += twin is not bound
    assert rewritten > 75
