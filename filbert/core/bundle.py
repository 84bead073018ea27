"""Bundles: values with arrays in them, as bytes that are quick to write, and that are read without a copy or pickle.

A bundle is `SIGNATURE`, the length of its header as 8 little-endian bytes, the header, and then the bytes of each
array that the header mentions, in that order. Each part starts at a multiple of `ALIGNMENT`. The header is JSON, in
which every object is `{tag: arguments}` with a tag from `READERS`. Stored jobs are bundles, so a tag never changes
its meaning.
"""

import datetime
import json
import math
import mmap
import os
from collections.abc import Buffer, Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from filbert.core.errors import DataError

SIGNATURE = b"FILBERT1"
ALIGNMENT = 64
LONG_LIST = 100


@dataclass(frozen=True)
class File:
    """A file that travels by value. `content` is an array of bytes."""

    name: str
    content: NDArray[np.uint8]

    @classmethod
    def of(cls, path: Path, name: str | None = None) -> "File":
        try:
            return cls(name or path.name, np.frombuffer(_mapped(path), np.uint8))
        except OSError as error:
            raise DataError(f"{path.name} cannot be read: {error}") from None


@dataclass(frozen=True, repr=False)
class Opaque:
    """Stands for an object of any other type. As a label, only its text counts."""

    text: str

    def __repr__(self) -> str:
        return self.text


def to_parts(value: Any) -> list[memoryview]:
    """The bundle in pieces, which share the memory of the value's arrays."""
    writer = _Writer()
    header = json.dumps(writer.encode(value), separators=(",", ":")).encode()
    parts = [SIGNATURE + len(header).to_bytes(8, "little") + header, *writer.contents]
    return [memoryview(piece) for part in parts for piece in (part, bytes(-len(part) % ALIGNMENT)) if len(piece)]


