"""PyMC models of the kinds that their users write, on small simulated data."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
from scipy.special import expit

MODELS = {}
ORDERED = pm.distributions.transforms.ordered


def model(function):
    MODELS[function.__name__] = function
    return function


def build(name):
    with pm.Model() as built:
        MODELS[name](np.random.default_rng(1), built)
    return built


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


@model
def regression(r, m):
    x = r.normal(size=40)
    mean = pm.Normal("intercept", 0, 10) + pm.Normal("slope", 0, 10) * x
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 5), observed=1 + 2 * x + r.normal(size=40))


@model
def schools(r, m):
    m.add_coord("school", list("ABCDEFGH"))
    sigma = pm.Data("sigma", r.uniform(2, 5, 8), dims="school")
    z = pm.Normal("z", dims="school")
    theta = pm.Deterministic("theta", pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 5) * z, dims="school")
    pm.Normal("y", theta, sigma, observed=r.normal(4, 6, 8), dims="school")


@model
def radon(r, m):
    m.add_coords({"county": [f"county {at}" for at in range(35)], "house": range(150)})
    county = pm.Data("county_of", r.integers(35, size=150), dims="house")
    floor = pm.Data("floor", r.integers(2, size=150), dims="house")
    uranium = pm.Data("uranium", r.normal(size=35), dims="county")
    g = pm.Normal("g", 0, 2, shape=2)
    level = g[0] + g[1] * (uranium - uranium.mean()) + pm.Normal("z", dims="county") * pm.Exponential("spread", 1)
    mean = pm.Deterministic("a", level, dims="county")[county] + pm.Normal("b", 0, 1) * floor
    pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=r.normal(1, 1, 150), dims="house")


@model
def logistic(r, m):
    m.add_coords({"feature": ["age", "dose", "weight"], "patient": range(100, 180)})
    x = r.normal(size=(80, 3))
    beta = pm.StudentT("beta", nu=4, sigma=2, dims="feature")
    p = pm.Deterministic("p", pm.math.invlogit(pm.Data("X", x, dims=("patient", "feature")) @ beta), dims="patient")
    pm.Bernoulli("y", p, observed=r.random(80) < expit(x @ [1, -1, 0]), dims="patient")


@model
def probit(r, m):
    x, b = r.normal(size=60), pm.Normal("b", 0, 1, shape=2)
    pm.Binomial("y", 5, pm.math.invprobit(b[0] + b[1] * x), observed=r.binomial(5, expit(x)))


@model
def counts(r, m):
    x, exposure = r.normal(size=(60, 2)), r.uniform(1, 3, 60)
    mean = exposure * pm.math.exp(pm.Normal("a", 0, 2) + pm.math.dot(x, pm.Laplace("b", 0, 1, shape=2)))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("alpha", 3, 1), observed=r.negative_binomial(3, 0.4, 60))
    pm.Poisson("more", mean[:10], observed=r.poisson(4, 10))


@model
def beta_binomial(r, m):
    share, size = pm.Uniform("share", 0, 1), pm.Pareto("size", 1.5, 1)
    rates = pm.Beta("rate", share * size, (1 - share) * size, shape=9)
    pm.Binomial("hits", 45, rates, observed=r.binomial(45, r.beta(4, 8, 9)))
    pm.BetaBinomial("others", n=20, alpha=share * size, beta=(1 - share) * size, observed=r.integers(3, 12, 10))


@model
def robust(r, m):
    x, nu = r.normal(size=50), pm.Gamma("nu", 2, 0.1)
    mean = pm.Flat("a") + pm.Cauchy("b", 0, 2) * x
    pm.StudentT("y", nu=nu, mu=mean, lam=pm.Gamma("precision", mu=1, sigma=1), observed=x + r.standard_t(3, 50))


@model
def sports(r, m):
    m.add_coord("team", ["Avon", "Bath", "Cork", "Deal", "Eton"])
    home, away = r.integers(5, size=(2, 40))
    attack, defence = (pm.ZeroSumNormal(name, 0.5, dims="team") for name in ("attack", "defence"))
    base = pm.Normal("base", 1, 1)
    pm.Poisson("home", pt.exp(base + pm.Normal("edge") + attack[home] - defence[away]), observed=r.poisson(4, 40))
    pm.Poisson("away", pt.exp(base + attack[away] - defence[home]), observed=r.poisson(3, 40))


@model
def two_way(r, m):
    m.add_coords({"year": [2020, 2021, 2022], "site": list("abcd")})
    cell = pm.ZeroSumNormal("cell", 1, dims=("year", "site"), n_zerosum_axes=2)
    year = pm.Normal("by_year", dims="year")
    pm.Deterministic("change", year[-1] - year[0])
    pm.Normal("y", year[:, None] + cell, 0.5, observed=r.normal(size=(3, 4)), dims=("year", "site"))


@model
def varying_slopes(r, m):
    m.add_coords({"effect": ["level", "slope"], "cafe": range(8)})
    cafe, x = r.integers(8, size=80), r.normal(size=80)
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    ab = pm.Deterministic("ab", pt.dot(chol, pm.Normal("z", dims=("effect", "cafe"))).T, dims=("cafe", "effect"))
    mean = pm.Normal("a", 0, 2) + ab[cafe, 0] + ab[cafe, 1] * x
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=r.normal(size=8)[cafe] + r.normal(size=80))


@model
def multivariate(r, m):
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=1.5, sd_dist=pm.HalfNormal.dist(2, shape=3))
    pm.Deterministic("cov", chol @ chol.T)
    y = r.normal(size=(30, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]]
    pm.MvNormal("y", pm.Normal("mu", 0, 2, shape=3), chol=chol, observed=y)


@model
def multivariate_t(r, m):
    factor = pm.HalfNormal("scale", 2, shape=2)[:, None] * pm.LKJCorr("L", n=2, eta=2)
    pm.MvStudentT(
        "y", nu=pm.Gamma("nu", 4, 0.5), mu=pm.Normal("mu", shape=2), chol=factor, observed=r.normal(size=(30, 2))
    )


@model
def precision(r, m):
    pm.MvNormal("y", np.zeros(2), tau=pm.Wishart("tau", nu=4, V=np.eye(2)), observed=r.normal(size=(20, 2)))


@model
def mixture(r, m):
    m.add_coord("cluster", range(2))
    mu = pm.Normal("mu", 0, 5, dims="cluster", transform=ORDERED, initval=[-1, 1])
    y = np.concatenate([r.normal(-2, 0.7, 40), r.normal(2, 1, 30)])
    weights, sigma = pm.Dirichlet("w", np.ones(2), dims="cluster"), pm.LogNormal("sigma", 0, 0.3, dims="cluster")
    pm.NormalMixture("y", w=weights, mu=mu, sigma=sigma, observed=y)


@model
def outliers(r, m):
    share, mu = pm.Beta("share", 2, 10), pm.Normal("mu", 0, 3)
    parts = [pm.Normal.dist(mu, pm.HalfNormal("sigma")), pm.Laplace.dist(mu, 8)]
    pm.Mixture("y", [1 - share, share], parts, observed=np.append(r.normal(1, 1, 40), [9, -12]))


@model
def stick_breaking(r, m):
    breaks = pm.Beta("breaks", 1, 2, shape=3)
    weights = pt.concatenate([breaks, [1]]) * pt.concatenate([[1], pt.cumprod(1 - breaks)])
    pm.Mixture("y", pm.Deterministic("w", weights), pm.Poisson.dist([1, 4, 9, 16]), observed=r.poisson(6, 50))


@model
def extra_zeros(r, m):
    x, keep = r.normal(size=60), r.random(60) < 0.7
    psi, rate = pm.Beta("psi", 2, 2), pt.exp(pm.Normal("a") + pm.Normal("b") * x)
    pm.ZeroInflatedPoisson("fish", psi, rate, observed=keep * r.poisson(3, 60))
    pm.HurdlePoisson("visits", psi, rate, observed=keep * (1 + r.poisson(2, 60)))
    pm.HurdleGamma("rain", psi, alpha=pm.HalfNormal("k", 3), beta=1 / rate, observed=keep * r.gamma(2, 2, 60))


@model
def censored(r, m):
    x = r.normal(size=60)
    latent = pm.Normal.dist(pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("sigma"))
    pm.Censored("y", latent, lower=-1, upper=1, observed=(x + r.normal(size=60)).clip(-1, 1))


@model
def survival(r, m):
    times, ends = 3 * r.weibull(1.5, 50), np.where(r.random(50) < 0.5, r.uniform(1, 4, 50), np.inf)
    lifetime = pm.Weibull.dist(pm.LogNormal("shape", 0, 0.5), pm.LogNormal("scale", 1, 1))
    pm.Censored("time", lifetime, lower=None, upper=ends, observed=np.minimum(times, ends))


@model
def truncated(r, m):
    mu = pm.TruncatedNormal("mu", 1, 2, lower=0)
    pm.Truncated("y", pm.Normal.dist(mu, pm.HalfNormal("sigma")), lower=0, upper=3, observed=r.uniform(0.2, 2.5, 40))
    rate = pm.Truncated("rate", pm.Gamma.dist(2, 1), upper=5)
    pm.Truncated("k", pm.Poisson.dist(rate), lower=1, observed=1 + r.poisson(1.5, 30))


@model
def ordinal(r, m):
    x, cuts = r.normal(size=70), pm.Normal("cuts", [-1, 0, 1], 2, transform=ORDERED)
    y = np.digitize(x + r.logistic(size=70), [-1, 0, 1])
    pm.OrderedLogistic("y", pm.Normal("b") * x, cuts, observed=y)
    pm.OrderedProbit("again", pm.Normal("c") * x[:20], cuts, observed=y[:20], compute_p=False)


@model
def choice(r, m):
    x, b = r.normal(size=(60, 2)), pm.Normal("b", shape=(2, 2))
    utility = pt.concatenate([pt.zeros((60, 1)), pm.Normal("a", shape=2) + x @ b], axis=1)
    pm.Categorical("y", pm.math.softmax(utility, axis=-1), observed=r.integers(3, size=60))


@model
def compositions(r, m):
    share, y = pm.Dirichlet("share", [1, 2, 3]), r.multinomial(20, [0.2, 0.3, 0.5], 8)
    pm.DirichletMultinomial("y", 20, share * pm.LogNormal("size", 2, 1), observed=y)
    pm.Multinomial("pooled", 20, share, observed=y[:3])


@model
def horseshoe(r, m):
    x, tau, local = r.normal(size=(60, 4)), pm.HalfStudentT("tau", 3, 0.3), pm.HalfStudentT("local", 5, shape=4)
    slab = pm.InverseGamma("slab", 3, 3)
    beta = pm.Normal("z", shape=4) * tau * local * pt.sqrt(slab / (slab + tau**2 * local**2))
    pm.Normal("y", x @ pm.Deterministic("beta", beta), 2, observed=x[:, 0] + r.normal(0, 2, 60))


@model
def gp_marginal(r, m):
    x = np.linspace(0, 5, 20)[:, None]
    kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("length", 5, 5))
    y = np.sin(x[:, 0]) + r.normal(0, 0.3, 20)
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("noise", 0.5))


@model
def gp_latent(r, m):
    x = np.linspace(0, 5, 10)[:, None]
    kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 8, 10)) + pm.gp.cov.WhiteNoise(0.1)
    pm.Poisson("y", pt.exp(pm.gp.Latent(cov_func=kernel).prior("f", x)), observed=r.poisson(2, 10))


@model
def hsgp(r, m):
    x = np.linspace(0, 5, 50)
    kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.LogNormal("length", 0, 0.3))
    trend = pm.gp.HSGP(m=[10], c=1.5, cov_func=kernel).prior("f", pm.Data("x", x[:, None]))
    pm.Normal("y", trend, pm.HalfNormal("noise"), observed=np.sin(x) + r.normal(0, 0.7, 50))


@model
def seasons(r, m):
    x, kernel = np.linspace(0, 6, 50), pm.gp.cov.Periodic(1, 2.0, pm.LogNormal("length", 0, 0.3))
    season = pm.gp.HSGPPeriodic(m=4, scale=pm.HalfNormal("size"), cov_func=kernel).prior("f", x[:, None])
    pm.Normal("y", season, 1, observed=np.sin(np.pi * x) + r.normal(size=50))


@model
def piecewise_hazard(r, m):
    ends, group = r.uniform(0, 4, (30, 1)), r.integers(2, size=(30, 1))
    exposure, died = (ends - np.arange(4)).clip(0, 1), np.floor(ends) == np.arange(4)
    pm.Poisson("died", exposure * pm.Gamma("base", 1, 1, shape=4) * pt.exp(pm.Normal("b") * group), observed=died)


@model
def random_walk(r, m):
    m.add_coord("day", pd.date_range("2024-01-01", periods=25))
    step = pm.LogNormal("step", -1, 0.3)
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(0, 1), dims="day")
    pm.StudentT("y", nu=5, sigma=pt.exp(level / 2), observed=r.normal(size=25), dims="day")


@model
def autoregression(r, m):
    rho, first = pm.Normal("rho", 0, 0.5, shape=3), pm.Normal.dist(0, 5)
    pm.AR("y", rho, sigma=pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=r.normal(size=50))


@model
def garch(r, m):
    alpha = pm.Beta("alpha", 2, 5)
    pm.GARCH11("y", pm.HalfNormal("omega"), alpha, pm.Uniform("beta", 0, 1 - alpha), 1.0, observed=r.normal(size=60))


@model
def diffusion(r, m):
    def drift_and_noise(x, rate):
        return -rate * x, 1.0

    path, first = np.cumsum(r.normal(0, 0.3, 40)), pm.Normal.dist(0, 1)
    pm.EulerMaruyama("y", 0.1, drift_and_noise, (pm.HalfNormal("rate", 2),), init_dist=first, observed=path)


@model
def smoothing(r, m):
    y, gain = np.cumsum(r.normal(size=40)), pm.Beta("gain", 2, 2, shape=2)

    def step(seen, level, trend, gain):
        error = seen - level - trend
        return level + trend + gain[0] * error, trend + gain[0] * gain[1] * error, level + trend

    _, _, forecast = scan(step, [pt.as_tensor(y)], [pm.Normal("first"), pt.zeros(()), None], [gain])
    pm.Normal("y", forecast, pm.HalfNormal("sigma"), observed=y)


@model
def hidden_markov(r, m):
    y = r.normal(np.repeat([-1.5, 1.5, -1.5], 15))
    moves = pt.log(pm.Dirichlet("moves", [[5, 1], [1, 5]]))
    emitted = pm.logp(pm.Normal.dist(pm.Normal("mu", [-1, 1], 0.5), 1), y[:, None])

    def step(row, before, moves):
        return row + pt.logsumexp(before[:, None] + moves, axis=0)

    paths = scan(step, [emitted[1:]], [emitted[0]], [moves])
    pm.Potential("evidence", pt.logsumexp(paths[-1]))


@model
def marketing(r, m):
    spend, decay = r.gamma(2, 1, 50), pm.Beta("decay", 2, 2)
    weights = decay ** np.arange(4)
    carried = pt.signal.convolve1d(spend, weights / weights.sum())[:50]
    response = pm.HalfNormal("top", 2) * pt.tanh(pm.Gamma("speed", 4, 8) * carried)
    pm.Normal("y", response, pm.HalfNormal("sigma"), observed=np.tanh(spend / 2) + r.normal(0, 0.3, 50))


@model
def switchpoint(r, m):
    year, rates = np.arange(1900, 1940), pm.Exponential("rates", 0.5, shape=2)
    after = pm.math.sigmoid((year - pm.Normal("year", 1920, 3)) / 2)
    pm.Poisson("y", (1 - after) * rates[0] + after * rates[1], observed=r.poisson(np.where(year < 1920, 5, 1)))


@model
def spatial(r, m):
    ring = np.roll(np.eye(8, dtype=int), 1, 0) + np.roll(np.eye(8, dtype=int), -1, 0)
    field = pm.ICAR("field", W=ring, zero_sum_stdev=0.05)
    local = pm.CAR("local", np.zeros(8), ring, alpha=pm.Beta("alpha", 2, 2), tau=4)
    pm.Poisson("y", pt.exp(1 + 0.3 * field + local), observed=r.poisson(3, 8))


@model
def missing(r, m):
    x = r.normal(size=30)
    y = x + r.normal(size=30)
    x = pm.Normal("x", pm.Normal("centre"), 1, observed=np.where(np.arange(30) % 7, x, np.nan))
    pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y)


@model
def custom(r, m):
    def logp(value, rate, seen):
        return seen * pt.log(rate) - rate * value

    def shifted(mu, size):
        return 1 + pt.exp(pm.Normal.dist(mu, 0.5, size=size))

    pm.CustomDist("time", pm.Gamma("rate", 2, 2), r.random(30) < 0.7, logp=logp, observed=r.exponential(size=30))
    pm.CustomDist("size", pm.Normal("mu"), dist=shifted, observed=1 + r.lognormal(0, 0.5, 20))


@model
def potentials(r, m):
    x = pm.Normal("x", shape=3)
    pm.Potential("near", -0.5 * pt.sum(pt.diff(x) ** 2))
    pm.Potential("tail", pm.logcdf(pm.Normal.dist(x[0], 1), 0.5))
    pm.Potential("weighted", r.random(20) * pm.logp(pm.Normal.dist(x[2], 1), r.normal(1, 1, 20)))


@model
def uncommon(r, m):
    mu, share = pm.Wald("mu", 2, 3), pm.Kumaraswamy("share", 2, 3)
    pm.ExGaussian("reaction", mu, share + 0.2, nu=pm.Triangular("nu", 0.2, 2, 1), observed=r.normal(2, 0.5, 30))
    pm.AsymmetricLaplace("quantile", mu=mu, b=1, q=0.7, observed=r.normal(2, 1, 20))
    pm.LogitNormal("fraction", share, 1, observed=r.beta(3, 2, 20))


@model
def shapes(r, m):
    scale = pm.Normal("scale", 1, 1, transform=pm.distributions.transforms.log, initval=1)
    loc = pm.Logistic("loc", 0, 1, default_transform=pm.distributions.transforms.Interval(-1, 2))
    pm.SkewNormal("skewed", mu=loc, sigma=scale, alpha=pm.Normal("alpha"), observed=r.gamma(3, 0.5, 30))
    pm.Gumbel("largest", loc, scale, observed=r.gumbel(size=20))
    pm.VonMises("angle", loc, pm.HalfNormal("kappa", 3), observed=r.vonmises(0.5, 2, 20))


@model
def named_arrays(r, m):
    m.add_coords({"shop": list("abc"), "week": range(12), "channel": ["tv", "web"]})
    spend = pmd.Data("spend", r.gamma(2, 1, (12, 2)), dims=("week", "channel"))
    level = pmd.Normal("base", 0, 2) + pmd.ZeroSumNormal("shift", core_dims="shop", dims="shop")
    effect = pmd.Normal("effect", pmd.Uniform("typical", 0, 2, dims="channel"), 0.5, dims=("channel", "shop"))
    share = pmd.Dirichlet("share", pmd.as_xtensor([2, 3], dims=["channel"]), core_dims="channel")
    mean = pmd.Deterministic("mean", level + (effect * share).dot(spend, "channel"), dims=("week", "shop"))
    sales = pmd.as_xtensor(r.normal(2, 1, (3, 12)).clip(1), dims=("shop", "week"))
    pmd.Censored("sales", pmd.Normal.dist(mean, pmd.HalfNormal("sigma")), lower=1, observed=sales)
    pmd.Poisson("visits", pmd.math.exp(level), observed=pmd.Data("seen", r.poisson(2, 3), dims="shop"))
