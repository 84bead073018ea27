"""Compiling a program under a schedule, and running its dispatches."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from filbert.core.errors import DeviceError, LoopLimitError
from filbert.gpu.commands import Commands, Queue
from filbert.gpu.physical import PhysicalDevice
from filbert.gpu.pipelines import Pipelines
from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.builder import Builder
from filbert.kernel.device import Buffer, DeviceInfo
from filbert.kernel.emit.spirv import emit_spirv
from filbert.kernel.ir import Op, Type
from filbert.kernel.passes import loop_guard
from filbert.kernel.passes.dead_code import remove_dead_code
from filbert.kernel.schedules.dispatch import Dispatch, Schedule


@dataclass(frozen=True)
class Shaders:
    """The dispatches of a program share one argument block."""

    dispatches: list[Dispatch]
    layout: Layout
    spirv: list[bytes]

    @classmethod
    def of(cls, program: ir.Program, schedule: Schedule, physical: PhysicalDevice) -> Shaders:
        _require_types(program, physical.info)
        dispatches = [replace(item, program=_within_count(item)) for item in schedule.apply(program)]
        if physical.info.kind == "software":
            dispatches = [
                replace(item, program=loop_guard.guard_loops(item.program, item.width, number))
                for number, item in enumerate(dispatches)
            ]
        layout = Layout([item.program for item in dispatches])
        return cls(dispatches, layout, [emit_spirv(item.program, layout, item.width) for item in dispatches])


def lanes_shader(program: ir.Program, physical: PhysicalDevice) -> tuple[Layout, bytes]:
    """The code for a program that names its lanes."""
    _require_types(program, physical.info)
    program = _within_count(Dispatch(replace(program, body=remove_dead_code(program.body)), program.width))
    layout = Layout([program])
    return layout, emit_spirv(program, layout, program.width)


def _require_types(program: ir.Program, info: DeviceInfo) -> None:
    items = (item for statement in ir.walk(program.body) for item in (statement, *ir.operands(statement)))
    if not info.f64 and any(isinstance(item, ir.Value) and item.type is Type.F64 for item in items):
        raise DeviceError(f'{info.name} has no f64. Use device="cpu", or else precision="f32" or dtype="float32".')


def _within_count(dispatch: Dispatch) -> ir.Program:
    """Workgroups fill a rectangle, whose last row may have more than are needed."""
    builder = Builder()
    count = builder.argument(dispatch.workgroups, Type.I32)
    builder.emit(ir.If(builder.apply(Op.LT, builder.apply(Op.WORKGROUP, type=Type.I32), count), dispatch.program.body))
    return replace(dispatch.program, body=builder.block)


def rectangle(count: int, longest_side: int) -> tuple[int, int]:
    rows = max(-(-count // longest_side), 1)
    return -(-count // rows), rows


@dataclass(frozen=True)
class Step:
    """A dispatch, ready to record."""

    pipeline: Any
    workgroups: tuple[int, int]
    repeated: bool
    guard_slots: Buffer | None


class VulkanLaunch:
    """Commands are recorded once for each number of passes."""

    def __init__(
        self,
        queue: Queue,
        pipelines: Pipelines,
        steps: Sequence[Step],
        constants: bytes,
        buffers: Sequence[Buffer],
    ) -> None:
        self._queue, self._pipelines, self._steps, self._constants = queue, pipelines, steps, constants
        self._buffers = buffers  # keeps the addresses in the arguments alive
        self._recorded: dict[int, Commands] = {}
        self._guards = [(step.guard_slots.array, step.repeated) for step in steps if step.guard_slots]
        self.is_staged = any(step.repeated for step in steps)

    def run(self, passes: int = 1, operations: float | None = None) -> None:
        passes = passes if self.is_staged else 1
        commands = self._recorded.get(passes) or self._recorded.setdefault(passes, self._record(passes))
        for slots, _ in self._guards:
            slots.fill(0)
        commands.run()
        for slots, repeated in self._guards:
            if (slots != loop_guard.EXPECTED * (passes if repeated else 1)).any():
                raise LoopLimitError(
                    "This software Vulkan device ends loops after about "
                    '65,535 iterations, and this work needs more. Use device="cpu", or a real GPU.'
                )

    def _record(self, passes: int) -> Commands:
        with self._queue.record() as commands:
            commands.push(self._pipelines.layout, self._constants)
            for repeated, group in itertools.groupby(self._steps, lambda step: step.repeated):
                for step in list(group) * (passes if repeated else 1):
                    commands.dispatch(step.pipeline, *step.workgroups)
        return commands
