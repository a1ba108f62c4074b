"""Fit members to bags of a table that is not in memory.

The trainer's dataset is a uniform sample of the table, on which members are validated. The bags
come from all rows, in three stages of tasks: draw the row indices of each bag, read each part of
the table for all bags, and gather each bag to fit its members.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.allocator import release_unused_memory
from bagging_cli.arrays import AnyArray, BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.date import DateColumn
from bagging_cli.dataset.dataset import Dataset, Design
from bagging_cli.dataset.schema import Schema
from bagging_cli.dataset.structure.duplicates import hash_rows
from bagging_cli.dataset.structure.groups import Groups, compute_group_keys
from bagging_cli.dataset.transform import EncodedRows, Transformer
from bagging_cli.ensemble.fitting import Trainer, fit_locally
from bagging_cli.ensemble.member_spec import Executor, FittedMember, MemberSpec
from bagging_cli.ensemble.row_sources import RowBits, RowSource, pack_row_mask
from bagging_cli.errors import BaggingError
from bagging_cli.io.table import Batch, Table, TablePart
from bagging_cli.learners.base import Learner
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.tasks.runner import Stage
from bagging_cli.training.table_samplers import MAX_BAGS_PER_PASS, TableSampler
from bagging_cli.validation.structure import Structure

MIN_BLOCK_BYTES = 16 << 20  # freeing many small arrays would return no memory to the system
# A block of rows has shape (feature_count + 4, row_count). These follow the features.
TARGET, GROUP_KEY, TABLE_INDEX, DRAW_COUNT = range(-4, 0)


class Holdout(NamedTuple):
    """The test rows of a fold, and the related rows that the fold's bags must not contain."""

    table_indices: IndexArray
    group_keys: FloatArray
    start_time: float  # infinite unless the fold is later than its training rows
    excluded_bits: RowBits  # the sample rows on which the fold's members do not vote


@dataclass(frozen=True)
class TableRows(RowSource):
    """A population of all labeled rows of a table, of which the dataset is a sample."""

    table_indices: IndexArray  # of each dataset row
    group_keys: FloatArray | None  # of each dataset row; None if groups have no key
    holdout: Holdout | None = None

    def hold_out(
        self, dataset: Dataset, train_indices: IndexArray, test_indices: IndexArray
    ) -> RowSource | None:
        """Return None if only the sample shows which rows are related to the test rows."""
        group_keys, start_time = np.empty(0), np.inf
        if dataset.design.split_group_ids is not None:
            if self.group_keys is None:
                return None
            group_keys = np.unique(self.group_keys[test_indices])
        if dataset.design.timestamps is not None:
            if not dataset.time_features:
                return None
            times = dataset.feature_values[dataset.time_features.start]
            start_time = float(times[test_indices].min())
            if np.isnan(start_time) or (times[train_indices] >= start_time).any():
                return None
        bits = pack_row_mask(np.bincount(test_indices, minlength=len(dataset)) == 0)
        holdout = Holdout(self.table_indices[test_indices], group_keys, start_time, bits)
        return replace(self, holdout=holdout)


@dataclass(frozen=True)
class _GatheredBag(RowSource):
    """The one bag of a dataset that consists of the rows of that bag."""

    draw_counts: NDArray[np.uint32]
    excluded_bits: RowBits

    def count_draws(self, bag_index: int) -> NDArray[np.uint32]:
        return self.draw_counts

    def get_excluded_bits(self, draw_counts: AnyArray) -> RowBits:
        return self.excluded_bits


def compute_sample_keys(structure: Structure) -> FloatArray | None:
    """Return the keys of `TableRows` for the dataset of `structure`."""
    dataset, group_ids = structure.dataset, structure.dataset.design.split_group_ids
    if structure.groups or group_ids is None:
        return structure.groups.keys if structure.groups else None
    keys = _hash_inputs(dataset.schema, dataset.feature_values)
    return keys if (keys[group_ids] == keys).all() else None  # not so for near-duplicates


def _hash_inputs(schema: Schema, feature_values: FloatArray) -> FloatArray:
    """Return a key that is equal for duplicate rows, which may differ in their dates."""
    slices = schema.iter_feature_slices()
    spans = [span for column, span in slices if not isinstance(column, DateColumn)]
    columns = [values for span in spans for values in feature_values[span]] or feature_values
    return (hash_rows(columns) >> 11).astype(float)


