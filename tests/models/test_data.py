import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import filbert
from filbert import DataError, Model
from filbert.models.binding import bind

GROUPED = "data y[row], county[row]\na[county] ~ Flat()\ntarget += a[county] * y"
LEVELS = "data y[row], county[row], u[county]\na[county] ~ Flat()\ntarget += a * u\ntarget += 0 * y"


def slopes(model, data, **options):
    """The gradient in `a` by label, which shows how the data was read."""
    bound = bind(Model(model), data, options.get("coords"))
    labels = bound.dimensions.get(bound.parameters["a"].input.shape[0].name).coordinates
    gradient = filbert.log_density(model, data, {"a": 0}, **options)[1]["a"].tolist()
    return list(zip(range(len(gradient)) if labels is None else labels.tolist(), gradient, strict=True))


def test_labels_are_sorted_unless_they_have_an_order():
    data = {"y": [1, 2, 4], "county": ["b", "a", "b"]}
    assert slopes(GROUPED, data) == slopes(GROUPED, pd.DataFrame(data)) == [("a", 2), ("b", 5)]
    ordered = [("b", 5), ("c", 0), ("a", 2)]
    assert slopes(GROUPED, data | {"county": pd.Categorical(data["county"], ["b", "c", "a"])}) == ordered
    assert slopes(GROUPED, data, coords={"county": np.array(["b", "c", "a"])}) == ordered
    assert slopes(GROUPED + '\ndim county = ["b", "c", "a"]', data) == ordered
    assert slopes(GROUPED, data | {"county": [10.0, 9.0, 10.0]}) == [(9, 2), (10, 5)]


def test_columns_share_a_dimension():
    model = "data home[game] in team, away[game] in team\na[team] ~ Flat()\ntarget += a[home] - 10 * a[away]"
    assert slopes(model, {"home": ["x", "z"], "away": ["y", "x"]}) == [("x", -9), ("y", -10), ("z", 1)]


def test_positions_count_from_their_base():
    model = "data n, node[edge] in area from {}\ndim area = n\na[area] ~ Flat()\ntarget += a[node]"
    assert slopes(model.format(1), {"n": 3, "node": [1, 3, 3]}) == [(0, 1), (1, 0), (2, 2)]
    for nodes, row in ([1, 2, 3], 2), ([0, -1], 1):
        with pytest.raises(DataError, match=f"`node` is {nodes[row]} in row {row} .*counts from 1"):
            slopes(model.format(0), {"n": 3, "node": nodes})


def test_a_column_of_one_dimension_picks_through_another():
    model = "data county[row], state[county]\na[state] ~ Flat()\ntarget += a[state[county]]"
    assert slopes(model, pd.DataFrame({"county": list("abca"), "state": list("NSNN")})) == [("N", 3), ("S", 1)]


def test_group_level_data_is_joined_by_label():
    rows, expected = {"y": [1, 2, 4], "county": ["b", "a", "b"]}, [("a", 7), ("b", 9)]
    for u in {"b": 9, "a": 7, "z": 0}, {"a": 7, "b": 9}, pd.Series([9, 7], ["b", "a"]), [9, 7, 9]:
        assert slopes(LEVELS, rows | {"u": u}) == expected
    assert slopes(LEVELS, pd.DataFrame(rows | {"u": [9, 7, 9]}, index=[5, 3, 8])) == expected
    assert slopes(LEVELS, rows | {"u": [9, 7]}, coords={"county": ["b", "a"]}) == expected[::-1]
    for u, message in (
        ([7, 9], "bare array"),
        ([9, 7, 8], "is 8 in row 2.*unlike an earlier row"),
        ({"a": 7}, "no value for the county 'b'"),
    ):
        with pytest.raises(DataError, match=message):
            slopes(LEVELS, rows | {"u": u})


