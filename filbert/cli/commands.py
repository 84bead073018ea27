"""The commands to sample, check and serve."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import filbert
from filbert.cli.options import AllRows, DataFiles, ModelFile, Output, ReportFile, parsed, with_options
from filbert.cli.results import INTERRUPTED, Results, quietly
from filbert.core.errors import DeviceError
from filbert.core.settings import Settings
from filbert.core.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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
@with_options(Settings)
def sample(
    model: ModelFile,
    data: DataFiles = None,
    output: Output = None,
    report: ReportFile = None,
    all_rows: AllRows = False,
    **options: Any,
) -> None:
    """Sample a model's posterior, and print its summary and diagnosis."""
    results = Results([model, *(data or ())], output, report, all_rows)
    trace = quietly(lambda: filbert.sample(model, data, **parsed(options)))
    facts, sizes = trace.attrs, trace["posterior"].sizes
    if options["progress"] or facts["interrupted"]:
        print(
            f"{'Interrupted after' if facts['interrupted'] else 'Took'} {sizes['chain']:,} × {sizes['draw']:,} "
            "draws in "
            f"{facts['setup_time'] + facts['sampling_time']:.2f} s on {facts['device']} ({facts['device_name']}), "
            f"seed {facts['seed']}.",
            file=sys.stderr,
        )
    results.present(trace, model.stem)
    if facts["interrupted"]:
        raise typer.Exit(INTERRUPTED)


@app.command()
@with_options(Settings)
def check(model: ModelFile, data: DataFiles = None, **options: Any) -> None:
    """Check a model, and its data if given, without sampling."""
    from filbert.inference import describe

    print(describe(model, data or None, Settings.of(parsed(options))))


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
        str, typer.Option(help="The address to listen on. Any but loopback needs FILBERT_API_KEYS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    data_dir: Annotated[Path | None, typer.Option(help="The folder for jobs, data sets and traces.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="The jobs that run at once.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler, for batches.")] = None,
) -> None:
    """Serve the HTTP interface and the job page."""
    from filbert.api.app import serve
    from filbert.api.settings import ServiceSettings

    serve(ServiceSettings.of(data_dir=data_dir, workers=workers, scheduler=scheduler), host, port)
