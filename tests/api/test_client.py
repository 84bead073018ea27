"""The clients give what the local functions give."""

import asyncio
import datetime
import inspect
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import filbert
from filbert.api.settings import ServiceSettings
from filbert.api.store import Store
from filbert.cli.results import Results
from filbert.client.asynchronous import AsyncClient
from filbert.client.blocking import Client, Job
from filbert.client.job import AsyncJob
from filbert.core.batches import Batch
from filbert.core.bundle import write_bundle
from tests.api.servers import BODY, ENDLESS, MODEL, assert_problem, assert_same_trace, drawing, eventually

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MODELS = Path(__file__).parents[2] / "models"
GROUPS = "data y[row], g[row], u[g]\na[g] ~ Normal(u, 1)\ny ~ Normal(a[g], 1)"
DAYS = pd.to_datetime(["2024-03-01", "2024-01-01", "2024-03-01"])
Y = [0.5, 1.5, -1.0]


def grouped(labels):
    return pd.DataFrame({"y": Y, "g": labels, "u": [1.0, 2.0, 1.0], "unused": [object(), {}, None]})


DATA = {
    "text": (grouped(["b", "a", "b"]), {}),
    "unused levels": (
        {"y": Y, "g": pd.Categorical(["b", "a", "b"], ["z", "b", "a"]), "u": {"a": 1, "b": 2, "z": 3}},
        {},
    ),
    "intervals": (grouped(pd.cut([1, 5, 1], 2)), {}),
    "times": (grouped(DAYS), {"coords": {"g": DAYS.unique()}}),
    "zoned times": (grouped(DAYS.tz_localize("Europe/Paris")), {}),
    "dates": (grouped([datetime.date(2024, 1, day) for day in (2, 1, 2)]), {}),
    "periods": (grouped(DAYS.to_period("M")), {}),
    "nullable": (grouped([2, 1, 2]).assign(y=[1.0, None, 2.0]).convert_dtypes(), {}),
    "index": (grouped(["b", "a", "b"]).assign(row=[7, 8, 9]).set_index(["row", "g"]), {}),
    "two tables": ([grouped(["b", "a", "b"])[["y", "g"]], pd.DataFrame({"g": ["b", "a"], "u": [3, 4]})], {}),
    "xarray": (
        xr.Dataset({"y": ("row", Y), "g": ("row", [1, 0, 1]), "u": ("row", [1, 2, 1])}, {"row": list("pqr")}),
        {},
    ),
    "arrays": (
        {"y": np.ma.masked_array(Y, [0, 1, 0]), "g": (1, 0, 1), "u": range(2)},
        {"coords": {"g": np.array([1, 0])}, "init": {"a": np.float32(0.5)}},
    ),
}


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, seed=1, draws=20, tune=20, progress=False, **options)
    except filbert.FilbertError as error:
        return type(error), str(error), getattr(error, "line", None)


@pytest.mark.parametrize("name", DATA)
def test_data_in_any_form_gives_the_local_trace(client, name):
    data, options = DATA[name]
    expected = outcome(filbert.sample, GROUPS, data, **options)
    assert isinstance(expected, xr.DataTree), expected
    assert_same_trace(outcome(client.sample, filbert.Model(GROUPS), data, **options), expected)


def test_paths_are_read_by_the_client(client):
    files = MODELS / "radon.model", MODELS / "radon.csv"
    expected = outcome(filbert.sample, *files)
    for data in files[1], str(files[1]), [files[1]], client.upload(files[1]):
        assert_same_trace(outcome(client.sample, files[0], data), expected)


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        ("x ~ Nromal(0, 1)", None, {}),
        (Path("absent.model"), None, {}),
        ("radon.model", None, {}),
        (7, None, {}),
        (MODEL, {"y": [1, "a"]}, {}),
        (MODEL, Path("absent.csv"), {}),
        (MODEL, MODELS / "radon.csv", {}),
        (MODEL, BODY["data"], {"chain": 2}),
        (MODEL, BODY["data"], {"target_accept": 2}),
        ("x ~ Flat()", None, {}),
        ("x ~ Normal(0, 1); target += log(-1 - x * x)", None, {}),
    ],
)
def test_errors_are_the_local_ones(client, model, data, options):
    expected = outcome(filbert.sample, model, data, **options)
    assert issubclass(expected[0], filbert.FilbertError)
    assert outcome(client.sample, model, data, **options) == expected


