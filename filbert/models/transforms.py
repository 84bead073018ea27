"""Maps between the real line, where the sampler moves, and a parameter's bounds."""

from filbert.graph.elementwise import exp, log, softplus
from filbert.graph.node import Node, constant
from filbert.models.distributions import Bounds


def constrain(free: Node, bounds: Bounds) -> tuple[Node, Node]:
    """The bounded value, and the log of its derivative."""
    lower, upper = bounds
    if lower is not None and upper is not None:
        width = upper - lower
        return lower + width * free.apply("sigmoid"), -softplus(free) - softplus(-free) + log(width)
    if lower is not None:
        return lower + exp(free), free
    if upper is not None:
        return upper - exp(free), free
    return free, constant(0)


def unconstrain(value: Node, bounds: Bounds) -> Node:
    lower, upper = bounds
    if lower is not None:
        return log(value - lower) if upper is None else log(value - lower) - log(upper - value)
    return value if upper is None else log(upper - value)
