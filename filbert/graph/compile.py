"""Programs that contain a graph, built once for each signature."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.feeds import Feed, feed_arguments
from filbert.graph.graph import Graph, Output
from filbert.graph.lowering import Lowering
from filbert.graph.node import Node
from filbert.graph.side_by_side import SideBySide, group_width, table_arguments
from filbert.kernel import ir
from filbert.kernel.builder import current
from filbert.kernel.device import Device, Launch
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import unrolled
from filbert.kernel.program import build_program
from filbert.kernel.values import Array, Row

CACHED_PROGRAMS = 128


class Precision(Enum):
    """The type of positions and long sums, and that of the arithmetic for each row."""

    F64 = (Type.F64, Type.F64)
    MIXED = (Type.F64, Type.F32)
    F32 = (Type.F32, Type.F32)

    @property
    def real(self) -> Type:
        return self.value[0]

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Compiled:
    program: ir.Program
    feeds: Mapping[Feed, str]

    def arguments(self, graph: Graph, device: Device, chains: int = 1, schedule: str | None = None) -> dict[str, Any]:
        """The graph's own arguments, with its data on the device."""
        return feed_arguments(self.feeds, graph, device, device.threads_for_a_chain(chains, schedule))


_lock = threading.Lock()
_programs: dict[Hashable, Compiled] = {}


def compile_graph(
    function: Callable[..., None],
    graph: Graph,
    precision: Precision,
    device: Device,
    lowering: type[Lowering] = Lowering,
    **known: Hashable,
) -> Compiled:
    """The program for a kernel function whose `density` parameter is this graph.

    The kernel calls `density(source, *targets)`, which writes the graph's outputs and gives its result.
    """
    key = function, graph.signature, precision, device.packs_loads, lowering.__name__, tuple(known.items())
    with _lock:
        compiled = _programs.pop(key, None)
    if compiled is None:
        feeds: dict[Feed, str] = {}

        def density(source: Array[float], *targets: Array[float]) -> Any:
            return lowering(graph, feeds, precision.value[1], device.packs_loads).emit(source, targets)

        compiled = Compiled(build_program(function, precision.real, density=density, **known), feeds)
    with _lock:
        _programs[key] = compiled
        while len(_programs) > CACHED_PROGRAMS:
            del _programs[next(iter(_programs))]
    return compiled


@dataclass(frozen=True)
class Graphs:
    """One graph for all chains, or else graphs of one signature, each for the next `chains_each`."""

    graphs: Sequence[Graph]
    chains_each: int | None = None

    def prepare(
        self,
        function: Callable[..., None],
        precision: Precision,
        device: Device,
        schedule: str,
        chains: int,
        arguments: Mapping[str, Any],
        **known: Hashable,
    ) -> Launch:
        first = self.graphs[0]
        compiled = compile_graph(
            function, first, precision, device, SideBySide if self.chains_each else Lowering, **known
        )
        if self.chains_each:
            width = group_width(first)
            threads = width if schedule == "group" else device.threads_for_a_chain(chains, schedule)
            own = table_arguments(compiled.feeds, self.graphs, self.chains_each, device, threads) | {
                "group_width": width
            }
        else:
            own = compiled.arguments(first, device, chains, schedule)
        return device.prepare(compiled.program, chains, {**own, **arguments}, schedule)


def _target(number: int) -> Array[float]:
    return Array(current().array(f"target{number}", current().real, ir.Space.CHAIN))


@kernel
def _evaluate(density: Callable[..., Any], count: int, points: Row[float]) -> None:
    density(points, *[_target(number) for number in unrolled(count)])


def evaluate(
    nodes: Sequence[Node],
    points: NDArray[Any],
    device: Device,
    precision: Precision = Precision.F64,
    schedule: str | None = None,
) -> list[NDArray[Any]]:
    """Each node's value at each row of `points`, with the points on the first axis."""
    graph, real = Graph([Output.at(node, target) for target, node in enumerate(nodes)]), precision.real
    compiled = compile_graph(_evaluate, graph, precision, device, count=len(nodes))
    targets = {f"target{number}": device.allocate(real, len(points), node.size) for number, node in enumerate(nodes)}
    (source,) = device.put([points.astype(real.dtype, copy=False)])
    arguments = {**compiled.arguments(graph, device, len(points), schedule), **targets, "points": source}
    device.prepare(compiled.program, len(points), arguments, schedule).run()
    values = device.read(list(targets.values()))
    return [np.reshape(value, (len(points), *node.lengths)) for value, node in zip(values, nodes, strict=True)]
