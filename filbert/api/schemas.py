"""What the service answers with. The client reads it too, so this module is quick to import."""

import hashlib
from collections.abc import Buffer, Iterable
from datetime import datetime
from http import HTTPStatus
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from filbert.core import errors
from filbert.core.errors import encodable
from filbert.core.progress import Status

type Form = Literal["json", "netcdf", "zarr", "bundle"]
type State = Literal["queued", "running", "succeeded", "failed", "cancelled"]

BUNDLE = "application/vnd.filbert.bundle"
MEDIA_TYPES = {
    "json": "application/json",
    "netcdf": "application/x-netcdf",
    "zarr": "application/zip",
    "bundle": BUNDLE,
    "html": "text/html",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "zip": "application/zip",
}
TEMPORARY = "temporary/"  # salts the id of such a data set, so that it never replaces a lasting one
UNFINISHED = "queued", "running"
STATUSES = {errors.LimitError: 413, errors.JobCancelledError: 409, errors.KernelError: 500, errors.FilbertError: 422}


def content_hash(salt: str = "", parts: Iterable[Buffer] = ()) -> Any:
    """The id of an upload is the start of this. A client can so tell whether the service has its data."""
    digest = hashlib.sha256(salt.encode(errors="replace") + b"\0")
    for part in parts:
        digest.update(part)
    return digest


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Problem(Answer):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    error: str = "ServiceError"
    """The name of Filbert's exception."""
    field: str | None = None
    line: int | None = None
    column: int | None = None

    @classmethod
    def of(cls, error: errors.FilbertError, **members: Any) -> Self:
        status = getattr(error, "status", None) or next(STATUSES[kind] for kind in STATUSES if isinstance(error, kind))
        place = {name: getattr(error, name, None) for name in ("field", "line", "column")}
        members = {"status": status, "detail": str(error), "error": type(error).__name__} | place | members
        texts = {name: encodable(item) for name, item in members.items() if isinstance(item, str)}
        return cls(title=HTTPStatus(members["status"]).phrase, **members | texts)

    def to_error(self) -> errors.FilbertError:
        kinds = (kind for kind in vars(errors).values() if isinstance(kind, type))
        known = {kind.__name__: kind for kind in kinds if issubclass(kind, errors.FilbertError)}
        error = known.get(self.error, errors.ServiceError)(self.detail)
        vars(error).update(status=self.status, field=self.field, line=self.line, column=self.column)
        return error


class Job(Answer):
    id: str
    kind: str
    name: str | None = None
    status: State = "queued"
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    deadline: datetime | None = None
    """When it fails, if it has not finished."""
    seconds: float = 0.0
    """The time that workers have spent on it."""
    progress: Status = Status()
    warnings: list[str] = Field(default_factory=list)
    error: Problem | None = None

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED


class Upload(Answer):
    """A stored model or data set. Its id comes from its content, so sending it again changes nothing."""

    id: str
    name: str | None
    size: int
    """In bytes."""
    created_at: datetime


class StoredModel(Upload):
    model: str


class Page[Item](Answer):
    """Newest first."""

    items: list[Item]
    next: int | None
    """The `cursor` for the next page, if there is one."""