def test_warnings_are_the_local_ones_and_point_at_the_caller(client):
    with pytest.warns(filbert.SamplingWarning, match="`y` is missing in 1 places") as caught:
        client.sample(MODEL, {"y": [1, None, 3]})
    assert caught[0].filename == __file__


def test_progress_shows_on_standard_error(client, capsys):
    client.sample(**BODY, draws=2 * 10**6, thin=1000)
    assert "chain 3" in capsys.readouterr().err


def test_large_data_goes_up_once(server, client):
    data, before = (
        {"y": np.random.default_rng(0).normal(size=200_000)},
        len(server.log(path="/v1/datasets", method="POST")),
    )
    traces = [outcome(function, MODEL, data) for function in (client.sample, client.sample, filbert.sample)]
    assert_same_trace(*traces[1:])
    assert len(server.log(path="/v1/datasets", method="POST")) == before + 1


def test_large_data_goes_with_its_last_job(http, client):
    def stored():
        return {item["id"] for item in http.get("/v1/datasets").json()["items"]}

    data = {"y": np.random.default_rng(1).normal(size=100_000)}
    lasting, before = client.upload(data), stored()
    first, second = (client.submit(MODEL, data, draws=10, tune=10) for _ in "ab")
    first.delete()
    assert len(stored() - before) == 1
    client.delete(second)
    assert stored() == before
    client.delete(lasting)
    for gone in second, lasting:
        with pytest.raises(filbert.ServiceError, match="There is no"):
            client.delete(gone)
    with pytest.raises(filbert.SettingsError, match="takes a job"):
        client.delete(first.id)


WIDE = pd.DataFrame({"Y": Y, "age": [1, 2, 4], "note": ["SECRET", None, "SECRET"], "shop": list("aab")})
MATRIX = "data y[row], X[row, k]\nb[k] ~ Normal(0, 1)\ny ~ Normal(X @ b, 1)"
SAVERS = {
    "csv": lambda path: WIDE.to_csv(path, index=False),
    "json": lambda path: WIDE.to_json(path, orient="records"),
    "parquet": lambda path: WIDE.to_parquet(path, compression=None),
    "npz": lambda path: np.savez(path, Y=Y, age=WIDE["age"], note=np.array([b"SECRET"])),
    "nc": lambda path: WIDE.to_xarray().drop_vars("index").to_netcdf(path, engine="h5netcdf"),
}


def has_secret(server, job):
    return b"SECRET" in (server.folder / "jobs" / job.id / "request").read_bytes()


@pytest.mark.parametrize("form", [*SAVERS, "frame", "mapping"])
def test_only_what_the_model_reads_is_sent(server, client, tmp_path, form):
    data = {"frame": WIDE, "mapping": WIDE.rename(columns=str.lower).to_dict("list")}.get(form, tmp_path / f"d.{form}")
    SAVERS.get(form, repr)(data)
    coords = {"k": ["age"]}
    assert_same_trace(*(outcome(each.sample, MATRIX, data, coords=coords) for each in (client, filbert)))
    [job] = client.jobs(limit=1)
    assert not has_secret(server, job)
    remote, local = client.predict(MATRIX, job, data, seed=1), filbert.predict(MATRIX, job.trace(), data, seed=1)
    assert_same_trace(remote, local)
    assert not has_secret(server, client.jobs(limit=1)[0])
    misspelt = MODEL.replace("y", "notes")
    assert outcome(client.sample, misspelt, data) == outcome(filbert.sample, misspelt, data)


@pytest.mark.parametrize(
    "text", ["Title\n\nn;y\na;1,5\n\nb;\nc;2", "n,y\na,1\n\nb,x", "n,y\na,1\nTotal,1", "n,y\na,1,2", 'n,y\n"a,1', "n,y"]
)
def test_a_file_without_its_other_columns_reads_the_same(client, tmp_path, text):
    (path := tmp_path / "d.csv").write_text(text)
    remote, local = (outcome(each.sample, MODEL, path) for each in (client, filbert))
    assert_same_trace(remote, local) if isinstance(local, xr.DataTree) else np.testing.assert_equal(remote, local)


