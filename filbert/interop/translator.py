"""Turning PyTensor variables into terms, by a table of rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RNGConsumerOp

from filbert.interop import terms
from filbert.interop.graphs import Facts, Level, Untranslatable, Variable, core_op, inlined, kind
from filbert.interop.listing import Names
from filbert.interop.terms import Column, Term

# A rule takes the translator, a variable and its operation's inputs. It gives a term, or a simpler variable.
type Rule = Callable[..., Term | Variable]

RULES: dict[str, Rule] = {}
LONGEST_LIST = 6
MOST_STEPS_ON_DATA = 8  # which are written out. Longer computations on data alone are done now.
DEPTH_AT_ONCE = 30


def rule(*operations: str) -> Callable[[Rule], Rule]:
    def enter(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, function))
        return function

    return enter


class Translator(Facts):
    """A variable's term broadcasts to its shape. A model's own variables are entered in `terms` by the caller."""

    def __init__(self, names: Names) -> None:
        super().__init__()
        self.names = names
        self.terms: dict[Variable, Term] = {}
        self.factors: dict[Variable, Term] = {}  # of packed Cholesky factors, the matrix
        self.scans: dict[Any, list[Variable]] = {}
        self._columns: dict[Any, list[Column]] = {}

    def translate(self, root: Variable) -> Term:
        """Like `term`, but a deep graph is taken in layers, which spares Python's stack."""
        depths: dict[Variable, int] = {}
        for node in toposort([root], blockers=self.terms):
            depth = 1 + max((depths.get(item, 0) for item in node.inputs), default=0)
            depths |= dict.fromkeys(node.outputs, depth)
            if self.varies(output := node.outputs[0]) and depth % DEPTH_AT_ONCE == 0:
                with contextlib.suppress(Untranslatable):
                    self.shape(output)
                    self.term(output)
        return self.term(root)

    def term(self, variable: Variable) -> Term:
        if variable not in self.terms:
            if self.varies(variable) or kind(variable) in ("Alloc", "Second"):
                self.terms[variable] = self._by_rule(variable)
            else:
                self.terms[variable] = self._on_data(variable) or self.constant(self.value(variable))
        return self.terms[variable]

    def full(self, variable: Variable) -> Term:
        """A term with exactly the variable's shape."""
        if not self.size(variable):
            raise Untranslatable("an array with no elements")
        return terms.expanded(self.term(variable), self.shape(variable))

    def _by_rule(self, variable: Variable) -> Term:
        if variable.owner is None:
            raise Untranslatable(f"`{variable}`, which is not part of the model")
        op = variable.owner.op
        if isinstance(op, RNGConsumerOp):
            raise Untranslatable(
                f"a random draw, `{variable.name or op}`, in place of a variable of the model. A `scan` "
                "needs the variables that it reads in `non_sequences`"
            )
        if found := RULES.get("Blockwise" if type(op).__name__ == "Blockwise" else kind(variable)):
            result = found(self, variable, *variable.owner.inputs)
        elif isinstance(op, OpFromGraph):
            result = inlined(variable)
        else:
            raise Untranslatable(f"the operation `{core_op(variable)}`")
        return result if isinstance(result, Term) else self.term(result)

    def _on_data(self, variable: Variable) -> Term | None:
        """A short computation on named data, which is then plain to read."""
        if self.level(variable) is Level.CONSTANT or not np.isfinite(self.peek(variable)).all():
            return None
        steps = toposort([variable], blockers=[item for item, term in self.terms.items() if not term.parts])
        if sum(self.level(node.outputs[0]) is Level.DATA for node in steps) <= MOST_STEPS_ON_DATA:
            with contextlib.suppress(Untranslatable):
                return self._by_rule(variable)
        return None

    def constant(self, value: Any) -> Term:
        values = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
        if values.dtype.kind not in "biuf" or not values.size:
            raise Untranslatable(f"an array of {values.dtype}" if values.size else "an array with no elements")
        first = values.flat[0]
        if (values.flat[:100] == first).all() and (values == first).all():
            return terms.number(first)
        if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
            if not values.ndim:
                return terms.number(first)
            # Data is finite, so each other value is put in by `where`.
            odd = values.flat[np.argmin(is_finite)]
            places = np.isnan(values) if np.isnan(odd) else values == odd
            rest = self.constant(np.where(places, 0, values))
            term = terms.elementwise("where", self.constant(places), terms.number(odd), rest)
            term.is_inline = True
            return term
        core, places = values.squeeze(), iter(range(-values.squeeze().ndim, 0))
        is_short = core.ndim == 1 and core.size <= LONGEST_LIST
        term = terms.stack(list(map(terms.number, core))) if is_short else self.column(core)
        return terms.arrange(term, [next(places) if length > 1 else None for length in values.shape])

    def column(self, values: NDArray[Any], purpose: Any = None) -> Column:
        """One for all equal arrays that have the same purpose."""
        alike = self._columns.setdefault((purpose, values.shape, values.flat[:20].astype(float).tobytes()), [])
        if not (found := next((item for item in alike if np.array_equal(item.values, values)), None)):
            alike.append(found := Column("", axes=terms.unnamed(values.shape, is_open=True), values=values))
        return found
