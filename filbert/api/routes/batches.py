"""Batches. Each is a job too, which is followed, cancelled and deleted under /v1/jobs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from filbert.api.bodies import BatchBody
from filbert.api.routes.common import Cursor, Here, Limit, gives, takes
from filbert.api.routes.jobs import TRACE, Found, Key, Selection, download, list_jobs, submit
from filbert.api.schemas import Job, Page, State
from filbert.api.store import JobRecord
from filbert.core.errors import ServiceError

router = APIRouter(prefix="/v1/batches", tags=["batches"])

TABLE_FORMS = "csv", "parquet", "bundle"
TableForm = Literal["json", "csv", "parquet", "bundle"] | None


async def _batch(job: Found) -> JobRecord:
    if job.kind != "batch":
        raise ServiceError(f"There is no batch {job.id!r}: that job is of the kind `{job.kind}`.", 404)
    return job


FoundBatch = Annotated[JobRecord, Depends(_batch)]


class ItemSelection(Selection):
    item: str
    """The item's label."""


@router.post("", status_code=202, openapi_extra=takes(BatchBody))
async def create_batch(here: Here, response: Response, key: Key = None) -> Job:
    return await submit(here, key, response, kind="batch")


@router.get("")
async def list_batches(here: Here, limit: Limit = 50, cursor: Cursor = None, status: State | None = None) -> Page[Job]:
    return await list_jobs(here, limit, cursor, status, "batch")


@router.get("/{id}")
async def get_batch(job: FoundBatch) -> Job:
    return job


@router.get("/{id}/table", responses=gives("A row for each scalar of each item", "json", *TABLE_FORMS))
async def get_table(here: Here, job: FoundBatch, format: TableForm = None) -> Response:
    """The summaries of the items that have finished."""
    return await download(here, job, "table", here.form(format, TABLE_FORMS))


@router.get("/{id}/items", responses=gives("A row for each item", "json", *TABLE_FORMS))
async def get_items(here: Here, job: FoundBatch, format: TableForm = None) -> Response:
    """The status, error and diagnosis of the items that have finished."""
    return await download(here, job, "items", here.form(format, TABLE_FORMS))


@router.get("/{id}/trace", responses=TRACE)
async def get_item_trace(here: Here, job: FoundBatch, selection: Annotated[ItemSelection, Query()]) -> Response:
    """The trace of one item, if the batch has `keep_traces`."""
    return await download(here, job, "result", here.form(selection.format), **selection.chosen())


@router.get("/{id}/archive", responses=gives("A zip file", "zip"))
async def get_archive(here: Here, job: FoundBatch) -> Response:
    """The folder that `filbert batch -o` would write."""
    return await download(here, job, "archive", "zip")
