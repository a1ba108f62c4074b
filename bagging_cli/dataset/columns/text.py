"""Free-text columns. The features are a word count, a bitset of words, and a checksum.

The checksum is used only in duplicate detection, to distinguish texts that contain the same
vocabulary words.
"""

import zlib
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated

import numpy as np
import pyarrow.compute as pc

from bagging_cli.arrays import BoolArray, IndexArray
from bagging_cli.dataset.columns import encoder as base
from bagging_cli.dataset.columns import words as tokenizer
from bagging_cli.dataset.columns.encoder import Column, FeatureSpec, FileHints, RawColumn
from bagging_cli.dataset.columns.identifiers import has_id_name, is_nearly_unique
from bagging_cli.dataset.columns.words import count_bitsets, pack_words, split_words
from bagging_cli.io import arrow
from bagging_cli.io.arrow import Strings, from_numpy, to_numpy
from bagging_cli.literals import MISSING_TOKENS
from bagging_cli.options import ReadOptions
from bagging_cli.records import Key

MAX_VOCABULARY_SIZE = 100 * tokenizer.WORDS_PER_BITSET  # limits a column to 100 bitsets
MIN_DOCUMENT_FREQUENCY = 3  # in distinct cells; a rarer word would identify its rows
MAX_WORD_BYTES = 60  # a heuristic: a longer token is not a word
VOCABULARY_SAMPLE_BYTES = 1 << 24  # bounds the text that word frequencies are counted on
CHUNK_BYTES = 1 << 22  # bounds the text that is tokenized at once, and thus the memory

# Heuristics that distinguish free text from a category.
MIN_DISTINCT_COUNT = 20  # a column with fewer distinct values is a category
MAX_ROWS_PER_VALUE = 4  # so is a column whose values repeat more often on average
DETECTION_SAMPLE_SIZE = 200  # the approximate number of values whose words are counted
MIN_MEAN_WORDS_IF_UNIQUE = 2.5  # per cell, if nearly all values are distinct
MIN_MEAN_WORDS_IF_REPEATED = 5  # per cell, otherwise
WORD_PATTERN = rf"{tokenizer.UNSPACED_SCRIPTS}{{2}}|\pL\S+"


@dataclass(frozen=True)
class TextColumn(Column):
    """A free-text column, whose vocabulary `words` is in descending order of frequency."""

    type = "text"
    words: Annotated[list[str], Key("words")] = field(default_factory=list)

    def is_valid(self) -> bool:
        return len(set(self.words)) == len(self.words) <= MAX_VOCABULARY_SIZE


