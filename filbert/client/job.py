"""The handle of a job."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import uuid
import warnings
import zipfile
from collections.abc import AsyncGenerator, Sequence
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filbert.api import schemas
from filbert.client.connection import Connection
from filbert.core.errors import JobCancelledError, SamplingWarning, SettingsError, TraceError
from filbert.core.files import replacing
from filbert.core.progress import ProgressBars
from filbert.core.scores import score_from_tree
from filbert.core.trace_io import format_of

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from filbert.core.batches import Batch

PACKAGE = str(Path(__file__).parent)


def warn(*messages: str) -> None:
    for message in messages:
        warnings.warn(message, SamplingWarning, skip_file_prefixes=(PACKAGE,))


async def post_job(connection: Connection, path: str, body: dict[str, Any], key: str | None) -> AsyncJob:
    from filbert.core.bundle import to_parts

    answer = await connection.fetch("POST", path, to_parts(body), headers={"Idempotency-Key": key or uuid.uuid4().hex})
    return AsyncJob(connection, schemas.Job.model_validate_json(bytes(answer)))


class AsyncJob:
    """`info` is the state that was last seen."""

    def __init__(self, connection: Connection, info: schemas.Job) -> None:
        self._connection, self.info, self.id = connection, info, info.id
        self._path = f"/v1/jobs/{info.id}"

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.info.kind}, {self.info.status}>"

    def _seen(self, text: Any) -> schemas.Job:
        self.info = schemas.Job.model_validate_json(bytes(text))
        return self.info

    async def refresh(self) -> schemas.Job:
        return self._seen(await self._connection.fetch("GET", self._path))

    async def events(self) -> AsyncGenerator[schemas.Job]:
        """The job's state as it changes, until it has finished. A restart of the service does not end it."""
        async with aclosing(self._connection.events(f"{self._path}/events", lambda: self.info.is_finished)) as stream:
            async for text in stream:
                yield self._seen(text)

    async def wait(self, progress: bool = False) -> schemas.Job:
        """Wait until it has succeeded, failed or been cancelled."""
        with ProgressBars(progress) as bars:
            async with aclosing(self.events()) as states:
                async for state in states:
                    bars.update(state.progress)
        return self.info

    async def result(self, progress: bool = False, output: str | os.PathLike[str] | None = None) -> Any:
        """Wait, and then return, warn and raise as the local function would. `output` is for a batch."""
        if (info := await self.wait(progress)).status != "succeeded":
            raise info.error.to_error() if info.error else JobCancelledError(f"Job {self.id} was cancelled.")
        result: Any = await (self.batch(output) if info.kind == "batch" else self._value("trace"))
        warn(*info.warnings)
        return score_from_tree(result) if info.kind in ("loo", "kfold") else result

    async def batch(self, output: str | os.PathLike[str] | None = None) -> Batch:
        """The items of a batch that have finished. `output` is a new folder in which to keep them."""
        from filbert.core.batches import TRACES, Batch

        require_new_folder(output)
        folder = output or tempfile.mkdtemp(prefix="filbert-")
        with ExitStack() as cleanup, tempfile.TemporaryFile() as file:
            if output is None:
                cleanup.callback(shutil.rmtree, folder)
            await self._connection.download(file, "GET", f"/v1/batches/{self.id}/archive")
            await self._connection.transport.compute(lambda: zipfile.ZipFile(file).extractall(folder))
            batch = await self._connection.transport.compute(lambda: Batch.open(folder))
            if (Path(folder) / TRACES).exists():
                atexit.register(cleanup.pop_all().close)  # items read their traces from there
        return batch

    async def trace(
        self, var_names: Sequence[str] | None = None, groups: Sequence[str] | None = None, thin: int = 1
    ) -> xr.DataTree:
        """The trace, or of a job that has not succeeded, the draws so far. It does not wait."""
        trace: xr.DataTree = await self._value("trace", **_selection(var_names, groups, thin))
        return trace

    async def summary(self) -> pd.DataFrame:
        table: pd.DataFrame = (await self._value("summary"))["summary"]
        return table

    async def diagnose(self) -> list[str]:
        return list((await self._value("summary"))["diagnosis"])

    async def report(self) -> str:
        """A page of HTML that needs no other file."""
        return str(await self._connection.fetch("GET", f"{self._path}/report"), "utf-8")

    async def save(
        self,
        path: str | os.PathLike[str],
        var_names: Sequence[str] | None = None,
        groups: Sequence[str] | None = None,
        thin: int = 1,
    ) -> None:
        """Stream the trace to a file: as JSON if it ends in `.json`, as Zarr for `.zip`, and otherwise as netCDF."""
        query = {"format": format_of(Path(path)), **_selection(var_names, groups, thin)}
        try:
            with replacing(Path(path), durably=True) as draft, draft.open("wb") as file:
                await self._connection.download(file, "GET", f"{self._path}/trace", params=query)
        except OSError as error:
            raise TraceError(f"The trace cannot be written to {path}: {error.strerror}.") from None

    async def extend(self, draws: int, *, name: str | None = None, timeout: float | None = None) -> AsyncJob:
        """A new job, with this one's draws and that many more for each chain. It needs no warm-up."""
        body = {"draws": draws, "name": name, "timeout": timeout}
        return await post_job(self._connection, f"{self._path}/extend", body, None)

    async def cancel(self) -> schemas.Job:
        """Stop it. `trace` still gives the finished draws."""
        return self._seen(await self._connection.fetch("POST", f"{self._path}/cancel"))

    async def delete(self) -> None:
        await self._connection.fetch("DELETE", self._path)

    async def _value(self, part: str, **query: Any) -> Any:
        from filbert.core.bundle import read_bundle

        return read_bundle(
            await self._connection.fetch("GET", f"{self._path}/{part}", params={"format": "bundle", **query})
        )


def require_new_folder(output: str | os.PathLike[str] | None) -> None:
    if output is not None and (Path(output).is_file() or any(Path(output).glob("*"))):
        raise SettingsError(f"{output} is not an empty folder. Choose another `output`.")


def _selection(var_names: Sequence[str] | None, groups: Sequence[str] | None, thin: int) -> dict[str, Any]:
    names = {"var_names": var_names, "groups": groups}
    return {key: item if isinstance(item, str) else list(item) for key, item in names.items() if item} | {"thin": thin}
