"""The binary form of a SPIR-V 1.5 module: its numbers, sections, types and constants."""

import struct
from enum import IntEnum

import numpy as np

from filbert.kernel.ir import Number, Type

MAGIC = 0x07230203
VERSION = 0x00010500

Opcode = IntEnum(
    "Opcode",
    {
        "ExtInstImport": 11, "ExtInst": 12, "MemoryModel": 14, "EntryPoint": 15, "ExecutionMode": 16,
        "Capability": 17, "TypeVoid": 19, "TypeBool": 20, "TypeInt": 21, "TypeFloat": 22, "TypeVector": 23,
        "TypeArray": 28, "TypeStruct": 30, "TypePointer": 32, "TypeFunction": 33, "ConstantTrue": 41,
        "ConstantFalse": 42, "Constant": 43, "Function": 54, "FunctionEnd": 56, "Variable": 59, "Load": 61,
        "Store": 62, "AccessChain": 65, "Decorate": 71, "MemberDecorate": 72, "CompositeConstruct": 80,
        "CompositeExtract": 81, "BitCount": 205, "AtomicIAdd": 234,
        "ConvertFToU": 109, "ConvertFToS": 110, "ConvertSToF": 111, "ConvertUToF": 112, "UConvert": 113,
        "SConvert": 114, "FConvert": 115, "ConvertUToPtr": 120, "Bitcast": 124, "FNegate": 127, "IAdd": 128,
        "FAdd": 129, "ISub": 130, "FSub": 131, "IMul": 132, "FMul": 133, "UDiv": 134, "SDiv": 135,
        "FDiv": 136, "UMulExtended": 151, "LogicalNotEqual": 165, "LogicalOr": 166, "LogicalAnd": 167,
        "Select": 169, "IEqual": 170, "INotEqual": 171, "ULessThan": 176, "SLessThan": 177,
        "ULessThanEqual": 178, "SLessThanEqual": 179, "FOrdEqual": 180, "FUnordNotEqual": 183,
        "FOrdLessThan": 184, "FOrdLessThanEqual": 188, "ShiftRightLogical": 194, "ShiftRightArithmetic": 195,
        "ShiftLeftLogical": 196, "BitwiseOr": 197, "BitwiseXor": 198, "BitwiseAnd": 199,
        "ControlBarrier": 224, "LoopMerge": 246, "SelectionMerge": 247, "Label": 248, "Branch": 249,
        "BranchConditional": 250, "Return": 253, "GroupNonUniformElect": 333, "GroupNonUniformIAdd": 349,
        "GroupNonUniformFAdd": 350,
    },
)  # fmt: skip


class Capability(IntEnum):
    SHADER = 1
    FLOAT64 = 10
    INT64 = 11
    GROUP_NON_UNIFORM = 61
    GROUP_NON_UNIFORM_ARITHMETIC = 63
    SIGNED_ZERO_INF_NAN_PRESERVE = 4466
    VULKAN_MEMORY_MODEL = 5345
    PHYSICAL_STORAGE_BUFFER_ADDRESSES = 5347


class Storage(IntEnum):
    INPUT = 1
    WORKGROUP = 4
    FUNCTION = 7
    PUSH_CONSTANT = 9
    PHYSICAL_STORAGE_BUFFER = 5349


class Decoration(IntEnum):
    BLOCK = 2
    BUILT_IN = 11
    OFFSET = 35
    NO_CONTRACTION = 42


def encode(opcode: str, *operands: int) -> list[int]:
    return [(len(operands) + 1) << 16 | Opcode[opcode], *operands]


def _string(text: str) -> tuple[int, ...]:
    words = len(text) // 4 + 1
    return struct.unpack(f"<{words}I", text.encode().ljust(4 * words, b"\0"))


