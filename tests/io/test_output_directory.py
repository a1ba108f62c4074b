"""Test how `sample --out-dir` replaces the files of an earlier run."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import pytest
from helpers import PENGUINS, read_output_files, run_cli, write_file

from bagging_cli.errors import BaggingError
from bagging_cli.io.output_directory import MANIFEST_NAME, replace_bags

MANIFEST_PATH = Path("bags", MANIFEST_NAME)


class SimulatedCrash(BaseException):
    pass


def write_bags(bag_count, bag_content, input_paths=()):
    with replace_bags("bags", bag_count, input_paths) as directory:
        for bag_number in range(1, bag_count + 1):
            with directory.open("bag", bag_number, ".csv") as file:
                file.write(bag_content)


def inject_crash(monkeypatch, operation_count):
    """Make `Path.unlink` and `Path.replace` raise after `operation_count` calls in total."""
    remaining_operations = iter(range(operation_count))

    def wrap_method(method):
        def call_or_crash(*arguments, **options):
            if next(remaining_operations, None) is None:
                raise SimulatedCrash
            return method(*arguments, **options)

        return call_or_crash

    monkeypatch.setattr(Path, "unlink", wrap_method(Path.unlink))
    monkeypatch.setattr(Path, "replace", wrap_method(Path.replace))


def test_stale_bags_are_deleted_and_unrelated_files_preserved():
    run_cli("sample", PENGUINS, "--out-dir", ".", "-k", 100, "--oob")
    unrelated_names = ["bag_0001.csv", "bag_2024.csv", "notes.txt"]
    for name in unrelated_names:
        write_file("", name)
    run_cli("sample", PENGUINS, "--out-dir", ".", "-k", 2)
    assert set(os.listdir()) == {MANIFEST_NAME, "bag_01.csv", "bag_02.csv", *unrelated_names}


def test_bag_files_written_by_user_are_preserved_and_reported():
    run_cli("sample", PENGUINS, "--out-dir", ".", "-k", 4)
    write_file("edited", "bag_04.csv")
    write_file("created", "bag_05.csv")
    assert "bag_04.csv, bag_05.csv" in run_cli("sample", PENGUINS, "--out-dir", ".", "-k", 2).stderr
    expected_names = [MANIFEST_NAME, "bag_01.csv", "bag_02.csv", "bag_04.csv", "bag_05.csv"]
    assert sorted(os.listdir()) == expected_names


def test_immediate_edit_of_equal_size_is_not_deleted():
    write_bags(3, b"old")
    Path("bags/bag_03.csv").write_bytes(b"OLD")
    write_bags(1, b"new")
    assert read_output_files("bags") == {"bag_01.csv": b"new", "bag_03.csv": b"OLD"}


def test_symbolic_link_to_moved_bag_is_not_deleted():
    write_bags(2, b"old")
    Path("bags/bag_02.csv").rename("bag_02.csv")
    Path("bags/bag_02.csv").symlink_to("../bag_02.csv")
    write_bags(1, b"new")
    assert read_output_files("bags") == {"bag_01.csv": b"new", "bag_02.csv": b"old"}


def test_surplus_bag_that_is_an_input_is_rejected():
    write_bags(2, b"old")
    with pytest.raises(BaggingError, match="also an input"):
        write_bags(1, b"new", ["bags/bag_02.csv"])
    assert read_output_files("bags") == {"bag_01.csv": b"old", "bag_02.csv": b"old"}


@pytest.mark.parametrize(
    "manifest_content",
    [
        b"",
        b"\xff",
        b"null",
        b"[]",
        b"{}",
        b'{"files": 1}',
        b'{"files": ["bag_02.csv"]}',
        b'{"files": {"bag_02.csv": null}}',
        pytest.param(b"[" * 200_000, id="deep nesting"),
    ],
)
def test_malformed_manifest_deletes_nothing(manifest_content):
    write_bags(2, b"old")
    MANIFEST_PATH.write_bytes(manifest_content)
    write_bags(1, b"new")
    assert read_output_files("bags") == {"bag_01.csv": b"new", "bag_02.csv": b"old"}


@pytest.mark.parametrize("name", ["notes.txt", "../bag_09.csv", "{cwd}/bag_09.csv"])
def test_manifest_cannot_name_other_files(name):
    write_bags(1, b"old")
    path = Path("bags", name := name.format(cwd=Path.cwd()))
    path.write_bytes(b"user")
    fingerprint = {"size": path.stat().st_size, "mtime_ns": path.stat().st_mtime_ns}
    MANIFEST_PATH.write_text(json.dumps({"files": {name: fingerprint}}))
    write_bags(1, b"new")
    assert path.read_bytes() == b"user"


def test_manifest_link_is_replaced_without_writing_to_its_target():
    Path("bags").mkdir()
    Path("notes.txt").write_bytes(b"user")
    MANIFEST_PATH.symlink_to("../notes.txt")
    write_bags(1, b"new")
    assert Path("notes.txt").read_bytes() == b"user"


def test_manifest_fifo_does_not_block():
    Path("bags").mkdir()
    os.mkfifo(MANIFEST_PATH)
    write_bags(1, b"new")
    assert MANIFEST_PATH.is_file()


# Replacing 4 bags with 3 takes 8 operations: 4 deletions, the manifest's rename and 3 more renames.
@pytest.mark.parametrize("operation_count", range(9))
def test_interrupted_replacement_never_appears_complete_and_is_recovered(
    monkeypatch, operation_count
):
    write_bags(4, b"old")
    write_file("user", "bags/bag_09.csv")
    crash_context = pytest.raises(SimulatedCrash) if operation_count < 8 else nullcontext()
    with monkeypatch.context() as patch, crash_context:
        inject_crash(patch, operation_count)
        write_bags(3, b"new")
    remaining_files = read_output_files("bags")
    assert remaining_files.pop("bag_09.csv") == b"user"
    assert len(set(remaining_files.values())) <= 1
    assert ("bag_01.csv" in remaining_files) == (operation_count in (0, 8))
    if "bag_01.csv" in remaining_files:
        assert list(remaining_files.values()) in ([b"old"] * 4, [b"new"] * 3)
    write_bags(1, b"next")
    assert read_output_files("bags") == {"bag_01.csv": b"next", "bag_09.csv": b"user"}
