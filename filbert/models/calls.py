"""Matching a call's arguments to a function or a distribution."""

import inspect
import math
from collections.abc import Mapping, Sequence

from filbert.models.composites import COMPOSITES
from filbert.models.distributions import FAMILIES
from filbert.models.distributions.base import Distribution
from filbert.models.functions import ELEMENTWISE, FUNCTIONS
from filbert.models.syntax import Call, Expression, Function, Keyword, suggestion

CONSTANTS = {"pi": math.pi, "inf": math.inf, "True": 1.0, "False": 0.0}
PROBABILITIES = "logpdf", "logcdf", "logsf"
BOUNDS = "lower", "upper"
STATEMENT_OPTIONS = "ordered", "weight", "init"  # of the distribution that follows `~`
# Their required arguments and their optional ones. `scan` takes any number of arrays.
SPECIAL = {
    **dict.fromkeys(PROBABILITIES, (("distribution", "x"), ())),
    "ode": (("f", "init", "times"), ("start", "rtol", "atol", "max_steps")),
    "scan": (("f", "init"), ()),
}
ELSEWHERE = {
    "inv_logit": "sigmoid",
    "invlogit": "sigmoid",
    "expit": "sigmoid",
    "std": "sd",
    "ln": "log",
    "Phi": "ndtr",
    "gammaln": "lgamma",
    "atan": "arctan",
}


def is_distribution(name: str) -> bool:
    return name in FAMILIES or name in COMPOSITES


def family_of(call: Call) -> type[Distribution]:
    """The form of a family that has the call's keywords, or else its first."""
    keywords = {item.name for item in call.arguments if isinstance(item, Keyword)}
    return max(FAMILIES[call.function], key=lambda family: len(keywords & set(family.domains())))


def parameters_of(name: str) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(ELEMENTWISE.get(name) or FUNCTIONS[name]).parameters
    return {key: item for key, item in parameters.items() if key != "dimensions"}


def match_arguments(call: Call, functions: Mapping[str, Function]) -> dict[str, Expression]:
    """A call's arguments by name, in the order of the function's parameters."""
    required, optional = _parameters(call, functions)
    usage, names = f"`{call.function}({', '.join(required)})`", [*required, *optional]
    positional = [item for item in call.arguments if not isinstance(item, Keyword)]
    if call.function == "scan" and call.function not in functions:
        names += [f"array {number}" for number in range(len(positional) - len(names))]
    if len(positional) > len(required if is_distribution(call.function) else names):
        hint = f" For two arrays, use `{call.function}imum`." * (call.function in ("max", "min"))
        raise call.place.error(f"too many arguments for {usage}.{hint}")
    if any(isinstance(item, Keyword) for item in call.arguments[: len(positional)]):
        raise positional[-1].place.error("an argument without a name cannot follow one with a name.")
    given = dict(zip(names, positional, strict=False))
    for item in call.arguments:
        if isinstance(item, Keyword):
            if item.name not in names:
                raise item.place.error(f"{usage} has no argument `{item.name}`.{suggestion(item.name, names)}")
            if given.setdefault(item.name, item.value) is not item.value:
                raise item.place.error(f"`{item.name}` is given twice to {usage}.")
    if missing := [name for name in required if name not in given]:
        raise call.place.error(f"{usage} is missing `{missing[0]}`.")
    return {name: given[name] for name in names if name in given}


def _parameters(call: Call, functions: Mapping[str, Function]) -> tuple[Sequence[str], Sequence[str]]:
    name = call.function
    if name in functions:
        return functions[name].parameters, ()
    if name in FAMILIES:
        own = list(family_of(call).domains())
        return own, [item for item in (*BOUNDS, *STATEMENT_OPTIONS) if item not in own]
    if name in COMPOSITES:
        return list(COMPOSITES[name][1]), [*COMPOSITES[name][2], *BOUNDS * (name == "Mixture"), *STATEMENT_OPTIONS]
    if name in SPECIAL:
        return SPECIAL[name]
    if name in ELEMENTWISE or name in FUNCTIONS:
        parameters = parameters_of(name)
        required = [key for key, item in parameters.items() if item.default is item.empty]
        return required, [key for key in parameters if key not in required]
    hint = suggestion(
        ELSEWHERE.get(name, name), [*FAMILIES, *COMPOSITES, *ELEMENTWISE, *FUNCTIONS, *SPECIAL, *functions]
    )
    raise call.place.error(f"`{name}` is not a function or a distribution.{hint}")
