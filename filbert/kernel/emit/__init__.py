"""Emitters, which turn a scheduled program into LLVM IR or SPIR-V."""
