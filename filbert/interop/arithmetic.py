"""Rules for elementwise operations and reductions."""

import functools
import math
from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations

from filbert.interop import terms
from filbert.interop.graphs import Untranslatable, Variable, kind, operands, plain
from filbert.interop.terms import Term, elementwise, infix, negative, number
from filbert.interop.translator import Translator, rule

OPERATORS = {
    "Add": "+", "Mul": "*", "AND": "&", "OR": "|", "XOR": "!=",
    "LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "==", "NEQ": "!=",
}  # fmt: skip
_LOWERED = (
    "ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh Ceil Clip Cos Cosh Erf Erfc Erfcx Exp Expm1 Floor Log10 "
    "Log1mexp Log2 Maximum Minimum Sigmoid Sin Sinh Softplus Sqrt Tan Tanh"
)
FUNCTIONS = {name: name.lower() for name in _LOWERED.split()} | {"I0e": "i0e"}
REDUCTIONS = "Sum", "Prod", "Max", "Min", "All", "Any", "LogSumExp"


@rule("ViewOp", "Identity", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "DeepCopyOp", "CpuContiguous")
@rule("Alloc", "CheckAndRaise", "Assert")
def _same(t: Translator, out: Variable, x: Variable, *_: Variable) -> Variable:
    return x


@rule("Second")
def _second(t: Translator, out: Variable, like: Variable, x: Variable) -> Variable:
    return x


@rule("Cast")
def _cast(t: Translator, out: Variable, x: Variable) -> Variable:
    if out.dtype == "bool":
        return pt.neq(x, 0)
    return pt.trunc(x) if "float" in x.dtype and "int" in out.dtype else x


@rule(*OPERATORS)
def _operator(t: Translator, out: Variable, *inputs: Variable) -> Term:
    name = "OR" if (kind(out), out.dtype) == ("Add", "bool") else kind(out)
    if name in ("Add", "Mul") and (z := _normal_quantile(t, out)) is not None:
        return elementwise("ndtr", t.term(z))
    if name in ("AND", "OR", "XOR"):
        _require_truths(out)
        inputs = tuple(item for item in inputs if name == "XOR" or t.truth(item) != (name == "AND")) or inputs
    return functools.reduce(functools.partial(infix, OPERATORS[name]), map(t.term, inputs))


def _normal_quantile(t: Translator, x: Variable) -> Variable | None:
    """The z for which x is 0.5 · erfc(−z / √2), or 0.5 + 0.5 · erf(z / √2)."""

    def with_half(whole: Variable, operation: str) -> list[Variable]:
        inputs = operands(whole, operation)
        return inputs[1:] if len(inputs) == 2 and t.equals(inputs[0], 0.5) else []

    ratios = [(-1, item) for half in with_half(x, "Mul") for item in operands(half, "Erfc")]
    ratios += [
        (1, item) for rest in with_half(x, "Add") for half in with_half(rest, "Mul") for item in operands(half, "Erf")
    ]
    for sign, ratio in ratios:
        quotient = operands(ratio, "TrueDiv")
        return sign * (quotient[0] if quotient and t.equals(quotient[1], math.sqrt(2)) else math.sqrt(2) * ratio)
    return None


def _require_truths(out: Variable) -> None:
    if out.dtype != "bool":
        raise Untranslatable(f"the operation `{out.owner.op}` on the bits of a number")


@rule("Invert")
def _not(t: Translator, out: Variable, x: Variable) -> Term:
    _require_truths(out)
    return infix("==", t.term(x), number(0))


@rule(*FUNCTIONS)
def _function(t: Translator, out: Variable, *inputs: Variable) -> Term:
    return elementwise(FUNCTIONS[kind(out)], *map(t.term, inputs))


@rule("Neg")
def _negative(t: Translator, out: Variable, x: Variable) -> Term:
    return negative(t.term(x))


@rule("Abs", "Sign")
def _size_or_sign(t: Translator, out: Variable, x: Variable) -> Term:
    if t.range(x)[0] > 0:
        return t.term(x) if kind(out) == "Abs" else number(1)
    return elementwise(kind(out).lower(), t.term(x))


@rule("Pow", "Sqr")
def _power(t: Translator, out: Variable, x: Variable, exponent: Variable | None = None) -> Term:
    power = number(2) if exponent is None else t.term(exponent)
    if power.number in (0.5, -0.5):
        root = elementwise("sqrt", t.term(x))
        return root if power.number == 0.5 else infix("/", number(1), root)
    return infix("**", t.term(x), power)


