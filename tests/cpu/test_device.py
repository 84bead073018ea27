import platform
from dataclasses import replace

import numpy as np
import pytest

from filbert import KernelError
from filbert.cpu.device import CpuDevice
from filbert.cpu.jit import host_processor
from filbert.kernel.emit.llvm import Target
from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel
from filbert.kernel.program import build_program
from filbert.kernel.values import Array, Row
from filbert.shaders.elementary import exp
from tests.support.kernels import run


@kernel
def gather(index: Array[int], x: Array[float], y: Row[float]):
    for i in parallel(index.size):
        y[i] = exp(x.part(1, 3)[index[i]])


def arguments(index, chains=1):
    return {"chains": chains, "index": np.array(index), "x": np.arange(6.0), "y": np.zeros((chains, len(index)))}


@pytest.mark.parametrize("bad", [3, -1, 2**30])
def test_checked_mode_names_the_line_of_an_access_out_of_range(bad):
    line = gather.__wrapped__.__code__.co_firstlineno + 3
    with pytest.raises(KernelError, match=f"test_device.py, line {line}, in `x`: index {bad} is out of range for 3"):
        run(CpuDevice(checked=True), gather, **arguments([0, 2, bad, 1]))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("checked", [False, True])
def test_every_chain_runs_on_any_number_of_threads(threads, checked):
    y = run(CpuDevice(threads, checked), gather, **arguments([2, 0, 1], chains=101))["y"]
    np.testing.assert_allclose(y, np.exp([[3, 1, 2]] * 101), rtol=1e-15)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="It names an x86 processor.")
def test_a_processor_with_no_masks_or_fused_multiply_gives_the_same():
    old = replace(host_processor(), name="nehalem", features="", target=Target(256, cheap_masks=False))
    y = run(CpuDevice(processor=old), gather, **arguments([2, 0, 1] * 5))["y"]
    np.testing.assert_allclose(y, np.exp([[3, 1, 2] * 5]), rtol=1e-15)


def test_machine_code_is_cached_on_disk_and_rebuilt_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("FILBERT_CACHE_DIR", str(tmp_path))

    def compilations():
        device = CpuDevice()
        assert run(device, gather, **arguments([0]))["y"][0, 0] == pytest.approx(np.e)
        return device.counters.compilations

    assert [compilations(), compilations()] == [1, 0]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert [compilations(), compilations()] == [1, 0]


def test_wrong_arguments_are_refused():
    device, program = CpuDevice(), build_program(gather)
    index, x, y = device.put([np.zeros(1, np.int32), np.zeros(6), np.zeros((2, 1))])
    for given, message in [
        ({"index": index, "y": y}, "`x` was not given"),
        ({"index": x, "x": x, "y": y}, "`index` must be a buffer of int32"),
        ({"index": index, "x": x, "y": y}, "`y` has 2 rows, for 3 chains"),
    ]:
        with pytest.raises(KernelError, match=message):
            device.prepare(program, 3, given)
