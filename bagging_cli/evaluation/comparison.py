"""Test whether a new model is worse than a reference model.

A paired bootstrap on the test rows decides if it can. Otherwise its estimate is pooled with those
from the training sizes and the held-out scores that the two bundles record.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray
from bagging_cli.dataset.schema import Target
from bagging_cli.errors import BaggingError, OptionError, OptionValueError, format_count, quote_text
from bagging_cli.evaluation.confidence import Blocks, Estimate, compute_interval, to_finite_float
from bagging_cli.evaluation.evidence import LogRatio, TrainingEvidence, pool_estimates
from bagging_cli.evaluation.gates import REMEDIES, GateResult
from bagging_cli.evaluation.metrics import (
    METRICS,
    Metric,
    Totals,
    get_nonnegative_losses,
    resample_totals,
    select_metrics,
)
from bagging_cli.evaluation.outcomes import ScoredRows, get_brier_scale
from bagging_cli.io.header import fold_name
from bagging_cli.records import Key
from bagging_cli.significance import Z_LENIENT

log = logging.getLogger(__name__)

Verdict = Literal["worse", "inconclusive", "not worse"]

# A heuristic: a comparison requires this many paired rows, or half of all rows if that is fewer.
MIN_PAIRED_ROW_COUNT = 100
# Without `metric`, each of these that applies is compared. A number is compared by its loss.
DEFAULT_CLASS_METRICS = ("brier", "roc_auc")
# A heuristic: a few outliers widen the interval of a regression error, so a new error above this
# multiple of the tolerated error fails regardless of the interval.
MAX_ERROR_RATIO = 1.5
# A heuristic: the ratio of two errors near 0 is unstable, so both are increased by this fraction of
# the target's mean absolute deviation, or for classes by the error of one row.
NEGLIGIBLE_ERROR_FRACTION = 0.01
MIN_DECISIVE_ROW_COUNT = 10  # the bootstrap of fewer rows understates the standard error
MIN_STANDARD_ERROR = 1e-6  # of a log ratio, for two models whose errors are equal in every row
# A heuristic: an inconclusive comparison warns if the error may have grown by this fraction.
MAX_UNREPORTED_CHANGE = 0.2


@dataclass(frozen=True)
class Comparison:
    """The values of one metric for the `new` model and the `old` model.

    `low` and `high` are the confidence bounds of the difference `new - old` on the test rows.
    `change_low` and `change_high` bound the relative change of the error, by all the evidence.
    """

    measure: Annotated[str, Key("measure")]
    rows: Annotated[int, Key("rows")]
    new: Annotated[float | None, Key("new")]
    old: Annotated[float | None, Key("old")]
    low: Annotated[float | None, Key("low")]
    high: Annotated[float | None, Key("high")]
    tolerance: Annotated[float, Key("tolerance")]
    worse: Annotated[bool, Key("worse")]
    verdict: Annotated[Verdict, Key("verdict")]
    change_low: Annotated[float | None, Key("change_low")] = None
    change_high: Annotated[float | None, Key("change_high")] = None


@dataclass(frozen=True, kw_only=True)
class ComparisonSummary(Comparison):
    """The `comparisons` for all metrics.

    The inherited fields are copied from the first failed comparison, or from `comparisons[0]` if no
    comparison failed.
    """

    comparisons: Annotated[list[Comparison], Key("comparisons")]
    training: Annotated[TrainingEvidence, Key("training")]

    def build_gate_results(self) -> list[ComparisonGateResult]:
        """Return one gate for each comparison. An inconclusive comparison passes."""
        rule = f"not worse than the old model's by more than {100 * self.tolerance:g}%"
        return [
            ComparisonGateResult(f"{comparison.measure} {rule}", not comparison.worse, comparison)
            for comparison in self.comparisons
        ]


@dataclass(frozen=True)
class ComparisonGateResult(GateResult):
    """A gate result with the `comparison` that decided it."""

    comparison: Annotated[Comparison, Key("comparison")]


def validate_comparison(new_target: Target, old_target: Target, metric_name: str | None) -> None:
    """Raise BaggingError if `new_target` and `old_target` differ in name or task.

    Raise OptionValueError if `metric_name` is not a valid comparison metric for the task.
    """
    task, new_name = new_target.task, new_target.name
    if (fold_name(new_name), task) != (fold_name(old_target.name), old_target.task):
        raise BaggingError(
            f"the two models cannot be compared: one is for {task} of {quote_text(new_name)}, "
            f"and the other for {old_target.task} of {quote_text(old_target.name)}."
        )
    task_metrics = [metric for metric in METRICS.values() if metric.task == task]
    valid_names = [
        metric.name
        for metric in task_metrics
        if metric.required_sum != "width" and metric.direction != "zero"
    ]
    if metric_name is not None and metric_name not in valid_names:
        raise OptionValueError("metric", metric_name, f"one of {', '.join(valid_names)} for {task}")


def compare_models(
    new_rows: ScoredRows,
    old_rows: ScoredRows,
    training: TrainingEvidence,
    tolerance: float,
    metric: str | None,
) -> ComparisonSummary:
    """Compare two models' predictions for the same rows on `metric`, or on the default metrics.

    `tolerance` is the accepted increase in error, as a fraction of the old model's error.
    """
    if len(new_rows.outcomes) != len(old_rows.outcomes):
        raise BaggingError(
            f"the new model finds {len(new_rows.outcomes):,} labeled rows, and the old model "
            f"{len(old_rows.outcomes):,}. Set `na` so that both read the same targets as missing."
        )
    is_paired = _pair_rows(new_rows, old_rows)
    if is_paired.sum() < min(MIN_PAIRED_ROW_COUNT, len(is_paired) / 2):
        raise BaggingError(
            f"only {is_paired.sum():,} of {len(is_paired):,} rows are comparable: just one model "
            "was trained on the others or their groups. Compare on rows that neither has seen."
        )
    target = new_rows.target
    new_totals, old_totals = _resample_pairs(new_rows, old_rows, is_paired)
    default_names = DEFAULT_CLASS_METRICS if target.is_classification else [target.main_metric]
    metric_names = [metric] if metric else default_names
    y_true = new_rows.outcomes["target"][is_paired]
    comparisons = [
        _compare_metric(candidate, new_totals, old_totals, target, y_true, training, tolerance)
        for candidate in select_metrics(target.task, new_totals)
        if candidate.name in metric_names and candidate.required_sum in old_totals.sums
    ]
    if not (comparisons or target.is_classification):
        raise OptionError(f"`metric={metric!r}` {REMEDIES[metric_names[0]]}.")
    if not comparisons:
        raise OptionError(f"`metric={metric!r}` requires a `positive` class that both models have.")
    if metric and comparisons[0].new is None:  # An undefined metric fails, as in any gate.
        comparisons = [replace(comparisons[0], worse=True, verdict="worse")]
    failures = [comparison for comparison in comparisons if comparison.worse]
    if not failures:
        _warn_if_doubtful(comparisons)
    summary_fields = vars((failures or comparisons)[0])
    return ComparisonSummary(**summary_fields, comparisons=comparisons, training=training)


@np.errstate(divide="ignore", invalid="ignore")
def estimate_error_increase(
    new_rows: ScoredRows, old_rows: ScoredRows, metric_name: str, min_row_count: int
) -> Estimate | None:
    """Estimate the relative increase of the error in `metric_name`, from the paired rows alone.

    Return None if there are fewer than `min_row_count` of those.
    """
    if (is_paired := _pair_rows(new_rows, old_rows)).sum() < min_row_count:
        return None
    metric, y_true = METRICS[metric_name], new_rows.outcomes["target"][is_paired]
    new_totals, old_totals = _resample_pairs(new_rows, old_rows, is_paired)
    old_error = _compute_error(metric, old_totals.unresampled)
    increase = _compute_error(metric, new_totals.unresampled) - old_error
    replicates = _compute_error(metric, new_totals) - _compute_error(metric, old_totals)
    scale = old_error + _compute_negligible_error(metric, new_rows.target, y_true)
    return Estimate.from_bootstrap(increase / scale, replicates / scale, None, None)


def _pair_rows(new_rows: ScoredRows, old_rows: ScoredRows) -> BoolArray:
    """Return the mask of the rows on which the two models' predictions are comparable."""
    # Out-of-bag predictions use a subset of the members, and are not comparable with predictions
    # of a full ensemble.
    is_paired = new_rows.outcomes["is_training_row"] == old_rows.outcomes["is_training_row"]
    is_paired &= (new_rows.outcomes["vote_count"] > 0) & (old_rows.outcomes["vote_count"] > 0)
    return is_paired


