"""The parameters of a network, and their dependence on the size of its bag."""

import math
from typing import Any

from bagging_cli.constraints import accept_integers, accept_numbers
from bagging_cli.learners.net.model import MAX_DEPTH, MAX_WIDTH
from bagging_cli.learners.parameters import Parameter

NET_PARAMETERS = frozendict(
    width=Parameter(96, accept_integers(1, MAX_WIDTH)),
    depth=Parameter(3, accept_integers(1, MAX_DEPTH)),
    learning_rate=Parameter(0.02, accept_numbers(0.00001, 0.1)),
    weight_decay=Parameter(0.1, accept_numbers(0, 1)),
    dropout=Parameter(0.0, accept_numbers(0, 0.9)),
    epochs=Parameter(60, accept_integers(1, 100_000)),
    max_steps=Parameter(2000, accept_integers(1, 1_000_000)),
)
# A bag of fewer distinct rows overfits before it can use a wider network, so it has other defaults.
SMALL_BAG_ROW_COUNT, SMALL_BAG_PARAMS = 5000, frozendict(width=64, dropout=0.1, weight_decay=0.2)
# The batch size is the largest multiple of its minimum that gives an epoch this many steps.
MIN_EPOCH_STEP_COUNT, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 16, 64, 256
MIN_EPOCH_ROW_COUNT = 512  # A smaller bag gets as many steps as one of this size.


def compute_default_params(row_count: int) -> dict[str, Any]:
    """Return the default parameters for a bag of `row_count` distinct rows."""
    params = {name: parameter.default for name, parameter in NET_PARAMETERS.items()}
    return params | SMALL_BAG_PARAMS if row_count < SMALL_BAG_ROW_COUNT else params


def plan_steps(params: dict[str, Any], row_count: int) -> tuple[int, int]:
    """Return the batch size and the maximum step count for `row_count` training rows."""
    batch_size = MIN_BATCH_SIZE * max(row_count // (MIN_EPOCH_STEP_COUNT * MIN_BATCH_SIZE), 1)
    batch_size = min(batch_size, MAX_BATCH_SIZE)
    step_count = params["epochs"] * max(row_count, MIN_EPOCH_ROW_COUNT) / batch_size
    return min(batch_size, row_count), min(math.ceil(step_count), params["max_steps"])
