"""Apply gates to each segment, without failing one by chance.

Among many small segments, some miss any limit by sampling noise alone. So a segment fails only if
its confidence interval misses the limit, at a level that is corrected for the number of segments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.special import stdtrit

from bagging_cli.ensemble.weights import count_effective_rows
from bagging_cli.evaluation.comparison import ComparisonGateResult, estimate_error_increase
from bagging_cli.evaluation.confidence import CONFIDENCE_LEVEL, Estimate
from bagging_cli.evaluation.gates import Gate, GateResult, SegmentResult, SegmentVerdict
from bagging_cli.evaluation.outcomes import ScoredRows
from bagging_cli.evaluation.segments import MIN_SEGMENT_ROW_COUNT, Segment
from bagging_cli.significance import Z_STANDARD

# Heuristics: the rows of a class that a segment needs for a proportion, whose Wilson interval holds
# on few rows, and for any other metric, whose bootstrap interval does not.
MIN_TRIAL_COUNT, MIN_CLASS_ROW_COUNT = 5, 10
CLASS_BALANCED_METRICS = ("balanced_accuracy", "f1_macro", "mcc")
RANKING_METRICS = ("roc_auc", "pr_auc")


def check_segments(result: GateResult, gate: Gate, segments: Sequence[Segment]) -> GateResult:
    """Return `result`, the outcome of `gate` on all rows, with the verdicts on `segments`."""
    return _add_verdicts(
        result, gate, segments, lambda segment: segment.score.metrics.get(gate.metric)
    )


def compare_segments(
    result: ComparisonGateResult, segments: Sequence[Segment], old_rows: ScoredRows
) -> GateResult:
    """Return `result`, the outcome of a comparison on all rows, with the verdicts on `segments`.

    `old_rows` are the old model's outcomes on all rows.
    """
    comparison = result.comparison

    def estimate_increase(segment: Segment) -> Estimate | None:
        paired_rows = segment.scored_rows, old_rows.take(segment.row_indices)
        return estimate_error_increase(*paired_rows, comparison.measure, MIN_SEGMENT_ROW_COUNT)

    gate = Gate(result.rule, comparison.measure, "value", "<=", comparison.tolerance)
    return _add_verdicts(result, gate, segments, estimate_increase)


def _add_verdicts(
    result: GateResult,
    gate: Gate,
    segments: Sequence[Segment],
    get_estimate: Callable[[Segment], Estimate | None],
) -> GateResult:
    segments = [segment for segment in segments if not segment.score.pooled_count]
    estimates = [
        get_estimate(segment) if _has_enough_rows(segment.scored_rows, gate.metric) else None
        for segment in segments
    ]
    test_count = sum(estimate is not None for estimate in estimates)
    segment_results = []
    for segment, estimate in zip(segments, estimates, strict=True):
        value = getattr(estimate, gate.field_name, None)
        verdict: SegmentVerdict = "skipped"
        if estimate and value is not None:
            verdict = _decide_verdict(gate, estimate, segment.scored_rows, test_count)
        segment_results.append(SegmentResult(segment.score.value, verdict, value))
    has_failure = any(segment_result.verdict == "failed" for segment_result in segment_results)
    return replace(result, passed=result.passed and not has_failure, segments=segment_results)


def _has_enough_rows(scored_rows: ScoredRows, metric_name: str) -> bool:
    """Return whether `scored_rows` has enough rows, also of each class that the metric rests on."""
    outcomes, positive_code = scored_rows.outcomes, scored_rows.positive_code
    if count_effective_rows(outcomes["weight"]) < MIN_SEGMENT_ROW_COUNT:
        return False
    is_positive = outcomes["target"] == positive_code
    if metric_name in CLASS_BALANCED_METRICS:
        class_sizes = np.unique_counts(outcomes["target"]).counts
        return len(class_sizes) > 1 and int(class_sizes.min()) >= MIN_CLASS_ROW_COUNT
    if metric_name in RANKING_METRICS:
        return int(np.bincount(is_positive, minlength=2).min()) >= MIN_CLASS_ROW_COUNT
    if metric_name == "precision":
        return bool((outcomes["prediction"] == positive_code).sum() >= MIN_TRIAL_COUNT)
    min_positive_counts = {"recall": MIN_TRIAL_COUNT, "f1": MIN_CLASS_ROW_COUNT}
    return bool(is_positive.sum() >= min_positive_counts.get(metric_name, 0))


def _decide_verdict(
    gate: Gate, estimate: Estimate, scored_rows: ScoredRows, test_count: int
) -> SegmentVerdict:
    """Apply `gate` to one of `test_count` segments, whose rows are `scored_rows`."""
    if gate.accepts(getattr(estimate, gate.field_name)):
        return "passed"
    favorable_field = "high" if gate.operator.startswith(">") else "low"
    if gate.field_name not in ("value", favorable_field):  # the rule asks for proof
        return "failed"
    if estimate.value is None or (bound := getattr(estimate, favorable_field)) is None:
        return "inconclusive"
    # Widen the interval by Bonferroni's correction, and by Student's t for few resampling groups.
    group_ids, outcomes = scored_rows.group_ids, scored_rows.outcomes
    group_count = len(outcomes) if group_ids is None else len(np.unique(group_ids))
    critical_value = stdtrit(group_count - 1, 1 - (1 - CONFIDENCE_LEVEL) / 2 / test_count)
    widened_bound = estimate.value + (bound - estimate.value) * critical_value / Z_STANDARD
    return "inconclusive" if gate.accepts(widened_bound) else "failed"
