"""The statements for each variable of a PyMC model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from filbert.core.errors import ModelError
from filbert.interop import algebra, arithmetic, indexing, scans, terms  # noqa: F401, as they enter their rules
from filbert.interop.distributions import Law, LawReader
from filbert.interop.graphs import TINY, Level, Untranslatable, Variable, kind
from filbert.interop.listing import Listing, Names, Statement, declaration
from filbert.interop.regions import default_transform, region_of
from filbert.interop.start import Start
from filbert.interop.terms import Axes, Axis, Column, Term, quoted
from filbert.interop.translator import Translator
from filbert.models.data.column import as_labels
from filbert.sampler.trace import RESERVED

type Dims = Sequence[str | None]

POINT_MASSES = "CensoredRV", "DiracDeltaRV"


@dataclass(frozen=True)
class Presentation:
    """How a trace differs from the model's variables: what is not stored, and what takes another's name.

    In a model that `is_derived` from another, data may have become constants before the translation.
    """

    hidden: Sequence[str] = ()
    replaced: Mapping[str, tuple[Variable, Dims]] = field(default_factory=dict)
    is_derived: bool = False


def _writable(name: str) -> str:
    if "`" in name or "\n" in name:
        raise Untranslatable(f"the name {name!r}, which the language cannot write. Rename it")
    return name


def _labels(coords: Sequence[Any]) -> list[Any] | None:
    """As a trace stores them, or None where positions stand for them."""
    given = pd.Index(list(coords), tupleize_cols=False)
    if given.hasnans:
        return None
    labels = as_labels(given.astype(int) if given.dtype == bool else given)
    return None if labels.has_duplicates or labels.equals(pd.RangeIndex(len(labels))) else list(labels)


def _ingredients(rv: Variable) -> list[Variable]:
    """A distribution, and those whose values it passes on."""
    parts = rv.owner.inputs if kind(rv) in ("MixtureRV", "_HurdleRV", "PartialObservedRV") else ()
    return [rv, *(item for part in parts for item in _ingredients(part))]


class Translation:
    """For the check, `parameters` and `stored` have PyMC's graph for each of the text's names,
    and `jacobians` has what a variable's statements add to its log density.
    """

    def __init__(self, model: Any, start: Start, presentation: Presentation) -> None:
        self.model, self.start, self.presentation = model, start, presentation
        self.t = t = Translator(Names([*model.named_vars, *model.dim_lengths]))
        self.parameters: dict[str, Variable] = {}
        self.stored: dict[str, Variable] = {}
        self.jacobians: dict[str, Variable] = {}
        self.statements: list[Statement] = []
        self._dimensions: dict[str, Axis] = {}
        self._names = {name: t.names.fresh(f"{name}_raw") for name in presentation.replaced}
        steps = [
            *((variable, self._enter_data) for variable in model.data_vars),
            *((rv, self._enter_outcome) for rv in model.observed_RVs),
            *((rv, self._enter_parameter) for rv in model.free_RVs),
        ]
        writers = {
            **dict.fromkeys(model.potentials, self._potential),
            **dict.fromkeys(model.deterministics, self._deterministic),
            **dict.fromkeys(model.observed_RVs, self._observation),
            **dict.fromkeys(model.free_RVs, self._parameter),
        }
        steps += [(item, writers[item]) for item in model.named_vars.values() if item in writers]
        for variable, step in steps:
            self.owner = variable.name
            try:
                step(variable)
            except Untranslatable as error:
                raise ModelError(f"`{variable.name}` cannot be imported, because it uses {error}.") from None
        for self.owner, (variable, dims) in presentation.replaced.items():
            self._define(self.owner, variable, dims)

    def listing(self) -> Listing:
        outcomes = set(ancestors([self.model.rvs_to_values[rv] for rv in self.model.observed_RVs]))
        kept = [self.t.terms.get(item) for item in self.model.data_vars if item not in outcomes]
        columns = [item for item in kept if isinstance(item, Column)]
        named = {*self.model.data_vars, *self.model.observed_RVs}
        for variable in () if self.presentation.is_derived else named - self.t.sources(named):
            if isinstance(column := self.t.terms.get(variable), Column):
                column.is_free = True
        given = [item.name for item in self.model.data_vars]
        return Listing(self.statements, list(self._dimensions.values()), columns, given, self.t.names)

    def _add(self, head: str, term: Term, column: Column | None = None) -> None:
        self.statements.append(Statement(self.owner, head, term, column))

    # Names and dimensions

    def _name(self, variable: Variable) -> str:
        if variable.name in ("None", "inf", "True"):
            raise Untranslatable("a name that the language needs for itself. Rename it")
        return self._names.get(variable.name, _writable(variable.name))

    def _axes(self, variable: Variable, dims: Dims | None = None) -> Axes:
        shape = self.t.shape(variable)
        dims = dims or self.model.named_vars_to_dims.get(variable.name) or [None] * len(shape)
        return tuple(self._axis(name, length) for name, length in zip(dims, shape, strict=True))

    def _axis(self, name: str | None, length: int) -> Axis:
        if name is not None and name not in self._dimensions:
            coords = self.model.coords.get(name)
            size, labels = (length, None) if coords is None else (len(coords), _labels(coords))
            self._dimensions[name] = Axis(size, _writable(name), labels)
        return self._dimensions[name] if name is not None and self._dimensions[name].length == length else Axis(length)

    def _enter_data(self, variable: Variable) -> None:
        values = np.array(self.t.peek(variable))
        if values.dtype.kind in "biuf" and values.size and np.isfinite(values).all():
            self.t.levels[variable] = Level.DATA
            self.t.terms[variable] = Column(self._name(variable), axes=self._axes(variable), values=values)

    def _enter_outcome(self, rv: Variable) -> None:
        try:
            values = np.array(self.t.value(self.model.rvs_to_values[rv]))
        except Untranslatable:
            raise Untranslatable("random data, such as a Minibatch") from None
        self.t.levels[rv], self.t.shapes[rv], self.t.values[rv] = Level.DATA, values.shape, values
        if values.size:
            self.t.terms[rv] = Column(self._name(rv), axes=self._axes(rv), values=values)

    def _enter_parameter(self, rv: Variable) -> None:
        t, free, transform = self.t, self.model.rvs_to_values[rv], self.model.rvs_to_transforms[rv]
        if "float" not in rv.dtype:
            raise Untranslatable("a discrete parameter, which HMC cannot sample. Sum it out, as `pymc.Mixture` does")
        if any(kind(item) in POINT_MASSES for item in _ingredients(rv)):
            raise Untranslatable(
                "a distribution with a point mass, such as `Censored` or a hurdle, which HMC cannot sample. "
                "Such a distribution is only for outcomes that are not missing"
            )
        if rv.name in RESERVED:
            raise Untranslatable("a name that a trace cannot keep. Rename it")
        for item in (item for item in rv.owner.inputs if hasattr(item, "dtype") and not t.varies(item)):
            (t.value if "int" in item.dtype else t.shape)(item)  # from which its size may come
        t.shapes[free] = self.start.point[free].shape
        t.shapes[rv] = t.shape(free if transform is None else transform.backward(free, *rv.owner.inputs))
        if not t.size(rv):
            raise Untranslatable("an array with no elements")
        t.levels[rv], t.terms[rv] = Level.PARAMETER, terms.named(self._name(rv), self._axes(rv))

    # Statements

    def _define(self, name: str, variable: Variable, dims: Dims | None = None, term: Term | None = None) -> Term:
        """Store a variable under a name, with exactly PyMC's dimensions."""
        axes = self._axes(variable, dims)
        term = terms.expanded(term or self.t.translate(variable), self.t.shape(variable))
        met = [wanted.meet(axis) and axis.closed() for wanted, axis in zip(axes, term.axes, strict=True)]
        if [axis and axis.name for axis in met] != [axis.name for axis in axes] or None in met:
            term = terms.reshape(term, axes)
        self._add(f"{quoted(name)} := ", term)
        self.stored[name] = variable
        return terms.named(name, axes)

    def _deterministic(self, variable: Variable) -> None:
        name = self._name(variable)
        if variable.name in (*self.presentation.hidden, *self.presentation.replaced):
            self._add(f"{quoted(name)} = ", term := self.t.translate(variable))
            self.t.terms[variable] = terms.named(name, term.axes)
        elif self.t.size(variable):
            self.t.terms[variable] = self._define(name, variable)

    def _potential(self, variable: Variable) -> None:
        if self.t.size(variable) and self.t.translate(variable).number != 0:
            self._add("target += ", self.t.full(variable))

    def _observation(self, rv: Variable) -> None:
        if not isinstance(column := self.t.terms.get(rv), Column):
            return None
        head = f"{quoted(column.form)} ~ "
        if law := self._law(rv, column.axes, outcome=rv):
            return self._add(head, law.term(), column)
        density = self._logp(rv)
        shape, term = self.t.shape(density), self.t.translate(density)
        if shape not in (column.lengths, column.lengths[:-1]):
            return self._potential(density)
        key = "logp" if shape == column.lengths else "vector_logp"
        term, _ = terms.fit(term, column.axes[: len(shape)])
        term.hint = term.hint or f"{rv.name}_logp"
        return self._add(head, Law("Custom", {key: term}, False).term(), column)

    def _law(self, rv: Variable, axes: Axes, outcome: Variable | None = None) -> Law | None:
        try:
            return LawReader(self.t, self.owner, axes, outcome).read(rv)
        except Untranslatable:
            return None

    def _logp(self, rv: Variable, value: Variable | None = None) -> Variable:
        """PyMC's graph for the log density. While it is made, stand-ins hide the model's other variables."""
        if kind(rv) == "RandomWalkRV":
            path = pt.moveaxis(rv if value is None else value, -rv.owner.op.ndim_supp, 0)
            first, steps = rv.owner.inputs[:2]
            return self._logpdf(first, path[:1]).sum(0) + self._logpdf(steps, path[1:] - path[:-1]).sum(0)
        outputs = [rv, *(item for item in rv.owner.outputs if item is not rv and item in self.t.terms)]
        named = {*self.model.basic_RVs, *self.model.deterministics}
        stand_ins = {item: item.type() for item in ancestors(rv.owner.inputs, blockers=named) if item in named}
        values = [item.type() for item in outputs]
        hidden = graph_replace(outputs, stand_ins) if stand_ins else outputs
        try:
            if len(outputs) > 1:
                density = conditional_logp(dict(zip(hidden, values, strict=True)), warn_rvs=False)[values[0]]
            else:
                density = pm.logp(hidden[0], values[0], warn_rvs=False)
        except (NotImplementedError, RuntimeError):
            raise Untranslatable(f"the distribution `{rv.owner.op}`, for which PyMC has no log density") from None
        if kind(rv) == "ZeroSumNormalRV":  # whose test of the sums is too strict for f32, and always holds
            density = density.owner.inputs[0]
        back = {stand_in: item for item, stand_in in stand_ins.items()} | dict(zip(values, outputs, strict=True))
        return graph_replace(density, back | ({} if value is None else {values[0]: value}), strict=False)

    def _parameter(self, rv: Variable) -> None:
        t, name, own = self.t, self._name(rv), self.t.terms[rv]
        transform, default = self.model.rvs_to_transforms[rv], default_transform(rv)
        free = self.model.rvs_to_values[rv]
        if kind(rv) == "_LKJCholeskyCovRV" and type(transform) is type(default) and t.size(rv) > 1:
            return self._covariance_factor(rv)
        if self._declare(name, rv, rv, own.axes, transform, self._init(rv, rv)):
            return None
        # The language lacks the transform, so the parameter is PyMC's own on the real line.
        inner, axes = t.names.fresh(free.name), terms.unnamed(t.shape(free))
        t.terms[free], self.parameters[inner] = terms.named(inner, axes), free
        self._add(f"{declaration(inner, axes)} ~ ", Law("Flat", {}, False).term(**self._init(rv, free)))
        self._define(name, rv, term=t.translate(transform.backward(free, *rv.owner.inputs)))
        self.jacobians[rv.name] = transform.log_jac_det(free, *rv.owner.inputs)
        self._potential(self.jacobians[rv.name])
        return self._potential(self._logpdf(rv, rv))

    def _declare(
        self, name: str, value: Variable, rv: Variable, axes: Axes, transform: Any, options: Mapping[str, Term]
    ) -> bool:
        """Declare `value` with the distribution of `rv`, if the language can say where the transform maps to."""
        t, default = self.t, default_transform(rv)
        natural, region = region_of(t, default, rv), region_of(t, transform, rv)
        is_natural = region.covers(t, natural) if region else not natural and type(transform) is type(default)
        law = self._law(rv, axes) if is_natural else None
        if region is None and law is None:
            return False
        if region and region.is_ordered:
            options = {"ordered": Term("True"), **options}
        if law is None:
            assert region
            bounds = LawReader(t, name, axes).bounds(region.lower, region.upper)
        self._add(f"{declaration(name, axes)} ~ ", (law or Law("Flat", bounds, False)).term(**options))
        self.parameters[name] = value
        if (within := natural if law else region) is not None:
            lower = -np.inf if within.lower is None else t.range(within.lower)[0]
            t.ranges[value] = (
                max(lower, TINY) if lower >= 0 else lower,
                np.inf if within.upper is None else t.range(within.upper)[1],
            )
        if law is None:
            self._potential(self._logpdf(rv, value))
        return True

    def _logpdf(self, rv: Variable, value: Variable) -> Variable:
        """The log density of a value, by the language's own distribution if it has one."""
        if kind(rv) == "VonMisesRV":  # which in PyMC ends at ±π, and in the language goes round
            return self._logp(rv, value)
        x, own = self.t.full(value), rv.owner.op.ndim_supp
        reader = LawReader(self.t, self.owner, x.axes)
        try:
            law = reader.read(rv)
        except Untranslatable:
            return self._logp(rv, value)
        axes = reader.axes[: len(x.axes) - own]
        density = self.t.placeholder([axis.length for axis in axes])
        self.t.terms[density] = terms.call("logpdf", axes, law.term(), x)
        return density

    def _covariance_factor(self, rv: Variable) -> None:
        """Standard deviations and the factor of a correlation matrix, from which PyMC's packed factor is made."""
        t, (_, _, eta, deviations) = self.t, rv.owner.inputs
        size = int(np.sqrt(2 * t.size(rv)))
        rows, columns = np.tril_indices(size)
        whole = pt.zeros((size, size))[rows, columns].set(rv)
        sd = pt.sqrt(pt.square(whole).sum(1))
        names = [t.names.fresh(f"{rv.name}_{part}") for part in ("sd", "corr_factor", "matrix")]
        axis = Axis(size)
        t.shapes[sd], t.terms[sd] = (size,), terms.named(names[0], (axis,))
        default = default_transform(deviations)
        own = region_of(t, default, deviations)
        is_positive = own and own.lower is not None and t.range(own.lower)[0] >= 0
        transform = default if is_positive else pm.distributions.transforms.log
        if not self._declare(names[0], sd, deviations, (axis,), transform, self._init(rv, sd)):
            raise Untranslatable(f"the distribution `{deviations.owner.op}` for standard deviations")
        correlation = terms.named(names[1], (axis, axis))
        law = LawReader(t, names[1], correlation.axes).family("LKJCholesky", {"eta": eta})
        self.parameters[names[1]] = factor = whole / sd[:, None]
        t.terms[factor] = correlation
        self._add(f"{declaration(names[1], correlation.axes)} ~ ", law.term(**self._init(rv, factor)))
        self.jacobians[rv.name] = np.arange(size) * pt.log(sd) - pt.log(pt.diagonal(whole) / sd)
        self._add(f"{quoted(names[2])} = ", terms.infix("*", terms.arrange(t.terms[sd], [-1, None]), correlation))
        t.factors[rv] = terms.named(names[2], correlation.axes)
        self._define(self._name(rv), rv, term=indexing.select(t, t.factors[rv], [(rows, None), (columns, None)]))

    def _init(self, rv: Variable, parameter: Variable) -> dict[str, Term]:
        if (value := self.start.value(rv, parameter)) is None:
            return {}
        term = self.t.constant(value)
        term.hint = term.hint or f"{rv.name}_init"
        return {"init": terms.fit(term, self.t.terms[parameter].axes)[0]}
