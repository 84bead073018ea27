"""PyTensor's operations and PyMC's distributions, one by one. Importing compares values and gradients."""

import random

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.sparse  # noqa: F401
from pytensor import sparse  # noqa: F401
from pytensor.ifelse import ifelse  # noqa: F401

from filbert.interop import from_pymc
from tests.support.pymc_models import scan  # noqa: F401

RANDOM = np.random.default_rng(0)
PICKS, WIDE = RANDOM.integers(-3, 3, 9), RANDOM.normal(size=(9, 4))
T = pm.distributions.transforms


def variables():
    """A scalar, a probability, vectors along two dimensions, a matrix, and a positive definite one."""
    pm.modelcontext(None).add_coords({"k": [10, 20, 30], "other": ["a", "b", "c"], "j": np.linspace(0, 1, 4)})
    names = {"s": pm.Normal("s"), "p": pm.Beta("p", 2, 2), "M": pm.Normal("M", dims=("k", "j"))}
    names |= {"v": pm.Normal("v", dims="k"), "w": pm.Normal("w", dims="other")}
    names["S"] = names["M"] @ names["M"].T + np.eye(3)
    names["picks"] = pm.Data("picks", PICKS % 3)
    return names | globals()


EXPRESSIONS = """
v + w; v * w[:, None] / p; (v - s) - (w - s); -(v**2); (-v) ** 2; p**-s; 2.0**v; s / (p / v); 1 / (1 / v); v // p; v % p
pt.abs(v) ** 0.5; pt.sign(v); pt.floor(v); pt.ceil(v); pt.trunc(3 * v); (3 * v).astype("int64"); v.astype(bool)
(v > 0) & (w < s); (v > 0) | ~(w < s); (v > 0) ^ (w > 0); pt.eq(v > 0, w > 0); pt.isnan(v); pt.isinf(v)
pt.switch(v > 0, pt.sqrt(pt.abs(w)), s); ifelse(s > 0, v, w * 2); pt.clip(v, -p, p); pt.maximum(v, w); pt.minimum(v, 0)
pt.arctan2(v, w); pt.arcsinh(v); pt.arccosh(1 + p); pt.arctanh(p); pt.arcsin(p); pt.tan(v); pt.cosh(v); pt.exp2(v)
pt.erf(v); pt.erfc(v); pt.erfcx(9 * v); pt.log(pt.erfc(v)); pt.erfinv(p); pt.erfcinv(p); pm.math.probit(p)
pt.gamma(3 * v); pt.gammaln(p); pt.i0(v); pt.log(pt.i0(v))
pt.i1(v); pt.ive(np.arange(3), p); pt.gammainc(1 + p, p); pt.gammaincc(2, p)
pt.betainc(2, 3, p); pt.log(pt.gammainc(2, p)); 1 - pt.exp(v); pt.log1p(-pt.sigmoid(v)); s + v[:0].sum()
v[np.arange(3)]; v[:0].set(1); pt.concatenate([pt.full((1, 3), s), pt.full((1, 3), p)]); pt.linalg.slogdet(S - 3)[0] * s
s * scan(lambda a: 2 * a, None, pt.ones(()), n_steps=3); sparse.dot(scipy.sparse.csr_matrix(WIDE), M.T)
pt.log(pt.sigmoid(v)); pt.log(1 - pt.sigmoid(v)); pt.log(1 + pt.exp(v)); pt.log(1 - pt.exp(-p)); pt.exp(v) - 1
s / (1 + pt.exp(-v)); pt.exp(v) / (1 + pt.exp(v)); pt.log(pt.exp(v) + pt.exp(w)); pt.log(pt.exp(M).sum(1))
pm.math.logit(p)
pt.log(pt.special.softmax(M, 0)); pt.special.softmax(M); pt.special.log_softmax(M, -1); pt.logaddexp(v, w, s)
pt.special.xlogy(np.arange(3), v**2); pm.math.logdiffexp(p, -p); pm.math.invprobit(v); 0.5 + 0.5 * pt.erf(v)
M.sum(); M.sum(0); M.mean(1); M.std(0); M.var(ddof=1); M.prod(1); M.max(); M.min(0); (M > 0).all(1); (M > 1).any()
pt.logsumexp(M, 1, keepdims=True); M.cumsum(1); M.cumprod(0); pt.cumsum(M); pt.diff(M, axis=0); pt.linalg.norm(v)
pt.full((2, 3), s).sum(0); pt.broadcast_to(v[:, None], (2, 3, 5)); pt.ones_like(v) * s; pt.tile(v, 2)
pt.repeat(M, 2, 1)
M.T; M[None].transpose(2, 0, 1); M.ravel(); M.reshape((2, 1, 6)); M[:1].squeeze(); v[:, None][1]; pt.roll(v, 1)
v[0]; v[-1]; v[::-1]; v[1:]; M[0, 1]; M[:, -1]; M[1:, ::2]; M[..., None][1, 2]; w[[2, 0]]; v[[2, 2]]; M[:, [1, 1]]
v[PICKS]; v[picks] + w[picks]; v[picks - 1]; M[picks]; M[picks, 1]; M[picks, picks]; M[picks[:, None], [0, 3]]
v[picks] * picks
M[WIDE[:3] > 0]; M.T[:, picks]; pt.stack([M, M])[[0, 1], :, [1, 2]]; pt.take_along_axis(M, np.argsort(WIDE[:3]), 1)
pt.stack([s, p, 1]); pt.stack([v, w]); pt.stack([v, pt.ones(3)], 1)[:, 0]; pt.concatenate([v, [s], w])
pt.concatenate([v[:0], w])
pt.concatenate([M, w[:, None]], 1); pt.concatenate([M.T, pt.zeros((2, 3))]); pt.split(M, [1, 3], n_splits=2, axis=1)[1]
v[1:].set(s); v[0].inc(p); M[:, 1].set(w); pt.zeros(5)[[4, 0, 2]].set(v); pt.zeros(3)[PICKS].inc(WIDE @ M[0])
M[picks].inc(s)
pt.diag(v); pt.diag(S); pt.diag(v, 1); pt.diagonal(M); pt.tril(M); pt.fill_diagonal(S, s); pt.pad(v, 2); pt.trace(S)
v @ w; v @ M; M.T @ w; WIDE @ M.T; pt.outer(v, w); pt.dot(WIDE[:, :1], M[:1]); pt.stack([M, M**2]) @ M[0]
pt.linalg.kron(M, S)
pt.einsum("ij,i,k->jk", M, v, w); pt.tensordot(M, M, 2)
sparse.structured_dot(scipy.sparse.csr_matrix(WIDE.clip(0)), M.T)
pt.linalg.cholesky(S); pt.linalg.cholesky(S, lower=False); pt.linalg.cholesky(pt.stack([S, 2 * S]))
pt.linalg.inv(M[:, :3] + S)
pt.linalg.det(M[:, 1:]); pt.linalg.slogdet(M[:, 1:])[1]; pt.linalg.solve(S + M[:, 1:], w)
pt.linalg.solve(S, M, assume_a="pos")
pt.linalg.solve_triangular(S, M); pt.linalg.solve_triangular(S, M.T, lower=True, b_ndim=1)
pt.linalg.cho_solve((pt.tril(S), True), w)
pt.linalg.solve_triangular(S, v, lower=True, unit_diagonal=True)
pt.linalg.solve_triangular(S, v, lower=True, trans="T")
pt.signal.convolve1d(v, M[0]); pt.signal.convolve1d(M, w, "valid"); pt.signal.convolve1d(M[0], v, "same")
pt.sort(picks) * s; pt.linalg.eigvalsh(WIDE.T @ WIDE) * s
pt.switch(v > 0, np.array([1, 2, 3]), np.array([-np.inf, 0, 1])).exp()
scan(lambda a, p: a * p + 1, None, [s], [p], n_steps=5)
scan(lambda x, a, b: a * b + x, [M[0]], [{"initial": v, "taps": [-3, -1]}]); scan(lambda row: (row**2).sum(), [M])
scan(lambda a, b, c: pt.tanh(a * b + c), [{"input": M[0], "taps": [-1, 0]}], [s])
scan(lambda x, y, a: a * x + y, [v, w], [M])
scan(lambda i, a, M: a * M[i, 0] + M[i - 1].sum(), [pt.arange(1, 3)], [s], [M])
scan(lambda x, a: a + x, [v], [s], go_backwards=True)
scan(lambda a, b, S: (S @ a / b, b + (a**2).sum()), None, [v, p], [S], n_steps=4)[0]
"""


