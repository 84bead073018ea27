import random
import re
from pathlib import Path

import numpy as np
import pytest

import filbert
from filbert import Model, ModelError
from filbert.graph.compile import evaluate
from filbert.models.binding import bind

DATA = {"y": [1.0, 2.0, 3.0], "x": [0.0, 1.0, 2.0], "w": [1.0, 1.0, 1.0], "g": ["a", "b", "a"], "n": [10, 20, 10]}
HEAD = "data y[row]\nmu ~ Normal(0, 1)\n"


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        (HEAD + "y ~ normal(mu, 1)", 3, 5, "Did you mean `Normal`"),
        (HEAD + "y ~ Normal(mue, 1)", 3, 12, "`mue` is not defined. Did you mean `mu`"),
        (HEAD + "y ~ Normal(mu)", 3, 5, "is missing `sigma`"),
        (HEAD + "y ~ Normal(mu, 1, 2)", 3, 5, "too many arguments"),
        (HEAD + "y ~ Normal(mu, sigm=1)", 3, 16, "no argument `sigm`. Did you mean `sigma`"),
        (HEAD + "y ~ Normal(sigma=1, mu)", 3, 21, "cannot follow"),
        (HEAD + "y ~ Normal(mu, mu=1)", 3, 16, "given twice"),
        (HEAD + "y ~ Normal(mu, 1\nz ~ Normal(0, 1)", 3, 11, "never closed"),
        (HEAD + "y ~ Normal(mu ^ 2, 1)", 3, 15, r"Write a power as `\*\*`"),
        (HEAD + "y ~ Normal(2 mu, 1)", 3, 14, "operator or a comma missing"),
        (HEAD + "m = mu +\ny ~ Normal(m, 1)", 3, 9, "ends too early"),
        (HEAD + "y ~ mu", 3, 5, "a distribution"),
        (HEAD + "y ~ Normal(inv_logit(mu), 1)", 3, 12, "Did you mean `sigmoid`"),
        (HEAD + "yy ~ Normal(mu, 1)", 1, 6, "`y` is never used.*`yy` a misspelling"),
        (HEAD + "y[row] ~ Normal(mu, 1)", 3, 3, "`row` is a dimension, not a value"),
        (HEAD + "mu ~ Normal(y, 1)", 3, 1, "already declared on line 2"),
        (HEAD + "y - mu ~ Normal(0, 1)", 3, 5, "only data or a new name"),
        (HEAD + "k ~ Poisson(y)", 3, 1, "discrete parameter"),
        (HEAD + "z ~ Normal(y, 1)", 3, 12, "larger than the left side"),
        (HEAD + "z[k] ~ Normal(sum(y), 1)", 3, 3, "nothing gives the size of `k`"),
        (HEAD + "y ~ Normal(mu, -1)", 3, 16, "`sigma` of Normal must be positive, but it is -1"),
        (HEAD + "y ~ Uniform(3, 1)", 3, 16, "must be above the lower bound"),
        (HEAD + "b[2] ~ Flat()\ny ~ Normal(b[2], 1)", 4, 12, "count from 0 to 1"),
        (HEAD + "b[2] ~ Flat()\ny ~ Normal(b + y, 1)", 4, 14, "differ in length"),
        (HEAD + "y ~ Normal(y[mu], 1)", 3, 12, "cannot depend on a parameter"),
        (HEAD + "y ~ Categorical([0.5, 0.5], upper=0.5)", 3, 1, "Categorical has no log CDF"),
        (HEAD + "y ~ Censored(Normal(mu, 1))", 3, 5, "needs `left=`"),
        (HEAD + "y ~ Mixture([0.5, 0.5], [Normal(mu, 1)])", 3, 5, "2 weights, for 1 components"),
        (HEAD + "y ~ Mixture([0.5, 0.6], Normal(mu, [1, 2]))", 3, 13, "sum to 1"),
        (HEAD + "y ~ Mixture([0.5, 0.5], [Normal(mu, 1), Poisson(1)])", 3, 5, "all discrete or all continuous"),
        (HEAD + "y ~ MvNormal(mu, [[1, 0], [0, 1]])", 3, 18, "differ in length|for outcomes of"),
        (HEAD + "y ~ Normal(mu, 1, ordered=True)", 3, 27, "is for parameters"),
        ("p ~ Dirichlet(1)", 1, 1, "needs a last dimension"),
        ("L[3] ~ LKJCholesky(1)", 1, 1, "square matrix"),
        ("z ~ Hurdle(0.5, Normal(0, 1))", 1, 1, "is for observations"),
        ("def f(a) = f(a)\ntarget += f(1)", 1, 5, "in terms of itself"),
        ("def f(a) = a\ntarget += scan(f, 0, [1, 2])", 2, 16, "must take 2 arguments"),
        ("def f(a, b) = [a, b]\ntarget += scan(f, 0, [1, 2])", 2, 11, "the first state is a scalar"),
        ("def f(t, y) = y\ntarget += ode(f, 1, [2, 1])", 2, 11, "must not decrease"),
        ("target += reshape([1, 2, 3], [2, 2])", 1, 11, "do not fill"),
        ("a = b\nb = a + 1\ntarget += a", 1, 1, "defined in terms of itself"),
        ("mu ~ Normal(0, 1)\ny ~ Normal(mu, 1)", 2, 1, "nothing uses, but the data has `y`"),
        ("data y[row], w[col]\ntarget += y * w", 2, 13, "`row` and `col` cannot be combined"),
        ("data g[row], n[row]\na[g] ~ Flat()\nb[n] ~ Flat()\ntarget += a[n]", 4, 11, "`n` picks from `n`"),
        ("data n[row]\nb[n] ~ Flat()\ntarget += b[0]", 3, 11, "ambiguous"),
        ('data g[row]\na[g] ~ Flat()\ntarget += a["c"]', 3, 11, "has no label 'c'"),
        ("data x[row]\nb[3] ~ Flat()\ntarget += b[x]", 3, 13, "indexes only its own dimension"),
        ("data x[3]\nb[3] ~ Flat()\ntarget += b[x]", 3, 13, "indexes only its own dimension"),
        ("b[3] ~ Flat()\ntarget += b[[True, False, True]]", 2, 13, "a condition cannot select"),
        ("data x[3]\nlarge = x > 0\ntarget += x[large]", 3, 13, "a condition cannot select"),
        ("b[2] ~ Normal(0, 1, lower=[0, inf - inf])", 1, 27, "must be finite"),
        ("def f(a) = (b = c, c = a, b)\ntarget += f(1)", 1, 17, "`c` is used before `f` gives it a value"),
        ("def f(a) = (a = 2 * a, a)\ntarget += f(1)", 1, 13, "`a` already has a value"),
        ("def f(a) = (b = a, b)\ntarget += f(1) + b", 2, 18, "`b` is not defined"),
        ("data x[row]\ntarget += sum_by(x, x)", 2, 21, "a column of labels"),
        ("data g[row]\nb[2] ~ Flat()\na[g] ~ Flat()\ntarget += b[g]", 4, 11, "`g` picks from `g`"),
        ("target += transpose(eye(2), [0, 0])", 1, 11, "list each axis"),
        ("target += broadcast_to([1, 2], [2, 1])", 1, 11, "is larger than"),
        (HEAD + "y ~ Normal(mu, 1, init=1)", 3, 24, "is for parameters"),
        ("x = " + "-(" * 200 + "pi" + ")" * 200, 1, 105, "nest at most"),
    ],
)
def test_a_mistake_is_explained_at_its_place(text, line, column, message):
    with pytest.raises(ModelError, match=message) as caught:
        bind(Model(text), DATA)
    assert (caught.value.line, caught.value.column) == (line, column)
    assert f"Line {line}, column {column}" in str(caught.value)
    assert text.split("\n")[line - 1][column - 1 :][:10] in str(caught.value)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("-2 ** 2", -4),
        ("2 ** -1 ** 2", 0.5),
        ("1 - 2 - 3 / 4 * 2", -2.5),
        ("sum(y > 1) + 10 * sum((y >= 1) & (y != 2)) + 100 * sum((y < 2) | (y == 3))", 222),
        ("sd(y) + mean(y)", 3),
        ("[1, 0, -1] @ y", -2),
        ("det([[0, 1], [0, 2]]) + det([[0, 1], [2, 3]]) + all(y) + any(y > 3)", -1),
        ("sum([[1, 2], [3, 4]] @ [[0, 1], [1, 1]], axis=0)[1] + y[0]", 11),
        ("sum([mu, 2, mu * mu] * y)", 2 + 4 + 12),
        ("(y[-1] +\n  # a comment\n  y[0])", 4),
        ("logit(sigmoid(mu)) * pi", 2 * np.pi),
        ("`mu` * twice(sum(y), by=mu)\ndef twice(mu, by) = mu * by", 24),
        ("sum(reshape(concatenate([y, mu * ones(row)]), [-1, row])[1] * arange(3) @ eye(row))", 6),
    ],
)
def test_expressions_read_as_in_numpy(expression, value):
    text = f"data y[row]; mu ~ Flat(); target += 0 * y\ntarget += {expression}"
    assert filbert.log_density(text, DATA, {"mu": 2})[0] == pytest.approx(value)


