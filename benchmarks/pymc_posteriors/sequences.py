"""Time series, hidden Markov models and an ODE. Their recurrences are PyTensor scans over scalars."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

RK4_STEPS_A_YEAR = 4


def _scan(step, start, sequences=(), constants=(), steps=None):
    start = [pt.as_tensor(value).astype("float64") for value in start]
    sequences = [pt.as_tensor(value) for value in sequences]
    return pytensor.scan(step, sequences, start, list(constants), n_steps=steps, strict=True, return_updates=False)


def ark(data):
    y, order = data["y"], int(data["K"])
    lags = np.column_stack([y[order - lag : -lag] for lag in range(1, order + 1)])
    mean = pm.Normal("alpha", 0, 10) + pt.dot(lags, pm.Normal("beta", 0, 10, shape=order))
    pm.Normal("outcome", mean, pm.HalfCauchy("sigma", 2.5), observed=y[order:])


def arma11(data):
    y = data["y"]
    mu, phi, theta = pm.Normal("mu", 0, 10), pm.Normal("phi", 0, 2), pm.Normal("theta", 0, 2)
    surprises = y - mu - phi * pt.concatenate([mu[None], y[:-1]])
    errors = _scan(lambda surprise, error, theta: surprise - theta * error, [0], [surprises], [theta])
    pm.Potential("outcome", pm.logp(pm.Normal.dist(0, pm.HalfCauchy("sigma", 2.5)), errors).sum())


def garch11(data):
    y, first = data["y"], data["sigma1"] ** 2
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    # Cancels the normaliser of `beta1`, so that the prior is flat on the triangle.
    pm.Potential("triangle", pt.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (y[:-1] - mu) ** 2
    variances = _scan(lambda shock, variance, beta1: shock + beta1 * variance, [first], [shocks], [beta1])
    pm.Normal("outcome", mu, pt.sqrt(pt.concatenate([[first], variances])), observed=y)


def _positive_ordered(name, means):
    ordered = pm.distributions.transforms.Ordered(positive=True)
    return pm.Normal(name, means, 1, transform=ordered, initval=np.maximum(means, 1.0))


def _forward(log_emissions, counts):
    """The forward algorithm for two states, in logarithms. `log_emissions` is by time and state."""
    moves = [pt.log(pm.Dirichlet(f"theta{row + 1}", counts[row])) for row in range(2)]

    def step(emit1, emit2, in1, in2, stay1, leave1, leave2, stay2):
        return emit1 + pt.logaddexp(in1 + stay1, in2 + leave2), emit2 + pt.logaddexp(in1 + leave1, in2 + stay2)

    in1, in2 = _scan(
        step,
        [log_emissions[0, 0], log_emissions[0, 1]],
        [log_emissions[1:, 0], log_emissions[1:, 1]],
        [row[column] for row in moves for column in range(2)],
    )
    pm.Potential("outcome", pt.logaddexp(in1[-1], in2[-1]))


def hmm_example(data):
    mu = _positive_ordered("mu", [3.0, 10.0])
    _forward(pm.logp(pm.Normal.dist(mu, 1), data["y"][:, None]), np.ones((2, 2)))


def hmm_drive_0(data):
    phi, rate = _positive_ordered("phi", [0.0, 3.0]), _positive_ordered("lambda", [0.0, 3.0])
    _forward(pt.log(phi * rate) - phi * data["u"][:, None] - rate * data["v"][:, None], data["alpha"].astype(float))


def lotka_volterra(data):
    """Classical Runge-Kutta with a fixed step and no error control, on log populations so that they stay positive."""
    centres = [1, 0.05, 1, 0.05]
    # PyMC would start every rate at 1, which for two of them is 19 prior scales out.
    theta = pm.TruncatedNormal("theta", centres, [0.5, 0.05, 0.5, 0.05], lower=0, initval=centres)
    start = pt.log(pm.LogNormal("z_init", np.log(10), 1, shape=2))
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)
    size = 1 / RK4_STEPS_A_YEAR

    def step(prey, predators, birth, predation, death, growth):
        slopes = [(0, 0)]
        for share in 0, 0.5, 0.5, 1:
            x, y = prey + share * size * slopes[-1][0], predators + share * size * slopes[-1][1]
            slopes.append((birth - predation * pt.exp(y), growth * pt.exp(x) - death))
        return [
            value + size / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            for value, k1, k2, k3, k4 in zip((prey, predators), *slopes[1:], strict=True)
        ]

    ends = np.rint(data["ts"] * RK4_STEPS_A_YEAR).astype(int)
    path = _scan(step, [start[0], start[1]], constants=[theta[at] for at in range(4)], steps=int(ends[-1]))
    levels = pt.concatenate([start[None], pt.stack(path, axis=1)[ends - 1]])
    pm.LogNormal("outcome", levels, sigma, observed=np.vstack([data["y_init"], data["y"]]))
