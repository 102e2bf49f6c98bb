"""Extract windows of one length from series."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from skdigest._training.tensors import as_tensor


class WindowBatch(NamedTuple):
    """Windows of channels, with NaN where missing.

    ``values`` and ``times`` have shape (n_windows, n_steps + 2, n_channels). Their
    first and last step hold each channel's nearest observation before and after the
    window, so that a longer missing run can be interpolated. ``phases``, of shape
    (n_windows, n_steps), has each inner step's index in the seasonal cycle.
    """

    values: Tensor
    times: Tensor
    phases: Tensor

    @property
    def inner(self) -> Tensor:
        """A view of the inner steps. A *cell* of a batch is a flat index into it."""
        return self.values[:, 1:-1]


def compute_phases(times: np.ndarray, period: int) -> np.ndarray:
    """Return the indices in the cycle of ``times``, whose unit is the median step."""
    # The offset keeps timestamps at whole and at half steps away from a bin edge.
    return np.asarray(np.floor(times + 0.25) % period, np.int64)


class WindowedSeries:
    """Channels sorted by series and time, from which windows are extracted.

    ``values`` has shape (n_rows + 1, n_channels); its last row is NaN padding.
    """

    def __init__(
        self,
        values: np.ndarray,
        series: np.ndarray,
        times: np.ndarray,
        *,
        n_steps: int,
        period: int,
        device: torch.device,
    ) -> None:
        self.n_rows = len(series)
        self.n_channels = values.shape[1]
        self.n_steps = n_steps
        padded = np.concatenate([values, np.full_like(values[:1], np.nan)])
        self.values = as_tensor(padded, device)
        self.times = as_tensor(np.append(times, 0), device)
        self.phases = as_tensor(compute_phases(times, period), device)

        series_starts = series.searchsorted(series, "left")
        series_stops = series.searchsorted(series, "right")
        self.has_independent_rows = bool((series_stops - series_starts == 1).all())
        self.series_starts = as_tensor(series_starts, device)
        self.series_stops = as_tensor(series_stops, device)

        # Channel-major indices, so that a binary search finds a cell's neighbours in
        # time. The padding row is included as a sentinel for each channel.
        is_observed = ~np.isnan(padded.T, order="C")
        is_observed[:, -1] = True
        self.observed_indices = as_tensor(np.flatnonzero(is_observed), device)

    def extract_windows(self, starts: Tensor) -> tuple[WindowBatch, Tensor]:
        """Return the windows at the rows ``starts``, and their rows by window and step.

        Steps past the end of a series get the padding row.
        """
        series_start = self.series_starts[starts, None]
        series_stop = self.series_stops[starts, None]
        steps = starts[:, None] + torch.arange(self.n_steps, device=starts.device)
        clipped_rows = torch.minimum(steps, series_stop - 1)
        rows = torch.where(steps == clipped_rows, steps, self.n_rows)
        channels = torch.arange(self.n_channels, device=starts.device)

        def find_observed_rows(from_rows: Tensor, shift: int) -> Tensor:
            """Return each channel's next observed row, or with -1 its previous one."""
            if self.has_independent_rows:
                shape = (len(from_rows), self.n_channels)
                return from_rows.new_full(shape, self.n_rows)
            offsets = channels * (self.n_rows + 1)
            ranks = torch.searchsorted(self.observed_indices, offsets + from_rows)
            observed_rows = self.observed_indices[ranks + shift] - offsets
            in_series = (observed_rows >= series_start) & (observed_rows < series_stop)
            return torch.where(in_series, observed_rows, self.n_rows)

        before = find_observed_rows(starts[:, None], shift=-1)[:, None]
        after = find_observed_rows(clipped_rows[:, -1:] + 1, shift=0)[:, None]
        inner_values = self.values[rows]
        values = torch.cat(
            [self.values[before, channels], inner_values, self.values[after, channels]],
            dim=1,
        )
        inner_times = self.times[clipped_rows][..., None].expand_as(inner_values)
        times = torch.cat([self.times[before], inner_times, self.times[after]], dim=1)
        # Timestamps are large, so subtract in float64 before the cast.
        relative_times = (times - inner_times[:, :1]).to(self.values.dtype)
        return WindowBatch(values, relative_times, self.phases[clipped_rows]), rows

    def sample_starts(self, n_windows: int, generator: Generator) -> Tensor:
        """Return the start rows of windows that are centred on random rows."""
        rows = torch.randint(
            self.n_rows, (n_windows,), generator=generator, device=generator.device
        )
        return self._clip_to_series(rows - self.n_steps // 2, rows)

    def _clip_to_series(self, starts: Tensor, rows: Tensor) -> Tensor:
        """Shift windows so that they lie within the series of ``rows``, if they fit."""
        starts = torch.minimum(starts, self.series_stops[rows] - self.n_steps)
        return torch.maximum(starts, self.series_starts[rows])