def assert_imports(value):
    """As a deterministic, whose value is compared, and in a potential, whose gradient is."""
    pm.Deterministic("value", value)
    pm.Potential("pull", pt.sin(pt.cast(value, "float64")))
    model, _ = from_pymc(pm.modelcontext(None))
    assert model.definitions["value"].stored


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_an_operation_imports(expression):
    with pm.Model():
        assert_imports(eval(expression, variables()))


@pytest.mark.parametrize("seed", range(25))
def test_random_expressions_import_whatever_their_dimensions(seed):
    chooser = random.Random(seed)
    with pm.Model(coords={"a": [5, 6, 7], "b": list("xyz"), "one": ["only"]}):
        dims = [(), ("a",), ("b",), ("one",), ("a", "b"), ("b", "one")]
        pool = [
            pm.Normal(f"x{at}", dims=names, shape=[3 - 2 * (name == "one") for name in names])
            for at, names in enumerate(dims)
        ]
        pool += [pm.Normal("bare", shape=(3, 3)), pm.Data("known", WIDE[:3, 0], dims="b"), pt.as_tensor(WIDE[:3, :3])]
        forms = [
            lambda x, y: x * y + 1,
            lambda x, y: pt.tanh(x - y).T,
            lambda x, y: (x + y + pool[1]).sum(chooser.randrange(max(x.ndim, y.ndim, 1))),
            lambda x, y: (x * pool[2])[..., PICKS[:3]] + y,
            lambda x, y: (x + pool[-1])[chooser.randrange(3)] * y,
            lambda x, y: (x + pool[4]) @ (y + pool[1]) / 9,
            lambda x, y: pt.concatenate([(x + pool[4])[:, 1:], (y + pool[-1])[:, :1]], 1),
            lambda x, y: pt.stack([(x + pool[4])[0], (y + pool[6]).mean(0), pool[2]], chooser.randrange(2)),
            lambda x, y: pm.Deterministic(f"d{len(pool)}", x + y + pool[-1], dims=chooser.choice([None, ("b", "a")])),
        ]
        for _ in range(8):
            pool.insert(-1, chooser.choice(forms)(chooser.choice(pool[-4:]), chooser.choice(pool)))
        assert_imports(pool[-2] + pool[-3] * pool[-4])


