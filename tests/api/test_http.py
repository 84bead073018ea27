"""The routes, as any HTTP client sees them."""

import gzip
import io
import itertools
import json
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from prometheus_client.parser import text_string_to_metric_families

import filbert
from filbert.api import peers
from filbert.api.bodies import CALL_BODIES, EXAMPLE, JOB_BODIES, SampleBody
from tests.api.servers import BODY, ENDLESS, MODEL, Server, assert_problem, assert_same_trace, drawing, eventually

AS_JSON = {"Content-Type": "application/json"}
KEYS = {"ann": "a" * 16, "bob": "b" * 16}


@pytest.fixture(scope="module")
def finished(server):
    job = server.client.submit(MODEL + "\ntwice := 2 * mu", BODY["data"], seed=1, log_likelihood=True)
    return f"/v1/jobs/{job.id}", job.result()


@pytest.mark.parametrize("accept", ["application/json", "application/x-netcdf", "application/zip"])
def test_a_request_gives_the_librarys_trace(http, accept):
    response = http.post("/v1/sample", json=BODY, headers={"Accept": accept})
    assert response.headers["content-type"] == accept
    assert_same_trace(trace := filbert.read_trace(response.content), filbert.sample(**BODY))
    assert list(az.summary(trace).index) == ["mu"]
    assert http.get(response.headers["location"]).json()["status"] == "succeeded"


def test_a_request_runs_on_vulkan(http, vulkan):
    options = {"device": vulkan.info.id, "draws": 50, "tune": 50}
    trace = filbert.read_trace(http.post("/v1/sample", json=BODY | options).content)
    assert trace.attrs["device"] == vulkan.info.id
    assert_same_trace(trace, filbert.sample(**BODY, **options))


@pytest.mark.parametrize("route", ["/v1/sample", "/v1/jobs"])
@pytest.mark.parametrize(
    ("changes", "status", "words", "members"),
    [
        ({"model": "mu ~ Nromal(0, 1)"}, 422, "Did you mean `Normal`", {"error": "ModelError", "line": 1, "column": 6}),
        ({"model": "x ~ Normal(0, \ud800)"}, 422, "", {}),
        ({"model": "#" * 200_000}, 413, "100,000", {"error": "LimitError"}),
        ({"model": 3}, 422, "model_id", {"error": "ModelError"}),
        ({"data": {"y": [None, None]}}, 422, "`y` is missing in every row", {"error": "DataError"}),
        ({"data": "data.csv"}, 422, "never a path", {"field": "data"}),
        ({"data": [["data.csv"]]}, 422, "never a path", {"field": "data"}),
        ({"data": {"dataset_id": "../request"}}, 404, "no dataset", {}),
        ({"draws": 0}, 422, "`draws`", {"field": "draws"}),
        ({"drwas": 1}, 422, "Did you mean `draws`", {"field": "drwas"}),
        ({"kind": "other"}, 422, "kind", {"field": "kind"}),
        ({"init": {"m": 1}}, 422, "`m` is not a parameter", {}),
        ({"draws": 3 * 10**6}, 413, "the service's limit", {"error": "LimitError"}),
        ({"device": "vulkan:99"}, 422, "ulkan", {"error": "DeviceError"}),
        ({"data": {"y": [1] * 500_000}}, 413, "1,000,000 bytes", {}),
    ],
)
def test_a_bad_job_is_refused_with_a_problem_document(http, route, changes, status, words, members):
    before = http.get("/v1/jobs").json()
    response = http.post(route, content=json.dumps(BODY | changes), headers=AS_JSON)
    assert_problem(response, status, words)
    assert members.items() <= response.json().items()
    assert http.get("/v1/jobs").json() == before


def test_a_body_must_be_json_of_a_bounded_size(http):
    def post(content, **headers):
        return http.post("/v1/sample", content=content, headers=AS_JSON | headers)

    text, zipped = json.dumps(BODY).encode(), {"Content-Encoding": "gzip"}
    assert_problem(post("{"), 400, "not JSON")
    assert_problem(post("[" * 100_000), 400, "not JSON")
    assert_problem(post("[]"), 422, "must be an object")
    assert_problem(post("{}"), 422, "`model` is required")
    assert_problem(post(text, **{"Content-Type": "text/plain"}), 415, "Content-Type")
    assert_problem(post(iter([b" " * 600_000] * 2)), 413, "1,000,000 bytes")
    assert post(gzip.compress(text), **zipped).is_success
    assert_problem(post(gzip.compress(b" " * 10**7), **zipped), 413, "1,000,000 bytes")
    assert_problem(post(gzip.compress(text)[:-9], **zipped), 400, "gzip")
    assert_problem(post(text, **{"Content-Encoding": "br"}), 415, "gzip")
    assert_problem(http.get("/v1/absent"), 404, "Not Found")
    assert_problem(http.get("/v1/jobs?limit=0"), 422, "`limit`")


