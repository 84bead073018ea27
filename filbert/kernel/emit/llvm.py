"""The LLVM instructions for the body of one program under the CPU schedule."""

import struct
from dataclasses import dataclass

import numpy as np

from filbert.kernel import ir
from filbert.kernel.arguments import Layout
from filbert.kernel.emit.lanes import Spread, is_consecutive, is_multiple, spread_of
from filbert.kernel.ir import Op, Type
from filbert.kernel.passes.rewrite import as_while

TYPES = {type: f"i{8 * type.bytes}" for type in Type} | {Type.BOOL: "i1", Type.F32: "float", Type.F64: "double"}
SUFFIXES = TYPES | {Type.F32: "f32", Type.F64: "f64"}
# For floats, signed integers and unsigned integers.
BINARY = {
    Op.ADD: ("fadd", "add nsw", "add"),
    Op.SUB: ("fsub", "sub nsw", "sub"),
    Op.MUL: ("fmul", "mul nsw", "mul"),
    Op.DIV: ("fdiv", "sdiv", "udiv"),
    Op.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Op.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Op.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Op.NE: ("fcmp une", "icmp ne", "icmp ne"),
    Op.AND: ("", "and", "and"),
    Op.OR: ("", "or", "or"),
    Op.XOR: ("", "xor", "xor"),
    Op.SHL: ("", "shl", "shl"),
    Op.SHR: ("", "ashr", "lshr"),
}
INTRINSICS = {Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.FMA: "fmuladd", Op.BIT_COUNT: "ctpop"}
# Where masks are cheap, a loop with more statements than this is emitted once, masked, to save compile time.
LARGE_LOOP = 120
# A processor's own prefetching loses track of the many columns of a tile, and then reads at a third of the speed.
PREFETCH_BYTES = 16384
PREFETCH_FOR_READING = "i32 0", "i32 2", "i32 1"  # to read, into the second cache, as data


@dataclass(frozen=True)
class Target:
    vector_bits: int
    cheap_masks: bool
    is_x86: bool = True


@dataclass(frozen=True)
class Operand:
    """An LLVM value. It is a vector if its spread is `VARYING`, and otherwise the value of the first lane."""

    text: str
    type: Type
    spread: Spread = Spread.UNIFORM

    @property
    def is_vector(self) -> bool:
        return self.spread is Spread.VARYING


def _constant(constant: ir.Constant) -> str:
    if not constant.type.is_float:
        return str(int(constant.value))
    with np.errstate(over="ignore"):
        rounded = float(np.array(constant.value, constant.type.dtype))
    return f"0x{struct.pack('>d', rounded).hex()}"


