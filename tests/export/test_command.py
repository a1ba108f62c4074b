"""The `export` command and `Model.export`: files, summaries, errors and the documented programs."""

import gzip
import json
import re
import shlex
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
import pytest
from engines import ENGINE_DIRECTORY, quote_name
from helpers import PENGUINS, PROJECT_ROOT, run_cli, write_file, write_table

import bagging_cli
from bagging_cli.errors import OptionError
from bagging_cli.export.onnx import writer
from bagging_cli.export.sql import query
from bagging_cli.export.sql.sqlite import SqliteDialect


def test_summary_lists_types_and_units():
    path = write_table(
        price=[f"${i},200" for i in range(1, 21)],
        rate=[f"{i}%" for i in range(20)],
        sold=[f"2024-03-{i:02}" for i in range(1, 21)],
        seen=[f"2024-03-{i:02}T10:00:00+02:00" for i in range(1, 21)],
        opens=[f"{i:02}:30" for i in range(20)],
        prediction=list("abcde") * 4,
        y=[f"{i}.5 kg" for i in range(20)],
    )
    run_cli("train", path, "-t", "y", "-o", "model.joblib")
    assert run_cli("export", "model.joblib", "-o", "model.sql").text.splitlines() == [
        "        column        type         values",
        "input   price         double       in $",
        "input   rate          double       in percent: 45 for 45%",
        "input   sold          timestamp    in local time",
        "input   seen          timestamptz  in UTC",
        "input   opens         time         in local time",
        'input   prediction    string       "a", "b", "c" and 2 more',
        "output  prediction_2  double       in kg",
    ]
    onnx_summary = run_cli("export", "model.joblib", "-o", "model.onnx").text
    assert re.search("seen +double +seconds since 1970-01-01, in UTC", onnx_summary)


