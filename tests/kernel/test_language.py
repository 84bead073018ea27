from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from filbert import KernelError
from filbert.kernel.device import StateBuffers
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import chain_index, parallel, temporary, unrolled
from filbert.kernel.program import build_program
from filbert.kernel.state import State, Vector, Vectors
from filbert.kernel.values import Array, Row
from tests.support.kernels import run

SIZES = [1, 7, 8, 33, 1000, 4099]


@kernel
def sums(x: Row[float], totals: Row[float]):
    total, squares, positives = 0.0, 0.0, 0
    for i in parallel(x.size):
        total += x[i]
        squares += x[i] * x[i]
        if x[i] > 0.0:
            positives += 1
    totals[0], totals[1], totals[2], totals[3] = total, squares, positives, chain_index()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("real", [Type.F32, Type.F64])
def test_each_chain_sums_its_own_row(place, real, size):
    # Small whole numbers add exactly, in any order.
    x = np.random.default_rng(size).integers(-9, 10, (3, size)).astype(float)
    totals = run(place.device, sums, real, chains=3, schedule=place.schedule, x=x, totals=np.zeros((3, 4)))["totals"]
    np.testing.assert_array_equal(totals.T, [x.sum(1), (x * x).sum(1), (x > 0).sum(1), [0, 1, 2]])


@kernel
def collatz_length(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
            steps += 1
        else:
            n, steps = (3 * n + 1) // 2, steps + 2
    return steps


@kernel
def sign(x):
    if x < 0:
        return -1
    if x == 0:
        return 0
    return 1


@kernel
def divergent(n: Array[int], lengths: Array[int], triangles: Array[int], signs: Array[int]):
    for i in parallel(n.size):
        lengths[i] = collatz_length(n[i])
        total = 0
        for k in range(n[i] + 1):
            total += k
        triangles[i] = total
        signs[i] = sign(n[i] - 20) if n[i] > 3 and n[i] != 30 else 7


def test_lanes_may_branch_and_loop_apart(place):
    n = np.arange(1, 46)
    results = run(place.device, divergent, schedule=place.schedule, n=n, lengths=0 * n, triangles=0 * n, signs=0 * n)
    assert results["lengths"][[0, 1, 2, 6, 26]].tolist() == [0, 1, 7, 16, 111]
    np.testing.assert_array_equal(results["triangles"], n * (n + 1) // 2)
    np.testing.assert_array_equal(results["signs"], np.where((n > 3) & (n != 30), np.sign(n - 20), 7))


@kernel
def rotate(rounds: int, size: int, x: Row[float]):
    """Every loop reads what other threads wrote, so each needs its barrier."""
    spare = temporary(size)
    for _ in range(rounds):
        for i in parallel(size):
            spare[(i + 1) % size] = x[i]
        x[0] = spare[0] + 1.0
        for i in parallel(1, size):
            x[i] = spare[i]


@pytest.mark.parametrize("size", [5, 700, 3300])
def test_threads_see_each_others_writes(place, size):
    expected = x = np.random.default_rng(0).integers(0, 99, (2, size)).astype(float)
    for _ in range(9):
        expected = np.roll(expected, 1, axis=1) + (np.arange(size) == 0)
    np.testing.assert_array_equal(
        run(place.device, rotate, chains=2, schedule=place.schedule, passes=12, rounds=9, size=size, x=x)["x"], expected
    )


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int


@kernel
def nested(shape: Shape, scale: float, matrix: Array[float], by_row: Array[float], whole: Array[float]):
    total = 0.0
    for row in parallel(shape.rows):
        part = 0.0
        for column in parallel(shape.columns):
            part += matrix.row(row, shape.columns)[column]
            total += scale
        by_row[row] = part
    for copy in unrolled(2):
        whole[copy] = total


def test_parallel_loops_nest(place):
    matrix = np.arange(37.0 * 21)
    results = run(
        place.device,
        nested,
        schedule=place.schedule,
        shape=Shape(37, 21),
        scale=0.5,
        matrix=matrix,
        by_row=np.zeros(37),
        whole=np.zeros(2),
    )
    np.testing.assert_array_equal(results["by_row"], matrix.reshape(37, 21).sum(1))
    assert results["whole"].tolist() == [37 * 21 / 2] * 2


class Inner(State):
    flag: bool
    pair: Annotated[Vectors, 2]


class Counter(State):
    calls: int
    total: float
    step: Vector
    inner: Inner


@kernel
def count(state: Counter):
    state.calls += 1
    state.inner.flag = not state.inner.flag
    added = 0.0
    for i in parallel(state.step.size):
        state.inner.pair[0][i] += state.step[i]
        added += state.step[i]
    state.total += added


def test_a_state_lasts_between_dispatches(device):
    state = StateBuffers.zeros(Counter, device, 2, 3, Type.F64)
    state.field("step")[:] = [[1, 2, 3], [4, 5, 6]]
    launch = device.prepare(build_program(count), 2, {"state": state})
    for _ in range(3):
        launch.run()
    assert state.field("calls").tolist() == [3, 3]
    assert state.field("inner.flag").tolist() == [1, 1]
    assert state.field("total").tolist() == [18, 45]
    assert state.field("inner.pair").tolist() == [[3, 6, 9], [12, 15, 18]]


@kernel
def assigns_outer(x: Array[float]):
    last = 0.0
    for i in parallel(x.size):
        last = x[i]
    x[0] = last


@kernel
def reads_sum(x: Array[float]):
    total = 0.0
    for i in parallel(x.size):
        total += x[i]
        x[i] = total


@kernel
def breaks(x: Array[float]):
    for _ in range(x.size):
        break


@kernel
def changes_type(x: Array[float]):
    total = 0
    for i in range(x.size):
        total += x[i]


@kernel
def float_index(x: Array[float]):
    x[x[0]] = 1.0


@kernel
def assigns_state(state: Counter):
    for i in parallel(state.step.size):
        state.total = state.step[i]


@kernel
def sized_by_data(x: Array[int]):
    temporary(x[0])[0] = 1.0


@kernel
def unannotated(x):
    pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (assigns_outer, r"test_language.py, line \d+: a parallel loop can change the outer `last` only with `\+=`"),
        (reads_sum, "A number is needed here, not Sum"),
        (breaks, "cannot use this `Break` statement"),
        (changes_type, "a variable starts as an integer and becomes a float"),
        (float_index, "must be an integer"),
        (assigns_state, "assigns to a variable from outside it"),
        (sized_by_data, "must depend on arguments alone"),
        (unannotated, "`x` needs a value now"),
    ],
)
def test_a_kernel_that_breaks_a_rule_is_refused(function, message):
    with pytest.raises(KernelError, match=message):
        build_program(function)


def test_a_kernel_cannot_be_called_from_python():
    with pytest.raises(KernelError, match="only inside a kernel"):
        sign(1)
