"""Terms of a linear predictor that are the same throughout a group are added once for each group.

So a state's effect takes in its region's, and any predictor that is measured by state. Each gather that goes saves
a pass over the rows in the gradient.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.node import Node, in_order, index_data
from filbert.graph.rewrites.rows import Part, linear_parts, rebuilt, row_operands, sum_of

MIN_GROUP_ROWS = 4
SAMPLE = 4096


def hoisted(terms: Sequence[Node]) -> list[Node]:
    if not any(node.operands[1:] and node.operands[1].detail == "index" for node in in_order(terms, row_operands)):
        return list(terms)
    forms, changes = linear_parts(terms), {}

    def visit(node: Node) -> tuple[Node, ...]:
        """A product with a column, such as an outcome's sign, is better left outside the sum that it scales."""
        if node not in forms or node.is_a("multiply"):
            return row_operands(node)
        if len(parts := _absorbed(forms[node], node.size)) < len(forms[node]):
            changes[node] = sum_of(parts, node.shape)
        return ()

    in_order(terms, visit)
    return rebuilt(terms, changes)


def _absorbed(parts: list[Part], rows: int) -> list[Part]:
    rest, hosts = sorted(parts, key=lambda part: -part.factor.size), []
    while rest:
        host, *rest = rest
        if (
            host.index
            and host.column is None
            and len(host.factor.shape) == 1
            and MIN_GROUP_ROWS * host.factor.size <= rows
        ):
            groups, firsts = np.asarray(host.index.value), np.zeros(host.factor.size, np.intp)
            firsts[groups] = np.arange(rows)
            inner = [_by_group(part, host, groups, firsts) for part in rest]
            host = replace(host, factor=sum_of([Part(host.factor), *filter(None, inner)], host.factor.shape))
            rest = [part for part, moved in zip(rest, inner, strict=True) if moved is None]
        hosts.append(host)
    return hosts


def _by_group(part: Part, host: Part, groups: NDArray[Any], firsts: NDArray[Any]) -> Part | None:
    """The part with one row for each group, if its data is the same throughout each."""
    if part.matrix:
        return None
    index = None if part.index is None else part.index.value
    for values in (values for values in (part.column, index) if values is not None):
        if any((values[firsts][groups[rows]] != values[rows]).any() for rows in (slice(SAMPLE), slice(None))):
            return None
    is_same = part.index is host.index and part.factor.shape == host.factor.shape
    own_index = None if index is None or is_same else index_data(index[firsts], host.factor.shape)
    return Part(part.factor, None if part.column is None else part.column[firsts], own_index)
