"""Translate between the parameters of the scikit-learn estimators and the options of `train`."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import check_random_state

from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.errors import BaggingError, OptionValueError, quote_text
from bagging_cli.learners.sklearn.catalog import PROTOTYPE_KEY, Prototype
from bagging_cli.learners.tree.params import TREE_PARAMETERS
from bagging_cli.options.references import replace_references
from bagging_cli.workflows.train import log as training_log

PARAMETER_BY_OPTION = frozendict(
    bags="n_estimators",
    size="max_samples",
    replace="bootstrap",
    bag_features="max_features",
    seed="random_state",
    learner="estimator",
    weight="sample_weight",
)


def build_sampling_options(
    ensemble: Any, row_count: int, weights: FloatArray | None
) -> dict[str, Any]:
    """Return the options that draw as many rows and columns as scikit-learn does for `ensemble`."""
    size, feature_fraction, seed = (
        ensemble.max_samples,
        ensemble.max_features,
        ensemble.random_state,
    )
    if _is_fraction(size):  # It remains a fraction, so that it also applies to a fold.
        size = max(int(size * (row_count if weights is None else weights.sum())), 1) / row_count
    if _is_fraction(feature_fraction):
        feature_fraction = max(int(feature_fraction * ensemble.n_features_in_), 1)
    if isinstance(feature_fraction, Integral):
        feature_fraction /= ensemble.n_features_in_
    return {
        "bags": ensemble.n_estimators,
        "size": size,
        "replace": ensemble.bootstrap,
        "bag_features": feature_fraction,
        "seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
    }


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


def build_learner_options(estimator: Any, labels: AnyArray | None) -> dict[str, Any]:
    """Return the `learner` and `params` options for `estimator`, given the class `labels`.

    A scikit-learn decision tree is mapped to the built-in tree if the built-in tree supports all of
    its non-default parameters. Any other instance is the prototype of the members.
    """
    if estimator is None or isinstance(estimator, str):
        return {"learner": estimator}
    if isinstance(estimator, type):
        raise ValueError(f"estimator must be an instance, got the class {estimator.__name__}.")
    estimator_class = type(estimator)
    if estimator_class is (DecisionTreeRegressor if labels is None else DecisionTreeClassifier):
        # The representation of an array differs from that of every default.
        defaults = estimator_class(random_state=estimator.random_state).get_params()
        params = encode_class_weights(estimator, labels).get_params()
        params = {
            name: value for name, value in params.items() if repr(value) != repr(defaults[name])
        }
        if all(_is_tree_param(name, value) for name, value in params.items()):
            return {"learner": "tree", "params": params}
    import_path = f"{estimator_class.__module__}.{estimator_class.__qualname__}"
    return {"learner": import_path, "params": {PROTOTYPE_KEY: Prototype(estimator, labels)}}


def _is_tree_param(name: str, value: Any) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    return name in TREE_PARAMETERS and bool(TREE_PARAMETERS[name].constraint.is_valid(value))


def encode_class_weights(estimator: Any, labels: AnyArray | None) -> Any:
    """Return a clone of `estimator` in which every `class_weight` dict is keyed by class code.

    A dict is unchanged unless all its keys are among `labels`.
    """
    if labels is None or not hasattr(estimator, "get_params"):
        return estimator
    estimator, codes = clone(estimator), {label: code for code, label in enumerate(labels.tolist())}
    for name, value in estimator.get_params().items():
        if (
            name.endswith("class_weight")
            and isinstance(value, dict)
            and value.keys() <= codes.keys()
        ):
            estimator.set_params(**{name: {codes[label]: value[label] for label in value}})
    return estimator


def _rename_option(match: re.Match[str]) -> str:
    return match[0].replace(match["name"], PARAMETER_BY_OPTION.get(match["name"], match["name"]), 1)


@contextmanager
def translate_messages(labels: Sequence[Any]) -> Iterator[None]:
    """Name estimator parameters in errors and training warnings, and `labels` in the warnings."""
    label_texts = {
        quote_text(str(code)): quote_text(str(label)) for code, label in enumerate(labels)
    }

    def rename_options(message: str) -> str:
        return replace_references(message, _rename_option)

    def rewrite_record(record: logging.LogRecord) -> bool:
        message = rename_options(record.msg)
        record.msg = re.sub(r'"\d+"', lambda code: label_texts.get(code[0], code[0]), message)
        return True

    training_log.addFilter(rewrite_record)
    try:
        yield
    except OptionValueError as error:
        parameter_name = PARAMETER_BY_OPTION.get(error.option, error.option)
        raise OptionValueError(parameter_name, error.value, error.requirement) from None
    except BaggingError as error:
        raise BaggingError(rename_options(str(error))) from None
    finally:
        training_log.removeFilter(rewrite_record)
