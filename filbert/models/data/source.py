"""One source of data, and the columns that a mapping, a DataFrame or an xarray Dataset offers."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.column import Column
from filbert.models.data.request import Request
from filbert.models.data.spelling import read_dates, read_labels, read_not_finite


class Spelling(enum.Enum):
    """How much of the meaning of a source's labels lies in their text."""

    TYPED = enum.auto()
    JSON = enum.auto()
    CELLS = enum.auto()


@dataclass(frozen=True, eq=False)
class Source:
    title: str  # words for it in a message
    request: Request
    columns: dict[str, Column]  # by the requested name. Labels are still as they were written.
    supplied: list[str]  # every name, with those that the model does not declare
    is_table: bool  # so that all columns have the same rows
    spelling: Spelling = Spelling.TYPED

    def has(self, name: str) -> bool:
        return name in self.columns or self.builds(name)

    def builds(self, name: str) -> bool:
        """Whether it lacks a matrix, but has the columns to make it of."""
        headings = self.request.headings.get(name, [])
        is_whole = name in self.columns and self.columns[name].values.ndim > 1
        return bool(headings) and not is_whole and all(heading in self.columns for heading in headings)

    def column(self, name: str) -> Column:
        """Labels are checked only now, so that a column which nothing reads may hold anything."""
        if self.builds(name):
            return self._matrix(name)
        column = self.columns[name]
        if not self.request.is_text(name):
            return read_not_finite(column)
        if self.spelling is Spelling.TYPED or column.values.ndim != 1 or not column.values.size:
            return column
        listed = self.request.labels_of(name)
        if self.spelling is Spelling.CELLS:
            return read_dates(read_labels(column, bool(listed)), listed)
        return read_labels(column, bool(listed)) if pd.api.types.infer_dtype(column.values) == "string" else column

    def _matrix(self, name: str) -> Column:
        headings = self.request.headings[name]
        parts = [read_not_finite(self.columns[heading]) for heading in headings]
        first, index = parts[0], parts[0].index(0)
        for part in parts:
            is_aligned = index.equals(part.index(0)) if index is not None else not part.is_labelled(0)
            if part.values.ndim != 1 or part.values.shape != first.values.shape or not is_aligned:
                raise DataError(
                    f"`{name}` is made of the columns {', '.join(f'`{item}`' for item in headings[:20])}, so each "
                    f"needs one value on each of the same rows, but `{part.name}` does not have that."
                )
        are_numbers = all(part.values.dtype.kind in "biuf" for part in parts)
        values = np.stack([part.values if are_numbers else part.values.astype(object) for part in parts], axis=1)
        return Column(name, values, (index, None), lines=first.lines, headings=tuple(headings))


def read_object(content: Any, title: str, request: Request, loosely: bool = False) -> Source:
    if isinstance(content, DataError):  # which a client sent in the place of a file that it could not read
        raise content
    if not isinstance(content, Mapping | pd.DataFrame):
        raise DataError(
            "Data is a mapping, a DataFrame, an xarray Dataset, a Path or a list of those, not "
            f"{type(content).__name__}."
        )
    is_table = isinstance(content, pd.DataFrame)
    keys = [*content] if is_table else list(dict.fromkeys([*content, *getattr(content, "coords", ())]))
    levels: list[Any] = [name for name in content.index.names if name not in (None, *keys)] if is_table else []  # type: ignore[union-attr]
    names: list[Any] = [*keys, *levels]
    columns = {}
    for name, (position, *others) in request.find(names, loosely or is_table).items():
        if others:
            raise DataError(f"There are {len(others) + 1} columns named `{name}` in {title}.")
        if not isinstance(content, pd.DataFrame):
            columns[name] = Column.of(name, content[keys[position]])
        elif position < len(keys):
            columns[name] = _unnested(Column.of(name, content.iloc[:, position]))
        else:
            columns[name] = Column.of(name, content.index.get_level_values(names[position]).to_series(content.index))
    return Source(title, request, columns, list(map(str, names)), is_table)


def _unnested(column: Column) -> Column:
    """A column whose cells are lists is a matrix."""
    if not column.values.size or not isinstance(column.values[0], list | np.ndarray):
        return column
    values = Column.of(column.name, column.values.tolist()).values
    return replace(column, values=values, indexes=(column.index(0), *[None] * (values.ndim - 1)))
