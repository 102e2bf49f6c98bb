"""Encode codes as a network's channels, and decode its outputs to plausible values.

A numeric variable has one standardised channel. A categorical variable has one
indicator channel per level.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from skdigest._inputs import find_coarsest_unit, find_discrete_values
from skdigest._stats.scaling import compute_robust_center_and_scale
from skdigest._training.tensors import as_tensor

# A time bound; the rarest levels are pooled in the last channel. The shapes of saved
# weights depend on it.
MAX_LEVEL_CHANNELS = 64
# The total probability that smoothing adds to the baseline of a variable's levels.
LEVEL_SMOOTHING = 0.05
# A larger scaled value could overflow the float32 sums of training.
MAX_TRAINING_VALUE = 1e6

Array = TypeVar("Array", np.ndarray, Tensor)


def wrap_differences(differences: Array, full_turn: Any) -> Array:
    """Return the differences within half of ``full_turn``, except where it is 0."""
    n_turns = (differences / (full_turn + (full_turn == 0))).round()
    return cast(Array, differences - full_turn * n_turns)


class ChannelTensors(NamedTuple):
    """Each channel's variable index and smoothing probability (0 for numbers).

    ``full_turn`` is standardised, and None if no variable is an angle.
    """

    variable: Tensor
    smoothing: Tensor
    n_variables: int
    full_turn: Tensor | None = None


@dataclass(frozen=True)
class ChannelEncoding:
    """The training statistics of each variable, in codes.

    Attributes
    ----------
    center, scale, minimum, maximum : ndarray of shape (n_variables,)
        The robust location and scale, and the range of fills.
    full_turn : ndarray of shape (n_variables,)
        The period of an angle, such as 360, and 0 for any other variable.
    step : ndarray of shape (n_variables,)
        Fills are multiples of it, unless it is 0.
    support : list of ndarray or None
        The values that a fill may take: ascending for a discrete number, and by
        descending frequency for a categorical variable.
    level_frequencies : list of ndarray or None
        The relative frequencies of ``support``; None unless it is categorical.
    """

    center: np.ndarray
    scale: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    full_turn: np.ndarray
    step: np.ndarray
    support: list[np.ndarray | None]
    level_frequencies: list[np.ndarray | None]

    @property
    def n_variables(self) -> int:
        return len(self.support)

    @property
    def n_channels(self) -> int:
        return len(self.channel_variables)

    @cached_property
    def is_categorical(self) -> np.ndarray:
        return np.array([value is not None for value in self.level_frequencies])

    @property
    def is_varying_number(self) -> np.ndarray:
        return np.asarray(~self.is_categorical & (self.maximum > self.minimum))

    @cached_property
    def categories(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The levels and their frequencies, by categorical variable."""
        return {
            variable: (np.asarray(self.support[variable]), frequencies)
            for variable, frequencies in enumerate(self.level_frequencies)
            if frequencies is not None
        }

    @cached_property
    def channel_counts(self) -> np.ndarray:
        """The number of channels of each variable."""
        level_counts = [
            1 if frequencies is None else len(frequencies)
            for frequencies in self.level_frequencies
        ]
        return np.minimum(level_counts, MAX_LEVEL_CHANNELS)

    @cached_property
    def channel_variables(self) -> np.ndarray:
        """The variable index of each channel."""
        return np.repeat(np.arange(self.n_variables), self.channel_counts)

    @cached_property
    def first_channels(self) -> np.ndarray:
        """The index of each variable's first channel."""
        return np.asarray(self.channel_counts.cumsum() - self.channel_counts)

    def to_tensors(self, device: torch.device | str = "cpu") -> ChannelTensors:
        """Return the description of the channels that masks and losses need."""
        smoothing = self.is_categorical * LEVEL_SMOOTHING / self.channel_counts
        channel_smoothing = smoothing.astype(np.float32)[self.channel_variables]
        turns = (self.full_turn / self.scale).astype(np.float32)[self.channel_variables]
        return ChannelTensors(
            variable=as_tensor(self.channel_variables, device),
            smoothing=as_tensor(channel_smoothing, device),
            n_variables=self.n_variables,
            full_turn=as_tensor(turns, device) if turns.any() else None,
        )

    def standardize_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return ``(codes - center) / scale``, with angles wrapped around 0."""
        scaled: np.ndarray = codes - self.center
        if self.full_turn.any():
            scaled = wrap_differences(scaled, self.full_turn)
        scaled /= self.scale
        return scaled

    def encode_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return channels of shape (n_rows, n_channels), with NaN where missing."""
        channels = self.standardize_codes(codes)
        if not self.categories:
            return channels
        channels = channels[:, self.channel_variables]
        for variable, (levels, _) in self.categories.items():
            start = self.first_channels[variable]
            count = self.channel_counts[variable]
            column = codes[:, variable]
            indicators = column[:, None] == levels[:count]
            indicators[:, -1] = np.isin(column, levels[count - 1 :])
            is_missing = np.isnan(column[:, None])
            channels[:, start : start + count] = np.where(
                is_missing, np.nan, indicators
            )
        return channels

    def decode_numbers(
        self,
        variables: np.ndarray,
        scaled_baseline: np.ndarray,
        scaled_offset: np.ndarray,
        *,
        is_series: bool,
    ) -> np.ndarray:
        """Return the codes of baseline plus offset; all arrays have shape (n_cells,).

        They are clipped to the training range, unless a series' baseline is outside it.
        """
        lower = self.minimum[variables]
        upper = self.maximum[variables]
        scale = self.scale[variables]
        baseline = self.center[variables] + scale * scaled_baseline
        # The offset is meaningless for a variable that was constant in training.
        codes = baseline + scale * (upper > lower) * scaled_offset
        codes = self._wrap_into_range(variables, codes)
        if is_series:
            # A non-negative variable stays non-negative outside the range too.
            tolerance = 1e-6 * scale
            sign_bound = np.where((lower >= 0) & (baseline > -tolerance), 0, -np.inf)
            lower = np.where(baseline < lower - tolerance, sign_bound, lower)
            upper = np.where(baseline > upper + tolerance, np.inf, upper)
        rounded = self._round_to_support(variables, codes.clip(lower, upper))
        return self._wrap_into_range(variables, rounded)

    def _wrap_into_range(self, variables: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Move, in place, each angle into the turn that starts at its ``minimum``."""
        if self.full_turn.any():
            cells = np.flatnonzero(self.full_turn[variables])
            origin = self.minimum[variables[cells]]
            full_turn = self.full_turn[variables[cells]]
            codes[cells] -= full_turn * ((codes[cells] - origin) // full_turn)
        return codes

    def _round_to_support(self, variables: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Round, in place, to ``step`` and to the nearest value of ``support``."""
        has_step = self.step[variables] > 0
        step = self.step[variables[has_step]]
        # Adding 0.0 turns -0.0 into 0.0.
        codes[has_step] = (codes[has_step] / step).round() * step + 0.0
        for variable, values in enumerate(self.support):
            if values is None or variable in self.categories:
                continue
            if full_turn := self.full_turn[variable]:
                values = np.r_[values[-1] - full_turn, values, values[0] + full_turn]
            cells = np.flatnonzero(variables == variable)
            cells = cells[(values[0] < codes[cells]) & (codes[cells] < values[-1])]
            midpoints = (values[1:] + values[:-1]) / 2
            codes[cells] = values[midpoints.searchsorted(codes[cells])]
        return codes


def fit_channel_encoding(
    codes: np.ndarray, is_nominal: np.ndarray, kinds: list[str]
) -> ChannelEncoding:
    """Compute the statistics. A variable with two integer values is categorical."""
    n_variables = codes.shape[1]
    center, scale, minimum, maximum, step = np.zeros((5, n_variables))
    support: list[np.ndarray | None] = [None] * n_variables
    level_frequencies: list[np.ndarray | None] = [None] * n_variables
    for j, column in enumerate(codes.T):
        observed = column[~np.isnan(column)]
        if not len(observed):
            continue
        center[j], scale[j] = compute_robust_center_and_scale(observed)
        minimum[j] = observed.min()
        maximum[j] = observed.max()
        varies = maximum[j] > minimum[j]
        step[j] = find_coarsest_unit(observed, kinds[j]) * varies
        is_binary = step[j] and np.isin(observed, [minimum[j], maximum[j]]).all()
        if is_nominal[j] or is_binary:
            levels, counts = np.unique(observed, return_counts=True)
            by_frequency = np.argsort(-counts, kind="stable")
            support[j] = levels[by_frequency]
            level_frequencies[j] = counts[by_frequency] / len(observed)
        elif varies:
            support[j] = find_discrete_values(observed)
    return ChannelEncoding(
        center=center,
        scale=np.where(scale > 0, scale, 1),
        minimum=minimum,
        maximum=maximum,
        full_turn=np.zeros(n_variables),
        step=step,
        support=support,
        level_frequencies=level_frequencies,
    )


def to_training_dtype(channels: np.ndarray) -> np.ndarray:
    """Return the channels as float32, clipped to ``MAX_TRAINING_VALUE``."""
    return channels.clip(-MAX_TRAINING_VALUE, MAX_TRAINING_VALUE).astype(np.float32)
