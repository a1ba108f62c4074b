"""Test the program as a process: signals, resource limits, pipes and the environment."""

import os
import resource
import select
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    NEW_PENGUINS,
    PENGUINS,
    build_command,
    read_directory,
    read_output_files,
    run_cli,
    run_subprocess,
    wait_until,
    write_file,
    write_table,
)

requires_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


DISCARDED_INTERRUPT_SCRIPT = """
import contextlib, signal, time
from bagging_cli.cli import main

def run_command(arguments):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    time.sleep(10)
    return 0

main.run_command = run_command
main.main()
"""


def test_signal_terminates_even_if_its_exception_is_discarded():
    process = subprocess.run([sys.executable, "-c", DISCARDED_INTERRUPT_SCRIPT], check=False)
    assert process.returncode == -signal.SIGTERM


def make_limit_setter(resource_id, byte_count):
    return partial(resource.setrlimit, resource_id, (byte_count, byte_count))


@pytest.mark.parametrize(
    "signal_number",
    [signal.SIGTERM, signal.SIGINT, signal.SIGKILL],
    ids=lambda signal_number: signal_number.name,
)
@pytest.mark.parametrize("delay_seconds", [0, 1], ids=["at-start", "in-kernel"])
def test_signal_during_train_preserves_existing_bundle(signal_number, delay_seconds):
    x = np.arange(600_000)
    path = write_table(x=x, y=x % 2)  # alternating labels make deep trees, which take long
    write_file("old", "m")
    original_files = read_directory()
    with subprocess.Popen(
        build_command("train", path, "-t", "y", "-o", "m", "--no-replace", "-k", 200),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(os.listdir()) > len(original_files))
            time.sleep(delay_seconds)
            process.send_signal(signal_number)
            assert process.communicate(timeout=20)[1] == b""
        finally:
            process.kill()
    assert Path("m").read_text() == "old"
    assert process.returncode == -signal_number
    if signal_number != signal.SIGKILL:
        assert read_directory() == original_files


def test_signal_during_sample_preserves_existing_bags():
    run_cli("sample", PENGUINS, "--out-dir", "bags")
    original_files = read_directory("bags")
    process = subprocess.Popen(
        build_command("sample", PENGUINS, "--out-dir", "bags", "-k", 99_999, "-q")
    )
    try:
        wait_until(lambda: list(Path("bags").glob(".*/bag_00002.csv")))
    finally:
        process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert sorted(os.listdir("bags")) == sorted(original_files)
    assert read_directory("bags") == original_files


@pytest.mark.parametrize(
    "command_line", ["sample -o out", "sample --out-dir .", "train -t species -o out"]
)
def test_file_size_limit_preserves_existing_output(command_line):
    write_file("old", "out")
    set_limit = make_limit_setter(resource.RLIMIT_FSIZE, 2000)
    command_result = run_subprocess(
        *command_line.split(), PENGUINS, exit_code=1, preexec_fn=set_limit
    )
    assert "File too large" in command_result.stderr
    assert os.listdir() == ["out"]
    assert read_directory() == {"out": b"old"}


def test_memory_limit_prints_error_and_leaves_no_output(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")  # the program must limit these threads itself
    monkeypatch.delenv("OMP_NUM_THREADS")
    path = write_table(x=range(50_000), y=range(50_000))
    arguments = ["train", path, "-t", "y", "-o", "m", "-k", 99_999, "-j", 1]
    set_limit = make_limit_setter(resource.RLIMIT_DATA, 400 << 20)
    command_result = run_subprocess(*arguments, exit_code=1, preexec_fn=set_limit)
    assert "not enough memory" in command_result.stderr
    assert os.listdir() == ["data.csv"]


@requires_dev_full
def test_output_file_on_full_device_is_error(penguin_model):
    command_result = run_cli(
        "predict", NEW_PENGUINS, "-m", penguin_model, "-o", "/dev/full", exit_code=1
    )
    assert "No space" in command_result.stderr


@requires_dev_full
@pytest.mark.parametrize("arguments", [["predict", NEW_PENGUINS, "-m"], ["inspect"]])
def test_stdout_on_full_device_prints_one_error_line(penguin_model, arguments):
    with open("/dev/full", "wb") as device:
        process = subprocess.run(
            build_command(*arguments, penguin_model),
            stdout=device,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1
    assert "No space" in process.stderr


def test_closed_stdout_is_error():
    arguments = ["sample", NEW_PENGUINS, "--no-replace", "-o", "-"]
    command_result = run_subprocess(*arguments, exit_code=1, preexec_fn=lambda: os.close(1))
    assert "cannot write" in command_result.stderr


def test_broken_pipe_exits_silently():
    arguments = build_command("sample", PENGUINS, "-k", 999, "--seed", 1)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal.SIGPIPE


def test_empty_nonblocking_stdin_is_not_end_of_input():
    first_chunk, second_chunk = b"x,y\n1,2\n", b"3,4\n"
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)
    with open(read_descriptor, "rb") as reader, open(write_descriptor, "wb", 0) as writer:
        writer.write(first_chunk)
        arguments = build_command("sample", "--no-replace")
        process = subprocess.Popen(arguments, stdin=reader, stdout=subprocess.PIPE)
        wait_until(lambda: not select.select([reader], [], [], 0)[0])  # the pipe is drained
        time.sleep(0.5)
        writer.write(second_chunk)
    assert process.communicate()[0] == first_chunk + second_chunk


@pytest.mark.parametrize("flags", [["-o", "out/one.csv"], ["--out-dir", "out", "-k", 30]])
def test_concurrent_runs_leave_complete_output_of_one_run(flags):
    Path("out").mkdir()
    argument_lists = [["sample", PENGUINS, "--seed", seed, *flags] for seed in (1, 2)]
    serial_outputs = []
    for arguments in argument_lists:
        run_cli(*arguments)
        serial_outputs.append(read_output_files("out"))
    processes = [subprocess.Popen(build_command(*arguments)) for arguments in argument_lists]
    assert [process.wait() for process in processes] == [0, 0]
    assert read_output_files("out") in serial_outputs


def test_commands_accept_non_ascii_text_in_c_locale_without_terminal():
    options = {"env": {"LC_ALL": "C"}, "start_new_session": True}
    path = write_table(x=range(20), 价格=["高"] * 10 + ["低"] * 10)
    assert "高" in run_subprocess("train", path, "-t", "价格", "-o", "m", **options).text
    assert run_subprocess("predict", path, "-m", "m", **options).get_column("prediction")[0] == "高"


@pytest.mark.parametrize(
    ("words", "expected"),
    [("bagging train --tu", "plain,--tune\n"), ("bagging predict da", "file,da\n")],
)
def test_shell_completion_suggests_flags_and_files(words, expected):
    completion_environment = {
        "_BAGGING_COMPLETE": "bash_complete",
        "COMP_WORDS": words,
        "COMP_CWORD": "2",
    }
    assert run_subprocess(env=os.environ | completion_environment).text == expected
