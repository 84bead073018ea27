"""Reading a delimited text file. The names that the model declares show where its header is."""

import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.column import Column
from filbert.models.data.request import Request
from filbert.models.data.spelling import read_numbers

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    start: int  # the lines above it
    line: int  # on which it ends, from 1
    separator: str
    names: list[str]


def read_header(path: Path, request: Request) -> Header:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, HEADER_SEARCH_LINES))
    candidates = [
        _header_at(lines, start, separator)
        for start, line in enumerate(lines)
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise DataError(f"{path.name} is empty.")
    return max(candidates, key=lambda header: (len(request.find(header.names, loosely=True)), len(header.names)))


def _header_at(lines: list[str], start: int, separator: str) -> Header:
    """A heading in quotes may run over several lines."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    names = [cell.strip() for cell in next(reader)]
    return Header(start, start + reader.line_num, separator, names)


def read_table(path: Path, header: Header, request: Request) -> dict[str, Column]:
    """The requested columns that the file has. Those that hold labels are text, and the others numbers."""
    positions = {}
    for name, (position, *others) in request.find(header.names, loosely=True).items():
        if others:
            raise DataError(f"{path.name} has {len(others) + 1} columns named `{name}`.")
        positions[name] = position
    numeric = [name for name in positions if not request.is_text(name)]
    frame = read_cells(path, header, {position: str for name, position in positions.items() if request.is_text(name)})
    is_plain = all(frame[positions[name]].dtype.kind in "biuf" for name in numeric)
    if not is_plain:
        frame = read_cells(path, header, str)
    lines = frame.index.to_numpy() + header.line + 1
    for cell in frame.tail(1).to_numpy().ravel():
        if isinstance(cell, str) and TOTAL.fullmatch(cell) and (frame == cell).to_numpy().sum() == 1:
            raise DataError(
                f"Line {lines[-1]} of {path.name} says {cell!r}, so it seems to sum the rows above it. Remove it."
            )
    columns = {name: Column(name, frame[position].to_numpy(), lines=lines) for name, position in positions.items()}
    if not is_plain:
        columns |= read_numbers({name: columns[name] for name in numeric}, header.separator)
    return columns


def read_cells(path: Path, header: Header, dtype: Any) -> pd.DataFrame:
    # One more column than the header has shows rows that are too long, which pandas would otherwise shift.
    width = len(header.names)
    with path.open(encoding="utf-8-sig") as file:
        for _ in range(header.line):
            file.readline()
        frame = pd.read_csv(
            file,
            sep=header.separator,
            names=range(width + 1),
            dtype=dtype,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    for position in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        frame[position] = (
            frame[position].astype(str).where(frame[position].notna()).str.strip().mask(lambda text: text == "")
        )
    if not isinstance(frame.index, pd.RangeIndex) or frame[width].notna().any():
        line = header.line + 1 + int(np.argmax(frame[width].notna()))
        raise DataError(f"Line {line} of {path.name} has more cells than the header's {width}.")
    filled = frame.dropna(how="all")
    # With one column, an empty line between values is how a missing value is written.
    return frame.loc[filled.index[0] : filled.index[-1]] if width == 1 and len(filled) else filled
