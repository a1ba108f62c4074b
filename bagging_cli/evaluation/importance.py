"""Permutation importance, and error as a function of ensemble size, on a sample of the rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Annotated, Any

import numpy as np

from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.evaluation.outcomes import ScoredRows, TestSet, compute_scoring_losses
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.progress import track_progress
from bagging_cli.records import Key
from bagging_cli.sampling import Stream, draw_permutation, make_rng

IMPORTANCE_ROW_COUNT = 10_000  # Bounds the rows that are predicted again for each column.
MAX_REPEAT_COUNT = 20  # Bounds the repeated permutations that reduce a small sample's variance.
MAX_CURVE_POINT_COUNT = 14  # Bounds the ensemble sizes to score; each costs one prediction pass.


@dataclass(frozen=True)
class Importance:
    """The increase in the Brier score or in the loss's metric when `column` is permuted."""

    column: Annotated[str, Key("column")]
    value: Annotated[float, Key("value")]


def compute_importances(scored_rows: ScoredRows, schema: Schema) -> list[Importance]:
    """Return the permutation importance of each input column of `schema`, in descending order."""
    test_sets = scored_rows.test_sets
    row_count = sum(len(test_set.targets) for test_set in test_sets)
    repeat_count = min(max(IMPORTANCE_ROW_COUNT // row_count, 1), MAX_REPEAT_COUNT)
    columns, feature_slices = zip(*schema.iter_feature_slices(), strict=True)
    base_loss, total_weight = np.sum([_sum_losses(test_set) for test_set in test_sets], axis=0)
    loss_increases = np.zeros(len(columns))
    for test_set in track_progress(test_sets, "Shuffling", len(test_sets)):
        is_used = np.zeros(len(test_set.feature_values), bool)
        for member in test_set.ensemble.members:
            is_used[member.feature_indices] = True
        column_indices = np.flatnonzero([is_used[slice_].any() for slice_ in feature_slices])
        chunks = np.array_split(column_indices, get_thread_count())
        tasks = ([feature_slices[i] for i in chunk] for chunk in chunks if len(chunk))
        chunk_increases = map_in_threads(partial(_permute_columns, test_set, repeat_count), tasks)
        loss_increases[column_indices] += list(chain.from_iterable(chunk_increases))

    mean_losses = np.append(base_loss + loss_increases, base_loss).clip(0) / (total_weight or 1)
    errors = _to_error(mean_losses, scored_rows.target)
    error_increases = (errors[:-1] - errors[-1]).tolist()
    importances = map(Importance, [column.name for column in columns], error_increases)
    return sorted(importances, key=lambda importance: -importance.value)


def _permute_columns(test_set: TestSet, repeat_count: int, slices: list[slice]) -> list[float]:
    """Return the increase in total loss from permuting each feature slice in `slices`.

    Each increase is the mean over `repeat_count` permutations. One copy of the feature values is
    reused for all slices.
    """
    base_loss, scratch_values = _sum_losses(test_set)[0], test_set.feature_values.copy()
    rngs = (make_rng(0, Stream.SHUFFLE, i) for i in range(repeat_count))
    permutations = [draw_permutation(rng, len(test_set.targets)) for rng in rngs]
    permuted_set, loss_increases = replace(test_set, feature_values=scratch_values), []
    for feature_slice in slices:
        column_values, repeat_increases = test_set.feature_values[feature_slice], []
        for permutation in permutations:
            scratch_values[feature_slice] = column_values[:, permutation]
            repeat_increases.append(_sum_losses(permuted_set)[0] - base_loss)
        scratch_values[feature_slice] = column_values
        loss_increases.append(sum(repeat_increases) / repeat_count)
    return loss_increases


def compute_error_by_member_count(scored_rows: ScoredRows) -> dict[int, float]:
    """Return the Brier score or loss metric of the first k members, for geometrically spaced k."""
    test_sets = scored_rows.test_sets
    max_size = min(len(test_set.ensemble.members) for test_set in test_sets)
    errors = {}
    for member_count in sorted(set(map(round, np.geomspace(1, max_size, MAX_CURVE_POINT_COUNT)))):
        losses = [_sum_losses(_truncate_ensemble(test_set, member_count)) for test_set in test_sets]
        loss, total_weight = np.sum(losses, axis=0)
        errors[member_count] = float(_to_error(loss / (total_weight or 1), scored_rows.target))
    return errors


def _truncate_ensemble(test_set: TestSet, member_count: int) -> TestSet:
    """Return `test_set` with only the first `member_count` members of its ensemble."""
    ensemble = replace(test_set.ensemble, members=test_set.ensemble.members[:member_count])
    vote_mask = None if test_set.vote_mask is None else test_set.vote_mask[:member_count]
    return replace(test_set, ensemble=ensemble, vote_mask=vote_mask)


def _sum_losses(test_set: TestSet) -> tuple[float, float]:
    """Return the weighted loss and the weight of the rows of `test_set` with a vote."""
    outcomes = test_set.compute_outcomes()
    outcomes = outcomes[outcomes["vote_count"] > 0]
    losses, weights = compute_scoring_losses(outcomes, test_set.ensemble.target), outcomes["weight"]
    return float((weights * losses).sum()), float(weights.sum())


def _to_error(mean_loss: Any, target: Target) -> Any:
    """Convert `mean_loss` to the Brier score or to the metric of the regression loss."""
    return mean_loss if target.is_classification else target.loss.compute_score(mean_loss)
