"""What a model asks of its data, in the terms that readers need."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from filbert.models.syntax import Data, Name

if TYPE_CHECKING:
    from filbert.models.model import Parameter


def axes_of(array: Data | Parameter) -> list[str]:
    """The names of its dimensions. A literal size has the empty name."""
    return [item.name if isinstance(item, Name) else "" for item in array.dimensions]


@dataclass(frozen=True)
class Request:
    data: Mapping[str, Data]
    texts: Collection[str]  # the data that holds labels, or is compared with text
    listed: Mapping[str, Sequence[Any]]  # the labels that `dim` or `coords` gives to dimensions
    is_joined: bool  # whether there are several sources

    def axes(self, name: str) -> list[str]:
        return axes_of(self.data[name])

    def along(self, dimension: str) -> list[str]:
        return [name for name in self.data if dimension in self.axes(name)]

    def pickers(self, dimension: str) -> list[str]:
        """The data that picks elements of a dimension from rows of another."""
        picking = (name for name, data in self.data.items() if (data.target or name) == dimension)
        return [name for name in picking if dimension not in self.axes(name)]

    def labels_of(self, name: str) -> list[str]:
        """The listed labels that a column may hold, as text."""
        dimension = (self.data[name].target if name in self.data else None) or name
        return [str(label) for label in self.listed.get(dimension, ())]

    @functools.cached_property
    def dimensions(self) -> list[str]:
        return list(dict.fromkeys(axis for name in self.data for axis in self.axes(name) if axis))

    @functools.cached_property
    def matrices(self) -> dict[str, str]:
        """The second dimension of each."""
        return {name: axes[1] for name in self.data if len(axes := self.axes(name)) == 2}

    @functools.cached_property
    def headings(self) -> dict[str, list[str]]:
        """For each matrix whose second dimension has listed labels, the columns that it could be made of."""
        return {
            name: [str(label) for label in self.listed[axis]]
            for name, axis in self.matrices.items()
            if len(self.listed.get(axis, ())) and name not in self.texts
        }

    @functools.cached_property
    def values(self) -> dict[str, None]:
        """The names of columns that could hold the model's data, in order."""
        return dict.fromkeys([*self.data, *(item for items in self.headings.values() for item in items)])

    @functools.cached_property
    def keys(self) -> list[str]:
        """The names of other columns, which could say which element of a dimension each row is."""
        return [name for name in self.dimensions if name not in self.values and (self.is_joined or name in self.listed)]

    def is_text(self, name: str) -> bool:
        return name in self.texts or name in self.keys

    def find(self, names: Iterable[Any], loosely: bool) -> dict[str, list[int]]:
        """For each wanted name, its positions in `names`.

        Where it is not there exactly, it may `loosely` have another case, or spaces for `_`.
        """
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, name in enumerate(map(str, names)):
            exact.setdefault(name, []).append(position)
            if loosely and name not in self.values:
                loose.setdefault(_plain(name), []).append(position)
        found = {name: exact.get(name) or loose.get(_plain(name)) for name in (*self.values, *self.keys)}
        return {name: positions for name, positions in found.items() if positions}


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())