def test_a_batch_sends_only_what_it_reads(server, client):
    for data, options in (WIDE, {"by": "shop"}), (WIDE.groupby("shop"), {}), ([WIDE, WIDE], {}):
        remote, local = (outcome(each.batch, MODEL, data, **options) for each in (client, filbert))
        pd.testing.assert_frame_equal(remote.table, local.table)
        assert not has_secret(server, client.jobs(limit=1)[0])


def test_titles_and_unreadable_files_are_not_sent(server, client, tmp_path):
    files = {"titled": tmp_path / "titled.csv", "broken": tmp_path / "broken.csv", "absent": tmp_path / "absent.csv"}
    files["titled"].write_text("SECRET\n\ny\n1\n2\n")
    files["broken"].write_text("y,note\n1,SECRET\n2,a,b\n")
    for data in files, [*files.values()]:
        remote, local = (outcome(each.batch, MODEL, data).statuses for each in (client, filbert))
        assert list(remote["status"]) == ["succeeded", "failed", "failed"]
        pd.testing.assert_series_equal(remote["error"], local["error"])
        assert not has_secret(server, client.jobs(limit=1)[0])


def test_new_data_for_an_uploaded_trace_is_not_sent_whole(server, client):
    trace = outcome(filbert.sample, MATRIX, WIDE, coords=(coords := {"k": ["age"]}))
    stored, expected = client.upload(trace), filbert.predict(MATRIX, trace, WIDE, seed=1)
    with pytest.raises(filbert.DataError, match="labels of `k` in `coords`"):
        client.predict(MATRIX, stored, WIDE)
    assert_same_trace(client.predict(MATRIX, stored, WIDE, coords=coords, seed=1), expected)
    assert not has_secret(server, client.jobs(limit=1)[0])
    client.predict(MATRIX, stored, {"X": [[1.0]], "note": ["SECRET"]})
    assert not has_secret(server, client.jobs(limit=1)[0])


def test_only_the_owner_can_read_the_database(server):
    assert {path.stat().st_mode & 0o777 for path in server.folder.glob("filbert.db*")} == {0o600}


def test_use_and_upload_make_a_data_set_young_again(server, client):
    store, data = Store(ServiceSettings(data_dir=server.folder)), {"y": [4, 5, 6]}
    stored = client.upload(data)
    for use in lambda: client.upload(data), lambda: client.log_density(MODEL, stored, {"mu": 0}):
        os.utime(server.folder / "datasets" / "local" / stored.id, (0, 0))
        time.sleep(0.05)
        before = time.time() - 0.025
        assert stored.id in [record.id for record in store.older_than(before)]
        use()
        assert stored.id not in [record.id for record in store.older_than(before)]
    store.engine.dispose()


def test_long_batches_leave_a_place(client):
    batches = [client.submit(**ENDLESS | {"data": [BODY["data"]], "kind": "batch", "thin": 10**6}) for _ in range(4)]
    assert "prior" in client.sample_prior(**BODY, timeout=60).children
    assert [job.refresh().status for job in batches] == ["running"] * 3 + ["queued"]


def test_k_folds_leave_a_place(client):
    trace = client.sample(**BODY, progress=False)
    trace["posterior"].attrs |= {"draws": 10**9, "thin": 10**6}  # which the refits take
    folds = [client.submit(MODEL, kind="kfold", trace=trace) for _ in range(4)]
    assert "prior" in client.sample_prior(**BODY, timeout=60).children
    assert [job.refresh().status for job in folds] == ["running"] * 3 + ["queued"]


def test_an_extension_has_its_own_deadline_and_needs_a_checkpoint(server, client):
    first = client.submit(**BODY, name="first", timeout=3600)
    first.wait()
    plain, named = first.extend(10).info, first.extend(10, name="more", timeout=60).info
    assert (plain.name, plain.deadline, named.name) == ("first", None, "more")
    assert named.deadline < first.info.deadline
    (path := server.folder / "jobs" / first.id / "checkpoint").unlink()
    write_bundle({"run": '{"layout": "older"}'}, path)
    with pytest.raises(filbert.ServiceError, match="another version") as caught:
        first.extend(10)
    assert caught.value.status == 409


