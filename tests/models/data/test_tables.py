import itertools
import subprocess
import sys

import pandas as pd
import pytest

from filbert import DataError, read_trace
from tests.api.servers import Server

RADON = "data county[house], y[house], uranium[county]\nb ~ Normal(0, 1)\ny ~ Normal(b * uranium[county], 1)"
HOMES = {"county": ["b", "a", "b"], "y": [1, 2, 4]}
COUNTIES = {"county": ["z", "b", "a"], "uranium": [0, 9, 7]}
ROWS = "data x[house], y[house]\nb ~ Flat()\ny ~ Normal(b * x, 1)"


def forms(table, path):
    frame = pd.DataFrame(table)
    frame.to_csv(path.with_suffix(".csv"), index=False)
    frame.to_json(path.with_suffix(".json"), orient="records")
    frame.to_parquet(path.with_suffix(".parquet"))
    return [table, frame, frame.to_xarray(), *(path.with_suffix(suffix) for suffix in (".csv", ".json", ".parquet"))]


@pytest.mark.parametrize("labels", [{"a": "a", "b": "b", "z": "z"}, {"a": 0, "b": 1, "z": 2}])
def test_tables_of_any_form_are_joined_by_label_in_any_order(read, tmp_path, labels):
    homes, counties = (table | {"county": [labels[item] for item in table["county"]]} for table in (HOMES, COUNTIES))
    groups = [*forms(counties, tmp_path / "counties"), pd.DataFrame(counties).set_index("county")]
    for pair in itertools.product(forms(homes, tmp_path / "homes"), groups):
        for sources in pair, pair[::-1]:
            found = read(RADON, sources)
            assert (found["county"], found["uranium"]) == (homes["county"], [7, 9])
        assert read(RADON, pair, {"county": [labels[item] for item in "baz"]})["uranium"] == [9, 7, 0]


def test_a_dataset_of_groups_gives_their_labels(read):
    found = read(RADON, [HOMES, pd.DataFrame(COUNTIES).set_index("county").to_xarray()])
    assert (found["[county]"], found["uranium"]) == (["z", "b", "a"], [0, 9, 7])


def test_a_dataset_of_rows_may_repeat_group_values(read):
    found = read(RADON, pd.DataFrame({"county": [1, 0, 1], "y": [1, 2, 4], "uranium": [9, 7, 9]}).to_xarray())
    assert (found["[county]"], found["uranium"]) == ([0, 1], [7, 9])


def test_keys_match_by_their_text_and_may_repeat(read, write):
    homes = write("homes.csv", "County,y\n10,1\n9,2\n")
    counties = write("counties.csv", "county;uranium\nNA;\n10;1,5\n9;2,5\n10;1,5\nNA;\n")
    assert read(RADON, [homes, counties])["uranium"] == [2.5, 1.5]


def test_three_levels(read):
    model = RADON + "\ndata state[county], gdp[state]\ntarget += gdp[state[county]]"
    states = pd.DataFrame({"state": ["S", "N"], "gdp": [200, 100]})
    for sources in itertools.permutations([pd.DataFrame(HOMES), COUNTIES | {"state": ["N", "N", "S"]}, states]):
        found = read(model, sources)
        assert (found["state"], found["[state]"], found["gdp"]) == (["S", "N"], ["N", "S"], [100, 200])


def test_a_key_is_named_like_the_dimension_or_a_column_in_it(read, write):
    model = "data home[game] in team, away[game] in team, pay[team]\nb ~ Flat()\ntarget += pay[home] - pay[away]"
    games = write("games.csv", "home,away\nx,y\nz,x\n")
    for key in "team", "home":
        assert read(model, [games, write("teams.csv", f"{key},pay\nz,3\nx,1\ny,2\n")])["pay"] == [1, 2, 3]
    teams = write("teams.csv", "team,pay\nz,3\nx,1\ny,2\n")
    found = read(model + "\ndata team[team]", [games, teams])
    assert (found["[team]"], found["pay"]) == (["z", "x", "y"], [3, 1, 2])


def test_a_key_of_positions(read, write):
    model = "data node[edge] in area from 1, size[area]\nb ~ Flat()\ntarget += size[node]"
    edges = write("edges.csv", "node\n2\n1\n1\n")
    assert read(model, [edges, write("areas.csv", "area,size\n3,30\n1,10\n2,20\n")])["size"] == [10, 20, 30]
    with pytest.raises(DataError, match=r"`area` in areas\.csv holds labels"):
        read(model, [edges, write("areas.csv", "area,size\nq,30\np,10\n")])


def test_a_matrix_of_groups(read):
    model = 'data county[house], U[county, k]\ndim k = ["w", "uranium"]\nb ~ Flat()\ntarget += U[county]'
    assert read(model, [HOMES, pd.DataFrame(COUNTIES | {"w": [1, 2, 3]})])["U"] == [[3, 7], [2, 9]]


def test_a_name_in_two_tables_is_told_by_its_dimension(read):
    assert read(RADON, [pd.DataFrame(COUNTIES | {"y": [0, 0, 0]}), pd.DataFrame(HOMES)])["y"] == [1, 2, 4]


