from typing import Any

import numpy as np
import pytest

import filbert.tensor as ft
from filbert.core.errors import KernelError, TensorError
from filbert.kernel.frontend import BUILT_INS, kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, parallel
from filbert.kernel.values import Array, Row
from tests.support.tensors import FLOATS, assert_same


@kernel
def weigh(function, scale: float, index: Array[int], x: Row[float], total: Row[float]):
    added = 0.0
    for i in parallel(index.size):
        added += function(x[index[i]])
    total[0] += scale * added


def square(x):
    return x * x


def arguments(put, **changes):
    return {
        "function": square,
        "scale": 0.5,
        "index": np.array([2, 0], np.int32),
        "x": put(np.ones((4, 3))),
        "total": put(np.ones(4)),
    } | changes


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_kernel_runs_on_views_and_changes_no_argument(place, dtype):
    x = np.arange(12, dtype=dtype).reshape(3, 4)
    tensor, total = ft.asarray(x, device=place.device).T + 1, ft.asarray(np.ones(4, dtype), device=place.device)
    results = ft.run(weigh, schedule=place.schedule, function=square, scale=0.5, index=[2, 0], x=tensor, total=total)
    assert list(results) == ["total"]
    assert_same(results["total"], 1 + ((x[0] + 1) ** 2 + (x[2] + 1) ** 2) / 2)
    assert_same(total, np.ones(4, dtype))


@pytest.mark.parametrize("count", [0, 31, 100_003])
def test_one_long_loop_is_shared_by_the_whole_device(put, count):
    index = np.random.default_rng(0).integers(3, size=count)
    results = ft.run(weigh, **arguments(put, index=index.astype(np.int32), x=put([[1.0, 2, 3]]), total=[0.0]))
    assert float(results["total"][0]) == ((index + 1) ** 2).sum() / 2


def run_at(place, function, /, x, **others):
    return ft.run(function, schedule=place.schedule, x=ft.asarray(x, device=place.device), **others)


@pytest.mark.parametrize(("bad", "named"), [(3, 3), (-1, -1), (2**32, 2**31 - 1), (1 - 2**32, 2**31 - 1)])
def test_an_index_out_of_range_is_named(place, bad, named):
    index = np.zeros(50_000, np.int64)
    index[40_001] = bad
    with pytest.raises(KernelError, match=rf"test_kernels.py, line \d+, in `x`: index {named} is out of range for 3 "):
        run_at(place, weigh, **arguments(np.asarray, index=index))


def test_the_check_can_be_left_out(place):
    """The index 3 of the first row is the start of the second."""
    x = np.arange(6.0).reshape(2, 3)
    assert_same(run_at(place, read_at, x, at=[[3], [0]], checked=False)["x"][:, 1], [3.0, 3.0])
    with pytest.raises(KernelError, match="index 3 is out of range"):
        run_at(place, read_at, x, at=[[3], [0]])


@kernel
def read_at(at: Row[int], x: Row[float]):
    x[1] = x[at[0]]


@kernel
def fill_part(start: int, x: Row[float]):
    for i in parallel(2):
        x.part(start, 2)[i] = 1.0


@pytest.mark.parametrize(("start", "length"), [(2, 3), (-1, 3), (2**31 - 1, 3), (0, 0)])
def test_a_part_cannot_write_beyond_its_array(place, start, length):
    with pytest.raises(KernelError, match=f"out of range for {length} elements"):
        run_at(place, fill_part, np.zeros((2, length)), start=start)


@kernel
def find_one(x: Row[int]):
    at = 0
    while x[at] != 1:
        at = min(at + 1, 100)
    x[0] = at


def test_a_search_that_leaves_its_array_ends(place):
    assert_same(run_at(place, find_one, [[0, 0, 1]])["x"], [[2, 0, 1]])
    with pytest.raises(KernelError, match="index 3 is out of range"):
        run_at(place, find_one, [[0, 0, 1], [0, 0, 0]])


@kernel
def remainder(x: Row[int]):
    x[0] = x[0] % x[1]


@pytest.mark.parametrize("bad", [[-1, 5], [7, -5], [7, 0]])
def test_a_division_that_would_differ_from_pythons_is_refused(place, bad):
    assert_same(run_at(place, remainder, [[7, 5]])["x"], [[2, 5]])
    with pytest.raises(KernelError, match="`remainder`: `//` or `%` has a negative number, or divides by zero"):
        run_at(place, remainder, [bad])


@kernel
def add_in_place(x: Row[float]):
    for i in parallel(1, x.size):
        x[0] += x[i]


