"""Placing the fewest barriers that order a workgroup's accesses to memory."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from filbert.kernel import ir


@dataclass(frozen=True)
class Access:
    """Accesses with an equal `owner` reach each element from the same thread. None is any thread."""

    array: ir.Array
    writes: bool
    owner: Hashable | None

    def conflicts_with(self, other: "Access") -> bool:
        same_thread = self.owner is not None and self.owner == other.owner
        return self.array is other.array and (self.writes or other.writes) and not same_thread


type Accesses = frozenset[Access]


def insert_barriers(block: ir.Block, regions: Mapping[ir.Statement, Accesses]) -> ir.Block:
    """`regions` gives the accesses of each statement in which threads diverge. No barrier goes inside one."""
    return _Placer(regions, ir.written_arrays(block)).block(block, frozenset())[0]


class _Placer:
    def __init__(self, regions: Mapping[ir.Statement, Accesses], written: set[ir.Array]) -> None:
        self.regions = regions
        self.written = written

    def block(self, block: ir.Block, pending: Accesses) -> tuple[ir.Block, Accesses]:
        """The block with its barriers, and the accesses that no barrier has ordered by its end."""
        result: ir.Block = []
        for statement in block:
            if statement in self.regions:
                pending = self.order(self.regions[statement], pending, result)
            elif isinstance(statement, ir.Load):
                pending = self.order(frozenset({Access(statement.view.array, False, None)}), pending, result)
            elif isinstance(statement, ir.If):
                then, after_then = self.block(statement.then, pending)
                otherwise, after_otherwise = self.block(statement.otherwise, pending)
                statement, pending = (replace(statement, then=then, otherwise=otherwise), after_then | after_otherwise)
            elif isinstance(statement, ir.Loop | ir.While):
                statement, pending = self.loop(statement, pending)
            result.append(statement)
        return result, pending

    def order(self, accesses: Accesses, pending: Accesses, result: ir.Block) -> Accesses:
        accesses = frozenset(access for access in accesses if access.array in self.written)
        spaces = {new.array.space for new in accesses for old in pending if new.conflicts_with(old)}
        if spaces:
            buffers = spaces != {ir.Space.WORKGROUP}
            result.append(ir.Barrier(buffers))
            pending = frozenset(old for old in pending if not buffers and old.array.space is not ir.Space.WORKGROUP)
        return pending | accesses

    def loop(self, loop: ir.Loop | ir.While, pending: Accesses) -> tuple[ir.Statement, Accesses]:
        # An iteration follows either the code before the loop or another iteration.
        while True:
            header, after_header = self.block(loop.header if isinstance(loop, ir.While) else [], pending)
            body, after_body = self.block(loop.body, after_header)
            if after_body <= pending:
                break
            pending |= after_body
        if isinstance(loop, ir.While):
            return replace(loop, header=header, body=body), after_header
        return replace(loop, body=body), pending
