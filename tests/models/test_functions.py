"""Special functions, general linear algebra, named steps, starting values and infinite bounds."""

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, stats

import filbert
from filbert.cpu.device import cpu_device
from filbert.graph.compile import evaluate
from filbert.models.binding import bind
from tests.support.statistics import assert_quantiles, sample

RANDOM = np.random.default_rng(0)
WIDE = [0, 1e-9, -0.049, 0.051, 0.7, -3, 6, 19.9, 20.1]
FUNCTIONS = {
    "erf(x)": (mp.erf, WIDE),
    "erfc(x)": (mp.erfc, WIDE),
    "erfcx(x)": (lambda x: mp.erfc(x) * mp.exp(x * x), [*WIDE, 1e4]),
    "log_ndtr(x)": (lambda x: mp.log(mp.ncdf(x)), [*WIDE[:7], -50]),
    "ndtri(x)": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-30, 1e-5, 0.3, 0.5, 0.51, 1 - 1e-12]),
    "arcsinh(x)": (mp.asinh, [*WIDE, -1e200]),
    "arccosh(x)": (mp.acosh, [1 + 1e-9, 2, 1e9]),
    "arctanh(x)": (mp.atanh, [0, 1e-9, -0.5, 0.999]),
    "arctan2(x, -2)": (lambda y: mp.atan2(y, -2), WIDE[1:]),
    "arctan2(-2, x)": (lambda x: mp.atan2(-2, x), WIDE),
    "i0e(x)": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), WIDE[1:]),
    "ive(3, x)": (lambda x: mp.besseli(3, x) * mp.exp(-x), [1e-9, 0.7, 6, 250]),
    "ive(40.5, x)": (lambda x: mp.besseli(40.5, x) * mp.exp(-x), [0.01, 6, 250]),
    "log1mexp(x)": (lambda x: mp.log(-mp.expm1(x)), [-1e-12, -0.6, -0.8, -30]),
    "logpdf(Bernoulli(ndtr(x)), 0)": (lambda x: mp.log(mp.ncdf(-x)), [0, -3, 9, 50]),
}


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_a_function_and_its_slope_agree_with_mpmath(expression):
    truth, points = FUNCTIONS[expression]
    text = f"x[{len(points)}] ~ Flat()\nvalue := {expression}\ntarget += value"
    bound = bind(filbert.Model(text), None)
    values, slopes = evaluate([bound.stored["value"], *bound.gradients], np.array([points], float), cpu_device())
    with mp.workdps(300):
        for x, value, slope in zip(map(mp.mpf, points), values[0], slopes[0], strict=True):
            step = mp.mpf(10) ** -50 * max(abs(x), 1)
            assert value == pytest.approx(float(truth(x)), rel=1e-12, abs=1e-16 * (x == 0.5)), x
            assert slope == pytest.approx(float((truth(x + step) - truth(x - step)) / (2 * step)), rel=1e-9, abs=0), x


@pytest.mark.parametrize("size", [1, 2, 7])
def test_inverse_and_determinant_agree_with_numpy(place, size):
    matrix, weights = RANDOM.normal(size=(2, size, size))
    matrix[0, 0] *= size == 1  # so that rows must be exchanged
    text = "data W[i, j]\nA[j, i] ~ Flat()\ntarget += sum(W * inv(A)) + 2 * logabsdet(A) + det(A)"
    value, gradient = filbert.log_density(text, {"W": weights}, {"A": matrix}, precision="f64", **place.options)
    inverse, determinant = np.linalg.inv(matrix), np.linalg.det(matrix)
    assert value == pytest.approx(np.sum(weights * inverse) + 2 * np.log(abs(determinant)) + determinant)
    np.testing.assert_allclose(gradient["A"], (2 + determinant) * inverse.T - inverse.T @ weights @ inverse.T, 1e-8)


def test_rows_are_summed_by_group(place):
    group, x = RANDOM.integers(40, size=500), RANDOM.normal(size=500)
    text = "data g[row] in k from 0\ndim k = 41\nx[row] ~ Flat()\ntarget += sum_by(sin(x), g) ** 2"
    value, gradient = filbert.log_density(text, {"g": group}, {"x": x}, precision="f64", **place.options)
    sums = np.bincount(group, np.sin(x))
    assert value == pytest.approx(sums @ sums)
    np.testing.assert_allclose(gradient["x"], 2 * sums[group] * np.cos(x))


@pytest.mark.parametrize("x", [[2, -3, 0.5], [2, 0, -3], [0, 4, 0]])
def test_a_running_product_has_its_gradient_at_zeros(x):
    value, gradient = filbert.log_density("x[3] ~ Flat()\ntarget += cumprod(x)", None, {"x": x})
    assert value == pytest.approx(np.cumprod(x).sum())
    np.testing.assert_allclose(gradient["x"], [1 + x[1] + x[1] * x[2], x[0] + x[0] * x[2], x[0] * x[1]], atol=1e-14)


