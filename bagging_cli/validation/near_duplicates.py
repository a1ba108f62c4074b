"""Find clusters of rows that are much closer to each other than to any other row."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from bagging_cli.arrays import BoolArray, FloatArray, IndexArray
from bagging_cli.dataset.column_tasks import map_columns
from bagging_cli.dataset.dataset import Dataset
from bagging_cli.dataset.structure.duplicates import RowHashArray, hash_rows
from bagging_cli.dataset.structure.groups import Groups
from bagging_cli.execution import get_thread_count
from bagging_cli.sampling import Stream, draw_floats, draw_permutation, draw_subset, make_rng
from bagging_cli.significance import Z_STRICT, compute_z_score

type Float32Array = NDArray[np.float32]

# The search compares PROBE_COUNT rows with the other rows of their cell of a k-d tree, in up to
# CELL_COUNT cells. Its cost is therefore nearly independent of the size of the table.
CELL_COUNT, MAX_CELL_SIZE, PROBE_COUNT, MAX_FEATURE_COUNT = 4, 800, 160, 16
SCALE_SAMPLE_SIZE = 1000  # the rows that estimate the scale of each feature
NEIGHBOR_COUNT = 8  # bounds the links of a row to other rows of its cluster
# The remaining constants are heuristics.
MIN_ROW_COUNT = 60  # fewer rows cannot have enough clusters
# In a stable feature, near-duplicates differ by at most this multiple of the lower quartile over
# all features. The limit is clipped to this range of standard deviations.
STABLE_DIFFERENCE_RATIO, STABLE_DIFFERENCE_RANGE = 4, (0.2, 0.45)
LEVEL_DISTANCE = 2  # between adjacent levels of a category, in standard deviations
RADII = 2.0 ** np.arange(-10, 1.6, 0.25)  # in standard deviations
GAP_RATIO = 1.5  # a cluster is isolated if there is no row between its radius and this multiple
RADIUS_FACTORS = (1, 0.9, 0.8, 0.7, 0.6, 0.5)  # tried in turn to link rows
MAX_CLUSTER_FRACTION = 0.1  # of the rows; a larger cluster is a segment of the population
MIN_ISOLATED_FRACTION, MIN_EXCESS_RATIO = 0.15, 2  # of the probes, and relative to chance
# Correlated features can isolate this fraction of the probes by chance. Below it, clusters must
# reduce the squared difference of standardized targets by MIN_TARGET_GAIN per probe.
MAX_CHANCE_FRACTION, MIN_TARGET_GAIN = 0.5, 0.1


class _Cell(NamedTuple):
    row_indices: IndexArray  # in order of their hashes, and the first rows are the probes
    values: Float32Array  # standardized, in shape (feature_count, cell_size)
    probe_count: int

    def compute_differences(self) -> Float32Array:
        """Return absolute differences in shape (feature_count, probe_count, cell_size)."""
        differences = self.values[:, : self.probe_count, None] - self.values[:, None]
        return np.abs(differences, out=differences)


class _Neighborhoods(NamedTuple):
    """For each probe and each radius, whether the rows within the radius are isolated."""

    is_isolated: BoolArray  # (probe_count, radius_count)
    # (probe_count, radius_count); the squared difference from the target of the nearest row outside
    # the radius, minus that from the nearest row inside it
    target_gains: FloatArray


def find_near_duplicates(dataset: Dataset, row_hashes: RowHashArray, seed: int) -> Groups | None:
    """Return the clusters of near-duplicate rows, or None if they cannot affect a score.

    Clusters must be more frequent than if the features were independent, and their targets must be
    more similar than those of the nearest other rows. Rows with equal `row_hashes` count once.
    """
    if len(dataset) < MIN_ROW_COUNT or len(space := _FeatureSpace(dataset, seed)) < 2:
        return None
    cell_count = min(CELL_COUNT, -(-len(dataset) // MAX_CELL_SIZE))
    draw_cell = partial(space.draw_cell, row_hashes, PROBE_COUNT // cell_count)
    cells = map_columns(draw_cell, range(cell_count), len(dataset))
    if len(stable_indices := _find_stable_features(cells)) < 2:
        return None
    cells = [cell._replace(values=cell.values[stable_indices]) for cell in cells]
    # Rounded values coincide by chance, so a radius must exceed the resolution of the features.
    min_radius = space.resolutions[stable_indices].min() * len(stable_indices) ** 0.5
    if not len(radii := RADII[min_radius < RADII]):
        return None
    is_isolated, target_gains = _measure_neighborhoods(cells, radii, dataset)
    radius_index = is_isolated.sum(axis=0).argmax()
    probe_mask = is_isolated[:, radius_index]
    if not _has_similar_targets(probe_mask, target_gains[:, radius_index]):
        return None
    shuffled_cells = [_shuffle_features(cell, seed) for cell in cells]
    chance_counts = _measure_neighborhoods(shuffled_cells, radii, dataset).is_isolated.sum(axis=0)
    if probe_mask.sum() < MIN_EXCESS_RATIO * chance_counts.max():
        return None
    points = space.standardize_rows(np.arange(len(dataset)))[stable_indices]
    return _link_neighbors(points, radii[radius_index] * GAP_RATIO**0.5)


def _has_similar_targets(is_isolated: BoolArray, target_gains: FloatArray) -> bool:
    """Return whether enough probes are isolated, and their clusters predict their targets."""
    isolated_fraction, target_gains = is_isolated.mean(), target_gains * is_isolated
    if isolated_fraction < MIN_ISOLATED_FRACTION or compute_z_score(target_gains) < Z_STRICT:
        return False
    return bool(isolated_fraction > MAX_CHANCE_FRACTION or target_gains.mean() >= MIN_TARGET_GAIN)


class _FeatureSpace:
    """Up to MAX_FEATURE_COUNT standardized numbers and level codes of a dataset."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._feature_values, self._seed, schema = dataset.feature_values, seed, dataset.schema
        feature_indices = np.flatnonzero(schema.build_role_mask("numeric", "categorical"))
        subset_indices = draw_subset(seed, len(feature_indices), 4 * MAX_FEATURE_COUNT)
        row_indices = draw_subset(seed, len(dataset), SCALE_SAMPLE_SIZE)
        sample = np.sort(self._feature_values[np.ix_(feature_indices[subset_indices], row_indices)])
        # Features with more distinct values are preferred, since they agree less often by chance.
        distinct_counts = np.count_nonzero(sample[:, 1:] > sample[:, :-1], axis=1)
        ranking = np.argsort(-distinct_counts, kind="stable")[:MAX_FEATURE_COUNT]
        ranking = ranking[distinct_counts[ranking] > 0]
        self._feature_indices, sample = feature_indices[subset_indices[ranking]], sample[ranking]
        self._magnitudes = np.fmax.reduce(np.abs(sample), axis=1, initial=0)[:, None]
        self._centers = np.nanmean(sample / self._magnitudes, axis=1)[:, None]
        self._scales = np.nanstd(sample / self._magnitudes, axis=1)[:, None]
        self._is_categorical = schema.level_counts[self._feature_indices] > 0
        steps = np.diff(sample / self._magnitudes) / self._scales
        min_steps = np.where(steps > 0, steps, np.inf).min(axis=1)
        self.resolutions = np.where(self._is_categorical, LEVEL_DISTANCE, min_steps)

    def __len__(self) -> int:
        return len(self._feature_indices)

    def standardize_rows(self, row_indices: IndexArray) -> FloatArray:
        """Return the level codes and the z-scores of `row_indices`, with 0 for a missing value."""
        values = self._feature_values[np.ix_(self._feature_indices, row_indices)]
        with np.errstate(over="ignore"):
            z_scores = (values / self._magnitudes - self._centers) / self._scales
            values = np.where(
                self._is_categorical[:, None], LEVEL_DISTANCE * values, z_scores.clip(-1e6, 1e6)
            )
        return np.nan_to_num(values)

    def draw_cell(self, row_hashes: RowHashArray, probe_count: int, cell_index: int) -> _Cell:
        """Halve the rows at the median of one feature after another, down to MAX_CELL_SIZE."""
        rng = make_rng(self._seed, Stream.SUBSET, cell_index)
        row_indices = np.arange(len(row_hashes))
        feature_indices = self._feature_indices[draw_permutation(rng, len(self))].tolist()
        while len(row_indices) > MAX_CELL_SIZE and feature_indices:
            values = self._feature_values[feature_index := feature_indices.pop(0)]
            values = values if len(values) == len(row_indices) else values.take(row_indices)
            sample = np.sort(values[:: 1 + len(values) // SCALE_SAMPLE_SIZE])
            median = sample[len(sample) // 2]
            is_below = values <= median if median == sample[0] else values < median
            if 0 < (below_fraction := np.count_nonzero(is_below) / len(values)) < 1:
                is_left = draw_floats(rng, 1)[0] < below_fraction
                row_indices = row_indices.compress(is_below if is_left else ~is_below)
                feature_indices.append(feature_index)
        row_indices = row_indices[:MAX_CELL_SIZE]
        row_indices = row_indices[np.unique(row_hashes[row_indices], return_index=True)[1]]
        return _Cell(row_indices, self.standardize_rows(row_indices).astype("f4"), probe_count)


def _find_stable_features(cells: list[_Cell]) -> IndexArray:
    """Return the indices of the features in which the closest rows have nearly equal values.

    The distance is concave in each difference, so that near-duplicates are closest even if they
    have unrelated values in a few features.
    """
    distances, nearest_differences = [], []
    for cell in cells:
        differences = cell.compute_differences()
        cell_distances = np.zeros_like(differences[0])
        for feature_differences in np.minimum(differences, 2, out=differences):
            cell_distances += np.sqrt(feature_differences)
        np.fill_diagonal(cell_distances, np.inf)
        distances.append(cell_distances.min(axis=1))
        probe_indices = np.arange(len(cell_distances))
        nearest_differences.append(differences[:, probe_indices, cell_distances.argmin(axis=1)])
    closest_indices = np.argsort(np.concatenate(distances), kind="stable")[: PROBE_COUNT // 4]
    differences = np.hstack(nearest_differences)[:, closest_indices].mean(axis=1)
    typical_difference = np.sort(differences)[len(differences) // 4]
    limit = np.clip(STABLE_DIFFERENCE_RATIO * typical_difference, *STABLE_DIFFERENCE_RANGE)
    return np.flatnonzero(differences <= limit)


def _measure_neighborhoods(
    cells: list[_Cell], radii: FloatArray, dataset: Dataset
) -> _Neighborhoods:
    is_isolated, target_gains = [], []
    for cell in cells:
        differences = cell.compute_differences()
        distances = np.sqrt(np.square(differences, out=differences).sum(axis=0))
        np.fill_diagonal(distances, -1)
        max_size = int(MAX_CLUSTER_FRACTION * len(cell.row_indices))
        neighbor_indices = _find_nearest(distances, max_size + 1)
        distances = np.take_along_axis(distances, neighbor_indices, axis=1)[:, :, None]
        inner_counts = np.count_nonzero(distances < radii, axis=1)
        is_gap = inner_counts == np.count_nonzero(distances < GAP_RATIO * radii, axis=1)
        is_isolated.append(is_gap & (inner_counts > 1) & (inner_counts <= max_size))
        y = dataset.schema.target.standardize_values(dataset.targets[cell.row_indices])
        y = y[:, neighbor_indices]
        losses = ((y - y[:, :, :1]) ** 2).sum(axis=0)
        outer_losses = np.take_along_axis(losses, inner_counts.clip(max=max_size), axis=1)
        target_gains.append(outer_losses - losses[:, [min(1, max_size)]])
    return _Neighborhoods(np.concatenate(is_isolated), np.concatenate(target_gains))


def _find_nearest(distances: Float32Array, neighbor_count: int) -> IndexArray:
    """Return the column indices of the smallest `distances` in each row, with ties by index."""
    sort_keys = distances.view(np.int32).astype(np.int64) << 32 | np.arange(distances.shape[1])
    return np.sort(sort_keys)[:, :neighbor_count] & 0xFFFFFFFF


def _shuffle_features(cell: _Cell, seed: int) -> _Cell:
    rng = make_rng(seed, Stream.SHUFFLE)
    shuffled_values = [values[draw_permutation(rng, len(values))] for values in cell.values]
    return cell._replace(values=np.array(shuffled_values))


def _link_neighbors(points: FloatArray, radius: float) -> Groups | None:
    """Return the connected components of the graph that links `points` within `radius`.

    `points` has shape (feature_count, row_count). In a dense region, links can form a chain of
    unrelated rows, so the radius is reduced until no component exceeds MAX_CLUSTER_FRACTION.
    """
    _, first_indices, point_indices = np.unique(hash_rows(points), True, True)
    points = points[:, first_indices].T
    distances, neighbor_indices = KDTree(points, balanced_tree=False).query(
        points, NEIGHBOR_COUNT, distance_upper_bound=radius, workers=get_thread_count()
    )
    for radius_factor in RADIUS_FACTORS:
        source_indices, ranks = np.nonzero(distances < radius_factor * radius)
        links = np.ones(len(ranks), bool), (source_indices, neighbor_indices[source_indices, ranks])
        _, cluster_ids = connected_components(coo_array(links, (len(points),) * 2), directed=False)
        if np.bincount(cluster_ids).max() <= MAX_CLUSTER_FRACTION * len(points):
            return Groups.from_keys(cluster_ids[point_indices].astype(float))
    return None
