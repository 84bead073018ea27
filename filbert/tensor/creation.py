"""Making tensors, and moving them between devices."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from filbert.core.errors import DeviceError, TensorError
from filbert.cpu.device import CpuDevice, cpu_device
from filbert.gpu.registry import open_vulkan
from filbert.kernel.device import Buffer, Device
from filbert.kernel.ir import Type
from filbert.tensor.array import Pending, Stored, Tensor, TensorLike
from filbert.tensor.shapes import ShapeLike, as_lengths, as_type, dense_strides, refusing, stretched_strides, widened

type DeviceLike = Device | str | None


def get_device(device: DeviceLike = None) -> Device:
    """`cpu`, which is the default, `vulkan` or `vulkan:N`."""
    if isinstance(device, Device):
        return device
    if device in (None, "cpu"):
        return cpu_device()
    if isinstance(device, str) and re.fullmatch(r"vulkan(:[0-9]+)?", device):
        return open_vulkan(device)
    raise DeviceError(f"A tensor's device is `cpu`, `vulkan` or `vulkan:N`, not {device!r:.60}.")


def common_device(items: Sequence[Any]) -> Device:
    """That of the tensors among the items, which is where arrays and numbers join them."""
    devices = {item.device: None for item in items if isinstance(item, Tensor)}
    if len(devices) > 1:
        names = [device.info.id + " (closed)" * getattr(device, "closed", False) for device in devices]
        raise TensorError(f"The tensors are on different devices: {' and '.join(names)}. Move one with `asarray`.")
    return next(iter(devices), None) or cpu_device()


def asarray(x: TensorLike, dtype: DTypeLike | None = None, device: DeviceLike = None, copy: bool = True) -> Tensor:
    """An array's values are copied. Without `copy` the CPU may share its memory, which then must not change."""
    if isinstance(x, Tensor):
        if device is None or get_device(device) is x.device:
            return x if dtype is None else x.astype(dtype)
        x, copy = np.asarray(x), False
    with refusing("make a tensor"):
        array = np.asarray(x, None if dtype is None else as_type(dtype).dtype)
    type, target = widened(array.dtype), get_device(device)
    is_shareable = array.dtype == type.dtype and array.flags.c_contiguous and array.flags.aligned
    if not copy and isinstance(target, CpuDevice) and is_shareable and type is not Type.BOOL:
        return from_buffer(target.wrap(array), array.shape)
    result = Tensor.allocate(target, type, array.shape)
    target.upload([(result.buffer(), array)])
    return result


def from_buffer(buffer: Buffer, shape: ShapeLike) -> Tensor:
    """A tensor in the memory of a kernel's buffer, which must not change while the tensor is in use."""
    strides = (1, buffer.rows) if buffer.interleaved else (buffer.length, 1)
    source = Stored(replace(buffer.part(0, buffer.size), interleaved=False), 0, strides)
    return Tensor(buffer.device, buffer.type, (buffer.rows, buffer.length), source).reshape(shape)


def full(shape: ShapeLike, fill_value: float, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Tensor:
    with refusing(f"fill a tensor with {fill_value!r:.60}"):
        type = widened(np.asarray(fill_value).dtype) if dtype is None else as_type(dtype)
        value: Any = np.asarray(fill_value, type.dtype).reshape(())[()]
    return Tensor(get_device(device), type, as_lengths(shape), Pending("cast", (value,)))


def zeros(shape: ShapeLike, dtype: DTypeLike = float, device: DeviceLike = None) -> Tensor:
    return full(shape, 0, as_type(dtype), device)


def ones(shape: ShapeLike, dtype: DTypeLike = float, device: DeviceLike = None) -> Tensor:
    return full(shape, 1, as_type(dtype), device)


def empty(shape: ShapeLike, dtype: DTypeLike = float, device: DeviceLike = None) -> Tensor:
    """Undefined values, which cost nothing to make. It suits an array that `run` fills in."""
    return Tensor(get_device(device), as_type(dtype), as_lengths(shape), Pending("undefined", ()))


def as_floats(x: TensorLike) -> Tensor:
    x = asarray(x)
    return x if x.type.is_float else x.astype(float)


def positions(shape: ShapeLike, device: DeviceLike = None, axes: int | None = None) -> Tensor:
    """Each element's number in C order, within the last `axes` or all of them. It takes no memory."""
    lengths = as_lengths(shape)
    counted = lengths[-axes:] if axes else lengths
    strides = stretched_strides(counted, dense_strides(counted), lengths)
    return Tensor(get_device(device), Type.I32, lengths, Stored(None, 0, strides))


def arange(stop: int, *, dtype: DTypeLike = int, device: DeviceLike = None) -> Tensor:
    return positions(max(as_lengths([stop])[0], 0), device).astype(dtype)
