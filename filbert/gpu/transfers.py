"""Moving many arrays between the host and device memory through one staging buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from filbert.core.threads import copy_into
from filbert.gpu.commands import Queue
from filbert.gpu.memory import MemoryPool
from filbert.kernel.device import Buffer, Placement

# Transfers up to this size take one submission. Larger ones take several, so that they need no more host memory.
STAGING_BYTES = 2**26
ALIGNMENT = 16


@dataclass(frozen=True)
class _Piece:
    buffer: Buffer
    elements: NDArray[Any]  # on the host
    address: int
    staging_start: int
    size: int


def transfer(queue: Queue, pool: MemoryPool, pairs: Sequence[tuple[Buffer, NDArray[Any]]], upload: bool) -> None:
    """Copy each flat array to its buffer, or fill it from there."""
    for pieces in _batches(pairs):
        size = pieces[-1].staging_start + pieces[-1].size
        staging = pool.allocate(size, Placement.HOST)
        memory = staging.view(size)
        staged = [memory[piece.staging_start :][: piece.size].view(piece.buffer.type.dtype) for piece in pieces]
        with queue.record() as commands:
            for piece in pieces:
                ends = (
                    staging.place(staging.address + piece.staging_start),
                    piece.buffer.allocation.place(piece.address),
                )
                commands.copy(ends[not upload], ends[upload], piece.size)
        if upload:
            for piece, view in zip(pieces, staged, strict=True):
                copy_into(view, piece.elements)
        commands.run()
        if not upload:
            for piece, view in zip(pieces, staged, strict=True):
                copy_into(piece.elements, view)


def _batches(pairs: Sequence[tuple[Buffer, NDArray[Any]]]) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    used = 0
    for buffer, elements in pairs:
        width, done, start = buffer.type.bytes, 0, buffer.address
        while done < buffer.size:
            count = min(buffer.size - done, (STAGING_BYTES - used) // width)
            batch.append(_Piece(buffer, elements[done : done + count], start + done * width, used, count * width))
            done += count
            used += -(-count * width // ALIGNMENT) * ALIGNMENT
            if used == STAGING_BYTES:
                yield batch
                batch, used = [], 0
    if batch:
        yield batch
