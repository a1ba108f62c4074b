"""Predict each row using only the members whose training sample excludes that row."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.fitting import FittedEnsemble
from bagging_cli.ensemble.voting import Votes
from bagging_cli.ensemble.weights import normalize_weights
from bagging_cli.execution import get_thread_count, map_in_threads

type PredictFunction = Callable[[Votes], FloatArray]

MAJORITY_RULE: PredictFunction = attrgetter("prediction")


@dataclass(frozen=True)
class HeldOutPredictions:
    """Held-out results in arrays of shape (row_count,), with NaN where a value is undefined."""

    y_true: FloatArray
    y_pred: FloatArray
    vote_counts: IndexArray
    squared_losses: FloatArray
    variances: FloatArray  # between the members' votes
    losses: FloatArray  # the target's loss, which can be the squared loss
    loss_variances: FloatArray  # see `Votes.estimate_loss_terms`
    probabilities: FloatArray  # shape (row_count, requested_class_count)
    weights: FloatArray

    @classmethod
    def from_votes(
        cls, votes: Votes, y_true: FloatArray, rule: PredictFunction, class_codes: Sequence[int]
    ) -> HeldOutPredictions:
        """Aggregate `votes` using `rule`, retaining only the probabilities of `class_codes`."""
        probabilities = np.empty((len(y_true), 0))
        if len(class_codes) > 1:
            probabilities = votes.probabilities[:, class_codes]
        elif class_codes:
            probabilities = votes.get_probability(class_codes[0])[:, None]
        squared_terms = votes.compute_squared_loss(y_true), votes.variance
        is_squared = votes.target.loss_name == "squared"
        loss_terms = squared_terms if is_squared else votes.estimate_loss_terms(y_true)
        row_arrays = y_true, rule(votes), votes.vote_counts, *squared_terms, *loss_terms
        return cls(*row_arrays, probabilities, np.ones(len(y_true)))

    @classmethod
    def from_batches(cls, batches: Iterable[HeldOutPredictions]) -> HeldOutPredictions:
        arrays_by_field = list(zip(*(vars(batch).values() for batch in batches), strict=True))
        row_count = sum(map(len, arrays_by_field[0]))
        return cls(*map_columns(np.concatenate, arrays_by_field, row_count))

    def replace_weights(self, weights: FloatArray | None) -> HeldOutPredictions:
        return replace(self, weights=normalize_weights(weights, len(self.y_true)))

    @property
    def scored_mask(self) -> BoolArray:
        """The mask of the rows that have a vote and a positive weight."""
        return (self.vote_counts > 0) & (self.weights > 0)

    def decompose_loss(self) -> tuple[float, float] | None:
        """Return (asymptote, variance), where k members have the loss asymptote + variance / k.

        Only a subset of the members votes on a row, so the observed loss overestimates the loss of
        the full ensemble. The result is None if no row has two votes.
        """
        return self._decompose_losses(self.losses, self.loss_variances)

    def decompose_squared_loss(self) -> tuple[float, float] | None:
        """Return the result of `decompose_loss` for the squared loss, whatever the target's is."""
        return self._decompose_losses(self.squared_losses, self.variances)

    def _decompose_losses(
        self, losses: FloatArray, variances: FloatArray
    ) -> tuple[float, float] | None:
        if not (row_mask := self.scored_mask & (self.vote_counts > 1)).any():
            return None
        losses, variances, vote_counts, weights = _select_rows(
            row_mask, losses, variances, self.vote_counts, self.weights
        )
        average = partial(np.average, weights=weights)
        row_terms = losses - variances / vote_counts, variances
        asymptote, variance = map_columns(average, row_terms, len(weights))
        return max(float(asymptote), 0), max(float(variance), 0)

    def compute_score(self, target: Target) -> dict[str, float | None]:
        """Return the row count, the metrics and the baseline, keyed by their manifest names."""
        row_arrays = self.y_true, self.y_pred, self.weights, self.squared_losses, self.losses
        y_true, y_pred, weights, squared_losses, losses = _select_rows(
            self.scored_mask, *row_arrays
        )
        if not len(y_true):
            return {"rows": 0, **dict.fromkeys([*list_score_metrics(target), "baseline"])}

        def compute_mean(row_terms: AnyArray) -> float:
            return float(np.average(row_terms, weights=weights))

        if target.is_classification:
            accuracy, baseline = map(compute_mean, (y_pred == y_true, y_true == target.baseline))
            return {"rows": len(y_true), "accuracy": accuracy, "baseline": baseline}
        squared_error, unit = compute_mean(squared_losses), target.loss_unit
        deviations = (y_true - compute_mean(y_true)) / unit
        variance = compute_mean(deviations**2) if np.ptp(y_true) else 0
        loss = target.loss
        baseline_loss = compute_mean(loss.compute_row_losses(y_true, target.baseline))
        return {
            "rows": len(y_true),
            loss.metric_name: loss.compute_score(compute_mean(losses)),
            "rmse": unit * squared_error**0.5,
            "r2": 1 - squared_error / variance if variance else None,
            "baseline": loss.compute_score(baseline_loss),
        }

    def find_unscored_classes(self, target: Target) -> list[str]:
        """Return the labels of the classes without a scored row, or [] if no row is scored."""
        if not target.is_classification or not (row_mask := self.scored_mask).any():
            return []
        row_counts = _count_by_class(target, self.y_true, row_mask)
        return [target.classes[code] for code in np.flatnonzero(row_counts == 0)]


