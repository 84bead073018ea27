import numpy as np
import pytest
from scipy import special

import filbert.tensor as ft
from tests.support.tensors import DTYPES, FLOATS, assert_same, scattered, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TRUTHS = {name: getattr(np, name) for name in ("sum", "mean", "min", "max", "var")} | {"logsumexp": special.logsumexp}
SHAPES = [
    ((), None),
    ((1,), 0),
    ((70_001,), None),
    ((5, 1000), 1),
    ((301, 3), -1),
    ((301, 40), 0),
    ((9001, 3), 0),
    ((7, 130, 33), (0, 2)),
    ((20, 3, 18), (0, 1)),
    ((4, 5), ()),
]


def truth(name, x, *arguments, **options):
    return np.asarray(TRUTHS[name](x.astype(np.longdouble, order="F"), *arguments, **options)).astype(x.dtype)


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_a_reduction_agrees_with_numpy(put, name, shape, axis):
    random = np.random.default_rng(len(shape))
    x = 1 + np.abs(values(random, shape, FLOATS[len(name) % 2]))
    assert_same(getattr(ft, name)(put(x), axis), truth(name, x, axis), 16, name == "var")


@pytest.mark.parametrize("seed", range(20))
def test_any_axes_of_any_layout(put, seed):
    random = np.random.default_rng(seed)
    x = values(random, random.choice([1, 2, 5, 16, 37, 132], 3), random.choice(DTYPES[:5]))
    axes, name = tuple(random.permutation(3)[: random.integers(1, 4)]), random.choice(["sum", "sum", "min", "max"])
    tensor = scattered(random, put, x) if seed % 2 else put(x)
    assert_same(getattr(tensor, name)(axes, keepdims=seed < 5), getattr(x, name)(axes, keepdims=seed < 5))


@pytest.mark.parametrize("name", TRUTHS)
def test_nan_and_infinities_anywhere_in_a_line(put, name):
    x = np.abs(values(np.random.default_rng(0), (18, 300), "float32"))
    x[0, 0], x[1, 299], x[2, 150], x[3, 0], x[4], x[5], x[6, :290] = (
        np.nan,
        np.nan,
        np.inf,
        -np.inf,
        np.inf,
        -np.inf,
        -np.inf,
    )
    x[7, [3, 200]], x[8, [3, 200]], x[9], x[10, 7] = (np.inf, -np.inf), (np.inf, np.nan), 1e18, 1e4
    expected = truth(name, x, 1)
    assert_same(getattr(ft, name)(put(x), 1), expected, 32)
    assert_same(getattr(ft, name)(put(x.T.copy()), 0), expected, 32)


def test_empty_axes(put):
    x = np.empty((3, 0, 20))
    for name in "sum", "mean", "var", "logsumexp":
        for axis in None, 0, 1, (0, 1):
            assert_same(
                getattr(ft, name)(put(x), axis),
                truth(name, x, axis) if name != "logsumexp" else np.log(np.exp(x).sum(axis)),
            )
    assert_same(put(x).max(0), x.max(0))
    assert_same(put(x).cumsum(1), x.cumsum(1))
    assert_same(ft.softmax(put(x), 1), x)


def test_integers_have_float_moments_and_any_sum(put):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 50), np.int32)
    assert_same(put(x).mean(1), x.mean(1), 8)
    assert_same(put(x).std(1, ddof=1), x.std(1, ddof=1), 8)
    assert_same(put(x).sum(1, "int32"), x.sum(1, "int32"))
    assert_same(put(x).cumsum(1, "int32"), x.cumsum(1, "int32"))


def test_f32_stays_accurate_over_many_elements_far_from_zero(put):
    x = (1000 + np.random.default_rng(0).standard_normal(3_000_000)).astype(np.float32)
    assert_same(put(x).sum(), truth("sum", x), 4)
    assert_same(put(x).var(), truth("var", x), 100)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax(put, dtype):
    x = values(np.random.default_rng(0), (20, 70), dtype)
    x[0] += 1e6
    assert_same(ft.softmax(put(x[1:])), special.softmax(x[1:].astype(float)).astype(dtype), 32)
    x[1, :9], x[2], x[3, 5], x[4, 5] = -np.inf, -np.inf, np.inf, np.nan
    assert_same(ft.softmax(put(x), 1), special.softmax(x.astype(float), 1).astype(dtype), 32)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((), None), ((1,), 0), ((70_001,), 0), ((3, 1200), 1), ((5, 4099), -1), ((2, 1100, 7), 1), ((9, 8), None)],
)
def test_cumulative_sums(put, shape, axis):
    random = np.random.default_rng(0)
    for dtype in "bool", "int64":
        x = values(random, shape, dtype)
        assert_same(scattered(random, put, x).cumsum(axis), x.cumsum(axis))
    x = np.array(random.random(shape), np.float32)
    x.ravel()[x.size // 2 :][:1], x.ravel()[x.size * 3 // 4 :][:1] = np.inf, -np.inf
    assert_same(put(x).cumsum(axis), x.astype(float).cumsum(axis).astype(np.float32), 64)


def test_more_than_65535_workgroups(device):
    rows, columns = ft.arange(4 * 65_600, dtype="int32", device=device), ft.arange(257, dtype="int32", device=device)
    rows = rows[:: 1 if device.info.kind != "software" else 4]
    assert_same((rows[:, None] + columns).max(1), np.asarray(rows) + np.int32(256))


@pytest.mark.parametrize(("shape", "axes"), [((20, 0, 30), (0, 1)), ((20, 30, 0), (0, 2)), ((0, 30, 20), (0, 2))])
def test_one_of_several_axes_is_empty(put, shape, axes):
    assert_same((put(np.ones(shape))[::-2] + 1).sum(axes), np.ones(shape)[::-2].sum(axes))
