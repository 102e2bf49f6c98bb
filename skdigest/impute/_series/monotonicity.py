"""Keep the fills of a meter between its readings, and in order."""

import numpy as np

from skdigest._base.kernels import compile_lean_kernel


@compile_lean_kernel
def enforce_directions(
    filled: np.ndarray,
    codes: np.ndarray,
    series: np.ndarray,
    directions: np.ndarray,
    causal: bool,
) -> None:
    """Clip, in place, the fills of each variable with a direction of 1 or -1.

    Rows are sorted by series and time, and ``codes`` is NaN where a cell was filled. A
    fill is limited by its predecessor and, unless ``causal``, by the next reading. An
    outage across which the readings go the wrong way has a reset, and is unchanged.
    """
    for j, direction in enumerate(directions):
        if not direction:
            continue
        start = 0
        while start < len(codes):
            if not np.isnan(codes[start, j]):
                start += 1
                continue
            stop = start + 1
            while (
                stop < len(codes)
                and series[stop] == series[start]
                and np.isnan(codes[stop, j])
            ):
                stop += 1
            lower = -np.inf
            upper = np.inf
            if start and series[start - 1] == series[start]:
                lower = direction * codes[start - 1, j]
            if not causal and stop < len(codes) and series[stop] == series[start]:
                upper = direction * codes[stop, j]
            for row in range(start, stop if lower <= upper else start):
                lower = min(max(direction * filled[row, j], lower), upper)
                filled[row, j] = direction * lower
            start = stop
