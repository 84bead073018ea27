"""A Markov chain as a resumable state machine, and the two kernels that place it."""

from dataclasses import dataclass

from filbert.kernel.frontend import kernel
from filbert.kernel.language import chain_index, clamp, is_finite, parallel, real, select
from filbert.kernel.state import State, Vector
from filbert.kernel.values import Array, Row
from filbert.sampler.streams import Purpose, Stream
from filbert.sampler.tree import DIVERGED, GROWING, TOO_DEEP, Tree
from filbert.sampler.warmup import Warmup
from filbert.shaders.leapfrog import FORWARD, Density, Request, leapfrog_step
from filbert.shaders.philox import Key, uniform

START_RADIUS, START_ATTEMPTS = 2.0, 100
# A chain keeps the first of this many valid starts, unless its log density is this many times another's. That
# leaves starts dispersed, and avoids those, such as an explosive recurrence, from which no step is ever accepted.
START_CANDIDATES, START_RATIO = 16, 1000.0
STATISTICS = (
    "diverging",
    "energy",
    "reached_max_treedepth",
    "lp",
    "acceptance_rate",
    "step_size",
    "tree_depth",
    "n_steps",
)
# The entries of `control`, which the host sets between dispatches.
STOP_DRAW, MIN_STEPS, MAX_STEPS = range(3)


@dataclass(frozen=True)
class Job:
    """What all chains of a run share. `draws` and `statistics` have a row for each kept draw."""

    key: Key
    tune: int
    kept_warmup: int
    thin: int
    target_accept: float
    max_depth: int
    hmc_steps: int  # zero for NUTS
    spans: Row[float]
    draws: Row[float]
    statistics: Row[float]


