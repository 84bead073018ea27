"""Rules for operations that select, move or join elements."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor.subtensor import unflatten_index_variables

from filbert.interop import terms
from filbert.interop.graphs import Untranslatable, Variable, kind, plain
from filbert.interop.listing import label_text
from filbert.interop.terms import Axis, Column, Term, elementwise, infix, unnamed
from filbert.interop.translator import LONGEST_LIST, Translator, rule


@rule("DimShuffle")
def _shuffle(t: Translator, out: Variable, x: Variable) -> Term:
    return terms.arrange(t.term(x), [None if at == "x" else at - x.ndim for at in out.owner.op.new_order])


@rule("Reshape", "JoinDims", "SplitDims")
def _reshape(t: Translator, out: Variable, x: Variable, *_: Variable) -> Term:
    long = [at - x.ndim for at, length in enumerate(t.shape(x)) if length != 1]
    if [t.shape(x)[at] for at in long] == [length for length in t.shape(out) if length != 1]:
        return terms.arrange(t.term(x), [None if length == 1 else long.pop(0) for length in t.shape(out)])
    return terms.reshape(t.full(x), unnamed(t.shape(out)))


@rule("MakeVector")
def _vector(t: Translator, out: Variable, *items: Variable) -> Term:
    return terms.stack(list(map(t.term, items)))


@rule("Join")
def _join(t: Translator, out: Variable, *items: Variable) -> Term | Variable:
    axis, items = out.owner.op.axis, tuple(item for item in items if t.size(item))
    if len(items) == 1:
        return items[0]
    others = [at - out.ndim for at in range(out.ndim) if at != axis]
    if all(t.shape(item)[axis] == 1 for item in items):
        slices = [terms.arrange(t.term(item), others) for item in items]
        if np.broadcast_shapes(*(item.lengths for item in slices)) != (
            rest := tuple(t.shape(out)[at] for at in others)
        ):
            slices[0] = terms.expanded(slices[0], rest)
        return terms.stack(slices, axis)
    if len(items) == 2 and axis == 0 and (states := _whole_scan(t, *items)):
        return states
    parts, axes = [], unnamed(t.shape(out))
    for item in items:
        if out.ndim == 1 and t.size(item) == 1:
            parts.append(terms.arrange(t.term(item), []))
            continue
        part = t.full(item)
        own = Term("", axes=(*part.axes[:axis], Axis(1), *part.axes[axis + 1 :]))
        fitted, axes = terms.fit(own, axes)
        clashes = [at for at in others if fitted.axes[at] is not own.axes[at]]
        parts.append(terms.without_names(part, clashes))
    return Term(f"concatenate([{terms.holes(len(parts))}]{f', axis={axis}' * bool(axis)})", tuple(parts), axes)


def _whole_scan(t: Translator, first: Variable, rest: Variable) -> Term | None:
    """PyTensor's scan leaves out the first state, which models often put back."""
    later = t.term(rest)
    if t.shape(first)[0] != 1 or later.form != "{}[1:]" or not later.operands[0].form.startswith("scan("):
        return None
    given, own = terms.arrange(t.term(first), range(1 - first.ndim, 0)), later.operands[0].operands[1]
    return later.operands[0] if given is own or (own.number is not None and given.number == own.number) else None


@rule("Split")
def _split(t: Translator, out: Variable, x: Variable, sizes: Variable) -> Variable:
    ends = np.cumsum([0, *t.value(sizes)]).tolist()
    return x[(*[slice(None)] * out.owner.op.axis, slice(ends[out.index], ends[out.index + 1]))]


def _key(t: Translator, out: Variable, indexes: Sequence[Variable]) -> list[tuple[Any, Variable | None]]:
    """For each axis that is indexed, a slice or positions, with the variable that holds those."""
    key: list[tuple[Any, Variable | None]] = []
    for item in unflatten_index_variables(indexes, out.owner.op.idx_list):
        if isinstance(item, slice):
            ends = (None if end is None else int(t.value(end)) for end in (item.start, item.stop, item.step))
            key.append((slice(*ends), None))
        elif (values := np.asarray(t.value(item))).dtype == bool:
            key += [(positions, None) for positions in values.nonzero()]
        else:
            key.append((values, item))
    return key


