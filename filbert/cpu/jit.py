"""Turning LLVM IR into functions of this process, through the cache on disk."""

import ctypes
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from filbert.kernel import cache
from filbert.kernel.emit.llvm import Target

# The argument block, the first chain, one past the last, and the worker. ctypes releases the GIL for the call.
ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int32, ctypes.c_int32, ctypes.c_int32)

_lock = threading.Lock()


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    target: Target


@dataclass(frozen=True)
class Library:
    was_compiled: bool
    engine: Any  # owns the code

    def function(self, name: str) -> Callable[[bytes, int, int, int], None]:
        return ENTRY(self.engine.get_function_address(name))


@functools.cache
def host_processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    # Two 128-bit registers act as one vector where there is nothing wider, which hides their latency.
    is_wide = bool(features.get("avx512vl"))
    target = Target(512 if is_wide else 256, cheap_masks=is_wide, is_x86="sse2" in features)
    return Processor(llvm.get_host_cpu_name(), features.flatten(), target)


def load_library(source: str, processor: Processor, is_thorough: bool) -> Library:
    key = (source, llvmlite.__version__, llvm.get_process_triple(), processor.name, processor.features)
    path = cache.entry_path("o", *(part.encode() for part in key), bytes([is_thorough]))
    cached = cache.read_entry(path)
    with _lock:
        code = cached or _compile(source, _machine(processor), is_thorough)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(processor))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
    if not cached:
        cache.write_entry(path, code)
    return Library(not cached, engine)


def _machine(processor: Processor) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=processor.name, features=processor.features, opt=2, jit=True)


def _compile(source: str, machine: Any, is_thorough: bool) -> bytes:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)  # the next level gains nothing
    # The emitter has vectorised what should be, and these passes would take most of the time.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    (builder.getModulePassManager() if is_thorough else _tidying_passes()).run(module, builder)
    return bytes(machine.emit_object(module))


def _tidying_passes() -> Any:
    """They only move variables into registers. That halves the time to compile, and the code is about 5% slower."""
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes
