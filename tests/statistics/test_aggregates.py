"""The aggregates on resamples, against NumPy and SciPy on the rows that a resample repeats."""

import numpy as np
import pytest
from scipy import stats

from bagging_cli.statistics.aggregates import AGGREGATES, Sample
from bagging_cli.statistics.intervals import compute_t_quantile
from bagging_cli.statistics.resampling import Partitioner, Resampler, Resamples

CASES = [
    ("sum", (), np.sum),
    ("mean", (), np.mean),
    ("median", (), np.median),
    *(("quantile", (q,), lambda x, q=q: np.quantile(x, q)) for q in (0, 0.03, 0.9, 1)),
    *(("trimmed_mean", (f,), lambda x, f=f: stats.trim_mean(x, f)) for f in (0, 0.1, 0.49)),
]


def build_sample(row_count, weights=None):
    return Sample(np.arange(row_count, dtype=np.int32), row_count, weights)


def compute_value(name, *arguments, weights=None):
    sample = build_sample(len(arguments[0]), weights)
    aggregate = AGGREGATES[name](sample, *arguments)
    return aggregate.compute_values(Resamples.from_sample(sample.unit_count))[0]


@pytest.mark.parametrize(("name", "constants", "function"), CASES)
@pytest.mark.parametrize(("row_count", "unit_count"), [(7, 7), (130, 9), (3000, 700)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_aggregate_equals_function_of_repeated_rows(
    rng, name, constants, function, row_count, unit_count, is_weighted
):
    values = rng.lognormal(size=row_count).round(1)
    unit_ids = rng.permutation(np.arange(row_count, dtype=np.int32) % unit_count)
    weights = np.arange(row_count) % (3 if is_weighted else 1) + 1
    sample = Sample(unit_ids, unit_count, weights * 1.0 if is_weighted else None)
    resamples = Resampler(unit_ids, np.zeros(unit_count, int), 0, 0).draw_batch(range(8))
    actual = AGGREGATES[name](sample, values, *constants).compute_values(resamples)
    row_counts = resamples.draw_counts[:, resamples.bucket_ids[unit_ids]].astype(int) * weights
    assert actual == pytest.approx([function(values.repeat(counts)) for counts in row_counts])


def test_moments_are_accurate_far_from_zero(rng):
    x, y = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 100).T
    assert compute_value("var", x + 1e9) == pytest.approx(x.var(ddof=1))
    assert compute_value("std", x + 1e9) == pytest.approx(x.std(ddof=1))
    assert compute_value("corr", x + 1e9, y - 1e9) == pytest.approx(np.corrcoef(x, y)[0, 1])
    assert compute_value("var", np.full(100, 0.1)) == 0


def test_weighted_variance_matches_numpy(rng):
    x, weights = rng.normal(size=50), rng.uniform(size=50)
    assert compute_value("var", x, weights=weights) == pytest.approx(np.cov(x, aweights=weights))


def test_trimmed_outliers_cause_no_rounding_error(rng):
    values = np.append(rng.normal(size=2000), [-1e200, 1e200])
    assert compute_value("trimmed_mean", values, 0.1) == pytest.approx(stats.trim_mean(values, 0.1))


def test_buckets_have_equal_sizes_within_one_stratum(rng):
    strata = rng.choice([0, 2, 3], 2000, p=[0.8, 0.19, 0.01])
    partitioner = Partitioner(strata, 100)
    bucket_ids = partitioner.draw_bucket_ids(np.random.PCG64(0))
    is_drawn = bucket_ids < partitioner.bucket_count - 1
    assert is_drawn.mean() > 0.99
    for index, stratum in enumerate([0, 2, 3]):
        ids, sizes = np.unique(bucket_ids[is_drawn & (strata == stratum)], return_counts=True)
        assert len(set(sizes)) == 1
        assert set(partitioner.bucket_strata[ids]) == {index}


@pytest.mark.parametrize("degrees", [4, 9, 200])
@pytest.mark.parametrize("probability", [0.005, 0.025, 0.9])
def test_t_quantile_matches_scipy(probability, degrees):
    expected = stats.t.ppf(probability, degrees)
    assert compute_t_quantile(probability, degrees) == pytest.approx(expected, rel=3e-3)
