"""The parts of a learnt geometry that the chains of one item share: a low-rank metric, and partial non-centring.

Tables have a section for each item of a batch. The host fills them in warm-up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.kernel.builder import current
from filbert.kernel.frontend import kernel
from filbert.kernel.language import chain_index, parallel, unrolled
from filbert.kernel.state import Vector
from filbert.kernel.values import Array, Scalar, Sum, as_value
from filbert.shaders.elementary import exp

BLOCK = 8  # directions that share one pass over a vector
PARENTS = 3
# The entries of a group, and the rows of the loadings.
START, SIZE, SCALE, FIRST_PARENT = range(4)
EXPONENT, SHIFT, OFFSET, FIRST_SLOPE = range(4)
GROUP_LENGTH, LOADINGS = FIRST_PARENT + PARENTS, FIRST_SLOPE + PARENTS


def _sums(count: int) -> list[Any]:
    return [Sum(current().declare(as_value(0.0))) for _ in range(count)]


def _totals(sums: Sequence[Sum]) -> list[Any]:
    return [Scalar(current().read(item.variable)) for item in sums]


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    products = [a * b for a, b in zip(left, right, strict=True)]
    return sum(products[1:], products[0])


@dataclass(frozen=True)
class LowRank:
    """W = I + Σ stretch · u uᵀ, over orthonormal directions u. An item has room for `rank` of them."""

    chains: int  # of each item
    rank: int
    directions: Array[float]
    stretches: Array[float]

    @kernel
    def change(self, block: int, vector: Vector) -> Callable[[int], float]:
        """What one block of directions adds to each element of W · vector."""
        first, sums = chain_index() // self.chains * self.rank + block * BLOCK, _sums(BLOCK)
        rows = [self.directions.row(first + number, vector.size) for number in unrolled(BLOCK)]
        for i in parallel(vector.size):
            element = vector[i]
            for number in unrolled(BLOCK):
                sums[number] += rows[number][i] * element
        weights = [self.stretches[first + number] * total for number, total in enumerate(_totals(sums))]
        return lambda i: _dot(weights, [row[i] for row in rows])


@dataclass(frozen=True)
class Centring:
    """Each element w of a group stands for x = m + r · (w − (1 − |a|) · m), with r = exp(a · s − shift).

    s is the coordinate that sets the group's scale, and m is linear in a few others. With a = 0 nothing changes.
    With a = 1, a centred group is sampled as non-centred (Gorinova, Moore and Hoffman, arXiv:1906.03028), and with
    a = −1 the reverse.
    """

    chains: int  # of each item
    room: int  # for groups
    groups: Array[int]
    loadings: Array[float]

    def _group(self, number: int, width: int) -> tuple[Array[int], Callable[[Vector], Vector], list[Vector]]:
        item = chain_index() // self.chains
        group = self.groups.row(item * self.room + number, GROUP_LENGTH)
        start, size = group[START], group[SIZE]
        rows = [self.loadings.row(item * LOADINGS + row, width).part(start, size) for row in range(LOADINGS)]
        return group, lambda vector: vector.part(start, size), rows

    @kernel
    def expand(self, count: int, position: Vector, saved: Vector, ratios: Vector) -> float:
        """Turn the first `count` groups into the model's coordinates, and give the log Jacobian."""
        log_jacobian = 0.0
        for number in range(count):
            group, part, rows = self._group(number, position.size)
            scale, parents = position[group[SCALE]], [position[group[FIRST_PARENT + k]] for k in unrolled(PARENTS)]
            members = part(position)
            for i in parallel(members.size):
                exponent, given = rows[EXPONENT][i], members[i]
                centre = rows[OFFSET][i] + _dot(parents, [row[i] for row in rows[FIRST_SLOPE:]])
                log_ratio = exponent * scale - rows[SHIFT][i]
                log_jacobian += log_ratio
                ratio = exp(log_ratio)
                part(saved)[i], part(ratios)[i] = given, ratio
                members[i] = centre + ratio * (given - (1.0 - abs(exponent)) * centre)
        return log_jacobian

    @kernel
    def pull_back(self, count: int, position: Vector, gradient: Vector, saved: Vector, ratios: Vector) -> None:
        """Undo `expand`, and turn the model's gradient into that in the sampler's coordinates."""
        for number in range(count):
            group, part, rows = self._group(number, position.size)
            parents = [position[group[FIRST_PARENT + k]] for k in unrolled(PARENTS)]
            members, sums = part(position), _sums(1 + PARENTS)
            for i in parallel(members.size):
                exponent, ratio, slope = rows[EXPONENT][i], part(ratios)[i], part(gradient)[i]
                loadings = [row[i] for row in rows[FIRST_SLOPE:]]
                sums[0] += exponent * ((members[i] - rows[OFFSET][i] - _dot(parents, loadings)) * slope + 1.0)
                for k in unrolled(PARENTS):
                    sums[1 + k] += loadings[k] * (1.0 - ratio * (1.0 - abs(exponent))) * slope
                members[i], part(gradient)[i] = part(saved)[i], ratio * slope
            for k in unrolled(1 + PARENTS):
                gradient[group[SCALE + k]] += _totals(sums)[k]
