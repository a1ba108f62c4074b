"""scikit-learn estimators that run the same workflows as the commands.

Some ensembles have no bundle, such as one with several outputs or with repeated columns.
scikit-learn's own class fits those, as the estimator's fallback.
"""

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from bagging_cli.api import estimator_inputs as inputs
from bagging_cli.api import estimator_options as translation
from bagging_cli.api.keywords import TRAIN_KEYWORDS, Keywords
from bagging_cli.api.model import Model, predict_every_row
from bagging_cli.arrays import AnyArray, FloatArray
from bagging_cli.bundle.manifest import Manifest
from bagging_cli.dataset.transform import EncodedRows, Transformer
from bagging_cli.errors import BaggingError, OptionValueError
from bagging_cli.execution import set_job_count
from bagging_cli.io.formats import Input
from bagging_cli.io.frames import ArraySink
from bagging_cli.io.header import deduplicate_names
from bagging_cli.learners.sklearn.catalog import PROTOTYPE_KEY
from bagging_cli.warning_filter import deduplicate_warnings
from bagging_cli.workflows.oob_output import OobOutput
from bagging_cli.workflows.train import train_model

MAX_DENSE_CELLS = 1 << 25  # A sparse X up to this size, 256 MiB, is made dense.
PARAMETER_DOCS = """

Args:
    estimator: A scikit-learn estimator or a learner's name. None selects the built-in tree.
    n_estimators: The number of members, or "auto". None means 10, unless `tune` chooses it.
    max_samples: The draws per bag, as an int count or a float fraction of the total weight.
    max_features: The columns per member, as an int count or a float fraction.
    bootstrap: Whether rows are drawn with replacement.
    bootstrap_features: Whether columns are drawn with replacement.
    oob_score: Whether `fit` sets `oob_score_` and the out-of-bag predictions.
    warm_start: Whether `fit` adds members to those of the previous call.
    n_jobs: The number of threads. None means all cores. Results do not depend on it.
    random_state: An int seed, a RandomState, or None for a random seed.
    verbose: Accepted for compatibility with scikit-learn, and ignored.
    tune: Whether to select the learner, its parameters and the bags by held-out loss.
    loss: For a regressor, "squared", "absolute", "poisson", "tweedie" or "log".
    budget: The factor by which the work of `tune` is multiplied.
"""


