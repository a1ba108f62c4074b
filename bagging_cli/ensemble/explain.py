"""Interventional SHAP values of an ensemble."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema
from bagging_cli.ensemble.additive import build_additive_members
from bagging_cli.ensemble.background import Background
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.learners.base import Explainable
from bagging_cli.learners.shap_request import ShapRequest, compute_slopes
from bagging_cli.learners.tree.model import Tree

MAX_BATCH_ROWS = 4096  # A heuristic: enough rows to amortize the visit of each node of a tree.


@dataclass(frozen=True)
class Explainer:
    """Computes the SHAP values of `ensemble` relative to the `background` rows."""

    ensemble: Ensemble
    schema: Schema
    background: Background

    def explain_rows(
        self, feature_values: FloatArray, row_indices: IndexArray, class_codes: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the base values and the SHAP values of the rows at `row_indices`.

        The shapes are (row_count,) and (row_count, column_count). `class_codes` specifies the class
        to explain for each row, and is 0 in regression.
        """
        batch_size = min(MAX_BATCH_ROWS, -(-len(row_indices) // get_thread_count()))
        shap_values = np.empty((len(row_indices), len(self.schema.inputs)))

        def explain_batch(batch_indices: IndexArray) -> FloatArray:
            batch_values = feature_values.take(row_indices[batch_indices], axis=1)
            return self._explain_class(batch_values, int(class_codes[batch_indices[0]]))

        batches = [
            indices[offset : offset + batch_size]
            for indices in (np.flatnonzero(class_codes == code) for code in np.unique(class_codes))
            for offset in range(0, len(indices), batch_size)
        ]
        batch_results = map_in_threads(explain_batch, batches)
        for batch_indices, batch_shap_values in zip(batches, batch_results, strict=True):
            shap_values[batch_indices] = batch_shap_values
        return self._compute_base_values()[class_codes], shap_values * self.schema.target.loss_unit

    def _compute_base_values(self) -> FloatArray:
        """Return the weighted mean of the background rows' outputs, with one element per class."""
        weights = self.background.row_weights
        votes = self.ensemble.collect_votes(self.background.values, np.arange(len(weights)))
        return np.average(votes.linear_outputs, axis=0, weights=weights)

    def _explain_class(self, feature_values: FloatArray, class_code: int) -> FloatArray:
        """Return the SHAP values for `class_code`, averaged over members and background rows."""
        members, background = build_additive_members(self.ensemble), self.background.values
        feature_counts = self.schema.feature_counts
        shap_values = np.zeros((feature_values.shape[1], len(feature_counts)))
        column_indices = np.repeat(np.arange(len(feature_counts)), feature_counts)
        request = ShapRequest(feature_values, background, column_indices, class_code, shap_values)
        row_weights = self.background.row_weights
        weights = row_weights[None] / row_weights.sum() / len(members)
        is_hard_voting = self.schema.target.is_classification and not self.ensemble.is_soft_voting
        for member in cast(list[Explainable], members):
            if is_hard_voting and not isinstance(member, Tree):  # A Tree's leaves are hard votes.
                self._attribute_votes(member, request, weights)
            else:
                member.add_shap_values(request, weights)
        return shap_values

    def _attribute_votes(
        self, member: Explainable, request: ShapRequest, weights: FloatArray
    ) -> None:
        """Add the SHAP values of the hard vote of `member`, by rescaling its margin's SHAP values.

        The margin is defined for each pair of a row and a background row in which exactly one is
        predicted as `request.class_code`. It is the probability of `request.class_code` minus the
        probability of the other predicted class.
        """
        class_count, class_code = len(self.schema.target.classes), request.class_code
        (y_pred, probabilities), (background_pred, baseline) = (
            member.predict_with_probabilities(*arguments, class_count)
            for arguments in request.predict_arguments
        )
        vote_deltas = (y_pred == class_code)[:, None] * 1.0 - (background_pred == class_code)
        other_codes = np.where(vote_deltas < 0, y_pred[:, None], background_pred)
        other_baseline = baseline[np.arange(len(baseline)), other_codes]
        other_deltas = np.take_along_axis(probabilities, other_codes, 1) - other_baseline
        margin_deltas = probabilities[:, class_code, None] - baseline[:, class_code] - other_deltas
        weights = weights * compute_slopes(vote_deltas, margin_deltas)
        member.add_shap_values(request, weights)
        for other_code in np.unique(other_codes[vote_deltas != 0]).tolist():
            other_request = replace(request, class_code=other_code)
            member.add_shap_values(other_request, -weights * (other_codes == other_code))
