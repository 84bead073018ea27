"""The service, over a real socket on the loopback address."""

import json
import socket
import threading
from contextlib import contextmanager

import arviz as az
import httpx
import numpy as np
import pytest
import uvicorn

import filbert
from filbert.api.app import create_app
from filbert.api.settings import ServiceSettings

BODY = {"model": "data y[row]\nmu ~ Normal(0, 1)\ny ~ Normal(mu, 1)", "data": {"y": [1, 3]}, "seed": 1}


@contextmanager
def serving(**settings):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(ServiceSettings(**settings)), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=120, trust_env=False
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def client():
    with serving(max_body_bytes=100_000) as client:
        yield client


def assert_problem(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


@pytest.mark.parametrize("accept", ["application/json", "application/x-netcdf"])
def test_a_request_gives_the_librarys_trace(client, device, accept):
    options = {"device": device.info.id, "draws": 200, "tune": 100}
    response = client.post("/v1/sample", json=BODY | options, headers={"Accept": accept})
    assert response.headers["content-type"] == accept
    trace, local = filbert.read_trace(response.content), filbert.sample(**BODY, **options)
    assert trace.attrs["device"] == device.info.id
    np.testing.assert_array_equal(trace["posterior"]["mu"], local["posterior"]["mu"])
    assert list(az.summary(trace).index) == ["mu"]


@pytest.mark.parametrize(
    ("changes", "status", "words", "members"),
    [
        ({"model": "mu ~ Nromal(0, 1)"}, 422, "Did you mean `Normal`", {"error": "ModelError", "line": 1, "column": 6}),
        ({"model": "x ~ Normal(0, \ud800)"}, 422, "", {}),
        ({"data": {"y": [None, None]}}, 422, "`y` is missing in every row", {"error": "DataError"}),
        ({"data": "/etc/passwd"}, 422, "`data`", {"field": "data"}),
        ({"draws": 0}, 422, "`draws`", {"field": "draws"}),
        ({"drwas": 1}, 422, "`drwas`", {"field": "drwas"}),
        ({"method": "hmc"}, 422, "go together", {}),
        ({"draws": 10**7}, 413, "the service's limit", {"error": "LimitError"}),
        ({"device": "vulkan:99"}, 503, "ulkan", {"error": "DeviceError"}),
        ({"data": {"y": [1] * 50_000}}, 413, "100,000 bytes", {}),
    ],
)
def test_errors_are_problem_documents(client, changes, status, words, members):
    response = client.post(
        "/v1/sample", content=json.dumps(BODY | changes), headers={"Content-Type": "application/json"}
    )
    assert_problem(response, status, words)
    assert members.items() <= response.json().items()


def test_a_body_must_be_json_of_a_bounded_size(client):
    as_json = {"Content-Type": "application/json"}
    assert_problem(client.post("/v1/sample", content="{", headers=as_json), 400, "not JSON")
    assert_problem(
        client.post("/v1/sample", content=json.dumps(BODY), headers={"Content-Type": "text/plain"}), 415, "Content-Type"
    )
    assert_problem(client.post("/v1/sample", content=iter([b" " * 60_000] * 2), headers=as_json), 413, "100,000 bytes")
    assert_problem(client.get("/v1/absent"), 404, "Not Found")


def test_web_pages_cannot_use_the_service(client):
    assert_problem(client.get("/v1/devices", headers={"Host": "rebound.example"}), 403, "`Host`")
    assert_problem(
        client.post("/v1/sample", json=BODY, headers={"Origin": "https://other.example"}), 403, "other web pages"
    )
    assert client.get("/v1/devices").json()[0]["id"] == "cpu"
    assert "/v1/sample" in client.get("/openapi.json").json()["paths"]


def test_a_key_guards_everything_but_the_health_check():
    with serving(api_key="k" * 16) as client:
        assert client.get("/healthz").json() == {"status": "ok"}
        assert_problem(client.get("/v1/devices", headers={"Authorization": "Bearer wrong"}), 401, "API key")
        assert client.get(
            "/v1/devices", headers={"Authorization": "Bearer " + "k" * 16, "Host": "gpu.example"}
        ).is_success


def test_a_busy_service_says_so_and_an_abandoned_run_stops():
    endless = json.dumps(BODY | {"tune": 10**9}).encode()
    head = "POST /v1/sample HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(endless)}\r\n\r\n"

    def wait_for(status):
        """A bad model takes no time, and shows whether there is room."""
        tries = (client.post("/v1/sample", json={"model": "?"}) for _ in range(20_000))
        return next(response for response in tries if response.status_code == status)

    with serving(max_requests=1) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            client.get("/healthz")
            connection.sendall(head.encode() + endless)
            client.get("/healthz")
            assert_problem(wait_for(429), 429, "under way")
        wait_for(422)
        assert client.post("/v1/sample", json=BODY).is_success
