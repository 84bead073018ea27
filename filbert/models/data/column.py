"""One named input, whatever it came from, read as numbers or as labels."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import DataError
from filbert.core.threads import thread_pool

NUMBER_TYPES = int, float, np.integer, np.floating, np.bool_, Decimal
SCANNED_AT_ONCE = 2**20
CACHED_LABELS = 100  # a short list, as of a matrix's columns, comes again with each item of a batch
UNSTORABLE_WORDS = "has a character that no trace file can store."
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Column:
    name: str
    values: NDArray[Any]
    indexes: tuple[pd.Index[Any] | None, ...] = ()  # labels that came with the values, for each axis
    dimensions: tuple[str, ...] = ()  # names that came with its axes
    categories: pd.Index[Any] | None = None
    lines: NDArray[Any] | None = None  # of each row, in its file
    headings: tuple[str, ...] = ()  # the columns of a table that a matrix is made of

    @classmethod
    def of(cls, name: str, value: Any) -> Column:
        if isinstance(value, Mapping):
            _require_storable(value)
            value = pd.Series(value, dtype=object).rename_axis(name)  # a name shows that the keys are meant
        if isinstance(value, pd.Categorical | pd.Index):
            value = pd.Series(value)
        if isinstance(value, pd.Series | pd.DataFrame):
            categories = value.cat.categories if isinstance(value, pd.Series) and value.dtype == "category" else None
            return cls(name, value.to_numpy(), tuple(value.axes), categories=categories)
        if hasattr(value, "dims") and hasattr(value, "indexes"):  # an xarray DataArray
            return cls(name, value.to_numpy(), tuple(map(value.indexes.get, value.dims)), tuple(value.dims))
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            value = np.where(np.ma.getmaskarray(value), None, value.data)  # type: ignore[call-overload]
        try:
            array = np.asarray(value)
        except ValueError:
            raise DataError(f"`{name}` is ragged: its rows differ in length.") from None
        # NumPy turns a list of numbers and text into text throughout.
        array = np.array(value, object) if array.dtype.kind == "U" else array
        return cls(name, array.astype(np.float64) if array.dtype == np.longdouble else array)

    def index(self, axis: int) -> pd.Index[Any] | None:
        return self.indexes[axis] if self.indexes else None

    def is_labelled(self, axis: int) -> bool:
        """Whether an axis has an index, other than the one that pandas gives by default."""
        index = self.index(axis)
        is_default = isinstance(index, pd.RangeIndex) and index.name is None and index.equals(pd.RangeIndex(len(index)))
        return index is not None and not is_default

    def without_index(self, axis: int) -> Column:
        return replace(self, indexes=tuple(None if at == axis else index for at, index in enumerate(self.indexes)))

    def without_axis(self, axis: int) -> Column:
        """One of length 1."""
        indexes, names = self.indexes, self.dimensions
        return Column(
            self.name, self.values.squeeze(axis), indexes[:axis] + indexes[axis + 1 :], names[:axis] + names[axis + 1 :]
        )

    def transposed(self, dimensions: Sequence[str]) -> Column:
        """With each axis that has one of these names in that name's place. The others keep their order."""
        if (
            len(self.dimensions) != len(dimensions)
            or not dimensions
            or _repeats(dimensions)
            or _repeats(self.dimensions)
        ):
            return self
        others = (at for at, name in enumerate(self.dimensions) if name not in dimensions)
        order = [self.dimensions.index(name) if name in self.dimensions else next(others) for name in dimensions]
        return replace(
            self,
            values=self.values.transpose(order),
            indexes=tuple(self.indexes[at] for at in order),
            dimensions=tuple(self.dimensions[at] for at in order),
        )

    def select(self, positions: NDArray[Any], axis: int) -> Column:
        lines = self.lines if self.lines is None or axis else self.lines[positions]
        return replace(self, values=self.values.take(positions, axis), lines=lines)

    def where(self, flat: int) -> str:
        """Words for the place of an element, with a space before them."""
        if not self.headings:
            return describe_place(flat, self.values.shape, self.lines)
        row, heading = divmod(flat, len(self.headings))
        return f"{describe_place(row, self.values.shape[:1], self.lines)}, in the column `{self.headings[heading]}`"

    def refuse(self, bad: NDArray[Any], problem: str) -> DataError:
        flat = int(np.argmax(bad))
        value = self.values.flat[flat]
        shown = repr(value.item() if isinstance(value, np.generic) else value)[:60]
        return DataError(f"`{self.name}` is {shown}{self.where(flat)}, {problem}")

    def require_present(self) -> None:
        if np.any(missing := pd.isna(self.values)):
            count = np.count_nonzero(missing)
            more = f", and in {count - 1:,} more places" if count > 1 else ""
            raise DataError(
                f"`{self.name}` is missing{self.where(int(np.argmax(missing)))}{more}. Drop or fill such rows."
            )

    def filled(self) -> Column:
        """With a stand-in for each value that is missing: the first that is not."""
        if not (is_missing := np.asarray(pd.isna(self.values))).any():
            return self
        if is_missing.all():
            raise DataError(f"`{self.name}` is missing in every row.")
        return replace(self, values=np.where(is_missing, self.values.flat[np.argmin(is_missing)], self.values))

    def numbers(self, may_be_infinite: bool = False) -> NDArray[Any]:
        values = self.values
        if values.dtype.kind not in "biuf":
            self.require_present()
            is_number = np.vectorize(lambda item: isinstance(item, NUMBER_TYPES), otypes=[bool])
            if values.dtype.kind != "O" or not (fits := is_number(values)).all():
                bad = ~fits if values.dtype.kind == "O" else np.ones(values.shape, bool)
                if re.fullmatch(r"-?[0-9]+([.][0-9]+)?", str(values.flat[np.argmax(bad)])):
                    raise self.refuse(bad, "which is text and not a number. Write it without quotes.")
                raise self.refuse(bad, "which is not a number. To use labels, make the column a dimension.")
            try:
                values = values.astype(np.float64)
            except (OverflowError, TypeError):
                raise DataError(f"`{self.name}` has a number that a 64-bit float cannot hold.") from None
        if values.dtype.kind == "f" and not _is_finite(values):
            self.require_present()
            if not may_be_infinite:
                raise self.refuse(~np.isfinite(values), "which is not finite.")
        return values

    def require_storable(self, codes: NDArray[Any], distinct: Any) -> None:
        if distinct.dtype.kind == "O" and (bad := np.array([_is_unstorable(label) for label in distinct])).any():
            raise self.refuse(bad[codes], f"which {UNSTORABLE_WORDS}")

    def factorize(self) -> tuple[NDArray[Any], pd.Index[Any]]:
        """For each element, a position in the distinct labels."""
        self.require_present()
        try:
            codes, distinct = pd.factorize(self.values.ravel().astype(self.values.dtype.newbyteorder("="), copy=False))
        except TypeError:
            raise DataError(f"`{self.name}` must hold labels: text, whole numbers or dates.") from None
        self.require_storable(codes, distinct)
        # Labels that differ only in type, such as 1 and "1", are one.
        labels = (each := as_labels(distinct)).unique()
        merged = labels.get_indexer(each)
        return merged[codes].reshape(self.values.shape), labels


