"""The service under load, as a real process: its overhead, many clients, many jobs, a large trace, and a GPU."""

import argparse
import asyncio
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import filbert
from benchmarks.workloads import LOGISTIC, logistic_data
from tests.api.servers import BODY, ENDLESS, Server, assert_same_trace, drawing, eventually

MODELS = Path(__file__).parents[1] / "models"
SCHOOLS = MODELS / "eight_schools.model", MODELS / "eight_schools.json"


def seconds(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def overhead(server):
    """The client against the local call, both warm, in turns."""
    for name, model, data, options, repeats in [
        ("eight schools", *SCHOOLS, {}, 40),
        ("logistic, 200,000 × 25", LOGISTIC, logistic_data(200_000, 25), {"draws": 50}, 4),
    ]:
        pairs = [
            [
                seconds(sample, model, data, seed=seed, progress=False, **options)
                for sample in (filbert.sample, server.client.sample)
            ]
            for seed in range(repeats)
        ]
        local, remote = (1e3 * median(times) for times in zip(*pairs[1:], strict=True))
        print(f"{name}: {local:,.1f} ms locally, {remote:,.1f} ms through the client, {remote - local:,.1f} ms more")


def cancel(server):
    """Cancelling, also within a trajectory of a million steps, and the wait of a short job."""
    job = drawing(server.client.submit(**ENDLESS))
    answered, kept = seconds(job.cancel), seconds(job.trace)
    print(f"cancel: answered in {1e3 * answered:.0f} ms, and the draws came {1e3 * kept:.0f} ms later")
    job = server.client.submit(LOGISTIC, logistic_data(20_000, 25), method="hmc", steps=2**20, tune=0)
    next(state for state in job.events() if state.progress.total)
    time.sleep(1)
    worker = psutil.Process(server.worker_of(job))
    answered = seconds(job.cancel)
    idle = seconds(eventually, lambda: worker.cpu_percent(0.05) < 5)
    print(f"cancel within a trajectory: answered in {1e3 * answered:.0f} ms, worker idle {1e3 * idle:.0f} ms later")
    long = [server.client.submit(**ENDLESS) for _ in range(4)]
    time.sleep(3)
    waits = []
    for _ in range(10):
        waits.append(seconds(server.client.sample, **BODY, progress=False))
        time.sleep(0.3)
    print(f"a short job beside 4 long ones on 2 workers: median {median(waits):.2f} s, at most {max(waits):.2f} s")
    for job in long:
        job.delete()


def _health_times(port, duration):
    connection, times, end = HTTPConnection("127.0.0.1", port), [], time.monotonic() + duration
    while time.monotonic() < end:
        times.append(seconds(lambda: (connection.request("GET", "/healthz"), connection.getresponse().read())))
        time.sleep(0.02)
    return times


def clients(server, count=64, duration=20):
    """Each samples, summarises, lists and deletes without a pause. Another process times `/healthz`."""

    async def user(number):
        async with filbert.AsyncClient(server.url, patience=0) as client:
            while time.monotonic() < end:
                job = await client.submit(*SCHOOLS, seed=number)
                await job.result()
                await [job.summary, client.jobs, job.delete, job.refresh][number % 4]()

    async def everyone():
        await asyncio.gather(*map(user, range(count)))

    before = len(server.log("Request"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as prober:
        prober.submit(_health_times, server.port, 0).result()
        times, end = prober.submit(_health_times, server.port, duration), time.monotonic() + duration
        asyncio.run(everyone())
    statuses, times = Counter(line["status"] for line in server.log("Request")[before:]), 1e3 * np.array(times.result())
    print(f"{count} clients for {duration} s: {statuses[202] / duration:.0f} jobs a second, answers {dict(statuses)}")
    print("/healthz: median {:.1f} ms, 99% {:.1f} ms, at most {:.1f} ms".format(*np.quantile(times, [0.5, 0.99, 1])))


def megabytes(server):
    """Of the server's process, and summed over the others. Mapped files are the system's cache, and do not count."""
    parent, sizes = psutil.Process(server.process.pid), []
    for process in parent, *parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            sizes.append((info := process.memory_info()).rss / 1e6 - info.shared / 1e6)
    return np.array([sizes[0], sum(sizes[1:])])


def jobs(server, count=2000):
    """Each has its own prior and its own number of rows."""

    def run(number):
        model = BODY["model"].replace("Normal(0, 1)", f"Normal(0, {2 + number})")
        server.client.sample(model, {"y": np.linspace(0, 1, 2 + number % 500)}, draws=100, progress=False)

    with ThreadPoolExecutor(2) as threads:
        for start in range(0, count, step := count // 4):
            took = seconds(lambda start=start: list(threads.map(run, range(start, start + step))))
            own, others = megabytes(server)
            print(f"{start + step:,} jobs, {step / took:.0f} a second: server {own:.1f} MB, workers {others:.1f} MB")


@contextmanager
def growth(server):
    base, done = megabytes(server), threading.Event()
    peak = np.zeros(2)

    def watch():
        while not done.wait(0.05):
            np.maximum(peak, megabytes(server) - base, out=peak)

    with ThreadPoolExecutor(1) as threads:
        threads.submit(watch)
        try:
            yield peak
        finally:
            done.set()


def download(server):
    """A trace of 500 MB in each form."""
    small, job = (
        server.client.submit(**BODY),
        server.client.submit("x[15625] ~ Normal(0, 1)", tune=50, max_tree_depth=2),
    )
    job.wait()
    for suffix in "bundle", "nc", "zip", "json":
        small.save(path := server.folder.with_name(f"trace.{suffix}"))  # so that imports do not count
        with growth(server) as peak:
            took = seconds(job.save, path)
        size = path.stat().st_size / 1e6
        print(f"{suffix}: {size:,.0f} MB in {took:.1f} s; server +{peak[0]:.0f} MB, workers +{peak[1]:.0f} MB")
        path.unlink()
    job.delete()


def gpu(server):
    """Jobs use every GPU, and one whose worker and server are killed gives the draws of an unbroken run."""
    client, data, gpus = server.client, logistic_data(100_000, 25), server.log("Ready")[0]["gpus"]
    options = {"device": "vulkan", "seed": 1, "progress": False}
    side_by_side = [client.submit(LOGISTIC, data, **options) for _ in range(2 * len(gpus))]
    used = Counter(job.result().attrs["device"] for job in side_by_side)
    assert set(used) == set(gpus) != set(), (used, gpus)
    job = drawing(client.submit(LOGISTIC, data, draws=10**6, **options), 1000)
    job.trace()
    os.kill(server.worker_of(job), signal.SIGKILL)
    drawing(job, job.info.progress.done + 2000).trace()
    server.stop(signal.SIGKILL)
    server.start()
    drawing(job, job.info.progress.done + 2000).cancel()
    trace = job.trace()
    draws = trace["posterior"].sizes["draw"]
    assert_same_trace(trace, filbert.sample(LOGISTIC, data, draws=draws, **options | {"device": trace.attrs["device"]}))
    batch = client.batch(LOGISTIC, [logistic_data(200 + rows, 5) for rows in range(50)], **options)
    assert set(batch.statuses["status"]) == {"succeeded"}
    print(f"jobs by GPU: {dict(used)}; {draws:,} equal draws after two kills, on {trace.attrs['device_name']}")


def main():
    usual = {check.__name__: check for check in (overhead, cancel, clients, jobs, download)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service", description=__doc__)
    parser.add_argument("checks", nargs="*", choices=[*usual, "gpu"], help="By default, all but gpu.")
    warnings.simplefilter("ignore", filbert.SamplingWarning)
    for name in parser.parse_args().checks or usual:
        with (
            tempfile.TemporaryDirectory() as folder,
            Server(Path(folder), workers="" if name == "gpu" else 2) as server,
        ):
            (usual | {"gpu": gpu})[name](server)
            assert server.log(level="error") == []


if __name__ == "__main__":
    main()
