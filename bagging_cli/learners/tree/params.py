"""The parameters of the built-in tree learner.

A parameter that also exists in scikit-learn has the same semantics.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from bagging_cli.constraints import Constraint, accept_choices, accept_integers, accept_numbers
from bagging_cli.learners.parameters import Parameter

MAX_COUNT = 2**31 - 1  # The kernels store depths and row counts in 32 bits.
FRACTION = Constraint("a fraction in (0, 1]", lambda value: type(value) is float and 0 < value <= 1)
COUNT_OR_FRACTION = accept_integers(1, MAX_COUNT) | FRACTION
WEIGHT_BY_LABEL = Constraint(
    "a dict from labels to weights in (0, 1e9]",
    lambda weights: (
        isinstance(weights, dict)
        and all(map(accept_numbers(0, 1e9, "(]").is_valid, weights.values()))
    ),
)
TREE_PARAMETERS = frozendict(
    max_depth=Parameter(None, accept_integers(1, MAX_COUNT) | accept_choices(None)),
    min_samples_leaf=Parameter(1, COUNT_OR_FRACTION),
    min_samples_split=Parameter(2, accept_integers(2, MAX_COUNT) | FRACTION),
    max_features=Parameter(None, COUNT_OR_FRACTION | accept_choices("sqrt", "log2", None)),
    max_leaf_nodes=Parameter(None, accept_integers(2, MAX_COUNT) | accept_choices(None)),
    criterion=Parameter("gini", accept_choices("gini", "entropy", "log_loss")),
    class_weight=Parameter(None, WEIGHT_BY_LABEL | accept_choices("balanced", None)),
    categories=Parameter("sets", accept_choices("sets", "ordered")),
)


@dataclass(frozen=True)
class GrowthLimits:
    """The tree's parameters, resolved to counts for one bag."""

    max_depth: int
    min_leaf_size: int
    min_split_size: int
    max_features: int
    allows_level_sets: bool
    uses_entropy: bool
    draw_weight: float = 1.0  # the mean row weight per draw

    @classmethod
    def from_params(cls, params: dict[str, Any], row_count: int, feature_count: int) -> Self:
        """Resolve the fractions in `params` against `row_count` and `feature_count`."""
        min_leaf_size, min_split_size = (
            math.ceil(value * row_count) if isinstance(value, float) else min(value, row_count + 1)
            for value in (params["min_samples_leaf"], params["min_samples_split"])
        )
        max_features = params["max_features"] or feature_count
        if isinstance(max_features, str):
            max_features = int({"sqrt": math.sqrt, "log2": math.log2}[max_features](feature_count))
        elif isinstance(max_features, float):
            max_features = int(max_features * feature_count)
        uses_entropy, max_leaf_count = params["criterion"] != "gini", params["max_leaf_nodes"]
        return cls(
            max_depth=min(params["max_depth"] or MAX_COUNT, (max_leaf_count or MAX_COUNT) - 1),
            min_leaf_size=min_leaf_size,
            min_split_size=max(min_split_size, 2 * min_leaf_size),
            max_features=min(max(max_features, 1), feature_count),
            allows_level_sets=params["categories"] != "ordered" and not uses_entropy,
            uses_entropy=uses_entropy,
        )
