"""The tree builder: multinomial NUTS (Betancourt, arXiv:1701.02434) and plain HMC, one leapfrog state at a time."""

from typing import Annotated

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, parallel, select
from filbert.kernel.state import State, Vector, Vectors
from filbert.kernel.values import Array
from filbert.sampler.streams import Purpose, Stream
from filbert.sampler.u_turn import Span, join
from filbert.shaders.elementary import INFINITY, exp
from filbert.shaders.leapfrog import BACKWARD, FORWARD, Trajectory, matched_lag
from filbert.shaders.philox import normal, uniform

# Outcomes
GROWING, FINISHED, DIVERGED, TOO_DEEP = range(4)

MAX_ENERGY_ERROR = 1000.0
# The weights of a tree must add up within f32. A chain in equilibrium gains this much with probability e⁻⁷⁰.
MAX_LOG_WEIGHT = 70.0
# A fixed number of steps could match a period of the dynamics, so HMC varies its step size more.
NUTS_JITTER, HMC_JITTER = 0.1, 0.3


class Point(State):
    log_density: float
    energy: float
    position: Vector
    gradient: Vector

    @kernel
    def set(self, position: Vector, gradient: Vector, log_density: float, energy: float) -> None:
        self.log_density, self.energy = log_density, energy
        for i in parallel(position.size):
            self.position[i] = position[i]
            self.gradient[i] = gradient[i]


class Tree(State):
    """One transition. `draw` is where it starts, and once the outcome is not `GROWING`, where it ends."""

    trajectory: Trajectory
    draw: Point
    candidate: Point  # of the subtree that is being built
    outcome: int
    doublings: int
    initial_energy: float
    weight: float  # of the finished subtrees
    subtree_weight: float
    acceptance: float  # summed over the steps
    end_momenta: Annotated[Vectors, 2]  # of the finished subtrees
    total_momentum: Vector

    @kernel
    def begin(self, stream: Stream, step_size: float, is_matched: bool, is_hmc: bool) -> None:
        path, words = self.trajectory, stream.words(Purpose.TREE)
        path.directions = select(is_hmc, 0, cast(words[0] >> 1, Type.I32))
        path.step_size = step_size * (
            1.0 + select(is_hmc, HMC_JITTER, NUTS_JITTER) * (2.0 * uniform(words[1], words[2]) - 1.0)
        )
        path.lag = select(is_matched, matched_lag(path.step_size), 0.0)
        path.depth = path.steps = 0
        kinetic = 0.0
        for i in parallel(self.total_momentum.size):
            # A scale of zero marks the padding of an item that has fewer parameters than others in its batch.
            momentum = select(path.scales[i] > 0.0, normal(stream.words(Purpose.MOMENTUM, i)), 0.0)
            kinetic += 0.5 * momentum * momentum
            self.total_momentum[i] = momentum
            for side in FORWARD, BACKWARD:
                path.positions[side][i] = self.draw.position[i]
                path.gradients[side][i] = self.draw.gradient[i]
                path.momenta[side][i] = self.end_momenta[side][i] = momentum
        self.initial_energy = self.draw.energy = kinetic - self.draw.log_density
        self.outcome, self.weight, self.acceptance = GROWING, 1.0, 0.0

    @kernel
    def absorb(self, log_density: float, stream: Stream, spans: Array[float], max_depth: int, hmc_steps: int) -> None:
        """Take in the state at the end that has just moved. `hmc_steps` is zero for NUTS."""
        path, dimension = self.trajectory, self.total_momentum.size
        momentum = path.momenta[path.side()]
        # Leaf n of a subtree completes one span for each trailing one bit of n. Leaf 3 is 0b11: it joins leaf 2,
        # then the span of leaves 0 and 1, and the result waits at level 2.
        leaf, joins = path.steps + 1 - (1 << path.depth), 0
        while hmc_steps == 0 and ((leaf >> joins) & 1) == 1:
            joins += 1
        span, kinetic = Span.at(spans, joins, dimension), 0.0
        for i in parallel(dimension):
            span.first[i] = span.last[i] = span.total[i] = momentum[i]
            kinetic += 0.5 * momentum[i] * momentum[i]
        energy = kinetic - log_density
        error = energy - self.initial_energy
        # NaN fails both comparisons. An energy of −∞ comes from a pole of the density, which has no mass.
        is_sound = error <= MAX_ENERGY_ERROR and error > -INFINITY
        weight = select(is_sound, exp(min(-error, MAX_LOG_WEIGHT)), 0.0)
        self.acceptance += min(weight, 1.0)
        self.doublings = path.depth + 1
        words = stream.words(Purpose.LEAF, path.steps)
        if not is_sound:
            self.outcome = DIVERGED
        elif hmc_steps == 0:
            self.offer(leaf, weight, log_density, energy, uniform(words[0], words[1]))
            self.close_spans(span, spans, joins, max_depth, uniform(words[2], words[3]))
        elif path.steps + 1 == hmc_steps:
            self.outcome = FINISHED
            if uniform(words[0], words[1]) < weight:
                self.draw.set(path.positions[FORWARD], path.gradients[FORWARD], log_density, energy)
        path.count_step()

    @kernel
    def offer(self, leaf: int, weight: float, log_density: float, energy: float, chance: float) -> None:
        """Keep each leaf as the candidate with its share of the subtree's weight so far.

        In the end every leaf has its share of the whole subtree, as if the halves had been merged in pairs.
        """
        path = self.trajectory
        self.subtree_weight = select(leaf == 0, weight, self.subtree_weight + weight)
        if leaf == 0 or chance * self.subtree_weight < weight:
            self.candidate.set(path.positions[path.side()], path.gradients[path.side()], log_density, energy)

    @kernel
    def close_spans(self, span: Span, spans: Array[float], joins: int, max_depth: int, chance: float) -> None:
        path, level, may_go_on = self.trajectory, 0, True
        while may_go_on and level < joins:
            may_go_on = join(Span.at(spans, level, span.total.size), span)
            level += 1
        if not may_go_on:
            self.outcome = FINISHED  # a subtree that turned inside itself gives no candidate and no weight
        elif joins == path.depth:
            self.merge_subtree(span, max_depth, chance)

    @kernel
    def merge_subtree(self, subtree: Span, max_depth: int, chance: float) -> None:
        path, candidate = self.trajectory, self.candidate
        # Favouring the new half moves farther, and keeps the target.
        if chance * self.weight < self.subtree_weight:
            self.draw.set(candidate.position, candidate.gradient, candidate.log_density, candidate.energy)
        self.weight += self.subtree_weight
        near, far = self.end_momenta[path.side()], self.end_momenta[1 - path.side()]
        may_go_on = join(Span(far, near, self.total_momentum), subtree)
        for i in parallel(near.size):
            near[i] = subtree.last[i]
            self.total_momentum[i] = subtree.total[i]
        self.outcome = select(may_go_on, select(path.depth + 1 == max_depth, TOO_DEEP, GROWING), FINISHED)
