"""Submitting, following and ending jobs, and fetching their results."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, Field

from filbert.api.bodies import JOB_BODIES, ExtendBody, SampleBody
from filbert.api.guard import problem_response
from filbert.api.routes.common import Context, Cursor, Download, Here, Limit, gives, takes
from filbert.api.schemas import Form, Job, Page, Problem, State
from filbert.api.store import JobRecord
from filbert.core.errors import JobCancelledError, ServiceError
from filbert.core.trace_io import SUFFIXES

router = APIRouter(prefix="/v1", tags=["jobs"])

TRACE = gives("The trace", "json", "netcdf", "zarr", "bundle")
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,200}$",
        description="A request that is repeated with the same key gives the first one's job.",
    ),
]


async def _job(id: str, here: Here) -> JobRecord:
    return await here.service.job(here.owner, id)


Found = Annotated[JobRecord, Depends(_job)]


class Selection(BaseModel, use_attribute_docstrings=True):
    format: Form | None = None
    """In place of the `Accept` header. Zarr comes as a zip file."""
    var_names: list[str] | None = Field(None, max_length=1000)
    """The variables with draws to give, repeated or with commas between them."""
    groups: list[str] | None = Field(None, max_length=100)
    thin: int = Field(1, ge=1, le=10**9)
    """Give one draw in this many."""

    def chosen(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"format"}, exclude_defaults=True)
        return {name: ",".join(item).split(",") if isinstance(item, list) else item for name, item in given.items()}


async def submit(here: Context, key: str | None, response: Response, **arguments: Any) -> JobRecord:
    if key is None:
        here.service.require_room(here.owner)
    body = await here.receive_fields()
    job = await here.service.submit(here.owner, body.scratch, body.digest, key, **arguments)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


async def download(here: Context, job: JobRecord, part: str, form: str, **selection: Any) -> Download:
    path = await here.while_connected(here.service.view(job, here.stack, part, form, **selection))
    return Download(path, form, None if form in ("json", "html") else job.id + SUFFIXES.get(form, f".{form}"))


@router.post("/sample", openapi_extra=takes(SampleBody), responses=TRACE)
async def sample(here: Here, response: Response, selection: Annotated[Selection, Query()], key: Key = None) -> Response:
    """Sample, wait, and answer with the trace. Without an `Idempotency-Key`, leaving cancels the job."""

    async def last_state() -> JobRecord:
        async for state in here.service.watch(job):
            latest = state
        return latest

    job = await submit(here, key, response, kind="sample", wanted=selection.chosen().get("var_names"))
    try:
        job = await here.while_connected(last_state())
    except ServiceError:
        if key is None:
            await here.service.cancel(job)
        raise
    if job.status == "succeeded":
        answer: Response = await download(here, job, "result", here.form(selection.format), **selection.chosen())
    elif job.is_finished:
        answer = problem_response(job.error or Problem.of(JobCancelledError("The job was cancelled.")))
    else:
        answer = problem_response(Problem.of(ServiceError(f"The service is stopping. Job {job.id} will go on.", 503)))
    answer.headers["Location"] = response.headers["Location"]
    return answer


@router.post("/jobs", status_code=202, openapi_extra=takes(*JOB_BODIES.values()))
async def create_job(here: Here, response: Response, key: Key = None) -> Job:
    """Check a job and store it. Once it is acknowledged, it outlasts any restart."""
    return await submit(here, key, response)


@router.get("/jobs")
async def list_jobs(
    here: Here,
    limit: Limit = 50,
    cursor: Cursor = None,
    status: State | None = None,
    kind: Annotated[str | None, Query(pattern="^[a-z_]{1,40}$")] = None,
) -> Page[Job]:
    service, equal = here.service, {"owner": here.owner, "status": status, "kind": kind}
    page = await service.query(service.store.page, JobRecord, limit, cursor, **{k: v for k, v in equal.items() if v})
    return Page(items=list(map(service.current, page.items)), next=page.next)


@router.get("/jobs/{id}")
async def get_job(job: Found) -> Job:
    return job


@router.delete("/jobs/{id}", status_code=204)
async def delete_job(here: Here, job: Found) -> None:
    """Stop a job, and remove it with its files."""
    await here.service.delete(job)


@router.post("/jobs/{id}/cancel")
async def cancel_job(here: Here, job: Found) -> Job:
    """Stop a job, and keep its finished draws. A job that has ended stays as it is."""
    return await here.service.cancel(job)


@router.post("/jobs/{id}/extend", status_code=202, openapi_extra=takes(ExtendBody))
async def extend_job(here: Here, job: Found, response: Response, key: Key = None) -> Job:
    """Make a new job that has this one's draws and takes more, without a new warm-up."""
    if (job.kind, job.status) != ("sample", "succeeded"):
        raise ServiceError("Only a `sample` job that has succeeded can take more draws.", 409)
    parent = here.service.store.path(job)
    return await submit(here, key, response, task="admit_extension", parent=parent, overrides=job.overrides)


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def follow_job(here: Here, job: Found) -> AsyncIterator[ServerSentEvent]:
    """`progress` events, and a last one named `done`. Each has the whole job, so none is missed by reconnecting."""
    async for state in here.service.watch(job):
        text = state.model_dump_json(include=set(Job.model_fields))
        yield ServerSentEvent(event="done" if state.is_finished else "progress", raw_data=text)


@router.get("/jobs/{id}/trace", responses=TRACE)
async def get_trace(here: Here, job: Found, selection: Annotated[Selection, Query()]) -> Response:
    """The trace, or of a job that has not succeeded, the draws so far. A score or a calibration comes like a trace."""
    if job.kind == "batch":
        raise ServiceError(f"The results of a batch are under /v1/batches/{job.id}: `table`, `items` and `trace`.", 409)
    return await download(here, job, "result", here.form(selection.format), **selection.chosen())


@router.get("/jobs/{id}/summary", responses=gives("`summary` by row, and `diagnosis`", "json", "bundle"))
async def get_summary(here: Here, job: Found, format: Literal["json", "bundle"] | None = None) -> Response:
    return await download(here, job, "summary", here.form(format, ["bundle"]))


@router.get("/jobs/{id}/report", responses=gives("A page that needs no other file", "html"))
async def get_report(here: Here, job: Found) -> Response:
    return await download(here, job, "report", "html")
