"""The radix sort of keys, or of keys with values, along the last axis."""

import math
from dataclasses import dataclass
from typing import Any, overload

from numpy.typing import DTypeLike

from filbert.core.errors import DeviceError, TensorError
from filbert.kernel.device import Buffer, Device
from filbert.kernel.ir import Type
from filbert.kernel.lanes import lanes_program
from filbert.shaders import radix
from filbert.shaders.radix import DIGIT_BITS, DIGITS, Radix
from filbert.tensor.array import Tensor, TensorLike
from filbert.tensor.creation import DeviceLike, asarray, common_device, get_device
from filbert.tensor.fusion import dense
from filbert.tensor.planning import Lanes
from filbert.tensor.reductions import SCAN_SPAN, scanned
from filbert.tensor.shapes import ShapeLike, as_lengths, as_type, as_whole, checked_size, power_of_four

GPU_ITEMS, CPU_ITEMS = 16, 2**15
SHORT_ROW = 128  # up to which comparing every pair is quicker

type Count = int | Tensor | None


@dataclass(frozen=True)
class SortNeeds:
    """What a sort takes beyond its input, when that is stored in C order. `missing` is what the device lacks."""

    result_bytes: int
    scratch_bytes: int
    workgroup_width: int
    shared_bytes: int
    missing: tuple[str, ...]


