"""Validate the network's corrections on the rows that are being filled.

A cycle, or a relation between variables, may change after ``fit``. A *probe* is a copy
of one window in which some observed cells are masked and predicted. Where the probes
of a series show that a variable's correction is too large or its intervals too narrow,
both are adjusted. A causal fill uses only the probes of earlier rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skdigest._training.tensors import as_tensor
from skdigest.impute._core.calibration import ErrorCalibration
from skdigest.impute._core.channels import ChannelEncoding, wrap_differences
from skdigest.impute._core.correction_weights import MAX_ERROR
from skdigest.impute._core.inference import PredictionBlock
from skdigest.impute._core.quantiles import PredictedQuantiles
from skdigest.impute._series.compiled_network import CompiledNetwork, SortedSeries
from skdigest.impute._series.predictor import predict_series_blocks
from skdigest.impute._series.structure import SeriesStructure

# A probe masks one in this many runs of rows.
MASK_PERIOD = 4
# Consecutive probes mask runs of these fractions of a window, or of at least one row.
RUN_FRACTIONS = np.array([1 / 6, 0, 1 / 12])
# The factor by which a probe's weight declines with each further probe.
DECAY = 0.95
# The pseudo-count, in cells, of the calibration that was made in ``fit``.
PRIOR_COUNT = 5
# Bounds the influence of one cell on the interval scale.
MAX_SCORE = 8.0
# The mean magnitude of a standard normal score.
EXPECTED_MAGNITUDE = np.sqrt(2 / np.pi)
# The sums over a variable's probed cells: their count, the reduction of the absolute
# error by the correction, that error's curvature in the weight, and the magnitudes of
# the normal scores.
N_SUMS = 4
# Rows with and without observed variables have separate sums, because a changed
# relation between variables affects only the former.
N_ROW_KINDS = 2


class ProbeMemory(NamedTuple):
    """What a stream retains of the earlier rows of each series.

    Of a series' ``row_counts`` earlier rows, ``dropped_counts`` are not in the data.
    ``sums`` has shape (n_series, N_ROW_KINDS, n_variables, N_SUMS).
    """

    row_counts: np.ndarray
    dropped_counts: np.ndarray
    sums: np.ndarray


@dataclass(frozen=True)
class LocalCalibration:
    """Entries of decayed ``sums``, each valid in its series from ``first_rows`` on.

    ``row_series`` and ``is_empty_row`` describe the rows that are being filled.
    """

    first_rows: np.ndarray
    series: np.ndarray
    sums: np.ndarray
    row_series: np.ndarray
    is_empty_row: np.ndarray

    def compute_weight_factors(
        self, rows: np.ndarray, variables: np.ndarray
    ) -> np.ndarray:
        """Return the factors, from 0 to 1, on the corrections of some values."""
        counts, gains, curvatures, _ = self._gather_sums(rows, variables)
        # The minimum of the parabola through the errors at the factors 0, 1/2 and 1.
        optimum = 0.5 + gains / (4 * curvatures + 1e-9)
        reduction = (1 - optimum.clip(-1, 1)) * counts / (counts + PRIOR_COUNT)
        return np.asarray(1 - np.minimum(reduction, 1))

    def compute_scale_factors(
        self, rows: np.ndarray, variables: np.ndarray
    ) -> np.ndarray:
        """Return the factors, of at least 1, on the interval scales of some values."""
        counts, _, _, magnitudes = self._gather_sums(rows, variables)
        total_scale = magnitudes / EXPECTED_MAGNITUDE + PRIOR_COUNT
        return np.asarray(np.maximum(total_scale / (counts + PRIOR_COUNT), 1))

    def get_last_sums(self, series: int) -> np.ndarray:
        """Return the sums after the last row of a series that has an entry."""
        return np.array(self.sums[self.series.searchsorted(series, "right") - 1])

    def _gather_sums(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Return the sums of shape (N_SUMS, n_values); 0 for a row without an entry."""
        if not len(self.sums):
            return np.zeros((N_SUMS, len(rows)))
        entries = self.first_rows.searchsorted(rows, "right") - 1
        has_entry = (entries >= 0) & (self.series[entries] == self.row_series[rows])
        kinds = self.is_empty_row[rows].astype(int)
        return np.asarray(self.sums[entries, kinds, variables].T * has_entry)