def test_a_huge_log_likelihood_is_refused_with_its_size(client):
    with pytest.raises(filbert.LimitError, match=r"32\.0 GB"):
        client.sample(MODEL, {"y": np.zeros(10**6)}, log_likelihood=True)


def test_events_report_progress_and_then_the_end(http):
    job = http.post("/v1/jobs", json=BODY | {"draws": 10**6, "thin": 1000, "name": "long"})
    assert (job.status_code, job.headers["location"]) == (202, f"/v1/jobs/{job.json()['id']}")
    response = http.get(f"{job.headers['location']}/events")
    assert response.headers["content-type"].startswith("text/event-stream")
    events = [
        dict(line.split(": ", 1) for line in text.splitlines())
        for text in response.text.split("\n\n")
        if "data" in text
    ]
    assert [event["event"] for event in events] == ["progress"] * (len(events) - 1) + ["done"]
    states = [json.loads(event["data"]) for event in events]
    done = [state["progress"]["done"] for state in states]
    assert done == sorted(done)
    assert any(0 < count < 10**6 for count in done)
    assert states[-1] == http.get(job.headers["location"]).json()
    assert (states[-1]["status"], done[-1]) == ("succeeded", states[-1]["progress"]["total"])
    assert "owner" not in states[-1]


def test_a_trace_comes_with_a_choice_of_variables_groups_and_thinning(http, finished):
    path, whole = finished
    for form in "json", "netcdf", "zarr", "bundle":
        trace = filbert.read_trace(http.get(f"{path}/trace?format={form}&var_names=twice&thin=7").content)
        assert set(trace.children) == {"posterior", "sample_stats", "observed_data"}
        assert (
            trace["posterior"]
            .to_dataset()
            .equals(whole["posterior"].to_dataset()[["twice"]].isel(draw=slice(0, None, 7)))
        )
        assert trace["sample_stats"].sizes["draw"] == 143
    assert list(http.get(f"{path}/trace?groups=posterior,log_likelihood").json()) == ["posterior", "log_likelihood"]
    assert_problem(http.get(f"{path}/trace?var_names=nu"), 422, "no variable `nu`")
    assert_problem(http.get(f"{path}/trace?groups=prior"), 422, "no group `prior`")


def test_a_summary_is_strict_json(http, finished):
    path, trace = finished
    answer = http.get(f"{path}/summary").json()
    pd.testing.assert_frame_equal(pd.DataFrame(answer["summary"]).T, filbert.summary(trace))
    assert answer["diagnosis"] == []
    model = "x ~ Normal(0, 1); up := exp(1000 + x); down := -up; neither := up + down"
    response = http.post("/v1/sample", json={"model": model, "chains": 1, "draws": 20})
    variables = json.loads(response.text, parse_constant=pytest.fail)["posterior"]["data_vars"]
    assert [variables[name]["data"][0][0] for name in ("up", "down", "neither")] == ["Infinity", "-Infinity", "NaN"]
    answer = json.loads(http.get(f"{response.headers['location']}/summary").text, parse_constant=pytest.fail)
    assert answer["summary"]["x"]["r_hat"] == "NaN"
    assert [answer["summary"][name]["mean"] for name in ("up", "down", "neither")] == ["Infinity", "-Infinity", "NaN"]
    assert "With one chain" in http.get(f"{response.headers['location']}/report").text


def test_a_repeated_key_gives_the_same_job(http):
    def post(body):
        return http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as threads:
        assert len({response.json()["id"] for response in threads.map(post, [BODY] * 6)}) == 1
    assert_problem(post(BODY | {"seed": 2}), 422, "another request")


def test_lists_are_paged_newest_first(http):
    made = [http.post("/v1/sample", json=BODY | {"draws": 1}).headers["location"][-32:] for _ in range(5)]
    first = http.get("/v1/jobs?limit=3").json()
    http.delete(f"/v1/jobs/{made[2]}")
    http.post("/v1/sample", json=BODY)
    second = http.get("/v1/jobs", params={"limit": 2, "cursor": first["next"]}).json()
    assert [job["id"] for job in first["items"] + second["items"]] == made[::-1]
    assert http.get("/v1/jobs?limit=1000").json()["next"] is None
    assert {job["status"] for job in http.get("/v1/jobs?status=succeeded").json()["items"]} == {"succeeded"}


