"""Expressions of the model language under construction, each with the axes that the language will give it.

PyMC combines any axes of equal length, and the language only those that are not named differently. So where two
names would meet, one term is reshaped.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

# How tightly each form binds.
COMPARISON, LOGIC, SUM, PRODUCT, SIGN, POWER, ATOM = range(7)
KEYWORDS = "data", "dim", "def", "pinned", "in", "from"

type Axes = tuple[Axis, ...]


@dataclass(eq=False)
class Axis:
    """An axis of a bare array `is_open`: it takes the first name that it meets."""

    length: int
    name: str | None = None
    labels: Sequence[Any] | None = None
    is_open: bool = False
    same_as: Axis | None = None

    @property
    def final(self) -> Axis:
        return self.same_as.final if self.same_as else self

    def closed(self) -> Axis:
        self.final.is_open = False
        return self.final

    def meet(self, other: Axis) -> Axis | None:
        """The axis of a result, or None if the two cannot be combined."""
        first, second = sorted((self.final, other.final), key=lambda axis: (not axis.is_open, bool(axis.name)))
        if first.length != second.length:
            return max(first, second, key=lambda axis: axis.length)
        if first.is_open and first is not second and (second.name or second.is_open):
            first.same_as = second
        return None if first.name and first is not second else second if second.name else first.final

    def __str__(self) -> str:
        return quoted(self.final.name) if self.final.name else str(self.length)


@dataclass(eq=False)
class Term:
    """`form` has a `{}` for each part. A part that binds less tightly than its entry in `needs` gets parentheses."""

    form: str
    parts: tuple[Term | Axis, ...] = ()
    axes: Axes = ()
    binding: int = ATOM
    needs: tuple[int, ...] = ()
    number: float | None = None
    hint: str | None = None  # for its name, if it gets one
    scope: object = None  # the function on whose arguments it depends
    is_inline: bool = False  # never gets a name
    view: tuple[Term, tuple[int | None, ...]] | None = None  # the arguments of `arrange` that gave it
    serial: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        self.scope = self.scope or next((part.scope for part in self.operands if part.scope), None)

    @property
    def operands(self) -> list[Term]:
        return [part for part in self.parts if isinstance(part, Term)]

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)


@dataclass(eq=False, kw_only=True)
class Column(Term):
    """Data. Its form is its name, or empty if it has none yet. As an index, it holds positions along `target`."""

    values: NDArray[Any]
    target: Axis | None = None
    is_free: bool = False  # whether the text holds for other values too


@dataclass(eq=False, kw_only=True)
class Function(Term):
    """Its one part is its body, and `own` is the scope of its arguments."""

    arguments: Sequence[Term]
    own: object

    def __post_init__(self) -> None:
        self.scope = None


def quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) and name not in KEYWORDS else f"`{name}`"


def named(name: str, axes: Axes, scope: object = None) -> Term:
    return Term(literal(quoted(name)), axes=axes, scope=scope)


def literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def unnamed(lengths: Sequence[int], is_open: bool = False) -> Axes:
    return tuple(Axis(length, is_open=is_open and length > 1) for length in lengths)


def number(value: float) -> Term:
    text = "(inf - inf)" if math.isnan(value) else repr(float(value)).removesuffix(".0")
    return Term(text, binding=SIGN if text[0] == "-" else ATOM, number=float(value))


def holes(count: int) -> str:
    return ", ".join(["{}"] * count)


def call(function: str, axes: Axes, *arguments: Term, **options: int) -> Term:
    rest = "".join(f", {key}={value}" for key, value in options.items())
    return Term(f"{function}({holes(len(arguments))}{rest})", arguments, axes)


def shaped(function: str, term: Term, axes: Axes) -> Term:
    return Term(f"{function}({{}}, [{holes(len(axes))}])", (term, *axes), axes)


def reshape(term: Term, axes: Axes) -> Term:
    if term.form.startswith("reshape("):
        term = term.operands[0]
    if not axes:
        return call("sum", (), term) if term.axes else term
    return shaped("reshape", term, axes)


def without_names(term: Term, places: Sequence[int]) -> Term:
    """`places` count from the end, from −1."""
    axes = tuple(Axis(axis.length) if at in places else axis for at, axis in enumerate(term.axes, -len(term.axes)))
    return reshape(term, axes) if places else term


def together(terms: Sequence[Term]) -> tuple[list[Term], Axes]:
    """The terms in forms that can be combined, and the axes of their combination."""
    rank = max(len(term.axes) for term in terms)
    lengths = {at: max(term.axes[at].length for term in terms if len(term.axes) >= -at) for at in range(-rank, 0)}
    axes, fitted = {at: Axis(length) for at, length in lengths.items()}, []
    for term in terms:
        clashes = []
        for at, axis in enumerate(term.axes, -len(term.axes)):
            is_stretched = axis.length < lengths[at] and axis.final.name
            if is_stretched or not (met := axes[at].meet(axis)):
                clashes.append(at)
            else:
                axes[at] = met
        fitted.append(without_names(term, clashes))
    return fitted, tuple(axes.values())


def fit(term: Term, axes: Axes) -> tuple[Term, Axes]:
    """The term in a form that can be combined with these axes, and the axes of the combination."""
    (_, term), axes = together([Term("", axes=axes), term])
    return term, axes


def expanded(term: Term, lengths: Sequence[int]) -> Term:
    """Broadcast to exactly these lengths."""
    if term.lengths == tuple(lengths):
        return term
    if term.number in (0, 1) and len(lengths) == 1:
        return Term(f"{'ones' if term.number else 'zeros'}({lengths[0]})", axes=unnamed(lengths))
    term, axes = fit(term, unnamed(lengths))
    return shaped("broadcast_to", term, axes)


def elementwise(function: str, *terms: Term) -> Term:
    arguments, axes = together(terms)
    return call(function, axes, *arguments)


def infix(operator: str, left: Term, right: Term) -> Term:
    if (operator, right.number) in {("+", 0), ("-", 0), ("*", 1), ("/", 1), ("**", 1)}:
        return left
    if (operator, left.number) in {("+", 0), ("*", 1)}:
        return right
    if (operator, left.number) in {("-", 0), ("*", -1)}:
        return negative(right)
    if operator == "/" and left.number == 1 and right.form == "{} / {}" and right.operands[0].number == 1:
        return right.operands[1]
    if operator in "+-" and (right.form == "-{}" or (right.number or 0) < 0):
        return infix("+" if operator == "-" else "-", left, negative(right))
    parts, axes = together([left, right])
    return joined(operator, *parts, axes=axes)


def joined(operator: str, *parts: Term, axes: Axes) -> Term:
    binding = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "@": PRODUCT, "**": POWER, "&": LOGIC, "|": LOGIC}.get(
        operator, COMPARISON
    )
    needs = {POWER: (ATOM, SIGN), LOGIC: (SUM, SUM), COMPARISON: (SUM, SUM)}.get(binding, (binding, binding + 1))
    return Term(f"{{}} {operator} {{}}", parts, axes, binding, needs)


def negative(term: Term) -> Term:
    if term.number is not None:
        return number(-term.number)
    return term.operands[0] if term.form == "-{}" else Term("-{}", (term,), term.axes, SIGN, (POWER,))


def indexed(term: Term, items: Sequence[str], axes: Axes, pickers: Sequence[Term] = ()) -> Term:
    """An item is text, or `{}` for a picker."""
    shown = list(items)
    while shown and shown[-1] == ":":
        shown.pop()
    return Term(f"{{}}[{', '.join(shown)}]", (term, *pickers), axes, needs=(ATOM,)) if shown else term


def arrange(term: Term, order: Sequence[int | None]) -> Term:
    """`order` gives each new axis its place among the term's, counted from the end, or None for a new one of length 1.

    The axes that it leaves out have length 1. Leading new axes are left to broadcasting.
    """
    order = [None if at is None or -at > len(term.axes) else at for at in order]
    if term.view:
        term, earlier = term.view
        order = [at and earlier[at] for at in order]
    order = list(itertools.dropwhile(lambda at: at is None, order))
    kept, result = [at for at in order if at], term
    if len(kept) < len(term.axes):
        result = reshape(term, tuple(term.axes[at] for at in sorted(kept)))
    if kept != sorted(kept):
        places = [sorted(kept).index(at) for at in kept]
        option = "" if kept == sorted(kept, reverse=True) else f", {places}"
        result = Term(f"transpose({{}}{option})", (result,), tuple(term.axes[at] for at in kept))
    axes = tuple(term.axes[at] if at else Axis(1) for at in order)
    result = indexed(result, [":" if at else "None" for at in order], axes)
    if result is not term and result.serial > term.serial:
        result.view = term, tuple(order)
    return result


def stack(terms: Sequence[Term], axis: int = 0) -> Term:
    items, axes = together(terms)
    form = f"[{holes(len(items))}]" if axis == 0 else f"stack([{holes(len(items))}], axis={axis})"
    return Term(form, tuple(items), (*axes[:axis], Axis(len(items)), *axes[axis:]))
