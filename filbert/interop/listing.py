"""Writing statements out as a model's text, with names for the parts that are long or shared."""

import functools
import itertools
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from filbert.interop.terms import ATOM, Axes, Axis, Column, Function, Term, quoted
from filbert.models.calls import CONSTANTS
from filbert.models.data.pins import checksum

WIDTH = 100
LONGEST_PART = 80
MOST_LISTED_LABELS = 30


@dataclass(frozen=True)
class Statement:
    """`head` is the text before the term, and `owner` the PyMC variable that it is written for."""

    owner: str
    head: str
    term: Term
    column: Column | None = None  # that it observes


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = {*taken, *CONSTANTS, "None", "target"}

    def fresh(self, wish: str) -> str:
        candidates = itertools.chain([wish], (f"{wish}_{count}" for count in itertools.count(2)))
        self.taken.add(name := next(name for name in candidates if name not in self.taken))
        return name


def declaration(name: str, axes: Axes) -> str:
    return quoted(name) + (f"[{', '.join(map(str, axes))}]" if axes else "")


def _below(roots: Iterable[Term]) -> list[Term]:
    """The terms and their parts, each after its own."""
    found, pending = set(), list(roots)
    while pending:
        if (term := pending.pop()) not in found:
            found.add(term)
            pending += term.operands
    return sorted(found, key=lambda term: term.serial)


