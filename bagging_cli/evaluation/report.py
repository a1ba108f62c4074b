"""The report that `evaluate` returns, and its construction from held-out predictions."""

from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from bagging_cli.dataset.dataset import SplitStrategy
from bagging_cli.ensemble.weights import count_effective_rows
from bagging_cli.errors import BaggingError
from bagging_cli.evaluation.baseline import estimate_metrics
from bagging_cli.evaluation.comparison import ComparisonSummary
from bagging_cli.evaluation.confidence import Blocks, Estimate, to_finite_float
from bagging_cli.evaluation.gates import GateResult
from bagging_cli.evaluation.importance import Importance
from bagging_cli.evaluation.metrics import Totals
from bagging_cli.evaluation.outcomes import Method, Outcomes, ScoredRows
from bagging_cli.evaluation.segments import SegmentScore
from bagging_cli.options import LossName, Task
from bagging_cli.records import Key, OptionalKey, to_builtins
from bagging_cli.training.thresholds import ThresholdCurve, ThresholdScore


@dataclass(frozen=True)
class ClassScore:
    """The support (`rows`), precision, recall and F1 of the class `label`."""

    label: Annotated[str, Key("label")]
    rows: Annotated[int, Key("rows")]
    precision: Annotated[float | None, Key("precision")]
    recall: Annotated[float | None, Key("recall")]
    f1: Annotated[float | None, Key("f1")]


@dataclass(frozen=True)
class ConfusionCell:
    """A nonzero cell of the confusion matrix: the row count of one pair of labels."""

    actual: Annotated[str, Key("actual")]
    predicted: Annotated[str, Key("predicted")]
    rows: Annotated[int, Key("rows")]


@dataclass(kw_only=True)
class Evaluation:
    """The result of `evaluate`. Field names equal the JSON keys; inapplicable fields are None."""

    task: Annotated[Task, Key("task")]
    target: Annotated[str, Key("target")]
    loss: Annotated[LossName, OptionalKey("loss")] = "squared"
    method: Annotated[Method, Key("method")]
    split: Annotated[SplitStrategy, Key("split")] = field(default_factory=SplitStrategy)
    resamples: Annotated[int | None, Key("resamples")] = None
    rows: Annotated[int, Key("rows")]
    weight: Annotated[str | None, Key("weight")] = None
    effective_rows: Annotated[int | None, Key("effective_rows")] = None
    folds: Annotated[int | None, Key("folds")] = None
    oob_rows: Annotated[int | None, Key("oob_rows")] = None
    rows_without_votes: Annotated[int | None, Key("rows_without_votes")] = None
    metrics: Annotated[dict[str, Estimate], Key("metrics")]
    alternative: Annotated[dict[str, float | None] | None, Key("alternative")] = None
    member: Annotated[dict[str, float] | None, Key("member")] = None
    positive: Annotated[str | None, Key("positive")] = None
    threshold: Annotated[float | str | None, Key("threshold")] = None
    thresholds: Annotated[list[ThresholdScore] | None, Key("thresholds")] = None
    classes: Annotated[list[ClassScore] | None, Key("classes")] = None
    confusion: Annotated[list[ConfusionCell] | None, Key("confusion")] = None
    importance: Annotated[list[Importance] | None, Key("importance")] = None
    by: Annotated[str | None, Key("by")] = None
    segments: Annotated[list[SegmentScore] | None, Key("segments")] = None
    gates: Annotated[list[GateResult], Key("gates")] = field(default_factory=list)
    against: Annotated[ComparisonSummary | None, Key("against")] = None

    @property
    def passed(self) -> bool:
        """True if every gate passed or if there are no gates."""
        return all(gate.passed for gate in self.gates)

    def describe(self) -> dict[str, Any]:
        """Return the report as a JSON-serializable dict, without the fields that are None."""
        return {key: value for key, value in to_builtins(self).items() if value is not None}


def build_report(scored_rows: ScoredRows, weight_column: str | None = None) -> Evaluation:
    """Compute the metrics and per-class tables of `scored_rows`.

    Rows without a vote or with a weight of 0 are excluded. `weight_column` names the weights.
    """
    target, positive_code = scored_rows.target, scored_rows.positive_code
    if not (row_mask := scored_rows.scored_mask).any():
        raise BaggingError("`weight` requires a positive value in a scored row, but all are 0.")
    outcomes = scored_rows.outcomes if row_mask.all() else scored_rows.outcomes[row_mask]
    group_ids = None if scored_rows.group_ids is None else scored_rows.group_ids[row_mask]
    weights = outcomes["weight"]
    metrics, totals = estimate_metrics(outcomes, scored_rows, Blocks(len(outcomes), group_ids))
    method, row_count = scored_rows.method, len(outcomes)
    report = Evaluation(
        task=target.task, target=target.name, method=method, rows=row_count, metrics=metrics
    )
    report.folds = scored_rows.fold_count
    if weight_column is not None:
        report.weight, report.effective_rows = weight_column, round(count_effective_rows(weights))
    if method in ("oob", "mixed"):
        report.oob_rows = int(outcomes["is_training_row"].sum())
        report.rows_without_votes = int((scored_rows.outcomes["vote_count"] == 0).sum())
    member_loss = float(
        (weights * outcomes["member_loss"]).sum() / (weights * outcomes["vote_count"]).sum()
    )
    if target.is_classification:
        labels, threshold = scored_rows.labels, scored_rows.threshold
        report.member = {"accuracy": 1 - member_loss}
        if positive_code is not None:
            curve = ThresholdCurve(
                outcomes["probability"], outcomes["target"] == positive_code, weights
            )
            report.positive, report.threshold = labels[positive_code], threshold
            fixed_threshold = None if isinstance(threshold, str) else threshold
            report.thresholds = curve.tabulate_scores(fixed_threshold)
        report.classes = _build_class_scores(totals, outcomes, labels)
        report.confusion = _build_confusion_cells(outcomes, labels)
    else:
        report.loss = target.loss_name
        report.member = {target.main_metric: target.loss.compute_score(member_loss)}
    return report


def _build_class_scores(totals: Totals, outcomes: Outcomes, labels: list[str]) -> list[ClassScore]:
    """Return the scores of each class that occurs in `totals` as a target or a prediction."""
    class_scores, row_counts = [], np.bincount(outcomes["target"], None, len(labels))
    for code in np.flatnonzero(totals["actual"] + totals["predicted"]):
        scores = {name: to_finite_float(array[code]) for name, array in totals.class_scores.items()}
        class_scores.append(ClassScore(labels[code], int(row_counts[code]), **scores))
    return class_scores


def _build_confusion_cells(outcomes: Outcomes, labels: list[str]) -> list[ConfusionCell]:
    """Return the nonzero cells of the confusion matrix of `outcomes`, in row-major order."""
    cell_indices = outcomes["target"].astype(np.int64) * len(labels) + outcomes["prediction"]
    return [
        ConfusionCell(labels[index // len(labels)], labels[index % len(labels)], int(row_count))
        for index, row_count in zip(*np.unique(cell_indices, return_counts=True), strict=True)
    ]
