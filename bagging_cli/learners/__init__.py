"""The registry of learners. A learner's module is imported only when that learner is used."""

from pkgutil import resolve_name

from bagging_cli.errors import OptionError, quote_text
from bagging_cli.learners.base import Learner, TunableLearner
from bagging_cli.learners.spec import LearnerSpec

BOOST_LEARNER = "bagging_cli.learners.boost.learner:BoostLearner"
MIX_LEARNER = "bagging_cli.learners.mix:MixLearner"
SKLEARN_LEARNER = "bagging_cli.learners.sklearn.learner:EstimatorLearner"
BUILT_IN_LEARNERS = frozendict(
    tree="bagging_cli.learners.tree.learner:TreeLearner",
    forest="bagging_cli.learners.forest:ForestLearner",
    **dict.fromkeys(["boost", "extra-boost", "small-boost", "pair-boost"], BOOST_LEARNER),
    net="bagging_cli.learners.net.learner:NetLearner",
)


def get_learner_class(spec: LearnerSpec) -> type[Learner]:
    import_path = BUILT_IN_LEARNERS.get(spec.name, SKLEARN_LEARNER)
    return resolve_name(MIX_LEARNER if spec.components else import_path)


def validate_learner(spec: LearnerSpec, tune: bool) -> None:
    """Raise OptionError if `spec` is invalid for every dataset, or does not support `tune`."""
    for component in spec.components or [spec]:
        learner_class = get_learner_class(component)
        if tune and not issubclass(learner_class, TunableLearner):
            quoted_name = quote_text(component.name)
            raise OptionError(f"`tune=True` needs built-in learners, got {quoted_name}.")
        learner_class.validate_spec(component)


def get_member_noun(learner_name: str) -> str:
    """Return the noun for one member of `learner_name`, as in "10 trees" and "10 knn members"."""
    spec = LearnerSpec.from_text(learner_name, {})
    is_built_in = spec.components or learner_name in BUILT_IN_LEARNERS
    return get_learner_class(spec).member_noun if is_built_in else f"{learner_name} member"