def test_statements_come_in_any_order_and_names_may_shadow_functions():
    text = "target ~ Normal(mean, sd)\nmean = mean(target) + μ\nsd = sd(target)\nμ ~ Flat()\ndata target[row]"
    assert filbert.log_density(text, {"target": [1, 2, 3]}, {"μ": 0})[0] == pytest.approx(-1 - 1.5 * np.log(2 * np.pi))


def test_labels_select():
    text = 'data g[row]\ndim k = ["slope", "level"]\nb[k] ~ Flat()\n'
    text += 'target += b["level"] * (g == "a") + 10 * sum(b[["slope", "slope"]])'
    assert filbert.log_density(text, DATA, {"b": {"level": 1, "slope": 0.5}})[0] == 2 + 3 * 10


def test_a_model_is_text_a_path_or_a_model(tmp_path):
    path = tmp_path / "m.model"
    path.write_bytes("\ufeffx ~ Normal(0, 1)\r\n".encode())
    for model in path, "x ~ Normal(0, 1)", Model("x ~ Normal(0, 1)"):
        assert filbert.log_density(model, None, {"x": 1})[1] == {"x": -1}
    for model, message in (str(path), "pass Path"), (Path("absent.model"), "cannot be read"), (3, "not int"):
        with pytest.raises(ModelError, match=message):
            filbert.sample(model)


