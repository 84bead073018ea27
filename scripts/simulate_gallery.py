"""Simulate the gallery's data. `TRUTH` has the values that the tests expect each model to recover."""

from pathlib import Path

import numpy as np
import pandas as pd

GALLERY = Path(__file__).parents[1] / "models"
TRUTH = {
    "ab_test": {"rate[A]": 0.04, "rate[B]": 0.05},
    "garch": {"mu": 0.1, "shock": 0.3, "memory": 0.5},
    "gaussian_process": {"noise": 0.3},
    "irt": {"difficulty[q1]": -1.5, "difficulty[q8]": 1.5},
    "marketing_mix": {"decay[tv]": 0.7, "decay[search]": 0.2, "sigma": 0.2},
    "mixture": {"share[0]": 0.7, "mu[0]": 1, "mu[1]": 3},
    "ordinal": {"effect": 1, "cutpoints[0]": -1.5},
    "radon": {"mu": 1.3, "beta": 0.6, "sigma": 0.7},
    "regression": {"sigma": 0.15},
    "robust": {"intercept": 2, "slope": 0.5},
    "survival": {"shape": 1.5, "baseline": 7, "per_load": -0.5},
    "varying_slopes": {"mu[level]": 50, "mu[rate]": 2, "sigma": 6},
}


def ab_test(random):
    visitors = random.integers(400, 600, 28)
    return {"variant": ["A", "B"] * 14, "visitors": visitors, "orders": random.binomial(visitors, [0.04, 0.05] * 14)}


def garch(random):
    changes, variance = [0.1], 1.0
    for noise in random.normal(size=299):
        variance = 0.2 + 0.3 * (changes[-1] - 0.1) ** 2 + 0.5 * variance
        changes.append(0.1 + np.sqrt(variance) * noise)
    return {"change": changes}


def gaussian_process(random):
    depth = np.sort(random.uniform(0, 10, 40))
    return {"depth": depth, "temperature": 2 * np.sin(depth) + random.normal(0, 0.3, 40)}


def irt(random):
    student, item = np.indices((40, 8)).reshape(2, -1)
    logit = random.normal(size=40)[student] - np.linspace(-1.5, 1.5, 8)[item]
    return {
        "student": student + 1,
        "item": [f"q{at + 1}" for at in item],
        "correct": 1 * (random.logistic(size=320) < logit),
    }


def marketing_mix(random):
    spend, stock, sales = random.exponential(size=(104, 2)) * (random.random((104, 2)) < 0.5), np.zeros(2), []
    for spent in spend:
        stock = spent + [0.7, 0.2] * stock
        sales.append(10 + stock / (stock + 1) @ [4, 2] + random.normal(0, 0.2))
    return {"tv": spend[:, 0], "search": spend[:, 1], "sales": sales}


def mixture(random):
    return {"minutes": random.lognormal(random.choice([1, 3], 200, p=[0.7, 0.3]), 0.4)}


def ordinal(random):
    treated = np.arange(200) % 2
    level = np.digitize(treated + random.logistic(size=200), [-1.5, 0, 1.5])
    return {"treated": treated, "answer": np.array(["poor", "fair", "good", "excellent"])[level]}


def radon(random):
    names = np.array(
        ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Oak", "Pine", "Rowan", "Willow", "Yew"]
    )
    county, basement = random.integers(12, size=240), random.binomial(1, 0.7, 240)
    level = random.normal(1.3, 0.45, 12)[county] + 0.6 * basement
    return {"county": names[county], "basement": basement, "log_radon": random.normal(level, 0.7)}


def regression(random):
    area, age = random.integers(40, 200, 100), random.integers(80, size=100)
    return {"area": area, "age": age, "price": random.lognormal(11.5 + 0.008 * area - 0.003 * age, 0.15).astype(int)}


def robust(random):
    dose = random.uniform(0, 10, 80)
    return {"dose": dose, "reading": 2 + 0.5 * dose + 0.5 * random.standard_t(2, 80)}


def survival(random):
    load, watched = random.normal(size=150), random.uniform(500, 2500, 150)
    life = np.exp(7 - 0.5 * load) * random.weibull(1.5, 150)
    return {"load": load, "hours": np.ceil(np.minimum(life, watched)).astype(int), "running": 1 * (life > watched)}


def varying_slopes(random):
    pupil, week = np.indices((30, 5)).reshape(2, -1)
    level, rate = random.multivariate_normal([50, 2], [[64, 6], [6, 2.25]], 30)[pupil].T
    return {
        "pupil": [f"p{at:02}" for at in pupil],
        "week": week - 2,
        "score": random.normal(level + rate * (week - 2), 6),
    }


if __name__ == "__main__":
    for name in TRUTH:
        pd.DataFrame(globals()[name](np.random.default_rng(0))).round(3).to_csv(GALLERY / f"{name}.csv", index=False)
