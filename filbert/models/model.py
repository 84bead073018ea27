"""A parsed model, checked as far as it can be without data."""

from __future__ import annotations

import functools
import graphlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from filbert.core.errors import ModelError
from filbert.core.files import read_model
from filbert.models import syntax
from filbert.models.calls import CONSTANTS, family_of, is_distribution, match_arguments
from filbert.models.composites import COMPOSITES
from filbert.models.distributions import FAMILIES
from filbert.models.distributions.base import Distribution
from filbert.models.functions import FUNCTIONS
from filbert.models.parser import parse
from filbert.models.syntax import (
    Call,
    Data,
    Definition,
    Expression,
    Function,
    Index,
    Name,
    Number,
    Pin,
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
    distribution: Call


type Step = Parameter | Definition | Function | Tilde | Target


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
        self.functions: dict[str, Function] = {}
        self._places: dict[str, Place] = {}
        for statement in statements:
            self._declare(statement)
        self.pins = [item for item in statements if isinstance(item, Pin)]
        steps = [self._classify(item) for item in statements if not isinstance(item, Data | syntax.Dimension | Pin)]
        self.dimension_names = self._dimension_names()
        self.text_names: set[str] = set()  # of what is compared with text
        self.used_names = self._check_names(steps)
        self.steps = self._in_order(steps)
        self._check_observations()
        self.outcomes = self._outcome_names()

    @property
    def stored(self) -> list[str]:
        """The parameters, and what `:=` defines."""
        return [*self.parameters, *(name for name, item in self.definitions.items() if item.stored)]

    @functools.cached_property
    def has_text(self) -> bool:
        """Whether an expression has text in it, by which it may select a label."""
        return any(isinstance(item, syntax.Text) for step in self.steps for item in expressions_in(step))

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
        elif isinstance(statement, Function):
            if self.functions.setdefault(statement.name, statement) is not statement or is_distribution(statement.name):
                raise statement.place.error(f"`{statement.name}` is already a function or a distribution.")
        elif isinstance(statement, Definition):
            self.definitions[statement.name] = statement
        elif (
            isinstance(statement, syntax.Dimension)
            and self.sizes.setdefault(statement.name, statement) is not statement
        ):
            raise statement.place.error(f"the dimension `{statement.name}` is already declared.")

    def _classify(self, statement: Definition | Function | Tilde | Target) -> Step:
        if not isinstance(statement, Tilde):
            return statement
        left, call = statement.left, statement.distribution
        if not isinstance(call, Call):
            raise call.place.error("a distribution, such as `Normal(0, 1)`, must follow `~`.")
        if not is_distribution(call.function):
            known = sorted([*FAMILIES, *COMPOSITES])
            hint = suggestion(call.function, known) or f" The distributions are {', '.join(known)}."
            raise call.place.error(f"`{call.function}` is not a distribution.{hint}")
        family = declared_family(call)
        name, dimensions = (left.target, left.items) if isinstance(left, Index) else (left, ())
        if not isinstance(name, Name) or name.name in self.data or name.name in self.definitions:
            return statement
        self._claim(name.name, name.place)
        if family and family.support.is_discrete:
            raise name.place.error(
                f"`{name.name}` would be a discrete parameter, which HMC cannot sample. If it is observed, declare "
                f"it with `data`.{suggestion(name.name, self.data)} Otherwise sum it out, as `Mixture` does."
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
        sizes = (name for size in self.sizes.values() for name in self._reads(size.value))
        used = {*sizes, *(name for step in steps for name in self._needs(step))}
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

    def _needs(self, step: Step) -> list[str]:
        if isinstance(step, Tilde):
            return [*self._reads(step.left), *self._reads(step.distribution)]
        if isinstance(step, Function):
            return list(self._reads(step.value, step.local_names))
        return list(self._reads(step.distribution if isinstance(step, Parameter) else step.value))

    def _reads(self, root: Expression, local: Collection[str] = ()) -> Iterator[str]:
        """The variables and functions that an expression refers to, which it checks."""
        not_values: set[Expression] = set()
        for item in root.walk():
            if isinstance(item, Call):
                not_values |= self._check_call(item)
                yield from (f"{name}()" for name in _functions_in(item) if name in self.functions)
            elif isinstance(item, Name) and item not in not_values and item.name not in local:
                self._check_name(item)
                yield item.name
            elif isinstance(item, syntax.Binary) and any(isinstance(side, syntax.Text) for side in item.children()):
                self.text_names.update(side.name for side in item.children() if isinstance(side, Name))

    def _check_call(self, call: Call) -> set[Expression]:
        """Gives those of its arguments that name a function or a dimension."""
        arguments = match_arguments(call, self.functions)
        if call.function in self.functions:
            return set()
        if call.function in ("scan", "ode"):
            body = arguments["f"]
            if not isinstance(body, Name) or body.name not in self.functions:
                raise body.place.error(f"`{call.function}` takes first the name of a function that `def` defines.")
            count, words = (
                (len(arguments) - 1, "the state, and a row of each array")
                if call.function == "scan"
                else (2, "the time and the state")
            )
            if len(self.functions[body.name].parameters) != count:
                raise body.place.error(f"`{body.name}` must take {count} arguments: {words}.")
            return {body}
        sizes = (arguments[name] for name in arguments.keys() & {"size", "shape"} if call.function in FUNCTIONS)
        items = (item for size in sizes for item in (size.items if isinstance(size, syntax.List) else [size]))
        return {item for item in items if isinstance(item, Name) and item.name in self.dimension_names}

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
        named = {_key(step): step for step in steps if isinstance(step, Parameter | Definition | Function)}
        sorter: graphlib.TopologicalSorter[Step] = graphlib.TopologicalSorter()
        for step in steps:
            sorter.add(step, *(named[name] for name in self._needs(step) if name in named))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            path = " → ".join(f"`{step.name}`" for step in cycle)
            raise cycle[0].place.error(f"`{cycle[0].name}` is defined in terms of itself: {path}.") from None

    def _outcome_names(self) -> dict[Tilde, str]:
        """`log(earn)` is stored as `log_earn`."""
        names: dict[Tilde, str] = {}
        for step in (step for step in self.steps if isinstance(step, Tilde)):
            text = step.place.line_text[step.place.column - 1 :].partition("~")[0]
            name = step.left.name if isinstance(step.left, Name) else "_".join(re.findall(r"\w+", text))
            taken = {*names.values(), *(() if isinstance(step.left, Name) else self.data)}
            choices = name, *(f"{name}_{count + 2}" for count in range(len(taken)))
            names[step] = next(item for item in choices if item not in taken)
        return names

    def reached_from(self, expression: Expression) -> set[str]:
        """The names that an expression reads, directly or through definitions and functions."""
        named = {_key(step): step for step in self.steps if isinstance(step, Definition | Function)}
        names = list(dict.fromkeys(self._reads(expression)))
        for name in names:
            names += [item for item in self._needs(named[name]) if item not in names] if name in named else []
        return set(names)

    def _check_observations(self) -> None:
        varying = set(self.parameters)
        for step in self.steps:
            if isinstance(step, Definition | Function) and varying.intersection(self._needs(step)):
                varying.add(_key(step))
            elif isinstance(step, Tilde) and (found := [name for name in self._reads(step.left) if name in varying]):
                place = next((item.place for item in step.left.names() if item.name == found[0]), step.place)
                raise place.error(
                    f"`{found[0]}` depends on parameters, and only data or a new name stands before `~`. "
                    "Write `target += logpdf(…)`, with any Jacobian that you need."
                )


def expressions_in(step: Step) -> Iterator[Expression]:
    """At every depth."""
    return (item for root in vars(step).values() if isinstance(root, Expression) for item in root.walk())


def _key(step: Parameter | Definition | Function) -> str:
    """A function and a variable may share a name."""
    return f"{step.name}()" if isinstance(step, Function) else step.name


def _functions_in(call: Call) -> list[str]:
    """The function that is called, and any that is handed to `scan` or `ode`."""
    handed = (item.value if isinstance(item, syntax.Keyword) else item for item in call.arguments)
    return [
        call.function,
        *(item.name for item in handed if isinstance(item, Name) and call.function in ("scan", "ode")),
    ]


def declared_family(call: Call) -> type[Distribution] | None:
    """The family of a call, or of the first distribution within it."""
    inner = (item for item in call.walk() if isinstance(item, Call) and item.function in FAMILIES)
    return next(map(family_of, inner), None)


type ModelSource = Model | str | os.PathLike[str]

_parsed = functools.lru_cache(maxsize=64)(Model)


def as_model(model: ModelSource) -> Model:
    """A string is the text of a model, and never a path."""
    if isinstance(model, Model):
        return model
    if isinstance(model, os.PathLike):
        return _parsed(read_model(model))
    if not isinstance(model, str):
        raise ModelError(f"A model is text, a Path or a filbert.Model, not {type(model).__name__}.")
    if model.endswith(".model") and "\n" not in model:
        raise ModelError(f"A string is the text of a model. To read a file, pass Path({model!r}).")
    return _parsed(model)
