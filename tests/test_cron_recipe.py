"""Run the retraining script of docs/unattended.md."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import WEATHER, write_frame
from test_docs import UNATTENDED_PAGE, find_code_blocks, run_shell

from bagging_cli.bundle.model import load_manifest


@pytest.fixture
def history():
    """Write retrain.sh, and return a history whose `origin` cells have line breaks."""
    (block,) = (code for _, code in find_code_blocks(UNATTENDED_PAGE, "sh") if "retrain.sh" in code)
    run_shell(block.partition("\nEOF\n")[0] + "\nEOF\n")
    frame = pd.read_csv(WEATHER)
    return frame.assign(origin=frame["origin"] + "\nairport")


def run_script(frame, exit_code=0):
    """Run retrain.sh on `frame`, and return its standard error."""
    process = run_shell(f"sh retrain.sh {write_frame(frame, Path('history.csv'))}", exit_code)
    assert process.stdout == ""
    assert not list(Path().glob("retrain.??????"))
    return process.stderr


def test_script_holds_out_records_and_is_silent(history):
    for row_count in (len(history) - 5, len(history)):  # without an old model, then with one
        assert run_script(history[:row_count]) == ""
        assert load_manifest("model.joblib").row_count == row_count - 100


def test_script_distinguishes_worse_model_from_error(history):
    run_script(history)
    old_bundle = Path("model.joblib").read_bytes()
    stderr = run_script(pd.concat([history[:30], history[-100:]]), exit_code=3)
    assert "FAILED   rmse is" in stderr
    assert "Kept the old model" in stderr
    assert Path("model.joblib").read_bytes() == old_bundle

    Path("model.joblib").write_bytes(old_bundle[:100])
    stderr = run_script(history, exit_code=1)
    assert "could not be compared" in stderr
    assert "Kept the old model" not in stderr
