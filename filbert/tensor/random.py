"""Random tensors from Philox. An element depends on the seed, the number of the call, and its own position."""

import itertools
import secrets
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from filbert.core.errors import TensorError
from filbert.tensor.array import Tensor, TensorLike
from filbert.tensor.creation import DeviceLike, asarray, get_device, positions
from filbert.tensor.elementwise import add, pending
from filbert.tensor.shapes import Shape, ShapeLike, as_lengths, as_type, common_shape


class Generator:
    """Its tensors are expressions, so they fuse with what follows. Threads may share it."""

    def __init__(self, seed: int | None = None, device: DeviceLike = None) -> None:
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
            raise TensorError(f"A seed is a whole number from 0 to 2**64 - 1, not {seed!r:.60}.")
        self.seed, self.device = secrets.randbits(64) if seed is None else int(seed), get_device(device)
        self._calls = itertools.count()

    def random(self, size: ShapeLike | None = None, dtype: DTypeLike = float) -> Tensor:
        """Strictly between 0 and 1."""
        return self._draw("uniform", size, dtype)

    def standard_normal(self, size: ShapeLike | None = None, dtype: DTypeLike = float) -> Tensor:
        return self._draw("normal", size, dtype)

    def uniform(
        self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike = float
    ) -> Tensor:
        low, high, shape = self._parameters(low, high, size, dtype)
        return add(self.random(shape, dtype) * (high - low), low)

    def normal(
        self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: ShapeLike | None = None, dtype: DTypeLike = float
    ) -> Tensor:
        if not isinstance(scale, Tensor) and np.less(scale, 0).any():
            raise TensorError("The scale of a normal distribution cannot be negative.")
        loc, scale, shape = self._parameters(loc, scale, size, dtype)
        return add(self.standard_normal(shape, dtype) * scale, loc)

    def _parameters(self, first: Any, second: Any, size: ShapeLike | None, dtype: DTypeLike) -> tuple[Any, Any, Shape]:
        items = [item if type(item) in (int, float) else asarray(item, dtype, self.device) for item in (first, second)]
        asked = () if size is None else as_lengths(size)
        shape = common_shape(asked, *(getattr(item, "shape", ()) for item in items))
        if size is not None and shape != asked:
            raise TensorError(f"The parameters need the shape {shape}, but the size is {asked}.")
        return items[0], items[1], shape

    def _draw(self, operation: str, size: ShapeLike | None, dtype: DTypeLike) -> Tensor:
        type, counter = as_type(dtype), positions(() if size is None else size, self.device)
        if not type.is_float:
            raise TensorError(f"Random numbers are float32 or float64, not {type}.")
        words = [
            np.uint32(number >> shift & 2**32 - 1) for number in (self.seed, next(self._calls)) for shift in (0, 32)
        ]
        return pending(self.device, operation, type, *words, counter)


def default_rng(seed: int | None = None, device: DeviceLike = None) -> Generator:
    return Generator(seed, device)
