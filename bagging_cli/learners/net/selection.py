"""Select the inputs of a network. The limits bound its cost on a wide table.

Above a limit, inputs are ranked by a chi-square statistic of their association with the target.
"""

from typing import NamedTuple

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.columns.words import find_rows_by_bit
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners.association import SAMPLE_ROW_COUNT, score_association
from bagging_cli.learners.base import Bag
from bagging_cli.sampling import draw_subset

MAX_NUMBER_COUNT, MAX_PERIODIC_COUNT, MAX_CATEGORY_COUNT, MAX_WORD_COUNT = 512, 48, 64, 512
MIN_WORD_ROW_COUNT = 3  # A heuristic: the weights of a rarer word would only fit noise.


class InputSelection(NamedTuple):
    """The indices of the features that a network reads."""

    numbers: list[int]
    periodic_count: int  # the number of leading `numbers` that also have a periodic embedding
    categories: list[int]
    words: list[tuple[int, int]]  # (feature_index, bit_index)


def select_inputs(dataset: Dataset, bag: Bag, row_indices: IndexArray) -> InputSelection:
    """Select among the features of `bag` that are not constant in the rows at `row_indices`."""
    schema, feature_values = dataset.schema, dataset.feature_values
    level_counts = schema.level_counts
    sample_indices = row_indices[draw_subset(bag.seed, len(row_indices), SAMPLE_ROW_COUNT)]
    y_sample = schema.target.standardize_values(dataset.targets[sample_indices])

    def limit_features(feature_indices: list[int], max_count: int) -> list[int]:
        if len(feature_indices) <= max_count:
            return feature_indices
        scores = [
            score_association(feature_values[i, sample_indices], level_counts[i] > 0, y_sample)
            for i in feature_indices
        ]
        return _keep_highest(feature_indices, scores, max_count)

    numbers, categories, multivalued_numbers = list[int](), list[int](), set[int]()
    for i in bag.feature_indices:
        if not schema.scalar_mask[i]:
            continue
        values = feature_values[i, row_indices]
        minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
        if not np.isnan(minimum) and (values != minimum).any():
            (categories if level_counts[i] else numbers).append(i)
            if ((minimum < values) & (values < maximum)).any():
                multivalued_numbers.add(i)
    numbers = limit_features(numbers, MAX_NUMBER_COUNT)
    periodic = limit_features([i for i in numbers if i in multivalued_numbers], MAX_PERIODIC_COUNT)
    return InputSelection(
        periodic + [i for i in numbers if i not in periodic],
        len(periodic),
        limit_features(categories, MAX_CATEGORY_COUNT),
        _select_words(dataset, bag, row_indices),
    )


def _select_words(dataset: Dataset, bag: Bag, row_indices: IndexArray) -> list[tuple[int, int]]:
    y = dataset.schema.target.standardize_values(dataset.targets[row_indices])
    words, scores = [], []
    for i in filter(dataset.schema.bitset_mask.__getitem__, bag.feature_indices):
        rows_by_bit = find_rows_by_bit(dataset.feature_values[i, row_indices])
        for bit_index, word_rows in enumerate(rows_by_bit):
            if MIN_WORD_ROW_COUNT <= len(word_rows) < len(row_indices):
                words.append((i, bit_index))
                scores.append((y[:, word_rows].sum(axis=1) ** 2).sum() / len(word_rows))
    return _keep_highest(words, scores, MAX_WORD_COUNT)


def _keep_highest[Item](items: list[Item], scores: list[float], max_count: int) -> list[Item]:
    """Return the `max_count` items with the highest `scores`, in their original order."""
    return [items[i] for i in np.sort(np.argsort(np.negative(scores), kind="stable")[:max_count])]