@rule("Switch", "IfElse")
def _where(t: Translator, out: Variable, condition: Variable, *branches: Variable) -> Term | Variable:
    chosen, otherwise = branches[out.index :: len(branches) // 2]
    if (truth := t.truth(condition)) is not None:
        return chosen if truth else otherwise
    return elementwise("where", t.term(condition), t.term(chosen), t.term(otherwise))


@rule("CheckParameterValue")
def _checked(t: Translator, out: Variable, x: Variable, *conditions: Variable) -> Variable:
    """PyMC joins its conditions as `all([all(a), all(b)])`."""
    listed = [item for whole in conditions for each in operands(whole, "All") for item in operands(each, "MakeVector")]
    doubtful = [item for item in listed or conditions if not t.truth(item)]
    return pt.switch(functools.reduce(pt.and_, doubtful), x, -np.inf) if doubtful else x


# PyMC leaves it to PyTensor's rewrites to make the following forms stable, so they are recognised here.


def _one_plus(t: Translator, x: Variable) -> Variable | None:
    """The a for which x is 1 + a."""
    if len(inputs := operands(x, "Add")) == 2:
        return next((other for one, other in (inputs, inputs[::-1]) if t.equals(one, 1)), None)
    return -inputs[1] if (inputs := operands(x, "Sub")) and t.equals(inputs[0], 1) else None


def _exponent(x: Variable | None) -> Variable | None:
    return None if x is None else next(iter(operands(x, "Exp")), None)


def _log_odds(t: Translator, x: Variable) -> Variable | None:
    """The a for which x is sigmoid(a)."""
    if len(inputs := operands(x, "TrueDiv")) == 2 and (power := _exponent(_one_plus(t, inputs[1]))) is not None:
        if (own := _exponent(inputs[0])) is not None and equal_computations([plain(own)], [plain(power)]):
            return power
        return -power if t.equals(inputs[0], 1) else None
    if (inputs := operands(x, "Sub")) and t.equals(inputs[0], 1) and (odds := _log_odds(t, inputs[1])) is not None:
        return -odds
    return next(iter(operands(x, "Sigmoid")), None)


@rule("Sub")
def _subtract(t: Translator, out: Variable, x: Variable, y: Variable) -> Term | Variable:
    if (odds := _log_odds(t, out)) is not None:
        return pt.sigmoid(odds)
    if t.equals(x, 1) and (power := _exponent(y)) is not None:
        return -pt.expm1(power)
    if t.equals(y, 1) and (power := _exponent(x)) is not None:
        return pt.expm1(power)
    return infix("-", t.term(x), t.term(y))


@rule("TrueDiv")
def _divide(t: Translator, out: Variable, x: Variable, y: Variable) -> Term | Variable:
    if (odds := _log_odds(t, out)) is not None:
        return pt.sigmoid(odds)
    if (power := _exponent(_one_plus(t, y))) is not None:
        return x * pt.sigmoid(-power)
    if (summed := operands(x, "Sum")) and t.equals(y, t.size(summed[0]) // t.size(x)):
        return _reduced("mean", t.full(summed[0]), plain(x).owner.op.axis)
    return infix("/", t.term(x), t.term(y))


@rule("Log")
def _log(t: Translator, out: Variable, x: Variable) -> Term | Variable:
    x, name = plain(x), kind(plain(x))
    inputs = x.owner.inputs if x.owner else []
    powers = [_exponent(item) for item in inputs]
    if (odds := _log_odds(t, x)) is not None:
        return -pt.softplus(-odds)
    if (rest := _one_plus(t, x)) is not None:
        return pt.log1p(rest)
    if name == "Add" and all(power is not None for power in powers):
        return pt.logaddexp(*powers)
    if name == "Sum" and powers[0] is not None and powers[0].ndim == inputs[0].ndim:
        return pt.logsumexp(powers[0], x.owner.op.axis)
    match name:
        case "Softmax":
            return pt.special.log_softmax(inputs[0], x.owner.op.axis)
        case "Erfc":
            tail = elementwise("log_ndtr", infix("*", number(-math.sqrt(2)), t.term(inputs[0])))
            return infix("+", tail, number(math.log(2)))
        case "I0":
            return infix("+", elementwise("log", elementwise("i0e", t.term(inputs[0]))), t.term(abs(inputs[0])))
        case "GammaInc" | "GammaIncC" | "BetaInc":
            return _log_tail(t, x)
    return elementwise("log", t.term(x))


@rule("Log1p")
def _log1p(t: Translator, out: Variable, x: Variable) -> Term | Variable:
    if (power := _exponent(x)) is not None:
        return pt.softplus(power)
    for inner in operands(x, "Neg"):
        if (odds := _log_odds(t, inner)) is not None:
            return -pt.softplus(odds)
        if (power := _exponent(inner)) is not None:
            return pt.log1mexp(power)
    return elementwise("log1p", t.term(x))


def _log_tail(t: Translator, x: Variable) -> Term:
    parts, axes = terms.together([t.term(item) for item in x.owner.inputs])
    forms = {"GammaInc": "logcdf(Gamma({}, 1), {})", "GammaIncC": "logsf(Gamma({}, 1), {})"}
    return Term(forms.get(kind(x), "logcdf(Beta({}, {}), {})"), tuple(parts), axes)


@rule("GammaInc", "GammaIncC", "BetaInc")
def _incomplete(t: Translator, out: Variable, *inputs: Variable) -> Term:
    return elementwise("exp", _log_tail(t, out))


@rule("Erfinv", "Erfcinv", "NdtriExp")
def _quantile(t: Translator, out: Variable, x: Variable) -> Term:
    level, scale = {"Erfinv": ((x + 1) / 2, 0.5**0.5), "Erfcinv": (x / 2, -(0.5**0.5))}.get(kind(out), (pt.exp(x), 1))
    return infix("*", number(scale), elementwise("ndtri", t.term(level)))


@rule("Ive")
def _bessel_of_order(t: Translator, out: Variable, order: Variable, x: Variable) -> Term:
    if t.varies(order) or t.range(order)[0] < 0:
        raise Untranslatable("a Bessel function whose order is negative, or depends on a parameter")
    sign = pt.switch(x < 0, (-1.0) ** np.asarray(t.value(order), float), 1)
    return infix("*", t.term(sign), elementwise("ive", t.term(order), t.term(abs(x))))


@rule("GammaLn")
def _log_gamma(t: Translator, out: Variable, x: Variable) -> Term:
    """The language's takes no negative number, so those are reflected."""
    if t.range(x)[0] >= 0:
        return elementwise("lgamma", t.term(x))
    own = elementwise("lgamma", t.term(pt.switch(x < 0, 1 - x, x)))
    return elementwise("where", t.term(x < 0), infix("-", t.term(pt.log(np.pi / abs(pt.sin(np.pi * x)))), own), own)


SPELT_OUT: dict[str, Callable[..., Variable]] = {
    "Reciprocal": lambda x: 1 / x,
    "Exp2": lambda x: 2.0**x,
    "IntDiv": lambda x, y: pt.floor(x / y),
    "Mod": lambda x, y: x - y * pt.floor(x / y),
    "Trunc": lambda x: pt.sign(x) * pt.floor(abs(x)),
    "I0": lambda x: pt.exp(pt.log(pt.i0(x))),
    "I1": lambda x: pt.iv(1, x),
    "Gamma": lambda x: pt.switch(x > 0, 1, pt.sign(pt.sin(np.pi * x))) * pt.exp(pt.gammaln(x)),
    "IsNan": lambda x: pt.neq(x, x),
    "IsInf": lambda x: pt.eq(abs(x), np.inf),
}


@rule(*SPELT_OUT)
def _spelt_out(t: Translator, out: Variable, *inputs: Variable) -> Variable:
    return SPELT_OUT[kind(out)](*inputs)


@rule("LogAddExp")
def _logaddexp(t: Translator, out: Variable, *inputs: Variable) -> Term:
    return functools.reduce(functools.partial(elementwise, "logaddexp"), map(t.term, inputs))


def _reduced(function: str, term: Term, axes: tuple[int, ...] | None) -> Term:
    if term.axes and (axes is None or len(axes) == len(term.axes)):
        return terms.call(function, (), term)
    for at in sorted(axes if axes and term.axes else (), reverse=True):
        term = terms.call(function, term.axes[:at] + term.axes[at + 1 :], term, axis=at)
    return term


@rule(*REDUCTIONS)
def _reduction(t: Translator, out: Variable, x: Variable) -> Term:
    if kind(out) == "Sum" and not t.size(x):
        return number(0)
    return _reduced(kind(out).lower(), t.full(x), out.owner.op.axis)


@rule("Softmax", "LogSoftmax", "CumOp")
def _along(t: Translator, out: Variable, x: Variable) -> Term | Variable:
    op, term = out.owner.op, t.full(x)
    if kind(out) == "CumOp":
        function, axes = {"add": "cumsum", "mul": "cumprod"}[op.mode], (op.axis,)
    else:
        function, axes = "softmax" if kind(out) == "Softmax" else "log_softmax", op.axis
    if len(axes) != 1:
        logarithm = x - pt.logsumexp(x, axes, keepdims=True)
        return pt.exp(logarithm) if function == "softmax" else logarithm
    return terms.call(function, term.axes, term, **({"axis": axes[0]} if x.ndim > 1 else {}))