def test_onnx_file_is_valid_and_has_metadata(penguin_model):
    assert run_cli("export", penguin_model, "-o", "model.onnx", "-q").text == ""
    onnx.checker.check_model(model := onnx.load("model.onnx"), full_check=True)
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["labels"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert metadata["schema"]["target"]["name"] == "species"
    assert [output.name for output in model.graph.output] == ["prediction", "probabilities"]
    input_names = {column["name"] for column in metadata["columns"] if column["role"] == "input"}
    feature_names = set(pyarrow.csv.read_csv(PENGUINS).column_names) - {"species"}
    assert {value.name for value in model.graph.input} == input_names == feature_names


@pytest.mark.parametrize("suffix", [".onnx", ".sql"])
def test_api_writes_same_bytes_as_command(suffix, penguin_model):
    run_cli("export", "-", "-o", f"command{suffix}.gz", stdin=penguin_model.read_bytes())
    columns = bagging_cli.load(penguin_model).export(path := Path(f"api{suffix}"))
    assert path.read_bytes() == gzip.decompress(Path(f"command{suffix}.gz").read_bytes())
    assert columns.iloc[0].tolist()[:3] == ["input", "island", "string"]


def test_standard_output_has_only_query(penguin_model):
    result = run_cli("export", penguin_model, "-o", "-")
    assert result.text.startswith("WITH ")
    assert result.text.endswith("\n")
    assert "proba_Adelie" in result.stderr


@pytest.mark.parametrize("dialect", query.DIALECTS)
def test_query_defines_view_with_input_and_output_columns(dialect, penguin_model, request):
    engine = request.getfixturevalue(f"{dialect}_engine")
    engine.create_table('new "rows"', table := pyarrow.csv.read_csv(PENGUINS)[:2])
    table_name = f'{"public" if dialect == "postgres" else "main"}.new "rows"'
    result = run_cli(
        "export", penguin_model, "-o", "-", "--dialect", dialect, "--table", table_name
    )
    engine.connection.execute(f"CREATE VIEW scores AS {result.text}")
    cursor = engine.connection.execute("SELECT * FROM scores")
    output_names = ["prediction", "proba_Adelie", "proba_Chinstrap", "proba_Gentoo"]
    assert [column[0] for column in cursor.description] == table.column_names + output_names
    expected = [(*row.values(), "Adelie") for row in table.to_pylist()]
    assert [row[:-3] for row in cursor.fetchall()] == expected


@pytest.mark.parametrize("dialect", query.DIALECTS)
@pytest.mark.parametrize(("name", "target"), [("Prediction", "y"), ("x", "prediction")])
def test_outputs_have_names_that_engine_distinguishes(dialect, name, target, request):
    labels = ["a", "A", "价" * 19 + "1", "价" * 19 + "2"]
    table = pa.table({name: [1.5, 2.5, 3.5, 4.5] * 9, target: labels * 9})
    columns = bagging_cli.train(table, target).export("model.sql", dialect=dialect, table="labeled")
    engine = request.getfixturevalue(f"{dialect}_engine")
    engine.connection.execute("DROP TABLE IF EXISTS labeled")
    engine.create_table("labeled", table)
    output_names = columns["name"][columns["role"] == "output"].tolist()
    select_list = ", ".join(map(quote_name, output_names))
    statement = f"SELECT {select_list} FROM ({Path('model.sql').read_text()}) AS scores"
    rows = engine.connection.execute(statement).fetchall()[:4]
    assert [row[0] for row in rows] == labels
    assert [sorted(labels)[np.argmax(row[1:])] for row in rows] == labels


def test_sqlite_reports_absent_column(penguin_model, sqlite_engine):
    path = sqlite_engine.export_model(bagging_cli.load(penguin_model))
    with pytest.raises(sqlite3.OperationalError, match=r"no such column.*island"):
        sqlite_engine.run_export(path, pyarrow.csv.read_csv(PENGUINS).drop_columns("island"))


def test_postgres_does_not_compile_query_on_large_table(weather_model, postgres_engine):
    bagging_cli.load(weather_model).export("model.sql", dialect="postgres", table="large")
    number_names = "dewp wind_dir wind_speed precip pressure visib".split()
    columns = ", ".join(f"i AS {name}" for name in number_names)
    postgres_engine.connection.execute(
        f"CREATE VIEW large AS SELECT now() AS time_hour, 'JFK' AS origin, {columns} "
        "FROM generate_series(1, 1000000000) AS i"
    )
    statement = f"EXPLAIN (FORMAT JSON) {Path('model.sql').read_text()}"
    (plan,) = postgres_engine.connection.execute(statement).fetchone()[0]
    assert plan["Plan"]["Total Cost"] < 100_000  # the default of jit_above_cost


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-o", "model.csv"], "--output must be a path that ends in .onnx or .sql"),
        (["-o", "model.onnx", "--table", "t"], "--dialect and --table require a .sql output"),
        (["-o", "model.sql", "--table", "a..b"], "--table must be a name such as"),
        (["-o", "model.sql", "--dialect", "oracle"], "'oracle' is not one of"),
    ],
)
def test_invalid_options(arguments, expected_message, penguin_model):
    assert expected_message in run_cli("export", penguin_model, *arguments, exit_code=2).stderr
    assert not list(Path().iterdir())


def test_api_rejects_unknown_dialect(penguin_model):
    with pytest.raises(OptionError, match="one of duckdb, postgres, sqlite"):
        bagging_cli.load(penguin_model).export("model.sql", dialect="oracle")


def test_output_must_differ_from_bundle(penguin_model):
    path = write_file(penguin_model.read_bytes(), "model.onnx")
    assert "is also an input" in run_cli("export", path, "-o", path, exit_code=1).stderr


def test_onnx_requires_extra(penguin_model, monkeypatch):
    monkeypatch.setattr("bagging_cli.workflows.export.find_spec", lambda _: None)
    result = run_cli("export", penguin_model, "-o", "model.onnx", exit_code=1)
    assert "pip install onnx" in result.stderr


