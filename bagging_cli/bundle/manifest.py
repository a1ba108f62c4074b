"""The manifest of a bundle: the schema, the options of training, and the held-out score."""

import json
import math
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated, Any

from bagging_cli.dataset.dataset import SplitStrategy
from bagging_cli.dataset.joint_profile import JointProfile
from bagging_cli.dataset.monitor import InputMonitor
from bagging_cli.dataset.profiles import Profile
from bagging_cli.dataset.schema import Schema
from bagging_cli.ensemble.conformal import Calibration
from bagging_cli.ensemble.decision import DecisionRule, find_class_code, find_default_positive
from bagging_cli.ensemble.held_out import list_score_metrics
from bagging_cli.ensemble.probabilities import ProbabilityCalibration
from bagging_cli.options import LearnerOptions, SamplingOptions, ScoringOptions
from bagging_cli.records import Key, OptionalKey, from_record, to_record


@dataclass(frozen=True)
class ClassMetrics:
    """The held-out metrics of the positive class, or of a rare class."""

    label: Annotated[str, Key("label")]
    precision: Annotated[float | None, Key("precision")]
    recall: Annotated[float | None, Key("recall")]
    roc_auc: Annotated[float | None, Key("roc_auc")]


@dataclass(frozen=True)
class Manifest:
    """The metadata of a bundle, excluding its arrays. docs/bundle.md describes each key."""

    schema: Annotated[Schema, Key("schema")]
    sampling: Annotated[SamplingOptions, Key("sampling")]
    learner_options: Annotated[LearnerOptions, Key("learning")]
    row_count: Annotated[int, Key("rows")]
    held_out_score: Annotated[dict[str, int | float | None], Key("oob")]
    versions: Annotated[dict[str, str], Key("versions")]
    calibration: Annotated[Calibration | None, Key("calibration")] = None
    profiles: Annotated[list[Profile], Key("profiles")] = field(default_factory=list)  # by input
    joint_profile: Annotated[JointProfile | None, Key("joint")] = None
    scored_subset_size: Annotated[int | None, Key("oob_subset")] = None  # None for all rows
    is_scored_on_folds: Annotated[bool, Key("scored_on_folds")] = False
    split: Annotated[SplitStrategy, Key("split")] = field(default_factory=SplitStrategy)
    group_column: Annotated[str | None, Key("group")] = None  # its values are in the row hashes
    unscored_classes: Annotated[list[str], Key("unscored")] = field(default_factory=list)
    rounded_bit_count: Annotated[int, Key("rounded_bits")] = 0  # of each number in the row hashes
    positive_label: Annotated[str | None, Key("positive")] = None
    threshold: Annotated[float | None, Key("threshold")] = None
    threshold_goal: Annotated[str | None, Key("goal")] = None
    class_metrics: Annotated[ClassMetrics | None, Key("focus")] = None
    probability_calibration: Annotated[ProbabilityCalibration | None, Key("probabilities")] = None
    # The target's main metric if the structure behind `split` is spurious; None if it is certain.
    alternative_score: Annotated[float | None, Key("alternative")] = None
    # The size of the sample that the row hashes cover; 0 if they cover every row of every bag.
    hashed_row_count: Annotated[int, OptionalKey("hashed_rows")] = 0

    def resolve_decision(self, scoring: ScoringOptions) -> DecisionRule:
        """Build the decision rule for `scoring`, with the saved threshold as the default.

        The saved threshold does not apply if `scoring` sets a threshold or a different positive
        class.
        """
        target, saved_label = self.schema.target, self.positive_label
        if saved_label is None and len(target.classes) == 2:  # the default of formats 1 and 2
            saved_label = target.classes[target.class_priorities.argmin()]
        if saved_label is not None and (
            scoring.positive is None
            or find_class_code(scoring.positive, target) == find_class_code(saved_label, target)
        ):
            threshold = self.threshold if scoring.threshold is None else scoring.threshold
            scoring = replace(scoring, positive=saved_label, threshold=threshold)
        return DecisionRule.from_options(scoring, target, self.calibration)

    def build_monitor(self) -> InputMonitor:
        """Return a monitor that compares one table of new rows with the training profiles."""
        return InputMonitor(self.schema, self.profiles, self.group_column)

    def rename_classes(self, labels: list[str], is_text: bool) -> Manifest:
        """Return a copy with the class labels replaced by `labels`, ordered by class code.

        The positive class is the default for the new labels.
        """
        new_labels = dict(zip(self.schema.target.classes, labels, strict=True))
        target = replace(self.schema.target, classes=labels, has_text_labels=is_text)
        metrics, positive_code = self.class_metrics, find_default_positive(target)
        return replace(
            self,
            schema=replace(self.schema, target=target),
            unscored_classes=[new_labels[label] for label in self.unscored_classes],
            positive_label=None if positive_code is None else labels[positive_code],
            class_metrics=metrics and replace(metrics, label=new_labels[metrics.label]),
        )

    def to_summary(self) -> dict[str, Any]:
        """Return the public JSON object that `train` and `inspect` print."""
        target, record = self.schema.target, to_record(self)
        score_metadata = {"subset": self.scored_subset_size, "unscored": self.unscored_classes}
        decision_keys = () if self.positive_label is None else ("positive", "threshold", "goal")
        alternative = self.alternative_score
        params_text = json.dumps(self.learner_options.params, default=repr)
        return {
            "task": target.task,
            "target": target.name,
            "rows": self.row_count,
            **to_record(self.sampling),
            **to_record(self.learner_options),
            "params": json.loads(params_text, parse_constant=str),  # JSON has no infinity or sets
            "classes": target.classes,
            **({"calibrated": bool(self.probability_calibration)} if target.classes else {}),
            **{key: record[key] for key in decision_keys},
            "columns": [
                {"name": column.name, "type": column.type, "missing": column.missing_count}
                | ({"reason": column.reason} if column.reason else {})
                for column in self.schema.columns
            ],
            "split": to_record(self.split),
            "oob": self.held_out_score
            | {key: value for key, value in score_metadata.items() if value}
            | (to_record(self.class_metrics) if self.class_metrics else {}),
            **({} if alternative is None else {"alternative": {target.main_metric: alternative}}),
            "versions": self.versions,
        }

    @classmethod
    def from_record(cls, record: Any) -> Manifest:
        """Build a manifest from `record`. Raise ValueError on a type or invariant violation."""
        manifest = from_record(cls, record)
        manifest.validate_invariants()
        return manifest

    def validate_invariants(self) -> None:
        """Raise ValueError if a section of the manifest is inconsistent."""
        for section, is_valid in self._check_invariants().items():
            if not is_valid:
                raise ValueError(f"the manifest's {section} is invalid")

    def _check_invariants(self) -> dict[str, object]:
        """Map each manifest section name to a value that is truthy if the section is valid."""
        schema, target, threshold = self.schema, self.schema.target, self.threshold
        column_names = [target.name, *(column.name for column in schema.columns)]
        class_scores = astuple(self.class_metrics)[1:] if self.class_metrics else ()
        prior = target.weighted_prior or target.class_counts or [target.mean]
        return {
            "target": target.is_classification == bool(target.classes)
            and len(target.classes) == len(target.class_counts) != 1
            and all(0 < row_count < 2**31 for row_count in target.class_counts)
            and all(map(math.isfinite, [target.mean, *prior]))
            and len(prior) == max(len(target.classes), 1)
            and (not target.classes or 0 <= min(prior) <= max(prior) > 0)
            and 0 < target.loss_unit <= 1
            and target.decimal_separator in (None, ".", ","),
            "columns": schema.inputs
            and len(set(column_names)) == len(column_names)
            and all(column.is_valid() for column in schema.inputs),
            "profiles": len(self.profiles) == len(schema.inputs)
            and all(map(Profile.is_valid_for, self.profiles, schema.inputs)),
            "joint": not self.joint_profile
            or self.joint_profile.is_valid_for(set(schema.input_names)),
            "calibration": not self.calibration or self.calibration.is_valid(schema),
            "probabilities": not self.probability_calibration
            or self.probability_calibration.is_valid(len(target.classes)),
            "loss": self.learner_options.loss == target.loss_name
            and (target.loss_name == "squared") == (target.loss_baseline is None)
            and (target.loss_name == "squared" or not target.is_classification)
            and abs(target.loss_baseline or 0) < 1e150
            and (
                not target.loss.requires_nonnegative
                or (target.is_nonnegative and target.baseline >= 0)
            ),
            "vote": target.is_classification or self.learner_options.vote == "majority",
            "threshold": self.positive_label in (None, *target.classes)
            and (threshold is None or (0 <= threshold <= 1 and self.positive_label is not None)),
            "split": (self.split.column is None) == (self.split.by in ("random", "copies"))
            and 0 <= self.rounded_bit_count < 52,
            "score": self.row_count > self.hashed_row_count >= 0
            and set(self.held_out_score) == {"rows", "baseline", *list_score_metrics(target)}
            and all(math.isfinite(value or 0) for value in self.held_out_score.values())
            and math.isfinite(self.alternative_score or 0)
            and all(0 <= (value or 0) <= 1 for value in class_scores),
        }
