"""Rescale a boosted member's SHAP values from logits to the probability of one class.

Tree outputs are additive in logit space, so their SHAP values are exact in that space. For each
pair of a row and a background row, the values are scaled to sum to the difference in probability.
"""

import numpy as np

from bagging_cli.arrays import FloatArray
from bagging_cli.learners.shap_request import compute_slopes


def compute_softmax(logits: FloatArray) -> FloatArray:
    exp_logits = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exp_logits / exp_logits.sum(axis=-1, keepdims=True)


def compute_softmax_slopes(logits: FloatArray, baseline: FloatArray, class_code: int) -> FloatArray:
    """Return the coefficients that map logit differences to the probability difference.

    The probability is that of `class_code`. `logits` has shape (row_count, class_count), and
    `baseline`, the logits of the background rows, has shape (background_row_count, class_count).
    The result has shape (class_count, row_count, background_row_count).
    """
    row_softmax = compute_softmax(np.delete(logits, class_code, axis=1))
    baseline_softmax = compute_softmax(np.delete(baseline, class_code, axis=1))
    # Weighted by these means, the other classes' logit differences sum to that of their logsumexp.
    log_means = _compute_logarithmic_mean(row_softmax.T[:, :, None], baseline_softmax.T[:, None])
    logit_weights = np.insert(-log_means / log_means.sum(axis=0), class_code, 1, axis=0)
    log_odds_deltas = (logit_weights * (logits.T[:, :, None] - baseline.T[:, None])).sum(axis=0)
    probabilities = compute_softmax(logits)[:, class_code, None]
    probability_deltas = probabilities - compute_softmax(baseline)[:, class_code]
    tangent_slopes = probabilities * (1 - probabilities)
    secant_slopes = compute_slopes(probability_deltas, log_odds_deltas)
    return logit_weights * np.where(np.abs(log_odds_deltas) < 1e-7, tangent_slopes, secant_slopes)


def _compute_logarithmic_mean(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return (x - y) / (log x - log y), or the arithmetic mean where |log(x / y)| < 1e-5."""
    x, y = x.clip(1e-300), y.clip(1e-300)
    log_ratio = np.log(x) - np.log(y)
    return np.where(np.abs(log_ratio) < 1e-5, (x + y) / 2, compute_slopes(x - y, log_ratio))
