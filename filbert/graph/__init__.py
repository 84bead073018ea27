"""The tensor graph: its operations, rewrites and gradients, and its fusion into kernel code."""