class _BaseBagging(BaseEstimator):  # type: ignore[misc]
    _fallback_class: ClassVar[Any]
    _fallback: Any = None  # the fitted instance of `_fallback_class`, if there is no `model_`

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int | str | None = None,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        tune: bool = False,
        loss: str = "squared",
        budget: float = 1.0,
    ) -> None:
        self.estimator, self.n_estimators, self.tune = estimator, n_estimators, tune
        self.max_samples, self.max_features, self.bootstrap = max_samples, max_features, bootstrap
        self.oob_score, self.n_jobs, self.verbose = oob_score, n_jobs, verbose
        self.bootstrap_features, self.warm_start = bootstrap_features, warm_start
        self.random_state, self.loss, self.budget = random_state, loss, budget

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit the ensemble to `y`, drawing rows in proportion to `sample_weight`.

        `fit_params` are routed to the members, as in scikit-learn.
        """
        if self.warm_start and hasattr(self, "model_"):
            message = (
                "warm_start=True was not set in the previous fit, so all members are refitted."
            )
            warnings.warn(message, stacklevel=2)
        previous_fallback = self._fallback if self.warm_start else None
        self._clear_fitted_attributes()
        fit_model = partial(self._fit_model, X, y, sample_weight)
        fit_fallback = partial(
            self._fit_fallback, previous_fallback, X, y, sample_weight, fit_params
        )
        attempts: list[Callable[[], None]] = [fit_model, fit_fallback]
        if self.warm_start or self.bootstrap_features or fit_params or self._is_multi_output(y):
            attempts = [fit_fallback]
        elif self.tune or self.loss != "squared" or isinstance(self.estimator, str):
            attempts = [fit_model]
        elif self._prefers_unconverted_input(X):
            attempts.reverse()
        errors = []
        for attempt in attempts:
            try:
                attempt()
                return self
            except ValueError as error:
                errors.append(error)
                self._clear_fitted_attributes()
                if isinstance(error, OptionValueError):  # The limits also apply to the fallback.
                    raise
        raise errors[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model to `path` as a bundle that the CLI and `bagging_cli.load` can read."""
        check_is_fitted(self)
        if self._fallback is not None or "<locals>" in type(self.estimator).__qualname__:
            raise BaggingError("a bundle cannot hold this ensemble. Save it with pickle instead.")
        self.model_.save(path)

    def _clear_fitted_attributes(self) -> None:
        private_names = ("_fallback", "_bundle", "_takes_numbers")
        for name in [name for name in vars(self) if name.endswith("_") or name in private_names]:
            delattr(self, name)

    @staticmethod
    def _is_multi_output(y: Any) -> bool:
        """Return whether `y` has more than one column."""
        return math.prod((y.shape if hasattr(y, "shape") else np.asarray(y).shape)[1:]) > 1

    def _prefers_unconverted_input(self, X: Any) -> bool:
        """Return whether X is large and sparse, or has text that a pipeline may encode itself."""
        if issparse(X):
            return math.prod(X.shape) > MAX_DENSE_CELLS
        if not isinstance(self.estimator, Pipeline):
            return False
        return inputs.convert_to_numbers(inputs.validate_features(self, X, reset=True)) is None

    def _fit_fallback(
        self, fallback: Any, X: Any, y: Any, sample_weight: Any, fit_params: dict[str, Any]
    ) -> None:
        """Fit `fallback`, or a new instance if it is None, and copy its fitted attributes."""
        params = self.get_params(deep=False)
        for name, default in ("tune", False), ("loss", "squared"), ("budget", 1):
            if (value := params.pop(name)) != default:
                requirement = "one target, and no warm_start or bootstrap_features"
                raise ValueError(f"{name}={value!r} requires {requirement}.")
        labels = np.unique(y) if isinstance(self, ClassifierMixin) else None
        params["estimator"] = translation.encode_class_weights(self.estimator, labels)
        params["n_estimators"] = 10 if self.n_estimators is None else self.n_estimators
        fallback = (self._fallback_class() if fallback is None else fallback).set_params(**params)
        self._fallback = fallback.fit(X, y, sample_weight, **fit_params)
        for name, value in vars(fallback).items():
            if name.endswith("_"):
                setattr(self, name, value)

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Fit the ensemble with `_train_model`, and set the attributes of the task."""
        raise NotImplementedError

    def _train_model(
        self, X: Any, y: Any, targets: AnyArray, sample_weight: Any, **options: Any
    ) -> list[AnyArray]:
        """Fit the ensemble and assign it to `model_`.

        Return the held-out predictions and probabilities if `oob_score` is True, and an empty list
        otherwise.
        """
        X, labels = inputs.validate_features(self, X, reset=True), getattr(self, "classes_", None)
        check_consistent_length(X, targets)
        names, weights = self._get_column_names(), None
        target, weight = deduplicate_names([str(getattr(y, "name", None) or "y"), "weight"], names)
        extra_columns = {target: targets}
        if sample_weight is not None:
            weights = inputs.validate_weights(sample_weight, len(targets))
            extra_columns[weight], options["weight"] = weights, weight
        options |= translation.build_sampling_options(self, len(targets), weights)
        options |= translation.build_learner_options(self.estimator, labels)
        numbers = (
            inputs.convert_to_numbers(X) if PROTOTYPE_KEY in options.get("params", ()) else None
        )
        self._takes_numbers = numbers is not None
        if numbers is not None:  # A member's parameters can refer to every column by its index.
            X, options["features"] = numbers, names
        options |= {"tune": self.tune, "loss": self.loss, "budget": self.budget}
        keywords = Keywords("fit", TRAIN_KEYWORDS, options, target=target)
        sink, is_classification = ArraySink(), labels is not None
        oob_output = OobOutput(sink.open, is_classification) if self.oob_score else None
        message_context = translation.translate_messages(() if labels is None else labels.tolist())
        with deduplicate_warnings(), message_context, set_job_count(self.n_jobs):
            table_input = keywords.build_input(inputs.build_table(X, names, extra_columns))
            _, model = train_model(table_input, keywords.build_fit_options(), oob_output=oob_output)
        if self._takes_numbers and len(model.schema.inputs) < len(names):
            raise ValueError(f"X has columns without a feature: {model.schema.ignored_summary}.")
        self._bundle = replace(model, manifest=self._finalize_manifest(model.manifest, weight))
        self.model_ = Model(self._bundle, self.n_jobs)
        if not self.oob_score:
            return []
        if not model.manifest.held_out_score["rows"]:
            raise ValueError("oob_score needs rows that some bag left out. Lower max_samples.")
        self.oob_score_ = model.manifest.held_out_score["accuracy" if is_classification else "r2"]
        return sink.concatenate_columns()

    def _finalize_manifest(self, manifest: Manifest, weight_column: str) -> Manifest:
        """Remove `weight_column`, which is not in X, and restore the caller's parameters."""
        columns = [column for column in manifest.schema.columns if column.name != weight_column]
        options = manifest.learner_options
        if PROTOTYPE_KEY in options.params:
            options = replace(options, params=self.estimator.get_params(deep=False))
        elif isinstance(options.params.get("class_weight"), dict):  # It is keyed by class code.
            weights = {str(label): float(x) for label, x in self.estimator.class_weight.items()}
            options = replace(options, params=options.params | {"class_weight": weights})
        schema = replace(manifest.schema, columns=columns)
        return replace(manifest, schema=schema, learner_options=options)

    def _get_column_names(self) -> list[str]:
        feature_names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return list(map(str, feature_names))

    def _prepare_rows(self, X: Any) -> Any:
        """Return X in a form that `model_` accepts."""
        check_is_fitted(self)
        X = inputs.validate_features(self, X, reset=False)
        if self._takes_numbers and (numbers := inputs.convert_to_numbers(X)) is not None:
            return numbers
        return (
            X if isinstance(X, np.ndarray) else inputs.build_table(X, self._get_column_names(), {})
        )