def test_ctrl_c_keeps_the_finished_items_of_a_batch(client, tmp_path, monkeypatch):
    async def interrupted(job, progress):
        async with aclosing(job.events()) as states:
            async for state in states:
                if state.progress.done:
                    raise KeyboardInterrupt

    monkeypatch.setattr(AsyncJob, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        client.batch(MODEL, [BODY["data"]] * 2000, draws=10**5, thin=1000, output=tmp_path)
    assert client.jobs(limit=1)[0].id in caught.value.__notes__[0]
    assert 0 < len(Batch.open(tmp_path)) < 2000


def test_small_mistakes_are_caught_early_or_forgiven(http, client, tmp_path):
    assert_problem(http.post("/v1/sample?var_names=muu", json=ENDLESS), 422, "`muu`")
    headers = {"Content-Type": "text/csv"}
    assert http.post("/v1/datasets?name=sales v1.2", content="y\n1\n", headers=headers).status_code == 201
    assert list(client.sample(**BODY, var_names="mu")["posterior"]) == ["mu"]
    for each in client, filbert:
        with pytest.raises(filbert.TraceError, match="read_trace"):
            each.predict(MODEL, "fit.nc")
    with pytest.raises(filbert.TraceError, match=r"cannot be written as \.csv"):
        Results([], tmp_path / "draws.csv", None)


def test_the_other_functions_match(client):
    assert repr(client.log_density(MODEL, BODY["data"], {"mu": 0.5})) == repr(
        filbert.log_density(MODEL, BODY["data"], {"mu": 0.5})
    )
    start = MODEL, BODY["data"], np.array([[0.0], [1.0]]), 1.0, 0.1, 4
    assert repr(client.leapfrog(*start)) == repr(filbert.leapfrog(*start))
    assert client.devices() == filbert.devices()


def test_a_handle_gives_every_part_of_a_job(client, tmp_path):
    job = client.job(client.submit(**BODY, name="<first>").id)
    trace = job.result()
    assert (job.info.status, job.info.name, client.jobs(limit=1)[0].id) == ("succeeded", "<first>", job.id)
    pd.testing.assert_frame_equal(job.summary(), filbert.summary(trace))
    assert job.diagnose() == []
    assert job.trace("mu", thin=10)["posterior"]["mu"].shape == (4, 100)
    job.save(tmp_path / "trace.nc")
    assert_same_trace(filbert.read_trace(tmp_path / "trace.nc"), trace)
    assert job.cancel().status == "succeeded"
    job.delete()
    with pytest.raises(filbert.ServiceError, match="no job") as caught:
        job.refresh()
    assert caught.value.status == 404


def test_more_draws_need_no_new_warm_up(client):
    first = client.submit(MODEL, BODY["data"], draws=300)
    seed = first.result().attrs["seed"]
    second = first.extend(200)
    second.wait()
    third = second.extend(100)
    first.delete()
    assert_same_trace(third.result(), filbert.sample(MODEL, BODY["data"], draws=600, seed=seed))


def test_a_running_or_cancelled_job_gives_its_draws_so_far(client):
    job = drawing(client.submit(**ENDLESS))
    early = job.trace()["posterior"]["mu"]
    assert job.refresh().status == "running"
    assert job.cancel().status == "cancelled"
    late = job.trace()["posterior"]["mu"]
    assert 0 < early.shape[1] <= late.shape[1]
    np.testing.assert_array_equal(late[:, : early.shape[1]], early)
    np.testing.assert_array_equal(late[:, :4], filbert.sample(**ENDLESS | {"draws": 40_000})["posterior"]["mu"])
    with pytest.raises(filbert.JobCancelledError):
        job.result()
    with pytest.raises(filbert.ServiceError, match="has succeeded"):
        job.extend(1)
    assert client.sample(**BODY)["posterior"].sizes["draw"] == 1000


def test_a_job_fails_at_its_deadline(client):
    job = client.submit(**BODY, tune=10**9, timeout=0.3)
    with pytest.raises(filbert.DeadlineError):
        job.result()
    with pytest.raises(filbert.ServiceError, match="no result"):
        job.trace()


def test_long_jobs_let_short_ones_and_each_other_run(client):
    long = [client.submit(**ENDLESS) for _ in range(3)]
    assert client.sample(**BODY)["posterior"].sizes["draw"] == 1000
    expected = filbert.sample(**ENDLESS | {"draws": 40_000})["posterior"]["mu"]
    for job in map(drawing, long):
        np.testing.assert_array_equal(job.trace()["posterior"]["mu"][:, :4], expected)


def test_ctrl_c_cancels_the_job_and_keeps_its_draws(server, client):
    script = f"import filbert; print(filbert.Client({server.url!r}).sample(**{ENDLESS})['posterior'].sizes['draw'])"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        job = drawing(eventually(lambda: client.jobs("running"))[0], 200_000)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=120)
    assert int(output) > 0
    assert "The run was interrupted" in errors
    assert job.refresh().status == "cancelled"


