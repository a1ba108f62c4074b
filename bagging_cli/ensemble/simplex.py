"""Minimization of convex functions over the probability simplex."""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np

from bagging_cli.arrays import FloatArray

ITERATION_COUNT = 50  # A heuristic: the passes over all coordinate pairs, of which there are few.
STEP_SIZES = [2.0**-exponent for exponent in range(2, 8)]  # from 25% to under 1%


def minimize_quadratic_form(matrix: FloatArray) -> FloatArray:
    """Return the non-negative weights w with sum 1 that minimize `w @ matrix @ w`.

    Unlike a LAPACK solver, pairwise coordinate descent rounds identically on every platform.
    """
    coefficients, weights = matrix.tolist(), [1 / len(matrix)] * len(matrix)
    for _ in range(ITERATION_COUNT):
        for i, j in combinations(range(len(matrix)), 2):
            terms = zip(coefficients[i], coefficients[j], weights, strict=True)
            gradient = sum((x - y) * weight for x, y, weight in terms)
            if (curvature := coefficients[i][i] - 2 * coefficients[i][j] + coefficients[j][j]) > 0:
                step_size = min(max(gradient / curvature, -weights[j]), weights[i])
                weights[i], weights[j] = weights[i] - step_size, weights[j] + step_size
    return np.array(weights)


def minimize_convex_function(function: Callable[[FloatArray], float], size: int) -> FloatArray:
    """Return `size` non-negative weights with sum 1 that approximately minimize `function`.

    A pattern search moves weight between pairs of coordinates, so it needs no derivative.
    """
    weights = np.full(size, 1 / size)
    min_value = function(weights)
    for step_size in STEP_SIZES:
        previous_value = np.inf
        while min_value < previous_value:
            previous_value = min_value
            for source, destination in permutations(range(size), 2):
                if not (amount := min(step_size, weights[source])):
                    continue
                trial_weights = weights.copy()
                trial_weights[[source, destination]] += -amount, amount
                if (value := function(trial_weights)) < min_value:
                    weights, min_value = trial_weights, value
    return weights
