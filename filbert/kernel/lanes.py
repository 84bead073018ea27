"""Kernels that name their lanes, for the tensor primitives.

Such a kernel is the work of one lane of a workgroup, and has no parallel loops. On a GPU a lane is a thread. On the
CPU a workgroup is one SIMD vector, whose lanes run in step. Every loop must be short, because nothing detects one
that a software Vulkan driver ended.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.ir import Op, Type
from filbert.kernel.language import select
from filbert.kernel.program import build_program
from filbert.kernel.values import Array, Scalar, apply, as_index, as_value

CACHED_PROGRAMS = 1024


@functools.lru_cache(CACHED_PROGRAMS)
def lanes_program(function: Callable[..., None], width: int, real: Type = Type.F32, /, **known: Hashable) -> ir.Program:
    """Like `build_program`, for workgroups of `width` lanes, which is also known. `Device.enqueue` runs the result."""
    return replace(build_program(function, real, width=width, **known), width=width)


def workgroup_index() -> Any:
    return Scalar(current().apply(Op.WORKGROUP, type=Type.I32))


def lane_index() -> Any:
    return Scalar(current().apply(Op.LANE, type=Type.I32))


def argument(name: str, type: Type = Type.I32) -> Any:
    """A number from the host, for a kernel whose parameters cannot list them all."""
    return Scalar(current().argument(name, type))


def array_argument(name: str, type: Type) -> Array[Any]:
    return Array(current().array(name, type, ir.Space.COMMON))


def shared(size: int, type: Type) -> Array[Any]:
    """An array of undefined content for the workgroup."""
    builder = current()
    return Array(builder.whole(ir.Array("shared", type, ir.Space.WORKGROUP, builder.constant(size))))


def barrier() -> None:
    """Wait for the workgroup, and see its writes to shared arrays. All lanes must reach it together."""
    current().emit(ir.Barrier(buffers=False))


def atomic_add(array: Array[int], index: int, term: int) -> None:
    """Add to an integer in a shared array. On the CPU, the workgroup must have one lane."""
    current().emit(ir.Store(array.view, as_index(index), as_value(term, array.view.array.type), adds=True))


def bit_count(word: int) -> Any:
    return apply(Op.BIT_COUNT, word)


def run_at(array: Array[Any], start: int, count: int) -> Array[Any]:
    """`count` elements from a multiple of `count`. A GPU moves them at once if they fill whole packs."""
    part = array.part(start, count)
    return part if count * array.view.array.type.bytes % ir.PACK_BYTES else part.packed()


def load_run(array: Array[Any], start: int, count: int) -> list[Any]:
    run = run_at(array, start, count)
    return [run[place] for place in range(count)]


def store_run(array: Array[Any], start: int, items: Sequence[Any]) -> None:
    run = run_at(array, start, len(items))
    for place, item in enumerate(items):
        run[place] = item


def load_where(is_inside: bool, load: Callable[[Any], list[Any]], index: int, masks: bool) -> list[Any]:
    """`load(index)` in the lanes that are inside, and harmless values in the others.

    With `masks` the others load nothing, which keeps the CPU's loads consecutive. Otherwise they load at 0, and
    with no branch a GPU starts all of a lane's loads before it waits for the first.
    """
    if not masks:
        return load(select(is_inside, index, 0))
    builder = current()
    with builder.inside([]) as block:
        values = [as_value(item) for item in load(index)]
    variables = [builder.declare(builder.constant(0, value.type)) for value in values]
    builder.emit(ir.If(as_value(is_inside), [*block, *map(ir.Write, variables, values)]))
    return [Scalar(builder.read(variable)) for variable in variables]
