"""Bindings to the LightGBM C API.

LightGBM's Python package imports pandas and scikit-learn, which often takes longer than fitting.
"""

import ctypes
import weakref
from ctypes import byref, c_double, c_int, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bagging_cli.arrays import AnyArray, FloatArray, IndexArray
from bagging_cli.errors import BaggingError
from bagging_cli.learners.boost.memory import HISTOGRAM_POOL_MEGABYTES, DatasetShape, reserve_memory

FLOAT32, FLOAT64, INT64 = 0, 1, 3  # LightGBM's C_API_DTYPE codes
GAIN_IMPORTANCE = 1  # LightGBM's C_API_FEATURE_IMPORTANCE_GAIN
# Members are fitted in parallel on one thread each, so results do not depend on the job count.
BASE_PARAMS = frozendict(
    num_threads=1,
    deterministic=True,
    force_row_wise=True,
    verbosity=-1,
    feature_pre_filter=False,
    min_data_in_bin=1,
    min_sum_hessian_in_leaf=0.01,
    min_data_per_group=10,
    cat_smooth=20,
    max_cat_to_onehot=8,
    histogram_pool_size=HISTOGRAM_POOL_MEGABYTES,
)
# A round resets the early-stopping counter only if it lowers the loss by both tolerances combined.
# The target is standardized; without them, boosting on a noiseless target would not stop early.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6


class SparseColumn(NamedTuple):
    """The nonzero entries of one column."""

    row_indices: NDArray[np.int32]
    values: FloatArray

    @classmethod
    def from_dense(cls, dense_values: FloatArray) -> SparseColumn:
        row_indices = np.flatnonzero(dense_values)
        return cls(row_indices.astype(np.int32), dense_values[row_indices])

    @classmethod
    def from_indicator(cls, row_indices: NDArray[np.int32]) -> SparseColumn:
        return cls(row_indices, np.broadcast_to(1.0, len(row_indices)))


class Handle:
    """A pointer to a LightGBM Dataset or Booster, which is freed on garbage collection."""

    shape: DatasetShape  # set only on a Dataset

    def __init__(self, type_name: str, constructor_name: str, size: int, *arguments: Any) -> None:
        """Call the constructor with `arguments`, if `size` bytes of memory are available."""
        self._as_parameter_ = c_void_p()
        # These references prevent the handles in `arguments` from being freed before this one.
        self._dependencies = [argument for argument in arguments if isinstance(argument, Handle)]
        with reserve_memory(size):
            _call_api(type_name + constructor_name, *arguments, byref(self._as_parameter_))
        weakref.finalize(self, _call_api, f"{type_name}Free", self._as_parameter_).atexit = False


def bin_columns(columns: list[SparseColumn], y: FloatArray, category_indices: list[int]) -> Handle:
    """Create a Dataset with labels `y`. The columns at `category_indices` are categorical."""
    column_offsets = np.cumsum([0, *(len(column.values) for column in columns)], dtype=np.int64)
    row_indices, nonzero_values = map(np.concatenate, zip(*columns, strict=True))
    csc_arguments = column_offsets, INT64, row_indices, nonzero_values, FLOAT64
    size_arguments = map(c_int64, (len(column_offsets), len(nonzero_values), len(y)))
    params = {"categorical_feature": ",".join(map(str, category_indices))}
    shape = DatasetShape(len(y), len(columns), len(nonzero_values) / len(y))
    arguments = *csc_arguments, *size_arguments, params, None
    dataset = Handle("Dataset", "CreateFromCSC", shape.dataset_bytes, *arguments)
    dataset.shape = shape._replace(
        bin_count=sum(_count_bins(dataset, i) for i in range(len(columns)))
    )
    _call_api("DatasetSetField", dataset, b"label", y.astype(np.float32), len(y), FLOAT32)
    return dataset


def _count_bins(dataset: Handle, column_index: int) -> int:
    _call_api("DatasetGetFeatureNumBin", dataset, column_index, byref(bin_count := c_int()))
    return bin_count.value


def create_subset(dataset: Handle, row_indices: IndexArray, weights: AnyArray | None) -> Handle:
    """Create a Dataset of the rows at `row_indices` that shares the bins of `dataset`.

    The sample weights, if given, are normalized to a mean of 1.
    """
    row_count = len(row_indices)
    shape = dataset.shape._replace(row_count=row_count)
    arguments = dataset, row_indices.astype("i4"), row_count, dict[str, Any]()
    subset_handle = Handle("Dataset", "GetSubset", shape.dataset_bytes, *arguments)
    subset_handle.shape = shape
    if weights is not None:
        row_weights = (weights[row_indices] / weights[row_indices].mean()).astype(np.float32)
        _call_api("DatasetSetField", subset_handle, b"weight", row_weights, row_count, FLOAT32)
    return subset_handle


