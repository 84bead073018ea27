import threading
import types

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import filbert
from filbert.core.batches import Batch
from filbert.evaluation import chunks
from filbert.evaluation.batch import batch
from filbert.evaluation.binder import Binder
from filbert.graph.node import values_at
from filbert.models.binding import bind, read_data
from filbert.models.model import as_model
from scripts.simulate_gallery import GALLERY, TRUTH
from tests.support.statistics import Z

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MEAN = "data y[row]; mu ~ Normal(0, 1); gap := mu - mean(y); y ~ Normal(mu, 1)"
GROUPS = "data y[row], g[row]; tau ~ HalfNormal(1); a[g] ~ Normal(0, tau); y ~ Normal(a[g], 1)"


def run(model, data, **options):
    return batch(model, data, **{"seed": 1, "progress": False, "chains": 2, "draws": 200, **options})


def datasets(count):
    random = np.random.default_rng(0)
    return [{"y": random.normal(number % 5, size=3 + number % 3)} for number in range(count)]


@pytest.fixture
def fitted(monkeypatch):
    """The keys of the items that are sampled."""
    seen, sample_many = [], chunks.sample_many
    monkeypatch.setattr(
        chunks, "sample_many", lambda bounds, keys, *rest: seen.extend(keys) or sample_many(bounds, keys, *rest)
    )
    return seen


def test_each_item_has_its_own_posterior_from_one_compilation(device):
    data, options = datasets(9), {"device": device.info.id, "keep_traces": True}
    run(MEAN, data[:1], **options)
    before = device.counters.compilations
    results = run(MEAN, data, **options)
    assert device.counters.compilations == before or device.info.kind != "cpu"
    assert list(results) == list(range(9))
    for item, given in zip(results.values(), data, strict=True):
        y, table = given["y"], item.summary
        assert abs(table.loc["mu", "mean"] - y.sum() / (len(y) + 1)) < Z * table.loc["mu", "mcse_mean"]
        assert table.loc["gap", "mean"] == pytest.approx(table.loc["mu", "mean"] - y.mean())
        pd.testing.assert_frame_equal(table, filbert.summary(item.trace), check_index_type=False)
        assert item.diagnosis == filbert.diagnose(item.trace)
        assert item.trace["observed_data"]["y"].to_numpy().tolist() == y.tolist()


def test_an_items_result_does_not_depend_on_its_neighbours(device):
    data = dict(zip("abcdefg", datasets(7), strict=True))
    together = run(MEAN, data, device=device.info.id)
    for label in "adg":
        assert run(MEAN, {label: data[label]}, device=device.info.id)[label].summary.equals(together[label].summary)
    twins = run(MEAN, [data["a"]] * 2)
    assert not twins[0].summary.equals(twins[1].summary)


def test_a_replayed_item_keeps_its_groups_and_its_start():
    model = "data y[row], g[row], x; tau ~ HalfNormal(1, init=x); a[g] ~ Normal(0, tau); y ~ Normal(a[g], 3)"
    data = [
        {"y": y, "g": list("pqrs"), "x": 1 + at} for at, y in enumerate(np.random.default_rng(0).normal(size=(3, 4)))
    ]
    assert run(model, data)[2].summary.equals(run(model, {2: data[2]})[2].summary)


def test_arrays_that_an_iterator_fills_again_are_read_as_they_were():
    def refilled(y):
        for y[:] in 0, 10, 20:
            yield {"y": y}

    assert run(MEAN, refilled(np.empty(1))).table.query("variable == 'mu'")["mean"].round().tolist() == [0, 5, 10]


@pytest.mark.parametrize("form", ["frame", "csv", "columns", "joined"])
def test_a_table_is_split_into_items_that_differ_in_rows_and_groups(form, tmp_path):
    table = pd.DataFrame({"sku": list("BABAABC"), "g": list("pqrqspp"), "y": [1, 2, 3, 4, 5, 6, 7.5]})
    table.to_csv(tmp_path / "all.csv", index=False)
    data = {"frame": table, "csv": tmp_path / "all.csv", "columns": table.to_dict("list"), "joined": [table, {"z": 1}]}[
        form
    ]
    results = run(GROUPS, data, by="sku")
    alone = run(GROUPS, dict(list(table.groupby("sku"))))
    assert results.table.equals(alone.table)
    assert list(results) == ["A", "B", "C"]
    assert results["B"].summary.index.tolist() == ["tau", "a[p]", "a[r]"]


def test_the_column_that_splits_may_be_data_too(tmp_path):
    (tmp_path / "doses.csv").write_text("dose,y\n0.5,1\n2,3\n0.5,x\n2,4\n")
    results = run(
        "data y[row], dose; m ~ Normal(0, 1); d := dose + 0 * m; y ~ Normal(m, 1)", tmp_path / "doses.csv", by="dose"
    )
    assert results[2].summary.loc["d", "mean"] == 2
    assert "'x' on line 4" in results[0.5].error


