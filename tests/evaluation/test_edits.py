"""A trace serves a model that was edited only if the log density reads as it did."""

import pytest

import filbert
from filbert.core.trace_io import write_trace
from tests.support.statistics import sample

MODEL = """data x[row], g[row] in group from 0, y[row]
dim group = 3; dim terms = 2
def link(a) = 2 * a * sum(arange(terms))
def next(state, step) = state / 2 + step
b ~ Normal(0, 100)
turn ~ VonMises(0, 1)
u[group] ~ Normal(0, 1)
level = link(b) * x
y ~ Normal(level + u[g] + cos(turn) + scan(next, 0, x)[1:], 1)
s ~ Normal(0, 1); target += -s ** 2 / 9
"""
pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("edits") / "trace.nc"
    write_trace(sample(MODEL, {"x": [1, 2, 3], "g": [1, 2, 2], "y": [2, 5, 5]}, draws=50), path)
    return filbert.read_trace(path)


@pytest.mark.parametrize("function", [filbert.predict, filbert.log_likelihood, filbert.loo, filbert.kfold])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("0, 100", "0, 101", "Line 5"),
        ("[1:], 1)", "[1:], 2)", "Line 9"),
        ("(b) * x", "(b) * x / 10", "Line 9"),
        ("2 * a", "exp(a)", "Line 9"),
        ("state / 2", "state / 3", "Line 9"),
        ("next, 0", "next, 1", "Line 9"),
        ("terms = 2", "terms = 3", "Line 9"),
        ("from 0", "from 1", "Line 9"),
        ("s ~ N", "target += -s ** 2 / 9; s ~ N", "Line 10"),
        ("; target += -s ** 2 / 9", "", "another `~` or `target"),
    ],
)
def test_another_density_is_refused(trace, function, old, new, words):
    with pytest.raises(filbert.TraceError, match=words):
        function(MODEL.replace(old, new), trace)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("level =", "twice := 2 * b  # a generated quantity\nlevel :="),
        ("y ~ Normal(level + u[g]", "mean := level + u[g]\ny ~ Normal(mean"),
        ("Normal(0, 100)", "Normal(sigma=1e2, mu=0, init=1)"),
        ("link", "doubled"),
        ("(a) = 2 * a", "(slope) = 2 * slope"),
    ],
)
def test_the_same_density_is_accepted(trace, old, new):
    edited, expected = (filbert.predict(model, trace, seed=1) for model in (MODEL.replace(old, new), MODEL))
    assert edited["posterior_predictive"]["y"].equals(expected["posterior_predictive"]["y"])


def test_an_argument_is_not_taken_for_the_parameter_that_it_shadows():
    model = "data y[row]; a ~ Normal(0, 1); b ~ Normal(0, 1); c = a\ndef f(a) = a + c\ny ~ Normal(f(b), 1)"
    with pytest.raises(filbert.TraceError, match="Line 3"):
        filbert.predict(model.replace("a + c", "a + a"), sample(model, {"y": [3, 3]}, draws=10))


def test_a_generated_quantity_can_be_added(trace):
    drawn = filbert.predict(MODEL + "twice := 2 * b", trace, var_names=["twice"])["posterior_predictive"]
    assert (drawn["twice"] == 2 * trace["posterior"]["b"]).all()
