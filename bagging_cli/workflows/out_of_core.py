"""Decide whether training loads a table or reads it by partition, and sample it in that case.

The memory budget chooses only the bag size. How the table is read follows from the table and the
bag size, so a given size gives the same bundle on any machine or cluster.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagging_cli.allocator import return_freed_blocks
from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.training import TrainingTable, read_training_table
from bagging_cli.dataset.unlabeled import report_unlabeled_rows
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import HeldOutPredictions
from bagging_cli.errors import BaggingError
from bagging_cli.io.table import Table
from bagging_cli.options import FitOptions, SamplingOptions
from bagging_cli.sampling import draw_subset
from bagging_cli.tasks.runner import TaskRunner
from bagging_cli.training.footprint import estimate_row_bytes, estimate_row_cell_count
from bagging_cli.training.target_summary import summarize_target, validate_target_sign
from bagging_cli.training.tuning_defaults import apply_tuning_defaults
from bagging_cli.validation.structure import Structure
lazy from bagging_cli.dataset.part_designs import PartDesigns
lazy from bagging_cli.dataset.prescan import Prescan, prescan_table
lazy from bagging_cli.dataset.survey import survey_table
lazy from bagging_cli.training.partitioned_bags import BagFitter, TableRows, compute_sample_keys
lazy from bagging_cli.training.partitioned_votes import ScoredRows
lazy from bagging_cli.training.table_samplers import TableSampler

log = logging.getLogger(__name__)

MAX_IN_MEMORY_CELL_COUNT = 10_000_000  # A table of up to this size is always loaded completely.
# A heuristic: if a fractional size makes the bags overlap, loading pays up to this multiple of it.
OVERLAP_FACTOR = 10
MAX_BAG_FRACTION = 0.5  # Larger bags would take nearly as much memory as the table.
SAMPLE_CELL_COUNT, MIN_SAMPLE_ROW_COUNT = 2_000_000, 1000
# The sample consists of runs of adjacent rows, in which row numbers, groups and duplicates show.
SAMPLE_RUN_LENGTH = 4
MAX_SCORED_ROW_COUNT = 1_000_000  # Bounds the memory of the out-of-bag predictions.


def plan_training(table: Table, options: FitOptions) -> tuple[FitOptions, PartitionedTable | None]:
    """Return `options` with a size that fits in memory, and None if `table` is to be loaded."""
    if table.is_in_memory:
        return options, None
    partitioned_table = PartitionedTable(table, options)
    if max_size := partitioned_table.find_max_size():
        options = partitioned_table.options = _limit_size(partitioned_table, max_size)
    if not partitioned_table.has_small_bags():
        return options, None
    return_freed_blocks()
    return options, partitioned_table


def _limit_size(table: PartitionedTable, max_size: int) -> FitOptions:
    """Return the options of `table` with `max_size` as the size, unless the user gave one."""
    options, size = table.options, table.options.sampling.size
    memory_text = f"{table.source.runner.get_memory_budget() / 1e6:,.0f} MB of `memory`"
    if "size" in options.explicit_names or size != SamplingOptions.size:
        if (size if isinstance(size, int) else size * table.unit_count) > max_size:
            log.warning(f"`size={size}` may not fit in {memory_text}. `size={max_size}` does.")
        return options
    log.warning(
        f"the {table.scan.row_count:,} rows of {table.source.name} do not fit in {memory_text}, so "
        f"each bag draws {max_size:,} {'groups' if options.sampling.group else 'rows'}. To "
        f"reproduce this run, pass `size={max_size}`."
    )
    sampling = replace(options.sampling, size=max_size)
    return replace(options, sampling=sampling, explicit_names=options.explicit_names | {"size"})


@dataclass
class PartitionedTable:
    """A training table, of which this process holds only counts and a sample.

    Each cached property costs a pass over the table, so cheaper tests precede it.
    """

    source: Table
    options: FitOptions

    @cached_property
    def table(self) -> Table:
        """The split view of `source`."""
        if self.source.can_reopen:
            return self.source.split()
        return self.source.split(TaskRunner(self.source.runner.get_memory_budget()))

    @cached_property
    def scan(self) -> Prescan:
        return prescan_table(self.table, self.options.columns.target, self.options.columns.task)

    @cached_property
    def designs(self) -> PartDesigns:
        return PartDesigns.from_table(self.table, self.scan, self.options.sampling)

    @cached_property
    def sampler(self) -> TableSampler:
        return TableSampler.from_designs(self.options.sampling, self.designs)

    @property
    def unit_count(self) -> int:
        """The number of rows or groups from which the bags are drawn."""
        has_groups = self.options.sampling.group
        return len(self.designs.label_indexes["group"]) if has_groups else self.scan.row_count

    @cached_property
    def row_cell_count(self) -> int:
        return estimate_row_cell_count(self.source, self.options)

    def _count_fitting_rows(self, row_cell_count: int, has_classes: bool) -> int:
        """Return the number of rows on which a process can train within its memory budget."""
        row_bytes = estimate_row_bytes(row_cell_count, self.options, has_classes)
        return max(self.source.runner.get_memory_budget() // row_bytes, 1)

    def find_max_size(self) -> int | None:
        """Return the largest `size` that fits in memory, or None if the whole table does."""
        source, column_count = self.source, len(self.source.header)
        min_cell_count = self._count_fitting_rows(column_count, has_classes=False) * column_count
        if source.estimate_max_cell_count() <= min_cell_count:
            return None
        row_count = self.table.count_rows()
        if row_count <= self._count_fitting_rows(self.row_cell_count, has_classes=False):
            return None
        max_row_count = self._count_fitting_rows(self.row_cell_count, self.scan.has_classes)
        if row_count <= max_row_count:
            return None
        fraction = max_row_count / source.runner.count_budget_shares() / self.scan.row_count
        size = max(int(min(fraction, MAX_BAG_FRACTION) * self.unit_count), 1)
        return int(str(size)[:2].ljust(len(str(size)), "0"))  # two significant digits

    def has_small_bags(self) -> bool:
        """Return whether the table is large, and a bag is a small fraction of it."""
        size, bag_count = self.options.sampling.size, self.options.sampling.bags
        min_cell_count = MAX_IN_MEMORY_CELL_COUNT
        if isinstance(size, float) and (bag_count == "auto" or size * bag_count > 1):
            min_cell_count *= OVERLAP_FACTOR
        return not (
            (isinstance(size, float) and size > MAX_BAG_FRACTION)
            or self.source.estimate_max_cell_count() <= min_cell_count
            or self.table.count_rows() * self.row_cell_count <= min_cell_count
            or self.scan.row_count * self.row_cell_count <= min_cell_count
            or (isinstance(size, int) and size > MAX_BAG_FRACTION * self.unit_count)
        )

    @cached_property
    def sample_indices(self) -> IndexArray:
        """The table indices of a uniform sample of the labeled rows, with two distinct targets."""
        scan, seed = self.scan, self.options.sampling.seed
        row_count = max(SAMPLE_CELL_COUNT // self.row_cell_count, MIN_SAMPLE_ROW_COUNT)
        run_count = -(-scan.row_count // SAMPLE_RUN_LENGTH)
        run_indices = draw_subset(seed, run_count, row_count // SAMPLE_RUN_LENGTH, 1)
        indices = np.add.outer(SAMPLE_RUN_LENGTH * run_indices, range(SAMPLE_RUN_LENGTH)).ravel()
        return np.union1d(
            scan.to_file_indices(indices[indices < scan.row_count]), scan.example_indices
        )

    def read_sample(self) -> TrainingTable:
        """Return the sample, with a schema and a target summary that are valid for all rows."""
        table, scan, columns = self.table, self.scan, self.options.columns
        unlabeled_count = len(scan.unlabeled_indices)
        report_unlabeled_rows(
            unlabeled_count, columns.target, table.options.strict, scan.marker_counts
        )
        sample_table = table.select_rows(self.sample_indices)
        sample = read_training_table(sample_table, columns, self.options.sampling)
        if not sample.labeled_mask.all():
            message = f"cannot tell which rows of {table.name} are unlabelled. Name them with `na`."
            raise BaggingError(message)
        survey = survey_table(table, sample)
        sample = summarize_target(survey.dataset, self.options.learner_options.loss)
        if (target := sample.schema.target).is_classification:
            return sample
        validate_target_sign(target, np.array([survey.min_target]), survey.min_target_origin)
        target = replace(target, is_nonnegative=survey.min_target >= 0)
        return replace(sample, schema=replace(sample.schema, target=target))

    def build_trainer(self, structure: Structure) -> tuple[Trainer, TableRows]:
        """Return a trainer for the sample in `structure`, and the population of all rows."""
        dataset, sampler = structure.dataset, self.sampler
        if self.source.runner.is_remote and not self.table.runner.is_remote:
            log.warning(f"workers cannot read {self.source.name}, so `scheduler` is not used.")
        bag_row_count = sampler.draw_count * sampler.row_count // self.unit_count
        options = apply_tuning_defaults(self.options, dataset, bag_row_count)
        has_classes = dataset.schema.target.is_classification
        max_row_count = self._count_fitting_rows(self.row_cell_count, has_classes)
        max_thread_count = max(max_row_count // bag_row_count, 1)
        executor = BagFitter.build_executor(self.table, structure, options, max_thread_count)
        keys = compute_sample_keys(structure)
        row_source = TableRows(sampler, len(dataset), self.sample_indices, keys)
        return Trainer(dataset, *options, executor), row_source

    def select_scored_rows(self, max_row_count: int) -> IndexArray:
        """Return the table indices of the rows that `predict_out_of_bag` predicts."""
        seed, max_row_count = self.options.sampling.seed, min(max_row_count, MAX_SCORED_ROW_COUNT)
        return self.scan.to_file_indices(draw_subset(seed, self.scan.row_count, max_row_count))

    def predict_out_of_bag(
        self,
        sample: TrainingTable,
        max_row_count: int,
        class_codes: Sequence[int],
        fitted_ensemble: FittedEnsemble,
    ) -> HeldOutPredictions:
        """Predict up to `max_row_count` rows, each with the members whose bags lack it."""
        scored_rows = ScoredRows(self.sampler, self.select_scored_rows(max_row_count))
        return scored_rows.predict_out_of_bag(fitted_ensemble.ensemble, sample.schema, class_codes)
