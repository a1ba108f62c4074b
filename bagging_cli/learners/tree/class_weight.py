"""Apply the `class_weight` parameter to a bag, as the integer row weights that the kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Target
from bagging_cli.errors import OptionError, format_list, quote_text
from bagging_cli.sampling import MAX_DRAW_COUNT

# The integer for the smallest class weight, so that rounding changes a ratio by at most 0.2%.
MIN_INTEGER_WEIGHT = 256
MAX_INTEGER_WEIGHT = 1 << 20  # Heavier rows would cost the fixed-point residuals their precision.


def validate_class_params(params: dict[str, Any], target: Target) -> None:
    """Raise OptionError if `criterion` or `class_weight` in `params` does not fit `target`."""
    class_weight, criterion = params.get("class_weight"), params.get("criterion", "gini")
    if not target.is_classification and (class_weight or criterion != "gini"):
        raise OptionError("criterion and class_weight require a target of classes. See `task`.")
    labels = set(map(str, class_weight)) if isinstance(class_weight, dict) else set()
    if unknown_labels := labels.difference(target.classes):
        raise OptionError(
            f"class_weight has the label {quote_text(min(unknown_labels))}, but the classes are "
            f"{format_list(map(quote_text, target.classes))}."
        )


def apply_class_weight(
    class_weight: dict[Any, float] | str | None, dataset: Dataset, draw_counts: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """Return row weights proportional to `draw_counts` times the weight of each row's class."""
    if not class_weight:
        return draw_counts
    target = dataset.schema.target
    if isinstance(class_weight, dict):
        weight_by_label = {str(label): weight for label, weight in class_weight.items()}
        class_weights = np.array([weight_by_label.get(label, 1.0) for label in target.classes])
    else:
        class_weights = 1 / np.array(target.class_counts)
    weights = draw_counts * class_weights[dataset.targets.astype(np.intp)]
    max_total = MAX_DRAW_COUNT - len(weights)  # Rounding adds less than 1 to each row.
    scale = min(
        MIN_INTEGER_WEIGHT / class_weights.min(),
        MAX_INTEGER_WEIGHT / class_weights.max(),
        max_total / weights.sum(),
    )
    return np.maximum(np.rint(weights * scale), draw_counts > 0).astype(np.uint32)
