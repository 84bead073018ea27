"""Tensor operations beside PyTorch and CuPy on a GPU, or beside NumPy on the CPU, and summaries beside ArviZ."""

import argparse
import time
from statistics import median

import numpy as np
import scipy.special
from scipy.signal import lfilter

import filbert
import filbert.tensor as ft
from filbert.sampler.summaries import summarise

SECONDS, ROUNDS = 0.02, 5
WARMING_ROUNDS = 4  # in which an idle GPU raises its clocks
COLUMNS = 4096


def chain(xp, x, y):
    return xp.tanh(xp.sqrt(xp.abs(x * y + 0.5)) - y) * x + 1.0


# Each has its code, for any of the libraries, and the arrays that it must read and write.
STREAMS = {
    "x + y": (lambda xp, x, y: x + y, 3),
    "exp(x)": (lambda xp, x, y: xp.exp(x), 2),
    "x − one value for each row": (lambda xp, x, y: x - y[:, :1], 2),
    "chain of 8": (chain, 3),
    "sum": (lambda xp, x, y: x.sum(), 1),
    "max": (lambda xp, x, y: x.max(), 1),
    "variance": (lambda xp, x, y: x.var(), 1),
    "sum of each row": (lambda xp, x, y: x.sum(1), 1),
    "sum of each column": (lambda xp, x, y: x.sum(0), 1),
    "logsumexp of each row": (lambda xp, x, y: getattr(xp, "logsumexp", scipy.special.logsumexp)(x, 1), 1),
    "sum(x · x · y)": (lambda xp, x, y: (x * x * y).sum(), 2),
    "cumsum": (lambda xp, x, y: x.reshape(-1).cumsum(0), 2),
}


class Filbert:
    xp = ft

    def __init__(self, device):
        self.device = ft.get_device(device)
        self.wait = self.device.synchronize

    def put(self, array):
        return ft.asarray(array, device=self.device)

    def start(self, result):
        result.evaluate()


class Torch:
    name = "PyTorch"

    def __init__(self):
        import torch

        torch.backends.cuda.matmul.allow_tf32 = False
        self.xp, self.wait = torch, torch.cuda.synchronize

    def put(self, array):
        return self.xp.from_numpy(array).cuda()

    def start(self, result):
        pass

    def copy(self, x):
        return x.clone()

    def sorts(self, keys):
        import cupy

        alone, paired = cupy.asarray(keys), self.put(keys)
        return lambda: cupy.sort(alone), lambda: self.xp.sort(paired, stable=True)


class NumPy:
    name, xp, put, copy = "NumPy", np, staticmethod(np.asarray), staticmethod(np.copy)

    def wait(self):
        pass

    def start(self, result):
        pass

    def sorts(self, keys):
        return lambda: np.sort(keys), lambda: np.argsort(keys, stable=True)


def seconds(library, function, *arguments):
    """The median time of a call, in a run of calls that ends by waiting for the device. Python's share counts."""

    def timed(calls):
        library.wait()
        started = time.perf_counter()
        for _ in range(calls):
            library.start(function(*arguments))
        library.wait()
        return (time.perf_counter() - started) / calls

    timed(1)
    if (once := timed(1)) > ROUNDS * SECONDS:
        return once
    calls = max(int(SECONDS / timed(3)), 1)
    for _ in range(WARMING_ROUNDS):
        timed(calls)
    return median(timed(calls) for _ in range(ROUNDS))


def streams(ours, peer, size):
    arrays = np.random.default_rng(0).random((2, size // COLUMNS, COLUMNS), np.float32)
    mine, theirs = [ours.put(array) for array in arrays], [peer.put(array) for array in arrays]
    copying = min(seconds(peer, peer.copy, theirs[0]), seconds(ours, ft.Tensor.copy, mine[0]))
    print(
        f"\n{size:,} f32 elements. The quicker copy takes {1e6 * copying:,.1f} µs: {8e-9 * size / copying:,.0f} GB/s.\n"
    )
    print(f"| operation | Filbert, µs | share of copy bandwidth | {peer.name}, µs |\n| --- | ---: | ---: | ---: |")
    for name, (function, passes) in STREAMS.items():
        own, other = seconds(ours, function, ft, *mine), seconds(peer, function, peer.xp, *theirs)
        print(f"| {name} | {1e6 * own:,.1f} | {copying * passes / 2 / own:.0%} | {1e6 * other:,.1f} |")


def compare(name, own, other):
    print(f"| {name} | {1e3 * own:,.3f} | {1e3 * other:,.3f} | {other / own:.2f} |")


def sorts(ours, peer, size):
    keys = np.random.default_rng(0).standard_normal(size, np.float32)
    mine, values, (alone, paired) = ours.put(keys), ours.put(np.arange(size, dtype=np.int32)), peer.sorts(keys)
    compare(f"radix sort of {size:,} f32 keys", seconds(ours, ft.radix_sort, mine), seconds(peer, alone))
    compare("the same with indexes", seconds(ours, lambda: ft.radix_sort(mine, values)[1]), seconds(peer, paired))


def products(ours, peer, side):
    arrays = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    own, other = (seconds(each, each.xp.matmul, *map(each.put, arrays)) for each in (ours, peer))
    compare(f"f32 matmul at {side:,}: {2e-12 * side**3 / own:.3g} TFLOP/s", own, other)


def summaries(ours):
    """ArviZ's time for the batch is scaled from its time for 400 scalars."""
    import arviz as az

    draws, host = lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal((7000, 4, 1000))), NumPy()
    for scalars in 10, 400:
        trace = az.from_dict({"posterior": {"x": np.moveaxis(draws[:scalars], 0, -1).copy()}})
        other = seconds(host, lambda trace=trace: az.summary(trace, round_to="none"))
        compare(f"summary of {scalars} scalars, on the CPU", seconds(host, filbert.summary, trace), other)
    stored = ours.put(draws)
    compare("summaries of 1,000 fits of 7 scalars", seconds(host, summarise, stored), other * len(draws) / scalars)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tensor", description=__doc__)
    parser.add_argument("--device", default="vulkan")
    options = parser.parse_args()
    ours, is_cpu = Filbert(options.device), options.device == "cpu"
    peer = NumPy() if is_cpu else Torch()
    print(ours.device.info.name, ours.device.info.driver, peer.name, peer.xp.__version__)
    for size in (2**16, 2**24) if is_cpu else (2**20, 2**24, 2**28):
        streams(ours, peer, size)
    print("\n| work | Filbert, ms | peer, ms | Filbert's speed over the peer's |\n| --- | ---: | ---: | ---: |")
    for size in (10**4, 10**7) if is_cpu else (10**6, 10**8):
        sorts(ours, peer, size)
    for side in (128, 1024) if is_cpu else (512, 4096):
        products(ours, peer, side)
    summaries(ours)


if __name__ == "__main__":
    main()