def test_the_asynchronous_client_runs_jobs_side_by_side_and_cancels(server, client):
    async def main():
        async with AsyncClient(server.url) as other:
            endless = asyncio.create_task(other.sample(**ENDLESS, progress=False))
            traces = await asyncio.gather(*(other.sample(**BODY | {"seed": seed}) for seed in range(3)))
            while not (running := await other.jobs("running")):
                pass
            endless.cancel()
            with pytest.raises(asyncio.CancelledError):
                await endless
            assert (await running[0].refresh()).status == "cancelled"
            assert client.jobs(limit=1)  # the blocking client works within a loop too, as in a notebook
            return traces

    for seed, trace in enumerate(asyncio.run(main())):
        assert_same_trace(trace, filbert.sample(**BODY | {"seed": seed}))


def test_the_example_in_the_docs_runs(server, capsys):
    [example] = re.findall(r"(?s)```py\n(.*?)```", (MODELS.parent / "docs" / "http.md").read_text(encoding="utf-8"))
    exec(example.replace("http://127.0.0.1:8000", server.url), names := {})
    assert names["longer"]["posterior"].sizes["draw"] == 5000
    assert "elpd_loo" in capsys.readouterr().out


def test_both_clients_have_the_same_methods():
    for blocking, asynchronous in (Client, AsyncClient), (Job, AsyncJob):
        names = [name for name in vars(asynchronous) if name[0] != "_"]
        for name in names:
            assert list(inspect.signature(getattr(blocking, name)).parameters) == list(
                inspect.signature(getattr(asynchronous, name)).parameters
            )
    assert list(inspect.signature(Client.sample).parameters)[1:] == list(inspect.signature(filbert.sample).parameters)


def test_importing_the_client_loads_no_compiler_and_no_large_library():
    script = "import sys, filbert.client.columns; print(*sys.modules)"
    assert not {"llvmlite", "filbert.kernel"} & {
        *subprocess.check_output([sys.executable, "-c", script], text=True).split()
    }
    script = "import sys, filbert; filbert.Client(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"llvmlite", "vulkan", "xarray", "pandas", "fastapi", "sqlalchemy", "filbert.kernel"}


@contextmanager
def unreliable(port, budgets):
    """A relay to the server, whose connections break after each of `budgets` bytes of answers."""

    def pump(source, target, budget):
        with suppress(OSError):
            while (chunk := source.recv(65536)) and budget > 0:
                target.sendall(chunk[:budget])
                if (budget := budget - len(chunk)) <= 0:
                    break
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            for budget in budgets:
                with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
                    threading.Thread(target=pump, args=(near, far, 10**9), daemon=True).start()
                    pump(far, near, budget)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_broken_connections_repeat_no_job_and_lose_no_bytes(server, client):
    with unreliable(server.port, [1, 1, 900, *[70_000] * 20]) as url:
        trace = Client(url).sample(**BODY, name="unreliable")
    assert_same_trace(trace, filbert.sample(**BODY))
    [job] = [job for job in client.jobs() if job.info.name == "unreliable"]
    assert len(server.log(path=f"/v1/jobs/{job.id}/trace", status=206)) >= 2


def test_an_absent_or_silent_service_is_a_clear_error():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.1, patience=0.1)
        with pytest.raises(filbert.ServiceError, match=r"does not answer: .*refused"):
            client.jobs()
        silent.listen()
        with pytest.raises(filbert.ServiceError, match="does not answer: timed out"):
            client.jobs()
    with pytest.raises(filbert.SettingsError, match="http://host:port"):
        Client("localhost:8000")
