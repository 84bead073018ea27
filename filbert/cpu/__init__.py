"""The CPU runtime, on llvmlite."""
