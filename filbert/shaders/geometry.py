"""The parts of a learnt geometry that the chains of one item share: a low-rank metric, and partial non-centring.

Tables have a section for each item of a batch. The host fills them in warm-up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from filbert.kernel.builder import current
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, chain_index, parallel, select, sqrt, unrolled
from filbert.kernel.state import Vector
from filbert.kernel.values import Array, Scalar, Sum, as_value
from filbert.shaders.elementary import exp, log

BLOCK = 8  # directions that share one pass over a vector
PARENTS = 3
# The entries of a group, and the rows of the loadings.
START, SIZE, CENTRED, SCALE, FIRST_PARENT = range(5)
KNEE, MEAN, RIDGE_KNEE, RIDGE_SLOPE, INTERCEPT, RATE, OFFSET, FIRST_SLOPE = range(8)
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
    """Each element w of a group stands for x = c · centre + r · (w + √(1 − c) · mean), with c = 1 / (1 + q²).

    The centre is linear in a few other coordinates. q = knee · exp(rate · y), where y is the coordinate that sets the
    group's scale, is that scale over the error with which the data measure the element. So c is the prior's share of
    the precision. r is √(1 − c) where the model is centred, and √c where it is not. With a normal prior and
    likelihood, w is then normal and independent of y, however weak or strong the data.

    Data cannot tell the average of a group from an intercept, so that average follows its prior whatever the data.
    With a ridge's knee, the average is therefore stretched by its own √(1 + q²), and taken off the intercept.
    """

    chains: int  # of each item
    room: int  # for groups
    groups: Array[int]
    loadings: Array[float]

    @kernel
    def _group(self, number: int, position: Vector, width: int) -> "_Group":
        item = chain_index() // self.chains
        entries = self.groups.row(item * self.room + number, GROUP_LENGTH)
        start, size = entries[START], entries[SIZE]
        rows = [self.loadings.row(item * LOADINGS + row, width) for row in unrolled(LOADINGS)]
        rows = [row.part(start, size) for row in rows]
        places, rate = [entries[SCALE + k] for k in unrolled(1 + PARENTS)], rows[RATE][0]
        scale, *parents = [position[place] for place in places]
        return _Group(start, size, entries[CENTRED] != 0, places, rate, exp(rate * scale), parents, rows)

    @kernel
    def expand(self, count: int, position: Vector, saved: Vector, roots: Vector) -> float:
        """Turn the first `count` groups into the model's coordinates, and give the log Jacobian."""
        log_jacobian = 0.0
        for number in range(count):
            group = self._group(number, position, saved.size)
            for i in parallel(group.size):
                q, given = group.rows[KNEE][i] * group.scale, group.of(position)[i]
                root = 1.0 / sqrt(1.0 + q * q)
                ratio = select(group.is_centred, q * root, root)
                log_jacobian += log(ratio)
                group.of(saved)[i], group.of(roots)[i] = given, root
                group.of(position)[i] = root * root * group.centre(i) + ratio * (given + q * root * group.rows[MEAN][i])
            if group.has_ridge():
                log_jacobian += group.stretch_average(position)
        return log_jacobian

    @kernel
    def pull_back(self, count: int, position: Vector, gradient: Vector, saved: Vector, roots: Vector) -> None:
        """Undo `expand`, and turn the model's gradient into that in the sampler's coordinates."""
        for number in range(count):
            group, sums = self._group(number, position, saved.size), _sums(1 + PARENTS)
            if group.has_ridge():
                group.pull_back_average(position, gradient)
            for i in parallel(group.size):
                root, slope, given = group.of(roots)[i], group.of(gradient)[i], group.of(saved)[i]
                other_root = group.rows[KNEE][i] * group.scale * root
                share, rest, mean = root * root, other_root * other_root, other_root * group.rows[MEAN][i]
                ratio, growth = select(group.is_centred, other_root, root), select(group.is_centred, share, -rest)
                moved = ratio * (growth * (given + mean) + share * mean) - 2.0 * share * rest * group.centre(i)
                sums[0] += group.rate * (moved * slope + growth)
                for k in unrolled(PARENTS):
                    sums[1 + k] += group.rows[FIRST_SLOPE + k][i] * share * slope
                group.of(position)[i], group.of(gradient)[i] = given, ratio * slope
            for k in unrolled(1 + PARENTS):
                gradient[group.places[k]] += _totals(sums)[k]


@dataclass(frozen=True)
class _Group:
    start: int
    size: int
    is_centred: bool
    places: list[int]  # of the scale's coordinate, and then the parents'
    rate: float
    scale: float
    parents: list[float]
    rows: list[Vector]

    def of(self, vector: Vector) -> Vector:
        return vector.part(self.start, self.size)

    def centre(self, i: int) -> float:
        return self.rows[OFFSET][i] + _dot(self.parents, [row[i] for row in self.rows[FIRST_SLOPE:]])

    @kernel
    def has_ridge(self) -> bool:
        return self.size > 0 and self.rows[RIDGE_KNEE][0] > 0.0

    @kernel
    def _ridge(self) -> tuple[float, float, int]:
        """The stretch, the intercept's share of the average, and its place."""
        q, slope = self.rows[RIDGE_KNEE][0] * self.scale, self.rows[RIDGE_SLOPE][0]
        return (
            sqrt(1.0 + q * q),
            slope * select(self.is_centred, 1.0, self.scale),
            cast(self.rows[INTERCEPT][0], Type.I32),
        )

    @kernel
    def stretch_average(self, position: Vector) -> float:
        (stretch, slope, intercept), total = self._ridge(), 0.0
        for i in parallel(self.size):
            total += self.of(position)[i] - self.rows[OFFSET][i]
        average = total / self.size
        for i in parallel(self.size):
            self.of(position)[i] += (stretch - 1.0) * average
        position[intercept] -= slope * stretch * average
        return log(stretch)

    @kernel
    def pull_back_average(self, position: Vector, gradient: Vector) -> None:
        (stretch, slope, intercept), total, pull = self._ridge(), 0.0, 0.0
        for i in parallel(self.size):
            total += self.of(position)[i] - self.rows[OFFSET][i]
            pull += self.of(gradient)[i]
        average, counter, growth = total / self.size, slope * gradient[intercept], 1.0 - 1.0 / (stretch * stretch)
        for i in parallel(self.size):
            self.of(gradient)[i] += (stretch * (pull - counter) - pull) / self.size
        moved = average * (growth * (pull - counter) - select(self.is_centred, 0.0, counter))
        gradient[self.places[0]] += self.rate * (moved + growth)
        position[intercept] += slope * average
