import numpy as np
import pytest
from scipy import stats

import filbert.tensor as ft
from tests.support.tensors import FLOATS, assert_same

COUNT = 100_000


@pytest.mark.parametrize("dtype", FLOATS)
def test_numbers_follow_their_distributions_and_are_uncorrelated(device, dtype):
    random = ft.default_rng(1, device)
    uniform, normal = np.asarray(random.uniform(-1, 3, COUNT, dtype)), np.asarray(random.normal(2, 5, COUNT, dtype))
    assert uniform.dtype == normal.dtype == dtype
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 1e-4
    assert stats.kstest(normal, stats.norm(2, 5).cdf).pvalue > 1e-4
    correlations = np.corrcoef([uniform, normal, np.roll(uniform, 1), np.roll(normal, 1)]) - np.eye(4)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(COUNT)


def test_a_seed_gives_the_same_numbers_on_every_device_and_in_every_use(device):
    drawn = ft.default_rng(2**63 + 5, device).random((30, 7))
    expected = np.asarray(ft.default_rng(2**63 + 5).random(210)).reshape(30, 7)
    assert_same(drawn.max(0), expected.max(0))
    assert_same(drawn + np.zeros((2, 1, 1)), [expected, expected])
    assert_same(drawn, expected)
    assert not (np.asarray(ft.default_rng(5, device).random((30, 7))) == expected).any()


def test_parameters_broadcast(device):
    draws = np.asarray(ft.default_rng(0, device).normal([[0], [100]], [1e-3, 1e-4, 1e-5]))
    assert draws.round().tolist() == [[0, 0, 0], [100, 100, 100]]
    assert len(set(draws.ravel())) == 6


def test_no_size_gives_one_number():
    random = ft.default_rng(0)
    assert random.random(None).shape == random.standard_normal(None).shape == ()
