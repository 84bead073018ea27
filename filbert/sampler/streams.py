"""A chain's random numbers. Each has its own counter, so none depends on how work was cut into dispatches."""

from dataclasses import dataclass
from enum import IntEnum

from filbert.shaders.philox import Key, Words, philox


class Purpose(IntEnum):
    START = 0  # a starting position
    MOMENTUM = 1
    TREE = 2  # a tree's directions and step size
    LEAF = 3  # the choices that follow one step


@dataclass(frozen=True)
class Stream:
    """The random numbers of one draw."""

    key: Key
    chain: int
    draw: int

    def words(self, purpose: Purpose, index: int = 0) -> Words:
        return philox(self.key, (index, self.draw, self.chain, int(purpose)))
