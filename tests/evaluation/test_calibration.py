import arviz as az
import numpy as np
import pandas as pd
import pytest

import filbert
from filbert.evaluation.calibration import _p_values, calibrate
from scripts.simulate_gallery import GALLERY
from tests.support.traces import to_netcdf

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

LINE = "data y[row], x[row]; b ~ Normal(0, 1); s ~ HalfNormal(1); y ~ Normal(b * x, s)"
X = {"x": np.linspace(-1, 1, 10)}


def calibrated(model, data, simulator=None, **options):
    return calibrate(
        model, data, simulator, **{"seed": 1, "level": 1e-4, "progress": False, "chains": 2, "draws": 500, **options}
    )


@pytest.mark.parametrize(
    "name",
    [
        "eight_schools",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("ab_test", "regression", "ordinal", "survival", "radon", "robust")
        ),
    ],
)
def test_a_gallery_model_passes(name):
    (data,) = (path for path in GALLERY.glob(f"{name}.*") if path.suffix != ".model")
    result = calibrated(GALLERY / f"{name}.model", data)
    assert (result.attrs["passed"], result.attrs["failed_fits"]) == (1, 0)


@pytest.mark.parametrize(
    "wrong",
    [
        LINE.replace("Normal(0, 1)", "Normal(0, 0.3)"),
        LINE.replace("x, s)", "x, 2 * s)"),
        LINE.replace("b * x", "b * x * 0.5"),
    ],
)
def test_a_wrong_model_fails(wrong):
    assert not calibrated(wrong, X, LINE).attrs["passed"]


def test_the_result_is_stored_and_plotted_as_it_is():
    model = LINE + "; is_up := b > 0; one := 1 + 0 * b"
    result = filbert.read_trace(to_netcdf(calibrated(model, X)))
    assert result.attrs["passed"]
    assert result["ranks"]["quantity"].to_numpy().tolist() == ["b", "s", "is_up", "one", "log likelihood"]
    assert result["ranks"]["rank"].shape == (200, 5)
    assert az.plot_ecdf_pit(result, backend="none") is not None


@pytest.mark.parametrize("option", ["right=flag", "left=flag", "until=y + flag"])
def test_censoring_is_simulated_too(option):
    model = f"data y[row], flag[row]; m ~ Normal(0, 1); y ~ Censored(Normal(m, 1), {option})"
    assert calibrated(model, pd.DataFrame({"y": [0, 0.5, -1, 0], "flag": [1, 1, 1, 0]})).attrs["passed"]


def test_uniform_ranks_fail_no_more_often_than_the_level():
    random = np.random.default_rng(0)
    assert np.mean([_p_values(random.integers(100, size=(50, 3)), 99).min() < 0.1 for _ in range(500)]) < 0.1


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LINE + "; target += -b ** 2", "would miss this term"),
        (LINE.replace("x, s)", "x, s, weight=2)"), "weight"),
        (LINE.replace("Normal(0, 1)", "Flat()"), "cannot be drawn"),
        ("b ~ Normal(0, 1)", "with outcomes"),
    ],
)
def test_what_cannot_be_simulated_is_refused(model, words):
    with pytest.raises(filbert.ModelError, match=words):
        calibrated(model, X)
