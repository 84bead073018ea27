"""Ranks and quantiles of sorted rows."""

from typing import Any

from filbert.kernel.frontend import exact_kernel, kernel
from filbert.kernel.lanes import lane_index, workgroup_index
from filbert.kernel.language import real, select, unrolled
from filbert.kernel.values import Array
from filbert.shaders.elementary import NAN

# Most ties are shorter than this, and are found with no search.
NEAR = 3


@kernel
def _ties(row: Array[Any], place: int, room: int, is_after: bool) -> int:
    """How many of the `room` elements on one side equal this one."""
    value, count = row[place], 0
    for distance in unrolled(1, NEAR + 1):
        if distance <= room:
            count += select(row[place + (distance if is_after else -distance)] == value, 1, 0)
    if count == NEAR:
        while count < room:
            middle = count + (room - count + 1 >> 1)
            is_tied = row[place + (middle if is_after else -middle)] == value
            count, room = select(is_tied, middle, count), select(is_tied, room, middle - 1)
    return count


@kernel
def tie_balance(row: Array[Any], place: int) -> int:
    """The element's average rank, from 0, is its place and half of this."""
    return _ties(row, place, row.size - 1 - place, is_after=True) - _ties(row, place, place, is_after=False)


@exact_kernel
def interpolate(lower: float, upper: float, share: float, last: float) -> float:
    """As NumPy does for a quantile, which is NaN if the `last` of the sorted values is."""
    between = select(share < 0.5, lower + (upper - lower) * share, upper - (upper - lower) * (1.0 - share))
    return select(last == last, between, NAN)


@kernel
def average_ranks(width: int, size: int, length: int, keys: Array[Any], order: Array[int], ranks: Array[float]) -> None:
    number = workgroup_index() * width + lane_index()
    if number < size:
        place, row = number % length, keys.row(number // length, length)
        rank = real(place + 1) + 0.5 * real(tie_balance(row, place))
        ranks[number - place + order[number]] = select(row[length - 1] == row[length - 1], rank, NAN)


@kernel
def quantiles(
    width: int,
    size: int,
    rows: int,
    length: int,
    keys: Array[float],
    places: Array[int],
    shares: Array[float],
    results: Array[float],
) -> None:
    number = workgroup_index() * width + lane_index()
    if number < size:
        row, place = keys.row(number % rows, length), places[number // rows]
        results[number] = interpolate(
            row[place], row[min(place + 1, length - 1)], shares[number // rows], row[length - 1]
        )