def test_deleting_a_running_job_leaves_nothing(server, client, http):
    job = drawing(client.submit(**ENDLESS))
    assert http.delete(f"/v1/jobs/{job.id}").status_code == 204
    for part in "", "/trace", "/events", "/summary":
        assert_problem(http.get(f"/v1/jobs/{job.id}{part}"), 404, "no job")
    assert not (server.folder / "jobs" / job.id).exists()
    eventually(lambda: not any((server.folder / "scratch").iterdir()))


def test_leaving_cancels_a_waiting_request(server, client):
    body = json.dumps(ENDLESS).encode()
    head = (
        f"POST /v1/sample HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    )
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode() + body)
        [job] = eventually(lambda: client.jobs("running"))
    assert job.wait().status == "cancelled"


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "npz", "nc"])
def test_models_and_data_sets_are_used_by_id(http, tmp_path, suffix):
    frame, path = pd.DataFrame(BODY["data"]), tmp_path / f"data.{suffix}"
    writers = {
        "csv": lambda: frame.to_csv(path, index=False),
        "json": lambda: path.write_text(json.dumps(BODY["data"])),
        "parquet": lambda: frame.to_parquet(path),
        "npz": lambda: np.savez_compressed(path, y=frame["y"]),
        "nc": lambda: xr.Dataset({"y": ("row", [1, 3])}).to_netcdf(path, engine="h5netcdf"),
    }
    writers[suffix]()
    dataset, again = (
        http.post("/v1/datasets", params={"name": f"../{path.name}"}, content=path.read_bytes()).json() for _ in "ab"
    )
    model = http.post("/v1/models", json={"model": MODEL}).json()
    assert dataset["id"] == again["id"]
    assert [item["id"] for item in http.get("/v1/datasets").json()["items"]].count(dataset["id"]) == 1
    assert http.get(f"/v1/models/{model['id']}").json()["model"] == MODEL
    body = {"model": {"model_id": model["id"]}, "data": {"dataset_id": dataset["id"]}, "seed": 1}
    response = http.post("/v1/sample", json=body)
    assert_same_trace(filbert.read_trace(response.content), filbert.sample(**BODY))
    assert (
        http.delete(f"/v1/datasets/{dataset['id']}").status_code
        == http.delete(f"/v1/models/{model['id']}").status_code
        == 204
    )
    assert_problem(http.post("/v1/sample", json=body), 404, "There is no model")
    more = http.post(f"{response.headers['location']}/extend", json={"draws": 5})
    assert '"succeeded"' in http.get(f"{more.headers['location']}/events").text


def test_an_upload_is_bounded_and_reads_no_other_file(http, tmp_path):
    def post(name, write):
        write(content := io.BytesIO())
        return http.post("/v1/datasets", params={"name": name}, content=content.getvalue())

    def hdf5(fill):
        def write(content):
            with h5py.File(content, "w") as file:
                fill(file)

        return write

    zeros, other = np.zeros(3 * 10**6), str(tmp_path / "other")
    assert_problem(post("a.npz", lambda file: np.savez_compressed(file, y=zeros)), 413, "unpacks to")
    assert_problem(post("a.parquet", pd.DataFrame({"y": zeros}).to_parquet), 413, "unpacks to")
    assert_problem(
        post("a.nc", hdf5(lambda file: file.create_dataset("y", (10**12,), "f8", chunks=True))), 413, "unpacks to"
    )
    for fill in (
        lambda file: file.update(y=h5py.ExternalLink(other, "y")),
        lambda file: file.create_dataset("y", (8,), "u1", external=other),
    ):
        assert_problem(post("a.nc", hdf5(fill)), 422, "refers to other files")
    assert_problem(post("a.pkl", lambda file: file.write(b"x")), 422, "not a kind of file")
    assert_problem(post("a.parquet", lambda file: file.write(b"x")), 422, "cannot be read")
    assert_problem(post("a", lambda file: file.write(b"x")), 415, "name")
    objects = post("a.npz", lambda file: np.savez(file, y=np.array([{}]))).json()
    assert_problem(http.post("/v1/jobs", json=BODY | {"data": {"dataset_id": objects["id"]}}), 422, "never unpickles")