def test_whole_numbers_as_keys_are_labels_and_not_positions():
    u, expected = {0: 10, 1: 20, 2: 30}, [(0, 10), (1, 20), (2, 30)]
    for county in [2, 0, 1], [2, 0, 1, 1]:
        rows = {"y": county, "county": county}
        means = pd.DataFrame(rows).groupby("county")["y"].mean() * 10 + 10
        assert slopes(LEVELS, rows | {"u": u}) == slopes(LEVELS, rows | {"u": means}) == expected
        assert slopes(LEVELS, rows | {"u": u}, coords={"county": [2, 1, 0]}) == expected[::-1]
    with pytest.raises(DataError, match=r"could be labels of `county` or only positions"):
        slopes(LEVELS, rows | {"u": pd.Series([10, 20, 30])}, coords={"county": [2, 1, 0]})


@pytest.mark.parametrize("size", ["", "\ndim area = 3"])
def test_an_index_of_positions_says_where_each_value_goes(size):
    model = "data i[row] in area from 1, u[area]\na[area] ~ Flat()\ntarget += a[i] * u[i]" + size
    for u in pd.Series({3: 30, 1: 10, 2: 20}), {"3": 30, "1": 10, "2": 20}, [10, 20, 30], pd.Series([10, 20, 30]):
        assert [slope for _, slope in slopes(model, {"i": [3, 1, 2, 2], "u": u})] == [10, 40, 30]


def test_values_of_parameters_are_joined_by_label():
    model = 'data X[row, k]\nb[k] ~ Flat()\nm[row, k] ~ Flat()\ntarget += sum(X @ b) + sum(m * X) + b["q"]'
    data = {"X": pd.DataFrame({"p": [1.0], "q": [10.0]})}
    m = xr.DataArray([[300], [200]], {"k": ["q", "p"]}, ("k", "row"))
    assert filbert.log_density(model, data, {"b": pd.Series({"q": 2, "p": 1}), "m": m})[0] == 21 + 3200 + 2
    assert filbert.log_density(model, data, {"b": 0, "m": pd.Series({"q": 3, "p": 2})})[0] == 32


def test_dates_are_labels_in_data_and_in_coords():
    days = pd.to_datetime(["2024-01-31", "2023-12-01"]).as_unit("ns")
    assert slopes(GROUPED, {"y": [1, 2], "county": days}, coords={"county": days.to_numpy()}) == [
        (days[0], 1),
        (days[1], 2),
    ]


def test_xarray_data_is_read_by_dimension_name():
    model = "data X[row, k]\na[k] ~ Flat()\ntarget += X @ a"
    data = xr.Dataset({"X": (("k", "row"), [[1, 2], [30, 40]])}, {"k": ["q", "p"]})
    assert slopes(model, data) == [("q", 3), ("p", 70)]


def test_series_are_aligned_by_their_index():
    model, x = "data x[row], y[row]\na[row] ~ Flat()\ntarget += a * (x + y)", pd.Series([1, 2], ["p", "q"])
    assert slopes(model, {"x": x, "y": pd.Series([20, 10], ["q", "p"])}) == [("p", 11), ("q", 22)]
    assert slopes(model + "\ndim row = 2", {"x": x, "y": pd.Series([20, 10], ["q", "p"])}) == [("p", 11), ("q", 22)]
    default = pd.Series([1, 2])
    assert [slope for _, slope in slopes(model, {"x": default, "y": (10 * default)[::-1]})] == [11, 22]


