"""A parsed model, checked as far as it can be without data."""

from __future__ import annotations

import functools
import graphlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filbert.core.errors import ModelError
from filbert.models import syntax
from filbert.models.calls import CONSTANTS, family_of, match_arguments
from filbert.models.parser import parse
from filbert.models.syntax import (
    Call,
    Data,
    Definition,
    Expression,
    Index,
    Name,
    Number,
    Place,
    Target,
    Tilde,
    suggestion,
)

MAX_AXES = 8


@dataclass(frozen=True, eq=False)
class Parameter:
    place: Place
    name: str
    dimensions: tuple[Expression, ...]
    distribution: Expression


type Step = Parameter | Definition | Tilde | Target


class Model:
    """A model in Filbert's language. Making one parses and checks its text, and raises `ModelError`."""

    def __init__(self, source: str) -> None:
        if not isinstance(source, str):
            raise ModelError(f"`Model` takes the text of a model, not {type(source).__name__}.")
        self.source = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        statements = parse(self.source)
        self.data: dict[str, Data] = {}
        self.sizes: dict[str, syntax.Dimension] = {}
        self.parameters: dict[str, Parameter] = {}
        self.definitions: dict[str, Definition] = {}
        self._places: dict[str, Place] = {}
        for statement in statements:
            self._declare(statement)
        steps = [self._classify(item) for item in statements if not isinstance(item, Data | syntax.Dimension)]
        self.dimension_names = self._dimension_names()
        self.text_names: set[str] = set()  # of what is compared with text
        self.used_names = self._check_names(steps)
        self.steps = self._in_order(steps)
        self._check_observations()

    def __repr__(self) -> str:
        return f"Model({self.source!r})"

    def _claim(self, name: str, place: Place) -> None:
        if name in self._places:
            raise place.error(
                f"`{name}` is already declared on line {self._places[name].line}. "
                "To add a second density for it, write `target += logpdf(…)`."
            )
        self._places[name] = place

    def _declare(self, statement: syntax.Statement) -> None:
        if isinstance(statement, Data | Definition):
            self._claim(statement.name, statement.place)
        if isinstance(statement, Data):
            self.data[statement.name] = statement
        elif isinstance(statement, Definition):
            self.definitions[statement.name] = statement
        elif (
            isinstance(statement, syntax.Dimension)
            and self.sizes.setdefault(statement.name, statement) is not statement
        ):
            raise statement.place.error(f"the dimension `{statement.name}` is already declared.")

    def _classify(self, statement: Definition | Tilde | Target) -> Step:
        if not isinstance(statement, Tilde):
            return statement
        left, call = statement.left, statement.distribution
        if not isinstance(call, Call):
            raise call.place.error("a distribution, such as `Normal(0, 1)`, must follow `~`.")
        family = family_of(call)
        name, dimensions = (left.target, left.items) if isinstance(left, Index) else (left, ())
        if not isinstance(name, Name) or name.name in self.data or name.name in self.definitions:
            return statement
        self._claim(name.name, name.place)
        if family.support.is_discrete:
            raise name.place.error(
                f"`{name.name}` would be a discrete parameter, which HMC cannot sample. If it is observed, declare "
                f"it with `data`.{suggestion(name.name, self.data)} Otherwise sum it out, as in a mixture."
            )
        self.parameters[name.name] = Parameter(statement.place, name.name, dimensions, call)
        return self.parameters[name.name]

    def _dimension_names(self) -> set[str]:
        names = {*self.sizes, *(data.target for data in self.data.values() if data.target)}
        declarations: list[Data | Parameter] = [*self.data.values(), *self.parameters.values()]
        for declaration in declarations:
            if len(declaration.dimensions) > MAX_AXES:
                raise declaration.place.error(f"an array has at most {MAX_AXES} dimensions.")
            for item in declaration.dimensions:
                if isinstance(item, Name):
                    names.add(item.name)
                    if item.name in self.parameters or item.name in self.definitions:
                        raise item.place.error(f"`{item.name}` is a variable, so it cannot be a dimension too.")
                elif not isinstance(item, Number) or item.value < 1 or not item.value.is_integer():
                    raise item.place.error(
                        "a dimension is a name, or a size of 1 or more. Compute a size with `dim k = …`."
                    )
        return names

    def _check_names(self, steps: list[Step]) -> set[str]:
        """Check every name and call, and give the names that something reads."""
        used = {name.name for size in self.sizes.values() for name in size.value.names()}
        roots = [
            *(root for step in steps for root in _expressions(step)),
            *(size.value for size in self.sizes.values()),
        ]
        for item in (item for root in roots for item in root.walk()):
            if isinstance(item, Call):
                match_arguments(item)
            elif isinstance(item, Name):
                self._check_name(item)
                used.add(item.name)
            elif isinstance(item, syntax.Binary) and any(isinstance(side, syntax.Text) for side in item.children()):
                self.text_names.update(side.name for side in item.children() if isinstance(side, Name))
        for data in self.data.values():
            if data.name not in used | self.dimension_names:
                raise data.place.error(
                    f"the data `{data.name}` is never used. Observe it with `{data.name} ~ …`, or remove it."
                    + "".join(
                        f" Is the parameter `{name}` a misspelling of it?"
                        for name in self.parameters
                        if name not in used and suggestion(name, [data.name])
                    )
                )
        return used

    def _check_name(self, item: Name) -> None:
        if item.name in self._places or item.name in CONSTANTS:
            return
        if item.name in self.dimension_names:
            raise item.place.error(
                f"`{item.name}` is a dimension, not a value. Statements apply to all of its elements at once, "
                f"so leave out `[{item.name}]` here."
            )
        hint = suggestion(item.name, self._places) or " Declare it with `data`, `~` or `=`."
        raise item.place.error(f"`{item.name}` is not defined.{hint}")

    def _in_order(self, steps: list[Step]) -> list[Step]:
        """The steps, each after those that it reads."""
        named: dict[str, Parameter | Definition] = {**self.parameters, **self.definitions}
        sorter: graphlib.TopologicalSorter[Step] = graphlib.TopologicalSorter()
        for step in steps:
            sorter.add(
                step, *(named[item.name] for root in _expressions(step) for item in root.names() if item.name in named)
            )
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            path = " → ".join(f"`{step.name}`" for step in cycle)
            raise cycle[0].place.error(f"`{cycle[0].name}` is defined in terms of itself: {path}.") from None

    def _check_observations(self) -> None:
        varying = set(self.parameters)
        for step in self.steps:
            if isinstance(step, Definition) and any(item.name in varying for item in step.value.names()):
                varying.add(step.name)
            elif isinstance(step, Tilde) and (found := [item for item in step.left.names() if item.name in varying]):
                raise found[0].place.error(
                    f"`{found[0].name}` depends on parameters, and only data or a new name stands before `~`. "
                    "Write `target += logpdf(…)`, with any Jacobian that you need."
                )


def _expressions(step: Step) -> Iterator[Expression]:
    if isinstance(step, Tilde):
        yield step.left
    yield step.distribution if isinstance(step, Parameter | Tilde) else step.value


_parsed = functools.lru_cache(maxsize=64)(Model)


def as_model(model: Model | str | os.PathLike[str]) -> Model:
    """A string is the text of a model, and never a path."""
    if isinstance(model, Model):
        return model
    if isinstance(model, os.PathLike):
        try:
            return _parsed(Path(model).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise ModelError(f"The model file cannot be read as UTF-8 text: {error}") from None
    if not isinstance(model, str):
        raise ModelError(f"A model is text, a Path or a filbert.Model, not {type(model).__name__}.")
    if model.endswith(".model") and "\n" not in model:
        raise ModelError(f"A string is the text of a model. To read a file, pass Path({model!r}).")
    return _parsed(model)
