"""Select the generated features of a boosted member, from the rows of its bag alone.

A short pilot model ranks the features. The candidates are the arithmetic pairs of its most
important numbers, and the target statistics of its most important categories and their crosses.
"""

from collections.abc import Iterator
from heapq import nlargest
from itertools import chain, combinations, combinations_with_replacement, islice, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners.association import SAMPLE_ROW_COUNT, score_association
from bagging_cli.learners.base import Bag
from bagging_cli.learners.boost.generated import (
    ARITHMETIC_FUNCTIONS,
    GeneratedFeature,
    Operation,
    compute_cross_keys,
)
from bagging_cli.learners.target_statistics import TargetEncoder
from bagging_cli.sampling import draw_subset

MAX_NUMBER_COUNT, MAX_CATEGORY_COUNT = 10, 7
MAX_CROSS_KEY_COUNT = 1 << 15  # bounds the bytes of a cross; its rarest pairs are omitted


class Pilot(NamedTuple):
    """The results of a short boosted model on a bag."""

    feature_gains: FloatArray  # (feature_count,): the total gain of each feature's splits
    residuals: FloatArray  # (output_count, distinct_row_count)


class GeneratedColumn(NamedTuple):
    """A generated feature and its training values.

    The values of a cross are cross-fitted, and are 0 for a pair of levels that no other row has.
    """

    feature: GeneratedFeature
    row_values: FloatArray  # (dataset_row_count,)

    def find_missing_rows(self, row_indices: IndexArray) -> BoolArray:
        """Return the mask of the `row_indices` that train the branches of a missing value."""
        values = self.row_values[row_indices]
        return values == 0 if self.feature.operation == Operation.CROSS else np.isnan(values)


class _Candidate(NamedTuple):
    score: float
    feature: GeneratedFeature
    out_of_fold_values: FloatArray | None = None  # of a cross, for the distinct rows of the bag


def select_generated_columns(
    dataset: Dataset, bag: Bag, pilot: Pilot, max_count: int
) -> list[GeneratedColumn]:
    """Return the `max_count` candidates that best explain the residuals of `pilot`."""
    search = _CandidateSearch(dataset, bag, pilot)
    candidates = chain(search.iter_arithmetic_pairs(), search.iter_crosses())
    columns = []
    for _, feature, out_of_fold_values in nlargest(max_count, candidates, attrgetter("score")):
        if out_of_fold_values is None:
            row_values = feature.compute_values(dataset.feature_values)
        else:
            row_values, is_drawn = np.empty(len(dataset)), bag.draw_counts > 0
            operands = dataset.feature_values[[feature.left_index, feature.right_index]]
            row_values[is_drawn] = out_of_fold_values
            row_values[~is_drawn] = np.nan_to_num(feature.apply_operation(*operands[:, ~is_drawn]))
        columns.append(GeneratedColumn(feature, row_values))
    return columns


class _CandidateSearch:
    """Scores candidates by their association with the pilot's residuals, on a sample of the bag."""

    def __init__(self, dataset: Dataset, bag: Bag, pilot: Pilot) -> None:
        self._dataset, self._encoder = dataset, TargetEncoder(dataset, bag)
        self._sample_indices = draw_subset(bag.seed, pilot.residuals.shape[1], SAMPLE_ROW_COUNT)
        residuals = pilot.residuals[:, self._sample_indices]
        residuals = residuals - residuals.mean(axis=1, keepdims=True)
        self._residuals = residuals / (np.sqrt((residuals**2).sum(axis=0).mean()) or 1)
        ranked_indices = np.argsort(-pilot.feature_gains, kind="stable")
        ranked_indices = ranked_indices[: np.count_nonzero(pilot.feature_gains)]
        is_category = dataset.schema.level_counts[ranked_indices] > 0
        self._number_indices: list[int] = ranked_indices[~is_category].tolist()
        self._category_indices: list[int] = ranked_indices[is_category].tolist()

    def iter_arithmetic_pairs(self) -> Iterator[_Candidate]:
        """Yield each operation on two important numbers, scored relative to the better operand."""
        row_indices = self._encoder.row_indices[self._sample_indices]
        samples = ((i, self._dataset.feature_values[i, row_indices]) for i in self._number_indices)
        # One split on a binary feature already expresses its interactions.
        multivalued_samples = ((i, values) for i, values in samples if len(np.unique(values)) > 2)
        operands = dict(islice(multivalued_samples, MAX_NUMBER_COUNT))
        operand_scores = {i: self._score_values(values) for i, values in operands.items()}
        for (left, right), operation in product(combinations(operands, 2), ARITHMETIC_FUNCTIONS):
            feature = GeneratedFeature(operation, left, right)
            score = self._score_values(feature.apply_operation(operands[left], operands[right]))
            yield _Candidate(score - max(operand_scores[left], operand_scores[right]), feature)

    def iter_crosses(self) -> Iterator[_Candidate]:
        """Yield each cross of two important categories whose level means differ significantly.

        The cross of a category with itself is its target statistic.
        """
        encoder, feature_values = self._encoder, self._dataset.feature_values
        for pair in combinations_with_replacement(self._category_indices[:MAX_CATEGORY_COUNT], 2):
            row_keys = compute_cross_keys(*feature_values[np.ix_(pair, encoder.row_indices)])
            keys, codes, row_counts = np.unique(row_keys, return_inverse=True, return_counts=True)
            is_stored = np.zeros(len(keys), bool)
            is_stored[np.argsort(-row_counts, kind="stable")[:MAX_CROSS_KEY_COUNT]] = True
            for y in encoder.target_columns:
                if encoding := encoder.encode_levels(codes, len(keys), y):
                    level_values = encoding.level_values[is_stored].astype(np.float32)
                    feature = GeneratedFeature(
                        Operation.CROSS, *pair, keys[is_stored], level_values
                    )
                    values = encoding.out_of_fold_values * is_stored[codes]
                    score = self._score_values(values[self._sample_indices])
                    yield _Candidate(score, feature, values)

    def _score_values(self, sample_values: FloatArray) -> float:
        return score_association(sample_values, False, self._residuals)
