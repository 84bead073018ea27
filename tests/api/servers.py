"""`filbert serve` as a real process on the loopback address."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import psutil

from filbert.client.blocking import Client

MODEL = "data y[row]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)"
BODY = {"model": MODEL, "data": {"y": [1, 3]}, "seed": 1}
ENDLESS = BODY | {"draws": 10**9, "thin": 10**4}


def eventually(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return result


class Server:
    """It keeps its port and its folder when it starts again. `prefix` is a command to run it under."""

    def __init__(self, folder, prefix=(), **settings):
        self.folder, self.log_path, self.prefix, self.port = folder / "data", folder / "log", prefix, 0
        self.settings = {f"FILBERT_{name.upper()}": str(value) for name, value in ({"workers": 2} | settings).items()}

    def __enter__(self):
        self.start()
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
        self.client = Client(self.url)
        return self

    def __exit__(self, *exception):
        self.http.close()
        self.stop(signal.SIGKILL)

    def start(self):
        command = [sys.executable, "-m", "filbert", "serve", "--port", self.port, "--data-dir", self.folder]
        own = ("FILBERT_CACHE_DIR",)
        environment = {name: text for name, text in os.environ.items() if "FILBERT" not in name or name in own}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                map(str, [*self.prefix, *command]), env=environment | self.settings, stderr=log
            )

        def address():
            assert self.process.poll() is None, self.log_path.read_text()
            return re.search(r"running on (http://127.0.0.1:(\d+))", self.log_path.read_text())

        self.url, self.port = eventually(address).groups()

    def stop(self, number=signal.SIGTERM):
        """However the server ends, its workers must follow."""
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(number)
            self.process.wait(60)
            eventually(lambda: not any(map(is_running, children)), 30)

    def log(self, message=None, **fields):
        lines = [json.loads(line) for line in self.log_path.read_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if message in (None, line["message"]) and fields.items() <= line.items()]

    def worker_of(self, job):
        return eventually(lambda: self.log("Turn began", job=job.id))[-1]["pid"]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def drawing(job, draws=50_000):
    """Wait until every chain is well past warm-up."""
    assert any(min((bar.done for bar in state.progress.bars), default=0) > draws for state in job.events()), job.info
    return job


def assert_problem(response, status, words=""):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


def assert_same_trace(trace, expected):
    assert set(trace.children) == set(expected.children)
    for name, group in expected.children.items():
        assert trace[name].to_dataset().equals(group.to_dataset()), name
