"""The choice of the reasons that `--explain N` lists."""

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli
from synthetic_data import write_imbalanced_csv


@pytest.mark.parametrize("flags", [[], ["--threshold", 0.1], ["--positive", "no"], ["--top", 200]])
def test_flagged_rows_list_only_reasons_for_flagging(rng, flags):
    run_cli("train", write_imbalanced_csv(rng, "train.csv", 500), "-t", "y", "-o", "m")
    arguments = ["predict", write_imbalanced_csv(rng, "new.csv", 300), "-m", "m", *flags]
    for reason_count in (3, "all"):
        run_cli(*arguments, "--explain", reason_count, "-o", f"{reason_count}.csv")
    frame = pd.read_csv("3.csv")
    effects = pd.read_csv("all.csv").filter(like="effect_").to_numpy()
    is_flagged = (frame["prediction"] == ("no" if "no" in flags else "yes")) | ("--top" in flags)
    assert (effects[is_flagged] < 0).any()
    candidates = np.where(is_flagged.to_numpy()[:, None], effects.clip(0), effects)
    expected = [sorted(row, key=abs, reverse=True)[:3] for row in candidates]
    assert frame.filter(like="effect_").fillna(0).to_numpy() == pytest.approx(np.array(expected))
    assert (frame["reason_3"].isna() == frame["effect_3"].isna()).all()
