"""Every schedule, tree and precision on the same posterior, and the choice among them."""

from dataclasses import replace

import numpy as np
import pytest

import filbert
from filbert import Model, Settings
from filbert.cpu.device import CpuDevice, cpu_device
from filbert.graph.compile import evaluate
from filbert.kernel.device import DeviceInfo
from filbert.models.binding import bind
from filbert.sampler import plan as planning
from filbert.sampler.estimate import Workload
from filbert.sampler.sampling import prepare
from tests.support.statistics import assert_mean, sample

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

CROSSED = """
data y[row], X[row, feature], g[row] in first from 0, h[row] in second from 0
a[first] ~ Normal(0, 1)
c[second] ~ Normal(0, 0.2)
b[feature] ~ Normal(0, 1)
y ~ Normal(a[g] + c[h] + X @ b, 2)
"""
LOGISTIC = "data X[row, feature], y[row]\nb[feature] ~ Normal(0, 1)\ny ~ Bernoulli(logit=X @ b)"


def crossed_data(rows, first, second):
    random = np.random.default_rng(0)
    groups = {"g": random.permutation(rows) % first, "h": random.permutation(rows) % second}
    return {"y": random.normal(1, 2, rows), "X": random.normal(size=(rows, 3)), **groups}


@pytest.mark.parametrize("precision", ["f64", "mixed", "f32"])
@pytest.mark.parametrize("tree", ["host", "device"])
def test_every_plan_gives_the_exact_posterior(place, tree, precision):
    data = crossed_data(90, 6, 4)
    design = np.hstack([np.eye(6)[data["g"]], np.eye(4)[data["h"]], data["X"]])
    covariance = np.linalg.inv(design.T @ design / 4 + np.diag([1] * 6 + [25] * 4 + [1] * 3))
    effort = {"tune": 200, "draws": 600} if place.is_software else {"draws": 2000}
    posterior = sample(CROSSED, data, **place.options, tree=tree, precision=precision, chains=5, **effort)["posterior"]
    draws = np.concatenate([posterior[name] for name in "acb"], axis=2) - covariance @ design.T @ data["y"] / 4
    whitened = draws @ np.linalg.cholesky(np.linalg.inv(covariance))
    for column in range(13):
        assert_mean(whitened[..., column], 0)
    assert_mean(whitened**2, 1)


def crossed_gradient(data, a, c, b):
    pull = (data["y"] - a[data["g"]] - c[data["h"]] - data["X"] @ b) / 4
    return np.concatenate(
        [np.bincount(data["g"], pull) - a, np.bincount(data["h"], pull) - 25 * c, pull @ data["X"] - b]
    )


@pytest.mark.parametrize("precision", ["f64", "mixed"])
def test_the_grid_takes_crossed_groups_and_a_hundred_thousand_parameters(vulkan, precision):
    data, random = crossed_data(300_001, 100_000, 7), np.random.default_rng(1)
    start = random.normal(0, 0.1, (2, 5, 100_010))
    steps = filbert.leapfrog(
        CROSSED, data, *start, 1e-3, 3, device=vulkan.info.id, schedule="grid", precision=precision
    )
    expected = [[crossed_gradient(data, *np.split(x, [100_000, 100_007])) for x in chain] for chain in steps.position]
    # A gradient is a sum of up to 300,000 terms of about ½, and each is rounded a few times.
    np.testing.assert_allclose(
        steps.gradient, expected, atol=4 * 150_000 * np.finfo("f4" if precision == "mixed" else "f8").eps
    )
    np.testing.assert_allclose(steps.gradient[..., :100_000], np.array(expected)[..., :100_000], atol=1e-5)


def test_the_grid_takes_data_larger_than_a_storage_binding(vulkan):
    random = np.random.default_rng(0)
    X, y, b = random.standard_normal((400_000, 50)), random.integers(2, size=400_000), random.normal(0, 0.1, 50)
    assert X.nbytes > 2**27  # all that Vulkan guarantees, and all that lavapipe has
    _, gradient = filbert.log_density(LOGISTIC, {"X": X, "y": y}, {"b": b}, device=vulkan.info.id, schedule="grid")
    np.testing.assert_allclose(gradient["b"], (y - 1 / (1 + np.exp(-X @ b))) @ X - b, rtol=1e-10)


@pytest.mark.parametrize("schedule", ["group", "lane", "grid"])
def test_more_chains_than_one_row_of_workgroups(vulkan, schedule):
    narrow = type(vulkan)(replace(vulkan.physical, max_workgroups=3))
    bound, points = bind(Model("x[2] ~ Normal(0, 1)"), None), np.arange(2 * 401.0).reshape(-1, 2)
    np.testing.assert_array_equal(evaluate(bound.gradients, points, narrow, schedule=schedule)[0], -points)
    narrow.close()


def test_a_team_of_threads_gives_the_draws_of_one_thread(monkeypatch):
    data, results = crossed_data(60_000, 50, 7), []
    for threads in 1, 2, 7:
        device = CpuDevice(threads)
        monkeypatch.setattr(planning, "cpu_device", lambda device=device: device)
        results.append(
            sample(
                CROSSED.replace("Normal(a", "StudentT(5, a"),
                data,
                device="cpu",
                precision="f64",
                chains=2,
                tune=10,
                draws=10,
                max_tree_depth=4,
            )["posterior"]["a"]
        )
    np.testing.assert_array_equal(results[1:], results[:1] * 2)


