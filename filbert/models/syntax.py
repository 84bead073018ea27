"""The syntax tree of the model language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches

from filbert.core.errors import ModelError

SHOWN_COLUMNS = 100


@dataclass(frozen=True)
class Place:
    """A position in a model's text. Lines and columns count from 1."""

    line: int
    column: int
    source: str = field(repr=False)

    @property
    def line_text(self) -> str:
        return self.source.split("\n")[self.line - 1].rstrip()

    def explain(self, message: str) -> str:
        """The message, with this place's number and line."""
        start = max(self.column - SHOWN_COLUMNS + 20, 0)
        shown = self.line_text.replace("\t", " ")[start : start + SHOWN_COLUMNS]
        return f"Line {self.line}, column {self.column}: {message}\n    {shown}\n    {'^':>{self.column - start}}"

    def error(self, message: str) -> ModelError:
        return ModelError(self.explain(message), self.line, self.column)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, with a space before it, or nothing."""
    by_case = {str(item).casefold(): item for item in known}
    close = get_close_matches(name.casefold(), by_case, 1)
    return f" Did you mean `{by_case[close[0]]}`?" if close else ""


@dataclass(frozen=True, eq=False)
class Expression:
    place: Place
    depth: int = field(init=False, default=1)

    def __post_init__(self) -> None:
        object.__setattr__(self, "depth", 1 + max((child.depth for child in self.children()), default=0))

    def children(self) -> Iterator[Expression]:
        for member in vars(self).values():
            yield from (
                item for item in (member if isinstance(member, tuple) else [member]) if isinstance(item, Expression)
            )

    def walk(self) -> Iterator[Expression]:
        pending = [self]
        while pending:
            yield (item := pending.pop())
            pending += reversed(list(item.children()))

    def names(self) -> list[Name]:
        return [item for item in self.walk() if isinstance(item, Name)]


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Text(Expression):
    value: str


@dataclass(frozen=True, eq=False)
class Name(Expression):
    name: str


@dataclass(frozen=True, eq=False)
class NewAxis(Expression):
    pass


@dataclass(frozen=True, eq=False)
class List(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Negative(Expression):
    operand: Expression


@dataclass(frozen=True, eq=False)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class Keyword(Expression):
    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: str
    arguments: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Block(Expression):
    """The body of a function that names its steps: `(a = …, b = …, value)`."""

    steps: tuple[Keyword, ...]
    value: Expression


@dataclass(frozen=True, eq=False)
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@dataclass(frozen=True, eq=False)
class Index(Expression):
    target: Expression
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Data:
    """`data name[dimensions] in target from base`."""

    place: Place
    name: str
    dimensions: tuple[Expression, ...]
    target: str | None
    base: int | None


@dataclass(frozen=True, eq=False)
class Dimension:
    """`dim name = value`."""

    place: Place
    name: str
    value: Expression


@dataclass(frozen=True, eq=False)
class Pin:
    """`pinned name = value`: the checksum of data, the size of a dimension, or None for data that cannot be given."""

    place: Place
    name: str
    value: str | float | None


@dataclass(frozen=True, eq=False)
class Definition:
    """`name = value`, or if `stored`, `name := value`."""

    place: Place
    name: str
    value: Expression
    stored: bool


@dataclass(frozen=True, eq=False)
class Function:
    """`def name(parameters) = value`."""

    place: Place
    name: str
    parameters: tuple[str, ...]
    value: Expression

    @property
    def local_names(self) -> tuple[str, ...]:
        return *self.parameters, *(step.name for step in (self.value.steps if isinstance(self.value, Block) else ()))


@dataclass(frozen=True, eq=False)
class Tilde:
    """`left ~ distribution`."""

    place: Place
    left: Expression
    distribution: Expression


@dataclass(frozen=True, eq=False)
class Target:
    """`target += value`."""

    place: Place
    value: Expression


type Statement = Data | Dimension | Pin | Definition | Function | Tilde | Target
