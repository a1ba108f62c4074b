"""Print SciPy's percentile bootstrap interval. Usage: run_scipy.py DATA mean|ratio|median"""

import sys

import numpy as np
from pyarrow import csv
from scipy.stats import bootstrap

BATCH_SIZE = 20  # SciPy's default draws all resamples at once, which takes 16 GB on 100,000 rows


def compute_ratio(x, y, axis):
    return x.sum(axis) / y.sum(axis)


if __name__ == "__main__":
    table, name = csv.read_csv(sys.argv[1]), sys.argv[2]
    columns = [table[column].to_numpy() for column in (["x", "y"] if name == "ratio" else ["x"])]
    statistic = {"mean": np.mean, "median": np.median, "ratio": compute_ratio}[name]
    result = bootstrap(
        columns, statistic, paired=name == "ratio", batch=BATCH_SIZE, method="percentile", rng=0
    )
    print(result.confidence_interval)
