"""The parameters of a boosted member, with LightGBM's names and meanings."""

import math
from typing import Any

from bagging_cli.constraints import BOOLEAN, accept_integers, accept_numbers
from bagging_cli.learners.parameters import Parameter

BOOST_PARAMETERS = frozendict(
    learning_rate=Parameter(0.1, accept_numbers(0.001, 1)),
    num_iterations=Parameter(2000, accept_integers(1, 100_000)),
    early_stopping_round=Parameter(30, accept_integers(1, 100_000)),
    num_leaves=Parameter(40, accept_integers(2, 100_000)),
    max_depth=Parameter(1000, accept_integers(1, 1000)),
    min_data_in_leaf=Parameter(3, accept_integers(1, 1_000_000)),
    feature_fraction=Parameter(0.7, accept_numbers(0.001, 1)),
    feature_fraction_bynode=Parameter(0.5, accept_numbers(0.001, 1)),
    lambda_l2=Parameter(1.5, accept_numbers(0, 1_000_000)),
    extra_trees=Parameter(False, BOOLEAN),
    generated_features=Parameter(0, accept_integers(0, 200)),  # not a LightGBM parameter
)
_EXTRA_TREES = {"extra_trees": True, "feature_fraction_bynode": 1.0}
# The defaults of each learner. Random thresholds and small trees suit few or noisy rows.
PRESETS: dict[str, dict[str, Any]] = {
    "boost": {},
    "extra-boost": _EXTRA_TREES
    | {"num_leaves": 32, "learning_rate": 0.12, "feature_fraction": 0.9, "lambda_l2": 0.5},
    "small-boost": _EXTRA_TREES
    | {"num_leaves": 8, "learning_rate": 0.15, "feature_fraction": 0.5, "lambda_l2": 3.0},
    "pair-boost": {"num_leaves": 28, "feature_fraction": 0.45, "generated_features": 24},
}
# The model that ranks the features before any are generated.
PILOT_PARAMS = frozendict(
    num_iterations=12,
    learning_rate=0.3,
    num_leaves=12,
    extra_trees=False,
    feature_fraction=1.0,
    feature_fraction_bynode=0.7,
)
# These heuristics bound the adjustments of `compute_default_params` and `scale_to_row_count`.
MIN_SPLIT_FEATURE_COUNT = 6
BASE_CLASS_COUNT, MAX_RATE_FACTOR = 5, 2
MAX_SCALED_LEAF_COUNT, MAX_SCALED_RATE = 500, 0.25
# A heuristic: outliers could be the majority of a smaller leaf, and so become its median.
MEDIAN_PARAMS = frozendict(min_data_in_leaf=15)


def compute_default_params(name: str, feature_count: int, class_count: int) -> dict[str, Any]:
    """Return the parameters of preset `name`, adjusted for `feature_count` and `class_count`.

    The feature fractions are increased so that each split samples at least MIN_SPLIT_FEATURE_COUNT
    features, if available. Each round fits one tree per class, so the learning rate is increased if
    `class_count` exceeds BASE_CLASS_COUNT, which reduces the training time.
    """
    params = {key: parameter.default for key, parameter in BOOST_PARAMETERS.items()} | PRESETS[name]
    tree_fraction = min(max(params["feature_fraction"], MIN_SPLIT_FEATURE_COUNT / feature_count), 1)
    min_node_fraction = MIN_SPLIT_FEATURE_COUNT / (tree_fraction * feature_count)
    node_fraction = min(max(params["feature_fraction_bynode"], min_node_fraction), 1)
    rate_factor = min(max(class_count / BASE_CLASS_COUNT, 1) ** 0.5, MAX_RATE_FACTOR)
    return params | {
        "feature_fraction": tree_fraction,
        "feature_fraction_bynode": node_fraction,
        "learning_rate": params["learning_rate"] * rate_factor,
        "early_stopping_round": round(params["early_stopping_round"] / rate_factor),
    }


def scale_to_row_count(params: dict[str, Any], row_ratio: float) -> dict[str, Any]:
    """Return `num_leaves` and `learning_rate` for a row count scaled by `row_ratio`.

    With the scaled values, the number of boosting rounds remains approximately constant.
    """
    return {
        "num_leaves": min(round(params["num_leaves"] * row_ratio**0.7), MAX_SCALED_LEAF_COUNT),
        "learning_rate": min(round(params["learning_rate"] * row_ratio**0.15, 2), MAX_SCALED_RATE),
    }


def scale_round_count(params: dict[str, Any], factor: float) -> dict[str, Any]:
    """Return the parameters with which boosting takes about `factor` times as many rounds."""
    return {
        "learning_rate": round(params["learning_rate"] / factor, 3),
        "early_stopping_round": math.ceil(params["early_stopping_round"] * factor),
        "num_iterations": math.ceil(params["num_iterations"] * factor),
    }
