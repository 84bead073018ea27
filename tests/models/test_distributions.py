"""Log densities, CDFs and their gradients against mpmath."""

import functools

import mpmath as mp
import numpy as np
import pytest

import filbert
from filbert.graph.compile import Precision, evaluate
from filbert.models.binding import bind
from filbert.models.distributions import FAMILIES

mp.mp.dps = 50


def t_sf(t, nu):
    tail = mp.betainc(nu / 2, 0.5, 0, nu / (nu + t * t), regularized=True) / 2
    return tail if t > 0 else 1 - tail


def t_pdf(x, nu, mu, sigma):
    return (1 + ((x - mu) / sigma) ** 2 / nu) ** (-(nu + 1) / 2) / (mp.sqrt(nu) * mp.beta(0.5, nu / 2) * sigma)


# The kinds of x and of each argument (real or positive), then the density, the CDF and the survival function.
CONTINUOUS = {
    "Normal": ("RRP", mp.npdf, mp.ncdf, lambda x, m, s: mp.ncdf(-x, -m, s)),
    "HalfNormal": (
        "PP",
        lambda x, s: 2 * mp.npdf(x, 0, s),
        lambda x, s: mp.erf(x / s / mp.sqrt(2)),
        lambda x, s: 2 * mp.ncdf(-x / s),
    ),
    "LogNormal": (
        "PRP",
        lambda x, m, s: mp.npdf(mp.log(x), m, s) / x,
        lambda x, m, s: mp.ncdf(mp.log(x), m, s),
        lambda x, m, s: mp.ncdf(-mp.log(x), -m, s),
    ),
    "StudentT": ("RPRP", t_pdf, lambda x, n, m, s: t_sf((m - x) / s, n), lambda x, n, m, s: t_sf((x - m) / s, n)),
    "Cauchy": (
        "RRP",
        lambda x, m, s: t_pdf(x, mp.mpf(1), m, s),
        lambda x, m, s: mp.atan2(s, m - x) / mp.pi,
        lambda x, m, s: mp.atan2(s, x - m) / mp.pi,
    ),
    "HalfCauchy": (
        "PP",
        lambda x, s: 2 * t_pdf(x, mp.mpf(1), 0, s),
        lambda x, s: 2 * mp.atan(x / s) / mp.pi,
        lambda x, s: 2 * mp.atan(s / x) / mp.pi,
    ),
    "Exponential": ("PP", lambda x, r: r * mp.exp(-r * x), lambda x, r: -mp.expm1(-r * x), lambda x, r: mp.exp(-r * x)),
    "Weibull": (
        "PSP",
        lambda x, k, s: k / s * (x / s) ** (k - 1) * mp.exp(-((x / s) ** k)),
        lambda x, k, s: -mp.expm1(-((x / s) ** k)),
        lambda x, k, s: mp.exp(-((x / s) ** k)),
    ),
}


def beta_cdf(x, a, b):
    return mp.betainc(a, b, 0, x, regularized=True)


def gamma_pdf(x, a, rate):
    return rate**a * x ** (a - 1) * mp.exp(-rate * x) / mp.gamma(a)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def laplace_cdf(z):
    return mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2


@functools.cache
def skew_cdf(z, alpha):
    """Owen's integral, in steps that match how quickly it falls."""
    if z > 0:
        return 1 - skew_cdf(-z, -alpha)
    if alpha < 0:
        return 2 * mp.ncdf(z) - skew_cdf(z, -alpha)
    step = 1 / (z * z * alpha - z)
    area = mp.quad(
        lambda u: mp.exp(-z * z * step * u * (alpha + step * u / 2)) / (1 + (alpha + step * u) ** 2), [0, 1, 100]
    )
    return mp.exp(-z * z * (1 + alpha**2) / 2) * step * area / mp.pi


def summed(mass, first=0):
    """A mass function, with its CDF and survival function by brute force."""

    def cdf(x, *arguments):
        return mp.fsum(mass(k, *arguments) for k in range(first, int(x) + 1))

    def sf(x, *arguments):
        with mp.workdps(250):
            return 1 - cdf(x, *arguments)

    return mass, cdf, sf


