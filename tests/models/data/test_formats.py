import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filbert import DataError
from filbert.models.data.inputs import read_inputs
from filbert.models.syntax import Data, Name, Place

GROUPED = "data y[row], county[row]\na[county] ~ Flat()\ntarget += a[county] * y"
MATRIX = "data X[row, feature]\nb[feature] ~ Flat()\ntarget += X @ b"
LISTED = MATRIX + '\ndim feature = ["income", "age"]'


def test_parquet_keeps_its_types(read, tmp_path):
    path, county = tmp_path / "homes.parquet", pd.Categorical(["b", "01", "b"], ["b", "c", "01"])
    pd.DataFrame({"Y": [Decimal("1.5"), Decimal(2), Decimal(4)], "county": county}).to_parquet(path)
    found = read(GROUPED, path)
    assert (found["y"], found["[county]"]) == ([1.5, 2, 4], ["b", "c", "01"])
    pd.DataFrame({"y": [1, 2], "county": ["b", "a"]}).set_index("county").to_parquet(path)
    assert read(GROUPED, path)["county"] == ["b", "a"]
    pd.DataFrame({"X": [[1, 2], [3, 4], [5, 6]]}).to_parquet(path)
    assert read(MATRIX, path)["X"] == [[1, 2], [3, 4], [5, 6]]


def test_npz_holds_scalars_matrices_and_text(read, tmp_path):
    path = tmp_path / "data.npz"
    np.savez_compressed(path, X=[[1, 2], [3, 4]], n=2, y=[1, 2], county=np.array([b"b", b"a"]), junk=[{}])
    assert read(MATRIX + "\ndata n\ndim feature = n", path) == {"X": [[1, 2], [3, 4]], "n": 2}
    assert read(GROUPED, path)["[county]"] == ["a", "b"]


def test_npz_is_never_unpickled(read, tmp_path):
    np.savez(path := tmp_path / "data.npz", y=[1], county=np.array(["a"], object))
    with pytest.raises(DataError, match=r"never unpickles.*astype\(str\)"):
        read(GROUPED, path)


def test_netcdf_is_read_by_dimension_name(read, tmp_path):
    data = xr.Dataset({"X": (("feature", "obs"), [[1, 2], [30, 40]])}, {"feature": ["q", "p"]})
    data.to_netcdf(path := tmp_path / "data.nc", engine="h5netcdf")
    assert read(MATRIX, path) == {"X": [[1, 30], [2, 40]], "[feature]": ["q", "p"]}
    data.to_netcdf(path, engine="scipy")
    with pytest.raises(DataError, match=r"data\.nc is a netCDF-3 file.*nccopy"):
        read(MATRIX, path)


@pytest.mark.parametrize("suffix", ["parquet", "npz", "nc", "json"])
@pytest.mark.parametrize("content", [None, "", "y,county\n1,a\n"])
def test_a_file_that_is_absent_or_of_another_kind_is_named(read, write, tmp_path, suffix, content):
    path = tmp_path / f"data.{suffix}" if content is None else write(f"data.{suffix}", content)
    with pytest.raises(DataError, match=rf"data\.{suffix} cannot be read"):
        read(GROUPED, path)


def columns(source, *names, texts=()):
    place = Place(1, 1, "")
    data = {name: Data(place, name, (Name(place, "row"),), None, None) for name in names}
    return {name: column.values.tolist() for name, column in read_inputs(source, data, texts).columns.items()}


def test_stan_json(read, write):
    path = write("stan.json", '{"N": 3, "n": 1e0, "X": [[1, 2], [3, 4], [5, 6]], "unused": []}')
    found = read(MATRIX + " * n\ndata N, n\ndim row = N", path)
    assert found == {"X": [[1, 2], [3, 4], [5, 6]], "N": 3, "n": 1}
    content = {"y": [1, "NaN", "Inf", "+inf", "-Infinity"], "kind": ["NaN", "Inf"]}
    for source in content, write("stan.json", json.dumps(content)):
        found = columns(source, "y", "kind", texts=["kind"])
        np.testing.assert_equal(found, {"y": [1, np.nan, np.inf, np.inf, -np.inf], "kind": ["NaN", "Inf"]})


def test_labels_in_json_follow_the_rules_for_files(read, write):
    assert read(GROUPED, write("a.json", '{"y": [1, 2], "county": ["10", "9"]}'))["[county]"] == [9, 10]
    assert read(GROUPED, write("a.json", '{"y": [1, 2], "county": ["NA", "09"]}'))["[county]"] == ["09", "NA"]
    for labels, message in ('"a", ""', "missing in row 1"), ('"a", null', "missing in row 1"), ('"a", "A"', "alike"):
        with pytest.raises(DataError, match=message):
            read(GROUPED, write("a.json", f'{{"y": [1, 2], "county": [{labels}]}}'))


