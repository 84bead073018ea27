import numpy as np
import pytest
from scipy import special

import filbert
from tests.support import oracle

LOG_ROOT = 0.5 * np.log(2 * np.pi)
T_CONSTANT = special.gammaln(2.5) - special.gammaln(2) - 0.5 * np.log(4 * np.pi)

# Each family's log density and gradient on the unconstrained scale, worked out by hand.
FAMILIES = {
    "Normal(1, 2)": lambda u: (-((u - 1) ** 2) / 8 - np.log(2) - LOG_ROOT, (1 - u) / 4),
    "Exponential(2)": lambda u: (np.log(2) - 2 * np.exp(u) + u, 1 - 2 * np.exp(u)),
    "StudentT(4, 1, 2)": lambda u: (
        T_CONSTANT - np.log(2) - 2.5 * np.log1p((u - 1) ** 2 / 16),
        5 * (1 - u) / (16 + (u - 1) ** 2),
    ),
    "Cauchy(1, 2)": lambda u: (-np.log(2 * np.pi) - np.log1p((u - 1) ** 2 / 4), 2 * (1 - u) / (4 + (u - 1) ** 2)),
    "HalfNormal(2)": lambda u: (u - np.exp(2 * u) / 8 - LOG_ROOT, 1 - np.exp(2 * u) / 4),
    "Weibull(3, 2)": lambda u: (np.log(3 / 8) + 3 * u - np.exp(3 * u) / 8, 3 - 3 * np.exp(3 * u) / 8),
}


def model(family):
    return f"data n\ndim size = n\nx[size] ~ {family}"


def target(family):
    return lambda u: (FAMILIES[family](u)[0].sum(), FAMILIES[family](u)[1])


@pytest.mark.parametrize("precision", ["f32", "f64"])
@pytest.mark.parametrize("dimension", [1, 256, 5000])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_step_equals_a_plain_integrators(device, family, dimension, precision):
    random, steps = np.random.default_rng(dimension), 32
    position, momentum = random.uniform(-1, 1, (2, 2, dimension))
    metric, sizes = random.uniform(0.5, 1.5, dimension), [0.05, -0.03]
    results = filbert.leapfrog(
        model(family),
        {"n": dimension},
        position,
        momentum,
        sizes,
        steps,
        inverse_metric=metric,
        device=device.info.id,
        precision=precision,
    )
    assert results.position.dtype == f"float{precision[1:]}"
    # Each step adds a few roundings, which the curvature can multiply by about ten.
    tolerance = 30 * steps * np.finfo(results.position.dtype).eps
    for chain, size in enumerate(sizes):
        points = oracle.integrate(target(family), position[chain], momentum[chain], size, steps, metric)
        for name, computed in results._asdict().items():
            expected = [getattr(point, name) for point in points]
            np.testing.assert_allclose(computed[chain], expected, tolerance, tolerance, err_msg=name)


def test_energy_is_conserved_to_second_order(place):
    def error(step_size):
        steps = filbert.leapfrog(
            "x ~ Normal(0, 1)", None, [1.0], [0.5], step_size, round(3 / step_size), **place.options
        )
        energy = 0.5 * steps.momentum[:, 0] ** 2 - steps.log_density
        return np.abs(energy - (0.625 + LOG_ROOT)).max()

    # For this target the energy changes by exactly ε²/8 times the change in x², which is at most 1.
    assert error(0.1) == pytest.approx(0.1**2 / 8, rel=0.01)
    assert error(0.01) == pytest.approx(0.01**2 / 8, rel=0.01)


def test_a_long_chain_is_reversible(place):
    text, position, momentum = "s ~ HalfNormal(1)\nx[3] ~ Normal(0, 1 + s)", [0.1, -1, 0.3, 2], [1, 0.2, -0.5, 0.1]
    there = filbert.leapfrog(text, None, position, momentum, 0.01, 700, **place.options)
    back = filbert.leapfrog(text, None, there.position[-1], there.momentum[-1], -0.01, 700, **place.options)
    np.testing.assert_allclose([back.position[-1], back.momentum[-1]], [position, momentum], atol=1e-11)


def test_a_start_can_be_given_by_name():
    text = "a ~ Normal(0, 1)\nb[2] ~ Normal(a, 1)"
    by_name = filbert.leapfrog(text, None, {"b": [2, 3], "a": 1}, {"a": 0, "b": 0.5}, step_size=0.1, steps=3)
    np.testing.assert_array_equal(
        by_name.position, filbert.leapfrog(text, None, [1, 2, 3], [0, 0.5, 0.5], 0.1, 3).position
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"position": [1, 2, 3]}, "has the shape"),
        ({"momentum": [1, 2, 3]}, "`momentum` must be an array"),
        ({"position": [1, np.nan]}, "finite"),
        ({"steps": 0}, "`steps`"),
        ({"inverse_metric": [1, 0]}, "positive"),
        ({"steps": 10**12}, "memory"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(filbert.FilbertError, match=message):
        filbert.leapfrog(
            "x[2] ~ Normal(0, 1)",
            None,
            **{"position": [0, 0], "momentum": [1, 1], "step_size": 0.1, "steps": 2} | changes,
        )
