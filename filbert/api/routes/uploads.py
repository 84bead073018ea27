"""Models and data sets, which are sent once and used by id."""

import json
import time
from typing import Annotated

from fastapi import APIRouter, Query

from filbert.api.bodies import NAME, ModelBody
from filbert.api.routes.common import BINARY, Cursor, Here, Limit, takes
from filbert.api.schemas import BUNDLE, TEMPORARY, Page, StoredModel, Upload, content_hash
from filbert.api.store import DatasetRecord, ModelRecord
from filbert.core.errors import ServiceError

router = APIRouter(prefix="/v1", tags=["uploads"])

SUFFIXES = {
    "text/csv": ".csv",
    "text/tab-separated-values": ".tsv",
    "application/json": ".json",
    "application/vnd.apache.parquet": ".parquet",
    "application/x-npz": ".npz",
    "application/x-netcdf": ".nc",
}
FILES = dict.fromkeys([*SUFFIXES, BUNDLE], BINARY) | {
    "text/csv": {"schema": {"type": "string"}, "example": "y\n0.3\n1.2\n0.8\n"},
    "application/json": {"schema": {"type": "object"}, "example": {"y": [0.3, 1.2, 0.8]}},
}


@router.post("/models", status_code=201, openapi_extra=takes(ModelBody))
async def create_model(here: Here) -> StoredModel:
    """Check a model and store it. Use it as `"model": {"model_id": …}`."""
    service, scratch = here.service, (await here.receive_fields()).scratch
    fields = await service.clerks.call("check_model", owner=here.owner, folder=scratch / "job", scratch=scratch)
    id, size = content_hash(json.dumps(fields)).hexdigest()[:32], len(fields["model"].encode())
    model = ModelRecord(id=id, owner=here.owner, size=size, created_at=time.time(), **fields)
    await service.query(service.store.save, model)
    return model


@router.post("/datasets", status_code=201, openapi_extra={"requestBody": {"required": True, "content": FILES}})
async def create_dataset(
    here: Here,
    name: Annotated[str | None, Query(pattern=NAME, description="Such as `radon.csv`.")] = None,
    temporary: Annotated[bool, Query(description="Delete it with the last job that uses it.")] = False,
) -> Upload:
    """Store a file, in the format that its `name` or else its `Content-Type` shows.

    Use it as `"data": {"dataset_id": …}`.
    """
    file_name = None if here.media_type == BUNDLE else name or "data"
    if file_name and not file_name.lower().endswith((*SUFFIXES.values(), ".txt", ".pq", ".nc4")):
        file_name += SUFFIXES.get(here.media_type, "")
    if file_name and "." not in file_name:
        raise ServiceError(f"Give the file's name, as in `?name=data.csv`, or send one of {', '.join(SUFFIXES)}.", 415)
    body = await here.receive(here.service.settings.max_dataset_bytes, TEMPORARY * temporary + (file_name or ""))
    dataset = DatasetRecord(
        id=body.digest[:32], owner=here.owner, name=name, size=body.size, temporary=temporary, created_at=time.time()
    )
    await here.service.add_dataset(dataset, body.scratch, file_name)
    return dataset


@router.post("/datasets/{id}/touch")
async def touch_dataset(here: Here, id: str) -> Upload:
    """Count it as used now, as sending it again would."""
    return await here.service.query(here.service.store.touch, here.owner, id)


def _add_routes(noun: str, record: type[ModelRecord | DatasetRecord], answer: type[Upload]) -> None:
    @router.get(f"/{noun}s", name=f"list_{noun}s", response_model=Page[Upload])
    async def page(here: Here, limit: Limit = 50, cursor: Cursor = None) -> object:
        return await here.service.query(here.service.store.page, record, limit, cursor, owner=here.owner)

    @router.get(f"/{noun}s/{{id}}", name=f"get_{noun}", response_model=answer)
    async def get(here: Here, id: str) -> object:
        return await here.service.query(here.service.store.get, record, here.owner, id)

    @router.delete(f"/{noun}s/{{id}}", name=f"delete_{noun}", status_code=204)
    async def delete(here: Here, id: str) -> None:
        """Jobs that use it keep their own link to it."""
        await here.service.delete(await here.service.query(here.service.store.get, record, here.owner, id))


_add_routes("model", ModelRecord, StoredModel)
_add_routes("dataset", DatasetRecord, Upload)
