"""Devices unlike the one at hand: their reports are changed, and the work really runs."""

import gc
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import filbert.tensor as ft
from filbert import DeviceError
from filbert.kernel.device import Placement
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import parallel
from filbert.kernel.values import Array, Row
from tests.support.tensors import assert_same


@pytest.fixture
def described(vulkan):
    """The device as Filbert sees it, after a change to what its driver reports."""
    from filbert.gpu.physical import _describe, _Report

    def describe(change):
        report = _Report(vulkan.physical.handle)
        change(report)
        return _describe(vulkan.physical.handle, 0, report)

    return describe


@kernel
def centre(x: Array[float], y: Row[float]):
    total = 0.0
    for i in parallel(x.size):
        total += x[i] * y[0]
    y[1] = total


@pytest.mark.parametrize(("subgroup", "widest", "shared"), [(32, 448, 32768), (64, 1024, 65536), (128, 192, 16384)])
def test_subgroups_may_be_smaller_than_stated_and_limits_no_power_of_two(vulkan, described, subgroup, widest, shared):
    def change(report):
        limits = report.basic.limits
        limits.maxComputeWorkGroupInvocations = min(widest, limits.maxComputeWorkGroupInvocations)
        limits.maxComputeSharedMemorySize = min(shared, limits.maxComputeSharedMemorySize)
        limits.maxComputeWorkGroupCount[0] = 7
        report.core11.subgroupSize, report.sizes.minSubgroupSize = subgroup, vulkan.physical.limits.min_subgroup_size

    array = np.random.default_rng(0).integers(9, size=(70, 300)).astype(np.float32)
    with closing(type(vulkan)(described(change))) as device:
        x = ft.asarray(array, device=device)
        for operation in lambda x: x.sum(), lambda x: x.max(0), lambda x: x.cumsum(1), lambda x: x @ x.T:
            assert_same(operation(x), operation(array))
        for schedule in "group", "grid":
            y = ft.run(centre, schedule=schedule, x=x, y=array[:5, :2])["y"]
            assert_same(y[:, 1], array[:5, 0] * array.sum())


def test_a_driver_that_may_lose_nan_is_refused_for_that_type(described):
    def without(name):
        return described(lambda report: setattr(report.core12, name, False)).info

    assert without("shaderSignedZeroInfNanPreserveFloat32").missing == ("shaderSignedZeroInfNanPreserveFloat32",)
    single = without("shaderSignedZeroInfNanPreserveFloat64")
    assert (single.f64, single.missing) == (False, ())


def test_no_buffer_is_larger_than_the_driver_allows(vulkan, described):
    def with_largest(size):
        return described(lambda report: setattr(report.buffers, "maxBufferSize", size))

    with closing(type(vulkan)(with_largest(2**22 - 4))) as device:
        assert device.allocate(Type.F32, 1, 2**20 - 1).allocation.block.size == 2**22 - 4
        with pytest.raises(DeviceError, match="4,194,304 bytes is larger than the 4,194,300"):
            device.allocate(Type.F32, 1, 2**20)
    assert with_largest(0).max_allocation >= vulkan.physical.max_allocation  # a driver that does not say
    if "VK_KHR_maintenance4" in vulkan.physical.extensions:
        reported = []
        described(lambda report: reported.append(report.buffers.maxBufferSize))
        assert reported[0] >= 2**30  # the least that Vulkan allows


@pytest.mark.parametrize("placement", Placement)
def test_no_heap_is_asked_for_more_than_its_size(vulkan, placement):
    small = tuple(replace(type, heap_bytes=2**22) for type in vulkan.physical.memory_types)
    with closing(type(vulkan)(replace(vulkan.physical, memory_types=small))) as device:
        assert device.allocate(Type.F32, 1, 2**19, placement).size == 2**19
        with pytest.raises(DeviceError, match="out of memory"):
            device.allocate(Type.F32, 1, 2**21, placement)


def test_memory_that_outlives_a_closed_device_is_freed_in_the_end(vulkan):
    device = type(vulkan)(vulkan.physical)
    pool, tensor = device.pool, ft.ones(10, "float32", device).evaluate()
    device.close()
    assert pool.statistics().reserved_bytes
    del device, tensor
    gc.collect()
    assert not pool.statistics().reserved_bytes