def test_many_models_over_one_data_set():
    models = {
        "near": MEAN,
        "far": MEAN.replace("Normal(0, 1)", "Normal(50, 1)"),
        "typo": "data y[row]; y ~ Nromal(0, 1)",
    }
    results = run(models, {"y": [0.0]})
    assert [round(results[name].summary.loc["mu", "mean"]) for name in ("near", "far")] == [0, 25]
    assert "Did you mean `Normal`" in results["typo"].error


def test_a_bad_item_fails_alone():
    model = "data y[row], top; m ~ Uniform(0, top); y ~ Poisson(m - 1)"
    good = {"y": [1, 2], "top": 9}
    data = [
        {"top": 9},
        {"y": [1, -2], "top": 9},
        good,
        {"y": [1, 2.5], "top": 9},
        {"y": [1, 2], "top": 0.5},
        None,
        {"y": [1, None], "top": 9},
    ]
    with pytest.warns(filbert.SamplingWarning, match="5 of 7 items have no result"):
        results = run(model, data)
    for number, words in {
        0: "no `y`",
        1: "-2 in row 1",
        3: "2.5 in row 1",
        4: "No starting point",
        5: "no `y`",
    }.items():
        assert (results[number].status, results[number].summary) == ("failed", None)
        assert words in results[number].error
    assert results[2].summary.equals(run(model, {2: good})[2].summary)
    assert "Missing outcomes" in results[6].diagnosis[0]
    assert run(model, data[:1])[0].status == "failed"
    assert len(run(model, [])) == 0


def test_a_slow_item_ends_at_its_deadline_and_after_the_others(monkeypatch):
    monkeypatch.setattr(chunks, "PATIENCE_SECONDS", 0.0)
    # Around so thin a ring, every tree is as deep as it may be.
    model, done = "data width, one; v[2] ~ Normal(0, 1); one ~ Normal(sum(v ** 2), width)", []
    data = [{"one": 1, "width": width} for width in (1e-7, 1, 1, 1, 1, 1)]
    results = run(model, data, deadline=1, max_tree_depth=20, report=lambda count, total: done.append(count))
    assert results.statuses["status"].tolist() == ["timed_out"] + ["succeeded"] * 5
    assert done == [0, 5, 6]


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_an_interrupted_batch_resumes_without_repeating_work(format, tmp_path, fitted, monkeypatch):
    monkeypatch.setattr("filbert.evaluation.batch.MAX_TOGETHER", 4)
    data, cancelled, options = datasets(10), threading.Event(), {"output": tmp_path, "format": format, "seed": None}
    with pytest.raises(filbert.SamplingError, match="cancelled"):
        run(MEAN, iter(data), cancelled=cancelled, report=lambda done, _: done and cancelled.set(), **options)
    assert len(Batch.open(tmp_path)) == 4
    results = run(MEAN, data, **options)
    assert fitted == list(map(str, range(10)))
    seed = pd.read_json(tmp_path / "batch.json", typ="series", precise_float=True)["seed"]
    assert results.table.equals(run(MEAN, data, seed=seed).table)
    read = getattr(pd, f"read_{format}")
    pd.testing.assert_frame_equal(read(tmp_path / f"summary.{format}"), results.table)
    assert read(tmp_path / f"items.{format}")["status"].tolist() == ["succeeded"] * 10


def test_resuming_refits_changed_data_and_refuses_other_settings(tmp_path, fitted):
    data = datasets(3)
    first = run(MEAN, data, output=tmp_path, keep_traces=True)
    data[1] = {"y": [100.0]}
    second = run(MEAN, data, output=tmp_path, keep_traces=True)
    assert fitted == ["0", "1", "2", "1"]
    assert (round(second[1].summary.loc["mu", "mean"]), second[1].trace["observed_data"]["y"].item()) == (50, 100)
    assert second[2].summary.equals(first[2].summary)
    assert len(pd.read_parquet(tmp_path / "summary.parquet")) == 6
    with pytest.raises(filbert.SettingsError, match="differs in `draws`, `seed`"):
        run(MEAN, data, output=tmp_path, keep_traces=True, draws=10, seed=2)
    (tmp_path / "batch.json").unlink()
    with pytest.raises(filbert.SettingsError, match="would overwrite"):
        run(MEAN, data, output=tmp_path)


