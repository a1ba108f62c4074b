"""Conformal prediction intervals."""

import pytest
from helpers import WEATHER, run_cli, write_table


def test_interval_is_rejected_with_too_few_oob_rows():
    path = write_table(x=range(9), y=range(9))
    run_cli("train", path, "-t", "y", "-o", "m")
    command_result = run_cli("predict", path, "-m", "m", "--interval", 0.9, exit_code=1)
    assert "needs 20 out-of-bag residuals, and the model stores 0." in command_result.stderr


def test_interval_is_rejected_when_coverage_requires_more_oob_rows(weather_model):
    command_result = run_cli(
        "predict", WEATHER, "-m", weather_model, "--interval", 0.9999, exit_code=1
    )
    assert "needs 10,000 out-of-bag residuals, and the model stores" in command_result.stderr


@pytest.mark.parametrize(("offset", "has_negative_bound"), [(0, False), (-0.01, True)])
def test_lower_bound_is_clipped_only_for_nonnegative_target(rng, offset, has_negative_bound):
    path = write_table(x=rng.random(500), y=rng.exponential(size=500) ** 3 + offset)
    run_cli("train", path, "-t", "y", "-o", "m")
    lower_bounds = run_cli("predict", path, "-m", "m", "--interval", 0.9).get_column("lower")
    assert (min(map(float, lower_bounds)) < 0) == has_negative_bound
