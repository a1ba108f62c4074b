"""Fit ensembles to one dataset, or to subsets of its rows."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.ensemble.member_spec import Executor, FittedMember, MemberSpec
from bagging_cli.ensemble.probabilities import ProbabilityCalibration
from bagging_cli.ensemble.row_sources import RowBits, RowSource, RowSubset, get_out_of_bag_mask
from bagging_cli.ensemble.voting import Ensemble, Votes
from bagging_cli.errors import OptionError
from bagging_cli.execution import get_thread_count, map_in_threads
from bagging_cli.learners import get_learner_class
from bagging_cli.learners.base import Learner, Member
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import LearnerOptions, SamplingOptions
from bagging_cli.progress import track_progress
from bagging_cli.sampling import Sampler
from bagging_cli.tasks.runner import Stage, TaskRunner
lazy from bagging_cli.ensemble.process_pool import map_in_processes


@dataclass(frozen=True)
class FittedEnsemble:
    """An ensemble, with one bit mask per member of the rows excluded from that member's votes."""

    ensemble: Ensemble
    excluded_bits: RowBits  # shape (member_count, ceil(row_count / 8))

    def __len__(self) -> int:
        return len(self.excluded_bits)

    def vote_out_of_bag(self, feature_values: FloatArray, row_indices: IndexArray) -> Votes:
        vote_mask = get_out_of_bag_mask(self.excluded_bits, row_indices)
        return self.ensemble.collect_votes(feature_values, row_indices, vote_mask)

    def replace_calibration(self, calibration: ProbabilityCalibration | None) -> FittedEnsemble:
        return replace(self, ensemble=replace(self.ensemble, calibration=calibration))

    def append_members(self, other: FittedEnsemble) -> FittedEnsemble:
        ensemble = replace(self.ensemble, members=[*self.ensemble.members, *other.ensemble.members])
        return FittedEnsemble(ensemble, np.vstack([self.excluded_bits, other.excluded_bits]))


def fit_locally(
    learner: Learner, spec: MemberSpec, member_indices: range
) -> Iterator[FittedMember]:
    """Fit the members at `member_indices` in a local thread pool or process pool.

    Processes are used if `learner` requires them and more than one task can run concurrently.
    """
    use_processes = learner.uses_processes and min(get_thread_count(), len(member_indices)) > 1
    map_function = map_in_processes if use_processes else map_in_threads
    return map_function(partial(spec.fit_member, learner), member_indices)


def make_executor(runner: TaskRunner) -> Executor:
    """Return an executor that uses `runner`. Each remote worker gets a copy of the dataset."""

    def fit_remotely(
        learner: Learner, spec: MemberSpec, member_indices: range
    ) -> Iterator[FittedMember]:
        runner.require_libraries(learner.get_library_versions())
        return runner.run_stages(Stage(spec.fit_member, learner, member_indices))

    return fit_remotely if runner.is_remote else fit_locally


class Trainer:
    """Preprocesses `dataset` once, and fits multiple ensembles to it using `executor`."""

    def __init__(
        self,
        dataset: Dataset,
        sampling: SamplingOptions,
        options: LearnerOptions,
        executor: Executor = fit_locally,
    ) -> None:
        self.is_soft = options.vote == "soft"
        if self.is_soft and not dataset.schema.target.is_classification:
            raise OptionError("`vote='soft'` needs a target of classes; numbers are averaged.")
        if dataset.schema.target.loss_name != options.loss:  # trial trees use the default loss
            target = replace(dataset.schema.target, loss_name=options.loss, loss_baseline=None)
            dataset = replace(dataset, schema=replace(dataset.schema, target=target))
        self.dataset, self.sampling, self.options = dataset, sampling, options
        self.spec, self._executor = LearnerSpec.from_text(options.learner, options.params), executor
        encoded_targets = dataset.schema.target.loss.encode_targets(dataset.targets)
        dataset = replace(dataset.tuning_view, targets=encoded_targets)
        self.learner = get_learner_class(self.spec).from_dataset(dataset, self.spec, self.is_soft)

    @property
    def has_low_variance(self) -> bool:
        """Whether a single member's prediction approximates the ensemble's prediction.

        This requires a low-variance learner, all columns and, in classification, soft voting.
        """
        has_hard_votes = self.dataset.schema.target.is_classification and not self.is_soft
        uses_all_columns = self.options.bag_features == 1
        return self.learner.has_low_variance and uses_all_columns and not has_hard_votes

    @property
    def tuning_view(self) -> Trainer:
        """A trainer for `dataset.tuning_view`, which shares the preprocessed data."""
        trainer = copy(self)
        trainer.dataset = self.dataset.tuning_view
        return trainer

    def replace_dataset(self, dataset: Dataset) -> Trainer:
        """Return a trainer with the same options, which preprocesses `dataset`."""
        return Trainer(dataset, self.sampling, self.options, self._executor)

    def select_rows(self, row_indices: IndexArray | None = None) -> RowSource:
        """Return a `RowSource` that samples from `row_indices`, or from all rows if it is None."""
        row_count, design = len(self.dataset), self.dataset.design
        if row_indices is None:
            return RowSource(Sampler(self.sampling, row_count, design), row_count)
        sampler = Sampler(self.sampling, len(row_indices), design[row_indices])
        return RowSubset(sampler, row_count, row_indices)

    def fit(
        self,
        row_sources: Sequence[RowSource],
        member_indices: range,
        learner_specs: Sequence[LearnerSpec] = (),
        activity: str = "Training",
    ) -> FittedEnsemble:
        """Fit the members at `member_indices`, and report progress under the label `activity`.

        `MemberSpec` defines how `row_sources` and `learner_specs` are assigned to members.
        """
        feature_counts = self.dataset.schema.feature_counts
        learner_specs = () if learner_specs == [self.spec] else learner_specs  # already applied
        spec = MemberSpec(row_sources, learner_specs, feature_counts, self.options.bag_features)
        results = self._executor(self.learner, spec, member_indices)
        members, bits = zip(*track_progress(results, activity, len(member_indices)), strict=True)
        return self.build_ensemble(members, bits)

    def build_ensemble(self, members: Sequence[Member], bits: Sequence[RowBits]) -> FittedEnsemble:
        ensemble = Ensemble(members, self.dataset.schema.target, self.is_soft)
        return FittedEnsemble(ensemble, np.stack(bits))
