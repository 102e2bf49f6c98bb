"""Fit and apply the model that imputes from neighbours in time and from the row."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import restore_module, save_weights
from skdigest.impute._core.calibration import (
    ErrorCalibration,
    HoldoutPredictions,
    calibrate_network,
    calibrate_outages,
)
from skdigest.impute._core.channels import (
    MAX_TRAINING_VALUE,
    ChannelEncoding,
    to_training_dtype,
)
from skdigest.impute._core.distributions import PredictiveDistributions
from skdigest.impute._core.inference import (
    PredictionBlock,
    concatenate_blocks,
)
from skdigest.impute._core.masks import MaskSampler
from skdigest.impute._core.noise import (
    ParameterUncertainty,
    fit_parameter_uncertainty,
    generate_scores,
)
from skdigest.impute._core.training import (
    CellHoldout,
    History,
    ImputerTrainingConfig,
    hold_out_cells,
    train_network,
)
from skdigest.impute._rows.model import RowModel, fit_row_model
from skdigest.impute._series.compiled_network import CompiledNetwork, SortedSeries
from skdigest.impute._series.constants import summarize_series
from skdigest.impute._series.monotonicity import enforce_directions
from skdigest.impute._series.network import SeriesNetwork
from skdigest.impute._series.outages import find_outage_rows, simulate_outages
from skdigest.impute._series.predictor import predict_series_blocks
from skdigest.impute._series.probes import LocalCalibration, ProbeMemory, SeriesProber
from skdigest.impute._series.representation import (
    ChannelRepresentation,
    SeriesRepresentation,
    fit_representation,
)
from skdigest.impute._series.seasonality import fit_seasonal_profile
from skdigest.impute._series.structure import SeriesStructure, fit_series_structure
from skdigest.impute._tables.order import RowOrder

# 32 windows of 48 steps. With half of them, a step takes two thirds of the time.
MAX_BATCH_ROWS = 1536
# Bounds on max_iter="auto".
MIN_STEPS = 60
MAX_STEPS = 660
# A time bound on the covariate regressions.
MAX_REGRESSION_ROWS = 20_000


@dataclass(frozen=True)
class SeriesModel:
    """A calibrated ``SeriesNetwork``.

    ``constants_model`` imputes a constant that is never observed in a series from the
    summary of that series. It is None if no variable is constant. Codes are passed and
    returned in input order. Predictions come from a ``CompiledNetwork``, on the CPU.
    """

    encoding: ChannelEncoding
    architecture: dict[str, int]
    network: SeriesNetwork
    calibration: ErrorCalibration
    uncertainty: ParameterUncertainty
    structure: SeriesStructure
    representation: SeriesRepresentation
    constants_model: RowModel | None

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        constants_state = None
        if self.constants_model is not None:
            constants_state = self.constants_model.to_network_state()
        return {
            "architecture_": self.architecture,
            "weights_": save_weights(self.network),
            "constants_model_": constants_state,
            **to_fitted_attributes(self.encoding),
            **self.calibration.to_state(),
            **to_fitted_attributes(self.uncertainty),
            **to_fitted_attributes(self.structure),
            **to_fitted_attributes(self.representation),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        """Invert ``to_state``."""
        architecture = state["architecture_"]
        structure = from_fitted_attributes(SeriesStructure, state)
        encoding = from_fitted_attributes(ChannelEncoding, state)
        representation = from_fitted_attributes(SeriesRepresentation, state)
        by_channel = representation.to_channels(encoding)
        network = restore_module(
            partial(_build_network, architecture, structure, by_channel),
            state["weights_"],
            "cpu",
        )
        constants_model = None
        if state["constants_model_"] is not None:
            # Both models have the same encoding and architecture.
            constants_state = {**state, **state["constants_model_"]}
            constants_model = RowModel.from_state(constants_state, device)
        return cls(
            encoding=encoding,
            architecture=architecture,
            network=network,
            calibration=ErrorCalibration.from_state(state),
            uncertainty=from_fitted_attributes(ParameterUncertainty, state),
            structure=structure,
            representation=representation,
            constants_model=constants_model,
        )

    @property
    def is_causal(self) -> bool:
        return self.structure.causal

    def fill_codes(
        self, codes: np.ndarray, order: RowOrder, verbose: Any = False
    ) -> np.ndarray:
        """Return a copy of ``codes`` with the missing values filled."""
        return self.fill_and_probe(codes, order, verbose=verbose)[0]

    def fill_and_probe(
        self,
        codes: np.ndarray,
        order: RowOrder,
        earlier_fills: np.ndarray | None = None,
        memory: ProbeMemory | None = None,
        *,
        verbose: Any = False,
    ) -> tuple[np.ndarray, LocalCalibration]:
        """Return the filled codes, and the result of the probes.

        ``earlier_fills``, like ``codes``, has values that need no prediction.
        """
        sorted_codes = self.structure.propagate_constants(codes, order)[order.rows]
        channels = self.encoding.encode_codes(sorted_codes)
        filled = sorted_codes.copy()
        is_requested = self._find_predicted_cells(channels)
        if earlier_fills is not None:
            np.copyto(filled, earlier_fills[order.rows], where=np.isnan(filled))
            is_requested &= np.isnan(filled)[:, self.encoding.channel_variables]
        data = self._attach_keys(channels, order)
        local = self._prober.calibrate_locally(data, memory)
        for block in predict_series_blocks(
            self._compiled_network,
            data,
            is_requested,
            needs_widths=False,
            verbose=verbose,
        ):
            predicted = self._make_distributions(block, local)
            filled[predicted.rows, predicted.variables] = predicted.compute_fills()
        constants = None
        if self.constants_model is not None and np.isnan(filled).any():
            summaries, placeholder = self._summarize_series(channels, order)
            constants = self.constants_model.fill_from_channels(summaries, placeholder)
        return self._complete_fills(filled, sorted_codes, constants, order), local

    def generate_draws(
        self, codes: np.ndarray, order: RowOrder, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield, indefinitely, copies of ``codes`` with the missing values sampled."""
        sorted_codes = self.structure.propagate_constants(codes, order)[order.rows]
        channels = self.encoding.encode_codes(sorted_codes)
        data = self._attach_keys(channels, order)
        local = self._prober.calibrate_locally(data, needs_widths=True)
        blocks = predict_series_blocks(
            self._compiled_network, data, self._find_predicted_cells(channels)
        )
        predicted = self._make_distributions(concatenate_blocks(blocks), local)
        predicted.interval_scales *= local.compute_scale_factors(
            predicted.rows, predicted.variables
        )
        is_outage = find_outage_rows(local.is_empty_row, order.series, self.is_causal)
        outage_scale = self.calibration.outage_scale
        predicted.interval_scales[is_outage[predicted.rows]] *= outage_scale
        persistence = np.where(
            self.encoding.is_categorical[predicted.variables],
            self.structure.level_persistence[predicted.variables],
            predicted.arrays.persistence,
        )
        summaries, placeholder = self._summarize_series(channels, order)
        constant_draws: Iterator[np.ndarray] = repeat(placeholder)
        if self.constants_model is not None:
            constants_rng = np.random.default_rng(rng.integers(2**63))
            constant_draws = self.constants_model.generate_from_channels(
                summaries, placeholder, constants_rng
            )
        for scores in generate_scores(
            predicted,
            self.uncertainty,
            series=order.series,
            cases=summaries,
            persistence=persistence,
            rng=rng,
        ):
            draw = sorted_codes.copy()
            values = predicted.scores_to_codes(scores)
            draw[predicted.rows, predicted.variables] = values
            yield self._complete_fills(draw, sorted_codes, next(constant_draws), order)

    def find_donors(self, codes: np.ndarray, order: RowOrder) -> dict[int, np.ndarray]:
        """Return, by constant variable, the row that each row copies its value from."""
        return self.structure.find_donors(codes, order)

    @cached_property
    def _compiled_network(self) -> CompiledNetwork:
        by_channel = self.representation.to_channels(self.encoding)
        return _compile_network(self.network, by_channel, self.structure)

    @cached_property
    def _prober(self) -> SeriesProber:
        return SeriesProber(
            self._compiled_network, self.encoding, self.calibration, self.structure
        )

    def _attach_keys(self, channels: np.ndarray, order: RowOrder) -> SortedSeries:
        times = order.times / self.structure.time_step
        return SortedSeries(channels, order.series, times)

    def _find_predicted_cells(self, channels: np.ndarray) -> np.ndarray:
        is_varying = ~self.structure.is_constant[self.encoding.channel_variables]
        return np.asarray(np.isnan(channels) & is_varying)

    def _make_distributions(
        self, block: PredictionBlock, local: LocalCalibration
    ) -> PredictiveDistributions:
        predicted = PredictiveDistributions(
            block, self.encoding, self.calibration, is_series=True
        )
        predicted.correction_weights *= local.compute_weight_factors(
            predicted.rows, predicted.variables
        )
        return predicted

    def _summarize_series(
        self, channels: np.ndarray, order: RowOrder
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the channels of each series' summary, and zeros for its codes."""
        summaries = summarize_series(channels, order.series, first_only=self.is_causal)
        return summaries, np.zeros((len(summaries), self.encoding.n_variables))

    def _complete_fills(
        self,
        filled: np.ndarray,
        sorted_codes: np.ndarray,
        constants: np.ndarray | None,
        order: RowOrder,
    ) -> np.ndarray:
        """Add each series' ``constants``, constrain meters, and restore the order."""
        if constants is not None:
            rows, variables = np.nonzero(np.isnan(filled))
            filled[rows, variables] = constants[order.series[rows], variables]
        directions = self.representation.direction
        if directions.any():
            enforce_directions(
                filled, sorted_codes, order.series, directions, self.is_causal
            )
        restored = np.empty_like(filled)
        restored[order.rows] = filled
        return restored


def fit_series_model(
    codes: np.ndarray,
    order: RowOrder,
    encoding: ChannelEncoding,
    config: ImputerTrainingConfig,
    *,
    is_nominal: np.ndarray,
    causal: bool,
    max_window: int,
    has_aligned_times: bool,
) -> tuple[SeriesModel, History]:
    """Fit the model on ``codes`` of shape (n_rows, n_variables), in input order.

    Seasonality is estimated only if ``has_aligned_times``: equal times have the same
    meaning in all series.
    """
    generator = config.generator
    device = generator.device
    n_rows = len(codes)
    structure = fit_series_structure(
        codes[order.rows], order, encoding, causal=causal, max_window=max_window
    )
    sorted_codes = structure.propagate_constants(codes, order)[order.rows]
    times = order.times / structure.time_step
    representation, encoding = fit_representation(
        sorted_codes,
        order.series,
        times,
        encoding,
        is_ordinal=~is_nominal & ~structure.is_constant,
        window=structure.window,
    )
    by_channel = representation.to_channels(encoding)
    data = SortedSeries(encoding.encode_codes(sorted_codes), order.series, times)
    del sorted_codes
    channels = to_training_dtype(data.values)
    profile = np.zeros((1, encoding.n_channels), np.float32)
    if has_aligned_times:
        profile = fit_seasonal_profile(channels, order.series, times)
    structure = replace(structure, period=len(profile))

    is_varying = ~structure.is_constant
    channel_tensors = encoding.to_tensors(device)
    mask_sampler = MaskSampler(
        channel_tensors, as_tensor(is_varying, device), generator
    )
    make_windowed = partial(structure.make_windowed_series, order=order, device=device)
    holdout = hold_out_cells(channels, make_windowed, mask_sampler)

    architecture = {
        "n_channels": encoding.n_channels,
        "hidden_size": config.hidden_size,
    }
    network = _build_network(architecture, structure, by_channel, generator)
    network.profile.copy_(as_tensor(profile, device))
    shuffled_rows = torch.randperm(n_rows, generator=generator, device=device)
    covariates = by_channel.replace_levels_by_rates(
        holdout.training_data.values[:-1].cpu().numpy(), order.series, times
    )
    network.fit_regressions(
        as_tensor(covariates, device),
        shuffled_rows[:MAX_REGRESSION_ROWS],
        channel_tensors.variable,
    )
    del covariates
    # Small data sets are overfitted quickly, so they get small batches and few steps.
    n_observed = np.count_nonzero(~np.isnan(codes[:, is_varying]))
    n_steps = min(3 * np.sqrt(n_observed), n_rows / 7)
    batch_rows = max(n_rows / 5, 14 * np.sqrt(n_rows))
    history = train_network(
        network,
        holdout,
        mask_sampler,
        config,
        batch_rows=int(min(MAX_BATCH_ROWS, batch_rows)),
        auto_steps=np.clip(n_steps, MIN_STEPS, MAX_STEPS),
    )
    compiled_network = _compile_network(network, by_channel, structure)
    predict_holdout = partial(_predict_holdout, compiled_network, data, holdout)
    calibration = calibrate_network(
        network, holdout, predict_holdout(), encoding, is_series=True
    )
    in_outages = predict_holdout(outage_channels=is_varying[encoding.channel_variables])
    calibration = calibrate_outages(calibration, in_outages, encoding)

    first_only = causal & is_varying[encoding.channel_variables]
    summaries = summarize_series(channels, order.series, first_only)
    constants_model = None
    if structure.is_constant.any():
        constants_config = replace(config, adversarial_weight=0, monitoring_options={})
        constants_model, _ = fit_row_model(summaries, encoding, constants_config)
    model = SeriesModel(
        encoding=encoding,
        architecture=architecture,
        network=network,
        calibration=calibration,
        uncertainty=fit_parameter_uncertainty(summaries, encoding.first_channels),
        structure=structure,
        representation=representation,
        constants_model=constants_model,
    )
    return model, history


def _predict_holdout(
    network: CompiledNetwork,
    data: SortedSeries,
    holdout: CellHoldout,
    outage_channels: np.ndarray | None = None,
) -> HoldoutPredictions:
    """Predict ``holdout.cells`` from the training cells of the complete ``data``.

    Given ``outage_channels``, each cell is predicted within an outage of those.
    """
    is_removed = holdout.training_data.values[:-1].isnan().cpu().numpy()
    is_held_out = np.zeros(is_removed.shape, bool)
    is_held_out.flat[holdout.cells.cpu().numpy()] = True
    masks: Iterable[np.ndarray] = [is_held_out]
    if outage_channels is not None:
        outages = simulate_outages(len(is_removed), network.n_steps)
        masks = (rows & outage_channels for rows in outages)
    blocks: list[PredictionBlock] = []
    for mask in masks:
        values = data.values.clip(-MAX_TRAINING_VALUE, MAX_TRAINING_VALUE)
        values[is_removed | mask] = np.nan
        masked = data._replace(values=values)
        blocks += predict_series_blocks(network, masked, is_held_out & mask)
    cells, packed = concatenate_blocks(blocks)
    rows, channels = np.divmod(cells, data.values.shape[1])
    true_values = data.values[rows, channels].clip(
        -MAX_TRAINING_VALUE, MAX_TRAINING_VALUE
    )
    return HoldoutPredictions(as_tensor(packed), as_tensor(true_values), channels, rows)


def _compile_network(
    network: SeriesNetwork,
    representation: ChannelRepresentation,
    structure: SeriesStructure,
) -> CompiledNetwork:
    return CompiledNetwork(network, representation, structure.window, structure.stride)


def _build_network(
    architecture: dict[str, int],
    structure: SeriesStructure,
    representation: ChannelRepresentation,
    generator: torch.Generator,
) -> SeriesNetwork:
    return SeriesNetwork(
        representation,
        hidden_size=architecture["hidden_size"],
        period=structure.period,
        causal=structure.causal,
        generator=generator,
    )
