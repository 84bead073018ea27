import subprocess
import sys

import pytest

import filbert


def test_the_public_names():
    errors = {name for name in filbert.__all__ if name.endswith("Error")}
    assert all(issubclass(getattr(filbert, name), filbert.FilbertError) for name in errors)
    assert set(filbert.__all__) - errors == {
        *("Model", "SamplingWarning", "Settings", "Steps", "__version__"),
        *("devices", "diagnose", "from_pymc", "leapfrog", "log_density", "read_trace", "sample", "summary"),
        *("log_densities", "log_likelihood", "predict", "sample_prior", "tensor"),
        *("Batch", "batch", "calibrate", "compare", "kfold", "loo"),
        *("AsyncClient", "AsyncJob", "Client", "Job", "render_report"),
    }


def test_importing_loads_no_compiler_and_no_large_library():
    script = "import sys, filbert; filbert.FilbertError, filbert.Settings, filbert.read_trace; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"llvmlite", "vulkan", "xarray", "arviz", "pandas", "filbert.kernel"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chain": 2}, "`chain` is not an option. Did you mean `chains`"),
        ({"draws": 0}, "`draws` cannot be 0"),
        ({"target_accept": 1}, "`target_accept`"),
        ({"seed": -1}, "`seed`"),
        ({"device": "cuda"}, "`device` cannot be 'cuda'"),
        ({"method": "hmc", "tune": 0}, "needs `steps`"),
        ({"steps": 3}, 'needs method="hmc"'),
        ({"thin": 2000}, "keep none"),
        ({"init": [{}]}, "1 entries, for 4 chains"),
        ({"init": {"x": -1}}, "strictly within its bounds"),
        ({"init": {"xx": 1}}, "Did you mean `x`"),
        ({"coords": {"k": [1]}}, "not a dimension"),
        ({"device": "cpu", "schedule": "group"}, "does not run on"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(filbert.SettingsError, match=message):
        filbert.sample("x ~ HalfNormal(1)", **options)
