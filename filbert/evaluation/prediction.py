"""Draws from the prior and the predictive distributions, the pointwise log likelihood, and the log density."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from filbert.core.errors import DataError, ModelError, SamplingWarning, SettingsError
from filbert.core.evaluation import EvaluationOptions, PredictOptions, PriorOptions
from filbert.core.settings import Placement, chosen_seed
from filbert.evaluation.arguments import observed_names, with_data
from filbert.evaluation.compute import Computation, simulate
from filbert.evaluation.fit import NEW_DATA_FOR_PYMC, Fit
from filbert.graph.node import Node, Shape
from filbert.models import syntax
from filbert.models.binding import BoundModel, bind, read_data
from filbert.models.data.dimensions import indexed_dimension
from filbert.models.data.extension import Change, extended, kept_coordinates
from filbert.models.data.inputs import DataSource
from filbert.models.forecast import Forecast, Recorder
from filbert.models.law_calls import is_over_categories
from filbert.models.model import Model, ModelSource
from filbert.models.observations import Observation
from filbert.models.points import pack_many
from filbert.models.simulation import Lenient, Simulation
from filbert.sampler.plan import Plan
from filbert.sampler.trace import Arrays, Layout, assemble, data_groups, origin_attributes

NAMED_LABELS = 10
CONVERTED_AT_ONCE = 2**15


def require_generative(model: Model, purpose: str) -> None:
    for step in (step for step in model.steps if isinstance(step, syntax.Target)):
        raise step.place.error(f"{purpose} would miss this term, because nothing says how to draw from it.")


def sample_prior(model: ModelSource, data: DataSource = None, **options: Any) -> xr.DataTree:
    """Independent draws of the parameters from their priors, and of the outcomes given those.

    The data needs no outcome column. It takes `draws`, `seed`, `var_names`, `coords` and `device`.
    """
    settings, (parsed, data) = PriorOptions.of(options), with_data(model, data)
    require_generative(parsed, "Prior draws")
    dimensions, seed = read_data(parsed, data, settings.coords, partial=True), chosen_seed(settings.seed)
    observations = {} if dimensions.absent else BoundModel(parsed, dimensions).observations
    simulation = Simulation(Lenient(parsed, dimensions), seed)
    names = _chosen(parsed, settings.var_names, [*parsed.stored, *parsed.outcomes.values()])
    variables, outcomes, plan = _draw(simulation, names, np.empty((1, settings.draws, 0)), observations, settings)
    layout, attributes = Layout(dimensions, observations), _attributes(seed, plan)
    drawn = {"prior": variables, "prior_predictive": outcomes}
    groups = {name: layout.dataset(arrays, attributes, np.arange(1)) for name, arrays in drawn.items() if arrays}
    return assemble(groups | data_groups(layout, attributes), attributes)


def predict(model: ModelSource, trace: xr.DataTree, new_data: DataSource = None, **options: Any) -> xr.DataTree:
    """The trace, with an outcome drawn for each of its draws: as `posterior_predictive`, or as `predictions` for new
    data, which needs no outcome column. It takes `seed`, `var_names`, `coords` and `device`.
    """
    settings, fit = PredictOptions.of(options), Fit(model, trace, Recorder)
    is_new, seed = new_data is not None or bool(settings.coords), chosen_seed(settings.seed)
    if is_new and fit.is_imported:  # its columns may be computed from those that the user knows
        raise DataError(f"A PyMC or Bambi model is translated for its present data only. {NEW_DATA_FOR_PYMC}")
    parsed = fit.model
    fit.require_no_target_on_rows("Prediction")
    dimensions, changes, names = fit.bound.dimensions, dict[Any, Change](), list(parsed.outcomes.values())
    if is_new:
        rows = _row_dimensions(fit.bound)
        new = read_data(parsed, new_data, kept_coordinates(dimensions, rows) | settings.coords, partial=True)
        if len(new.absent) == len(parsed.data) and not (new.blank or settings.coords):
            lacks = (new.absent[name] for name in sorted(new.absent, key=observed_names(parsed).__contains__))
            raise next(lacks, DataError("The model declares no data, so it takes no new data."))
        dimensions, changes = extended(dimensions, new, rows, settings.coords)
        names += _affected(fit.bound, changes, {name for name in parsed.data if name not in new.absent})
    forecast = Forecast(fit.bound, dimensions, changes, seed)
    observations = {} if is_new else fit.bound.observations
    given = fit.points.reshape(*fit.shape, -1)
    variables, outcomes, plan = _draw(
        forecast, _chosen(parsed, settings.var_names, names), given, observations, settings
    )
    attributes = _attributes(seed, plan) | _warn(forecast, outcomes)
    layout, group = Layout(dimensions, observations), "predictions" if is_new else "posterior_predictive"
    groups = {group: _like_posterior(layout, {**outcomes, **variables}, attributes, trace)}
    if is_new:
        groups["predictions_constant_data"] = data_groups(layout, attributes).get("constant_data", xr.Dataset())
    return _with_groups(trace, groups)


def log_likelihood(model: ModelSource, trace: xr.DataTree, **options: Any) -> xr.DataTree:
    """The trace, with the log density of each observation at each draw. It takes `var_names` and `device`."""
    settings, fit = EvaluationOptions.of(options), Fit(model, trace)
    observations = fit.bound.observations
    nodes = {name: observations[name].log_likelihood for name in fit.outcomes(settings.var_names, "The log likelihood")}
    computation = Computation(list(nodes.values()), len(fit.points), Placement(device=settings.device))
    arrays = _by_chain(nodes, computation.at(fit.points), fit.shape)
    attributes = origin_attributes(computation.plan)
    return _with_groups(
        trace,
        {"log_likelihood": _like_posterior(Layout(fit.bound.dimensions, observations), arrays, attributes, trace)},
    )


def log_densities(
    model: ModelSource,
    data: DataSource,
    values: Mapping[str, ArrayLike],
    *,
    unconstrained: bool = False,
    **placement: Any,
) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """Like `log_density`, at many points. Each value has leading axes for them, which broadcast together."""
    options = Placement.of(placement)
    bound = bind(*with_data(model, data), options.coords, constrained=not unconstrained)
    points = pack_many(bound, values)
    if not math.prod(shape := points.shape[:-1]):
        raise SettingsError("The values have no points.")
    computation = Computation([bound.log_density, *bound.gradients], math.prod(shape), options)
    results = computation.at(points.reshape(math.prod(shape), -1))
    value, *slopes = (result.reshape((*shape, *result.shape[1:])) for result in results)
    return value, dict(zip(bound.parameters, slopes, strict=True))


def _chosen(model: Model, names: list[str] | None, default: list[str]) -> list[str]:
    known = [*model.stored, *model.outcomes.values()]
    for name in set(names or ()) - set(known):
        raise SettingsError(
            f"`var_names` has `{name}`, which is no outcome or stored variable.{syntax.suggestion(name, known)}"
        )
    if not (names or default):
        raise ModelError("The model has nothing to draw. An outcome is data on the left of `~`.")
    return names or default


def _row_dimensions(bound: BoundModel) -> set[str]:
    """Those that new data may replace."""
    of_parameters = {axis for parameter in bound.parameters.values() for axis in parameter.input.shape}
    batches = [item.term.pointwise.shape for item in bound.observations.values()]
    shapes = [bound.dimensions.shape(item.dimensions)[:1] for item in bound.model.data.values()]
    axes = {axis for batch in batches for axis in batch[:1]}
    axes |= {axis for shape in (*batches, *shapes) for axis in shape} - of_parameters
    return {axis.name for axis in axes if axis.name}


def _affected(bound: BoundModel, changed: Collection[Any], supplied: set[str]) -> list[str]:
    """The stored arrays that new data may change."""
    model = bound.model
    reading = {name for name, item in model.definitions.items() if supplied & model.reached_from(item.value)}
    return [
        name
        for name, node in bound.stored.items()
        if node.shape and (name in reading or any(axis in changed for axis in node.shape))
    ]


def _draw(
    simulation: Simulation,
    names: list[str],
    given: NDArray[Any],
    observations: Mapping[str, Observation],
    settings: EvaluationOptions,
) -> tuple[Arrays, Arrays, Plan]:
    """The variables, and the outcomes as their data has them. `given` is by chain and draw."""
    variables, outcomes = simulation.run(names)
    nodes = variables | {
        name: observations[name].present(node) if observations else node for name, node in outcomes.items()
    }
    chains, draws, _ = given.shape
    points = given.reshape(chains * draws, -1)
    values, plan = simulate(simulation, list(nodes.values()), points, Placement(device=settings.device))
    arrays = _by_chain(nodes, values, (chains, draws))
    drawn = {name: (arrays[name][0], _as_observed(simulation, name, arrays[name][1])) for name in outcomes}
    return {name: arrays[name] for name in variables}, drawn, plan


def _by_chain(
    nodes: Mapping[str, Node], values: list[NDArray[Any]], shape: tuple[int, int]
) -> dict[str, tuple[Shape, NDArray[Any]]]:
    pairs = zip(nodes.items(), values, strict=True)
    return {name: (node.shape, value.reshape(*shape, *node.lengths)) for (name, node), value in pairs}


def _as_observed(simulation: Simulation, name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Counts are integers, and categories are labels, unless some draw is not valid."""
    law, model = simulation.laws[name], simulation.model
    if not law.support.is_discrete or not values.max() < 2**63:
        return values
    values = np.ascontiguousarray(values)
    counts, declared = values.view(np.int64), model.data.get(name)
    for block in np.array_split(values.reshape(-1), values.size // CONVERTED_AT_ONCE + 1):
        block.view(np.int64)[:] = block  # NumPy copies a source that overlaps, and a small copy stays in the cache
    if declared is None or not is_over_categories(law) or not (dimension := indexed_dimension(model, declared)):
        return counts
    if declared.base is not None:
        return counts + declared.base
    found = simulation.dimensions.find(dimension)
    return counts if found is None or found.labels is None else found.labels.to_numpy()[counts]


def _attributes(seed: int, plan: Plan) -> dict[str, Any]:
    return origin_attributes(plan) | {"seed": seed}


def _warn(forecast: Forecast, outcomes: Arrays) -> dict[str, str]:
    """Gives the attribute that names unseen labels."""
    for name, (_, values) in outcomes.items():
        if values.dtype.kind == "f" and np.isnan(values.max()):
            message = f"{np.isnan(values).sum():,} draws of `{name}` are NaN, because an argument was not valid there."
            warnings.warn(message, SamplingWarning, stacklevel=3)
    lists = {str(axis.name): change.unseen for axis, change in forecast.moved.items() if change.unseen}
    for name, labels in lists.items():
        more = f" and {len(labels) - NAMED_LABELS:,} more" * (len(labels) > NAMED_LABELS)
        message = f"The fit did not see the {name} {', '.join(map(repr, labels[:NAMED_LABELS]))}{more}."
        warnings.warn(f"{message} Their parameters are drawn from their `~`.", SamplingWarning, stacklevel=3)
    text = "; ".join(f"{name}: {', '.join(map(str, labels))}" for name, labels in lists.items())
    return {"unseen_labels": text} if text else {}


def _like_posterior(layout: Layout, arrays: Arrays, attributes: Mapping[str, Any], trace: xr.DataTree) -> xr.Dataset:
    posterior = trace["posterior"]
    return layout.dataset(arrays, attributes, posterior["chain"].to_numpy()).assign_coords(
        draw=posterior["draw"].to_numpy()
    )


def _with_groups(trace: xr.DataTree, groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """The arrays are shared with the trace, which stays as it was."""
    joined = {name: child.to_dataset() for name, child in trace.children.items()} | dict(groups)
    return assemble({name: group for name, group in joined.items() if group.data_vars}, trace.attrs)
