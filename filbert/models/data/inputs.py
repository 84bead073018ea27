"""Finding a model's columns in a mapping, a DataFrame, an xarray Dataset or a file."""

import csv
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.column import Column
from filbert.models.data.table import find_name, read_header, read_table
from filbert.models.syntax import suggestion

type DataSource = Mapping[Any, Any] | pd.DataFrame | os.PathLike[str] | str | None

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Inputs:
    columns: dict[str, Column]
    supplied: list[str]  # every name, with those that the model does not declare
    is_table: bool  # so that all columns have the same rows


def read_inputs(source: DataSource, wanted: Collection[str], labels: Mapping[str, bool]) -> Inputs:
    """The `wanted` columns. `labels` has those that hold labels, and whether the user has declared them."""
    if isinstance(source, os.PathLike | str):
        inputs = _read_file(Path(source), wanted, labels)
    else:
        inputs = _read_object({} if source is None else source, wanted)
    for name in wanted:
        if name not in inputs.columns:
            listing = f" It has {', '.join(f'`{item}`' for item in inputs.supplied[:20]) or 'nothing'}."
            raise DataError(f"The data has no `{name}`.{suggestion(name, inputs.supplied) or listing}")
    return inputs


def _read_object(source: Any, wanted: Collection[str], any_case: bool = False) -> Inputs:
    if not isinstance(source, Mapping | pd.DataFrame):
        raise DataError(f"Data is a mapping, a DataFrame, an xarray Dataset or a Path, not {type(source).__name__}.")
    keys, columns = ([*source, *getattr(source, "coords", ())] if isinstance(source, Mapping) else list(source), {})
    for name in wanted:
        found = find_name(name, keys, wanted) if any_case else [key for key in keys if key == name]
        if len(found) > 1:
            raise DataError(f"The data has {len(found)} columns named `{name}`.")
        if found:
            columns[name] = Column.of(name, source[found[0]])
    return Inputs(columns, list(map(str, keys)), isinstance(source, pd.DataFrame))


def _read_file(path: Path, wanted: Collection[str], labels: Mapping[str, bool]) -> Inputs:
    try:
        if path.suffix.lower() in TABLE_SUFFIXES:
            header = read_header(path, wanted)
            return Inputs(read_table(path, header, wanted, labels), header.names, is_table=True)
        if path.suffix.lower() != ".json":
            raise DataError(
                f"{path.name} is not a kind of file that Filbert reads: .json, {', '.join(TABLE_SUFFIXES)}."
            )
        content = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=_unique_keys)
    except UnicodeError:
        raise DataError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"{path.name} cannot be read: {str(error).strip()}") from None
    if isinstance(content, list) and all(isinstance(row, dict) for row in content):
        content = pd.DataFrame([row for row in content if row], dtype=object)
    elif not isinstance(content, dict):
        raise DataError(f"{path.name} must hold an object of columns, or a list of objects that are rows.")
    return _read_object(content, wanted, any_case=True)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise ValueError(f"`{key}` appears twice in one object.")
        seen[key] = value
    return seen