@pytest.mark.parametrize(
    "text",
    [
        "#" * 100_001,
        "x[100000, 100000] ~ Normal(0, 1)",
        "x[20000000] ~ Normal(0, 1)",
        "x[100000] ~ Normal(0, 1)\ntarget += x[:, None] * x",
        "x0 ~ Normal(0, 1)\n" + "\n".join(f"x{n + 1} = tanh(x{n})" for n in range(3000)) + "\ntarget += x3000",
    ],
    ids=["text", "array", "dimension", "intermediate", "operations"],
)
def test_a_model_past_a_limit_is_refused(text):
    with pytest.raises(filbert.LimitError, match="limit"):
        filbert.sample(text)


def test_damaged_models_give_only_filberts_errors():
    text = """data y[row], x[row], g[row], n[row] in k
    s ~ HalfNormal(1) ; a[g] ~ Normal(0, s, lower=-1) ; b[k, 2] ~ Uniform(0, [1, 2])
    m := a[g] * x[::-1] ** 2 + sum(b[n, :], axis=1) - where(g == "a", b["10", 0], logcdf(Cauchy(0, s), y))
    log(y) ~ StudentT(3, mu=m, sigma=s) ; target += x @ x[:, None]"""
    tokens, chooser, accepted = re.findall(r'"\w+"|\w+|\*\*|[:+=]=|\n|\S', text), random.Random(0), 0
    assert bind(Model(text), DATA).dimension == 7
    for _ in range(3000):
        changed = list(tokens)
        for _ in range(chooser.randint(1, 2)):
            at = chooser.randrange(len(changed))
            alike = [token for token in tokens if token[0].isalnum() == changed[at][0].isalnum()]
            changed[at : at + 1] = chooser.choice(
                [[], [chooser.choice(tokens)], [chooser.choice(alike)], [chooser.choice(alike)]]
            )
        try:
            accepted += bool(bind(Model(" ".join(changed)), DATA).density_graph)
        except filbert.FilbertError:
            continue
    assert accepted > 50


@pytest.mark.parametrize("width", [0.05, 0.005])
def test_an_ode_sees_a_narrow_pulse_whose_peak_is_among_its_times(device, width):
    text = f"""k ~ Flat()
    def rate(t, y) = k * exp(-((t - 50.3) / {width}) ** 2)
    target += ode(rate, 0, [50.3, 100])[1]"""
    (value,) = evaluate([bind(Model(text), None).log_density], np.ones((1, 1)), device)
    assert value[0] == pytest.approx(width * np.sqrt(np.pi), abs=5e-6)


@pytest.mark.parametrize(("dosed", "start"), [("(t > a) & (t < b)", 0), ("(t >= a) & (t <= b)", 2000)])
def test_an_ode_keeps_its_tolerance_across_a_switch(device, dosed, start):
    text = f"""k ~ Flat(); a = {start}; b = a + 1.1
    def rate(t, y) = where({dosed}, 5, 0) - k * y
    target += ode(rate, 0, [a + 0.5, a + 3], start=a)[1]"""
    bound, k = bind(Model(text), None), 0.7
    value, gradient = evaluate([bound.log_density, *bound.gradients], np.array([[k]]), device)
    early, late = np.exp(-1.9 * k), np.exp(-3 * k)
    assert value[0] == pytest.approx(5 * (early - late) / k, abs=5e-6)
    assert gradient[0] == pytest.approx(5 * ((3 * late - 1.9 * early) / k - (early - late) / k**2), abs=5e-6)
