"""The Cholesky factor, solving with a lower triangular matrix, and the inverse and determinant of any."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from filbert.graph.elementwise import apply, log, where
from filbert.graph.node import Axis, Node, data, index_data
from filbert.graph.routines.base import Routine, Tensor
from filbert.graph.structure import broadcast, move, positions_of, take, total, transpose
from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel, select, sqrt
from filbert.shaders.elementary import NAN


@dataclass(frozen=True)
class Cholesky(Routine):
    """It reads the lower triangle. Where the matrix is not positive definite, the factor has NaN."""

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        size, matrix, factor = result.lengths[0], operands[0].values, result.values
        for i in parallel(size * size):
            factor[i] = 0.0
        for column in range(size):
            pivot = matrix[column * size + column]
            for k in parallel(column):
                pivot += -factor[column * size + k] * factor[column * size + k]
            root = factor[column * size + column] = select(pivot > 0.0, sqrt(pivot), NAN)
            for row in parallel(column + 1, size):
                rest = matrix[row * size + column]
                for k in parallel(column):
                    rest += -factor[row * size + k] * factor[column * size + k]
                factor[row * size + column] = rest / root

    def adjoints(self, node: Node, adjoint: Node) -> list[Node]:
        return [_CholeskyAdjoint().call(node.shape, node, adjoint)]

    def operations(self, node: Node) -> int:
        return node.lengths[0] ** 3 // 8 + 20 * node.size


@dataclass(frozen=True)
class _CholeskyAdjoint(Cholesky):
    """The steps of the factorisation in reverse. The operands are the factor and its adjoint."""

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        size, factor, pull = result.lengths[0], operands[0].values, result.values
        for row in parallel(size):
            for k in parallel(size):
                pull[row * size + k] = select(k <= row, operands[1].values[row * size + k], 0.0)
        for step in range(size):
            column = size - 1 - step
            root, on_root = factor[column * size + column], pull[column * size + column]
            for row in parallel(column + 1, size):
                on_rest = pull[row * size + column] = pull[row * size + column] / root
                on_root += -on_rest * factor[row * size + column]
            pull[column * size + column] = 0.5 * on_root / root
            for k in parallel(column):
                own = factor[column * size + k]
                on_own = on_root / root * own
                for row in range(column + 1, size):
                    on_own += pull[row * size + column] * factor[row * size + k]
                    pull[row * size + k] -= pull[row * size + column] * own
                pull[column * size + k] -= on_own


@dataclass(frozen=True)
class Solve(Routine):
    """The operands are L and an array whose rows are each a b. A row of the result is L⁻¹b, or L⁻ᵀb if `transposed`."""

    transposed: bool

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        size, factor = result.lengths[-1], operands[0].values
        for row in parallel(math.prod(result.lengths[:-1])):
            x, given = result.values.part(row * size, size), operands[1].values.part(row * size, size)
            if self.transposed:
                for k in parallel(size):
                    x[k] = given[k]
                for step in range(size):
                    i = size - 1 - step
                    solved = x[i] = x[i] / factor[i * size + i]
                    for k in parallel(i):
                        x[k] -= factor[i * size + k] * solved
            else:
                for i in range(size):
                    rest = given[i]
                    for k in parallel(i):
                        rest += -factor[i * size + k] * x[k]
                    x[i] = rest / factor[i * size + i]

    def adjoints(self, node: Node, adjoint: Node) -> list[Node | None]:
        factor = node.operands[0]
        pulled = solve(factor, adjoint, not self.transposed)
        if factor.is_known:
            return [None, pulled]
        products = _column_products(*((node, pulled) if self.transposed else (pulled, node)))
        return [-_lower(broadcast(products, factor.shape, (0, 1))), pulled]

    def operations(self, node: Node) -> int:
        return node.size * (node.lengths[-1] // 4 + 20)


@dataclass(frozen=True)
class Elimination(Routine):
    """Gauss–Jordan elimination of [A | I], with row pivoting. The result has the inverse on its right. Its last row
    starts with the pivots, each negated if rows were exchanged for it, whose product is the determinant.
    """

    @kernel
    def emit(self, result: Tensor, *operands: Any) -> None:
        size, width, table = operands[0].lengths[0], result.lengths[1], result.values
        for row in parallel(size):
            for k in parallel(size):
                table[row * width + k] = operands[0].values[row * size + k]
                table[row * width + size + k] = select(k == row, 1.0, 0.0)
        for column in range(size):
            best = column
            for row in range(column + 1, size):
                best = select(abs(table[row * width + column]) > abs(table[best * width + column]), row, best)
            pivot = table[best * width + column]
            table[size * width + column] = select(best == column, pivot, -pivot)
            table[size * width + size + column] = 0.0
            for k in parallel(width):
                scaled = table[best * width + k] / pivot
                table[best * width + k] = table[column * width + k]
                table[column * width + k] = scaled
            for row in parallel(size):
                factor = select(row == column, 0.0, table[row * width + column])
                if row != column:
                    for k in parallel(column + 1, width):
                        table[row * width + k] -= factor * table[column * width + k]

    def adjoints(self, node: Node, adjoint: Node) -> list[Node]:
        """The pivots are read only through the log of their product's size, so each has the same share of it."""
        shape = node.operands[0].shape
        (inverse, pivots), (on_inverse, on_pivots) = _parts(node, shape), _parts(adjoint, shape)
        back = transpose(inverse, (1, 0))
        on_log = take(on_pivots * pivots, index_data(0))
        through = _column_products(inverse, _column_products(transpose(on_inverse, (1, 0)), back))
        return [on_log * broadcast(back, shape, (0, 1)) - broadcast(through, shape, (0, 1))]

    def operations(self, node: Node) -> int:
        return node.lengths[0] ** 3 + 20 * node.size


