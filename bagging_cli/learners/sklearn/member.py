"""A fitted scikit-learn pipeline as a member, serialized with skops."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy.sparse import csc_matrix
lazy import skops.io

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.dataset.columns.words import find_rows_by_bit
from bagging_cli.dataset.schema import Schema
from bagging_cli.errors import BaggingError, get_first_line, translate_errors
from bagging_cli.learners.base import StoredArrays, StoredMembers
from bagging_cli.records import Key, to_record
from bagging_cli.sampling import Stream, draw_floats, draw_integers, make_rng

PROBE_COUNT = 16  # The probe rows per member. Stored probes are reshaped by it, so it is fixed.
TRUSTED_METRICS = ("Euclidean", "Manhattan", "Chebyshev", "Minkowski")
# The types that the named learners contain and skops does not trust by default.
TRUSTED_TYPES = [
    "numpy.dtype",
    "scipy.sparse._csr.csr_matrix",
    f"{__name__}.word_matrix",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neighbors._ball_tree.BallTree",
    *(f"sklearn.metrics._dist_metrics.{name}Distance64" for name in TRUSTED_METRICS),
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
]


def select_rows(matrix: FloatArray, feature_indices: AnyArray, row_indices: IndexArray) -> AnyArray:
    """Return the submatrix at `feature_indices` and `row_indices`, with one row per sample.

    `matrix` has shape (feature_count, row_count).
    """
    return matrix.take(row_indices, axis=1).take(feature_indices, axis=0).T


def word_matrix(bitsets: FloatArray) -> Any:
    """Expand `bitsets` (row_count, feature_count) to a CSR matrix of word indicators.

    Bundles store the import path of this function, so it must not be moved or renamed.
    """
    word_rows = [row_indices for column in bitsets.T for row_indices in find_rows_by_bit(column)]
    indices, indptr = np.concatenate(word_rows), np.cumsum([0, *map(len, word_rows)], dtype="i4")
    shape = len(bitsets), len(word_rows)
    return csc_matrix((np.ones(len(indices)), indices, indptr), shape).tocsr()


def translate_learner_errors(message_prefix: str) -> AbstractContextManager[None]:
    """Re-raise library exceptions as BaggingError, with a message prefixed by `message_prefix`."""
    return translate_errors(lambda error: f"{message_prefix} failed: {get_first_line(error)}")


@dataclass(frozen=True)
class EstimatorMember:
    """A `Member` that delegates to `pipeline`. Each `Key` is an array name in a bundle.

    `class_codes` maps the class indices of `pipeline` to the class codes of the dataset. `probes`
    contains synthetic input rows, and `probe_outputs` contains the expected outputs, which are used
    to verify compatibility with another scikit-learn version.
    """

    pipeline: Annotated[Any, Key("pipeline")]
    feature_indices: Annotated[NDArray[np.uint32], Key("features")]
    class_codes: Annotated[NDArray[np.uint16], Key("classes")]
    probes: Annotated[FloatArray, Key("probes")]
    probe_outputs: Annotated[FloatArray, Key("answers")]

    @classmethod
    def from_pipeline(
        cls, pipeline: Any, features: AnyArray, class_codes: AnyArray, X: FloatArray, seed: int
    ) -> EstimatorMember:
        """Wrap `pipeline`, fitted on `X`, and record its outputs on synthetic probe rows.

        Each probe value is interpolated between two random rows of `X`, to avoid storing training
        rows.
        """
        rng, shape = make_rng(seed, Stream.SHUFFLE), (PROBE_COUNT, len(features))
        row_pairs = draw_integers(rng, len(X), 2 * PROBE_COUNT * len(features)).reshape(2, *shape)
        start_values, end_values = (np.take_along_axis(X, indices, 0) for indices in row_pairs)
        coefficients = draw_floats(rng, start_values.size).reshape(shape)
        probes = start_values * coefficients + end_values * (1 - coefficients)
        probes = np.where((start_values % 1 == 0) & (end_values % 1 == 0), probes.round(), probes)
        return cls(pipeline, features, class_codes, probes.ravel(), _score_probes(pipeline, probes))

    def predict(self, feature_values: FloatArray, row_indices: IndexArray) -> AnyArray:
        X = select_rows(feature_values, self.feature_indices, row_indices)
        with translate_learner_errors("a member"):
            y_pred = _predict_numbers(self.pipeline, X)
            if not np.isfinite(y_pred).all():
                raise ValueError("predict returned NaN or infinity")
            return self.class_codes[y_pred.astype(np.intp)] if len(self.class_codes) else y_pred

    def predict_with_probabilities(
        self, feature_values: FloatArray, row_indices: IndexArray, class_count: int
    ) -> tuple[AnyArray, FloatArray]:
        X = select_rows(feature_values, self.feature_indices, row_indices)
        probabilities = np.zeros((len(row_indices), class_count))
        with translate_learner_errors("a member"):
            probabilities[:, self.class_codes] = self.pipeline.predict_proba(X)
            if not np.isfinite(probabilities).all():
                raise ValueError("predict_proba returned NaN or infinity")
        return self.predict(feature_values, row_indices), probabilities

    def compute_decisions(self, feature_values: FloatArray) -> FloatArray:
        """Return the decision function of the pipeline for every row of `feature_values`."""
        with translate_learner_errors("a member"):
            return np.asarray(
                self.pipeline.decision_function(feature_values[self.feature_indices].T)
            )

    def to_arrays(self) -> StoredArrays:
        with translate_learner_errors("saving a member"):
            pipeline_bytes = skops.io.dumps(self.pipeline)
        return to_record(self) | {"pipeline": np.frombuffer(pipeline_bytes, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: StoredArrays, schema: Schema, trust: Sequence[str]) -> Self:
        """Build a member from stored `arrays`, allowing the additional type names in `trust`."""
        feature_indices, class_codes = arrays["features"], arrays["classes"]
        if (
            (feature_indices.dtype, class_codes.dtype) != (np.dtype("u4"), np.dtype("u2"))
            or feature_indices.max() >= len(schema.level_counts)
            or bool(len(class_codes)) != schema.target.is_classification
            or (class_codes >= len(schema.target.classes)).any()
        ):
            raise ValueError("a member does not match the schema")
        pipeline = skops.io.loads(arrays["pipeline"].tobytes(), trusted=[*TRUSTED_TYPES, *trust])
        return cls(pipeline, feature_indices, class_codes, arrays["probes"], arrays["answers"])

    def is_reproducible(self) -> bool:
        """Return whether the installed scikit-learn reproduces `probe_outputs`."""
        y_pred = _score_probes(self.pipeline, self.probes.reshape(PROBE_COUNT, -1))
        tolerance = 1e-6 * np.abs(self.probe_outputs).max()
        return np.allclose(y_pred, self.probe_outputs, rtol=1e-6, atol=tolerance, equal_nan=True)


def _predict_numbers(pipeline: Any, X: FloatArray) -> AnyArray:
    """Return the predicted numbers, or the index of each predicted label in the sorted classes."""
    y_pred: AnyArray = np.ravel(pipeline.predict(X))
    return np.searchsorted(pipeline.classes_, y_pred) if hasattr(pipeline, "classes_") else y_pred


def _score_probes(pipeline: Any, probes: FloatArray) -> FloatArray:
    """Return the flattened output of the first prediction method that `pipeline` supports."""
    methods = [name for name in ("decision_function", "predict_proba") if hasattr(pipeline, name)]
    with translate_learner_errors("a member"):
        y = getattr(pipeline, methods[0])(probes) if methods else _predict_numbers(pipeline, probes)
        return np.asarray(y, float).ravel()


def _find_untrusted_types(member_arrays: Sequence[StoredArrays]) -> list[str]:
    """Return the untrusted type names in the serialized pipelines, without importing them."""
    pipeline_blobs = (arrays["pipeline"].tobytes() for arrays in member_arrays)
    type_names = (skops.io.get_untrusted_types(data=blob) for blob in pipeline_blobs)
    return sorted(set().union(*type_names) - set(TRUSTED_TYPES))


def load_members(bundle: StoredMembers, trust: Sequence[str]) -> list[EstimatorMember]:
    """Deserialize the members of `bundle`, and verify them if the scikit-learn version differs."""
    name, version, schema = bundle.source_name, bundle.versions["scikit-learn"], bundle.schema
    member_arrays, is_version_mismatch = bundle.member_arrays, version != sklearn.__version__
    try:
        members = [EstimatorMember.from_arrays(arrays, schema, trust) for arrays in member_arrays]
        if not is_version_mismatch or all(member.is_reproducible() for member in members):
            return members
    except skops.io.exceptions.UntrustedTypesFoundException:
        raise BaggingError(
            f"{name} contains types that could execute code when loaded. If you trust them and the "
            f"bundle's source, pass: `trust={_find_untrusted_types(member_arrays)}`"
        ) from None
    except ImportError as error:
        if not is_version_mismatch or not (error.name or "").startswith("sklearn"):
            raise BaggingError(f"{name} needs a package that is not installed: {error}.") from error
    except Exception as error:  # skops and the estimators can raise any exception type.
        if not is_version_mismatch:
            raise ValueError(f"a member cannot be loaded: {error}") from error
    raise BaggingError(
        f"{name} was trained with scikit-learn {version}, and the installed {sklearn.__version__} "
        f"does not reproduce it. Install scikit-learn=={version}, or train again."
    )