def test_mixed_is_chosen_where_it_is_accurate_and_given_up_where_it_is_not():
    model = "data y[row], x[row]\nmu ~ Flat()\nb ~ Normal(0, 1)\ny ~ StudentT(30, mu + b * x, 1)"
    noise, x = np.random.default_rng(0).normal(size=(2, 20_000))
    options = {"device": "cpu", "tune": 150, "draws": 100}
    assert sample(model, {"y": noise, "x": x}, **options).attrs["precision"] == "mixed"
    far, options = {"y": 1e5 + noise, "x": x}, options | {"init": {"mu": 1e5}}
    trace = sample(model, far, **options)
    assert trace.attrs["precision"] == "f64"
    assert "`mixed` failed its check" in trace.attrs["plan_reason"]
    np.testing.assert_array_equal(
        trace["posterior"]["mu"], sample(model, far, precision="f64", **options)["posterior"]["mu"]
    )
    with pytest.raises(filbert.PrecisionError, match='precision="mixed" is too coarse'):
        sample(model, far, precision="mixed", **options)


def gpu(**features):
    known = {"f64": True, "memory_bytes": 80 * 10**9, "compute_units": 132, "fast_f64": True, "kind": "discrete"}
    return DeviceInfo(id="vulkan:0", name="A GPU", subgroup_size=32, max_threads=1024, **known | features)


LAPTOP = {"compute_units": 20, "fast_f64": False, "memory_bytes": 4 * 10**9}


def chosen(monkeypatch, info, rows, **options):
    eight_cores = replace(cpu_device().info, max_threads=8, subgroup_size=4)
    monkeypatch.setattr(cpu_device(), "info", eight_cores)
    monkeypatch.setattr(planning, "choose_vulkan", lambda *_: info or pytest.fail("Vulkan was started"))
    settings = Settings(**options)
    work = Workload.of(bind(Model(LOGISTIC), {"X": np.zeros((64, 25)), "y": np.zeros(64)}), settings.chains)
    stages = [replace(stage, elements=rows, parallel=rows) if stage.is_rows else stage for stage in work.stages]
    return planning.plan_sampling(replace(work, stages=stages), settings)


@pytest.mark.parametrize(
    ("info", "rows", "options", "expected", "reason"),
    [
        (None, 100, {}, "device cpu, schedule cpu, tree device, precision f64", "too small for a GPU"),
        (gpu(), 10**6, {}, "device vulkan:0, schedule grid, tree device, precision mixed", "compared with A GPU"),
        (gpu(), 10**6, {"tune": 10}, "device vulkan:0, schedule grid, tree device, precision f64", ""),
        (gpu(), 1000, {"chains": 1024}, "device vulkan:0, schedule group, tree device, precision mixed", ""),
        (gpu(**LAPTOP), 10**6, {}, "device vulkan:0, schedule grid, tree device, precision mixed", ""),
        (gpu(**LAPTOP), 3000, {"precision": "f64"}, "device cpu", ""),
        (gpu(**LAPTOP), 10**8, {}, "device cpu", "would not fit in memory"),
        (gpu(f64=False), 10**6, {}, "device cpu", "has no f64"),
        (gpu(f64=False), 10**6, {"precision": "f32"}, "device vulkan:0", ""),
        (gpu(kind="software"), 10**6, {}, "device cpu", "software device"),
        (gpu(), 100, {"schedule": "lane", "tree": "host"}, "device vulkan:0, schedule lane, tree host", "needs a GPU"),
    ],
)
def test_the_automatic_choice(monkeypatch, info, rows, options, expected, reason):
    plan = chosen(monkeypatch, info, rows, **options)
    assert str(plan).startswith(expected)
    assert reason in plan.reason


def test_a_run_that_cannot_fit_on_its_device_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(planning, "choose_vulkan", lambda *_: gpu(memory_bytes=10**8))
    with pytest.raises(filbert.LimitError, match=r"3\d\d\.\d MB on the device. A GPU has 100.0 MB"):
        prepare(bind(Model("x[100] ~ Normal(0, 1)"), None), Settings(device="vulkan", tree="device", draws=100_000))


def test_after_a_lost_device_the_next_run_works(vulkan, monkeypatch):
    import vulkan as vk

    from filbert.gpu.commands import Commands

    real_wait, options = Commands.wait, {"device": vulkan.info.id, "tune": 5, "draws": 5}
    with monkeypatch.context() as patch:
        patch.setattr(Commands, "wait", lambda self: real_wait(self) or self.queue.check(vk.VK_ERROR_DEVICE_LOST))
        with pytest.raises(filbert.DeviceError, match="the device was lost"):
            sample("x ~ Normal(0, 1)", **options)
    assert vulkan.closed
    assert sample("x ~ Normal(0, 1)", **options)["posterior"]["x"].shape == (4, 5)


def test_a_failed_allocation_in_a_run_is_a_clear_error_and_the_next_run_works(vulkan, monkeypatch):
    import vulkan as vk

    def refuse(*_):
        raise vk.VkErrorOutOfDeviceMemory

    options = {"device": vulkan.info.id, "tree": "device", "tune": 5, "draws": 5}
    vulkan.pool.release()
    with monkeypatch.context() as patch:
        patch.setattr(vk, "vkAllocateMemory", refuse)
        with pytest.raises(filbert.DeviceError, match="bytes: the device is out of memory"):
            sample("x[3000] ~ Normal(0, 1)", **options)
    assert sample("x[3000] ~ Normal(0, 1)", **options)["posterior"]["x"].shape == (4, 5, 3000)
