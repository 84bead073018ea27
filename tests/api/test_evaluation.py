"""Predictions, scores, calibration and batches through the service."""

import io
import signal

import numpy as np
import pandas as pd
import pytest

import filbert
from filbert.core.scores import score_to_tree
from tests.api.servers import BODY, MODEL, Server, assert_problem, assert_same_trace

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

LINE = "data x[row], y[row]\nb ~ Normal(0, 1)\ny ~ Normal(b * x, 1)"
DATA = {"x": [0.5, -1.0, 2.0, 1.0], "y": [1.0, -1.5, 2.5, 0.0]}
TABLE = pd.DataFrame({"shop": ["=1+1", "=1+1", "b/c", "b/c", "empty"], "y": [1, 2, 7, 8, None]})
SMALL = {"seed": 1, "draws": 50, "progress": False}


def assert_same_batch(batch, expected):
    pd.testing.assert_frame_equal(batch.table, expected.table)
    pd.testing.assert_frame_equal(batch.statuses.drop(columns="seconds"), expected.statuses.drop(columns="seconds"))


@pytest.fixture(scope="module")
def fit(server):
    job = server.client.submit(LINE, DATA, seed=1, draws=200)
    return job, job.result()


def test_draws_and_densities_are_the_local_ones(client, fit):
    job, trace = fit
    new = {"x": [3.0]}
    for given in job, trace, client.upload(trace):
        assert_same_trace(client.predict(LINE, given, new, seed=2), filbert.predict(LINE, trace, new, seed=2))
    assert_same_trace(client.predict(LINE, job, seed=2), filbert.predict(LINE, trace, seed=2))
    assert_same_trace(client.log_likelihood(LINE, job), filbert.log_likelihood(LINE, trace))
    assert_same_trace(client.sample_prior(LINE, new, seed=2), filbert.sample_prior(LINE, new, seed=2))
    points = LINE, DATA, {"b": np.linspace(0, 1, 5)}
    assert repr(client.log_densities(*points)) == repr(filbert.log_densities(*points))
    with pytest.raises(filbert.LimitError, match="the service's limit"):
        client.sample_prior(LINE, DATA, draws=10**8)


def test_scores_are_the_local_ones_and_compare_over_http(client, http, fit):
    job, trace = fit
    scores = {"loo": client.loo(LINE, job), "kfold": client.kfold(LINE, job, k=2)}
    for score, expected in zip(
        scores.values(), (filbert.loo(LINE, trace), filbert.kfold(LINE, trace, k=2)), strict=True
    ):
        assert (type(score), score.elpd) == (type(expected), expected.elpd)
        assert_same_trace(score_to_tree(score), score_to_tree(expected))
    flat = client.submit(MODEL, kind="loo", trace=client.sample(MODEL, DATA, seed=1))
    line = client.submit(LINE, kind="loo", trace=job)
    expected = filbert.compare({"flat": flat.result(), "line": line.result()})
    body = {"scores": {"flat": {"job_id": flat.id}, "line": {"job_id": line.id}}}
    answer = http.post("/v1/compare", json=body).json()
    assert {name: row["weight"] for name, row in answer.items()} == pytest.approx(expected["weight"].to_dict())
    assert line.summary().loc["elpd_loo", "estimate"] == scores["loo"].elpd
    body["scores"]["line"] = {"job_id": job.id}
    assert_problem(http.post("/v1/compare", json=body), 422, "Only the results of")


def test_a_trace_may_be_a_file_or_json_but_no_path(http, fit):
    job, trace = fit
    netcdf, as_json = (http.get(f"/v1/jobs/{job.id}/trace?format={form}") for form in ("netcdf", "json"))
    stored = http.post("/v1/datasets?name=trace.nc", content=netcdf.content).json()
    for given in {"dataset_id": stored["id"]}, as_json.json():
        path = http.post("/v1/jobs", json={"kind": "loo", "model": LINE, "trace": given}).headers["location"]
        http.get(f"{path}/events")
        assert http.get(f"{path}/trace").json()["score"]["attrs"]["elpd"] == filbert.loo(LINE, trace).elpd
    assert_problem(http.post("/v1/jobs", json={"kind": "loo", "model": LINE, "trace": "trace.nc"}), 422, "never a path")


def test_calibration_is_the_local_one(client):
    options = {"simulator": LINE.replace("Normal(0, 1)", "Normal(3, 1)"), "simulations": 30, **SMALL}
    assert_same_trace(result := client.calibrate(LINE, DATA, **options), filbert.calibrate(LINE, DATA, **options))
    assert not result.attrs["passed"]
    assert "Calibration fails" in client.jobs(limit=1)[0].diagnose()[0]


def test_every_form_of_batch_is_the_local_one(client, tmp_path):
    (path := tmp_path / "a.csv").write_text("y\n1\n2\n")
    for model, data, options in [
        (MODEL, TABLE, {"by": "shop"}),
        (MODEL, TABLE.groupby("shop"), {}),
        (MODEL, [{"y": [1]}, {"z": [1]}, path], {}),
        (MODEL, {7: {"y": [1]}, 3: path}, {}),
        ({"a": MODEL, "wrong": "x ~", "b": filbert.Model(LINE)}, DATA, {}),
    ]:
        assert_same_batch(client.batch(model, data, **options, **SMALL), filbert.batch(model, data, **options, **SMALL))
    assert list(client.batch(MODEL, ({"y": [at]} for at in range(3)), **SMALL)) == [0, 1, 2]
    assert len(client.batch(MODEL, [])) == 0
    assert "0 items" in client.jobs(limit=1)[0].report()
    with pytest.raises(filbert.DataError, match="pass `by`"):
        client.batch(MODEL, DATA)


