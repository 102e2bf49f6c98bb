"""Encode class labels or numeric targets for a network, and define their loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from skdigest._inputs import (
    Format,
    Table,
    apply_class_weight,
    check_exposure,
    check_tweedie_support,
    compute_mean_rate,
    compute_training_weights,
    encode_labels,
    find_class_indices,
    find_exposed_rows,
    read_classes,
    read_numeric_target,
    read_vector,
)
from skdigest._stats.scaling import compute_mean_and_scale, standardize_targets
from skdigest._training.tensors import as_tensor
from skdigest.nn.losses import compute_squared_error, compute_tweedie_deviance

# A bound on the log of a prediction over the mean rate, so that no loss overflows.
MAX_LOG_RATIO = 30

# Maps outputs and encoded targets to losses of shape (n_rows,).
RowLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class ClassIndexEncoder:
    """Encodes labels as indices into ``classes``."""

    classes: np.ndarray
    class_weight: Any

    is_classification = True

    @classmethod
    def fit(cls, y: Any, weights: np.ndarray, classes: Any, class_weight: Any) -> Self:
        """Return the encoder of ``classes`` or, if that is None, of those in ``y``."""
        if classes is not None:
            return cls(read_classes(np.asarray(classes))[0], class_weight)
        classes, indices = read_classes(read_vector(y, len(weights)))
        # Raises if the weights leave only one class.
        compute_training_weights(class_weight, classes, indices, weights)
        return cls(classes, class_weight)

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def encode_targets(
        self, y: Any, weights: np.ndarray, table: Table | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the class indices, and ``weights`` times the class weights."""
        labels, codes = encode_labels(read_vector(y, len(weights)))
        indices = find_class_indices(labels, self.classes)[codes]
        weights = apply_class_weight(self.class_weight, self.classes, indices, weights)
        return indices, weights

    def make_loss(self, criterion: RowLoss | None, device: torch.device) -> RowLoss:
        """Return ``criterion``, or by default the cross-entropy."""
        return criterion or partial(cross_entropy, reduction="none")

    def predict_encoded_targets(self, outputs: Tensor) -> Tensor:
        """Return what the scorer of a callback compares with the encoded targets."""
        return outputs

    def to_state(self) -> dict[str, Any]:
        return {"classes_": self.classes}


