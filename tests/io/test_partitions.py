"""Test directories as input, their partition keys, and the detection of changed files."""

import os
from pathlib import Path

import pytest
from helpers import read_cells, run_cli, write_file

from bagging_cli import BaggingError
from bagging_cli.io.formats import Input
from bagging_cli.io.partitions import list_partitions

SUFFIXES = ["csv", "jsonl", "parquet"]


def write_partition(path, csv_text="x\n1\n"):
    """Write `csv_text` to `path`, in the format of its suffix."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    run_cli("sample", "--no-replace", "-o", path, stdin=csv_text)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_directory_is_one_table_with_its_keys(suffix):
    write_partition(f"sales/month=10/shop=a%2Fb%2C/0.{suffix}", "x,y\n3,c\n")
    write_partition(f"sales/month=9/shop=__HIVE_DEFAULT_PARTITION__/0.{suffix}", "y,x\na,1\nb,2\n")
    write_partition(f"sales/_temporary/0.{suffix}")
    write_file("", "sales/_SUCCESS")
    write_file("checksum", "sales/month=9/.0.crc")
    expected = 'y,x,month,shop\na,1,9,\nb,2,9,\nc,3,10,"a/b,"\n'
    run_cli("sample", "sales", "--no-replace", "-o", "out.csv")
    assert Path("out.csv").read_text() == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stored_column_takes_precedence_over_key(suffix):
    write_partition(f"data/x=2/0.{suffix}")
    assert read_cells("data") == [["x"], ["1"]]


def test_key_in_an_argument_counts_only_if_it_varies_or_is_expected():
    paths = [write_partition(f"run=1/shop={shop}/0.csv") for shop in "ab"]
    assert [part.keys for part in list_partitions(paths)] == [{"shop": "a"}, {"shop": "b"}]
    assert list_partitions(paths[:1])[0].keys == {}
    assert list_partitions(paths[:1], ["Shop"])[0].keys == {"shop": "a"}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data/_delta_log/0.json", "Delta Lake"),
        ("data/notes.txt", "notes.txt is not a Parquet file"),
    ],
)
def test_directory_with_other_content_is_rejected(path, message):
    write_partition("data/0.parquet")
    Path(path).parent.mkdir(exist_ok=True)
    write_file("text\n", path)
    assert message in run_cli("sample", "data", exit_code=1).stderr


def test_empty_files_are_skipped():
    os.mkdir("data")
    write_file("", "data/0.csv")
    assert "no data files" in run_cli("sample", "data", exit_code=1).stderr
    write_partition("data/1.csv")
    command_result = run_cli("sample", "data")
    assert command_result.text == "x\n1\n"
    assert "0.csv, which is empty" in command_result.stderr


@pytest.mark.parametrize("flag", ["-o", "--out-dir"])
def test_output_in_input_directory_is_rejected(flag):
    write_partition("data/0.csv")
    assert "input directory" in run_cli("sample", "data", flag, "data/out", exit_code=1).stderr
    assert os.listdir("data") == ["0.csv"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("file_index", [0, 1])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_second_pass_reads_the_same_bytes_or_fails(suffix, file_index, is_renamed):
    paths = [write_partition(f"{name}.{suffix}") for name in "ab"]
    os.utime(paths[file_index], (0, 0))
    new_path = Path(write_partition(f"new.{suffix}", "x\n2\n"))
    with Input(paths).open(is_rereadable=True) as table:

        def read_column():
            return [batch.read_columns([0])[0][0].as_py() for batch in table.iter_batches()]

        assert read_column() == ["1", "1"]
        if is_renamed:
            new_path.replace(paths[file_index])
        else:
            write_file(new_path.read_bytes(), paths[file_index])
            os.utime(paths[file_index], (0, 0))
        if is_renamed and file_index == 0 and suffix != "parquet":  # the old file is still open
            assert read_column() == ["1", "1"]
        else:
            with pytest.raises(BaggingError, match=f"{paths[file_index]} changed while"):
                read_column()