class TextEncoder(base.Encoder[TextColumn]):
    """Encodes each cell as a binary bag of words."""

    def __init__(self, column: TextColumn, options: ReadOptions) -> None:
        super().__init__(column, options)
        self._vocabulary = arrow.to_string_array(column.words)

    @classmethod
    def infer_column(cls, raw_column: RawColumn, hints: FileHints) -> Column | None:
        text = raw_column.text
        row_count = text.count_rows(~raw_column.numbers.is_missing)
        has_few_values = text.value_count < max(MIN_DISTINCT_COUNT, row_count / MAX_ROWS_PER_VALUE)
        if has_few_values or has_id_name(raw_column.name):
            return None
        sample_values = _sample_values(text.values, text.value_count // DETECTION_SAMPLE_SIZE)
        sample_values = pc.utf8_slice_codeunits(sample_values, 0, 200)
        is_unique = is_nearly_unique(raw_column)
        min_word_count = MIN_MEAN_WORDS_IF_UNIQUE if is_unique else MIN_MEAN_WORDS_IF_REPEATED
        if to_numpy(pc.count_substring_regex(sample_values, WORD_PATTERN)).mean() < min_word_count:
            return None
        return column if (column := infer_text(raw_column)).words else None

    @staticmethod
    def get_feature_specs(column: TextColumn) -> list[FeatureSpec]:
        bitset_specs = [FeatureSpec(column, "word_bits")] * count_bitsets(len(column.words))
        return [FeatureSpec(column, "word_count"), *bitset_specs, FeatureSpec(column, "checksum")]

    def encode_column(self, raw_column: RawColumn) -> base.Encoding:
        values, bitset_count = raw_column.text.values, count_bitsets(len(self._vocabulary))
        bitsets, checksums = np.empty((bitset_count, len(values)), np.uint64), np.empty(len(values))
        chunk_ids = _get_byte_sizes(values).cumsum() // CHUNK_BYTES
        chunk_starts = np.flatnonzero(np.diff(chunk_ids, prepend=-1)).tolist()
        for start, end in pairwise([*chunk_starts, len(values)]):
            words, cell_indices = split_words(values[start:end])
            checksums[start:end] = _hash_cells(words, np.bincount(cell_indices, None, end - start))
            matches = pc.index_in(words, self._vocabulary)
            word_codes, is_known = to_numpy(matches.drop_null()), to_numpy(matches.is_valid())
            bitset_shape = bitset_count, end - start
            bitsets[:, start:end] = pack_words(word_codes, cell_indices[is_known], bitset_shape)
        word_counts = np.bitwise_count(bitsets).sum(axis=0, dtype=float)
        word_counts[_find_missing_values(raw_column)] = np.nan
        extra_features = (feature[raw_column.text.codes] for feature in (*bitsets, checksums))
        return base.Encoding(word_counts[raw_column.text.codes], extra_features=extra_features)


def infer_text(column: RawColumn) -> TextColumn:
    """Infer a `TextColumn` whose vocabulary is selected by document frequency in `column`.

    The selection is independent of the target, which prevents target leakage.
    """
    is_missing = _find_missing_values(column)
    values = arrow.filter_cells(column.text.values, ~is_missing)
    stride = 1 + int(_get_byte_sizes(values).sum()) // VOCABULARY_SAMPLE_BYTES
    words, cell_indices = split_words(_sample_values(values, stride))
    tokens = words.dictionary_encode()
    word_cell_keys = np.sort(to_numpy(tokens.indices).astype(np.int64) << 32 | cell_indices)
    cell_counts = np.bincount(word_cell_keys[np.diff(word_cell_keys, prepend=-1) > 0] >> 32)
    word_lengths = to_numpy(pc.binary_length(tokens.dictionary))
    has_valid_length = (word_lengths > 0) & (word_lengths <= MAX_WORD_BYTES)
    is_usable = (cell_counts >= MIN_DOCUMENT_FREQUENCY) & has_valid_length
    usable_words = arrow.filter_cells(tokens.dictionary, is_usable).to_pylist()
    ranked_words = sorted(zip((-cell_counts[is_usable]).tolist(), usable_words, strict=True))
    vocabulary = [word for _, word in ranked_words[:MAX_VOCABULARY_SIZE]]
    return TextColumn(column.name, column.text.count_rows(is_missing), words=vocabulary)


def _hash_cells(words: Strings, word_counts: IndexArray) -> list[int]:
    """Return the CRC-32 checksum of the words in each cell.

    `words` is the concatenation of all cells, and `word_counts` is the number of words per cell.
    """
    word_offsets, word_bytes = arrow.get_string_buffers(words)
    cell_offsets = word_offsets[np.append(0, word_counts.cumsum())].tolist()
    return [zlib.crc32(word_bytes.data[start:end]) for start, end in pairwise(cell_offsets)]


def _find_missing_values(column: RawColumn) -> BoolArray:
    markers = arrow.to_string_array(["", *MISSING_TOKENS, *column.options.na])
    return to_numpy(pc.is_in(column.text.values, markers))


def _sample_values(values: Strings, stride: int) -> Strings:
    return values if stride <= 1 else values.take(from_numpy(np.arange(0, len(values), stride)))


def _get_byte_sizes(values: Strings) -> IndexArray:
    """Return the size of each of `values` in bytes, capped at MAX_CELL_LENGTH."""
    return np.diff(arrow.get_string_buffers(values)[0]).clip(max=tokenizer.MAX_CELL_LENGTH)
