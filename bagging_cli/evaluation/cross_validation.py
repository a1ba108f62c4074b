"""Cross-validation of the complete fitting procedure."""

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.ensemble.decision import resolve_positive_class
from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.ensemble.weights import normalize_weights
from bagging_cli.evaluation.confidence import assign_resampling_groups
from bagging_cli.evaluation.outcomes import Outcomes, ScoredRows, TestSet
from bagging_cli.execution import map_in_threads
from bagging_cli.options import ScoringOptions
from bagging_cli.sampling import draw_subset
from bagging_cli.training.fit import ScoreRequest, fit_model
from bagging_cli.validation.splitters import select_splitter
from bagging_cli.validation.text_selection import select_fold_text


def cross_validate(
    trainer: Trainer, lines: IndexArray, fold_count: int, scoring: ScoringOptions, sample_size: int
) -> ScoredRows:
    """Fit and score a model on each of `fold_count` cross-validation folds.

    `lines` has the line of each row of the dataset. Up to `sample_size` test rows per fold are
    retained for permutation importance.
    """
    dataset, target, seed = trainer.dataset, trainer.dataset.schema.target, trainer.sampling.seed
    positive_code = resolve_positive_class(scoring, target)
    request = None if scoring.interval is None else ScoreRequest()  # Intervals need residuals.
    weights = normalize_weights(dataset.design.weights, len(dataset))
    outcomes, test_samples, fold_indices = list[Outcomes](), [], []
    for train_indices, test_indices in select_splitter(dataset, fold_count, seed).split(dataset):
        fold_trainer = select_fold_text(trainer, train_indices)
        fit_result = fit_model(fold_trainer, trainer.select_rows(train_indices), scoring, request)
        ensemble, decision = fit_result.fitted_ensemble.ensemble, fit_result.decision
        feature_values = fold_trainer.dataset.feature_values
        test_set = TestSet(ensemble, decision, feature_values, dataset.targets, None, weights)
        outcomes += map_in_threads(test_set.compute_outcomes, ensemble.split_rows(test_indices))
        fold_indices.append(test_indices)
        if sample_size:
            sample_indices = test_indices[draw_subset(seed, len(test_indices), sample_size)]
            test_samples.append(test_set.take(sample_indices))
    design = dataset.design[row_indices := np.concatenate(fold_indices)]
    group_ids = assign_resampling_groups(design.split_group_ids, design.timestamps)
    return ScoredRows(
        target,
        positive_code,
        np.concatenate(outcomes),
        lines[row_indices],
        "cv",
        test_samples,
        group_ids,
        fold_count=len(fold_indices),
        threshold=scoring.threshold if scoring.has_threshold_goal else scoring.fixed_threshold,
        timestamps=design.timestamps,
    )
