"""Convert features to the scaled numbers, indicators and embedding indices that a network reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.words import WORDS_PER_BITSET
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.schema import Schema
from bagging_cli.learners.net.layers import EMBEDDING_SIZE, PROJECTION_SIZE, EncodedRows
from bagging_cli.learners.net.selection import InputSelection

CLIP_BOUND = 3  # Scaled numbers approach this magnitude smoothly. It is part of the bundle format.
MAX_SCALED_VALUE = 1e9  # prevents overflow in the smooth clipping
# Rarer levels, and those beyond the most frequent MAX_EMBEDDING_COUNT, share one embedding.
MIN_LEVEL_ROW_COUNT, MAX_EMBEDDING_COUNT = 2, 32_768


@dataclass(frozen=True)
class InputEncoder:
    """The preprocessing of one network. The `_features` arrays hold uint32 feature indices."""

    number_features: AnyArray
    number_statistics: FloatArray  # (4, number_count): minimum, maximum, median and scale
    missing_features: AnyArray  # the numbers that have a missing value indicator
    word_features: AnyArray
    word_bits: AnyArray
    category_features: AnyArray
    # For each category, the embedding index of each level and then of a missing or unseen level.
    level_embeddings: AnyArray
    level_counts: IndexArray  # (category_count,)

    @classmethod
    def from_rows(
        cls, dataset: Dataset, selection: InputSelection, row_indices: IndexArray
    ) -> InputEncoder:
        """Fit an encoder of the inputs in `selection` to the rows at `row_indices`."""
        statistics, missing_features = [], []
        for i in selection.numbers:
            values = dataset.feature_values[i, row_indices]
            statistics.append(_compute_statistics(values[~np.isnan(values)]))
            if np.isnan(values).any():
                missing_features.append(i)
        level_embeddings: list[int] = []
        level_counts = dataset.schema.level_counts[selection.categories]
        embedding_offset = 0
        for i, level_count in zip(selection.categories, level_counts, strict=True):
            codes = _to_level_codes(dataset.feature_values[i, row_indices], level_count)
            row_counts = np.bincount(codes, minlength=level_count + 1)
            indices = _assign_embeddings(row_counts, MAX_EMBEDDING_COUNT // len(level_counts))
            level_embeddings += (embedding_offset + indices).tolist()
            embedding_offset += int(indices.max()) + 1
        word_features, word_bits = np.array(selection.words, np.uint32).reshape(-1, 2).T
        return cls(
            np.array(selection.numbers, np.uint32),
            np.reshape(statistics, (-1, 4)).T,
            np.array(missing_features, np.uint32),
            word_features,
            word_bits,
            np.array(selection.categories, np.uint32),
            np.array(level_embeddings, np.uint32),
            level_counts,
        )

    @property
    def scalar_features(self) -> AnyArray:
        """The feature index of each scalar input."""
        return np.concatenate([self.number_features, self.missing_features, self.word_features])

    @property
    def embedding_count(self) -> int:
        return int(self.level_embeddings.max()) + 1 if len(self.level_embeddings) else 0

    @cached_property
    def _level_offsets(self) -> IndexArray:
        """The offset of each category in `level_embeddings`."""
        return np.cumsum(self.level_counts + 1) - (self.level_counts + 1)

    @property
    def shared_indices(self) -> AnyArray:
        """The index of each category's first embedding, which its rare levels share."""
        end_indices = np.maximum.reduceat(self.level_embeddings, self._level_offsets) + 1
        return np.insert(end_indices, 0, 0)[:-1]

    def list_input_features(self, periodic_count: int) -> AnyArray:
        """Return the feature index of each input of the first layer."""
        periodic_features = self.number_features[:periodic_count].repeat(PROJECTION_SIZE)
        category_features = self.category_features.repeat(EMBEDDING_SIZE)
        return np.concatenate([self.scalar_features, periodic_features, category_features])

    def encode_rows(self, feature_values: FloatArray, row_indices: IndexArray) -> EncodedRows:
        """Encode the rows at `row_indices`. Numbers are clipped to their range in training."""

        def read_features(feature_indices: AnyArray) -> FloatArray:
            offsets = feature_indices[:, None] * np.int64(feature_values.shape[1])
            return feature_values.take(offsets + row_indices)

        minimums, maximums, medians, scales = self.number_statistics[:, :, None]
        with np.errstate(over="ignore"):
            numbers = (
                read_features(self.number_features).clip(minimums, maximums) - medians
            ) / scales
        numbers = numbers.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        numbers[np.isnan(numbers)] = 0
        numbers /= np.sqrt(1 + (numbers / CLIP_BOUND) ** 2)
        is_missing = np.isnan(read_features(self.missing_features))
        bitsets = np.fmax(read_features(self.word_features), 0).clip(max=2**WORDS_PER_BITSET)
        has_word = bitsets.astype(np.uint64) >> self.word_bits[:, None] & 1
        codes = _to_level_codes(read_features(self.category_features), self.level_counts[:, None])
        embedding_indices = self.level_embeddings.take(self._level_offsets[:, None] + codes)
        scalars = np.vstack([numbers, is_missing, has_word])
        return EncodedRows(scalars.T, embedding_indices.T.astype("i4", "C"))

    def is_valid(self, schema: Schema) -> bool:
        """Return whether the arrays are consistent with each other and with `schema`."""
        minimums, maximums, _, scales = self.number_statistics
        return bool(
            (self.scalar_features < len(schema.level_counts)).all()
            and len(scales) == len(self.number_features)
            and np.isfinite(self.number_statistics).all()
            and ((scales > 0) & (minimums <= maximums)).all()
            and len(self.word_bits) == len(self.word_features)
            and (self.word_bits < WORDS_PER_BITSET).all()
            and len(self.level_embeddings) == (self.level_counts + 1).sum()
            and self.embedding_count < 2**31
        )


def _compute_statistics(values: FloatArray) -> tuple[float, float, float, float]:
    """Return the minimum, maximum, median and scale of `values`.

    The scale is the interquartile range or, if that is 0, the median nonzero absolute deviation.
    """
    values = np.sort(values)
    lower, median, upper = values[len(values) * np.arange(1, 4) // 4]
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(values[values != median] - median))
        scale = (upper - lower) or (deviations[len(deviations) // 2] if len(deviations) else 1)
    return values[0], values[-1], median, min(scale, np.finfo(float).max)


def _to_level_codes(values: FloatArray, level_counts: AnyArray) -> IndexArray:
    """Return `values` as integers, with `level_counts` for a missing or unseen level."""
    is_level = (values >= 0) & (values < level_counts) & (values == np.floor(values))
    return np.where(is_level, values, level_counts).astype(np.int64)


def _assign_embeddings(row_counts: IndexArray, max_count: int) -> IndexArray:
    """Return an embedding index for each level. Levels with low `row_counts` share index 0."""
    frequent_codes = np.argsort(-row_counts, kind="stable")[:max_count]
    frequent_codes = frequent_codes[row_counts[frequent_codes] >= MIN_LEVEL_ROW_COUNT]
    indices = np.zeros(len(row_counts), np.int64)
    indices[frequent_codes] = np.arange(1, len(frequent_codes) + 1)
    return indices
