"""Reading a call such as `Censored(Weibull(k, lam), right=flag)` as a law."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from filbert.core.errors import ModelError
from filbert.graph.elementwise import exp, log
from filbert.graph.node import Axis, Kind, Node, data, lengths
from filbert.graph.structure import broadcast, broadcast_to, operand_of
from filbert.models import calls, syntax
from filbert.models.checks import located
from filbert.models.composites import COMPOSITES, Censored, Hurdle, entry
from filbert.models.distributions.base import Domain
from filbert.models.distributions.discrete import Categories, OrderedLogistic
from filbert.models.law import Argument, Law, Plain, Truncated, guarded
from filbert.models.selection import Picker
from filbert.models.shapes import common_shape, describe_shape
from filbert.models.syntax import Expression

if TYPE_CHECKING:
    from filbert.models.expressions import Evaluator

MAX_COMPONENTS = 32


def read_statement(evaluator: Evaluator, expression: Expression) -> tuple[Law, dict[str, Expression]]:
    """The law after `~`, and the options that belong to the statement."""
    if not isinstance(expression, syntax.Call) or not calls.is_distribution(expression.function):
        raise expression.place.error("a distribution, such as `Normal(0, 1)`, is needed here.")
    name, given = expression.function, calls.match_arguments(expression, {})
    with located(expression.place):
        if name in COMPOSITES:
            law = _composite(evaluator, name, given)
        else:
            family = calls.family_of(expression)
            arguments = {key: _argument(evaluator, given.pop(key), domain) for key, domain in family.domains().items()}
            if (
                (key := family.log_linked)
                and not (mean := arguments[key]).node.is_known
                and (logged := _logarithm(mean.node))
            ):
                arguments[key] = replace(mean, node=exp(logged))
            law = Plain(name, arguments, family)
        cuts = {}
        for side, no_bound in zip(calls.BOUNDS, (-np.inf, np.inf), strict=True):
            if side in given and not np.all((cut := evaluator.limit(given[side])).value == no_bound):
                cuts[side] = Argument(cut, given[side])
        if cuts and (law.support.rank or name == "VonMises"):
            raise ModelError(f"{name} takes no bounds.")
    return Truncated(name, cuts, parts=(law,)) if cuts else law, {
        key: given[key] for key in calls.STATEMENT_OPTIONS if key in given
    }


def read_law(evaluator: Evaluator, expression: Expression) -> Law:
    law, options = read_statement(evaluator, expression)
    for name, item in options.items():
        raise item.place.error(f"`{name}` belongs to the distribution right after `~`.")
    return law


def _argument(evaluator: Evaluator, expression: Expression, domain: Domain) -> Argument:
    if domain is Domain.ENDS:
        picker = evaluator.picker(expression)
        if picker is None or len(picker.positions.shape) != 1:
            raise expression.place.error("a column such as `data node1[edge] in area` is needed here.")
        return Argument(picker.positions, expression, domain, picker.axis)
    node = evaluator.node(expression)
    evaluator.checks.require_finite(node, expression)
    return Argument(node, expression, domain)


def _logarithm(node: Node) -> Node | None:
    """Of a product of exponentials and positive data, such as `exposure * exp(eta)`."""
    if node.is_known:
        return log(node) if node.satisfies(lambda values: (values > 0).all()) else None
    if node.is_a("multiply"):
        left, right = map(_logarithm, node.operands)
        return left and right and left + right
    if node.kind is Kind.BROADCAST:
        return (inner := _logarithm(node.operands[0])) and broadcast(inner, node.shape, node.detail)
    return operand_of(node, "exp")


def _composite(evaluator: Evaluator, name: str, given: dict[str, Expression]) -> Law:
    kind, required, optional = COMPOSITES[name]
    domains = {key: domain for key, domain in (required | optional).items() if domain and key in given}
    arguments = {
        key: Argument(evaluator.limit(given[key]), given[key])
        if key == "until"
        else _argument(evaluator, given[key], domain)
        for key, domain in domains.items()
    }
    if name == "Mixture":
        parts = _components(evaluator, given["components"], arguments["weights"])
    else:
        parts = [read_law(evaluator, given["distribution"])]
    if not arguments:
        raise ModelError("`Censored` needs `left=`, `right=` or `until=`.")
    if not all(part.is_proper for part in parts) or (name != "Mixture" and parts[0].support.rank):
        raise ModelError(f"{name} takes a proper distribution{' of single numbers' * (name != 'Mixture')}.")
    if len({(part.support.is_discrete, part.support.rank) for part in parts}) > 1:
        raise ModelError("components must be all discrete or all continuous. For extra zeros, use `Hurdle`.")
    if parts[0].support.rank and len({part.support for part in parts}) > 1:
        raise ModelError(f"the outcome of each component must be {parts[0].support.words}, as the first's is.")
    if issubclass(kind, Hurdle) and parts[0].support.is_discrete and _is_censored(parts[0]):
        raise ModelError(f"for counts, `Censored` goes outside: `Censored({name}(…), right=…)`.")
    return kind(name, arguments, parts=tuple(parts))


def _is_censored(law: Law) -> bool:
    return isinstance(law, Censored) or any(map(_is_censored, law.parts))


def _components(evaluator: Evaluator, expression: Expression, weights: Argument) -> list[Law]:
    if not weights.node.shape or weights.node.lengths[-1] > MAX_COMPONENTS:
        raise weights.expression.place.error(
            f"`weights` has one for each of up to {MAX_COMPONENTS} components, as in `[w, 1 - w]`."
        )
    axis = weights.node.shape[-1]
    if not isinstance(expression, syntax.List):
        whole = read_law(evaluator, expression)
        return [_component(whole, axis, number) for number in range(axis.length)]
    if len(expression.items) != axis.length:
        raise ModelError(f"there are {axis.length} weights, for {len(expression.items)} components.")
    return [read_law(evaluator, item) for item in expression.items]


def _component(law: Law, axis: Axis, number: int) -> Law:
    arguments = {}
    for name, item in law.arguments.items():
        if item.domain.rank:
            raise ModelError(f"components that are {law.name} must be written as a list.")
        with located(item.expression.place):
            shape = common_shape([item.node.shape, (axis,)])
        arguments[name] = replace(item, node=entry(broadcast_to(item.node, shape), number)) if item.node.shape else item
    return replace(law, arguments=arguments, parts=tuple(_component(part, axis, number) for part in law.parts))


def _innermost(law: Law) -> Law:
    return _innermost(law.parts[0]) if law.parts else law


def is_over_categories(law: Law) -> bool:
    return isinstance(inner := _innermost(law), Plain) and issubclass(inner.family, Categories)


def categories(evaluator: Evaluator, left: syntax.Expression, law: Law, picker: Picker | None = None) -> Node | None:
    """The positions of a column of labels, if it is the outcome of a distribution over categories."""
    law = _innermost(law)
    if not isinstance(law, Plain) or not is_over_categories(law) or not (picker := picker or evaluator.picker(left)):
        return None
    dimension, entries = evaluator.dimensions.get(str(picker.axis.name)), list(law.arguments.values())[-1].node
    if law.family is OrderedLogistic:
        is_text = dimension.labels is not None and dimension.labels.dtype.kind == "O"
        if is_text and not dimension.has_given_order and evaluator.dimensions.column(picker.name).categories is None:
            raise ModelError(
                f"the categories of `{picker.name}` have no order. Give it with `dim {picker.axis.name} = [...]`."
            )
    else:
        common_shape([entries.shape[-1:], (picker.axis,)])
    if entries.shape and (count := entries.lengths[-1] + (law.family is OrderedLogistic)) != picker.axis.length:
        raise ModelError(f"this {law.name} has {count} categories, but `{picker.axis.name}` has {picker.axis.length}.")
    return data(np.asarray(picker.positions.value), picker.positions.shape)


def probability(evaluator: Evaluator, function: str, distribution: Expression, outcome: Expression) -> Node:
    """`logpdf`, `logcdf` or `logsf`."""
    law = read_law(evaluator, distribution)
    x = categories(evaluator, outcome, law) or evaluator.node(outcome)
    own = x.shape[len(law.batch(x.shape)) :]
    batch = common_shape([law.batch(x.shape), *(argument.batch for _, argument in law.all_arguments())])
    law, x = law.over(batch + own), broadcast_to(x, batch + own)
    conditions = evaluator.checks.unsettled(law.argument_requirements(), outcome)
    if function == "logpdf":
        conditions += [requirement.holds for requirement in law.outcome_requirements(x)]
    result = {"logpdf": law.log_density, "logcdf": law.log_cdf, "logsf": law.log_sf}[function](x)
    return guarded(broadcast_to(result, batch), conditions)


def fitted(law: Law, shape: tuple[Axis, ...]) -> Law:
    """The law for a left side of this shape, which its arguments must not enlarge."""
    batch = law.batch(shape)
    for name, argument in law.all_arguments():
        with located(argument.expression.place):
            if lengths(common_shape([batch, argument.batch])) != lengths(batch):
                raise ModelError(
                    f"`{name}` is {describe_shape(argument.node.shape)}, which is larger than the left side, "
                    f"{describe_shape(shape)}. A parameter declares its dimensions in brackets before `~`."
                )
            if argument.picks and argument.picks is not shape[-1]:
                raise ModelError(
                    f"`{name}` picks from `{argument.picks.name}`, but the left side is {describe_shape(shape)}."
                )
    return law.over(shape)