# U is between 0 and 1, L is at least 1, C is a count below 30, and N is one of 30 or more.
ALL = CONTINUOUS | {
    "HalfStudentT": (
        "PPP",
        lambda x, n, s: 2 * t_pdf(x, n, 0, s),
        lambda x, n, s: 1 - 2 * t_sf(x / s, n),
        lambda x, n, s: 2 * t_sf(x / s, n),
    ),
    "Laplace": (
        "RRP",
        lambda x, m, s: mp.exp(-abs(x - m) / s) / (2 * s),
        lambda x, m, s: laplace_cdf((x - m) / s),
        lambda x, m, s: laplace_cdf((m - x) / s),
    ),
    "Logistic": (
        "RRP",
        lambda x, m, s: mp.sech((x - m) / s / 2) ** 2 / (4 * s),
        lambda x, m, s: mp.sigmoid((x - m) / s),
        lambda x, m, s: mp.sigmoid((m - x) / s),
    ),
    "Gumbel": (
        "RSL",
        lambda x, m, s: mp.exp((m - x) / s - mp.exp((m - x) / s)) / s,
        lambda x, m, s: mp.exp(-mp.exp((m - x) / s)),
        lambda x, m, s: -mp.expm1(-mp.exp((m - x) / s)),
    ),
    "SkewNormal": (
        "RRPR",
        lambda x, m, s, a: 2 * mp.npdf(x, m, s) * mp.ncdf(a * (x - m) / s),
        lambda x, m, s, a: skew_cdf((x - m) / s, a),
        lambda x, m, s, a: skew_cdf((m - x) / s, -a),
    ),
    "VonMises": ("SSP", lambda x, m, k: mp.exp(k * mp.cos(x - m)) / (2 * mp.pi * mp.besseli(0, k))),
    "Gamma": ("PPP", gamma_pdf, lambda x, a, r: lower_gamma(a, r * x), lambda x, a, r: upper_gamma(a, r * x)),
    "InverseGamma": (
        "PPP",
        lambda x, a, s: gamma_pdf(1 / x, a, s) / x**2,
        lambda x, a, s: upper_gamma(a, s / x),
        lambda x, a, s: lower_gamma(a, s / x),
    ),
    "Pareto": (
        "LUP",
        lambda x, m, a: a * m**a / x ** (a + 1),
        lambda x, m, a: 1 - (m / x) ** a,
        lambda x, m, a: (m / x) ** a,
    ),
    "Beta": (
        "UPP",
        lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        beta_cdf,
        lambda x, a, b: beta_cdf(1 - x, b, a),
    ),
    "Poisson": ("CP", *summed(lambda k, r: r**k * mp.exp(-r) / mp.factorial(k))),
    "Binomial": ("CNU", *summed(lambda k, n, p: mp.binomial(n, k) * p**k * (1 - p) ** (n - k))),
    "NegativeBinomial": (
        "CPP",
        *summed(lambda k, m, f: mp.binomial(k + f - 1, k) * (m / (m + f)) ** k * (f / (m + f)) ** f),
    ),
    "Geometric": ("NU", *summed(lambda k, p: p * (1 - p) ** (k - 1), first=1)),
    "BetaBinomial": ("CNPP", *summed(lambda k, n, a, b: mp.binomial(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b))),
}
FUNCTIONS = ["logpdf", "logcdf", "logsf"]
COUNT = 10


def numbers(kind, random):
    wide = np.exp(random.uniform(-3, 3, COUNT))
    counts = np.r_[0, random.integers(30, size=COUNT - 1)]
    kinds = {
        "R": wide * random.choice([-1, 1], COUNT),
        "P": wide,
        "S": wide ** (1 / 3),
        "U": wide / (1 + wide),
        "L": 1 + wide,
    }
    return (kinds | {"C": counts, "N": counts + 30})[kind]


def test_every_family_is_covered_here_or_as_a_vector():
    vectors = {name for name, (family, *_) in FAMILIES.items() if family.support.rank}
    assert set(FAMILIES) - vectors == {*ALL, "Uniform", "Flat", "Custom", "Bernoulli", "Categorical", "OrderedLogistic"}
    assert all(FAMILIES[name][0].has_cdf() == (len(ALL[name]) == 4) for name in ALL)


@pytest.mark.parametrize("precision", [Precision.F32, Precision.F64])
@pytest.mark.parametrize(
    ("family", "function"), [(name, function) for name in ALL for function in FUNCTIONS[: len(ALL[name]) - 1]]
)
def test_a_family_agrees_with_mpmath(device, family, function, precision):
    kinds, *functions = ALL[family]
    truth = functions[FUNCTIONS.index(function)]
    random, names = np.random.default_rng(0), [f"p{number}" for number in range(len(kinds))]
    values = np.array([numbers(kind, random) for kind in kinds]).astype(precision.real.dtype).astype(float)
    fixed = {name: row for name, kind, row in zip(names, kinds, values, strict=True) if kind in "CN"}
    lines = [f"data {name}[{COUNT}]" if name in fixed else f"{name}[{COUNT}] ~ Flat()" for name in names]
    model = filbert.Model("\n".join([*lines, f"target += {function}({family}({', '.join(names[1:])}), p0)"]))
    bound = bind(model, fixed)
    free = [names.index(name) for name in bound.parameters]
    results = evaluate([bound.terms[-1].pointwise, *bound.gradients], values[free].reshape(1, -1), device, precision)
    # Just inside a tail, a mass is a difference that is 12 times smaller than its terms, which have 32 roundings.
    tolerance = 400 * float(np.finfo(precision.real.dtype).eps)
    for row, point in enumerate(values.T):
        point = list(map(mp.mpf, point))
        value = mp.log(truth(*point))
        assert abs(float(results[0][0, row]) - value) <= tolerance * max(abs(value), 1), point
        for at, slopes in zip(free, results[1:], strict=True):
            step = [mp.mpf(10) ** -20 * (at == other) for other in range(len(point))]
            slope = mp.log(truth(*np.add(point, step)) / truth(*np.subtract(point, step))) / (2 * step[at])
            scale = max(abs(slope), 1 / abs(point[at]), 1)
            assert abs(float(slopes[0, row]) - slope) <= tolerance * scale, (at, point)


