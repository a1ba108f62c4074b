"""The parameters of a network, and its forward and backward passes.

Activations have shape (unit_count, row_count). Fitting runs in float32 on BLAS. Prediction runs the
same forward pass in float64, with a summation order that is independent of the batch.
"""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import AnyArray
from bagging_cli.learners.net import kernels
from bagging_cli.learners.net.products import multiply_stacks

# A periodic embedding projects WAVE_COUNT periodic features of a number to PROJECTION_SIZE inputs.
# These sizes are part of the bundle format.
WAVE_COUNT, PROJECTION_SIZE, EMBEDDING_SIZE = 8, 3, 6


class EncodedRows(NamedTuple):
    """The inputs of a network, before its embeddings."""

    scalars: AnyArray  # (row_count, scalar_count): scaled numbers and indicators
    embedding_indices: AnyArray  # int32, (row_count, category_count)

    def take(self, row_indices: AnyArray) -> EncodedRows:
        return EncodedRows(*(array.take(row_indices, axis=0) for array in self))


class Architecture(NamedTuple):
    """The sizes that determine the shapes of a network's parameters."""

    scalar_count: int
    periodic_count: int  # the number of leading scalars that also have a periodic embedding
    category_count: int
    embedding_count: int
    width: int
    depth: int
    output_count: int

    @property
    def input_bounds(self) -> list[int]:
        """The end offsets of the scalar, periodic and categorical inputs of the first layer."""
        embedded_counts = (
            PROJECTION_SIZE * self.periodic_count,
            EMBEDDING_SIZE * self.category_count,
        )
        return list(accumulate(embedded_counts, initial=self.scalar_count))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the arrays of `Parameters`, in storage order."""
        unit_counts = [self.input_bounds[-1], *[self.width] * self.depth, self.output_count]
        return [
            (self.periodic_count, WAVE_COUNT),
            (self.periodic_count, WAVE_COUNT),
            (self.periodic_count, PROJECTION_SIZE, WAVE_COUNT),
            (self.embedding_count, EMBEDDING_SIZE),
            (unit_counts[0],),
            *(*[(fan_out, fan_in), (fan_out,)] for fan_in, fan_out in pairwise(unit_counts)),
        ]

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes))


class Parameters:
    """Named views of `vector`, which holds one number for each parameter of `architecture`."""

    def __init__(self, architecture: Architecture, vector: AnyArray) -> None:
        self.architecture, self.vector = architecture, vector
        shapes = architecture.shapes
        segments = np.split(vector, list(accumulate(map(math.prod, shapes[:-1]))))
        arrays = list(map(np.reshape, segments, shapes))
        self.frequencies, self.phases, self.projections, self.embeddings, self.scales = arrays[:5]
        self.weights, self.biases = arrays[5::2], arrays[6::2]


class Embedding(NamedTuple):
    """The `inputs` of the first layer, and the intermediate values that their gradients need."""

    inputs: AnyArray  # (input_count, row_count)
    waves: AnyArray  # (periodic_count, WAVE_COUNT, row_count)
    wave_slopes: AnyArray


class HiddenLayer(NamedTuple):
    """The state of a hidden layer. Each array has shape (width, row_count)."""

    sums: AnyArray  # the weighted sums of the inputs, without the biases
    activations: AnyArray
    slopes: AnyArray  # the derivatives of the activations


def multiply_matrices(left: AnyArray, right: AnyArray) -> AnyArray:
    """Return `left @ right`. In float64, each column is independent of the other columns."""
    if left.dtype == np.float32:
        return left @ right
    products = np.empty((*left.shape[:-1], right.shape[-1]))
    multiply_stacks(*(np.array(x, copy=None, order="C", ndmin=3) for x in (left, right, products)))
    return products


def embed_rows(parameters: Parameters, rows: EncodedRows) -> Embedding:
    architecture, row_count = parameters.architecture, len(rows.scalars)
    scalar_end, periodic_end, input_count = architecture.input_bounds
    inputs = np.empty((input_count, row_count), parameters.vector.dtype)
    inputs[:scalar_end] = rows.scalars.T
    waves, slopes = np.empty((2, *parameters.phases.shape, row_count), inputs.dtype)
    kernels.compute_waves(inputs, parameters.frequencies, parameters.phases, waves, slopes)
    projected_waves = multiply_matrices(parameters.projections, waves)
    inputs[scalar_end:periodic_end] = projected_waves.reshape(-1, row_count)
    kernels.gather_embeddings(parameters.embeddings, rows.embedding_indices, inputs[periodic_end:])
    return Embedding(inputs, waves, slopes)


def run_hidden_layers(
    parameters: Parameters, scaled_inputs: AnyArray, dropout_masks: AnyArray | None = None
) -> list[HiddenLayer]:
    """Return each hidden layer's state. `dropout_masks` has shape (depth, width, row_count)."""
    layers, activations = list[HiddenLayer](), np.ascontiguousarray(scaled_inputs)
    for weights, biases in zip(parameters.weights[:-1], parameters.biases[:-1], strict=True):
        sums = multiply_matrices(weights, activations)
        activations, slopes = np.empty_like(sums), np.empty_like(sums)
        kernels.activate_units(sums, biases, activations, slopes)
        if dropout_masks is not None:
            activations *= dropout_masks[len(layers)]
            slopes *= dropout_masks[len(layers)]
        layers.append(HiddenLayer(sums, activations, slopes))
    return layers


class ForwardPass:
    """The `outputs` (output_count, row_count) of a network for a nonempty batch of `rows`."""

    def __init__(
        self, parameters: Parameters, rows: EncodedRows, dropout_masks: AnyArray | None = None
    ) -> None:
        self._parameters, self._rows = parameters, rows
        self._embedding = embed_rows(parameters, rows)
        scaled_inputs = self._embedding.inputs * parameters.scales[:, None]
        self._layers = run_hidden_layers(parameters, scaled_inputs, dropout_masks)
        self._activations = [scaled_inputs, *(layer.activations for layer in self._layers)]
        self.outputs = multiply_matrices(parameters.weights[-1], self._activations[-1])
        self.outputs += parameters.biases[-1][:, None]

    def backpropagate(self, output_gradients: AnyArray, gradients: Parameters) -> None:
        """Overwrite `gradients` with those of a loss that has `output_gradients`, in float32."""
        parameters, (inputs, waves, wave_slopes) = self._parameters, self._embedding
        deltas, ones = output_gradients, np.ones(inputs.shape[1], np.float32)
        for layer in reversed(range(len(parameters.weights))):
            np.matmul(deltas, self._activations[layer].T, out=gradients.weights[layer])
            np.matmul(deltas, ones, out=gradients.biases[layer])
            deltas = np.dot(parameters.weights[layer].T, deltas)
            if layer:
                deltas *= self._layers[layer - 1].slopes
        np.vecdot(deltas, inputs, out=gradients.scales)
        deltas *= parameters.scales[:, None]

        scalar_end, periodic_end, _ = parameters.architecture.input_bounds
        gradients.embeddings.fill(0)
        embedding_indices = self._rows.embedding_indices
        kernels.scatter_gradients(deltas[periodic_end:], embedding_indices, gradients.embeddings)
        deltas = deltas[scalar_end:periodic_end].reshape(-1, PROJECTION_SIZE, len(ones))
        np.matmul(deltas, waves.mT, out=gradients.projections)
        deltas = parameters.projections.mT @ deltas
        deltas *= wave_slopes
        np.matmul(deltas, ones, out=gradients.phases)
        np.matvec(deltas, inputs[: len(deltas)], out=gradients.frequencies)
