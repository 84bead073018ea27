"""The functions of the language, and the matching of a call's arguments to a function or a distribution."""

import inspect
import math
from collections.abc import Callable, Sequence

from filbert.core.errors import ModelError
from filbert.graph.elementwise import apply, log, log1p, square
from filbert.graph.node import Node, data
from filbert.graph.structure import broadcast, total
from filbert.models.distributions import FAMILIES, Distribution
from filbert.models.syntax import Call, Expression, Keyword, suggestion

CONSTANTS = {"pi": math.pi, "inf": math.inf, "True": 1.0, "False": 0.0}


def _unary(operation: str) -> Callable[[Node], Node]:
    return lambda x: apply(operation, x)


def _mean(x: Node, axis: Sequence[int]) -> Node:
    return total(x, axis) / data(math.prod(x.lengths[at] for at in axis))


def _sd(x: Node, axis: Sequence[int]) -> Node:
    count = math.prod(x.lengths[at] for at in axis)
    if count < 2:
        raise ModelError("`sd` needs at least two values.")
    centre = broadcast(_mean(x, axis), x.shape, tuple(at for at in range(len(x.shape)) if at not in axis))
    return apply("sqrt", total(square(x - centre), axis) / data(count - 1))


# These broadcast their arguments.
ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **{
        name: _unary(name)
        for name in ["abs", "exp", "expm1", "lgamma", "log", "log1p", "sigmoid", "softplus", "sqrt", "square", "tanh"]
    },
    "logit": lambda x: log(x) - log1p(-x),
    "minimum": lambda a, b: apply("minimum", a, b),
    "maximum": lambda a, b: apply("maximum", a, b),
    "where": lambda condition, a, b: apply("where", condition, a, b),
}
REDUCTIONS: dict[str, Callable[[Node, Sequence[int]], Node]] = {"sum": total, "mean": _mean, "sd": _sd}
PROBABILITIES = ("logpdf", "logcdf", "logsf")
ELSEWHERE = {
    "inv_logit": "sigmoid",
    "invlogit": "sigmoid",
    "expit": "sigmoid",
    "std": "sd",
    "ln": "log",
    "max": "maximum",
    "min": "minimum",
}


def family_of(call: Call) -> type[Distribution]:
    """The form of a distribution that has the call's keywords, or else its first."""
    if call.function not in FAMILIES:
        hint = suggestion(call.function, FAMILIES) or f" The distributions are {', '.join(sorted(FAMILIES))}."
        raise call.place.error(f"`{call.function}` is not a distribution.{hint}")
    keywords = {item.name for item in call.arguments if isinstance(item, Keyword)}
    return max(FAMILIES[call.function], key=lambda family: len(keywords & set(family.domains())))


def match_arguments(call: Call) -> dict[str, Expression]:
    """A call's arguments by name, in the order of the function's parameters."""
    required, optional = _parameters(call)
    usage = f"`{call.function}({', '.join(required)})`"
    positional = [item for item in call.arguments if not isinstance(item, Keyword)]
    if len(positional) > len(required) + (call.function in REDUCTIONS):
        raise call.place.error(f"too many arguments for {usage}.")
    if any(isinstance(item, Keyword) for item in call.arguments[: len(positional)]):
        raise positional[-1].place.error("an argument without a name cannot follow one with a name.")
    given = dict(zip(required + optional, positional, strict=False))
    for item in call.arguments:
        if isinstance(item, Keyword):
            if item.name not in required + optional:
                raise item.place.error(
                    f"{usage} has no argument `{item.name}`.{suggestion(item.name, required + optional)}"
                )
            if given.setdefault(item.name, item.value) is not item.value:
                raise item.place.error(f"`{item.name}` is given twice to {usage}.")
    if missing := [name for name in required if name not in given]:
        raise call.place.error(f"{usage} is missing `{missing[0]}`.")
    return {name: given[name] for name in required + optional if name in given}


def _parameters(call: Call) -> tuple[list[str], list[str]]:
    name = call.function
    if name in FAMILIES:
        own = list(family_of(call).domains())
        return own, [bound for bound in ("lower", "upper") if bound not in own]
    if name in ELEMENTWISE:
        return list(inspect.signature(ELEMENTWISE[name]).parameters), []
    if name in REDUCTIONS:
        return ["x"], ["axis"]
    if name in PROBABILITIES:
        return ["distribution", "x"], []
    hint = suggestion(ELSEWHERE.get(name, name), [*FAMILIES, *ELEMENTWISE, *REDUCTIONS, *PROBABILITIES])
    raise call.place.error(f"`{name}` is not a function or a distribution.{hint}")
