"""Logs as lines of JSON, and Prometheus metrics."""

import functools
import json
import logging
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPMethod
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from filbert.api.schemas import UNFINISHED
from filbert.api.store import JobRecord

logger = logging.getLogger(__name__)

SECONDS = 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800, 10_800
USUAL_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    """What is passed as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "message": record.getMessage().strip()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        extra = {name: value for name, value in vars(record).items() if name not in USUAL_ATTRIBUTES}
        return json.dumps(line | extra, default=str)


LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "loggers": {"filbert": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}


class Metrics:
    """No label names a user or a job."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "filbert", "registry": self.registry}
        self.requests = Counter("requests", "Requests answered.", ["method", "route", "status"], **own)
        self.latency = Histogram("request_seconds", "Time to the end of an answer.", ["route"], buckets=SECONDS, **own)
        self.unfinished = Gauge("jobs", "Jobs that have not finished.", ["status"], **own)
        self.finished = Counter("jobs_finished", "Jobs that have finished.", ["kind", "status"], **own)
        self.work = Histogram("job_seconds", "Workers' time for a job.", ["kind"], buckets=SECONDS, **own)
        self.waiting = Histogram("job_wait_seconds", "Time to a job's first turn.", buckets=SECONDS, **own)
        self.crashes = Counter("worker_crashes", "Workers lost under jobs that have now finished.", **own)
        self.free = Gauge("disk_free_bytes", "Room in the data folder.", **own)

    def watch(self, jobs: Callable[[], list[JobRecord]], folder: Path) -> None:
        def count(status: str) -> int:
            return sum(job.status == status for job in jobs())

        for status in UNFINISHED:
            self.unfinished.labels(status).set_function(functools.partial(count, status))
        self.free.set_function(lambda: shutil.disk_usage(folder).free)

    def job_finished(self, job: JobRecord) -> None:
        self.finished.labels(job.kind, job.status).inc()
        self.work.labels(job.kind).observe(job.seconds)
        self.crashes.inc(job.crashes)
        if job.started_at:
            self.waiting.observe((job.started_at - job.created_at).total_seconds())
        facts = {"job": job.id, "kind": job.kind, "status": job.status, "error": job.error and job.error.error}
        logger.info("Job finished", extra=facts | {"seconds": round(job.seconds, 3)})


@dataclass(frozen=True)
class Observer:
    """Counts and logs each request, under an id that its answer carries."""

    app: ASGIApp
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, id, status = time.perf_counter(), uuid.uuid4().hex[:16], 500

        async def noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-Id": id, "X-Content-Type-Options": "nosniff"})
            await send(message)

        try:
            await self.app(scope, receive, noting)
        finally:
            seconds, route = time.perf_counter() - began, getattr(scope.get("route"), "path", "other")
            self.metrics.requests.labels(
                scope["method"] if scope["method"] in HTTPMethod else "other", route, status
            ).inc()
            self.metrics.latency.labels(route).observe(seconds)
            facts = {"request": id, "method": scope["method"], "path": scope["path"], "status": status}
            level = logging.DEBUG if route in ("/healthz", "/metrics") else logging.INFO
            logger.log(level, "Request", extra=facts | {"owner": scope.get("user"), "seconds": round(seconds, 4)})
