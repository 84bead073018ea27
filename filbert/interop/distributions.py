"""PyMC's distributions as the language's own. What is not found here raises `Untranslatable`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations

from filbert.interop import terms
from filbert.interop.algebra import cholesky_factor
from filbert.interop.graphs import Untranslatable, Variable, kind, operands, plain
from filbert.interop.terms import Axes, Term
from filbert.interop.translator import Translator
from filbert.models.distributions import FAMILIES
from filbert.models.law_calls import MAX_COMPONENTS

type Arguments = dict[str, Variable]

# By the name of PyMC's operation: the family, and the names of the parameters in PyMC's order.
SAME = {
    "normal": ("Normal", "mu sigma"),
    "lognormal": ("LogNormal", "mu sigma"),
    "t": ("StudentT", "nu mu sigma"),
    "halfstudentt": ("HalfStudentT", "nu sigma"),
    "cauchy": ("Cauchy", "loc scale"),
    "halfcauchy": ("HalfCauchy", "scale"),
    "laplace": ("Laplace", "loc scale"),
    "logistic": ("Logistic", "loc scale"),
    "gumbel": ("Gumbel", "loc scale"),
    "skewnormal": ("SkewNormal", "loc scale alpha"),
    "vonmises": ("VonMises", "mu kappa"),
    "beta": ("Beta", "a b"),
    "uniform": ("Uniform", "lower upper"),
    "flat": ("Flat", ""),
    "invgamma": ("InverseGamma", "shape scale"),
    "weibull": ("Weibull", "shape scale"),
    "pareto": ("Pareto", "alpha minimum"),
    "bernoulli": ("Bernoulli", "p"),
    "binomial": ("Binomial", "n p"),
    "beta_binomial": ("BetaBinomial", "n a b"),
    "poisson": ("Poisson", "rate"),
    "geometric": ("Geometric", "p"),
    "categorical": ("Categorical", "p"),
    "dirichlet": ("Dirichlet", "alpha"),
    "multinomial": ("Multinomial", "n p"),
    "multivariate_normal": ("MvNormal", "mu cov"),
}
CHANGED: dict[str, Callable[..., tuple[str, Arguments]]] = {
    "halfnormal": lambda loc, sigma: ("HalfNormal", {"sigma": sigma}),
    "half_flat": lambda: ("Flat", {"lower": pt.constant(0)}),
    "exponential": lambda scale: ("Exponential", {"rate": _reciprocal(scale)}),
    "gamma": lambda shape, scale: ("Gamma", {"shape": shape, "rate": _reciprocal(scale)}),
    "negative_binomial": lambda n, p: ("NegativeBinomial", {"mu": _mean_count(n, p), "phi": n}),
    "truncated_normal": lambda mu, sigma, a, b: ("Normal", {"mu": mu, "sigma": sigma, "lower": a, "upper": b}),
    "lkjcorr": lambda n, eta: ("LKJCholesky", {"eta": eta}),
}


def _reciprocal(x: Variable) -> Variable:
    return (operands(x, "Reciprocal") or [1 / x.astype("float64")])[0]


def _mean_count(n: Variable, p: Variable) -> Variable:
    for odds in operands(p, "Sigmoid"):
        logs = [item for side in operands(odds, "Sub") for item in operands(side, "Log")]
        if len(logs) == 2 and equal_computations([plain(logs[0])], [plain(n)]):
            return logs[1]
    return n * (1 - p) / p


def _untruncated(rv: Variable) -> Variable:
    return rv.owner.op.base_rv_op.make_node(*rv.owner.inputs[:-2]).default_output()


def _ordinal(p: Variable) -> Arguments | None:
    """PyMC writes OrderedLogistic as the differences of [0, sigmoid(cutpoints − eta), 1]."""
    for whole in (item for side in operands(p, "Sub")[:1] for item in operands(side, "Subtensor")[:1]):
        for gaps in (item for part in operands(whole, "Join")[1:2] for item in operands(part, "Sigmoid")):
            cutpoints, eta = operands(gaps, "Sub") or (None, None)
            if eta is not None and eta.type.shape[-1] == 1:
                return {"eta": eta[..., 0], "cutpoints": cutpoints}
    return None


@dataclass(frozen=True)
class Law:
    """A call of a distribution."""

    family: str
    arguments: dict[str, Term]
    has_cdf: bool

    def term(self, **options: Term) -> Term:
        arguments, forms = self.arguments | options, FAMILIES.get(self.family)
        positional = list(forms[0].domains()) if forms else ["weights", "components", "p", "distribution"]
        keys = sorted(arguments, key=lambda key: positional.index(key) if key in positional else len(positional))
        form = ", ".join("{}" if key in positional else f"{key}={{}}" for key in keys)
        return Term(f"{self.family}({form})", tuple(arguments[key] for key in keys), is_inline=True)


class LawReader:
    """For the variable `name`, whose outcomes have these axes. `outcome` holds their values, if they are observed."""

    def __init__(self, t: Translator, name: str, axes: Axes, outcome: Variable | None = None) -> None:
        self.t, self.name, self.axes, self.outcome = t, name, axes, outcome

    def read(self, rv: Variable) -> Law:
        op, inputs = rv.owner.op, rv.owner.inputs
        match kind(rv):
            case "TruncatedRV":
                base = self.read(_untruncated(rv))
                if base.family not in FAMILIES or {"lower", "upper"} & base.arguments.keys():
                    raise Untranslatable
                return self._with_cdf(Law(base.family, base.arguments | self.bounds(*inputs[-2:]), base.has_cdf))
            case "CensoredRV":
                return self._censored(*inputs)
            case "MixtureRV" | "_HurdleRV":
                return self._mixture(rv, *inputs[1:])
            case "ZeroSumNormalRV" if op.ndim_supp == 1:
                return self.family("ZeroSumNormal", {"sigma": inputs[2][..., 0]})
        name = None if kind(rv).startswith("Custom") else getattr(op, "name", None)
        if name in CHANGED:
            return self.family(*CHANGED[name](*op.dist_params(rv.owner)))
        if name not in SAME:
            raise Untranslatable
        family, keys = SAME[name]
        return self.family(*self._best_form(family, dict(zip(keys.split(), op.dist_params(rv.owner), strict=True))))

    def _best_form(self, family: str, given: Arguments) -> tuple[str, Arguments]:
        if family == "MvNormal" and (factor := cholesky_factor(self.t, given["cov"])) is not None:
            return family, {"mu": given["mu"], "chol": factor}
        if family == "Categorical" and (ordinal := _ordinal(given["p"])):
            return "OrderedLogistic", ordinal
        if family in ("Bernoulli", "Binomial", "Categorical"):
            p = given["p"]
            logit = operands(p, "Softmax" if family == "Categorical" else "Sigmoid")
            if logit and (family != "Categorical" or plain(p).owner.op.axis == (logit[0].ndim - 1,)):
                return family, {key: item for key, item in given.items() if key != "p"} | {"logit": logit[0]}
        return family, given

    def family(self, name: str, given: Arguments) -> Law:
        form = max(FAMILIES[name], key=lambda form: len(given.keys() & form.domains().keys()))
        domains, own = form.domains(), form.support.rank
        if own == 2 < len(self.axes):
            raise Untranslatable
        arguments = {key: self._argument(key, given[key], domain.rank, own) for key, domain in domains.items()}
        bounds = self.bounds(*(None if key in domains else given.get(key) for key in ("lower", "upper")))
        return Law(name, arguments | bounds, form.has_cdf())

    def bounds(self, lower: Variable | None, upper: Variable | None) -> dict[str, Term]:
        bounds = {}
        for key, bound, none in ("lower", lower, -np.inf), ("upper", upper, np.inf):
            if bound is not None and not self.t.equals(bound, none):
                bounds[key] = self._argument(key, bound)
        return bounds

    def _argument(self, key: str, variable: Variable, rank: int = 0, own: int = 0) -> Term:
        """`rank` counts the axes of one value of the argument, and `own` those of one outcome."""
        term, shape, cut = self.t.translate(variable), self.t.shape(variable), len(self.axes) - own
        if rank and not (own and key in ("mu", "alpha")):
            term = terms.expanded(term, np.broadcast_shapes(term.lengths, shape[-rank:]))
        if rank == 2 and len(term.axes) > 2:
            raise Untranslatable
        tail = self.axes[-1:] * rank if own else terms.unnamed(term.lengths[len(term.axes) - rank :])
        term, axes = terms.fit(term, (*self.axes[:cut], *tail))
        if len(axes) > cut + rank:
            raise Untranslatable
        self.axes = (*axes[:cut], *self.axes[cut:])
        term.hint = term.hint or f"{self.name}_{key}"
        return term

    def _with_cdf(self, law: Law) -> Law:
        if not law.has_cdf:
            raise Untranslatable
        return law

    def _censored(self, base: Variable, lower: Variable, upper: Variable) -> Law:
        t, y, flags = self.t, self.outcome, {}
        if y is None or t.varies(lower) or t.varies(upper):
            raise Untranslatable
        law = self._with_cdf(self.read(base))
        for key, bound, compare in ("left", lower, pt.le), ("right", upper, pt.ge):
            if np.isfinite(t.value(bound)).any():
                is_finite = np.isfinite(t.value(bound)).all()
                flag = compare(y, bound)
                flags[key] = self._argument(key, flag if is_finite else pt.constant(t.value(flag)))
        return Law("Censored", {"distribution": law.term(), **flags}, False) if flags else law

    def _mixture(self, rv: Variable, weights: Variable, *components: Variable) -> Law:
        t = self.t
        if len(components) == 2 and kind(components[0]) == "DiracDeltaRV":
            if self.outcome is None or not t.equals(components[0].owner.inputs[1], 0):
                raise Untranslatable
            base = components[1]
            if (is_hurdle := kind(rv) == "_HurdleRV") and kind(base) == "TruncatedRV" and "int" in base.dtype:
                base = _untruncated(base)
            law = self.read(base)
            arguments = {"p": self._argument("p", weights[..., 0]), "distribution": law.term()}
            return Law("Hurdle" if is_hurdle else "ZeroInflated", arguments, law.has_cdf)
        own = components[0].owner.op.ndim_supp
        if t.shape(weights)[-1] > MAX_COMPONENTS:
            raise Untranslatable
        shares = LawReader(t, self.name, self.axes[: len(self.axes) - own])._argument("weights", weights, rank=1)
        if len(components) == 1 and not own and components[0].owner.op.name != "categorical":
            laws = [LawReader(t, self.name, (*self.axes, shares.axes[-1])).read(components[0])]
            whole = laws[0].term()
        else:
            laws = list(map(self.read, components if len(components) > 1 else self._split(components[0])))
            whole = Term(f"[{terms.holes(len(laws))}]", tuple(law.term() for law in laws), is_inline=True)
        if any(law.family in ("Flat", "Mixture") for law in laws):
            raise Untranslatable
        return Law("Mixture", {"weights": shares, "components": whole}, all(law.has_cdf for law in laws))

    def _split(self, rv: Variable) -> list[Variable]:
        """One distribution for each component, from one that has them on the last axis of its batch."""
        op = rv.owner.op
        if getattr(op, "name", None) not in SAME:
            raise Untranslatable

        def part(x: Variable, rank: int, number: int) -> Variable:
            return x[(..., min(number, self.t.shape(x)[-rank - 1] - 1), *[slice(None)] * rank)]

        pairs = list(zip(op.dist_params(rv.owner), op.ndims_params, strict=True))
        count = self.t.shape(rv)[-op.ndim_supp - 1]
        return [
            op.make_node(rv.owner.inputs[0], None, *(part(*pair, at) for pair in pairs)).default_output()
            for at in range(count)
        ]
