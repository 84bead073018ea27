"""ODEs, by the method of Dormand and Prince (1980) with error control. Gradients come from forward sensitivities."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from filbert.core.errors import LimitError
from filbert.graph.gradient import gradient
from filbert.graph.node import Axis, Node, Shape, constant, is_number
from filbert.graph.routines.base import Routine, Tensor
from filbert.graph.routines.formula import Formula, variable
from filbert.graph.structure import move, positions_of, total
from filbert.kernel.frontend import kernel
from filbert.kernel.language import Registers, clamp, real, select, sqrt, unrolled
from filbert.shaders.elementary import NAN, exp, format_of, log

NODES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0
WEIGHTS = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
ERROR_WEIGHTS = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
MAX_EQUATIONS = 120
CONTROLS = 5  # the operands before the state: the times, the start, the two tolerances, and the limit on steps
TYPICAL_STEPS = 4  # between two times


def _combine(weights: Sequence[float], slopes: Sequence[Sequence[Any]]) -> list[Any]:
    terms = ([weight * value for value in slope] for weight, slope in zip(weights, slopes, strict=True) if weight)
    return [functools.reduce(operator.add, column) for column in zip(*terms, strict=True)]


@kernel
def _no_later(time: float, last: float) -> float:
    return min(time, last)


@dataclass(frozen=True)
class Ode(Routine):
    """A row of the result has the `size` states, and then their derivatives in each of the operands `varied`.

    The formula takes the time, such a row, and the operands after the first row. If the steps run out, the rest of
    the result is NaN. If the rates `jump`, they do so only at the times, where each span takes its own side.
    """

    rates: Formula
    size: int
    varied: tuple[int, ...]
    jump: bool

    def attempt(
        self, time: Any, step: Any, last: Any, state: list[Any], slope: list[Any], inputs: list[Any]
    ) -> tuple[list[Any], ...]:
        """The state after a step, its slope, and the estimate of its error. No rate is taken later than `last`."""
        slopes = [slope]
        for node, weights in zip(NODES, WEIGHTS, strict=True):
            ahead = [value + step * change for value, change in zip(state, _combine(weights, slopes), strict=True)]
            slopes.append(self.rates.code([_no_later(time + node * step, last), *ahead, *inputs]))
        return ahead, slopes[-1], [step * change for change in _combine(ERROR_WEIGHTS, slopes)]

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        width, values = len(self.rates.results), [operand.values for operand in operands]
        times, time, relative, absolute, steps_left = values[:CONTROLS]
        state, inputs = Registers(values[CONTROLS : CONTROLS + width]), values[CONTROLS + width :]
        slope = Registers(self.rates.code([time, *state.get(), *inputs]))
        wanted = 0.1 * (times[result.lengths[0] - 1] - time) / real(result.lengths[0])
        for row in range(result.lengths[0]):
            margin = 0.0
            if self.jump:
                margin = 2.0 ** (1 - format_of(time).mantissa_bits) * max(abs(time), abs(times[row]))
                slope.set(self.rates.code([time + margin, *state.get(), *inputs]))
            while time < times[row] and steps_left > 0.0:
                is_last = time + wanted >= times[row]
                step = select(is_last, times[row] - time, wanted)
                ahead, next_slope, errors = self.attempt(
                    time, step, times[row] - margin, state.get(), slope.get(), inputs
                )
                squares = 0.0
                for at in unrolled(width):
                    ratio = errors[at] / (absolute + relative * max(abs(ahead[at]), abs(state.get()[at])))
                    squares += ratio * ratio
                error = sqrt(squares / width)
                factor = select(error < math.inf, clamp(0.9 * exp(-0.2 * log(error)), 0.2, 5.0), 0.2)
                if error <= 1.0:
                    time = select(is_last, times[row], time + step)
                    state.set(ahead)
                    slope.set(next_slope)
                # A step that was cut short to reach a time says little about the next.
                wanted = select(is_last and error <= 1.0, max(wanted, factor * step), factor * step)
                steps_left -= 1.0
            for at in unrolled(width):
                result.values[row * width + at] = select(time < times[row], NAN, state.get()[at])

    def adjoints(self, node: Node, adjoint: Node) -> list[Node | None]:
        shape = node.shape[0], Axis(self.size, static=True)
        flat = positions_of(node)
        pull, shares = move(adjoint, flat[:, : self.size], shape), {}
        for number, operand in enumerate(self.varied, 1):
            shares[operand] = total(pull * move(node, flat[:, number * self.size :][:, : self.size], shape))
        return [shares.get(at) for at in range(len(node.operands))]

    def operations(self, node: Node) -> int:
        return node.lengths[0] * TYPICAL_STEPS * (6 * self.rates.cost + 40 * len(self.rates.results))


def solve(
    rates: Sequence[Node],
    time: Node,
    states: Sequence[Node],
    initial: Sequence[Node],
    controls: Sequence[Node],
    shape: Shape,
    jump: bool,
) -> Node:
    """The states at each time. `rates` are their derivatives, in terms of the variables `time` and `states`."""
    size, (formula, inputs) = len(states), Formula.of(rates, [time, *states])
    names = [variable() for _ in inputs]
    rates = formula.nodes([time, *states, *names])
    partials = [gradient(rate, [*states, *names]) for rate in rates]
    varied = [at for at, node in enumerate((*initial, *inputs)) if not node.is_known]
    if (width := size * (1 + len(varied))) > MAX_EQUATIONS:
        raise LimitError(
            f"This ODE has {size} states and {len(varied)} parameters, so {width} equations with its "
            f"sensitivities. The limit is {MAX_EQUATIONS}."
        )
    states, initial, rates = list(states), list(initial), list(rates)
    for at in varied:
        sensitivities = [variable() for _ in range(size)]
        for row in partials:
            terms = [slope * item for slope, item in zip(row, sensitivities, strict=False) if not is_number(slope, 0)]
            rates.append(functools.reduce(operator.add, terms, row[at] if at >= size else constant(0)))
        states += sensitivities
        initial += [constant(at == column) for column in range(size)]
    formula, further = Formula.of(rates, [time, *states, *names])
    routine = Ode(formula, size, tuple(CONTROLS + at + (width - size) * (at >= size) for at in varied), jump)
    solution = routine.call((shape[0], Axis(width, static=True)), *controls, *initial, *inputs, *further)
    return move(solution, positions_of(solution)[:, :size], shape)
