"""Convert vote fractions to calibrated class probabilities."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.records import Key

EXPONENT_BIT_COUNT = 8  # The exponent has this many binary digits after the point.
MAX_EXPONENT = 16  # With the bounds in `is_valid`, this keeps the sum of a row's scores finite.
# Puts the majority class strictly first, and preserves the order of rows by their vote fractions.
TIE_MARGIN = 1e-6


@dataclass(frozen=True)
class ProbabilityCalibration:
    """A map from the vote fractions of a row to its class probabilities.

    The probability of class k is proportional to

        class_weights[k] * (fraction[k] + offsets[k] / sqrt(vote_count)) ** exponent

    The offsets shrink like the standard error of a vote fraction. One map therefore applies both
    to out-of-bag rows, which have few votes, and to new rows, on which all members vote.
    """

    offsets: Annotated[list[float], Key("offsets")]
    exponent: Annotated[float, Key("exponent")]
    class_weights: Annotated[list[float], Key("weights")]
    # Whether the score of the majority class is raised to the row's highest score.
    ranks_majority_first: Annotated[bool, Key("majority_first")]

    def is_valid(self, class_count: int) -> bool:
        """Return whether every field is in range, for a target with `class_count` classes."""
        return (
            len(self.offsets) == len(self.class_weights) == class_count > 0
            and 0 < self.exponent <= MAX_EXPONENT
            and all(0 < offset < 1e6 for offset in self.offsets)
            and all(1e-150 < weight < 1e150 for weight in self.class_weights)
        )

    def compute_probabilities(
        self, fractions: FloatArray, vote_counts: FloatArray, majority_codes: IndexArray
    ) -> FloatArray:
        """Return the probabilities for `fractions`, both in shape (row_count, class_count)."""
        smoothed_fractions = fractions + np.divide(self.offsets, np.sqrt(vote_counts)[:, None])
        scores = _raise_to_power(smoothed_fractions, self.exponent) * self.class_weights
        if self.ranks_majority_first:
            cell_indices = np.arange(len(scores)), majority_codes
            scores[cell_indices] = scores.max(axis=1) * (1 + TIE_MARGIN * fractions[cell_indices])
        return scores / scores.sum(axis=1, keepdims=True)


def _raise_to_power(bases: FloatArray, exponent: float) -> FloatArray:
    """Return `bases ** exponent`, for an `exponent` with EXPONENT_BIT_COUNT fractional bits.

    Products and square roots round identically on every processor, and `np.power` does not.
    """
    powers = np.ones_like(bases)
    for _ in range(int(exponent)):
        powers *= bases
    for _ in range(EXPONENT_BIT_COUNT):
        bases, exponent = np.sqrt(bases), 2 * (exponent % 1)
        if exponent >= 1:
            powers *= bases
    return powers
