"""Exclude inferred text columns that do not reduce the held-out loss, such as identifiers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.columns.encoder import IgnoreReason
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.training import TrainingTable
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import HeldOutPredictions, predict_held_out
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.sampling import Stream, draw_permutation, draw_subset, make_rng
from bagging_cli.significance import Z_STRICT, compute_z_score

# These bound the cost of the test: its rows, and the draws and the members of one trial ensemble.
MAX_ROW_COUNT, TRIAL_DRAW_COUNT = 10_000, 60_000
MIN_MEMBER_COUNT, MAX_MEMBER_COUNT = 10, 40
# The test stops for futility at one of these member counts, if its z-score is below the value. A
# heuristic: in simulations, the columns that passed with 40 members exceeded both values.
FUTILITY_BOUNDS = frozendict({10: 0, 20: 1})
MAX_GROUP_SIZE = 20  # a heuristic: text may identify candidate groups of up to this mean size


def drop_uninformative_text(table: TrainingTable, seed: int) -> TrainingTable:
    """Exclude the identifier-like text columns of `table` that fail a permutation test."""
    column_names = _find_uninformative_text(table, np.arange(len(table)), seed)
    return table.ignore_columns(column_names, IgnoreReason.UNINFORMATIVE_TEXT)


def select_fold_text(trainer: Trainer, train_indices: IndexArray) -> Trainer:
    """Return a trainer in whose dataset the text that fails the test on `train_indices` is blank.

    Blank columns keep their feature indices, so all folds have the same schema.
    """
    table, seed = trainer.dataset, trainer.sampling.seed
    assert isinstance(table, TrainingTable)
    if not (column_names := _find_uninformative_text(table, train_indices, seed)):
        return trainer
    is_blank = np.array([spec.column.name in column_names for spec in table.schema.feature_specs])
    feature_values = np.where(is_blank[:, None], 0, table.feature_values)
    return trainer.replace_dataset(replace(table, feature_values=feature_values))


def _find_uninformative_text(table: TrainingTable, row_indices: IndexArray, seed: int) -> set[str]:
    """Return the identifier-like text columns that fail a permutation test on `row_indices`.

    At least one input column is retained.
    """
    text_names, input_names = table.id_like_names, table.schema.input_names
    if not text_names or len(input_names) == 1:
        return set()
    group_ids = table.design.group_ids
    for groups in table.candidates.groups:
        if group_ids is None and groups.sizes.mean() <= MAX_GROUP_SIZE:
            group_ids = groups.codes
    row_indices = np.flatnonzero(np.bincount(row_indices))
    row_indices = row_indices[draw_subset(seed, len(row_indices), MAX_ROW_COUNT)]
    dataset = replace(table, design=Design(group_ids=group_ids)).take(row_indices)
    has_other_inputs = len(text_names) < len(input_names)

    @cache
    def estimate_baseline_loss() -> float:
        trainer = _build_trainer(dataset.ignore_columns(text_names, ""), seed)
        ensemble = next(_grow_ensemble(trainer, []))
        return _estimate_loss(predict_held_out(ensemble, trainer.dataset, np.arange(len(dataset))))

    z_scores = {}
    for name in text_names:
        trainer = _build_trainer(dataset.ignore_columns(set(text_names) - {name}, ""), seed)
        z_score, loss = _test_column(trainer, name, can_stop=has_other_inputs)
        is_worse = has_other_inputs and z_score >= Z_STRICT and loss >= estimate_baseline_loss()
        z_scores[name] = 0 if is_worse else z_score
    dropped_names = {name for name in text_names if z_scores[name] < Z_STRICT}
    if len(dropped_names) == len(input_names):
        dropped_names.remove(max(text_names, key=z_scores.__getitem__))
    return dropped_names


def _build_trainer(dataset: Dataset, seed: int) -> Trainer:
    return Trainer(dataset, SamplingOptions(seed=seed), LearnerOptions())


def _grow_ensemble(trainer: Trainer, interim_counts: list[int]) -> Iterator[FittedEnsemble]:
    """Yield the trial ensemble at each of the smaller `interim_counts`, and at its full size."""
    member_count = TRIAL_DRAW_COUNT // len(trainer.dataset)
    member_count = min(max(member_count, MIN_MEMBER_COUNT), MAX_MEMBER_COUNT)
    counts = [0, *(count for count in interim_counts if count < member_count), member_count]
    row_sources = [trainer.select_rows()]
    stages = (
        trainer.fit(row_sources, range(*pair), activity="Testing text") for pair in pairwise(counts)
    )
    return accumulate(stages, FittedEnsemble.append_members)


def _estimate_loss(predictions: HeldOutPredictions) -> float:
    asymptotic_loss, variance = predictions.decompose_loss() or (0, 0)
    return asymptotic_loss + variance / MIN_MEMBER_COUNT


def _test_column(trainer: Trainer, column_name: str, can_stop: bool) -> tuple[float, float]:
    """Return the z-score of the loss increase from permuting `column_name`, and the loss.

    If `can_stop`, the result can be that of an interim ensemble; see FUTILITY_BOUNDS.
    """
    dataset, row_indices = trainer.dataset, np.arange(len(trainer.dataset))
    feature_slice, values = dataset.schema.get_feature_slice(column_name), dataset.feature_values
    permutation = draw_permutation(make_rng(trainer.sampling.seed, Stream.SHUFFLE), len(dataset))
    permuted_dataset = replace(dataset, feature_values=values.copy())
    permuted_dataset.feature_values[feature_slice] = values[feature_slice][:, permutation]
    for ensemble in _grow_ensemble(trainer, list(FUTILITY_BOUNDS) if can_stop else []):
        predictions = predict_held_out(ensemble, dataset, row_indices)
        permuted_losses = predict_held_out(ensemble, permuted_dataset, row_indices).squared_losses
        loss_increases = permuted_losses - predictions.squared_losses
        z_score = compute_z_score(loss_increases[predictions.vote_counts > 0])
        if z_score < FUTILITY_BOUNDS.get(len(ensemble), -np.inf):
            break
    return z_score, _estimate_loss(predictions)