class Eliminated(NamedTuple):
    inverse: Node
    log_determinant: Node  # of its absolute value
    sign: Node


def _parts(table: Node, shape: tuple[Axis, ...]) -> tuple[Node, Node]:
    places, size = positions_of(table), shape[0].length
    return move(table, places[:size, size:], shape[::-1]), move(table, places[size, :size], shape[:1])


def eliminate(matrix: Node) -> Eliminated:
    size = matrix.lengths[0]
    inverse, pivots = _parts(Elimination().call((Axis(size + 1), Axis(2 * size)), matrix), matrix.shape)
    # The pivots after a zero are NaN.
    log_determinant = where(total(pivots.apply("equal", 0.0)), -math.inf, total(log(apply("abs", pivots))))
    return Eliminated(inverse, log_determinant, apply("power", -1.0, total(pivots < 0.0)))


def _lower(matrix: Node) -> Node:
    return where(data(np.tri(matrix.lengths[0]), matrix.shape), matrix, 0.0)


def _column_products(left: Node, right: Node) -> Node:
    """The sum over all rows of left[…, i] · right[…, j]."""
    rows = tuple(range(2, len(left.shape) + 1))
    shape = left.shape[-1], right.shape[-1], *left.shape[:-1]
    if rows:
        # Copies with the summed axes last are read in order.
        left, right = (
            move(item, np.moveaxis(positions_of(item), -1, 0), (item.shape[-1], *item.shape[:-1]))
            for item in (left, right)
        )
    return total(broadcast(left, shape, (0, *rows)) * broadcast(right, shape, (1, *rows)), rows)


def cholesky(matrix: Node) -> Node:
    return Cholesky().call(matrix.shape, matrix)


def solve(factor: Node, rows: Node, transposed: bool = False) -> Node:
    return Solve(transposed).call(rows.shape, factor, rows)


def diagonal(matrix: Node) -> Node:
    return move(matrix, np.arange(matrix.lengths[0]) * (matrix.lengths[0] + 1), matrix.shape[:1])