def test_a_label_stays_text_in_paths_and_spreadsheets(tmp_path):
    labels = ["=1+1", "../up", 'a,"b"\n']
    results = run(MEAN, dict.fromkeys(labels, datasets(1)[0]), output=tmp_path / "out", format="csv", keep_traces=True)
    assert pd.read_csv(tmp_path / "out" / "items.csv")["item"].tolist() == ["'=1+1", *labels[1:]]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert all("posterior" in results[label].trace.children for label in labels)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"y": [1, 2]}, {}, "pass `by`"),
        (pd.DataFrame({"y": [1]}), {}, "pass `by`"),
        (pd.DataFrame({"y": [1], "sku": ["a"]}), {"by": "skus"}, "Did you mean `sku`"),
        (pd.DataFrame({"y": [1, 2], "sku": ["a", None]}), {"by": "sku"}, "`sku` is missing in row 1"),
        ({1: {"y": [1]}, "1": {"y": [1]}}, {}, "read the same"),
        ({"\ud800": {"y": [1]}}, {}, "no trace file can store"),
    ],
)
def test_bad_requests_are_refused(data, options, words):
    with pytest.raises(filbert.DataError, match=words):
        run(MEAN, data, **options)


def fed(graph):
    return (
        graph.signature,
        [axis.length for axis in graph.axes],
        [np.asarray(node.value).tolist() for node in graph.fed],
    )


@pytest.mark.parametrize("name", TRUTH)
def test_a_replayed_binding_is_the_full_one(name):
    model, table, settings = (
        as_model(GALLERY / f"{name}.model"),
        pd.read_csv(GALLERY / f"{name}.csv"),
        filbert.Settings(),
    )
    binder, random, replays = Binder(model, settings), np.random.default_rng(0), 0
    for column in [*table.select_dtypes("number")] * 2:
        table = table.assign(**{column: random.permutation(table[column])})
        ours, full = (
            binder.bind(read_data(model, table, {})),
            Binder(model, settings).bind(read_data(model, table, {})),
        )
        assert fed(ours.model.density_graph) == fed(full.model.density_graph)
        assert (fed(ours.stored), ours.labels) == (fed(full.stored), full.labels)
        replays += "evaluator" not in vars(ours.model)
        point = random.normal(size=ours.model.dimension)
        (plain,) = values_at([bind(model, table).log_density], point)
        assert values_at([ours.model.log_density], point)[0] == pytest.approx(plain, rel=1e-12)
        assert ours.model.density_graph.signature == full.model.density_graph.signature
    assert replays


@pytest.mark.parametrize(
    ("statement", "other"),
    [
        ("y ~ Censored(Normal(m, 1), right=x)", [0, 0]),
        ("y ~ Normal(m, 1, lower=x - 2)", [2, 2]),
        ("y ~ Normal(m[0] * where(x[0], 1, 2), 1)", [0, 1]),
        ("y ~ Normal(m[sum(x)], 1)", [0, 0]),
        ("x ~ Categorical(logit=m); y ~ Normal(0, 1)", [0, 1]),
        ("y ~ Normal(m @ stack([x, y]), 1)", [3, 1]),
    ],
)
def test_data_that_changes_the_graph_is_bound_in_full(statement, other):
    model, settings = as_model(f"data x[2], y[2]; m[2] ~ Normal(0, 1); {statement}"), filbert.Settings()
    binder = Binder(model, settings)
    for x in [1, 0], other, [1, 0]:
        dimensions = read_data(model, {"x": x, "y": [1, 2]}, {})
        assert fed(binder.bind(dimensions).model.density_graph) == fed(
            Binder(model, settings).bind(dimensions).model.density_graph
        )


def test_a_size_that_comes_from_data_is_each_items_own():
    results = run("data n; dim k = n; a[k] ~ Normal(0, 1)", [{"n": 2}, {"n": 4}, {"n": 4}])
    assert [len(item.summary) for item in results.values()] == [2, 4, 4]


def test_the_items_are_those_that_have_observations():
    facts, rows = pd.DataFrame({"sku": ["a", "c"], "m": [1, 2]}), pd.DataFrame({"sku": list("aab"), "y": [1, 2, 3]})
    results = run("data y[row], m; mu ~ Normal(m, 1); y ~ Normal(mu, 1)", [facts, rows], by="sku")
    assert {label: item.status for label, item in results.items()} == {"a": "succeeded", "b": "failed"}


@pytest.mark.parametrize(
    "labels",
    [[1.0, 2.0], pd.to_datetime(["2024-01-01", "2024-01-02"]), np.array([1, 2**63 + 1], np.uint64), [False, True]],
)
def test_an_item_is_found_by_the_value_in_its_column(labels):
    table = pd.DataFrame({"sku": labels, "y": [0, 20]})
    for results in run(MEAN, table, by="sku"), run(MEAN, table.groupby("sku")):
        for values in table["sku"], table["sku"].to_numpy():
            assert [round(results[label].summary.loc["mu", "mean"]) for label in values] == [0, 10]


def test_a_model_with_nothing_to_sample_fails_alone():
    results = run(["", MEAN], {"y": [1]})
    assert "no parameter" in results[0].error
    assert results[1].status == "succeeded"


