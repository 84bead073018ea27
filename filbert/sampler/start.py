"""Explaining why a model cannot be sampled, or why a chain found no place to start."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import ModelError, SamplingError
from filbert.graph.node import values_at
from filbert.models.binding import BoundModel
from filbert.sampler.chain import START_ATTEMPTS


def require_samplable(bound: BoundModel) -> None:
    if not bound.parameters:
        raise ModelError("The model has no parameter to sample. Declare one with `~`, as in `mu ~ Normal(0, 1)`.")
    for parameter, slope in zip(bound.parameters.values(), bound.gradients, strict=True):
        if slope.is_known and not parameter.is_proper:
            message = f"`{parameter.name}` has a flat prior and nothing constrains it. Give it a proper prior."
            raise SamplingError(bound.model.parameters[parameter.name].place.explain(message))


def failed_start(bound: BoundModel, position: NDArray[Any]) -> SamplingError:
    """Name the first statement and row that is not finite at a position."""
    opening = f"No starting point with a finite log density and gradient was found in {START_ATTEMPTS} tries."
    advice = "Bound the parameters so that every value is valid, or give `init`."
    suspects = [(term.place, "the log density", term.guarded) for term in bound.terms]
    suspects += [
        (bound.model.parameters[name].place, f"the gradient in `{name}`", slope)
        for name, slope in zip(bound.parameters, bound.gradients, strict=True)
    ]
    values = values_at([node for _, _, node in suspects], position.astype(np.float64))
    for (place, subject, node), value in zip(suspects, values, strict=True):
        if not np.isfinite(value).all():
            flat = int(np.argmin(np.isfinite(value)))
            where = bound.evaluator.checks.describe_place(flat, node.shape) if node.shape else ""
            return SamplingError(
                f"{opening}\n{place.explain(f'at the last, {subject} is {value.flat[flat]}{where}.')}\n{advice}"
            )
    return SamplingError(f"{opening} The values overflow at this precision. Rescale the data, or give `init`.")
