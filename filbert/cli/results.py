"""Printing and writing what a command has computed."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filbert.cli.options import SUMMARY_ROWS
from filbert.core.errors import SamplingWarning, TraceError
from filbert.core.files import replacing

FAILED_CHECK, INTERRUPTED = 3, 130  # exit statuses


@dataclass(frozen=True)
class Results:
    """Making it checks the paths, so that a command fails at once and not after its run."""

    inputs: Iterable[Path | None]
    output: Path | None
    report: Path | None
    all_rows: bool = False

    def __post_init__(self) -> None:
        for path in filter(None, (self.output, self.report)):
            if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
                raise TraceError(f"{path} cannot be written: it is not a file in a folder that can be written to.")
            if path.exists() and any(given and given.exists() and path.samefile(given) for given in self.inputs):
                raise TraceError(f"The result would overwrite {path}, which is an input.")
        if self.output:
            from filbert.core.trace_io import format_of

            format_of(self.output)
        if self.output and self.report and self.output.resolve() == self.report.resolve():
            raise TraceError("--output and --report name the same file.")

    def present(self, result: Any, title: str | None) -> None:
        """The summary and the diagnosis go to standard output."""
        from filbert.core.trace_io import write_trace
        from filbert.report.pages import describe, render_page, table_text

        if self.output:
            write_trace(result, self.output)
        report = describe(result)
        print(table_text(report.tables[0].frame, None if self.all_rows else SUMMARY_ROWS), end="\n\n")
        print("\n".join(report.findings) or report.all_clear)
        if self.report:
            try:
                with replacing(self.report) as draft:
                    draft.write_text(render_page(report, title), encoding="utf-8", errors="replace")
            except OSError as error:
                raise TraceError(f"The report cannot be written to {self.report}: {error.strerror}.") from None


def telling[T](compute: Callable[[], T]) -> T:
    """Warnings become plain lines on standard error."""
    with warnings.catch_warnings(record=True, action="always", category=SamplingWarning) as caught:
        result = compute()
    for warning in caught or ():
        print(f"Warning: {warning.message}", file=sys.stderr)
    return result


def quietly[T](compute: Callable[[], T]) -> T:
    """For work whose diagnosis says what its warnings would."""
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        return compute()
