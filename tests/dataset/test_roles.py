"""Test the assignment of roles to the columns of a training table."""

import pytest
from helpers import run_cli, write_file

from bagging_cli.bundle.model import load_model


@pytest.mark.parametrize(
    ("flags", "expected"), [([], ["x"]), (["--features", "x,y_2"], ["x", "y_2"])]
)
def test_column_named_like_the_target_is_a_feature_only_on_request(rng, flags, expected):
    rows = "".join(f"{x},{y},{y}\n" for x, y in rng.random((50, 2)))
    result = run_cli("train", write_file(f"x,y,y\n{rows}"), "-t", "y", "-o", "m.joblib", *flags)
    assert load_model("m.joblib").schema.input_names == expected
    assert ('several columns are called "y"' in result.stderr) == (not flags)
