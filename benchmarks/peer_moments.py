"""Print the moments of a workload from a long run of nutpie, as the tests keep them for radon."""

import json
import sys

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import posteriordb, samplers
from benchmarks.workloads import WORKLOADS

DRAWS = 25_000


def main(name):
    workload, peer = WORKLOADS[name], samplers.Nutpie("diag")
    draws, _ = peer.prepare(workload, workload.data(), DRAWS)(1)
    moments = {}
    for scalar, values in posteriordb.scalars(draws):
        errors = [array_stats.mcse(values, method=method, chain_axis=0, draw_axis=1) for method in ("mean", "sd")]
        moments[scalar] = [
            float(f"{number:.6g}") for number in np.array([values.mean(), errors[0], values.std(), errors[1]])
        ]
    source = f"python -m benchmarks.peer_moments {name}: nutpie {peer.nutpie.__version__}, 4 chains of {DRAWS} draws"
    print(json.dumps({"source": source, "columns": ["mean", "mcse_mean", "sd", "mcse_sd"], "moments": moments}))


if __name__ == "__main__":
    main(sys.argv[1])
