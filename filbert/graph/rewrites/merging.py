"""Rows with equal data become one row, with a weight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.graph.node import Axis, Node, data, in_order, index_data
from filbert.graph.rewrites.rows import Part, part_of, rebuilt, row_operands, sum_of
from filbert.graph.structure import total

MAX_KEPT_SHARE = 0.7
SAMPLE = 4096


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """One row of each kind and the kind of each row, unless the kinds are too many to be worth it."""
    rows = len(columns[0])
    # A column with no repeat among so many of its values is continuous.
    if any(len(np.unique(sample := column[:: -(-rows // SAMPLE)])) == len(sample) for column in columns):
        return None
    kinds, count = np.zeros(rows, np.int64), 1
    for column in columns:
        codes, values = pd.factorize(np.asarray(column, column.dtype), use_na_sentinel=False)
        kinds, combined = (codes, values) if count == 1 else pd.factorize(kinds * len(values) + codes)
        if (count := len(combined)) > MAX_KEPT_SHARE * rows:
            return None
    firsts = np.empty(count, np.intp)
    firsts[kinds] = np.arange(rows)
    return firsts, kinds


def merged_sums(terms: Sequence[Node]) -> list[Node] | None:
    """The sums of terms over one axis."""
    leaves = [node for node in in_order(terms, row_operands) if not row_operands(node)]
    parts = {node: part for node in leaves if (part := part_of(node))}
    columns = [column for part in parts.values() for column in _data_of(part)]
    if len(parts) < len(leaves) or not columns or not (found := distinct_rows(columns)):
        return None
    firsts, kinds = found
    shape = (Axis(len(firsts), holds_rows=terms[0].shape[0].holds_rows),)

    def kept(part: Part) -> Part:
        return replace(
            part,
            column=None if part.column is None else part.column[firsts],
            index=part.index and index_data(np.asarray(part.index.value)[firsts], shape),
            matrix=part.matrix and data(np.asarray(part.matrix.value)[firsts], (*shape, part.matrix.shape[1])),
        )

    weights = data(np.bincount(kinds), shape)
    changes = {node: sum_of([kept(part)], shape) for node, part in parts.items()}
    return [total(weights * term) for term in rebuilt(terms, changes)]


def _data_of(part: Part) -> list[NDArray[Any]]:
    source = part.index or part.matrix
    values = part.column if source is None else source.value
    return [] if values is None else list(values.T) if part.matrix else [values]
