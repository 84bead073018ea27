import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import filbert

MODELS = Path(__file__).parents[1] / "models"
SCHOOLS = MODELS / "eight_schools.model", MODELS / "eight_schools.json"
COMMAND = sys.executable, "-m", "filbert"
# What `import vulkan` meets where no loader is installed.
NO_LOADER = """
import runpy, sys
from unittest.mock import Mock
sys.modules["vulkan._vulkancache"] = Mock(ffi=Mock(dlopen=Mock(side_effect=OSError)))
runpy.run_module("filbert", run_name="__main__")
"""


def run(*arguments, command=COMMAND, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")
def test_sample_prints_the_summary_and_writes_the_librarys_trace(tmp_path):
    result = run(
        "sample", *SCHOOLS, "-o", tmp_path / "trace.nc", "--seed", 3, "--target-accept", 0.9, "--init", '{"mu": 1}'
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"ess_bulk.*r_hat.*\nmu +4\.\d+", result.stdout)
    assert "Took 4 × 1,000 draws" in result.stderr
    expected = filbert.sample(*SCHOOLS, seed=3, target_accept=0.9, init={"mu": 1})
    np.testing.assert_array_equal(
        filbert.read_trace(tmp_path / "trace.nc")["posterior"]["theta"], expected["posterior"]["theta"]
    )


def test_sample_reads_a_table_on_vulkan(vulkan):
    result = run(
        "sample",
        MODELS / "radon.model",
        MODELS / "radon.csv",
        "--device",
        "vulkan",
        "--draws",
        50,
        "--tune",
        50,
        "--var-names",
        "alpha,mu",
    )
    assert result.returncode == 0, result.stderr
    assert f"on {vulkan.info.id}" in result.stderr
    assert "alpha[Alder]" in result.stdout
    assert "Estimates are rough" in result.stdout
    assert vulkan.info.name in run("devices").stdout


def test_check_describes_a_model_with_or_without_data():
    assert "Parameters: mu, tau, z" in run("check", SCHOOLS[0]).stdout
    assert "z[school] (10 in all)" in run("check", *SCHOOLS).stdout


def test_errors_are_one_message_and_lose_nothing(tmp_path):
    (tmp_path / "bad.model").write_text("x ~ Nromal(0, 1)")
    (data := tmp_path / "data.json").write_text(SCHOOLS[1].read_text())
    for arguments, message in [
        (("check", tmp_path / "bad.model"), "Line 1, column 5"),
        (("sample", SCHOOLS[0], tmp_path / "absent.csv"), "absent.csv cannot be read"),
        (("sample", *SCHOOLS, "-o", tmp_path / "absent" / "trace.nc"), "cannot be written"),
        (("sample", SCHOOLS[0], data, "-o", data), "would overwrite"),
        (("serve", "--host", "0.0.0.0"), "FILBERT_API_KEY"),
    ]:
        result = run(*arguments)
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr
        assert "Traceback" not in result.stderr
    assert data.read_text() == SCHOOLS[1].read_text()


def test_with_no_vulkan_loader_the_cpu_still_works():
    command = sys.executable, "-c", NO_LOADER
    assert "on cpu" in run("sample", *SCHOOLS, command=command).stderr
    assert "no Vulkan loader is installed" in run("devices", command=command).stdout
    refused = run("sample", *SCHOOLS, "--device", "vulkan", command=command)
    assert refused.returncode == 1
    assert refused.stderr.startswith("Error: Vulkan is not available: no Vulkan loader is installed.")


def test_a_loader_with_no_driver_is_a_clear_error(vulkan, tmp_path):
    nowhere = str(tmp_path / "absent.json")
    result = run("sample", *SCHOOLS, "--device", "vulkan", VK_ICD_FILENAMES=nowhere, VK_DRIVER_FILES=nowhere)
    assert re.match("Error: .*no driver", result.stderr)


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a POSIX signal.")
def test_ctrl_c_writes_the_finished_draws(tmp_path):
    options = "-o", tmp_path / "trace.nc", "--draws", 10**9, "--thin", 1000
    environment = os.environ | {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "sample", *map(str, SCHOOLS + options)], env=environment, **pipes) as process:
        next(line for line in process.stderr if "divergences" in line)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 130
    assert "Interrupted after 4 × " in errors
    assert "r_hat" in output
    assert np.isfinite(filbert.read_trace(tmp_path / "trace.nc")["posterior"]["theta"]).all()
