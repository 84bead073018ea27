"""A large logistic regression on the GPU: a step beside the time to read X once, and the peak host memory."""

import argparse
import resource
import time

import xarray  # noqa: F401

import filbert
from benchmarks.workloads import LOGISTIC, logistic_data
from filbert.gpu.registry import open_vulkan
from filbert.kernel.ir import Type

COPIES = 20


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def seconds_to_read(device, elements):
    """Half the time that the device takes to copy this many f32 numbers, which reads and writes them."""
    source, target = (device.allocate(Type.F32, 1, elements).allocation for _ in range(2))
    with device.queue.record() as commands:
        for _ in range(COPIES):
            commands.copy((source, 0), (target, 0), 4 * elements)
            commands.barrier()
    commands.run()
    started = time.perf_counter()
    commands.run()
    return (time.perf_counter() - started) / COPIES / 2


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
