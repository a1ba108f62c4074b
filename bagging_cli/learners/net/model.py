"""A fitted network, and the flat arrays that a bundle stores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Schema, Target
from bagging_cli.learners.base import StoredArrays
from bagging_cli.learners.boost.log_odds import compute_softmax, compute_softmax_slopes
from bagging_cli.learners.link import compute_secant_slopes, invert_log_link
from bagging_cli.learners.net.encoding import InputEncoder
from bagging_cli.learners.net.explanation import PathExplainer
from bagging_cli.learners.net.layers import Architecture, ForwardPass, Parameters, embed_rows
from bagging_cli.learners.shap_request import ShapRequest

# The keys are the array names in a bundle, in the order of `Network.to_arrays`.
STORED_DTYPES = frozendict(
    numbers="u4",
    statistics="f8",
    missing="u4",
    words="u4",
    bits="u4",
    categories="u4",
    levels="u4",
    sizes="u4",
    parameters="f4",
    output="f8",
)
MAX_WIDTH, MAX_DEPTH = 1024, 8
# With these bounds on stored values, no activation or prediction overflows.
MAX_PARAMETER, MAX_OUTPUT_SCALE = 1e6, 1e150
BATCH_SIZE = 512  # keeps the activations in the processor's cache


def build_architecture(
    encoder: InputEncoder, target: Target, periodic_count: int, width: int, depth: int
) -> Architecture:
    input_counts = len(encoder.scalar_features), periodic_count, len(encoder.category_features)
    output_count = len(target.classes) or 1
    return Architecture(*input_counts, encoder.embedding_count, width, depth, output_count)


@dataclass(frozen=True)
class Network:
    """A `Member` whose outputs are the logits of the classes, or the standardized prediction.

    Under a loss with a log link, the output is the logarithm of the prediction.
    """

    target: Target
    encoder: InputEncoder
    architecture: Architecture
    parameter_vector: NDArray[np.float32]
    output_center: float
    output_scale: float
    trained_row_count: int = 0  # the sum of the batch sizes of all steps; not stored

    @property
    def feature_indices(self) -> NDArray[np.uint32]:
        return np.union1d(self.encoder.scalar_features, self.encoder.category_features)

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self.architecture, self.parameter_vector.astype(float))

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        if self.target.is_classification:
            class_count = len(self.target.classes)
            return self.predict_with_probabilities(feature_values, row_indices, class_count)[0]
        scores = self._unscale_outputs(self._compute_outputs(feature_values, row_indices))
        return invert_log_link(scores) if self.target.loss.has_log_link else scores

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        probabilities = compute_softmax(self._compute_outputs(feature_values, row_indices))
        return self.target.select_classes(probabilities), probabilities

    def add_shap_values(self, request: ShapRequest, weights: FloatArray) -> None:
        inputs, background_inputs = (
            embed_rows(self._parameters, self.encoder.encode_rows(*arguments)).inputs
            for arguments in request.predict_arguments
        )
        outputs, baseline = (self._compute_outputs(*args) for args in request.predict_arguments)
        input_features = self.encoder.list_input_features(self.architecture.periodic_count)
        input_columns = request.column_indices[input_features]
        explainer = PathExplainer(self._parameters, background_inputs, input_columns)
        weights = np.broadcast_to(weights, (len(outputs), len(baseline)))
        batch_size = max(BATCH_SIZE // len(baseline), 1)
        for offset in range(0, len(outputs), batch_size):
            rows = slice(offset, offset + batch_size)
            slopes = self._compute_output_slopes(outputs[rows], baseline, request.class_code)
            effects = explainer.compute_effects(inputs[:, rows], slopes * weights[rows])
            np.add.at(request.shap_values[rows].T, input_columns, effects)

    def _compute_output_slopes(
        self, outputs: FloatArray, baseline: FloatArray, class_code: int
    ) -> FloatArray:
        """Return the coefficients that map differences in outputs to that in the explained value.

        The result broadcasts to (output_count, row_count, background_row_count).
        """
        if self.target.is_classification:
            return compute_softmax_slopes(outputs, baseline, class_code)
        if self.target.loss.has_log_link:
            scores = map(self._unscale_outputs, (outputs, baseline))
            return self.output_scale * compute_secant_slopes(invert_log_link, *scores)[None]
        return np.full((1, 1, 1), self.output_scale)

    def _unscale_outputs(self, outputs: FloatArray) -> FloatArray:
        return self.output_center + self.output_scale * outputs[:, 0]

    def _compute_outputs(self, feature_values: FloatArray, row_indices: IndexArray) -> FloatArray:
        """Return the outputs of the rows at `row_indices`, in shape (row_count, output_count)."""
        outputs = np.empty((len(row_indices), self.architecture.output_count))
        for offset in range(0, len(row_indices), BATCH_SIZE):
            batch = slice(offset, offset + BATCH_SIZE)
            rows = self.encoder.encode_rows(feature_values, row_indices[batch])
            outputs[batch] = ForwardPass(self._parameters, rows).outputs.T
        return outputs

    def to_arrays(self) -> StoredArrays:
        encoder, architecture = self.encoder, self.architecture
        arrays = (
            encoder.number_features,
            encoder.number_statistics.ravel(),
            encoder.missing_features,
            encoder.word_features,
            encoder.word_bits,
            encoder.category_features,
            encoder.level_embeddings,
            np.array([architecture.periodic_count, architecture.width, architecture.depth], "u4"),
            self.parameter_vector,
            np.array([self.output_center, self.output_scale]),
        )
        return dict(zip(STORED_DTYPES, arrays, strict=True))

    @classmethod
    def from_arrays(cls, arrays: StoredArrays, schema: Schema) -> Network:
        """Build a member from stored `arrays`. Raise ValueError if they are inconsistent."""
        if {name: array.dtype for name, array in arrays.items()} != STORED_DTYPES:
            raise ValueError("a network's arrays have unexpected names or dtypes")
        if not (
            (len(arrays["sizes"]), len(arrays["output"]), len(arrays["statistics"]) % 4)
            == (3, 2, 0)
            and (arrays["categories"] < len(schema.level_counts)).all()
        ):
            raise ValueError("a network is malformed")
        encoder = InputEncoder(
            arrays["numbers"],
            arrays["statistics"].reshape(4, -1),
            arrays["missing"],
            arrays["words"],
            arrays["bits"],
            arrays["categories"],
            arrays["levels"],
            schema.level_counts[arrays["categories"]],
        )
        architecture = build_architecture(encoder, schema.target, *arrays["sizes"].tolist())
        if not (
            encoder.is_valid(schema)
            and architecture.periodic_count <= len(encoder.number_features)
            and 1 <= architecture.width <= MAX_WIDTH
            and 1 <= architecture.depth <= MAX_DEPTH
            and len(arrays["parameters"]) == architecture.parameter_count
            and np.abs(arrays["parameters"]).max() <= MAX_PARAMETER
            and np.abs(arrays["output"]).max() < MAX_OUTPUT_SCALE
        ):
            raise ValueError("a network is malformed")
        return cls(schema.target, encoder, architecture, arrays["parameters"], *arrays["output"])
