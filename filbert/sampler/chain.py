"""A Markov chain as a resumable state machine, and the two kernels that place it."""

from dataclasses import dataclass

from filbert.kernel.frontend import kernel
from filbert.kernel.language import chain_index, clamp, is_finite, parallel, real, select, sqrt, temporary
from filbert.kernel.state import State, Vector
from filbert.kernel.values import Array, Row
from filbert.sampler.streams import Purpose, Stream
from filbert.sampler.tree import DIVERGED, GROWING, TOO_DEEP, Tree
from filbert.sampler.warmup.step_size import StepSize
from filbert.shaders.leapfrog import FORWARD, Density, Geometry, Request, leapfrog_step
from filbert.shaders.philox import Key, uniform

START_RADIUS, START_ATTEMPTS = 2.0, 100
# A chain keeps the first of this many valid starts, unless its log density is this many times another's. That
# leaves starts dispersed, and avoids those, such as an explosive recurrence, from which no step is ever accepted.
START_CANDIDATES, START_RATIO = 16, 1000.0
SCALE_LIMIT = 1e15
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
# A row of the window has a draw's position, its gradient, and these.
NOTES = "log_density", "diverged", "steps"
# The entries of `control`, which the host sets between dispatches.
MIN_STEPS, MAX_STEPS = range(2)


@dataclass(frozen=True)
class Job:
    """What all chains of a run share. `draws` and `statistics` have a row for each kept draw."""

    chains: int  # of each item
    dimension: int  # of a kept draw, which has no padding
    kept_warmup: int
    thin: int
    max_depth: int
    window_rows: int
    spans: Row[float]
    window: Row[float]
    jumps: Row[float]  # a row for each depth
    draws: Row[float]
    statistics: Row[float]


class Orders(State):
    """What the host asks of a chain."""

    key_low: int
    key_high: int
    stop: int  # the chain waits after this many transitions
    tune: int  # how many of them are warm-up
    stride: int  # between the warm-up draws that go in the window, counting back from the stop
    depth: int  # the most doublings, which warm-up may set below the user's limit
    hmc_steps: int  # zero for NUTS


