"""The rule by which a run agrees with a reference, shared by `suite.py` and the tests.

A scalar's summary is a flat list of estimates, each followed by its Monte Carlo error. The estimates are the mean
and the standard deviation, or three quantiles if the reference's draws have heavy tails.
"""

import json
from functools import cache
from pathlib import Path
from statistics import NormalDist

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import posteriordb

PEER_RESULTS = Path(__file__).parent / "results" / "posteriors"
MAX_R_HAT, MIN_BULK_ESS = 1.02, 400
FALSE_ALARM_RATE = 0.001
# The error of a standard deviation rests on the fourth moment. An exponential has a kurtosis of 9.
HEAVY_KURTOSIS = 10
MOMENTS, QUANTILES = ("mean", "sd"), (0.1, 0.5, 0.9)
AXES = {"chain_axis": 0, "draw_axis": 1}


def diagnostics(variables):
    """The greatest R-hat, the least bulk ESS, and the least of bulk and tail ESS, over all scalars."""
    values = np.concatenate([np.reshape(np.asarray(item), (*item.shape[:2], -1)) for item in variables.values()], 2)
    bulk = array_stats.ess(values, **AXES).min()
    tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95), **AXES).min()
    return {"r_hat": array_stats.rhat(values, **AXES).max(), "bulk_ess": bulk, "ess": np.minimum(bulk, tail)}


def has_converged(facts):
    return facts["r_hat"] <= MAX_R_HAT and facts["bulk_ess"] >= MIN_BULK_ESS


def _summary(values, statistics):
    numbers = []
    for statistic in statistics:
        if statistic in MOMENTS:
            estimate = values.mean() if statistic == "mean" else values.std()
            error = array_stats.mcse(values, method=statistic, **AXES)
        else:
            estimate = np.quantile(values, statistic)
            error = array_stats.mcse(values, method="quantile", prob=statistic, **AXES)
        numbers += [float(estimate), float(error)]
    return numbers


def summarise(scalars):
    """Turn draws into a reference. Only a reference decides what is heavy-tailed, never the run that is judged."""
    return {
        name: _summary(values, QUANTILES if _kurtosis(values) > HEAVY_KURTOSIS else MOMENTS)
        for name, values in scalars.items()
    }


def _kurtosis(values):
    return np.mean((values - values.mean()) ** 4) / values.var() ** 2


def peer_results(posterior):
    path = PEER_RESULTS / f"{posterior}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _published_summaries(posterior):
    squares, summaries = posteriordb.published(posterior, "mean_squared_value"), {}
    for name, (mean, error) in posteriordb.published(posterior, "mean_value").items():
        square, square_error = squares[name]
        sd = np.sqrt(square - mean**2)
        # The two errors' covariance is not published, so this is an upper bound.
        summaries[name] = [mean, error, sd, (square_error + 2 * abs(mean) * error) / (2 * sd)]
    return summaries


@cache
def reference(posterior):
    """Summaries by scalar. It is empty where posteriordb has none and the stored run of nutpie did not converge."""
    if posterior in posteriordb.WITHOUT_REFERENCE:
        return peer_results(posterior).get("reference", {}).get("summaries", {})
    if posterior == posteriordb.MOMENTS_ONLY:
        return _published_summaries(posterior)
    return summarise(posteriordb.reference(posterior))


@cache
def threshold():
    """Bonferroni's z for all the posteriors together, so that a verdict does not depend on what else is run."""
    comparisons = sum(len(summary) // 2 for name in posteriordb.POSTERIORS for summary in reference(name).values())
    return NormalDist().inv_cdf(1 - FALSE_ALARM_RATE / (2 * comparisons))


def worst_difference(posterior, variables):
    """The greatest difference from the reference, in standard errors of both runs, and what it is a difference of."""
    scalars, differences = dict(posteriordb.scalars(variables)), []
    for name, theirs in reference(posterior).items():
        if name not in scalars:
            return np.inf, f"{name}, which the trace lacks"
        statistics = MOMENTS if len(theirs) == 2 * len(MOMENTS) else QUANTILES
        ours, theirs = np.array(_summary(scalars[name], statistics)), np.array(theirs)
        z = np.abs(ours[::2] - theirs[::2]) / np.hypot(ours[1::2], theirs[1::2])
        labels = (f"{item}{' quantile' * (item in QUANTILES)} of {name}" for item in statistics)
        differences += zip(np.where(np.isnan(z), np.inf, z).tolist(), labels, strict=True)
    return max(differences)


def density_points(parameters):
    """Two points for parameters given as `{name: (shape, is_bounded)}`. Every bounded support here includes (0, 1)."""
    # Only the legacy generator promises the same numbers in every version of NumPy.
    random = np.random.RandomState(0)
    return [
        {
            name: random.uniform(*((0.1, 0.9) if is_bounded else (-1, 1)), size=tuple(shape))
            for name, (shape, is_bounded) in sorted(parameters.items())
        }
        for _ in range(2)
    ]


def by_scalar(values):
    lifted = {name: np.asarray(value)[None, None] for name, value in values.items()}
    return {name: value.item() for name, value in posteriordb.scalars(lifted)}
