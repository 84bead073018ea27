"""Running small kernels on NumPy arrays."""

import numpy as np

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import parallel
from filbert.kernel.program import build_program
from filbert.kernel.values import Array


def run(device, function, real=Type.F64, chains=1, known=None, schedule=None, passes=1, **arguments):
    """Run a kernel, and give each array argument as the kernel left it."""
    arrays = {
        name: value.astype(real.dtype if value.dtype.kind == "f" else np.int32)
        for name, value in arguments.items()
        if isinstance(value, np.ndarray)
    }
    buffers = dict(zip(arrays, device.put(list(arrays.values())), strict=True))
    device.prepare(build_program(function, real, **(known or {})), chains, arguments | buffers, schedule).run(passes)
    results = device.download(list(buffers.values()))
    return {name: result.reshape(arrays[name].shape) for name, result in zip(arrays, results, strict=True)}


@kernel
def _each(function, x: Array[float], y: Array[float], result: Array[float]):
    for i in parallel(x.size):
        result[i] = function(x[i], y[i])


def apply(device, function, real, x, y=None):
    """A scalar kernel function of one or two arguments, at each element."""
    x = np.asarray(x, float)
    known = {"function": function if y is not None else lambda x, _: function(x)}
    return run(
        device, _each, real, known=known, x=x, y=np.asarray(x if y is None else y, float), result=np.zeros(x.size)
    )["result"]
