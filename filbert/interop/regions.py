"""The values that PyMC's transforms map to, where bounds and an order describe them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform

from filbert.interop.graphs import Facts, Variable, plain


@dataclass(frozen=True)
class Region:
    lower: Variable | None = None
    upper: Variable | None = None
    is_ordered: bool = False

    def has_scalar_bounds(self, facts: Facts) -> bool:
        """The language orders values only within such bounds."""
        return all(bound is None or facts.size(bound) == 1 for bound in (self.lower, self.upper))

    def covers(self, facts: Facts, other: "Region | None") -> bool:
        """Whether its bounds cut nothing from the other. None stands for a region such as a simplex."""
        if other is None:
            return self.lower is None and self.upper is None and not self.is_ordered
        if self.is_ordered and not other.has_scalar_bounds(facts):
            return False
        return all(
            own is None or (theirs is not None and _is_same(facts, own, theirs))
            for own, theirs in ((self.lower, other.lower), (self.upper, other.upper))
        )


def _is_same(facts: Facts, first: Variable, second: Variable) -> bool:
    if facts.varies(first) or facts.varies(second):
        return plain(first) is plain(second)
    return bool(np.all(facts.value(first) == facts.value(second)))


def default_transform(rv: Variable) -> Any:
    return _default_transform(rv.owner.op, rv)


def region_of(facts: Facts, transform: Any, rv: Variable) -> Region | None:
    zero = pt.constant(0)
    match type(transform).__name__:
        case "NoneType":
            return Region()
        case "LogTransform" | "LogExpM1":
            return Region(zero)
        case "LogOddsTransform":
            return Region(zero, pt.constant(1))
        case "Interval" | "IntervalTransform":
            bounds = [None if item is None else pt.as_tensor(item) for item in transform.args_fn(*rv.owner.inputs)]
            bounds = [None if item is None or facts.equals(abs(item), np.inf) else item for item in bounds]
            return Region(bounds[0], bounds[1])
        case "Ordered" if transform.ascending:
            return Region(zero if transform.positive else None, is_ordered=True)
        case "ChainedTransform" if len(transform.transform_list) == 2:
            first, second = (region_of(facts, item, rv) for item in transform.transform_list)
            # With only an upper bound, PyMC's map reverses the order.
            if first and first.lower is not None and not first.is_ordered and second == Region(is_ordered=True):
                return replace(first, is_ordered=True) if first.has_scalar_bounds(facts) else None
    return None
