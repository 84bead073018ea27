"""Cumulative sums along the middle axis of an array of shape (any, length, inner).

Each lane walks one part of a line. A first sweep gives the parts' totals, whose own cumulative sums start the second.
"""

from typing import Any

from filbert.kernel.frontend import kernel
from filbert.kernel.lanes import lane_index, load_run, load_where, store_run, workgroup_index
from filbert.kernel.language import Registers, select, unrolled
from filbert.kernel.values import Array
from filbert.shaders.sweeps import Tiling


@kernel
def scan(
    tiling: Tiling,
    only_totals: bool,
    source: Array[Any],
    totals: Array[Any],
    target: Array[Any],
    lanes: int,
    length: int,
    inner: int,
    parts: int,
    span: int,
) -> None:
    """Runs lie along the line, so with any longer than 1, `inner` is 1."""
    number, tile = workgroup_index() * tiling.width + lane_index(), tiling.run * tiling.unroll
    if number < lanes:
        part, total = number // inner % parts, Registers([0], source.view.array.type)
        start = (number // inner // parts * length + part * span) * inner + number % inner
        count = min(span, length - part * span)
        if part > 0:
            total.set([0 if only_totals else totals[number - inner]])
        for step in range((count + tile - 1) // tile):
            places = [step * tile + tiling.run * at for at in unrolled(tiling.unroll)]
            runs = [
                load_where(place < count, lambda at: load_run(source, at, tiling.run), start + place * inner, False)
                for place in places
            ]
            for at in unrolled(tiling.unroll):
                sums = _running(total, [select(places[at] + k < count, item, 0) for k, item in enumerate(runs[at])])
                if False if only_totals else places[at] < count:
                    store_run(target, start + places[at] * inner, sums)
        if only_totals:
            target[number] = total.get()[0]


def _running(total: Registers, items: list[Any]) -> list[Any]:
    sums = total.get()
    for item in items:
        sums.append(sums[-1] + item)
    total.set(sums[-1:])
    return sums[1:]