def observed(distribution, y, **values):
    lines = [f"{name} ~ Flat()" for name in values]
    return "\n".join([*lines, "data y[row]", f"y ~ {distribution}"]), {"y": np.atleast_1d(y)}, values


def added(expression, data=None, **values):
    lines = [f"{name} ~ Flat()" for name in values] + [f"data {name}[row]" for name in data or {}]
    return "\n".join([*lines, f"target += {expression}"]), data, values


@pytest.mark.parametrize(
    ("case", "value", "gradient"),
    [
        (observed("Poisson(r)", 3e7, r=3e7), -9.5272925058, [0]),
        (observed("Poisson(exp(t))", 3e7, t=np.log(3e7)), -9.5272925058, None),
        (observed("Poisson(r)", [1.0, 2.0], r=2), -2.6137056389, [-0.5]),
        (observed("Poisson(r)", [0, 0], r=0), 0, [-2]),
        (observed("Poisson(exp(t))", [0, 3], t=np.log(2)), -4 + np.log(8 / 6), [-1]),
        (observed("Bernoulli(p)", [1, 0, 0], p=0.25), np.log(9 / 64), [4 - 8 / 3]),
        (observed("Bernoulli(p)", [1], p=1), 0, [1]),
        (observed("Bernoulli(logit=t)", [1, 0], t=-800), -800, [1]),
        (observed("Bernoulli(sigmoid(t))", [0], t=800), -800, [-1]),
        (observed("Uniform(a, b)", [1, 2], a=0, b=4), -2 * np.log(4), [0.5, -0.5]),
        (observed("Normal(0, 1, lower=40, upper=41)", 40.5), -16.435496519, []),
        (observed("Normal(0, 1, lower=0, upper=inf)", 1), -0.7257913526, []),
        (observed("Exponential(r, lower=1, upper=4)", [1.5, 2, 3], r=0.5), -3.0719941649, [-0.0849522511]),
        (observed("Exponential(r, lower=-1)", [1], r=2), np.log(2) - 2, [-0.5]),
        (observed("StudentT(n, 0, 1)", 2, n=1e8), -2.9189385157, None),
        (added("logcdf(Normal(0, 1), x)", x=-45), -1017.226094242, [45.022200328]),
        (added("logcdf(Normal(m, s), inf)", m=0, s=1), 0, [0, 0]),
        (added("logsf(Weibull(k, s), 20)", k=3, s=2), -1000, [-2302.585093, 1500]),
        (added("logcdf(Weibull(k, 2), 1e-6)", k=3), -43.525973216, None),
        (added("logcdf(StudentT(3, 0, 1), x)", x=-1e9), -62.072074072, None),
        (added("logcdf(Uniform(1, 5), x)", x=2), np.log(0.25), [1]),
        (added("logsf(Exponential(1, lower=1, upper=3), x)", x=2), np.log(1 / (np.e + 1)), None),
        (added("logsf(Exponential(r), -1)", r=2), 0, [0]),
        (added("(b * x) ** a", {"x": [0, 4, 9]}, a=0.5, b=1), 5, [9.3642624542, 2.5]),
        (added("where(t > 0, log(t) + sqrt(t), 2 * t)", t=-1), -2, [2]),
        (added("where(x > 0, t * log(x), 0)", {"x": [0, np.e]}, t=3), 3, [1]),
        (observed("Binomial(20000001, p)", 600_000, p=0.03), -7.5560515371, None),
        (observed("Binomial(2, p)", [0, 0], p=0), 0, [-4]),
        (observed("Binomial(2, logit=t)", [2, 1], t=0), np.log(1 / 8), [1]),
        (observed("Censored(Weibull(k, s), right=1)", 20, k=3, s=2), -1000, [-2302.585093, 1500]),
        (added("logsf(Gamma(a, 1), 60)", a=2), -55.889126136, None),
        (observed("NegativeBinomial(5, [2, f])", [7, 7], f=1e16), -5.0404860257, None),
        (observed("OrderedLogistic(t, [-1, 1])", 1, t=-45), -44.145413458, [1]),
        (observed("OrderedLogistic(t, [-1, 1])", [0, 2], t=0), 2 * np.log(1 / (1 + np.e)), [0]),
        (observed("Categorical([p, 1 - p, 0])", [0, 1, 1], p=0.25), np.log(9 / 64), [4 - 8 / 3]),
        (observed("Categorical(logit=[[0, t], [t, 0]])", [1, 1], t=np.log(3)), np.log(3 / 16), [-0.5]),
        (observed("Poisson(r, lower=1)", 1, r=2), np.log(2 / np.expm1(2)), None),
        (observed("Poisson(r, lower=1, upper=2)", 1, r=2), np.log(1 / 2), [-0.25]),
        (observed("Censored(Poisson(r), right=[1, 1])", [1, 0], r=2), np.log(-np.expm1(-2)), [1 / np.expm1(2)]),
        (
            observed("Censored(Exponential(r), left=[1, 0, 0], until=[1, 3, 2])", [1, 1, 2], r=1),
            np.log(-np.expm1(-1) * (np.exp(-1) - np.exp(-3))) - 2,
            None,
        ),
        (observed("Hurdle(p, Poisson(2))", [0, 1], p=0.25), np.log(0.25 * 0.75 * 2 / np.expm1(2)), [4 - 4 / 3]),
        (observed("Hurdle(0.25, LogNormal(m, 1))", [0, 1], m=0), np.log(3 / 16 / np.sqrt(2 * np.pi)), [0]),
        (observed("ZeroInflated(p, Poisson(2))", [0, 1], p=0.5), np.log((0.5 + 0.5 * np.exp(-2)) * np.exp(-2)), None),
        (observed("Mixture([w, 1 - w], [Uniform(0, 1), Uniform(0, 4)])", [0.5, 3], w=0.5), np.log(5 / 64), [1.2 - 2]),
        (
            observed("Mixture([0.5, 0.5], Normal([m, -1], 1))", 50, m=1),
            np.log(0.5 / np.sqrt(2 * np.pi)) - 49**2 / 2,
            [49],
        ),
        (observed("Exponential(r, weight=[2, 0, 0.5])", [1, 7, 4], r=1), -4, [-1.5]),
        (observed("Exponential(r)", [1, np.nan, 3], r=1), -4, [-2]),
        (observed("Normal(0, s)", 1, s=-1), -np.inf, None),
        (observed("Bernoulli(p)", 1, p=1.5), -np.inf, None),
        (observed("Poisson(r)", 0, r=-1), -np.inf, None),
        (observed("Uniform(0, b)", [1, 3], b=2), -np.inf, None),
        (("s ~ HalfNormal(1)", None, {"s": -1}), -np.inf, None),
        (("s ~ Flat(lower=0)", None, {"s": 3}), 0, [0]),
    ],
)
def test_known_values(device, case, value, gradient):
    computed, slopes = filbert.log_density(*case, device=device.info.id)
    assert computed == pytest.approx(value, abs=1e-9)
    if gradient is not None:
        assert list(slopes.values()) == pytest.approx(gradient, rel=1e-9, abs=1e-10)


