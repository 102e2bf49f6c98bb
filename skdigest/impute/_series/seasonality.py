"""Estimate a seasonal period, such as the hours of a day, and its mean profile."""

import numpy as np
from scipy import sparse

from skdigest.impute._core.windows import compute_phases

# A day of five-minute steps.
MAX_PERIOD = 288
MIN_CYCLES = 8
# A time bound on the search, which still uses MIN_SEARCH_ROWS of a wide table.
MAX_SEARCH_CELLS = 100_000
MIN_SEARCH_ROWS = 5000
# The smallest divisor of the best period with this fraction of its gain is selected.
MIN_GAIN_FRACTION = 0.7


def fit_seasonal_profile(
    channels: np.ndarray, series: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return the centred mean cycle, of shape (period, n_channels).

    Without seasonality, it is one row of zeros. The period is selected by BIC on first
    differences, which removes trends. The unit of ``times`` is the median step.
    """
    n_channels = channels.shape[1]
    is_regular = (np.abs(np.diff(times) - 1) < 0.25) & (np.diff(series) == 0)
    max_rows = max(MAX_SEARCH_CELLS // n_channels, MIN_SEARCH_ROWS)
    rows = np.flatnonzero(is_regular)[:max_rows]
    differences = (channels[rows + 1] - channels[rows]).astype(float).clip(-3, 3)
    is_observed = ~np.isnan(differences)
    n_observed = is_observed.sum(axis=0).clip(1)
    centered = np.nan_to_num(differences - np.nansum(differences, axis=0) / n_observed)
    variance = np.square(centered).sum(axis=0) / n_observed + 1e-12
    values_and_counts = np.hstack([centered, is_observed])

    def fit_period(period: int) -> tuple[float, np.ndarray]:
        """Return the total BIC gain, and the mean difference by phase and channel."""
        phases = compute_phases(times[rows + 1], period)
        phase_indicators = sparse.csc_array(
            (np.ones(len(rows)), phases, np.arange(len(rows) + 1)),
            shape=(period, len(rows)),
        )
        sums, counts = np.hsplit(phase_indicators @ values_and_counts, 2)
        means = sums / (counts + 1)
        penalty = (period + 2) * np.log(n_observed + 20)
        channel_gains = (sums * means).sum(axis=0) / variance - penalty
        return float(channel_gains.clip(0).sum()), means * (channel_gains > 0)

    periods = range(2, min(MAX_PERIOD, len(rows) // MIN_CYCLES) + 1)
    gains = np.array([fit_period(period)[0] for period in periods])
    if not gains.any():
        return np.zeros((1, n_channels), np.float32)
    is_divisor = periods[gains.argmax()] % np.array(periods) == 0
    is_candidate = is_divisor & (gains >= MIN_GAIN_FRACTION * gains.max())
    _, means = fit_period(periods[np.argmax(is_candidate)])
    profile = (means - means.mean(axis=0)).cumsum(axis=0)
    return np.asarray(profile - profile.mean(axis=0), np.float32)
