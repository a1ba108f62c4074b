"""Estimate the SHAP values of a network by permutation sampling.

Each background row gets one random order of the columns, cut into SEGMENT_COUNT segments. Replacing
its values with the explained row's, segment by segment, divides the difference in output exactly.
Within a segment, DeepLIFT's rescale rule divides it exactly among the columns. So the number of
passes through the network is independent of the column count.
"""

import zlib
from itertools import pairwise

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.learners.net.layers import (
    HiddenLayer,
    Parameters,
    multiply_matrices,
    run_hidden_layers,
)
from bagging_cli.sampling import Stream, draw_permutation, make_rng

SEGMENT_COUNT = 2  # More segments cost more, and their sampling noise offsets the lower bias.
MIN_SECANT_WIDTH = 1e-7  # Below it, the tangent is more accurate than the rounded secant.


class PathExplainer:
    """Attributes differences from `background_inputs` (input_count, background_row_count).

    `input_columns` has the column index of each input. The orders depend only on `parameters`, so
    they differ between members, and not between batches.
    """

    def __init__(
        self, parameters: Parameters, background_inputs: FloatArray, input_columns: IndexArray
    ) -> None:
        self._parameters, self._background = parameters, background_inputs[:, None]
        rng = make_rng(zlib.crc32(parameters.vector.data), Stream.NETWORK)
        columns, column_indices = np.unique(input_columns, return_inverse=True)
        ranks = np.empty((len(columns), background_inputs.shape[1]), np.int64)
        for i in range(ranks.shape[1]):  # Antithetic sampling: every second order is reversed.
            is_reversed = i % 2 == 1
            ranks[:, i] = (
                len(ranks) - 1 - ranks[:, i - 1]
                if is_reversed
                else draw_permutation(rng, len(ranks))
            )
        self._segment_ids = (ranks * SEGMENT_COUNT // max(len(ranks), 1))[column_indices, None]

    def compute_effects(self, inputs: FloatArray, output_weights: FloatArray) -> FloatArray:
        """Return the effects of `inputs` (input_count, row_count) on a weighted sum of outputs.

        `output_weights` has shape (output_count, row_count, background_row_count).
        """
        parameters, row_inputs = self._parameters, inputs[:, :, None]
        scales = parameters.scales[:, None]
        input_deltas = (row_inputs - self._background) * scales[:, None]
        flat_shape = len(inputs), output_weights[0].size
        output_weights = np.ascontiguousarray(output_weights).reshape(len(output_weights), -1)
        output_multipliers = multiply_matrices(parameters.weights[-1].T, output_weights)

        def run_hybrids(segment_id: int) -> list[HiddenLayer]:
            """Evaluate the rows that have the explained row's values before `segment_id`."""
            hybrids = np.where(self._segment_ids < segment_id, row_inputs, self._background)
            return run_hidden_layers(parameters, hybrids.reshape(flat_shape) * scales)

        effects = np.zeros(input_deltas.shape)
        for segment_id, states in enumerate(pairwise(map(run_hybrids, range(SEGMENT_COUNT + 1)))):
            multipliers = output_multipliers
            for weights, start, end in reversed([*zip(parameters.weights, *states, strict=False)]):
                multipliers = multiply_matrices(
                    weights.T, multipliers * _compute_secants(start, end)
                )
            is_in_segment = self._segment_ids == segment_id
            np.copyto(effects, multipliers.reshape(effects.shape), where=is_in_segment)
        return (effects * input_deltas).sum(axis=2)


def _compute_secants(start: HiddenLayer, end: HiddenLayer) -> FloatArray:
    """Return the slope of the activation between two states of a layer."""
    widths = end.sums - start.sums
    is_wide = np.abs(widths) > MIN_SECANT_WIDTH
    return np.divide(
        end.activations - start.activations, widths, start.slopes.copy(), where=is_wide
    )
