import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import filbert.tensor as ft
from filbert.core.errors import DeviceError
from tests.support.tensors import DTYPES, FLOATS, assert_same, scattered, values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_sorts(put, keys, rank=lambda keys: keys, length=None, dtype="int32", **options):
    """The bits of the keys survive, and equal keys keep their order."""
    order = np.broadcast_to(np.arange(keys.shape[-1]), keys.shape).copy()
    payload = (order * (2**33 + 1)).astype(dtype)
    order[..., :length] = np.argsort(rank(keys[..., :length]), stable=True)
    found_keys, found_values = ft.radix_sort(put(keys), put(payload), **options)
    assert_same(found_values, np.take_along_axis(payload, order, -1))
    assert np.asarray(found_keys).tobytes() == np.take_along_axis(keys, order, -1).tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_pairs_sort_stably(put, dtype):
    random = np.random.default_rng(0)
    for shape in (0,), (0, 5), (1,), (7, 33), (2, 4096), (37_001,):
        keys = values(random, shape, dtype, special=True)
        if dtype in FLOATS:
            keys.ravel()[:3] = np.array([-np.nan, *np.finfo(dtype).smallest_subnormal * np.array([1, -1])])[: keys.size]
        assert_sorts(put, keys, dtype="float64" if "64" in dtype else "int32")


@pytest.mark.parametrize("length", [128, 129, 256, 257, 1025, 4095, 4097, 2**15 + 1])
def test_lengths_at_the_edges_of_tiles(put, length):
    keys = values(np.random.default_rng(length), (3, length), "uint32")
    keys[1], keys[2] = 2**32 - 1, np.arange(length)[::-1]
    assert_sorts(put, keys)


@pytest.mark.parametrize("length", [50, 5000])
def test_only_the_chosen_bits_count(put, length):
    random = np.random.default_rng(0)
    for dtype, bits in ("uint32", 1), ("uint32", 13), ("int32", 24), ("int64", 41):
        assert_sorts(put, values(random, length, dtype), lambda keys, bits=bits: keys & 2**bits - 1, bits=bits)
    assert_sorts(put, np.abs(values(random, length, "float32")), lambda keys: np.frexp(keys)[1], bits=9)


@pytest.mark.parametrize("shape", [(40,), (2, 9000)])
def test_a_count_leaves_the_rest_in_place(put, shape):
    keys = values(np.random.default_rng(0), shape, "int32")
    for count in 0, 1, shape[-1] // 2, shape[-1]:
        assert_sorts(put, keys, length=count, count=count)
        assert_sorts(put, keys, length=count, count=(put(np.arange(shape[-1])) < count).sum())
    for count, length in (-5, 0), (2**40, None):
        assert_sorts(put, keys, length=length, count=put(count))


def test_a_count_on_the_device_is_never_read_by_the_host(vulkan, monkeypatch):
    keys = ft.asarray(np.arange(5000, 0, -1), device=vulkan)
    with monkeypatch.context() as patch:
        patch.setattr(vulkan, "download", pytest.fail)
        result = ft.radix_sort(keys, count=(keys > 4997).sum())
    assert np.asarray(result)[:5].tolist() == [4998, 4999, 5000, 4997, 4996]


@pytest.mark.slow
def test_more_than_65535_workgroups(put):
    keys = np.random.default_rng(0).integers(2**8, size=(65_600, 130), dtype=np.int32)
    for count in None, put(130):
        assert_same(ft.radix_sort(put(keys), bits=8, count=count), np.sort(keys))


def test_the_stated_needs_are_what_a_sort_takes(vulkan, monkeypatch):
    keys = ft.asarray(np.random.default_rng(0).random(2**17, np.float32), device=vulkan)
    needs, allocate, used = ft.sort_needs(keys.shape, "float32", "float32", vulkan), vulkan.allocate, []

    def watching(*arguments):
        buffer = allocate(*arguments)
        used.append(vulkan.pool.statistics().used_bytes - before)
        return buffer

    before = vulkan.pool.statistics().used_bytes
    monkeypatch.setattr(vulkan, "allocate", watching)
    ft.radix_sort(keys, keys)
    assert 0.99 < max(used) / (needs.result_bytes + needs.scratch_bytes) <= 1
    assert not needs.missing


def test_a_device_that_cannot_sort_says_why(vulkan):
    device = type(vulkan)(replace(vulkan.physical, info=replace(vulkan.info, shared_bytes=16384)))
    assert ft.sort_needs(1000, int, device=device).missing == ("19,456 bytes of shared memory",)
    with pytest.raises(DeviceError, match="lacks what the sort needs"):
        ft.sort(ft.ones(1000, device=device))
    device.close()


@pytest.mark.parametrize("dtype", ["bool", "int32", "float64"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_sorts_and_ranks_along_an_axis(put, dtype, axis):
    random = np.random.default_rng(0)
    x = values(random, (3, 150, 20), dtype, special=True)
    x[:2] = np.nan_to_num(x[:2], posinf=np.inf, neginf=-np.inf)
    tensor = scattered(random, put, x)
    assert_same(ft.sort(tensor, axis), np.sort(x, axis))
    assert_same(ft.argsort(tensor, axis), np.argsort(x, axis, stable=True))
    np.testing.assert_array_equal(
        np.take_along_axis(
            x if axis is not None else x.ravel(), np.asarray(ft.argsort(tensor, axis, stable=False)), axis or 0
        ),
        np.sort(x, axis),
    )
    assert_same(ft.ranks(tensor, axis), stats.rankdata(x, axis=axis))


@pytest.mark.parametrize("axis", [None, 0, (0, 2)])
@pytest.mark.parametrize("dtype", ["int32", *FLOATS])
def test_quantiles(put, axis, dtype):
    x = (100 * np.random.default_rng(0).standard_normal((9, 4, 31))).astype(dtype)
    if dtype in FLOATS and axis is not None:
        x[0, 0, 0], x[1, 1, 1] = np.nan, np.inf
    for q in 0.5, [[0, 0.055], [0.7, 1]]:
        expected = np.quantile(x, q, axis, keepdims=True).astype(dtype if dtype in FLOATS else float)
        assert_same(ft.quantile(put(x), q, axis, keepdims=True), expected, 4, 100)
    assert_same(ft.median(put(x[:1, :1, :1])), np.median(x[:1, :1, :1]))
    assert np.isnan(np.asarray(ft.median(put(x[:0]), 0))).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_a_median_beside_infinities_and_nan(put, dtype, length):
    x = np.array([*itertools.product([-np.inf, 1, 2.5, np.finfo(dtype).max, np.inf, np.nan], repeat=length)], dtype)
    with np.errstate(all="ignore"):
        assert_same(ft.median(put(x), 1, keepdims=True), np.median(x, 1, keepdims=True))
