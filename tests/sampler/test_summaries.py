import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import filbert
import filbert.tensor as ft
from filbert.sampler import summaries
from filbert.sampler.summaries import COLUMNS, summarise

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:(arviz_stats|numpy|scipy)")


def trace_of(**variables):
    return az.from_dict({"posterior": variables})


def assert_as_arviz(columns, draws):
    table = az.summary(trace_of(x=np.moveaxis(draws, 0, -1).astype(float)), round_to="none")
    assert list(columns) == list(table) == list(COLUMNS)
    for name, values in columns.items():
        np.testing.assert_allclose(values, table[name], rtol=1e-8, err_msg=name)


def kinds_of_draws(chains, draws, seed=0):
    random = np.random.default_rng(seed)

    def walk(memory):
        return lfilter([1], [1, -memory], random.normal(size=(chains, draws)))

    sticky = np.take_along_axis(walk(0), np.sort(random.integers(draws, size=(chains, draws))), axis=1)
    apart, wider = walk(0.2) + np.arange(chains)[:, None], walk(0) * (1 + np.arange(chains)[:, None])
    counts, far = random.poisson(2, (chains, draws)), 1e4 + walk(0.5)
    heavy = random.standard_cauchy((chains, draws))
    return np.array([walk(0), walk(0.9), walk(-0.6), walk(1), sticky, apart, wider, counts, far, heavy])


@pytest.mark.parametrize(
    "shape", [(4, 500), (3, 101), (1, 64), (2, 4), (2, 5), (5, 7), (2, 10), (4, 3), (2, 1), (40, 12)]
)
def test_every_column_agrees_with_arviz(device, shape):
    draws = kinds_of_draws(*shape)
    assert_as_arviz(summarise(draws, device), draws)


def test_chains_that_mix_too_slowly_for_direct_sums_agree(device):
    draws = kinds_of_draws(2, 3001)[[0, 3, 5]]
    assert_as_arviz(summarise(ft.asarray(draws, device=device)), draws)


def test_constants_nan_and_infinities_agree(device):
    draws = kinds_of_draws(4, 50)[:7]
    draws[0], draws[1], draws[2, 1, 7], draws[3, 0, 3], draws[4, :, 9] = 2.0, np.nan, np.nan, np.inf, -np.inf
    draws[5], draws[6, :3] = draws[5] > 3, np.inf
    assert_as_arviz(summarise(draws, device), draws)


def test_a_constant_that_sums_inexactly_has_no_spread():
    columns = summarise(np.full((3, 999), 0.1))
    assert (columns["mean"], columns["sd"]) == (0.1, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_a_strided_tensor_of_any_type_is_summarised_in_chunks(device, monkeypatch, dtype):
    monkeypatch.setattr(summaries, "CORE_CHUNK", 1)
    monkeypatch.setattr(summaries, "GPU_CHUNK", 250)
    draws = (3 * kinds_of_draws(2, 60)[:6]).round().astype(dtype)
    stored = ft.asarray(draws.reshape(2, 3, 2, 60).transpose(0, 2, 3, 1), device=device)
    columns = summarise(stored.transpose(0, 3, 1, 2))
    assert columns["mean"].shape == (2, 3)
    assert_as_arviz({name: values.ravel() for name, values in columns.items()}, draws)


def test_no_scalars_no_draws_and_no_numbers():
    assert summarise(np.empty((0, 3, 4, 10)))["sd"].shape == (0, 3)
    assert np.isnan(summarise(np.empty((2, 4, 0)))["mean"]).tolist() == [True, True]
    for draws in np.ones(5), np.array([["a"]]):
        with pytest.raises(filbert.TraceError, match="chains, draws"):
            summarise(draws)


@pytest.mark.parametrize("joined", [0, 10**6])
def test_rows_have_the_names_and_order_that_arviz_gives(monkeypatch, joined):
    monkeypatch.setattr("filbert.sampler.diagnosis.JOINED_VALUES", joined)
    random = np.random.default_rng(0)
    variables = {
        "grid": (("chain", "draw", "day", "shop"), random.normal(size=(2, 30, 2, 3))),
        "alone": (("chain", "draw"), random.poisson(3, (2, 30))),
        "plain": (("unlabelled", "draw", "chain"), random.normal(size=(2, 30, 2))),
    }
    coordinates = {"day": pd.to_datetime(["2024-01-31", "2023-12-01"]), "shop": ["z", "a, b", "m"]}
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coordinates)})
    for names in None, ["plain", "grid"]:
        expected = az.summary(trace, var_names=names, round_to="none")
        pd.testing.assert_frame_equal(filbert.summary(trace, names), expected, check_frame_type=False)
    with pytest.raises(filbert.TraceError, match="no variable `shop`"):
        filbert.summary(trace, "shop")


@pytest.mark.parametrize("dtype", ["datetime64[s]", str, complex])
def test_a_variable_that_holds_no_real_numbers_is_named(dtype):
    with pytest.raises(filbert.TraceError, match="`odd` holds"):
        filbert.summary(trace_of(x=np.ones((2, 9)), odd=np.zeros((2, 9), dtype)))