@pytest.mark.parametrize(
    ("counties", "message"),
    [
        ("county,uranium\na,7\n", "no value for the county 'b'"),
        ("county,uranium\na,7\nb,\n", "`uranium` is missing on line 3"),
        ("county,uranium\na,7\nb,9\n,3\n", r"In counties\.csv, `county` is missing on line 4"),
        ("county,uranium\na,7\nb,9\na,8\n", r"8 on line 4, unlike an earlier row of counties\.csv"),
        ("name,uranium\nb,9\na,7\n", r"counties\.csv, which has no column `county` to join it to homes\.csv"),
    ],
)
def test_a_table_that_cannot_be_joined_names_the_cause(read, write, counties, message):
    sources = [write("homes.csv", "county,y\nb,1\na,2\nb,4\n"), write("counties.csv", counties)]
    with pytest.raises(DataError, match=message):
        read(RADON, sources, {"county": ["a", "b"]})


def test_a_name_in_two_tables_is_otherwise_an_error(read, write):
    homes = write("homes.csv", "house,county,y,uranium\n1,b,1,9\n2,a,2,7\n")
    with pytest.raises(DataError, match=r"`uranium` is in both homes\.csv and counties\.csv"):
        read(RADON, [homes, write("counties.csv", "county,uranium\na,7\nb,9\n")])
    with pytest.raises(DataError, match=r"`y` is in both homes\.csv and `data\[1\]`"):
        read(RADON, [homes, {"y": [5, 6]}])
    with pytest.raises(DataError, match="this one holds rows"):
        read(ROWS, [{"x": 1, "y": 2}, {"x": 3, "y": 4}])


def test_a_bare_array_in_another_source_is_not_taken_for_repeats(read):
    with pytest.raises(DataError, match="bare array"):
        read(RADON, [HOMES, {"uranium": [9, 7, 9]}])
    assert read(RADON, [HOMES, {"uranium": {"b": 9, "a": 7}}])["uranium"] == [7, 9]


def test_values_with_their_own_labels_ignore_a_key(read):
    groups = {"county": [1, 0], "uranium": {0: 7, 1: 9}}
    assert read(RADON, [{"county": [0, 1], "y": [1, 2]}, groups])["uranium"] == [7, 9]


def test_tables_of_the_same_rows_need_a_key(read, write):
    left, right = write("x.csv", "house,x\nq,1\np,2\n"), write("y.csv", "house,y\np,20\nq,10\n")
    assert read(ROWS, [left, right]) == {"x": [1, 2], "y": [10, 20], "[house]": ["q", "p"]}
    assert read(ROWS, [left, {"y": [5, 6]}])["y"] == [5, 6]
    with pytest.raises(DataError, match="`w` has no labels along `house`"):
        read(ROWS + "\ndata w[house]\ntarget += w", [left, right, {"w": [1, 2]}])
    for content, message in (
        ("y\n20\n10\n", "no column `house`"),
        ("house,y\np,20\nr,10\n", "no value for the house 'q'"),
        ("house,y\np,20\nq,10\np,20\n", "'p' on line 4, as in an earlier row"),
    ):
        with pytest.raises(DataError, match=message):
            read(ROWS, [left, write("y.csv", content)])


def test_rows_that_name_listed_labels_take_their_order(read, write):
    path = write("a.csv", "house,x,y\nq,1,10\np,2,20\n")
    assert read(ROWS, path, {"house": ["p", "q"]}) == {"x": [2, 1], "y": [20, 10], "[house]": ["p", "q"]}
    assert read(ROWS, path, {"house": ["one", "two"]})["x"] == [1, 2]


def test_the_command_line_takes_several_files(write, tmp_path):
    homes, counties = write("homes.csv", "county,y\nb,1\na,2\n"), write("counties.csv", "county,uranium\nb,9\na,7\n")

    def run(command, *options):
        arguments = [command, write("radon.model", RADON), homes, counties, "--device", "cpu", *options]
        return subprocess.run([sys.executable, "-m", "filbert", *arguments], capture_output=True, text=True)

    assert "county = 2" in run("check").stdout
    assert "would overwrite" in run("sample", "-o", counties).stderr
    assert run("sample", "--draws", "20", "-o", tmp_path / "trace.nc").returncode == 0
    assert read_trace(tmp_path / "trace.nc")["constant_data"]["uranium"].to_series().to_dict() == {"a": 7, "b": 9}


@pytest.fixture
def client(tmp_path):
    with Server(tmp_path) as server:
        yield server.http


def test_a_request_takes_several_tables_and_never_a_path(write, client):
    body = {"model": RADON, "draws": 20, "device": "cpu"}
    trace = client.post("/v1/sample", json=body | {"data": [HOMES, COUNTIES]}).json()
    assert trace["constant_data"]["data_vars"]["uranium"]["data"] == [7, 9]
    path = str(write("counties.csv", "county,uranium\nb,9\na,7\n"))
    for data in path, [HOMES, path], [HOMES, [path]]:
        response = client.post("/v1/sample", json=body | {"data": data})
        assert (response.status_code, response.json()["field"]) == (422, "data")