class Module:
    """A compute shader with one function. Capabilities that every kernel needs are always declared."""

    def __init__(self) -> None:
        self._bound = 1
        self._declared: dict[tuple[object, ...], int] = {}
        self._decorations: list[int] = []
        self._globals: list[int] = []
        self._interface: list[int] = []
        self._locals: list[int] = []
        self._float_types: dict[Type, None] = {}
        self.code: list[int] = []
        self.glsl = self.new_id()

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def declare_type(self, opcode: str, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._declared:
            self._declared[key] = self.new_id()
            self._globals += encode(opcode, self._declared[key], *operands)
        return self._declared[key]

    def type(self, type: Type) -> int:
        if type is Type.BOOL:
            return self.declare_type("TypeBool")
        if type.is_float:
            self._float_types[type] = None
            return self.declare_type("TypeFloat", 8 * type.bytes)
        # Operations carry their own signedness, so one unsigned type serves for each width.
        return self.declare_type("TypeInt", 8 * type.bytes, 0)

    def pointer(self, storage: Storage, type_id: int) -> int:
        return self.declare_type("TypePointer", storage, type_id)

    def constant(self, number: Number, type: Type = Type.I32) -> int:
        if type is Type.BOOL:
            opcode, words = "ConstantTrue" if number else "ConstantFalse", []
        else:
            with np.errstate(over="ignore"):
                opcode, words = "Constant", np.array([number]).astype(type.dtype).view(np.uint32).tolist()
        key = (opcode, self.type(type), *words)
        if key not in self._declared:
            self._declared[key] = self.new_id()
            self._globals += encode(opcode, self.type(type), self._declared[key], *words)
        return self._declared[key]

    def variable(self, storage: Storage, type_id: int) -> int:
        pointer, result = self.pointer(storage, type_id), self.new_id()
        section = self._locals if storage is Storage.FUNCTION else self._globals
        section += encode("Variable", pointer, result, storage)
        if storage is not Storage.FUNCTION:
            self._interface.append(result)
        return result

    def decorate(self, target: int, decoration: Decoration, *operands: int) -> None:
        self._decorations += encode("Decorate", target, decoration, *operands)

    def push_constants(self, members: dict[int, Type]) -> list[int]:
        """Declare a block with a member at each offset, and load them all."""
        block, types = self.new_id(), [self.type(type) for type in members.values()]
        self._globals += encode("TypeStruct", block, *types)
        self.decorate(block, Decoration.BLOCK)
        variable, values = self.variable(Storage.PUSH_CONSTANT, block), []
        for number, (offset, type) in enumerate(zip(members, types, strict=True)):
            self._decorations += encode("MemberDecorate", block, number, Decoration.OFFSET, offset)
            member = self.value(
                "AccessChain", self.pointer(Storage.PUSH_CONSTANT, type), variable, self.constant(number)
            )
            values.append(self.value("Load", type, member))
        return values

    def statement(self, opcode: str, *operands: int) -> None:
        self.code += encode(opcode, *operands)

    def value(self, opcode: str, type_id: int, *operands: int) -> int:
        result = self.new_id()
        self.code += encode(opcode, type_id, result, *operands)
        return result

    def assemble(self, width: int) -> bytes:
        """The module, for workgroups of `width`. It asks the driver to keep infinities, NaN and the sign of zero."""
        void, main, label = self.declare_type("TypeVoid"), self.new_id(), self.new_id()
        signature = self.declare_type("TypeFunction", void)
        floats = self._float_types
        needed = {Capability.FLOAT64: Type.F64 in floats, Capability.SIGNED_ZERO_INF_NAN_PRESERVE: floats}
        words = [MAGIC, VERSION, 0, self._bound, 0]
        for capability in Capability:
            words += encode("Capability", capability) if needed.get(capability, True) else []
        physical_storage_buffer_64, vulkan, compute, local_size, preserve = 5348, 3, 5, 17, 4461
        words += encode("ExtInstImport", self.glsl, *_string("GLSL.std.450"))
        words += encode("MemoryModel", physical_storage_buffer_64, vulkan)
        words += encode("EntryPoint", compute, main, *_string("main"), *self._interface)
        words += encode("ExecutionMode", main, local_size, width, 1, 1)
        for type in floats:
            words += encode("ExecutionMode", main, preserve, 8 * type.bytes)
        words += self._decorations + self._globals
        words += encode("Function", void, main, 0, signature) + encode("Label", label) + self._locals + self.code
        words += encode("Return") + encode("FunctionEnd")
        return struct.pack(f"<{len(words)}I", *words)
