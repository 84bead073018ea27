"""What requests hold. A field has the name of the Python function's parameter."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SkipValidation, ValidationError

from filbert.core.errors import ServiceError, SettingsError
from filbert.core.evaluation import (
    BatchOptions,
    CalibrationOptions,
    CompareOptions,
    EvaluationOptions,
    KFoldOptions,
    LooOptions,
    PredictOptions,
    PriorOptions,
)
from filbert.core.settings import Options, Placement, Settings

NAME = r"^[^\x00-\x1f\x7f]{1,200}$"
MODEL = "data y[row]\nmu ~ Normal(0, 10)\ny ~ Normal(mu, 1)"
EXAMPLE: dict[str, Any] = {"model": MODEL, "data": {"y": [0.3, 1.2, 0.8]}}
FITTED: dict[str, Any] = {"model": MODEL, "trace": {"job_id": "SAMPLE_JOB"}}


class ModelReference(Options):
    model_id: str


class DatasetReference(Options):
    dataset_id: str


class JobReference(Options):
    """The result of a job that has succeeded."""

    job_id: str


# `Inputs` checks these, because in a bundle they may also be tables, arrays and files.
type Table = DatasetReference | dict[str, Any]
type ModelInput = SkipValidation[str | ModelReference]
type DataInput = SkipValidation[Table | list[Table] | None]
type TraceInput = SkipValidation[JobReference | Table]
type Numbers = SkipValidation[float | list[Any] | dict[str, Any]]


class Body(Options):
    example: ClassVar[dict[str, Any]]
    forms: ClassVar[tuple[str, ...]] = "bundle", "json"  # of the answer to a call


class JobBody(Body):
    can_pause: ClassVar[bool] = False
    is_long: ClassVar[bool] = False  # so that jobs like it must leave a place for others

    kind: str
    name: str | None = Field(None, pattern=NAME)
    """For lists and reports."""
    timeout: float | None = Field(None, gt=0, le=1e9)
    """The job fails if it has not finished this many seconds after it was submitted."""


class SampleBody(Settings, JobBody):
    """`filbert.sample`."""

    example = EXAMPLE | {"seed": 1}
    can_pause = True

    kind: Literal["sample"] = "sample"
    model: ModelInput
    data: DataInput = None


class PriorBody(PriorOptions, JobBody):
    """`filbert.sample_prior`."""

    example = EXAMPLE | {"kind": "sample_prior"}

    kind: Literal["sample_prior"] = "sample_prior"
    model: ModelInput
    data: DataInput = None


class PredictBody(PredictOptions, JobBody):
    """`filbert.predict`."""

    example = FITTED | {"kind": "predict"}

    kind: Literal["predict"] = "predict"
    model: ModelInput
    trace: TraceInput
    new_data: DataInput = None


class LogLikelihoodBody(EvaluationOptions, JobBody):
    """`filbert.log_likelihood`."""

    example = FITTED | {"kind": "log_likelihood"}

    kind: Literal["log_likelihood"] = "log_likelihood"
    model: ModelInput
    trace: TraceInput


class LooBody(LooOptions, JobBody):
    """`filbert.loo`."""

    example = FITTED | {"kind": "loo"}

    kind: Literal["loo"] = "loo"
    model: ModelInput
    trace: TraceInput


class KFoldBody(KFoldOptions, JobBody):
    """`filbert.kfold`."""

    example = FITTED | {"kind": "kfold", "k": 2}
    is_long = True

    kind: Literal["kfold"] = "kfold"
    model: ModelInput
    trace: TraceInput


class CalibrateBody(CalibrationOptions, JobBody):
    """`filbert.calibrate`."""

    example = EXAMPLE | {"kind": "calibrate", "simulations": 50}
    is_long = True

    kind: Literal["calibrate"] = "calibrate"
    model: ModelInput
    data: DataInput = None
    simulator: ModelInput | None = None


class BatchBody(BatchOptions, JobBody):
    """`filbert.batch`. Without `by`, either `model` or `data` is a list, or an object by label."""

    example: ClassVar = {
        "kind": "batch",
        "model": MODEL,
        "data": {"y": [1, 2, 7, 8], "shop": list("aabb")},
        "by": "shop",
    }

    is_long = True

    kind: Literal["batch"] = "batch"
    model: SkipValidation[ModelInput | list[ModelInput] | dict[str, ModelInput]]
    data: DataInput = None


class ExtendBody(Body):
    example: ClassVar = {"draws": 1000}

    draws: int = Field(ge=1, le=10**9)
    """How many more draws each chain takes, before thinning."""
    name: str | None = Field(None, pattern=NAME)
    """By default, that of the first job."""
    timeout: float | None = Field(None, gt=0, le=1e9)
    """As for any job. That of the first job does not carry over."""


class ModelBody(Body):
    example: ClassVar = {"model": MODEL, "name": "mean"}

    model: Annotated[str, Field(pattern=r"^[^\x00]*$")]
    name: str | None = Field(None, pattern=NAME)


class LogDensityBody(Placement, Body):
    """`filbert.log_density`."""

    example = EXAMPLE | {"values": {"mu": 0.5}}

    model: ModelInput
    data: DataInput = None
    values: dict[str, Any]
    unconstrained: bool = False


class LogDensitiesBody(LogDensityBody):
    """`filbert.log_densities`: each value has leading axes for the points."""

    example = EXAMPLE | {"values": {"mu": [0.0, 0.5, 1.0]}}


class CompareBody(CompareOptions, Body):
    """`filbert.compare`, of jobs of the kind `loo` or `kfold`. With `Accept: text/html` the answer is a report."""

    example: ClassVar = {"scores": {"first": {"job_id": "FIRST_SCORE"}, "second": {"job_id": "SECOND_SCORE"}}}
    forms = "bundle", "html", "json"

    scores: dict[str, TraceInput]


class LeapfrogBody(Placement, Body):
    """`filbert.leapfrog`."""

    example = EXAMPLE | {"position": [0.0], "momentum": [1.0], "step_size": 0.1, "steps": 4}

    model: ModelInput
    data: DataInput = None
    position: Numbers
    momentum: Numbers
    step_size: Numbers
    steps: int
    inverse_metric: Numbers = 1.0


JOB_BODIES: dict[str, type[JobBody]] = {
    body.model_fields["kind"].default: body
    for body in (SampleBody, PriorBody, PredictBody, LogLikelihoodBody, LooBody, KFoldBody, CalibrateBody, BatchBody)
}
CALL_BODIES: dict[str, type[Body]] = {
    "log_density": LogDensityBody,
    "log_densities": LogDensitiesBody,
    "leapfrog": LeapfrogBody,
    "compare": CompareBody,
}


def read_fields(path: Path) -> dict[str, Any]:
    """A request's body, in JSON or as a bundle."""
    from filbert.core.bundle import is_bundle, read_bundle

    try:
        fields = read_bundle(path) if is_bundle(path) else json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ServiceError(f"The body is not JSON: {error}.", 400) from None
    if not isinstance(fields, dict) or not all(isinstance(name, str) for name in fields):
        raise SettingsError("The body must be an object, such as one with `model` and `data`.")
    return fields


def validated[B: Body](body: type[B], fields: Mapping[str, Any]) -> B:
    """It fails with the message of the Python function, and names the field."""
    for name, field in body.model_fields.items():
        if field.is_required() and name not in fields:
            raise SettingsError(f"`{name}` is required.", name)
    try:
        return body.of(fields)
    except SettingsError as error:
        if isinstance(cause := error.__context__, ValidationError):
            error.field = next(map(str, cause.errors()[0]["loc"]), None)
        raise


def job_body(fields: Mapping[str, Any]) -> JobBody:
    kind = fields.get("kind", "sample")
    if not isinstance(kind, str) or kind not in JOB_BODIES:
        raise SettingsError(f"`kind` is one of {', '.join(JOB_BODIES)}.", "kind")
    return validated(JOB_BODIES[kind], fields)
