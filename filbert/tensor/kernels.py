"""Running one's own kernel on tensors."""

import functools
import inspect
import typing
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from filbert.core.errors import KernelError, TensorError
from filbert.cpu.device import THREADS
from filbert.kernel import ir
from filbert.kernel.device import Device
from filbert.kernel.ir import Type
from filbert.kernel.passes.bounds import Checked, check_bounds
from filbert.kernel.program import build_program
from filbert.kernel.schedules.grid import SINGLE_PASS
from filbert.kernel.schedules.group import GROUP_WIDTH
from filbert.kernel.values import Array, Row
from filbert.tensor.array import Tensor
from filbert.tensor.creation import asarray, common_device
from filbert.tensor.shapes import as_whole

CACHED = 256
# From this many chains, a workgroup for each keeps a GPU busy.
MANY_CHAINS = 32
FAULTS = "faults of run"  # an argument, whose name no parameter can have


@functools.lru_cache(CACHED)
def _annotations(function: Callable[..., None]) -> dict[str, Any]:
    if not hasattr(function, "__wrapped__"):
        raise KernelError("`run` needs a function that is marked with `@kernel`.")
    hints = typing.get_type_hints(function)
    return {
        name: typing.get_origin(hints.get(name)) or hints.get(name) for name in inspect.signature(function).parameters
    }


@functools.lru_cache(CACHED, typed=True)
def _program(function: Callable[..., None], real: Type, /, **known: Hashable) -> tuple[ir.Program, set[str]]:
    """With the names of the arrays that it writes."""
    program = build_program(function, real, **known)
    return program, {array.name for array in ir.written_arrays(program.body)}


@functools.lru_cache(CACHED)
def _checked(program: ir.Program) -> Checked:
    return check_bounds(program, FAULTS, divisions=True)


def run(
    function: Callable[..., None],
    /,
    *,
    schedule: str | None = None,
    group_width: int | None = None,
    cpu_threads: int | None = None,
    checked: bool = True,
    **arguments: Any,
) -> dict[str, Tensor]:
    """Run a kernel where its tensors are, once for each row of its `Row` arguments.

    The arguments stay as they are. The result has, by name, a new tensor for each array that the kernel writes.
    An index out of range raises `KernelError`. Without `checked`, it reads or damages other memory.
    """
    kinds, device = _annotations(function), common_device(list(arguments.values()))
    if set(arguments) != set(kinds):
        raise KernelError(f"The kernel `{function.__name__}` takes {', '.join(kinds)}, not {', '.join(arguments)}.")
    asked = {GROUP_WIDTH: group_width, THREADS: cpu_threads}
    limits = {name: as_whole(name, number, 1) for name, number in asked.items() if number is not None}
    tensors = {name: asarray(arguments[name], device=device) for name in kinds if kinds[name] in (Array, Row)}
    known = {name: arguments[name] for name in kinds if kinds[name] not in (Array, Row, int, float)}
    for name in (name for name, value in known.items() if not isinstance(value, Hashable)):
        raise KernelError(f"The parameter `{name}` needs the annotation `Array` or `Row`, or a value that is hashable.")
    types = {name: tensor.type.stored for name, tensor in tensors.items()}
    floats = {type for type in types.values() if type.is_float}
    is_double = Type.F64 in floats or (not floats and device.info.f64)
    program, written = _program(function, Type.F64 if is_double else Type.F32, **known, **types)
    results = {name: tensor.copy() for name, tensor in tensors.items() if name in written}
    buffers = {name: tensor.buffer() for name, tensor in (tensors | results).items()}
    rows = {name: tensor for name, tensor in tensors.items() if kinds[name] is Row}
    chains = _chains(rows)
    if chains:
        buffers |= {name: replace(buffers[name], rows=chains, length=x.size // chains) for name, x in rows.items()}
        _launch(device, program, chains, arguments | buffers | limits, _schedule(device, chains, schedule), checked)
    # The kernel saw a bool as an integer, and may have left any number there. A copy has only 0 and 1.
    return {name: x.copy() if x.type is Type.BOOL else x for name, x in results.items()}


def _launch(
    device: Device, program: ir.Program, chains: int, arguments: dict[str, Any], schedule: str, checked: bool
) -> None:
    arguments = arguments | {SINGLE_PASS: True}
    if not checked:
        device.prepare(program, chains, arguments, schedule).run()
        return
    (buffer,) = device.put([np.zeros((chains, 3), np.int32)])
    device.prepare(_checked(program).program, chains, arguments | {FAULTS: buffer}, schedule).run()
    _checked(program).require_no_fault(device.read([buffer])[0])


def _chains(rows: dict[str, Tensor]) -> int:
    counts = {tensor.shape[:1] for tensor in rows.values()} or {(1,)}
    if len(counts) > 1 or () in counts:
        shapes = ", ".join(f"`{name}` has {tensor.shape}" for name, tensor in rows.items())
        raise TensorError(f"The `Row` arguments need a first axis of one length, but {shapes}.")
    return counts.pop()[0]


def _schedule(device: Device, chains: int, asked: str | None) -> str:
    if asked is None:
        return "grid" if "grid" in device.schedules and chains < MANY_CHAINS else device.schedules[0]
    if asked not in device.schedules:
        raise TensorError(f"The schedules of {device.info.id} are {', '.join(device.schedules)}, not {asked!r:.60}.")
    return asked