class Booster(NamedTuple):
    """A LightGBM Booster, of which the first `round_count` rounds form the model."""

    handle: Handle
    round_count: int

    def to_string(self, buffer_size: int = 1 << 25) -> str:
        """Return LightGBM's model text, retrying if its length exceeds `buffer_size` bytes."""
        buffer, required_size = np.empty(buffer_size, np.uint8), c_int64()
        out_args = c_int64(buffer_size), byref(required_size), buffer
        _call_api("BoosterSaveModelToString", self.handle, 0, self.round_count, 0, *out_args)
        if required_size.value > buffer_size:
            return self.to_string(required_size.value)
        return buffer[: required_size.value - 1].tobytes().decode()

    def compute_gains(self, column_count: int) -> FloatArray:
        """Return the total gain of the splits on each of the `column_count` columns."""
        gains = np.empty(column_count)
        _call_api("BoosterFeatureImportance", self.handle, self.round_count, GAIN_IMPORTANCE, gains)
        return gains

    def get_fitted_values(self) -> FloatArray:
        """Return the predictions for the training rows, concatenated by output."""
        _call_api("BoosterGetNumPredict", self.handle, 0, byref(value_count := c_int64()))
        fitted_values = np.empty(value_count.value)
        _call_api("BoosterGetPredict", self.handle, 0, byref(value_count), fitted_values)
        return fitted_values


def _create_booster(params: dict[str, Any], train_set: Handle) -> Handle:
    # Each tree is allocated for `num_leaves`, although it cannot have more leaves than rows.
    params = params | {"num_leaves": min(params["num_leaves"], max(train_set.shape.row_count, 2))}
    size = train_set.shape.estimate_booster_bytes(params)
    return Handle("Booster", "Create", size, train_set, params)


def fit_rounds(round_count: int, params: dict[str, Any], train_set: Handle) -> Booster:
    """Train a booster on `train_set` for `round_count` rounds, without early stopping."""
    booster = _create_booster(params, train_set)
    for _ in range(round_count):
        _call_api("BoosterUpdateOneIter", booster, byref(c_int()))
    return Booster(booster, round_count)


def fit_booster(
    params: dict[str, Any], train_set: Handle, validation_set: Handle, metric_offset: float = 0
) -> Booster:
    """Train a booster on `train_set` with early stopping.

    The returned model ends at the round with the lowest loss on `validation_set`. The loss is
    the value of the metric in `params`, minus `metric_offset`.
    """
    booster = _create_booster(params, train_set)
    _call_api("BoosterAddValidData", booster, validation_set)
    loss, round_count = c_double(), c_int()
    best_loss, best_round_count, loss_threshold, stalled_round_count = np.inf, 1, np.inf, 0
    for _ in range(params["num_iterations"]):
        _call_api("BoosterUpdateOneIter", booster, byref(c_int()))
        _call_api("BoosterGetEval", booster, 1, byref(c_int()), byref(loss))
        loss.value -= metric_offset
        if loss.value < best_loss:
            # LightGBM does not count a round without a split, so the loop index may be too high.
            _call_api("BoosterGetCurrentIteration", booster, byref(round_count))
            best_loss, best_round_count = loss.value, round_count.value
        if loss.value < loss_threshold:
            loss_threshold = loss.value * (1 - RELATIVE_TOLERANCE) - ABSOLUTE_TOLERANCE
            stalled_round_count = 0
        elif (stalled_round_count := stalled_round_count + 1) >= params["early_stopping_round"]:
            break
    return Booster(booster, best_round_count)


def _call_api(function_name: str, *arguments: Any) -> None:
    """Call `LGBM_<function_name>`, and raise BaggingError or MemoryError if it fails."""
    library = _load_library()
    if getattr(library, f"LGBM_{function_name}")(*map(_to_c_argument, arguments)):
        message = library.LGBM_GetLastError().decode().strip()
        raise MemoryError if "bad_alloc" in message else BaggingError(f"boost failed: {message}")


def _to_c_argument(argument: Any) -> Any:
    """Convert `argument` for the C API: a dict to a parameter string, an array to a pointer."""
    if isinstance(argument, dict):
        params = BASE_PARAMS | argument
        return " ".join(f"{name}={value}" for name, value in params.items()).encode()
    return argument.ctypes if isinstance(argument, np.ndarray) else argument


@cache
def _load_library() -> ctypes.CDLL:
    """Load LightGBM's shared library without importing the `lightgbm` package."""
    spec = find_spec("lightgbm")
    file_paths = Path(spec.origin).parent.glob("*/lib_lightgbm.*") if spec and spec.origin else []
    library_paths = (str(path) for path in file_paths if path.suffix in (".so", ".dylib", ".dll"))
    try:
        # conda installs the library on the loader's search path, outside the package.
        library = ctypes.CDLL(next(library_paths, "lib_lightgbm.so"))
    except OSError as error:
        install_hint = "It requires an OpenMP runtime, such as Debian's libgomp1."
        raise BaggingError(f"cannot load the LightGBM library: {error}. {install_hint}") from error
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library
