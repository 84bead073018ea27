"""The leapfrog step, and the fused chain of K steps."""

from dataclasses import dataclass
from typing import Annotated, Protocol

from filbert.kernel.frontend import kernel
from filbert.kernel.language import parallel, select, temporary
from filbert.kernel.state import State, Vector, Vectors
from filbert.kernel.values import Row
from filbert.shaders.geometry import Centring, LowRank

FORWARD, BACKWARD = 0, 1


class Density(Protocol):
    def __call__(self, position: Vector, gradient: Vector) -> float:
        """Kernel code that gives the log density at `position`, and writes its gradient."""


@dataclass(frozen=True)
class Geometry:
    low_rank: LowRank
    centring: Centring


class Trajectory(State):
    """The two ends of a path, and the way that it grows.

    The inverse metric is T Tᵀ, with T = diag(scales) · W. Momenta and gradients are kept multiplied by Tᵀ, so the
    tree builder needs no metric.

    Doubling d adds 2ᵈ steps to the end that bit d of `directions` names. So the steps are known before any
    tree is built from them.
    """

    step_size: float
    lag: float  # the share by which a drift falls short of the step size
    directions: int
    depth: int  # the doubling that the next step belongs to
    steps: int  # taken so far
    blocks: int  # of the low-rank directions in W
    groups: int  # that are partly non-centred
    scales: Vector
    positions: Annotated[Vectors, 2]
    momenta: Annotated[Vectors, 2]
    gradients: Annotated[Vectors, 2]

    @kernel
    def side(self) -> int:
        """The end that the next step moves."""
        return (self.directions >> self.depth) & 1

    @kernel
    def count_step(self) -> None:
        self.steps += 1
        # Doublings end after 1, 3, 7, … steps.
        self.depth += select((self.steps & (self.steps + 1)) == 0, 1, 0)

    @kernel
    def copy_from(self, other: "Trajectory") -> None:
        self.step_size, self.lag, self.directions = other.step_size, other.lag, other.directions
        self.depth, self.steps = other.depth, other.steps
        self.blocks, self.groups = other.blocks, other.groups
        for i in parallel(self.scales.size):
            self.scales[i] = other.scales[i]
            for side in FORWARD, BACKWARD:
                self.positions[side][i] = other.positions[side][i]
                self.momenta[side][i] = other.momenta[side][i]
                self.gradients[side][i] = other.gradients[side][i]


class Request(State):
    """What one chain asks of `leapfrog_chain`."""

    count: int
    trajectory: Trajectory


@kernel
def matched_lag(step_size: float) -> float:
    """With this lag, a step on a standard normal is an exact rotation, by 2 · atan(step_size / 2).

    A rotation by θ is three shears: a kick of tan(θ/2), a drift of sin θ, and the kick again. Any lag leaves the step
    reversible and keeps volume, so the draws are exact for every target.
    """
    return 1.0 - 1.0 / (1.0 + 0.25 * step_size * step_size)


@kernel
def leapfrog_step(density: Density, geometry: Geometry, has_groups: bool, trajectory: Trajectory) -> float:
    """Move the growing end by one step, and give the log density there. The caller counts the step."""
    side = trajectory.side()
    position, momentum, gradient = (trajectory.positions[side], trajectory.momenta[side], trajectory.gradients[side])
    step = select(side == FORWARD, trajectory.step_size, -trajectory.step_size)
    drift = step - step * trajectory.lag
    for i in parallel(position.size):
        kicked = momentum[i] + 0.5 * step * gradient[i]
        momentum[i] = kicked
        position[i] += drift * trajectory.scales[i] * kicked
    for block in range(trajectory.blocks):
        change = geometry.low_rank.change(block, momentum)
        for i in parallel(position.size):
            position[i] += drift * trajectory.scales[i] * change(i)
    if has_groups:
        kept = temporary(position.size), temporary(position.size)
        log_density = geometry.centring.expand(trajectory.groups, position, *kept) + density(position, gradient)
        geometry.centring.pull_back(trajectory.groups, position, gradient, *kept)
    else:
        log_density = density(position, gradient)
    for i in parallel(position.size):
        slope = gradient[i] = trajectory.scales[i] * gradient[i]
        momentum[i] += 0.5 * step * slope
    for block in range(trajectory.blocks):
        change = geometry.low_rank.change(block, gradient)
        for i in parallel(position.size):
            extra = change(i)
            gradient[i] += extra
            momentum[i] += 0.5 * step * extra
    return log_density


@kernel
def leapfrog_chain(
    density: Density,
    geometry: Geometry,
    has_groups: bool,
    request: Request,
    positions: Row[float],
    momenta: Row[float],
    gradients: Row[float],
    log_densities: Row[float],
) -> None:
    """Take `request.count` steps, and write the state after each. The request is left as it was."""
    dimension = request.trajectory.scales.size
    trajectory = Trajectory.local(dimension)
    trajectory.copy_from(request.trajectory)
    for step in range(request.count):
        log_densities[step] = leapfrog_step(density, geometry, has_groups, trajectory)
        side = trajectory.side()
        for i in parallel(dimension):
            positions.row(step, dimension)[i] = trajectory.positions[side][i]
            momenta.row(step, dimension)[i] = trajectory.momenta[side][i]
            gradients.row(step, dimension)[i] = trajectory.gradients[side][i]
        trajectory.count_step()
