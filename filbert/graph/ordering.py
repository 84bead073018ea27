"""Ordering rows by an index, so that the gradient of a gather is a plain sum with no atomics.

Each group's rows are cut into chunks of at most `height`. One thread or SIMD lane sums a chunk, and a second
pass sums each group's chunks. Chunks lie side by side in tiles, so that neighbouring lanes read neighbouring
memory: row r of chunk c is in slot (c ÷ TILE · height + r) · TILE + c mod TILE.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE_BITS = 5
TILE = 1 << TILE_BITS
HEIGHTS = [2**power for power in range(11)]
CHUNK_COST = 5  # of starting and finishing a chunk, in rows
SUM_COST = 0.2  # of adding a chunk to its group
MAX_SUMMING_THREADS = 512


def tile_start(index: Any, height: Any) -> Any:
    """The first slot of an item with `height` of them, which are TILE apart. It works on kernel values too."""
    return (index >> TILE_BITS) * height * TILE + (index & (TILE - 1))


@dataclass(frozen=True)
class Ordering:
    height: int
    counts: NDArray[np.int32]  # rows in each chunk
    groups: NDArray[np.int32]  # the group of each chunk
    starts: NDArray[np.int32]  # each group's first chunk, and then the number of chunks
    slot_of_row: NDArray[np.int32]

    @classmethod
    def of(cls, index: NDArray[np.int32], group_count: int, threads: int) -> "Ordering":
        """For this many threads or lanes to a chain."""
        sizes = np.bincount(index, minlength=group_count)
        height = min(HEIGHTS, key=lambda height: _cost(-(-sizes // height), height, threads))
        starts = np.concatenate([[0], np.cumsum(-(-sizes // height))])
        groups = np.repeat(np.arange(group_count), np.diff(starts))
        counts = np.minimum(sizes[groups] - (np.arange(len(groups)) - starts[groups]) * height, height)
        # NumPy's stable sort is a radix sort for narrow integers.
        rows = np.argsort(index.astype(np.min_scalar_type(group_count)), kind="stable")
        chunk = np.repeat(np.arange(len(groups), dtype=np.int32), counts)
        within = np.arange(len(index), dtype=np.int32) - (np.cumsum(counts) - counts).astype(np.int32)[chunk]
        slot_of_row = np.empty(len(index), np.int32)
        slot_of_row[rows] = tile_start(chunk, height) + within * TILE
        return cls(height, counts.astype(np.int32), groups.astype(np.int32), starts.astype(np.int32), slot_of_row)

    @property
    def chunks(self) -> int:
        return len(self.counts)

    @property
    def slots(self) -> int:
        return -(-self.chunks // TILE) * TILE * self.height

    @cached_property
    def row_of_slot(self) -> NDArray[np.int32]:
        """An empty slot has row 0."""
        rows = np.zeros(self.slots, np.int32)
        rows[self.slot_of_row] = np.arange(len(self.slot_of_row), dtype=np.int32)
        return rows


def _cost(chunks: NDArray[Any], height: int, threads: int) -> float:
    """The rows that a thread visits, and then the chunks, where all wait for the one with the largest group."""
    visits = -(-chunks.sum() // threads) * (height + CHUNK_COST)
    return float(visits + SUM_COST * -(-len(chunks) // min(threads, MAX_SUMMING_THREADS)) * chunks.max(initial=0))