def _is_finite(values: NDArray[Any]) -> bool:
    """A large array is scanned in blocks on several threads, and needs no second array of its size."""
    if values.size <= SCANNED_AT_ONCE:
        return bool(np.isfinite(values).all())
    values = values.T if values.flags.f_contiguous else values
    blocks = np.array_split(values, min(len(values), values.size // SCANNED_AT_ONCE))
    return all(thread_pool().map(lambda block: np.isfinite(block).all(), blocks))


def as_labels(values: Any) -> pd.Index[Any]:
    """Labels in a type that netCDF stores. Whole numbers are integers, and a mixture of types is text."""
    if isinstance(values, pd.Index) and _is_numeric(values) and values.dtype.kind in "iu":
        return values
    if isinstance(values, list) and 0 < len(values) <= CACHED_LABELS and all(type(label) is str for label in values):
        return _text_labels(tuple(values))
    _require_storable(() if _is_numeric(values) else values)
    labels: pd.Index[Any] = pd.Index(values if _is_numeric(values) else list(values), tupleize_cols=False)
    if labels.dtype.kind == "f" and np.all(np.abs(labels) < 2**53) and np.all(labels == np.round(labels)):
        return labels.astype(np.int64)
    is_plain = _is_numeric(labels) or (isinstance(labels.dtype, pd.StringDtype) and not labels.hasnans)
    return labels if is_plain else labels.map(_text)


def labels_at(labels: Any, codes: NDArray[Any]) -> NDArray[Any]:
    """A code of -1 gives None."""
    return np.asarray((np.append(labels.to_numpy(object), [None]) if (codes < 0).any() else labels.to_numpy())[codes])


@functools.lru_cache(256)
def _text_labels(labels: tuple[str, ...]) -> pd.Index[Any]:
    return as_labels(labels)


def _is_unstorable(label: Any) -> bool:
    return isinstance(label, str) and bool(UNSTORABLE.search(label))


def _require_storable(labels: Iterable[Any]) -> None:
    for label in filter(_is_unstorable, labels):
        raise DataError(f"The label {label!r} {UNSTORABLE_WORDS}")


def _text(label: Any) -> str:
    """Files of arrays often hold text as bytes."""
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def _repeats(names: Sequence[str]) -> bool:
    return len(set(names)) < len(names)


def _is_numeric(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "iufM"


def describe_place(flat: int, shape: tuple[int, ...], lines: NDArray[Any] | None = None) -> str:
    if not shape:
        return ""
    position = [int(index) for index in np.unravel_index(flat, shape)]
    if lines is not None:
        return f" on line {lines[position[0]]}"
    return (
        f" in row {position[0]} (counting from 0)" if len(shape) == 1 else f" at position {position} (counting from 0)"
    )
