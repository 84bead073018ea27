"""The kernel IR: typed values in structured control flow, with parallel loops.

A program describes the work of one chain. Values are immutable and visible in the rest of the block
that defines them. Only variables and arrays change. Code outside parallel loops is uniform: it gives
the same values on every thread that serves the chain.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property

import numpy as np

PACK_BYTES = 16

type Number = bool | int | float
type Block = list[Statement]


class Type(StrEnum):
    """A scalar type. Members are in order of promotion, and their values are NumPy's names."""

    BOOL = "bool"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"

    @cached_property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(self.value)

    @cached_property
    def bytes(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self in (Type.F32, Type.F64)

    @property
    def is_signed(self) -> bool:
        return self in (Type.I32, Type.I64)

    def holds(self, whole: int) -> bool:
        """Whether the number is within an integer type's range. A float or a bool takes any."""
        bits = 8 * self.bytes - self.is_signed
        return self.is_float or self is Type.BOOL or -(self.is_signed << bits) <= whole < 1 << bits

    @cached_property
    def stored(self) -> Type:
        """The type that it has in memory, where a bool takes 32 bits."""
        return Type.I32 if self is Type.BOOL else self

    @property
    def unsigned(self) -> Type:
        """The unsigned integer of the same size."""
        return Type.U64 if self.bytes == 8 else Type.U32


TYPES = {type.dtype: type for type in Type}


class Op(StrEnum):
    """A pure operation. Integer division truncates, and signed integers must not overflow."""

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    NEG = auto()
    ABS = auto()
    FMA = auto()  # a * b + c, rounded once or twice
    SQRT = auto()
    FLOOR = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    MUL_HIGH = auto()
    BIT_COUNT = auto()
    SELECT = auto()
    CAST = auto()
    BITCAST = auto()
    CHAIN = auto()
    # Only schedules, and kernels that name their lanes, use the rest.
    WORKGROUP = auto()  # on the CPU: the worker, or in a called program, the block
    LANE = auto()
    SUBGROUP = auto()
    SUBGROUP_COUNT = auto()
    SUBGROUP_FIRST = auto()
    SUBGROUP_SUM = auto()
    SUBGROUP_SUM_BEFORE = auto()  # over the earlier threads of the subgroup


COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})


class Space(Enum):
    """Where an array lives, and who sees it."""

    COMMON = auto()  # an argument, the same for all chains
    CHAIN = auto()  # an argument with one row for each chain
    TEMPORARY = auto()  # one chain's, for one dispatch; the runtime provides it
    WORKGROUP = auto()  # shared memory, of constant length


class LoopKind(StrEnum):
    SERIAL = auto()
    PARALLEL = auto()  # iterations are independent, but for their `Accumulate` statements
    SIMD = auto()  # a parallel loop that the CPU schedule mapped to vector lanes


@dataclass(eq=False)
class Value:
    """A typed value. An instance of this base class is a loop index."""

    type: Type


@dataclass(eq=False)
class Constant(Value):
    value: Number


@dataclass(eq=False)
class Argument(Value):
    """A scalar from the host, the same for all chains."""

    name: str
    multiple: int = 1  # that the host promises it is


@dataclass(eq=False)
class Array:
    name: str
    type: Type
    space: Space
    length: Value  # of one chain's row; computable from arguments alone


@dataclass(eq=False)
class Variable:
    type: Type


@dataclass(frozen=True)
class View:
    """`size` elements of an array, from `offset`.

    Views of one array with equal `alignment` put any element that they share at the same index. None
    promises nothing. A `packed` view has whole runs of PACK_BYTES that start at multiples of that size, and a
    block either only reads them, or writes each whole and in order. A GPU moves such a run at once.
    """

    array: Array
    offset: Value
    size: Value
    alignment: Hashable | None = None
    packed: bool = False


@dataclass(eq=False)
class Instruction(Value):
    op: Op
    operands: tuple[Value, ...]
    exact: bool = False  # must not be fused or reassociated


@dataclass(eq=False)
class Load(Value):
    view: View
    index: Value
    source: str = ""


@dataclass(eq=False)
class Read(Value):
    variable: Variable


@dataclass(eq=False)
class Store:
    view: View
    index: Value
    value: Value
    source: str = ""
    adds: bool = False  # atomically, to an integer in shared memory