def test_every_example_of_the_openapi_document_works(http, client):
    document, tried = http.get("/openapi.json").json(), 0
    (fit := client.submit(**EXAMPLE)).wait()
    (score := client.submit(EXAMPLE["model"], kind="loo", trace=fit)).wait()
    ids = {"SAMPLE_JOB": fit.id, "FIRST_SCORE": score.id, "SECOND_SCORE": score.id}
    for path, methods in document["paths"].items():
        content = methods.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json", {})
        for example in content.get("examples", {}).values() if "{" not in path else ():
            response = http.post(
                path, json=json.loads(re.sub("|".join(ids), lambda found: ids[found[0]], json.dumps(example["value"])))
            )
            assert response.is_success, response.text
            assert (
                response.status_code != 202 or '"succeeded"' in http.get(f"{response.headers['location']}/events").text
            )
            tried += 1
    assert tried >= 15


def test_log_density_and_leapfrog_answer_in_json(http):
    given = {"model": "x ~ Normal(0, 2)"}
    answer = http.post("/v1/log-density", json=given | {"values": {"x": 1}}).json()
    assert answer == {"log_density": pytest.approx(-0.125 - np.log(2 * np.sqrt(2 * np.pi))), "gradient": {"x": -0.25}}
    start = {"position": [0], "momentum": [1], "step_size": 0.5, "steps": 3}
    expected = filbert.leapfrog(given["model"], None, **start)
    assert http.post("/v1/leapfrog", json=given | start).json() == {
        k: v.tolist() for k, v in expected._asdict().items()
    }
    many = http.post("/v1/log-densities", json=given | {"values": {"x": [1, -2]}}).json()
    assert (many["log_density"][0], many["gradient"]) == (answer["log_density"], {"x": [-0.25, 0.5]})
    assert_problem(http.post("/v1/leapfrog", json=given | start | {"steps": 10**8}), 413, "limit")


def test_metrics_and_logs_describe_requests_and_jobs(server, http, finished):
    response = http.get(finished[0])
    samples = [
        sample for family in text_string_to_metric_families(http.get("/metrics").text) for sample in family.samples
    ]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert values["filbert_jobs_finished_total", "sample", "succeeded"] >= 1
    assert values["filbert_requests_total", "/v1/jobs/{id}", "200", "GET"] >= 1
    assert values["filbert_jobs", "queued"] == 0
    [line] = eventually(lambda: server.log("Request", request=response.headers["x-request-id"]))
    assert (line["path"], line["status"], line["owner"]) == (finished[0], 200, "local")


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can make another user's socket.")
def test_another_user_of_the_machine_cannot_use_the_service(server, http):
    os.seteuid(65534)
    try:
        theirs = socket.socket()
    finally:
        os.seteuid(0)
    with closing(connection := HTTPConnection("127.0.0.1", int(server.port))):
        theirs.connect((connection.host, connection.port))
        connection.sock = theirs

        def status(path, **headers):
            connection.request("GET", path, headers=headers)
            (response := connection.getresponse()).read()
            return response.status

        assert (status("/v1/jobs"), status("/metrics"), status("/healthz")) == (403, 403, 200)
        with socket.create_connection((connection.host, connection.port)) as ours:
            assert status("/v1/jobs", **{"X-Forwarded-For": f"127.0.0.1:{ours.getsockname()[1]}"}) == 403
    assert http.get("/v1/jobs").status_code == 200


