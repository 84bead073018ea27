import numpy as np
import pytest

import filbert.tensor as ft
from filbert.core.errors import KernelError, TensorError
from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel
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


def test_a_checked_run_names_an_index_out_of_range(device, put):
    assert ft.run(weigh, checked=True, **arguments(put))["total"].sum().device is device
    with pytest.raises(KernelError, match=r"test_kernels.py, line \d+, in `x`: index 3 is out of range"):
        ft.run(weigh, checked=True, **arguments(put, index=[3]))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"total": np.ones(5)}, TensorError, r"`x` has \(4, 3\), `total` has \(5,\)"),
        ({"index": [0.5]}, KernelError, "`index` must be a buffer of int32"),
        ({"scale": "half"}, KernelError, "does not fit its type"),
        ({"spare": 1}, KernelError, "takes function, scale"),
        ({"function": [1]}, KernelError, "`function`"),
        ({"schedule": "grid"}, TensorError, "schedules of cpu"),
    ],
)
def test_wrong_arguments_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        ft.run(weigh, **arguments(ft.asarray, **changes))
