"""Detect new rows that repeat each other more often than the training rows did."""

import zlib
from collections.abc import Sequence

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.checks.findings import Finding
from bagging_cli.dataset.columns.cells import TextCells, split_text_blocks
from bagging_cli.dataset.joint_profile import JointProfile
from bagging_cli.dataset.reference import PRIOR_COUNT, compute_critical_value, compute_rate_evidence
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.structure.duplicates import RowHashArray, hash_rows
from bagging_cli.io.arrow import Strings
from bagging_cli.io.table import Batch

MAX_DISTINCT_COUNT = 100_000  # bounds the memory of a `RepeatCounter`
# The remaining constants are heuristics.
MIN_REPEAT_EXCESS = 0.1  # the fraction of repeated rows, above the expected fraction
# Chance gives at most a third of the distinct rows any one multiplicity above 1.
MIN_EQUAL_FRACTION, MIN_DISTINCT_COUNT = 0.8, 12


def hash_input_rows(
    batch: Batch, column_indices: Sequence[int], schema: Schema, feature_values: FloatArray
) -> RowHashArray:
    """Return a hash of the inputs of each row. `column_indices` locates the inputs in `batch`.

    Different unseen levels can have the same feature value, so their text is hashed instead.
    """
    columns = list(feature_values)
    feature_indices = np.cumsum([0, *schema.feature_counts[:-1]])
    category_indices = np.flatnonzero(schema.level_counts[feature_indices]).tolist()
    for block in split_text_blocks(category_indices, len(batch)):
        codes = feature_values[feature_indices.take(block)]
        is_unseen = codes != np.floor(codes)
        if indices := np.flatnonzero(is_unseen.any(axis=1)).tolist():
            strings = batch.read_columns([column_indices[block[i]] for i in indices])
            for i, cells in zip(indices, TextCells.from_columns(strings), strict=True):
                keys = cells.map_values(_compute_keys)[cells.codes]
                columns[feature_indices[block[i]]] = np.where(is_unseen[i], keys, codes[i])
    return hash_rows(columns)


def _compute_keys(values: Strings) -> FloatArray:
    """Return a checksum of each of `values`, which is negative to differ from all level codes."""
    return -1.0 - np.array([zlib.crc32(text.encode()) for text in values.to_pylist()])


class RepeatCounter:
    """The multiplicities of the MAX_DISTINCT_COUNT distinct rows with the lowest hashes."""

    def __init__(self) -> None:
        self._hashes, self._counts = np.empty(0, np.uint64), np.empty(0, np.int64)

    def add_hashes(self, hashes: RowHashArray) -> None:
        if len(self._hashes) == MAX_DISTINCT_COUNT:
            hashes = hashes[hashes <= self._hashes[-1]]
        distinct_hashes, codes = np.unique(np.append(self._hashes, hashes), return_inverse=True)
        counts = np.bincount(codes, np.append(self._counts, np.ones(len(hashes))))
        self._hashes = distinct_hashes[:MAX_DISTINCT_COUNT]
        self._counts = counts[:MAX_DISTINCT_COUNT].astype(np.int64)

    def compare_with_training(self, profile: JointProfile, row_count: int) -> list[Finding]:
        """Return a finding if the `row_count` new rows repeat more often than `profile` allows."""
        sample_size = int(self._counts.sum())
        repeat_count = sample_size - len(self._counts)
        # The fraction of chance repeats grows at most in proportion to the row count.
        growth = max(row_count / profile.row_count, 1)
        train_count = (profile.repeat_count + PRIOR_COUNT) * growth
        rate, max_rate = repeat_count / sample_size, train_count / profile.row_count
        evidence = compute_rate_evidence(repeat_count, sample_size, train_count, profile.row_count)
        if rate < max_rate + MIN_REPEAT_EXCESS or evidence <= compute_critical_value(1):
            return []
        train_rate = profile.repeat_count / profile.row_count
        message = f"{rate:.0%} of the rows repeat an earlier row, against {train_rate:.0%}"
        return [Finding("duplicate", None, f"{message} in training.")]

    def find_repeated_table(self) -> list[Finding]:
        """Return a finding if nearly all distinct rows occur equally often, and more than once."""
        multiplicities, frequencies = np.unique(self._counts, return_counts=True)
        multiplicity, frequency = multiplicities[frequencies.argmax()], frequencies.max()
        min_frequency = max(MIN_EQUAL_FRACTION * len(self._counts), MIN_DISTINCT_COUNT)
        if multiplicity == 1 or frequency < min_frequency:
            return []
        message = f"{frequency / len(self._counts):.0%} of the distinct rows occur exactly"
        return [Finding("duplicate", None, f"{message} {multiplicity:,} times.")]
