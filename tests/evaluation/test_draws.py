"""Draws from every distribution, against SciPy's CDFs and analytic moments."""

import numpy as np
import pytest
from scipy import stats

import filbert
from filbert.core.settings import Placement
from filbert.evaluation.compute import simulate
from filbert.evaluation.prediction import sample_prior
from filbert.models.binding import read_data
from filbert.models.distributions import FAMILIES
from filbert.models.simulation import Lenient, Simulation

Z, LEAST_P = 5.1, 1e-6
ROWS, DRAWS = 50, 800


class Cut:
    """A SciPy distribution above `low` and up to `high`."""

    def __init__(self, whole, low=-np.inf, high=np.inf):
        self.whole, self.low, self.high = whole, low, high

    def cdf(self, x):
        above = self.whole.sf(self.low)
        return (above - self.whole.sf(np.clip(x, self.low, self.high))) / (above - self.whole.sf(self.high))


class Mixed:
    def __init__(self, weights, *parts):
        self.weights, self.parts = weights, parts

    def cdf(self, x):
        return sum(weight * part.cdf(x) for weight, part in zip(self.weights, self.parts, strict=True))


def listed(*masses):
    return stats.rv_discrete(values=(range(len(masses)), np.array(masses) / sum(masses)))


ZERO = listed(1)
CONTINUOUS = {
    "Normal(1, 2)": stats.norm(1, 2),
    "StudentT(0.7, 1, 2)": stats.t(0.7, 1, 2),
    "Cauchy(1, 2)": stats.cauchy(1, 2),
    "Laplace(1, 2)": stats.laplace(1, 2),
    "Logistic(1, 2)": stats.logistic(1, 2),
    "Gumbel(1, 2)": stats.gumbel_r(1, 2),
    "SkewNormal(1, 2, -3)": stats.skewnorm(-3, 1, 2),
    "VonMises(0, 0.3)": stats.vonmises(0.3),
    "VonMises(0, 1e8)": stats.norm(0, 1e-4),
    "Beta(0.3, 4)": stats.beta(0.3, 4),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "Flat(lower=-1, upper=3)": stats.uniform(-1, 4),
    "HalfNormal(2)": stats.halfnorm(0, 2),
    "HalfStudentT(3, 2)": Cut(stats.t(3, 0, 2), 0),
    "HalfCauchy(2)": stats.halfcauchy(0, 2),
    "LogNormal(1, 2)": stats.lognorm(2, scale=np.e),
    "Exponential(2)": stats.expon(scale=0.5),
    "Weibull(0.5, 2)": stats.weibull_min(0.5, scale=2),
    "Gamma(0.05, 2)": stats.gamma(0.05, scale=0.5),
    "Gamma(1, 2)": stats.gamma(1, scale=0.5),
    "Gamma(1e9, 2)": stats.gamma(1e9, scale=0.5),
    "InverseGamma(3, 2)": stats.invgamma(3, scale=2),
    "Pareto(2, 3)": stats.pareto(3, scale=2),
    "Normal(0, 1, lower=40, upper=41)": stats.truncnorm(40, 41),
    "Normal(0, 1, upper=-30)": stats.truncnorm(-np.inf, -30),
    "Cauchy(0, 1, lower=5)": Cut(stats.cauchy(), 5),
    "Gamma(2, 0.1, lower=1, upper=20)": Cut(stats.gamma(2, scale=10), 1, 20),
    "Mixture([0.2, 0.8], Normal([-2, 3], 1))": Mixed([0.2, 0.8], stats.norm(-2), stats.norm(3)),
    "Mixture([0.2, 0.8], [Normal(0, 1), Exponential(1)], lower=0.5)": Cut(
        type("Whole", (), {"sf": staticmethod(lambda x: 0.2 * stats.norm.sf(x) + 0.8 * stats.expon.sf(x))}), 0.5
    ),
    "Censored(Weibull(3, 2), right=1)": stats.weibull_min(3, scale=2),
}
DISCRETE = {
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Bernoulli(logit=1)": stats.bernoulli(1 / (1 + np.exp(-1))),
    "Binomial(12, 0.3)": stats.binom(12, 0.3),
    "Binomial(21, 0.52)": stats.binom(21, 0.52),
    "Binomial(20000001, 0.03)": stats.binom(20000001, 0.03),
    "Binomial(100, logit=3)": stats.binom(100, 1 / (1 + np.exp(-3))),
    "BetaBinomial(30, 2, 0.5)": stats.betabinom(30, 2, 0.5),
    "Poisson(0.2)": stats.poisson(0.2),
    "Poisson(9.9)": stats.poisson(9.9),
    "Poisson(10)": stats.poisson(10),
    "Poisson(3e7)": stats.poisson(3e7),
    "NegativeBinomial(20, 0.5)": stats.nbinom(0.5, 0.5 / 20.5),
    "Geometric(0.1)": stats.geom(0.1),
    "Categorical([0.2, 0, 0.5, 0.3])": listed(2, 0, 5, 3),
    "Categorical(logit=[0, 1, -1])": listed(1, np.e, 1 / np.e),
    "OrderedLogistic(0.5, [-1, 1])": listed(*np.diff(stats.logistic(0.5).cdf([-np.inf, -1, 1, np.inf]))),
    "Poisson(2, lower=5.5, upper=9.5)": Cut(stats.poisson(2), 5, 9),
    "Binomial(10, 0.9, upper=4)": Cut(stats.binom(10, 0.9), -1, 4),
    "ZeroInflated(0.3, Poisson(1))": Mixed([0.3, 0.7], ZERO, stats.poisson(1)),
    "Hurdle(0.3, Poisson(0.01))": Mixed([0.3, 0.7], ZERO, Cut(stats.poisson(0.01), 0)),
    "Hurdle(0.3, NegativeBinomial(50, 0.1))": Mixed([0.3, 0.7], ZERO, Cut(stats.nbinom(0.1, 0.1 / 50.1), 0)),
    "Hurdle(0.3, BetaBinomial(6, 1, 3))": Mixed([0.3, 0.7], ZERO, Cut(stats.betabinom(6, 1, 3), 0)),
    "BetaBinomial(9, 1, 3, lower=7)": Cut(stats.betabinom(9, 1, 3), 6),
    "Hurdle(0.5, Categorical([0.6, 0.3, 0.1]))": listed(4, 3, 1),
}
VECTORS = {
    "Dirichlet([1, 2, 0.01])": stats.dirichlet([1, 2, 0.01]),
    "Multinomial(40, [0.5, 0, 0.5])": stats.multinomial(40, [0.5, 0, 0.5]),
    "Multinomial(7, [0.2, 0.3, 0.5])": stats.multinomial(7, [0.2, 0.3, 0.5]),
    "MvNormal([1, 2, 3], [[2, 1, 0], [1, 2, -1], [0, -1, 3]])": ([1, 2, 3], [[2, 1, 0], [1, 2, -1], [0, -1, 3]]),
    "MvNormal(0, chol=[[1, 0, 0], [2, 1, 0], [0, 0, 3]])": ([0, 0, 0], [[1, 2, 0], [2, 5, 0], [0, 0, 9]]),
    "ZeroSumNormal(2)": ([0, 0, 0], 4 * (np.eye(3) - 1 / 3)),
    "GaussianRandomWalk(1, 2)": ([1, 2, 3], 4 * np.minimum.outer([1, 2, 3], [1, 2, 3])),
    "Mixture([0.5, 0.5], [MvNormal(1, eye(3)), MvNormal(-1, eye(3))])": ([0, 0, 0], np.eye(3) + 1),
}


