"""Finding each of a model's columns among the sources of its data."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from filbert.core.errors import DataError
from filbert.models.data.column import Column
from filbert.models.data.files import read_file
from filbert.models.data.keys import key_name, with_keys
from filbert.models.data.request import Request
from filbert.models.data.source import Source, read_object
from filbert.models.syntax import Data, suggestion

type OneSource = Mapping[Any, Any] | pd.DataFrame | os.PathLike[str] | str | Source
type DataSource = OneSource | Sequence[OneSource] | None


@dataclass(frozen=True)
class Inputs:
    columns: dict[str, Column]
    supplied: list[str]  # every name, with those that the model does not declare
    origins: dict[str, Source]  # of each column
    absent: dict[str, DataError]

    def share_table(self, first: str, second: str) -> bool:
        """Whether two columns are from one table, and so have the same rows."""
        return self.origins[first] is self.origins[second] and self.origins[first].is_table


def read_inputs(
    given: DataSource,
    data: Mapping[str, Data],
    texts: Collection[str],
    listed: Mapping[str, Sequence[Any]] | None = None,
    partial: bool = False,
) -> Inputs:
    """The columns of `data`. `texts` names those that hold labels, and `listed` has the dimensions' given labels.

    With `partial`, those that no source has are left out.
    """
    request, sources = read_sources(given, data, texts, listed or {})
    absent = {name: _lack(name, sources, request) for name in data if not any(item.has(name) for item in sources)}
    if absent:
        if not partial:
            raise next(iter(absent.values()))
        request = replace(request, data={name: item for name, item in data.items() if name not in absent})
        sources = [replace(source, request=request) for source in sources]
    holders = {name: _holders(name, sources) for name in request.data}
    origins = {name: _choose(name, holders, request) for name in request.data}
    _require_distinct_matrices(origins, request)
    columns = {name: source.column(name) for name, source in origins.items()}
    supplied = list(dict.fromkeys(name for source in sources for name in source.supplied))
    return Inputs(with_keys(columns, origins, request), supplied, origins, absent)


def _is_row(item: Any) -> bool:
    return isinstance(item, dict) and all(value is None or np.isscalar(value) for value in item.values())


def read_sources(
    given: DataSource, data: Mapping[str, Data], texts: Collection[str], listed: Mapping[str, Sequence[Any]]
) -> tuple[Request, list[Source]]:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [{} if given is None else given]
    if len(items) > 1 and all(_is_row(item) and item.keys() == items[0].keys() for item in items):
        raise DataError("A list holds several tables, but this one holds rows. Pass one table, by column.")
    request = Request(data, texts, listed, is_joined=len(items) > 1)
    paths = {at: Path(item) for at, item in enumerate(items) if isinstance(item, os.PathLike | str)}
    have_own_names = len({path.name for path in paths.values()}) == len(paths)
    return request, [
        replace(read_file(paths[at], request), title=paths[at].name if have_own_names else str(paths[at]))
        if at in paths
        else replace(item, request=request)
        if isinstance(item, Source)
        else read_object(item, f"`data[{at}]`" if request.is_joined else "the data", request)
        for at, item in enumerate(items)
    ]


def _holders(name: str, sources: Sequence[Source]) -> list[Source]:
    found = [source for source in sources if source.has(name)]
    return [source for source in found if not source.builds(name)] or found


def _lack(name: str, sources: Sequence[Source], request: Request) -> DataError:
    supplied = list(dict.fromkeys(item for source in sources for item in source.supplied))
    if sources and (headings := request.headings.get(name)):
        lacks = ([item for item in headings if item not in source.columns] for source in sources)
        absent, source = min(zip(lacks, sources, strict=True), key=lambda pair: len(pair[0]))
        return DataError(
            f"The data has no `{name}`. One table with a column for each label of `{request.axes(name)[1]}` would "
            f"do, but {source.title} has no `{absent[0]}`.{suggestion(absent[0], source.supplied)}"
        )
    listing = f" It has {', '.join(f'`{item}`' for item in supplied[:20]) or 'nothing'}."
    return DataError(f"The data has no `{name}`.{suggestion(name, supplied) or listing}")


def _choose(name: str, holders: Mapping[str, list[Source]], request: Request) -> Source:
    """The source that a name means. Only its dimension and its exact spelling decide, and never the order."""
    found, axes = holders[name], request.axes(name)
    if len(found) == 1 or axes == [name]:  # the labels of its own dimension, by which the others are joined
        return found[0]
    if axes:
        found = [source for source in found if not _has_other_rows(source, axes[0], holders, request)] or found
    found = [source for source in found if name in source.supplied] or found
    if len(found) > 1:
        raise DataError(
            f"`{name}` is in both {found[0].title} and {found[1].title}, and nothing shows which is meant. "
            "Rename or remove one of them."
        )
    return found[0]


def _has_other_rows(source: Source, dimension: str, holders: Mapping[str, list[Source]], request: Request) -> bool:
    """Whether a source is a table of groups, which has nothing to do with `dimension`."""
    if key_name(source, dimension) or any(holders[name] == [source] for name in request.along(dimension)):
        return False
    lies_elsewhere = any(len(holders[name]) == 1 for name in request.along(dimension))
    return any(
        (key := key_name(source, group))
        and request.pickers(group)
        and any(source.has(name) for name in request.along(group))
        and (lies_elsewhere or _is_distinct(source.columns[key]))
        for group in request.dimensions
    )


def _is_distinct(column: Column) -> bool:
    return len(set(map(repr, column.values))) == len(column.values)


def _require_distinct_matrices(origins: Mapping[str, Source], request: Request) -> None:
    built: dict[tuple[Source, str], str] = {}
    for name, source in origins.items():
        if source.builds(name) and (other := built.setdefault((source, request.axes(name)[1]), name)) != name:
            raise DataError(
                f"The data has neither `{other}` nor `{name}`, and both would be made of the same columns of "
                f"{source.title}. Give each a dimension of its own."
            )