def _slice_text(item: slice, length: int) -> str:
    chosen = range(length)[item]
    if chosen == range(length):
        return ":"
    if chosen.step == 1:
        return f"{item.start if chosen.start else ''}:{item.stop if chosen.stop < length else ''}"
    return ":".join("" if end is None else str(end) for end in (item.start, item.stop, item.step))


def _position_text(axis: Axis, position: int) -> str | None:
    """The label where it can be written. Among labels that are numbers, the language refuses a position."""
    if not -axis.length <= position < axis.length:
        return None
    if axis.labels is not None and label_text(label := axis.labels[position]):
        return label_text(str(label)) if all(map(label_text, axis.labels[:100])) else None
    return None if axis.labels is not None and isinstance(label, Real) else str(position)


def _column(t: Translator, holder: Variable | None) -> Column | None:
    """The named data that an index is."""
    term = None if holder is None else t.terms.get(plain(holder))
    return term if isinstance(term, Column) and term.form else None


def _picker(t: Translator, positions: NDArray[Any], axis: Axis, holder: Variable | None, purpose: Any) -> Column:
    """A column that picks these positions from an axis. It is the model's own data if that will do."""
    own = _column(t, holder)
    if positions.min() < -axis.length or positions.max() >= axis.length:
        raise Untranslatable(f"an index that is out of range for {axis.length} elements")
    positions = np.where(positions < 0, positions + axis.length, positions)
    columns = [own] if own and np.array_equal(own.values, positions) else []
    for column in (*columns, t.column(positions, (purpose, axis.length)), t.column(positions, object())):
        target = column.target or Axis(axis.length, is_open=True)
        if not target.final.is_open and not target.final.name:
            axis.closed()
        if target.length == axis.length and target.meet(axis) and axis.final.name in (None, target.final.name):
            column.target, column.hint = target, f"{axis.final.name}_index" if axis.final.name else "index"
            break
    return column


def select(t: Translator, source: Term, key: Sequence[tuple[Any, Variable | None]], purpose: Any = "index") -> Term:
    """`purpose` tells apart the columns of equal positions."""
    items, pickers, axes, places = [], [], [], []
    for at, axis in enumerate(source.axes):
        item, holder = key[at] if at < len(key) else (slice(None), None)
        if isinstance(item, slice):
            items.append(_slice_text(item, axis.length))
            axes.append(axis if items[-1] == ":" else Axis(len(range(axis.length)[item])))
            continue
        places.append(at)
        is_written = not item.ndim or (item.ndim == 1 and item.size <= LONGEST_LIST and _column(t, holder) is None)
        if is_written and (texts := [_position_text(axis.closed(), at) for at in item.flat]) and None not in texts:
            text = terms.literal(", ".join(map(str, texts)))
            pickers.append(Term(f"[{text}]" if item.ndim else text, axes=unnamed(item.shape)))
        else:
            pickers.append(_picker(t, item, axis, holder, purpose))
        items.append("{}")
    fitted, picked = terms.together(pickers) if pickers else ([], ())
    if fitted != pickers:
        return select(t, source, [(item, None) for item, _ in key], object())
    # As in NumPy, the picked axes replace the indexes if those stand together, and otherwise come first.
    at = places[0] if places and places[-1] - places[0] == len(places) - 1 else 0
    return terms.indexed(source, items, (*axes[:at], *picked, *axes[at:]), pickers)


@rule("Subtensor", "AdvancedSubtensor")
def _subtensor(t: Translator, out: Variable, x: Variable, *indexes: Variable) -> Term | Variable:
    key, term, shape = _key(t, out, indexes), t.term(x), t.shape(x)
    if not t.size(out):
        raise Untranslatable("an array with no elements")
    arrays = [at for at, (item, _) in enumerate(key) if not isinstance(item, slice)]
    if len(arrays) == 1 and np.array_equal(key[arrays[0]][0], np.arange(shape[arrays[0]])):
        key[arrays.pop()] = slice(None), None
    if not any(key[at][0].ndim for at in arrays):
        # Along an axis that the term is only broadcast to, every element is the same.
        first = len(shape) - len(term.axes)
        key = [
            item if length == shape[at] else (slice(None) if isinstance(item[0], slice) else np.array(0), None)
            for at, (item, length) in enumerate(zip(key[first:], term.lengths, strict=False), first)
        ]
        return _entry(term, key) or _under_view(t, term, key) or select(t, term, key)
    return select(t, t.full(x), key)


