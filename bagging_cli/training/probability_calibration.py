"""Fit a `ProbabilityCalibration` to held-out votes, by penalized maximum likelihood."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bagging_cli.arrays import FloatArray, IndexArray
from bagging_cli.ensemble.fitting import FittedEnsemble, Trainer
from bagging_cli.ensemble.held_out import predict_held_out
from bagging_cli.ensemble.probabilities import EXPONENT_BIT_COUNT, ProbabilityCalibration
from bagging_cli.ensemble.voting import compute_log_losses
from bagging_cli.ensemble.weights import count_effective_rows, normalize_weights
from bagging_cli.sampling import Stream, draw_floats, make_rng

# The sample has up to MAX_CELL_COUNT probabilities, within these row counts. This bounds the time.
MAX_CELL_COUNT, MIN_ROW_COUNT, MAX_ROW_COUNT = 100_000, 200, 10_000
# The parameters are (log(a), log(exponent), b), for the offsets a * mean_fractions and the class
# weights prior ** b. Each has a normal prior with mean 0, which matters only on small tables.
PRIOR_PRECISIONS = np.array([1 / 9, 1, 1])
LOWER_BOUNDS, UPPER_BOUNDS = (-14, -4, -6), (6, 2.5, 6)
# This many held-out rows without an error bound the error rate at 1% (the rule of three).
MIN_CERTAINTY_ROW_COUNT = 300
MAX_ITERATION_COUNT, MAX_HALVING_COUNT = 50, 12
MIN_LIKELIHOOD_GAIN = 0.05  # In nats per iteration; a smaller gain is far below the sampling noise.


@dataclass(frozen=True)
class _VoteSample:
    """Held-out rows with at least one vote. `weights` sum to the effective row count."""

    fractions: FloatArray  # (row_count, class_count)
    vote_counts: FloatArray
    majority_codes: IndexArray
    y_true: IndexArray
    weights: FloatArray

    @cached_property
    def prior(self) -> FloatArray:
        """The smoothed fraction of the rows in each class."""
        return _smooth_counts(np.bincount(self.y_true, self.weights, self.fractions.shape[1]))

    @cached_property
    def mean_fractions(self) -> FloatArray:
        """The smoothed mean of `fractions`, which differs from `prior` if the bags are weighted.

        Offsets toward this mean keep the mean probability nearly independent of the vote count.
        """
        return _smooth_counts((self.weights[:, None] * self.fractions).sum(axis=0))

    def merge_duplicates(self) -> _VoteSample:
        """Return one row for each distinct outcome, of which hard votes have few."""
        rows = np.column_stack([self.fractions, self.vote_counts, self.y_true])
        # A random projection identifies a row, and sorts much faster than the row itself.
        row_keys = (rows * draw_floats(make_rng(0, Stream.SHUFFLE), rows.shape[1])).sum(axis=1)
        _, first_indices, row_ids = np.unique(row_keys, return_index=True, return_inverse=True)
        distinct_rows = _VoteSample(*(array[first_indices] for array in vars(self).values()))
        return replace(distinct_rows, weights=np.bincount(row_ids, self.weights))

    def sum_log_losses(self, probabilities: FloatArray) -> float:
        true_probabilities = probabilities[np.arange(len(self.y_true)), self.y_true]
        return float((self.weights * compute_log_losses(true_probabilities)).sum())

    def score_calibration(self, calibration: ProbabilityCalibration) -> float:
        """Return the total log loss of the probabilities that `calibration` gives."""
        votes = self.fractions, self.vote_counts, self.majority_codes
        return self.sum_log_losses(calibration.compute_probabilities(*votes))


def fit_probability_calibration(
    trainer: Trainer, ensemble: FittedEnsemble, row_indices: IndexArray
) -> ProbabilityCalibration | None:
    """Calibrate on the held-out votes of `ensemble` for the dataset rows at `row_indices`.

    Return None unless calibration improves the Bayesian information criterion of the vote
    fractions, or the rows are too few to support a fraction of 0.
    """
    if (sample := _sample_votes(trainer, ensemble, row_indices)) is None:
        return None
    log_offset, log_exponent, prior_exponent = parameters = _maximize_likelihood(sample)
    # Rounding removes the differences between the processors' logarithms and linear solvers.
    calibration = ProbabilityCalibration(
        _round_digits(math.exp(log_offset) * sample.mean_fractions),
        round(math.exp(log_exponent) * 2**EXPONENT_BIT_COUNT) / 2**EXPONENT_BIT_COUNT,
        _round_digits(sample.prior**prior_exponent),
        ranks_majority_first=True,
    )
    parameter_penalty = math.log1p(sample.weights.sum()) / 2
    loss = sample.score_calibration(calibration)
    # Weighted or balanced bags can tilt the vote toward a class that is not the most probable.
    if trainer.sampling.weight or trainer.sampling.balance:
        unconstrained = replace(calibration, ranks_majority_first=False)
        if (
            unconstrained_loss := sample.score_calibration(unconstrained)
        ) < loss - parameter_penalty:
            calibration, loss = unconstrained, unconstrained_loss
    if sample.weights.sum() < MIN_CERTAINTY_ROW_COUNT and not sample.fractions.all():
        return calibration
    gain = sample.sum_log_losses(sample.fractions) - loss
    return calibration if gain > len(parameters) * parameter_penalty else None


def _sample_votes(
    trainer: Trainer, ensemble: FittedEnsemble, row_indices: IndexArray
) -> _VoteSample | None:
    """Collect the held-out votes for a sample of `row_indices`, or return None if there are none.

    Frequent classes are downsampled first, and are weighted by their inverse sampling rate.
    """
    dataset, class_count = trainer.dataset, len(trainer.dataset.schema.target.classes)
    weights = normalize_weights(dataset.design.weights, len(dataset))[row_indices]
    row_count = min(max(MAX_CELL_COUNT // class_count, MIN_ROW_COUNT), MAX_ROW_COUNT)
    row_count = min(row_count, trainer.learner.max_scored_row_count)
    sampling_rates = np.ones(len(row_indices))
    if len(row_indices) > row_count:
        y_true = dataset.targets[row_indices].astype(np.intp)
        sampling_rates = (row_count / class_count / np.bincount(y_true)[y_true]).clip(max=1)
    rng = make_rng(trainer.sampling.seed, Stream.SUBSET)
    is_sampled = draw_floats(rng, len(row_indices)) < sampling_rates
    held_out = predict_held_out(
        ensemble, dataset, row_indices[is_sampled], class_codes=range(class_count)
    )
    if not (row_mask := held_out.scored_mask).any():
        return None
    sample_weights = held_out.weights / sampling_rates[is_sampled]
    sample_weights *= count_effective_rows(weights) / sample_weights.sum()
    return _VoteSample(
        held_out.probabilities[row_mask],
        held_out.vote_counts[row_mask].astype(float),
        held_out.y_pred[row_mask].astype(np.intp),
        held_out.y_true[row_mask].astype(np.intp),
        sample_weights[row_mask],
    ).merge_duplicates()


def _maximize_likelihood(sample: _VoteSample) -> FloatArray:
    """Return the parameters of the highest penalized likelihood, by Fisher scoring."""
    parameters = np.zeros(len(PRIOR_PRECISIONS))
    loss, step = _compute_scoring_step(sample, parameters)
    for _ in range(MAX_ITERATION_COUNT):
        for halving_count in range(MAX_HALVING_COUNT):
            trial_parameters = (parameters + step / 2**halving_count).clip(
                LOWER_BOUNDS, UPPER_BOUNDS
            )
            trial_loss, next_step = _compute_scoring_step(sample, trial_parameters)
            if trial_loss < loss:
                break
        if loss - trial_loss < MIN_LIKELIHOOD_GAIN:
            break
        parameters, loss, step = trial_parameters, trial_loss, next_step
    return parameters


def _compute_scoring_step(sample: _VoteSample, parameters: FloatArray) -> tuple[float, FloatArray]:
    """Return the penalized negative log-likelihood at `parameters`, and the step from there."""
    exponent, log_prior = math.exp(parameters[1]), np.log(sample.prior)[:, None]
    # Arrays have shape (class_count, row_count), in which sums over classes are fastest.
    offsets = math.exp(parameters[0]) * sample.mean_fractions[:, None] / np.sqrt(sample.vote_counts)
    bases = offsets + sample.fractions.T
    log_powers = exponent * np.log(bases)
    logits = log_powers + parameters[2] * log_prior
    scores = np.exp(logits - logits.max(axis=0))
    probabilities = scores / scores.sum(axis=0)
    loss = sample.sum_log_losses(probabilities.T) + (PRIOR_PRECISIONS * parameters**2).sum() / 2

    # The derivatives of the log probabilities, in shape (parameter_count, class_count, row_count).
    derivatives = np.array(np.broadcast_arrays(exponent * offsets / bases, log_powers, log_prior))
    derivatives -= (derivatives * probabilities).sum(axis=1, keepdims=True)
    true_derivatives = derivatives[:, sample.y_true, np.arange(len(sample.y_true))]
    gradient = (true_derivatives * sample.weights).sum(axis=1) - PRIOR_PRECISIONS * parameters
    weighted_derivatives = derivatives * (probabilities * sample.weights)
    information = np.einsum("ikn,jkn->ij", weighted_derivatives, derivatives)
    return loss, np.linalg.solve(information + np.diag(PRIOR_PRECISIONS), gradient)


def _smooth_counts(class_counts: FloatArray) -> FloatArray:
    """Return the class fractions after adding half a row to each class (the Jeffreys prior)."""
    return (class_counts + 0.5) / (class_counts + 0.5).sum()


def _round_digits(values: FloatArray) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
