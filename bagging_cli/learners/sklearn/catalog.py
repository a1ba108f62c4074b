"""Resolve a learner's name to a configured scikit-learn estimator."""

from importlib import import_module
from importlib.metadata import packages_distributions, version
from typing import Any, NamedTuple

import sklearn
from sklearn.base import clone, is_classifier, is_regressor

from bagging_cli.arrays import AnyArray
from bagging_cli.dataset.losses import TWEEDIE_POWER
from bagging_cli.errors import OptionError, format_value, quote_text
from bagging_cli.learners import BUILT_IN_LEARNERS
from bagging_cli.learners.spec import LearnerSpec

# The module, the classifier and the regressor of each short name.
NAMED_ESTIMATORS = {
    "linear": ("linear_model", "LogisticRegression", "Ridge"),
    "knn": ("neighbors", "KNeighborsClassifier", "KNeighborsRegressor"),
    "naive-bayes": ("naive_bayes", "GaussianNB", None),
    "svm": ("svm", "SVC", "SVR"),
    "mlp": ("neural_network", "MLPClassifier", "MLPRegressor"),
}
DEFAULT_PARAMS: dict[str, dict[str, Any]] = {
    "LogisticRegression": {"max_iter": 1000},
    "GaussianNB": {"var_smoothing": 0.01},  # a level absent from a class would rule that class out
}
# For each short name, the regressor and its parameters under each loss that is not a squared error.
# The linear models' own default penalty, 1 per row, would shrink most coefficients to about 0.
_GLM_PARAMS = {"alpha": 1e-4, "max_iter": 1000}
LOSS_REGRESSORS: dict[str, dict[str, tuple[str, dict[str, Any]]]] = {
    "linear": {
        "absolute": ("QuantileRegressor", {"alpha": 1e-4, "solver": "highs-ipm"}),
        "poisson": ("PoissonRegressor", _GLM_PARAMS),
        "tweedie": ("TweedieRegressor", _GLM_PARAMS | {"power": TWEEDIE_POWER}),
    },
    "svm": {"absolute": ("SVR", {"epsilon": 0.01})},
    "mlp": {"poisson": ("MLPRegressor", {"loss": "poisson"})},
}
GIL_BOUND_LEARNERS = ("mlp",)  # the training loop is Python code
INSTANCE_BASED_LEARNERS = ("knn", "svm")  # scoring all rows takes quadratic time
SCALED_TARGET_LEARNERS = ("svm", "mlp")  # the defaults assume a target of unit variance
PROTOTYPE_KEY = "<prototype>"  # the key of a `Prototype` in a learner's parameters


class Prototype(NamedTuple):
    """A caller's estimator instance, which replaces the one that the learner's name denotes."""

    estimator: Any
    labels: AnyArray | None  # the caller's label for each class code


def build_estimator(
    spec: LearnerSpec, has_classes: bool, with_probabilities: bool, loss_name: str = "squared"
) -> Any:
    """Return the unfitted estimator for `spec` and `loss_name`.

    Raise OptionError if `spec.params` are invalid, or if the estimator does not support the task
    given by `has_classes` and `with_probabilities`.
    """
    name, params = spec.name, spec.params
    if prototype := params.get(PROTOTYPE_KEY):
        params = {}
    else:
        estimator_class = _import_estimator_class(name, has_classes)
    try:
        if prototype:
            estimator = clone(prototype.estimator)
        elif loss_name in LOSS_REGRESSORS.get(name, ()):
            class_name, default_params = LOSS_REGRESSORS[name][loss_name]
            module = import_module(f"sklearn.{NAMED_ESTIMATORS[name][0]}")
            estimator = getattr(module, class_name)(**default_params)
        elif name in NAMED_ESTIMATORS:
            estimator = estimator_class(**DEFAULT_PARAMS.get(estimator_class.__name__, {}))
        else:
            estimator = _instantiate_class(estimator_class, params)
        parameter_names = estimator.get_params().keys()
        supports_task = (is_classifier if has_classes else is_regressor)(estimator)
    except (TypeError, AttributeError) as error:
        raise OptionError(f"{name} cannot be built as a scikit-learn estimator: {error}") from error
    if unknown_names := params.keys() - parameter_names:
        unknown_name, valid_names = quote_text(min(unknown_names)), ", ".join(parameter_names)
        raise OptionError(f"{name} has no parameter {unknown_name}. It has: {valid_names}.")
    if isinstance(params.get("class_weight"), dict):  # each bag has its own class codes
        value = format_value(params["class_weight"])
        raise OptionError(f"class_weight takes only balanced here, got {value}. Use `weight`.")
    if not supports_task:
        role = "classifier" if has_classes else "regressor"
        raise OptionError(f"this target needs a {role}, and {name} is not one. See `task`.")
    estimator.set_params(**params)
    if with_probabilities and not hasattr(estimator, "predict_proba"):
        raise OptionError(f"{name} gives no probabilities, which a mix and `vote='soft'` need.")
    return estimator


def has_global_random_state(estimator: Any) -> bool:
    """Return whether `estimator` uses the process-wide random state of libsvm or liblinear.

    Return False if `estimator` contains a bagging estimator, which acquires the lock for each of
    its own fits and would deadlock under an outer lock.
    """
    components = [estimator, *estimator.get_params().values()]
    if any(type(component).__module__ == "bagging_cli.estimators" for component in components):
        return False
    return any(
        type(component).__module__.startswith("sklearn.svm")
        or getattr(component, "solver", None) == "liblinear"
        for component in components
    )


def get_library_versions(estimator: Any) -> dict[str, str]:
    """Return the version of scikit-learn, SciPy and every other library in `estimator`."""
    components = [estimator, *estimator.get_params().values()]
    modules = (type(component).__module__ for component in components if hasattr(component, "fit"))
    packages = {module.partition(".")[0] for module in modules} - {"sklearn", "bagging_cli"}
    distributions = packages_distributions() if packages else {}
    names = {name for package in packages for name in distributions.get(package, ())}
    versions = {name: version(name) for name in ["scipy", *sorted(names)]}
    return {"scikit-learn": sklearn.__version__} | versions


def _instantiate_class(estimator_class: Any, params: dict[str, Any]) -> Any:
    """Return `estimator_class(**params)`, or `estimator_class()` if that raises TypeError."""
    try:
        return estimator_class(**params)
    except TypeError:
        return estimator_class()


def _import_estimator_class(learner_name: str, has_classes: bool) -> Any:
    """Import the class for `learner_name`, which is a key of NAMED_ESTIMATORS or an import path."""
    if learner_name in NAMED_ESTIMATORS:
        module_name, classifier_name, regressor_name = NAMED_ESTIMATORS[learner_name]
        if not (class_name := classifier_name if has_classes else regressor_name):
            raise OptionError(f"{learner_name} predicts classes only, and this target is a number.")
        return getattr(import_module(f"sklearn.{module_name}"), class_name)
    module_name, _, class_name = learner_name.replace(":", ".").rpartition(".")
    try:
        estimator_class = getattr(import_module(module_name), class_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        error_detail = f" ({error})" if module_name else ""
        valid_names = ", ".join([*BUILT_IN_LEARNERS, *NAMED_ESTIMATORS])
        raise OptionError(
            f"no learner {quote_text(learner_name)}{error_detail}. Choose {valid_names}, or an "
            "import path such as sklearn.linear_model.Lasso."
        ) from error
    if not (isinstance(estimator_class, type) and hasattr(estimator_class, "fit")):
        raise OptionError(f"{learner_name} is not a scikit-learn estimator.")
    return estimator_class
