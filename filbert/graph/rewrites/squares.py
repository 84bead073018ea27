"""A sum of squares of a linear function needs only the triangular factor of its data, and a few rows for each group."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.elementwise import square
from filbert.graph.node import Axis, Kind, Node, Shape, data, index_data, is_number
from filbert.graph.rewrites.merging import distinct_rows
from filbert.graph.rewrites.rows import Part, linear_parts, sum_of
from filbert.graph.structure import total

MIN_REDUCTION = 2
SLAB_ELEMENTS = 2**17  # are factorised at a time, in the cache
MAX_GROUPED_ELEMENTS = 2**25
NEGLIGIBLE = 1e-28  # of a column's sum of squares, which is what rounding leaves


def without_rows(term: Node, weights: NDArray[Any] | None = None) -> Node | None:
    """The weighted sum of a term, if it is made of constants and of squares of linear functions."""
    if term.value is not None or not term.shape:
        assert weights is not None
        return (
            data(weights[weights != 0] @ term.value[weights != 0])
            if term.value is not None and term.shape
            else term * data(weights.sum())
        )
    if term.kind is not Kind.ELEMENTWISE:
        return None
    first, *others = term.operands
    weights = np.ones(term.size) if weights is None else weights
    match term.detail:
        case "square" if (weights >= 0).all() and (parts := linear_parts([first]).get(first)):
            return _sum_of_squares(parts, weights)
        case "add" | "subtract" if (left := without_rows(first, weights)) and (
            right := without_rows(others[0], weights)
        ):
            return left.apply(term.detail, right)
        case "multiply" if not first.shape:
            return (inner := without_rows(others[0], weights)) and first * inner
        case "multiply" if first.is_known or others[0].is_known:
            known, rest = (first, others[0]) if first.is_known else (others[0], first)
            return without_rows(rest, np.where(weights, weights * np.asarray(known.value), 0))
        case "where" if first.value is not None and is_number(others[1], 0):
            return without_rows(others[0], weights * (first.value != 0))
    return None


def _sum_of_squares(parts: list[Part], weights: NDArray[Any]) -> Node | None:
    gathers, plain = _joined([part for part in parts if part.index]), [part for part in parts if not part.index]
    rows, width = len(weights), sum(map(_width, plain))
    if rows < MIN_REDUCTION * width or not plain:
        return None
    if not gathers:
        factor, step = np.zeros((0, width)), max(SLAB_ELEMENTS // width, 4 * width)
        for start in range(0, rows, step):
            factor = np.linalg.qr(np.vstack([factor, _columns(plain, weights, slice(start, start + step))]), "r")
        return _squares(plain, factor, (Axis(len(factor)),), [])
    found = rows * width <= MAX_GROUPED_ELEMENTS and distinct_rows(
        [np.asarray(part.index.value) for part in gathers if part.index]
    )
    if not found or MIN_REDUCTION * len(gathers) * len(found[0]) > rows:
        return None
    return _by_cell(gathers, plain, _columns([*gathers, *plain], weights, slice(None)), *found)


def _joined(gathers: list[Part]) -> list[Part]:
    """Parts that gather alike become one."""
    alike: dict[Any, Part] = {}
    for part in gathers:
        key = part.index, id(part.column), part.factor.shape
        alike[key] = replace(part, factor=alike[key].factor + part.factor) if key in alike else part
    return list(alike.values())


def _width(part: Part) -> int:
    return part.matrix.lengths[1] if part.matrix else 1


def _columns(parts: list[Part], weights: NDArray[Any], rows: slice) -> NDArray[np.float64]:
    """In Fortran order. A row of no weight is zero, whatever it held."""
    roots = np.sqrt(weights[rows])
    columns, start = np.empty((len(roots), sum(map(_width, parts))), order="F"), 0
    for part in parts:
        scales = (roots if part.column is None else roots * part.column[rows])[:, None]
        columns[:, start : start + _width(part)] = (
            scales * np.asarray(part.matrix.value)[rows] if part.matrix else scales
        )
        start += _width(part)
    columns[roots == 0] = 0
    return columns


def _by_cell(
    gathers: list[Part], plain: list[Part], columns: NDArray[Any], firsts: NDArray[Any], cells: NDArray[Any]
) -> Node:
    """Gram and Schmidt within each cell of equal indexes. Each gathered column gives a row for every cell."""
    index, shape = gathers[0].index, gathers[0].factor.shape
    # Where the cells are the elements of the parameters themselves, nothing needs to be gathered.
    is_direct = len(shape) == 1 and shape[0].length <= 2 * len(firsts)
    if is_direct := is_direct and all((part.index, part.factor.shape) == (index, shape) for part in gathers):
        assert index is not None
        cells, gathers = np.asarray(index.value), [replace(part, index=None) for part in gathers]
    else:
        shape = (Axis(len(firsts)),)
        gathers = [
            replace(part, index=part.index and index_data(np.asarray(part.index.value)[firsts], shape))
            for part in gathers
        ]
    terms, sizes = [], (columns[:, : len(gathers)] ** 2).sum(axis=0)
    for number, size in enumerate(sizes):
        norms = np.bincount(cells, columns[:, number] ** 2, shape[0].length)
        if norms.sum() > NEGLIGIBLE * size:
            unit = columns[:, number] / np.sqrt(np.where(norms, norms, 1))[cells]
            rows = np.stack(
                [np.bincount(cells, unit * column, shape[0].length) for column in columns.T[number:]], axis=1
            )
            columns[:, number:] -= unit[:, None] * rows[cells]
            own = [replace(part, column=column) for part, column in zip(gathers[number:], rows.T, strict=False)]
            terms.append(_squares(plain, rows[:, len(own) :], shape, own))
    factor = np.linalg.qr(columns[:, len(gathers) :], "r")
    return functools.reduce(operator.add, terms, _squares(plain, factor, (Axis(len(factor)),), []))


def _squares(plain: list[Part], columns: NDArray[Any], shape: Shape, parts: list[Part]) -> Node:
    """The sum of squares, with new columns for the plain parts."""
    blocks = np.split(columns, np.cumsum([_width(part) for part in plain])[:-1], axis=1)
    for part, block in zip(plain, blocks, strict=True):
        matrix = part.matrix and data(np.ascontiguousarray(block), (*shape, part.matrix.shape[1]))
        parts.append(Part(part.factor, None if matrix else block[:, 0], matrix=matrix))
    return total(square(sum_of(parts, shape)))
