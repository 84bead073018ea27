"""Reductions, each as a state of a few numbers that can be combined in any grouping."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.kernel.ir import Type
from filbert.kernel.lanes import argument
from filbert.kernel.language import cast, is_finite, maximum, select, type_of
from filbert.shaders.elementary import exp_of_negative, log

type State = Sequence[Any]


@dataclass(frozen=True, eq=False)
class Reducer:
    """`lift` gives the state of one element, and `finish` turns the last state into the `results`."""

    identity: Callable[[Type], State]
    combine: Callable[[Sequence[State]], State]
    lift: Callable[[Any], State] = lambda x: [x]
    finish: Callable[[State], State] = lambda state: state
    results: int = 1
    cost: int = 1


def pairwise(join: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    half = len(items) // 2
    return join(pairwise(join, items[:half]), pairwise(join, items[half:])) if half else items[0]


def _sum(items: Sequence[Any]) -> Any:
    return pairwise(lambda left, right: left + right, items)


def _combine_sums(states: Sequence[State]) -> State:
    return [states[0][0] + _sum([state[0] for state in states[1:]])]


def _divided(total: Any) -> State:
    return [total / argument("divisor", type_of(total))]


def extreme(choose: Callable[[Any, Any], Any], is_largest: bool) -> Reducer:
    def identity(type: Type) -> State:
        ends = (math.inf, -math.inf) if type.is_float else (np.iinfo(type.value).max, np.iinfo(type.value).min)
        return [ends[is_largest]]

    return Reducer(identity, lambda states: [pairwise(choose, [state[0] for state in states])], cost=3)


def _combine_moments(states: Sequence[State]) -> State:
    """Counts, means and sums of squared deviations (Chan, Golub and LeVeque, 1979)."""
    count, pivot = _sum([state[0] for state in states]), states[0][1]
    share = 1.0 / maximum(count, 1.0)
    # An empty first state gives way to the next, so that the differences stay small.
    pivot = select(states[0][0] > 0.0, pivot, states[1][1])
    mean = pivot + _sum([size * (centre - pivot) for size, centre, _ in states]) * share
    return [count, mean, _sum([squares + size * (centre - mean) * (centre - mean) for size, centre, squares in states])]


def _combine_exponentials(states: Sequence[State]) -> State:
    """Each state is a peak, and a sum of exponentials over that of the peak. Only the peak carries NaN and ±∞."""
    peak = pairwise(lambda a, b: select((b > a) | (b != b), b, a), [state[0] for state in states])
    return [peak, _sum([total * exp_of_negative(own - peak) for own, total in states])]


def _like(x: Any, number: float) -> Any:
    return cast(number, type_of(x))


SUM = Reducer(lambda type: [0], _combine_sums)
MEAN = Reducer(SUM.identity, _combine_sums, finish=lambda state: _divided(state[0]))
VARIANCE = Reducer(
    lambda type: [0, 0, 0],
    _combine_moments,
    lambda x: [_like(x, 1.0), x, _like(x, 0.0)],
    lambda state: _divided(state[2]),
    cost=8,
)
EXPONENTIALS = Reducer(
    lambda type: [-math.inf, 0], _combine_exponentials, lambda x: [x, _like(x, 1.0)], results=2, cost=20
)
LOG_SUM_EXP = Reducer(
    EXPONENTIALS.identity,
    _combine_exponentials,
    EXPONENTIALS.lift,
    lambda state: [select(is_finite(state[0]), state[0] + log(state[1]), state[0])],
    cost=20,
)
