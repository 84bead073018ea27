"""What routes share: the service, a request's body as a file, the form of an answer, and their OpenAPI entries."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.responses import FileResponse

from filbert.api.bodies import Body
from filbert.api.processes import scratch_folder
from filbert.api.schemas import BUNDLE, MEDIA_TYPES, content_hash
from filbert.api.service import Service
from filbert.core.errors import LimitError, ServiceError

CHUNK_BYTES = 2**20
BINARY = {"schema": {"type": "string", "format": "binary"}}

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next` of the page before.")]


@dataclass(frozen=True)
class Received:
    """The body is in `scratch/job/request`."""

    scratch: Path
    size: int
    digest: str


@dataclass(frozen=True)
class Context:
    request: Request
    service: Service
    owner: str
    stack: AsyncExitStack  # it closes when the answer has been sent

    @property
    def media_type(self) -> str:
        return self.request.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def receive_fields(self) -> Received:
        if self.media_type not in (MEDIA_TYPES["json"], BUNDLE):
            raise ServiceError("Send the body as JSON, with `Content-Type: application/json`.", 415)
        advice = " Send large data to /v1/datasets, and use it by its id."
        return await self.receive(self.service.settings.max_body_bytes, self.request.url.path, advice)

    async def receive(self, limit: int, salt: str, advice: str = "") -> Received:
        """The body goes to a file unparsed, so that no request can hold up the others."""
        too_large = LimitError(f"The body is larger than the limit of {limit:,} bytes.{advice}")
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise too_large
        scratch = await self.stack.enter_async_context(scratch_folder(self.service.store.scratch))
        (scratch / "job").mkdir()
        size, digest = 0, content_hash(salt)
        with (scratch / "job" / "request").open("wb") as file:
            async for chunk in self._decoded(limit, too_large):
                if (size := size + len(chunk)) > limit:
                    raise too_large
                digest.update(chunk)
                await asyncio.to_thread(file.write, chunk) if size > CHUNK_BYTES else file.write(chunk)
        return Received(scratch, size, digest.hexdigest())

    async def _decoded(self, limit: int, too_large: LimitError) -> AsyncIterator[bytes]:
        encoding = self.request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise ServiceError("The only `Content-Encoding` that the service reads is `gzip`.", 415)
        inflater, received = zlib.decompressobj(wbits=31), 0
        try:
            async for chunk in self.request.stream():
                if (received := received + len(chunk)) > limit:
                    raise too_large
                while encoding == "gzip" and chunk and not inflater.eof:
                    yield inflater.decompress(chunk, CHUNK_BYTES)
                    chunk = inflater.unconsumed_tail or inflater.unused_data
                if encoding == "gzip" and chunk:
                    raise zlib.error("more follows its end")
                yield chunk
            if encoding == "gzip" and not inflater.eof:
                raise zlib.error("it is cut short")
        except zlib.error as error:
            raise ServiceError(f"The body cannot be read as gzip: {error}.", 400) from None

    def form(self, asked: str | None, offered: Collection[str] = ("netcdf", "zarr", "bundle")) -> str:
        accepted = self.request.headers.get("accept", "").lower()
        return asked or next((form for form in offered if MEDIA_TYPES[form] in accepted), "json")

    async def while_connected[T](self, work: Awaitable[T]) -> T:
        """Call it once the body is read. The work is cancelled if the client leaves."""

        async def departure() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass

        task, watcher = asyncio.ensure_future(work), asyncio.ensure_future(departure())
        try:
            await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watcher.cancel()
            if task.cancel():
                await asyncio.wait([task])
        if task.cancelled():
            raise ServiceError("The client has left.", 408)
        return task.result()


async def _context(request: Request) -> AsyncIterator[Context]:
    async with AsyncExitStack() as stack:
        yield Context(request, request.app.state.service, request.user, stack)


Here = Annotated[Context, Depends(_context)]


class Download(FileResponse):
    chunk_size = CHUNK_BYTES

    def __init__(
        self, path: Path, form: str, filename: str | None = None, headers: dict[str, str] | None = None
    ) -> None:
        headers = {"Vary": "Accept", "Cache-Control": "private, no-cache", **(headers or {})}
        super().__init__(path, 200, headers, MEDIA_TYPES[form], filename=filename, stat_result=path.stat())


def takes(*bodies: type[Body]) -> dict[str, Any]:
    """For `openapi_extra`. FastAPI cannot see a body that a worker parses."""
    schemas = [{"$ref": f"#/components/schemas/{body.__name__}"} for body in bodies]
    examples = {body.__name__.removesuffix("Body"): {"value": body.example} for body in bodies}
    as_json = {"schema": {"anyOf": schemas} if schemas[1:] else schemas[0], "examples": examples}
    return {"requestBody": {"required": True, "content": {MEDIA_TYPES["json"]: as_json}}}


def gives(description: str, *forms: str) -> dict[int | str, dict[str, Any]]:
    """For `responses`."""
    content: dict[str, Any] = {MEDIA_TYPES[form]: {"schema": {}} if form == "json" else BINARY for form in forms}
    return {200: {"description": description, "content": content}}
