"""The tree builder against the recursive oracle, leaf by leaf."""

import numpy as np
import pytest
from scipy import stats

from filbert import Model
from filbert.graph.compile import Precision, compile_graph
from filbert.kernel.device import StateBuffers
from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import chain_index
from filbert.kernel.program import build_program
from filbert.kernel.values import Row
from filbert.models.binding import bind
from filbert.sampler.stepper import geometry_argument
from filbert.sampler.streams import Stream
from filbert.sampler.tree import DIVERGED, GROWING, TOO_DEEP, Tree
from filbert.shaders.leapfrog import Geometry, leapfrog_step
from filbert.shaders.philox import Key
from tests.support import oracle

MAX_DEPTH = 6
MODEL = "data s[k]\nx[k] ~ Flat()\ntarget += -0.5 * square(x / s) - 0.05 * x ** 4"
SCALES, METRIC = np.array([0.4, 1.0, 1.1, 3.0]), np.array([0.5, 1.0, 0.9, 2.0])
DIRECTIONS = np.vstack([np.linalg.qr(np.random.default_rng(0).normal(size=(4, 2))).Q.T, np.zeros((6, 4))])
STRETCHES = np.array([0.3, -0.2, 0, 0, 0, 0, 0, 0])
FACTOR = np.sqrt(METRIC)[:, None] * (np.eye(4) + DIRECTIONS.T * STRETCHES @ DIRECTIONS)


def target(x):
    with np.errstate(all="ignore"):
        return np.sum(-0.5 * (x / SCALES) ** 2 - 0.05 * x**4), -x / SCALES**2 - 0.2 * x**3


@kernel
def begin(tree: Tree, key: Key):
    tree.begin(Stream(key, chain_index(), 0), tree.trajectory.step_size, chain_index() % 2 == 1, False)


@kernel
def grow(density, geometry: Geometry, tree: Tree, key: Key, spans: Row[float]):
    while tree.outcome == GROWING:
        tree.absorb(
            leapfrog_step(density, geometry, False, tree.trajectory), Stream(key, chain_index(), 0), spans, MAX_DEPTH, 0
        )


class Forest:
    """Trees that have drawn their momenta and directions. Every second one takes matched steps."""

    def __init__(self, device, positions, step_sizes):
        self.device, self.count = device, len(positions)
        self.trees = trees = StateBuffers.zeros(Tree, device, self.count, 4, Type.F64)
        trees.field("draw.position")[:], trees.field("trajectory.step_size")[:] = positions, step_sizes
        trees.field("draw.log_density")[:], trees.field("draw.gradient")[:] = zip(*map(target, positions), strict=True)
        trees.field("trajectory.scales")[:], trees.field("trajectory.blocks")[:] = np.sqrt(METRIC), 1
        trees.field("draw.gradient")[:] = trees.field("draw.gradient") @ FACTOR
        device.prepare(build_program(begin), self.count, {"tree": trees, "key": Key(5, 0)}).run()

    def oracle(self, chain):
        names = "trajectory.positions", "trajectory.momenta", "trajectory.step_size", "trajectory.directions"
        position, momentum, step_size, directions = (self.trees.field(name)[chain].copy() for name in names)
        start = oracle.start(target, position, np.linalg.solve(FACTOR.T, momentum))
        return oracle.Nuts(target, start, step_size, FACTOR @ FACTOR.T, directions, MAX_DEPTH, chain % 2)

    def grow(self):
        graph = bind(Model(MODEL), {"s": SCALES}).density_graph
        compiled = compile_graph(grow, graph, Precision.F64, self.device)
        spans = self.device.allocate(Type.F64, self.count, 3 * MAX_DEPTH * 4)
        arguments = compiled.arguments(graph, self.device) | {"tree": self.trees, "key": Key(5, 0), "spans": spans}
        tables = self.device.put([DIRECTIONS.ravel(), STRETCHES])
        arguments["geometry"] = geometry_argument(self.count, 8, 0, *tables, None, None)
        self.device.prepare(compiled.program, self.count, arguments).run()


def leaves_of(tree, draws):
    distances = np.abs(draws[:, None] - np.array([point.position for point in tree.points])).max(axis=2)
    assert distances.min(axis=1).max() < 1e-7
    return distances.argmin(axis=1)


def test_trees_end_where_the_oracles_do(device):
    random = np.random.default_rng(0)
    forest = Forest(
        device, random.normal(size=(4000, 4)) * SCALES, np.exp(random.uniform(np.log(0.01), np.log(1.3), 4000))
    )
    oracles = [forest.oracle(chain) for chain in range(forest.count)]
    backward = forest.trees.field("trajectory.directions") & 1
    forest.grow()
    field = forest.trees.field
    assert field("trajectory.steps").tolist() == [len(nuts.acceptances) for nuts in oracles]
    assert (field("outcome") == DIVERGED).tolist() == [nuts.diverged for nuts in oracles]
    assert (field("outcome") == TOO_DEEP).tolist() == [nuts.reached_limit for nuts in oracles]
    np.testing.assert_allclose(field("acceptance"), [sum(nuts.acceptances) for nuts in oracles], 1e-7, 1e-12)
    for chain, nuts in enumerate(oracles):
        assert nuts.tree.chances[leaves_of(nuts.tree, field("draw.position")[[chain]])[0]] > 0
    # The sample has every kind of ending, in both directions, and subtrees that were given up part way.
    for direction in 0, 1:
        assert len(set(field("outcome")[backward == direction])) == 3
    assert np.count_nonzero(field("trajectory.steps") & (field("trajectory.steps") + 1)) > 50


@pytest.mark.parametrize("step_size", [0.25, 0.5, 0.7])
def test_each_leaf_is_drawn_as_often_as_the_oracle_says(device, step_size):
    count = 6000
    for source in range(3):
        forest = Forest(device, np.tile([0.8, -1.5, 0.3, 1.0], (count, 1)), step_size)
        nuts = forest.oracle(source)
        for buffer in forest.trees.buffers:
            buffer.array[:] = buffer.array[source]
        forest.grow()
        counts = np.bincount(leaves_of(nuts.tree, forest.trees.field("draw.position")), minlength=len(nuts.tree.points))
        lowest, highest = stats.binom.interval(1 - 1e-7, count, nuts.tree.chances)
        assert ((lowest <= counts) & (counts <= highest)).all()