class BaggingClassifier(ClassifierMixin, _BaseBagging):  # type: ignore[misc]
    __doc__ = "A replacement for `sklearn.ensemble.BaggingClassifier`." + PARAMETER_DOCS
    _fallback_class = ensemble.BaggingClassifier

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> None:
        labels = inputs.validate_targets(y, dtype=None)
        check_classification_targets(labels)
        self.classes_, class_codes = np.unique(labels, return_inverse=True)
        self.n_classes_ = len(self.classes_)
        is_soft = not hasattr(self.estimator, "fit") or hasattr(self.estimator, "predict_proba")
        vote = "soft" if is_soft and self.estimator != "svm" else "majority"
        options = {"task": "classification", "vote": vote}
        if oob_columns := self._train_model(X, y, class_codes, sample_weight, **options):
            self.oob_decision_function_ = np.column_stack(oob_columns[1:])

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the calibrated probabilities, with shape (row_count, class_count)."""
        if self._fallback is not None:
            return self._fallback.predict_proba(X)
        table = self._prepare_rows(X)
        return predict_every_row(self.model_, table, proba=True)

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return the natural logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> AnyArray:
        """Return the most probable label for each row of X."""
        class_codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_codes]

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> FloatArray:
        """Return the mean of the members' decision functions for each row of X."""
        if self._fallback is not None:
            return self._fallback.decision_function(X)
        frame = inputs.build_table(self._prepare_rows(X), self._get_column_names(), {})
        members: Any = self._bundle.ensemble.members

        def score_batch(_: object, rows: EncodedRows) -> Any:
            return sum(member.compute_decisions(rows.feature_values) for member in members)

        with set_job_count(self.n_jobs), Input(frame=frame).open([]) as table:
            batches = Transformer(table, self._bundle.schema).map_validated_batches(score_batch)
            return np.concatenate(list(batches)) / len(members)

    def _finalize_manifest(self, manifest: Manifest, weight_column: str) -> Manifest:
        """Also restore the original class labels.

        Fitting uses class codes, so that missing-value markers such as "NA" are valid labels.
        """
        manifest = super()._finalize_manifest(manifest, weight_column)
        labels = list(map(str, self.classes_))
        return manifest.rename_classes(labels, isinstance(self.classes_[0], str))


class BaggingRegressor(RegressorMixin, _BaseBagging):  # type: ignore[misc]
    __doc__ = "A replacement for `sklearn.ensemble.BaggingRegressor`." + PARAMETER_DOCS
    _fallback_class = ensemble.BaggingRegressor

    def _fit_model(self, X: Any, y: Any, sample_weight: Any) -> None:
        targets = inputs.validate_targets(y, dtype=float)
        if oob_columns := self._train_model(X, y, targets, sample_weight, task="regression"):
            self.oob_prediction_ = oob_columns[0]

    def predict(self, X: Any) -> FloatArray:
        """Return the mean of the members' predictions for each row of X."""
        if self._fallback is not None:
            return self._fallback.predict(X)
        table = self._prepare_rows(X)
        return predict_every_row(self.model_, table, proba=False)
