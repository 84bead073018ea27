"""Features of the language, used together."""

import numpy as np
import pytest
from scipy import special, stats

import filbert
from filbert.models.binding import bind
from tests.support.statistics import assert_mean, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

AREAS = "data n[edge] in area from 1\ndim area = 4\na = [1, 10, 100, 1000] * ones(area)\n"
SHARES = np.array([[0.2, 0.3, 0.5], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1]])
COUNTS = np.array([0, 0, 1, 3])


def density(text, m, **data):
    return filbert.log_density(f"m ~ Flat()\n{text}", data, {"m": m}, device="cpu")[0]


@pytest.mark.parametrize("functions", ["def f(j) = a[j]", "def g(i) = a[i]\ndef f(j) = g(j[:])"])
def test_a_column_selects_alike_inside_a_function(functions):
    assert density(f"{AREAS}{functions}\ntarget += m * f(n)", 1, n=[1, 2, 3]) == 111


def test_an_argument_hides_a_dimension():
    assert density("dim k = 3\ndef f(k) = sum(ones(k))\ntarget += m * f(7)", 1) == 7


def test_logpdf_reads_categories_as_an_observation_does():
    text = "data y[row] in k from 1\ndim k = 3\ntarget += logpdf(Categorical(logit=m * [0, 1, 2]), y)"
    assert density(text, 1, y=[1, 1, 2]) == pytest.approx(special.log_softmax([0, 1, 2])[[0, 0, 1]].sum())


def test_a_bound_at_zero_leaves_a_higher_one_in_force():
    posterior = sample("m ~ Uniform(2, 3)\nx ~ Pareto(m, 3, lower=0)", device="cpu").posterior
    assert_mean(np.log(posterior["x"].values / posterior["m"].values), 1 / 3)


def test_a_mixture_of_priors_keeps_their_support():
    text = """
        angle ~ Mixture([0.5, 0.5], [VonMises(0, 2), VonMises(2, 2)])
        p[3] ~ Mixture([0.5, 0.5], [Dirichlet([2, 3, 4]), Dirichlet([4, 3, 2])])
    """
    posterior = sample(text, device="cpu").posterior
    assert np.abs(posterior["angle"].values).max() <= np.pi
    assert_mean(posterior["p"].values[..., 0], 1 / 3)


@pytest.mark.parametrize("rows", [2, 3])
def test_a_mixture_of_vectors(rows):
    text = "data y[row, k]\ny ~ Mixture([0.5, 0.5], [Dirichlet(m), Dirichlet([1, 2, 3])])"
    truth = sum(0.5 * stats.dirichlet.pdf(SHARES[:rows].T, alpha) for alpha in ([2, 2, 2], [1, 2, 3]))
    assert density(text, 2, y=SHARES[:rows]) == pytest.approx(np.log(truth).sum())


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("form", ["Hurdle", "ZeroInflated"])
def test_censored_counts_with_extra_zeros(form, side):
    masses = 0.7 * stats.poisson.pmf(np.arange(60), 2)
    if form == "Hurdle":
        masses = np.r_[0, masses[1:]] / stats.poisson.sf(0, 2)
    masses[0] += 0.3
    tails = masses.cumsum() if side == "left" else masses[::-1].cumsum()[::-1]
    text = f"data y[row], c[row]\ny ~ Censored({form}(0.3, Poisson(m)), {side}=c)"
    truth = np.log(masses[0]) + np.log(tails[COUNTS[1:]]).sum()
    assert density(text, 2, y=COUNTS, c=[0, 1, 1, 1]) == pytest.approx(truth)


@pytest.mark.parametrize(
    ("distribution", "side", "y", "message"),
    [
        ("Weibull(m, 1)", "right", -3, "zero or more"),
        ("Weibull(m, 1)", "left", 0, "censored on the left"),
        ("Poisson(m)", "right", 1.5, "a whole number"),
    ],
)
def test_an_impossible_censored_outcome_is_named(distribution, side, y, message):
    with pytest.raises(filbert.DataError, match=f"{message}.* row 1"):
        density(f"data y[row], c[row]\ny ~ Censored({distribution}, {side}=c)", 2, y=[1, y], c=[0, 1])


