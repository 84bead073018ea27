"""`AsyncClient`, which has all of the client's logic."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from filbert.api import schemas
from filbert.client.arguments import model_texts, portable_arguments, portable_data, portable_model
from filbert.client.connection import AsyncTransport, BlockingTransport, Connection
from filbert.client.job import AsyncJob, post_job, require_new_folder, warn
from filbert.core.errors import FilbertError, ServiceError, SettingsError

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import NDArray

    from filbert.core.batches import Batch
    from filbert.inference import Steps
    from filbert.kernel.device import DeviceInfo

DEFAULT_URL = "http://127.0.0.1:8000"
# Larger data is stored as a temporary data set, and so is sent only once for the jobs that share it.
MAX_INLINE_BYTES = 500_000
PLURALS: dict[type, str] = {schemas.Job: "jobs", schemas.StoredModel: "models", schemas.Upload: "datasets"}


class AsyncClient:
    """Filbert's functions, run by a service.

    `api_key` defaults to the variable FILBERT_API_KEY. `timeout` is the longest wait for an answer, in seconds, and
    not for a job. While the service is away or busy, requests are repeated for `patience` seconds.
    """

    _transport: type[AsyncTransport | BlockingTransport] = AsyncTransport

    def __init__(
        self, url: str = DEFAULT_URL, api_key: str | None = None, *, timeout: float = 600, patience: float = 120
    ) -> None:
        self._connection = Connection(self._transport, url, api_key, timeout, patience)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.transport.close()

    async def sample(self, /, model: Any, data: Any = None, **options: Any) -> xr.DataTree:
        """Like `filbert.sample`. Ctrl-C cancels the job, and keeps the finished draws."""
        trace: xr.DataTree = await self._complete("sample", model=model, data=data, **options)
        return trace

    async def sample_prior(self, /, model: Any, data: Any = None, **options: Any) -> xr.DataTree:
        """Like `filbert.sample_prior`."""
        trace: xr.DataTree = await self._complete("sample_prior", model=model, data=data, **options)
        return trace

    async def predict(self, /, model: Any, trace: Any, new_data: Any = None, **options: Any) -> xr.DataTree:
        """Like `filbert.predict`. Here and below, a job that has succeeded can stand in the place of its trace."""
        result: xr.DataTree = await self._complete("predict", model=model, trace=trace, new_data=new_data, **options)
        return result

    async def log_likelihood(self, /, model: Any, trace: Any, **options: Any) -> xr.DataTree:
        """Like `filbert.log_likelihood`."""
        result: xr.DataTree = await self._complete("log_likelihood", model=model, trace=trace, **options)
        return result

    async def loo(self, /, model: Any, trace: Any, **options: Any) -> Any:
        """Like `filbert.loo`."""
        return await self._complete("loo", model=model, trace=trace, **options)

    async def kfold(self, /, model: Any, trace: Any, **options: Any) -> Any:
        """Like `filbert.kfold`."""
        return await self._complete("kfold", model=model, trace=trace, **options)

    async def calibrate(self, /, model: Any, data: Any = None, simulator: Any = None, **options: Any) -> xr.DataTree:
        """Like `filbert.calibrate`."""
        result: xr.DataTree = await self._complete("calibrate", model=model, data=data, simulator=simulator, **options)
        return result

    async def batch(self, /, model: Any, data: Any = None, **options: Any) -> Batch:
        """Like `filbert.batch`. `output` is a new folder on this machine, which is written at the end, or on Ctrl-C."""
        require_new_folder(output := options.pop("output", None))
        batch: Batch = await self._complete("batch", output, model=model, data=data, **options)
        return batch

    async def submit(
        self, /, model: Any, data: Any = None, *, idempotency_key: str | None = None, **options: Any
    ) -> AsyncJob:
        """Start a job and give its handle. It takes `name`, `timeout`, and the arguments of `sample`, or
        with `kind`, those of the function of that name.
        """
        arguments = {"model": model, **({} if data is None else {"data": data}), **options}
        return await self._send(arguments, lambda body: post_job(self._connection, "/v1/jobs", body, idempotency_key))

    async def job(self, id: str) -> AsyncJob:
        answer = await self._connection.fetch("GET", f"/v1/jobs/{quote(id, safe='')}")
        return AsyncJob(self._connection, schemas.Job.model_validate_json(bytes(answer)))

    async def jobs(self, status: schemas.State | None = None, limit: int = 100) -> list[AsyncJob]:
        """The newest ones first."""
        found: list[schemas.Job] = []
        query: dict[str, Any] = {"status": status} if status else {}
        while len(found) < limit and query.get("cursor", 0) is not None:
            answer = await self._connection.fetch(
                "GET", "/v1/jobs", params=query | {"limit": min(limit - len(found), 1000)}
            )
            page = schemas.Page[schemas.Job].model_validate_json(bytes(answer))
            found, query["cursor"] = found + page.items, page.next
        return [AsyncJob(self._connection, info) for info in found]

    async def upload(self, data: Any, name: str | None = None) -> schemas.Upload:
        """Store anything that `sample` takes as data. What it gives can stand in the data's place."""
        from filbert.core.bundle import to_parts

        return await self._upload(await self._connection.transport.compute(lambda: to_parts(portable_data(data))), name)

    async def upload_model(self, model: Any, name: str | None = None) -> schemas.StoredModel:
        """Store a model. What it gives can stand in the model's place."""
        from filbert.core.bundle import to_parts

        answer = await self._connection.fetch(
            "POST", "/v1/models", to_parts({"model": portable_model(model), "name": name})
        )
        return schemas.StoredModel.model_validate_json(bytes(answer))

    async def delete(self, item: Any) -> None:
        """Remove a job, a stored model or a data set."""
        info = getattr(item, "info", item)
        if not (plural := PLURALS.get(type(info))):
            raise SettingsError(
                f"`delete` takes a job, or what `upload` or `upload_model` gave, not {type(item).__name__}. "
                "For a job's id, use `client.job(id).delete()`."
            )
        await self._connection.fetch("DELETE", f"/v1/{plural}/{info.id}")

    async def log_density(
        self, /, model: Any, data: Any, values: Any, **options: Any
    ) -> tuple[float, dict[str, NDArray[Any]]]:
        """Like `filbert.log_density`."""
        answer = await self._call("log-density", model=model, data=data, values=values, **options)
        return answer["log_density"], answer["gradient"]

    async def log_densities(
        self, /, model: Any, data: Any, values: Any, **options: Any
    ) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
        """Like `filbert.log_densities`."""
        answer = await self._call("log-densities", model=model, data=data, values=values, **options)
        return answer["log_density"], answer["gradient"]

    async def leapfrog(
        self, /, model: Any, data: Any, position: Any, momentum: Any, step_size: Any, steps: int, **options: Any
    ) -> Steps:
        """Like `filbert.leapfrog`."""
        from filbert.inference import Steps

        start = {"position": position, "momentum": momentum, "step_size": step_size, "steps": steps}
        return Steps(**await self._call("leapfrog", model=model, data=data, **start, **options))

    async def devices(self) -> list[DeviceInfo]:
        from filbert.kernel.device import DeviceInfo

        answer = json.loads(bytes(await self._connection.fetch("GET", "/v1/devices")))
        return [DeviceInfo(**info | {"missing": tuple(info["missing"])}) for info in answer]

    async def _complete(self, kind: str, output: Any = None, /, **arguments: Any) -> Any:
        job = await self.submit(**arguments | {"kind": kind})
        try:
            return await job.result(arguments.get("progress", True), output)
        except (KeyboardInterrupt, asyncio.CancelledError) as interruption:
            interruption.add_note(f"The job's id is {job.id}.")
            with suppress(FilbertError):
                await job.cancel()
                if kind == "batch" and isinstance(interruption, KeyboardInterrupt):
                    batch = await job.batch(output)
                    if output is None:
                        warn(f"The batch was interrupted, and has the {len(batch):,} items that were done.")
                        batch.was_interrupted = True
                        return batch
                if kind == "sample" and isinstance(interruption, KeyboardInterrupt):
                    trace = await job.trace()
                    warn(
                        f"The run was interrupted. The trace has the first {trace['posterior'].sizes['draw']:,} draws."
                    )
                    return trace
            raise

    async def _call(self, route: str, /, **arguments: Any) -> Any:
        from filbert.core.bundle import read_bundle, to_parts

        post = functools.partial(self._connection.fetch, "POST", f"/v1/{route}", headers={"Accept": schemas.BUNDLE})
        return read_bundle(await self._send(arguments, lambda body: post(to_parts(body))))

    async def _send[T](self, arguments: dict[str, Any], post: Callable[[dict[str, Any]], Awaitable[T]]) -> T:
        fitted = await self._fitted(arguments)
        body = await self._connection.transport.compute(functools.partial(portable_arguments, arguments, fitted))
        try:
            return await post(await self._with_uploads(body))
        except ServiceError as error:
            if error.status != 404:
                raise
        return await post(await self._with_uploads(body))  # an upload may just have gone with another job

    async def _fitted(self, arguments: dict[str, Any]) -> Any:
        """One draw of a job stands for its trace, where the labels of a matrix's columns are needed."""
        from filbert.client.columns import request_of

        info = getattr(trace := arguments.get("trace"), "info", trace)
        if isinstance(info, schemas.Job) and arguments.get("new_data") is not None:
            with suppress(ServiceError):
                if any(request_of(text, {}, None).matrices for text in model_texts(arguments["model"])):
                    return await AsyncJob(self._connection, info).trace(thin=10**9)
        return trace

    async def _with_uploads(self, given: dict[str, Any]) -> dict[str, Any]:
        from filbert.core.bundle import to_parts

        body, compute = dict(given), self._connection.transport.compute
        for name in body.keys() & {"model", "data", "new_data", "trace"}:
            parts = await compute(functools.partial(to_parts, body[name]))
            if sum(map(len, parts)) > MAX_INLINE_BYTES and not isinstance(body[name], str):
                body[name] = portable_data(await self._upload(parts, temporary=True))
        return body

    async def _upload(
        self, parts: list[memoryview], name: str | None = None, temporary: bool = False
    ) -> schemas.Upload:
        salt = schemas.TEMPORARY * temporary
        id = await self._connection.transport.compute(lambda: schemas.content_hash(salt, parts).hexdigest()[:32])
        with suppress(ServiceError):
            stored = schemas.Upload.model_validate_json(
                bytes(await self._connection.fetch("POST", f"/v1/datasets/{id}/touch"))
            )
            if name in (None, stored.name):
                return stored
        query = {"temporary": temporary, **({"name": name} if name else {})}
        answer = await self._connection.fetch("POST", "/v1/datasets", parts, params=query)
        return schemas.Upload.model_validate_json(bytes(answer))
