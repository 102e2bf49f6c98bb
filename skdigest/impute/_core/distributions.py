"""Convert a network's output to fills, and normal scores to draws."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from skdigest._training.tensors import as_tensor
from skdigest.impute._core.calibration import ErrorCalibration
from skdigest.impute._core.channels import ChannelEncoding
from skdigest.impute._core.inference import PredictionBlock
from skdigest.impute._core.quantiles import PredictedQuantiles


class PredictiveDistributions:
    """The calibrated distribution of each missing value in a block.

    ``rows`` and ``variables``, of shape (n_values,), locate the values. A categorical
    value has several cells in the block, of which ``first_cells`` indexes the first.
    A model may adjust each value's ``correction_weights`` and ``interval_scales``,
    which apply unless its variable is absent.
    """

    def __init__(
        self,
        block: PredictionBlock,
        encoding: ChannelEncoding,
        calibration: ErrorCalibration,
        *,
        is_series: bool,
    ) -> None:
        self.packed = block.packed
        self.encoding = encoding
        self.calibration = calibration
        self.is_series = is_series
        self.rows, self.channels = np.divmod(block.cells, encoding.n_channels)
        self.variables = self.channels
        self.first_cells: Any = slice(None)
        if encoding.categories:
            cell_variables = encoding.channel_variables[self.channels]
            is_first = self.channels == encoding.first_channels[cell_variables]
            self.first_cells = np.flatnonzero(is_first)
            self.rows = self.rows[self.first_cells]
            self.variables = cell_variables[self.first_cells]
        # The fields are arrays, as torch is slow for a few values.
        self.arrays: Any = PredictedQuantiles.from_packed(
            block.packed[self.first_cells]
        )
        self.is_absent = self.arrays.absence > 0.5
        weights = calibration.correction_weight * calibration.relative_weights
        self.correction_weights = weights[self.variables]
        scales = calibration.interval_scale * calibration.relative_scales
        self.interval_scales = scales[self.variables]

    @cached_property
    def quantiles(self) -> PredictedQuantiles:
        return PredictedQuantiles(*map(as_tensor, self.arrays))

    def compute_fills(self) -> np.ndarray:
        """Return the codes of the medians, and of the most probable levels."""
        codes = self._decode_numbers(errors=0.0)
        for variable, (indices, probabilities) in self._level_probabilities.items():
            levels, frequencies = self.encoding.categories[variable]
            n_unpooled = probabilities.shape[1] - 1
            # The last channel competes with the most frequent level that it pools.
            pooled = frequencies[n_unpooled:]
            weights = np.append(np.ones(n_unpooled), pooled[0] / pooled.sum())
            codes[indices] = levels[(probabilities * weights).argmax(axis=1)]
        return codes

    def scores_to_codes(self, scores: np.ndarray) -> np.ndarray:
        """Return the codes of the quantiles at standard normal ``scores``."""
        interval_scale = np.where(
            self.is_absent, self.calibration.absent_interval_scale, self.interval_scales
        )
        errors = self.quantiles.scores_to_errors(as_tensor(interval_scale * scores))
        codes = self._decode_numbers(errors.numpy())
        for variable, (indices, probabilities) in self._level_probabilities.items():
            levels, frequencies = self.encoding.categories[variable]
            cdf = probabilities[:, :-1].cumsum(axis=1)
            remainders = ndtr(scores[indices, None]) - cdf
            level_indices = (remainders > 0).sum(axis=1)
            # The last remainder selects among the levels pooled in the last channel.
            pooled_cdf = frequencies[cdf.shape[1] :].cumsum()
            if len(pooled_cdf) > 1:
                thresholds = pooled_cdf[:-1] / pooled_cdf[-1]
                uniform = remainders[:, -1] / probabilities[:, -1]
                level_indices += thresholds.searchsorted(uniform)
            codes[indices] = levels[level_indices]
        return codes

    def _decode_numbers(self, errors: np.ndarray | float) -> np.ndarray:
        correction_weight = np.where(
            self.is_absent,
            self.calibration.absent_correction_weight,
            self.correction_weights,
        )
        offset = correction_weight * self.arrays.correction + errors
        baseline = self.arrays.baseline
        return self.encoding.decode_numbers(
            self.variables, baseline, offset, is_series=self.is_series
        )

    @cached_property
    def _level_probabilities(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By categorical variable: its values' indices and channel probabilities."""
        if not self.encoding.categories:
            return {}
        smoothing = self.encoding.to_tensors().smoothing[self.channels]
        quantiles = PredictedQuantiles.from_packed(as_tensor(self.packed))
        logits = quantiles.compute_logits(
            smoothing, self.calibration.level_correction_weight
        )
        results = {}
        for variable in self.encoding.categories:
            indices = np.flatnonzero(self.variables == variable)
            offsets = np.arange(self.encoding.channel_counts[variable])
            cells = self.first_cells[indices, None] + offsets
            probabilities = logits[as_tensor(cells)].softmax(dim=1).numpy()
            results[variable] = (indices, probabilities)
        return results