def test_listed_dates_keep_their_spelling(read, write):
    days = ["02/01/2024", "01/02/2024"]
    assert read(GROUPED, write("a.csv", "y,county\n1,01/02/2024\n"), {"county": days})["county"] == days[1:]


def test_half_a_surrogate_pair_is_no_label(read, write):
    content = {"y": [1], "county": ["\ud800"]}
    for source in content, write("a.json", json.dumps(content)):
        with pytest.raises(DataError, match="no trace file can store"):
            read(GROUPED, source)
    with pytest.raises(DataError, match="no trace file can store"):
        read(GROUPED, {"y": [1], "county": ["a"]}, {"county": ["a", "\ud800"]})
    with pytest.raises(DataError, match="no trace file can store"):
        read(GROUPED + "\ndata u[county]\ntarget += u", {"y": [1], "county": ["a"], "u": {"a": 1, "\ud800": 2}})


@pytest.mark.parametrize("name", ["sale price (EUR)", "a,b", 'say "x"', "2020", "größe/m²", "a.*[", "%", "a;b|c"])
def test_any_text_names_a_column(tmp_path, name):
    frame = pd.DataFrame({"other": [0, 0], name: [1.5, 2]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_json(tmp_path / "a.json", orient="records")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in frame, *tmp_path.iterdir():
        assert columns(source, name) == {name: [1.5, 2]}


def test_exact_names_win(write):
    path = write("a.csv", "Sale Price,sale price,sale_price\n1,2,3\n")
    assert columns(path, "sale price", "sale_price") == {"sale price": [2], "sale_price": [3]}
    with pytest.raises(DataError, match="3 columns named `SALE_PRICE`"):
        columns(path, "SALE_PRICE")
    assert columns([write("b.csv", "Y\n1\n"), write("c.csv", "y\n2\n")], "y") == {"y": [2]}
    assert columns(pd.DataFrame({2020: [7]}), "2020") == {"2020": [7]}


def test_a_heading_may_wrap(write):
    path = write("a.csv", 'Sales\nid,"sale price\n(EUR)"\n1,5\n2,6\n')
    assert columns(path, "sale price (EUR)") == {"sale price (EUR)": [5, 6]}
    with pytest.raises(DataError, match="Line 4 "):
        columns(write("a.csv", 'id,"sale\nprice"\n1,5\n2,6,7\n'), "sale price")


def test_a_matrix_is_made_of_the_columns_that_its_labels_name(read, write):
    table, expected = {"age": [30, 40], "x": [0, 0], "income": [1.5, 2.5]}, [[1.5, 30], [2.5, 40]]
    for source in table, pd.DataFrame(table), write("a.csv", "Age;x;Income\n30;0;1,5\n40;0;2,5\n"):
        assert read(LISTED, source)["X"] == expected
        assert read(MATRIX, source, {"feature": ["income", "age"]})["X"] == expected
    assert read(LISTED, table | {"X": [[7, 8]]})["X"] == [[7, 8]]
    assert read(MATRIX + "\ndim feature = [2021, 2020]", write("b.csv", "2020,2021\n1,2\n"))["X"] == [[2, 1]]


@pytest.mark.parametrize(
    ("model", "content", "message"),
    [
        (LISTED, "age,incme\n1,2\n", r"a\.csv has no `income`\. Did you mean `incme`"),
        (LISTED, "age,income\n1,2\n,3\n", "`X` is missing on line 3, in the column `age`"),
        (LISTED, "age,income\n1,2\n2,high\n", "'high' on line 3, in the column `income`"),
        (LISTED + "\ndata Z[row, feature]\ntarget += Z", "age,income\n1,2\n", "neither `X` nor `Z`"),
    ],
)
def test_a_matrix_that_cannot_be_made_names_the_column(read, write, model, content, message):
    with pytest.raises(DataError, match=message):
        read(model, write("a.csv", content))


def test_the_columns_of_a_matrix_have_the_same_rows(read):
    for income in [1, 2, 3], pd.Series([1, 2], [1, 0]):
        with pytest.raises(DataError, match="same rows"):
            read(LISTED, {"age": pd.Series([1, 2]), "income": income})


def test_an_empty_line_in_a_single_column_is_a_missing_value(write):
    np.testing.assert_equal(columns(write("a.csv", 'y\n\n1\n\n""\n2\n\n'), "y"), {"y": [1, np.nan, np.nan, 2]})


def test_a_number_in_quotes_is_named_as_text(read):
    with pytest.raises(DataError, match=r"'28' in row 0.*without quotes"):
        read(GROUPED, {"y": ["28"], "county": ["a"]})
