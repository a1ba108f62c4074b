"""Detect target leakage: columns with a predictive score of at least CANDIDATE_SCORE.

The score of a set of columns is the relative reduction in loss, compared with the baseline, of a
cross-validated decision tree fitted on those columns.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain, combinations

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.checks.findings import Finding
from bagging_cli.checks.formulas import find_formula
from bagging_cli.checks.leak_screening import select_predictive_columns
from bagging_cli.dataset.columns.category import CategoryColumn
from bagging_cli.dataset.columns.text import TextColumn
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.errors import quote_text
from bagging_cli.execution import map_in_threads
from bagging_cli.learners.base import Bag
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.learners.tree.learner import TreeLearner
from bagging_cli.sampling import derive_member_seed, draw_subset
from bagging_cli.validation.splitters import select_splitter

SAMPLE_SIZE, FOLD_COUNT = 20_000, 3  # bound the cost of a score
PAIR_SAMPLE_SIZE, MAX_PAIRED_COLUMNS = 3000, 16  # bound the cost of the search over pairs
MIN_ROW_COUNT, MIN_BASELINE_ERRORS = 30, 10  # with fewer, a perfect score could be due to chance
# Heuristic scores. A column leaks from LEAK_SCORE. From CANDIDATE_SCORE, it leaks if it exceeds the
# score of the non-candidates by SINGLE_MARGIN, or by JOINT_MARGIN if there are several candidates.
LEAK_SCORE, CANDIDATE_SCORE, SINGLE_MARGIN, JOINT_MARGIN = 0.99, 0.90, 0.15, 0.5
PAIR_SCORE, PAIR_MARGIN = 0.995, 0.5  # a pair's minimum score, and margin over the other columns
REMEDY_FORMAT = "if {} not known at the time of predicting, `drop` {}."

type _Scores = dict[str, float]  # the score of each single column, by name


def find_leaks(table: TrainingTable) -> list[Finding]:
    """Return findings for target leakage in single columns, a formula or a column pair.

    The three kinds are tested in that order, and only the first kind detected is reported.
    """
    if len(row_indices := _sample_rows(table)) < MIN_ROW_COUNT:
        return []
    sample = _build_sample(table, row_indices)
    if (scorer := _ColumnScorer(sample)).is_trivial:
        return []
    # The time column explains a trend, which forward validation already accounts for.
    time_column = table.candidates.time_column
    time_name = time_column.name if time_column and table.time_features else None
    # Text often determines the target legitimately, as a message's words do in spam detection.
    columns = [column for column in sample.schema.inputs if not isinstance(column, TextColumn)]
    names = [column.name for column in columns if column.name != time_name]
    names = select_predictive_columns(sample, names)
    score_values = map_in_threads(lambda name: scorer.score_columns([name]), names)
    column_scores = dict(zip(names, score_values, strict=True))
    if findings := _find_leaking_columns(scorer, column_scores, table.presence_masks):
        return findings
    names, message = find_formula(sample) or _find_leaking_pair(scorer, column_scores) or ([], "")
    message += "; " + REMEDY_FORMAT.format("they are", "them")
    return [Finding("leak", name, message) for name in names[:5]]


def _sample_rows(table: Dataset) -> IndexArray:
    """Sample row indices, oversampling rare classes because they determine the baseline loss."""
    row_indices, target = draw_subset(0, len(table), SAMPLE_SIZE), table.schema.target
    if target.is_classification and np.mean(table.targets != target.baseline) < 0.01:
        rare_indices = np.flatnonzero(table.targets != target.baseline)
        rare_indices = rare_indices[draw_subset(0, len(rare_indices), SAMPLE_SIZE // 100)]
        return np.union1d(row_indices, rare_indices)
    return row_indices


def _build_sample(table: TrainingTable, row_indices: IndexArray) -> Dataset:
    """Select `row_indices`, and replace each incomplete ID or text column by a presence indicator.

    The missingness of such a column can leak the target regardless of its values.
    """
    design = Design(split_group_ids=table.design[row_indices].split_group_ids)
    sample = replace(table.take(row_indices), design=design)
    if not (masks := table.presence_masks):
        return sample
    indicators = [CategoryColumn(name, levels=["", "filled"]) for name in masks]
    columns = [column for column in sample.schema.inputs if column.name not in masks]
    schema = replace(sample.schema, columns=[*columns, *indicators])
    slices = sample.schema.iter_feature_slices()
    feature_blocks = {column.name: sample.feature_values[slice_] for column, slice_ in slices}
    feature_blocks |= {name: mask[None, row_indices].astype(float) for name, mask in masks.items()}
    feature_values = np.vstack([feature_blocks[name] for name in schema.input_names])
    return replace(sample, schema=schema, feature_values=feature_values)


class _ColumnScorer:
    """A scorer of sets of columns of `dataset`, on fixed cross-validation folds."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._target = dataset, dataset.schema.target
        slices, indices = dataset.schema.iter_feature_slices(), range(len(dataset.feature_values))
        self.feature_ranges = {column.name: indices[slice_] for column, slice_ in slices}
        self._splits = list(select_splitter(dataset, FOLD_COUNT, seed=0).split(dataset))
        spec = LearnerSpec("tree", {"min_samples_leaf": 2})
        self._learner = TreeLearner.from_dataset(dataset, spec, with_probabilities=False)
        self._baseline_loss = self._compute_loss(self._target.baseline)

    @property
    def is_trivial(self) -> bool:
        """Whether the baseline has fewer than MIN_BASELINE_ERRORS misclassifications.

        For regression, whether the target is constant.
        """
        if self._target.is_classification:
            return self._baseline_loss < MIN_BASELINE_ERRORS
        return not np.ptp(self.dataset.targets)

    def rank_columns(self) -> list[str]:
        """Return the column names by descending split count in a tree on all features."""
        feature_count, row_count = self.dataset.feature_values.shape
        tree = self._learner.fit(Bag(np.ones(row_count, np.uint32), list(range(feature_count)), 0))
        split_counts = np.bincount(tree.split_features, minlength=feature_count)
        feature_ranges = self.feature_ranges
        return sorted(feature_ranges, key=lambda name: -split_counts[feature_ranges[name]].sum())

    def score_complement(self, names: Container[str]) -> float:
        """Return the score of all columns that are not in `names`."""
        return self.score_columns([name for name in self.feature_ranges if name not in names])

    def score_columns(self, names: Sequence[str], fold_count: int = FOLD_COUNT) -> float:
        """Return the cross-validated score of the columns in `names`.

        Only the first `fold_count` folds are fitted. The other folds use the baseline prediction.
        """
        feature_indices = sorted(chain(*(self.feature_ranges[name] for name in names)))
        y_pred = np.full(len(self.dataset), self._target.baseline)
        splits = self._splits[: fold_count if feature_indices else 0]
        for fold_index, (train_indices, test_indices) in enumerate(splits):
            draw_counts = np.bincount(train_indices, minlength=len(y_pred)).astype(np.uint32)
            bag = Bag(draw_counts, feature_indices, derive_member_seed(0, fold_index))
            tree = self._learner.fit(bag)
            y_pred[test_indices] = tree.predict(self.dataset.feature_values, test_indices)
        return 1 - self._compute_loss(y_pred) / (self._baseline_loss or 1)

    def _compute_loss(self, y_pred: FloatArray | float) -> float:
        """Return the misclassification count or the sum of squared errors of `y_pred`."""
        residuals = self.dataset.targets - y_pred
        return float(np.sum(residuals != 0 if self._target.is_classification else residuals**2))


