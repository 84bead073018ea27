"""The memory that a run needs, so that one that cannot fit is refused before it starts."""

from dataclasses import dataclass

import psutil

from filbert.core.errors import LimitError
from filbert.core.settings import Settings
from filbert.models.binding import BoundModel
from filbert.sampler.chain import STATISTICS, Chain
from filbert.sampler.drivers import kept_rows
from filbert.sampler.trace import stored_nodes
from filbert.sampler.u_turn import SPAN_VECTORS


@dataclass(frozen=True)
class Needs:
    """In bytes."""

    trace: int
    host: int


def format_bytes(size: float) -> str:
    unit, scale = next(
        (unit, scale) for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if size >= scale or unit == "kB"
    )
    return f"{size / scale:,.1f} {unit}"


def memory_needs(bound: BoundModel, settings: Settings) -> Needs:
    rows = settings.chains * sum(kept_rows(settings))
    scalars = sum(node.size for nodes in stored_nodes(bound, settings).values() for node in nodes.values())
    trace = 8 * rows * (scalars + len(STATISTICS))
    vectors = Chain.layout.vector_count + SPAN_VECTORS * settings.max_tree_depth
    return Needs(
        trace, trace + 8 * (rows * (bound.dimension + len(STATISTICS)) + settings.chains * vectors * bound.dimension)
    )


def require_room(needs: Needs) -> None:
    available = psutil.virtual_memory().available
    if needs.host > available:
        raise LimitError(
            f"This run needs {format_bytes(needs.host)} of memory, with {format_bytes(needs.trace)} for its trace, and "
            f"{format_bytes(available)} is free. Take fewer draws or chains, or store less with `thin` and `var_names`."
        )