def test_an_element_that_is_left_out_puts_no_nan_into_a_gradient():
    model = "data X[row, k]\nb[k] ~ Flat()\ntarget += where(X[:, 0] > 0, log(X) @ b, 0)\ntarget += log(b)[1]"
    _, gradient = filbert.log_density(model, {"X": [[0, 1], [2, 3]]}, {"b": [0, 1]})
    np.testing.assert_allclose(gradient["b"], [np.log(2), np.log(3) + 1])


def test_the_unconstrained_density_has_the_jacobian():
    model = "s ~ Exponential(2)\np ~ Uniform(1, 4)"
    assert filbert.log_density(model, None, {"s": 3, "p": 2})[0] == pytest.approx(np.log(2) - 6 - np.log(3))
    value, slopes = filbert.log_density(model, None, {"s": np.log(3), "p": 0}, unconstrained=True)
    assert value == pytest.approx(np.log(2) - 6 + np.log(3) + np.log(0.25))
    assert slopes == pytest.approx({"s": -5, "p": 0})


def test_a_million_rows_keep_a_small_difference(device):
    model, data = "data y[row]\nmu ~ Flat()\ny ~ Normal(mu, 1)", {"y": np.tile([-1.0, 1.0], 500_000)}
    centre, beside = (filbert.log_density(model, data, {"mu": mu}, device=device.info.id)[0] for mu in (0, 0.001))
    assert centre == pytest.approx(-1418938.5332047, abs=1e-6)
    assert centre - beside == pytest.approx(0.5, abs=1e-5)