def test_a_function_names_its_steps_and_they_may_be_columns():
    text = """data g[row], y[row]
    a[g] ~ Flat()
    def f(group, y) = (
        same = group,  # a comment
        error = y - a[same],
        error * error,
    )
    target += f(g, 2 * y)"""
    assert filbert.log_density(text, {"g": list("aba"), "y": [1, 2, 3]}, {"a": [1, 0]})[0] == 1 + 16 + 25


def test_a_custom_observation_has_a_log_likelihood():
    text = "data y[row], v[row, 2]\nmu ~ Normal(0, 1)\ny ~ Custom(-abs(y - mu))\nv ~ Custom(vector_logp=mu * v[:, 0])"
    trace = sample(text, {"y": [1, 2], "v": [[1, 2], [-1, 4]]}, log_likelihood=True, draws=20)
    mu = trace["posterior"]["mu"].values[..., None]
    np.testing.assert_allclose(trace["log_likelihood"]["y"], -abs([1, 2] - mu))
    np.testing.assert_allclose(trace["log_likelihood"]["v"], mu * [1, -1])


def test_the_text_gives_starting_values_which_the_option_overrides():
    text = "x[2] ~ Mixture([0.5, 0.5], Normal([-60, 60], 1), init=[60, -60])"
    assert (np.sign(sample(text, draws=20)["posterior"]["x"]) == [1, -1]).all()
    assert (sample(text, draws=20, init={"x": 60})["posterior"]["x"] > 0).all()
    with pytest.raises(filbert.ModelError, match="`init` is data that fits a scalar"):
        sample("a ~ Normal(0, 1)\nb ~ Normal(0, 1, init=a)")


BOUNDS = {"low": [-np.inf, 0.5, -np.inf, 0.5], "high": [np.inf, np.inf, 2, 2]}


@pytest.mark.parametrize(
    ("family", "truth"), [("Normal(m, 2", lambda m: stats.norm(m, 2)), ("Gamma(m, 2", lambda m: stats.gamma(m, 0, 0.5))]
)
def test_bounds_and_intervals_may_be_infinite_in_some_rows(family, truth):
    def expected(m):
        mass = truth(m).cdf(BOUNDS["high"]) - truth(m).cdf(BOUNDS["low"])
        return np.sum(truth(m).logpdf(1) - np.log(mass) + np.log(truth(m).cdf(BOUNDS["high"]) - truth(m).cdf(1)))

    text = f"""data y[row], low[row], high[row]
    m ~ Flat()
    y ~ {family}, lower=low, upper=high)
    y ~ Censored({family}), until=high)"""
    value, gradient = filbert.log_density(text, BOUNDS | {"y": np.ones(4)}, {"m": 1.5})
    assert value == pytest.approx(expected(1.5))
    assert gradient["m"] == pytest.approx((expected(1.5 + 1e-6) - expected(1.5 - 1e-6)) / 2e-6)


def test_a_parameter_may_have_bounds_in_some_rows():
    text = "data low[row], high[row]\nx[row] ~ Normal(0, 1, lower=low, upper=high, init=1)"
    draws = sample(text, BOUNDS)["posterior"]["x"]
    for row, (low, high) in enumerate(zip(*BOUNDS.values(), strict=True)):
        assert_quantiles(draws[..., row], stats.truncnorm(low, high).ppf)
    with pytest.raises(filbert.DataError, match="`low` is -inf in row 0"):
        sample(text + "\ntarget += x * low", BOUNDS)


def test_an_ode_may_use_logaddexp():
    def solution(rate):
        return integrate.solve_ivp(lambda t, y: -np.logaddexp(rate * y, t), (0, 2), [1], rtol=1e-11, atol=1e-11).y[
            0, -1
        ]

    text = "rate ~ Flat()\ndef f(t, y) = -logaddexp(rate * y, t)\ntarget += ode(f, 1, [2], rtol=1e-9, atol=1e-9)"
    value, gradient = filbert.log_density(text, None, {"rate": 0.7})
    assert value == pytest.approx(solution(0.7))
    assert gradient["rate"] == pytest.approx((solution(0.7001) - solution(0.6999)) / 2e-4, rel=1e-5)


def test_an_angle_crosses_from_pi_to_minus_pi():
    posterior = sample("x ~ VonMises(pi, 50, init=3)\nwide[2] ~ VonMises(0, 0.3)")["posterior"]
    assert_quantiles(posterior["x"] % (2 * np.pi), stats.vonmises(50, np.pi).ppf)
    assert_quantiles(posterior["wide"], stats.vonmises(0.3).ppf)


def test_a_negative_binomial_may_have_no_exposure():
    text = "data y[row], time[row]\nrate ~ Flat()\ny ~ NegativeBinomial(rate * time, 2)"
    value, gradient = filbert.log_density(text, {"y": [0, 0], "time": [0, 1]}, {"rate": 2})
    assert (value, gradient["rate"]) == pytest.approx((np.log(0.25), -0.5))
