"""The rule for `scan`. The language's has one state, so several, and earlier ones, are packed into a vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import unflatten_index_variables

from filbert.interop import terms
from filbert.interop.graphs import Untranslatable, Variable, kind, operands, plain
from filbert.interop.terms import Axis, Function, Term
from filbert.interop.translator import Translator, rule
from filbert.models.recurrences import MAX_STATE


@dataclass(frozen=True)
class Slot:
    """A part of the state: the variable for its value before a step, its first value, and its value after."""

    before: Variable
    first: Variable
    after: Variable


@rule("Scan")
def _scan(t: Translator, out: Variable, *_: Variable) -> Variable:
    if out.owner not in t.scans:
        t.scans[out.owner] = _outputs(t, out.owner)
    if out.index >= len(t.scans[out.owner]):
        raise Untranslatable("a `scan` that draws random numbers or updates shared variables")
    return t.scans[out.owner][out.index]


def _outputs(t: Translator, node: Variable) -> list[Variable]:
    op, steps = node.op, int(t.value(node.inputs[0]))
    if op.info.as_while or op.info.n_mit_mot:
        raise Untranslatable("a `scan` that ends with `until`, or is the gradient of another")
    inner, outer = op.inner_inputs, node.inputs
    rows = {t.placeholder(t.shape(item)[1:], item.dtype): item[:steps] for item in op.outer_seqs(outer)}
    given = dict(
        zip((*op.inner_seqs(inner), *op.inner_non_seqs(inner)), (*rows, *op.outer_non_seqs(outer)), strict=True)
    )
    tapped, histories = iter([*op.inner_mitsot(inner), *op.inner_sitsot(inner)]), []
    for buffer, taps in zip([*op.outer_mitsot(outer), *op.outer_sitsot(outer)], op.info.tap_array, strict=True):
        history = [t.placeholder(t.shape(buffer)[1:], buffer.dtype) for _ in range(-min(taps))]
        given |= {next(tapped): history[tap] for tap in taps}
        histories.append((history, (operands(buffer, "IncSubtensor") or [None, buffer])[1]))
    count = len(histories) + op.info.n_nit_sot
    results = op.fgraph.bind([given[item] if item in given else item.type() for item in inner])[:count]
    results = _with_rows_for_indexes(t, list(results), rows)
    slots, newest = [], []
    for at, result in enumerate(results):
        history, start = histories[at] if at < len(histories) else ([t.placeholder(t.shape(result))], None)
        later = [*history[1:], result]
        slots += [
            Slot(item, pt.zeros(t.shape(item)) if start is None else start[k], later[k])
            for k, item in enumerate(history)
        ]
        newest.append((len(slots) - 1, len(history), start))
    states = _states(t, slots, rows, steps)
    return [
        states[at][1:] if start is None else pt.concatenate([start[: depth - 1], states[at]])
        for at, depth, start in newest
    ]


def _with_rows_for_indexes(t: Translator, results: list[Variable], rows: dict[Variable, Variable]) -> list[Variable]:
    """`x[i]`, where i steps through an array, becomes a row of an array of its own."""
    replaced, steps = {}, dict(rows)
    for item in ancestors(results, blockers=list(t.terms)):
        if kind(item) == "Subtensor":
            source, (first, *rest) = (
                (inputs := item.owner.inputs)[0],
                unflatten_index_variables(inputs[1:], item.owner.op.idx_list),
            )
            if not isinstance(first, slice) and t.varies(first) and not steps.keys() & set(ancestors([source])):
                positions = vectorize_graph(plain(first), steps)
                if not t.varies(positions):
                    replaced[item] = t.placeholder(t.shape(item), item.dtype)
                    rows[replaced[item]] = source[positions][(slice(None), *rest)]
    return list(graph_replace(results, replaced)) if replaced else results


def _states(t: Translator, slots: Sequence[Slot], rows: dict[Variable, Variable], steps: int) -> list[Variable]:
    """Each slot's first value and all later ones."""
    shapes, scope = [t.shape(slot.before) for slot in slots], object()
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()

    def packed(values: Sequence[Variable]) -> Term:
        return t.full(values[0] if len(slots) == 1 else pt.concatenate([item.reshape((-1,)) for item in values]))

    def parts(whole: Variable, leading: tuple[int, ...]) -> list[Variable]:
        spans = zip(ends, ends[1:], shapes, strict=False)
        items = (whole[..., a:b].reshape((*leading, *shape)) if shape else whole[..., a] for a, b, shape in spans)
        return [whole] if len(slots) == 1 else list(items)

    first = packed([slot.first for slot in slots])
    used = set(ancestors([slot.after for slot in slots], blockers=list(t.terms)))
    arrays = {row: t.full(array) for row, array in rows.items() if row in used}
    arrays = arrays or {t.placeholder(()): Term(f"arange({steps})", axes=(Axis(steps),))}
    if math.prod(first.lengths) > MAX_STATE:
        raise Untranslatable(f"a `scan` whose states and outputs have more than {MAX_STATE} numbers")
    if any(item.scope for item in (first, *arrays.values())):
        raise Untranslatable("a `scan` within a `scan`")
    state, time, arguments = t.placeholder(first.lengths), Axis(steps), []
    arguments.append(t.terms.setdefault(state, terms.named(t.names.fresh("state"), first.axes, scope)))
    t.terms |= {slot.before: t.term(part) for slot, part in zip(slots, parts(state, ()), strict=True)}
    for row, array in arrays.items():
        if met := time.meet(array.axes[0]):
            time = met
        else:
            arrays[row] = terms.without_names(array, [-len(array.axes)])
        arguments.append(t.terms.setdefault(row, terms.named(t.names.fresh("row"), array.axes[1:], scope)))
    for slot in slots:
        t.translate(slot.after)
    body, _ = terms.fit(packed([slot.after for slot in slots]), first.axes)
    step = Function("", (body,), arguments=arguments, own=scope)
    whole = t.placeholder((steps + 1, *first.lengths))
    t.terms[whole] = terms.call("scan", (Axis(steps + 1), *first.axes), step, first, *arrays.values())
    return parts(whole, (steps + 1,))
