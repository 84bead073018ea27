"""Bundles and strict JSON."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import filbert
from filbert.core import strict_json
from filbert.core.bundle import read_bundle, to_parts
from filbert.core.trace_io import write_trace
from tests.api.servers import BODY, assert_same_trace


def again(value):
    return read_bundle(bytearray().join(to_parts(value)))


def test_a_bundle_keeps_plain_values_and_their_types():
    value = {1: [None, True, 2**70, -np.inf, "a\0\ud800"], (2, "b"): (Decimal("0.1"), b"\xff"), "": [0.5] * 200}
    assert repr(again(value)) == repr(value)


@pytest.mark.parametrize("seed", range(20))
def test_a_bundle_keeps_arrays_of_any_layout(seed):
    random = np.random.default_rng(seed)
    arrays = []
    for dtype in "f8", ">f4", "i1", "u8", "?", "M8[D]", "m8[s]", "U3", "S2", "O":
        array = random.integers(0, 100, random.integers(0, 4, random.integers(0, 4))).astype(dtype)
        arrays.append(array.T[::-1] if array.ndim else array)
    for array, copy in zip(arrays, again(arrays), strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.writeable


def test_a_bundle_keeps_tables_and_labelled_arrays():
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", None, "b"], ["c", "b"], ordered=True),
            "text": ["x", None, ""],
            "mixed": [1, "1", None],
            "day": pd.date_range("2024-01-01", periods=3),
        }
    ).set_axis(pd.MultiIndex.from_arrays([["p", "p", "q"], [1, 1, 2]], names=["g", None]))
    for table in frame, frame[["text", "text"]], frame.iloc[:0].reset_index(drop=True)[["day"]]:
        pd.testing.assert_frame_equal(again(table), table)
    dataset = xr.Dataset({"x": (("a", "b"), np.eye(2), {"unit": "m"})}, {"a": ["u", "v"], "c": ("b", [5, 6])}, {"k": 1})
    assert again(dataset).identical(dataset)
    assert again(dataset["x"]).identical(dataset["x"])


def test_a_damaged_bundle_is_a_clear_error():
    content = b"".join(to_parts({"y": np.arange(8.0), "t": pd.DataFrame({"a": ["x", "y"]})}))
    for length in range(0, len(content) - 64, 7):
        with pytest.raises(filbert.DataError, match="cannot be read as a bundle"):
            read_bundle(content[:length])
    with pytest.raises(filbert.DataError, match="cannot be read as a bundle"):
        read_bundle(content.replace(b'"<f8"', b'"|O8"'))


@pytest.mark.parametrize("shape", [(), (7,), (30,), (3, 25), (9, 2, 2), (2, 3, 11), (0, 3)])
def test_json_in_pieces_is_exact_and_strict(monkeypatch, shape):
    monkeypatch.setattr(strict_json, "BLOCK", 10)
    array = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 0.1, 1 / 3, 5e-324, -1e308], shape)
    parsed = json.loads(b"".join(strict_json.json_parts({"x": array})), parse_constant=pytest.fail)
    np.testing.assert_array_equal(np.array(parsed["x"], float).reshape(shape), array)


@pytest.mark.parametrize("name", ["a.nc", "a.json", "a.zip", "a.bundle"])
def test_every_form_of_file_gives_the_trace_back(tmp_path, name):
    trace = filbert.sample(**BODY, coords={"row": ["é", "a/b"]}, draws=10, log_likelihood=True)
    write_trace(trace, tmp_path / name)
    assert_same_trace(copy := filbert.read_trace(tmp_path / name), trace)
    assert copy.attrs == trace.attrs
    assert [path.name for path in tmp_path.iterdir()] == [name]
