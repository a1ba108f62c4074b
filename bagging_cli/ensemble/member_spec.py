"""The specification of a member fitting task, executable in a thread, process or Dask worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bagging_cli.ensemble.row_sources import RowBits, RowSource
from bagging_cli.errors import BaggingError
from bagging_cli.learners.base import Bag, Learner, Member
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.sampling import derive_member_seed, draw_columns

type FittedMember = tuple[Member, RowBits]
type Executor = Callable[[Learner, MemberSpec, range], Iterator[FittedMember]]


@dataclass(frozen=True)
class MemberSpec:
    """Determines the bag and the parameters of a member from its index.

    Consecutive members cycle through `learner_specs` on one bag, and consecutive bags cycle through
    `row_sources`.
    """

    row_sources: Sequence[RowSource]
    learner_specs: Sequence[LearnerSpec]  # if empty, the learner keeps its parameters
    column_widths: list[int]
    bag_features: float

    def fit_member(self, learner: Learner, member_index: int) -> FittedMember:
        """Fit the member at `member_index`, and return it with its bit mask of excluded rows."""
        bag_index, spec_index = divmod(member_index, len(self.learner_specs) or 1)
        if self.learner_specs:
            learner = learner.replace_spec(self.learner_specs[spec_index])
        row_source = self.row_sources[bag_index % len(self.row_sources)]
        if (draw_count := row_source.sampler.draw_count) > learner.max_draw_count:
            raise BaggingError(
                f"`size` gives {draw_count:,} draws, and the limit is {learner.max_draw_count:,} "
                "for this learner, which copies the row of each draw."
            )
        draw_counts, sampling = row_source.count_draws(bag_index), row_source.sampler.options
        column_count, seed = len(self.column_widths), derive_member_seed(sampling.seed, bag_index)
        column_indices = draw_columns(sampling.seed, bag_index, column_count, self.bag_features)
        column_by_feature = np.repeat(np.arange(column_count), self.column_widths)
        feature_indices = np.flatnonzero(np.isin(column_by_feature, column_indices)).tolist()
        row_count, allowed_indices = row_source.sampler.row_count, row_source.allowed_indices
        is_uniform = not (sampling.weight or sampling.balance)
        bag = Bag(
            draw_counts, feature_indices, seed, row_count, allowed_indices, is_uniform, bag_index
        )
        return learner.fit(bag), row_source.get_excluded_bits(draw_counts)
