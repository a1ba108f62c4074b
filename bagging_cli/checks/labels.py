"""Detect label noise: rows whose label gets almost none of the out-of-bag votes.

Such a row can also be a true row of a class that is rare or hard to predict. So it is reported only
if the rest of its class is predicted well, or if labels were evidently replaced at random.
"""

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.checks.findings import Finding
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.errors import quote_text
from bagging_cli.execution import map_in_threads
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.significance import Z_CONSERVATIVE, compute_wilson_interval

MEMBER_COUNT = 50  # gives each row about 18 out-of-bag votes
MIN_VOTE_COUNT = MIN_CLASS_SIZE = 5  # with fewer votes or class rows, the support is unreliable
# The remaining constants are heuristics. The support of a class in a row is its fraction of the
# row's out-of-bag votes. A row rejects a class of at most MAX_SUPPORT, and is confident in a class
# of at least MIN_CONFIDENCE. The error rate of a class is how often it is the label of the rows
# that reject it.
MAX_SUPPORT, MIN_CONFIDENCE = 0.15, 0.8
QUARTILE_MARGIN = 0.35  # of the support of a reported row, below the lower quartile of its class
MAX_ERROR_RATE = 0.1  # a higher error rate is ordinary noise, unless random flips explain it
# Flips are evident if the median error rate is at most the first multiple of the flip rate, and
# explain a class whose error rate is at most the second.
MAX_MEDIAN_RATIO, MAX_CLASS_RATIO = 2, 3


def find_label_errors(table: TrainingTable) -> list[Finding]:
    """Return a finding for each row that is probably mislabeled, in ascending order of support."""
    target = table.schema.target
    if not target.is_classification:
        return []
    # Sampling half of the features at each split decorrelates the members' errors.
    trainer = Trainer(table, SamplingOptions(), LearnerOptions(params={"max_features": 0.5}))
    fit_result = trainer.fit([trainer.select_rows()], range(MEMBER_COUNT))

    def compute_support(row_indices: IndexArray) -> tuple[FloatArray, IndexArray]:
        votes = fit_result.vote_out_of_bag(table.feature_values, row_indices)
        y_true, y_pred = table.targets[row_indices], np.nan_to_num(votes.prediction)
        support, predicted_support = votes.get_probability(y_true), votes.get_probability(y_pred)
        rejection_counts = np.count_nonzero(votes.probabilities <= MAX_SUPPORT, axis=0)
        return np.array([support, y_pred, predicted_support, votes.vote_counts]), rejection_counts

    batches = fit_result.ensemble.split_rows(np.arange(len(table)), with_probabilities=True)
    chunks, rejection_counts = zip(*map_in_threads(compute_support, batches), strict=True)
    support, y_pred, predicted_support, vote_counts = np.hstack(chunks)
    y_true, y_pred = table.targets.astype(np.intp), y_pred.astype(np.intp)
    if not _is_better_than_chance(y_true, y_pred):  # the votes are no evidence against a label
        return []
    is_rejected = (support <= MAX_SUPPORT) & (predicted_support > support)
    error_rates = np.bincount(y_true, is_rejected) / np.maximum(sum(rejection_counts), 1)
    is_flipped = _find_flipped_classes(y_true, y_pred, predicted_support, error_rates)
    cutoffs = _compute_lower_quartiles(support, y_true) - QUARTILE_MARGIN
    is_outlier = (support <= cutoffs[y_true]) & (error_rates <= MAX_ERROR_RATE)[y_true]
    is_reliable = (vote_counts >= MIN_VOTE_COUNT) & (np.bincount(y_true) >= MIN_CLASS_SIZE)[y_true]
    error_indices = np.flatnonzero(is_rejected & is_reliable & (is_outlier | is_flipped[y_true]))

    def make_finding(index: int) -> Finding:
        label, prediction = (quote_text(target.classes[codes[index]]) for codes in (y_true, y_pred))
        location = table.origin.format_location(index)
        message = f"{location} is labelled {label}, which got {support[index]:.0%} of the "
        message += f"out-of-bag votes; {prediction} got {predicted_support[index]:.0%}."
        return Finding("label", target.name, message, [table.origin.get_line_number(index)])

    sort_order = np.lexsort((-predicted_support[error_indices], support[error_indices]))
    return list(map(make_finding, error_indices[sort_order].tolist()))


def _is_better_than_chance(y_true: IndexArray, y_pred: IndexArray) -> bool:
    """Test whether the accuracy of `y_pred` exceeds chance by Z_CONSERVATIVE standard errors."""
    chance_accuracy = np.mean(np.bincount(y_true)[y_pred]) / len(y_true)
    standard_error = np.sqrt(chance_accuracy * (1 - chance_accuracy) / len(y_true))
    return bool(np.mean(y_pred == y_true) > chance_accuracy + Z_CONSERVATIVE * standard_error)


def _find_flipped_classes(
    y_true: IndexArray, y_pred: IndexArray, predicted_support: FloatArray, error_rates: FloatArray
) -> BoolArray:
    """Return the mask of the classes whose `error_rates` are largely due to random label flips.

    Random flips give every class the same error rate, even among rows that are confident in another
    class. Errors from overlapping classes differ by class, and are rare in confident rows.
    """
    class_count, is_confident = len(error_rates), predicted_support >= MIN_CONFIDENCE
    row_counts = is_confident.sum() - np.bincount(y_pred, is_confident, class_count)
    row_counts = np.maximum(row_counts, 1)
    confident_rates = np.bincount(y_true, is_confident & (y_pred != y_true)) / row_counts
    lower_bounds = compute_wilson_interval(confident_rates, row_counts, z=1)[0]
    flip_rate = np.sort(lower_bounds)[class_count // 4]
    median_rate = np.sort(np.maximum(error_rates, confident_rates))[class_count // 2]
    has_flips = median_rate <= MAX_MEDIAN_RATIO * flip_rate
    return has_flips & (error_rates <= MAX_CLASS_RATIO * flip_rate)


def _compute_lower_quartiles(support: FloatArray, class_codes: IndexArray) -> FloatArray:
    """Return the lower quartile of `support` within each class, with shape (class_count,)."""
    class_sizes = np.bincount(class_codes)
    sorted_support = support[np.lexsort((support, class_codes))]
    return sorted_support[np.cumsum(class_sizes) - class_sizes + class_sizes // 4]
