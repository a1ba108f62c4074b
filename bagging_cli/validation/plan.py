"""Select between out-of-bag validation and cross-validation for a fit."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bagging_cli.arrays import IndexArray
from bagging_cli.dataset.dataset import Design
from bagging_cli.ensemble.fitting import Trainer
from bagging_cli.ensemble.row_sources import FoldRows, RowSource, pack_row_mask
from bagging_cli.ensemble.weights import has_uneven_draw_rates
from bagging_cli.errors import BaggingError
from bagging_cli.options import SamplingOptions
from bagging_cli.sampling import Sampler, draw_subset
from bagging_cli.validation.splitters import INNER_FOLD_COUNT, Split, select_splitter

log = logging.getLogger(__name__)

MIN_FOLD_MEMBER_COUNT, MAX_FOLD_MEMBER_COUNT = 3, 12  # bound the noise and the cost of a fold
MAX_VALIDATION_ROW_COUNT = 50_000  # enough to compare candidates


@dataclass(frozen=True)
class SplitPlan:
    """The validation strategy of a fit: cross-validation on `splits`, or out-of-bag if empty.

    The bags of the validation members are sampled from `row_sources`.
    """

    trainer: Trainer
    row_sources: Sequence[RowSource]
    splits: Sequence[Split] = ()

    @classmethod
    def from_source(cls, trainer: Trainer, row_source: RowSource) -> SplitPlan:
        """Return a plan with folds if out-of-bag votes would be biased, else an out-of-bag plan."""
        design, sampling = trainer.dataset.design, trainer.sampling
        has_split_groups = design.split_group_ids is not None and design.group_ids is None
        # A few large weighted bags draw nearly all rows of a high weight or of a rare class.
        is_weighted = sampling.balance or sampling.weight
        is_unrepresentative = is_weighted and trainer.learner.has_low_variance
        is_unrepresentative = is_unrepresentative or has_uneven_draw_rates(row_source, design)
        if design.timestamps is not None or has_split_groups or is_unrepresentative:
            return cls.from_folds(trainer, row_source, row_source.allowed_indices)
        return cls(trainer, [row_source])

    @classmethod
    def from_folds(
        cls, trainer: Trainer, row_source: RowSource, row_indices: IndexArray | None
    ) -> SplitPlan:
        """Return a cross-validation plan for `row_indices`, or for all rows if it is None.

        If the rows cannot be split, the plan uses out-of-bag validation.
        """
        dataset = trainer.dataset
        fold_count = min(INNER_FOLD_COUNT, len(dataset if row_indices is None else row_indices))
        if (group_ids := dataset.design.group_ids) is not None:
            group_ids = group_ids if row_indices is None else group_ids[row_indices]
            fold_count = min(fold_count, len(np.unique(group_ids)))
        splitter = select_splitter(dataset, fold_count, trainer.sampling.seed)
        splits = list(splitter.split(dataset, row_indices))
        population_size = row_source.sampler.row_count
        fold_sources = list(
            filter(None, (row_source.hold_out(dataset, *split) for split in splits))
        )
        if len(fold_sources) < len(splits):
            fold_sources = [_build_fold_source(trainer, split, population_size) for split in splits]
        return cls(trainer, fold_sources or [row_source], splits)

    @property
    def validation_indices(self) -> IndexArray:
        """The indices of up to MAX_VALIDATION_ROW_COUNT rows on which tuning computes the loss."""
        if self.splits:
            row_indices = np.unique(np.concatenate([split.test_indices for split in self.splits]))
        elif (allowed_indices := self.row_sources[0].allowed_indices) is not None:
            row_indices = np.flatnonzero(np.bincount(allowed_indices))
        else:
            row_indices = np.arange(len(self.trainer.dataset))
        seed = self.trainer.sampling.seed
        return row_indices[draw_subset(seed, len(row_indices), MAX_VALIDATION_ROW_COUNT)]

    def count_validation_members(self, member_count: int) -> int:
        """Return the number of validation members for an ensemble of `member_count` members.

        Without folds, the result is `member_count`. Otherwise, the member count per fold is
        `member_count` / e (the expected out-of-bag vote count per row), bounded by
        MIN_FOLD_MEMBER_COUNT and MAX_FOLD_MEMBER_COUNT and at most `member_count`. The member count
        per fold is 1 if `trainer.has_low_variance`.
        """
        if not self.splits:
            return member_count
        if self.trainer.has_low_variance:
            return len(self.splits)
        vote_count = max(min(member_count, MIN_FOLD_MEMBER_COUNT), int(member_count / math.e))
        return len(self.splits) * min(vote_count, MAX_FOLD_MEMBER_COUNT)


def _build_fold_source(trainer: Trainer, split: Split, population_size: int) -> FoldRows:
    """Return the row source for the training rows of `split`.

    When sampling without replacement, an absolute bag size is scaled by the ratio of the training
    row count to `population_size`.
    """
    sampling, row_count, dataset = trainer.sampling, len(split.train_indices), trainer.dataset
    if isinstance(sampling.size, int) and not sampling.replace:
        sampling = replace(sampling, size=max(sampling.size * row_count // population_size, 1))
    try:
        sampler = Sampler(sampling, row_count, dataset.design[split.train_indices])
    except BaggingError as error:
        log.info(f"A fold of {row_count:,} rows is scored with uniform bootstrap bags: {error}")
        sampler = Sampler(SamplingOptions(seed=sampling.seed), row_count, Design())
    excluded_mask = np.bincount(split.test_indices, minlength=len(dataset)) == 0
    return FoldRows(sampler, len(dataset), split.train_indices, pack_row_mask(excluded_mask))