def _resample_pairs(
    new_rows: ScoredRows, old_rows: ScoredRows, is_paired: BoolArray
) -> tuple[Totals, Totals]:
    """Return both models' totals on identical resamples of the rows in the mask `is_paired`."""
    group_ids = None if new_rows.group_ids is None else new_rows.group_ids[is_paired]
    target, blocks = new_rows.target, Blocks(int(is_paired.sum()), group_ids)

    def compute_paired_totals(scored_rows: ScoredRows) -> Totals:
        outcomes = scored_rows.outcomes[is_paired]
        # A mislabeled row can give one model a third class, which doubles its Brier scale.
        if target.is_classification:
            outcomes["brier"] *= get_brier_scale(target) / get_brier_scale(scored_rows.target)
        else:  # The new model's loss defines the deviance of both.
            scored_rows = replace(
                scored_rows, target=replace(scored_rows.target, loss_name=target.loss_name)
            )
        return resample_totals(outcomes, scored_rows, blocks)

    return compute_paired_totals(new_rows), compute_paired_totals(old_rows)


def _compute_error(metric: Metric, totals: Totals) -> Any:
    return metric(totals) if metric.direction == "minimize" else 1 - metric(totals)


def _compare_metric(
    metric: Metric,
    new_totals: Totals,
    old_totals: Totals,
    target: Target,
    y_true: FloatArray,
    training: TrainingEvidence,
    tolerance: float,
) -> Comparison:
    """Compare `metric` on `new_totals` and `old_totals`, which must use identical resamples."""
    compute_error = partial(_compute_error, metric)
    new_sample, old_sample = new_totals.unresampled, old_totals.unresampled
    new_error, old_error = compute_error(new_sample), compute_error(old_sample)
    new_errors, old_errors = compute_error(new_totals), compute_error(old_totals)
    min_increase = compute_interval(new_errors - old_errors)[0]
    is_worse = min_increase is not None and min_increase > tolerance * old_error
    offset = _compute_negligible_error(metric, target, y_true)
    if metric.task == "regression":
        max_ratio = MAX_ERROR_RATIO ** (2 if metric.name == "deviance" else 1)  # it is not a root
        is_worse |= new_error > max(max_ratio * (1 + tolerance) * old_error, old_error + offset)
    errors = np.array([np.append(new_error, new_errors), np.append(old_error, old_errors)])
    change_low, change_high = _estimate_change(errors + offset, len(y_true), training)
    verdict: Verdict = "inconclusive"
    if (is_worse and len(y_true) >= MIN_DECISIVE_ROW_COUNT) or change_low > tolerance:
        verdict = "worse"
    elif change_high <= tolerance:
        verdict = "not worse"
    values = to_finite_float(metric(new_sample)), to_finite_float(metric(old_sample))
    interval = compute_interval(metric(new_totals) - metric(old_totals))
    change = to_finite_float(change_low), to_finite_float(change_high)
    return Comparison(
        metric.name,
        len(y_true),
        *values,
        *interval,
        tolerance,
        verdict == "worse",
        verdict,
        *change,
    )


