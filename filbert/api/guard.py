"""What a request must satisfy before any route sees it."""

import secrets
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from filbert.api.problems import problem
from filbert.api.settings import ServiceSettings, is_loopback


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    settings: ServiceSettings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        received = 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.settings.max_body_bytes:
                raise HTTPException(413, self._too_large)
            return message

        await (refusal or self.app)(scope, limited, send)

    @property
    def _too_large(self) -> str:
        return f"The body is larger than the limit of {self.settings.max_body_bytes:,} bytes."

    def _refusal(self, request: Request) -> Response | None:
        headers, key = request.headers, self.settings.api_key
        if key is not None:
            expected = f"Bearer {key.get_secret_value()}".encode()
            if request.url.path != "/healthz" and not secrets.compare_digest(
                headers.get("authorization", "").encode(), expected
            ):
                return problem(401, "Send the API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"})
        # A web page can make a browser call this machine, under its own name or from its own origin.
        elif not is_loopback(request.url.hostname or ""):
            return problem(403, "Without an API key, the `Host` header must name this machine, as `localhost` does.")
        elif headers.get("origin", f"http://{request.url.netloc}") != f"http://{request.url.netloc}":
            return problem(403, "Requests from other web pages are refused.")
        if int(headers.get("content-length", 0)) > self.settings.max_body_bytes:
            return problem(413, self._too_large)
        return None
