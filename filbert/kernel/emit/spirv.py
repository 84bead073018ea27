"""SPIR-V for a scheduled program, in which all loops are serial.

The push constants are the argument block, or if it is large, its address. Workgroups are numbered across two
dimensions, because one holds only 65,535 of them.
"""

from filbert.kernel import ir
from filbert.kernel.arguments import PUSH_BYTES, Address, Layout, Step, Stride, evaluate, field_type
from filbert.kernel.emit.spirv_module import Decoration, Module, Storage
from filbert.kernel.ir import Op, Space, Type
from filbert.kernel.passes.rewrite import as_while

# For floats, signed integers, unsigned integers and bools.
OPCODES = {
    Op.ADD: ("FAdd", "IAdd", "IAdd", ""),
    Op.SUB: ("FSub", "ISub", "ISub", ""),
    Op.MUL: ("FMul", "IMul", "IMul", ""),
    Op.DIV: ("FDiv", "SDiv", "UDiv", ""),
    Op.NEG: ("FNegate", "", "", ""),
    Op.LT: ("FOrdLessThan", "SLessThan", "ULessThan", ""),
    Op.LE: ("FOrdLessThanEqual", "SLessThanEqual", "ULessThanEqual", ""),
    Op.EQ: ("FOrdEqual", "IEqual", "IEqual", ""),
    Op.NE: ("FUnordNotEqual", "INotEqual", "INotEqual", ""),
    Op.AND: ("", "BitwiseAnd", "BitwiseAnd", "LogicalAnd"),
    Op.OR: ("", "BitwiseOr", "BitwiseOr", "LogicalOr"),
    Op.XOR: ("", "BitwiseXor", "BitwiseXor", "LogicalNotEqual"),
    Op.SHL: ("", "ShiftLeftLogical", "ShiftLeftLogical", ""),
    Op.SHR: ("", "ShiftRightArithmetic", "ShiftRightLogical", ""),
    Op.BIT_COUNT: ("", "BitCount", "BitCount", ""),
    Op.SELECT: ("Select",) * 4,
    Op.BITCAST: ("Bitcast",) * 4,
}
GLSL = {Op.ABS: 4, Op.FLOOR: 8, Op.SQRT: 31, Op.FMA: 50}
BUILT_INS = {Op.LANE: 29, Op.SUBGROUP_COUNT: 38, Op.SUBGROUP: 40}
GROUP_OPERATIONS = {Op.SUBGROUP_SUM: 0, Op.SUBGROUP_SUM_BEFORE: 2}
WORKGROUP_COUNT, WORKGROUP_ID = 24, 26
WORKGROUP_SCOPE, SUBGROUP_SCOPE = 2, 3
ALIGNED, NON_PRIVATE = 0x2, 0x20
# Acquire and release, make available and visible, and workgroup memory; buffers are "uniform memory".
BARRIER_SEMANTICS, BUFFER_SEMANTICS = 0x8 | 0x2000 | 0x4000 | 0x100, 0x40


def emit_spirv(program: ir.Program, layout: Layout, width: int) -> bytes:
    emitter = _Emitter(layout, program.body)
    emitter.block(program.body)
    return emitter.module.assemble(width)


