"""Score each segment of the rows separately."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.evaluation.baseline import estimate_metrics
from bagging_cli.evaluation.confidence import Blocks, Estimate, assign_resampling_groups
from bagging_cli.evaluation.outcomes import ScoredRows
from bagging_cli.evaluation.segment_column import Segmentation
from bagging_cli.records import Key, OptionalKey

MIN_SEGMENT_ROW_COUNT = 30  # A heuristic: the bootstrap of fewer rows is unreliable.
MAX_UNPOOLED_SEGMENT_COUNT = 50  # Above this count, the segments with too few rows are pooled.
MAX_SEGMENT_BLOCK_COUNT = 250  # Bounds the time that each segment's intervals take.


@dataclass(frozen=True)
class SegmentScore:
    """The scores of one segment, whose `value` is None for missing cells and for pooled segments.

    For numbers, `base_rate` is the mean target. For classes, it is the rate of the class `label`,
    and `mean_prediction` is the mean probability of a positive class, or else the predicted rate.
    """

    value: Annotated[str | None, Key("value")]
    rows: Annotated[int, Key("rows")]
    base_rate: Annotated[float, Key("base_rate")]
    mean_prediction: Annotated[float, Key("mean_prediction")]
    metrics: Annotated[dict[str, Estimate], Key("metrics")]
    label: Annotated[str | None, OptionalKey("class")] = None
    pooled_count: Annotated[int, OptionalKey("pooled")] = 0


class Segment(NamedTuple):
    """The rows at `row_indices` of an evaluation, their resampling groups, and their scores."""

    row_indices: IndexArray
    scored_rows: ScoredRows
    score: SegmentScore


def score_segments(scored_rows: ScoredRows, segmentation: Segmentation) -> list[Segment]:
    """Score each segment that has a scored row. Missing cells and pooled segments are last."""
    labels, scored_indices = segmentation.labels, np.flatnonzero(scored_rows.scored_mask)
    codes = segmentation.codes[scored_indices]
    row_counts = np.bincount(codes, minlength=len(labels))
    is_pooled = (row_counts > 0) & (row_counts < MIN_SEGMENT_ROW_COUNT)
    is_pooled &= np.count_nonzero(row_counts) > MAX_UNPOOLED_SEGMENT_COUNT and is_pooled.sum() > 1
    sorted_indices, ends = scored_indices[np.argsort(codes, kind="stable")], row_counts.cumsum()
    segments = [
        _score_segment(scored_rows, sorted_indices[ends[i] - row_counts[i] : ends[i]], labels[i])
        for i in np.flatnonzero((row_counts > 0) & ~is_pooled)
    ]
    segments.sort(key=lambda segment: segment.score.value is None)
    if pooled_count := int(is_pooled.sum()):
        segment = _score_segment(scored_rows, scored_indices[is_pooled[codes]], None)
        segments.append(segment._replace(score=replace(segment.score, pooled_count=pooled_count)))
    return segments


def _score_segment(all_rows: ScoredRows, row_indices: IndexArray, value: str | None) -> Segment:
    scored_rows = all_rows.take(row_indices)
    group_ids = assign_resampling_groups(scored_rows.group_ids, scored_rows.timestamps)
    if group_ids is not None and not np.ptp(group_ids):  # the segment is one group
        group_ids = None
    scored_rows, outcomes = replace(scored_rows, group_ids=group_ids), scored_rows.outcomes
    blocks = Blocks(len(outcomes), group_ids, MAX_SEGMENT_BLOCK_COUNT)
    metrics, _ = estimate_metrics(outcomes, scored_rows, blocks)
    y_true, y_pred, label = outcomes["target"], outcomes["prediction"], None
    if scored_rows.target.is_classification:
        if (class_code := scored_rows.positive_code) is None:
            class_code = int(np.bincount(y_true, outcomes["weight"]).argmax())
            y_pred = y_pred == class_code
        else:
            y_pred = outcomes["probability"]
        y_true, label = y_true == class_code, scored_rows.labels[class_code]
    base_rate, mean_prediction = np.average([y_true, y_pred], 1, outcomes["weight"]).tolist()
    score = SegmentScore(value, len(outcomes), base_rate, mean_prediction, metrics, label)
    return Segment(row_indices, scored_rows, score)
