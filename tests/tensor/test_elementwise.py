import itertools
import weakref
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import filbert.tensor as ft
from filbert.core.errors import TensorError
from filbert.cpu.device import CpuDevice
from tests.support.tensors import DTYPES, FLOATS, SPECIAL, assert_same, scattered, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXACT = "add", "subtract", "multiply", "maximum", "minimum"
COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"
# The truth in f64, the epsilons of error allowed, and a scale below which the error is absolute.
UNARY = {
    **{name: (getattr(np, name), 0, 0) for name in ("abs", "negative", "sign", "ceil", "floor", "square")},
    **{name: (getattr(np, name), 6, 0) for name in ("exp", "expm1", "log", "log1p", "sqrt", "reciprocal", "tanh")},
    "sigmoid": (special.expit, 6, 0),
    "relu": (lambda x: np.maximum(x, 0), 0, 0),
    "erf": (special.erf, 6, 0),
    "gelu": (lambda x: np.where(x == -np.inf, 0, x * special.ndtr(x)), 12, 0.1),
    "lgamma": (lambda x: np.where(x == -np.inf, np.inf, special.gammaln(x)), 32, 1),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_floats(put, name, dtype):
    x, (truth, epsilons, scale) = values(np.random.default_rng(0), 501, dtype, special=True), UNARY[name]
    x[:20] *= 1e-6
    assert_same(getattr(ft, name)(put(x)), truth(x.astype(float)).astype(dtype), epsilons, scale)


def test_gelu_keeps_its_relative_accuracy_in_the_tail(put):
    x = np.array([-30.0, -12.0, -5.0])
    assert_same(ft.gelu(put(x)), [float(item * mp.ncdf(item)) for item in x], 12 * 450)


@pytest.mark.parametrize("dtype", DTYPES[1:5])
def test_functions_of_integers(put, dtype):
    x = values(np.random.default_rng(0), 99, dtype)
    x[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    for name in "abs", "negative", "sign", "floor", "square", "invert", "isnan", "isfinite":
        assert_same(getattr(ft, name)(put(x)), getattr(np, name)(x))
    assert_same(ft.relu(put(x)), np.maximum(x, 0))
    assert_same(ft.reciprocal(put(x[x != 0])), np.reciprocal(x[x != 0]))
    assert_same(ft.log(put(x)), np.log(x), 4)
    exponents = np.arange(99, dtype=dtype)
    assert_same(put(x) ** put(exponents), x**exponents)
    assert_same(put(x) ** 5, x**5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_functions_of_one_type(put, dtype):
    x, y = values(np.random.default_rng(1), (2, 203), dtype, special=True)
    names = {*EXACT, *COMPARISONS, *(() if dtype in FLOATS else ("bitwise_and", "bitwise_or", "bitwise_xor"))}
    for name in sorted(names - {"subtract"} if dtype == "bool" else names):
        assert_same(getattr(ft, name)(put(x), put(y)), getattr(np, name)(x, y))
    assert_same(put(x) / put(y), x / y, 3)
    assert_same(ft.where(put(x), put(y), put(x)), np.where(x, y, x))


def test_types_mix_as_in_numpy(put):
    random = np.random.default_rng(2)
    for first, second in itertools.combinations(DTYPES, 2):
        x, y = values(random, 64, first, special=True), values(random, 64, second, special=True)
        assert_same(ft.where(put(x) < put(y), put(x) + put(y), put(x)), np.where(x < y, x + y, x))
    signed, unsigned = np.array([-1, 2**62 + 1, 2**62]), np.array([2**64 - 1, 2**62, 2**62], np.uint64)
    for name in COMPARISONS:
        assert_same(getattr(ft, name)(put(unsigned), put(signed)), getattr(np, name)(unsigned, signed))


@pytest.mark.parametrize("dtype", ["bool", "uint32", "float32"])
def test_python_numbers_adapt_to_the_tensor(put, dtype):
    x = values(np.random.default_rng(3), 9, dtype)
    for number in True, 3, 0.5, np.float64(0.1):
        assert_same(number * put(x), number * x)
        assert_same(ft.where(put(x) > 1, number, put(x)), np.where(x > 1, number, x))
    for number in -1, 2**40:
        assert_same(put(x) > number, x > number)
        assert_same(put(x) <= number, x <= number)


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers(put, dtype):
    x, y = np.array(SPECIAL, dtype)[:, None], np.array(SPECIAL, dtype)
    assert_same(put(x) ** put(y), np.power(*map(np.copy, np.broadcast_arrays(x, y))), 12)
    for exponent in 0, 1, 2, 3, 10:
        assert_same(put(y) ** exponent, y**exponent)
    for exponent in 0.5, -1, -2, 1.5:
        assert_same(put(y) ** exponent, y**exponent, 12)
    assert_same(2 ** put(y), 2**y, 12)


@pytest.mark.parametrize("seed", range(12))
def test_any_layouts_broadcast(put, seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 3, 8, 17, 64], random.integers(1, 5))
    shape[-1] = random.choice([shape[-1], 260, 1031]) if shape.prod() < 2000 else shape[-1]
    shapes = [np.where(random.random(len(shape)) < 0.3, 1, shape)[random.integers(2) :] for _ in range(3)]
    x, y, z = (values(random, shape, random.choice(DTYPES[1:]), special=True) for shape in shapes)
    a, b, c = (scattered(random, put, array) if seed % 2 else put(array) for array in (x, y, z))
    assert_same(ft.maximum(a + b, c), np.maximum(x + y, z))


def test_a_chain_with_a_reduction_is_one_dispatch(device, put):
    arrays = np.random.default_rng(0).random((20, 7, 300))
    tensors, before = [put(array) for array in arrays], device.counters.dispatches
    x, mu, sigma, *others = tensors
    density = -0.5 * ((x - mu) / sigma) ** 2 - ft.log(sigma) - 0.5 * np.log(2 * np.pi)
    result = (density + sum(others)).mean(axis=1)
    assert device.counters.dispatches == before + 1
    assert_same(result, (stats.norm.logpdf(*arrays[:3]) + arrays[3:].sum(axis=0)).mean(axis=1), 32)


def test_new_numbers_and_lengths_compile_nothing(device, put):
    assert_same(put(np.arange(5.0)) * 2.0 + 1.0, np.arange(5.0) * 2 + 1)
    before = device.counters.compilations
    assert_same(put(np.arange(5000.0)) * 3.0 + 4.0, np.arange(5000.0) * 3 + 4)
    assert device.counters.compilations == before


def test_an_endless_expression_runs_in_pieces(device, put):
    counter = doubled = put(np.arange(3))
    for _ in range(3000):
        counter = counter + 1
    assert_same(counter, np.arange(3) + 3000)
    before = device.counters.dispatches
    for _ in range(40):
        doubled = doubled + doubled
    assert_same(doubled, np.arange(3) * 2**40)
    assert device.counters.dispatches == before + 1


def test_an_expression_does_not_keep_many_large_inputs_alive():
    device, inputs = CpuDevice(), []
    device.info, total = replace(device.info, memory_bytes=100_000), 0
    for _ in range(30):
        inputs.append(weakref.ref(array := np.ones(1000)))
        total = total + ft.asarray(array, device=device, copy=False)
        assert sum(item() is not None for item in inputs) <= 13
    assert_same(total, np.full(1000, 30.0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_fused_expression_rounds_each_step_as_numpy_does(put, dtype):
    x, y, z = values(np.random.default_rng(0), (3, 500), dtype)
    product = put(x) * put(y)
    assert_same(product + z, x * y + z)
    assert float((product - product.max()).max()) == 0


def test_more_than_65535_workgroups(device):
    rows = 4 * 65_600 if device.info.kind == "software" else 16 * 65_600
    x = ft.arange(rows, dtype="int32", device=device)[:, None] + ft.arange(65, dtype="int32", device=device)
    assert_same(x, np.arange(rows, dtype=np.int32)[:, None] + np.arange(65, dtype=np.int32))


def test_awkward_numbers_and_types(put):
    assert_same(put([0, 2**63], "uint64") > np.int64(-1), [True, True])
    assert_same(np.int64(1) <= put([0, 2**63], "uint64"), [False, True])
    assert_same(ft.reciprocal(put([True])), np.ones(1, np.int32))
    with pytest.raises(TensorError, match="does not fit in float64"):
        put([3.0]) ** 10**400
