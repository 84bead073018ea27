"""Imported models against nutpie's posterior for the originals."""

import numpy as np
import nutpie
import pytest
from arviz_stats.base import array_stats

from tests.support import bambi_models, pymc_models
from tests.support.statistics import Z, sample

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

OPTIONS = {"draws": 1000, "chains": 4, "tune": 600, "target_accept": 0.95}


def assert_agree(ours, theirs):
    """The names, dimensions and coordinates, and each scalar's share of draws below three pooled quantiles."""
    for name, expected in theirs["posterior"].data_vars.items():
        if name.endswith("__"):
            continue
        found = ours["posterior"][name]
        assert found.dims == expected.dims, name
        for dim in found.dims[2:]:
            assert list(found[dim].values) == list(expected[dim].values), dim
        both = np.stack([found, expected]).reshape(2, 4, 1000, -1)
        is_fixed = both.std(axis=(0, 1, 2)) < 1e-9
        for level in (0.1, 0.5, 0.9) if not is_fixed.all() else ():
            below = (both <= np.quantile(both, level, axis=(0, 1, 2)))[..., ~is_fixed].astype(float)
            errors = array_stats.mcse(below, chain_axis=1, draw_axis=2)
            assert errors.max() < 0.05, f"the chains of {name} mix too slowly to compare"
            scores = np.diff(below.mean(axis=(1, 2)), axis=0) / np.hypot(*errors)
            assert np.abs(scores).max() <= Z, f"{name} at the {level} quantile"


@pytest.mark.parametrize("name", pymc_models.MODELS)
def test_a_pymc_model_has_nutpies_posterior(name):
    model = pymc_models.build(name)
    ours = sample(model, **OPTIONS)
    compiled = nutpie.compile_pymc_model(model)
    assert_agree(ours, nutpie.sample(compiled, seed=1, cores=1, progress_bar=False, **OPTIONS))


@pytest.mark.parametrize("name", bambi_models.FORMULAS)
def test_a_bambi_model_has_nutpies_posterior(name):
    model = bambi_models.build(name)
    ours = sample(model, **OPTIONS)
    assert_agree(ours, model.fit(inference_method="nutpie", random_seed=1, cores=1, progressbar=False, **OPTIONS))
