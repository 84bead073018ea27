"""A result as a page, or as its summary and diagnosis alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from filbert.core.batches import Batch
from filbert.core.errors import TraceError
from filbert.core.scores import score_to_tree
from filbert.report.content import Report, Table
from filbert.report.draws import posterior_report, prediction_report, prior_report
from filbert.report.evaluations import batch_report, calibration_report, comparison_report, score_report
from filbert.report.html import render
from filbert.sampler.diagnosis import FORMS, format_summary

MAX_ROWS = 500
# The first of these groups that a tree has shows what it is.
REPORTS: dict[str, Callable[[xr.DataTree], Report]] = {
    "predictions": prediction_report,
    "posterior_predictive": prediction_report,
    "posterior": posterior_report,
    "prior": prior_report,
    "prior_predictive": prior_report,
    "score": score_report,
    "ranks": calibration_report,
}


def describe(result: Any) -> Report:
    if isinstance(result, Batch):
        return batch_report(result)
    if isinstance(result, pd.DataFrame) and "elpd_diff" in result:
        return comparison_report(result)
    result = score_to_tree(result) if hasattr(result, "elpd_i") and not isinstance(result, xr.DataTree) else result
    for group, report in REPORTS.items():
        if isinstance(result, xr.DataTree) and group in result.children:
            return report(result)
    raise TraceError(f"There is no report for this {type(result).__name__}.")


def render_report(result: Any, title: str | None = None) -> str:
    """A page of HTML that needs no other file, about a trace, a score, a comparison, a calibration or a batch."""
    return render_page(describe(result), title)


def render_page(report: Report, title: str | None = None) -> str:
    tables, plots = map(_cells, report.tables), [plot.image() for plot in report.plots]
    title = f"{report.title}: {title}" if title else report.title
    return render("report", title=title, report=report, tables=tables, plots=plots)


def table_text(frame: pd.DataFrame, max_rows: int | None) -> str:
    if "sd" in frame:
        return format_summary(frame, max_rows)
    more = (
        f"\n… and {len(frame) - max_rows:,} more rows, which --all-rows prints."
        if max_rows and len(frame) > max_rows
        else ""
    )
    return frame.iloc[:max_rows].to_string(float_format="{:.6g}".format, na_rep="") + more


def _cells(table: Table) -> dict[str, Any]:
    """A long table is cut, and keeps its flagged rows first."""
    frame, note = table.frame, table.note
    flags = pd.DataFrame({name: np.asarray(table.flagged.get(name, False)) for name in frame}, range(len(frame)))
    kept = np.sort(np.argsort(~flags.any(axis="columns").to_numpy(), kind="stable")[:MAX_ROWS])
    if len(kept) < len(frame):
        note += f" This shows {len(kept):,} of {len(frame):,} rows."
        note += " Those with a mark were chosen first." * bool(table.flagged)
    columns = {
        name: [
            _cell(name, item, flag) for item, flag in zip(frame[name].iloc[kept], flags[name].iloc[kept], strict=True)
        ]
        for name in frame
    }
    if not isinstance(frame.index, pd.RangeIndex):
        columns = {"": [{"text": label, "style": ""} for label in frame.index[kept]]} | columns
    head = [{"text": name, "style": "number" * (name in frame and frame[name].dtype.kind in "iuf")} for name in columns]
    return {"title": table.title, "note": note.strip(), "head": head, "rows": zip(*columns.values(), strict=True)}


def _cell(column: Any, value: Any, is_flagged: bool) -> dict[str, str]:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    form = FORMS.get(str(column).partition("_")[0], "{:.4g}") if isinstance(value, float) else "{}"
    form = "{:.1f}" if form == "{:.4g}" and 1e3 <= abs(value) < 1e12 else form
    text = "" if value is None or value is pd.NA else "" if value != value else form.format(value)
    return {"text": text, "style": "number" * is_number + " flagged" * bool(is_flagged)}
