"""Restarts, crashes and full disks, with real processes and signals."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import filbert
from filbert.api.service import usable_gpus
from filbert.api.settings import ServiceSettings
from filbert.api.store import Store
from tests.api.servers import BODY, ENDLESS, MODEL, Server, assert_problem, assert_same_trace, drawing, eventually

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

FIRST_DRAW = 1.0440059290341486
LONG = BODY | {"draws": 2 * 10**6, "thin": 1000}


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    """The settings for each. PostgreSQL listens only on a socket in a folder of its own."""
    if request.param == "sqlite":
        yield {}
        return
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    request.getfixturevalue("require")(found, "PostgreSQL is not installed.")
    programs, user = Path(found[0]).resolve().parent, {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")
        run = {"check": True, "cwd": folder, "stdout": subprocess.DEVNULL, **user}
        subprocess.run([programs / "initdb", "-D", "db", "-U", "test", "-E", "UTF8", "-A", "trust", "--no-sync"], **run)
        control = programs / "pg_ctl", "-D", "db", "-l", "log", "-o", f"-k {folder} -h ''"
        subprocess.run([*control, "start"], **run)
        try:
            yield {"database_url": f"postgresql://test@/postgres?host={folder}"}
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **run)


def second_server(folder, **settings):
    command = sys.executable, "-m", "filbert", "serve", "--port", "0", "--data-dir", folder
    environment = os.environ | {f"FILBERT_{name.upper()}": text for name, text in settings.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60).stderr


def test_a_job_outlasts_its_worker_and_the_server(tmp_path, database):
    with Server(tmp_path, checkpoint_seconds=0.05, **database) as server:
        client = server.client
        model, data = client.upload_model(MODEL, "mean"), client.upload(BODY["data"])
        job, checkpoint = (
            client.submit(model, data, draws=10**9, thin=10**4, idempotency_key="k"),
            server.folder / "jobs",
        )
        eventually((checkpoint / job.id / "checkpoint").exists)
        os.kill(server.worker_of(drawing(job)), signal.SIGKILL)
        eventually(lambda: len(server.log("Turn began", job=job.id)) == 2)
        assert "Another Filbert service" in second_server(tmp_path / "other" if database else server.folder, **database)
        for number in signal.SIGKILL, signal.SIGTERM:
            reached = drawing(job, job.refresh().progress.done + 200_000).trace()["posterior"].sizes["draw"]
            server.stop(number)
            assert (server.log(level="error"), server.process.returncode) == ([], -9 * (number == signal.SIGKILL))
            server.start()
            assert min(state.progress.done for state in itertools.islice(job.events(), 4)) >= reached * 10**4
        assert client.submit(model, data, draws=10**9, thin=10**4, idempotency_key="k").id == job.id
        drawing(job, job.info.progress.done + 50_000).cancel()
        trace = job.trace()
        draws = trace["posterior"].sizes["draw"] * 10**4
        assert_same_trace(trace, filbert.sample(MODEL, BODY["data"], draws=draws, thin=10**4, seed=trace.attrs["seed"]))
        assert [other.id for other in client.jobs("cancelled")] == [job.id]
        job.delete()
        assert client.jobs() == []


def test_a_job_that_keeps_crashing_fails_alone(server, client):
    victim, other = client.submit(**ENDLESS), client.submit(**LONG)
    for turns in 1, 2, 3:
        eventually(lambda turns=turns: len(server.log("Turn began", job=victim.id)) == turns)
        os.kill(server.worker_of(victim), signal.SIGKILL)
    with pytest.raises(filbert.ServiceError, match="ended unexpectedly"):
        victim.result()
    assert other.wait().status == "succeeded"


def test_a_worker_that_does_not_stop_is_killed(server, client):
    """This one is frozen before its turn, as if it were stuck in a compiler."""
    first = client.submit(**BODY)
    first.wait()
    (worker := psutil.Process(server.worker_of(first))).suspend()
    job = client.submit(**BODY)
    assert server.worker_of(job) == worker.pid
    assert job.cancel().status == "cancelled"
    eventually(lambda: not worker.is_running())
    assert client.submit(**BODY).wait().status == "succeeded"


def test_a_full_disk_fails_a_job_cleanly(tmp_path):
    """The data folder is a small file system that only the server sees."""
    (tmp_path / "data").mkdir()
    prefix = "unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', tmp_path / "data"
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("This needs user namespaces.")
    with Server(tmp_path, prefix) as server:
        client, folder = server.client, Path(f"/proc/{server.process.pid}/root{server.folder}")
        (small := client.submit(**BODY)).wait()
        with pytest.raises(filbert.ServiceError, match="disk is full"):
            client.sample(**BODY, draws=100_000)
        assert client.submit(**BODY).wait().status == "succeeded"
        running = drawing(client.submit(**ENDLESS | {"thin": 10**6}))
        with pytest.raises(OSError, match="No space"):
            (folder / "filler").write_bytes(bytes(10**7))
        assert_problem(server.http.post("/v1/jobs", json=BODY), 507, "disk is full")
        assert_problem(server.http.get(f"/v1/jobs/{small.id}/trace?format=netcdf"), 507, "disk is full")
        assert running.cancel().status == "cancelled"
        assert_same_trace(small.trace(), filbert.sample(**BODY))
        small.delete()
        eventually(lambda: [job.id for job in client.jobs("cancelled")] == [running.id])
        (folder / "filler").unlink()
        assert client.submit(**BODY).wait().status == "succeeded"
        eventually(lambda: not any((folder / "scratch").iterdir()))


def test_a_store_of_the_first_format_opens(tmp_path):
    """The archive is never made again: every later version must read it as it is. Its checkpoint cannot be resumed."""
    with zipfile.ZipFile(Path(__file__).with_name("store_0001.zip")) as archive:
        archive.extractall(tmp_path / "data")
    with Server(tmp_path) as server:
        waiting, finished = server.client.jobs()
        trace = finished.result()
        assert trace["posterior"]["a"].coords["g"].values.tolist() == ["z", "b"]
        assert trace["posterior"]["a"].values[0, 0, 0] == FIRST_DRAW
        assert waiting.result()["posterior"]["a"].shape == (1, 10, 2)
        assert_problem(server.http.post(f"/v1/jobs/{finished.id}/extend", json={"draws": 5}), 409, "another version")


def test_a_store_from_a_later_version_is_left_alone(tmp_path):
    with (store := Store(ServiceSettings(data_dir=tmp_path))).claim(), store.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(filbert.ServiceError, match="newer version"), store.claim():
        pass


def test_jobs_go_to_the_gpus_that_are_worth_using():
    def gpus(*kinds):
        return usable_gpus([{"id": at, "kind": kind, "missing": ()} for at, kind in enumerate(kinds)])

    assert gpus("cpu", "discrete", "integrated", "software", "discrete") == [1, 4]
    assert gpus("cpu", "integrated", "software") == [1]
    assert gpus("cpu", "software") == []


@pytest.mark.slow
def test_each_gpu_is_used_and_one_that_fails_costs_one_job(tmp_path, lavapipe, monkeypatch):
    """Two copies of the software driver stand in for two GPUs."""
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    monkeypatch.setenv("VK_ICD_FILENAMES", ":".join(shutil.copy(manifest, f"{tmp_path}/{name}.json") for name in "ab"))
    script = "import sys, filbert.api.service as s; s.usable_gpus = lambda _: ['vulkan:0', 'vulkan:1']"
    with Server(tmp_path, (sys.executable, "-c", f"{script}; del sys.argv[1:4]; import filbert.__main__")) as server:
        client, options = server.client, {"device": "vulkan", "tune": 20}
        jobs = [client.submit(**BODY, **options, draws=10**6) for _ in "ab"]
        assert {drawing(job, 30).trace().attrs["device"] for job in jobs} == {"vulkan:0", "vulkan:1"}
        jobs[0].cancel()
        with pytest.raises(filbert.LoopLimitError):
            client.sample(
                MODEL.replace("Normal(mu", "Cauchy(mu"), {"y": np.arange(10.0**6)}, schedule="lane", **options
            )
        assert jobs[1].refresh().status == "running"
        assert client.sample(**BODY, **options, draws=10).attrs["device"].startswith("vulkan")


@pytest.mark.slow
def test_fifty_mixed_jobs_outlast_kills(tmp_path, database):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"y": random.normal(size=80_000), "g": random.choice(list("abcd"), 80_000)})
    kinds = [
        BODY,
        LONG,
        LONG | {"method": "hmc", "steps": 3, "chains": 2},
        {
            "model": "data y[row], g[row]; a[g] ~ Normal(0, 1); s ~ HalfNormal(1); y ~ StudentT(5, a[g], s)",
            "data": table,
            "draws": 100,
        },
        {"model": "s ~ HalfNormal(1); x[30] ~ Normal(0, s)", "draws": 5000, "save_warmup": True},
    ]
    bodies = [kinds[at % 5] | {"seed": at} for at in range(50)]
    with Server(tmp_path, checkpoint_seconds=0.2, **database) as server:
        jobs = []
        for start in range(0, 50, 10):
            jobs += [server.client.submit(**body) for body in bodies[start : start + 10]]
            os.kill(server.worker_of(drawing(jobs[start + 1])), signal.SIGKILL)
            eventually(lambda: server.log("Worker lost"))
            assert server.client.jobs("running")
            server.stop(signal.SIGKILL)
            server.start()
        assert [job.wait().status for job in jobs] == ["succeeded"] * 50
        assert [job.id for job in server.client.jobs()] == [job.id for job in jobs[::-1]]
        for job, body in zip(jobs, bodies, strict=True):
            assert_same_trace(job.trace(), filbert.sample(**body, progress=False))


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path, database):
    with Server(tmp_path, max_trace_bytes=10**7, max_call_seconds=20, **database) as server:
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = Path(sys.executable).with_name("st"), "run", f"{server.url}/openapi.json", "--checks", checks
        options = "--max-examples", "40", "--seed", "1", "--request-timeout", "60", "--suppress-health-check", "all"
        result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-8000:]
        assert server.log(level="error") == []
