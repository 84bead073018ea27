"""Real posteriors, against posteriordb's reference draws or a peer's moments."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import posteriordb
from filbert import summary
from filbert.cpu.device import cpu_device
from tests.support.statistics import Z, assert_agrees, sample, standard_error

pytestmark = [
    pytest.mark.skipif(
        posteriordb.database() is None, reason=f"{posteriordb.VARIABLE} does not name a clone of posteriordb."
    ),
    pytest.mark.filterwarnings("ignore::filbert.SamplingWarning"),
]

RADON = "radon_all-radon_hierarchical_intercept_noncentered"


def converged_draws(posterior, device, **options):
    trace = sample(posteriordb.model(posterior), posteriordb.data(posterior), device=device.info.id, **options)
    table = summary(trace)
    assert table["r_hat"].max() <= 1.02
    assert table["ess_bulk"].min() >= 400
    return dict(posteriordb.scalars(trace["posterior"].data_vars))


@pytest.mark.parametrize(
    "posterior",
    ["eight_schools-eight_schools_noncentered", "kidiq-kidscore_momiq", "mesquite-logmesquite", "nes1972-nes"],
)
def test_a_posterior_agrees_with_its_reference(device, posterior):
    draws = converged_draws(posterior, device, draws=1000 if device.info.kind == "software" else 10_000)
    for name, reference in posteriordb.reference(posterior).items():
        assert_agrees(draws[name], reference, name)


@pytest.mark.parametrize("name", ["cpu", pytest.param("vulkan", marks=pytest.mark.slow)])
def test_radon_agrees_with_nutpie(request, name):
    draws = converged_draws(RADON, cpu_device() if name == "cpu" else request.getfixturevalue("vulkan"), draws=2500)
    peer = json.loads((Path(__file__).parent / "radon_nutpie.json").read_text())["moments"]
    assert peer.keys() == draws.keys()
    for scalar, (mean, mean_error, sd, sd_error) in peer.items():
        ours = draws[scalar]
        assert abs(ours.mean() - mean) <= Z * np.hypot(standard_error(ours), mean_error), scalar
        assert abs(ours.std() - sd) <= Z * np.hypot(standard_error(ours, "sd"), sd_error), scalar
