"""Who may use the service, and under which name."""

import os
import secrets
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from filbert.api.peers import user_of
from filbert.api.schemas import Problem
from filbert.api.settings import LOCAL_OWNER, ServiceSettings, is_loopback
from filbert.core.errors import ServiceError

# These hold nothing of anyone's. The page asks for a key.
PUBLIC = "/", "/page.js", "/healthz"
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def problem_response(problem: Problem, headers: dict[str, str] | None = None) -> JSONResponse:
    headers = HEADERS.get(problem.status, {}) | (headers or {})
    return JSONResponse(problem.model_dump(exclude_none=True), problem.status, headers, "application/problem+json")


@dataclass(frozen=True)
class Guard:
    """Sets `request.user` to the name that owns what the request makes."""

    app: ASGIApp
    settings: ServiceSettings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http":
            try:
                scope["user"] = (self._holder if self.settings.api_keys else self._local)(Request(scope))
            except ServiceError as error:
                app = problem_response(Problem.of(error))
        await app(scope, receive, send)

    def _holder(self, request: Request) -> str | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        for name, key in self.settings.api_keys if scheme.lower() == "bearer" else ():
            if secrets.compare_digest(given.encode(), key.get_secret_value().encode()):
                return name
        if request.scope["path"] in PUBLIC:
            return None
        raise ServiceError("Send your API key as `Authorization: Bearer KEY`.", 401)

    def _local(self, request: Request) -> str:
        """A web page can make a browser call this machine, under the page's own name or from its origin."""
        host = request.headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        client = request.client
        # With that header, uvicorn has put the address that it claims in the client's place.
        if (
            not (is_loopback(name.lower()) and client and is_loopback(client.host))
            or "x-forwarded-for" in request.headers
        ):
            how = "under a `Host` such as `localhost`, and with no `X-Forwarded-For`"
            raise ServiceError(f"Without API keys only this machine is served, {how}.", 403)
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            raise ServiceError("Requests from other web pages are refused.", 403)
        if request.scope["path"] not in PUBLIC and user_of(client, request.scope["server"]) != os.geteuid():
            raise ServiceError(
                "Without API keys only the user who started the service is served, and this connection is not known to "
                "be theirs. To serve others, set FILBERT_API_KEYS.",
                403,
            )
        return LOCAL_OWNER