@pytest.mark.parametrize(("side", "probability"), [("left", 0.3), ("right", 1)])
def test_a_continuous_hurdle_censored_at_zero(side, probability):
    text = f"data y[row], c[row]\ny ~ Censored(Hurdle(0.3, Gamma(m, 1)), {side}=c)"
    assert density(text, 2, y=[0], c=[1]) == pytest.approx(np.log(probability))


def test_a_censored_mixture_has_the_support_of_all_its_components():
    text = "data y[row], c[row]\ny ~ Censored(Mixture([0.5, 0.5], [Exponential(m), Normal(0, 1)]), left=c)"
    assert density(text, 2, y=[-1], c=[1]) == pytest.approx(np.log(0.5 * stats.norm.cdf(-1)))


def test_extra_zeros_among_categories_that_differ_by_row():
    text = "data y[row], p[row, k]\ny ~ ZeroInflated(m, Categorical(p))"
    truth = np.log([0.3 + 0.7 * 0.2, 0.7 * 0.1, 0.7 * 0.1]).sum()
    assert density(text, 0.3, y=[0, 1, 2], p=SHARES) == pytest.approx(truth)


def test_a_row_with_no_weight_bounds_nothing():
    text = "data y[row], w[row]\ny ~ Normal(0, 1, lower=m, weight=w)"
    truth = stats.truncnorm.logpdf([3, 2], 1, np.inf) @ [1, 2]
    assert density(text, 1, y=[0, 3, 2], w=[0, 1, 2]) == pytest.approx(truth)


def test_an_ode_does_not_step_over_a_dose():
    text = "def f(t, s) = where((t > 5) & (t < 6), m, 0) - 0.1 * s\ntarget += ode(f, 0, [2, 24, 24]) * [7, 1, 1]"
    assert density(text, 1) == pytest.approx(20 * (np.exp(-1.8) - np.exp(-1.9)), rel=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(t, s) = where(t < m, 1, 0)\ntarget += ode(f, 0, y)", "may switch only"),
        ("def f(t, s) = where(s < 2, m, 0)\ntarget += ode(f, 0, y)", "may switch only"),
        ("def f(j) = [m, 2][j]\ntarget += f(y > 0)", "a condition cannot select"),
        ("def f(j) = [m, 2, 3][j - 1]\ntarget += f(y)", "indexes only its own dimension"),
        ("y ~ Hurdle(0.3, Censored(Poisson(m), right=y > 1))", "`Censored` goes outside"),
        ("y ~ Multinomial(3, 0.5)", "`p` of Multinomial must be"),
        ("y ~ Multinomial(3, [m])", "for outcomes of"),
        ("y ~ Mixture([0.5, 0.5], [Dirichlet(m), MvNormal(0, diag([1, 1]))])", "each component must be"),
        ("x ~ Mixture([0.5, 0.5], [VonMises(0, 2), Normal(sum(y), 1)])", "all must be"),
    ],
)
def test_what_cannot_be_right_is_refused(text, message):
    with pytest.raises(filbert.ModelError, match=message):
        density(f"data y[row]\n{text}", 1, y=[1, 2])


@pytest.mark.parametrize("exposure", [[2, 0.5], [2, 0]])
@pytest.mark.parametrize("rate", ["E * exp(a + b)", "exp(a) * exp(b) * E", "3 * exp(a + b) * E / 3"])
def test_an_exposure_joins_the_log_link_unless_it_has_zeros(rate, exposure):
    model, data = f"data y[row], E[row]; a ~ Flat(); b[row] ~ Flat(); y ~ Poisson({rate})", {"y": [3, 0], "E": exposure}
    value, gradient = filbert.log_density(model, data, {"a": 0.3, "b": [0.1, -1]})
    means = np.exp([0.4, -0.7]) * exposure
    assert value == pytest.approx(stats.poisson.logpmf(data["y"], means).sum())
    assert gradient["b"] == pytest.approx(data["y"] - means)
    assert bool(bind(filbert.Model(model), data).observations["y"].term.conditions) == (0 in exposure)
