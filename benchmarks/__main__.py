"""Run workloads with Filbert and its peers, each in a fresh process with empty caches."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.samplers import PEERS
from benchmarks.workloads import WORKLOADS

CACHES = (
    "FILBERT_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
    "CUDA_CACHE_PATH",
)


def run(workload, sampler, seeds, limit):
    """Medians over the seeds that finished in `limit` seconds, or the reason that none did."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(CACHES, cache) | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        command = [sys.executable, "-m", "benchmarks.measure", workload, sampler, str(seeds)]
        try:
            process = subprocess.run(command, env=environment, capture_output=True, timeout=limit)
            output, failure = process.stdout, (process.stderr.decode().strip().splitlines() or ["failed"])[-1][:200]
        except subprocess.TimeoutExpired as error:
            output, failure = error.stdout or b"", f"cut off after {limit:g} s"
    cold, *runs = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")] or [{}]
    result = {"workload": workload, "sampler": sampler, **cold, "seeds": len(runs)}
    if not runs:
        return result | {"failure": failure}
    for item in runs:
        item |= {"ess_per_second": item["ess"] / item["seconds"], "steps_per_ess": item["steps"] / item["ess"]}
        if "all_steps" in item:
            item["step_microseconds"] = 1e6 * item["seconds"] / item["all_steps"]
    return result | {name: runs[0][name] if name == "plan" else median(item[name] for item in runs) for name in runs[0]}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--samplers", nargs="+", default=["filbert", *PEERS], help="by default %(default)s")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=300, help="seconds, after which a sampler is cut off")
    parser.add_argument("--output", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    results = []
    for workload in options.workloads or WORKLOADS:
        for sampler in options.samplers:
            results.append(run(workload, sampler, options.seeds, options.limit))
            print(
                *(
                    f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
                    for name, value in results[-1].items()
                ),
                flush=True,
            )
            if options.output:
                options.output.write_text(json.dumps(results, indent=1))


main()
