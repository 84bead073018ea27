"""Many data sets in one kernel."""

import numpy as np
import pytest

import filbert
from filbert import Model, Settings
from filbert.cpu.device import CpuDevice
from filbert.models.binding import bind
from filbert.sampler.batch import plan_batch, sample_many
from tests.support.statistics import assert_mean

GROUPED = Model("""
data y[row], X[row, feature], g[row] in group from 0, noise
a[group] ~ Normal(0, 1)
b[feature] ~ Normal(0, 1)
y ~ Normal(a[g] + X @ b, noise)
""")


def grouped(rows, groups):
    random = np.random.default_rng(rows)
    columns = {"y": random.normal(1, 2, rows), "X": random.normal(size=(rows, 2))}
    return columns | {"g": random.permutation(rows) % groups, "noise": rows / 20}


def run(bounds, keys, deadline=np.inf, **options):
    settings = Settings(**options)
    return sample_many(bounds, keys, settings, 1, plan_batch(bounds[0], len(bounds), settings), deadline)


def assert_exact(data, result):
    design = np.hstack([np.eye(data["g"].max() + 1)[data["g"]], data["X"]]) / data["noise"]
    precision = design.T @ design + np.eye(design.shape[1])
    mean = np.linalg.solve(precision, design.T @ data["y"] / data["noise"])
    whitened = (result.positions - mean) @ np.linalg.cholesky(precision)
    for column in range(len(mean)):
        assert_mean(whitened[..., column], 0)
    assert_mean(whitened**2, 1)


@pytest.mark.parametrize("tree", ["host", "device"])
def test_items_of_other_rows_and_groups_share_a_kernel_and_get_their_own_posteriors(place, tree):
    sets = [grouped(rows, groups) for rows, groups in ((40, 3), (7, 2), (75, 9))]
    options = {**place.options, "tree": tree, "draws": 200 if place.is_software else 2000}
    run([bind(GROUPED, sets[2])], [0], **options | {"tune": 0, "draws": 1})
    compilations = place.device.counters.compilations
    for data, result in zip(sets, run([bind(GROUPED, data) for data in sets], range(3), **options), strict=True):
        assert_exact(data, result)
    assert place.schedule == "grid" or place.device.counters.compilations == compilations


def test_an_item_does_not_depend_on_its_neighbours_and_reads_only_its_own_data(monkeypatch):
    device = CpuDevice(checked=True)
    monkeypatch.setattr("filbert.sampler.plan.cpu_device", lambda: device)
    model = Model("""data y[t], g[t] in group from 0
    s ~ HalfNormal(1); a[group] ~ Normal(0, s); r ~ Uniform(0, 1)
    def decay(last, now) = r * last + now
    y ~ Normal(a[g] + 0.1 * scan(decay, 0, y)[:-1], 3)""")
    small, middle, large = (bind(model, grouped(rows, groups)) for rows, groups in ((9, 3), (30, 5), (70, 20)))
    (alone,), among = run([middle], ["b"], draws=30), run([small, large, middle, middle], "acbd", draws=30)
    np.testing.assert_array_equal(alone.positions, among[2].positions)
    assert alone.facts["recentred"] == 5
    assert not np.intersect1d(among[2].positions, among[3].positions).size


def test_a_bad_or_slow_item_holds_up_no_other():
    model = Model("data y[row]\nt ~ Normal(0, 1)\ny ~ Uniform(-5, t)")
    good, bad = (bind(model, {"y": y}) for y in ([0.0, 0.5], [0.0, 9.0]))
    improper = bind(Model("x ~ Flat()"), None)
    results = run([good, bad, improper, good], range(4), draws=50)
    assert [type(item) for item in results[1:3]] == [filbert.SamplingError] * 2
    assert "Line 3" in str(results[1])
    assert results[0].positions.shape == results[3].positions.shape == (4, 50, 1)
    (late,) = run([good], [0], deadline=1e-9)
    assert isinstance(late, filbert.DeadlineError)
