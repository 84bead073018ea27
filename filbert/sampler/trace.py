"""The draws of a run as the `xarray.DataTree` that ArviZ takes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from filbert.core.errors import SettingsError
from filbert.core.settings import Settings
from filbert.core.threads import copy_into, thread_pool
from filbert.core.version import __version__
from filbert.cpu.device import CpuDevice, cpu_device
from filbert.graph.compile import evaluate
from filbert.graph.node import Kind, Node, Shape, in_order
from filbert.graph.structure import input_start
from filbert.models.binding import BoundModel
from filbert.models.data.dimensions import Dimensions, indexed_dimension, label_columns
from filbert.models.data.extension import picked_dimensions
from filbert.models.fingerprints import FINGERPRINTS, fingerprints
from filbert.models.model import Model, Parameter
from filbert.models.observations import Observation
from filbert.models.syntax import Data, Name, suggestion
from filbert.sampler.chain import STATISTICS
from filbert.sampler.plan import Plan
from filbert.sampler.run import Run

if TYPE_CHECKING:
    import xarray as xr

type Arrays = Mapping[str, tuple[Shape, NDArray[Any]]]

RESERVED = frozenset({"chain", "draw", "sample", "pred_id", "summary", "label", "variable", "ci_bound", "plot_axis"})
WITH_MISSING = "_with_missing"  # ends the name of an outcome's whole column
THREADED_ELEMENTS = 1_000_000  # below which waking other threads takes longer than the work
STATISTIC_TYPES = {"diverging": bool, "reached_max_treedepth": bool, "tree_depth": np.int64, "n_steps": np.int64}
RECORDED_SETTINGS = "chains", "draws", "thin", "method", "steps", "target_accept", "max_tree_depth"


def stored_nodes(bound: BoundModel, settings: Settings) -> dict[str, dict[str, Node]]:
    """What is computed for each draw, by group and name."""
    stored = bound.stored
    for name in settings.var_names or ():
        if name not in stored:
            raise SettingsError(
                f"`var_names` has `{name}`, which is no parameter and no `:=` definition.{suggestion(name, stored)}"
            )
    groups = {"posterior": {name: stored[name] for name in settings.var_names or stored}}
    if settings.log_likelihood:
        if not bound.observations:
            raise SettingsError("`log_likelihood` needs a model with an observation.")
        groups["log_likelihood"] = {name: item.log_likelihood for name, item in bound.observations.items()}
    return groups


def build_trace(bound: BoundModel, settings: Settings, run: Run) -> xr.DataTree:
    layout = Layout(bound.dimensions, bound.observations)
    attributes = _attributes(settings, run) | {"missing_outcomes": sum(bound.missing.values())}
    attributes[FINGERPRINTS] = " ".join(digest for digest, _ in fingerprints(bound.model))
    drawn = {group: _at_draws(nodes, run.positions) for group, nodes in stored_nodes(bound, settings).items()}
    drawn["sample_stats"] = _statistics(run.statistics)
    phases = {"": slice(run.warmup_rows, None)} | ({"warmup_": slice(run.warmup_rows)} if run.warmup_rows else {})
    groups = {
        prefix + group: layout.dataset(
            {name: (shape, values[:, rows]) for name, (shape, values) in arrays.items()}, attributes, run.chains
        )
        for prefix, rows in phases.items()
        for group, arrays in drawn.items()
    }
    return assemble(groups | data_groups(layout, attributes), attributes)


def assemble(groups: Mapping[str, xr.Dataset], attributes: Mapping[Any, Any]) -> xr.DataTree:
    import xarray as xr

    trace = xr.DataTree(xr.Dataset(attrs=attributes))
    trace.children = {name: xr.DataTree(group) for name, group in groups.items()}  # the constructor would copy each
    return trace


def _at_draws(nodes: Mapping[str, Node], positions: NDArray[Any]) -> Arrays:
    """Parameters with no bounds are views of the positions, if they make up most of those."""
    chains, draws, dimension = positions.shape
    plain = list(dict.fromkeys(node for node in nodes.values() if node.kind is Kind.INPUT))
    values = {}
    if 2 * sum(node.size for node in plain) > dimension and positions.dtype == np.float64:
        for node in plain:
            start = input_start(node)
            values[next(name for name in nodes if nodes[name] is node)] = positions[..., start : start + node.size]
    if rest := {name: node for name, node in nodes.items() if name not in values}:
        work = chains * draws * sum(node.size for node in in_order(rest.values()))
        device = cpu_device() if work > THREADED_ELEMENTS else _one_thread()
        values |= zip(rest, evaluate(list(rest.values()), positions.reshape(-1, dimension), device), strict=True)
    return {name: (node.shape, values[name].reshape(chains, draws, *node.lengths)) for name, node in nodes.items()}


@functools.cache
def _one_thread() -> CpuDevice:
    return CpuDevice(threads=1)


def _statistics(table: NDArray[Any]) -> Arrays:
    def column(name: str) -> tuple[Shape, NDArray[Any]]:
        return (), table[..., STATISTICS.index(name)].astype(STATISTIC_TYPES.get(name, np.float64), copy=False)

    columns = (thread_pool().map if table.size > THREADED_ELEMENTS else map)(column, STATISTICS)
    return dict(zip(STATISTICS, columns, strict=True))


def data_groups(layout: Layout, attributes: Mapping[str, Any]) -> dict[str, xr.Dataset]:
    """They hold all that the model read, so that it can be bound again from its trace."""
    model, dimensions, observations = layout.dimensions.model, layout.dimensions, layout.observations
    observed, constant = {}, {}
    for name, data in model.data.items():
        if name in dimensions.absent or (
            name not in observations and any(isinstance(item, Name) and item.name == name for item in data.dimensions)
        ):
            continue
        shape, values = dimensions.shape(data.dimensions), _stored_column(dimensions, name)
        if name in label_columns(model) and (is_missing := pd.isna(dimensions.column(name).values)).any():
            # No file type has a label that means missing, so these are positions among the labels.
            constant[layout.free(name + WITH_MISSING)] = (
                shape,
                np.where(is_missing, np.nan, dimensions.positions(name, may_miss=True)),
            )
        elif name not in observations:
            constant[layout.free(f"{name}_label") if name in model.dimension_names else name] = shape, values
        elif observations[name].kept is not None:
            constant[layout.free(name + WITH_MISSING)] = shape, values
        if item := observations.get(name):
            observed[name] = (shape, values) if item.kept is None else (item.value.shape, values.ravel()[item.kept])
    for name, item in observations.items():
        observed.setdefault(name, (item.value.shape, np.array(item.value.value)))
    groups = {"observed_data": observed, "constant_data": constant}
    datasets = {name: layout.dataset(arrays, attributes) for name, arrays in groups.items() if arrays}
    # No array lies along the categories of an outcome, and their order would otherwise be lost.
    declarations: list[Data | Parameter] = [*model.data.values(), *model.parameters.values()]
    along = {item.name for each in declarations for item in each.dimensions if isinstance(item, Name)}
    for name in sorted(picked_dimensions(model) - along):
        if datasets and (found := dimensions.find(name)):
            labels = np.arange(found.axis.length) if found.coordinates is None else found.coordinates.to_numpy()
            datasets[[*datasets][-1]].coords[layout.spellings(name)[0]] = labels
    return datasets


def _stored_column(dimensions: Dimensions, name: str) -> NDArray[Any]:
    model, data = dimensions.model, dimensions.model.data[name]
    target = indexed_dimension(model, data)
    labels = dimensions.get(target).labels if target and data.base is None else None
    if labels is not None:
        return labels.to_numpy()[dimensions.positions(name, may_miss=True), ...]
    values = (column := dimensions.column(name)).values
    if values.dtype.kind == "O" and name in model.text_names:
        return values.astype(str)
    if values.dtype.kind == "O":
        filled = replace(column, values=np.where(is_missing := pd.isna(values), 0, values))
        return np.where(is_missing, np.nan, filled.numbers(may_be_infinite=True))
    copy_into(copy := np.empty_like(values), values)  # because the user may go on to change their array
    return copy


class Names:
    """ArviZ drops a variable that is named like a dimension, and fails on a repeated one."""

    def __init__(self, model: Model) -> None:
        self.taken = {*model.data, *model.parameters, *model.definitions, *model.dimension_names, *RESERVED}

    def free(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name

    def _allowed(self, name: str) -> str:
        """netCDF takes a slash for the start of a group."""
        return self.free(name.replace("/", "_")) if name in RESERVED or "/" in name else name

    def spellings(self, name: str) -> list[str]:
        """What a variable may be stored as."""
        return [self._allowed(name), self.free(self._allowed(name))]


class Layout(Names):
    """The names and coordinates of a group."""

    def __init__(self, dimensions: Dimensions, observations: Mapping[str, Observation]) -> None:
        super().__init__(dimensions.model)
        self.dimensions, self.observations = dimensions, observations
        # The axes of outcomes that are not missing, which keep their rows' coordinates.
        self.kept = {item.value.shape[0]: item.kept for item in observations.values() if item.kept is not None}

    def dataset(self, arrays: Arrays, attributes: Mapping[str, Any], chains: NDArray[Any] | None = None) -> xr.Dataset:
        import xarray as xr

        return xr.Dataset(*self.arrange(arrays, chains), attributes)

    def arrange(
        self, arrays: Arrays, chains: NDArray[Any] | None = None
    ) -> tuple[dict[str, tuple[list[str], NDArray[Any]]], dict[str, Any]]:
        """The variables with their dimensions, and the coordinates."""
        variables: dict[str, tuple[list[str], NDArray[Any]]] = {}
        coordinates: dict[str, Any] = {}
        axes = {axis for shape, _ in arrays.values() for axis in shape}
        for name, (shape, values) in arrays.items():
            names = []
            if chains is not None:
                names = ["chain", "draw"]
                coordinates |= {"chain": chains, "draw": np.arange(values.shape[1])}
            for at, axis in enumerate(shape):
                repeats = shape[: at + 1].count(axis)
                if axis in self.kept and any(other.name == axis.name and other is not axis for other in axes):
                    names.append(self.free(f"{name}_{axis.name or 'element'}"))
                elif axis.name and repeats == 1:
                    names.append(self._allowed(axis.name))
                else:
                    names.append(self.free(f"{axis.name}_{repeats}" if axis.name else f"{name}_dim_{at}"))
                labels = self.dimensions.get(axis.name).coordinates if axis.name else None
                positions = self.kept.get(axis, np.arange(axis.length))
                coordinates[names[-1]] = positions if labels is None else labels.to_numpy()[positions]
            variables[self._allowed(name)] = names, values
        named_apart = {self.free(name) if name in coordinates else name: item for name, item in variables.items()}
        return named_apart, coordinates


def origin_attributes(plan: Plan) -> dict[str, Any]:
    """Only strings and numbers, which netCDF can store."""
    return {
        "inference_library": "filbert",
        "inference_library_version": __version__,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": plan.info.id,
        "device_name": plan.info.name,
        "schedule": plan.schedule,
        "precision": plan.precision.label,
    }


def _attributes(settings: Settings, run: Run) -> dict[str, Any]:
    return {
        **origin_attributes(run.plan),
        "seed": run.seed,
        "tree": run.plan.tree,
        "plan_reason": run.plan.reason,
        **{name: value for name in RECORDED_SETTINGS if (value := getattr(settings, name)) is not None},
        "tune": run.tune,
        "has_given_tune": int(settings.tune is not None),
        "has_given_init": int(bool(settings.init)),
        **run.facts,
        "interrupted": int(run.was_interrupted),
        "divergences": run.divergences,
        "steps_taken": run.steps_taken,
        "dispatches": run.dispatches,
        "setup_time": run.setup_seconds,
        "sampling_time": run.sampling_seconds,
    }
