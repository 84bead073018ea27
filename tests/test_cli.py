import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import filbert
from filbert.cli import main
from filbert.evaluation.workers import Local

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
        (("serve", "--host", "0.0.0.0"), "FILBERT_API_KEYS"),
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


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in a folder with a model and its data, and gives its status and output."""
    monkeypatch.chdir(tmp_path)
    Path("mean.model").write_text("data y[row]; mu ~ Normal(0, 1); y ~ Normal(mu, 1)")
    Path("far.model").write_text("data y[row]; mu ~ Normal(5, 0.1); y ~ Normal(mu, 1)")
    Path("data.csv").write_text("y,shop\n1,a\n2,a\n3,b\n")

    def invoke(line):
        monkeypatch.setattr(sys, "argv", ["filbert", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().out

    return invoke


def test_a_stored_trace_is_predicted_from_scored_and_reported(command):
    for name in "mean", "far":
        assert command(f"sample {name}.model data.csv -o {name}.nc --seed 1")[0] == 0
        assert "elpd_loo" in command(f"loo {name}.model {name}.nc -o {name}_score.json")[1]
    assert re.search(r"(?s)\nmean_score +0 .*\nfar_score +1 ", command("compare far_score.json mean_score.json")[1])
    assert "is no score" in command("compare far.nc mean.nc")[0]
    assert "elpd_kfold" in command("kfold mean.model mean.nc --k 3")[1]
    assert "\ny[2] " in command("predict mean.model mean.nc -o predicted.zip --seed 2")[1]
    expected = filbert.predict(Path("mean.model"), filbert.read_trace("mean.nc"), seed=2)["posterior_predictive"]["y"]
    np.testing.assert_array_equal(filbert.read_trace("predicted.zip")["posterior_predictive"]["y"], expected)
    assert command("log-likelihood mean.model mean.nc -o more.nc")[0] == 0
    assert filbert.read_trace("more.nc")["log_likelihood"]["y"].shape == (4, 1000, 3)
    assert "\ny[2] " in command("prior mean.model data.csv")[1]
    assert "No problems found" in command("report mean.nc")[1]
    assert command("sample mean.model data.csv --report report.html")[0] == 0
    assert Path("report.html").read_text(encoding="utf-8").count("<img") == 3
    assert "would overwrite" in command("sample mean.model data.csv --report data.csv")[0]


def test_log_density_takes_many_points(command):
    Path("points.json").write_text('{"mu": [0, 1]}')
    assert json.loads(command("log-density mean.model data.csv --values points.json")[1])["gradient"] == {"mu": [6, 2]}


def test_calibrate_says_by_its_status_whether_it_passed(command):
    options = "data.csv --simulations 30 --draws 100 --seed 1"
    assert command(f"calibrate mean.model {options}")[0] == 0
    assert command(f"calibrate mean.model {options} --simulator far.model")[0] == 3


@pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")
def test_batch_splits_a_table_or_takes_several_files(command):
    assert command("batch mean.model data.csv --by shop -o shops --seed 1")[0] == 0
    expected = filbert.batch(Path("mean.model"), Path("data.csv"), by="shop", seed=1).table
    pd.testing.assert_frame_equal(pd.read_parquet("shops/summary.parquet"), expected)
    assert "No item has a problem" in command("report shops")[1]
    assert command("batch mean.model far.model data.csv -o models --format csv")[0] == 0
    assert list(pd.read_csv("models/items.csv")["item"]) == ["mean", "far"]
    status, output = command("batch mean.model data.csv absent.csv")
    assert (status, "1 of 2 items have no result. For absent" in output) == (3, True)
    assert "--by" in command("batch mean.model data.csv")[0]


def test_an_interrupted_batch_does_not_pass_for_a_whole_one(command, monkeypatch):
    def interrupted(workers, function, calls):
        yield function(*next(iter(calls)))
        raise KeyboardInterrupt

    monkeypatch.setattr(Local, "results", interrupted)
    assert command("batch mean.model data.csv --by shop")[0] == 130


@pytest.mark.parametrize("name", ["trace.nc", "trace.json", "trace.zip"])
def test_a_private_file_stays_private_when_it_is_replaced(command, name):
    Path(name).touch(0o600)
    assert command(f"sample mean.model data.csv -o {name}")[0] == 0
    assert Path(name).stat().st_mode & 0o777 == 0o600