class _Emitter:
    def __init__(self, layout: Layout, body: ir.Block) -> None:
        self.module = module = Module()
        self.written = ir.written_arrays(body)
        self.packed = {
            item.view.array for item in ir.walk(body) if isinstance(item, ir.Load | ir.Store) and item.view.packed
        }
        self.integer, self.long = module.type(Type.I32), module.type(Type.I64)
        self.ids: dict[object, int] = {}
        self.workgroup = self.workgroup_number()
        self.layout = layout
        self.ids.update(zip(layout.offsets, self.arguments(), strict=True))
        self.serve(self.workgroup)

    def arguments(self) -> list[int]:
        module, members = self.module, {offset: field_type(field) for field, offset in self.layout.offsets.items()}
        if self.layout.size <= PUSH_BYTES:
            return module.push_constants(members)
        (block,), values = module.push_constants({0: Type.I64}), []
        for offset, type in members.items():
            address = module.value("IAdd", self.long, block, module.constant(offset, Type.I64))
            pointer = self.to_pointer(address, module.type(type))
            values.append(module.value("Load", module.type(type), pointer, ALIGNED, type.bytes))
        return values

    def serve(self, chain: int) -> None:
        """Point each array at a chain's row."""
        self.chain = chain
        for array in self.layout.arrays:
            start = self.ids[Address(array)]
            if array.space is not Space.COMMON:
                row = self.module.value("IMul", self.long, self.to_long(chain), self.to_long(self.ids[Stride(array)]))
                start = self.element_address(start, row, array.type)
            self.ids[array] = start

    def built_in(self, number: int, type_id: int) -> int:
        if ("built-in", number) not in self.ids:
            self.ids["built-in", number] = self.module.variable(Storage.INPUT, type_id)
            self.module.decorate(self.ids["built-in", number], Decoration.BUILT_IN, number)
        return self.module.value("Load", type_id, self.ids["built-in", number])

    def workgroup_number(self) -> int:
        module, triple = self.module, self.module.declare_type("TypeVector", self.integer, 3)
        place, counts = self.built_in(WORKGROUP_ID, triple), self.built_in(WORKGROUP_COUNT, triple)
        x, y, across = (
            module.value("CompositeExtract", self.integer, *pair) for pair in ((place, 0), (place, 1), (counts, 0))
        )
        return module.value("IAdd", self.integer, module.value("IMul", self.integer, y, across), x)

    def id(self, value: ir.Value) -> int:
        return self.module.constant(value.value, value.type) if isinstance(value, ir.Constant) else self.ids[value]

    def to_long(self, integer: int) -> int:
        return self.module.value("UConvert", self.long, integer)

    def to_pointer(self, address: int, type_id: int) -> int:
        return self.module.value(
            "ConvertUToPtr", self.module.pointer(Storage.PHYSICAL_STORAGE_BUFFER, type_id), address
        )

    def element_address(self, start: int, index: int, type: Type) -> int:
        offset = self.module.value("IMul", self.long, index, self.module.constant(type.bytes, Type.I64))
        return self.module.value("IAdd", self.long, start, offset)

    def elements(self, type: Type, count: int) -> int:
        single = self.module.type(type)
        return single if count == 1 else self.module.declare_type("TypeVector", single, count)

    def reach(self, view: ir.View, index: ir.Value, count: int = 1) -> tuple[int, tuple[int, ...]]:
        """A pointer to one element or to a pack, and the memory operands to use it with."""
        module, array = self.module, view.array
        target = self.elements(array.type, count)
        if array.space is not Space.WORKGROUP:
            flags = ALIGNED | (NON_PRIVATE if array in self.written else 0)
            return self.to_pointer(self.address(view, index), target), (flags, count * array.type.bytes)
        # A shared array that is used in packs is an array of vectors.
        pack = ir.PACK_BYTES // array.type.bytes if array in self.packed else 1
        if array not in self.ids:
            length = module.constant(-(-(evaluate(array.length, {}) or 1) // pack))
            self.ids[array] = module.variable(
                Storage.WORKGROUP, module.declare_type("TypeArray", self.elements(array.type, pack), length)
            )
        path = [module.value("IAdd", self.integer, self.id(view.offset), self.id(index))]
        if pack > 1:
            parts = ("ShiftRightLogical", pack.bit_length() - 1), ("BitwiseAnd", pack - 1)
            path = [
                module.value(name, self.integer, *path, module.constant(by)) for name, by in parts[: 1 + (count == 1)]
            ]
        pointer = module.pointer(Storage.WORKGROUP, target)
        return module.value("AccessChain", pointer, self.ids[array], *path), (NON_PRIVATE,)

    def address(self, view: ir.View, index: ir.Value) -> int:
        # Adding the two parts in 64 bits lets a driver fold a constant index into the access.
        address = self.ids[view.array]
        for part in view.offset, index:
            distance = self.to_long(self.id(part))
            if Step(view.array) in self.ids:
                distance = self.module.value("IMul", self.long, distance, self.to_long(self.ids[Step(view.array)]))
            address = self.element_address(address, distance, view.array.type)
        return address

    def block(self, block: ir.Block) -> None:
        module = self.module
        packs: dict[tuple[ir.View, int], int] = {}
        waiting: list[int] = []
        for statement in block:
            match statement:
                case ir.Instruction():
                    self.ids[statement] = self.instruction(statement)
                case ir.Load():
                    self.ids[statement] = self.load(statement.view, statement.index, packs)
                case ir.Store():
                    self.store(statement, waiting)
                case ir.Read():
                    self.ids[statement] = module.value(
                        "Load", module.type(statement.type), self.ids[statement.variable]
                    )
                case ir.Declare() | ir.Write() | ir.Accumulate():
                    self.assign(statement)
                case ir.If():
                    self.branch(statement)
                case ir.While():
                    self.while_loop(statement)
                case ir.Loop():
                    self.block(as_while(statement))
                case ir.Serve():
                    self.serve(self.id(statement.chain))
                case ir.Barrier():
                    packs.clear()
                    semantics = BARRIER_SEMANTICS | (BUFFER_SEMANTICS if statement.buffers else 0)
                    scope = module.constant(WORKGROUP_SCOPE)
                    module.statement("ControlBarrier", scope, scope, module.constant(semantics))

    def load(self, view: ir.View, index: ir.Value, packs: dict[tuple[ir.View, int], int]) -> int:
        """`packs` holds those that this block has loaded."""
        module, type = self.module, view.array.type
        if not view.packed or not isinstance(index, ir.Constant):
            pointer, flags = self.reach(view, index)
            return module.value("Load", module.type(type), pointer, *flags)
        count = ir.PACK_BYTES // type.bytes
        number, place = divmod(int(index.value), count)
        if (view, number) not in packs:
            pointer, flags = self.reach(view, ir.Constant(Type.I32, number * count), count)
            packs[view, number] = module.value("Load", self.elements(type, count), pointer, *flags)
        return module.value("CompositeExtract", module.type(type), packs[view, number], place)

    def store(self, store: ir.Store, waiting: list[int]) -> None:
        """`waiting` holds the first values of a pack."""
        module, index, value, count = self.module, store.index, self.id(store.value), 1
        if store.view.packed and isinstance(index, ir.Constant):
            count = ir.PACK_BYTES // store.value.type.bytes
            waiting.append(value)
            if len(waiting) < count:
                return
            index = ir.Constant(Type.I32, index.value + 1 - count)
            value = module.value("CompositeConstruct", self.elements(store.value.type, count), *waiting)
            waiting.clear()
        pointer, flags = self.reach(store.view, index, count)
        if store.adds:
            module.value(
                "AtomicIAdd", self.integer, pointer, module.constant(WORKGROUP_SCOPE), module.constant(0), value
            )
        else:
            module.statement("Store", pointer, value, *flags)

    def assign(self, statement: ir.Declare | ir.Write | ir.Accumulate) -> None:
        module, variable = self.module, statement.variable
        type, value = module.type(variable.type), self.id(statement.value)
        if isinstance(statement, ir.Declare):
            self.ids[variable] = module.variable(Storage.FUNCTION, type)
        elif isinstance(statement, ir.Accumulate):
            total = module.value("Load", type, self.ids[variable])
            value = module.value("FAdd" if variable.type.is_float else "IAdd", type, total, value)
        module.statement("Store", self.ids[variable], value)

    def instruction(self, item: ir.Instruction) -> int:
        module, op = self.module, item.op
        type, operands = module.type(item.type), [self.id(value) for value in item.operands]
        if op in BUILT_INS:
            return self.built_in(BUILT_INS[op], type)
        match op:
            case Op.CHAIN | Op.WORKGROUP:
                return self.chain if op is Op.CHAIN else self.workgroup
            case Op.SUBGROUP_FIRST:
                return module.value("GroupNonUniformElect", type, module.constant(SUBGROUP_SCOPE))
            case Op.SUBGROUP_SUM | Op.SUBGROUP_SUM_BEFORE:
                opcode = "GroupNonUniformFAdd" if item.type.is_float else "GroupNonUniformIAdd"
                return module.value(opcode, type, module.constant(SUBGROUP_SCOPE), GROUP_OPERATIONS[op], *operands)
            case Op.MUL_HIGH:
                halves = module.value("UMulExtended", module.declare_type("TypeStruct", type, type), *operands)
                return module.value("CompositeExtract", type, halves, 1)
            case Op.CAST | Op.BITCAST if module.type(item.operands[0].type) == type:
                return operands[0]
            case Op.CAST:
                return module.value(_conversion(item.operands[0].type, item.type), type, *operands)
        if op in GLSL:
            result = module.value("ExtInst", type, module.glsl, GLSL[op], *operands)
        else:
            source = item.operands[-1].type
            kind = 0 if source.is_float else 1 if source.is_signed else 3 if source is Type.BOOL else 2
            result = module.value(OPCODES[op][kind], type, *operands)
        if item.exact and item.type.is_float and op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FMA):
            module.decorate(result, Decoration.NO_CONTRACTION)
        return result

    def jump(self, target: int, then_start: int) -> None:
        self.module.statement("Branch", target)
        self.module.statement("Label", then_start)

    def fork(self, condition: ir.Value, yes: int, no: int) -> None:
        self.module.statement("BranchConditional", self.id(condition), yes, no)
        self.module.statement("Label", yes)

    def branch(self, statement: ir.If) -> None:
        then, otherwise, end = (self.module.new_id() for _ in range(3))
        self.module.statement("SelectionMerge", end, 0)
        self.fork(statement.condition, then, otherwise)
        self.block(statement.then)
        self.jump(end, otherwise)
        self.block(statement.otherwise)
        self.jump(end, end)

    def while_loop(self, loop: ir.While) -> None:
        start, header, body, again, end = (self.module.new_id() for _ in range(5))
        self.jump(start, start)
        self.module.statement("LoopMerge", end, again, 0)
        self.jump(header, header)
        self.block(loop.header)
        self.fork(loop.condition, body, end)
        self.block(loop.body)
        self.jump(again, again)
        self.jump(start, end)


def _conversion(source: Type, target: Type) -> str:
    if source.is_float:
        return "FConvert" if target.is_float else "ConvertFToS" if target.is_signed else "ConvertFToU"
    if target.is_float:
        return "ConvertSToF" if source.is_signed else "ConvertUToF"
    return "SConvert" if source.is_signed else "UConvert"