class Chain(State):
    """All zeros is a new chain. It first looks for a start, by steps of size zero, which only evaluate."""

    draw: int  # transitions finished, warm-up included
    has_started: bool
    attempts: int  # to find a start
    valid_starts: int
    is_moving: bool  # the trajectory is ready for its next step
    divergences: int  # after warm-up, thinned draws included
    too_deep: int
    steps_taken: float  # by all trees, warm-up included
    recent_doublings: int
    initial: Vector  # the position that the user gave, or NaN where any will do
    tree: Tree
    warmup: Warmup

    @kernel
    def has_work(self, stop_draw: int) -> bool:
        return self.draw < stop_draw and (self.has_started or self.attempts < START_ATTEMPTS)

    @kernel
    def prepare_step(self, job: Job) -> None:
        if not self.is_moving:
            self.is_moving = True
            if self.has_started:
                step_size = self.warmup.next_step_size(self.draw < job.tune)
                self.tree.begin(Stream(job.key, chain_index(), self.draw), step_size, job.hmc_steps > 0)
            else:
                self.propose_start(Stream(job.key, chain_index(), self.attempts))

    @kernel
    def absorb_step(self, log_density: float, job: Job) -> None:
        tree = self.tree
        if self.has_started:
            tree.absorb(log_density, Stream(job.key, chain_index(), self.draw), job.spans, job.max_depth, job.hmc_steps)
            if tree.outcome != GROWING:
                self.finish_draw(job)
        else:
            self.judge_start(log_density)

    @kernel
    def propose_start(self, stream: Stream) -> None:
        path = self.tree.trajectory
        for i in parallel(self.initial.size):
            words = stream.words(Purpose.START, i)
            anywhere = START_RADIUS * (2.0 * uniform(words[0], words[1]) - 1.0)
            path.positions[FORWARD][i] = self.tree.candidate.position[i] = select(
                is_finite(self.initial[i]), self.initial[i], anywhere
            )
            path.momenta[FORWARD][i] = path.gradients[FORWARD][i] = 0.0

    @kernel
    def judge_start(self, log_density: float) -> None:
        path, bad_slopes = self.tree.trajectory, 0.0
        for i in parallel(self.initial.size):
            bad_slopes += select(is_finite(path.gradients[FORWARD][i]), 0.0, 1.0)
        if is_finite(log_density) and bad_slopes == 0.0:
            if self.valid_starts == 0 or self.tree.draw.log_density < -START_RATIO * (abs(log_density) + 1.0):
                self.tree.draw.set(path.positions[FORWARD], path.gradients[FORWARD], log_density, 0.0)
            self.valid_starts += 1
        self.is_moving, self.attempts = False, self.attempts + 1
        if self.valid_starts == START_CANDIDATES or (self.valid_starts > 0 and self.attempts == START_ATTEMPTS):
            self.has_started = True
            self.warmup.begin(self.tree.draw, path.inverse_metric)

    @kernel
    def finish_draw(self, job: Job) -> None:
        tree, number = self.tree, self.draw - job.tune + 1
        if self.draw < job.tune:
            self.warmup.learn(tree, self.draw, job.tune, job.target_accept)
        else:
            self.divergences += tree.outcome == DIVERGED
            self.too_deep += tree.outcome == TOO_DEEP
        if select(number > 0, number % job.thin == 0, self.draw < job.kept_warmup):
            self.record(job, select(number > 0, job.kept_warmup + number // job.thin - 1, self.draw))
        self.draw += 1
        self.steps_taken += tree.trajectory.steps
        self.is_moving, self.recent_doublings = False, tree.doublings

    @kernel
    def record(self, job: Job, row: int) -> None:
        tree, path = self.tree, self.tree.trajectory
        for i in parallel(self.initial.size):
            job.draws.row(row, self.initial.size)[i] = tree.draw.position[i]
        values = {
            "diverging": tree.outcome == DIVERGED,
            "energy": tree.draw.energy,
            "reached_max_treedepth": tree.outcome == TOO_DEEP,
            "lp": tree.draw.log_density,
            "acceptance_rate": tree.acceptance / path.steps,
            "step_size": path.step_size,
            "tree_depth": select(job.hmc_steps > 0, 0, tree.doublings),
            "n_steps": path.steps,
        }
        for name in STATISTICS:
            job.statistics[row * len(STATISTICS) + STATISTICS.index(name)] = values[name]

    @kernel
    def steps_wanted(self, job: Job, fewest: int, most: int) -> int:
        """How many steps to ask for: those of a tree as deep as the last, or else of one more doubling."""
        taken = self.tree.trajectory.steps
        likely = max((1 << max(self.recent_doublings, self.tree.trajectory.depth + 1)) - 1 - taken, fewest)
        wanted = select(job.hmc_steps > 0, job.hmc_steps - taken, min(likely, (1 << job.max_depth) - 1 - taken))
        return clamp(select(self.has_started, wanted, 1), 1, most)


@kernel
def sample_on_device(density: Density, chain: Chain, job: Job, control: Array[int]) -> None:
    """The tree builder beside the gradient. It advances each chain by a budget of steps."""
    steps = 0
    while steps < control[MAX_STEPS] and chain.has_work(control[STOP_DRAW]):
        chain.prepare_step(job)
        chain.absorb_step(leapfrog_step(density, chain.tree.trajectory), job)
        steps += 1


@kernel
def build_on_host(
    chain: Chain,
    job: Job,
    control: Array[int],
    request: Request,
    positions: Row[float],
    momenta: Row[float],
    gradients: Row[float],
    log_densities: Row[float],
) -> None:
    """Take in the steps that `leapfrog_chain` made, as far as the tree needs them, and ask for more."""
    path, dimension, step = chain.tree.trajectory, chain.initial.size, 0
    while step < request.count and chain.is_moving:
        side = path.side()
        for i in parallel(dimension):
            path.positions[side][i] = positions.row(step, dimension)[i]
            path.momenta[side][i] = momenta.row(step, dimension)[i]
            path.gradients[side][i] = gradients.row(step, dimension)[i]
        chain.absorb_step(real(log_densities[step]), job)
        step += 1
    request.count = 0
    if chain.has_work(control[STOP_DRAW]):
        chain.prepare_step(job)
        request.trajectory.copy_from(path)
        request.count = chain.steps_wanted(job, control[MIN_STEPS], control[MAX_STEPS])
