"""The rules that every program obeys, before and after scheduling."""

from dataclasses import dataclass, replace

from filbert.core.errors import KernelError
from filbert.kernel import ir
from filbert.kernel.ir import Op, Type

FLOAT_OPS = frozenset({Op.NEG, Op.ABS, Op.FMA, Op.SQRT, Op.FLOOR})
BIT_OPS = frozenset({Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR, Op.MUL_HIGH, Op.BIT_COUNT})
ARITHMETIC_OPS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.SHL, Op.SHR}) | ir.COMPARISONS


@dataclass(frozen=True)
class _Scope:
    visible: set[ir.Value | ir.Variable]
    outer: frozenset[ir.Value | ir.Variable] = frozenset()  # declared outside the innermost parallel loop
    sums: frozenset[ir.Variable] = frozenset()  # added to by an enclosing parallel loop

    def child(self) -> "_Scope":
        return replace(self, visible=set(self.visible))


def verify(program: ir.Program) -> None:
    """Raise `KernelError` at the first statement that breaks a rule."""
    try:
        _block(program.body, _Scope(set()))
        for array in ir.arrays(program.body):
            _require(ir.from_arguments(array.length), f"the length of {array.name} must depend on arguments alone")
    except KernelError as error:
        raise KernelError(f"The kernel `{program.name}` is invalid: {error}.") from None


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise KernelError(message)


def _block(block: ir.Block, scope: _Scope) -> None:
    for statement in block:
        if isinstance(statement, ir.While):
            inner = scope.child()
            _block(statement.header, inner)
            _statement(statement, inner)
        else:
            _statement(statement, scope)


def _statement(statement: ir.Statement, scope: _Scope) -> None:
    for value in ir.operands(statement):
        known = isinstance(value, ir.Constant | ir.Argument) or value in scope.visible
        _require(known, "a value is used outside the block that defines it")
    match statement:
        case ir.Instruction():
            _instruction(statement)
        case ir.Load() | ir.Store():
            element = statement.value if isinstance(statement, ir.Store) else statement
            _require(statement.index.type is Type.I32, f"{statement.source}: an index must be a 32-bit integer")
            _require(element.type is statement.view.array.type, f"{statement.source}: wrong type for the array")
        case ir.Declare() | ir.Read() | ir.Write() | ir.Accumulate():
            _variable(statement, scope)
        case ir.If() | ir.While():
            _require(statement.condition.type is Type.BOOL, "a condition must be a bool")
            for block in ir.blocks(statement) if isinstance(statement, ir.If) else [statement.body]:
                _block(block, scope.child())
        case ir.Loop():
            _loop(statement, scope)
        case ir.Barrier():
            _require(not scope.outer, "a barrier stands inside a parallel loop")
    if isinstance(statement, ir.Value):
        scope.visible.add(statement)


def _variable(statement: ir.Declare | ir.Read | ir.Write | ir.Accumulate, scope: _Scope) -> None:
    variable = statement.variable
    if isinstance(statement, ir.Declare):
        scope.visible.add(variable)
    _require(variable in scope.visible, "a variable is used outside the block that declares it")
    if isinstance(statement, ir.Read):
        _require(variable not in scope.sums, "a parallel loop reads a sum that it is still adding to")
        return
    _require(statement.value.type is variable.type, "a variable is given a value of another type")
    if isinstance(statement, ir.Write):
        _require(variable not in scope.outer, "a parallel loop assigns to a variable from outside it")


def _loop(loop: ir.Loop, scope: _Scope) -> None:
    _require(all(value.type is Type.I32 for value in ir.operands(loop)), "loop bounds must be 32-bit integers")
    inner = scope.child()
    inner.visible.add(loop.index)
    if ir.is_parallel(loop):
        _require(ir.is_constant(loop.step, 1), "a parallel loop must count in ones")
        inner = replace(inner, outer=frozenset(inner.visible), sums=scope.sums.union(ir.reductions(loop)))
    _block(loop.body, inner)


def _instruction(instruction: ir.Instruction) -> None:
    op, types = instruction.op, [value.type for value in instruction.operands]
    if op is Op.SELECT:
        _require(types.pop(0) is Type.BOOL, "select needs a bool")
    _require(len(set(types)) <= 1, f"{op} mixes types")
    if op is Op.BITCAST:
        _require(types[0].bytes == instruction.type.bytes, "bitcast changes the size")
    if op in FLOAT_OPS or op in BIT_OPS:
        _require(types[0].is_float == (op in FLOAT_OPS), f"{op} does not take {types[0]}")
    if op in ARITHMETIC_OPS:
        _require(types[0] is not Type.BOOL, f"{op} does not take bool")