class _BagTask(NamedTuple):
    task_index: int
    bag_index: int
    member_indices: list[int]


@dataclass(frozen=True)
class BagFitter:
    """Reads the bags of `TableRows` from the table of `transformer`, and fits members to them."""

    transformer: Transformer
    group_index: int | None  # the column whose values are held out together
    time_features: slice | None
    tuning_has_groups: bool
    tuning_has_time: bool
    options: tuple[SamplingOptions, LearnerOptions]
    max_thread_count: int
    spec: MemberSpec = field(default_factory=lambda: MemberSpec((), (), [], 1))

    @classmethod
    def build_executor(
        cls,
        table: Table,
        structure: Structure,
        options: tuple[SamplingOptions, LearnerOptions],
        max_thread_count: int,
    ) -> Executor:
        """Return an executor for the split `table`, whose sample is the dataset of `structure`."""
        dataset, groups = structure.dataset, structure.groups
        group_index = table.header.find_column(groups.column) if groups and groups.column else None
        other_indices = [] if group_index is None else [group_index]
        transformer = Transformer(table, dataset.schema, True, other_indices=other_indices)
        design = dataset.tuning_view.design
        design_flags = design.split_group_ids is not None, design.timestamps is not None
        columns = group_index, dataset.time_features
        return cls(transformer, *columns, *design_flags, options, max_thread_count).fit_members

    def fit_members(
        self, learner: Learner, spec: MemberSpec, member_indices: range
    ) -> Iterator[FittedMember]:
        """Yield the fitted members in order. `learner` holds the sample, and not the table."""
        if not all(isinstance(row_source, TableRows) for row_source in spec.row_sources):
            yield from fit_locally(learner, spec, member_indices)
            return
        table, fitter = self.transformer.table, replace(self, spec=spec)
        table.runner.require_libraries(learner.get_library_versions())
        max_thread_count = 1 if learner.uses_processes else self.max_thread_count
        bags = groupby(member_indices, lambda index: index // (len(spec.learner_specs) or 1))
        members_by_bag = [(bag_index, list(indices)) for bag_index, indices in bags]
        for pass_bags in batched(members_by_bag, MAX_BAGS_PER_PASS, strict=False):
            tasks = [_BagTask(index, *bag) for index, bag in enumerate(pass_bags)]
            for members in table.runner.run_stages(
                Stage(BagFitter.draw_bag, fitter, tasks, "", self.max_thread_count),
                Stage(BagFitter.read_part, fitter, table.parts, "Sampling partition"),
                Stage(BagFitter.fit_bag, fitter, tasks, "", max_thread_count),
            ):
                yield from members

    def _get_row_source(self, task: _BagTask) -> TableRows:
        row_source = self.spec.row_sources[task.bag_index % len(self.spec.row_sources)]
        assert isinstance(row_source, TableRows)
        return row_source

    @property
    def _sampler(self) -> TableSampler:
        """The sampler of the table, which is the same for all folds."""
        sampler = self.spec.row_sources[0].sampler
        assert isinstance(sampler, TableSampler)
        return sampler

    def draw_bag(self, task: _BagTask) -> Iterator[tuple[int, Any]]:
        return self._sampler.split_bag(task.task_index, task.bag_index)

    def read_part(self, part: TablePart, inputs: list[Any]) -> Iterator[tuple[int, FloatArray]]:
        """Yield blocks of the drawn rows of `part`, each with the index of its task."""
        if not inputs:
            return
        bags = self._sampler.find_rows(part, self._sampler.designs.read_design(part), inputs)
        is_drawn = np.zeros(part.row_count, bool)
        for draws in bags:
            is_drawn[draws.row_offsets] = True
        if not len(unread_offsets := np.flatnonzero(is_drawn)):
            return
        table = self.transformer.table.select_rows(part.row_offset + unread_offsets)
        transformer = self.transformer.replace_table(table.select_part(part))
        blocks = transformer.map_batches(self._build_block)
        for block in _merge_blocks(blocks):
            offsets, unread_offsets = np.split(unread_offsets, [block.shape[1]])
            block[TABLE_INDEX] = part.row_offset + offsets
            for task_index, row_offsets, draw_counts in bags:
                span = slice(*np.searchsorted(row_offsets, [offsets[0], offsets[-1] + 1]))
                bag_block = block.take(np.searchsorted(offsets, row_offsets[span]), axis=1)
                bag_block[DRAW_COUNT] = draw_counts[span]
                yield task_index, bag_block

    def _build_block(self, batch: Batch, encoded_rows: EncodedRows) -> FloatArray:
        schema, feature_values = self.transformer.schema, encoded_rows.feature_values
        for column, feature_slice in schema.iter_feature_slices():
            if column.levels:  # members need a level for the values that the survey omitted
                codes = feature_values[feature_slice.start]
                codes[codes % 1 != 0] = column.levels.index("") if "" in column.levels else 0
        if self.group_index is None:
            keys = _hash_inputs(schema, feature_values)
        else:
            keys = compute_group_keys(self.transformer.read_text_column(batch, self.group_index))
        return np.vstack([feature_values, encoded_rows.targets, keys, np.empty((2, len(batch)))])

    def fit_bag(self, task: _BagTask, blocks: list[FloatArray]) -> Sequence[FittedMember]:
        """Fit the members of `task` to the rows in `blocks`."""
        row_source = self._get_row_source(task)
        holdout = row_source.holdout
        rows = np.hstack([self._filter_rows(block, holdout) for block in blocks])
        blocks.clear()
        if not rows.size:
            raise BaggingError("a bag has no row outside its validation fold. Raise `size`.")
        schema, time_features, design = self.transformer.schema, self.time_features, Design()
        if self.tuning_has_groups:
            design = replace(design, split_group_ids=Groups.from_keys(rows[GROUP_KEY]).codes)
        if self.tuning_has_time and time_features:
            design = replace(design, timestamps=rows[time_features.start])
        dataset = Dataset(schema, rows[:TARGET], rows[TARGET], design, time_features=time_features)
        if holdout:
            bits = holdout.excluded_bits
        else:
            bits = pack_row_mask(np.isin(row_source.table_indices, rows[TABLE_INDEX]))
        draw_counts = rows[DRAW_COUNT].astype(np.uint32)
        bag = _GatheredBag(row_source.sampler, len(dataset), draw_counts, bits)
        learner = Trainer(dataset, *self.options).learner
        spec = replace(self.spec, row_sources=[bag])
        members = [spec.fit_member(learner, index) for index in task.member_indices]
        del learner, dataset, rows
        release_unused_memory()
        return members

    def _filter_rows(self, block: FloatArray, holdout: Holdout | None) -> FloatArray:
        """Return the labeled rows of `block` that are unrelated to the rows of `holdout`."""
        is_dropped: BoolArray = np.isnan(block[TARGET])
        if self.transformer.schema.target.is_classification:
            is_dropped |= block[TARGET] < 0
        if holdout:
            is_dropped |= _is_in_sorted(block[TABLE_INDEX], holdout.table_indices)
            is_dropped |= _is_in_sorted(block[GROUP_KEY], holdout.group_keys)
            if self.time_features:
                is_dropped |= block[self.time_features.start] >= holdout.start_time
        return block.compress(~is_dropped, axis=1) if is_dropped.any() else block


def _merge_blocks(blocks: Iterable[FloatArray]) -> Iterator[FloatArray]:
    """Concatenate consecutive `blocks` up to at least MIN_BLOCK_BYTES."""
    pending_blocks = []
    for block in blocks:
        pending_blocks.append(block)
        if sum(block.nbytes for block in pending_blocks) >= MIN_BLOCK_BYTES:
            yield np.hstack(pending_blocks)
            pending_blocks = []
    if pending_blocks:
        yield np.hstack(pending_blocks)


def _is_in_sorted(values: FloatArray, sorted_values: AnyArray) -> BoolArray:
    """Return `np.isin(values, sorted_values)`, without sorting `sorted_values` in each call."""
    start_indices = np.searchsorted(sorted_values, values, "left")
    return (np.searchsorted(sorted_values, values, "right") > start_indices) & ~np.isnan(values)