def _compute_negligible_error(metric: Metric, target: Target, y_true: FloatArray) -> float:
    """Return `metric` for errors of NEGLIGIBLE_ERROR_FRACTION of the spread, or in one row."""
    if metric.task == "classification":
        return 1 / len(y_true)
    if loss := get_nonnegative_losses(target).get(metric.name):
        constant = loss.fit_constant(y_true, np.ones(len(y_true)))
        constant_loss = loss.compute_row_losses(y_true, constant).mean()
        return float(loss.compute_score(NEGLIGIBLE_ERROR_FRACTION**2 * constant_loss))
    scale = np.abs(y_true - y_true.mean()).mean() if metric.has_unit else 1
    return float(NEGLIGIBLE_ERROR_FRACTION * scale)


@np.errstate(all="ignore")
def _estimate_change(errors: FloatArray, row_count: int, training: TrainingEvidence) -> FloatArray:
    """Return the one-sided 95% bounds of `new error / old error - 1`, or NaN if undefined.

    `errors` has shape (2, 1 + RESAMPLE_COUNT): the new and the old model's error on the `row_count`
    test rows, and then on each resample.
    """
    log_errors = np.log(errors)
    is_finite = np.isfinite(log_errors).all(axis=0)
    if not is_finite[0]:
        return np.full(2, np.nan)
    new_logs, old_logs = log_errors[:, is_finite]
    log_ratios = new_logs - old_logs
    min_error = MIN_STANDARD_ERROR if row_count >= MIN_DECISIVE_ROW_COUNT else row_count**-0.5
    test_estimate = LogRatio(log_ratios[0], max(log_ratios.std(), min_error))
    training_estimates = training.estimate_log_ratios(old_logs.std() * math.sqrt(row_count))
    value, standard_error = pool_estimates([test_estimate, *training_estimates])
    return np.expm1(value + np.array([-1, 1]) * Z_LENIENT * standard_error)


def _warn_if_doubtful(comparisons: list[Comparison]) -> None:
    """Warn of the first inconclusive comparison whose evidence leans toward a large increase."""
    for comparison in comparisons:
        low, high, tolerance = comparison.change_low, comparison.change_high, comparison.tolerance
        if low is None or high is None or high <= tolerance + MAX_UNREPORTED_CHANGE:
            continue
        if math.sqrt((1 + low) * (1 + high)) > 1 + tolerance:  # the point estimate
            log.warning(
                f"the comparison is inconclusive: the error in {comparison.measure} may have "
                f"changed by {low:+.0%} to {high:+.0%}. Compare on more than "
                f"{format_count(comparison.rows, 'row')}."
            )
            return
