"""Test JSON Lines input and output."""

import datetime
import gzip
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import NEW_WEATHER, PENGUINS, read_cells, run_cli, write_file, write_table

from bagging_cli.io.jsonl import table as json_table

TEXT = (
    '{"n":1.50,"s":"2020-01-01","id":123456789012345678901}\n'
    '{"s":"\\u00e9\\"\\n","n":null,"late":[1, {"a":true}]}\n'
)


def test_values_keep_their_text():
    assert read_cells(write_file("\ufeff" + TEXT.replace("}\n", "}\r\n\r\n"))) == [
        ["n", "s", "id", "late"],
        ["1.50", "2020-01-01", "123456789012345678901", ""],
        ["", 'é"\n', "", '[1, {"a":true}]'],
    ]
    assert run_cli("sample", "--no-replace", stdin=gzip.compress(TEXT.encode())).text == TEXT
    run_cli("sample", write_file(TEXT), "--no-replace", "-k", 2, "--out-dir", "bags")
    assert Path("bags/bag_02.jsonl").read_text() == TEXT


def test_json_lines_and_csv_give_the_same_predictions(penguin_model):
    pd.read_csv(PENGUINS).to_json("data.jsonl", orient="records", lines=True)
    expected = run_cli("predict", PENGUINS, "-m", penguin_model).get_column("prediction")
    lines = run_cli("predict", "data.jsonl", "-m", penguin_model, "--keep", "island").text
    records = list(map(json.loads, lines.splitlines()))
    assert list(records[0]) == ["island", "prediction"]
    assert [record["prediction"] for record in records] == expected


def test_number_is_never_read_with_a_thousands_separator():
    text = "".join(f'{{"x":{x},"y":{y}}}\n' for x, y in [(1.234, '"0"'), (950, '"1"')] * 10)
    run_cli("train", write_file(text), "-t", "y", "--decimal", ",", "-o", "m")
    actual = run_cli("predict", "-m", "m", "--no-input", stdin='{"x":2}\n{"x":1234}\n').text
    assert actual == '{"prediction":"0"}\n{"prediction":"1"}\n'


def test_non_finite_numbers_from_python_are_read():
    path = write_file(json.dumps({"a": float("nan"), "b": -float("inf"), "c": 'NaN" NaN'}))
    run_cli("sample", path, "-o", "out.parquet")
    expected = [{"a": None, "b": -float("inf"), "c": 'NaN" NaN'}]
    assert pq.read_table("out.parquet").to_pylist() == expected


def test_types_are_kept_in_parquet():
    path = write_file('{"i":1,"f":1,"b":true,"s":1}\n{"i":null,"f":2.5,"b":false,"s":"a"}\n')
    run_cli("sample", path, "--no-replace", "-o", "out.parquet")
    expected = {"i": [1, None], "f": [1.0, 2.5], "b": [True, False], "s": ["1", "a"]}
    assert pq.read_table("out.parquet").equals(pa.table(expected))


def test_typed_values_are_written_as_json():
    columns = {
        "single": pa.array([0.1, float("inf"), float("nan")], pa.float32()),
        "decimal": [Decimal("1.10"), None, None],
        "day": [datetime.date(2020, 1, 2), None, None],
        "list": [[1], [], None],
    }
    pq.write_table(pa.table(columns), "data.parquet")
    run_cli("sample", "data.parquet", "--no-replace", "-o", "out.jsonl")
    assert Path("out.jsonl").read_text().splitlines() == [
        '{"single":0.1,"decimal":1.10,"day":"2020-01-02","list":[1]}',
        '{"single":"inf","decimal":null,"day":null,"list":[]}',
        '{"single":null,"decimal":null,"day":null,"list":null}',
    ]


def test_pipe_can_bring_new_keys_and_types(monkeypatch):
    run_cli("train", write_file("x,y\n" + "1,a\n5,b\n" * 10), "-t", "y", "-o", "m")
    monkeypatch.setattr(json_table, "SCANNED_BLOCK_COUNT", 1)
    text = '{"x":1}\n' * 9000 + '{"x":"5","note":0}\n{"x":"NA"}\n'
    run_cli("predict", "-m", "m", "-o", "out.jsonl", stdin=text)
    assert Path("out.jsonl").read_text().splitlines()[-2] == '{"x":"5","note":0,"prediction":"b"}'
    command_result = run_cli("predict", "-m", "m", "-o", "out.csv", stdin=text)
    assert 'line 9001 has the key "note"' in command_result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1}\n\n{"a":', "line 3 is not a JSON object"),
        ('// export\n{"a":1}\n', "line 1 is not a JSON object"),
        ('{"a":1}\n[1]\n', "line 2 is not a JSON object"),
        ('{\n "a": 1\n}\n', "one complete object on each line"),
        ('{"a":{"0":1,"1":2},"b":[3,4]}', "a JSON document"),
        ('{"a":"\\ud800"}\n', "line 1 is not a JSON object"),
    ],
)
def test_malformed_input_is_rejected(text, message):
    assert message in run_cli("sample", "-o", "out.csv", stdin=text, exit_code=1).stderr


def test_added_key_replaces_late_key_and_follows_empty_selection(weather_model, monkeypatch):
    monkeypatch.setattr(json_table, "BLOCK_BYTES", 1)
    monkeypatch.setattr(json_table, "SCANNED_BLOCK_COUNT", 1)
    records = pd.read_csv(NEW_WEATHER)[:1].to_dict("records") * 2000
    records[0], records[-1] = records[0] | {"note": "é,"}, records[-1] | {"prediction": "old"}
    arguments, text = ["predict", "-m", weather_model], "\n".join(map(json.dumps, records))
    lines = run_cli(*arguments, stdin=text).text.splitlines()
    assert lines[-1] == lines[-2]
    lines = run_cli(*arguments, "--keep", "note", stdin=text).text.splitlines()
    assert list(map(list, map(json.loads, lines[:2]))) == [["note", "prediction"], ["prediction"]]


@pytest.mark.parametrize("cell", ["plain", "", 'a"b', "a\\b", "a\nb", "é"])
def test_csv_cells_are_escaped(cell):
    run_cli("sample", write_table(**{'x"': [cell, "z"]}, y="12"), "--no-replace", "-o", "o.jsonl")
    actual = list(map(json.loads, Path("o.jsonl").read_text().splitlines()))
    assert actual == [{'x"': cell, "y": "1"}, {'x"': "z", "y": "2"}]
