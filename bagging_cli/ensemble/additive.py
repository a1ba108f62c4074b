"""Express an ensemble as a plain mean of members, which is the form that SHAP values need."""

from collections.abc import Sequence

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.losses import LogLoss
from bagging_cli.ensemble.voting import Ensemble
from bagging_cli.learners.base import Member
from bagging_cli.learners.blend import Blend
from bagging_cli.learners.link import compute_secant_slopes
from bagging_cli.learners.median import MedianBlend
from bagging_cli.learners.shap_request import ShapRequest


class DecodedBlend(Blend):
    """A `Blend` whose mean output is decoded to a prediction, in multiples of the loss unit."""

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        return self._decode_outputs(super().predict(feature_values, row_indices))

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        outputs, baseline = (Blend.predict(self, *args) for args in request.predict_arguments)
        slopes = compute_secant_slopes(self._decode_outputs, outputs, baseline)
        super().add_shap_values(request, weights * slopes)

    def _decode_outputs(self, outputs: FloatArray) -> FloatArray:
        return self.target.loss.decode_outputs(outputs) / self.target.loss_unit


def build_additive_members(ensemble: Ensemble) -> Sequence[Member]:
    """Return members whose mean output, times the loss unit, is the prediction of `ensemble`."""
    target, members = ensemble.target, ensemble.members
    if target.loss.uses_median:
        return [MedianBlend.from_components(target, members)]
    if isinstance(target.loss, LogLoss):
        return [DecodedBlend.from_components(target, members)]
    return members
