"""The block of memory that carries a program's arguments. Emitters and runtimes both follow this layout."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.builder import INTEGER_FOLDS
from filbert.kernel.ir import Space, Type

FORMATS = {Type.I32: "i", Type.U32: "I", Type.I64: "q", Type.U64: "Q", Type.F32: "f", Type.F64: "d"}
# Every Vulkan device takes a block of this size as push constants. Of a larger one it takes the address.
PUSH_BYTES = 128


@dataclass(frozen=True)
class Address:
    """Where an array's first row starts."""

    array: ir.Array


@dataclass(frozen=True)
class Stride:
    """The number of elements from one row of an array to the next."""

    array: ir.Array


@dataclass(frozen=True)
class Step:
    """The number of elements from one element of a row to the next."""

    array: ir.Array


type Field = Address | Stride | Step | ir.Argument


def field_type(field: Field) -> Type:
    return field.type if isinstance(field, ir.Argument) else Type.I64 if isinstance(field, Address) else Type.I32


class Layout:
    """The byte offset of every argument that some programs use."""

    def __init__(self, programs: Sequence[ir.Program]) -> None:
        body = [statement for program in programs for statement in program.body]
        self.arrays = [array for array in ir.arrays(body) if array.space is not Space.WORKGROUP]
        self.interleaves = any(isinstance(statement, ir.Serve) and statement.interleaved for statement in ir.walk(body))
        used = (value for statement in ir.walk(body) for value in ir.operands(statement))
        fields: list[Field] = [*map(Address, self.arrays)]
        kinds = (Stride, Step) if self.interleaves else (Stride,)
        fields += [kind(array) for array in self.arrays if array.space is not Space.COMMON for kind in kinds]
        fields += dict.fromkeys(value for value in used if isinstance(value, ir.Argument))
        self.offsets: dict[Field, int] = {}
        self.size = 0
        # Wider fields come first, so that all are aligned with no padding.
        for field in sorted(fields, key=lambda field: -field_type(field).bytes):
            self.offsets[field] = self.size
            self.size += field_type(field).bytes
        self._struct = struct.Struct("=" + "".join(FORMATS[field_type(field)] for field in self.offsets))

    def pack(self, arguments: Mapping[str, Any], buffers: Mapping[ir.Array, Any]) -> bytes:
        """The block, given the host's arguments and a buffer for each array."""
        values = list(self._values(arguments, buffers))
        try:
            return self._struct.pack(*values)
        except (struct.error, OverflowError) as error:
            raise KernelError(f"A kernel's argument does not fit its type: {error}.") from None

    def pack_by_name(self, arguments: Mapping[str, Any]) -> bytes:
        """Like `pack`, but quick and unchecked. The program takes only numbers, and arrays whose size it ignores."""
        return self._struct.pack(*self._by_name(arguments))

    @functools.cached_property
    def _by_name(self) -> Callable[[Mapping[str, Any]], Any]:
        return operator.itemgetter(
            *(item.name if isinstance(item, ir.Argument) else item.array.name for item in self.offsets)
        )

    def _values(self, arguments: Mapping[str, Any], buffers: Mapping[ir.Array, Any]) -> Iterator[Any]:
        lengths = {array.length: row_length(array, buffer) for array, buffer in buffers.items() if is_given(array)}
        for field in self.offsets:
            match field:
                case Address(array):
                    yield buffers[array].address
                case Stride(array):
                    yield 1 if buffers[array].interleaved else buffers[array].length
                case Step(array):
                    yield buffers[array].rows if buffers[array].interleaved else 1
                case _:
                    yield lengths[field] if field in lengths else look_up(arguments, field.name)


def is_given(array: ir.Array) -> bool:
    """Whether the caller supplies an array."""
    return array.space in (Space.COMMON, Space.CHAIN)


def row_length(array: ir.Array, buffer: Any) -> int:
    return int(buffer.size if array.space is Space.COMMON else buffer.length)


def look_up(arguments: Mapping[str, Any], name: str) -> Any:
    """The argument with a dotted name, whose parts are keys or attributes."""
    if name in arguments:
        return arguments[name]
    item: Any = arguments
    try:
        for part in name.split("."):
            item = item[part] if isinstance(item, Mapping) else getattr(item, part)
    except (KeyError, AttributeError):
        raise KernelError(f"The kernel's argument `{name}` was not given.") from None
    return item


def evaluate(value: ir.Value, arguments: Mapping[str, Any]) -> int | None:
    """An integer that depends on arguments alone, or None if it depends on more."""
    match value:
        case ir.Constant():
            return int(value.value)
        case ir.Argument():
            return int(look_up(arguments, value.name))
        case ir.Instruction() if value.op in INTEGER_FOLDS:
            operands = [evaluate(operand, arguments) for operand in value.operands]
            return None if None in operands else int(INTEGER_FOLDS[value.op](*operands))
    return None