def prior(model, data=None, draws=20_000, **options):
    return sample_prior(model, data, draws=draws, seed=1, **options)


def outcomes(distribution, device, own=""):
    model = f"data y[row{own}]; dim row = {ROWS}; y ~ {distribution}"
    return prior(model, draws=DRAWS, device=device.info.id)["prior_predictive"]["y"].to_numpy()[0]


def assert_mean(values, truth):
    error = values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - truth) <= Z * error + 1e-12).all()


def assert_moments(values, mean, covariance):
    assert_mean(values, mean)
    centred = values - mean
    assert_mean(centred[:, :, None] * centred[:, None, :], covariance)


def test_every_family_is_covered():
    drawn = {text.partition("(")[0] for text in (*CONTINUOUS, *DISCRETE, *VECTORS)}
    assert set(FAMILIES) - drawn == {"Custom", "ICAR", "LKJCholesky"}


@pytest.mark.parametrize("distribution", CONTINUOUS)
def test_continuous_draws_follow_the_cdf(device, distribution):
    levels = CONTINUOUS[distribution].cdf(outcomes(distribution, device))
    assert stats.kstest(levels.ravel(), "uniform").pvalue > LEAST_P
    for first, second in (levels[1:], levels[:-1]), (levels[:, 1:], levels[:, :-1]):
        assert_mean(((first - 0.5) * (second - 0.5)).ravel(), 0)