X = np.array([[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    "matrix",
    [
        X.tolist(),
        np.asfortranarray(X, float),
        np.repeat(X, 2, 0)[::2],
        X.astype(">f4"),
        X.astype("f4"),
        X.astype("u1"),
        pd.DataFrame(X),
    ],
)
def test_any_layout_of_a_matrix_gives_the_same_product(matrix):
    model = "data X[row, k]\nb[k] ~ Flat()\nw[row] ~ Flat()\ntarget += w * (X @ b)"
    assert filbert.log_density(model, {"X": matrix}, {"b": [1, -2], "w": 0})[1]["w"].tolist() == [-3, -5, -7]


@pytest.mark.parametrize(
    ("statement", "changes", "message"),
    [
        ("y ~ Poisson(exp(mu))", {"y": [1.0, 2.7]}, "whole number.* 2.7 in row 1 .*of `y`"),
        ("y ~ Bernoulli(logit=mu)", {"y": [1, 2]}, "0 or 1, but it is 2 in row 1"),
        ("y ~ LogNormal(mu, 1)", {"y": [0, 2]}, "positive, but it is 0 in row 0"),
        ("y ~ Normal(mu, 1, lower=2)", {}, "at or above the lower bound, but it is 1 in row 0"),
        ("y ~ Normal(mu, x)", {"x": [1, -3]}, "`sigma` of Normal must be positive, but it is -3 in row 1 .*of `x`"),
        ("y ~ Normal(mu * log(x), 1)", {"x": [1, 0]}, "finite, but it is -inf in row 1 .*of `x`"),
        ("l = log(y - 2)\nl ~ Normal(mu, 1)", {}, "finite, but it is nan in row 0 .*of `y`"),
        ("y ~ Normal(mu / x, 1)", {"x": [1, 0]}, "not be zero, but it is 0 in row 1"),
        ("target += log(y - 2)", {}, "finite, but it is nan in row 0"),
        ("y ~ Normal(mu * x, 1)", {"y": pd.Series([1, 2]), "x": pd.Series([1, 2], [7, 7])}, "has no value|twice"),
        ("y ~ Normal(mu * x, 1)", {"x": [np.nan, 1]}, "`x` is missing in row 0"),
        ("y ~ Normal(mu * x, 1)", {"x": [1, None]}, "`x` is missing in row 1"),
        ("y ~ Normal(mu * x, 1)", {"x": np.ma.array([1, 2], mask=[0, 1])}, "`x` is missing in row 1"),
        ("y ~ Normal(mu * x, 1)", {"x": [1, np.inf]}, "`x` is inf in row 1"),
        ("y ~ Normal(mu * x, 1)", {"x": [1, "two"]}, "`x` is 'two' in row 1.*not a number"),
        ("y ~ Normal(mu * x, 1)", {"x": [1j, 1]}, "not a number"),
        ("y ~ Normal(mu * x, 1)", {"x": [1, 2, 3]}, "`x` has 3 values along `row`, but `y` gives it 2"),
        ("y ~ Normal(mu * x, 1)", {"x": [[1, 2], [3]]}, "ragged"),
        ("y ~ Normal(mu * x, 1)", {"x": [[1], [3]]}, r"`x` has the shape \(2, 1\)"),
        ("y ~ Normal(mu * x, 1)", {"x": [], "y": []}, "`y` has no rows"),
    ],
)
def test_bad_data_is_refused_with_its_column_and_row(statement, changes, message):
    model = f"data y[row], x[row]\nmu ~ Normal(0, 1)\ntarget += 0 * x\n{statement}"
    with pytest.raises(DataError, match=message):
        filbert.sample(model, {"y": [1, 2], "x": [1, 1]} | changes)


def test_an_absent_column_gets_a_suggestion():
    with pytest.raises(DataError, match=r"no `county`\. Did you mean `County`"):
        filbert.sample(GROUPED, {"y": [1], "County": ["a"]})


def from_file(tmp_path, content, name="data.csv", model=GROUPED):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return slopes(model, path)


@pytest.mark.parametrize(
    "content",
    [
        "y,county\n1200.5,NA\n-2,01234\n",
        "\ufeffY;County\r\n1200,5;NA\r\n-2;01234\r\n",
        "y;county\n1.200,5;NA\n−2;01234",
        'y,county\n"1,200.5","NA"\n-2e0,01234\n',
        "note\ty\tcounty\nsee, here\t1200.5\tNA\n\t-2\t01234\n",
        "Survey of homes, 2024\n\ny , county \n\n1200.5 , NA \n , \n-2,01234\n\n",
        "sep=;\ny;county;\n1200.5;NA;\n-2;01234;\n;;\n",
        ",y,county\n0,1200.5,NA\n1,-2,01234\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    assert from_file(tmp_path, content) == [("01234", -2), ("NA", 1200.5)]


def test_labels_in_a_file_become_integers_only_if_nothing_is_lost(tmp_path):
    assert from_file(tmp_path, "y,county\n1,10\n2,9") == [(9, 2), (10, 1)]
    assert from_file(tmp_path, "y,county\nTRUE,10\nfalse,09") == [("09", 0), ("10", 1)]


@pytest.mark.parametrize(
    "dates", ["2024-01-31 2023-12-01", "31/01/2024 1/12/2023", "1/31/2024 12/1/2023", "31-Jan-2024 01-Dec-2023"]
)
def test_dates_as_labels_have_one_spelling_and_order(tmp_path, dates):
    assert from_file(tmp_path, "y,county\n1,{}\n2,{}".format(*dates.split())) == [("2023-12-01", 2), ("2024-01-31", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("y,county\n", "has no rows"),
        ("y,county\n1,a\n\n,b\n", "`y` is missing on line 4"),
        ("Title\ny,county\n1,a\n2,\n", "`county` is missing on line 4"),
        ("y,county\n1,a\n12%,b\n", "'12%' on line 3"),
        ("y;county\n1,234;a\n", "'1,234' on line 2, where the comma could mark"),
        ("y,county\n1,01/02/2024\n", "'01/02/2024' on line 2, where the day could"),
        ("y,county\n1,a\n2,5,b\n", "Line 3 .* more cells"),
        ("y,county\n2,5,7,b\n", "Line 2 .* more cells"),
        ("y,county\n1,Oak\n2,oak.\n", "'oak.' on line 3, and 'Oak' above it"),
        ("y,county\n1,Oak\n2,Elm\n3,Total\n", "Line 4 .* seems to sum the rows"),
        ("y,county,y\n1,a,2\n", "2 columns named `y`"),
        ("y,county\n1,Zürich\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        from_file(tmp_path, content)


def test_a_file_keeps_text_that_looks_like_numbers_and_labels_that_are_declared(tmp_path):
    model = 'data kind_of[row]\na[row] ~ Flat()\ntarget += a * (kind_of == "01")'
    assert from_file(tmp_path, "Kind of\n01\n1\n", model=model) == [(0, 1), (1, 0)]
    assert from_file(tmp_path, "y,county\n1,Aa\n2,AA\n", model=GROUPED + '\ndim county = ["AA", "Aa"]') == [
        ("AA", 2),
        ("Aa", 1),
    ]
    assert from_file(tmp_path, "y,county\n1,e\u0301\n2,\u00e9\n") == [("é", 3)]


def test_json_by_column_or_by_row(tmp_path):
    frame = pd.DataFrame({"Y": [1, 2.5], "county": ["b", "a"]})
    for content in json.dumps(frame.to_dict("list")), frame.to_json(orient="records"), frame.to_json():
        assert from_file(tmp_path, content, "data.JSON") == [("a", 2.5), ("b", 1)]
    for content, message in (
        ('{"y": [1,]}', "line 1 column"),
        ("3", "must hold an object"),
        ('{"y": 1, "y": 2}', "twice"),
    ):
        with pytest.raises(DataError, match=message):
            from_file(tmp_path, content, "data.json")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_gap_is_found_in_a_matrix_that_is_scanned_in_blocks(order):
    x = np.zeros((300_000, 8), np.float32, order=order)
    x[299_998, 7] = np.nan
    with pytest.raises(filbert.DataError, match=r"missing at position \[299998, 7\]"):
        filbert.log_density("data X[row, k]; b[k] ~ Normal(0, 1); target += X @ b", {"X": x}, {"b": 0})
