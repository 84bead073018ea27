from dataclasses import replace

import numpy as np
import pytest

import filbert.tensor as ft
from filbert.kernel.ir import Type
from filbert.shaders.matmul import Tile
from filbert.tensor import products
from tests.support.tensors import DTYPES, FLOATS, assert_same, scattered, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_product(found, x, y):
    """Rounding errors grow with the sum of the products' sizes."""
    expected = x @ y
    exact = x.astype(float) @ y.astype(float) if expected.dtype.kind == "f" else expected
    scale = np.max(np.abs(np.nan_to_num(x.astype(float), posinf=0)) @ np.abs(y.astype(float)), initial=0)
    assert_same(found, np.asarray(exact).astype(expected.dtype), 4, scale)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5,), (5,)),
        ((37,), (37, 20)),
        ((20, 37), (37,)),
        ((6,), (2, 6, 9)),
        ((3, 2, 6), (6,)),
        ((50, 3, 3), (50, 3, 3)),
        ((17, 1), (1, 33)),
        ((33, 47), (47, 65)),
        ((3, 9, 20), (20, 11)),
        ((2, 1, 9, 20), (3, 20, 11)),
        ((7, 40_001), (40_001, 6)),
    ],
)
def test_shapes_follow_numpy(put, left, right):
    random = np.random.default_rng(0)
    x, y = values(random, left, "float32"), values(random, right, "float32")
    assert_product(put(x) @ put(y), x, y)


def test_empty_products(put):
    for left, right in ((0, 4), (4, 3)), ((3, 0), (0, 5)), ((0, 2, 2), (2,)):
        assert_same(put(np.ones(left)) @ np.ones(right), np.ones(left) @ np.ones(right))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_in_any_layout(put, dtype):
    random = np.random.default_rng(len(dtype))
    x, y = values(random, (2, 19, 7), dtype), values(random, (2, 7, 21), dtype)
    assert_product(scattered(random, put, x) @ scattered(random, put, y), x, y)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("runs", [1, 2])
def test_the_large_tiles_keep_nan_and_infinity_in_their_rows(vulkan, monkeypatch, dtype, runs):
    run, random = 16 // np.dtype(dtype).itemsize, np.random.default_rng(0)
    monkeypatch.setattr(products, "choose_tile", lambda *_: Tile(16, 16, runs * run, runs * run, run, 16 // runs))
    x, y = values(random, (131, 43), dtype), values(random, (43, 150), dtype)
    x[0, 0], x[5, 42] = np.nan, np.inf
    left = ft.asarray(x.T.copy(), device=vulkan).T if runs == 1 else ft.asarray(x, device=vulkan)
    assert_product(left @ y, x, y)


def test_a_long_product_takes_several_dispatches(device, put, monkeypatch):
    monkeypatch.setattr(products, "DISPATCH_PRODUCTS", 2**15)
    x, before = values(np.random.default_rng(0), (70, 70), "float32"), device.counters.dispatches
    monkeypatch.setattr(device, "info", replace(device.info, compute_units=4))
    assert_product(put(x) @ put(x), x, x)
    assert device.counters.dispatches > before + 1


def test_the_tile_grows_with_the_matrices(vulkan):
    sides = [
        products.choose_tile(vulkan.info, Type.F32, *shape).shape
        for shape in [(1, 20, 20), (999, 60, 60), (1, 4096, 4096)]
    ]
    assert sides == [(16, 16), (64, 64), (128, 128)]
