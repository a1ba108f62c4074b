"""Columns that are processed in blocks, or on threads, give the results of single columns."""

import logging
import threading
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import read_dataset, run_cli, write_table

from bagging_cli import BaggingError
from bagging_cli.dataset import column_tasks
from bagging_cli.dataset.columns import bare_numbers, cells
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.columns.number import NumberColumn
from bagging_cli.dataset.profiles import BinLayout
from bagging_cli.dataset.structure.duplicates import TableHashes, hash_rows
from bagging_cli.errors import report_anomaly
from bagging_cli.execution import set_job_count
from bagging_cli.io.arrow import get_string_buffers, to_string_array


def write_mixed_table(rng, row_count, name, shift=0):
    x = rng.normal(shift, size=row_count)
    choices = {
        "level": [f"v{i}" for i in range(12 + shift)],
        "similar": ["a", "A", " a", "", "NULL"],
        "grouped": [f"{i},000" for i in range(1, 20)] + ["12.5"],
        "mass": [f"{i}.5 kg" for i in range(40)] + ["?", "heavy"],
        "list": ["1,2,3", "1,3", "2"],
        "date": [f"2020-01-{day}" for day in range(10, 29)],
        "blank": [""],
    }
    columns = {name: rng.choice(values, row_count) for name, values in choices.items()}
    return write_table(name, **columns, x=x.round(2), y=np.where(x > 2, "", (x + 9).round(1)))


def test_outputs_do_not_depend_on_blocks_or_threads(rng, monkeypatch):
    write_mixed_table(rng, 300, "train.csv")
    write_mixed_table(rng, 200, "new.csv", shift=2)

    def run_commands(job_count):
        results = [
            run_cli("train", "train.csv", "-t", "y", "-o", "m", "-j", job_count),
            run_cli("predict", "new.csv", "-m", "m", "-j", job_count),
            run_cli("check", "new.csv", "-m", "m", "--json", "-j", job_count, exit_code=3),
        ]
        return Path("m").read_bytes(), [(result.text, result.stderr) for result in results]

    expected = run_commands(1)
    assert expected[1][0][1].count("Warning") >= 2
    monkeypatch.setattr(cells, "TEXT_BLOCK_CELL_COUNT", 1)
    monkeypatch.setattr(column_tasks, "BLOCK_CELL_COUNT", 1)
    monkeypatch.setattr(column_tasks, "MIN_PARALLEL_ROW_COUNT", 1)
    assert run_commands(3) == expected


def test_warnings_and_first_error_are_in_column_order(caplog):
    is_last_done = threading.Event()

    def process_column(index):
        if index == 0:
            assert is_last_done.wait(60)
        report_anomaly(f"column {index}", strict=False)
        if index == 2:
            is_last_done.set()
        if index:
            raise BaggingError(f"error {index}")

    with set_job_count(3), pytest.raises(BaggingError, match="error 1"):
        column_tasks.map_columns(process_column, range(3), column_tasks.BLOCK_CELL_COUNT)
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert warnings == ["column 0", "column 1"]


@pytest.mark.parametrize(("max_shared_count", "is_shared"), [(2, True), (1, False)])
def test_text_columns_have_own_values_in_order_of_occurrence(
    monkeypatch, max_shared_count, is_shared
):
    monkeypatch.setattr(cells, "MAX_SHARED_VALUE_COUNT", max_shared_count)
    chunks = [to_string_array(list(text)).dictionary_encode() for text in ("abcb", "ad")]
    left, right = cells.TextCells.from_chunks(chunks, column_count=2)
    assert (left.dictionary is right.dictionary) == is_shared
    assert (left.list_values(), left.codes.tolist()) == (["a", "b"], [0, 1, 0])
    assert (right.values.to_pylist(), right.codes.tolist()) == (["c", "b", "d"], [0, 1, 2])
    assert right[np.array([False, True, True])].list_values() == ["b", "d"]


def test_string_buffers_of_slice_exclude_other_cells():
    offsets, cell_bytes = get_string_buffers(to_string_array(["a,", "bc", "d", "."])[1:3])
    assert (offsets.tolist(), cell_bytes.tobytes()) == ([0, 2, 3], b"bcd")


@pytest.mark.parametrize("separator", ".,")
def test_literal_mask_agrees_with_parser(separator):
    texts = ["".join(letters) for size in range(4) for letters in product("1.,-+e ", repeat=size)]
    texts += ["1e999", "-1E+05", "+.5e-3", "0x1", "nan1", "inf", " NA ", "1\n", "9" * 400]
    actual = bare_numbers._find_literals(to_string_array(texts), separator, ())
    results = (bare_numbers.parse_literals(to_string_array([x]), separator, ()) for x in texts)
    assert actual.tolist() == [result is not None for result in results]


def test_histograms_omit_missing_values_and_unseen_levels():
    columns = [NumberColumn("x"), CategoryColumn("c", levels=["a", "b"]), NumberColumn("z")]
    layout = BinLayout(columns, [[0, 1, 5], [], [2]])
    values = [[-1, 0, 0.5, 5, 5, 6, np.nan], [0, 1, 1, 0.5, -0.5, 1.5, np.nan], [2] * 6 + [3]]
    counts = layout.count_values(np.array(values)).tolist()
    expected = [[1, 1, 1, 0, 0, 2, 1], [1, 2], [0, 6, 1]]
    assert [counts[bounds] for bounds in layout.iter_slices()] == expected


def test_table_hashes_equal_row_hashes(rng):
    *features, targets = columns = rng.random((3, 2 * column_tasks.MIN_PARALLEL_ROW_COUNT + 1))
    with set_job_count(3):
        hashes = TableHashes.from_columns(features, targets)
    assert np.array_equal(hashes, [hash_rows(features), hash_rows(columns)])


def test_order_of_levels_is_tested_for_each_column(rng):
    codes = rng.integers(40, size=(3, 1000))
    columns = {
        name: [f"v{code:02}" for code in row] for name, row in zip("abc", codes, strict=True)
    }
    dataset = read_dataset(write_table(**columns, y=codes[1] + rng.normal(size=1000)))
    assert [column.interpolates_unseen for column in dataset.schema.inputs] == [False, True, False]
