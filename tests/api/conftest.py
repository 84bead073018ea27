import pytest

from tests.api.servers import Server, eventually


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    limits = {"max_body_bytes": 1_000_000, "max_dataset_bytes": 20_000_000, "max_trace_bytes": 500_000_000}
    with Server(tmp_path_factory.mktemp("service"), **limits) as server:
        yield server
        assert server.log(level="error") == []


@pytest.fixture
def http(server):
    return server.http


@pytest.fixture
def client(server):
    yield server.client
    for job in server.client.jobs("running") + server.client.jobs("queued"):
        job.cancel()
    eventually(lambda: not any((server.folder / "scratch").iterdir()))  # so that every worker is idle
