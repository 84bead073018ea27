import shutil
import subprocess
from unittest.mock import Mock

import numpy as np
import pytest

from filbert import KernelError, Model
from filbert.cpu.device import cpu_device
from filbert.graph.compile import Precision, compile_graph
from filbert.kernel import cache, ir
from filbert.kernel.analysis import profile
from filbert.kernel.arguments import Layout, evaluate
from filbert.kernel.builder import Builder
from filbert.kernel.emit.spirv import emit_spirv
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Op, Type
from filbert.kernel.language import parallel, temporary
from filbert.kernel.passes.dead_code import remove_dead_code
from filbert.kernel.passes.loop_guard import guard_loops
from filbert.kernel.printer import format_program
from filbert.kernel.program import build_program
from filbert.kernel.schedules.dispatch import CHAINS, Limits
from filbert.kernel.schedules.grid import Grid
from filbert.kernel.schedules.group import Group
from filbert.kernel.schedules.lane import Lane
from filbert.kernel.values import Array
from filbert.kernel.verify import verify
from filbert.models.binding import bind
from filbert.sampler.chain import sample_on_device
from filbert.shaders.leapfrog import leapfrog_chain

LIMITS = Limits(max_width=256, subgroup_size=32, min_subgroup_size=8, shared_bytes=16384, compute_units=20)


@kernel
def scale(size: int, factor: float, x: Array[float]):
    unused = factor * factor  # noqa: F841
    spare = temporary(size)
    for i in parallel(size):
        spare[i] = factor * x[i]
    for i in parallel(size):
        x[i] = spare[i]


@kernel
def reverse(size: int, x: Array[float]):
    spare = temporary(size)
    for i in parallel(size):
        spare[i] = x[i]
    for i in parallel(size):
        x[i] = spare[size - 1 - i]


def barriers(program):
    return [item.buffers for item in ir.walk(program.body) if isinstance(item, ir.Barrier)]


def test_a_program_prints_without_its_dead_code():
    program = build_program(scale)
    assert format_program(ir.Program("scale", remove_dead_code(program.body))).splitlines() == [
        "kernel scale:",
        "  for %0 in parallel(0, size, 1):",
        "    %1: float64 = x[%0]",
        "    %2: float64 = mul(factor, %1)",
        "    temporary1[%0] = %2",
        "  for %3 in parallel(0, size, 1):",
        "    %4: float64 = temporary1[%3]",
        "    x[%3] = %4",
    ]


def shared_bytes(program):
    """The shared memory that a scheduled program needs."""
    shared = (array for array in ir.arrays(program.body) if array.space is ir.Space.WORKGROUP)
    return sum((evaluate(array.length, {}) or 0) * array.type.bytes for array in shared)


def test_work_grows_with_the_arguments():
    work = profile(build_program(scale)).cost.work({"size": 1000})
    assert (work.operations, work.bytes) == (5000, 32_000)


def test_barriers_stand_only_where_threads_exchange_elements():
    def scheduled(function, size):
        program = build_program(function)
        return Group.fit(program, {"size": size, CHAINS: 1}, LIMITS)[0].apply(program)[0].program

    assert barriers(scheduled(scale, 100)) == []
    assert barriers(scheduled(reverse, 100)) == [False]
    assert shared_bytes(scheduled(reverse, 100)) == 128 * 8
    # An array that outgrows shared memory goes to a buffer.
    assert barriers(scheduled(reverse, 5000)) == [True]
    assert shared_bytes(scheduled(reverse, 5000)) == 0


def test_the_verifier_refuses_a_value_outside_its_block():
    builder = Builder()
    view = builder.array("x", Type.I32, ir.Space.COMMON)
    with builder.when(builder.constant(True, Type.BOOL)):
        value = builder.load(view, builder.constant(0))
    builder.store(view, builder.constant(1), value)
    with pytest.raises(KernelError, match="outside the block"):
        verify(ir.Program("escape", builder.block))


def test_the_verifier_refuses_mixed_types():
    builder = Builder()
    builder.apply(Op.ADD, builder.constant(1.0, Type.F32), builder.constant(1.0, Type.F64))
    with pytest.raises(KernelError, match="add mixes types"):
        verify(ir.Program("mixed", builder.block))


MODEL = """
data y[row], X[row, feature], group[row]
nu ~ Weibull(2, 5)
a[group] ~ StudentT(3, 0, 1, lower=nu / 10)
b[feature] ~ Cauchy(0, 1, lower=-nu, upper=3)
y ~ StudentT(nu, a[group] + X @ b, 1)
"""


@pytest.mark.parametrize("function", [leapfrog_chain, sample_on_device])
@pytest.mark.parametrize("precision", list(Precision))
@pytest.mark.parametrize("schedule", [Group, Grid, Lane])
def test_scheduled_programs_verify_and_pass_spirv_val(require, tmp_path, function, precision, schedule):
    require(shutil.which("spirv-val"), "spirv-val is not installed")
    rows = 100_000
    graph = bind(
        Model(MODEL), {"y": np.ones(rows), "X": np.ones((rows, 5)), "group": np.arange(rows) % 9000}
    ).density_graph
    compiled = compile_graph(function, graph, precision, Mock(packs_loads=True), has_groups=False)
    state = {"width": 9008}
    arguments = compiled.arguments(graph, cpu_device()) | {CHAINS: 4, "chain": state, "request": state}
    arguments["job"] = {"dimension": 9004}
    dispatches = schedule.fit(compiled.program, arguments, LIMITS)[0].apply(compiled.program)
    assert len(dispatches) > 5 if schedule is Grid else len(dispatches) == 1
    programs, path = [guard_loops(item.program, item.width, 0) for item in dispatches], tmp_path / "kernel.spv"
    for program in programs:
        verify(program)
        assert shared_bytes(program) <= LIMITS.shared_bytes
        path.write_bytes(emit_spirv(program, Layout([program]), 64))
        result = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", path], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        if precision is Precision.F32:
            assert "Float64" not in subprocess.check_output(["spirv-dis", path], text=True)


def test_a_damaged_cache_entry_reads_as_missing():
    path = cache.entry_path("test", b"key")
    cache.write_entry(path, b"content")
    assert cache.read_entry(path) == b"content"
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.read_entry(path) is None


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    cache.write_entry(tmp_path / "file" / "entry", b"content")
    assert cache.read_entry(tmp_path / "file" / "entry") is None
