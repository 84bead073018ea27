"""Timing one sampler on one workload, in this process. It prints a line of JSON after each run."""

import json
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.samplers import make_sampler
from benchmarks.workloads import WORKLOADS


def quality(draws):
    """The least bulk or tail ESS over all parameters, and the greatest R-hat."""
    from arviz_stats.base import array_stats

    scalars = np.concatenate(
        [np.asarray(value, float).reshape(*value.shape[:2], -1) for value in draws.values()], axis=2
    )
    axes = {"chain_axis": 0, "draw_axis": 1}

    def judge(part):
        bulk, tail = array_stats.ess(part, **axes), array_stats.ess(part, method="tail", prob=(0.05, 0.95), **axes)
        return min(bulk.min(), tail.min()), array_stats.rhat(part, **axes).max()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ess, r_hat = np.transpose(list(pool.map(judge, np.array_split(scalars, min(scalars.shape[2], 32), axis=2))))
    return {"ess": float(ess.min()), "r_hat": float(r_hat.max())}


def measure(workload_name, sampler_name, seeds):
    workload = WORKLOADS[workload_name]
    data, sampler = workload.data(), make_sampler(sampler_name)
    started = time.perf_counter()
    run = (sampler.prepare_batch if workload.is_batch else sampler.prepare)(workload, data)
    run(0)
    print(json.dumps({"cold_seconds": time.perf_counter() - started}), flush=True)
    for seed in range(1, seeds + 1):
        started = time.perf_counter()
        draws, facts = run(seed)
        result = {"seconds": time.perf_counter() - started, **facts}
        if workload.is_batch:
            result["fits_per_second"] = draws / result["seconds"]
        else:
            result |= {"steps": int(np.sum(facts["steps"])), "diverging": float(np.mean(facts["diverging"]))}
            result |= quality(draws)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))