def _radix(device: Device, capacity: int, keys: Type, values: Type | None, is_indirect: bool = False) -> Radix:
    keys, values = keys.stored, values and values.unsigned
    if device.info.kind == "cpu":
        return Radix(keys, values, 1, CPU_ITEMS, is_indirect)
    return Radix(keys, values, radix.WIDTH, min(power_of_four(-(-capacity // radix.WIDTH)), GPU_ITEMS), is_indirect)


def sort_needs(
    shape: ShapeLike, keys: DTypeLike, values: DTypeLike | None = None, device: DeviceLike = None
) -> SortNeeds:
    """For keys of this shape and dtype, with any values. It allocates nothing."""
    target, lengths = get_device(device), as_lengths(shape) or (1,)
    types = [as_type(dtype).stored for dtype in (keys, values) if dtype is not None]
    plan, info = _radix(target, lengths[-1], types[0], None), target.info
    result = checked_size(lengths) * sum(type.bytes for type in types)
    counts = 4 * DIGITS * math.prod(lengths[:-1]) * -(-lengths[-1] // plan.tile)
    shared = radix.SHARED_BYTES * (plan.width > 1)
    needs = {
        f"workgroups of {plan.width} threads": info.max_threads >= plan.width,
        f"{shared:,} bytes of shared memory": info.shared_bytes >= shared,
    }
    missing = (*info.missing, *(name for name, present in needs.items() if not present))
    return SortNeeds(result, result + 2 * counts + 4 * counts // SCAN_SPAN, plan.width, shared, missing)


@overload
def radix_sort(keys: TensorLike, *, bits: int | None = None, count: Count = None) -> Tensor: ...
@overload
def radix_sort(
    keys: TensorLike, values: TensorLike, *, bits: int | None = None, count: Count = None
) -> tuple[Tensor, Tensor]: ...
def radix_sort(
    keys: TensorLike, values: TensorLike | None = None, *, bits: int | None = None, count: Count = None
) -> Tensor | tuple[Tensor, ...]:
    """Sort stably, with NaN last, by the lowest `bits` of an integer or the highest of a float.

    Only the first `count` of each row are sorted, and the rest stay. A tensor as `count` is read on the device,
    and is clamped to the row.
    """
    device = common_device([keys, values, count])
    columns = [asarray(item, device=device) for item in (keys, values) if item is not None]
    shape, type = columns[0].shape, columns[0].type
    if not shape or columns[-1].shape != shape:
        raise TensorError(
            f"Keys need an axis, and values the same shape: {' and '.join(str(x.shape) for x in columns)}."
        )
    word = 8 * type.stored.bytes
    bits = as_whole("bits", word if bits is None else bits, 1, word)
    if isinstance(count, Tensor) and (count.size != 1 or count.dtype.kind not in "iu"):
        raise TensorError(f"`count` must hold one integer, but it is a {count}.")
    length = (
        count if isinstance(count, Tensor) else as_whole("count", shape[-1] if count is None else count, 0, shape[-1])
    )
    if missing := sort_needs(shape, type, device=device).missing:
        raise DeviceError(f"{device.info.name} lacks what the sort needs: {', '.join(missing)}.")
    if columns[0].size:
        low = word - bits if type.is_float else 0
        buffers = _Sort(columns, length).run(range(low, low + bits, DIGIT_BITS))
        columns = [dense(device, x.type, shape, item) for x, item in zip(columns, buffers, strict=True)]
    return columns[0] if values is None else tuple(columns)


class _Sort:
    def __init__(self, columns: list[Tensor], length: int | Tensor) -> None:
        keys, values = columns[0], columns[1].type if len(columns) > 1 else None
        self.device, self.columns, self.length = keys.device, columns, length
        self.capacity, self.rows = keys.shape[-1], keys.size // keys.shape[-1]
        self.plan = _radix(self.device, self.capacity, keys.type, values, isinstance(length, Tensor))

    def run(self, shifts: range) -> list[Buffer]:
        sources = [column.buffer() for column in self.columns]
        if self.capacity <= SHORT_ROW and not self.plan.is_indirect:
            return self.by_pairs(sources, shifts)
        is_whole = not self.plan.is_indirect and self.length == self.capacity
        results = self.rooms(sources) if is_whole else [column.copy().buffer() for column in self.columns]
        if self.plan.is_indirect or self.length:
            turns, (arguments, command) = (results, self.rooms(sources) if len(shifts) > 1 else []), self.extent()
            for number, shift in enumerate(shifts):
                targets, mask = turns[(len(shifts) - 1 - number) % 2], (1 << min(shifts.stop - shift, DIGIT_BITS)) - 1
                self.by_digit(arguments | _named(sources, targets) | {"shift": shift, "mask": mask}, command)
                sources = targets
        return results

    def rooms(self, like: list[Buffer]) -> list[Buffer]:
        return [self.device.allocate(buffer.type, 1, buffer.size) for buffer in like]

    def extent(self) -> tuple[dict[str, Any], Buffer | None]:
        """The arguments that say how much there is to sort, and the command for an indirect dispatch."""
        arguments: dict[str, Any] = {"rows": self.rows, "capacity": self.capacity, "length": self.length}
        if not isinstance(self.length, Tensor):
            return arguments, None
        command, count = self.device.allocate(Type.I32, 1, 4), self.length.buffer()
        given = {"tile": self.plan.tile, "count": count, "command": command}
        self.device.enqueue(lanes_program(radix.plan_dispatch, 1, count=count.type), 1, arguments | given)
        return arguments | {"length": command.part(3, 1)}, command.part(0, 3)

    def by_digit(self, arguments: dict[str, Any], command: Buffer | None) -> None:
        device, plan, room = self.device, self.plan, -(-self.capacity // self.plan.tile)
        workgroups = self.rows * (room if command else -(-arguments["length"] // plan.tile))
        counts = device.allocate(Type.I32, 1, checked_size((self.rows, room, DIGITS)))
        count = lanes_program(radix.count_digits, plan.width, radix=plan)
        device.enqueue(count, workgroups, arguments | {"counts": counts}, command)
        if room > 1:
            counts = scanned(counts, room, DIGITS)
        scatter = lanes_program(radix.scatter if plan.width > 1 else radix.scatter_alone, plan.width, radix=plan)
        device.enqueue(scatter, workgroups, arguments | {"counts": counts}, command)

    def by_pairs(self, sources: list[Buffer], shifts: range) -> list[Buffer]:
        results, size, width = self.rooms(sources), sources[0].size, Lanes.of(self.device.info).width
        plan = Radix(self.plan.keys, self.plan.values, width, 1, False)
        arguments = {"size": size, "capacity": self.capacity, "length": self.length, **_named(sources, results)}
        arguments |= {"low_bit": shifts.start, "spare_bits": 8 * plan.keys.bytes - shifts.stop}
        self.device.enqueue(lanes_program(radix.sort_short_rows, width, radix=plan), -(-size // width), arguments)
        return results


def _named(sources: list[Buffer], targets: list[Buffer]) -> dict[str, Any]:
    return {"keys": sources[0], "values": sources[-1], "sorted_keys": targets[0], "sorted_values": targets[-1]}
