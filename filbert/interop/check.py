"""Comparing an imported model with PyMC's: each variable's log density, the gradient, and all that is stored."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rewrite_pregrad

from filbert.core.errors import FilbertError, ModelError
from filbert.graph.node import values_at
from filbert.interop.graphs import PYTHON, Variable
from filbert.interop.listing import Listing
from filbert.interop.statements import Translation
from filbert.models.binding import bind
from filbert.models.model import Model

type Arrays = list[NDArray[Any]]

POINTS = 3
RADII = 1.0, 1.0, 1.0, 0.3, 0.1, 0.1, 0.03, 0.01, 0.01, 1e-3, 1e-3, 1e-4, 1e-4, 1e-5
# PyTensor computes with some of a model's constants in f32.
TOLERANCE, F32_TOLERANCE = 2e-6, 1e-3
# Below this log density, PyMC's own formulas may have lost most of their digits.
FAR_TAIL = -15.0


class Reference:
    """PyMC's side, which PyTensor interprets. It adds the rewrites that PyMC samples with only if `is_rewritten`."""

    def __init__(self, translation: Translation, densities: Mapping[Variable, Variable], is_rewritten: bool) -> None:
        model, self.free = translation.model, list(translation.start.point)
        groups = translation.parameters, translation.stored, translation.jacobians
        graphs = iter(model.replace_rvs_by_values([item for group in groups for item in group.values()]))
        parameters, stored, jacobians = ({name: next(graphs) for name in group} for group in groups)
        self.names, self.stored = [item.name for item in densities], list(stored)
        terms = [*densities.values(), *(pt.sum(jacobians.get(name, 0.0)) for name in self.names)]
        terms = list(rewrite_pregrad(terms)) if is_rewritten else terms
        slopes = [item.type() for item in parameters.values()]
        pulled = pt.add(*(pt.sum(item * slope) for item, slope in zip(parameters.values(), slopes, strict=True)), 0)
        self.parameters = self._function(self.free, list(parameters.values()))
        self.pull_back = self._function([*self.free, *slopes], self._gradient(pulled))
        whole = pt.add(*map(pt.sum, terms))
        self._evaluate = self._function(self.free, [*terms, *self._gradient(whole), *stored.values()])

    def _gradient(self, output: Variable) -> list[Variable]:
        return list(pytensor.grad(output, self.free, disconnected_inputs="ignore"))

    @staticmethod
    def _function(inputs: list[Variable], outputs: list[Variable]) -> Any:
        return pytensor.function(inputs, outputs, mode=PYTHON, on_unused_input="ignore", allow_input_downcast=True)

    def evaluate(self, point: Arrays) -> tuple[Arrays, Arrays, Arrays, Arrays] | None:
        """The pointwise log densities, the Jacobians, the gradient and what is stored, if the density is finite."""
        try:
            results, count = self._evaluate(*point), len(self.names)
        except (ParameterValueError, np.linalg.LinAlgError):
            return None
        end = 2 * count + len(point)
        is_finite = all(np.isfinite(item).all() for item in results[:end])
        return (
            (results[:count], results[count : 2 * count], results[2 * count : end], results[end:])
            if is_finite
            else None
        )


class Check:
    def __init__(self, translation: Translation, listing: Listing) -> None:
        self.translation, self.owners = translation, listing.owners
        is_single = any(free.dtype == "float32" for free in translation.start.point)
        self.tolerance = F32_TOLERANCE if is_single else TOLERANCE
        with self._explained():
            self.model = Model(listing.text)
            self.bound = bound = bind(self.model, listing.data, constrained=True)
            self.terms = [term.total for term in bound.terms]
            self.nodes = [*self.terms, *bound.gradients, *(bound.stored[name] for name in translation.stored)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FilbertError as error:
            line = getattr(error, "line", None)
            subject = f"`{self.owners[line - 1]}`" if line and self.owners[line - 1] else "The model"
            raise type(error)(f"{subject} cannot be imported. Its translation is refused. {error}") from None

    def run(self, densities: Mapping[Variable, Variable]) -> None:
        """PyTensor's rewrites take long, and are seldom needed."""
        with suppress(Exception):  # some of PyMC's graphs only run once they are rewritten
            if not self._failure(Reference(self.translation, densities, is_rewritten=False)):
                return
        try:
            failure = self._failure(Reference(self.translation, densities, is_rewritten=True))
        except (ValueError, TypeError, IndexError, NotImplementedError, AssertionError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise ModelError(f"The import cannot be checked, because PyMC fails on the model: {reason}") from error
        if failure:
            raise ModelError(failure)

    def _failure(self, reference: Reference) -> str | None:
        random, passed = np.random.default_rng(0), 0
        failure = (
            "The import cannot be checked, because PyMC's log density or gradient is not finite near its initial "
            "point. `model.debug()` shows why. An `initval` may help."
        )
        for radius in RADII:
            point = [
                item + random.uniform(-radius, radius, item.shape) for item in self.translation.start.point.values()
            ]
            if theirs := reference.evaluate(point):
                if difference := next(self._differences(reference, point, *theirs), None):
                    failure = f"The import is refused, because it differs from PyMC's model: {difference}."
                    if all(np.min(item, initial=0) > FAR_TAIL for item in theirs[0]):
                        break
                elif (passed := passed + 1) == POINTS:
                    return None
        return failure

    def _differences(
        self,
        reference: Reference,
        point: Arrays,
        pointwise: Arrays,
        jacobians: Arrays,
        gradient: Arrays,
        stored: Arrays,
    ) -> Iterator[str]:
        names = list(self.translation.parameters)
        values = dict(zip(names, reference.parameters(*point), strict=True))
        vector = np.concatenate([np.ravel(values[name]) for name in self.bound.parameters], dtype=np.float64)
        results = iter(values_at(self.nodes, vector))
        totals = dict.fromkeys(reference.names, 0.0)
        for term in self.bound.terms:
            totals[self.owners[term.place.line - 1]] += float(next(results))
        slopes = {name: next(results) for name in self.bound.parameters}
        for name, density, jacobian in zip(reference.names, pointwise, jacobians, strict=True):
            size = np.abs(density).sum() + abs(jacobian)
            yield from self._compare(f"the log density of `{name}`", totals[name], density.sum() + jacobian, size)
        for name, value in zip(reference.stored, stored, strict=True):
            yield from self._compare(f"`{name}`", next(results), value)
        pulled = reference.pull_back(*point, *(slopes[name] for name in names))
        for free, ours, theirs in zip(reference.free, pulled, gradient, strict=True):
            name = self.translation.model.values_to_rvs[free].name
            yield from self._compare(f"the gradient in `{name}`", ours, theirs, 10 * np.abs(theirs).max())

    def _compare(self, subject: str, ours: Any, theirs: Any, size: float = 0.0) -> Iterator[str]:
        ours, theirs = np.asarray(ours), np.asarray(theirs, np.float64)
        if ours.shape != theirs.shape:
            yield f"{subject} has the shape {ours.shape}, where PyMC has {theirs.shape}"
        elif not (close := np.isclose(ours, theirs, self.tolerance, self.tolerance * (1 + size), True)).all():
            at = np.argmin(close)
            yield f"{subject} is {ours.flat[at]:.10g}, where PyMC has {theirs.flat[at]:.10g}"
