"""Option errors and diagnostics of the `evaluate` command."""

import re

import numpy as np
import pytest
from helpers import run_cli, write_table


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("-m absent --require acuracy>0", "accuracy, balanced_accuracy.*got .acuracy"),
        ("-m absent --require accuracy>__import__('os')", r"accuracy>=0\.9.*got .*__import__"),
        ("-m absent -k 3", "--bags .* --model"),
        ("-t y --cv 10001", r"--cv must be an integer in \[2, 10000\]"),
        ("-t y --bootstrap 10001", r"--bootstrap must be an integer in \[1, 10000\]"),
        ("-m absent --cv 3", "--cv .* --model"),
        ("-m absent --tolerance 1%", "--tolerance .* --against"),
        ("-t y --bootstrap 9 --require f1>0", "could never pass"),
    ],
)
def test_invalid_option_is_rejected_before_reading_files(flags, pattern):
    assert re.search(pattern, run_cli("evaluate", "absent.csv", *flags.split(), exit_code=2).stderr)


def test_ignored_id_column_is_reported():
    ids = np.arange(1, 41)
    path = write_table(id=ids, x=ids % 7, y=ids + 0.5)
    assert run_cli("evaluate", path, "-t", "y").stderr == "Left out id (an id).\n"


def test_totals_row_is_rejected_with_line_number():
    x = np.arange(1, 41)
    run_cli("train", write_table(id=x, x=x % 7, y=x + 0.5), "-t", "y", "-o", "m")
    path = write_table(x=[*x, ""], y=[*x, x.sum()])
    assert "line 42 has the sum" in run_cli("evaluate", path, "-m", "m", exit_code=1).stderr
