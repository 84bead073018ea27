"""The commands for predictions, scores, calibration and batches."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import filbert
from filbert.cli.options import AllRows, DataFiles, ModelFile, Output, ReportFile, TraceFile, parsed, with_options
from filbert.cli.results import FAILED_CHECK, INTERRUPTED, Results, telling
from filbert.core import evaluation
from filbert.core.errors import DataError, SettingsError, TraceError
from filbert.core.scores import score_from_tree, score_to_tree
from filbert.core.settings import Placement

app = typer.Typer()


@app.command()
@with_options(evaluation.LocalBatchOptions)
def batch(
    model: ModelFile,
    files: Annotated[list[Path] | None, typer.Argument(metavar="[MODEL]... [DATA]...")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the results. Running again resumes there.")
    ] = None,
    report: ReportFile = None,
    all_rows: AllRows = False,
    **options: Any,
) -> None:
    """Fit a model to each part of a table (--by), or to each data file. Or fit each .model file to one data set."""
    others = [path for path in files or () if path.suffix == ".model"]
    data = [path for path in files or () if path not in others]
    results, given = Results([model, *others, *data], None, report, all_rows), parsed(options | {"output": output})
    if len(data) == 1 and not others and "by" not in given:
        raise DataError("Name the column that splits the table with --by, or give several data files or models.")
    items = (_by_name([model, *others]), data) if others else (model, data if "by" in given else _by_name(data))
    result = telling(lambda: filbert.batch(*items, **given))
    print(f"{len(result):,} items{f', in {output}' if output else ''}.", file=sys.stderr)
    results.present(result, model.stem)
    if result.was_interrupted:
        raise typer.Exit(INTERRUPTED)
    if (result.statuses["status"] != "succeeded").any():
        raise typer.Exit(FAILED_CHECK)


def _by_name(paths: list[Path]) -> dict[str, Path]:
    short = {path.stem: path for path in paths}
    return short if len(short) == len(paths) else {str(path): path for path in paths}


@app.command()
@with_options(evaluation.PriorOptions)
def prior(
    model: ModelFile,
    data: DataFiles = None,
    output: Output = None,
    report: ReportFile = None,
    all_rows: AllRows = False,
    **options: Any,
) -> None:
    """Draw parameters from their priors, and outcomes given those."""
    results = Results([model, *(data or ())], output, report, all_rows)
    results.present(telling(lambda: filbert.sample_prior(model, data, **parsed(options))), model.stem)


@app.command()
@with_options(evaluation.PredictOptions)
def predict(
    model: ModelFile,
    trace: TraceFile,
    data: DataFiles = None,
    output: Output = None,
    report: ReportFile = None,
    all_rows: AllRows = False,
    **options: Any,
) -> None:
    """Draw outcomes from the posterior: for the fitted rows, or for new data."""
    results, fitted = Results([model, trace, *(data or ())], output, report, all_rows), filbert.read_trace(trace)
    results.present(telling(lambda: filbert.predict(model, fitted, data or None, **parsed(options))), model.stem)


@app.command()
@with_options(evaluation.EvaluationOptions)
def log_likelihood(
    model: ModelFile,
    trace: TraceFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="Write the trace with its new group here.")],
    **options: Any,
) -> None:
    """Add the log density of each observation at each draw to a trace."""
    from filbert.core.trace_io import write_trace

    Results([model, trace], output, None)
    write_trace(filbert.log_likelihood(model, filbert.read_trace(trace), **parsed(options)), output)


@app.command()
@with_options(Placement)
def log_density(
    model: ModelFile,
    data: DataFiles = None,
    *,
    values: Annotated[Path, typer.Option(help="JSON with each parameter's value, with leading axes for many points.")],
    unconstrained: Annotated[bool, typer.Option(help="The values are on the real line.")] = False,
    **options: Any,
) -> None:
    """Print the log density and its gradient, at one point or many, as JSON."""
    from filbert.core.strict_json import json_parts

    try:
        points = json.loads(values.read_bytes())
    except (OSError, ValueError) as error:
        raise SettingsError(f"--values takes a file of JSON: {error}.") from None
    value, gradient = filbert.log_densities(model, data, points, unconstrained=unconstrained, **parsed(options))
    sys.stdout.buffer.writelines([*json_parts({"log_density": value, "gradient": gradient}), b"\n"])


@app.command()
@with_options(evaluation.LooOptions)
def loo(model: ModelFile, trace: TraceFile, output: Output = None, report: ReportFile = None, **options: Any) -> None:
    """Score predictions by leave-one-out cross-validation (PSIS-LOO)."""
    results, fitted = Results([model, trace], output, report), filbert.read_trace(trace)
    results.present(score_to_tree(telling(lambda: filbert.loo(model, fitted, **parsed(options)))), model.stem)


@app.command()
@with_options(evaluation.KFoldOptions)
def kfold(model: ModelFile, trace: TraceFile, output: Output = None, report: ReportFile = None, **options: Any) -> None:
    """Score predictions by k-fold cross-validation."""
    results, fitted = Results([model, trace], output, report), filbert.read_trace(trace)
    results.present(score_to_tree(telling(lambda: filbert.kfold(model, fitted, **parsed(options)))), model.stem)


@app.command()
@with_options(evaluation.CompareOptions)
def compare(
    scores: Annotated[list[Path], typer.Argument(metavar="SCORE...", help="Files from `loo -o` or `kfold -o`.")],
    report: ReportFile = None,
    **options: Any,
) -> None:
    """Rank models by their scores."""
    results, trees = (
        Results(scores, None, report, True),
        {name: filbert.read_trace(path) for name, path in _by_name(scores).items()},
    )
    for name in (name for name, tree in trees.items() if "score" not in tree.children):
        raise TraceError(f"{name} is no score. Make one with `filbert loo MODEL TRACE -o SCORE`.")
    results.present(filbert.compare({name: score_from_tree(tree) for name, tree in trees.items()}, **options), None)


@app.command()
@with_options(evaluation.CalibrationOptions)
def calibrate(
    model: ModelFile,
    data: DataFiles = None,
    simulator: Annotated[Path | None, typer.Option(help="Another model, which makes the data.")] = None,
    output: Output = None,
    report: ReportFile = None,
    all_rows: AllRows = False,
    **options: Any,
) -> None:
    """Check a model and the sampler by simulation-based calibration."""
    results = Results([model, simulator, *(data or ())], output, report, all_rows)
    result = telling(lambda: filbert.calibrate(model, data, simulator, **parsed(options)))
    results.present(result, model.stem)
    if not result.attrs["passed"]:
        raise typer.Exit(FAILED_CHECK)


@app.command("report")
def report_of(
    result: Annotated[Path, typer.Argument(help="A file that another command wrote with -o, or a batch's folder.")],
    report: Annotated[Path | None, typer.Option("--output", "-o", help="Write the report here.")] = None,
    all_rows: AllRows = False,
) -> None:
    """Print the summary and the diagnosis of a stored result, and write its report."""
    from filbert.core.batches import Batch

    results = Results([result], None, report, all_rows)
    results.present(Batch.open(result) if result.is_dir() else filbert.read_trace(result), result.stem)
