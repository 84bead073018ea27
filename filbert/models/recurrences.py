"""`scan` and `ode`, which apply a function of the model over and over."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from filbert.core.errors import LimitError, ModelError
from filbert.graph.node import Axis, Node, Shape, data, lengths
from filbert.graph.routines import ode as odes
from filbert.graph.routines import scan as scans
from filbert.graph.routines.formula import dependents, elements, scalarise, variable
from filbert.graph.structure import broadcast_to, move, positions_of
from filbert.models.data.dimensions import Dimensions
from filbert.models.shapes import common_shape, describe_shape, require_size

type Body = Callable[..., Node]

MAX_STATE = 200  # numbers in a state, or in one step's inputs
MAX_ODE_STEPS = 1_000_000
JUMPS = "less", "less_equal", "floor"


def _variables(shape: Shape) -> tuple[Node, list[Node]]:
    """A variable, and one for each of its elements."""
    whole = variable(shape)
    if whole.size > MAX_STATE:
        raise LimitError(f"One step of `scan` or `ode` takes {whole.size:,} numbers at once. The limit is {MAX_STATE}.")
    return whole, [variable() for _ in range(whole.size)]


def _like_state(result: Node, state: Node) -> Node:
    if lengths(common_shape([result.shape, state.shape])) != state.lengths:
        raise ModelError(
            f"the function gives {describe_shape(result.shape)}, but the first state is {describe_shape(state.shape)}."
        )
    return broadcast_to(result, state.shape)


def scan(dimensions: Dimensions, body: Body, init: Node, sequences: Sequence[Node]) -> Node:
    if not sequences or not all(sequence.shape for sequence in sequences):
        raise ModelError("`scan` needs at least one array to step through. For a number of steps, use `arange(n)`.")
    time = common_shape([sequence.shape[:1] for sequence in sequences])
    if any(sequence.lengths[0] != time[0].length for sequence in sequences):
        raise ModelError("the arrays of `scan` must have the same length.")
    variables = dict(_variables(shape) for shape in (init.shape, *(sequence.shape[1:] for sequence in sequences)))
    state, *rows = variables
    inputs: dict[Node, Node] = {}
    for row, sequence in zip(rows, sequences, strict=True):
        columns = positions_of(sequence).reshape(time[0].length, -1).T
        nodes = [move(sequence, column, time) for column in columns] if row.shape else [broadcast_to(sequence, time)]
        inputs |= dict(zip(variables[row], nodes, strict=True))
    results = scalarise(_like_state(body(*variables), state), variables)
    shape = (dimensions.unnamed(time[0].length + 1), *init.shape)
    require_size(shape)
    return scans.scan(results, dict(zip(variables[state], elements(init), strict=True)), inputs, shape)


def ode(
    body: Body,
    init: Node,
    times: Node,
    start: Node | None = None,
    rtol: Node | None = None,
    atol: Node | None = None,
    max_steps: Node | None = None,
) -> Node:
    controls = [times, start or data(0), rtol or data(1e-6), atol or data(1e-6), max_steps or data(10_000)]
    values = [np.asarray(control.value) for control in controls]
    if not all(control.is_known for control in controls) or [value.ndim for value in values] != [1, 0, 0, 0, 0]:
        raise ModelError(
            "the times of `ode` are a vector, its options are numbers, and none may depend on a parameter."
        )
    if not (np.diff(values[0], prepend=values[1]) >= 0).all():
        raise ModelError("the times of `ode` must not decrease, or lie before its `start`.")
    if not (values[2] > 0 and values[3] > 0 and 1 <= values[4] <= MAX_ODE_STEPS):
        raise ModelError(f"the tolerances of `ode` must be positive, and `max_steps` from 1 to {MAX_ODE_STEPS:,}.")
    (time, (now,)), (state, states) = variables = _variables(()), _variables(init.shape)
    rates = scalarise(_like_state(body(time, state), state), dict(variables))
    shape = (*times.shape, *init.shape)
    if switches := [at for at in _switches(rates, now, states) if values[1] <= at <= values[0][-1]]:
        stops = np.union1d(values[0], switches)
        controls[0] = data(stops, (Axis(len(stops)),))
        whole = (*controls[0].shape, *init.shape)
        solution = odes.solve(rates, now, states, elements(init), controls, whole, jump=True)
        return move(solution, positions_of(solution)[np.searchsorted(stops, values[0])], shape)
    return odes.solve(rates, now, states, elements(init), controls, shape, jump=False)


def _switches(rates: Sequence[Node], time: Node, states: Sequence[Node]) -> Iterator[float]:
    """The times at which the rates may jump. The solver must stop at each, or it could step over a whole dose. Any
    other jump would be missing from the gradient.
    """
    nodes = dependents(rates, [time, *states])
    # A choice between the two things that are compared, as within `logaddexp`, is continuous.
    choices = {node for node in nodes if node.is_a("where") and {*node.operands[1:]} == {*node.operands[0].operands}}
    matter = {*rates, *(item for node in nodes for item in node.operands[node in choices :])}
    for node in (node for node in nodes if node.detail in JUMPS and node in matter):
        if not any(operand.value is not None and np.isinf(operand.value) for operand in node.operands):
            others = [operand for operand in node.operands if operand is not time]
            if len(node.operands) != 2 or len(others) != 1 or others[0].value is None:
                raise ModelError(
                    "the function of `ode` may switch only where the time is compared with data, as in `t > 5`. "
                    "For a switch that depends on a parameter or the state, use `sigmoid`, `minimum` or `maximum`. "
                    "Some functions, such as `arcsinh`, `ndtri` and `logcdf`, switch within."
                )
            yield float(others[0].value)
