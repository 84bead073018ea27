"""The routes."""

import asyncio
import threading
from typing import Annotated, Any

from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict, Field, field_validator

from filbert.api.guard import Guard
from filbert.api.problems import report_problems
from filbert.api.settings import ServiceSettings
from filbert.core.errors import LimitError
from filbert.core.settings import Settings
from filbert.core.trace_io import to_json, to_netcdf
from filbert.core.version import __version__
from filbert.inference import devices
from filbert.kernel.device import DeviceInfo
from filbert.models.binding import bind
from filbert.models.model import as_model
from filbert.sampler.memory import format_bytes
from filbert.sampler.sampling import Sampling, prepare
from filbert.sampler.trace import build_trace

NETCDF = "application/x-netcdf"
EXAMPLE: dict[str, Any] = {
    "model": "data y[row]\nmu ~ Normal(0, 10)\ny ~ Normal(mu, 1)",
    "data": {"y": [0.3, 1.2, 0.8]},
    "seed": 1,
}


class SampleRequest(Settings):
    """A model and its data, with the options of `filbert.sample`."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    model: str
    """The text of the model."""
    data: dict[str, Any] | list[dict[str, Any]] = Field(default_factory=dict)
    """The data by name, or a list of such tables, which are joined by label."""

    @field_validator("data", mode="before")
    @classmethod
    def _holds_only_objects(cls, data: Any) -> Any:
        """To `bind`, text is the path of a file, which no request may name."""
        if not all(isinstance(item, dict) for item in (data if isinstance(data, list) else [data])):
            raise ValueError("Input should be an object of columns, or a list of such objects")
        return data


def create_app(service: ServiceSettings | None = None) -> FastAPI:
    limits = service or ServiceSettings()
    app = FastAPI(title="Filbert", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, settings=limits)
    report_problems(app)
    places = asyncio.Semaphore(limits.max_requests)

    @app.post("/v1/sample", responses={200: {"description": "The trace", "content": {NETCDF: {}}}})
    async def sample(body: SampleRequest, request: Request, accept: Annotated[str, Header()] = "") -> Response:
        """Sample, and answer with the trace: as netCDF if `Accept` names it, and otherwise as JSON."""
        if places.locked():
            raise HTTPException(429, f"{limits.max_requests} runs are under way already.", {"Retry-After": "1"})
        # The body is read, so the next message says that the client has gone.
        abandoned = threading.Event()
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: abandoned.set())
        try:
            async with places:
                return await run_in_threadpool(_sample, body, NETCDF in accept.lower(), limits, abandoned)
        finally:
            watcher.cancel()

    @app.get("/v1/devices")
    def list_devices() -> list[DeviceInfo]:
        return devices()

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


def _sample(body: SampleRequest, as_netcdf: bool, limits: ServiceSettings, abandoned: threading.Event) -> Response:
    settings = body.model_copy(update={"progress": False})
    bound = bind(as_model(body.model), body.data, settings.coords)
    _, needs = prepare(bound, settings)
    if needs.trace > limits.max_trace_bytes:
        raise LimitError(
            f"The trace would take {format_bytes(needs.trace)}, and the service's limit is "
            f"{format_bytes(limits.max_trace_bytes)}. "
            "Take fewer draws or chains, or store less with `thin` and `var_names`."
        )
    sampling = Sampling(bound, settings)
    while not (sampling.is_finished or abandoned.is_set()):
        sampling.advance()
    trace = build_trace(bound, settings, sampling.result())
    return (
        Response(to_netcdf(trace), media_type=NETCDF)
        if as_netcdf
        else Response(to_json(trace), media_type="application/json")
    )
