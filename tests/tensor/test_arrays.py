"""Making, viewing and moving tensors, and their errors."""

import pickle
import platform
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import filbert.tensor as ft
from filbert.core.errors import DeviceError, LimitError, TensorError
from filbert.cpu.device import CpuDevice
from filbert.cpu.jit import host_processor
from filbert.kernel.emit.llvm import Target
from tests.support.tensors import DTYPES, assert_same, scattered, values


@pytest.fixture
def own(vulkan):
    device = type(vulkan)(vulkan.physical)
    yield device
    device.close()


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_come_back_as_they_went(device, put, dtype):
    random = np.random.default_rng(0)
    for shape in (), (0,), (3, 0, 2), (1,), (5, 3):
        array = values(random, shape, dtype, special=True)
        assert_same(put(array), array)
        assert_same(ft.asarray(put(array.T), device="cpu"), array.T)
        assert_same(pickle.loads(pickle.dumps(put(array))), array)
        assert_same(ft.zeros(shape, dtype, device), np.zeros(shape, dtype))
        assert_same(ft.ones(shape, dtype, device), np.ones(shape, dtype))
        assert_same(ft.full(shape, 7, dtype, device), np.full(shape, 7, dtype))
    assert_same(ft.arange(9, device=device)[::-2], np.arange(9)[::-2])


def test_narrow_and_foreign_arrays_become_native(put):
    assert_same(put(np.array([-3, 4], np.int8)) + 1, np.array([-2, 5], np.int32))
    assert_same(put(np.array([0.5], np.float16)), np.array([0.5], np.float32))
    assert_same(put(np.array([1.5, 2], ">f8")), np.array([1.5, 2]))
    assert_same(put([[1, 2]], "float32"), np.array([[1, 2]], np.float32))


def test_a_tensor_keeps_its_values_when_arrays_change(put):
    array = np.arange(4.0)
    tensor = put(array)
    doubled = 2 * tensor
    array[:] = np.asarray(tensor)[:] = -1
    assert_same(doubled, 2 * np.arange(4.0))


def test_the_cpu_shares_memory_on_request():
    array = np.arange(4.0)
    shared = np.asarray(ft.asarray(array, copy=False), copy=False)
    assert np.shares_memory(shared, array)
    assert not shared.flags.writeable


@pytest.mark.parametrize("source", DTYPES)
def test_casts(put, source):
    array = np.array([0, 1, 2.75, 100.5, 2**31 - 128] + [-1, -7.5] * (source[0] != "u")).astype(source)
    for target in DTYPES:
        part = slice(5 if source[0] + target[0] == "fu" else None)
        assert_same(put(array)[part].astype(target), array[part].astype(target))


def test_chains_of_views_agree_with_numpy(put):
    random = np.random.default_rng(1)

    def index(length):
        start, stop = (random.choice([None, *range(-length - 1, length + 2)]) for _ in range(2))
        sliced = slice(start, stop, random.choice([None, 1, 2, -1, -3]))
        return [slice(None), slice(None), sliced, random.integers(-length, length) if length else sliced][
            random.integers(4)
        ]

    for _ in range(60):
        array = values(random, (4, 6, 2, 3), "int32")
        tensor = scattered(random, put, array)
        for _ in range(2):
            order = random.permutation(array.ndim)
            array, tensor = array.transpose(order), tensor.transpose(order)
            key = (None, *map(index, array.shape[:2]), ...)
            array, tensor = array[key], tensor[key]
            shape = (2, -1, 1) if array.size % 2 == 0 and array.size else array.shape[::-1]
            array, tensor = array.reshape(shape), tensor.reshape(shape)
        assert_same(tensor, array)


def test_views_copy_nothing(device, put):
    tensor, before = put(np.arange(24.0)), device.counters.dispatches
    view = ft.broadcast_to(ft.moveaxis(tensor.reshape(2, 12)[:, ::2].reshape(2, 2, 3), 0, -1).T[1], (4, 3, 2))
    assert device.counters.dispatches == before
    assert_same(view, np.broadcast_to([[12.0, 18], [14, 20], [16, 22]], (4, 3, 2)))


