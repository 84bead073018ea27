"""The application, and the server that runs it."""

import gc
import logging
import signal
import socket
from contextlib import suppress
from typing import Any

import sqlalchemy.exc
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from filbert.api.bodies import CALL_BODIES, JOB_BODIES, ExtendBody, ModelBody
from filbert.api.guard import Guard, problem_response
from filbert.api.monitoring import LOGGING, Observer
from filbert.api.problems import problem_of
from filbert.api.routes import batches, calls, jobs, system, uploads
from filbert.api.schemas import Problem
from filbert.api.service import Service
from filbert.api.settings import ServiceSettings, is_loopback
from filbert.core.errors import FilbertError, ServiceError, SettingsError
from filbert.core.version import __version__

logger = logging.getLogger(__name__)

SCHEMAS = "#/components/schemas/"
PROBLEM = {
    "description": "A problem",
    "content": {"application/problem+json": {"schema": {"$ref": SCHEMAS + "Problem"}}},
}
# Longer than the time for which clients keep a connection, so that neither end uses one that the other has closed.
KEEP_ALIVE_SECONDS = 75
DRAIN_SECONDS = 5


class App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            models: list[Any] = [Problem, ExtendBody, ModelBody, *JOB_BODIES.values(), *CALL_BODIES.values()]
            _, own = models_json_schema([(model, "validation") for model in models], ref_template=SCHEMAS + "{model}")
            schema = super().openapi()
            schema["components"]["schemas"] |= own["$defs"]
            schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            schema["security"] = [{"key": []}, {}]
        return super().openapi()


def create_app(service: Service) -> FastAPI:
    app = App(
        title="Filbert",
        version=__version__,
        docs_url=None,  # these two pages load scripts from the internet
        redoc_url=None,
        lifespan=lambda _: service.running(),
        responses={"default": PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for module in jobs, batches, uploads, calls, system:
        app.include_router(module.router)
    app.add_middleware(Guard, settings=service.settings)
    app.add_middleware(Observer, metrics=service.metrics)
    for kind in (
        FilbertError,
        RequestValidationError,
        HTTPException,
        ClientDisconnect,
        OSError,
        sqlalchemy.exc.DBAPIError,
    ):
        app.add_exception_handler(kind, _answer_problem)
    app.add_exception_handler(Exception, _answer_problem)
    return app


async def _answer_problem(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = SettingsError(f"`{first['loc'][1]}`: {first['msg']}.", first["loc"][1])
    elif isinstance(error, HTTPException):
        headers, error = dict(error.headers or {}), ServiceError(error.detail, error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = ServiceError("The client has left.", 408)
    elif not isinstance(error, FilbertError):
        logger.error("A request failed", exc_info=error)
    return problem_response(problem_of(error), headers)


class Server(uvicorn.Server):
    service: Service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        gc.freeze()  # a full collection of what the imports made would hold up every request
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Jobs pause first, which also ends the requests that follow them."""
        await self.service.scheduler.close()
        await super().shutdown(sockets)


def serve(settings: ServiceSettings, host: str, port: int) -> None:
    if not settings.api_keys and not is_loopback(host):
        raise SettingsError(
            f"Anyone who can reach {host} could use this machine. Set FILBERT_API_KEYS to `name:key`, with a secret "
            "key of 16 characters or more."
        )
    service = Service(settings)
    times: dict[str, Any] = {"timeout_keep_alive": KEEP_ALIVE_SECONDS, "timeout_graceful_shutdown": DRAIN_SECONDS}
    server = Server(uvicorn.Config(create_app(service), host, port, log_config=LOGGING, access_log=False, **times))
    server.service = service
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn passes the signal on when it has stopped
    with service.store.claim(), suppress(KeyboardInterrupt):
        server.run()
