"""Estimate the ratio of two models' errors from their bundles, and pool such estimates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

from bagging_cli.bundle.manifest import Manifest
from bagging_cli.records import Key

# All of these are heuristics.
# A model's error is about proportional to its training row count to the power of minus this.
LEARNING_CURVE_EXPONENT = 0.15
MAX_SIZE_RATIO = 0.8  # a training size above this fraction of the old one is no evidence
# Either estimate can be wrong by MIN_STANDARD_ERROR, since the models can differ in other ways and
# were scored on different rows, and also by RELATIVE_ERROR of itself. That bounds its influence, so
# that test rows overrule it if the learning curve is flat or a held-out score was optimistic.
MIN_STANDARD_ERROR, RELATIVE_ERROR = 0.05, 0.4


class LogRatio(NamedTuple):
    """An estimate of log(new error / old error), with a positive standard error."""

    value: float
    standard_error: float


def pool_estimates(estimates: Iterable[LogRatio]) -> LogRatio:
    """Return the inverse-variance weighted mean of `estimates`."""
    terms = [(value, standard_error**-2) for value, standard_error in estimates]
    precision = sum(weight for _, weight in terms)
    return LogRatio(sum(value * weight for value, weight in terms) / precision, precision**-0.5)


@dataclass(frozen=True)
class TrainingRecord:
    """The training size of a model, and its held-out error as a multiple of the baseline's."""

    row_count: Annotated[int, Key("rows")]
    scored_row_count: Annotated[int, Key("scored_rows")]
    relative_error: Annotated[float | None, Key("relative_error")]

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        score = manifest.held_out_score
        error, baseline = score[manifest.schema.target.main_metric], score["baseline"]
        scored_row_count = max(int(score["rows"] or 0), 0)
        if error is None or baseline is None or not scored_row_count:
            return cls(manifest.row_count, 0, None)
        if manifest.schema.target.is_classification:  # adding one error keeps the ratio positive
            error, baseline = (1 - value + 1 / scored_row_count for value in (error, baseline))
        is_defined = baseline > 0 and 0 < error / baseline < math.inf
        return cls(manifest.row_count, scored_row_count, error / baseline if is_defined else None)


@dataclass(frozen=True)
class TrainingEvidence:
    """What the bundles of a `new` and an `old` model record about their errors."""

    new: Annotated[TrainingRecord, Key("new")]
    old: Annotated[TrainingRecord, Key("old")]
    # Scores are comparable if rows were held out in the same way, under the same goal and loss.
    has_comparable_scores: Annotated[bool, Key("comparable")]

    @classmethod
    def from_manifests(cls, new: Manifest, old: Manifest) -> Self:
        new_method, old_method = (
            (
                manifest.split,
                manifest.threshold_goal or manifest.threshold,
                manifest.sampling.design_columns,
                manifest.learner_options.loss,
            )
            for manifest in (new, old)
        )
        records = TrainingRecord.from_manifest(new), TrainingRecord.from_manifest(old)
        has_scores = all(record.relative_error for record in records)
        return cls(*records, has_scores and new_method == old_method)

    def estimate_log_ratios(self, row_deviation: float) -> list[LogRatio]:
        """Return an estimate from a reduced training size, and one from comparable scores, if any.

        `row_deviation` is the standard error of a logarithmic error on n rows, times sqrt(n).
        """
        new, old, terms = self.new, self.old, []
        if new.row_count < MAX_SIZE_RATIO * old.row_count:
            log_size_ratio = math.log(old.row_count) - math.log(new.row_count)
            terms.append((LEARNING_CURVE_EXPONENT * log_size_ratio, 0.0))
        if self.has_comparable_scores and new.relative_error and old.relative_error:
            noise = row_deviation * math.sqrt(1 / new.scored_row_count + 1 / old.scored_row_count)
            terms.append((math.log(new.relative_error) - math.log(old.relative_error), noise))
        return [
            LogRatio(value, math.hypot(MIN_STANDARD_ERROR, RELATIVE_ERROR * value, noise))
            for value, noise in terms
        ]
