"""The automatic plan against every explicit one, by the time of a whole run with its code already compiled."""

import argparse
import itertools
import time
import warnings

import filbert
from benchmarks.workloads import BETWEEN, WORKLOADS
from filbert.models.binding import bind
from filbert.sampler.estimate import Workload, step_time
from filbert.sampler.sampling import Sampling, prepare

# A plan that is estimated to be this much slower than the automatic one is not run. One step could take seconds.
SKIPPED_BEYOND = 10


def timed(bound, settings, limit=None):
    """The seconds and the plan that the run ended with, or None if it was cut off or its precision failed."""
    started = time.perf_counter()
    sampling = Sampling(bound, settings)
    try:
        while not sampling.is_finished:
            if limit and time.perf_counter() - started > limit:
                return None
            sampling.advance()
    except filbert.SamplingError:
        return None
    sampling.result()
    return time.perf_counter() - started, sampling.plan


def label(plan):
    return "/".join((plan.schedule, plan.tree, plan.precision.label))


def compare(workload, effort):
    bound, cpu = bind(filbert.Model(workload.model), workload.data()), filbert.devices()[0]
    work = Workload.of(bound, workload.chains)

    def planned(**options):
        settings = filbert.Settings(chains=workload.chains, seed=1, progress=False, **effort, **options)
        plan = prepare(bound, settings)[0]
        return settings, plan, step_time(work, plan.info, cpu, plan.schedule, plan.tree, plan.precision)

    def warm(settings, limit=None):
        timed(bound, settings, limit=1e-9)  # which compiles
        timed(bound, settings, limit)  # which fills the device's pool of memory
        return timed(bound, settings, limit)

    *automatic, estimate = planned()
    seconds, chosen = warm(automatic[0])
    times = {label(chosen): seconds}
    has_gpu = any(info.kind not in ("cpu", "software") for info in filbert.devices())
    for schedule, tree, precision in itertools.product(
        ("cpu", "group", "grid", "lane")[: 1 + 3 * has_gpu], ("device", "host"), ("f64", "mixed")
    ):
        settings, plan, own_estimate = planned(schedule=schedule, tree=tree, precision=precision)
        is_rival = label(plan) != label(automatic[1]) and own_estimate < SKIPPED_BEYOND * estimate
        if is_rival and (result := warm(settings, limit=seconds)):
            times[label(plan)] = result[0]
    best = min(times, key=times.get)
    return f"{label(chosen)} | {seconds:.3g} | {best} | {times[best]:.3g} | {seconds / times[best]:.2f}"


def main():
    known = WORKLOADS | BETWEEN
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plans", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--tune", type=int)
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| workload | automatic | seconds | best | seconds | ratio |\n| --- | --- | ---: | --- | ---: | ---: |")
    for name in options.workloads or known:
        print(f"| {name} | {compare(known[name], {'tune': options.tune, 'draws': options.draws})} |", flush=True)


if __name__ == "__main__":
    main()
