"""Real posteriors, against posteriordb's reference draws or a peer's moments."""

import math

import numpy as np
import pytest

from benchmarks import acceptance, posteriordb, suite_filbert, timing

pytestmark = [
    pytest.mark.skipif(
        posteriordb.database() is None, reason=f"{posteriordb.VARIABLE} does not name a clone of posteriordb."
    ),
    pytest.mark.filterwarnings("ignore::filbert.SamplingWarning"),
]

KIDIQ, RADON = "kidiq-kidscore_momiq", "radon_all-radon_hierarchical_intercept_noncentered"
ON_BOTH_BACK_ENDS = "eight_schools-eight_schools_noncentered", KIDIQ, "mesquite-logmesquite", "nes1972-nes"
ON_THE_CPU = (
    "arma-arma11",
    "garch-garch11",
    "gp_pois_regr-gp_regr",
    "hmm_example-hmm_example",
    "low_dim_gauss_mix-low_dim_gauss_mix",
    RADON,
)
SLOW_SECONDS = 900


def assert_agrees(posterior, device, draws):
    run, parameters = suite_filbert.sampler(posterior, device=device)
    variables, facts = timing.timed(run, parameters, seed=1, draws=draws)
    assert acceptance.has_converged(facts), facts
    z, statistic = acceptance.worst_difference(posterior, variables)
    assert z <= acceptance.threshold(), statistic


@pytest.mark.parametrize("posterior", ON_BOTH_BACK_ENDS)
def test_a_posterior_agrees_with_its_reference(device, posterior):
    assert_agrees(posterior, device.info.id, 1000 if device.info.kind == "software" else 10_000)


@pytest.mark.parametrize("posterior", ON_THE_CPU)
def test_a_costlier_posterior_agrees_with_its_reference(posterior):
    assert_agrees(posterior, "cpu", 2500)


@pytest.mark.slow
def test_radon_agrees_with_nutpie_through_vulkan(vulkan):
    assert_agrees(RADON, vulkan.info.id, 2500)


@pytest.mark.parametrize("posterior", posteriordb.HARD)
def test_a_hard_posterior_has_the_density_and_gradient_of_pymc(posterior):
    assert suite_filbert.density_error(posterior, device="cpu") <= suite_filbert.DENSITY_TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("posterior", posteriordb.POSTERIORS)
def test_every_posterior_passes_the_suite(posterior):
    results = suite_filbert.measure(posterior, SLOW_SECONDS, target_accept=0.95)
    passed, reason = suite_filbert.verdict(results, acceptance.threshold())
    assert passed, reason


@pytest.mark.parametrize(
    ("shift", "stretch", "statistic"), [(0.1, 1, "mean of sigma"), (0, 1.1, "sd of sigma"), (math.nan, 1, "of sigma")]
)
def test_the_rule_notices_a_small_error(shift, stretch, statistic):
    draws = posteriordb.reference(KIDIQ)
    assert acceptance.worst_difference(KIDIQ, draws)[0] == 0
    sigma = draws["sigma"]
    draws["sigma"] = sigma.mean() + stretch * (sigma - sigma.mean()) + shift * sigma.std()
    z, found = acceptance.worst_difference(KIDIQ, draws)
    assert z > acceptance.threshold()
    assert statistic in found


def test_heavy_tails_are_judged_by_quantiles():
    random = np.random.default_rng(0)
    summaries = acceptance.summarise({"a": random.normal(size=(4, 1000)), "b": random.standard_cauchy((4, 1000))})
    assert summaries["a"][::2] == pytest.approx([0, 1], abs=0.1)
    assert summaries["b"][::2] == pytest.approx([-3.08, 0, 3.08], abs=0.5)
