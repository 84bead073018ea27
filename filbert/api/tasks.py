"""The calls that a worker answers. One that has an answer for the client leaves it in `scratch/answer`."""

import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from filbert import inference
from filbert.api.bodies import CALL_BODIES, ExtendBody, ModelBody, job_body, read_fields, validated
from filbert.api.kinds import KINDS, Kind, PausedError, Sample
from filbert.api.views import part_of, write_answer
from filbert.api.work import Work
from filbert.core.bundle import File, read_bundle, write_bundle
from filbert.core.errors import SamplingWarning, ServiceError, SettingsError, encodable
from filbert.core.files import flush, write_archive
from filbert.core.scores import compare
from filbert.core.settings import chosen_seed
from filbert.evaluation.prediction import log_densities
from filbert.models.model import as_model

TASKS: dict[str, Callable[..., Any]] = {}
DENSITY = "log_density", "gradient"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_density": lambda **arguments: dict(zip(DENSITY, inference.log_density(**arguments), strict=True)),
    "log_densities": lambda **arguments: dict(zip(DENSITY, log_densities(**arguments), strict=True)),
    "leapfrog": lambda **arguments: inference.leapfrog(**arguments)._asdict(),
    "compare": compare,
}


def task[F: Callable[..., Any]](function: F) -> F:
    TASKS[function.__name__] = function
    return function


def _kind(work: Work, overrides: dict[str, Any]) -> Kind[Any]:
    body = job_body(read_fields(work.folder / "request") | overrides)
    return KINDS[body.kind](body, work)


@task
def devices(work: Work) -> list[dict[str, Any]]:
    return [asdict(info) for info in inference.devices()]


@task
def admit(
    work: Work, kind: str | None = None, overrides: dict[str, Any] | None = None, wanted: list[str] | None = None
) -> dict[str, Any]:
    """Check a job, and give the fields of its record. It has its seed from now on. Its trace must have `wanted`."""
    fields = read_fields(work.folder / "request")
    if kind and fields.get("kind", kind) != kind:
        raise SettingsError(f"This route is for jobs of the kind `{kind}`. Use /v1/jobs.", "kind")
    overrides = ({"kind": kind} if kind else {}) | (overrides or {})
    body = job_body(fields | overrides)
    (job := KINDS[body.kind](body, work)).check()
    if wanted and isinstance(job, Sample):
        job.require_stored(wanted)
    if body.can_pause and getattr(body, "seed", 0) is None:
        overrides["seed"] = chosen_seed(None)
    flush(work.folder / "request")
    return {"kind": body.kind, "name": body.name, "timeout": body.timeout, "overrides": overrides}


@task
def admit_extension(work: Work, parent: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """The new job is its parent's request and last checkpoint, with more draws."""
    more = validated(ExtendBody, read_fields(work.folder / "request"))
    (work.folder / "request").unlink()
    others = shutil.ignore_patterns("result", "cached-*")
    shutil.copytree(parent, work.folder, ignore=others, copy_function=os.link, dirs_exist_ok=True)
    if (first := Sample(_kind(work, overrides).body, work)).checkpoint() is None:
        raise ServiceError("The job was run by another version of Filbert, so it cannot go on. Sample again.", 409)
    changes = {"draws": first.body.draws + more.draws, "name": more.name or first.body.name, "timeout": more.timeout}
    return admit(work, overrides=overrides | changes)


@task
def take_turn(work: Work, overrides: dict[str, Any]) -> dict[str, Any]:
    with warnings.catch_warnings(record=True, action="always", category=SamplingWarning) as caught:
        try:
            work.keep("result", _kind(work, overrides).run())
        except PausedError:
            return {"is_paused": True, "progress": asdict(work.status)}
    messages = [encodable(str(item.message)) for item in caught or () if issubclass(item.category, SamplingWarning)]
    return {"is_paused": False, "progress": asdict(work.status), "warnings": messages}


@task
def view(work: Work, overrides: dict[str, Any], part: str, form: str, **selection: Any) -> None:
    kind, answer = _kind(work, overrides), work.scratch / "answer"
    result = kind.result()
    if part == "archive":
        write_archive(work.folder / "batch", answer)
    else:
        write_answer(part_of(result, part, **selection), form, answer, kind.body.name)


@task
def compute(work: Work, function: str, form: str) -> None:
    arguments = work.inputs.arguments(validated(CALL_BODIES[function], read_fields(work.folder / "request")))
    write_answer(FUNCTIONS[function](**arguments), form, work.scratch / "answer")


@task
def check_model(work: Work) -> dict[str, Any]:
    body = validated(ModelBody, read_fields(work.folder / "request"))
    as_model(body.model)
    return body.model_dump()


@task
def pack_dataset(work: Work, file_name: str | None) -> None:
    """The upload is a file of that name, or with none, a bundle."""
    upload, packed = work.folder / "request", work.scratch / "answer"
    content = read_bundle(upload) if file_name is None else File.of(upload, file_name)
    if isinstance(content, File):
        work.inputs.data(content)
    if file_name is None:
        upload.rename(packed)
    else:
        write_bundle(content, packed)
