"""Convert votes to predictions, by majority or by threshold, and to prediction intervals."""

import re
from dataclasses import dataclass

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.dataset.columns.category import Vocabulary
from bagging_cli.dataset.schema import Target
from bagging_cli.ensemble.conformal import Calibration, validate_coverage
from bagging_cli.ensemble.voting import Votes
from bagging_cli.errors import BaggingError, OptionError, OptionValueError, format_list, quote_text
from bagging_cli.literals import NUMBER_PATTERN
from bagging_cli.options import ScoringOptions

# The (false, true) label pairs of a flag, in lower case. Spreadsheets localize "false" and "true".
FLAG_LABELS = (
    *[(0, 1), (-1, 1), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t"), ("off", "on")],
    *[("negative", "positive"), ("neg", "pos"), ("nein", "ja"), ("non", "oui"), ("no", "sí")],
    *[("no", "si"), ("falsch", "wahr"), ("faux", "vrai"), ("falso", "verdadero")],
)


@dataclass(frozen=True)
class DecisionRule:
    """An optional probability `threshold` for one class, and an optional interval `coverage`."""

    positive_code: int | None = None
    threshold: float | None = None
    coverage: float | None = None
    calibration: Calibration | None = None

    @classmethod
    def from_options(
        cls, options: ScoringOptions, target: Target, calibration: Calibration | None
    ) -> DecisionRule:
        """Validate `options` against `target` and `calibration`, and build the rule."""
        positive_code = resolve_positive_class(options, target)
        if options.has_threshold_goal:
            requirement = "a number or 'cost=5:1' outside training and cross-validation"
            raise OptionValueError("threshold", options.threshold, requirement)
        if options.interval is not None:
            validate_coverage(calibration, options.interval, f"`interval={options.interval:g}`")
        return cls(positive_code, options.fixed_threshold, options.interval, calibration)

    def predict(self, votes: Votes) -> FloatArray:
        """Return one prediction per row of `votes`, or NaN for a row without votes.

        Below `threshold`, the prediction is the most probable class other than `positive_code`.
        """
        if self.threshold is None or self.positive_code is None:
            return votes.prediction
        class_scores = votes.probabilities.copy()
        class_scores[:, self.positive_code] = -1
        negative_codes = votes.target.select_classes(class_scores)
        is_positive = votes.probabilities[:, self.positive_code] >= self.threshold
        y_pred = np.where(is_positive, self.positive_code, negative_codes)
        return np.where(votes.vote_counts > 0, y_pred, np.nan)

    def compute_bounds(
        self, votes: Votes, feature_values: FloatArray, row_indices: IndexArray
    ) -> tuple[FloatArray, ...]:
        """Return the lower and upper interval bounds, or an empty tuple without `coverage`."""
        if self.coverage is None or self.calibration is None:
            return ()
        levels = (1 - self.coverage) / 2, (1 + self.coverage) / 2
        return tuple(self.calibration.compute_quantiles(votes, levels, feature_values, row_indices))


def find_class_code(label: str, target: Target) -> int | None:
    """Return the class code of `label`, or None if it is not a class of `target`."""
    level_code = Vocabulary(target.classes, (), has_labels=True).find_code(label)
    return None if np.isnan(level_code) else int(level_code)


def resolve_positive_class(options: ScoringOptions, target: Target) -> int | None:
    """Validate `options` against `target`, and return the positive class code or None.

    The default is given by `find_default_positive`.
    """
    if not target.is_classification:
        for option_name, value in ("positive", options.positive), ("threshold", options.threshold):
            if value is not None:
                raise OptionValueError(option_name, value, "omitted for a regression target")
        return None
    if options.interval is not None:
        raise OptionValueError("interval", options.interval, "omitted for a classification target")
    if options.positive is not None:
        if (positive_code := find_class_code(options.positive, target)) is None:
            class_list = format_list(map(quote_text, target.classes), 10)
            label = quote_text(options.positive)
            raise BaggingError(f"`positive` must be one of the classes {class_list}, got {label}.")
        return positive_code
    if len(target.classes) != 2 and options.threshold is not None:
        raise OptionError(f"with {len(target.classes):,} classes, `threshold` requires `positive`.")
    return find_default_positive(target)


def find_default_positive(target: Target) -> int | None:
    """Return the code of a flag's true label or of the rarer of two classes, and otherwise None."""
    if len(target.classes) != 2:
        return None
    labels = tuple(map(_normalize_label, target.classes))
    if labels in FLAG_LABELS or labels[::-1] in FLAG_LABELS:
        return int(labels in FLAG_LABELS)
    return int(target.class_priorities.argmin())


def _normalize_label(label: str) -> str | float:
    """Return the numeric value of `label`, or else its lower-case text without quotes."""
    text = label.strip(" '\"").casefold().replace(",", ".")
    return float(text) if re.fullmatch(NUMBER_PATTERN, text) else text
