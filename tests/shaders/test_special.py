import mpmath as mp
import numpy as np
import pytest

from filbert.kernel.ir import Type
from filbert.shaders import elementary, special
from tests.support.kernels import apply

mp.mp.dps = 60
REALS = [Type.F32, Type.F64]
INF, NAN = np.inf, np.nan


def spread(low, high, signed=False):
    """Numbers whose sizes are even on a log scale."""
    random = np.random.default_rng(0)
    sizes = np.concatenate(
        [np.exp(random.uniform(np.log(low), np.log(high), 150)), random.uniform(0.01, min(high, 12), 150)]
    )
    return sizes * (random.choice([-1, 1], 300) if signed else 1)


def stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def t_constant(nu):
    return mp.loggamma((nu + 1) / 2) - mp.loggamma(nu / 2) - mp.log(nu * mp.pi) / 2


def relative(x, y):
    return abs(y)


def absolute(x, y):
    return max(abs(y), 1)


def bell(x, y):
    """To the right these fall like exp(−x²/2), which multiplies a rounding of x² by x²/2."""
    return abs(y) * (1 + max(x, 0) ** 2 / 2)


# The function, the truth, the arguments, and the error allowed: so many machine epsilons times a scale.
CASES = {
    "exp": (elementary.exp, mp.exp, spread(1e-20, 80, True), 2, relative),
    "expm1": (elementary.expm1, mp.expm1, spread(1e-20, 80, True), 3, relative),
    "log": (elementary.log, mp.log, np.r_[spread(1e-37, 1e37), 1 + spread(1e-7, 0.5, True)], 3, relative),
    "log1p": (elementary.log1p, mp.log1p, np.r_[spread(1e-30, 1e37), -spread(1e-30, 0.999)], 3, relative),
    "softplus": (elementary.softplus, lambda x: mp.log1p(mp.exp(x)), spread(1e-9, 80, True), 4, relative),
    "sigmoid": (elementary.sigmoid, mp.sigmoid, spread(1e-9, 80, True), 5, relative),
    "tanh": (elementary.tanh, mp.tanh, spread(1e-20, 80, True), 6, relative),
    "cos_turns": (elementary.cos_turns, lambda x: mp.cospi(2 * x), spread(1e-9, 1, True), 3, absolute),
    "sin": (elementary.sin, mp.sin, spread(1e-20, 3, True), 4, relative),
    "cos": (elementary.cos, mp.cos, spread(1e-9, 1e3, True), 4, absolute),
    "arctan": (elementary.arctan, mp.atan, spread(1e-20, 1e20, True), 6, relative),
    "arccot": (elementary.arccot, lambda x: mp.atan2(1, x), spread(1e-20, 1e30, True), 5, relative),
    "lgamma": (special.lgamma, mp.loggamma, spread(1e-20, 1e20), 24, absolute),
    "log_abs_gamma": (special.log_abs_gamma, lambda x: mp.log(abs(mp.gamma(x))), -spread(1e-20, 1e3), 24, absolute),
    "erf": (special.erf, mp.erf, spread(1e-20, 30, True), 6, relative),
    "digamma": (special.digamma, mp.digamma, spread(1e-20, 1e20), 12, absolute),
    "stirling_error": (special.stirling_error, stirling_error, spread(1e-20, 1e15), 24, absolute),
    "normal_log_cdf": (
        special.normal_log_cdf,
        lambda x: mp.log(mp.ncdf(x)),
        np.r_[spread(1e-9, 12, True), -spread(1, 1e9)],
        12,
        bell,
    ),
    "normal_log_cdf_slope": (
        special.normal_log_cdf_slope,
        lambda x: mp.npdf(x) / mp.ncdf(x),
        np.r_[spread(1e-9, 12, True), -spread(1, 1e9)],
        12,
        bell,
    ),
    "t_constant": (special.student_t_log_constant, t_constant, spread(1e-3, 1e16), 32, absolute),
    "t_constant_slope": (
        special.student_t_log_constant_slope,
        lambda nu: (mp.digamma((nu + 1) / 2) - mp.digamma(nu / 2) - 1 / nu) / 2,
        spread(1e-3, 1e16),
        12,
        absolute,
    ),
}


def assert_close(computed, arguments, truth, real, epsilons, scale):
    for value, *point in zip(computed, *arguments, strict=True):
        point = [mp.mpf(float(item)) for item in point]
        exact = truth(*point)
        assert abs(float(value) - exact) <= epsilons * float(np.finfo(real.dtype).eps) * scale(*point, exact), point


@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize("name", CASES)
def test_a_function_agrees_with_mpmath(device, real, name):
    function, truth, x, epsilons, scale = CASES[name]
    x = x.astype(real.dtype)
    assert_close(apply(device, function, real, x), [x], truth, real, epsilons, scale)


@pytest.mark.parametrize("real", REALS)
def test_power_agrees_with_mpmath(device, real):
    base, exponent = spread(1e-3, 1e3).astype(real.dtype), spread(1e-3, 8, True)[::-1].astype(real.dtype)
    computed = apply(device, elementary.power, real, base, exponent)
    assert_close(computed, [base, exponent], mp.power, real, 3, lambda a, b, y: y * (1 + abs(b * mp.log(a))))


@pytest.mark.parametrize("real", REALS)
@pytest.mark.parametrize(
    ("function", "pairs"),
    [
        (elementary.exp, [(-INF, 0), (-1e4, 0), (0, 1), (1e4, INF), (INF, INF), (NAN, NAN)]),
        (elementary.expm1, [(-INF, -1), (0, 0), (1e4, INF), (INF, INF), (NAN, NAN)]),
        (elementary.log, [(-1, NAN), (0, -INF), (1, 0), (INF, INF), (NAN, NAN)]),
        (elementary.log1p, [(-2, NAN), (-1, -INF), (0, 0), (INF, INF), (NAN, NAN)]),
        (elementary.softplus, [(-INF, 0), (1e30, 1e30), (INF, INF), (NAN, NAN)]),
        (elementary.sigmoid, [(-INF, 0), (0, 0.5), (INF, 1), (NAN, NAN)]),
        (elementary.tanh, [(-INF, -1), (0, 0), (INF, 1), (NAN, NAN)]),
        (special.lgamma, [(0, INF), (INF, INF), (NAN, NAN)]),
        (special.normal_log_cdf, [(-INF, -INF), (INF, 0), (NAN, NAN)]),
    ],
)
def test_the_ends_of_each_range(device, real, function, pairs):
    x, expected = np.transpose(pairs)
    np.testing.assert_array_equal(apply(device, function, real, x), expected.astype(real.dtype))


def test_power_follows_numpy_at_zero_and_below(device):
    base, exponent = np.transpose([(0, 2), (0, 0), (0, -1), (-2, 3), (-2, 2), (-2, 0.5), (1, INF), (5, 0)])
    np.testing.assert_allclose(
        apply(device, elementary.power, Type.F64, base, exponent), [0, 1, INF, -8, 4, NAN, 1, 1], 1e-15
    )
