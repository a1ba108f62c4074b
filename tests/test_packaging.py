"""Build the distributions from a copy of the sources."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from helpers import PENGUINS, PROJECT_ROOT, run_subprocess, write_file

BUILD_COMMAND = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist"]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """Copy the uncompiled sources once, so that the tests share Cython's generated C files."""
    directory = tmp_path_factory.mktemp("project")
    ignore_binaries = shutil.ignore_patterns("*.so")
    shutil.copytree(PROJECT_ROOT / "bagging_cli", directory / "bagging_cli", ignore=ignore_binaries)
    for name in ("pyproject.toml", "setup.py", "README.md", "MANIFEST.in", "Makefile"):
        shutil.copy(PROJECT_ROOT / name, directory)
    return directory


def run_build(arguments, compiler):
    environment = os.environ | {"CC": compiler}
    return subprocess.run(arguments, env=environment, capture_output=True, text=True)


def test_wheel_built_from_sdist_trains_identical_bundle(source_directory, penguin_model):
    # Optimization takes most of the compile time and must not affect results. The last -O flag
    # applies, and setup.py adds its own after CFLAGS, so a wrapper has to append this one.
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    wrapper_path = write_file(f'#!/bin/sh\nexec {compiler} "$@" -O0\n', "unoptimized-cc")
    wrapper_path.chmod(0o755)
    process = run_build([*BUILD_COMMAND, source_directory], str(wrapper_path.resolve()))
    assert process.returncode == 0, process.stdout + process.stderr

    (wheel_path,) = Path("dist").glob("*-cp315-abi3-*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall("installed")
    assert Path("installed/bagging_cli/cli/render/page.html").exists()
    command_result = run_subprocess("train", PENGUINS, "-t", "species", "-o", "-", cwd="installed")
    assert command_result.stdout == penguin_model.read_bytes()


@pytest.mark.parametrize(
    "arguments",
    [[*BUILD_COMMAND, "--wheel"], ["make", "demo", f"PYTHON={sys.executable}", "-C"]],
    ids=["build", "make"],
)
def test_build_reports_missing_compiler(source_directory, arguments):
    process = run_build([*arguments, source_directory], "absent-cc")
    assert process.returncode != 0
    assert "needs a C compiler" in process.stdout + process.stderr


def test_program_reports_uncompiled_kernels(source_directory):
    command_result = run_subprocess("sample", PENGUINS, cwd=source_directory, exit_code=1)
    assert "not compiled" in command_result.stderr
