"""What a GPU schedule makes of a program, and what it needs to know of the device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from filbert.kernel import ir

CHAINS = "chain count"  # an argument that the runtime always gives, so no parameter may have its name


@dataclass(frozen=True)
class Limits:
    max_width: int
    subgroup_size: int
    min_subgroup_size: int
    shared_bytes: int
    compute_units: int
    max_block_tiles: int = 2**20  # a software device ends long loops


@dataclass(frozen=True)
class Dispatch:
    """A program with only serial loops, for workgroups of `width`. The argument `workgroups` says how many.

    A `repeated` dispatch is part of the main loop, and runs once for each pass that the loop may make.
    """

    program: ir.Program
    width: int
    workgroups: str = CHAINS
    repeated: bool = False


class Schedule(Protocol):
    """Equal schedules give a program the same code."""

    @classmethod
    def fit(cls, program: ir.Program, arguments: Mapping[str, Any], limits: Limits) -> tuple[Self, dict[str, int]]:
        """The schedule for these arguments, and the further arguments that it takes."""

    @staticmethod
    def threads(chains: int, limits: Limits) -> int:
        """The most that serve one chain."""

    def apply(self, program: ir.Program) -> list[Dispatch]: ...


def power_of_two(number: int) -> int:
    """The least that is no smaller."""
    return 1 << max(number - 1, 0).bit_length()
