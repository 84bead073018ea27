"""Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC 2011)."""

from dataclasses import dataclass

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, mul_high, real, sqrt, type_of, unrolled
from filbert.shaders.elementary import cos_turns, log

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
ROUNDS = 10

type Words = tuple[int, int, int, int]


@dataclass(frozen=True)
class Key:
    """64 bits, as two signed 32-bit integers."""

    low: int
    high: int

    @classmethod
    def from_seed(cls, seed: int) -> "Key":
        low, high = (((seed >> shift) + 2**31) % 2**32 - 2**31 for shift in (0, 32))
        return cls(low, high)


@kernel
def philox(key: Key, counter: Words) -> Words:
    """Four unsigned words. Every key and counter gives an independent set."""
    a, b, c, d = [cast(word, Type.U32) for word in counter]
    low, high = cast(key.low, Type.U32), cast(key.high, Type.U32)
    for _ in unrolled(ROUNDS):
        a, b, c, d = (
            mul_high(c, MULTIPLIERS[1]) ^ b ^ low,
            c * MULTIPLIERS[1],
            mul_high(a, MULTIPLIERS[0]) ^ d ^ high,
            a * MULTIPLIERS[0],
        )
        low, high = low + KEY_STEPS[0], high + KEY_STEPS[1]
    return a, b, c, d


@kernel
def _top_bits(word: int, count: int) -> float:
    return real(cast(word >> (32 - count), Type.I32))


@kernel
def uniform(first: int, second: int) -> float:
    """A number strictly between 0 and 1, from two random words."""
    if type_of(0.0) is Type.F32:
        return (_top_bits(first, 23) + 0.5) * 2.0**-23
    return (_top_bits(first, 26) * 2.0**26 + _top_bits(second, 26) + 0.5) * 2.0**-52


@kernel
def normal(words: Words) -> float:
    """A standard normal number, by the method of Box and Muller."""
    return sqrt(-2.0 * log(uniform(words[0], words[1]))) * cos_turns(uniform(words[2], words[3]))
