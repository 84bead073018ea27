"""An LLVM module for programs under the CPU schedule.

Each program is exported as `name(arguments, first, last, worker)`, which runs it for the chains from `first` up
to `last`. Temporaries have a row for each worker. Arrays that a kernel writes must not overlap any other.
"""

from collections.abc import Iterator, Sequence

from filbert.kernel import ir
from filbert.kernel.arguments import Address, Layout, Stride, field_type
from filbert.kernel.emit.llvm import TYPES, FunctionEmitter, Target

CONTEXT = "ptr %arguments, i32 %chain, i32 %worker, i32 %block"

EXPORT = """
define void @{name}(ptr %arguments, i32 %first, i32 %last, i32 %worker) #0 {{
entry:
  br label %loop
loop:
  %chain = phi i32 [%first, %entry], [%next, %loop]
  call void @{name}.chain(ptr %arguments, i32 %chain, i32 %worker, i32 {block})
  %next = add i32 %chain, 1
  %more = icmp slt i32 %next, %last
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""

# It reads before it writes, so that a waiting thread does not take the cache line from the others.
EXCHANGE = """
define internal i32 @exchange(ptr %word, i32 %expected, i32 %new) #0 {{
  %seen = load atomic i32, ptr %word acquire, align 4
  %matches = icmp eq i32 %seen, %expected
  br i1 %matches, label %swap, label %leave
swap:
  %outcome = cmpxchg ptr %word, i32 %expected, i32 %new acq_rel acquire
  %old = extractvalue {{i32, i1}} %outcome, 0
  ret i32 %old
leave:
  {pause}
  ret i32 %seen
}}"""


def emit_llvm(programs: Sequence[ir.Program], layout: Layout, target: Target) -> str:
    called = {item.program for program in programs for item in ir.walk(program.body) if isinstance(item, ir.Call)}
    lines: list[str] = []
    declarations: dict[str, str] = {}
    for program in programs:
        emitter = FunctionEmitter(layout, target, declarations, program.width, streams=program in called)
        emitter.block(program.body)
        # A program's calls reach the same arrays by other pointers.
        lines += _functions(program.name, emitter, may_alias=bool(called) and program not in called)
        lines += (
            []
            if program in called
            else [EXPORT.format(name=program.name, block="%chain" if program.width else "%worker")]
        )
    if called:
        lines.append(EXCHANGE.format(pause="call void @llvm.x86.sse2.pause()" if target.is_x86 else ""))
        lines += ["declare void @llvm.x86.sse2.pause()"] if target.is_x86 else []
    widths = " ".join(f'"{name}-vector-width"="{target.vector_bits}"' for name in ("min-legal", "prefer"))
    # Only with a frame pointer does LLVM align the stack. Without one, most spilled vectors span two cache lines.
    attributes = f'attributes #0 = {{ nounwind "frame-pointer"="all" {widths} }}'
    return "\n".join([*lines, *declarations.values(), attributes])


def _functions(name: str, emitter: FunctionEmitter, may_alias: bool) -> Iterator[str]:
    """The body, whose parameters tell LLVM that arrays are apart, and the function that unpacks its arguments."""
    fields, arrays = emitter.fields, emitter.arrays
    scalars = [f"{TYPES[field.type]} {text}" for field, text in fields.items() if isinstance(field, ir.Argument)]

    def parameters(pointer: str) -> str:
        return ", ".join([CONTEXT, *scalars, *(f"{pointer} {text}" for text in arrays.values())])

    yield f"define internal void @{name}.body({parameters('ptr' if may_alias else 'ptr noalias')}) alwaysinline #0 {{"
    yield from (*emitter.allocations, *emitter.lines, "ret void", "}")
    yield f"define internal void @{name}.chain({CONTEXT}) noinline #0 {{"
    for field, offset in emitter.layout.offsets.items():
        type = "ptr" if isinstance(field, Address) else TYPES[field_type(field)]
        yield f"%at{offset} = getelementptr i8, ptr %arguments, i64 {offset}"
        yield f"{fields[field]} = load {type}, ptr %at{offset}, align 1"
    yield from ("%chain64 = zext i32 %chain to i64", "%worker64 = zext i32 %worker to i64")
    for array, text in arrays.items():
        yield f"{text}.stride = zext i32 {fields.get(Stride(array), 0)} to i64"
        yield f"{text}.start = mul i64 {text}.stride, {'%chain64' if array.space is ir.Space.CHAIN else '%worker64'}"
        yield f"{text} = getelementptr {TYPES[array.type]}, ptr {fields[Address(array)]}, i64 {text}.start"
    yield from (f"call void @{name}.body({parameters('ptr')})", "ret void", "}")
