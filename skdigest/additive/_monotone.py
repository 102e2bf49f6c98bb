"""Project a table onto monotonic constraints, except bin 0 (missing values)."""

import numpy as np

from skdigest._base.kernels import compile_lean_kernel


def project_to_monotonic(
    table: np.ndarray, weights: np.ndarray, signs: tuple[int, ...]
) -> np.ndarray:
    """Return a nearby table that follows each axis's sign (0 for no constraint).

    With one constrained axis it is the nearest in weighted least squares.
    """
    for axis, sign in enumerate(signs):
        if not sign:
            continue
        curves = np.ascontiguousarray(np.moveaxis(sign * table, axis, -1))
        curve_weights = np.ascontiguousarray(np.moveaxis(weights, axis, -1))
        n_bins = curves.shape[-1]
        _pool_adjacent_violators(
            curves.reshape(-1, n_bins),
            curve_weights.reshape(-1, n_bins),
            np.empty(n_bins),
            np.empty(n_bins),
            np.empty(n_bins, np.intp),
        )
        table = sign * np.moveaxis(curves, -1, axis)

    if len(signs) == 2 and all(signs):
        # Projecting the second axis can violate the first. The mean of the monotonic
        # envelopes satisfies both.
        curves = signs[0] * table[1:]
        upper_envelope = np.maximum.accumulate(curves)
        lower_envelope = np.minimum.accumulate(curves[::-1])[::-1]
        table[1:] = signs[0] * (upper_envelope + lower_envelope) / 2
    return table


@compile_lean_kernel
def _pool_adjacent_violators(
    curves: np.ndarray,
    weights: np.ndarray,
    pool_means: np.ndarray,
    pool_weights: np.ndarray,
    pool_stops: np.ndarray,
) -> None:
    """Replace each row of ``curves``, from bin 1 on, by its isotonic regression.

    The last three arguments are scratch memory, with an entry for each bin.
    """
    n_bins = curves.shape[1]
    for curve in range(len(curves)):
        n_pools = 0
        for cell in range(1, n_bins):
            mean = np.float64(curves[curve, cell])
            weight = np.float64(weights[curve, cell])
            while n_pools and pool_means[n_pools - 1] > mean:
                n_pools -= 1
                weight += pool_weights[n_pools]
                mean += (pool_means[n_pools] - mean) * pool_weights[n_pools] / weight
            pool_means[n_pools] = mean
            pool_weights[n_pools] = weight
            pool_stops[n_pools] = cell + 1
            n_pools += 1

        pool = 0
        for cell in range(1, n_bins):
            if cell == pool_stops[pool]:
                pool += 1
            curves[curve, cell] = pool_means[pool]
