"""Reading numbers, dates and labels from the text of a table's cells, without guessing."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.models.data.column import Column, labels_at

WORDS = {"true": "1", "false": "0"}
MISSING = ["na", "n/a", "nan", "null", "#n/a"]
NOT_FINITE = re.compile(r"nan|[+-]?inf(inity)?", re.IGNORECASE)
SPACES = " \u00a0\u202f'’"
DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}")
DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y")
DATE_FORMATS_WITH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


@dataclass(frozen=True)
class _Reading:
    """A column's cells under one decimal mark. A cell that is missing or `unread` is NaN."""

    numbers: NDArray[Any]
    unread: NDArray[np.bool_]

    @classmethod
    def of(cls, column: Column, point: str) -> "_Reading":
        cells = pd.Series(column.values, dtype=str).str.casefold().str.replace("−", "-").replace(WORDS)
        cells = cells.mask(cells.isin(MISSING))
        mark, groups = re.escape(point), f"[{'.' if point == ',' else ','}{SPACES}]"
        whole = f"([0-9]+|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+)"
        valid = cells.str.fullmatch(f"[+-]?({whole}({mark}[0-9]*)?|{mark}[0-9]+)(e[+-]?[0-9]+)?", na=True)
        numbers = cells.where(valid).str.replace(groups, "", regex=True).str.replace(point, ".")
        return cls(numbers.astype(float).to_numpy(), ~valid.to_numpy())

    def values(self, column: Column) -> NDArray[Any]:
        """Unread cells stay text. So does a column with no number, in which `NA` is a word like any other."""
        if not self.unread.any():
            return self.numbers
        return column.values if np.isnan(self.numbers).all() else np.where(self.unread, column.values, self.numbers)


def read_numbers(columns: Mapping[str, Column], separator: str) -> dict[str, Column]:
    """The columns as numbers, with the one decimal mark that fits the whole table."""
    points, commas = ({name: _Reading.of(column, mark) for name, column in columns.items()} for mark in ".,")
    lead = sum(np.count_nonzero(points[name].unread) - np.count_nonzero(commas[name].unread) for name in columns)
    for name, column in columns.items() if not lead and separator != "," else ():
        if (
            has_comma := pd.Series(column.values, dtype=str).str.contains(",", na=False).to_numpy()
            & ~points[name].unread
        ).any():
            raise column.refuse(
                has_comma, "where the comma could mark decimals or thousands. Use a decimal point, and no other mark."
            )
    readings = commas if lead > 0 else points
    return {name: replace(column, values=readings[name].values(column)) for name, column in columns.items()}


def read_not_finite(column: Column) -> Column:
    """JSON has no such numbers, so Stan and Filbert write them as text: "NaN", "Inf", "-Infinity"."""
    if column.values.dtype.kind != "O":
        return column
    values = column.values.copy()
    for at, item in enumerate(column.values.flat):
        if isinstance(item, str) and NOT_FINITE.fullmatch(item):
            values.flat[at] = float(item)
    return replace(column, values=values)


def gist_of(labels: Any) -> Any:
    """A Series of text, without the differences of case, spacing and a final point."""
    return labels.str.normalize("NFKC").str.casefold().str.rstrip(".").str.split().str.join(" ")


def read_labels(column: Column, are_declared: bool) -> Column:
    """Labels stay text, but become integers if nothing is lost."""
    codes, distinct = pd.factorize(np.where(column.values == "", None, column.values))  # type: ignore[call-overload]
    column.require_storable(codes, distinct)
    labels: Any = pd.Series(distinct, dtype=str).str.normalize("NFC")
    gist = gist_of(labels.drop_duplicates())
    if not are_declared and gist.duplicated().any():
        first, second = gist.index[gist == gist[gist.duplicated()].iloc[0]][:2]
        raise column.refuse(
            codes == second,
            f"and {labels[first]!r} above it. Spell them alike, or if they do differ, list the labels with `dim` "
            "or `coords`.",
        )
    if labels.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        labels = labels.astype(np.int64)
    return replace(column, values=labels_at(labels, codes))


def read_dates(column: Column, listed: Collection[str]) -> Column:
    """Labels that are dates take the spelling 2024-01-31, unless they are `listed` as they stand."""
    codes, distinct = pd.factorize(column.values)
    labels = pd.Series(distinct, dtype=str)
    if not labels.str.fullmatch(DATE).all() or labels.isin(listed).all():
        return column
    plain = labels.str.replace(r"[-/., ]+", " ", regex=True)
    tried = (pd.to_datetime(plain, format=form, errors="coerce") for form in DATE_FORMATS + DATE_FORMATS_WITH_NAMES)
    readings = [dates for dates in tried if dates.notna().all()]
    for other in readings[1:]:
        if (differs := other != readings[0]).any():
            raise column.refuse(
                differs.to_numpy()[codes],
                "where the day could come before the month or after it. Write dates as 2024-01-31.",
            )
    return replace(column, values=labels_at(readings[0].dt.strftime("%Y-%m-%d"), codes)) if readings else column
