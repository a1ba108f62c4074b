"""Features that a boosted member computes from pairs of the schema's features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import FloatArray
from bagging_cli.learners.base import StoredArrays
from bagging_cli.learners.boost.search import count_lower_keys

# The keys are array names in a bundle. A member without generated features has none of them.
STORED_DTYPES = frozendict(generated="u4", cross_keys="f8", cross_values="f4")
# Exceeds twice any level code, so the half-integer code of an unseen level yields no known key.
KEY_RADIX = 2**26


class Operation(IntEnum):
    """The function of two features. The values are stored in bundles."""

    SUM = 0
    DIFFERENCE = 1
    PRODUCT = 2
    RATIO = 3
    CROSS = 4  # a table lookup by two level codes


ARITHMETIC_FUNCTIONS = frozendict(
    {
        Operation.SUM: np.add,
        Operation.DIFFERENCE: np.subtract,
        Operation.PRODUCT: np.multiply,
        Operation.RATIO: np.divide,
    }
)


def compute_cross_keys(left_codes: FloatArray, right_codes: FloatArray) -> FloatArray:
    return left_codes * KEY_RADIX + right_codes


@dataclass(frozen=True)
class GeneratedFeature:
    """The result of `operation` on the features at `left_index` and `right_index`.

    An arithmetic result that is not finite is missing. A cross has one of `cross_values` for each
    of the ascending `cross_keys`, and is missing for any other pair of levels.
    """

    operation: Operation
    left_index: int
    right_index: int
    cross_keys: FloatArray = field(default_factory=lambda: np.empty(0))
    cross_values: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))

    def compute_values(self, feature_values: FloatArray) -> FloatArray:
        """Return the value for each row of `feature_values` (feature_count, row_count)."""
        return self.apply_operation(
            feature_values[self.left_index], feature_values[self.right_index]
        )

    def apply_operation(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return the value for each pair of the broadcast operands."""
        with np.errstate(all="ignore"):
            if self.operation != Operation.CROSS:
                values = ARITHMETIC_FUNCTIONS[self.operation](left, right)
                return np.where(np.isfinite(values), values, np.nan)
            keys = compute_cross_keys(left, right)
        indices = count_lower_keys(self.cross_keys[:-1], keys.ravel()).reshape(keys.shape)
        values = self.cross_values.take(indices).astype(float)
        return np.where(self.cross_keys.take(indices) == keys, values, np.nan)


def append_generated_values(
    features: Sequence[GeneratedFeature], feature_values: FloatArray
) -> FloatArray:
    """Return `feature_values` (feature_count, row_count), followed by the values of `features`."""
    generated_values = [feature.compute_values(feature_values) for feature in features]
    return np.vstack([feature_values, *generated_values])


def serialize_features(features: Sequence[GeneratedFeature]) -> StoredArrays:
    """Return the arrays of STORED_DTYPES, or none if `features` is empty."""
    if not features:
        return {}
    descriptors = [
        (feature.operation, feature.left_index, feature.right_index, len(feature.cross_keys))
        for feature in features
    ]
    return {
        "generated": np.array(descriptors, np.uint32).ravel(),
        "cross_keys": np.concatenate([feature.cross_keys for feature in features]),
        "cross_values": np.concatenate([feature.cross_values for feature in features]),
    }


def deserialize_features(arrays: StoredArrays, feature_count: int) -> list[GeneratedFeature]:
    """Invert `serialize_features`. Raise ValueError if `arrays` are inconsistent."""
    features, offset = [], 0
    descriptors = arrays["generated"].reshape(-1, 4).tolist() if "generated" in arrays else []
    for operation, left_index, right_index, key_count in descriptors:
        keys, values = (
            arrays[name][offset : offset + key_count] for name in ("cross_keys", "cross_values")
        )
        offset += key_count
        if not (
            operation in Operation
            and max(left_index, right_index) < feature_count
            and len(keys) == len(values) == key_count
            and (key_count > 0) == (operation == Operation.CROSS)
            and np.isfinite(np.append(keys, values)).all()
            and (keys[:-1] < keys[1:]).all()
        ):
            raise ValueError("a generated feature is malformed")
        features.append(
            GeneratedFeature(Operation(operation), left_index, right_index, keys, values)
        )
    return features
