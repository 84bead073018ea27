"""Matrix products, with a tile that suits the shapes and the device."""

import math

import numpy as np

from filbert.core.errors import TensorError
from filbert.kernel.device import MAX_ELEMENTS, DeviceInfo
from filbert.kernel.ir import PACK_BYTES, Type
from filbert.kernel.lanes import lanes_program
from filbert.shaders.matmul import Factor, Tile, multiply
from filbert.tensor.array import Tensor, TensorLike
from filbert.tensor.creation import asarray, common_device, zeros
from filbert.tensor.elementwise import cast
from filbert.tensor.planning import Lanes
from filbert.tensor.shapes import common_shape, widened
from filbert.tensor.views import broadcast_to

# A product with a side this short wastes most of any tile, so it is a fused sum instead.
THIN = 4
# A workgroup sums between these depths, where a product is cut to give the device more of them.
MIN_SPAN, MAX_SPAN = 256, 2**14
DISPATCH_PRODUCTS = 2**32  # for each compute unit, which keeps a dispatch far from a GPU's watchdog


def matmul(left: TensorLike, right: TensorLike) -> Tensor:
    """As NumPy's: a vector counts as one row on the left or one column on the right, and other axes broadcast."""
    device = common_device([left, right])
    left, right = asarray(left, device=device), asarray(right, device=device)
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-min(right.ndim, 2)]:
        raise TensorError(f"The shapes {left.shape} and {right.shape} cannot be multiplied as matrices.")
    type, batch = widened(np.result_type(left.dtype, right.dtype)), common_shape(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *left.shape[-2:-1], *right.shape[1:][-1:])
    if not left.size or not right.size:
        return zeros(shape, type, device)
    # Unsigned integers may overflow, as NumPy's do.
    left, right = (cast(cast(x, type), type if type.is_float else type.unsigned) for x in (left, right))
    if right.ndim <= 2:
        batch, left = (), left.reshape(-1, left.shape[-1])
        right = right.reshape(len(right), -1)
    left = left[None] if left.ndim == 1 else left
    left, right = (broadcast_to(x, (*batch, *x.shape[-2:])).reshape(-1, *x.shape[-2:]) for x in (left, right))
    if min(left.shape[1], right.shape[2]) <= THIN and left.size * right.shape[2] <= MAX_ELEMENTS:
        product = (left[..., None] * right[:, None]).sum(2, left.dtype)
    else:
        product = _tiled(left, right.transpose(0, 2, 1))
    return cast(product.reshape(shape), type)


def choose_tile(info: DeviceInfo, type: Type, batch: int, rows: int, columns: int) -> Tile:
    """The largest that the matrices mostly fill, and that leaves every compute unit a workgroup."""
    width, is_cpu = Lanes.of(info)
    if is_cpu:
        return Tile(1, width, width // 2, 2 if columns > width and type.bytes == 4 else 1, 1, 16, masks=True)
    run, down = PACK_BYTES // type.bytes, width // 16
    for tile in Tile(down, 16, 2 * run, 2 * run, run, 8), Tile(down, 16, run, run, run, 16):
        height, breadth = tile.shape
        count = batch * -(-rows // height) * -(-columns // breadth)
        is_filled = 2 * rows > height and 2 * columns > breadth
        if is_filled and count >= info.compute_units and tile.shared_bytes(type) <= info.shared_bytes:
            return tile
    return Tile(down, 16, 1, 1, 1, 16)


def _tiled(left: Tensor, right: Tensor) -> Tensor:
    """Both have the shape (batch, lines, depth)."""
    device, type, (batch, rows, depth), columns = left.device, left.type, left.shape, right.shape[1]
    tile = choose_tile(device.info, type, batch, rows, columns)
    workgroups = batch * math.prod(-(-size // side) for size, side in zip((rows, columns), tile.shape, strict=True))
    wanted = max(4 * device.info.compute_units // workgroups, 1)
    span = min(-(-depth // (wanted * MIN_SPAN)) * MIN_SPAN, MAX_SPAN)
    parts = -(-depth // span)
    result = Tensor.allocate(device, type, (batch, parts, rows, columns))
    arguments, factors = {"result": result.buffer(), "depth": depth, "parts": parts, "span": span}, []
    for name, x in ("left", left), ("right", right):
        source = x.stored() if x.stored().buffer else x.copy().stored()
        step, line, level = source.strides
        along_depth = name == "left" if tile.masks else abs(level) < abs(line)
        is_packed = not along_depth and line == 1 and source.is_aligned and not (step % tile.run or level % tile.run)
        factors.append(Factor(along_depth, (level if along_depth else line) == 1, is_packed))
        arguments |= {name: source.buffer, f"{name}_start": source.start, f"{name}_lines": x.shape[1]}
        arguments |= dict(zip((f"{name}_batch", f"{name}_line", f"{name}_level"), source.strides, strict=True))
    program = lanes_program(multiply, tile.width, tile=tile, factors=tuple(factors), dtype=type.dtype)
    units = device.info.compute_units / (1 if type.bytes == 4 or device.info.fast_f64 else 16)
    most = math.ceil(units * DISPATCH_PRODUCTS / (span * math.prod(tile.shape)))
    for first in range(0, workgroups * parts, most):
        device.enqueue(program, min(most, workgroups * parts - first), arguments | {"first_workgroup": first})
    return result if parts == 1 else result.sum(1, result.dtype)