def write_bundle(value: Any, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(to_parts(value))


def is_bundle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def read_bundle(source: Path | Buffer) -> Any:
    """Arrays share the memory of `source`, or map the file. Raises `DataError` if it is no bundle."""
    content = memoryview(_mapped(source) if isinstance(source, Path) else source)
    offset = 16 + int.from_bytes(content[8:16], "little")

    def array(dtype: str, shape: list[int]) -> NDArray[Any]:
        nonlocal offset
        offset += -offset % ALIGNMENT
        values = np.frombuffer(content, np.dtype(str(dtype)), math.prod(map(int, shape)), offset).reshape(shape)
        offset += values.nbytes
        return values

    def tagged(item: dict[str, Any]) -> Any:
        [(tag, arguments)] = item.items()
        return (array if tag == "array" else READERS[tag])(*arguments)

    try:
        if content[:8] != SIGNATURE:
            raise ValueError("it has another signature")
        return json.loads(bytes(content[16:offset]), object_hook=tagged)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DataError(f"This cannot be read as a bundle: {error!s:.200}") from None


def _mapped(path: Path) -> Any:
    with path.open("rb") as file:
        is_empty = not os.fstat(file.fileno()).st_size  # or a pipe, which cannot be mapped either
        return file.read() if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


class _Writer:
    def __init__(self) -> None:
        self.contents: list[Any] = []

    def tag(self, name: str, *arguments: Any) -> dict[str, Any]:
        return {name: [self.encode(item) for item in arguments]}

    def encode(self, value: Any) -> Any:
        match value:
            case np.str_() | np.float64():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case list() if len(value) > LONG_LIST and set(map(type, value)) == {float}:
                return self.tag("list", np.array(value))
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return self.tag("tuple", *value)
            case np.ma.MaskedArray():
                return self.tag("masked", value.data, np.ma.getmaskarray(value))
            case np.ndarray():
                return self.array(value)
            case np.generic():
                return self.tag("scalar", np.asarray(value))
            case File():
                return self.tag("file", value.name, value.content)
            case DataError():
                return self.tag("unreadable", str(value))
        return self.labelled(value) or self.other(value)

    def array(self, values: NDArray[Any]) -> dict[str, Any]:
        if values.dtype.kind in "OTV":
            items = values.ravel().tolist()
            if set(map(type, items)) != {str}:
                return self.tag("objects", items, np.arange(values.size).reshape(values.shape))
            distinct: dict[str, int] = {}
            codes = np.array([distinct.setdefault(item, len(distinct)) for item in items], np.int32)
            return self.tag("objects", list(distinct), codes.reshape(values.shape))
        self.contents.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        return {"array": [values.dtype.str, values.shape]}

    def labelled(self, value: Any) -> dict[str, Any] | None:
        """The containers of pandas and xarray."""
        match value:
            case pd.Categorical():
                return self.tag("categorical", value.codes, value.categories, value.ordered)
            case pd.RangeIndex():
                return self.tag("range", value.start, value.stop, value.step, value.name)
            case pd.MultiIndex():
                return self.tag("levels", *map(value.get_level_values, range(value.nlevels)))
            case pd.Index():
                return self.tag("index", *_contents(value), value.name)
            case pd.Series():
                return self.tag("series", *_contents(value), value.index, value.name)
            case pd.DataFrame():
                return self.tag("frame", [_contents(column) for _, column in value.items()], value.index, value.columns)
            case xr.Variable():
                return self.tag("tuple", value.dims, value.to_numpy(), value.attrs)
            case xr.DataArray():
                return self.tag("data_array", value.variable, value.coords.variables, value.name)
            case xr.Dataset():
                return self.tag("dataset", value.data_vars.variables, value.coords.variables, value.attrs)
            case xr.DataTree():
                return self.tag("tree", value.to_dataset(inherit=False), value.children)
        return None

    def other(self, value: Any) -> Any:
        match value:
            case Mapping():
                return self.tag("mapping", *map(list, value.items()))
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case datetime.datetime(tzinfo=None):
                return self.tag("time", value.isoformat())
            case Decimal():
                return self.tag("decimal", str(value))
            case bytes():
                return self.tag("bytes", value.hex())
            case range():
                return self.array(np.array(value))
            case _ if hasattr(value, "__array__"):
                return self.array(np.asarray(value))
        return self.tag("opaque", str(value))


def _contents(column: Any) -> list[Any]:
    """The values of a Series or an Index, and the dtype to give them."""
    if column.dtype == "category":
        return [column.array, None]
    values = column.to_numpy()
    return [values, "str" if column.dtype == "str" else "object" if values.dtype.kind == "O" else None]


def _frame(columns: list[Any], index: Any, names: Any) -> pd.DataFrame:
    series = {at: pd.Series(values, dtype=dtype, copy=False) for at, (values, dtype) in enumerate(columns)}
    return pd.DataFrame(series, pd.RangeIndex(len(index)), copy=False).set_axis(index).set_axis(names, axis=1)


READERS: dict[str, Callable[..., Any]] = {
    "mapping": lambda *pairs: dict(pairs),
    "tuple": lambda *items: items,
    "list": lambda values: values.tolist(),
    "scalar": lambda values: values[()],
    "objects": lambda items, codes: np.fromiter(items, object)[codes.ravel()].reshape(codes.shape),
    "masked": lambda values, mask: np.ma.MaskedArray(values, mask),
    "time": lambda text: pd.Timestamp(text),
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "opaque": lambda text: Opaque(str(text)),
    "file": lambda name, content: File(str(name), content.view(np.uint8)),
    "unreadable": lambda text: DataError(str(text)),
    "categorical": lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "index": lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    "series": lambda values, dtype, index, name: pd.Series(values, index, dtype, name, copy=False),
    "frame": _frame,
    "data_array": lambda variable, coords, name: xr.DataArray(variable[1], coords, variable[0], name, variable[2]),
    "dataset": xr.Dataset,
    "tree": xr.DataTree,
}
