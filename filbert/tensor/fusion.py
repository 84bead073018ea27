"""Running an expression as one sweep, which stores it or begins to reduce it."""

from typing import Any

from filbert.kernel.device import Buffer, Device
from filbert.kernel.ir import Type
from filbert.shaders.reducers import Reducer
from filbert.tensor.array import Stored, Tensor
from filbert.tensor.formula import Expression
from filbert.tensor.planning import Lanes, plan_passes
from filbert.tensor.shapes import Shape, dense_strides, reduced_shape, stretched_strides


def _run(x: Tensor, reducer: Reducer | None, axes: tuple[int, ...], divisor: float) -> list[Buffer]:
    device, expression, inputs = x.device, Expression(x), []
    given: dict[str, Any] = {**expression.numbers, "divisor": divisor}
    for number, (leaf, source) in enumerate(expression.inputs):
        buffer = given[f"input{number}"] = source.buffer
        given[f"start{number}"] = source.start
        strides = stretched_strides(leaf.shape, source.strides, x.shape)
        inputs.append((buffer and buffer.type, source.is_aligned, strides))
    for item in plan_passes(Lanes.of(device.info), tuple(expression.steps), x.shape, tuple(inputs), reducer, axes):
        outputs = [device.allocate(x.type.stored, 1, item.size) for _ in range(item.outputs)]
        given |= {f"output{number}": buffer for number, buffer in enumerate(outputs)}
        device.enqueue(item.program, item.workgroups, given | item.arguments)
        for number, buffer in enumerate(outputs):
            given[f"input{number}"], given[f"start{number}"] = buffer, 0
    return outputs


def dense(device: Device, type: Type, shape: Shape, buffer: Buffer) -> Tensor:
    return Tensor(device, type, shape, Stored(buffer, 0, dense_strides(shape)))


def store(x: Tensor) -> Tensor:
    if not x.size or getattr(x.source, "operation", None) == "undefined":
        return Tensor.allocate(x.device, x.type, x.shape)
    return dense(x.device, x.type, x.shape, _run(x, None, (), 1)[0])


def reduce(x: Tensor, reducer: Reducer, axes: tuple[int, ...], keepdims: bool, divisor: float = 1) -> list[Tensor]:
    """The reducer's results, in the type of `x`."""
    shape = reduced_shape(x.shape, axes, keepdims)
    if 0 in shape:
        return [Tensor.allocate(x.device, x.type, shape)] * reducer.results
    return [dense(x.device, x.type, shape, buffer) for buffer in _run(x, reducer, axes, divisor)]
