"""The options of predictions, cross-validation, calibration and batches, for every interface."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from filbert.core.settings import Labels, Options, Settings


class EvaluationOptions(Options):
    """The options of `filbert.log_likelihood`."""

    device: str = Field("auto", pattern=r"^(auto|cpu|vulkan(:[0-9]+)?)$")
    """`auto`, `cpu`, `vulkan` or `vulkan:N`."""
    var_names: list[str] | None = Field(None, min_length=1)
    """The variables to give. By default, all."""


class PredictOptions(EvaluationOptions):
    """The options of `filbert.predict`."""

    seed: int | None = Field(None, ge=0, lt=2**63)
    """Makes the draws repeatable. Without it, one is drawn and recorded."""
    coords: dict[str, Labels] = Field(default={})
    """Labels for dimensions, by name."""


class PriorOptions(PredictOptions):
    """The options of `filbert.sample_prior`."""

    draws: int = Field(1000, ge=1, le=10**9)
    """The number of independent draws."""


class ScoreOptions(EvaluationOptions):
    """What `filbert.loo` and `filbert.kfold` share."""

    var_names: list[str] | None = Field(None, min_length=1)
    """The outcomes to score. By default, all."""
    joint: bool = False
    """Score the outcomes of a row together, as one observation."""
    seed: int | None = Field(None, ge=0, lt=2**63)
    """For folds and refits. By default the folds are fixed, and refits take the trace's seed."""
    progress: bool = True
    """Show progress on standard error."""


class LooOptions(ScoreOptions):
    """The options of `filbert.loo`."""

    refit: bool = False
    """Fit the model again without each row whose Pareto k is too high."""
    max_refits: int = Field(100, ge=1)
    """Refit at most this many rows, those with the highest k."""


class KFoldOptions(ScoreOptions):
    """The options of `filbert.kfold`."""

    k: int = Field(10, ge=2)
    """The number of folds, or of groups if those are fewer."""
    by: str | None = None
    """A column or a dimension of the model. Rows that share its value share a fold."""
    folds: Labels | None = None
    """A fold's label for each row, in place of `k` and `by`."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.folds is not None and self.by is not None:
            raise ValueError("give `folds` or `by`, not both")
        return self


class CompareOptions(Options):
    """The options of `filbert.compare`."""

    method: Literal["stacking", "pseudo-bma", "bb-pseudo-bma"] = "stacking"
    """How the models are weighted."""


class CalibrationOptions(Settings):
    """The options of `filbert.calibrate`: those of each fit, and these."""

    simulations: int = Field(200, ge=10, le=10**6)
    """How many data sets are simulated and fitted."""
    level: float = Field(0.01, gt=0, lt=1)
    """The chance, at most, that a sound model and sampler fail."""


class BatchOptions(Settings):
    """The options of `filbert.batch` that a request over HTTP may give: those of each fit, and these."""

    by: str | None = None
    """The column that splits one table into data sets."""
    deadline: float | None = Field(None, gt=0)
    """Seconds of sampling after which an item is given up."""
    keep_traces: bool = False
    """Keep each item's trace, beside its summary."""
    format: Literal["parquet", "csv"] = "parquet"
    """Of the tables in the output folder."""


class LocalBatchOptions(BatchOptions):
    """All options of `filbert.batch`. These two reach files and other machines."""

    output: Path | None = None
    """A folder for the results, which are written as they finish. A batch that is run again resumes there."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then do the fits."""
