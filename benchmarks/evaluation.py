"""Batches and LOO at scale: `python -m benchmarks.evaluation batch|table|stream|loo [--count N] [--device D]`.

Each prints one line of JSON. Peak memory is the whole process's, so run one at a time.
"""

import argparse
import json
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.scaling import peak_bytes
from benchmarks.workloads import LOGISTIC, ROBUST
from filbert.evaluation.batch import batch
from filbert.evaluation.scores import loo


def datasets(count, rows=200):
    random = np.random.default_rng(0)
    for _ in range(count):
        x = random.normal(size=(rows, 5))
        yield {"X": x, "y": random.normal() + x @ random.normal(size=5) + random.standard_t(4, rows)}


def timed(function, *arguments, **options):
    started, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, progress=False, **options)
    return result, {"seconds": time.perf_counter() - started, "cpu_seconds": time.process_time() - cpu}


def run_batch(count, device, table=False):
    """Data sets of 200 × 5, with summaries, as a list or as one table. The first call compiles."""
    data, options = list(datasets(count := count or 1000)), {"device": device}
    if table:
        frames = [
            pd.DataFrame(item["X"], columns=list("pqrst")).assign(y=item["y"], sku=at) for at, item in enumerate(data)
        ]
        data, options = (
            pd.concat(frames, ignore_index=True),
            options | {"by": "sku", "coords": {"feature": list("pqrst")}},
        )
    runs = [timed(batch, ROBUST, data, seed=seed, **options) for seed in range(4)]
    results, times = sorted(runs[1:], key=lambda run: run[1]["seconds"])[1]
    return times | {
        "first_call_seconds": runs[0][1]["seconds"],
        "fits_per_second": count / times["seconds"],
        "sampling_seconds": results.statuses["seconds"].sum(),
        "succeeded": int((results.statuses["status"] == "succeeded").sum()),
        "max_r_hat": results.statuses["max_r_hat"].max(),
        "median_min_ess": results.statuses["min_ess"].median(),
    }


def run_stream(count, device):
    """Short fits of 20 rows, from an iterator to a folder."""
    with tempfile.TemporaryDirectory() as folder:
        data, options = datasets(count or 100_000, rows=20), {"chains": 2, "draws": 100, "tune": 100}
        results, times = timed(batch, ROBUST, data, seed=1, device=device, output=folder, **options)
    return times | {"succeeded": int((results.statuses["status"] == "succeeded").sum())}


def run_loo(count, device):
    """A logistic regression with 10 columns. Its 4,000 draws are from the posterior's normal approximation."""
    random, count = np.random.default_rng(0), count or 10**6
    x, truth = random.normal(size=(count, 10)), random.normal(size=10) / np.sqrt(10)
    p = 1 / (1 + np.exp(-x @ truth))
    y, covariance = (random.random(count) < p).astype(np.int8), np.linalg.inv((x.T * p * (1 - p)) @ x)
    draws = random.multivariate_normal(truth + covariance @ (x.T @ (y - p)), covariance, (4, 1000))
    groups = {
        "posterior": {"beta": (("chain", "draw", "feature"), draws)},
        "observed_data": {"y": ("row", y)},
        "constant_data": {"X": (("row", "feature"), x)},
    }
    score, times = timed(
        loo, LOGISTIC, xr.DataTree.from_dict({name: xr.Dataset(group) for name, group in groups.items()}), device=device
    )
    return times | {"rows": count, "elpd": score.elpd, "p_loo": score.p, "max_pareto_k": float(score.pareto_k.max())}


if __name__ == "__main__":
    workloads = {
        "batch": run_batch,
        "table": lambda *given: run_batch(*given, table=True),
        "stream": run_stream,
        "loo": run_loo,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=workloads)
    parser.add_argument("--count", type=int, help="of data sets, or for loo of rows")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    figures = workloads[given.workload](given.count, given.device)
    print(json.dumps(figures | {"peak_megabytes": peak_bytes() / 1e6}))