def test_a_batch_keeps_its_traces_and_fills_a_folder(client, tmp_path):
    options = {"by": "shop", "keep_traces": True, **SMALL}
    expected = filbert.batch(MODEL, TABLE, **options)
    for more in {}, {"output": tmp_path / "new"}:
        assert_same_trace(client.batch(MODEL, TABLE, **options, **more)["b/c"].trace, expected["b/c"].trace)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "new" / "summary.parquet"), expected.table)
    with pytest.raises(filbert.SettingsError, match="not an empty folder"):
        client.batch(MODEL, TABLE, **options, output=tmp_path / "new")


def test_the_routes_of_a_batch(http, fit):
    body = {
        "model": MODEL,
        "data": TABLE.astype(object).where(TABLE.notna(), None).to_dict("list"),
        "by": "shop",
        "keep_traces": True,
        **SMALL,
    }
    id, expected = http.post("/v1/batches", json=body).json()["id"], filbert.batch(**body)
    http.get(f"/v1/jobs/{id}/events")
    path = f"/v1/batches/{id}"
    assert http.get("/v1/batches").json()["items"][0] == http.get(path).json()
    assert http.get(path).json()["progress"] == {"done": 3, "total": 3, "bars": []}
    assert http.get(f"{path}/table").json() == expected.table.to_dict("records")
    pd.testing.assert_frame_equal(
        pd.read_parquet(io.BytesIO(http.get(f"{path}/table?format=parquet").content)), expected.table
    )
    assert list(pd.read_csv(io.StringIO(http.get(f"{path}/table", headers={"Accept": "text/csv"}).text))["item"]) == [
        "'=1+1",
        "b/c",
    ]
    assert [item["status"] for item in http.get(f"{path}/items").json()] == ["succeeded", "succeeded", "failed"]
    assert_same_trace(filbert.read_trace(http.get(f"{path}/trace?item=b/c").content), expected["b/c"].trace)
    assert_problem(http.get(f"{path}/trace?item=empty"), 404, "no trace")
    assert_problem(http.get(f"/v1/jobs/{id}/trace"), 409, path)
    assert_problem(http.get(f"/v1/batches/{fit[0].id}"), 404, "no batch")
    for name in "output", "scheduler":
        assert_problem(http.post("/v1/batches", json=body | {name: "x"}), 422, f"`{name}` is not an option")
    for data in ["a.csv"], {"a": "a.csv"}, {"a": ["a.csv"]}, {"a": [{}, "a.csv"]}:
        assert http.post("/v1/batches", json={"model": MODEL, "data": data}).json()["error"] == "DataError"


def test_long_batches_hold_up_no_other_job_and_can_be_cancelled(client):
    long = [client.submit(MODEL, [BODY["data"]], kind="batch", tune=10**9) for _ in range(2)]
    assert client.sample(**BODY)["posterior"].sizes["draw"] == 1000
    assert [job.cancel().status for job in long] == ["cancelled"] * 2


@pytest.mark.slow
def test_a_pymc_model_is_translated_by_the_client(client):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"g": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g"), 1, observed=[1.0, 3.0], dims="g")
    with pm.Model() as other:
        pm.StudentT("y", nu=4, mu=pm.Normal("mu"), observed=np.linspace(0, 1, 70_000))
    assert_same_trace(trace := client.sample(model, **SMALL), filbert.sample(model, **SMALL))
    assert client.loo(model, trace).elpd == filbert.loo(model, trace).elpd
    with pytest.raises(filbert.DataError, match="present data only"):
        client.predict(model, trace, {"y": [1, 2]})
    models = {"a": model, "b": other}
    assert_same_batch(batch := client.batch(models, **SMALL), filbert.batch(models, **SMALL))
    assert set(batch.statuses["status"]) == {"succeeded"}


@pytest.mark.slow
def test_a_batch_resumes_after_a_kill(tmp_path):
    data, options = [{"y": np.array([at / 100])} for at in range(600)], SMALL | {"draws": 20_000, "thin": 100}
    with Server(tmp_path) as server:
        job = server.client.submit(MODEL, data, kind="batch", **options)
        assert any(0 < state.progress.done < 600 for state in job.events())
        early = job.batch()
        server.stop(signal.SIGKILL)
        server.start()
        assert_same_batch(batch := job.result(), filbert.batch(MODEL, data, **options))
        assert 0 < len(early) < 600
        assert list(batch.statuses["seconds"][: len(early)]) == list(early.statuses["seconds"])


@pytest.mark.slow
def test_batches_run_on_the_scheduler_of_the_service(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(**options) as cluster,
        Server(tmp_path, scheduler=cluster.scheduler_address) as server,
    ):
        assert_same_batch(
            server.client.batch(MODEL, TABLE, by="shop", **SMALL), filbert.batch(MODEL, TABLE, by="shop", **SMALL)
        )
        assert cluster.scheduler.n_tasks > 0
