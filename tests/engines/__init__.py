"""Run exported models on ONNX Runtime, DuckDB, PostgreSQL and SQLite, for tests and benchmarks."""

import base64
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import psycopg
import pyarrow as pa

ENGINE_DIRECTORY = Path(__file__).parent
ENGINE_NAMES = ("onnx", "duckdb", "postgres", "sqlite")
DEFAULT_SQLITE_DEPTH = 1000  # Some builds of SQLite raise this limit.
POSTGRES_TYPES = frozendict(
    {
        pa.bool_(): "boolean",
        pa.int64(): "bigint",
        pa.float64(): "double precision",
        pa.string(): "text",
        pa.date32(): "date",
        pa.time64("us"): "time",
        pa.timestamp("us"): "timestamp",
        pa.timestamp("us", "UTC"): "timestamptz",
    }
)


@dataclass(frozen=True)
class EngineResult:
    """The outputs for the rows of a table, and the elapsed time, including that of loading."""

    predictions: list
    probabilities: np.ndarray  # (row_count, class_count)
    seconds: float


def quote_name(name):
    return '"' + name.replace('"', '""') + '"'


class OnnxEngine:
    """Sends models to `process`, which runs run_onnx.js."""

    def __init__(self, process):
        self._process = process

    def export_model(self, model, directory="."):
        model.export(path := Path(directory, "model.onnx"))
        return path

    def run_export(self, path, table):
        """Return the result of the model at `path` for the Arrow `table`."""
        columns = dict(zip(table.column_names, map(_encode_column, table.columns), strict=True))
        request = {"path": str(Path(path).resolve()), "columns": columns, "rowCount": len(table)}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        response = json.loads(self._process.stdout.readline())
        assert "error" not in response, response["error"]
        predictions, *probabilities = response["outputs"]
        probabilities = np.reshape(probabilities, (len(table), -1 if len(table) else 0))
        return EngineResult(predictions, probabilities, sum(response["seconds"]))


def _encode_column(column):
    if column.type == pa.string():
        return column.fill_null("").to_pylist()
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    divisor = 1e6 if pa.types.is_temporal(column.type) else 1
    column = column if column.type == pa.float64() else column.cast(pa.int64())
    return base64.b64encode(np.asarray(column, float) / divisor).decode()


class SqlEngine:
    """Runs queries on `connection`. A subclass defines `dialect` and `create_table`."""

    def __init__(self, connection):
        self.connection = connection

    def export_model(self, model, directory="."):
        model.export(path := Path(directory, "model.sql"), dialect=self.dialect)
        return path

    def run_export(self, path, table):
        """Return the result of the query at `path` for the Arrow `table`."""
        self.connection.execute("DROP TABLE IF EXISTS data")
        self.create_table("data", table.append_column("row_index", [np.arange(len(table))]))
        query, start_seconds = Path(path).read_bytes().decode(), time.perf_counter()
        rows = self.connection.execute(query).fetchall()
        seconds, index = time.perf_counter() - start_seconds, table.num_columns
        rows.sort(key=lambda row: row[index])
        probabilities = np.array([row[index + 2 :] for row in rows], float)
        return EngineResult([row[index + 1] for row in rows], probabilities, seconds)


class DuckDbEngine(SqlEngine):
    dialect = "duckdb"

    def create_table(self, name, table):
        self.connection.register("arrow_table", table)
        self.connection.execute(f"CREATE TABLE {quote_name(name)} AS FROM arrow_table")


class PostgresEngine(SqlEngine):
    dialect = "postgres"

    def create_table(self, name, table):
        columns = (f"{quote_name(x.name)} {POSTGRES_TYPES[x.type]}" for x in table.schema)
        self.connection.execute(f"CREATE TABLE {quote_name(name)} ({', '.join(columns)})")
        with self.connection.cursor().copy(f"COPY {quote_name(name)} FROM STDIN") as copy:
            for row in zip(*table.to_pydict().values(), strict=True):
                copy.write_row(row)
        self.connection.execute(f"ANALYZE {quote_name(name)}")


class SqliteEngine(SqlEngine):
    dialect = "sqlite"

    def create_table(self, name, table):
        column_list = ", ".join(map(quote_name, table.column_names))
        self.connection.execute(f"CREATE TABLE {quote_name(name)} ({column_list})")
        rows = (
            [value.isoformat() if hasattr(value, "isoformat") else value for value in row]
            for row in zip(*table.to_pydict().values(), strict=True)
        )
        placeholders = ", ".join("?" * table.num_columns)
        self.connection.executemany(f"INSERT INTO {quote_name(name)} VALUES ({placeholders})", rows)


@contextmanager
def start_postgres():
    """Start a server in a temporary directory, on a Unix socket only, and yield a connection."""
    program_directory = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [program_directory / name, "--pgdata", directory, *arguments]
            subprocess.run(command, user=user, cwd=directory, stdout=subprocess.DEVNULL, check=True)

        if user:
            shutil.chown(directory, user)
        # Like most databases, this one does not sort text by code point.
        locale = "--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"
        run_program("initdb", "--username=bagging", "--auth=trust", "--no-sync", *locale)
        settings = f"-c listen_addresses= -c fsync=off -p 5432 -k {directory}"
        run_program("pg_ctl", "start", "--log=server.log", "--options", settings)
        try:
            address = {"host": directory, "hostaddr": "", "port": 5432}
            options = {"user": "bagging", "dbname": "postgres", "prepare_threshold": None}
            with psycopg.connect(autocommit=True, **address, **options) as connection:
                yield connection
        finally:
            run_program("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def open_engine(name):
    """Yield the engine `name`, which is one of ENGINE_NAMES, with one thread."""
    with ExitStack() as stack:
        match name:
            case "onnx":
                command = ["node", ENGINE_DIRECTORY / "run_onnx.js"]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
                yield OnnxEngine(stack.enter_context(subprocess.Popen(command, **pipes)))
            case "duckdb":
                yield DuckDbEngine(stack.enter_context(duckdb.connect(config={"threads": 1})))
            case "postgres":
                yield PostgresEngine(stack.enter_context(start_postgres()))
            case "sqlite":
                connection = stack.enter_context(closing(sqlite3.connect(":memory:")))
                connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, DEFAULT_SQLITE_DEPTH)
                yield SqliteEngine(connection)
