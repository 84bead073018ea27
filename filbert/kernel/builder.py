"""Building IR: a cursor that appends statements, folds constants and reuses equal instructions."""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.ir import Constant, Op, Type, Value

INTEGER_FOLDS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: lambda left, right: int(left / right),
    Op.AND: operator.and_,
    Op.SHR: operator.rshift,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}

_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    """The builder of the kernel that is being compiled."""
    try:
        return _current.get()
    except LookupError:
        raise KernelError("A kernel function runs only inside a kernel that is being compiled.") from None


class Builder:
    """Appends to one block at a time. `real` is the type that `float` stands for."""

    def __init__(self, real: Type = Type.F64) -> None:
        self.real = real
        self.block: ir.Block = []
        self.exact = False
        self.source = ""
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._constants: dict[Hashable, Constant] = {}
        self._arguments: dict[str, ir.Argument] = {}
        self._arrays: dict[str, ir.Array] = {}

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[ir.Block]:
        """Append to `block`, which is nested in the current one."""
        outer = self.block, self._known
        self.block, self._known = block, self._known.new_child()
        try:
            yield block
        finally:
            self.block, self._known = outer

    def emit[S: ir.Statement](self, statement: S) -> S:
        self.block.append(statement)
        return statement

    def constant(self, number: ir.Number, type: Type = Type.I32) -> Constant:
        value: ir.Number = float(number) if type.is_float else bool(number) if type is Type.BOOL else int(number)
        # The text tells 0.0 from -0.0, and makes NaN equal to itself.
        return self._constants.setdefault((type, repr(value)), Constant(type, value))

    def argument(self, name: str, type: Type) -> ir.Argument:
        return self._arguments.setdefault(name, ir.Argument(type, name))

    def array(self, name: str, type: Type, space: ir.Space) -> ir.View:
        """The whole of an array argument."""
        length = self.argument(f"{name}.length", Type.I32)
        return self.whole(self._arrays.setdefault(name, ir.Array(name, type, space, length)))

    def temporary(self, type: Type, length: Value, name: str | None = None) -> ir.View:
        name = name or f"temporary{len(self._arrays)}"
        self._arrays[name] = ir.Array(name, type, ir.Space.TEMPORARY, length)
        return self.whole(self._arrays[name])

    def whole(self, array: ir.Array) -> ir.View:
        return ir.View(array, self.constant(0), array.length, alignment=())

    def apply(self, op: Op, *operands: Value, type: Type | None = None) -> Value:
        """A pure operation. Its type is that of its last operand, unless it compares or `type` is given."""
        type = type or (Type.BOOL if op in ir.COMPARISONS else operands[-1].type)
        key = (op, type, operands, self.exact)
        known = self._known.get(key) or self._simplified(op, operands, type)
        if known is None:
            known = self._known[key] = self.emit(ir.Instruction(type, op, operands, self.exact))
        return known

    def _simplified(self, op: Op, operands: tuple[Value, ...], type: Type) -> Value | None:
        if op is Op.SELECT and isinstance(operands[0], Constant):
            return operands[1] if operands[0].value else operands[2]
        if len(operands) != 2 or operands[0].type is not Type.I32:
            return None
        left, right = operands
        if isinstance(left, Constant) and isinstance(right, Constant) and op in INTEGER_FOLDS:
            return self.constant(INTEGER_FOLDS[op](left.value, right.value), type)
        if op in (Op.ADD, Op.MUL):
            for one, other in (left, right), (right, left):
                if ir.is_constant(one, int(op is Op.MUL)):
                    return other
                if ir.is_constant(one, 0):
                    return one
        return None

    def cast(self, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        if isinstance(value, Constant) and (type.is_float or value.type is Type.BOOL):
            return self.constant(value.value, type)
        if value.type is Type.BOOL:
            return self.apply(Op.SELECT, value, self.constant(1, type), self.constant(0, type))
        if type is Type.BOOL:
            return self.apply(Op.NE, value, self.constant(0, value.type))
        return self.apply(Op.CAST, value, type=type)

    def load(self, view: ir.View, index: Value) -> Value:
        return self.emit(ir.Load(view.array.type, view, index, self.source))

    def store(self, view: ir.View, index: Value, value: Value) -> None:
        self.emit(ir.Store(view, index, self.cast(value, view.array.type), self.source))

    def declare(self, value: Value) -> ir.Variable:
        return self.emit(ir.Declare(ir.Variable(value.type), value)).variable

    def read(self, variable: ir.Variable) -> Value:
        return self.emit(ir.Read(variable.type, variable))

    def write(self, variable: ir.Variable, value: Value) -> None:
        self.emit(ir.Write(variable, self.cast(value, variable.type)))

    def accumulate(self, variable: ir.Variable, value: Value) -> None:
        self.emit(ir.Accumulate(variable, self.cast(value, variable.type)))

    @contextmanager
    def loop(self, start: Value, stop: Value, kind: ir.LoopKind, step: Value | None = None) -> Iterator[Value]:
        loop = ir.Loop(Value(Type.I32), start, stop, step or self.constant(1), kind, [])
        with self.inside(loop.body):
            yield loop.index
        self.emit(loop)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.inside([]) as block:
            yield
        self.emit(ir.If(condition, block))