@dataclass(eq=False)
class Declare:
    variable: Variable
    value: Value


@dataclass(eq=False)
class Write:
    variable: Variable
    value: Value


@dataclass(eq=False)
class Accumulate:
    """Add to a variable: the only change that a parallel loop may make to one declared outside it."""

    variable: Variable
    value: Value


@dataclass(eq=False)
class If:
    condition: Value
    then: Block
    otherwise: Block = field(default_factory=list)


@dataclass(eq=False)
class While:
    """Run `header`, which computes `condition`, before each pass through `body`."""

    header: Block
    condition: Value
    body: Block


@dataclass(eq=False)
class Loop:
    index: Value
    start: Value
    stop: Value
    step: Value
    kind: LoopKind
    body: Block


@dataclass(eq=False)
class Barrier:
    """Wait for the workgroup, and share its writes to shared memory and, if `buffers`, to buffers."""

    buffers: bool


@dataclass(eq=False)
class Exchange(Value):
    """Atomically give an element, and replace it if it is `expected`. It orders this thread's other accesses."""

    view: View
    index: Value
    expected: Value
    new: Value


@dataclass(eq=False)
class Call:
    """Run one block of another program, which has the same arguments and temporaries, for a chain."""

    program: Program
    chain: Value
    block: Value


@dataclass(eq=False)
class Serve:
    """The rest of this block works for `chain`, where otherwise a workgroup's number is its chain.

    With `interleaved`, it can use buffers whose chains' elements lie side by side.
    """

    chain: Value
    interleaved: bool = False


type Statement = Instruction | Load | Read | Store | Declare | Write | Accumulate | If | While | Loop | Scheduled
type Scheduled = Barrier | Exchange | Call | Serve  # which only schedules use


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    body: Block
    width: int = 0  # of its workgroups, if it names its lanes


def operands(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement itself uses, without those of its blocks."""
    match statement:
        case Instruction():
            return statement.operands
        case Load():
            return statement.view.offset, statement.index
        case Store():
            return statement.view.offset, statement.index, statement.value
        case Exchange():
            return statement.view.offset, statement.index, statement.expected, statement.new
        case Call():
            return statement.chain, statement.block
        case Serve():
            return (statement.chain,)
        case Declare() | Write() | Accumulate():
            return (statement.value,)
        case If() | While():
            return (statement.condition,)
        case Loop():
            return statement.start, statement.stop, statement.step
    return ()


BLOCK_FIELDS: dict[type, tuple[str, ...]] = {If: ("then", "otherwise"), While: ("header", "body"), Loop: ("body",)}


def blocks(statement: Statement) -> list[Block]:
    return [getattr(statement, name) for name in BLOCK_FIELDS.get(type(statement), ())]


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in a block and below it, in program order."""
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from walk(inner)


def is_parallel(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.kind is not LoopKind.SERIAL


def reductions(loop: Loop) -> list[Variable]:
    """The outer variables that a loop adds to."""
    inner = {statement.variable for statement in walk(loop.body) if isinstance(statement, Declare)}
    added = (statement.variable for statement in walk(loop.body) if isinstance(statement, Accumulate))
    return [variable for variable in dict.fromkeys(added) if variable not in inner]


def arrays(block: Block) -> list[Array]:
    """The arrays that a block reads or writes, in order of first use."""
    return list(dict.fromkeys(item.view.array for item in walk(block) if isinstance(item, Load | Store | Exchange)))


def written_arrays(block: Block) -> set[Array]:
    return {statement.view.array for statement in walk(block) if isinstance(statement, Store)}


def is_constant(value: Value, number: Number) -> bool:
    return isinstance(value, Constant) and value.value == number


def from_arguments(value: Value) -> bool:
    """Whether the host can compute a value."""
    if isinstance(value, Instruction):
        return (
            value.type is Type.I32 and value.op in (Op.ADD, Op.SUB, Op.MUL) and all(map(from_arguments, value.operands))
        )
    return isinstance(value, Constant | Argument)


def by_type(variables: list[Variable]) -> dict[Type, list[Variable]]:
    types = dict.fromkeys(variable.type for variable in variables)
    return {type: [variable for variable in variables if variable.type is type] for type in types}
