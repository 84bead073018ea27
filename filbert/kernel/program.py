"""Turning a kernel function into a verified program, with arguments taken from its annotations."""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.builder import Builder, current
from filbert.kernel.ir import Type
from filbert.kernel.state import State, StateArgument
from filbert.kernel.values import Array, Row, Scalar
from filbert.kernel.verify import verify


def build_program(function: Callable[..., None], real: Type = Type.F64, /, **known: Any) -> ir.Program:
    """Compile a kernel function to IR, with `float` standing for `real`.

    `known` gives parameters their values now. A `Type` there sets what `Any`, and `float` or `int` if it is of
    that kind, mean in that parameter.
    The other parameters become arguments.
    """
    hints = typing.get_type_hints(function)
    states: list[StateArgument] = []
    with Builder(real).active() as builder:
        parameters = {}
        for name in inspect.signature(function).parameters:
            given = known.get(name, real)
            parameters[name] = _argument(name, hints.get(name), given, states) if isinstance(given, Type) else given
        function(**parameters)
        for state in states:
            state.save()
    program = ir.Program(function.__name__, builder.block)
    verify(program)
    return program


def _argument(name: str, annotation: Any, real: Type, states: list[StateArgument]) -> Any:
    builder = current()
    scalars = {int: Type.I32, float: builder.real, Any: real, float if real.is_float else int: real}
    origin = typing.get_origin(annotation)
    if annotation in scalars:
        return Scalar(builder.argument(name, scalars[annotation]))
    if origin in (Array, Row):
        space = ir.Space.CHAIN if origin is Row else ir.Space.COMMON
        return Array(builder.array(name, scalars[typing.get_args(annotation)[0]], space))
    if isinstance(annotation, type) and issubclass(annotation, State):
        states.append(StateArgument(annotation, name, real))
        return states[-1].state
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        fields = typing.get_type_hints(annotation).items()
        return annotation(**{field: _argument(f"{name}.{field}", kind, real, states) for field, kind in fields})
    raise KernelError(f"The parameter `{name}` needs a value now, or the annotation of something a kernel takes.")
