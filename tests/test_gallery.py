import pytest

import filbert
from filbert.models.binding import bind
from filbert.models.model import as_model
from scripts.simulate_gallery import GALLERY, TRUTH
from tests.support.statistics import sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")


def files(name):
    return GALLERY / f"{name}.model", GALLERY / f"{name}.csv"


def test_every_model_has_simulated_data():
    assert {path.stem for path in GALLERY.glob("*.model")} == {*TRUTH, "eight_schools"}


@pytest.mark.parametrize("name", TRUTH)
def test_a_model_recovers_the_values_that_made_its_data(name):
    table = filbert.summary(sample(*files(name)))
    assert table["r_hat"].max() < 1.02
    for scalar, truth in TRUTH[name].items():
        assert abs(table.loc[scalar, "mean"] - truth) < 4 * table.loc[scalar, "sd"], scalar


@pytest.mark.parametrize("schedule", ["group", "grid", "lane"])
@pytest.mark.parametrize("name", TRUTH)
def test_a_model_takes_the_same_steps_through_vulkan(vulkan, name, schedule):
    if (name, schedule, vulkan.info.kind) == ("gaussian_process", "lane", "software"):
        pytest.skip("One thread's factorisation is more than a software device allows.")
    model, data = files(name)
    start = [0.1] * bind(as_model(model), data).dimension
    here, there = (
        filbert.leapfrog(model, data, start, 0.5, 1e-4, 3, **options)
        for options in ({"device": "cpu"}, {"device": vulkan.info.id, "schedule": schedule})
    )
    for ours, theirs in zip(here, there, strict=True):
        assert theirs == pytest.approx(ours, rel=1e-9, abs=1e-9)