def _under_view(t: Translator, term: Term, key: Sequence[tuple[Any, Variable | None]]) -> Term | None:
    """A selection from `x[:, None]` or the like is made from x."""
    base, order = term.view or (term, ())
    if not term.view or [at for at in order if at] != list(range(-len(base.axes), 0)):
        return None
    pairs = list(zip(order, [*key, *[(slice(None), None)] * (len(order) - len(key))], strict=True))
    kept = [at for at, (item, _) in pairs if isinstance(item, slice)]
    chosen = select(t, base, [item for at, item in pairs if at])
    places = iter(range(-len(chosen.axes), 0))
    return terms.arrange(chosen, [at and next(places) for at in kept])


def _entry(term: Term, key: Sequence[tuple[Any, Variable | None]]) -> Term | None:
    """An item of a list, if the key selects just one."""
    places = [at for at, (item, _) in enumerate(key) if not isinstance(item, slice) or item != slice(None)]
    if len(places) != 1 or isinstance(position := key[places[0]][0], slice):
        return None
    is_list = term.form.startswith("[") if places == [0] else term.form.endswith(f"], axis={places[0]})")
    return term.operands[int(position)] if is_list and not term.form.startswith("concatenate") else None


def gather(t: Translator, x: Variable, positions: NDArray[Any]) -> Term:
    """Elements of x, by their places in C order."""
    if not t.term(x).axes:
        return t.term(x)
    flat = t.full(x) if x.ndim == 1 else terms.reshape(t.full(x), unnamed([t.size(x)]))
    return select(t, flat, [(positions, None)])


def _places(t: Translator, x: Variable) -> NDArray[Any]:
    return np.arange(t.size(x)).reshape(t.shape(x))


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _update(t: Translator, out: Variable, x: Variable, y: Variable, *indexes: Variable) -> Term | Variable:
    op, key = out.owner.op, tuple(item for item, _ in _key(t, out, indexes))
    targets = _places(t, x)[key]
    sources, targets = np.broadcast_to(_places(t, y), targets.shape).ravel(), targets.ravel()
    if not targets.size:
        return x
    is_set = op.set_instead_of_inc
    if not is_set and not getattr(op, "ignore_duplicates", False) and len(np.unique(targets)) < len(targets):
        return infix("+", t.term(x), sum_by(t, gather(t, y, sources), targets, t.shape(x)))
    origins = np.full(t.shape(x), -1)
    origins.flat[targets] = sources
    if (factor := t.factors.get(plain(y))) and t.equals(x, 0):
        unpacked = np.full(factor.lengths, -1)
        unpacked[np.tril_indices(len(unpacked))] = np.arange(t.size(y))
        if np.array_equal(origins, unpacked):
            return factor
    new = gather(t, y, np.maximum(origins, 0))
    if (origins < 0).any():
        new = elementwise("where", t.constant(origins >= 0), new, t.term(x) if is_set else terms.number(0))
    return new if is_set else infix("+", t.term(x), new)


def sum_by(t: Translator, values: Term, targets: NDArray[Any], shape: tuple[int, ...]) -> Term:
    """An array of zeros, to which each value is added at its place in C order."""
    group = _picker(t, targets, Axis(int(np.prod(shape))), None, object())
    values, _ = terms.fit(values, group.axes)
    return terms.reshape(terms.call("sum_by", (), values, group), unnamed(shape))


@rule("ExtractDiag", "Repeat", "PermuteRowElements")
def _moved(t: Translator, out: Variable, x: Variable, *rest: Variable) -> Term:
    if kind(out) == "ExtractDiag" and t.shape(x) == t.shape(out) * 2:
        return terms.call("diag", (matrix := t.full(x)).axes[:1], matrix)
    return gather(t, x, t.value(out.owner.op(pt.constant(_places(t, x)), *rest)))


@rule("AllocDiag")
def _diagonal_matrix(t: Translator, out: Variable, x: Variable) -> Term | Variable:
    if t.shape(out) == t.shape(x) * 2:
        return terms.call("diag", (vector := t.full(x)).axes * 2, vector)
    return out.owner.op.build_inner_graph(x)[0]


@rule("FillDiagonal")
def _filled(t: Translator, out: Variable, x: Variable, value: Variable) -> Variable:
    return pt.switch(t.value(out.owner.op(np.zeros(t.shape(x)), 1.0)), value, x)
