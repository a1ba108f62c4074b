"""Score a saved model on a table that may include some of its training rows."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.bundle.model import Model
from bagging_cli.bundle.row_hashes import EXACT_MATCH, GROUP_MATCH, RowMatcher
from bagging_cli.dataset.structure.groups import compute_group_keys
from bagging_cli.dataset.target import FOOTER_ROW_COUNT, MAX_TARGET_MAGNITUDE, reject_total_row
from bagging_cli.dataset.transform import EncodedRows, Transformer
from bagging_cli.dataset.unlabeled import make_no_labels_error
from bagging_cli.ensemble.decision import DecisionRule
from bagging_cli.ensemble.row_sources import get_out_of_bag_mask
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.errors import BaggingError, quote_text
from bagging_cli.evaluation.confidence import assign_resampling_groups
from bagging_cli.evaluation.outcomes import Method, Outcomes, ScoredRows, TestSet
from bagging_cli.evaluation.row_weights import read_row_weights
from bagging_cli.io.table import Batch, Table
from bagging_cli.options import ScoringOptions
from bagging_cli.sampling import Stream, make_rng
from bagging_cli.training.target_summary import validate_target_sign

log = logging.getLogger(__name__)

# A heuristic: if at most this fraction of the rows repeat a group key or a row hash, the repeats
# have a negligible effect on a confidence interval, and rows are resampled independently.
MAX_IGNORED_REPEAT_FRACTION = 0.01
# A heuristic: a smaller fraction of unidentified training rows has a negligible effect on a score.
MIN_TRAINING_FRACTION = 0.02


class Reservoir:
    """A seeded reservoir sample: the `capacity` rows of a stream with the lowest random keys."""

    def __init__(self, capacity: int, feature_count: int) -> None:
        self._capacity, self._rng, self._row_count = capacity, make_rng(0, Stream.SUBSET), 0
        self.feature_values, self.targets = np.empty((feature_count, 0)), np.empty(0)
        self._keys, self.stream_indices = np.empty(0, np.uint64), np.empty(0, np.int64)

    def add_rows(self, encoded_rows: EncodedRows, row_indices: IndexArray) -> None:
        """Update the sample with the rows of `encoded_rows` at `row_indices`."""
        if not self._capacity:
            return
        keys = self._rng.random_raw(len(row_indices))
        new_indices = self._row_count + np.arange(len(keys))
        self._row_count += len(keys)
        key_filter = keys < self._keys[-1] if len(self._keys) == self._capacity else slice(None)
        keys, row_indices = np.append(self._keys, keys[key_filter]), row_indices[key_filter]
        top_indices = np.argsort(keys, kind="stable")[: self._capacity]
        new_values = encoded_rows.feature_values[:, row_indices]
        self._keys, feature_values = keys[top_indices], np.hstack([self.feature_values, new_values])
        self.feature_values = feature_values.take(top_indices, axis=1)
        self.targets = np.append(self.targets, encoded_rows.targets[row_indices])[top_indices]
        self.stream_indices = np.append(self.stream_indices, new_indices[key_filter])[top_indices]


@dataclass(frozen=True)
class _MatchedOutcomes:
    """The outcomes of the labeled rows, and the training row that matches each labeled row."""

    ensemble_outcomes: Outcomes  # Of every row, from all members.
    oob_outcomes: Outcomes  # Of the matched rows, from the members not trained on them.
    match_indices: IndexArray  # The stored training row that each row matches, or -1.
    match_types: NDArray[np.int8]
    resampling_keys: FloatArray  # Each row's timestamp, group key or row hash.
    lines: IndexArray


def score_table(
    table: Table, model: Model, options: ScoringOptions, sample_size: int, weight: str | None = None
) -> ScoredRows:
    """Score `model` on the labeled rows of `table`, using out-of-bag predictions for training rows.

    Up to `sample_size` rows are retained for permutation importance and partial dependence.
    `weight` names a column of row weights, and requires a `table` that can be read twice.
    """
    target, decision = model.schema.target, model.manifest.resolve_decision(options)
    matcher = RowMatcher(model.row_hashes, has_groups=model.manifest.split.by == "group")
    reservoir = Reservoir(sample_size, len(model.schema.level_counts))
    scored_rows, unseen_classes = _score_rows(table, model, decision, matcher, reservoir)

    outcomes, has_match = scored_rows.ensemble_outcomes, scored_rows.match_indices >= 0
    oob_mask = matcher.flag_training_rows(scored_rows.match_types)
    if duplicate_count := np.count_nonzero(scored_rows.match_types[~oob_mask] == EXACT_MATCH):
        log.info(
            f"{duplicate_count:,} of the rows match a training row. The training data had "
            "duplicates at a similar rate, so they count as new."
        )
    is_group_match = scored_rows.match_types == GROUP_MATCH
    is_group_match &= model.manifest.alternative_score is not None
    group_outcomes = outcomes[is_group_match]
    outcomes[oob_mask] = scored_rows.oob_outcomes[oob_mask[has_match]]
    outcomes["is_training_row"] = oob_mask
    holdout_mask = ~oob_mask
    if _has_unidentified_rows(oob_mask, scored_rows.match_types, model):
        outcomes["vote_count"][holdout_mask], holdout_mask = 0, np.zeros_like(oob_mask)
        log.warning(
            f"{table.name} has training rows, and the model can identify only a sample of them. "
            f"The score is that of the {np.count_nonzero(oob_mask):,} identified rows."
        )
    if weight is not None:
        outcomes["weight"] = read_row_weights(table, weight, scored_rows.lines)
    if not outcomes["vote_count"].any():
        raise BaggingError(
            f"every member was trained on every row of {table.name}, so any score would be "
            "optimistically biased. Evaluate on other rows."
        )

    def build_test_set(ensemble: Ensemble, row_mask: BoolArray) -> TestSet:
        row_indices = reservoir.stream_indices[row_mask]
        in_bag_bits, vote_mask = model.row_hashes.in_bag_bits, None
        if oob_mask[row_indices].any():
            vote_mask = get_out_of_bag_mask(in_bag_bits, scored_rows.match_indices[row_indices])
        feature_values = reservoir.feature_values.compress(row_mask, axis=1)
        targets, weights = reservoir.targets[row_mask], outcomes["weight"][row_indices]
        return TestSet(ensemble, decision, feature_values, targets, vote_mask, weights)

    is_holdout, is_oob = (mask[reservoir.stream_indices] for mask in (holdout_mask, oob_mask))
    subsets = (model.ensemble, is_holdout), (model.validation_ensemble, is_oob)
    test_sets = [build_test_set(ensemble, mask) for ensemble, mask in subsets if mask.any()]
    method: Method = "oob" if not holdout_mask.any() else "mixed" if oob_mask.any() else "holdout"
    group_ids = _assign_group_ids(model, scored_rows.resampling_keys, matcher)
    labels = _recode_unseen_classes(outcomes, unseen_classes, len(target.classes))
    alternative_outcomes = None
    if len(group_outcomes):  # the groups may be a category, whose new rows all members can score
        alternative_outcomes = outcomes.copy()
        alternative_outcomes[is_group_match] = group_outcomes
        for field_name in ("target", "weight"):
            alternative_outcomes[field_name] = outcomes[field_name]
    positive_code, threshold = decision.positive_code, decision.threshold
    return ScoredRows(
        target,
        positive_code,
        outcomes,
        scored_rows.lines,
        method,
        test_sets,
        group_ids,
        labels,
        threshold=threshold,
        alternative_outcomes=alternative_outcomes,
        timestamps=None if _find_time_feature(model) is None else scored_rows.resampling_keys,
    )


def _has_unidentified_rows(
    oob_mask: BoolArray, match_types: NDArray[np.int8], model: Model
) -> bool:
    """Return whether rows outside `oob_mask` are likely to be training rows as well.

    That happens if `model` has the hashes of only a sample of its training rows, and they match.
    """
    hashed_fraction = model.manifest.hashed_row_count / model.manifest.row_count
    match_count = np.count_nonzero(oob_mask & (match_types != GROUP_MATCH))
    return bool(0 < MIN_TRAINING_FRACTION * hashed_fraction * len(oob_mask) < match_count)


def _score_rows(
    table: Table, model: Model, decision: DecisionRule, matcher: RowMatcher, reservoir: Reservoir
) -> tuple[_MatchedOutcomes, list[str]]:
    """Compute full-ensemble outcomes for labeled rows and out-of-bag outcomes for matched rows.

    Both are required because `matcher` can distinguish training rows from coincidental duplicates
    only after all rows have been read. The labeled rows are also added to `reservoir`. The second
    return value lists the class labels that are absent from the training data.
    """
    transformer = Transformer(
        table, model.schema, with_target=True, monitor=model.manifest.build_monitor()
    )
    manifest, target, row_hashes = model.manifest, model.schema.target, model.row_hashes
    group_index = _find_group_column(table, manifest.group_column)
    time_index, rounded_bit_count = _find_time_feature(model), manifest.rounded_bit_count
    oob_decision = decision
    if calibration := decision.calibration:  # the fold members forecast even the training rows
        oob_decision = replace(decision, calibration=replace(calibration, training_periods=None))

    def score_batch(batch: Batch, encoded_rows: EncodedRows) -> tuple[Any, ...]:
        feature_values, targets = encoded_rows.feature_values, encoded_rows.targets
        row_indices, keys = np.flatnonzero(~np.isnan(targets)), None
        if (np.abs(targets) > MAX_TARGET_MAGNITUDE * target.loss_unit).any():
            raise BaggingError(
                f"the values of {quote_text(target.name)} in {table.name} are over "
                f"{MAX_TARGET_MAGNITUDE:g} times as large as in training, and cannot be scored."
            )
        validate_target_sign(target, targets, table.get_origin(batch.lines))
        if group_index is not None:
            keys = compute_group_keys(transformer.read_text_column(batch, group_index))
        columns = [*feature_values, targets]
        hash_values = row_hashes.compute_hashes(model.schema, columns, keys, rounded_bit_count)
        keys = hash_values[EXACT_MATCH] if keys is None else keys
        keys = (keys if time_index is None else feature_values[time_index])[row_indices]
        test_set = TestSet(model.ensemble, decision, feature_values, targets)
        outcomes = test_set.compute_outcomes(row_indices)
        return encoded_rows, row_indices, batch.lines, hash_values[:, row_indices], keys, outcomes

    batch_results, last_lines, unseen_codes = [], np.empty(0, np.int64), dict[str, int]()
    scored_batches = transformer.map_validated_batches(score_batch)
    for encoded_rows, row_indices, line_numbers, hash_values, keys, outcomes in scored_batches:
        if labels := encoded_rows.unseen_classes:  # each worker numbers them in its own order
            codes = [unseen_codes.setdefault(label, -1 - len(unseen_codes)) for label in labels]
            is_unseen = encoded_rows.targets < 0
            encoded_rows.targets[is_unseen] = np.take(
                codes, -1 - encoded_rows.targets[is_unseen].astype(int)
            )
            outcomes["target"] = encoded_rows.targets[row_indices]
        match_indices, match_types = matcher.match_rows(hash_values)
        vote_mask = get_out_of_bag_mask(row_hashes.in_bag_bits, match_indices[match_indices >= 0])
        feature_values, targets = encoded_rows.feature_values, encoded_rows.targets
        oob_set = TestSet(
            model.validation_ensemble, oob_decision, feature_values, targets, vote_mask
        )
        oob_outcomes = oob_set.compute_outcomes(row_indices[match_indices >= 0])
        lines = line_numbers[row_indices]
        batch_results.append((outcomes, oob_outcomes, match_indices, match_types, keys, lines))
        reservoir.add_rows(encoded_rows, row_indices)
        last_lines = np.append(last_lines, lines)[-FOOTER_ROW_COUNT:]
    if not len(last_lines):
        raise make_no_labels_error(table.name, target.name)
    matched_outcomes = _MatchedOutcomes(*map(np.concatenate, zip(*batch_results, strict=True)))
    if not target.is_classification:
        y_true = matched_outcomes.ensemble_outcomes["target"]
        reject_total_row(target.name, y_true, table.get_origin(last_lines))
    return matched_outcomes, list(unseen_codes)


def _find_group_column(table: Table, column_name: str | None) -> int | None:
    """Return the index of `column_name` in `table`. Warn and return None if it is absent."""
    column_index = None if column_name is None else table.header.find_column(column_name)
    if column_name is not None and column_index is None:
        log.warning(
            f"{table.name} has no group column {quote_text(column_name)}, so new rows of a "
            "training group cannot be recognized, and their score would be optimistically biased."
        )
    return column_index


def _find_time_feature(model: Model) -> int | None:
    """Return the index of the time feature of `model`, or None if it has no time-based split."""
    split = model.manifest.split
    feature_slice = model.schema.get_feature_slice(split.column) if split.by == "time" else None
    return feature_slice.start if feature_slice else None


def _assign_group_ids(model: Model, keys: FloatArray, matcher: RowMatcher) -> IndexArray | None:
    """Return each row's resampling group: a time period, a group, or a set of duplicates.

    `keys` contains a timestamp, group key or hash for each row. Return None if the rows can be
    resampled independently.
    """
    if _find_time_feature(model) is not None:
        return assign_resampling_groups(None, keys)
    if model.manifest.group_column is None and matcher.has_chance_repeats:
        return None
    sorted_keys = np.sort(keys)
    if (sorted_keys[1:] == sorted_keys[:-1]).sum() <= MAX_IGNORED_REPEAT_FRACTION * len(keys):
        return None
    return np.unique(keys, return_inverse=True, equal_nan=False)[1]


def _recode_unseen_classes(outcomes: Outcomes, labels: list[str], class_count: int) -> list[str]:
    """Replace the negative class codes in `outcomes` in place, and return `labels` sorted.

    The order of `labels` depends on thread scheduling, so the new codes are assigned in sorted
    label order, starting at `class_count`.
    """
    if labels:
        codes_by_label = {label: class_count + rank for rank, label in enumerate(sorted(labels))}
        codes, y_true = np.array([codes_by_label[label] for label in labels]), outcomes["target"]
        y_true[y_true < 0] = codes[-1 - y_true[y_true < 0]]
    return sorted(labels)