def _select_rows(row_mask: BoolArray, *arrays: AnyArray) -> list[AnyArray]:
    """Return the elements of each of `arrays` in `row_mask`, selected in parallel."""
    row_indices = np.flatnonzero(row_mask)
    return map_columns(lambda array: array.take(row_indices), arrays, len(row_indices))


def list_score_metrics(target: Target) -> list[str]:
    """Return the distinct metrics of `HeldOutPredictions.compute_score`, the main metric first."""
    other_names = [] if target.is_classification else ["rmse", "r2"]
    return list(dict.fromkeys([target.main_metric, *other_names]))


def find_underrepresented_classes(
    target: Target, y_true: FloatArray, has_votes: BoolArray
) -> list[str]:
    """Return the labels of the classes with disproportionately few rows in the mask `has_votes`.

    A class is included if its expected row count is at least 2 and its actual count is less than
    25% of that value. Balanced sampling causes this for minority classes.
    """
    if not target.is_classification:
        return []
    expected_counts = _count_by_class(target, y_true, None) * has_votes.mean()
    actual_counts = _count_by_class(target, y_true, has_votes)
    class_mask = (expected_counts >= 2) & (actual_counts < expected_counts / 4)
    return [target.classes[code] for code in np.flatnonzero(class_mask)]


def _count_by_class(target: Target, y_true: FloatArray, row_mask: BoolArray | None) -> AnyArray:
    """Count the rows of each class in `row_mask`, ignoring the negative codes of unseen ones."""
    bin_ids = y_true.astype(np.intp).clip(-1) + 1
    return np.bincount(bin_ids, row_mask, len(target.classes) + 1)[1:]


def predict_held_out(
    fitted_ensemble: FittedEnsemble,
    dataset: Dataset,
    row_indices: IndexArray,
    rule: PredictFunction = MAJORITY_RULE,
    class_codes: Sequence[int] = (),
) -> HeldOutPredictions:
    """Return the held-out predictions for `row_indices`, aggregated using `rule`.

    The result includes the probabilities of `class_codes` only.
    """

    def predict_batch(batch_indices: IndexArray) -> HeldOutPredictions:
        votes = fitted_ensemble.vote_out_of_bag(dataset.feature_values, batch_indices)
        y_true = dataset.targets[batch_indices]
        return HeldOutPredictions.from_votes(votes, y_true, rule, class_codes)

    requires_probabilities = bool(class_codes) or rule is not MAJORITY_RULE
    ensemble = fitted_ensemble.ensemble
    batches = ensemble.split_rows(row_indices, requires_probabilities, get_thread_count())
    predictions = HeldOutPredictions.from_batches(map_in_threads(predict_batch, batches))
    weights = dataset.design.weights
    return predictions if weights is None else predictions.replace_weights(weights[row_indices])