@pytest.mark.parametrize("lacking", ["_from_netlink", "_from_tables"])
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_connection_has_its_user_until_it_is_closed(monkeypatch, lacking, host):
    monkeypatch.setattr(peers, lacking, lambda client, server: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection((host, listener.getsockname()[1])):
            accepted, client = listener.accept()
            assert peers.user_of(client, listener.getsockname()) == os.geteuid()
        with accepted:
            assert peers.user_of(client, listener.getsockname()) is None


def test_web_pages_cannot_use_the_service(server, http):
    assert_problem(http.get("/v1/jobs", headers={"Host": "rebound.example"}), 403, "`Host`")
    assert_problem(http.get("/v1/jobs", headers={"X-Forwarded-For": "192.0.2.1"}), 403, "only this machine")
    for origin in "https://other.example", "null", "http://127.0.0.1:1":
        assert_problem(http.post("/v1/sample", json=BODY, headers={"Origin": origin}), 403, "other web pages")
    assert http.get("/v1/devices", headers={"Origin": server.url}).json()[0]["id"] == "cpu"
    assert server.folder.stat().st_mode & 0o077 == 0


def test_a_key_sees_only_its_own_and_has_its_own_queue(tmp_path):
    with Server(tmp_path, api_keys=",".join(map(":".join, KEYS.items())), max_queue=1) as server:
        http, (ann, bob) = server.http, (type(server.client)(server.url, key, patience=0) for key in KEYS.values())
        assert http.get("/healthz").json() == {"status": "ok"}
        for path in "/v1/jobs", "/metrics", "/openapi.json":
            assert_problem(http.get(path, headers={"Authorization": "Bearer wrong"}), 401, "API key")
        model, data = ann.upload_model(MODEL), ann.upload(BODY["data"])
        job = ann.submit(model, data, draws=10**9, thin=10**4, idempotency_key="k")
        as_bob = {"Authorization": f"Bearer {KEYS['bob']}", "Host": "gpu.example"}
        paths = [f"/v1/jobs/{job.id}", f"/v1/models/{model.id}", f"/v1/datasets/{data.id}"]
        requests = [("GET", f"{paths[0]}/{part}") for part in ("trace", "summary", "report", "events")]
        requests += [("POST", f"{paths[0]}/{part}") for part in ("cancel", "extend")]
        for method, path in requests + [(method, path) for method in ("GET", "DELETE") for path in paths]:
            assert_problem(http.request(method, path, headers=as_bob), 404, "There is no")
        for path in paths:
            assert http.get(path.rpartition("/")[0], headers=as_bob).json()["items"] == []
        for arguments in (model, BODY["data"]), (MODEL, data):
            with pytest.raises(filbert.ServiceError, match="There is no"):
                bob.submit(*arguments)
        full = http.post("/v1/jobs", json=BODY, headers={"Authorization": f"Bearer {KEYS['ann']}"})
        assert_problem(full, 429, "queue is full")
        assert full.headers["retry-after"]
        assert ann.submit(model, data, draws=10**9, thin=10**4, idempotency_key="k").id == job.id
        assert bob.submit(**BODY, idempotency_key="k").wait().status == "succeeded"
        assert not any(key in server.log_path.read_text() for key in KEYS.values())


@pytest.mark.slow
def test_a_retention_time_deletes_only_what_has_finished(tmp_path):
    with Server(tmp_path, retention_days=0.5 / 86_400) as server:
        running = server.client.submit(MODEL, server.client.upload(BODY["data"]), draws=10**9, thin=10**4)
        server.client.submit(**BODY)
        eventually(lambda: [job.id for job in server.client.jobs()] == [running.id])
        eventually(lambda: not server.http.get("/v1/datasets").json()["items"])
        assert drawing(running).trace()["posterior"].sizes["draw"] > 0
        assert [path.name for path in (server.folder / "jobs").iterdir()] == [running.id]


@pytest.mark.slow
def test_no_value_of_any_field_of_a_valid_request_is_a_server_error(tmp_path):
    """Generated requests seldom hold a valid model, so this changes one field of each example at a time."""
    odd = [None, True, 0, 2, 2.5, 10**30, "", "y", "\0\ud800", [], [[]], [None], ["y", 1], [{}], [1, 1, 2], {}]
    odd += [
        {name: value} for name in ("mu", "y", "row") for value in (None, "a", [], [[1], [2, 3]], {"a": {}}, 10**400)
    ]
    odd += [{"posterior": {"data_vars": {}, "coords": {}, "attrs": {}}}]
    with Server(tmp_path, max_trace_bytes=10**7) as server:
        (fit := server.client.submit(**EXAMPLE, draws=50)).wait()
        routes = [("jobs", body) for body in JOB_BODIES.values()]
        for route, body in routes + [(name.replace("_", "-"), body) for name, body in CALL_BODIES.items()]:
            small = {name: 10 for name in ("draws", "tune", "simulations") if name in body.model_fields}
            example = json.loads(json.dumps(body.example).replace("SAMPLE_JOB", fit.id)) | small
            inherited = (
                () if body is SampleBody else set(filbert.Settings.model_fields) - {"coords", "var_names", "init"}
            )
            for name, value in itertools.product(sorted(body.model_fields.keys() - inherited), odd):
                response = server.http.post(
                    f"/v1/{route}", content=json.dumps(example | {name: value}), headers=AS_JSON
                )
                if response.status_code == 202:
                    server.http.get(f"{response.headers['location']}/events")
                    server.http.get(f"{response.headers['location']}/summary")
        assert {line["exception"] for line in server.log(level="error")} == set()
