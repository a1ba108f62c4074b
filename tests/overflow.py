"""Make a kernel write past the end of an array, which `make asan` must detect."""

import numpy as np

from bagging_cli.statistics.ranks import sum_chunks

if __name__ == "__main__":
    unit_ids, chunk_sums = np.zeros(1, np.int32), np.zeros((1, 4))
    sum_chunks(None, unit_ids, np.array([chunk_sums.size], np.int32), 1, chunk_sums)