class Listing:
    """`owners` has the PyMC variable for each line of `text`. `kept` is data to declare even if nothing reads it.

    `given` names all of PyMC's data, some of which the text has under other names.
    """

    def __init__(
        self,
        statements: Sequence[Statement],
        dimensions: Sequence[Axis],
        kept: Iterable[Column],
        given: Iterable[str],
        names: Names,
    ) -> None:
        self.names = names
        self.data: dict[str, Any] = {}
        self._first = self._merged(_below(item.term for item in statements))
        distinct = dict.fromkeys(self._first.values())
        parts = (part for term in distinct for part in term.operands)
        self._uses = Counter(self._first[term] for term in (*parts, *(item.term for item in statements)))
        self._texts: dict[Term, tuple[str, int]] = {}
        self._unsafe: set[Term] = set()  # not finite, which only `where` may take
        self._locals: dict[object, list[str]] = defaultdict(list)
        self._columns: dict[Column, str] = {}
        self._lines: list[tuple[str, str]] = []
        for statement in statements:
            self._write(statement)
        for column in (item for item in kept if item not in self._columns):
            self._columns[column], self._owner = column.form, column.form
            column.is_free = False  # it can only have been computed with
            self._add(f"{quoted(names.fresh('unread'))} = {quoted(column.form)}  # so that the trace has it")
        header = [*self._header(dimensions), *self._pins(dimensions, given), ""]
        lines = [("", line) for line in header] + self._lines
        lines = lines[not lines[0][1] :]
        self.text = "".join(f"{line}\n" for _, line in lines)
        self.owners = [owner for owner, _ in lines]

    @staticmethod
    def _merged(terms: Sequence[Term]) -> dict[Term, Term]:
        """For each term, the first that reads the same."""
        first: dict[Term, Term] = {}
        known: dict[Any, Term] = {}
        for term in terms:
            parts = tuple(first[part] if isinstance(part, Term) else str(part) for part in term.parts)
            first[term] = known.setdefault(term if isinstance(term, Column | Function) else (term.form, parts), term)
            first[term].hint = first[term].hint or term.hint
        return first

    def _add(self, text: str) -> None:
        self._lines += [(self._owner, line) for line in text.split("\n")]

    def _write(self, statement: Statement) -> None:
        self._owner, root = statement.owner, self._first[statement.term]
        if statement.column:
            self._columns[statement.column] = statement.column.form
        for term in (self._first[item] for item in _below([root])):
            if term not in self._texts:
                self._render(term)
                is_selection = term.form.startswith("{}[") and not term.operands[0].parts
                if self._uses[term] > 1 and not is_selection:
                    self._name(term)
        self._add(statement.head + self._texts[root][0])

    def _render(self, term: Term) -> None:
        parts = [self._first[part] for part in term.operands]
        if isinstance(term, Column):
            name = self._columns[term] = term.form or self.names.fresh(term.hint or _kind_of_data(term))
            self._texts[term] = quoted(name), ATOM
        elif isinstance(term, Function):
            name, steps = quoted(self.names.fresh(f"{self._owner}_step")), self._locals[term.own]
            body = self._texts[parts[0]][0]
            body = "(\n" + ",\n".join(f"    {line}" for line in (*steps, body)) + "\n)" if steps else body
            self._add(f"def {name}({', '.join(item.form for item in term.arguments)}) = {body}")
            self._texts[term] = name, ATOM
        else:
            is_where = term.form.startswith("where(")
            if any(part in self._unsafe for part in parts) if not is_where else self._is_infinite_data(term):
                self._unsafe.add(term)
            for part in sorted(parts, key=lambda part: -len(self._texts[part][0])):
                # Within `where`, a matrix product takes a slower form.
                is_slowed = is_where and " @ " in self._texts[part][0]
                if is_slowed or (len(self._text(term)) > LONGEST_PART and len(self._texts[part][0]) > 24):
                    self._name(part)
            self._texts[term] = self._text(term), term.binding

    @staticmethod
    def _is_infinite_data(where: Term) -> bool:
        return where.is_inline and not math.isfinite(where.operands[1].number or 0)

    def _text(self, term: Term) -> str:
        texts = []
        for part, need in itertools.zip_longest(term.parts, term.needs, fillvalue=0):
            text, binding = self._texts[self._first[part]] if isinstance(part, Term) else (str(part), ATOM)
            texts.append(f"({text})" if binding < need else text)
        return term.form.format(*texts)

    def _name(self, term: Term) -> None:
        if term.is_inline or term in self._unsafe or not term.parts or isinstance(term, Function):
            return
        name = quoted(self.names.fresh(term.hint or ("step" if term.scope else f"{self._owner}_part")))
        (self._locals[term.scope].append if term.scope else self._add)(f"{name} = {self._texts[term][0]}")
        self._texts[term], term.is_inline = (name, ATOM), True

    def _header(self, dimensions: Iterable[Axis]) -> list[str]:
        sizes, entries = [], []
        for axis in dimensions:
            if (size := _size(axis)) is None:
                entries.append(f"{axis}[{axis}]")
                self.data[str(axis.name)] = pd.Index(list(axis.labels or ())).to_numpy()
            else:
                sizes.append(f"dim {axis} = {size}")

        @functools.cache
        def group(length: int) -> str:
            sizes.append(f"dim {(name := self.names.fresh('group'))} = {length}")
            return name

        for column, name in self._columns.items():
            self.data[name], target = column.values, column.target
            picks = f" in {target if target.final.name else group(target.length)} from 0" if target else ""
            entries.append(declaration(name, column.axes) + picks)
        return [*"\n".join(sizes).splitlines(), *(f"data {', '.join(row)}" for row in _rows(entries))]

    def _pins(self, dimensions: Iterable[Axis], given: Iterable[str]) -> list[str]:
        """Sizes are always built in, and only those of labelled dimensions could change."""
        entries = [
            *(f"{axis} = {axis.length}" for axis in dimensions if axis.labels is not None),
            *(
                f'{quoted(name)} = "{checksum(item.values)}"'
                for item, name in self._columns.items()
                if not item.is_free
            ),
            *(quoted(name) for name in given if name not in self.data),
        ]
        return [f"pinned {', '.join(row)}" for row in _rows(entries)]


def _kind_of_data(column: Column) -> str:
    return "mask" if column.values.dtype == bool else "column" if column.values.ndim == 1 else "matrix"


def _rows(entries: Sequence[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for entry in entries:
        if not rows or len(", ".join([*rows[-1], entry])) > WIDTH:
            rows.append([])
        rows[-1].append(entry)
    return rows


def label_text(label: Any) -> str | None:
    """A label as the language writes it, if it can."""
    if isinstance(label, int | np.integer):
        return str(label) if abs(int(label)) < 2**53 else None
    return f'"{label}"' if isinstance(label, str) and label.isprintable() and '"' not in label else None


def _size(axis: Axis) -> str | None:
    """The right side of `dim`, or None if the labels go with the data."""
    if axis.labels is None:
        return str(axis.length)
    if axis.length > MOST_LISTED_LABELS or not all(texts := list(map(label_text, axis.labels))):
        return None
    rows = [", ".join(row) for row in _rows(list(map(str, texts)))]
    return f"[{rows[0]}]" if len(rows) == 1 else "[\n" + textwrap.indent(",\n".join(rows), "    ") + "\n]"
