"""The .632+ bootstrap estimate of error (Efron and Tibshirani, 1997), for small tables."""

from typing import Any

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.losses import LOSSES, Loss
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.decision import DecisionRule
from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.ensemble.weights import count_effective_rows, normalize_weights
from bagging_cli.errors import BaggingError
from bagging_cli.evaluation.confidence import Blocks, Estimate, Sums
from bagging_cli.evaluation.metrics import METRICS, Totals, center_values
from bagging_cli.evaluation.outcomes import Outcomes, TestSet, compute_losses
from bagging_cli.evaluation.report import Evaluation
from bagging_cli.options import ScoringOptions
from bagging_cli.progress import track_progress
from bagging_cli.training.fit import fit_model
from bagging_cli.validation.splitters import BootstrapSplitter
from bagging_cli.validation.text_selection import select_fold_text

BOOTSTRAP_METRICS = ("accuracy", *dict.fromkeys(loss.metric_name for loss in LOSSES.values()), "r2")
QUANTILE_COUNT = 200  # The predictions that represent all predictions in the no-information loss.
IN_BAG_FRACTION, OUT_OF_BAG_FRACTION = 0.632, 0.368  # 1 - 1/e and 1/e, rounded as in the paper


def list_bootstrap_metrics(target: Target) -> list[str]:
    """Return the names of the metrics that `estimate_632_plus` reports for `target`."""
    return [target.main_metric, "r2"] if target.main_metric == "rmse" else [target.main_metric]


def estimate_632_plus(trainer: Trainer, resample_count: int, scoring: ScoringOptions) -> Evaluation:
    """Return the .632+ estimate from `resample_count` bootstrap resamples.

    The estimate is a weighted mean of the apparent (resubstitution) loss and the out-of-sample
    loss.
    """
    dataset, target, seed = trainer.dataset, trainer.dataset.schema.target, trainer.sampling.seed
    decision = DecisionRule.from_options(scoring, target, None)
    y_true, all_indices = dataset.targets, np.arange(len(dataset))
    weights, unit = normalize_weights(dataset.design.weights, len(dataset)), target.loss_unit

    def score_split(train_indices: IndexArray, test_indices: IndexArray) -> Outcomes:
        fold_trainer = select_fold_text(trainer, train_indices)
        fit_result = fit_model(fold_trainer, trainer.select_rows(train_indices), scoring, None)
        ensemble = fit_result.fitted_ensemble.ensemble
        test_set = TestSet(ensemble, decision, fold_trainer.dataset.feature_values, y_true)
        return test_set.compute_outcomes(test_indices)

    apparent_outcomes = score_split(all_indices, all_indices)
    loss_sums, test_counts = np.zeros((2, len(dataset)))
    splits = BootstrapSplitter(resample_count, seed).split(dataset)
    for split in track_progress(splits, "Resampling", resample_count):
        loss_sums[split.test_indices] += compute_losses(score_split(*split), target)
        test_counts[split.test_indices] += 1
    if not (row_count := int((is_tested := test_counts * weights > 0).sum())):
        message = f"no resample left a row out with `bootstrap={resample_count}`. Raise it."
        raise BaggingError(message)

    y_pred = apparent_outcomes["prediction"]
    if target.is_classification:
        predicted_fractions = np.bincount(y_pred, weights, len(target.classes)) / len(dataset)
        no_information_losses = 1 - predicted_fractions[y_true.astype(int)]
        baseline_losses = (y_true != target.baseline) * 1.0
    else:
        no_information_losses = _compute_permuted_losses(target.loss, y_true, y_pred, weights)
        baseline_losses = target.loss.compute_row_losses(y_true, target.baseline)
    row_terms = {
        "apparent": compute_losses(apparent_outcomes, target),
        "out_of_sample": loss_sums / test_counts.clip(1),
        "no_information": no_information_losses,  # the loss of randomly permuted predictions
        "baseline": baseline_losses,
        "target": center_values(y_true) / unit,
        "target_squared": (center_values(y_true) / unit) ** 2,
        "rows": np.ones(len(dataset)),
    }
    blocks = Blocks(row_count, dataset.design[is_tested].split_group_ids)
    block_sums = {
        name: blocks.sum_rows((weights * terms)[is_tested]) for name, terms in row_terms.items()
    }
    effective_count = count_effective_rows(weights[is_tested])

    total_sums, resampled_sums = blocks.sum_blocks(block_sums), blocks.resample_sums(block_sums)
    # The sums and the total loss of the sample, of its resamples, and of the baseline.
    loss_pairs = [(sums, _combine_losses(sums)) for sums in (total_sums, resampled_sums)]
    loss_pairs.append((total_sums, total_sums["baseline"]))
    if target.is_classification:
        accuracy, replicates, baseline = (1 - loss / sums["rows"] for sums, loss in loss_pairs)
        metrics = {
            "accuracy": Estimate.from_bootstrap(accuracy, replicates, baseline, effective_count)
        }
    elif target.loss_name != "squared":
        value, replicates, baseline = (
            target.loss.compute_score(loss / sums["rows"]) for sums, loss in loss_pairs
        )
        metrics = {target.main_metric: Estimate.from_bootstrap(value, replicates, baseline, None)}
    else:
        totals = [Totals(sums | {"squared": loss}, loss_unit=unit) for sums, loss in loss_pairs]
        metric_names = list_bootstrap_metrics(target)
        metrics = {name: METRICS[name].compute_estimate(*totals) for name in metric_names}
    return Evaluation(
        task=target.task,
        target=target.name,
        loss=target.loss_name,
        method="632+",
        resamples=resample_count,
        rows=row_count,
        weight=trainer.sampling.weight,
        effective_rows=None if trainer.sampling.weight is None else round(effective_count),
        metrics=metrics,
    )


def _compute_permuted_losses(
    loss: Loss, y_true: FloatArray, y_pred: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return each row's expected loss if its prediction is drawn from `y_pred` by `weights`."""
    if loss.name == "squared":
        mean_prediction = np.average(y_pred, weights=weights)
        variance = np.average(loss.compute_row_losses(y_pred, mean_prediction), weights=weights)
        return loss.compute_row_losses(y_true, mean_prediction) + variance
    levels = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
    quantiles = np.quantile(y_pred, levels, method="inverted_cdf", weights=weights)
    row_losses = (loss.compute_row_losses(y_true, quantile) for quantile in quantiles)
    return sum(row_losses, np.zeros(len(y_true))) / QUANTILE_COUNT


def _combine_losses(loss_sums: Sums) -> Any:
    """Weight the apparent and the out-of-sample loss by the relative overfitting rate."""
    apparent_loss, max_loss = loss_sums["apparent"], loss_sums["no_information"]
    test_loss = np.minimum(loss_sums["out_of_sample"], max_loss)
    loss_range = np.where(max_loss > apparent_loss, max_loss - apparent_loss, np.inf)
    overfitting_rate = np.clip((test_loss - apparent_loss) / loss_range, 0, 1)
    test_weight = IN_BAG_FRACTION / (1 - OUT_OF_BAG_FRACTION * overfitting_rate)
    return (1 - test_weight) * apparent_loss + test_weight * test_loss