@pytest.mark.parametrize("interleaved", [False, True])
def test_a_buffer_becomes_a_tensor(device, interleaved):
    array = np.arange(24.0).reshape(4, 6)
    (buffer,) = device.put([array], interleaved)
    assert_same(ft.from_buffer(buffer, (4, 2, 3)) + 0, array.reshape(4, 2, 3))
    if not interleaved:
        assert_same(ft.from_buffer(buffer.part(1, 9), 9) + 0, np.arange(1.0, 10))


def test_numpy_and_python_take_tensors(device, put):
    tensor = put([1.0, 4.0])
    for result in np.sqrt(tensor), np.array([0.0, -2.0]) + tensor, np.float64(1) * tensor**0.5:
        assert result.device is device
        assert_same(result, [1.0, 2.0])
    assert (np.mean(tensor), np.cos(tensor)[0], float(tensor[1]), int(tensor.sum())) == (2.5, np.cos(1), 4, 5)
    assert [bool(item) for item in tensor > 2] == [False, True]
    assert (f"{+tensor[1]:.1f}", "abcde"[(tensor > 0).sum()], 4 in tensor[None], 2 in tensor) == (
        "4.0",
        "c",
        True,
        False,
    )
    assert np.add.reduce(tensor, where=tensor > 2) == 4
    assert np.concatenate(deque([tensor, tensor])).tolist() == [1, 4, 1, 4]
    assert repr(tensor) == f"Tensor(shape=(2,), dtype=float64, device={device.info.id})"


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda x: x + ft.ones(4), r"shapes \(2, 3\) and \(4,\) cannot be broadcast"),
        (lambda x: x.reshape(4, -1), "cannot take the shape"),
        (lambda x: x.reshape(-2, -3), "cannot take the shape"),
        (lambda x: x.transpose(0, 0), "repeated axis"),
        (lambda x: x.transpose([0]), "do not put all"),
        (lambda x: x.sum(2), "axis 2"),
        (lambda x: x.cumsum((0, 1)), "One axis"),
        (lambda x: x[2], "index 2 is out of range"),
        (lambda x: x[0, 0, 0], "too many indexes"),
        (lambda x: x[[0, 1]], "takes integers, slices"),
        (lambda x: x[x > 0], "takes integers, slices"),
        (lambda x: x[::0], "cannot be zero"),
        (lambda x: x.__setitem__(0, 1), "never changes"),
        (lambda x: bool(x), "not a single number"),
        (lambda x: x.astype(complex), "cannot hold complex128"),
        (lambda x: x.astype("nonsense"), "dtype"),
        (lambda x: x + "text", "cannot hold"),
        (lambda x: x & x, "bitwise_and"),
        (lambda x: (x > 0) - (x > 0), "subtract"),
        (lambda x: x.astype("int32") + 2**40, "does not fit in int32"),
        (lambda x: x.astype("int32") ** -1, "negative integer power"),
        (lambda x: 2 ** (x.astype("int32") - 100), "negative integer power"),
        (lambda x: x[:0].max(), "empty axis"),
        (lambda x: x @ x, "cannot be multiplied"),
        (lambda x: ft.broadcast_to(x, (3,)), "cannot be broadcast"),
        (lambda x: ft.zeros((2, -1)), "negative length"),
        (lambda x: ft.zeros(2.5), "as a shape"),
        (lambda x: ft.asarray([[1], [2, 3]]), "make a tensor"),
        (lambda x: ft.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: ft.radix_sort(x, x.T), "same shape"),
        (lambda x: ft.radix_sort(x, bits=65), "from 1 to 64"),
        (lambda x: ft.radix_sort(x, count=4), "from 0 to 3"),
        (lambda x: ft.radix_sort(x, count=x[0, 0]), "one integer"),
        (lambda x: ft.default_rng(-1), "seed"),
        (lambda x: ft.default_rng(0).normal(0, -1), "negative"),
        (lambda x: ft.default_rng(0).normal(x, size=3), "need the shape"),
        (lambda x: ft.default_rng(0).random(3, int), "float32 or float64"),
    ],
)
def test_a_mistake_is_named(action, message):
    with pytest.raises(TensorError, match=message):
        action(ft.ones((2, 3)))


