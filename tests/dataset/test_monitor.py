"""What `predict -q` and `check -q` print about the cells of new rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli, write_frame


def make_frame(seed, row_count):
    """Return rows with words in `income`, blanks in `age`, and many rare levels in `city`."""
    rng = np.random.default_rng(seed)
    income, age, y = rng.normal(50, 10, (3, row_count)).round(1).astype(str)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(row_count) < 0.05, "refused", income),
            "age": np.where(rng.random(row_count) < 0.05, "", age),
            "city": np.char.add("c", rng.zipf(1.5, row_count).astype(str)),
            "plan": rng.choice(["basic", "plus"], row_count),
            "y": y,
        }
    )


@pytest.fixture
def batch():
    """Train the bundle `m`, and return new rows from the same distribution."""
    run_cli("train", write_frame(make_frame(0, 2000)), "-t", "y", "-k", 1, "-o", "m")
    return make_frame(1, 200)


def test_cells_as_in_training_are_silent_when_quiet(batch):
    path = write_frame(batch)
    notes = run_cli("predict", path, "-m", "m").stderr
    assert all(f'"{name}"' in notes for name in ("income", "age", "city"))
    assert run_cli("predict", path, "-m", "m", "-q").stderr == ""
    assert run_cli("check", path, "-m", "m", "-q").text == ""


@pytest.mark.parametrize(
    ("name", "value", "row_count", "expected"),
    [
        ("age", "", 100, "far more blank or missing cells"),
        ("age", "-999", 3, '"age" has 3 values far outside the training range'),
        ("income", "refused", 70, "is not a number"),
        ("income", "4x7", 1, "is not a number"),
        ("city", "new", 100, "training never saw"),
        ("plan", "gold", 1, "training never saw"),
    ],
)
def test_new_and_suspect_cells_warn_when_quiet(batch, name, value, row_count, expected):
    batch.loc[: row_count - 1, name] = value
    (line,) = run_cli("predict", write_frame(batch), "-m", "m", "-q").stderr.splitlines()
    assert expected in line
    assert f'"{name}"' in line


def test_quiet_check_prints_findings_that_do_not_fail(batch):
    batch.loc[0, "plan"] = "gold"
    assert '"gold"' in run_cli("check", write_frame(batch), "-m", "m", "-q").text
