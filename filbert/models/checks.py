"""Checking values that are known at binding, with errors that name the column and the row."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from filbert.core.errors import DataError, FilbertError, ModelError
from filbert.graph.node import Kind, Node, Shape, lengths
from filbert.models.data.column import describe_place
from filbert.models.data.dimensions import Dimensions
from filbert.models.law import Requirement
from filbert.models.model import Model
from filbert.models.syntax import Expression, Name, Place


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Give a place to any model error that has none."""
    try:
        yield
    except ModelError as error:
        raise (error if error.line else place.error(str(error))) from None


def _is_finite(values: Any) -> Any:
    return np.isfinite(values).all()


class Checks:
    def __init__(self, model: Model, dimensions: Dimensions) -> None:
        self.model, self.dimensions = model, dimensions
        self.branches = 0  # inside `where`, which may leave out values that are not valid

    def unsettled(self, requirements: Iterable[Requirement], outcome: Expression) -> list[Node]:
        """Check the requirements that are known now, and give the conditions of the rest."""
        conditions = []
        for requirement in requirements:
            holds = requirement.holds
            if holds.is_known and holds.satisfies(np.ndarray.all):
                continue
            if self.branches or not holds.is_known:
                conditions.append(holds)
            else:
                raise self.refuse(requirement.subject, holds, requirement.expression or outcome, requirement.rule)
        return conditions

    def require_finite(self, node: Node, expression: Expression) -> None:
        is_column = isinstance(expression, Name) and expression.name in self.model.data
        is_computed = node.is_known and node.kind is not Kind.CONSTANT and not is_column
        if is_computed and not self.branches and not node.satisfies(_is_finite):
            raise self.refuse(node, node.apply("abs") < np.inf, expression, "this must be finite")

    def refuse(self, subject: Node, holds: Node, expression: Expression, rule: str) -> FilbertError:
        """The error for the first place where `holds` is 0."""
        flat, values = int(np.argmin(np.asarray(holds.value) != 0)), np.asarray(subject.value)
        is_element = subject.is_known and subject.lengths in (holds.lengths, ())
        found = (
            f"{rule}, but it is {np.broadcast_to(values, holds.lengths).flat[flat]:.15g}"
            if is_element
            else f"{rule}, but it is not"
        )
        if columns := " and ".join(f"`{name}`" for name in self.columns_in(expression)):
            return DataError(expression.place.explain(f"{found}{self.describe_place(flat, holds.shape)} of {columns}."))
        return expression.place.error(f"{found}.")

    def describe_place(self, flat: int, shape: Shape) -> str:
        lines: Any = self.dimensions.get(shape[0].name).lines if shape and shape[0].name else None
        return describe_place(flat, lengths(shape), lines) or " in the value"

    def columns_in(self, expression: Expression) -> list[str]:
        """The data that an expression reads, directly or through definitions."""
        names = list(dict.fromkeys(item.name for item in expression.names()))
        for name in names:
            if name in self.model.definitions:
                names += [item.name for item in self.model.definitions[name].value.names() if item.name not in names]
        return [name for name in dict.fromkeys(names) if name in self.model.data]
