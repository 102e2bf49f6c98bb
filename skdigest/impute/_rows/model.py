"""Fit and apply the model that imputes each row from its own observed cells."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import restore_module, save_weights
from skdigest.impute._core.calibration import (
    ErrorCalibration,
    calibrate_network,
    collect_predictions,
)
from skdigest.impute._core.channels import ChannelEncoding, to_training_dtype
from skdigest.impute._core.distributions import PredictiveDistributions
from skdigest.impute._core.inference import (
    PredictionBlock,
    concatenate_blocks,
    predict_blocks,
    predict_cells,
)
from skdigest.impute._core.masks import MaskSampler
from skdigest.impute._core.noise import (
    ParameterUncertainty,
    fit_parameter_uncertainty,
    generate_scores,
)
from skdigest.impute._core.training import (
    History,
    ImputerTrainingConfig,
    hold_out_cells,
    train_network,
)
from skdigest.impute._core.windows import WindowedSeries
from skdigest.impute._rows.network import RowNetwork
from skdigest.impute._tables.order import RowOrder, make_independent_order

# Trades the time of a step against its gradient noise.
MAX_BATCH_ROWS = 256
# Bounds on max_iter="auto".
MIN_STEPS = 40
MAX_STEPS = 1000
# A memory bound on one prediction pass.
HOLDOUT_CELLS_PER_PASS = 2000


@dataclass(frozen=True)
class RowModel:
    """A calibrated ``RowNetwork``.

    It has the interface of ``SeriesModel``, and ignores the ``order`` arguments.
    """

    encoding: ChannelEncoding
    architecture: dict[str, int]
    network: RowNetwork
    calibration: ErrorCalibration
    uncertainty: ParameterUncertainty

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        return {
            "architecture_": self.architecture,
            **to_fitted_attributes(self.encoding),
            **self.to_network_state(),
        }

    def to_network_state(self) -> dict[str, Any]:
        """Return the fitted attributes without the encoding and the architecture."""
        return {
            "weights_": save_weights(self.network),
            **self.calibration.to_state(),
            **to_fitted_attributes(self.uncertainty),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], device: torch.device) -> Self:
        """Invert ``to_state``."""
        architecture = state["architecture_"]
        network = restore_module(
            lambda generator: RowNetwork(**architecture, generator=generator),
            state["weights_"],
            device,
        )
        return cls(
            encoding=from_fitted_attributes(ChannelEncoding, state),
            architecture=architecture,
            network=network,
            calibration=ErrorCalibration.from_state(state),
            uncertainty=from_fitted_attributes(ParameterUncertainty, state),
        )

    @property
    def is_causal(self) -> bool:
        return False

    def fill_codes(
        self, codes: np.ndarray, order: RowOrder, verbose: Any = False
    ) -> np.ndarray:
        """Return a copy of ``codes`` with the missing values filled."""
        return self.fill_from_channels(
            self.encoding.encode_codes(codes), codes, verbose
        )

    def generate_draws(
        self, codes: np.ndarray, order: RowOrder, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield, indefinitely, copies of ``codes`` with the missing values sampled."""
        return self.generate_from_channels(
            self.encoding.encode_codes(codes), codes, rng
        )

    def find_donors(self, codes: np.ndarray, order: RowOrder) -> dict[int, np.ndarray]:
        """Return an empty dict: no value is copied from another row."""
        return {}

    def fill_from_channels(
        self, channels: np.ndarray, codes: np.ndarray, verbose: Any = False
    ) -> np.ndarray:
        """Return a copy of ``codes``, filled wherever ``channels`` are missing."""
        filled = codes.copy()
        for block in self._predict_blocks(channels, verbose):
            predicted = self._make_distributions(block)
            filled[predicted.rows, predicted.variables] = predicted.compute_fills()
        return filled

    def generate_from_channels(
        self, channels: np.ndarray, codes: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield copies of ``codes``, sampled wherever ``channels`` are missing."""
        block = concatenate_blocks(self._predict_blocks(channels, verbose=False))
        predicted = self._make_distributions(block)
        for scores in generate_scores(
            predicted,
            self.uncertainty,
            series=np.arange(len(codes)),
            cases=channels,
            persistence=np.zeros(len(predicted.rows)),
            rng=rng,
        ):
            draw = codes.copy()
            draw[predicted.rows, predicted.variables] = predicted.scores_to_codes(
                scores
            )
            yield draw

    def _predict_blocks(
        self, channels: np.ndarray, verbose: Any
    ) -> Iterator[PredictionBlock]:
        device = next(self.network.parameters()).device
        data = _make_windowed_rows(channels, device)
        return predict_blocks(self.network, data, verbose)

    def _make_distributions(self, block: PredictionBlock) -> PredictiveDistributions:
        return PredictiveDistributions(
            block, self.encoding, self.calibration, is_series=False
        )


def fit_row_model(
    channels: np.ndarray, encoding: ChannelEncoding, config: ImputerTrainingConfig
) -> tuple[RowModel, History]:
    """Fit the model on ``channels`` of shape (n_rows, n_channels)."""
    channels = to_training_dtype(channels)
    generator = config.generator
    device = generator.device
    is_target = torch.ones(encoding.n_variables, dtype=torch.bool, device=device)
    mask_sampler = MaskSampler(encoding.to_tensors(device), is_target, generator)
    make_windowed_rows = partial(_make_windowed_rows, device=device)
    holdout = hold_out_cells(channels, make_windowed_rows, mask_sampler)

    architecture = {
        "n_channels": encoding.n_channels,
        "hidden_size": config.hidden_size,
    }
    network = RowNetwork(**architecture, generator=generator)
    network.gaussian.fit(holdout.training_data.values[:-1], generator)
    n_observed = np.count_nonzero(~np.isnan(channels[:, encoding.first_channels]))
    history = train_network(
        network,
        holdout,
        mask_sampler,
        config,
        batch_rows=min(MAX_BATCH_ROWS, 4 * len(channels)),
        auto_steps=np.clip(2.5 * np.sqrt(n_observed), MIN_STEPS, MAX_STEPS),
    )
    parts = [
        predict_cells(network, holdout.training_data, cells)
        for cells in holdout.cells.split(HOLDOUT_CELLS_PER_PASS)
    ]
    rows = holdout.cells // encoding.n_channels
    predictions = collect_predictions(holdout, torch.cat(parts), holdout.cells, rows)
    calibration = calibrate_network(
        network, holdout, predictions, encoding, is_series=False
    )
    # Refit with the held-out cells, which matter in a small table.
    network.gaussian.fit(as_tensor(channels, device), generator)
    uncertainty = fit_parameter_uncertainty(channels, encoding.first_channels)
    return RowModel(encoding, architecture, network, calibration, uncertainty), history


def _make_windowed_rows(channels: np.ndarray, device: torch.device) -> WindowedSeries:
    """Return the rows as series of one step each."""
    order = make_independent_order(len(channels))
    return WindowedSeries(
        channels, order.series, order.times, n_steps=1, period=1, device=device
    )
