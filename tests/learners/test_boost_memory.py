"""Boosting under a limit on the address space."""

import resource

import pandas as pd
import pytest
from helpers import run_subprocess, write_frame

from bagging_cli.errors import BaggingError
from bagging_cli.learners.boost.memory import reserve_memory


def test_large_leaf_count_fits_under_memory_limit(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 500))).add_prefix("x")
    flags = "--learner boost -k 1 -j 1 --param num_iterations=1 --param num_leaves=100000".split()
    result = run_subprocess(
        *("train", write_frame(frame), "-t", "x0", "-o", "m", "--json", *flags),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
    )
    assert result.json["rows"] == 200


def test_unavailable_memory_is_reported_before_allocation():
    with pytest.raises(BaggingError, match="not enough memory"), reserve_memory(1 << 60):
        pytest.fail("the reservation succeeded")
