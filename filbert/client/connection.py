"""Requests with timeouts and retries.

The client's logic is written once, as coroutines. On a `BlockingTransport` they never suspend, so the blocking
client runs them to their end with no event loop.
"""

import asyncio
import io
import os
import random
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

import httpx
from pydantic import ValidationError

from filbert.api.schemas import BUNDLE, Problem
from filbert.core.errors import FilbertError, ServiceError, SettingsError

CHUNK_BYTES = 2**20
CONNECT_SECONDS = 10.0
# The service writes to an event stream every 15 seconds.
SILENCE_SECONDS = 45.0
# A service that has never answered is more likely absent than restarting.
FIRST_PATIENCE = 2.0
FIRST_DELAY, MAX_DELAY = 0.05, 2.0
PASSING_STATUSES = 429, 502, 503, 504

type Opened = AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]


async def _each[T](items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item


class AsyncTransport:
    def __init__(self, **options: Any) -> None:
        self.http = httpx.AsyncClient(**options)

    @asynccontextmanager
    async def open(self, method: str, path: str, chunks: Sequence[Any], **options: Any) -> Opened:
        async with self.http.stream(method, path, content=_each(chunks) if chunks else None, **options) as response:
            yield response, response.aiter_bytes()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def compute[T](self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def close(self) -> None:
        await self.http.aclose()


class BlockingTransport:
    def __init__(self, **options: Any) -> None:
        self.http = httpx.Client(**options)
        weakref.finalize(self, self.http.close)

    @asynccontextmanager
    async def open(self, method: str, path: str, chunks: Sequence[Any], **options: Any) -> Opened:
        with self.http.stream(method, path, content=chunks or None, **options) as response:
            yield response, _each(response.iter_bytes())

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def compute[T](self, function: Callable[[], T]) -> T:
        return function()

    async def close(self) -> None:
        self.http.close()


@dataclass
class _Failures:
    """Those since the last sign of progress."""

    since: float | None = None
    delay: float = FIRST_DELAY


class Connection:
    """Every request that the client makes is safe to repeat: a job carries an idempotency key, and the id of an
    upload comes from its content.
    """

    def __init__(
        self,
        transport: type[AsyncTransport | BlockingTransport],
        url: str,
        api_key: str | None,
        timeout: float,
        patience: float,
    ) -> None:
        key = api_key or os.environ.get("FILBERT_API_KEY")
        try:
            base = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise SettingsError(f"The service's address has the form http://host:port, unlike {url!r}.")
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise SettingsError("An API key is one line of ASCII, with no spaces around it.")
        self.url, self.timeout, self.patience, self._has_answered = (
            base.copy_with(userinfo=b""),
            timeout,
            patience,
            False,
        )
        self.transport = transport(
            base_url=base,
            headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            verify=base.scheme == "https",  # loading certificates takes longer than a small job
            trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),
        )

    async def fetch(self, method: str, path: str, parts: Sequence[memoryview] = (), **options: Any) -> memoryview:
        await self.download(content := io.BytesIO(), method, path, parts, **options)
        return content.getbuffer()

    async def download(
        self,
        file: IO[bytes],
        method: str,
        path: str,
        parts: Sequence[memoryview] = (),
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        """`parts` make a bundle. An answer that breaks off is fetched from there on, if it has not changed."""
        chunks = [part[start : start + CHUNK_BYTES] for part in parts for start in range(0, len(part), CHUNK_BYTES)]
        size, failures, resumption = sum(map(len, parts)), _Failures(), dict[str, str]()
        headers = (headers or {}) | ({"Content-Type": BUNDLE, "Content-Length": str(size)} if parts else {})
        chunks = [memoryview(b"".join(chunks))] if 0 < size < CHUNK_BYTES else chunks
        while True:
            version = None
            try:
                async with self._open(method, path, chunks, headers=headers | resumption, **options) as (answer, body):
                    if answer.status_code != 206:
                        file.truncate(file.seek(0))
                    version = answer.headers.get("etag")
                    async for chunk in body:
                        file.write(chunk)
                        failures = _Failures() if answer.status_code == 206 else failures
                    return
            except (httpx.TransportError, ServiceError) as error:
                if method == "DELETE" and failures.since and getattr(error, "status", None) == 404:
                    return  # a try whose answer was lost has deleted it
                await self._wait(error, failures)
                resumption = {"Range": f"bytes={file.tell()}-", "If-Range": version} if version else resumption

    async def events(self, path: str, is_over: Callable[[], bool]) -> AsyncGenerator[bytes]:
        """The data of server-sent events. It reads to the stream's end, so that the connection can be used again."""
        failures = _Failures()
        while True:
            try:
                async with self._open("GET", path, (), timeout=min(self.timeout, SILENCE_SECONDS)) as (_, body):
                    rest = b""
                    async for chunk in body:
                        failures, (*lines, rest) = _Failures(), (rest + chunk).split(b"\n")
                        for line in (line for line in lines if line.startswith(b"data:")):
                            yield line.removeprefix(b"data:")
                if is_over():
                    return
                raise httpx.ReadError("it ended the stream of events")
            except (httpx.TransportError, ServiceError) as error:
                await self._wait(error, failures)

    @asynccontextmanager
    async def _open(self, method: str, path: str, chunks: Sequence[Any], **options: Any) -> Opened:
        async with self.transport.open(method, path, chunks, **options) as (answer, body), aclosing(body):  # type: ignore[type-var]
            self._has_answered = True
            if not answer.is_success:
                raise self._error(answer, b"".join([chunk async for chunk in body]))
            yield answer, body

    def _error(self, answer: httpx.Response, content: bytes) -> FilbertError:
        try:
            return Problem.model_validate_json(content).to_error()
        except ValidationError:
            return ServiceError(f"{self.url} answers {answer.status_code} {answer.reason_phrase}.", answer.status_code)

    async def _wait(self, error: httpx.TransportError | ServiceError, failures: _Failures) -> None:
        """Wait for the next try, or raise the error if there is to be none."""
        failures.since = failures.since or time.monotonic()
        patience = self.patience if self._has_answered else min(self.patience, FIRST_PATIENCE)
        is_over = time.monotonic() + failures.delay > failures.since + patience
        if isinstance(error, ServiceError) and (is_over or error.status not in PASSING_STATUSES):
            raise error
        if is_over:
            cause = str(error) or type(error).__name__
            raise ServiceError(f"The service at {self.url} does not answer: {cause}.") from None
        await self.transport.sleep(failures.delay * random.uniform(0.5, 1))
        failures.delay = min(2 * failures.delay, MAX_DELAY)
