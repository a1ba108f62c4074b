"""The elementwise loops of a network.

The activation and the periodic function are algebraic. Unlike `exp` and `cos`, they vectorize and
round identically on every processor.
"""

import cython
from cython import address, cast, double, pointer, size_t
from cython.cimports.bagging_cli.learners.intrinsics import multiversioned_void
from cython.cimports.libc.math import fabs, fabsf, sqrt, sqrtf
from cython.cimports.libc.stdint import int32_t


def activate_units(
    sums: cython.const[cython.floating][:, ::1],
    biases: cython.const[cython.floating][::1],
    activations: cython.floating[:, ::1],
    slopes: cython.floating[:, ::1],
) -> None:
    """Fill `activations` (unit_count, row_count) with the activation of `sums` plus `biases`.

    The activation is x (1 + x / sqrt(x² + 4)) / 2, which is SiLU with an algebraic sigmoid.
    `slopes` receives its derivatives.
    """
    with cython.nogil:
        for unit in range(sums.shape[0]):
            unit_outputs, unit_slopes = address(activations[unit, 0]), address(slopes[unit, 0])
            bias: cython.floating = biases[unit]
            activate_unit(bias, address(sums[unit, 0]), sums.shape[1], unit_outputs, unit_slopes)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def activate_unit(
    bias: cython.floating,
    sums: pointer[cython.const[cython.floating]],
    row_count: size_t,
    activations: pointer[cython.floating],
    slopes: pointer[cython.floating],
) -> multiversioned_void:
    half: cython.floating = 0.5
    two: cython.floating = 2
    for row in range(row_count):
        x: cython.floating = sums[row] + bias
        square: cython.floating = x * x + two * two
        inverse: cython.floating = half / (
            sqrt(square) if cython.floating is cython.double else sqrtf(square)
        )
        gate: cython.floating = half + x * inverse
        scaled_inverse: cython.floating = two * two * inverse
        activations[row] = x * gate
        slopes[row] = gate + x * inverse * scaled_inverse * scaled_inverse


def compute_waves(
    numbers: cython.const[cython.floating][:, ::1],
    frequencies: cython.const[cython.floating][:, ::1],
    phases: cython.const[cython.floating][:, ::1],
    waves: cython.floating[:, :, ::1],
    slopes: cython.floating[:, :, ::1],
) -> None:
    """Fill `waves` (number_count, wave_count, row_count) with periodic features of `numbers`.

    A feature is a piecewise parabolic approximation of sin(2 pi t), where t is
    `frequency * number + phase`. `slopes` receives the derivatives with respect to t.
    """
    with cython.nogil:
        for number in range(waves.shape[0]):
            for wave in range(waves.shape[1]):
                frequency: cython.floating = frequencies[number, wave]
                phase: cython.floating = phases[number, wave]
                compute_wave(
                    frequency,
                    phase,
                    address(numbers[number, 0]),
                    waves.shape[2],
                    address(waves[number, wave, 0]),
                    address(slopes[number, wave, 0]),
                )


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def compute_wave(
    frequency: cython.floating,
    phase: cython.floating,
    numbers: pointer[cython.const[cython.floating]],
    row_count: size_t,
    waves: pointer[cython.floating],
    slopes: pointer[cython.floating],
) -> multiversioned_void:
    # Adding and subtracting 1.5 times 2 ** mantissa_bit_count rounds to the nearest integer.
    rounder: cython.floating = (
        6755399441055744.0 if cython.floating is cython.double else 12582912.0
    )
    eight: cython.floating = 8
    sixteen: cython.floating = 16
    for row in range(row_count):
        t: cython.floating = frequency * numbers[row] + phase
        t -= (t + rounder) - rounder
        decrement: cython.floating = sixteen * (
            fabs(t) if cython.floating is cython.double else fabsf(t)
        )
        waves[row] = t * (eight - decrement)
        slopes[row] = eight - decrement - decrement


def gather_embeddings(
    embeddings: cython.const[cython.floating][:, ::1],
    embedding_indices: cython.const[int32_t][:, ::1],
    inputs: cython.floating[:, ::1],
) -> None:
    """Copy the `embeddings` at `embedding_indices` (row_count, category_count) to `inputs`.

    `inputs` has shape (category_count * embedding_size, row_count).
    """
    size = embeddings.shape[1]
    with cython.nogil:
        for category in range(embedding_indices.shape[1]):
            for row in range(embedding_indices.shape[0]):
                index = embedding_indices[row, category]
                for i in range(size):
                    inputs[category * size + i, row] = embeddings[index, i]


def scatter_gradients(
    input_gradients: cython.const[cython.float][:, ::1],
    embedding_indices: cython.const[int32_t][:, ::1],
    embedding_gradients: cython.float[:, ::1],
) -> None:
    """Add `input_gradients` to `embedding_gradients`, as the transpose of `gather_embeddings`."""
    size = embedding_gradients.shape[1]
    with cython.nogil:
        for category in range(embedding_indices.shape[1]):
            for row in range(embedding_indices.shape[0]):
                index = embedding_indices[row, category]
                for i in range(size):
                    embedding_gradients[index, i] += input_gradients[category * size + i, row]


def update_parameters(
    parameters: cython.float[::1],
    gradients: cython.const[cython.float][::1],
    moments: cython.float[:, ::1],
    rate_factors: cython.const[cython.float][::1],
    weight_decays: cython.const[cython.float][::1],
    step: double,
    learning_rate: cython.float,
) -> None:
    """Apply AdamW step number `step`, counted from 1, to `parameters` in place.

    `moments` holds the moving averages of the gradients and of their squares, in shape
    (2, parameter_count). `rate_factors` and `weight_decays` have an element per parameter.
    """
    mean_rate: cython.float = 0.1  # 1 - beta1
    square_rate: cython.float = 0.05  # 1 - beta2
    epsilon: cython.float = 1e-16  # also keeps the moments of zero gradients from being subnormal
    correction = cast(cython.float, sqrt(1 - 0.95**step) / (1 - 0.9**step))
    means: cython.p_float = cython.address(moments[0, 0])
    squares: cython.p_float = cython.address(moments[1, 0])
    with cython.nogil:
        for i in range(parameters.shape[0]):
            gradient: cython.float = gradients[i] + epsilon
            means[i] += mean_rate * (gradient - means[i])
            squares[i] += square_rate * (gradient * gradient + epsilon - squares[i])
        for i in range(parameters.shape[0]):
            direction: cython.float = correction * means[i] / sqrtf(squares[i])
            parameters[i] -= (
                learning_rate * rate_factors[i] * (direction + weight_decays[i] * parameters[i])
            )
