"""The output of `predict --top` across batches and chunks."""

import pandas as pd
import pytest
from helpers import run_cli, write_frame

from bagging_cli.workflows import ranking


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("flags", ["", "--no-input", "--keep note"])
@pytest.mark.parametrize("output_path", ["top.csv", "top.parquet"])
def test_top_rows_keep_their_cells(rng, monkeypatch, flags, output_path):
    monkeypatch.setattr(ranking, "MAX_CHUNK_ROW_COUNT", 7)
    x, notes = rng.integers(20, size=80), rng.choice(["", "a", 'b,"c"', "d\ne"], 80)
    path = write_frame(pd.DataFrame({"x": x, "note": notes, "y": x / 3}))
    run_cli("train", path, "-t", "y", "-o", "m", "--features", "x")
    read_output = pd.read_csv if output_path.endswith("csv") else pd.read_parquet
    arguments = ["predict", path, "-m", "m", "-o", output_path, *flags.split()]
    run_cli(*arguments)
    expected = read_output(output_path).nlargest(30, "prediction").reset_index(drop=True)
    run_cli(*arguments, "--top", 30)
    pd.testing.assert_frame_equal(read_output(output_path), expected)