def test_a_size_that_overflows_is_refused_at_once():
    for make in (
        lambda: ft.zeros((2**40, 2**40)),
        lambda: ft.ones((2**16, 1)) + ft.ones(2**16),
        lambda: ft.arange(2**31),
    ):
        with pytest.raises(LimitError, match="exceeds the limit"):
            make()


def test_devices_do_not_mix(vulkan):
    with pytest.raises(TensorError, match=f"different devices: cpu and {vulkan.info.id}"):
        ft.ones(2) + ft.ones(2, device="vulkan")
    with pytest.raises(DeviceError, match="not 'cuda'"):
        ft.ones(2, device="cuda")


def test_a_closed_device_says_so(own):
    tensor = ft.asarray(np.ones(10**6), device=own)
    running, waiting = tensor.cumsum(), tensor + 1
    own.close()
    for use in tensor.sum, waiting.evaluate, lambda: np.asarray(running), lambda: ft.sort(tensor), own.synchronize:
        with pytest.raises(DeviceError, match="closed"):
            use()


def test_work_that_was_never_submitted_cannot_be_read(own, monkeypatch):
    result = ft.ones(3, device=own).evaluate()
    with monkeypatch.context() as patch:
        patch.setattr("filbert.gpu.commands.Commands.submit", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            own.synchronize()
    with pytest.raises(DeviceError, match="closed"):
        np.asarray(result)


def test_a_lack_of_memory_is_an_error_and_the_device_goes_on(vulkan):
    device = type(vulkan)(replace(vulkan.physical, max_allocation=2**22))
    with pytest.raises(DeviceError, match="80,000,000 bytes"):
        ft.ones(10**7, device=device).evaluate()
    assert float(ft.ones(10**7, device=device).sum()) == 10**7
    device.close()


def test_the_cpu_refuses_more_than_its_free_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: Mock(available=10**8, total=10**9))
    with pytest.raises(DeviceError, match="not enough memory for a buffer of 800,000,000 bytes"):
        ft.ones(10**8, device=CpuDevice()).evaluate()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="It names an x86 processor.")
def test_a_processor_with_narrow_vectors_and_no_masks_gives_the_same():
    old = CpuDevice(processor=replace(host_processor(), name="nehalem", features="", target=Target(256, False)))
    array = np.random.default_rng(0).integers(99, size=(21, 37))
    x = ft.asarray(array, device=old)
    assert_same(
        ft.sort(x @ x.T - x.sum(1)).max(0) + x.sum(), np.sort(array @ array.T - array.sum(1)).max(0) + array.sum()
    )


def test_a_device_with_no_f64_runs_everything_in_f32(vulkan):
    device = type(vulkan)(replace(vulkan.physical, info=replace(vulkan.info, f64=False)))
    x = ft.default_rng(0, device).normal(size=300, dtype="float32")
    result = ft.where(x > 0, ft.lgamma(x) ** x, ft.erf(x)) + ft.ranks(x) + ft.softmax(x) + x.var() + ft.median(x)
    assert np.asarray(result).dtype == np.float32
    for double in x.astype(float), ft.ones(3, device=device):
        with pytest.raises(DeviceError, match="has no f64"):
            double.evaluate()
    device.close()


def test_memory_returns_to_the_pool(own):
    x, allocations = ft.asarray(np.ones(20_000), device=own), []
    for _ in range(6):
        x = ft.sort(x + x.mean())
        allocations.append(own.pool.statistics().allocations)
    assert allocations[1] == allocations[-1]
    del x
    assert own.pool.statistics().used_bytes == 0
    own.pool.release()
    assert own.pool.statistics().reserved_bytes == 0


def test_threads_share_a_device_and_its_tensors(put):
    shared = put(np.arange(5000.0)) * 2

    def work(number):
        total = shared + number
        for _ in range(10):
            total = (total + 1).evaluate()
        return float(total.sum()), float(ft.sort(-total)[0]), float(shared.evaluate()[1])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [(5000 * (5009 + n), -10008 - n, 2) for n in range(16)]
