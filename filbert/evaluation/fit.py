"""A fitted model, as its trace records it: the data, and the draws as input vectors."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from filbert.core.errors import ModelError, SettingsError, TraceError
from filbert.core.trace_io import NEEDS_TRACE
from filbert.evaluation.arguments import observed_names, with_data
from filbert.graph.node import values_at
from filbert.models import syntax
from filbert.models.binding import BoundModel, read_data
from filbert.models.data.column import as_labels, labels_at
from filbert.models.data.dimensions import Dimensions, indexed_dimension, label_columns
from filbert.models.expressions import Evaluator
from filbert.models.fingerprints import FINGERPRINTS, fingerprints
from filbert.models.model import ModelSource
from filbert.sampler.trace import WITH_MISSING, Names

if TYPE_CHECKING:
    import xarray as xr

CHECKED_DRAWS, EXACT_GAP, ROUNDED_GAP = 5, 1e-3, 0.5
NEW_DATA_FOR_PYMC = (
    "To predict for new data, pass the trace to `pymc.sample_posterior_predictive` or Bambi's `predict`."
)


class Fit:
    """`points` has a row for each draw of each chain, for a model that is bound `constrained`."""

    def __init__(self, source: ModelSource, trace: xr.DataTree, evaluator: type[Evaluator] = Evaluator) -> None:
        model, data = with_data(source, None)
        if "posterior" not in getattr(trace, "children", ()):
            raise TraceError(NEEDS_TRACE)
        self.model, self.trace, self.names = model, trace, Names(model)
        draws = {name: self._draws(name) for name in model.parameters}
        dimensions = self._dimensions(draws)
        self.is_imported = data is not None
        if self.is_imported:
            _require_same_data(dimensions, read_data(model, data, {}))
        self._require_own_model()
        self.bound = BoundModel(model, dimensions, constrained=True, evaluator=evaluator(model, dimensions))
        self.shape = trace["posterior"].sizes["chain"], trace["posterior"].sizes["draw"]
        self.points = np.empty((self.shape[0] * self.shape[1], self.bound.dimension))
        for name, parameter in self.bound.parameters.items():
            if draws[name].shape[2:] != parameter.input.lengths:
                raise TraceError(
                    f"The trace is not from this model: `{name}` has the shape {draws[name].shape[2:]} there, and "
                    f"{parameter.input.lengths} here."
                )
            self.points[:, parameter.offset :][:, : parameter.input.size] = (
                draws[name].to_numpy().reshape(len(self.points), -1)
            )

    def _require_own_model(self) -> None:
        """Draws from another sampler have no record of theirs."""
        if (recorded := self.trace["posterior"].attrs.get(FINGERPRINTS)) is None:
            return
        left, advice = recorded.split(), "Sample again, or use the model as it was fitted."
        for digest, place in fingerprints(self.model):
            if digest not in left:
                message = "the trace is not from this model: this statement is new, or it or what it reads has changed."
                raise TraceError(place.explain(f"{message} {advice}"))
            left.remove(digest)
        if left:
            raise TraceError(
                f"The trace is not from this model, but from one with another `~` or `target +=`. {advice}"
            )

    def _find(self, name: str, *groups: str, among: str = "data_vars") -> xr.DataArray | None:
        found = (self.trace[group].dataset for group in groups if group in self.trace.children)
        spellings = self.names.spellings(name)
        return next((group[item] for group in found for item in spellings if item in getattr(group, among)), None)

    def _draws(self, name: str) -> xr.DataArray:
        found = self._find(name, "posterior")
        if found is None or not {"chain", "draw"} <= set(found.dims) or not found.size:
            raise TraceError(
                f"The trace has no draws of the parameter `{name}`. Use the trace of this model, sampled without "
                "`var_names`."
            )
        return found.transpose("chain", "draw", ...)

    def _columns(self) -> Iterator[tuple[str, xr.DataArray]]:
        for name in self.model.data:
            is_label = name in self.model.dimension_names
            spellings = name + WITH_MISSING, *([f"{name}_label"] if is_label else ())
            stored = (self._find(self.names.free(item), "constant_data") for item in spellings)
            found = next(
                (item for item in stored if item is not None), self._find(name, "observed_data", "constant_data")
            )
            if found is not None:
                yield name, found
            elif not is_label:
                raise TraceError(f"The trace has no data `{name}`. Use the trace of this model, with all its groups.")

    def _dimensions(self, draws: dict[str, xr.DataArray]) -> Dimensions:
        model, columns = self.model, dict(self._columns())
        arrays = [(model.data[name].dimensions, array, array.dims) for name, array in columns.items()]
        arrays += [(model.parameters[name].dimensions, array, array.dims[2:]) for name, array in draws.items()]
        indexes: dict[str, pd.Index[Any]] = {}
        for declared, array, stored in arrays:
            for item, name in zip(declared, stored, strict=False):
                if isinstance(item, syntax.Name) and not (index := _labels(array, name)).equals(
                    indexes.setdefault(item.name, index)
                ):
                    raise TraceError(
                        f"The groups of the trace differ along `{item.name}`. Select from it only by chain and draw."
                    )
        for name in model.dimension_names - indexes.keys():
            if (found := self._find(name, "constant_data", "observed_data", among="indexes")) is not None:
                indexes[name] = _labels(found, found.name)
        labelled = {indexed_dimension(model, model.data[name]) for name in label_columns(model)}
        source = {name: array.to_numpy() for name, array in columns.items()}
        for name in label_columns(model):
            if name in columns and columns[name].name == self.names.free(name + WITH_MISSING):
                positions = np.nan_to_num(source[name], nan=-1).astype(int)
                source[name] = labels_at(indexes[str(indexed_dimension(model, model.data[name]))], positions)
        source |= {name: index.to_numpy() for name, index in indexes.items() if name in model.data.keys() - columns}
        coords = {name: index if name in labelled else len(index) for name, index in indexes.items()}
        dimensions = read_data(model, source, coords)  # type: ignore[arg-type]
        for name, index in indexes.items():
            if name not in labelled and not index.equals(pd.RangeIndex(len(index))):
                dimensions.by_name[name] = replace(dimensions.get(name), index=index)
        return dimensions

    def outcomes(self, names: list[str] | None, purpose: str) -> list[str]:
        """Those to use, which must be all that the model says about their rows."""
        observations = self.bound.observations
        for name in set(names or ()) - set(observations):
            raise SettingsError(
                f"`var_names` has `{name}`, which is no outcome.{syntax.suggestion(name, observations)}"
            )
        if not observations:
            raise ModelError(f"{purpose} needs an observation: data on the left of `~`.")
        self.require_no_target_on_rows(purpose)
        self._require_own_draws()
        return list(dict.fromkeys(names or observations))

    @functools.cached_property
    def unconstrained(self) -> BoundModel:
        """As the sampler sees it."""
        return BoundModel(self.model, self.bound.dimensions)

    def _require_own_draws(self) -> None:
        """Draws or data that were edited give other log densities than those that the sampler recorded."""
        recorded = self._find("lp", "sample_stats")
        if (
            recorded is None
            or recorded.shape != self.shape
            or self.trace["posterior"].attrs.get("inference_library") != "filbert"
        ):
            return
        gaps, frees = [], [parameter.free for parameter in self.bound.parameters.values()]
        if any(item.free.size > item.value.size for item in self.bound.parameters.values()):
            return  # an angle's draws omit its distance from the centre
        for at in np.linspace(0, len(self.points) - 1, CHECKED_DRAWS).astype(int):
            position = np.concatenate([value.ravel() for value in values_at(frees, self.points[at])])
            gaps.append(values_at([self.unconstrained.log_density], position)[0] - recorded.to_numpy().flat[at])
        # The median forgives a draw that was rounded onto its bound.
        with np.errstate(invalid="ignore"):
            spread = np.median(np.abs(np.array(gaps) - np.median(gaps)))
        if spread > (EXACT_GAP if self.trace["posterior"].attrs.get("precision") == "f64" else ROUNDED_GAP):
            raise TraceError(
                "The draws are not from this model and its data: their log densities differ. Sample again."
            )

    def require_no_target_on_rows(self, purpose: str) -> None:
        model, dimensions = self.model, self.bound.dimensions
        rows = {axis for item in self.bound.observations.values() for axis in item.term.pointwise.shape[:1]}
        outcomes = observed_names(model)
        for step in (step for step in model.steps if isinstance(step, syntax.Target)):
            for name in sorted(model.reached_from(step.value) & model.data.keys()):
                shape = dimensions.shape(model.data[name].dimensions)
                if name in outcomes or rows.intersection(shape):
                    raise step.place.error(
                        f"{purpose} would miss this term, which reads the observed rows through `{name}`. Write it "
                        "with `~`, if need be as `Custom(…)`."
                    )


def _require_same_data(fitted: Dimensions, present: Dimensions) -> None:
    for name in fitted.model.data:
        if not pd.Index(fitted.column(name).values.ravel()).equals(pd.Index(present.column(name).values.ravel())):
            raise TraceError(f"The model's data is not that of the trace: `{name}` differs. {NEW_DATA_FOR_PYMC}")


def _labels(array: xr.DataArray, name: Any) -> pd.Index[Any]:
    return as_labels(array[name].to_numpy())