class _Probes(NamedTuple):
    """Each probe's series, its index within that series, and its range of rows."""

    series: np.ndarray
    indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class SeriesProber:
    """Runs probes with the parts of a ``SeriesModel``."""

    network: CompiledNetwork
    encoding: ChannelEncoding
    calibration: ErrorCalibration
    structure: SeriesStructure

    def calibrate_locally(
        self,
        data: SortedSeries,
        memory: ProbeMemory | None = None,
        *,
        needs_widths: bool = False,
    ) -> LocalCalibration:
        """Probe the rows of ``data``, except those that ``memory`` accounts for."""
        n_series = data.series.max(initial=-1) + 1
        bounds = data.series.searchsorted(np.arange(n_series + 1))
        probes = self._schedule_probes(bounds, memory)
        sums = self._run_probes(data, probes, needs_widths)
        series = probes.series
        first_rows = probes.stops
        if memory is not None:
            series = np.append(np.arange(n_series), series)
            by_series = series.argsort(kind="stable")
            series = series[by_series]
            first_rows = np.append(bounds[:-1], first_rows)[by_series]
            sums = np.concatenate([memory.sums, sums])[by_series]
        totals = _accumulate_sums(sums, series)
        if not self.structure.causal:
            totals += _accumulate_sums(sums[::-1], series[::-1])[::-1] - sums
            # An entry starts halfway between its probe and the previous one.
            centers = (probes.starts + probes.stops) // 2
            boundaries = (centers + np.roll(centers, 1)) // 2
            first_rows = np.where(probes.indices == 0, bounds[series], boundaries)
        is_empty_row = self._find_empty_rows(data.values)
        return LocalCalibration(first_rows, series, totals, data.series, is_empty_row)

    def _find_empty_rows(self, channels: np.ndarray) -> np.ndarray:
        is_constant = self.structure.is_constant[self.encoding.channel_variables]
        return np.asarray((np.isnan(channels) | is_constant).all(axis=1))

    def _schedule_probes(
        self, bounds: np.ndarray, memory: ProbeMemory | None
    ) -> _Probes:
        """Return a probe per ``probe_interval`` rows of the series within ``bounds``.

        A causal probe ends at a multiple of the stride, where a stream has its rows.
        """
        interval = self.structure.probe_interval
        alignment = self.structure.stride if self.structure.causal else 1

        def count_probes(row_counts: np.ndarray) -> np.ndarray:
            if not interval:
                return np.zeros_like(row_counts)
            return row_counts // alignment * alignment // interval

        origins = bounds[:-1]
        earlier_counts = np.zeros_like(origins)
        if memory is not None:
            origins = origins - memory.dropped_counts
            earlier_counts = count_probes(memory.row_counts)
        counts = count_probes(bounds[1:] - origins) - earlier_counts
        series = np.arange(len(counts)).repeat(counts)
        indices = earlier_counts[series] + _enumerate_groups(series)
        offsets = ((indices + 1) * interval + alignment - 1) // alignment * alignment
        stops = origins[series] + offsets
        starts = np.maximum(stops - self.structure.window, bounds[series])
        return _Probes(series, indices, starts, stops)

    def _run_probes(
        self, data: SortedSeries, probes: _Probes, needs_widths: bool
    ) -> np.ndarray:
        """Return the sums of shape (n_probes, N_ROW_KINDS, n_variables, N_SUMS)."""
        encoding = self.encoding
        n_probes = len(probes.series)
        sums = np.zeros((n_probes, N_ROW_KINDS, encoding.n_variables, N_SUMS))
        if not n_probes:
            return sums
        lengths = probes.stops - probes.starts
        row_probes = np.arange(n_probes).repeat(lengths)
        steps = _enumerate_groups(row_probes)
        rows = probes.starts[row_probes] + steps
        values = data.values[rows]
        is_masked = self._make_mask(probes.indices[row_probes], steps)
        # The first and the last row remain, as neighbours of the others.
        is_masked[(steps == 0) | (steps == lengths[row_probes] - 1)] = False
        is_number = encoding.is_varying_number[encoding.channel_variables]
        masked = SortedSeries(
            np.where(is_masked, np.nan, values), row_probes, data.times[rows]
        )
        kinds = self._find_empty_rows(masked.values).astype(int)
        for block in predict_series_blocks(
            self.network,
            masked,
            is_masked & is_number & ~np.isnan(values),
            needs_widths=needs_widths,
        ):
            cell_rows, channels = np.divmod(block.cells, encoding.n_channels)
            variables = encoding.channel_variables[channels]
            terms = self._compute_terms(block, values, variables, needs_widths)
            indices = (row_probes[cell_rows], kinds[cell_rows], variables)
            np.add.at(sums, indices, terms.T)
        return sums

    def _make_mask(self, indices: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the masked channels at the ``steps`` of the probes with ``indices``.

        Every other probe masks the same rows in all variables, like an outage.
        """
        variables = self.encoding.channel_variables
        run_lengths = (RUN_FRACTIONS * self.structure.window).astype(int).clip(1)
        runs = steps // run_lengths[indices % len(run_lengths)] + indices // 2
        staggered_runs = runs[:, None] + (indices[:, None] + 1) % 2 * variables
        is_varying = ~self.structure.is_constant[variables]
        return np.asarray((staggered_runs % MASK_PERIOD == 1) & is_varying)

    def _compute_terms(
        self,
        block: PredictionBlock,
        values: np.ndarray,
        variables: np.ndarray,
        needs_widths: bool,
    ) -> np.ndarray:
        """Return each cell's terms of the sums, of shape (N_SUMS, n_cells)."""
        calibration = self.calibration
        baseline, correction, _, _, absence, unit = PredictedQuantiles.from_packed(
            block.packed
        )
        weights = calibration.correction_weight * calibration.relative_weights
        corrections = np.outer([0, 0.5, 1], weights[variables] * correction)
        errors = wrap_differences(
            values.take(block.cells) - baseline - corrections,
            (self.encoding.full_turn / self.encoding.scale)[variables],
        )
        uncorrected, halfway, corrected = np.abs(errors) / np.asarray(unit)
        terms = np.zeros((N_SUMS, len(variables)))
        terms[0] = 1
        terms[1] = (uncorrected - corrected).clip(-MAX_ERROR, MAX_ERROR)
        terms[2] = (uncorrected + corrected - 2 * halfway).clip(0, MAX_ERROR)
        if needs_widths:
            quantiles = PredictedQuantiles.from_packed(as_tensor(block.packed))
            scores = quantiles.errors_to_scores(as_tensor(errors[-1])).numpy()
            scales = calibration.interval_scale * calibration.relative_scales
            terms[3] = np.minimum(np.abs(scores) / scales[variables], MAX_SCORE)
        return np.asarray(terms * (absence < 0.5))


def _enumerate_groups(groups: np.ndarray) -> np.ndarray:
    """Return each element's index within its group; ``groups`` is sorted."""
    return np.asarray(np.arange(len(groups)) - groups.searchsorted(groups))


def _accumulate_sums(sums: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return the cumulative ``sums`` within each series, with exponential decay."""
    totals = sums.copy()
    for index in np.flatnonzero(series[1:] == series[:-1]):
        totals[index + 1] += DECAY * totals[index]
    return totals
