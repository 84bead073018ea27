"""A stable radix sort of rows, from the lowest digit up, on keys seen as unsigned words.

A pass counts the digits of each tile, sums the counts over the tiles, and scatters each tile. No workgroup waits for
another, and nothing depends on the size of a subgroup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.lanes import (
    argument,
    array_argument,
    atomic_add,
    barrier,
    bit_count,
    lane_index,
    shared,
    workgroup_index,
)
from filbert.kernel.language import cast, clamp, select, type_of, unrolled
from filbert.kernel.values import Array

DIGIT_BITS = 8
DIGITS = WIDTH = 2**DIGIT_BITS
TEAM = 16  # lanes, which rank their keys together
TEAMS = WIDTH // TEAM
SHARED_BYTES = 4 * DIGITS * (TEAMS + 3)
# A team's word for a digit counts its keys from this bit up. The bits below add up which lanes had them.
COUNT_SHIFT = 20
MAX_ACROSS = 65_535


@dataclass(frozen=True)
class Radix:
    """A lane takes `items` keys of a tile. With `is_indirect`, the length of a row is read from a buffer."""

    keys: Type
    values: Type | None
    width: int
    items: int
    is_indirect: bool

    @property
    def tile(self) -> int:
        return self.width * self.items

    def digit(self, word: int) -> Any:
        shifted = ordered(word, self.keys) >> argument("shift")
        return cast(shifted, Type.I32) & argument("mask")

    def columns(self) -> list[tuple[Array[Any], Array[Any]]]:
        """The source and the target of the keys, and of any values."""
        types = {"keys": self.keys} | ({"values": self.values} if self.values else {})
        return [
            (array_argument(name, type.unsigned), array_argument(f"sorted_{name}", type.unsigned))
            for name, type in types.items()
        ]


def ordered(word: Any, type: Type) -> Any:
    """An unsigned word in the order of the key with these bits. The zeros are equal, and every NaN is last."""
    sign = 1 << 8 * type.bytes - 1
    if not type.is_float:
        return word ^ sign if type.is_signed else word
    size, infinity = word & sign - 1, int(np.array(np.inf, type.dtype).view(type.unsigned.dtype))
    return select(size > infinity, 2 * sign - 1, select(word < sign, word + sign, sign - size))


class _Tile:
    """The tile of this workgroup. Tiles are numbered through the rows, and the counts have room for whole rows."""

    def __init__(self, radix: Radix) -> None:
        capacity = argument("capacity")
        length = array_argument("length", Type.I32)[0] if radix.is_indirect else argument("length")
        tiles, room = ((size + radix.tile - 1) // radix.tile for size in (length, capacity))
        row, self.number = workgroup_index() // tiles, workgroup_index() % tiles
        self.exists = row < argument("rows")
        self.row_start = row * capacity
        self.start = self.row_start + self.number * radix.tile
        self.left = length - self.number * radix.tile
        counts = array_argument("counts", Type.I32)
        self.counts = counts.row(row * room + self.number, DIGITS)
        self.counts_before = counts.row(row * room + self.number - 1, DIGITS)
        self.row_counts = counts.row(row * room + tiles - 1, DIGITS)


@kernel
def plan_dispatch(tile: int, rows: int, capacity: int, count: Array[Any], command: Array[int]) -> None:
    """Write the shape of an indirect dispatch, and then the length to sort."""
    length = cast(clamp(count[0], 0, cast(capacity, type_of(count[0]))), Type.I32)
    workgroups = rows * ((length + tile - 1) // tile)
    command[0], command[1] = min(workgroups, MAX_ACROSS), (workgroups + MAX_ACROSS - 1) // MAX_ACROSS
    command[2], command[3] = 1, length


@kernel
def count_digits(radix: Radix) -> None:
    tile, lane, counts = _Tile(radix), lane_index(), shared(DIGITS, Type.I32)
    keys, together = radix.columns()[0][0], radix.items if radix.width > 1 else 1
    if tile.exists:
        for step in range(DIGITS // radix.width):
            counts[step * radix.width + lane] = 0
        barrier()
        for step in range((min(tile.left, radix.tile) - 1) // (together * radix.width) + 1):
            places = [(step * together + at) * radix.width + lane for at in unrolled(together)]
            words = [keys[tile.start + min(place, tile.left - 1)] for place in places]
            for at in unrolled(together):
                if places[at] < tile.left:
                    atomic_add(counts, radix.digit(words[at]), 1)
        barrier()
        for step in range(DIGITS // radix.width):
            tile.counts[step * radix.width + lane] = counts[step * radix.width + lane]


@kernel
def scatter_alone(radix: Radix) -> None:
    """For a workgroup of one lane, which meets the keys in order."""
    tile, targets, columns = _Tile(radix), shared(DIGITS, Type.I32), radix.columns()
    start = tile.row_start
    for digit in range(DIGITS):
        targets[digit] = start
        if tile.number > 0:
            targets[digit] += tile.counts_before[digit]
        start += tile.row_counts[digit]
    for place in range(tile.start, tile.start + min(tile.left, radix.tile)):
        digit = radix.digit(columns[0][0][place])
        target = targets[digit]
        targets[digit] = target + 1
        for column in columns:
            column[1][target] = column[0][place]


@kernel
def scatter(radix: Radix) -> None:
    """The tile is sorted in shared memory first, so that neighbouring lanes write neighbouring keys."""
    tile, lane, columns = _Tile(radix), lane_index(), radix.columns()
    table, targets = shared(TEAMS * DIGITS, Type.I32), shared(DIGITS, Type.I32)
    if tile.exists:
        places = [((lane >> 4) * radix.items + at) * TEAM + (lane & TEAM - 1) for at in unrolled(radix.items)]
        keys = [columns[0][0][tile.start + min(place, tile.left - 1)] for place in places]
        # Lanes past the end take the last digit, and so the last slots.
        digits = [select(at < tile.left, radix.digit(key), DIGITS - 1) for at, key in zip(places, keys, strict=True)]
        cells = [(lane >> 4) * DIGITS + digit for digit in digits]
        ranks = _rank_in_team(table, cells)
        _place_teams(tile, table, targets)
        slots = [table[cell] + rank for cell, rank in zip(cells, ranks, strict=True)]
        keys = _exchange(table, slots, keys)
        ends = [targets[radix.digit(key)] + at * WIDTH + lane for at, key in enumerate(keys)]
        _store(tile, columns[0][1], ends, keys)
        if radix.values:
            values = [columns[1][0][tile.start + min(place, tile.left - 1)] for place in places]
            _store(tile, columns[1][1], ends, _exchange(table, slots, values))


def _rank_in_team(table: Array[int], cells: Sequence[Any]) -> list[Any]:
    """How many earlier keys of the team have each key's digit.

    Every lane adds its own bit to its digit's word, so the word's change in a round shows who shares the digit.
    """
    lane, ranks = lane_index(), []
    for team in range(TEAMS):
        table[team * DIGITS + lane] = 0
    own, before = 1 << (lane & TEAM - 1), 0
    for at, cell in enumerate(cells):
        before = table[cell] if at else before
        barrier()
        atomic_add(table, cell, own + (1 << COUNT_SHIFT))
        barrier()
        ranks.append((before >> COUNT_SHIFT) + bit_count(table[cell] - before & own - 1))
    return ranks


@kernel
def _place_teams(tile: _Tile, table: Array[int], targets: Array[int]) -> None:
    """Give each team and digit its first slot in the tile, and each digit the way from its slots to the target."""
    digit, earlier = lane_index(), 0
    if tile.number > 0:
        earlier = tile.counts_before[digit]
    counts, rooms = (
        [table[team * DIGITS + digit] >> COUNT_SHIFT for team in unrolled(TEAMS)],
        shared(2 * DIGITS, Type.I32),
    )
    slot = _sum_before(rooms, sum(counts))
    targets[digit] = tile.row_start + _sum_before(rooms, tile.row_counts[digit]) + earlier - slot
    for team in unrolled(TEAMS):
        table[team * DIGITS + digit] = slot
        slot += counts[team]
    barrier()


def _sum_before(rooms: Array[int], own: int) -> Any:
    """The sum over the earlier lanes."""
    lane, total = lane_index(), own
    for number, distance in enumerate((1, 4, 16, 64)):
        room = rooms.row(number % 2, DIGITS)
        room[lane] = total
        barrier()
        total += sum(
            select(lane < back, 0, room[lane - back & DIGITS - 1]) for back in (distance, 2 * distance, 3 * distance)
        )
    return total - own


def _exchange(table: Array[int], slots: Sequence[Any], words: Sequence[Any]) -> list[Any]:
    """Put each word in its slot, and take those of this lane in the new order, 32 bits at a time."""
    type, results = type_of(words[0]), [0] * len(words)
    for shift in range(0, 8 * type.bytes, 32):
        barrier()
        for slot, word in zip(slots, words, strict=True):
            table[slot] = word >> shift
        barrier()
        parts = [cast(cast(table[at * WIDTH + lane_index()], Type.U32), type) for at in range(len(words))]
        results = [part << shift | result for part, result in zip(parts, results, strict=True)]
    return results


@kernel
def _store(tile: _Tile, target: Array[Any], places: Sequence[Any], words: Sequence[Any]) -> None:
    for at in unrolled(len(words)):
        if at * WIDTH + lane_index() < tile.left:
            target[places[at]] = words[at]


@kernel
def sort_short_rows(radix: Radix, size: int, capacity: int, length: int, low_bit: int, spare_bits: int) -> None:
    """Each lane counts the keys that come before its own. Only the first `length` of a row take part."""
    place, columns = workgroup_index() * radix.width + lane_index(), radix.columns()
    if place < size:
        own, rank = place % capacity, 0
        row = columns[0][0].part(place - own, capacity)
        key = ordered(row[own], radix.keys) >> low_bit << low_bit + spare_bits
        for other in range(length):
            rival = ordered(row[other], radix.keys) >> low_bit << low_bit + spare_bits
            rank += select(rival < key or (rival == key and other < own), 1, 0)
        for column in columns:
            column[1][select(own < length, place - own + rank, place)] = column[0][place]
