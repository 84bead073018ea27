"""PyMC's initial point, and which parameters need to start there."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.traversal import ancestors

from filbert.interop.graphs import Facts, Level, Untranslatable, Variable
from filbert.interop.regions import default_transform, region_of

RANDOM_START = 2.0  # chains start within this of zero on the real line, unless they are given a value
UNLIKELY = 4.5  # a fall in a prior's log density, which for a normal is three standard deviations


class Start:
    """`point` has the value of each of PyMC's unconstrained variables. `densities` has each variable's log density."""

    def __init__(self, model: Any, densities: Mapping[Variable, Variable]) -> None:
        self.model = model
        asked = {rv: item for rv, item in model.rvs_to_initial_values.items() if not isinstance(item, str | None)}
        graphs = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=asked,
            return_transformed=True,
        )
        facts, self.point, known = Facts(), {}, []
        for rv, graph in zip(model.free_RVs, graphs, strict=True):
            value = np.full(facts.shape(graph), np.nan)
            with contextlib.suppress(Untranslatable, ParameterValueError):
                value = np.asarray(facts.value(graph))
            self.point[model.rvs_to_values[rv]] = np.where(np.isfinite(value), value, 0).astype(graph.dtype)
            known += [rv] * bool(np.isfinite(value).all())
        self._facts = self._at(self.point)
        self._needed = {rv for rv in known if rv in asked or self._is_remote(rv, densities[rv])}
        for rv in reversed(model.free_RVs):
            if rv in self._needed:
                self._needed |= self._in_bounds(rv)

    @staticmethod
    def _at(point: Mapping[Variable, Any]) -> Facts:
        facts = Facts()
        facts.levels, facts.values = dict.fromkeys(point, Level.DATA), dict(point)
        return facts

    def _is_remote(self, rv: Variable, density: Variable) -> bool:
        """Whether the prior all but rules out where a chain would start at random."""
        free = self.model.rvs_to_values[rv]
        nearest = self.point[free].clip(-RANDOM_START, RANDOM_START)
        if (nearest == self.point[free]).all():
            return False
        try:
            fall = self._facts.value(density) - self._at(self.point | {free: nearest}).value(density)
        except (Untranslatable, ParameterValueError):
            return False
        return bool((fall > UNLIKELY).any())

    def _in_bounds(self, rv: Variable) -> set[Variable]:
        """The parameters on which the bounds of one depend."""
        transforms = self.model.rvs_to_transforms[rv], default_transform(rv)
        regions = filter(None, (region_of(Facts(), transform, rv) for transform in transforms))
        bounds = [bound for region in regions for bound in (region.lower, region.upper) if bound is not None]
        return {*ancestors(bounds, blockers=self.model.basic_RVs)} & {*self.model.free_RVs}

    def value(self, rv: Variable, parameter: Variable) -> Any:
        """The first value of a parameter that stands for `rv`, or None if it may start at random."""
        if rv not in self._needed:
            return None
        # The way through PyMC's transform and back leaves noise in the last digits.
        value = self._facts.value(self.model.replace_rvs_by_values([parameter])[0])
        return np.vectorize(lambda number: float(f"{number:.14g}"))(value)