@pytest.mark.parametrize("distribution", DISCRETE)
def test_discrete_draws_follow_the_cdf(device, distribution):
    counts, truth = outcomes(distribution, device).ravel(), DISCRETE[distribution]
    assert counts.dtype == np.int64
    distinct, places = np.unique(counts, return_inverse=True)
    below, upto = truth.cdf(distinct - 1)[places], truth.cdf(distinct)[places]
    assert (below < upto).all()
    assert stats.kstest(np.random.default_rng(0).uniform(below, upto), "uniform").pvalue > LEAST_P


@pytest.mark.parametrize("distribution", VECTORS)
def test_vectors_have_the_right_moments(device, distribution):
    truth = VECTORS[distribution]
    moments = truth if isinstance(truth, tuple) else (truth.mean(), truth.cov())
    assert_moments(outcomes(distribution, device, ", 3").reshape(-1, 3), *moments)


def test_icar_has_the_pseudo_inverse_of_its_laplacian_as_covariance():
    model = "data a[edge] in area from 0, b[edge] in area from 0; phi[area] ~ ICAR(a, b, 2)"
    values = prior(model, {"a": [0, 1, 2, 1], "b": [1, 2, 3, 3]})["prior"]["phi"].to_numpy()[0]
    laplacian = np.array([[1, -1, 0, 0], [-1, 3, -1, -1], [0, -1, 2, -1], [0, -1, -1, 2]])
    assert_moments(values, np.zeros(4), 4 * np.linalg.pinv(laplacian))


def test_lkj_correlations_have_the_right_moments(device):
    factors = prior("L[10, 10] ~ LKJCholesky(2)", draws=4000, device=device.info.id)["prior"]["L"].to_numpy()[0]
    matrices = factors @ factors.transpose(0, 2, 1)
    assert np.linalg.eigvalsh(matrices).min() > 0
    assert_mean(matrices, np.eye(10))
    assert_mean(matrices**2, np.where(np.eye(10), 1, 1 / 13))


def test_two_ordered_normal_values(device):
    values = prior("x[2] ~ Normal(0, 1, ordered=True)", device=device.info.id)["prior"]["x"].to_numpy()[0]
    assert_mean(values, [-0.5641895835, 0.5641895835])
    assert_mean((values - [-0.5641895835, 0.5641895835]) ** 2, 0.8256452712**2)


def test_a_normal_cut_far_in_its_tail(device):
    values = prior("x ~ Normal(0, 1, lower=40, upper=41)", device=device.info.id)["prior"]["x"].to_numpy()[0]
    assert 40 <= values.min() < values.max() <= 41
    assert_mean(values, 40.024968847)