# `a` is real, `b` is positive and `p` is a probability. The last of each entry is an outcome.
DISTRIBUTIONS = """
Normal(a, tau=b) 1; HalfNormal(b) 1; LogNormal(a, b) 1; StudentT(b, mu=a, sigma=b) 1; HalfStudentT(b, b) 1
Cauchy(a, b) 1
HalfCauchy(b) 1; Laplace(a, b) 1; Logistic(a, b) 1; Gumbel(a, b) 1; SkewNormal(a, a, b) 1; VonMises(a, b) 1
Beta(b, 2) 0.3
Uniform(-b, 1 + b) 0.5; InverseGamma(b, b) 1; Weibull(b, 2) 1; Pareto(b, p) 2; Exponential(b) 1; Exponential(scale=b) 1
Gamma(b, 2) 1; Gamma(mu=b, sigma=p) 1; ChiSquared(b) 1; TruncatedNormal(a, b, lower=-b) 1
TruncatedNormal(a, b, upper=[2, 3]) 1
Wald(b, b) 1; Kumaraswamy(b, 2) 0.3; AsymmetricLaplace(b, a, b) 1; ExGaussian(a, b, nu=b) 1; Triangular(-b, 2, p) 0.5
SkewStudentT(b, 2, mu=a) 1; Rice(b, sigma=b) 1; LogitNormal(a, b) 0.3; Moyal(a, b) 1; Flat() 1; HalfFlat() 1
Truncated(pm.Weibull.dist(b, 1), p / 9, 3) 1; Truncated(pm.Moyal.dist(a, b), 0) 1
Truncated(pm.Uniform.dist(-b, 3), 0) 1
Mixture([p, 1 - p], [pm.Gamma.dist(b, 1), pm.Wald.dist(1, b)]) 1; Mixture([p, 1 - p], pm.Exponential.dist([b, 2])) 1
Bernoulli(p) 1; Bernoulli(logit_p=a) 0; Binomial(4, logit_p=a) 1; BetaBinomial(4, b, 2) 1; Poisson(b) 1; Geometric(p) 2
NegativeBinomial(b, b) 1; NegativeBinomial(p=p, n=b) 1; DiscreteWeibull(p, b) 1; HyperGeometric(9, 4, 3) 1
DiscreteUniform(0, 3) 1
Categorical([p, 1 - p]) 1; Categorical(logit_p=[a, b, 0]) 2; OrderedLogistic(a, [-b, b]) 1; OrderedProbit(a, [-b, b]) 2
ZeroInflatedBinomial(p, 4, p) 0; ZeroInflatedNegativeBinomial(p, b, b) 0; HurdleNegativeBinomial(p, b, b) 2
HurdleLogNormal(p, a, b) 0
Censored(pm.Poisson.dist(b), 1, 3) 3; Censored(pm.Poisson.dist(b), 1, 3) 1; Censored(pm.Moyal.dist(a, b), None, 1) 1
Censored(pm.Truncated.dist(pm.Exponential.dist(b), p / 9), None, 1) 1; Truncated(pm.Poisson.dist(p), 2, 5) 2
Dirichlet([b, 2]) [0.3,0.7]; StickBreakingWeights(b, 1) [0.3,0.7]; ZeroSumNormal(b, shape=(2, 2)) [1,-1]
MvNormal([a, 0], b * np.eye(2) + p) [1,2]; MvNormal(a, chol=pt.stack([[b, 0], [a, 1]])) [1,2]
MvNormal(0, pt.stack([b, p])[:, None, None] * np.eye(2)) [1,2]
MvStudentT(b, mu=[a, 0], scale=b * np.eye(2) + p) [1,2]; Multinomial(3, [p, 1 - p]) [1,2]
OrderedMultinomial(a, [b], 3) [1,2]
Mixture([p, 1 - p], pm.MvNormal.dist(pt.stack([[a, 0], [1, a]]), b * np.eye(2))) [1,2]
MatrixNormal(a * np.ones((2, 2)), b * np.eye(2), colcov=np.eye(2) + p) [1,2]
GaussianRandomWalk(a, b, init_dist=pm.Moyal.dist(), shape=(2, 2)) [1,2]
AR([a], b, init_dist=pm.Normal.dist(), shape=(2, 2)) [1,2]
MvGaussianRandomWalk([a, 0], cov=b * np.eye(2), init_dist=pm.MvNormal.dist(0, np.eye(2)), steps=1) [1,2]
"""