def _find_leaking_columns(
    scorer: _ColumnScorer, scores: _Scores, indicator_names: Container[str]
) -> list[Finding]:
    """Return a finding for each column that individually causes target leakage."""
    if not (candidates := [name for name, score in scores.items() if score >= CANDIDATE_SCORE]):
        return []
    # All candidates are excluded together, because two leaking columns would mask each other.
    complement_score, findings = scorer.score_complement(candidates), []
    margin = SINGLE_MARGIN if len(candidates) == 1 else JOINT_MARGIN
    for name in candidates:
        template = "whether {} is filled in" if name in indicator_names else "{} alone"
        message = f"{template.format(quote_text(name))} explains {scores[name]:.1%} of the target"
        if scores[name] < LEAK_SCORE:
            has_complement = len(candidates) < len(scorer.feature_ranges)
            if not has_complement or scores[name] - complement_score < margin:
                continue
            message += f", and the weaker columns together {max(complement_score, 0):.0%}"
        findings.append(Finding("leak", name, f"{message}; {REMEDY_FORMAT.format('it is', 'it')}"))
    return findings


def _find_leaking_pair(scorer: _ColumnScorer, scores: _Scores) -> tuple[list[str], str] | None:
    """Return the names of a column pair that causes target leakage and a message, or None.

    Each pair is scored on one fold of a subsample, and only the highest-scoring pair is scored on
    all folds of the full sample.
    """
    column_names = sorted(scores, key=lambda name: -scores[name])
    if len(column_names) > MAX_PAIRED_COLUMNS:
        ranked_names = [name for name in scorer.rank_columns() if name in scores]
        column_names = list(dict.fromkeys(chain(*zip(column_names, ranked_names, strict=True))))
    if not (pairs := list(combinations(column_names[:MAX_PAIRED_COLUMNS], 2))):
        return None
    row_indices = draw_subset(0, len(scorer.dataset), PAIR_SAMPLE_SIZE)
    screener = _ColumnScorer(scorer.dataset.take(row_indices))
    pair_scores = list(map_in_threads(lambda pair: screener.score_columns(pair, 1), pairs))
    score = scorer.score_columns(pair := pairs[int(np.argmax(pair_scores))])
    if score < PAIR_SCORE or score - scorer.score_complement(pair) < PAIR_MARGIN:
        return None
    pair_text = " and ".join(map(quote_text, pair))
    return list(pair), f"{pair_text} together explain {score:.1%} of the target"
