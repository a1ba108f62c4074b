"""Majority voting, with a per-row time complexity that is independent of the class count."""

import cython
import numpy as np
from cython import cast, double, size_t
from cython.cimports.libc.math import NAN
from cython.cimports.libc.stdint import int32_t, int64_t


def count_votes(
    member_predictions: cython.const[double][:, ::1], class_priorities: cython.const[int32_t][::1]
) -> object:
    """Return each row's majority class and sum of squared vote counts, in shape (2, row_count).

    `member_predictions` has shape (member_count, row_count) and contains class codes, or NaN for an
    abstention. A tie resolves to the class with the highest value in `class_priorities`.
    """
    class_count: int64_t = class_priorities.shape[0]
    histogram: int64_t[::1] = np.zeros(class_count, np.int64)
    class_codes: int64_t[::1] = np.empty(member_predictions.shape[0], np.int64)
    vote_statistics = np.empty((2, member_predictions.shape[1]))
    summary_view: double[:, ::1] = vote_statistics
    with cython.nogil:
        for row_index in range(member_predictions.shape[1]):
            vote_count: size_t = 0
            # This loop is branchless, because abstentions would cause branch mispredictions.
            for member_index in range(member_predictions.shape[0]):
                prediction: double = member_predictions[member_index, row_index]
                class_codes[vote_count] = cast(int64_t, max(0.0, prediction))
                vote_count += prediction == prediction
            majority_code: int64_t = 0
            max_score: int64_t = 0
            squared_sum: int64_t = 0
            for i in range(vote_count):
                class_code = class_codes[i]
                squared_sum += 2 * histogram[class_code] + 1
                histogram[class_code] += 1
                class_score = histogram[class_code] * class_count + class_priorities[class_code]
                majority_code = class_code if class_score > max_score else majority_code
                max_score = max(max_score, class_score)
            for i in range(vote_count):
                histogram[class_codes[i]] = 0
            summary_view[0, row_index] = majority_code if vote_count else NAN
            summary_view[1, row_index] = squared_sum
    return vote_statistics
