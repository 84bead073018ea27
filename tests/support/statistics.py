"""Comparing draws with the truth, in Monte Carlo standard errors."""

import numpy as np
from arviz_stats.base import array_stats

import filbert

# The suite makes a few thousand comparisons, so a correct sampler fails it about once in a thousand runs.
Z = 5.1


def sample(model, data=None, **options):
    trace = filbert.sample(model, data, **{"progress": False, "seed": 1, **options})
    assert trace.attrs["dispatches"] > 0
    for name in "device", "schedule", "tree", "precision":
        assert options.get(name, "auto") in ("auto", trace.attrs[name])
    return trace


def standard_error(series, method="mean"):
    return float(array_stats.mcse(np.asarray(series, float), method=method, chain_axis=0, draw_axis=1))


def assert_mean(values, truth, label=""):
    """`values` is by chain and draw. Further axes hold identically distributed coordinates, which are pooled."""
    values = np.asarray(values, float)
    values = values.reshape(*values.shape[:2], -1)
    error = standard_error(values.mean(axis=2))
    if values.shape[2] > 30:
        # Coordinates that mix slowly still differ from each other, which a short series cannot show.
        error = max(error, values.mean(axis=(0, 1)).std(ddof=1) / np.sqrt(values.shape[2]))
    assert abs(values.mean() - truth) <= Z * error, f"{label}: {values.mean()} is not {truth} ± {error}"


def assert_quantiles(values, quantile, levels=(0.1, 0.5, 0.9)):
    for level in levels:
        assert_mean(np.asarray(values) <= quantile(level), level, f"the share below the {level} quantile")
