"""Run the benchmark of large tables on a small one, with real workers that are killed."""

import importlib
import sys

import pytest
from helpers import PROJECT_ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")

ROW_COUNT = 8000


@pytest.fixture
def scale(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT_ROOT / "benchmarks")
    yield importlib.import_module("scale")
    del sys.modules["scale"]


def read_table_rows(capsys):
    return [line[2:-2].split(" | ") for line in capsys.readouterr().out.strip().splitlines()[4:]]


@pytest.mark.slow
def test_outputs_are_unchanged_if_a_worker_is_killed_in_each_phase(scale, tmp_path, capsys):
    data_directory = scale.write_table(tmp_path / "data", ROW_COUNT, 12)
    setup_script = scale.LOAD_TABLE.format(0)
    scale.benchmark_failures(tmp_path, data_directory, 500, setup_script, ["train", "predict"])
    rows = read_table_rows(capsys)
    assert [(row[0], row[1], row[4]) for row in rows] == [
        ("`train`", "8", "yes"),
        ("`predict`", "2", "yes"),
    ]
    assert all(int(row[2]) < 500 for row in rows)


def test_error_equals_in_memory_error_and_beats_one_model_per_file(scale, tmp_path, capsys):
    scale.benchmark_error(tmp_path, scale.write_table(tmp_path / "data", ROW_COUNT, 12), ROW_COUNT)
    partitioned, in_memory, blockwise = (float(row[1][:-1]) for row in read_table_rows(capsys))
    assert partitioned == pytest.approx(in_memory, abs=0.5)
    assert partitioned < blockwise / 2
