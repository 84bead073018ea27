"""Rules for matrix products, factorisations, solvers and convolutions."""

import numpy as np
import pytensor.tensor as pt

from filbert.interop import terms
from filbert.interop.graphs import Untranslatable, Variable, core_op, kind, operands, plain
from filbert.interop.indexing import gather, sum_by
from filbert.interop.terms import Term, arrange, call
from filbert.interop.translator import RULES, Translator, rule

SOLVERS = "SolveTriangular", "CholeskySolve", "Solve"
MOST_MATRICES = 32


def _transposed(matrix: Term) -> Term:
    return arrange(matrix, [-1, -2])


def _product(left: Term, right: Term) -> Term:
    if not left.axes[-1].meet(right.axes[0]):
        right = terms.without_names(right, [-len(right.axes)])
    return terms.joined("@", left, right, axes=(*left.axes[:-1], *right.axes[1:]))


@rule("Dot")
def _dot(t: Translator, out: Variable, a: Variable, b: Variable) -> Term | Variable:
    """PyTensor multiplies vectors as matrices of one row or column."""
    if core_op(out).__module__.startswith("pytensor.sparse"):
        return _sparse_dot(t, out, a, b)
    if out.dtype == "bool":  # whose sums are unions
        return pt.dot(a.astype("float64"), b) > 0
    (rows, inner), columns = t.shape(a), t.shape(b)[1]
    if inner == 1:
        if columns > 1:
            return a * b
        return arrange(terms.infix("*", arrange(t.term(a), [-2]), arrange(t.term(b), [])), [-1, None])
    left = t.full(a) if rows > 1 else terms.expanded(arrange(t.term(a), [-1]), [inner])
    right = t.full(b) if columns > 1 else terms.expanded(arrange(t.term(b), [-2]), [inner])
    product = _product(left, right)
    return arrange(product, [-1, None]) if columns == 1 else product


@rule("StructuredDot")
def _sparse_dot(t: Translator, out: Variable, a: Variable, b: Variable) -> Term:
    if t.varies(a) or not hasattr(matrix := t.value(a), "tocoo"):
        raise Untranslatable("a product with a sparse matrix, other than of constant data on its left")
    entries, width = matrix.tocoo(), t.size(b) // t.shape(b)[0]
    sources, targets = ((at[:, None] * width + np.arange(width)).ravel() for at in (entries.col, entries.row))
    products = terms.infix("*", t.constant(entries.data.repeat(width)), gather(t, b, sources))
    return sum_by(t, products, targets, t.shape(out))


@rule("Convolve1d")
def _convolve(t: Translator, out: Variable, x: Variable, y: Variable, is_full: Variable) -> Variable:
    x, y = sorted((x, y), key=lambda item: -t.shape(item)[-1])
    length, width = t.shape(x)[-1], t.shape(y)[-1]
    positions = np.arange(t.shape(out)[-1])[:, None] - np.arange(width) + (0 if t.truth(is_full) else width - 1)
    windows = x[..., positions.clip(0, length - 1)] * ((positions >= 0) & (positions < length))
    return (windows * y[..., None, :]).sum(-1)


@rule("Blockwise")
def _batched(t: Translator, out: Variable, *inputs: Variable) -> Term | Variable:
    op, name, count = core_op(out), kind(out), out.owner.op.batch_ndim(out.owner)
    batch = t.shape(out)[:count]
    if name == "Convolve1d":
        return RULES[name](t, out, *inputs)

    def single(at: tuple[int, ...]) -> Variable:
        cores = [item[tuple(np.minimum(at, np.array(t.shape(item)[:count], int) - 1).tolist())] for item in inputs]
        return op.make_node(*cores).outputs[out.index]

    if np.prod(batch) == 1:
        return single((0,) * count)
    if name == "Dot":
        return (inputs[0][..., :, None, :] * inputs[1].mT[..., None, :, :]).sum(-1)
    if name in SOLVERS and np.prod(t.shape(inputs[0])[:count]) == 1:
        rows = pt.moveaxis(inputs[1], count, 0)
        solver = type(op)(**op._props_dict() | {"b_ndim": 2})
        solved = solver(inputs[0][(0,) * count], rows.reshape((t.shape(rows)[0], -1)))
        return pt.moveaxis(solved.reshape(t.shape(rows)), 0, count)
    if np.prod(batch) > MOST_MATRICES:
        raise Untranslatable(f"the operation `{op}` on more than {MOST_MATRICES} arrays at once")
    return pt.stack([single(at) for at in np.ndindex(batch)]).reshape(t.shape(out))


@rule("Cholesky")
def _cholesky(t: Translator, out: Variable, a: Variable) -> Term:
    matrix = t.full(a if out.owner.op.lower else a.T)
    factor = call("cholesky", matrix.axes, matrix)
    return factor if out.owner.op.lower else _transposed(factor)


def _solved(lower: Term, b: Term, transposed: bool) -> Term:
    if not lower.axes[0].meet(b.axes[0]):
        b = terms.without_names(b, [-len(b.axes)])
    return call("solve_triangular", b.axes, lower, b, **({"transposed": True} if transposed else {}))


@rule(*SOLVERS)
def _solve(t: Translator, out: Variable, a: Variable, b: Variable) -> Term | Variable:
    op = out.owner.op
    if kind(out) == "Solve":
        if op.assume_a != "pos":
            return pt.dot(pt.linalg.inv(a), b)
        return pt.linalg.cho_solve((pt.linalg.cholesky(a, lower=op.lower), op.lower), b)
    if getattr(op, "unit_diagonal", False):
        a = pt.fill_diagonal(a, 1.0)
    lower = t.full(a if op.lower else a.T)
    if kind(out) == "CholeskySolve":
        return _solved(lower, _solved(lower, t.full(b), False), True)
    return _solved(lower, t.full(b), not op.lower)


@rule("MatrixInverse", "Det", "SLogDet")
def _eliminated(t: Translator, out: Variable, a: Variable) -> Term | Variable:
    matrix = t.full(a)
    if kind(out) == "MatrixInverse":
        return call("inv", matrix.axes[::-1], matrix)
    if kind(out) == "SLogDet" and out.index == 0:
        return pt.sign(pt.linalg.det(a))
    return call("det" if kind(out) == "Det" else "logabsdet", (), matrix)


def cholesky_factor(t: Translator, covariance: Variable) -> Variable | None:
    """The L of a matrix that is written L Lᵀ, if L is known to be a Cholesky factor."""
    left, right = operands(covariance, "Dot") or (None, None)
    if left is None or left.ndim != 2 or operands(right, "DimShuffle") != [left]:
        return None
    term = t.term(plain(left))
    return left if term in t.factors.values() or term.form.startswith("cholesky(") else None
