"""Arguments and options that commands share."""

import inspect
import json
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from filbert.core.errors import SettingsError
from filbert.core.settings import Options

JSON_OPTIONS = "init", "coords", "folds"
SUMMARY_ROWS = 60

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's file.")]
TraceFile = Annotated[Path, typer.Argument(metavar="TRACE", help="A trace of the model, as `sample -o` writes it.")]
DataFiles = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[DATA]...", help="CSV, TSV, JSON, Parquet, npz or netCDF files, joined by label."),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write the result here: as netCDF, as JSON for .json, or as Zarr for .zip."),
]
ReportFile = Annotated[Path | None, typer.Option("--report", help="Write a report here, as one page of HTML.")]
AllRows = Annotated[bool, typer.Option("--all-rows", help=f"Print every row of a table that has over {SUMMARY_ROWS}.")]


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    kind, default, words = field.annotation, field.default, field.description or ""
    if name in JSON_OPTIONS:
        kind, default, words = str | None, None, f"{words} As JSON."
    elif typing.get_origin(kind) is typing.Literal:
        kind, words = str, f"{words} One of {', '.join(typing.get_args(kind))}."
    annotation = Annotated[kind, typer.Option(help=words)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_options[F: Callable[..., None]](options: type[Options]) -> Callable[[F], F]:
    """Replace a command's `**options` by an option for each field that it does not declare itself."""

    def decorate(command: F) -> F:
        own = dict(list(inspect.signature(command).parameters.items())[:-1])
        others = [_option(name, field) for name, field in options.model_fields.items() if name not in own]
        command.__signature__ = signature = inspect.Signature([*own.values(), *others])  # type: ignore[attr-defined]
        command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return command

    return decorate


def parsed(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if "var_names" in given:
        given["var_names"] = [name.strip() for item in given["var_names"] for name in item.split(",")]
    for name in given.keys() & JSON_OPTIONS:
        try:
            given[name] = json.loads(given[name])
        except ValueError as error:
            raise SettingsError(f"--{name} takes JSON: {error}.") from None
    return given
