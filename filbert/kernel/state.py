"""Structs that a chain keeps between dispatches. The kernel's view and the host's derive from one class."""

from __future__ import annotations

import inspect
import typing
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.ir import Type
from filbert.kernel.language import temporary
from filbert.kernel.values import Array, Scalar, as_value

type Vector = Array[float]


class Vectors:
    """Several vectors of a state. Declare two as `Annotated[Vectors, 2]`."""

    def __init__(self, storage: Array[float], first: int, width: int) -> None:
        self._storage, self._first, self._width = storage, first, width

    def __getitem__(self, number: int) -> Vector:
        return self._storage.row(self._first + number, self._width)


@dataclass(frozen=True)
class StateLayout:
    """Where each field lies, by dotted name: a column of the integers or the reals, or a row of the vectors."""

    integers: dict[str, int]
    reals: dict[str, int]
    vectors: dict[str, int]
    vector_count: int


def _lay_out(cls: type[State]) -> StateLayout:
    integers: dict[str, int] = {}
    reals: dict[str, int] = {}
    vectors: dict[str, int] = {}
    count = 0
    pending = list(cls.fields.items())
    while pending:
        name, kind = pending.pop(0)
        if kind in (int, bool, float):
            columns = reals if kind is float else integers
            columns[name] = len(columns)
        elif kind is Vector or typing.get_origin(kind) is Annotated:
            vectors[name] = count
            count += 1 if kind is Vector else kind.__metadata__[0]
        else:
            pending += [(f"{name}.{inner}", item) for inner, item in kind.fields.items()]
    return StateLayout(integers, reals, vectors, count)


class State:
    """The base of a struct whose fields are `int`, `bool`, `float`, `Vector`, `Vectors` or other states.

    All of its vectors have one width. Its scalars are variables while a kernel runs.
    """

    fields: ClassVar[dict[str, Any]]
    layout: ClassVar[StateLayout]
    alignment: ClassVar[int] = 1  # the width is a multiple of this, so loops over a vector may need no last part

    def __init_subclass__(cls) -> None:
        cls.fields = inspect.get_annotations(cls, eval_str=True)
        cls.layout = _lay_out(cls)

    def __init__(self, variables: dict[str, ir.Variable], members: dict[str, Any]) -> None:
        self.__dict__.update(members, _variables=variables)

    @classmethod
    def assemble(
        cls,
        variables: dict[str, ir.Variable],
        storage: Array[float],
        width: int,
        rows: dict[str, int],
        prefix: str = "",
    ) -> Self:
        """The kernel's view of a state, from its variables and its vectors' rows, by dotted name."""
        own, members = {}, {}
        for name, kind in cls.fields.items():
            path = prefix + name
            if path in variables:
                own[name] = variables[path]
            elif path in rows:
                vectors = Vectors(storage, rows[path], width)
                members[name] = vectors[0] if kind is Vector else vectors
            else:
                members[name] = kind.assemble(variables, storage, width, rows, f"{path}.")
        return cls(own, members)

    @classmethod
    def local(cls, width: int) -> Self:
        """A state that lasts for this dispatch only. Its scalars start at zero."""
        layout, builder = cls.layout, current()
        variables = {name: builder.declare(as_value(0)) for name in layout.integers}
        variables |= {name: builder.declare(as_value(0.0)) for name in layout.reals}
        return cls.assemble(variables, temporary(layout.vector_count * width), width, layout.vectors)

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in self._variables:
                raise AttributeError(f"{type(self).__name__} has no field `{name}`.")
            value = Scalar(current().read(self._variables[name]))
            return value != 0 if self.fields[name] is bool else value

        def __setattr__(self, name, item):
            if name not in self._variables:
                raise AttributeError(f"{type(self).__name__} has no scalar field `{name}`.")
            current().write(self._variables[name], as_value(item, self._variables[name].type))


class StateArgument:
    """A state that a kernel takes: loaded on entry, with its changed scalars saved on exit."""

    def __init__(self, cls: type[State], name: str, real: Type) -> None:
        layout, builder = cls.layout, current()
        self._homes: dict[ir.Variable, tuple[ir.View, ir.Value]] = {}
        variables = {}
        for part, type, columns in ("integers", Type.I32, layout.integers), ("reals", real, layout.reals):
            view = builder.array(f"{name}.{part}", type, ir.Space.CHAIN)
            for field, column in columns.items():
                home = view, builder.constant(column)
                variables[field] = builder.declare(builder.load(*home))
                self._homes[variables[field]] = home
        storage: Array[float] = Array(builder.array(f"{name}.vectors", real, ir.Space.CHAIN))
        width: Any = Scalar(builder.argument(f"{name}.width", Type.I32))
        width.value.multiple = cls.alignment
        self.state = cls.assemble(variables, storage, width, layout.vectors)

    def save(self) -> None:
        builder = current()
        changed = {statement.variable for statement in ir.walk(builder.block) if isinstance(statement, ir.Write)}
        for variable, home in self._homes.items():
            if variable in changed:
                builder.store(*home, builder.read(variable))
