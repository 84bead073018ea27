"""The job page, the gallery, devices, health and metrics."""

import functools
from pathlib import Path
from typing import Any

import prometheus_client
from fastapi import APIRouter, Response
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse

from filbert.api.routes.common import Here
from filbert.api.schemas import Answer
from filbert.report.html import TEMPLATES, render

router = APIRouter(tags=["system"])

# A wheel has the gallery inside the package, and a clone beside it.
GALLERIES = Path(__file__).parents[1] / "gallery", Path(__file__).parents[3] / "models"
POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"


class Example(Answer):
    name: str
    model: str
    data_name: str
    data: str
    """The text of the data file."""


@functools.cache
def _examples() -> list[Example]:
    folder = next(filter(Path.is_dir, GALLERIES))
    files = ((model, data) for model in sorted(folder.glob("*.model")) for data in folder.glob(f"{model.stem}.[cj]s*"))
    return [
        Example(name=model.stem, model=model.read_text("utf-8"), data_name=data.name, data=data.read_text("utf-8"))
        for model, data in files
    ]


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return HTMLResponse(render("page"), headers={"Content-Security-Policy": POLICY})


@router.get("/page.js", include_in_schema=False)
async def script() -> Response:
    return FileResponse(TEMPLATES / "page.js", media_type="text/javascript", headers={"Cache-Control": "no-cache"})


@router.get("/v1/gallery")
def list_examples() -> list[Example]:
    return _examples()


@router.get("/v1/devices")
async def list_devices(here: Here) -> list[dict[str, Any]]:
    return here.service.devices


@router.get("/healthz", openapi_extra={"security": [{}]})
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(here: Here) -> Response:
    text = prometheus_client.generate_latest(here.service.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
