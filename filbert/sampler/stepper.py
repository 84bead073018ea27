"""The fused chain of K leapfrog steps, with the buffers through which the host drives it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.graph.compile import Graphs
from filbert.kernel.device import Buffer, Placement, StateBuffers
from filbert.sampler.pacing import Pacer
from filbert.sampler.plan import Plan
from filbert.shaders.leapfrog import Request, leapfrog_chain

MAX_STEPS = 256
RESULT_BYTES = 2**26


def geometry_argument(
    chains: int, rank: int, room: int, directions: Buffer, stretches: Buffer, groups: Buffer, loadings: Buffer
) -> dict[str, Any]:
    return {
        "low_rank": {"chains": chains, "rank": rank, "directions": directions, "stretches": stretches},
        "centring": {"chains": chains, "room": room, "groups": groups, "loadings": loadings},
    }


class Stepper:
    """After `run`, `results` has the state after each step that `request` asked for."""

    def __init__(
        self,
        graphs: Graphs,
        operations: int,
        dimension: int,
        chains: int,
        plan: Plan,
        geometry: dict[str, Any] | None = None,
    ) -> None:
        device, real = plan.device, plan.precision.real
        self.capacity = max(min(RESULT_BYTES // (3 * chains * dimension * real.bytes), MAX_STEPS), 1)
        self.request = StateBuffers.zeros(Request, device, chains, dimension, real)
        self.counts = self.request.field("count")
        widths = {"positions": dimension, "momenta": dimension, "gradients": dimension, "log_densities": 1}
        self.results = {
            name: device.allocate(real, chains, self.capacity * width, Placement.HOST) for name, width in widths.items()
        }
        geometry = geometry or geometry_argument(chains, 0, 0, *[device.allocate(real, 1, 1)] * 4)
        arguments = {**self.results, "request": self.request, "geometry": geometry}
        has_groups = geometry["centring"]["room"] > 0
        self.launch = graphs.prepare(
            leapfrog_chain, plan.precision, device, plan.schedule, chains, arguments, has_groups=has_groups
        )
        self.pacer = Pacer(chains * operations, self.capacity)

    def run(self) -> None:
        """Take the steps, or fewer if that many would take too long. `counts` then says how many."""
        self.pacer.run(self._dispatch)

    def _dispatch(self, limit: int) -> int:
        taken = int(self.counts.max())
        if taken > limit:
            np.minimum(self.counts, limit, out=self.counts)
        taken = min(taken, limit)
        self.launch.run(taken)
        return taken

    def integrate(
        self,
        position: NDArray[Any],
        momentum: NDArray[Any],
        inverse_metric: NDArray[Any],
        step_size: NDArray[Any],
        steps: int,
    ) -> list[NDArray[Any]]:
        """The position, momentum, gradient and log density after each step, from each chain's start."""
        chains, scales = len(position), np.sqrt(np.atleast_2d(inverse_metric))
        ends = [self.request.field(f"trajectory.{name}") for name in ("positions", "momenta", "gradients")]
        views = [buffer.array.reshape(chains, self.capacity, -1) for buffer in self.results.values()]
        outputs = [np.empty((chains, steps, view.shape[2]), view.dtype) for view in views]
        # A step of size zero from rest gives the first gradient.
        ends[0][:], ends[1][:], ends[2][:] = position, 0.0, 0.0
        self.request.field("trajectory.scales")[:] = scales
        self.request.field("trajectory.step_size")[:] = 0.0
        self.counts[:] = 1
        self.run()
        ends[1][:], ends[2][:] = scales * momentum, views[2][:, 0]
        self.request.field("trajectory.step_size")[:] = step_size
        done = 0
        while done < steps:
            self.counts[:] = min(steps - done, self.capacity)
            self.run()
            taken = int(self.counts[0])
            for output, view in zip(outputs, views, strict=True):
                output[:, done : done + taken] = view[:, :taken]
            for end, view in zip(ends, views, strict=False):
                end[:] = view[:, taken - 1]
            done += taken
        for output in outputs[1:3]:
            output /= scales[:, None]
        return [*outputs[:3], outputs[3][..., 0]]
