"""The time for one dispatch of K leapfrog steps, from the submission until the host can read every step."""

import argparse
import time
from statistics import median

import numpy as np

from filbert.core.settings import Placement
from filbert.graph.compile import Graphs
from filbert.models.binding import bind
from filbert.models.model import Model
from filbert.sampler.estimate import Workload
from filbert.sampler.plan import plan_steps
from filbert.sampler.stepper import Stepper


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leapfrog", description=__doc__)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--dimension", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=2000)
    options = parser.parse_args()
    dimension = options.dimension
    bound = bind(Model(f"x[{dimension}] ~ Normal(0, 1)"), None)
    position, momentum = np.random.default_rng(0).standard_normal((2, 1, dimension))
    for precision in "f32", "f64":
        plan = plan_steps(Workload.of(bound, 1), Placement(device=options.device, precision=precision), 32)
        print(f"{plan.info.name}: {plan}")
        stepper = Stepper(Graphs([bound.density_graph]), 1, dimension, 1, plan)
        stepper.integrate(position, momentum, np.ones(1), np.array(0.1), 1)
        for steps in 1, 32, 128:
            stepper.counts[:], times = steps, []
            for _ in range(options.repeats):
                started = time.perf_counter()
                stepper.launch.run(steps)
                times.append(1e6 * (time.perf_counter() - started))
            print(f"K = {steps:3}: {median(times):6.1f} µs, {median(times) / steps:5.2f} µs a step")


if __name__ == "__main__":
    main()
