"""A large logistic regression on the GPU: a step beside the time to read X once, and the peak host memory."""

import argparse
import time

import numpy as np
import xarray  # noqa: F401

import filbert
from benchmarks.scaling import peak_bytes
from benchmarks.workloads import LOGISTIC, logistic_data
from filbert import tensor
from filbert.core.settings import Placement
from filbert.graph.compile import Graphs
from filbert.models.binding import bind
from filbert.sampler.estimate import Workload
from filbert.sampler.plan import plan_steps
from filbert.sampler.stepper import Stepper

READ_ELEMENTS, STEPS = 500_000_000, 32
REPEATS = 200  # enough for an idle GPU to raise its clocks


def least_seconds(call):
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def seconds_to_read(elements):
    """The time to sum this many f32 numbers, at the rate on an array too large for any cache."""
    x = tensor.asarray(np.ones(READ_ELEMENTS, np.float32), device="vulkan")
    return least_seconds(lambda: float(x.sum())) * elements / READ_ELEMENTS


def seconds_to_step(data, facts):
    """A leapfrog step of all chains, within a fused chain."""
    bound, chains = bind(filbert.Model(LOGISTIC), data), facts["chains"]
    work, options = Workload.of(bound, chains), {name: facts[name] for name in ("device", "schedule", "precision")}
    plan = plan_steps(work, Placement(**options), STEPS)
    stepper = Stepper(Graphs([bound.density_graph]), work.operations, bound.dimension, chains, plan)
    start = np.zeros((chains, bound.dimension))
    stepper.integrate(start, start, np.ones(1), np.array(1e-4), 1)
    stepper.counts[:] = STEPS
    return least_seconds(lambda: stepper.launch.run(STEPS)) / STEPS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--draws", type=int, default=1000)
    options, sample = parser.parse_args(), filbert.sample
    after_imports, data = peak_bytes(), logistic_data(options.rows, options.columns)
    trace = sample(LOGISTIC, data, device="vulkan", draws=options.draws, seed=1, progress=False)
    peak, facts = peak_bytes() - after_imports, trace.attrs
    average = facts["sampling_time"] / facts["steps_taken"] * facts["chains"]
    step, read = seconds_to_step(data, facts), seconds_to_read(data["X"].size)
    held = sum(item.nbytes for item in (*data.values(), trace["posterior"], trace["sample_stats"]))
    print(*(facts[name] for name in ("device_name", "schedule", "tree", "precision")), sep=", ")
    print(
        f"setup {facts['setup_time']:.2f} s, sampling {facts['sampling_time']:.2f} s, R-hat "
        f"{filbert.summary(trace)['r_hat'].max():.3f}"
    )
    print(f"a step of all chains {1e6 * step:.0f} µs, reading X in f32 {1e6 * read:.0f} µs: {step / read:.2f}×")
    print(f"over the whole run, with its trees, warm-up and waits, {1e6 * average:.0f} µs a step")
    print(f"peak host memory beyond imports {peak / 1e6:,.0f} MB, with {held / 1e6:,.0f} MB of data and draws")


if __name__ == "__main__":
    main()
