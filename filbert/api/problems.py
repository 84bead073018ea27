"""Errors as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from filbert.core.errors import DeviceError, FilbertError, KernelError, LimitError, ModelError

STATUSES: dict[type[FilbertError], int] = {LimitError: 413, DeviceError: 503, KernelError: 500, FilbertError: 422}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **members: Any) -> JSONResponse:
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
        **members,
    }
    return JSONResponse(document, status, headers, media_type="application/problem+json")


def report_problems(app: FastAPI) -> None:
    @app.exception_handler(FilbertError)
    def filbert_error(request: Request, error: FilbertError) -> JSONResponse:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        place = {"line": error.line, "column": error.column} if isinstance(error, ModelError) and error.line else {}
        return problem(status, _encodable(str(error)), None, error=type(error).__name__, **place)

    @app.exception_handler(RequestValidationError)
    def invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return problem(400, f"The body is not JSON: {first['ctx']['error']}, at character {first['loc'][1]}.")
        if isinstance(first["input"], bytes):
            return problem(415, "Send the body as JSON, with `Content-Type: application/json`.")
        field = _encodable(".".join(map(str, first["loc"][1:])))
        detail = f"`{field or 'body'}`: {first['msg'].removeprefix('Value error, ')}."
        return problem(422, detail, error="SettingsError", field=field or None)

    @app.exception_handler(HTTPException)
    def http_error(request: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(Exception)
    def unexpected(request: Request, error: Exception) -> JSONResponse:
        return problem(500, "The service failed. Its log has the cause.")


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
