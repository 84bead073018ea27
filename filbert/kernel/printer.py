"""A program as text, for people."""

from collections import defaultdict
from collections.abc import Iterator

from filbert.kernel import ir


def format_program(program: ir.Program) -> str:
    printer = _Printer()
    return "\n".join([f"kernel {program.name}:", *printer.block(program.body)])


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[object, int] = defaultdict(lambda: len(self.numbers))

    def name(self, item: ir.Value | ir.Variable) -> str:
        match item:
            case ir.Constant():
                return repr(item.value)
            case ir.Argument():
                return item.name
        return f"{'$' if isinstance(item, ir.Variable) else '%'}{self.numbers[item]}"

    def element(self, access: ir.Load | ir.Store | ir.Exchange) -> str:
        offset = "" if ir.is_constant(access.view.offset, 0) else f"{self.name(access.view.offset)} + "
        return f"{access.view.array.name}[{offset}{self.name(access.index)}]"

    def block(self, block: ir.Block) -> Iterator[str]:
        for statement in block:
            yield from (f"  {line}" for line in self.statement(statement))

    def statement(self, item: ir.Statement) -> Iterator[str]:
        name = self.name
        match item:
            case ir.Instruction():
                yield f"{name(item)}: {item.type} = {item.op}({', '.join(map(name, item.operands))})"
            case ir.Load():
                yield f"{name(item)}: {item.type} = {self.element(item)}"
            case ir.Read():
                yield f"{name(item)}: {item.type} = {name(item.variable)}"
            case ir.Store():
                yield f"{self.element(item)} {'+=' if item.adds else '='} {name(item.value)}"
            case ir.Declare():
                yield f"var {name(item.variable)}: {item.variable.type} = {name(item.value)}"
            case ir.Write() | ir.Accumulate():
                yield f"{name(item.variable)} {'=' if isinstance(item, ir.Write) else '+='} {name(item.value)}"
            case ir.If():
                yield from (f"if {name(item.condition)}:", *self.block(item.then))
                if item.otherwise:
                    yield from ("else:", *self.block(item.otherwise))
            case ir.While():
                yield from ("repeat:", *self.block(item.header))
                yield from (f"while {name(item.condition)}:", *self.block(item.body))
            case ir.Loop():
                yield f"for {name(item.index)} in {item.kind}({', '.join(map(name, ir.operands(item)))}):"
                yield from self.block(item.body)
            case ir.Exchange():
                yield f"{name(item)} = exchange({self.element(item)}, {name(item.expected)}, {name(item.new)})"
            case ir.Call():
                yield f"{item.program.name}(chain {name(item.chain)}, block {name(item.block)})"
            case ir.Serve():
                yield f"serve chain {name(item.chain)}"
            case ir.Barrier():
                yield "barrier(buffers)" if item.buffers else "barrier"
