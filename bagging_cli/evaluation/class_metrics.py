"""Held-out precision, recall and ROC AUC for the positive class or a minority class."""

import numpy as np

from bagging_cli.bundle.manifest import ClassMetrics
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.decision import resolve_positive_class
from bagging_cli.ensemble.held_out import HeldOutPredictions
from bagging_cli.options import ScoringOptions
from bagging_cli.training.thresholds import ThresholdCurve
lazy from bagging_cli.evaluation.metrics import METRICS, Totals

RARE_CLASS_RATIO = 0.6  # a heuristic: a class is rare below this multiple of the mean class size


def select_reported_class(target: Target, scoring: ScoringOptions) -> int | None:
    """Return the code of the class for which the training summary reports metrics, or None.

    The positive class is selected if there is one. Otherwise the least
    frequent class is selected if its row count is below RARE_CLASS_RATIO times the mean class size.
    """
    positive_code = resolve_positive_class(scoring, target)
    if positive_code is not None or not target.is_classification:
        return positive_code
    rarest_code, class_counts = int(target.class_priorities.argmin()), target.class_counts
    is_rare = class_counts[rarest_code] < RARE_CLASS_RATIO * np.mean(class_counts)
    return rarest_code if is_rare else None


def compute_class_metrics(
    predictions: HeldOutPredictions, target: Target, class_code: int | None
) -> ClassMetrics | None:
    """Return the precision, recall and ROC AUC of the class `class_code`.

    Return None if `class_code` is None or if no row of that class has a held-out prediction.
    """
    row_mask, probabilities = predictions.scored_mask, predictions.probabilities
    if class_code is None or not (is_actual := predictions.y_true[row_mask] == class_code).any():
        return None
    is_predicted, weights = (
        predictions.y_pred[row_mask] == class_code,
        predictions.weights[row_mask],
    )
    column_index = class_code if probabilities.shape[1] > 1 else 0
    curve = ThresholdCurve(probabilities[row_mask, column_index], is_actual, weights)
    positive_weights, bin_weights = np.diff([curve.hit_weights, curve.flagged_weights], prepend=0)
    totals = Totals({"positives": positive_weights, "negatives": bin_weights - positive_weights})
    precision, recall = (
        float(np.average((is_actual == is_predicted)[mask], weights=weights[mask]))
        if mask.any()
        else None
        for mask in (is_predicted, is_actual)
    )
    # Round-off in weighted sums can exceed the range that a bundle accepts.
    roc_auc = None if is_actual.all() else float(METRICS["roc_auc"](totals).clip(0, 1))
    return ClassMetrics(target.classes[class_code], precision, recall, roc_auc)
