"""The starting values that a model's text gives with `init=`."""

from typing import Any

import numpy as np

from filbert.graph.node import lengths
from filbert.models.binding import BoundModel
from filbert.models.calls import match_arguments
from filbert.models.checks import located
from filbert.models.shapes import common_shape, describe_shape


def declared_starts(bound: BoundModel) -> dict[str, Any]:
    starts = {}
    for name, parameter in bound.model.parameters.items():
        if expression := match_arguments(parameter.distribution, {}).get("init"):
            start, value = bound.evaluator.node(expression), bound.parameters[name].value
            with located(expression.place):
                shape = common_shape([value.shape, start.shape])
            if start.value is None or lengths(shape) != value.lengths:
                raise expression.place.error(f"`init` is data that fits {describe_shape(value.shape)}.")
            starts[name] = np.asarray(start.value)
    return starts
