"""Comparing an imported model with PyMC's: each variable's log density, the gradient, and all that is stored."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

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
SEARCH = 100  # for a valid point, if the initial one is not
# PyTensor computes with some of a model's constants in f32.
TOLERANCE, F32_TOLERANCE = 2e-6, 1e-3
# Below this log density, PyMC's own formulas may have lost most of their digits.
FAR_TAIL = -15.0


class Results(NamedTuple):
    pointwise: Arrays
    jacobians: Arrays
    gradient: Arrays
    stored: Arrays

    @property
    def total(self) -> float:
        return float(sum(item.sum() for item in (*self.pointwise, *self.jacobians)))


class Reference:
    """PyMC's side, which PyTensor interprets. It adds the rewrites that PyMC samples with only if `is_rewritten`."""

    def __init__(self, translation: Translation, densities: Mapping[Variable, Variable], is_rewritten: bool) -> None:
        model, self.free = translation.model, list(translation.start.point)
        groups = translation.parameters, translation.stored, translation.jacobians
        graphs = iter(model.replace_rvs_by_values([item for group in groups for item in group.values()]))
        parameters, stored, jacobians = ({name: next(graphs) for name in group} for group in groups)
        self.names = [item.name for item in densities]
        outputs = [*densities.values(), *(pt.sum(jacobians.get(name, 0.0)) for name in self.names), *stored.values()]
        outputs = list(rewrite_pregrad(outputs)) if is_rewritten else outputs
        slopes = [item.type() for item in parameters.values()]
        pulled = [item * slope for item, slope in zip(parameters.values(), slopes, strict=True)]
        self.parameters = self._function(self.free, list(parameters.values()))
        self.pull_back = self._function([*self.free, *slopes], self._gradient(pulled))
        self._evaluate = self._function(self.free, [*self._gradient(outputs[: 2 * len(self.names)]), *outputs])

    def _gradient(self, terms: list[Variable]) -> list[Variable]:
        return list(pytensor.grad(sum(map(pt.sum, terms)), self.free, disconnected_inputs="ignore"))

    @staticmethod
    def _function(inputs: list[Variable], outputs: list[Variable]) -> Any:
        return pytensor.function(inputs, outputs, mode=PYTHON, on_unused_input="ignore", allow_input_downcast=True)

    def evaluate(self, point: Arrays) -> Results | None:
        """None unless the log density is finite."""
        try:
            arrays, count = self._evaluate(*point), len(self.names)
        except (ParameterValueError, np.linalg.LinAlgError):
            return None
        gradient, rest = arrays[: len(point)], arrays[len(point) :]
        results = Results(rest[:count], rest[count : 2 * count], gradient, rest[2 * count :])
        return results if np.isfinite(results.total) else None

    def slope(self, point: Arrays, at: int, step: NDArray[Any]) -> float:
        """The change in the log density over a small step in one variable, by central differences."""
        ahead, behind = (self.evaluate([*point[:at], point[at] + move, *point[at + 1 :]]) for move in (step, -step))
        return (ahead.total - behind.total) / 2 if ahead and behind else np.nan


