"""Seeded arrays and layouts for the tests of tensors."""

import numpy as np

DTYPES = "bool", "int32", "uint32", "int64", "uint64", "float32", "float64"
FLOATS = DTYPES[-2:]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0]


def values(random, shape, dtype, special=False):
    """Integers span their whole range. With `special`, a third of the floats are NaN, infinite, zero or round."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        wide = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.where(random.random(shape) < 0.5, wide, random.integers(-3, 4, shape).astype(dtype))
    plain = 3 * random.standard_normal(shape)
    return np.where(random.random(shape) < special / 3, random.choice(SPECIAL, shape), plain).astype(dtype)


def scattered(random, put, array):
    """A tensor of the array's values, whose axes lie in any order, at any step and offset."""
    order, steps = random.permutation(array.ndim), random.choice([1, 1, 1, 2, -1], array.ndim)
    starts = random.integers(2, size=array.ndim)
    turned = array.transpose(order)
    room = np.zeros(starts + np.abs(steps) * turned.shape, array.dtype)
    cut, thin = (*(slice(start, None) for start in starts), ...), (*(slice(None, None, step) for step in steps), ...)
    room[cut][thin] = turned
    return put(room)[cut][thin].transpose(np.argsort(order))


def assert_same(tensor, expected, epsilons=0, scale=0):
    """The same dtype, shape and values, within so many epsilons of each value or of `scale`."""
    found, expected = np.asarray(tensor), np.asarray(expected)
    assert (tensor.dtype, tensor.shape) == (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f" and epsilons:
        error = epsilons * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rtol=error, atol=error * scale)
    else:
        np.testing.assert_array_equal(found, expected)
