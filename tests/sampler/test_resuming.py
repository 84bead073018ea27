"""A run that stops and goes on from its checkpoint."""

import io

import numpy as np
import pytest

import filbert
from filbert import Model, Settings
from filbert.models.binding import bind
from filbert.sampler import drivers, stepper
from filbert.sampler.sampling import Sampling, can_resume

FUNNEL = "data y[school]\nm ~ Normal(0, 5)\ns ~ HalfNormal(2)\nz[school] ~ Normal(m, s)\ny ~ Normal(z, 3)"


def bound_funnel():
    return bind(Model(FUNNEL), {"y": [2.8, 0.8, -0.3, 0.7, -1.1, 0.1, 1.8, 1.2, -2.0]})


def finished(sampling):
    while not sampling.is_finished:
        sampling.advance()
    return sampling


def stored(checkpoint):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **checkpoint)
    return np.load(io.BytesIO(file.getvalue()))


def assert_same(run, other):
    np.testing.assert_array_equal(run.positions, other.positions)
    np.testing.assert_array_equal(run.statistics, other.statistics)
    assert (run.tune, run.steps_taken, run.facts) == (other.tune, other.steps_taken, other.facts)


@pytest.mark.parametrize("tree", ["host", "device"])
def test_a_run_broken_anywhere_gives_the_same_draws(place, tree, monkeypatch):
    bound, settings = bound_funnel(), Settings(**place.options, tree=tree, seed=1, tune=70, draws=12, save_warmup=True)
    whole = finished(Sampling(bound, settings)).result()
    assert whole.facts["recentred"] == 9
    monkeypatch.setattr(drivers, "MAX_BUDGET", 11)
    monkeypatch.setattr(drivers, "MAX_PASSES", 8)
    monkeypatch.setattr(stepper, "MAX_STEPS", 8)
    sampling, breaks = Sampling(bound, settings), 0
    while not sampling.is_finished:
        for _ in range(7):
            sampling.advance()
        sampling, breaks = Sampling(bound, settings, stored(sampling.checkpoint())), breaks + 1
    assert breaks > 4
    assert_same(sampling.result(), whole)


def test_a_finished_run_gives_more_draws_with_its_own_seed_and_plan():
    bound, settings = bound_funnel(), Settings(draws=31, thin=3, save_warmup=True)
    first = finished(Sampling(bound, settings))
    assert_same(Sampling(bound, settings, first.checkpoint()).result(), first.result())
    longer = settings.model_copy(update={"draws": 100})
    more = finished(Sampling(bound, longer, first.checkpoint())).result()
    assert_same(more, finished(Sampling(bound, longer.model_copy(update={"seed": first.seed}))).result())
    assert more.positions.shape[1] == more.tune + 33


def test_a_run_has_no_result_before_its_first_draw_and_refuses_a_foreign_checkpoint():
    sampling = Sampling(bound_funnel(), Settings())
    with pytest.raises(filbert.SamplingError, match="no draws yet"):
        sampling.result()
    checkpoint = sampling.checkpoint()
    foreign = checkpoint | {"run": np.array(str(checkpoint["run"]).replace("integers", "older"))}
    assert (can_resume(checkpoint), can_resume(foreign)) == (True, False)
    with pytest.raises(filbert.SettingsError, match="another version"):
        Sampling(sampling.bound, sampling.settings, foreign)
