"""Each feature through Python, the command line and HTTP, at a usual size and at ten times that.

The model is a logistic regression with a varying intercept. Each time is the median of three calls, with the code
compiled. The command line's includes starting Python, and reading and writing its files.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import filbert
from filbert.core.trace_io import write_trace
from tests.api.servers import Server

MODEL = """
data x[row], w[row], site[row], y[row]
a ~ Normal(0, 2)
b[2] ~ Normal(0, 1)
s ~ HalfNormal(1)
u[site] ~ Normal(0, s)
y ~ Bernoulli(logit=a + u[site] + b[0] * x + b[1] * w)
"""
ROWS, SITES, PARTS = 1000, 20, 20
QUIET = {"progress": False}


def table(rows, sites, parts=1):
    random = np.random.default_rng(0)
    site, (x, w) = np.arange(rows) % sites, random.normal(size=(2, rows))
    y = random.logistic(size=rows) < random.normal(0, 0.7, sites)[site] + 0.5 * x - 0.3 * w
    return pd.DataFrame({"x": x, "w": w, "site": site, "y": y.astype(int), "part": np.arange(rows) * parts // rows})


def features(scale, folder):
    """For each, its function's name, arguments and options, and its command's arguments."""
    data, parts = table(scale * ROWS, scale * SITES), table(scale * PARTS * 200, 5, scale * PARTS)
    trace = filbert.sample(MODEL, data, seed=1, **QUIET)
    (folder / "m.model").write_text(MODEL)
    data.to_csv(folder / "data.csv", index=False)
    parts.to_csv(folder / "parts.csv", index=False)
    write_trace(trace, folder / "trace.nc")
    return {
        "sample": ((data,), {"seed": 1, **QUIET}, "sample m.model data.csv --seed 1 -o out.nc"),
        "sample_prior": ((data,), {}, "prior m.model data.csv -o out.nc"),
        "predict": ((trace,), {}, "predict m.model trace.nc -o out.nc"),
        "log_likelihood": ((trace,), {}, "log-likelihood m.model trace.nc -o out.nc"),
        "loo": ((trace,), QUIET, "loo m.model trace.nc"),
        "kfold": ((trace,), {"k": 3, "seed": 1, **QUIET}, "kfold m.model trace.nc --k 3 --seed 1"),
        "batch": ((parts,), {"by": "part", "seed": 1, **QUIET}, "batch m.model parts.csv --by part --seed 1"),
    }


def seconds(call):
    call()
    return statistics.median(timeit.repeat(call, "gc.enable()", number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("names", nargs="*", help="features (default: all)")
    wanted, times = parser.parse_args().names, {}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name, Server(Path(name)) as server:
        for scale in 1, 10:
            for feature, (arguments, options, command) in features(scale, Path(name)).items():
                calls = [partial(getattr(on, feature), MODEL, *arguments, **options) for on in (filbert, server.client)]
                line = [sys.executable, "-m", "filbert", *command.split()]
                calls.insert(1, partial(subprocess.run, line, cwd=name, check=True, capture_output=True))
                if not wanted or feature in wanted:
                    times.setdefault(feature, []).append([seconds(call) for call in calls])
    print(
        "| seconds, at the usual size and at ten times | Python | command line | HTTP |\n| --- | ---: | ---: | ---: |"
    )
    for feature, (usual, large) in times.items():
        print(f"| `{feature}` |", *(f"{one:.2f}, {ten:.2f} |" for one, ten in zip(usual, large, strict=True)))


if __name__ == "__main__":
    main()
