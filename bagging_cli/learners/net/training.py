"""Fit the parameters of a network with AdamW, and stop on validation rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.random import PCG64

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.schema import Target
from bagging_cli.learners.net import kernels
from bagging_cli.learners.net.layers import Architecture, EncodedRows, ForwardPass, Parameters
from bagging_cli.learners.net.loss import compute_loss
from bagging_cli.sampling import Stream, draw_floats, draw_integers, draw_permutation, make_rng

CHECKPOINT_COUNT = 20
# Training stops after this many checkpoints without a lower validation loss.
MAX_STALE_CHECKPOINT_COUNT = 5
WARMUP_FRACTION = 0.03  # of the steps, over which the learning rate rises linearly
# A checkpoint is a moving average of the parameters, whose time constant is this fraction of the
# steps. It is updated every AVERAGING_INTERVAL steps.
AVERAGING_FRACTION, AVERAGING_INTERVAL = 0.05, 4
# The half-widths of the uniform initial distributions. That of a weight is over sqrt(fan_in).
FREQUENCY_BOUND, EMBEDDING_BOUND, WEIGHT_BOUND = 0.5, 0.6, 2.5
# The learning rates of these parameters, relative to that of the dense layers.
SCALE_RATE_FACTOR, FREQUENCY_RATE_FACTOR = 4.0, 1.0
BASE_FAN_IN = 64  # Above it, the learning rate of a layer falls with the square root of its fan-in.
VALIDATION_BATCH_SIZE = 512


class LabeledRows(NamedTuple):
    """Encoded rows, with their float32 class codes or standardized targets, and their weights."""

    rows: EncodedRows
    y_true: AnyArray
    weights: FloatArray


class Checkpoint(NamedTuple):
    """The averaged parameters after `step_count` steps."""

    step_count: int
    parameters: Parameters


@dataclass(frozen=True)
class Optimizer:
    """Fits networks of one `architecture`, with a cosine schedule of `step_count` steps."""

    target: Target
    architecture: Architecture
    params: dict[str, Any]
    batch_size: int
    step_count: int
    seed: int

    def fit_with_validation(
        self, training_set: LabeledRows, validation_set: LabeledRows
    ) -> tuple[Checkpoint, int]:
        """Return the checkpoint with the lowest validation loss, and the number of steps run."""
        checkpoints, losses = self.iter_checkpoints(training_set), []
        best_checkpoint = checkpoint = next(checkpoints)
        losses.append(self._compute_total_loss(checkpoint.parameters, validation_set))
        for checkpoint in checkpoints:
            loss = self._compute_total_loss(checkpoint.parameters, validation_set)
            if loss < min(losses):
                best_checkpoint, losses = checkpoint, []
            losses.append(loss)
            if len(losses) > MAX_STALE_CHECKPOINT_COUNT:
                break
        return best_checkpoint, checkpoint.step_count

    def iter_checkpoints(self, training_set: LabeledRows) -> Iterator[Checkpoint]:
        """Train on `training_set`, and yield the initial and up to CHECKPOINT_COUNT checkpoints."""
        architecture, rng = self.architecture, make_rng(self.seed, Stream.NETWORK)
        parameters = self._initialize_parameters(rng, training_set)
        vector, average = parameters.vector, parameters.vector.copy()
        gradients = Parameters(architecture, np.zeros_like(vector))
        state = np.zeros((2, len(vector)), np.float32), *self._build_hyperparameters()
        averaging_rate = min(AVERAGING_INTERVAL / (AVERAGING_FRACTION * self.step_count), 1)
        checkpoint_interval, update_count = math.ceil(self.step_count / CHECKPOINT_COUNT), 0
        yield Checkpoint(0, Parameters(architecture, average.copy()))
        batches = _iter_batches(rng, training_set.weights, self.batch_size)
        mask_shape = architecture.depth, architecture.width, self.batch_size
        dropout_masks = _iter_dropout_masks(rng, mask_shape, self.params["dropout"])
        for step, row_indices in enumerate(islice(batches, self.step_count), 1):
            forward_pass = ForwardPass(
                parameters, training_set.rows.take(row_indices), next(dropout_masks)
            )
            y_true = training_set.y_true[row_indices]
            _, output_gradients = compute_loss(self.target, forward_pass.outputs, y_true)
            forward_pass.backpropagate(output_gradients, gradients)
            learning_rate = self._compute_learning_rate(step)
            kernels.update_parameters(vector, gradients.vector, *state, step, learning_rate)
            is_checkpoint = (self.step_count - step) % checkpoint_interval == 0
            if is_checkpoint or step % AVERAGING_INTERVAL == 0:
                update_count += 1
                average += max(averaging_rate, 1 / update_count) * (vector - average)
            if is_checkpoint:
                yield Checkpoint(step, Parameters(architecture, average.copy()))

    def _compute_learning_rate(self, step: int) -> float:
        warmup_factor = min(step / (WARMUP_FRACTION * self.step_count), 1)
        decay_factor = (1 + math.cos(math.pi * (step - 1) / self.step_count)) / 2
        return self.params["learning_rate"] * warmup_factor * decay_factor

    def _initialize_parameters(self, rng: PCG64, training_set: LabeledRows) -> Parameters:
        """Return random parameters, for which the output is the best constant prediction."""
        vector = 2 * draw_floats(rng, self.architecture.parameter_count) - 1
        parameters = Parameters(self.architecture, vector.astype(np.float32))
        parameters.frequencies *= FREQUENCY_BOUND
        parameters.embeddings *= EMBEDDING_BOUND
        parameters.scales.fill(1)
        for weights in (parameters.projections, *parameters.weights):
            weights *= WEIGHT_BOUND / math.sqrt(weights.shape[-1] or 1)
        for array in (parameters.weights[-1], *parameters.biases):
            array.fill(0)
        if self.target.is_classification:
            class_codes, class_count = training_set.y_true.astype(np.intp), len(self.target.classes)
            class_weights = np.bincount(class_codes, training_set.weights, class_count) + 0.5
            parameters.biases[-1][:] = np.log(class_weights / class_weights.max())
        return parameters

    def _build_hyperparameters(self) -> tuple[AnyArray, AnyArray]:
        """Return the learning rate factor and the weight decay of each parameter."""
        size = self.architecture.parameter_count
        factors = Parameters(self.architecture, np.ones(size, np.float32))
        decays = Parameters(self.architecture, np.zeros(size, np.float32))
        factors.scales.fill(SCALE_RATE_FACTOR)
        factors.frequencies.fill(FREQUENCY_RATE_FACTOR)
        for array in factors.weights:
            array.fill(math.sqrt(BASE_FAN_IN / max(array.shape[1], BASE_FAN_IN)))
        for array in (decays.embeddings, decays.projections, *decays.weights):
            array.fill(self.params["weight_decay"])
        return factors.vector, decays.vector

    def _compute_total_loss(self, parameters: Parameters, labeled_rows: LabeledRows) -> float:
        rows, y_true, weights = labeled_rows
        total_loss = 0.0
        for offset in range(0, len(y_true), VALIDATION_BATCH_SIZE):
            indices = np.arange(offset, min(offset + VALIDATION_BATCH_SIZE, len(y_true)))
            outputs = ForwardPass(parameters, rows.take(indices)).outputs
            losses, gradients = compute_loss(self.target, outputs, y_true[indices])
            if self.target.is_classification:  # Log loss would stop on overconfidence too early.
                losses = (gradients**2).sum(axis=0)  # the Brier score
            total_loss += (losses * weights[indices]).sum()
        return total_loss


def _iter_batches(rng: PCG64, weights: FloatArray, batch_size: int) -> Iterator[IndexArray]:
    """Yield batches of row indices endlessly, with frequencies proportional to `weights`.

    Each epoch is a shuffled systematic sample, so equal `weights` give each row once.
    """
    row_count, cumulative_weights = len(weights), weights.cumsum()
    spacing = cumulative_weights[-1] / row_count
    while True:
        positions = (np.arange(row_count) + draw_floats(rng, 1)) * spacing
        row_indices = cumulative_weights[:-1].searchsorted(positions, "right")
        row_indices = row_indices[draw_permutation(rng, row_count)]
        yield from row_indices[: row_count - row_count % batch_size].reshape(-1, batch_size)


def _iter_dropout_masks(
    rng: PCG64, shape: tuple[int, ...], rate: float
) -> Iterator[AnyArray | None]:
    """Yield float32 masks of `shape` and mean 1 that are 0 with probability `rate`, or None.

    The masks are random windows of one sequence, since drawing each would cost as much as a step.
    """
    if not rate:
        yield from repeat(None)
    size = math.prod(shape)
    sequence = (draw_floats(rng, 2 * size) >= rate) / np.float32(1 - rate)
    while True:
        for offset in draw_integers(rng, size, 256).tolist():
            yield sequence[offset : offset + size].reshape(shape)
