"""A learner whose members are small neural networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.losses import LOSSES
from bagging_cli.learners.base import Bag, StoredMembers, TunableLearner, validate_class_count
from bagging_cli.learners.boost.stopping import split_validation_rows
from bagging_cli.learners.net.blas import SINGLE_THREADED_BLAS
from bagging_cli.learners.net.encoding import InputEncoder
from bagging_cli.learners.net.layers import WAVE_COUNT, EncodedRows, Parameters
from bagging_cli.learners.net.loss import TargetScaler
from bagging_cli.learners.net.model import Network, build_architecture
from bagging_cli.learners.net.params import NET_PARAMETERS, compute_default_params, plan_steps
from bagging_cli.learners.net.selection import select_inputs
from bagging_cli.learners.net.training import LabeledRows, Optimizer
from bagging_cli.learners.parameters import resolve_params
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.sampling import draw_subset

MAX_CLASS_COUNT = 1024  # bounds the cost of the output layer
MAX_VALIDATION_ROW_COUNT = 8192
# Checkpoints differ more than boosting rounds. Selecting one on 135 out-of-bag rows lowered their
# Brier score by about 15%.
MIN_OOB_ROW_COUNT = 500
MAX_ENCODED_CELL_COUNT = 1 << 26  # Training rows are subsampled to 256 MiB of inputs.
ENCODING_BATCH_SIZE = 4096  # bounds the float64 temporary arrays
MIN_SHARED_ROW_COUNT = 10  # A shared embedding that fewer rows trained is replaced with the mean.
# The multiply-adds of the forward passes that train in the measured time of one boosted leaf, and
# the equivalent in multiply-adds of the elementwise work for one activation or periodic feature.
OPERATIONS_PER_LEAF, OPERATIONS_PER_UNIT = 360_000, 40


@dataclass(frozen=True)
class NetLearner(TunableLearner):
    """A learner that fits a multilayer perceptron with embeddings to each bag."""

    member_noun = "network"
    parameters = NET_PARAMETERS
    has_low_variance = True
    loss_names = tuple(LOSSES)

    dataset: Dataset
    explicit_params: dict[str, Any]

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        validate_class_count(dataset, "net", MAX_CLASS_COUNT)
        return cls(dataset, spec.params)

    def replace_spec(self, spec: LearnerSpec) -> Self:
        return replace(self, explicit_params=spec.params)

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[Network]:
        return [Network.from_arrays(arrays, bundle.schema) for arrays in bundle.member_arrays]

    @classmethod
    def list_candidate_params(cls, spec: LearnerSpec) -> list[dict[str, Any]]:
        return [{}]

    def scale_params(self, row_ratio: float) -> dict[str, Any]:
        """Return a `max_steps` that grows with the square root of `row_ratio`."""
        return {"max_steps": self.scale_fit_cost(math.sqrt(row_ratio))["max_steps"]}

    def scale_fit_cost(self, factor: float) -> dict[str, Any]:
        params = resolve_params(LearnerSpec("net", self.explicit_params), NET_PARAMETERS)
        return {name: math.ceil(params[name] * factor) for name in ("epochs", "max_steps")}

    def estimate_fit_cost(self, member: Network) -> float:
        architecture = member.architecture
        weights = Parameters(architecture, member.parameter_vector).weights
        unit_count = architecture.width * architecture.depth + architecture.input_bounds[-1]
        unit_count += WAVE_COUNT * architecture.periodic_count
        operation_count = sum(array.size for array in weights) + OPERATIONS_PER_UNIT * unit_count
        return member.trained_row_count * operation_count / OPERATIONS_PER_LEAF

    def fit(self, bag: Bag) -> Network:
        """Fit a network to `bag` with early stopping.

        If rows of `bag` were reserved for validation, refit on all rows up to the selected step.
        """
        dataset, target = self.dataset, self.dataset.schema.target
        bag_indices = np.flatnonzero(bag.draw_counts)
        params = compute_default_params(len(bag_indices)) | self.explicit_params
        train_indices, validation_indices = split_validation_rows(dataset, bag, MIN_OOB_ROW_COUNT)
        selection = select_inputs(dataset, bag, train_indices)
        encoder = InputEncoder.from_rows(dataset, selection, train_indices)
        layer_sizes = selection.periodic_count, params["width"], params["depth"]
        architecture = build_architecture(encoder, target, *layer_sizes)
        row_weights = np.ones(len(dataset)) if bag.is_uniform else bag.draw_counts.astype(float)
        scaler = TargetScaler.from_targets(
            target, dataset.targets[bag_indices], row_weights[bag_indices]
        )
        max_row_count = MAX_ENCODED_CELL_COUNT // max(architecture.input_bounds[-1], 1)

        def label_rows(row_indices: IndexArray, weights: FloatArray, limit: int) -> LabeledRows:
            row_indices = row_indices[draw_subset(bag.seed, len(row_indices), limit)]
            y_true = scaler.compute_labels(dataset.targets[row_indices])
            rows = _encode_in_batches(encoder, dataset, row_indices)
            return LabeledRows(rows, y_true, weights[row_indices])

        training_set = label_rows(train_indices, row_weights, max_row_count)
        design_weights = dataset.design.weights
        validation_weights = np.ones(len(dataset)) if design_weights is None else design_weights
        validation_set = label_rows(
            validation_indices, validation_weights, MAX_VALIDATION_ROW_COUNT
        )
        batch_size, max_step_count = plan_steps(params, len(train_indices))
        optimizer = Optimizer(target, architecture, params, batch_size, max_step_count, bag.seed)
        with SINGLE_THREADED_BLAS:
            best, step_count = optimizer.fit_with_validation(training_set, validation_set)
            if len(bag_indices) > len(train_indices):
                training_set = label_rows(bag_indices, row_weights, max_row_count)
                checkpoints = optimizer.iter_checkpoints(training_set)
                best = next(refit for refit in checkpoints if refit.step_count == best.step_count)
                step_count += best.step_count
        _impute_shared_embeddings(best.parameters, encoder, training_set.rows)
        vector, row_count = best.parameters.vector, step_count * batch_size
        return Network(
            target, encoder, architecture, vector, *scaler.output_coefficients, row_count
        )


def _encode_in_batches(
    encoder: InputEncoder, dataset: Dataset, row_indices: IndexArray
) -> EncodedRows:
    """Return the encoded rows at `row_indices`, with float32 scalars."""
    scalars = np.empty((len(row_indices), len(encoder.scalar_features)), np.float32)
    indices = np.empty((len(row_indices), len(encoder.category_features)), np.int32)
    for offset in range(0, len(row_indices), ENCODING_BATCH_SIZE):
        batch = slice(offset, offset + ENCODING_BATCH_SIZE)
        scalars[batch], indices[batch] = encoder.encode_rows(
            dataset.feature_values, row_indices[batch]
        )
    return EncodedRows(scalars, indices)


def _impute_shared_embeddings(
    parameters: Parameters, encoder: InputEncoder, rows: EncodedRows
) -> None:
    """Set each undertrained shared embedding to its category's mean embedding over `rows`."""
    for shared_index, indices in zip(encoder.shared_indices, rows.embedding_indices.T, strict=True):
        if np.count_nonzero(indices == shared_index) < MIN_SHARED_ROW_COUNT:
            parameters.embeddings[shared_index] = parameters.embeddings[indices].mean(0, float)
