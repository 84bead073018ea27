"""A large logistic regression on the GPU: a step beside the time to read X once, and the peak host memory."""

import argparse
import resource
import time

import numpy as np
import xarray  # noqa: F401

import filbert
from benchmarks.workloads import LOGISTIC, logistic_data
from filbert.gpu.registry import open_vulkan
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import parallel, unrolled
from filbert.kernel.program import build_program
from filbert.kernel.values import Array, Row

# Not a power of two, at which all blocks would start on the same memory channel.
READ_ELEMENTS, ROW = 64 * 32 * 129_000, 64
REPEATS = 300  # enough for an idle GPU to raise its clocks


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@kernel
def read_all(rows: int, x: Array[float], result: Row[float]):
    total = 0.0
    for row in parallel(rows):
        runs = x.part((row >> 5) * 32 * ROW + (row & 31) * 4, 32 * ROW).packed()
        for column in unrolled(ROW):
            total += runs[column // 4 * 128 + column % 4]
    result[0] = total


def seconds_to_read(device, elements):
    """The time of a kernel that only sums this many f32 numbers, at its rate on an array too large for any cache."""
    x, result = device.allocate(Type.F32, 1, READ_ELEMENTS), device.allocate(Type.F32, 1, 1)
    arguments, times = {"rows": READ_ELEMENTS // ROW, "x": x, "result": result}, []
    device.upload([(x, np.random.default_rng(0).random(READ_ELEMENTS, np.float32))])
    launch = device.prepare(build_program(read_all, Type.F32), 1, arguments, "grid")
    for _ in range(REPEATS):
        started = time.perf_counter()
        launch.run()
        times.append(time.perf_counter() - started)
    return min(times) * elements / READ_ELEMENTS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--draws", type=int, default=1000)
    options, sample = parser.parse_args(), filbert.sample
    after_imports, data = peak_bytes(), logistic_data(options.rows, options.columns)
    trace = sample(LOGISTIC, data, device="vulkan", draws=options.draws, seed=1, progress=False)
    peak, facts = peak_bytes() - after_imports, trace.attrs
    step = facts["sampling_time"] / facts["steps_taken"] * facts["chains"]
    read = seconds_to_read(open_vulkan(), data["X"].size)
    held = sum(item.nbytes for item in (*data.values(), trace["posterior"], trace["sample_stats"]))
    print(*(facts[name] for name in ("device_name", "schedule", "tree", "precision")), sep=", ")
    print(
        f"setup {facts['setup_time']:.2f} s, sampling {facts['sampling_time']:.2f} s, R-hat "
        f"{filbert.summary(trace)['r_hat'].max():.3f}"
    )
    print(f"a step of all chains {1e6 * step:.0f} µs, reading X in f32 {1e6 * read:.0f} µs: {step / read:.2f}×")
    print(f"peak host memory beyond imports {peak / 1e6:,.0f} MB, with {held / 1e6:,.0f} MB of data and draws")


if __name__ == "__main__":
    main()
