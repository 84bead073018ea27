"""Arrays on the CPU or a Vulkan device, with NumPy's names. `docs/tensors.md` describes them."""

from filbert.tensor.array import Tensor
from filbert.tensor.creation import arange, asarray, empty, from_buffer, full, get_device, ones, zeros
from filbert.tensor.elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    gelu,
    greater,
    greater_equal,
    invert,
    isfinite,
    isnan,
    less,
    less_equal,
    lgamma,
    log,
    log1p,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    relu,
    sigmoid,
    sign,
    sqrt,
    square,
    subtract,
    tanh,
    where,
)  # fmt: skip
from filbert.tensor.kernels import run
from filbert.tensor.products import matmul
from filbert.tensor.radix import SortNeeds, radix_sort, sort_needs
from filbert.tensor.random import Generator, default_rng
from filbert.tensor.reductions import cumsum, logsumexp, max, mean, min, softmax, std, sum, var
from filbert.tensor.sorting import argsort, median, quantile, ranks, sort
from filbert.tensor.views import broadcast_to, moveaxis, reshape, transpose

__all__ = [
    "Generator", "SortNeeds", "Tensor", "abs", "add", "arange", "argsort", "asarray", "bitwise_and", "bitwise_or",
    "bitwise_xor", "broadcast_to", "ceil", "cumsum", "default_rng", "divide", "empty", "equal", "erf", "exp", "expm1",
    "floor", "from_buffer", "full", "gelu", "get_device", "greater", "greater_equal", "invert", "isfinite", "isnan",
    "less", "less_equal", "lgamma", "log", "log1p", "logsumexp", "matmul", "max", "maximum", "mean", "median", "min",
    "minimum", "moveaxis", "multiply", "negative", "not_equal", "ones", "power", "quantile", "radix_sort", "ranks",
    "reciprocal", "relu", "reshape", "run", "sigmoid", "sign", "softmax", "sort", "sort_needs", "sqrt", "square", "std",
    "subtract", "sum", "tanh", "transpose", "var", "where", "zeros",
]  # fmt: skip