@pytest.mark.parametrize(
    ("train_arguments", "expected_message"),
    [
        (
            ["--text", "note"],
            '1 text column, "note", which cannot be exported. Train it with --drop note.',
        ),
        (
            ["--learner", "knn", "--drop", "note"],
            'learner "knn" cannot be exported. Train the model with --tune',
        ),
    ],
)
def test_unsupported_model_is_refused(train_arguments, expected_message):
    notes = ["very good indeed", "rather bad indeed"] * 20
    path = write_table(x=range(40), note=notes, y=["a", "b"] * 20)
    run_cli("train", path, "-t", "y", "-k", "2", "-j", "1", *train_arguments, "-o", "m.joblib")
    assert expected_message in run_cli("export", "m.joblib", "-o", "m.sql", exit_code=1).stderr
    assert not Path("m.sql").exists()


def test_sql_refuses_nul_character():
    model = bagging_cli.train(pa.table({"x": ["a\0b", "c"] * 9, "y": ["u", "v"] * 9}), "y")
    with pytest.raises(bagging_cli.BaggingError, match="NUL character"):
        model.export("model.sql")


@pytest.mark.parametrize(
    ("dialect", "names"), [("sqlite", ["a", "A"]), ("postgres", ["q" * 63 + "1", "q" * 63 + "2"])]
)
def test_sql_refuses_names_that_engine_conflates(dialect, names, rng):
    model = bagging_cli.train(pa.table({name: rng.random(20) for name in [*names, "y"]}), "y")
    with pytest.raises(bagging_cli.BaggingError, match="does not distinguish the columns"):
        model.export("model.sql", dialect=dialect)


def test_duckdb_reads_relative_path(penguin_model, duckdb_engine):
    write_file(PENGUINS.read_bytes(), "new.v2.csv")
    result = run_cli("export", penguin_model, "-o", "-", "--table", "./new.v2.csv")
    assert len(duckdb_engine.connection.execute(result.text).fetchall()) == 332


def test_oversized_model_is_refused_with_options_that_fit(monkeypatch, rng):
    monkeypatch.setattr(SqliteDialect, "max_term_count", 1000)
    path, output = write_table(x=rng.random(400), y=rng.random(400)), write_file("old", "m.sql")
    train_arguments = "train", path, "-t", "y", "-o", "m.joblib"
    export_arguments = "export", "m.joblib", "-o", output, "--dialect", "sqlite"
    run_cli(*train_arguments)
    message = run_cli(*export_arguments, exit_code=1).stderr
    assert re.search(r"SQLite: it needs 2,\d+ splits and weights, and the limit is 1,000", message)
    assert output.read_text() == "old"
    for remedy in re.search(r"Train it with (.*), or with (.*)\. An \.onnx", message).groups():
        run_cli(*train_arguments, *shlex.split(remedy))
        run_cli(*export_arguments)


@pytest.mark.parametrize(
    ("owner", "limit_name", "output", "unit"),
    [
        (writer, "MAX_TERM_COUNT", "model.onnx", "splits and weights"),
        (onnx.checker, "MAXIMUM_PROTOBUF", "model.onnx", "bytes"),
        (query, "MAX_STAGE_COUNT", "model.sql", "subqueries"),
        (query.DuckDbDialect, "max_column_count", "model.sql", "columns in a subquery"),
    ],
)
def test_other_limits(owner, limit_name, output, unit, penguin_model, monkeypatch):
    monkeypatch.setattr(owner, limit_name, 3)
    result = run_cli("export", penguin_model, "-o", output, exit_code=1)
    assert f"{unit}, and the limit is 3. Train it with" in result.stderr
    assert not list(Path().iterdir())


def test_documented_node_program_matches_predict(penguin_model):
    page = (PROJECT_ROOT / "docs" / "export.md").read_text()
    program, expected = re.search(r"```js\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    assert len(program.splitlines()) <= 10
    run_cli("export", penguin_model, "-o", "penguins.onnx")
    Path("node_modules").symlink_to(ENGINE_DIRECTORY / "node_modules")
    assert (
        subprocess.check_output(["node", write_file(program, "predict.mjs")], text=True) == expected
    )
