"""The parts of a result that a client may ask for, and the forms that they come in."""

from pathlib import Path
from typing import Any

import pyarrow
import xarray as xr

from filbert.core.errors import ServiceError, TraceError
from filbert.core.trace_io import WRITERS
from filbert.evaluation.stores import write_csv
from filbert.report.pages import describe, render_report


def part_of(result: Any, part: str, item: str | None = None, **selection: Any) -> Any:
    match part:
        case "summary":
            report = describe(result)
            return {"summary": report.tables[0].frame, "diagnosis": report.findings}
        case "table":
            return result.table
        case "items":
            return result.statuses
        case "report":
            return result
    if item is not None and (item not in result or (result := result[item].trace) is None):
        raise ServiceError(f"The batch has no trace of {item!r}. It keeps traces only with `keep_traces`.", 404)
    return _selected(result, **selection)


def _selected(
    trace: xr.DataTree, var_names: list[str] | None = None, groups: list[str] | None = None, thin: int = 1
) -> xr.DataTree:
    """`var_names` chooses among what has draws, but for the sampler's statistics."""
    for name in set(groups or ()) - set(trace.children):
        raise TraceError(f"The trace has no group `{name}`. It has {', '.join(trace.children)}.")
    chosen = {name: trace[name].to_dataset() for name in groups or trace.children}
    drawn = [name for name, group in chosen.items() if "draw" in group.dims and "sample_stats" not in name]
    for name in set(var_names or ()).difference(*(chosen[group].data_vars for group in drawn)):
        raise TraceError(f"The trace has no variable `{name}`.")
    for name in drawn if var_names else ():
        chosen[name] = chosen[name][[item for item in chosen[name].data_vars if item in (var_names or ())]]
    thinned = {
        name: xr.DataTree(group.isel(draw=slice(None, None, thin), missing_dims="ignore"))
        for name, group in chosen.items()
        if group.data_vars
    }
    return xr.DataTree(trace.to_dataset(), thinned)


def write_answer(value: Any, form: str, path: Path, title: str | None = None) -> None:
    match form:
        case "html":
            path.write_text(render_report(value, title), encoding="utf-8")
        case "parquet":
            value.to_parquet(path)
        case "csv":
            table = pyarrow.Table.from_pandas(value)
            fields = [
                field.with_type(pyarrow.string()) if field.type == "large_string" else field for field in table.schema
            ]
            with path.open("wb") as file:
                write_csv(table.cast(pyarrow.schema(fields)), file, has_header=True)
        case _:
            WRITERS[form](value, path)
