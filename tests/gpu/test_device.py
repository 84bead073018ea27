import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import filbert
from filbert import DeviceError, LoopLimitError
from filbert.gpu.registry import choose_vulkan, open_vulkan, vulkan_devices
from filbert.kernel import cache
from filbert.kernel.device import Placement
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import chain_index, parallel
from filbert.kernel.program import build_program
from filbert.kernel.values import Row
from tests.support.kernels import run


@kernel
def fill(value: float, x: Row[float]):
    for i in parallel(x.size):
        x[i] = value + chain_index()


@kernel
def count_pairs(length: int, result: Row[int]):
    total = 0
    for i in range(length):
        for j in range(length):
            total += (i ^ j) & 1
    result[0] = total


@pytest.fixture
def own(vulkan):
    """A device that no other test shares."""
    device = type(vulkan)(vulkan.physical)
    yield device
    device.close()


def test_devices_are_listed_with_their_features(vulkan):
    info = vulkan.info
    assert info in vulkan_devices()
    assert info in filbert.devices()
    assert choose_vulkan(info.id) is info
    assert not info.missing
    assert info.shared_bytes >= 16384
    assert info.max_threads >= 128
    if info.kind == "software" and (bits := os.environ.get("LP_NATIVE_VECTOR_WIDTH")):
        assert info.subgroup_size == int(bits) // 32
    with pytest.raises(DeviceError, match=f"no device vulkan:99.*{info.id}"):
        choose_vulkan("vulkan:99")


def test_the_environment_can_say_which_gpu_vulkan_means(vulkan, monkeypatch):
    monkeypatch.setenv("FILBERT_GPU", "vulkan:99")
    assert choose_vulkan(vulkan.info.id) is vulkan.info
    with pytest.raises(DeviceError, match="no device vulkan:99"):
        choose_vulkan()


def test_opening_and_closing_are_idempotent(vulkan):
    assert open_vulkan() is open_vulkan(vulkan.info.id) is vulkan
    kept = vulkan.allocate(Type.I32, 1, 4, Placement.HOST).array
    launch = vulkan.prepare(build_program(fill), 1, {"value": 1.0, "x": vulkan.allocate(Type.F64, 1, 4)})
    vulkan.close()
    vulkan.close()
    kept[:] = 7  # a view of mapped memory outlives the device
    assert kept.sum() == 28
    for use in launch.run, lambda: vulkan.allocate(Type.F32, 1, 1):
        with pytest.raises(DeviceError, match="closed"):
            use()
    assert run(open_vulkan(), fill, value=2.0, x=np.zeros((1, 3)))["x"].tolist() == [[2, 2, 2]]


def test_the_pool_reuses_and_releases_memory(own):
    buffers = [own.allocate(Type.F32, 1, length) for length in (10, 10, 3_000_000)]
    first = own.pool.statistics()
    assert len({buffer.address for buffer in buffers}) == 3
    assert 12_000_080 <= first.used_bytes <= 1.125 * 12_000_000 + 512
    assert (first.allocations, first.reuses) == (2, 1)
    del buffers
    assert own.pool.statistics().used_bytes == 0
    kept = own.allocate(Type.F32, 1, 3_000_000)
    assert own.pool.statistics().allocations == 2
    own.pool.release()
    assert own.pool.statistics().reserved_bytes == own.pool.statistics().used_bytes >= kept.bytes
    del kept
    own.pool.release()
    assert own.pool.statistics().reserved_bytes == 0


def test_a_failed_allocation_is_a_clear_error_and_the_device_goes_on(own):
    with pytest.raises(DeviceError, match="bytes"):
        own.allocate(Type.F64, 2**20, 2**30)
    assert run(own, fill, value=2.0, x=np.zeros((1, 1)))["x"] == 2


def test_many_arrays_move_in_one_submission(own):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(3, 5)), np.arange(7, dtype=np.int32), np.empty(0), random.random(99, np.float32)]
    buffers = own.put(arrays)
    assert own.counters.submissions == 1
    for array, copy in zip(arrays, own.download(buffers), strict=True):
        np.testing.assert_array_equal(copy.reshape(array.shape), array, strict=True)
    counters = own.counters
    assert counters.submissions == 2
    assert min(counters.record_seconds, counters.submit_seconds, counters.wait_seconds) > 0


def test_arrays_larger_than_the_staging_buffer_move_whole(own, monkeypatch):
    monkeypatch.setattr("filbert.gpu.transfers.STAGING_BYTES", 256)
    monkeypatch.setattr("filbert.core.threads.COPY_BYTES", 50)
    arrays = [np.arange(3, dtype=np.int32), np.arange(1000.0), np.arange(65, dtype=np.float32)]
    for array, copy in zip(arrays, own.download(own.put(arrays)), strict=True):
        np.testing.assert_array_equal(copy[0], array)


def test_pipelines_are_cached_in_memory_and_on_disk(vulkan, tmp_path, monkeypatch):
    monkeypatch.setenv("FILBERT_CACHE_DIR", str(tmp_path))

    def compilations():
        device = type(vulkan)(vulkan.physical)
        for _ in range(2):
            assert run(device, fill, value=2.0, x=np.zeros((1, 1)))["x"] == 2
        device.close()
        return device.counters.compilations

    assert [compilations(), compilations()] == [1, 0]
    (entry,) = tmp_path.iterdir()
    data = cache.read_entry(entry)
    assert data[16:32] == vulkan.physical.cache_uuid
    cache.write_entry(entry, data[:16] + bytes(16) + data[32:])
    assert [compilations(), compilations()] == [1, 0]


def test_threads_share_a_device(own):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda value: run(own, fill, chains=2, value=float(value), x=np.zeros((2, 500)))["x"], range(12)
        )
    for value, x in enumerate(results):
        assert (x == [[value], [value + 1]]).all()


def test_a_device_with_no_f64_says_so(vulkan):
    device = type(vulkan)(replace(vulkan.physical, info=replace(vulkan.info, f64=False)))
    assert run(device, fill, Type.F32, value=2.0, x=np.zeros((1, 1)))["x"] == 2
    with pytest.raises(DeviceError, match="has no f64"):
        run(device, fill, Type.F64, value=2.0, x=np.zeros((1, 1)))
    device.close()


def test_a_loop_that_lavapipe_cuts_is_an_error(lavapipe):
    assert run(lavapipe, count_pairs, length=100, result=np.zeros((1, 1), int))["result"] == 5000
    with pytest.raises(LoopLimitError, match="65,535 iterations"):
        run(lavapipe, count_pairs, length=1000, result=np.zeros((1, 1), int))
