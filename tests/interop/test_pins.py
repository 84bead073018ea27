"""An imported text gives PyMC's answer for other data, or refuses that data."""

import json
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import filbert
from tests.api.servers import Server
from tests.support import bambi_models

X, OTHER_X, Y = np.array([1.0, 2, 3, 4]), np.array([-1.0, 5, 0.5, 2]), np.array([1.0, 2, 2, 5])
OPTIONS = {"seed": 1, "draws": 50, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")


@pytest.fixture(autouse=True)
def _no_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def imported(mean, x=X, y=Y):
    with pm.Model(coords={"row": list("abcd")}) as model:
        data = pm.Data("x", x, dims="row")
        pm.Normal("y", mean(pm.Normal("b"), data), observed=pm.Data("seen", y, dims="row"), dims="row")
    return filbert.from_pymc(model)


def ranked(b, x):
    return b * x + pt.argsort(x)


@pytest.mark.parametrize("mean", [lambda b, x: b * x, lambda b, x: b * (x - x.mean()), lambda b, x: pt.exp(b + x)])
def test_data_that_is_only_read_may_change(mean):
    model, data = imported(mean)
    expected = filbert.log_density(*imported(mean, OTHER_X, Y + 1), {"b": 0.3})
    assert filbert.log_density(model, data | {"x": OTHER_X, "y": Y + 1}, {"b": 0.3}) == expected


@pytest.mark.parametrize(
    "mean",
    [
        ranked,
        lambda b, x: b * pt.sort(x),
        lambda b, x: pt.switch(x > 0, b * x, 0),
        lambda b, x: b * x + x[x > 0].shape[0],
        lambda b, x: b * x + pt.arange(x.max()).shape[0],
        lambda b, x: b * x + pm.Normal("z", shape=x.max().astype(int)).sum(),
        lambda b, x: b * x + pm.Normal("z", pt.zeros(x.max().astype(int))).sum(),
        lambda b, x: b * x + pm.Normal("z", shape=9)[x.astype(int)],
    ],
)
def test_data_that_is_built_in_may_not(mean):
    model, data = imported(mean)
    with pytest.raises(filbert.DataError, match="`x` differs from its imported values, which line 3"):
        filbert.log_density(model.source, data | {"x": OTHER_X}, {"b": 0.3})


def test_sizes_and_renamed_data_may_not_change():
    model, data = imported(lambda b, x: b * x / x.shape[0])
    with pytest.raises(filbert.DataError, match="`row` has 3 elements and not 4"):
        filbert.sample(model, {"x": X[:3], "y": Y[:3]}, coords={"row": list("abc")})
    with pytest.raises(filbert.DataError, match="The data has `seen`"):
        filbert.sample(model, data | {"seen": Y + 1})


def test_bambis_priors_pin_its_outcome():
    model, data = filbert.from_pymc(bambi_models.build("centred"))
    with pytest.raises(filbert.DataError, match="`y` differs"):
        filbert.sample(model, data | {"y": 100 * data["y"]})


def test_every_interface_refuses_changed_data(tmp_path):
    model, data = imported(ranked)
    changed, words = data | {"x": OTHER_X}, "`x` differs"
    with Server(tmp_path) as server:
        for on in filbert, server.client:
            trace = on.sample(model, data, **OPTIONS)
            with pytest.raises(filbert.DataError, match=words):
                on.sample(model, changed)
            with pytest.raises(filbert.DataError, match=words):
                on.predict(model, trace, changed)
            same, other = on.batch(model, [data, changed], **OPTIONS).values()
            assert (same.status, other.status, words in other.error) == ("succeeded", "failed", True)
    (tmp_path / "m.model").write_text(model.source)
    for given, status in (data, 0), (changed, 1):
        (tmp_path / "d.json").write_text(json.dumps({name: values.tolist() for name, values in given.items()}))
        command = [sys.executable, "-m", "filbert", "check", tmp_path / "m.model", tmp_path / "d.json"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, words in result.stderr) == (status, bool(status))


def test_a_pin_names_something_of_the_model():
    with pytest.raises(filbert.ModelError, match="`z` is not data of the model"):
        filbert.sample('data y; pinned z = "0"; mu ~ Normal(y, 1)', {"y": 1})
