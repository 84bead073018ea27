"""What a report holds, whatever it is about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from filbert.report.plots import Plot


@dataclass(frozen=True)
class Table:
    """`flagged` marks the cells of some columns that need a look."""

    title: str
    frame: pd.DataFrame
    note: str = ""
    flagged: Mapping[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """The first table is the summary. `all_clear` stands in for findings where there are none."""

    title: str
    lead: str
    findings: list[str]
    all_clear: str
    tables: list[Table]
    plots: list[Plot]
    facts: Mapping[Any, Any] = field(default_factory=dict)
