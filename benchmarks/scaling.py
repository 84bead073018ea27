"""How the time of a gradient and the peak memory grow with ten times the rows, the groups or the data sets."""

import argparse
import resource
import time

from benchmarks.isolation import updates
from benchmarks.workloads import LOGISTIC, POISSON, ROBUST, logistic_data, poisson_data, robust_data

# The smaller size of each.
CASES = {
    "rows": (LOGISTIC, 30_000, lambda rows: logistic_data(rows, 25)),
    "groups": (POISSON, 1_000, lambda groups: poisson_data(20 * groups, groups)),
    "data sets": (ROBUST, 200, lambda sets: robust_data(sets, 200)),
}


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run(case, size, device):
    """Microseconds for a gradient, or for one draw of all fits of a batch, and the memory beyond a tiny run."""
    import filbert

    model, smallest, make = CASES[case]
    options = {"seed": 1, "progress": False, "device": device, "draws": 200}

    def fit(data):
        if case == "data sets":
            sets = [dict(zip(data, arrays, strict=True)) for arrays in zip(*data.values(), strict=True)]
            return filbert.batch(model, sets, **options).table.memory_usage().sum(), options["draws"]
        trace = filbert.sample(model, data, **options)
        return trace["posterior"].nbytes + trace["sample_stats"].nbytes, trace.attrs["steps_taken"]

    fit(make(smallest // 100))
    before, data = peak_bytes(), make(size)
    fit(data)
    peak, started = peak_bytes() - before, time.perf_counter()
    result, units = fit(data)
    held = result + sum(array.nbytes for array in data.values())
    yield {"time": 1e6 * (time.perf_counter() - started) / units, "peak": peak / 1e6, "held": held / 1e6}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    print("| ten times the | sizes | time | peak MB | data and result, MB |\n| --- | --- | ---: | --- | --- |")
    for case, (_, size, _) in CASES.items():
        (one,), (ten,) = (updates(run, case, count, device, seconds=600) for count in (size, 10 * size))
        memory = (f"{one[name]:.0f}, {ten[name]:.0f}" for name in ("peak", "held"))
        print(f"| {case} | {size:,}, {10 * size:,} | {ten['time'] / one['time']:.1f}×", *memory, sep=" | ", end=" |\n")


if __name__ == "__main__":
    main()
