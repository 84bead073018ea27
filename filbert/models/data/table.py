"""Reading a delimited text file. The names that the model declares show where its header is."""

import csv
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.column import Column
from filbert.models.data.spelling import read_labels, read_numbers

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    line: int  # from 1
    separator: str
    names: list[str]


def _plain(name: str) -> str:
    return re.sub(r"[ _.-]+", "_", name.casefold())


def find_name(name: str, names: Collection[Any], others: Collection[str]) -> list[Any]:
    """The names in a file that stand for `name`: itself, or else in another case or with spaces for `_`."""
    exact = [found for found in names if found == name]
    return exact or [found for found in names if _plain(str(found)) == _plain(name) and found not in others]


def read_header(path: Path, wanted: Collection[str]) -> Header:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(itertools.islice(file, HEADER_SEARCH_LINES))
    candidates = [
        Header(
            number,
            separator,
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])],
        )
        for number, line in enumerate(lines, 1)
        for separator in SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise DataError(f"{path.name} is empty.")
    return max(
        candidates,
        key=lambda header: (sum(bool(find_name(name, header.names, wanted)) for name in wanted), len(header.names)),
    )


def read_table(path: Path, header: Header, wanted: Collection[str], labels: Mapping[str, bool]) -> dict[str, Column]:
    """The wanted columns that the file has. All are numbers but those in `labels`, which says if they are declared."""
    positions = {}
    for name in wanted:
        found = find_name(name, header.names, wanted)
        if len(found) > 1:
            raise DataError(f"{path.name} has {len(found)} columns named `{name}`.")
        if found:
            positions[name] = header.names.index(found[0])
    numeric = [name for name in positions if name not in labels]
    frame = _read(path, header, {positions[name]: str for name in positions if name in labels})
    is_plain = all(frame[positions[name]].dtype.kind in "biuf" for name in numeric)
    if not is_plain:
        frame = _read(path, header, str)
    lines = frame.index.to_numpy() + header.line + 1
    for cell in frame.tail(1).to_numpy().ravel():
        if isinstance(cell, str) and TOTAL.fullmatch(cell) and (frame == cell).to_numpy().sum() == 1:
            raise DataError(
                f"Line {lines[-1]} of {path.name} says {cell!r}, so it seems to sum the rows above it. Remove it."
            )
    columns = {name: Column(name, frame[position].to_numpy(), lines=lines) for name, position in positions.items()}
    if not is_plain:
        columns |= read_numbers({name: columns[name] for name in numeric}, header.separator)
    return {name: read_labels(column, labels[name]) if name in labels else column for name, column in columns.items()}


def _read(path: Path, header: Header, dtype: Any) -> pd.DataFrame:
    # One more column than the header has shows rows that are too long, which pandas would otherwise shift.
    width = len(header.names)
    frame = pd.read_csv(
        path,
        sep=header.separator,
        encoding="utf-8-sig",
        skiprows=header.line,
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
    return frame.dropna(how="all")