class Chain(State):
    """A new chain first looks for a start, by steps of size zero, which only evaluate."""

    # Vectors of whole cache lines need no masks, and no load spans two lines.
    alignment = 8

    orders: Orders
    draw: int  # transitions finished, warm-up included
    has_started: bool
    attempts: int  # to find a start
    valid_starts: int
    is_moving: bool  # the trajectory is ready for its next step
    divergences: int  # after warm-up, thinned draws included
    too_deep: int
    steps_taken: float  # by all trees, warm-up included
    recent_steps: int  # in the last dispatch
    recent_doublings: int
    initial: Vector  # the position that the user gave, or NaN where any will do
    origin: Vector  # of the current draw, while jumps are measured
    centre: Vector  # of the posterior, roughly
    tree: Tree
    step_size: StepSize

    @kernel
    def has_work(self) -> bool:
        return self.draw < self.orders.stop and (self.has_started or self.attempts < START_ATTEMPTS)

    @kernel
    def stream(self, job: Job, number: int) -> Stream:
        return Stream(Key(self.orders.key_low, self.orders.key_high), chain_index() % job.chains, number)

    @kernel
    def prepare_step(self, job: Job) -> None:
        if not self.is_moving:
            self.is_moving = True
            if self.has_started:
                size, is_hmc = self.step_size, self.orders.hmc_steps > 0
                self.tree.begin(self.stream(job, self.draw), size.at(self.draw), size.matched_limit > 0.0, is_hmc)
            else:
                self.propose_start(self.stream(job, self.attempts))

    @kernel
    def absorb_step(self, log_density: float, job: Job, geometry: Geometry, has_groups: bool) -> None:
        tree, orders = self.tree, self.orders
        if self.has_started:
            tree.absorb(log_density, self.stream(job, self.draw), job.spans, orders.depth, orders.hmc_steps)
            if orders.stop == orders.tune and (tree.outcome != GROWING or tree.trajectory.depth == tree.doublings):
                self.measure_jump(job)
            if tree.outcome != GROWING:
                self.finish_draw(job, geometry, has_groups)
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
        path, point, bad_slopes = self.tree.trajectory, self.tree.draw, 0.0
        for i in parallel(self.initial.size):
            bad_slopes += select(is_finite(path.gradients[FORWARD][i]), 0.0, 1.0)
        if is_finite(log_density) and bad_slopes == 0.0:
            if self.valid_starts == 0 or point.log_density < -START_RATIO * (abs(log_density) + 1.0):
                point.set(path.positions[FORWARD], path.gradients[FORWARD], log_density, 0.0)
            self.valid_starts += 1
        self.is_moving, self.attempts = False, self.attempts + 1
        if self.valid_starts == START_CANDIDATES or (self.valid_starts > 0 and self.attempts == START_ATTEMPTS):
            self.has_started = True
            # The first inverse metric is 1/|gradient|.
            for i in parallel(self.initial.size):
                slope = point.gradient[i]
                scale = select(slope != 0.0, clamp(1.0 / sqrt(abs(slope)), 1 / SCALE_LIMIT, SCALE_LIMIT), 1.0)
                path.scales[i] *= scale
                point.gradient[i] = slope * scale

    @kernel
    def finish_draw(self, job: Job, geometry: Geometry, has_groups: bool) -> None:
        tree, orders, number = self.tree, self.orders, self.draw - self.orders.tune + 1
        too_deep = tree.outcome == TOO_DEEP and orders.depth == job.max_depth
        if number > 0:
            self.divergences += tree.outcome == DIVERGED
            self.too_deep += too_deep
        else:
            self.step_size.learn(tree.acceptance / tree.trajectory.steps)
            left = orders.stop - self.draw - 1
            if left % orders.stride == 0 and left // orders.stride < job.window_rows:
                self.note(job, left // orders.stride)
        if select(number > 0, number % job.thin == 0, self.draw < job.kept_warmup):
            row = select(number > 0, job.kept_warmup + number // job.thin - 1, self.draw)
            self.record(job, row, too_deep, geometry, has_groups)
        self.draw += 1
        self.steps_taken += tree.trajectory.steps
        self.is_moving, self.recent_doublings = False, tree.doublings

    @kernel
    def measure_jump(self, job: Job) -> None:
        """Add the draw as it stands to the sums for each limit on the depth that would have ended it here."""
        tree, width, has_ended = self.tree, self.initial.size, self.tree.outcome != GROWING
        for level in range(tree.doublings - 1, select(has_ended, job.max_depth, tree.doublings)):
            sums = job.jumps.row(level, 2 * width + 1)
            for i in parallel(width):
                position, origin = tree.draw.position[i], self.origin[i]
                jump, middle = position - origin, position + origin - 2.0 * self.centre[i]
                sums[i] += jump * jump
                sums[width + i] += jump * jump * middle * middle
            sums[2 * width] += tree.trajectory.steps
        for i in parallel(width * has_ended):
            self.origin[i] = tree.draw.position[i]

    @kernel
    def note(self, job: Job, row: int) -> None:
        tree, width = self.tree, self.initial.size
        notes = job.window.row(row, 2 * width + len(NOTES))
        for i in parallel(width):
            notes[i], notes[width + i] = tree.draw.position[i], tree.draw.gradient[i]
        values = {
            "log_density": tree.draw.log_density,
            "diverged": tree.outcome == DIVERGED,
            "steps": tree.trajectory.steps,
        }
        for name in NOTES:
            notes[2 * width + NOTES.index(name)] = values[name]

    @kernel
    def record(self, job: Job, row: int, too_deep: bool, geometry: Geometry, has_groups: bool) -> None:
        tree, path, width = self.tree, self.tree.trajectory, self.initial.size
        position, log_density = job.draws.row(row, job.dimension), tree.draw.log_density
        for i in parallel(job.dimension):
            position[i] = tree.draw.position[i]
        if has_groups:
            log_density -= geometry.centring.expand(path.groups, position, temporary(width), temporary(width))
        values = {
            "diverging": tree.outcome == DIVERGED,
            "energy": tree.draw.energy,
            "reached_max_treedepth": too_deep,
            "lp": log_density,
            "acceptance_rate": tree.acceptance / path.steps,
            "step_size": path.step_size,
            "tree_depth": select(self.orders.hmc_steps > 0, 0, tree.doublings),
            "n_steps": path.steps,
        }
        for name in STATISTICS:
            job.statistics[row * len(STATISTICS) + STATISTICS.index(name)] = values[name]

    @kernel
    def steps_wanted(self, fewest: int, most: int) -> int:
        """How many steps to ask for: those of a tree as deep as the last, or else of one more doubling."""
        taken, orders = self.tree.trajectory.steps, self.orders
        likely = max((1 << max(self.recent_doublings, self.tree.trajectory.depth + 1)) - 1 - taken, fewest)
        wanted = select(orders.hmc_steps > 0, orders.hmc_steps - taken, min(likely, (1 << orders.depth) - 1 - taken))
        return clamp(select(self.has_started, wanted, 1), 1, most)


@kernel
def sample_on_device(
    density: Density, geometry: Geometry, has_groups: bool, chain: Chain, job: Job, control: Array[int]
) -> None:
    """The tree builder beside the gradient. It advances each chain by a budget of steps."""
    chain.recent_steps = 0
    while chain.recent_steps < control[MAX_STEPS] and chain.has_work():
        chain.prepare_step(job)
        log_density = leapfrog_step(density, geometry, has_groups, chain.tree.trajectory)
        chain.absorb_step(log_density, job, geometry, has_groups)
        chain.recent_steps += 1


@kernel
def build_on_host(
    geometry: Geometry,
    has_groups: bool,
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
        chain.absorb_step(real(log_densities[step]), job, geometry, has_groups)
        step += 1
    request.count = 0
    if chain.has_work():
        chain.prepare_step(job)
        request.trajectory.copy_from(path)
        request.count = chain.steps_wanted(control[MIN_STEPS], control[MAX_STEPS])
