"""Measure how well the mean of a group of rows predicts its held-out rows."""

import numpy as np
from scipy import sparse

# The held-out gain, in noise variances, that a part or a rule must exceed.
MIN_GAIN = 14.0


def compute_held_out_gains(
    membership: sparse.csr_array, residuals: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return each group's decrease in squared error, by leaving out one row at a time.

    Only the rows in ``mask`` count.
    """
    counts = membership @ mask
    sums = membership @ (mask * residuals)
    squares = membership @ (mask * residuals**2)
    scatter = squares - sums**2 / counts.clip(1)
    held_out_errors = scatter * (counts / (counts - 1).clip(1)) ** 2
    return np.where(counts > 1, squares - held_out_errors, 0)
