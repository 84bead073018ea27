"""A batch on a real Dask cluster, whose scheduler and workers listen only on loopback."""

import os
import signal
import socket

import numpy as np
import pytest

import filbert
from filbert.evaluation.batch import batch

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MODEL = "data y[row]; m ~ Normal(0, 1); s ~ HalfNormal(1); y ~ StudentT(4, m, s)"
OPTIONS = {"seed": 1, "progress": False, "chains": 2, "draws": 300}


def test_a_batch_survives_the_kill_of_a_worker_and_equals_a_local_one(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("filbert.evaluation.batch.MAX_TOGETHER", 4)
    data = [{"y": row} for row in np.random.default_rng(0).normal(size=(60, 50))]
    cluster = distributed.LocalCluster(
        2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        pids, killed = client.run(os.getpid), []

        def kill_a_busy_worker(done, total):
            busy = [address for address, keys in client.processing().items() if keys]
            if done and busy and not killed:
                killed.append(done)
                os.kill(pids[busy[0]], signal.SIGKILL)

        results = batch(
            MODEL, data, scheduler=cluster.scheduler_address, output=tmp_path, report=kill_a_busy_worker, **OPTIONS
        )
    assert killed[0] < 60
    assert set(results.statuses["status"]) == {"succeeded"}
    assert results.table.equals(batch(MODEL, data, **OPTIONS).table)


def test_a_scheduler_that_cannot_be_reached_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("filbert.evaluation.workers.CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        with pytest.raises(filbert.DeviceError, match="cannot be reached"):
            batch(MODEL, [{"y": [1]}], scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
