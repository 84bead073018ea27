"""The lane schedule: one GPU thread for each chain, which runs every loop itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from filbert.kernel import ir
from filbert.kernel.analysis import profile
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Op, Type
from filbert.kernel.schedules.dispatch import CHAINS, Dispatch, Limits
from filbert.kernel.schedules.serial import serialise

WIDTH = 64
WORKGROUPS = "lane_workgroups"


@dataclass(frozen=True)
class Lane:
    @classmethod
    def fit(cls, program: ir.Program, arguments: Mapping[str, Any], limits: Limits) -> tuple[Self, dict[str, int]]:
        return cls(), {WORKGROUPS: -(-arguments[CHAINS] // WIDTH)}

    @staticmethod
    def threads(chains: int, limits: Limits) -> int:
        return 1

    def apply(self, program: ir.Program) -> list[Dispatch]:
        builder = Builder()
        first = builder.apply(Op.MUL, builder.apply(Op.WORKGROUP, type=Type.I32), builder.constant(WIDTH))
        chain = builder.apply(Op.ADD, first, builder.apply(Op.LANE, type=Type.I32))
        with builder.when(builder.apply(Op.LT, chain, builder.argument(CHAINS, Type.I32))):
            builder.block += [ir.Serve(chain, interleaved=True), *serialise(profile(program).body)]
        return [Dispatch(replace(program, body=builder.block), WIDTH, WORKGROUPS)]
