"""A member whose output is the median of several models, for the absolute loss."""

from typing import cast

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.learners.base import Explainable
from bagging_cli.learners.blend import Blend
from bagging_cli.learners.shap_request import ShapRequest, compute_slopes

MIN_WEIGHT = 1e-15  # keeps the weights positive if rounding puts every component in one set


def compute_median(outputs: FloatArray) -> FloatArray:
    """Return the median over the first axis of `outputs`, ignoring NaN unless all are NaN."""
    sorted_outputs, counts = np.sort(outputs, axis=0), np.count_nonzero(~np.isnan(outputs), axis=0)
    row_indices = np.arange(outputs.shape[1])
    lower, upper = sorted_outputs[[(counts - 1) // 2, counts // 2], row_indices]
    return (lower + upper) / 2


class MedianBlend(Blend):
    """A regression `Blend` of equally weighted `components` that outputs their median."""

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        return compute_median(self._predict_components(feature_values, row_indices))

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        """Add a convex combination of the components' SHAP values that sums to the median's change.

        For a row and a background row, some components change by at least the median's change, and
        the others by less. The weight is divided between these two sets so that the sum is exact.
        """
        outputs, baseline = (self._predict_components(*args) for args in request.predict_arguments)
        median_deltas = compute_median(outputs)[:, None] - compute_median(baseline)

        def compute_excess(index: int) -> FloatArray:
            return outputs[index, :, None] - baseline[index] - median_deltas

        surplus, deficit = np.zeros((2, *median_deltas.shape))
        for excess in map(compute_excess, range(len(outputs))):
            surplus += excess.clip(0)
            deficit -= excess.clip(max=0)
        # With these relative weights, the surplus and the deficit cancel.
        upper_weights = compute_slopes(deficit, surplus + deficit).clip(MIN_WEIGHT, 1 - MIN_WEIGHT)

        def compute_relative_weights(index: int) -> FloatArray:
            excess = compute_excess(index)
            return np.select([excess > 0, excess < 0], [upper_weights, 1 - upper_weights], 0.5)

        weight_sums = sum(map(compute_relative_weights, range(len(outputs))))
        for index, model in enumerate(self.components):
            fractions = compute_relative_weights(index) / weight_sums
            cast(Explainable, model).add_shap_values(request, weights * fractions)

    def _predict_components(self, values: FloatArray, row_indices: IndexArray) -> FloatArray:
        return np.array([model.predict(values, row_indices) for model in self.components])
