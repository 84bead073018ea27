"""Each feature through Python, the command line and HTTP, at a usual size and at ten times that.

The model is a logistic regression with a varying intercept. Each time is the median of three calls, with the code
compiled. The command line's includes starting Python, and reading and writing its files.
"""

import argparse
import json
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


def features(scale, folder, client):
    """For each, its call in Python, its command's arguments, and its call over HTTP. None where there is none."""
    data, parts = table(scale * ROWS, scale * SITES), table(scale * PARTS * 200, 5, scale * PARTS)
    trace, job = filbert.sample(MODEL, data, seed=1, **QUIET), client.submit(MODEL, data, seed=1)
    score, values = filbert.loo(MODEL, trace, **QUIET), {"a": 0, "b": [0, 0], "s": 1, "u": [0] * (scale * SITES)}
    (folder / "m.model").write_text(MODEL)
    (folder / "values.json").write_text(json.dumps(values))
    data.to_csv(folder / "data.csv", index=False)
    parts.to_csv(folder / "parts.csv", index=False)
    write_trace(trace, folder / "trace.nc")
    for name in "ab":
        run_command(f"loo m.model trace.nc -o {name}.json", folder)
    job.wait()

    def everywhere(name, command, *arguments, **options):
        local, remote = (partial(getattr(on, name), MODEL, *arguments, **options) for on in (filbert, client))
        return {name: (local, command, remote)}

    return {
        **everywhere("sample", "sample m.model data.csv --seed 1 -o out.nc", data, seed=1, **QUIET),
        **everywhere("sample_prior", "prior m.model data.csv -o out.nc", data),
        **everywhere("predict", "predict m.model trace.nc -o out.nc", trace),
        **everywhere("log_likelihood", "log-likelihood m.model trace.nc -o out.nc", trace),
        **everywhere("log_density", "log-density m.model data.csv --values values.json", data, values),
        **everywhere("leapfrog", None, data, values, values, 0.01, 100),
        **everywhere("loo", "loo m.model trace.nc", trace, **QUIET),
        **everywhere("kfold", "kfold m.model trace.nc --k 3 --seed 1", trace, k=3, seed=1, **QUIET),
        "compare": (partial(filbert.compare, dict.fromkeys("ab", score)), "compare a.json b.json", None),
        **everywhere(
            "calibrate", "calibrate m.model data.csv --simulations 20 --seed 1", data, simulations=20, seed=1, **QUIET
        ),
        **everywhere("batch", "batch m.model parts.csv --by part --seed 1", parts, by="part", seed=1, **QUIET),
        "summary": (partial(filbert.summary, trace), "report trace.nc", job.summary),
        "render_report": (partial(filbert.render_report, trace), "report trace.nc -o report.html", job.report),
    }


def run_command(command, folder):
    subprocess.run([sys.executable, "-m", "filbert", *command.split()], cwd=folder, check=True, capture_output=True)


def seconds(call):
    call()
    return f"{statistics.median(timeit.repeat(call, 'gc.enable()', number=1, repeat=3)):.2g}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("names", nargs="*", help="features (default: all)")
    wanted, times = parser.parse_args().names, {}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name, Server(Path(name)) as server:
        for scale in 1, 10:
            for feature, (local, command, remote) in features(scale, Path(name), server.client).items():
                calls = local, command and partial(run_command, command, name), remote
                if not wanted or feature in wanted:
                    times.setdefault(feature, []).append([call and seconds(call) for call in calls])
    print(
        "| seconds, at the usual size and at ten times | Python | command line | HTTP |\n| --- | ---: | ---: | ---: |"
    )
    for feature, (usual, large) in times.items():
        print(f"| `{feature}` |", *(f"{one}, {ten} |" if one else "|" for one, ten in zip(usual, large, strict=True)))


if __name__ == "__main__":
    main()
