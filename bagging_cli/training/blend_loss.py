"""The held-out loss of a weighted blend of candidates, and the weights that minimize it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.ensemble.simplex import minimize_convex_function, minimize_quadratic_form
from bagging_cli.ensemble.weights import normalize_weights
from bagging_cli.execution import map_in_threads
from bagging_cli.learners.base import Member

MIN_RELATIVE_LOSS = 1e-9  # keeps the logarithm of a perfect blend's loss finite


class BlendLoss(ABC):
    """Accumulates the held-out errors of `candidate_count` candidates on rows of `dataset`."""

    def __init__(self, dataset: Dataset, candidate_count: int) -> None:
        self._dataset, self._loss = dataset, dataset.schema.target.loss
        self._row_weights = normalize_weights(dataset.design.weights, len(dataset))

    @abstractmethod
    def add_rows(self, models: Sequence[Member], row_indices: IndexArray) -> None:
        """Record the errors of `models`, one for each candidate, on the rows at `row_indices`."""

    @abstractmethod
    def keep_candidates(self, indices: Sequence[int]) -> None:
        """Discard all candidates except those at `indices`."""

    @abstractmethod
    def optimize_weights(self, indices: Sequence[int], ridge: float) -> tuple[FloatArray, float]:
        """Return the blend weights of the candidates at `indices`, and their objective.

        The objective is the blend's loss divided by the lowest loss of any single candidate, plus
        `ridge` times the weights' sum of squares.
        """


class QuadraticBlendLoss(BlendLoss):
    """The Brier score or a squared error, which the Gram matrix of the errors determines."""

    def __init__(self, dataset: Dataset, candidate_count: int) -> None:
        super().__init__(dataset, candidate_count)
        self._error_products = np.zeros((candidate_count, candidate_count))

    def add_rows(self, models: Sequence[Member], row_indices: IndexArray) -> None:
        dataset, scales = self._dataset, np.sqrt(self._row_weights[row_indices])
        y_true, class_count = dataset.targets[row_indices], len(dataset.schema.target.classes)

        def compute_residuals(model: Member) -> FloatArray:
            arguments = dataset.feature_values, row_indices
            if not class_count:
                return scales * (model.predict(*arguments) - self._loss.encode_targets(y_true))
            _, probabilities = model.predict_with_probabilities(*arguments, class_count)
            residuals = probabilities - (y_true[:, None] == np.arange(class_count))
            return (scales[:, None] * residuals).ravel()

        errors = np.array(list(map_in_threads(compute_residuals, models)))
        self._error_products += np.einsum("in,jn->ij", errors, errors)

    def keep_candidates(self, indices: Sequence[int]) -> None:
        self._error_products = self._error_products[np.ix_(indices, indices)]

    def optimize_weights(self, indices: Sequence[int], ridge: float) -> tuple[FloatArray, float]:
        best_loss = _select_reference_loss(self._error_products.diagonal())
        gram_matrix = self._error_products[np.ix_(indices, indices)] / best_loss
        gram_matrix += ridge * np.eye(len(indices))
        weights = minimize_quadratic_form(gram_matrix)
        loss = float(np.einsum("i,ij,j", weights, gram_matrix, weights))
        return weights, loss + MIN_RELATIVE_LOSS


class ConvexBlendLoss(BlendLoss):
    """Any other regression loss, which is evaluated on the stored outputs of the candidates."""

    def __init__(self, dataset: Dataset, candidate_count: int) -> None:
        super().__init__(dataset, candidate_count)
        self._outputs = np.empty((candidate_count, 0))
        self._row_indices = np.empty(0, np.intp)

    def add_rows(self, models: Sequence[Member], row_indices: IndexArray) -> None:
        values = self._dataset.feature_values
        outputs = list(map_in_threads(lambda model: model.predict(values, row_indices), models))
        self._outputs = np.hstack([self._outputs, outputs])
        self._row_indices = np.append(self._row_indices, row_indices)

    def keep_candidates(self, indices: Sequence[int]) -> None:
        self._outputs = self._outputs[list(indices)]

    def optimize_weights(self, indices: Sequence[int], ridge: float) -> tuple[FloatArray, float]:
        y_true = self._dataset.targets[self._row_indices]
        row_weights, outputs = self._row_weights[self._row_indices], self._outputs[list(indices)]

        def sum_losses(blend_outputs: FloatArray) -> float:
            y_pred = self._loss.decode_outputs(blend_outputs)
            return float((row_weights * self._loss.compute_row_losses(y_true, y_pred)).sum())

        best_loss = _select_reference_loss(np.array(list(map(sum_losses, self._outputs))))

        def compute_objective(weights: FloatArray) -> float:
            loss = sum_losses((weights[:, None] * outputs).sum(axis=0))
            return loss / best_loss + ridge * float((weights**2).sum())

        weights = minimize_convex_function(compute_objective, len(indices))
        return weights, compute_objective(weights) + MIN_RELATIVE_LOSS


def create_blend_loss(dataset: Dataset, candidate_count: int) -> BlendLoss:
    """Return an empty `BlendLoss` for the loss of `dataset`."""
    is_quadratic = dataset.schema.target.loss.is_quadratic
    return (QuadraticBlendLoss if is_quadratic else ConvexBlendLoss)(dataset, candidate_count)


def _select_reference_loss(losses: FloatArray) -> float:
    """Return the lowest of `losses`, or a small positive substitute if that is 0."""
    return float(losses.min() or losses.max() / 1e9 or 1)