@pytest.mark.parametrize("entry", DISTRIBUTIONS.strip().replace("\n", "; ").split("; "))
def test_a_distribution_imports_as_an_observation_and_as_a_prior(entry):
    call, outcome = entry.rsplit(" ", 1)
    family, arguments = call[:-1].split("(", 1)
    with pm.Model() as model:
        names = {"a": pm.Normal("a"), "b": pm.LogNormal("b"), "p": pm.Beta("p", 2, 2)} | globals()
        y = eval(f"pm.{family}('y', {arguments}{', ' * bool(arguments)}observed=[{outcome}] * 2)", names)
        is_parameter = y.dtype == "float64" and not family.startswith(("Hurdle", "Censored"))
        if is_parameter:
            eval(f"pm.{family}('x', {arguments})", names)
    imported, data = from_pymc(model)
    assert "y" in data
    assert ("x" in {*imported.parameters, *imported.definitions}) == is_parameter


@pytest.mark.parametrize(
    ("declaration", "line"),
    [
        ("HalfNormal('x', shape=3, transform=T.ordered, initval=[1, 2, 3])", "x[3] ~ HalfNormal(1, ordered=True, init"),
        ("Beta('x', 2, 2, shape=2, transform=T.ordered, initval=[0.2, 0.6])", "x[2] ~ Beta(2, 2, ordered=True, init"),
        ("Normal('x', shape=2, transform=T.ordered)", "x[2] ~ Normal(0, 1, ordered=True)"),
        ("Normal('x', [1, 0], transform=T.Ordered(ascending=False))", "x_ordered__[2] ~ Flat()"),
        ("Gamma('x', 2, 1, default_transform=T.log_exp_m1)", "x ~ Gamma(2, 1)"),
        ("Gamma('x', 2, 1, default_transform=None)", "x ~ Gamma(2, 1)"),
        ("Gamma('x', 2, 1, default_transform=T.Interval(1, 3))", "x ~ Flat(lower=1, upper=3)"),
        ("Uniform('x', 0, 9, default_transform=T.logodds, initval=0.5)", "x ~ Flat(lower=0, upper=1, init=0.5)"),
        ("Uniform('x', 0, 1, shape=3, default_transform=T.simplex)", "x_simplex__[2] ~ Flat()"),
        ("Uniform('x', 0, pm.HalfNormal('top'), initval=0.25)", "top ~ HalfNormal(1, init=1)"),
        ("VonMises('x', 3, 9)", "x ~ VonMises(3, 9"),
        ("Normal('x', 500, 10)", "x ~ Normal(500, 10, init=500)"),
        ("Normal('x', 5, 10)", "x ~ Normal(5, 10)"),
        ("LKJCholeskyCov('x', n=2, eta=2, sd_dist=pm.Normal.dist(1, 1))", "x_sd[2] ~ Flat(lower=0)"),
    ],
)
def test_a_transform_gives_the_parameter_its_region(declaration, line):
    with pm.Model() as model:
        eval(f"pm.{declaration}")
    assert line in from_pymc(model)[0].source
