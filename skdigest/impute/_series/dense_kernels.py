"""Compiled float32 layers for inference.

Unlike with BLAS, a row's result is bitwise independent of the other rows. A *layer* is
a matrix of shape (n_inputs + 1, n_outputs), whose last row is the bias.
"""

from functools import partial

import numpy as np

from skdigest._base.kernels import compile_kernel

# Fused multiply-add is allowed, and reordering is not. No kernel allocates, and without
# reference counting they compile faster.
compile_fused_kernel = partial(compile_kernel, fastmath={"contract"}, _nrt=False)

ZERO = np.float32(0)
ONE = np.float32(1)
TWO = np.float32(2)
# Beyond this magnitude, a sigmoid is saturated in float32.
MAX_EXPONENT = np.float32(20)
N_DOUBLINGS = 6
REDUCTION = np.float32(2.0**-N_DOUBLINGS)
TAYLOR_RECIPROCALS = tuple(np.float32(1 / degree) for degree in range(6, 1, -1))


@compile_fused_kernel
def compute_expm1(x: np.float32) -> np.float32:
    """Return exp(x) - 1 by a Taylor series and doubling; libm's is not vectorised."""
    reduced = min(max(x, -MAX_EXPONENT), MAX_EXPONENT) * REDUCTION
    result = ONE
    for reciprocal in TAYLOR_RECIPROCALS:
        result = ONE + result * reduced * reciprocal
    result *= reduced
    for _ in range(N_DOUBLINGS):
        result *= result + TWO
    return result


@compile_fused_kernel
def compute_sigmoid(x: np.float32) -> np.float32:
    return ONE / (TWO + compute_expm1(-x))


def apply_silu(values: np.ndarray) -> np.ndarray:
    """Apply SiLU to a contiguous matrix in place, and return the matrix."""
    _multiply_by_sigmoid(values.reshape(-1))
    return values


@compile_fused_kernel
def _multiply_by_sigmoid(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] *= compute_sigmoid(values[i])


def apply_layer(x: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Return ``x @ layer[:-1] + layer[-1]``."""
    out = np.empty((len(x) + len(x) % 2, layer.shape[1]), np.float32)
    _multiply_matrices(x, layer, out)
    return out[: len(x)]


@compile_fused_kernel
def _multiply_matrices(x: np.ndarray, layer: np.ndarray, out: np.ndarray) -> None:
    """Apply ``layer`` in tiles of two rows and four inputs; ``out`` has even length."""
    n_rows, n_inputs = x.shape
    n_outputs = layer.shape[1]
    n_tiled = n_inputs - n_inputs % 4
    for i in range(0, n_rows, 2):
        m = min(i + 1, n_rows - 1)
        for j in range(n_outputs):
            out[i, j] = out[i + 1, j] = layer[n_inputs, j]
        for k in range(0, n_tiled, 4):
            a = (x[i, k], x[i, k + 1], x[i, k + 2], x[i, k + 3])
            b = (x[m, k], x[m, k + 1], x[m, k + 2], x[m, k + 3])
            for j in range(n_outputs):
                w = (layer[k, j], layer[k + 1, j], layer[k + 2, j], layer[k + 3, j])
                out[i, j] = _add_products(out[i, j], a, w)
                out[i + 1, j] = _add_products(out[i + 1, j], b, w)
        for k in range(n_tiled, n_inputs):
            first = x[i, k]
            second = x[m, k]
            for j in range(n_outputs):
                out[i, j] += first * layer[k, j]
                out[i + 1, j] += second * layer[k, j]


@compile_fused_kernel
def _add_products(
    total: np.float32, a: tuple[np.float32, ...], b: tuple[np.float32, ...]
) -> np.float32:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


def run_grui(
    input_terms: np.ndarray,
    decay_terms: np.ndarray,
    state_layer: np.ndarray,
    n_steps: int,
    backward: bool,
) -> np.ndarray:
    """Return the states of ``nn.GRUICell``; the rows are windows of ``n_steps``."""
    n_rows, size = decay_terms.shape
    n_windows = n_rows // n_steps
    states = np.empty_like(decay_terms)
    current = np.zeros((n_windows, size), np.float32)
    terms = np.empty((n_windows + n_windows % 2, 3 * size), np.float32)
    steps = np.arange(n_steps)[:: -1 if backward else 1].copy()
    _run_recurrence(
        input_terms, decay_terms, state_layer, steps, current, terms, states
    )
    return states


@compile_fused_kernel
def _run_recurrence(
    input_terms: np.ndarray,
    decay_terms: np.ndarray,
    state_layer: np.ndarray,
    steps: np.ndarray,
    current: np.ndarray,
    terms: np.ndarray,
    states: np.ndarray,
) -> None:
    """Advance all windows through ``steps``; ``current`` and ``terms`` are buffers."""
    n_windows, size = current.shape
    for step in steps:
        for w in range(n_windows):
            row = w * len(steps) + step
            for j in range(size):
                current[w, j] *= ONE + compute_expm1(-max(decay_terms[row, j], ZERO))
        _multiply_matrices(current, state_layer, terms)
        for w in range(n_windows):
            row = w * len(steps) + step
            for j in range(2 * size):
                terms[w, j] = compute_sigmoid(terms[w, j] + input_terms[row, j])
            updates = terms[w, size:]
            candidate_terms = terms[w, 2 * size :]
            candidate_inputs = input_terms[row, 2 * size :]
            for j in range(size):
                activation = candidate_inputs[j] + terms[w, j] * candidate_terms[j]
                candidate = TWO * compute_sigmoid(TWO * activation) - ONE
                states[row, j] = candidate + updates[j] * (current[w, j] - candidate)
            for j in range(size):
                current[w, j] = states[row, j]