def test_a_parallel_loop_that_adds_to_one_element_is_refused():
    with pytest.raises(KernelError, match=r"test_kernels.py, line \d+: every iteration .* the same element of `x`"):
        ft.run(add_in_place, x=np.ones((1, 100)))


@kernel
def double(times: int, x: Row[float]):
    for i in parallel(x.size):
        x[i] += 1.0
    for _ in range(times):
        for i in parallel(x.size):
            x[i] *= 2.0


@pytest.mark.parametrize("checked", [True, False])
def test_a_loop_around_a_parallel_loop_runs_to_its_end(place, checked):
    assert_same(run_at(place, double, np.zeros((2, 100)), times=5, checked=checked)["x"], np.full((2, 100), 32.0))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"total": np.ones(5)}, TensorError, r"`x` has \(4, 3\), `total` has \(5,\)"),
        ({"index": [0.5]}, KernelError, "`index` must be a buffer of int32"),
        ({"scale": "half"}, KernelError, "does not fit its type"),
        ({"cpu_threads": -1}, TensorError, "`cpu_threads` must be a whole number"),
        ({"group_width": "wide"}, TensorError, "`group_width` must be a whole number"),
        ({"spare": 1}, KernelError, "takes function, scale"),
        ({"function": [1]}, KernelError, "`function`"),
        ({"schedule": "grid"}, TensorError, "schedules of cpu"),
    ],
)
def test_wrong_arguments_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        ft.run(weigh, **arguments(ft.asarray, **changes))


@kernel
def add_up(loop, zero, x: Array[Any], total: Row[Any]):
    added = zero()
    for i in loop(x.size):
        added += x[i]
    total[0] = added


@pytest.mark.parametrize("loop", [parallel, BUILT_INS["range"]])
@pytest.mark.parametrize(("x", "advice"), [([0.5, 0.75], "0.0"), ([2**40, 3], r"cast\(0, Type.I64\)")])
def test_a_sum_that_would_cut_its_terms_short_is_refused(loop, x, advice):
    with pytest.raises(KernelError, match=rf"test_kernels.py, line \d+: .* starts as an integer .*{advice}"):
        ft.run(add_up, loop=loop, zero=int, x=x, total=x[:1])


def test_64_bit_integers_are_summed_whole(place):
    x = np.arange(1000) << 40
    arrays = {"x": ft.asarray(x, device=place.device), "total": [0]}
    results = ft.run(add_up, schedule=place.schedule, loop=parallel, zero=lambda: cast(0, Type.I64), **arrays)
    assert_same(results["total"], [x.sum()])


@kernel
def divide_last(x: Row[int]):
    x[0], x[1] = x[-1] // 7, x[-1] % 7


@pytest.mark.parametrize(("dtype", "last"), [("int64", 2**40 + 5), ("uint32", 2**32 - 1), ("uint64", 2**64 - 1)])
def test_wide_integers_divide_whole_and_a_negative_constant_counts_from_the_end(put, dtype, last):
    results = ft.run(divide_last, x=put([[0, 0, last]], dtype))
    assert_same(results["x"], np.array([[*divmod(last, 7), last]], dtype))


@kernel
def iterate(x: Row[float]):
    x[0] = sum(x)


def test_a_loop_over_elements_is_refused_and_not_unrolled_for_ever():
    with pytest.raises(KernelError, match="array's indexes"):
        ft.run(iterate, x=[1.0])


@kernel
def keep(chain_count: int, team_size: int, fault: int, x: Row[int]):
    x[0], x[1], x[2] = chain_count, team_size, fault


def test_parameters_do_not_collide_with_those_of_the_runtime(put):
    assert_same(ft.run(keep, chain_count=7, team_size=8, fault=9, x=put([[0, 0, 0]]))["x"], [[7, 8, 9]])


def test_any_number_that_is_written_to_a_bool_is_true_or_false(put):
    flags = ft.run(keep, chain_count=2, team_size=0, fault=1, x=put([[False] * 3]))["x"]
    assert_same(flags.argsort(), [[1, 0, 2]])


@kernel
def exceeds(bound, x: Row[int]):
    x[0] = x[0] > bound


@pytest.mark.parametrize(("dtype", "bound"), [("int32", 2**31), ("int32", -(2**31) - 1), ("uint32", -1)])
def test_a_constant_that_would_wrap_round_is_refused(dtype, bound):
    with pytest.raises(KernelError, match=f"{bound} does not fit in {dtype}"):
        ft.run(exceeds, bound=bound, x=np.ones(1, dtype))
    assert_same(ft.run(exceeds, bound=bound, x=[1])["x"], [int(bound < 1)])