@dataclass(frozen=True)
class TargetStandardizer:
    """Encodes numeric targets whose prediction is ``mean + scale * outputs``.

    ``mean`` and ``scale`` have the shape of one row of y.
    """

    mean: np.ndarray
    scale: np.ndarray

    is_classification = False

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray) -> Self:
        return cls(*compute_mean_and_scale(y, weights))

    @property
    def n_outputs(self) -> int:
        return self.mean.size

    def encode_targets(
        self, y: Any, weights: np.ndarray, table: Table | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 targets of shape (n_samples, n_outputs), and ``weights``."""
        y = _read_target_columns(y, len(weights), self.n_outputs)
        targets = standardize_targets(y, self.mean, self.scale)
        return targets.astype(np.float32), weights

    def make_loss(self, criterion: RowLoss | None, device: torch.device) -> RowLoss:
        """Return ``criterion`` in the units of y, or by default the squared error."""
        if criterion is None:
            return compute_squared_error
        mean = as_tensor(np.array([self.mean], np.float32), device)
        scale = as_tensor(np.array([self.scale], np.float32), device)
        return lambda outputs, y: criterion(mean + scale * outputs, mean + scale * y)

    def predict_encoded_targets(self, outputs: Tensor) -> Tensor:
        """Return what the scorer of a callback compares with the encoded targets."""
        return outputs

    def compute_residuals(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the errors in the units of ``outputs``."""
        return np.asarray(targets - outputs)

    def decode_outputs(self, outputs: np.ndarray, table: Table | None) -> np.ndarray:
        """Return predictions with the units and the shape of y."""
        outputs = outputs.reshape(-1, *np.shape(self.mean))
        return np.asarray(self.mean + self.scale * outputs)

    def to_state(self) -> dict[str, Any]:
        return {
            "target_mean_": self.mean,
            "target_scale_": self.scale,
            "log_link_": None,
        }


class ExposureColumn(NamedTuple):
    """The index of ``exposure_column``, and its format if it was text in ``fit``."""

    column: int
    formats: dict[int, Format]

    def read_values(self, table: Table) -> np.ndarray:
        hint = "exposure_column must be numeric."
        return table.read_numbers([self.column], hint, self.formats)[:, 0]


@dataclass(frozen=True)
class RateEncoder:
    """Encodes targets whose prediction is ``exposure * mean * exp(scale * outputs)``.

    The encoded targets are the rates, y over the exposure, divided by their ``mean``.
    As in a GLM, each weighs its exposure, and its variance is proportional to its
    expected value to the ``power``.
    """

    mean: np.ndarray
    scale: np.ndarray
    power: float
    exposure: ExposureColumn | None

    is_classification = False

    @classmethod
    def fit(
        cls,
        y: np.ndarray,
        weights: np.ndarray,
        table: Table | None,
        power: float,
        exposure: ExposureColumn | None,
    ) -> Self:
        ones = np.ones(y.shape[1:])
        encoder = cls(ones, ones, power, exposure)
        rates, weights = encoder._compute_rates(y, weights, table)
        rates = rates.reshape(y.shape)
        mean = compute_mean_rate(rates, weights)
        # The relative deviation of the rates estimates that of their log, if small.
        _, deviation = compute_mean_and_scale(rates / mean, weights)
        return replace(encoder, mean=mean, scale=np.asarray(deviation.clip(max=1)))

    @property
    def n_outputs(self) -> int:
        return self.mean.size

    def encode_targets(
        self, y: Any, weights: np.ndarray, table: Table | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 targets, and ``weights`` times the exposure."""
        rates, weights = self._compute_rates(y, weights, table)
        return (rates / self.mean).astype(np.float32), weights

    def make_loss(self, criterion: RowLoss | None, device: torch.device) -> RowLoss:
        """Return ``criterion`` in the units of y, or by default the deviance."""
        # In float32, the terms of a small deviance would cancel to rounding error.
        scale = as_tensor(self.scale.reshape(1, -1), device)
        mean = as_tensor(self.mean.reshape(1, -1).astype(np.float32), device)
        # With this divisor, tol has the same meaning as under the squared error.
        variance = float(np.square(self.scale).mean()) or 1

        def compute_losses(outputs: Tensor, targets: Tensor) -> Tensor:
            log_ratios = (scale * outputs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
            if criterion is not None:
                return criterion(mean * log_ratios.exp().float(), mean * targets)
            losses = compute_tweedie_deviance(log_ratios, targets.double(), self.power)
            return (losses / variance).float()

        return compute_losses

    def predict_encoded_targets(self, outputs: Tensor) -> Tensor:
        """Return what the scorer of a callback compares with the encoded targets."""
        ratios = self._compute_ratios(outputs.detach().cpu().numpy())
        return torch.from_numpy(ratios).to(outputs)

    def compute_residuals(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the errors in the units of ``outputs``, to first order."""
        relative_errors = targets / self._compute_ratios(outputs) - 1
        return np.asarray(relative_errors / np.where(self.scale > 0, self.scale, 1))

    def decode_outputs(self, outputs: np.ndarray, table: Table | None) -> np.ndarray:
        """Return predictions with the units and the shape of y."""
        exposure = check_exposure(self._read_exposure(table, len(outputs)))
        predictions = exposure[:, None] * self.mean * self._compute_ratios(outputs)
        return np.asarray(predictions.reshape(-1, *self.mean.shape))

    def to_state(self) -> dict[str, Any]:
        exposure = None if self.exposure is None else self.exposure._asdict()
        return {
            "target_mean_": self.mean,
            "target_scale_": self.scale,
            "log_link_": {"power": self.power, "exposure": exposure},
        }

    def _compute_ratios(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predicted rates over ``mean``."""
        log_ratios = self.scale * outputs
        return np.asarray(np.exp(log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)))

    def _compute_rates(
        self, y: Any, weights: np.ndarray, table: Table | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates and their weights; a row without weight gets ``mean``."""
        y = _read_target_columns(y, len(weights), self.n_outputs)
        exposure = self._read_exposure(table, len(y))
        row_mask = find_exposed_rows(y, exposure, weights > 0)
        if not row_mask.any():
            raise ValueError("exposure_column is 0 in every row that has a weight.")
        rates = np.full(y.shape, self.mean)
        totals = check_tweedie_support(y[row_mask], self.power)
        rates[row_mask] = totals / exposure[row_mask, None]
        return rates, np.where(row_mask, weights * exposure, 0)

    def _read_exposure(self, table: Table | None, n_rows: int) -> np.ndarray:
        if self.exposure is None:
            return np.ones(n_rows)
        assert table is not None
        return self.exposure.read_values(table)


RegressionCodec = TargetStandardizer | RateEncoder
TargetCodec = ClassIndexEncoder | RegressionCodec


def load_regression_codec(state: Mapping[str, Any]) -> RegressionCodec:
    """Invert ``to_state``."""
    mean = state["target_mean_"]
    scale = state["target_scale_"]
    log_link = state["log_link_"]
    if log_link is None:
        return TargetStandardizer(mean, scale)
    fields = log_link["exposure"]
    exposure = None if fields is None else ExposureColumn(**fields)
    return RateEncoder(mean, scale, log_link["power"], exposure)


def _read_target_columns(y: Any, n_rows: int, n_outputs: int) -> np.ndarray:
    """Return y with shape (n_rows, n_outputs)."""
    columns = read_numeric_target(y, n_rows).reshape(n_rows, -1)
    if columns.shape[1] != n_outputs:
        raise ValueError(
            f"y has {columns.shape[1]} targets, and had {n_outputs} in fit."
        )
    return columns
