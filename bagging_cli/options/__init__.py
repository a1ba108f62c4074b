"""The declarations of the options shared by the CLI and the Python API."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, get_args

from bagging_cli import constraints
from bagging_cli.constraints import Constraint, accept_choices, accept_integers, accept_numbers
from bagging_cli.errors import OptionError, OptionValueError
from bagging_cli.literals import NUMBER_PATTERN
from bagging_cli.options.base import Option, OptionGroup
from bagging_cli.records import Key, OptionalKey

Task = Literal["classification", "regression"]
Vote = Literal["majority", "soft"]
LossName = Literal["squared", "absolute", "poisson", "tweedie", "log"]
Quoting = Literal["standard", "none", "backslash"]

DESIGN_OPTIONS = ("weight", "stratify", "balance", "group")
GOAL_PATTERN = re.compile(f"(recall|precision)>=?({NUMBER_PATTERN})(%?)")
COST_PATTERN = re.compile(f"cost=({NUMBER_PATTERN}):({NUMBER_PATTERN})")
DELIMITER = Constraint(
    "one ASCII character other than a quote or a line break",
    lambda text: len(text) == 1 and text.isascii() and text not in '"\r\n\0',
) | accept_choices("whitespace")
QUOTING = accept_choices(*get_args(Quoting))
SIZE = Constraint(
    "a count such as 500, below the limit of 2**31, or a fraction such as 0.8",
    lambda size: type(size) in (int, float) and 0 < size < 2**31,
)
DECIMAL = accept_choices(".", ",")
TASK = accept_choices(*get_args(Task))
BAGS = accept_integers(1, 100_000) | accept_choices("auto")
FOLD_COUNTS, REFIT_COUNTS = accept_integers(2, 10_000), accept_integers(1, 10_000)
TOLERANCE = accept_numbers(0, 10**12)
VOTE = accept_choices(*get_args(Vote))
ENCODING = Constraint(
    "a text encoding such as cp1252, latin-1 or utf-16", constraints.is_text_encoding
)
LEARNER = Constraint("a name or an import path (see `params`)", lambda name: type(name) is str)
PARAMS = Constraint("a dict", lambda params: isinstance(params, dict))
THRESHOLD = accept_numbers(0, 1) | Constraint(
    "a goal: f1, 'recall>=0.8', 'precision>=0.9' or 'cost=5:1'", lambda goal: isinstance(goal, str)
)


DECIMAL_HELP = "The decimal separator, where 1,234 is ambiguous."
NA_HELP = "A missing-value marker; repeatable. Among class labels, it replaces the default markers."
DELIMITER_HELP = "One character, tab or whitespace. [default: detected]"
QUOTING_HELP = 'Escaping of quotes: standard (""), backslash or none. [default: standard]'
SHEET_HELP = "The sheet of an Excel workbook, by name or number."
HEADER_ROWS_HELP = "The number of header rows. The first has the names. [default: detected]"
SKIP_ROWS_HELP = "The number of lines before the table. [default: detected]"
FOOTER_HELP = "The number of lines after the table. [default: detected]"
ENCODING_HELP = "The text encoding, such as cp1252. [default: utf-8]"
DATE_FORMAT_HELP = "The format of dates, such as %d/%m/%Y. [default: detected]"


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """Options for parsing an input table."""

    delimiter: Annotated[str | None, Option("CHAR", DELIMITER_HELP, DELIMITER)] = None
    quoting: Annotated[Quoting | None, Option("STYLE", QUOTING_HELP, QUOTING)] = None
    sheet: Annotated[str | None, Option("NAME", SHEET_HELP)] = None
    encoding: Annotated[str, Option("NAME", ENCODING_HELP, ENCODING)] = "utf-8"
    decimal: Annotated[Literal[".", ","] | None, Option("[.|,]", DECIMAL_HELP, DECIMAL)] = None
    na: Annotated[tuple[str, ...], Option("TEXT", NA_HELP)] = ()
    header: Annotated[bool, Option("", "There is no header; columns are named 1, 2, ...")] = True
    skip_rows: Annotated[int | None, Option("N", SKIP_ROWS_HELP, accept_integers(0, 10**9))] = None
    header_rows: Annotated[int | None, Option("N", HEADER_ROWS_HELP, accept_integers(1, 50))] = None
    skip_footer: Annotated[int | None, Option("N", FOOTER_HELP, accept_integers(0, 10**6))] = None
    date_format: Annotated[str | None, Option("FORMAT", DATE_FORMAT_HELP)] = None
    strict: Annotated[bool, Option("", "Make every warning about cells an error.")] = False
    keeps_all_rows: bool = False  # keeps blank and total rows, so that output aligns with input
    is_streaming: bool = False  # ends a batch when a pipe pauses; see `Table.iter_batches`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.header_rows and not self.header:
            raise OptionError(
                f"`header_rows={self.header_rows}` cannot be used with `header=False`."
            )


TASK_HELP = "classification or regression. [default: inferred]"
CATEGORICAL_HELP = "Treat these columns as categories, even if numeric."
TIME_HELP = "Validate on later rows, in the order of this column. [default: detected]"
INDEPENDENT_HELP = "Do not detect duplicates, groups or time order."


@dataclass(frozen=True)
class ColumnOptions(OptionGroup):
    """Options that specify the role of each column in training."""

    target: Annotated[str, Option("COL", "The column to predict.")] = ""
    task: Annotated[Task | None, Option("TASK", TASK_HELP, TASK)] = None
    features: Annotated[tuple[str, ...], Option("COLS", "Learn from these columns only.")] = ()
    drop: Annotated[tuple[str, ...], Option("COLS", "Do not learn from these columns.")] = ()
    categorical: Annotated[tuple[str, ...], Option("COLS", CATEGORICAL_HELP)] = ()
    text: Annotated[tuple[str, ...], Option("COLS", "Learn from the words in these columns.")] = ()
    time: Annotated[str | None, Option("COL", TIME_HELP)] = None
    independent: Annotated[bool, Option("", INDEPENDENT_HELP, constraints.BOOLEAN)] = False
    prefers_regression: bool = False  # over two distinct integers are never inferred to be classes

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time is not None and self.independent:
            raise OptionError(f"`time={self.time!r}` cannot be used with `independent=True`.")


BAGS_HELP = "The number of bags, or auto to add them while the score improves. [default: 10]"
SEED_HELP = "The random seed. [default: 0]"
SIZE_HELP = "Draws per bag: a count (500) or fraction (80%, 1.5). [default: 100%]"
REPLACE_HELP = "Draw without replacement."
WEIGHT_HELP = "Draw rows, and count them in scores, in proportion to this column."
STRATIFY_HELP = "Keep the proportions of this column's values."
BALANCE_HELP = "Draw equally many rows for each value of this column."
GROUP_HELP = "Draw rows with the same value in this column together."


@dataclass(frozen=True)
class SamplingOptions(OptionGroup):
    """Options for sampling bags.

    An int `size` is a row count, and a float `size` is a fraction of the table's row count.
    """

    bags: Annotated[int | Literal["auto"], Key("bags"), Option("N", BAGS_HELP, BAGS)] = 10
    seed: Annotated[int, Key("seed"), Option("N", SEED_HELP, accept_integers(0, 2**64 - 1))] = 0
    size: Annotated[int | float, Key("size"), Option("SIZE", SIZE_HELP, SIZE)] = 1.0
    replace: Annotated[bool, Key("replace"), Option("", REPLACE_HELP, constraints.BOOLEAN)] = True
    weight: Annotated[str | None, Key("weight"), Option("COL", WEIGHT_HELP)] = None
    stratify: Annotated[str | None, Key("stratify"), Option("COL", STRATIFY_HELP)] = None
    balance: Annotated[str | None, Key("balance"), Option("COL", BALANCE_HELP)] = None
    group: Annotated[str | None, Key("group"), Option("COL", GROUP_HELP)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stratify is not None and self.balance is not None:
            raise OptionError(
                f"`stratify={self.stratify!r}` keeps the class proportions and "
                f"`balance={self.balance!r}` makes them equal. Choose one."
            )

    @property
    def design_columns(self) -> dict[str, str]:
        """A mapping from each specified option in DESIGN_OPTIONS to its column name."""
        column_names = {option: getattr(self, option) for option in DESIGN_OPTIONS}
        return {option: name for option, name in column_names.items() if name is not None}


LEARNER_HELP = (
    "tree, forest, boost, extra-boost, small-boost, pair-boost, net, linear, knn, naive-bayes, "
    "svm, mlp, an estimator's import path, or a mix such as boost=0.7,forest=0.3. [default: tree]"
)
PARAMS_HELP = "Set a learner parameter, such as max_depth=5; repeatable."
PARAMS_OPTION = Option("NAME=VALUE", PARAMS_HELP, PARAMS)
BAG_FEATURES_HELP = "The fraction of the columns that each member uses. [default: 100%]"
BAG_FEATURES_OPTION = Option("FRACTION", BAG_FEATURES_HELP, accept_numbers(0, 1, "(]"))
VOTE_HELP = "Count votes, or average probabilities. [default: majority for tree, else soft]"
LOSS_HELP = "For regression: squared, absolute, poisson, tweedie or log. [default: squared]"
LOSS_OPTION = Option("NAME", LOSS_HELP, accept_choices(*get_args(LossName)))
TUNE_HELP = "Choose `learner`, `params`, `size`, `bags` and `vote`, unless given."
BUDGET_HELP = "A factor on the work of `tune`, such as 8 or 0.5. [default: 1]"
BUDGET_OPTION = Option("X", BUDGET_HELP, accept_numbers(0.1, 100))


@dataclass(frozen=True)
class LearnerOptions(OptionGroup):
    """Options for the base learner, feature subsampling, voting, tuning and the loss."""

    learner: Annotated[str, Key("learner"), Option("NAME", LEARNER_HELP, LEARNER)] = "tree"
    params: Annotated[dict[str, Any], Key("params"), PARAMS_OPTION] = field(default_factory=dict)
    bag_features: Annotated[float, Key("bag_features"), BAG_FEATURES_OPTION] = 1.0
    vote: Annotated[Vote, Key("vote"), Option("[majority|soft]", VOTE_HELP, VOTE)] = "majority"
    tune: Annotated[bool, Key("tune"), Option("", TUNE_HELP, constraints.BOOLEAN)] = False
    loss: Annotated[LossName, OptionalKey("loss"), LOSS_OPTION] = "squared"
    budget: Annotated[float, OptionalKey("budget"), BUDGET_OPTION] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget != 1 and not self.tune:
            raise OptionError(f"`budget={self.budget:g}` needs `tune=True`.")


POSITIVE_HELP = "The class of interest. [default: 1, yes or true; else the rarer of two]"
FIXED_THRESHOLD_HELP = (
    "The minimum probability at which the positive class is predicted; or 'cost=5:1', if a false "
    "negative costs 5 false positives."
)
THRESHOLD_HELP = (
    f"{FIXED_THRESHOLD_HELP} With `target`, also a goal: f1, 'recall>=0.8' or 'precision>=0.9'."
)
INTERVAL_HELP = "The coverage of prediction intervals, such as 0.9."


@dataclass(frozen=True)
class ScoringOptions(OptionGroup):
    """Options for converting votes to predictions and prediction intervals."""

    positive: Annotated[str | None, Option("LABEL", POSITIVE_HELP)] = None
    threshold: Annotated[float | str | None, Option("P", THRESHOLD_HELP, THRESHOLD)] = None
    interval: Annotated[float | None, Option("P", INTERVAL_HELP, accept_numbers(0, 1, "()"))] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_threshold_goal:
            ThresholdGoal.from_text(str(self.threshold))

    @property
    def fixed_threshold(self) -> float | None:
        """The probability that `threshold` specifies as a number or as costs, or None."""
        if not isinstance(self.threshold, str):
            return self.threshold
        if not (match := COST_PATTERN.fullmatch(self.threshold.lower().replace(" ", ""))):
            return None
        miss_cost, false_alarm_cost = map(float, match.groups())
        total_cost = miss_cost + false_alarm_cost
        if not (min(miss_cost, false_alarm_cost) > 0 and math.isfinite(total_cost)):
            raise OptionValueError("threshold", self.threshold, "two finite costs above 0")
        return false_alarm_cost / total_cost  # where both decisions have the same expected cost

    @property
    def has_threshold_goal(self) -> bool:
        """Whether `threshold` must be selected on held-out rows."""
        return self.threshold is not None and self.fixed_threshold is None


TOLERANCE_HELP = "The relative increase in error that `against` accepts. [default: 2%]"
METRIC_HELP = "The metric of `against`. [default: the loss; for classes, brier and roc_auc]"
BOOTSTRAP_HELP = "With `target`, use the .632+ bootstrap with N resamples instead of folds."
REQUIRE_HELP = "A gate, such as 'accuracy>=0.9', or 'rmse.high<5' on a bound; repeatable."
CV_HELP = "With `target`, the number of folds. [default: 5]"
BY_HELP = "Also score each value or range of this column, and apply the gates to each."


@dataclass(frozen=True)
class EvaluationOptions(OptionGroup):
    """Options for the metrics, resampling method and acceptance criteria of `evaluate`."""

    tolerance: Annotated[float, Option("FRACTION", TOLERANCE_HELP, TOLERANCE)] = 0.02
    metric: Annotated[str | None, Option("NAME", METRIC_HELP)] = None
    cv: Annotated[int, Option("N", CV_HELP, FOLD_COUNTS)] = 5
    bootstrap: Annotated[int | None, Option("N", BOOTSTRAP_HELP, REFIT_COUNTS)] = None
    require: Annotated[tuple[str, ...], Option("RULE", REQUIRE_HELP)] = ()
    by: Annotated[str | None, Option("COL", BY_HELP)] = None
    importance: Annotated[bool, Option("", "Measure each column's permutation importance.")] = False


@dataclass(frozen=True)
class FitOptions:
    """All options for fitting a model."""

    columns: ColumnOptions
    sampling: SamplingOptions
    learner_options: LearnerOptions
    explicit_names: frozenset[str] = frozenset()  # the options that tuning must not change

    def __post_init__(self) -> None:
        if self.learner_options.loss != "squared":
            object.__setattr__(self, "columns", replace(self.columns, prefers_regression=True))


class ThresholdGoal(NamedTuple):
    """A threshold selection criterion: maximize F1, or constrain `metric` to at least `minimum`."""

    metric: str
    minimum: float = 0.0

    @classmethod
    def from_text(cls, text: str) -> ThresholdGoal:
        if text.lower() == "f1":
            return cls("f1")
        match = GOAL_PATTERN.fullmatch(text.lower().replace(" ", ""))
        if not match or not 0 < (minimum := float(match[2]) / (100 if match[3] else 1)) <= 1:
            raise OptionValueError("threshold", text, THRESHOLD.description)
        return cls(match[1], minimum)
