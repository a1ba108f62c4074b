"""The evaluation metrics.

Each metric is a function of additive sufficient statistics, so one vectorized call evaluates all
bootstrap resamples. Undefined values are represented as NaN. The tests compare each metric with the
scikit-learn implementation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.dataset.losses import LogLoss, Loss, PoissonLoss
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.weights import count_effective_trials, normalize_weights
from bagging_cli.evaluation.confidence import Blocks, Estimate, Sums
from bagging_cli.evaluation.outcomes import Outcomes, ScoredRows, compute_scoring_losses
from bagging_cli.options import Task

# Bounds the probability bins of ROC AUC and average precision in bootstrap resamples, to limit
# memory. The point estimate has a bin for every distinct probability, and is exact.
MAX_BIN_COUNT = 1000
CALIBRATION_BIN_COUNT = 10  # The calibration error uses this many probability bins of equal width.

type Formula = Callable[[Totals], Any]


@dataclass(frozen=True)
class Totals:
    """The sufficient statistics of a sample of rows, or of its bootstrap resamples.

    For resamples, the first axis of each array in `sums` is the resample index. Sums are
    weighted, with weights whose mean is 1. Regression errors are in multiples of `loss_unit`.
    """

    sums: Sums
    positive_code: int | None = None
    parent: Totals | None = None  # For resamples, the totals of the sample that was resampled.
    loss_unit: float = 1

    def __getitem__(self, name: str) -> Any:
        return self.sums[name]

    @property
    def unresampled(self) -> Totals:
        """The totals of the sample before any resampling."""
        return self.parent or self

    @cached_property
    @np.errstate(divide="ignore", invalid="ignore")
    def class_scores(self) -> Sums:
        """Precision, recall and F1 by name, each of shape (..., class_count)."""
        return {
            "precision": self["correct"] / self["predicted"],
            "recall": self["correct"] / self["actual"],
            "f1": 2 * self["correct"] / (self["actual"] + self["predicted"]),
        }


@dataclass(frozen=True)
class Metric:
    """A named `formula` over `Totals`."""

    name: str
    task: Task
    direction: Literal["maximize", "minimize", "zero"]
    formula: Formula
    # The metric applies only if the totals have this key: "positives" requires a positive class,
    # "width" requires prediction intervals, and "rmsle" and "deviance" require targets >= 0.
    required_sum: str = "rows"
    has_unit: bool = False  # Whether the value is in the unit of the target.
    # For a proportion, the key of the sum that counts its trials.
    denominator: str | None = None
    # For a metric that resampling biases, a bound on a resample's deviation from the sample.
    deviation: Formula | None = None

    @np.errstate(divide="ignore", invalid="ignore")
    def __call__(self, totals: Totals) -> Any:
        return self.formula(totals) * (totals.loss_unit if self.has_unit else 1)

    def compute_estimate(self, sample: Totals, resamples: Totals, baseline: Totals) -> Estimate:
        """Evaluate the metric on `sample` and `baseline`, with an interval from `resamples`."""
        value, replicates = self(sample), self(resamples)
        if self.deviation:
            with np.errstate(invalid="ignore"):
                deviations = self.deviation(resamples)
            replicates = np.append(value - deviations, value + deviations).clip(0, 1)
        return Estimate.from_bootstrap(
            value, replicates, self(baseline), self._count_trials(sample)
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def _count_trials(self, sample: Totals) -> float | None:
        """Return the effective sample size of a proportion, or None for any other metric."""
        if self.denominator is None:
            return None
        sums = np.array([sample[self.denominator], sample[f"{self.denominator}_squared"]])
        weight_sum, square_sum = (
            sums if self.denominator == "rows" else sums[:, sample.positive_code]
        )
        # Any row could have been predicted as positive, whereas the actual positives are fixed.
        is_fixed = self.denominator != "predicted"
        typical_weight = 0 if is_fixed else sample["rows_squared"] / sample["rows"]
        return float(count_effective_trials(weight_sum, square_sum, typical_weight))


def compute_precision_curve(totals: Totals) -> FloatArray:
    """Return the precision at each probability bin of `totals`, by descending threshold."""
    true_positives = totals["positives"].cumsum(-1)
    return true_positives / (true_positives + totals["negatives"].cumsum(-1))


def _compute_roc_auc(totals: Totals) -> Any:
    """Return the ROC AUC as the normalized Mann-Whitney U statistic, with ties weighted by 0.5."""
    positive_counts, negative_counts = totals["positives"], totals["negatives"]
    u_statistic = (negative_counts * (positive_counts.cumsum(-1) - positive_counts / 2)).sum(-1)
    return u_statistic / (positive_counts.sum(-1) * negative_counts.sum(-1))


def _compute_average_precision(totals: Totals) -> Any:
    precisions = np.nan_to_num(compute_precision_curve(totals))
    return (totals["positives"] * precisions).sum(-1) / totals["positives"].sum(-1)


def _compute_mcc(totals: Totals) -> Any:
    """Return the multiclass Matthews correlation coefficient, or 0 if either variance is 0."""
    row_count, true_counts, pred_counts = totals["rows"], totals["actual"], totals["predicted"]
    covariance = totals["correct"].sum(-1) * row_count - (true_counts * pred_counts).sum(-1)
    true_variance = row_count**2 - (true_counts**2).sum(-1)
    variance_product = true_variance * (row_count**2 - (pred_counts**2).sum(-1))
    return np.where(variance_product > 0, covariance / np.sqrt(variance_product), 0)


def _compute_calibration_error(totals: Totals) -> Any:
    """Return the mean absolute difference between forecast and frequency, over probability bins."""
    return np.abs(totals["forecast_errors"]).sum(-1) / totals["rows"]


def _bound_calibration_deviation(resamples: Totals) -> Any:
    """Bound the change of the calibration error in each resample, by the triangle inequality."""
    sample = resamples.unresampled
    bin_errors = resamples["forecast_errors"] / resamples["rows"][:, None]
    return np.abs(bin_errors - sample["forecast_errors"] / sample["rows"]).sum(-1)


def _compute_r2(totals: Totals) -> Any:
    """Return the coefficient of determination, or NaN if the target is constant."""
    square_sum = totals["target_squared"]
    centered_sum = square_sum - totals["target"] ** 2 / totals["rows"]
    return np.where(centered_sum > 1e-12 * square_sum, 1 - totals["squared"] / centered_sum, np.nan)


def _compute_accuracy(totals: Totals) -> Any:
    return totals["correct"].sum(-1) / totals["rows"]


def _compute_rmse(totals: Totals) -> Any:
    return np.sqrt(totals["squared"] / totals["rows"])


def _compute_rmsle(totals: Totals) -> Any:
    return LogLoss(totals.loss_unit).compute_score(totals["rmsle"] / totals["rows"])


def _make_mean(sum_name: str) -> Formula:
    return lambda totals: totals[sum_name] / totals["rows"]


def _make_macro_average(name: str) -> Formula:
    """Return the formula for the unweighted mean over classes of the class score `name`.

    If the score of a class is undefined in a resample, its score in the original sample is used.
    """

    def compute_average(totals: Totals) -> Any:
        scores, original_scores = totals.class_scores[name], totals.unresampled.class_scores[name]
        return np.nanmean(np.where(np.isnan(scores), original_scores, scores), -1)

    return compute_average


def _make_binary_metric(name: str, denominator: str | None = None) -> Metric:
    """Return a `Metric` that evaluates the class score `name` for the positive class."""

    def get_score(totals: Totals) -> Any:
        return totals.class_scores[name][..., totals.positive_code]

    return Metric(name, "classification", "maximize", get_score, "positives", False, denominator)


_ALL_METRICS = (
    Metric("accuracy", "classification", "maximize", _compute_accuracy, denominator="rows"),
    Metric("balanced_accuracy", "classification", "maximize", _make_macro_average("recall")),
    Metric("f1_macro", "classification", "maximize", _make_macro_average("f1")),
    Metric("mcc", "classification", "maximize", _compute_mcc),
    Metric("brier", "classification", "minimize", _make_mean("brier")),
    Metric("log_loss", "classification", "minimize", _make_mean("log_loss")),
    Metric(
        "calibration_error",
        "classification",
        "minimize",
        _compute_calibration_error,
        deviation=_bound_calibration_deviation,
    ),
    _make_binary_metric("precision", denominator="predicted"),
    _make_binary_metric("recall", denominator="actual"),
    _make_binary_metric("f1"),
    Metric("roc_auc", "classification", "maximize", _compute_roc_auc, "positives"),
    Metric("pr_auc", "classification", "maximize", _compute_average_precision, "positives"),
    Metric("rmse", "regression", "minimize", _compute_rmse, has_unit=True),
    Metric("mae", "regression", "minimize", _make_mean("absolute"), has_unit=True),
    Metric("r2", "regression", "maximize", _compute_r2),
    Metric("bias", "regression", "zero", _make_mean("error"), has_unit=True),
    Metric("rmsle", "regression", "minimize", _compute_rmsle, "rmsle"),
    Metric("deviance", "regression", "minimize", _make_mean("deviance"), "deviance"),
    Metric("coverage", "regression", "maximize", _make_mean("covered"), "width", False, "rows"),
    Metric("width", "regression", "minimize", _make_mean("width"), "width", has_unit=True),
)
METRICS = frozendict({metric.name: metric for metric in _ALL_METRICS})


def select_metrics(task: Task, totals: Totals) -> list[Metric]:
    """Return the metrics of `task` that can be computed from `totals`."""
    task_metrics = (metric for metric in _ALL_METRICS if metric.task == task)
    return [metric for metric in task_metrics if metric.required_sum in totals.sums]


def get_nonnegative_losses(target: Target) -> dict[str, Loss]:
    """Return the loss behind each metric that requires targets of at least 0, by metric name.

    The deviance is Poisson's, unless the loss of `target` is another deviance.
    """
    losses = LogLoss(target.loss_unit), target.loss if target.loss.has_log_link else PoissonLoss()
    return {loss.metric_name: loss for loss in losses}


def center_values(y_true: FloatArray) -> FloatArray:
    """Subtract the mean from `y_true`. The result is exactly 0 if all values are equal."""
    shifted_values = y_true - y_true[0]
    return shifted_values - shifted_values.mean()


def compute_totals(outcomes: Outcomes, scored_rows: ScoredRows) -> Totals:
    """Return the exact totals of `outcomes`, using the target and classes of `scored_rows`."""
    blocks = Blocks(len(outcomes), max_count=1)
    block_sums = _sum_outcomes(outcomes, scored_rows, blocks)
    squared_weights = normalize_weights(outcomes["weight"], len(outcomes)) ** 2
    weight_sums = _sum_weights(outcomes, scored_rows, blocks, squared_weights)
    block_sums |= {f"{name}_squared": sums for name, sums in weight_sums.items()}
    loss_unit = scored_rows.target.loss_unit
    return Totals(Blocks.sum_blocks(block_sums), scored_rows.positive_code, None, loss_unit)


def resample_totals(outcomes: Outcomes, scored_rows: ScoredRows, blocks: Blocks) -> Totals:
    """Return the totals of each bootstrap resample of `blocks`, a partition of `outcomes`."""
    resampled_sums = blocks.resample_sums(_sum_outcomes(outcomes, scored_rows, blocks))
    sample = compute_totals(outcomes, scored_rows)
    return replace(sample, sums=resampled_sums, parent=sample)


def _sum_weights(
    outcomes: Outcomes, scored_rows: ScoredRows, blocks: Blocks, weights: FloatArray
) -> Sums:
    """Sum `weights` over all rows of each block, and by their actual and predicted class."""
    block_sums = {"rows": blocks.sum_rows(weights)}
    if class_count := len(scored_rows.labels):
        block_sums["actual"] = blocks.count_codes(outcomes["target"], class_count, weights)
        block_sums["predicted"] = blocks.count_codes(outcomes["prediction"], class_count, weights)
    return block_sums


def _sum_outcomes(outcomes: Outcomes, scored_rows: ScoredRows, blocks: Blocks) -> Sums:
    """Return the sufficient statistics of `outcomes` by name, each of shape (block_count, ...)."""
    y_true, y_pred, target = outcomes["target"], outcomes["prediction"], scored_rows.target
    weights = normalize_weights(outcomes["weight"], len(outcomes))
    block_sums = _sum_weights(outcomes, scored_rows, blocks, weights)
    if not target.is_classification:
        residuals, deviations = (
            np.array([y_true - y_pred, center_values(y_true)]) / target.loss_unit
        )
        row_terms = {"squared": residuals**2, "absolute": np.abs(residuals), "error": -residuals}
        row_terms |= {"target": deviations, "target_squared": deviations**2}
        if y_true.min() >= 0:
            for name, loss in get_nonnegative_losses(target).items():
                row_terms[name] = loss.compute_row_losses(y_true, y_pred)
        if scored_rows.has_intervals:
            widths = outcomes["width"] / target.loss_unit
            row_terms |= {"covered": outcomes["is_covered"], "width": widths}
        return block_sums | {
            name: blocks.sum_rows(weights * terms) for name, terms in row_terms.items()
        }

    class_count, positive_code = len(scored_rows.labels), scored_rows.positive_code
    block_sums["correct"] = blocks.count_codes(y_true, class_count, weights * (y_true == y_pred))
    block_sums["brier"] = blocks.sum_rows(weights * compute_scoring_losses(outcomes, target))
    block_sums["log_loss"] = blocks.sum_rows(weights * outcomes["log_loss"])
    forecasts, bin_count = outcomes["forecast"], CALIBRATION_BIN_COUNT
    forecast_bins = (forecasts * bin_count).astype(np.intp).clip(max=bin_count - 1)
    forecast_errors = weights * (forecasts - outcomes["is_realized"])
    block_sums["forecast_errors"] = blocks.count_codes(forecast_bins, bin_count, forecast_errors)
    if positive_code is not None:
        probabilities = np.ascontiguousarray(outcomes["probability"])
        bin_edges, is_positive = np.sort(probabilities), y_true == positive_code
        bin_edges = bin_edges[np.diff(bin_edges, prepend=-1) > 0]
        if blocks.block_count > 1:
            bin_edges = bin_edges[:: 1 + len(bin_edges) // MAX_BIN_COUNT]
        # Bin 0 holds the highest probabilities.
        bin_indices = len(bin_edges) - np.searchsorted(bin_edges, probabilities, "right")
        block_sums["positives"] = blocks.count_codes(
            bin_indices, len(bin_edges), weights * is_positive
        )
        block_sums["negatives"] = blocks.count_codes(
            bin_indices, len(bin_edges), weights * ~is_positive
        )
    return block_sums
