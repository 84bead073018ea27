"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import inspect
import io
import json
import os
import sys
import typing
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from filbert.core.errors import DeviceError, FilbertError, SamplingWarning, SettingsError, TraceError
from filbert.core.settings import Settings
from filbert.core.version import __version__

JSON_OPTIONS = ("init", "coords")
SUMMARY_ROWS = 60
INTERRUPTED = 130

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's file.")]
DataFiles = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[DATA]...", help="CSV, TSV, JSON, Parquet, npz or netCDF files, joined by label."),
]


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    kind, default, words = field.annotation, field.default, field.description or ""
    if name in JSON_OPTIONS:
        kind, default, words = str | None, None, f"{words} As JSON."
    elif typing.get_origin(kind) is typing.Literal:
        kind, words = str, f"{words} One of {', '.join(typing.get_args(kind))}."
    annotation = Annotated[kind, typer.Option(help=words)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _with_settings[F: Callable[..., None]](command: F) -> F:
    """Replace a command's `**options` by an option for each field of `Settings`."""
    own = list(inspect.signature(command).parameters.values())[:-1]
    parameters = own + [_option(name, field) for name, field in Settings.model_fields.items()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _parsed(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    if "var_names" in given:
        given["var_names"] = [name.strip() for item in given["var_names"] for name in item.split(",")]
    for name in given.keys() & JSON_OPTIONS:
        try:
            given[name] = json.loads(given[name])
        except ValueError as error:
            raise SettingsError(f"--{name} takes JSON: {error}.") from None
    return given


def _show_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """HMC and NUTS on fused Vulkan and CPU kernels."""


@app.command()
@_with_settings
def sample(
    model: ModelFile,
    data: DataFiles = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the trace here, as netCDF, or as JSON if it ends in .json."),
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help=f"Print every row of a summary that has over {SUMMARY_ROWS}.")
    ] = False,
    **options: Any,
) -> None:
    """Sample a model's posterior, and print its summary and diagnosis."""
    from filbert import inference
    from filbert.core.trace_io import write_trace
    from filbert.sampler.diagnosis import diagnose, format_summary, summary

    if output is not None:
        _require_writable(output, [model, *(data or ())])
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):  # the diagnosis says the same
        trace = inference.sample(model, data, **_parsed(options))
    facts, sizes = trace.attrs, trace["posterior"].sizes
    if options["progress"] or facts["interrupted"]:
        print(
            f"{'Interrupted after' if facts['interrupted'] else 'Took'} {sizes['chain']:,} × {sizes['draw']:,} "
            "draws in "
            f"{facts['setup_time'] + facts['sampling_time']:.2f} s on {facts['device']} ({facts['device_name']}), "
            f"seed {facts['seed']}.",
            file=sys.stderr,
        )
    if output is not None:
        write_trace(trace, output)
    table = summary(trace)
    print(format_summary(table, None if all_rows else SUMMARY_ROWS), end="\n\n")
    print(
        "\n".join(diagnose(trace, table))
        or "No problems found: no divergences, and R-hat, effective sample size and tree depth are fine."
    )
    if facts["interrupted"]:
        raise typer.Exit(INTERRUPTED)


def _require_writable(output: Path, inputs: list[Path]) -> None:
    """Fail now, and not after the run."""
    if output.is_dir() or not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise TraceError(
            f"The trace cannot be written to {output}: that is not a file in a folder that can be written to."
        )
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TraceError(f"The trace would overwrite {output}, which is an input.")


@app.command()
@_with_settings
def check(model: ModelFile, data: DataFiles = None, **options: Any) -> None:
    """Check a model, and its data if given, without sampling."""
    from filbert.inference import describe

    print(describe(model, data or None, Settings.of(_parsed(options))))


@app.command()
def devices() -> None:
    """List the devices that Filbert can run on."""
    from filbert.cpu.device import cpu_device
    from filbert.gpu.registry import vulkan_devices
    from filbert.sampler.memory import format_bytes

    cpu = cpu_device().info
    print(
        f"cpu       {cpu.name}: {cpu.max_threads} threads, {cpu.subgroup_size} f64 lanes, "
        f"{format_bytes(cpu.memory_bytes)}"
    )
    try:
        for info in vulkan_devices():
            print(
                f"{info.id:9} {info.name}: {info.kind}, {'f64' if info.f64 else 'no f64'}, "
                f"{format_bytes(info.memory_bytes)}, "
                f"subgroups of {info.subgroup_size}, workgroups up to {info.max_threads}, "
                f"{info.shared_bytes // 1024} KiB shared; {info.driver}"
                + (f"; unusable, for it lacks {', '.join(info.missing)}" if info.missing else "")
            )
    except DeviceError as error:
        print(error)


@app.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs FILBERT_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the HTTP interface."""
    import uvicorn
    from pydantic import ValidationError

    from filbert.api.app import create_app
    from filbert.api.settings import ServiceSettings, is_loopback

    try:
        settings = ServiceSettings()
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingsError(f"FILBERT_{str(first['loc'][0]).upper()}: {first['msg']}.") from None
    if settings.api_key is None and not is_loopback(host):
        raise SettingsError(
            f"Anyone who can reach {host} could use this machine. Set FILBERT_API_KEY to a secret of 16 "
            "characters or more."
        )
    uvicorn.run(create_app(settings), host=host, port=port, timeout_graceful_shutdown=5)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the terminal cannot show
    try:
        app()
    except FilbertError as error:
        sys.exit(f"Error: {error}")
