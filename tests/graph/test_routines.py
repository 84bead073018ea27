"""Recurrences and ODEs, against plain loops and closed forms."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import filbert

Y = np.random.default_rng(0).normal(size=70)


def assert_matches(place, model, data, values, truth, tolerance=1e-6):
    value, gradient = filbert.log_density(model, data, values, **place.options)
    values = {name: np.asarray(item, float) for name, item in values.items()}
    assert value == pytest.approx(truth(**values), rel=tolerance)
    for name, item in values.items():
        for step in 1e-5 * np.eye(item.size).reshape(-1, *item.shape):
            slope = (truth(**values | {name: item + step}) - truth(**values | {name: item - step})) / 2e-5
            assert np.sum(gradient[name] * step) / 1e-5 == pytest.approx(slope, rel=10 * tolerance, abs=tolerance), name


def test_garch(place):
    model = """data y[t]; mu ~ Flat(); a ~ Flat(); b ~ Flat(); first ~ Flat()
    def variance(last, before) = 0.5 + a * (before - mu) ** 2 + b * last
    y ~ Normal(mu, sqrt(scan(variance, first, y[:-1])))"""

    def truth(mu, a, b, first):
        variances = [first]
        for before in Y[:-1]:
            variances.append(0.5 + a * (before - mu) ** 2 + b * variances[-1])
        return stats.norm.logpdf(Y, mu, np.sqrt(variances)).sum()

    assert_matches(place, model, {"y": Y}, {"mu": 0.1, "a": 0.3, "b": 0.4, "first": 2}, truth)


def test_the_forward_algorithm(place):
    model = """data y[t]; mu[3] ~ Flat(); P[3, 3] ~ Flat()
    def forward(last, now) = logpdf(Normal(mu, 1), now) + logsumexp(last[:, None] + P, axis=0)
    target += logsumexp(scan(forward, mu, y)[-1])"""

    def truth(mu, P):
        last = mu
        for now in Y:
            last = stats.norm.logpdf(now, mu) + special.logsumexp(last[:, None] + P, axis=0)
        return special.logsumexp(last)

    assert_matches(place, model, {"y": Y}, {"mu": [-1, 0, 2], "P": Y[:9].reshape(3, 3)}, truth)


def test_a_scan_over_rows_that_depend_on_parameters(place):
    model = """data X[t, k]; decay[k] ~ Flat(); w[t] ~ Flat()
    def carry(stock, row, gain) = tanh(gain * row + decay * stock[::-1])
    target += scan(carry, zeros(k), X * decay, w) ** 3"""
    X = Y[:24].reshape(12, 2)

    def truth(decay, w):
        stocks = [np.zeros(2)]
        for row, gain in zip(X * decay, w, strict=True):
            stocks.append(np.tanh(gain * row + decay * stocks[-1][::-1]))
        return np.sum(np.power(stocks, 3))

    assert_matches(place, model, {"X": X}, {"decay": [0.5, -0.8], "w": Y[30:42]}, truth)


def test_a_scan_of_data_alone_is_computed_at_binding():
    model = "def add(total, x) = total + x\nb ~ Flat()\ntarget += b * scan(add, 10, [1, 2, 3])"
    assert filbert.log_density(model, None, {"b": 0})[1]["b"] == 10 + 11 + 13 + 16


def test_an_ode_with_a_closed_form(place):
    model = """data t[time]; k ~ Flat(); y0 ~ Flat()
    def rate(now, y) = -k * now * y
    target += ode(rate, y0, t, start=0.5, rtol=1e-9, atol=1e-9)"""
    t = np.array([0.5, 0.6, 0.6, 2, 3])
    assert_matches(
        place, model, {"t": t}, {"k": 0.7, "y0": 2}, lambda k, y0: np.sum(y0 * np.exp(-k * (t**2 - 0.25) / 2))
    )


def test_predators_and_prey(place):
    model = """data t[time]; p[4] ~ Flat(); z0[2] ~ Flat()
    def rates(now, z) = [(p[0] - p[1] * z[1]) * z[0], (p[3] * z[0] - p[2]) * z[1]]
    target += log(ode(rates, z0, t, rtol=1e-9, atol=1e-9))"""
    t = np.arange(1.0, 12)

    def truth(p, z0):
        def rates(now, z):
            return (p[0] - p[1] * z[1]) * z[0], (p[3] * z[0] - p[2]) * z[1]

        return np.log(integrate.solve_ivp(rates, (0, t[-1]), z0, "DOP853", t, rtol=1e-12, atol=1e-12).y).sum()

    assert_matches(place, model, {"t": t}, {"p": [0.55, 0.028, 0.8, 0.024], "z0": [33, 6]}, truth)


def test_an_ode_that_blows_up_gives_nan_in_bounded_time(place):
    model = "y0 ~ Flat()\ndef rate(t, y) = y * y\ntarget += ode(rate, y0, [0.5, 2], max_steps=300)"
    assert np.isnan(filbert.log_density(model, None, {"y0": 1}, **place.options)[0])
