"""Test that an output file is replaced atomically, and the special output destinations."""

import gzip
import os
import stat
import subprocess
from pathlib import Path

import pytest
from helpers import NEW_PENGUINS, PENGUINS, read_directory, run_cli, write_file

from bagging_cli.io import atomic

# These arguments copy NEW_PENGUINS to the destination that follows them.
COPY_ARGUMENTS = ["sample", NEW_PENGUINS, "--no-replace", "-o"]


def test_invalid_last_row_preserves_existing_output(penguin_model):
    header, *lines = PENGUINS.read_text().splitlines(keepends=True)
    path = write_file("".join([header, *lines * 500, "Adelie,Dream,3"]))
    write_file("old", "out")
    assert (
        "line 166002"
        in run_cli("predict", path, "-m", penguin_model, "-o", "out", exit_code=1).stderr
    )
    assert read_directory().keys() == {"data.csv", "out"}
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize("output_path", ["absent/m", ".", "file/m", "new/", "loop"])
def test_unwritable_output_is_reported_before_input_is_read(output_path):
    write_file("", "file")
    Path("loop").symlink_to("loop")
    command_result = run_cli("train", "absent.csv", "-t", "y", "-o", output_path, exit_code=1)
    assert "cannot write" in command_result.stderr


@pytest.mark.parametrize(
    "command_line",
    [
        "predict -m m -o m",
        "predict -m m -o link",
        "train -t species -o ./bag_01.csv",
        "sample --out-dir .",
        "train -t species -o new --oob-output link",
    ],
)
def test_output_cannot_replace_input(penguin_model, command_line):
    write_file(PENGUINS.read_bytes(), "bag_01.csv")
    write_file(penguin_model.read_bytes(), "m")
    Path("link").symlink_to("bag_01.csv")
    original_files = read_directory()
    assert "also an input" in run_cli(*command_line.split(), "bag_01.csv", exit_code=1).stderr
    assert read_directory() == original_files


def test_file_is_synced_before_rename_and_directory_after(monkeypatch):
    synced_sizes, existence_flags = [], []

    def record_fsync(descriptor):
        synced_sizes.append(os.fstat(descriptor).st_size)
        existence_flags.append(Path("m").exists())

    monkeypatch.setattr(os, "fsync", record_fsync)
    with atomic.open_output("m") as file:
        file.write(b"model")
    assert synced_sizes[0] == len(b"model")
    assert existence_flags == [False, True]


def test_file_that_is_written_behind_is_complete(rng):
    chunks = [rng.bytes(size) for size in (5, atomic.WRITE_BEHIND_BYTES, 9, 100_000)]
    with atomic.open_output("m") as file:
        file.writelines(chunks * 2)
    assert Path("m").read_bytes() == b"".join(chunks * 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a file")
@pytest.mark.parametrize("flags", [["-o", "bag_01.csv"], ["--out-dir", "."]])
def test_replaced_file_preserves_owner_and_group(flags):
    path = write_file("old", "bag_01.csv")
    os.chown(path, 1234, 5678)
    run_cli("sample", PENGUINS, *flags)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


def test_output_to_dev_stdout_is_written_to_stdout():
    assert run_cli(*COPY_ARGUMENTS, "/dev/stdout").stdout == NEW_PENGUINS.read_bytes()


def test_output_to_descriptor_preserves_append_mode():
    with write_file("old\n", "log").open("ab") as file:
        run_cli(*COPY_ARGUMENTS, f"/dev/fd/{file.fileno()}")
    assert Path("log").read_bytes() == b"old\n" + NEW_PENGUINS.read_bytes()


def test_output_to_fifo_is_received_by_reader():
    os.mkfifo("fifo")
    reader_process = subprocess.Popen(["cat", "fifo"], stdout=subprocess.PIPE)
    run_cli(*COPY_ARGUMENTS, "fifo")
    assert reader_process.communicate()[0] == NEW_PENGUINS.read_bytes()


def test_output_through_symlink_preserves_link_and_permissions():
    path = write_file("old", "file")
    path.chmod(0o640)
    Path("link").symlink_to(path)
    run_cli(*COPY_ARGUMENTS, "link")
    assert Path("link").is_symlink()
    assert path.read_bytes() == NEW_PENGUINS.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_gzip_output_is_reproducible():
    run_cli(*COPY_ARGUMENTS, "out.gz")
    first_output = Path("out.gz").read_bytes()
    run_cli(*COPY_ARGUMENTS, "out.gz")
    assert Path("out.gz").read_bytes() == first_output
    assert gzip.decompress(first_output) == NEW_PENGUINS.read_bytes()
