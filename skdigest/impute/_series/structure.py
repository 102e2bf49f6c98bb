"""The temporal structure of the training series, which needs no network."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from skdigest.impute._core.channels import ChannelEncoding
from skdigest.impute._core.windows import WindowedSeries
from skdigest.impute._series.constants import find_constant_variables, find_donor_rows
from skdigest.impute._tables.order import RowOrder
from skdigest.impute._tables.time_grids import find_median_step

# Up to this length, a window is not shortened for lack of training rows.
MAX_UNRESTRICTED_WINDOW = 24
# Windows are cross-faded over a quarter of their rows, or else up to this many.
MIN_FADE_ROWS = 8
# A model from few rows has seen few regimes, so it is probed more densely: as many rows
# as it was trained on get this many probes, within bounds on their distance in windows.
N_TRAINING_PROBES = 64
MIN_PROBE_WINDOWS = 0.25
MAX_PROBE_WINDOWS = 16


@dataclass(frozen=True)
class SeriesStructure:
    """How series are windowed, and how their variables change.

    Attributes
    ----------
    causal : bool
        Whether a fill uses earlier rows only.
    window, period : int
        The length of a window in rows, and of the seasonal cycle in time steps.
    stride : int
        The number of rows between the starts of consecutive windows.
    probe_interval : int
        The number of rows per probe of a series that is filled; 0 for no probes.
    time_step : float
        The median positive time between adjacent rows, or a multiple of the mean month.
    is_constant : ndarray of bool of shape (n_variables,)
        The variables that never change within a series.
    level_persistence : ndarray of shape (n_variables,)
        The lag-1 autocorrelation of a categorical variable's normal scores.
    """

    causal: bool
    window: int
    stride: int
    probe_interval: int
    time_step: float
    period: int
    is_constant: np.ndarray
    level_persistence: np.ndarray

    def make_windowed_series(
        self, channels: np.ndarray, order: RowOrder, device: torch.device
    ) -> WindowedSeries:
        """Wrap ``channels``, whose rows are already sorted by ``order``."""
        return WindowedSeries(
            channels,
            order.series,
            order.times / self.time_step,
            n_steps=self.window,
            period=self.period,
            device=device,
        )

    def find_donors(self, codes: np.ndarray, order: RowOrder) -> dict[int, np.ndarray]:
        """Return, by constant variable, each row's donor row; both in input order."""
        donors = {}
        for variable in np.flatnonzero(self.is_constant).tolist():
            missing = np.isnan(codes[order.rows, variable])
            sorted_donors = find_donor_rows(missing, order.series, self.causal)
            donors[variable] = np.empty_like(sorted_donors)
            donors[variable][order.rows] = order.rows[sorted_donors]
        return donors

    def propagate_constants(self, codes: np.ndarray, order: RowOrder) -> np.ndarray:
        """Return a copy of ``codes`` with the constants taken from their donor rows."""
        propagated = codes.copy()
        for variable, donor_rows in self.find_donors(codes, order).items():
            propagated[:, variable] = codes[donor_rows, variable]
        return propagated


def fit_series_structure(
    sorted_codes: np.ndarray,
    order: RowOrder,
    encoding: ChannelEncoding,
    *,
    causal: bool,
    max_window: int,
) -> SeriesStructure:
    """Estimate the structure, except for ``period``, which is 1."""
    max_series_length = np.bincount(order.series).max()
    # Long windows are slow, and cannot be learned from few rows.
    max_learnable = max(len(sorted_codes) // 8, MAX_UNRESTRICTED_WINDOW)
    level_persistence = np.zeros(encoding.n_variables)
    for variable, (_, frequencies) in encoding.categories.items():
        level_persistence[variable] = _estimate_level_persistence(
            sorted_codes[:, variable], order.series, frequencies
        )
    window = int(min(max_window, max_series_length, max_learnable))
    # A causal fill has only the overlap as its minimum context.
    overlap = math.ceil(window / 2)
    if not causal:
        overlap = min(overlap, max(window // 4, MIN_FADE_ROWS))
    probe_interval = np.clip(
        len(sorted_codes) / N_TRAINING_PROBES,
        MIN_PROBE_WINDOWS * window,
        MAX_PROBE_WINDOWS * window,
    )
    return SeriesStructure(
        causal=causal,
        window=window,
        stride=max(window - overlap, 1),
        probe_interval=math.ceil(probe_interval),
        time_step=find_median_step(order.time_steps),
        period=1,
        is_constant=find_constant_variables(sorted_codes, order.series),
        level_persistence=level_persistence,
    )


def _estimate_level_persistence(
    codes: np.ndarray, series: np.ndarray, frequencies: np.ndarray
) -> float:
    """Return the autocorrelation that reproduces how often the level changes."""
    differences = np.diff(codes)[np.diff(series) == 0]
    is_change = differences[~np.isnan(differences)] != 0
    independent_rate = max(1 - frequencies @ frequencies, 1e-9)
    relative_rate = (is_change.sum() + 1) / (len(is_change) * independent_rate + 1)
    # Two normal scores with correlation cos(πp) differ in sign with probability p.
    return float(np.cos(np.pi / 2 * min(relative_rate, 1)))
