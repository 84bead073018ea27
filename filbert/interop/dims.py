"""Models written with `pymc.dims`, whose arrays align by name, as models of plain arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor as px
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.xtensor.type import XTensorVariable

from filbert.core.errors import ModelError
from filbert.interop.graphs import Facts, Variable, kind
from filbert.interop.regions import default_transform
from filbert.interop.statements import Presentation

TRANSFORMS = pm.distributions.transforms


def has_named_arrays(model: Any) -> bool:
    return any(isinstance(item, XTensorVariable) for item in ancestors(model.named_vars.values()))


class Lowering:
    """`model` is the plain one. Where a distribution has its axes in another order, `presentation` puts them back."""

    def __init__(self, original: Any) -> None:
        self.original, self.model = original, pm.Model(model=None, check_bounds=original.check_bounds)
        self._new: dict[Variable, Variable] = {}
        self._transposed: dict[str, tuple[Variable, Sequence[str]]] = {}
        for name, length in original.dim_lengths.items():
            self.model.add_coord(name, original.coords[name], length=int(Facts().value(self._lowered(length))))
        with self.model:
            for name, variable in original.named_vars.items():
                self._new[variable] = self._variable(name, variable, original.named_vars_to_dims.get(name))
        self.presentation = Presentation(replaced=self._transposed, is_derived=True)

    def _lowered(self, graph: Variable) -> Variable:
        """PyTensor's rewrites work on a copy, in which stand-ins hide the model's variables."""
        named = [item for item in ancestors([graph], blockers=self._new) if item in self._new]
        stand_ins = {item: pt.tensor(dtype=item.dtype, shape=item.type.shape) for item in named}
        graph = graph_replace(graph, {item: _like(item, stand_ins[item]) for item in named}) if named else graph
        graph = graph.values if isinstance(graph, XTensorVariable) else graph
        graph = rewrite_graph(graph, include=("lower_xtensor",), clone=True)
        return graph_replace(graph, {stand_ins[item]: self._new[item] for item in named}, strict=False)

    def _variable(self, name: str, variable: Variable, dims: Sequence[str] | None) -> Variable:
        original = self.original
        if variable in original.data_vars:
            self.model.register_data_var(shared := pytensor.shared(variable.get_value(), name), dims)
            return shared
        if variable in original.deterministics:
            return pm.Deterministic(name, self._lowered(variable.owner.inputs[0]), dims=dims)
        if variable in original.potentials:
            return pm.Potential(name, self._lowered(variable).copy(), dims=dims)
        rv, order = self._distribution(name, variable)
        own_dims = dims and [dims[at] for at in np.argsort(order)]
        if variable in original.observed_RVs:
            outcome = self._lowered(original.rvs_to_values[variable])
            if outcome not in self._new.values() or order != sorted(order):
                outcome = np.transpose(Facts().value(outcome), np.argsort(order))
            self.model.register_rv(rv, name, observed=outcome, dims=own_dims)
        else:
            start = original.rvs_to_initial_values[variable]
            start = np.transpose(start, np.argsort(order)) if np.ndim(start) == len(order) > 1 else start
            transform = _transform(name, original.rvs_to_transforms[variable], rv, own_dims or ())
            self.model.register_rv(rv, name, dims=own_dims, default_transform=transform, initval=start)
            if dims and own_dims != list(dims):
                self._transposed[name] = rv.transpose(order), dims
        return rv if order == sorted(order) else rv.transpose(order)

    def _distribution(self, name: str, variable: Variable) -> tuple[Variable, list[int]]:
        """A plain distribution, and the order of its axes that gives the variable."""
        inner = variable
        while kind(inner) == "Transpose":
            inner = inner.owner.inputs[0]
        if kind(inner) == "DimCensoredRV":
            rv, order = self._distribution(name, inner.owner.inputs[0].transpose(*variable.dims))
            dims = [variable.dims[at] for at in np.argsort(order)]
            bounds = (self._lowered(_along(item, dims)) for item in inner.owner.inputs[1:3])
            return pm.Censored.dist(rv, *bounds), order
        rv, order = self._lowered(variable), list(range(variable.type.ndim))
        while kind(rv) == "SpecifyShape" or (kind(rv) == "DimShuffle" and rv.owner.op.is_transpose):
            order = [getattr(rv.owner.op, "new_order", range(len(order)))[at] for at in order]
            rv = rv.owner.inputs[0]
        if not isinstance(rv.owner.op, RNGConsumerOp):
            raise ModelError(f"`{name}` cannot be imported, because it uses `{inner.owner.op}` from `pymc.dims`.")
        if isinstance(op := rv.owner.op, RandomVariable) and not op.ndim_supp and order != sorted(order):
            size = rv.owner.inputs[1]
            parameters = (item.transpose(order) for item in op.dist_params(rv.owner))
            return op(*parameters, size=None if rv_size_is_none(size) else [size[at] for at in order]), sorted(order)
        return rv, order


def _like(original: Variable, array: Variable) -> Variable:
    return px.as_xtensor(array, dims=original.dims) if isinstance(original, XTensorVariable) else array


def _along(x: Variable, dims: Sequence[str]) -> Variable:
    return x.expand_dims([name for name in dims if name not in x.dims]).transpose(*dims) if x.dims else x


def _transform(name: str, transform: Any, rv: Variable, dims: Sequence[str]) -> Any:
    if not type(transform).__module__.startswith("pymc.dims"):
        return transform
    if transform.name == "interval":
        bounds = [
            rewrite_graph(_along(item, dims).values, ("lower_xtensor",)) for item in (transform.lower, transform.upper)
        ]
        return TRANSFORMS.Interval(bounds_fn=lambda *_: bounds)
    if transform.name in ("log", "logodds", "circular"):
        return getattr(TRANSFORMS, transform.name)
    default, core = default_transform(rv), getattr(transform, "dims", None)
    if getattr(default, "name", None) != transform.name or {*(core or [transform.core_dim])} != {
        *dims[-default.ndim_supp :]
    }:
        raise ModelError(f"`{name}` cannot be imported, because it uses the transform `{transform}` from `pymc.dims`.")
    return default