def test_an_order_only_restricts_values_with_different_priors():
    # The gap is N(m, √2) and must be positive, which also tilts m. Together they are a skew normal.
    drawn = prior("m ~ Normal(0, 1); x[2] ~ Normal([0, m], 1, ordered=True)")["prior"]
    assert (drawn["x"].diff("x_dim_0") > 0).all()
    assert_mean(drawn["m"].to_numpy()[0], stats.skewnorm(np.sqrt(0.5)).mean())


def test_draws_with_arguments_that_are_not_valid_are_rejected_as_the_sampler_would():
    drawn = prior("s ~ Normal(0, 1); x ~ Normal(0, s)")["prior"]
    assert_mean(drawn["s"].to_numpy()[0], np.sqrt(2 / np.pi))


def test_bounds_may_depend_on_parameters():
    drawn = prior("a ~ Normal(0, 3); x ~ Normal(0, 1, lower=a)")["prior"]
    levels = stats.truncnorm.cdf(drawn["x"][0], drawn["a"][0], np.inf)
    assert stats.kstest(levels, "uniform").pvalue > LEAST_P


def test_a_bound_may_be_infinite_in_some_rows():
    low, high = np.array([-np.inf, 3, -np.inf, 1]), np.array([np.inf, np.inf, -3, 2])
    drawn = prior("data a[k], b[k]; x[k] ~ Normal(0, 1, lower=a, upper=b)", {"a": low, "b": high})["prior"]["x"]
    assert_mean(drawn.to_numpy()[0], stats.truncnorm.mean(low, high))


def test_a_hurdle_of_a_continuous_distribution(device):
    values = outcomes("Hurdle(0.3, Gamma(2, 1))", device).ravel()
    assert_mean(values == 0, 0.3)
    assert stats.kstest(values[values > 0], stats.gamma(2).cdf).pvalue > LEAST_P


def test_angles_wrap_around():
    values = prior("x ~ VonMises(3, 2)")["prior"]["x"].to_numpy()[0]
    assert np.abs(values).max() <= np.pi
    assert_mean(np.sin(values - 3), 0)


def test_draws_are_the_same_on_every_device_and_for_any_number_or_selection(device):
    model = "data y[row]; dim row = 9; a ~ Gamma(2, 1); y ~ Poisson(10 * a)"
    few = prior(model, draws=7, var_names=["y"], device=device.info.id)["prior_predictive"]["y"]
    assert few.equals(prior(model, draws=300, device="cpu")["prior_predictive"]["y"][:, :7])
    assert not few.equals(sample_prior(model, draws=7, seed=2)["prior_predictive"]["y"])


def test_every_schedule_gives_the_same_draws(place):
    model = filbert.Model(
        """data y[row], z[row, 3]; dim row = 5
        c[3] ~ Normal(0, 1, ordered=True); s ~ Normal(1, 1); x[row] ~ Normal(0, s, lower=2)
        y ~ NegativeBinomial(5 * x, 2); z ~ Multinomial(50, softmax(c))"""
    )
    simulation = Simulation(Lenient(model, read_data(model, None, {}, partial=True)), seed=1)
    nodes = [node for group in simulation.run(["c", "x", "y", "z"]) for node in group.values()]
    here, there = (
        simulate(simulation, nodes, np.empty((70, 0)), Placement(**options))[0]
        for options in ({"device": "cpu"}, place.options)
    )
    for ours, theirs in zip(here, there, strict=True):
        assert theirs == pytest.approx(ours, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("x ~ Flat()", "Flat cannot be drawn from"),
        ("x ~ Flat(lower=0)", "Flat cannot be drawn from"),
        ("x ~ Normal(0, 1); target += -x ** 2", "would miss this term"),
        ("data y; x ~ Normal(0, 1); y ~ Custom(-x ** 2)", "Custom cannot be drawn from"),
        ("data y[row]; y ~ Normal(0, 1)", "size of `row`"),
        ("data y[2], x[2]; y ~ Normal(x, 1)", "no `x`"),
    ],
)
def test_what_cannot_be_drawn_is_refused(model, words):
    with pytest.raises(filbert.FilbertError, match=words):
        prior(model)