class Check:
    def __init__(self, translation: Translation, listing: Listing) -> None:
        self.translation, self.owners = translation, listing.owners
        self.random = np.random.default_rng(0)
        is_single = any(free.dtype == "float32" for free in translation.start.point)
        self.tolerance = F32_TOLERANCE if is_single else TOLERANCE
        try:
            self.model = Model(listing.text)
            self.bound = bound = bind(self.model, listing.data, constrained=True)
            totals = [term.total for term in bound.terms]
            self.nodes = [*totals, *bound.gradients, *(bound.stored[name] for name in translation.stored)]
        except FilbertError as error:
            owner = self.owners[int(line[1]) - 1] if (line := re.match(r"Line (\d+)", str(error))) else ""
            subject = f"`{owner}`" if owner else "The model"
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

    def _near(self, centre: Arrays, radius: float) -> Arrays:
        return [item + self.random.uniform(-radius, radius, item.shape) for item in centre]

    def _points(self, reference: Reference) -> Iterator[tuple[float, Arrays, Results]]:
        """Points with a finite log density, ever closer to the initial point, and then to one that is valid."""
        start = list(self.translation.start.point.values())
        others = filter(reference.evaluate, (self._near(start, 1.0) for _ in range(SEARCH)))
        for centre in itertools.chain([start], itertools.islice(others, 1)):
            for radius in RADII:
                if results := reference.evaluate(point := self._near(centre, radius)):
                    yield radius, point, results

    def _failure(self, reference: Reference) -> str | None:
        passed = 0
        failure = (
            "The import cannot be checked, because PyMC's log density is not finite near its initial point. "
            "`model.debug()` shows why. An `initval` may help."
        )
        for radius, point, theirs in self._points(reference):
            if differences := dict(self._differences(reference, point, theirs, radius)):
                worst = min(differences, key=differences.__getitem__)
                failure = f"The import is refused, because it differs from PyMC's model: {worst}."
                if not differences[worst]:
                    break
            elif (passed := passed + 1) == POINTS:
                return None
        return failure

    def _differences(
        self, reference: Reference, point: Arrays, theirs: Results, radius: float
    ) -> Iterator[tuple[str, bool]]:
        """Each in words, and whether PyMC's rounding may have caused it."""
        names = list(self.translation.parameters)
        values = dict(zip(names, reference.parameters(*point), strict=True))
        vector = np.concatenate([np.ravel(values[name]) for name in self.bound.parameters], dtype=np.float64)
        ours, totals = iter(values_at(self.nodes, vector)), dict.fromkeys(reference.names, 0.0)
        for term in self.bound.terms:
            totals[self.owners[term.place.line - 1]] += float(next(ours))
        slopes = {name: next(ours) for name in self.bound.parameters}
        tails = [bool(np.min(item, initial=0) < FAR_TAIL) for item in theirs.pointwise]
        for at, (name, density) in enumerate(zip(reference.names, theirs.pointwise, strict=True)):
            expected, size = density.sum() + theirs.jacobians[at], np.abs(density).sum() + abs(theirs.jacobians[at])
            yield from self._compare(f"the log density of `{name}`", totals[name], expected, size, tails[at])
        for name, value in zip(self.translation.stored, theirs.stored, strict=True):
            yield from self._compare(f"`{name}`", next(ours), value, 0.0, any(tails))
        for at, found in enumerate(reference.pull_back(*point, *(slopes[name] for name in names))):
            name, expected = self.translation.model.values_to_rvs[reference.free[at]].name, theirs.gradient[at]
            size = 10 * np.abs(expected).max()
            if not np.isfinite(size):  # as where PyTensor, with few rewrites, divides zero by zero
                direction, length = self.random.normal(size=expected.shape), 1e-5 * radius
                expected = reference.slope(point, at, length * direction) / length
                size = 10 * np.abs(found).sum() + 1e-8 * abs(theirs.total) / length
                found = np.nan_to_num(np.sum(found * direction), nan=np.inf)
            yield from self._compare(f"the gradient in `{name}`", found, expected, size, any(tails))

    def _compare(self, subject: str, ours: Any, theirs: Any, size: float, is_tail: bool) -> Iterator[tuple[str, bool]]:
        ours, theirs = np.asarray(ours), np.asarray(theirs, np.float64)
        if ours.shape != theirs.shape:
            yield f"{subject} has the shape {ours.shape}, where PyMC has {theirs.shape}", False
        elif not (close := np.isclose(ours, theirs, self.tolerance, self.tolerance * (1 + size), True)).all():
            at = np.argmin(close)
            yield f"{subject} is {ours.flat[at]:.10g}, where PyMC has {theirs.flat[at]:.10g}", is_tail
