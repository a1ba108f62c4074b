"""The default values of unspecified options that depend on the learner or on `tune`."""

import math
from dataclasses import replace
from typing import NamedTuple

from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners import BUILT_IN_LEARNERS, get_learner_class
from bagging_cli.learners.spec import LearnerSpec
from bagging_cli.options import FitOptions, LearnerOptions, SamplingOptions
lazy from bagging_cli.learners.sklearn.catalog import build_estimator


class CandidateLimits(NamedTuple):
    """The tables for which a learner is a candidate. `budget` widens the range of row counts."""

    min_row_count: int = 0
    max_row_count: float = math.inf
    max_class_count: float = math.inf

    def admits_table(self, row_count: int, class_count: int, budget: float) -> bool:
        is_in_range = self.min_row_count / budget <= row_count <= self.max_row_count * budget
        return is_in_range and class_count <= self.max_class_count


# Boosting grows one tree per class in each round. On a small table, too few rows are held out to
# tell `boost` from `pair-boost`.
CANDIDATE_LIMITS = frozendict(
    {
        "boost": CandidateLimits(min_row_count=5000, max_class_count=8),
        "pair-boost": CandidateLimits(max_row_count=100_000, max_class_count=8),
        "extra-boost": CandidateLimits(max_class_count=100),
        "net": CandidateLimits(max_row_count=100_000, max_class_count=1000),
        "forest": CandidateLimits(),
    }
)
# By `replace`, the sizes at which a bag holds 86% and 95% of the rows. Above LARGE_TABLE_ROW_COUNT,
# the other 5% are enough for validation.
BAG_SIZES, LARGE_TABLE_ROW_COUNT = {True: (2.0, 3.0), False: (0.86, 0.95)}, 60_000


def apply_tuning_defaults(
    fit_options: FitOptions, dataset: Dataset, row_count: int | None = None
) -> tuple[SamplingOptions, LearnerOptions]:
    """Return the sampling and learner options, with the defaults of `vote` and `tune` applied.

    With `tune=True`, CANDIDATE_LIMITS selects the learners and BAG_SIZES the bag size. Options in
    `fit_options.explicit_names` are not changed. `row_count` replaces the length of a `dataset`
    that is only a sample of the rows that members are fitted to.
    """
    sampling, options = fit_options.sampling, fit_options.learner_options
    explicit_names, class_count = fit_options.explicit_names, len(dataset.schema.target.classes)
    if options.tune and "learner" not in explicit_names and not options.params:
        learner_names = [
            learner_name
            for learner_name, limits in CANDIDATE_LIMITS.items()
            if limits.admits_table(row_count or len(dataset), class_count, options.budget)
        ]
        options = replace(options, learner=",".join(learner_names))
    spec = LearnerSpec.from_text(options.learner, options.params)
    if class_count and "vote" not in explicit_names and _votes_softly_by_default(spec):
        options = replace(options, vote="soft")
    if not (options.tune and get_learner_class(spec).has_low_variance):
        return sampling, options
    if "bags" not in explicit_names:
        sampling = replace(sampling, bags="auto")
    if "size" not in explicit_names:
        bag_size = BAG_SIZES[sampling.replace][len(dataset) > LARGE_TABLE_ROW_COUNT]
        sampling = replace(sampling, size=bag_size)
    return sampling, options


def _votes_softly_by_default(spec: LearnerSpec) -> bool:
    """Return whether the classifier `spec` has probabilities and is not the default tree."""
    if spec.components or spec.name in BUILT_IN_LEARNERS:
        return spec.name != LearnerOptions.learner
    return hasattr(build_estimator(spec, True, False), "predict_proba")
