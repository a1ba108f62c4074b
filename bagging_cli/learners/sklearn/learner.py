"""A learner that fits a scikit-learn estimator, with preprocessing fitted to each bag."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from bagging_cli.arrays import AnyArray
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.learners.base import Bag, Learner, StoredMembers
from bagging_cli.learners.sklearn import catalog, member
from bagging_cli.learners.sklearn.member import EstimatorMember, translate_learner_errors
from bagging_cli.learners.spec import LearnerSpec

# One-hot columns are dense, so infrequent levels share a column: limits per category, and in total.
MAX_LEVEL_COUNT, MAX_ONE_HOT_COUNT = 64, 1024
SVD_COMPONENT_COUNT = 50  # The word dimensions for an estimator that requires dense input.
MAX_INSTANCE_BASED_SCORED_ROWS = 5000  # estimates an accuracy to within 1.4 points at 95%
# Limits a bag for an estimator without sample weights, which gets a copy of each drawn row.
MAX_COPIED_DRAW_COUNT = 100_000_000
RANDOM_STATE_LOCK = threading.Lock()  # serializes the fits that share a process-wide generator


class EstimatorLearner(Learner):
    """A learner that fits a clone of the estimator named by `spec` to each bag."""

    def __init__(self, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> None:
        self.dataset, self.spec, self.with_probabilities = dataset, spec, with_probabilities
        self.has_classes, self.loss = (
            dataset.schema.target.is_classification,
            dataset.schema.target.loss,
        )
        self.estimator = catalog.build_estimator(
            spec, self.has_classes, with_probabilities, self.loss.name
        )
        self.prototype: catalog.Prototype | None = spec.params.get(catalog.PROTOTYPE_KEY)
        self.takes_weights = has_fit_parameter(self.estimator, "sample_weight")
        if not self.takes_weights:
            self.max_draw_count = MAX_COPIED_DRAW_COUNT
        self.requires_lock = catalog.has_global_random_state(self.estimator)
        self.uses_processes = self.requires_lock or spec.name in catalog.GIL_BOUND_LEARNERS
        if spec.name in catalog.INSTANCE_BASED_LEARNERS:
            self.max_scored_row_count = MAX_INSTANCE_BASED_SCORED_ROWS

    @classmethod
    def list_loss_names(cls, spec: LearnerSpec) -> list[str]:
        return ["squared", "log", *catalog.LOSS_REGRESSORS.get(spec.name, ())]

    @classmethod
    def from_dataset(cls, dataset: Dataset, spec: LearnerSpec, with_probabilities: bool) -> Self:
        return cls(dataset, spec, with_probabilities)

    def replace_spec(self, spec: LearnerSpec) -> Self:
        return type(self)(self.dataset, spec, self.with_probabilities)

    @classmethod
    def load_members(cls, bundle: StoredMembers, trust: Sequence[str]) -> list[EstimatorMember]:
        return member.load_members(bundle, trust)

    def get_library_versions(self) -> dict[str, str]:
        return catalog.get_library_versions(self.estimator)

    def fit(self, bag: Bag) -> EstimatorMember:
        row_indices, seed = np.flatnonzero(bag.draw_counts), bag.seed
        fit_params: dict[str, Any] = {"sample_weight": bag.draw_counts[row_indices].astype(float)}
        if not self.takes_weights:
            row_indices, fit_params = np.repeat(row_indices, bag.draw_counts[row_indices]), {}
        feature_indices = np.array(self._order_features(bag.feature_indices), np.uint32)
        X = member.select_rows(self.dataset.feature_values, feature_indices, row_indices)
        y: AnyArray = self.dataset.targets[row_indices]
        class_codes: AnyArray = np.empty(0)
        if self.has_classes:  # some estimators require consecutive class codes from 0
            class_codes, y = np.unique(y, return_inverse=True)
        if self.prototype and self.prototype.labels is not None:
            y = self.prototype.labels[class_codes.astype(np.intp)][y]
        has_one_class = len(class_codes) == 1
        estimator = DummyClassifier() if has_one_class else self._clone_estimator(seed, len(y))
        if self.loss.has_log_link and not y.any():  # the intercept would be log(0)
            estimator = DummyRegressor()
        transformer = self._build_transformer(feature_indices, bool(np.isnan(X).any()), seed)
        lock = RANDOM_STATE_LOCK if self.requires_lock else nullcontext()
        with translate_learner_errors(self.spec.name), lock:
            estimator.fit(transformer.fit_transform(X), y, **fit_params)
        pipeline, class_codes = make_pipeline(transformer, estimator), class_codes.astype(np.uint16)
        return EstimatorMember.from_pipeline(pipeline, feature_indices, class_codes, X, seed)

    def _order_features(self, feature_indices: list[int]) -> list[int]:
        """Return `feature_indices`, in input column order unless the learner has a short name.

        Any other estimator may have parameters that refer to columns by index.
        """
        if self.spec.name in catalog.NAMED_ESTIMATORS:
            return feature_indices
        schema = self.dataset.schema
        index_by_name = {column.name: index for index, column in enumerate(schema.columns)}
        input_indices = [index_by_name[name] for name in schema.input_names]
        column_indices = np.repeat(input_indices, schema.feature_counts)
        return sorted(feature_indices, key=column_indices.__getitem__)

    def _clone_estimator(self, seed: int, row_count: int) -> Any:
        """Return an unfitted estimator with the member's `seed`, for a bag of `row_count` rows."""
        estimator, learner_name = clone(self.estimator), self.spec.name
        for param_name, value in estimator.get_params().items():
            if param_name.endswith("random_state") and (value is None or self.prototype):
                estimator.set_params(**{param_name: seed >> 33})
        if learner_name == "knn" and "n_neighbors" not in self.spec.params:
            estimator.n_neighbors = min(estimator.n_neighbors, row_count)
        needs_scaling = learner_name in catalog.SCALED_TARGET_LEARNERS or self.loss.has_log_link
        if needs_scaling and not self.has_classes:
            scaler = StandardScaler(with_mean=not self.loss.has_log_link)
            return TransformedTargetRegressor(estimator, transformer=scaler, check_inverse=False)
        return estimator

    def _build_transformer(self, feature_indices: AnyArray, has_missing: bool, seed: int) -> Any:
        """Return a transformer for the features at `feature_indices`.

        The transformer imputes and scales numeric features, one-hot encodes categorical features,
        and applies TF-IDF to text features.
        """
        schema, input_tags = self.dataset.schema, get_tags(self.estimator).input_tags
        is_category = schema.level_counts[feature_indices] > 0
        is_scalar = schema.scalar_mask[feature_indices]
        imputer = SimpleImputer(add_indicator=has_missing, keep_empty_features=True)
        number_transformer = make_pipeline(imputer, StandardScaler(copy=False))
        if isinstance(self.estimator, Pipeline):  # it has its own preprocessing of numbers
            number_transformer = FunctionTransformer()
        elif self.prototype and all(column.type == "number" for column in schema.inputs):
            # scikit-learn's own bagging accepts such a table, and passes it on unchanged.
            imputer.set_params(add_indicator=False)
            number_transformer = FunctionTransformer() if input_tags.allow_nan else imputer
        elif input_tags.positive_only:
            number_transformer = imputer
        if is_scalar.all() and not is_category.any():
            return number_transformer
        category_count = max(int(is_category.sum()), 1)
        level_count = min(MAX_LEVEL_COUNT, max(2, MAX_ONE_HOT_COUNT // category_count))
        one_hot_encoder = OneHotEncoder(
            max_categories=level_count, handle_unknown="infrequent_if_exist", sparse_output=False
        )
        transformers = [
            ("numbers", number_transformer, np.flatnonzero(~is_category & is_scalar)),
            ("levels", one_hot_encoder, np.flatnonzero(is_category)),
        ]
        if (is_text := schema.bitset_mask[feature_indices]).any():
            word_steps = [FunctionTransformer(member.word_matrix), TfidfTransformer()]
            if not input_tags.sparse:
                word_steps.append(TruncatedSVD(SVD_COMPONENT_COUNT, random_state=seed >> 33))
            transformers.append(("words", make_pipeline(*word_steps), np.flatnonzero(is_text)))
        return ColumnTransformer(transformers, sparse_threshold=1)
