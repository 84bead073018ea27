"""Cutting a program at its calls into pieces that run as separate dispatches, with their state kept in memory.

A call may stand at the top of the program, or at the top of a loop there. Such a loop becomes a run of pieces
that the host repeats, and that do nothing for a chain whose loop has ended.
"""

from dataclasses import dataclass

from filbert.kernel import ir
from filbert.kernel.builder import Builder
from filbert.kernel.ir import Type
from filbert.kernel.passes.rewrite import as_while, free_values, recompute, substitute

ZERO, ONE = ir.Constant(Type.I32, 0), ir.Constant(Type.I32, 1)
# Whether a chain has work in the pieces that follow. A called program must test it too.
ACTIVE = ir.View(ir.Array("active", Type.I32, ir.Space.TEMPORARY, ONE), ZERO, ONE)


@dataclass(frozen=True, eq=False)
class _Part:
    """Code with no call in it. A `guarded` part runs only for active chains."""

    code: ir.Block
    guarded: bool = False


@dataclass(frozen=True)
class Piece:
    """Code of the program itself, or else one of its calls."""

    code: ir.Block | ir.Call
    repeated: bool


def cut_at_calls(block: ir.Block) -> list[Piece]:
    active = ir.Variable(Type.BOOL)
    wake = ir.Write(active, ir.Constant(Type.BOOL, True))
    pieces: list[tuple[list[_Part] | ir.Call, bool]] = []
    pending: list[_Part] = [_Part([wake])]
    for statement in (part for item in block for part in _without_counter(item)):
        if isinstance(statement, ir.Call):
            pieces += [(pending, False), (statement, False)]
            pending = [_Part([])]
        elif isinstance(statement, ir.While) and _calls(statement.body):
            parts = [_Part(code, guarded=True) for code in _between_calls(statement.body)]
            begin = [_Part([*statement.header, ir.Write(active, statement.condition)], guarded=True), parts[0]]
            pieces.append((pending + begin, False))
            for call, part in zip(_calls(statement.body), parts[1:], strict=True):
                pieces += [(call, True), ([part, *begin] if part is parts[-1] else [part], True)]
            pending = [_Part([wake])]
        else:
            pending[-1].code.append(statement)
    pieces.append((pending, False))
    state = _State([part for parts, _ in pieces if isinstance(parts, list) for part in parts], active)
    return [Piece(parts if isinstance(parts, ir.Call) else state.join(parts), repeated) for parts, repeated in pieces]


def _calls(block: ir.Block) -> list[ir.Call]:
    return [statement for statement in block if isinstance(statement, ir.Call)]


def _without_counter(statement: ir.Statement) -> ir.Block:
    return as_while(statement) if isinstance(statement, ir.Loop) and _calls(statement.body) else [statement]


def _between_calls(block: ir.Block) -> list[ir.Block]:
    codes: list[ir.Block] = [[]]
    for statement in block:
        if isinstance(statement, ir.Call):
            codes.append([])
        else:
            codes[-1].append(statement)
    return codes


def _variables(block: ir.Block, *kinds: type) -> dict[ir.Variable, None]:
    statements = (item for item in ir.walk(block) if isinstance(item, ir.Declare | ir.Read | ir.Write | ir.Accumulate))
    return dict.fromkeys(item.variable for item in statements if isinstance(item, kinds))


class _State:
    """What passes from one part to another. A value passes through a variable, and a variable through memory."""

    def __init__(self, parts: list[_Part], active: ir.Variable) -> None:
        self.active = active
        passed = (value for part in parts for value in free_values(part.code) if not ir.from_arguments(value))
        self.carriers = {value: ir.Variable(value.type) for value in passed}
        self.codes = {part: self._closed(part.code) for part in parts}
        outer: dict[ir.Variable, None] = {}
        for code in self.codes.values():
            own = _variables(code, ir.Declare)
            outer |= {item: None for item in _variables(code, ir.Read, ir.Write, ir.Accumulate) if item not in own}
        self.homes = {active: (ACTIVE, ZERO)}
        for type in dict.fromkeys(item.type.stored for item in outer):
            variables = [item for item in outer if item.type.stored is type and item is not active]
            view = Builder().temporary(type, ir.Constant(Type.I32, len(variables)), f"carried_{type}")
            self.homes |= {item: (view, ir.Constant(Type.I32, at)) for at, item in enumerate(variables)}

    def _closed(self, code: ir.Block) -> ir.Block:
        builder = Builder()
        changes: dict[object, ir.Value] = {
            value: builder.read(self.carriers[value]) if value in self.carriers else recompute(builder, value)
            for value in free_values(code)
        }
        builder.block += substitute(code, changes)
        for statement in code:
            if isinstance(statement, ir.Value) and statement in self.carriers:
                builder.write(self.carriers[statement], changes[statement])
        return builder.block

    def join(self, parts: list[_Part]) -> ir.Block:
        builder = Builder()
        for part in parts:
            code = [
                ir.Write(item.variable, item.value)
                if isinstance(item, ir.Declare) and item.variable in self.homes
                else item
                for item in self.codes[part]
            ]
            builder.block += [ir.If(builder.read(self.active), code)] if part.guarded else code
        body, builder = builder.block, Builder()
        for variable in (item for item in _variables(body, object) if item in self.homes):
            builder.emit(ir.Declare(variable, builder.cast(builder.load(*self.homes[variable]), variable.type)))
        builder.block += body
        for variable in (item for item in _variables(body, ir.Write, ir.Accumulate) if item in self.homes):
            builder.store(*self.homes[variable], builder.read(variable))
        return builder.block