def test_a_resumed_batch_gives_the_items_that_it_was_given(tmp_path):
    data = dict(zip("abc", datasets(3), strict=True))
    run(MEAN, {label: data[label] for label in "bc"}, output=tmp_path)
    assert list(run(MEAN, data, output=tmp_path)) == list("abc")
    with pytest.warns(filbert.SamplingWarning, match="also has 2 items"):
        assert set(run(MEAN, {"b": data["b"]}, output=tmp_path).table["item"]) == {"b"}
    assert set(pd.read_parquet(tmp_path / "summary.parquet")["item"]) == set(Batch.open(tmp_path)) == set("abc")


@pytest.mark.parametrize("statement", ['m ~ Normal(p["a"], 1)', "m ~ Normal(0, 1); each := m + p"])
def test_resuming_refits_an_item_whose_labels_changed(statement, tmp_path):
    for labels in "ab", "ba":
        model, data = f"data p[k]; {statement}", [{"p": pd.Series([0, 10], list(labels))}]
        assert run(model, data, output=tmp_path).table.equals(run(model, data).table)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_runs_on_the_wrong_data_cost_no_finished_work(format, tmp_path, fitted):
    data, options = datasets(2), {"output": tmp_path, "format": format, "keep_traces": True}
    first = run(MEAN, data, **options)
    for _ in range(2):
        assert run(MEAN, [{"z": [1]}] * 2, **options).table.empty
    assert run(MEAN, data, **options).table.equals(first.table)
    assert Batch.open(tmp_path).table.equals(first.table)
    assert Batch.open(tmp_path)[1].trace["observed_data"]["y"].size == 4
    assert len(getattr(pd, f"read_{format}")(tmp_path / f"summary.{format}")) == 4
    assert fitted == ["0", "1"]


def test_an_empty_folder_has_all_columns(tmp_path):
    assert run(MEAN, [], output=tmp_path).table.equals(Batch.open(tmp_path).table)


def test_a_shape_is_bound_once_for_all_chunks(monkeypatch):
    recorded, record = [], Binder._record
    monkeypatch.setattr(Binder, "_record", lambda *arguments: recorded.append(1) or record(*arguments))
    monkeypatch.setattr("filbert.evaluation.batch.MAX_TOGETHER", 3)
    data = datasets(9)
    kept = run(MEAN, data)
    assert len(recorded) == 3
    monkeypatch.setattr("filbert.evaluation.binder.MAX_SHAPES", 0)
    assert run(MEAN, data).table.equals(kept.table)
    assert len(recorded) == 12


def test_labels_that_differ_only_in_case_are_items_once_they_are_listed(tmp_path):
    (path := tmp_path / "all.csv").write_text("sku,y\na1,0\nA1,20\n")
    with pytest.raises(filbert.DataError, match="list the labels"):
        run(MEAN, path, by="sku")
    results = run(MEAN, path, by="sku", coords={"sku": ["a1", "A1"]}, output=tmp_path / "out", keep_traces=True)
    assert [results[label].trace["observed_data"]["y"].item() for label in ("a1", "A1")] == [0, 20]


@pytest.mark.parametrize("order", [("sku", "row"), ("row", "sku")])
def test_a_dataset_is_split_along_a_dimension(order):
    model = "data y[row], x[row], m; mu ~ Normal(m, 1); y ~ Normal(mu + x, 1)"
    arrays = {"y": (("sku", "row"), [[1, 2], [30, 40]]), "x": ("row", [0, 5]), "m": ("sku", [0, 9])}
    alone = {"a": {"y": [30, 40], "x": [0, 5], "m": 9}, "b": {"y": [1, 2], "x": [0, 5], "m": 0}}
    panel = xr.Dataset(arrays, {"sku": ["b", "a"]}).transpose(*order)
    assert run(model, panel, by="sku").table.equals(run(model, alone).table)


def test_an_item_whose_summary_cannot_fit_in_memory_fails_alone(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: types.SimpleNamespace(available=10**9, total=10**9))
    results = run("data n; dim k = n; a ~ Normal(0, 1); b := a * ones(k)", [{"n": 2}, {"n": 10**5}], draws=1000)
    assert results[0].status == "succeeded"
    assert "needs memory" in results[1].error


def test_tables_in_the_other_format_are_renewed_too(tmp_path):
    run(MEAN, [{"y": [0]}], output=tmp_path, format="csv")
    results = run(MEAN, [{"y": [20]}], output=tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "summary.csv"), results.table)


def test_an_error_that_quotes_unstorable_text_is_kept():
    with pytest.warns(filbert.SamplingWarning, match="no result"):
        results = filbert.batch("data y; m ~ Normal(0, 1); y ~ Normal(m, 1)", [{"y": 0}], var_names="\ud800")
    assert "`var_names` has `?`" in results[0].error
