"""Select an input reader by file content, and an output writer by file suffix."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from bagging_cli.errors import BaggingError, OptionError, escape_unprintable
from bagging_cli.io.atomic import open_output
from bagging_cli.io.compression import COMPRESSED_SUFFIXES
from bagging_cli.io.csv.sink import CsvSink
from bagging_cli.io.csv.table import CsvTable
from bagging_cli.io.partitions import format_table_name, list_partitions
from bagging_cli.io.sources import StreamSource
from bagging_cli.io.table import Destination, OutputColumns, Sink, Table
from bagging_cli.options import ReadOptions
from bagging_cli.options.run import RunOptions
from bagging_cli.tasks.runner import TaskRunner
lazy from bagging_cli.io.excel import ExcelTable
lazy from bagging_cli.io.frames import open_frame
lazy from bagging_cli.io.jsonl.sink import JsonSink
lazy from bagging_cli.io.jsonl.table import JsonTable
lazy from bagging_cli.io.parquet.sink import open_parquet_writer
lazy from bagging_cli.io.parquet.table import ParquetTable
lazy from bagging_cli.tasks.cluster import connect_cluster

log = logging.getLogger(__name__)

STDIN_PROMPT = "Waiting for CSV on standard input. Name a file instead, or end with Ctrl-D."
PARQUET_SUFFIXES, JSON_LINES_SUFFIXES = (".parquet", ".pq"), (".jsonl", ".ndjson")
# The suffixes of formats that are never written.
FOREIGN_SUFFIXES = (
    ".7z .arrow .avro .cbm .db .feather .h5 .htm .html .json .keras .npy .npz .ods .onnx .orc .pb "
    ".pdf .pmml .pt .pth .rds .safetensors .skops .sql .sqlite .tar .ubj .xls .xlsm .xlsx .xml "
    ".yaml .yml .zip"
).split()
PICKLE_SUFFIXES = (".joblib", ".pickle", ".pkl")


@dataclass(frozen=True)
class Input:
    """An unopened table: the files in `paths` or, if `paths` is empty, the data frame `frame`.

    `run_options` determine the `runner` of the table.
    """

    paths: Sequence[str] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    frame: Any = None
    run_options: RunOptions = field(default_factory=RunOptions)

    @contextmanager
    def open(
        self,
        expected_names: Sequence[str] = (),
        is_rereadable: bool = False,
        optional_names: Sequence[str] = (),
    ) -> Iterator[Table]:
        """Open the table, using `expected_names` to identify the header row of a CSV file.

        If `is_rereadable` is true, input from a pipe is spooled to allow multiple passes. The
        `optional_names` are blank columns if all dicts or JSON objects omit them.
        """
        address, memory = self.run_options.scheduler, self.run_options.memory_bytes
        local_context = nullcontext(TaskRunner(memory))
        with (
            local_context if address is None else connect_cluster(address, memory) as runner,
            self._open_table(expected_names, is_rereadable, optional_names) as table,
        ):
            table.runner = runner
            yield table

    @contextmanager
    def _open_table(
        self, expected_names: Sequence[str], is_rereadable: bool, optional_names: Sequence[str]
    ) -> Iterator[Table]:
        if not self.paths:
            yield open_frame(self.frame, self.options, optional_names)
            return
        if "-" in self.paths and os.isatty(0):
            log.info(STDIN_PROMPT)
        name, partitions = (
            format_table_name(self.paths),
            list_partitions(self.paths, expected_names),
        )
        with closing(StreamSource(partitions, self.options, is_rereadable)) as source:
            match source.format:
                case "csv":
                    yield CsvTable(name, source, self.options, expected_names)
                case "excel":
                    yield ExcelTable(name, source, self.options, expected_names)
                case "jsonl":
                    yield JsonTable(name, source, self.options, optional_names)
                case "parquet":
                    _require_plain_file(source)
                    yield ParquetTable(name, partitions, self.options)


def _require_plain_file(source: StreamSource) -> None:
    with source.open_stream(0) as stream:
        if stream.is_pipe or stream.is_compressed or source.partitions[0].path == "-":
            restriction = "read from plain files only, and not from a pipe or an archive"
            raise BaggingError(f"{stream.name} is Parquet, which is {restriction}.")


def split_suffixes(path: str) -> tuple[str, str]:
    """Return the format suffix of `path` in lowercase, and its compression suffix or ""."""
    if (suffix := Path(path).suffix) in COMPRESSED_SUFFIXES:
        return Path(Path(path).stem).suffix.lower(), suffix
    return suffix.lower(), ""


@contextmanager
def open_destination(path: str, input_paths: Iterable[str]) -> Iterator[Destination]:
    """Open `path` for atomic table output, in the format indicated by the file suffix."""
    suffix, compression = split_suffixes(path)
    if suffix in (*FOREIGN_SUFFIXES, *PICKLE_SUFFIXES) or (
        compression and suffix in PARQUET_SUFFIXES
    ):
        cause = f"the suffix of {escape_unprintable(path)} names another format"
        remedy = "Use .csv, .jsonl or .parquet."
        raise OptionError(f"the output is CSV, JSON Lines or Parquet, but {cause}. {remedy}")
    with open_output(path, input_paths) as file, open_writer(file, suffix) as destination:
        yield destination


@contextmanager
def open_bundle_output(path: str, input_paths: Iterable[str] = ()) -> Iterator[IO[bytes]]:
    """Open `path` for the atomic output of a bundle, unless its suffix names another format."""
    (suffix, compression), name = split_suffixes(path), escape_unprintable(path)
    if compression == ".zst":
        raise OptionError(f"joblib cannot open a .zst file such as {name}. Use .gz, .bz2 or .xz.")
    with open_output(path, input_paths) as file:
        if suffix in (*FOREIGN_SUFFIXES, *PARQUET_SUFFIXES, *JSON_LINES_SUFFIXES, ".csv", ".tsv"):
            cause = f"the suffix of {name} names another format"
            raise OptionError(f"a bundle is a joblib file, but {cause}. Use .joblib.")
        yield file


def open_writer(file: IO[bytes], suffix: str) -> AbstractContextManager[Destination]:
    """Return a context manager that yields a destination for `file`, in the format of `suffix`.

    Without a `suffix`, JSON Lines input is written as JSON Lines. The default format is CSV.
    """
    if suffix in PARQUET_SUFFIXES:
        return open_parquet_writer(file)

    def open_sink(table: Table, columns: OutputColumns) -> Sink:
        is_json = (suffix or table.suffix) in JSON_LINES_SUFFIXES
        return (JsonSink if is_json else CsvSink)(file, table, columns)

    return nullcontext(open_sink)