class FunctionEmitter:
    """It adds the intrinsics that it uses to `declarations`. A function that `streams` reads long data in order."""

    def __init__(self, layout: Layout, target: Target, declarations: dict[str, str], width: int, streams: bool) -> None:
        self.layout, self.target, self.streams = layout, target, streams
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self.declarations = declarations
        self.count = 0
        self.lanes = width if width > 1 else 0  # none outside SIMD loops, unless the program names its lanes
        self.shared: dict[ir.Array, str] = {}
        self.mask: Operand | None = None  # all lanes
        self.arrays = {array: f"%array{number}" for number, array in enumerate(layout.arrays)}
        self.fields = {field: f"%field{offset}" for field, offset in layout.offsets.items()}
        self.values: dict[ir.Value, Operand] = {
            field: Operand(name, field.type) for field, name in self.fields.items() if isinstance(field, ir.Argument)
        }
        self.slots: dict[ir.Variable, Operand] = {}

    # Text

    def name(self) -> str:
        self.count += 1
        return f"%v{self.count}"

    def type_name(self, type: Type, vector: bool) -> str:
        return f"<{self.lanes} x {TYPES[type]}>" if vector else TYPES[type]

    def suffix(self, type: Type, vector: bool = True) -> str:
        return f"v{self.lanes}{SUFFIXES[type]}" if vector else SUFFIXES[type]

    def typed(self, operand: Operand) -> str:
        return f"{self.type_name(operand.type, operand.is_vector)} {operand.text}"

    def define(self, text: str, type: Type, spread: Spread = Spread.UNIFORM) -> Operand:
        operand = Operand(self.name(), type, spread)
        self.lines.append(f"{operand.text} = {text}")
        return operand

    def intrinsic(self, name: str, result: str, *arguments: str, flags: str = "") -> str:
        """The text of a call, whose arguments are each a type and a value."""
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.declarations[name] = f"declare {result} @llvm.{name}({types})"
        return f"call {flags}{result} @llvm.{name}({', '.join(arguments)})"

    def jump(self, target: str, then_start: str) -> None:
        self.lines += [f"br label {target}", f"{then_start[1:]}:"]

    def fork(self, condition: Operand, yes: str, no: str) -> None:
        self.lines += [f"br i1 {condition.text}, label {yes}, label {no}", f"{yes[1:]}:"]

    # Lanes

    def operand(self, value: ir.Value) -> Operand:
        return Operand(_constant(value), value.type) if isinstance(value, ir.Constant) else self.values[value]

    def widen(self, operand: Operand) -> Operand:
        if operand.is_vector:
            return operand
        type, varying = self.type_name(operand.type, True), Spread.VARYING
        first = self.define(f"insertelement {type} poison, {self.typed(operand)}, i32 0", operand.type, varying)
        zeros = f"<{self.lanes} x i32> zeroinitializer"
        splat = self.define(f"shufflevector {type} {first.text}, {type} poison, {zeros}", operand.type, varying)
        if operand.spread is Spread.UNIFORM:
            return splat
        steps = ", ".join(f"i32 {lane}" for lane in range(self.lanes))
        return self.define(f"add {type} {splat.text}, <{steps}>", operand.type, varying)

    def masked(self, condition: Operand) -> Operand:
        """The active lanes in which a condition holds."""
        condition = self.widen(condition)
        if self.mask is None:
            return condition
        return self.define(f"and {self.typed(self.mask)}, {condition.text}", Type.BOOL, Spread.VARYING)

    def any_lane(self, mask: Operand) -> Operand:
        return self.define(self.intrinsic(f"vector.reduce.or.v{self.lanes}i1", "i1", self.typed(mask)), Type.BOOL)

    def blend(self, new: Operand, old: Operand) -> Operand:
        if self.mask is None:
            return new
        return self.define(
            f"select {self.typed(self.mask)}, {self.typed(new)}, {self.typed(old)}", new.type, new.spread
        )

    # Variables

    def allocate(self, initial: Operand) -> Operand:
        """A slot, described as the operand that it holds, with a pointer for text."""
        slot = Operand(self.name(), initial.type, initial.spread)
        self.allocations.append(f"{slot.text} = alloca {self.type_name(slot.type, slot.is_vector)}")
        self.put(slot, initial)
        return slot

    def put(self, slot: Operand, operand: Operand) -> None:
        self.lines.append(f"store {self.typed(operand)}, ptr {slot.text}")

    def get(self, slot: Operand) -> Operand:
        return self.define(f"load {self.type_name(slot.type, slot.is_vector)}, ptr {slot.text}", slot.type, slot.spread)

    def update(self, slot: Operand, new: Operand, add: bool) -> None:
        old, new = self.get(slot), self.widen(new) if slot.is_vector else new
        if add:
            opcode = "fadd contract" if slot.type.is_float else "add"
            new = self.define(f"{opcode} {self.typed(old)}, {new.text}", slot.type, slot.spread)
        self.put(slot, self.blend(new, old))

    # Statements

    def block(self, block: ir.Block) -> None:
        for statement in block:
            match statement:
                case ir.Instruction():
                    self.values[statement] = self.instruction(statement)
                case ir.Load():
                    self.values[statement] = self.load(statement)
                case ir.Store():
                    self.store(statement)
                case ir.Declare():
                    initial = self.operand(statement.value)
                    self.slots[statement.variable] = self.allocate(self.widen(initial) if self.lanes else initial)
                case ir.Read():
                    self.values[statement] = self.get(self.slots[statement.variable])
                case ir.Write() | ir.Accumulate():
                    add = isinstance(statement, ir.Accumulate)
                    self.update(self.slots[statement.variable], self.operand(statement.value), add)
                case ir.If():
                    self.branch(statement)
                case ir.While():
                    self.while_loop(statement)
                case ir.Loop(kind=ir.LoopKind.SIMD):
                    self.simd_loop(statement)
                case ir.Loop():
                    self.serial_loop(statement)
                case ir.Exchange():
                    words = ", ".join(self.typed(self.operand(value)) for value in (statement.expected, statement.new))
                    pointer, _ = self.pointer(statement.view, statement.index)
                    self.values[statement] = self.define(f"call i32 @exchange({pointer}, {words})", Type.I32)
                case ir.Call():
                    chain, number = (self.typed(self.operand(value)) for value in ir.operands(statement))
                    context = f"ptr %arguments, {chain}, i32 %worker, {number}"
                    self.lines.append(f"call void @{statement.program.name}.chain({context})")

    def instruction(self, item: ir.Instruction) -> Operand:
        if item.op in (Op.CHAIN, Op.WORKGROUP):
            return Operand("%chain" if item.op is Op.CHAIN else "%block", Type.I32)
        if item.op is Op.LANE:
            return Operand("0", Type.I32, Spread.ALIGNED if self.lanes else Spread.UNIFORM)
        operands = [self.operand(value) for value in item.operands]
        spread = spread_of(item, [operand.spread for operand in operands], self.lanes)
        if spread is Spread.VARYING:
            operands = [self.widen(operand) for operand in operands]
        operands = [Operand(operand.text, operand.type, spread) for operand in operands]
        return self.define(self.expression(item, operands), item.type, spread)

    def expression(self, item: ir.Instruction, operands: list[Operand]) -> str:
        first, vector = operands[0], operands[0].is_vector
        typed, result = [self.typed(operand) for operand in operands], self.type_name(item.type, vector)
        if item.op in BINARY:
            opcode = BINARY[item.op][0 if first.type.is_float else 1 if first.type.is_signed else 2]
            if opcode in ("fadd", "fsub", "fmul") and not item.exact:
                opcode += " contract"
            elif opcode in ("sdiv", "udiv") and vector:  # an idle lane must not divide by zero
                operands[1] = self.blend(operands[1], self.widen(Operand("1", first.type)))
            return f"{opcode} {typed[0]}, {operands[1].text}"
        if item.op in INTRINSICS:
            return self.intrinsic(f"{INTRINSICS[item.op]}.{self.suffix(item.type, vector)}", result, *typed)
        match item.op:
            case Op.NEG:
                return f"fneg {typed[0]}"
            case Op.SELECT:
                return f"select {', '.join(typed)}"
            case Op.MUL_HIGH:
                wide = self.type_name(Type.I64, vector)
                left, right = (self.define(f"zext {text} to {wide}", Type.I64).text for text in typed)
                product = self.define(f"mul {wide} {left}, {right}", Type.I64)
                high = self.define(f"lshr {wide} {product.text}, {'splat (i64 32)' if vector else 32}", Type.I64)
                return f"trunc {wide} {high.text} to {result}"
            case Op.CAST if first.type.is_float and not item.type.is_float:
                opcode = "fptosi" if item.type.is_signed else "fptoui"
                return f"freeze {result} {self.define(f'{opcode} {typed[0]} to {result}', item.type).text}"
        opcode = "bitcast" if item.op is Op.BITCAST else _conversion(first.type, item.type)
        return f"{opcode} {typed[0]} to {result}"

    def pointer(self, view: ir.View, index: ir.Value, per_lane: bool = False) -> tuple[str, Spread]:
        """A typed pointer to an element or to the first lane's, or else a vector of pointers."""
        parts = [self.operand(view.offset), self.operand(index)]
        spreads = sorted(part.spread for part in parts)
        spread = spreads[1] if spreads[0] is Spread.UNIFORM else Spread.VARYING
        if spread is Spread.VARYING or (per_lane and spread is Spread.UNIFORM):
            total = f"add {self.typed(self.widen(parts[0]))}, {self.widen(parts[1]).text}"
            parts, spread = [self.define(total, Type.I32, Spread.VARYING)], Spread.VARYING
        text = self.arrays.get(view.array) or self.on_stack(view.array)
        for part in parts:
            text = self.define(f"getelementptr {TYPES[view.array.type]}, ptr {text}, {self.typed(part)}", Type.I64).text
        return f"{f'<{self.lanes} x ptr>' if spread is Spread.VARYING else 'ptr'} {text}", spread

    def on_stack(self, array: ir.Array) -> str:
        if array not in self.shared:
            self.shared[array], length = self.name(), self.operand(array.length).text
            self.allocations.append(f"{self.shared[array]} = alloca [{length} x {TYPES[array.type]}], align 64")
        return self.shared[array]

    def memory_call(self, name: str, type: Type, pointer: str, result: str, before: list[str], after: list[str]) -> str:
        mask = self.typed(self.mask or self.widen(Operand("1", Type.BOOL)))
        space = "p0" if pointer.startswith("ptr") else f"v{self.lanes}p0"
        arguments = *before, pointer, f"i32 {type.bytes}", mask, *after
        return self.intrinsic(f"masked.{name}.{self.suffix(type)}.{space}", result, *arguments)

    def load(self, load: ir.Load) -> Operand:
        pointer, spread = self.pointer(load.view, load.index)
        if spread is Spread.UNIFORM:
            return self.define(f"load {TYPES[load.type]}, {pointer}", load.type)
        type = self.type_name(load.type, True)
        if self.streams and is_consecutive(spread) and load.view.array.space is ir.Space.COMMON:
            ahead = self.define(f"getelementptr i8, {pointer}, i32 {PREFETCH_BYTES}", Type.I64)
            self.lines.append(self.intrinsic("prefetch.p0", "void", f"ptr {ahead.text}", *PREFETCH_FOR_READING))
        if is_consecutive(spread) and self.mask is None:
            return self.define(f"load {type}, {pointer}, align {load.type.bytes}", load.type, Spread.VARYING)
        name = "load" if is_consecutive(spread) else "gather"
        call = self.memory_call(name, load.type, pointer, type, [], [f"{type} zeroinitializer"])
        return self.define(call, load.type, Spread.VARYING)

    def store(self, store: ir.Store) -> None:
        pointer, spread = self.pointer(store.view, store.index, per_lane=bool(self.lanes))
        value = self.widen(self.operand(store.value)) if self.lanes else self.operand(store.value)
        if store.adds:
            old = self.define(f"load {TYPES[value.type]}, {pointer}", value.type)
            value = self.define(f"add {self.typed(old)}, {value.text}", value.type)
        if spread is not Spread.VARYING and self.mask is None:
            self.lines.append(f"store {self.typed(value)}, {pointer}, align {value.type.bytes}")
        else:
            name = "store" if is_consecutive(spread) else "scatter"
            self.lines.append(self.memory_call(name, value.type, pointer, "void", [self.typed(value)], []))

    def branch(self, statement: ir.If) -> None:
        condition, outer = self.operand(statement.condition), self.mask
        if not condition.is_vector:
            then, otherwise, end = self.name(), self.name(), self.name()
            self.fork(condition, then, otherwise)
            self.block(statement.then)
            self.jump(end, otherwise)
            self.block(statement.otherwise)
            self.jump(end, end)
            return
        opposite = self.define(f"xor {self.typed(condition)}, splat (i1 1)", Type.BOOL, Spread.VARYING)
        for block, holds in (statement.then, condition), (statement.otherwise, opposite):
            if block:
                # Skipping a side that no lane takes also keeps its uniform loads from running.
                start, end = self.name(), self.name()
                self.mask = self.masked(holds)
                self.fork(self.any_lane(self.mask), start, end)
                self.block(block)
                self.jump(end, end)
                self.mask = outer

    def while_loop(self, loop: ir.While) -> None:
        header, body, end = self.name(), self.name(), self.name()
        outer = self.mask
        running = self.allocate(self.masked(Operand("1", Type.BOOL))) if self.lanes else None
        self.jump(header, header)
        self.mask = running and self.get(running)
        self.block(loop.header)
        condition = self.operand(loop.condition)
        if running:
            self.mask = self.masked(condition)
            self.put(running, self.mask)
            condition = self.any_lane(self.mask)
        self.fork(condition, body, end)
        self.block(loop.body)
        self.jump(header, end)
        self.mask = outer

    def serial_loop(self, loop: ir.Loop) -> None:
        start, stop, step = (self.operand(value) for value in ir.operands(loop))
        if any(bound.spread is not Spread.UNIFORM for bound in (start, stop, step)):
            self.block(as_while(loop))
        else:
            self.count_up(loop, self.allocate(start), stop, step.text, Spread.UNIFORM)

    def count_up(
        self, loop: ir.Loop, counter: Operand, stop: Operand, step: str, spread: Spread, mask: bool = False
    ) -> None:
        header, body, end = self.name(), self.name(), self.name()
        self.jump(header, header)
        index = self.values[loop.index] = Operand(self.get(counter).text, Type.I32, spread)
        self.fork(self.define(f"icmp slt i32 {index.text}, {stop.text}", Type.BOOL), body, end)
        if mask:
            self.mask = self.lanes_below(index, stop)
        self.block(loop.body)
        self.put(counter, self.define(f"add nsw i32 {index.text}, {step}", Type.I32))
        self.jump(header, end)

    def lanes_below(self, index: Operand, stop: Operand) -> Operand:
        return self.define(
            f"icmp slt {self.typed(self.widen(index))}, {self.widen(stop).text}", Type.BOOL, Spread.VARYING
        )

    def simd_loop(self, loop: ir.Loop) -> None:
        statements = list(ir.walk(loop.body))
        is_narrow = any(isinstance(item, ir.Instruction) and item.type is Type.F32 for item in statements)
        self.lanes = self.target.vector_bits // (32 if is_narrow else 64)
        totals = {variable: self.slots[variable] for variable in ir.reductions(loop)}
        for variable in totals:
            self.slots[variable] = self.allocate(Operand("zeroinitializer", variable.type, Spread.VARYING))
        stop, counter = self.operand(loop.stop), self.allocate(self.operand(loop.start))
        spread = Spread.ALIGNED if ir.is_constant(loop.start, 0) else Spread.CONSECUTIVE
        if spread is Spread.ALIGNED and is_multiple(loop.stop, self.lanes):
            self.count_up(loop, counter, stop, str(self.lanes), spread)
        elif self.target.cheap_masks and len(statements) > LARGE_LOOP:
            self.count_up(loop, counter, stop, str(self.lanes), spread, mask=True)
        else:
            whole = self.define(f"sub nsw i32 {stop.text}, {self.lanes - 1}", Type.I32)
            self.count_up(loop, counter, whole, str(self.lanes), spread)
            self.tail(loop, Operand(self.get(counter).text, Type.I32, spread), stop)
        self.mask = None
        for variable, total in totals.items():
            self.update(total, self.sum_lanes(self.get(self.slots[variable])), add=True)
        self.slots |= totals
        self.lanes = 0

    def tail(self, loop: ir.Loop, index: Operand, stop: Operand) -> None:
        body, end = self.name(), self.name()
        self.fork(self.define(f"icmp slt i32 {index.text}, {stop.text}", Type.BOOL), body, end)
        self.values[loop.index], self.mask = index, self.lanes_below(index, stop)
        self.block(loop.body)
        self.jump(end, end)

    def sum_lanes(self, vector: Operand) -> Operand:
        scalar, suffix = TYPES[vector.type], self.suffix(vector.type)
        if vector.type.is_float:
            call = self.intrinsic(
                f"vector.reduce.fadd.{suffix}", scalar, f"{scalar} -0.0", self.typed(vector), flags="reassoc "
            )
        else:
            call = self.intrinsic(f"vector.reduce.add.{suffix}", scalar, self.typed(vector))
        return self.define(call, vector.type)


def _conversion(source: Type, target: Type) -> str:
    if target.is_float:
        if source.is_float:
            return "fpext" if target is Type.F64 else "fptrunc"
        return "sitofp" if source.is_signed else "uitofp"
    if source.bytes == target.bytes:
        return "bitcast"
    return "trunc" if source.bytes > target.bytes else "sext" if source.is_signed else "zext"
