"""Run workloads with Filbert and its peers, each in a fresh process with empty caches."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from statistics import median

import filbert
from benchmarks.report import RESULTS, write_report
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
        if "ess" in item:
            item |= {"ess_per_second": item["ess"] / item["seconds"], "steps_per_ess": item["steps"] / item["ess"]}
        if "all_steps" in item:
            item["step_microseconds"] = 1e6 * item["seconds"] / item["all_steps"]
    return result | {name: runs[0][name] if name == "plan" else median(item[name] for item in runs) for name in runs[0]}


def describe_machine():
    cpu, *others = filbert.devices()
    gpus = [info.name for info in others if info.kind != "software"]
    installed = {item.name: item.version for item in metadata.distributions()}
    versions = ", ".join(
        f"{name} {installed[name]}" for name in ("nutpie", "pymc", "numpyro", "jax") if name in installed
    )
    return {"hardware": f"{cpu.max_threads} cores ({cpu.name}), {gpus[0] if gpus else 'no GPU'}", "versions": versions}


def main():
    machine = describe_machine()
    peers = [name for name in PEERS if "gpu" not in name or "no GPU" not in machine["hardware"]]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--samplers", nargs="+", default=["filbert", *peers], help="by default %(default)s")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=300, help="seconds, after which a sampler is cut off")
    parser.add_argument("--save", metavar="NAME", help="update results/NAME.json, and the table and chart in the docs")
    options = parser.parse_args()
    path = RESULTS / f"{options.save}.json"
    results = json.loads(path.read_text())["results"] if path.exists() else []
    for workload in options.workloads or WORKLOADS:
        # A workload's figures all come from one run, so that they can be compared.
        results = [item for item in results if item["workload"] != workload]
        for sampler in options.samplers:
            results.append(run(workload, sampler, options.seeds, options.limit))
            print(
                *(
                    f"{key}={value:.4g}" if type(value) is float else f"{key}={value}"
                    for key, value in results[-1].items()
                ),
                flush=True,
            )
            if options.save:
                ordered = sorted(results, key=lambda item: list(WORKLOADS).index(item["workload"]))
                path.write_text(json.dumps(machine | {"results": ordered}, indent=1) + "\n")
    if options.save:
        write_report()


if __name__ == "__main__":
    main()
