"""The U-turn test, made as spans of a trajectory are joined."""

from dataclasses import dataclass

from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel
from filbert.kernel.state import Vector
from filbert.kernel.values import Array

SPAN_VECTORS = 3


@dataclass(frozen=True)
class Span:
    """Consecutive states, in the order that they were reached: the momenta at the ends, and the sum of all."""

    first: Vector
    last: Vector
    total: Vector

    @classmethod
    def at(cls, spans: Array[float], level: int, dimension: int) -> "Span":
        """The span of 2^level steps that waits for its other half."""
        return cls(*(spans.row(SPAN_VECTORS * level + part, dimension) for part in range(SPAN_VECTORS)))


@kernel
def join(earlier: Span, later: Span) -> bool:
    """Extend `later` back over `earlier`, and tell whether the path may go on.

    Beside the whole, it tests each half with the nearest point of the other. That catches a turn that falls
    between the halves, as happens on a normal target.
    """
    whole_start = whole_end = early_start = early_end = late_start = late_end = 0.0
    for i in parallel(later.total.size):
        first, before, after, last = earlier.first[i], earlier.last[i], later.first[i], later.last[i]
        early_total, late_total = earlier.total[i], later.total[i]
        whole, early, late = early_total + late_total, early_total + after, before + late_total
        whole_start += whole * first
        whole_end += whole * last
        early_start += early * first
        early_end += early * after
        late_start += late * before
        late_end += late * last
        later.first[i] = first
        later.total[i] = whole
    return whole_start > 0 and whole_end > 0 and early_start > 0 and early_end > 0 and late_start > 0 and late_end > 0
