"""The public functions."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from filbert.core.errors import DeviceError, SamplingWarning, SettingsError
from filbert.core.progress import ProgressBars
from filbert.core.settings import Placement, Settings
from filbert.cpu.device import cpu_device
from filbert.gpu.registry import vulkan_devices
from filbert.graph.compile import Graphs, evaluate
from filbert.graph.node import Node
from filbert.interop import imported
from filbert.kernel.device import DeviceInfo
from filbert.models.binding import BoundModel, bind
from filbert.models.data.inputs import DataSource
from filbert.models.model import ModelSource, as_model
from filbert.models.points import initial_positions, pack
from filbert.models.shapes import describe_shape
from filbert.sampler.diagnosis import depth_advice, divergence_advice
from filbert.sampler.estimate import Workload
from filbert.sampler.memory import Needs, require_room
from filbert.sampler.plan import plan_steps
from filbert.sampler.run import Run
from filbert.sampler.sampling import Sampling, prepare, reduced
from filbert.sampler.stepper import Stepper
from filbert.sampler.trace import build_trace

if TYPE_CHECKING:
    import xarray as xr


def sample(model: ModelSource, data: DataSource = None, **options: Any) -> xr.DataTree:
    """Draw from the posterior of a model, given its data. `filbert.Settings` lists the options.

    It warns of divergences and of the depth limit. Ctrl-C ends the run, and keeps the finished draws.
    """
    settings = Settings.of(options)
    model, data = imported(model, data)
    bound = bind(as_model(model), data, settings.coords)
    run = sample_bound(bound, settings)
    for message in run_warnings(bound, settings, run):
        warnings.warn(message, SamplingWarning, stacklevel=2)
    return build_trace(bound, settings, run)


def sample_bound(bound: BoundModel, settings: Settings) -> Run:
    """After Ctrl-C it gives the finished draws, or if there are none, lets the interrupt through."""
    sampling = Sampling(bound, settings)
    try:
        with ProgressBars(settings.progress) as bars:
            while not sampling.is_finished:
                sampling.advance()
                bars.update(sampling.progress)
    except KeyboardInterrupt:
        if sampling.progress.draws.max() < sampling.progress.tune + settings.thin:
            raise
    return sampling.result()


def run_warnings(bound: BoundModel, settings: Settings, run: Run) -> list[str]:
    chains, draws = len(run.chains), run.positions.shape[1] - run.warmup_rows
    counts = (divergence_advice, run.divergences), (depth_advice, run.too_deep)
    messages = [
        f"`{name}` is missing in {count:,} places, which were left out." for name, count in bound.missing.items()
    ]
    messages += [advice(count, max(chains * draws * settings.thin, count)) for advice, count in counts if count]
    if run.was_interrupted:
        messages.append(
            f"The run was interrupted. The trace has the first {draws:,} draws of {chains} of its "
            f"{settings.chains} chains."
        )
    return messages


def describe(model: ModelSource, data: DataSource, settings: Settings) -> str:
    """Check all that `sample` would before it starts, and say what it would do."""
    parsed = as_model(model)
    if data is None and parsed.data:
        return f"The model is valid.\nData: {', '.join(parsed.data)}\nParameters: {', '.join(parsed.parameters)}"
    bound = bind(parsed, data, settings.coords)
    plan, needs = prepare(reduced(bound), settings)
    initial_positions(bound, settings.init)

    def listing(nodes: Mapping[str, Node]) -> str:
        return (
            ", ".join(name + (describe_shape(node.shape) if node.shape else "") for name, node in nodes.items())
            or "none"
        )

    sizes = ", ".join(f"{name} = {item.axis.length:,}" for name, item in bound.dimensions.by_name.items())
    lines = [
        "The model and its data are valid.",
        f"Dimensions: {sizes or 'none'}",
        f"Parameters: {listing({name: item.value for name, item in bound.parameters.items()})} "
        f"({bound.dimension:,} in all)",
        f"Observed: {listing({name: item.value for name, item in bound.observations.items()})}",
        *(f"Missing: {count:,} of {name}, which are left out" for name, count in bound.missing.items()),
        f"Plan: {plan}",
        f"Reason: {plan.reason}",
        f"Memory: {needs}",
    ]
    return "\n".join(lines)


def log_density(
    model: ModelSource,
    data: DataSource,
    values: Mapping[str, ArrayLike],
    *,
    unconstrained: bool = False,
    **placement: Any,
) -> tuple[float, dict[str, NDArray[Any]]]:
    """The log density at the parameters' `values`, with all its constants, and its gradient by parameter.

    The values lie within their bounds, and no Jacobian is added. With `unconstrained`, they are on the real
    line, and the density is the one that the sampler sees. It takes `device`, `schedule`, `precision` and `coords`.
    """
    options, (model, data) = Placement.of(placement), imported(model, data)
    bound = bind(as_model(model), data, options.coords, constrained=not unconstrained)
    point = pack(bound, values)
    if missing := [f"`{name}`" for name in bound.parameters if name not in values]:
        raise SettingsError(f"Every parameter needs a value, and there is none for {', '.join(missing)}.")
    plan = plan_steps(Workload.of(bound, 1), options, steps=1)
    value, *slopes = evaluate(
        [bound.log_density, *bound.gradients], point[None], plan.device, plan.precision, plan.schedule
    )
    return float(value[0]), {name: slope[0, ...] for name, slope in zip(bound.parameters, slopes, strict=True)}


class Steps(NamedTuple):
    """The state after each step. With many starts, each array has a first axis for them."""

    position: NDArray[Any]
    momentum: NDArray[Any]
    gradient: NDArray[Any]
    log_density: NDArray[Any]


def leapfrog(
    model: ModelSource,
    data: DataSource,
    position: ArrayLike | Mapping[str, ArrayLike],
    momentum: ArrayLike | Mapping[str, ArrayLike],
    step_size: ArrayLike,
    steps: int,
    *,
    inverse_metric: ArrayLike | Mapping[str, ArrayLike] = 1.0,
    **placement: Any,
) -> Steps:
    """Take `steps` leapfrog steps on the unconstrained scale, in fused dispatches.

    A vector holds the parameters in the order of the model's text, each in C order, or is a mapping by name.
    A matrix has one start in each row. `inverse_metric` is a diagonal, and a negative `step_size` goes back.
    It takes `device`, `schedule`, `precision` and `coords`.
    """
    options, (model, data) = Placement.of(placement), imported(model, data)
    bound = bind(as_model(model), data, options.coords)
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise SettingsError(f"`steps` must be a whole number, 1 or more, not {steps!r}.")
    start = _numbers(bound, "position", position)
    if start.ndim not in (1, 2) or start.shape[-1] != bound.dimension or not start.size:
        raise SettingsError(f"`position` has the shape {start.shape}, but the model has {bound.dimension} parameters.")
    starts = np.atleast_2d(start)
    metric = _numbers(bound, "inverse_metric", inverse_metric, start.shape)
    if (metric <= 0).any():
        raise SettingsError("`inverse_metric` must be positive.")
    momenta, sizes = (
        _numbers(bound, "momentum", momentum, start.shape),
        _numbers(bound, "step_size", step_size, start.shape[:-1]),
    )
    size = 8 * len(starts) * int(steps) * (3 * bound.dimension + 1)
    work = Workload.of(bound, len(starts))
    plan = plan_steps(work, options, int(steps))
    require_room(Needs(size, size), plan.info)
    stepper = Stepper(Graphs([bound.density_graph]), work.operations, bound.dimension, len(starts), plan)
    results = stepper.integrate(starts, momenta, metric, sizes, int(steps))
    return Steps(*(result if start.ndim == 2 else result[0] for result in results))


def _numbers(bound: BoundModel, name: str, value: Any, shape: tuple[int, ...] | None = None) -> NDArray[np.float64]:
    try:
        array = pack(bound, value) if isinstance(value, Mapping) else np.asarray(value, np.float64)
        array = array if shape is None else np.broadcast_to(array, shape)
    except (ValueError, TypeError):
        raise SettingsError(
            f"`{name}` must be an array of numbers{f' that fits the shape {shape}' * (shape is not None)}."
        ) from None
    if not np.isfinite(array).all():
        raise SettingsError(f"`{name}` must have a finite value for every element.")
    return array


def devices() -> list[DeviceInfo]:
    """The CPU, and every Vulkan device."""
    try:
        return [cpu_device().info, *vulkan_devices()]
    except DeviceError:
        return [cpu_device().info]
