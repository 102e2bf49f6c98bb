"""Choose a GA2M's loss, and validate and scale the target for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skdigest._inputs import (
    LOG_LINK_LOSSES,
    Table,
    check_exposure,
    check_tweedie_support,
    compute_mean_rate,
    compute_training_weights,
    encode_labels,
    find_exposed_rows,
    get_variance_power,
    read_classes,
    read_numeric_target,
    read_vector,
)
from skdigest.additive._losses import (
    BinaryLogLoss,
    CoxLoss,
    LogLinkLoss,
    Loss,
    MulticlassLogLoss,
    SmoothedPinball,
    SquaredError,
    TweedieDeviance,
    estimate_robust_scale,
)
from skdigest.additive._survival.hazard import encode_outcomes
from skdigest.additive._survival.likelihood import RiskSets
from skdigest.additive._survival.outcomes import check_has_events, read_outcomes

COX_LOSS = "cox"
REGRESSION_LOSSES = ("squared_error", "huber", "quantile", *LOG_LINK_LOSSES)
# At about 100 bytes each, this is 13 GB.
MAX_ROWS_TIMES_CLASSES = 2**27
# A target with up to this many distinct integers could be classes or counts.
MAX_AMBIGUOUS_VALUES = 20
# The pinball loss needs some smoothing to have a hessian.
QUANTILE_SMOOTHING = 0.1
# A larger offset under a log link is not a logarithm.
MAX_LOG_OFFSET = 100
# With a larger one, the hazards of Cox's loss would leave the range of float32.
MAX_HAZARD_OFFSET = 30

_PER_ROW_FIELDS = ("y", "weights", "original_y", "original_weights", "offset", "counts")


class Target(NamedTuple):
    """The scaled target of boosting. Raw scores are ``shift + scale·scores``.

    ``original_y`` and ``original_weights`` are unscaled, and exclude any exposure or
    offset. Only a classifier's or a survival model's target keeps an ``offset``, with a
    last axis of classes if there are more than two. ``counts`` is the number of equal
    observations that each row represents; None means one. For survival, ``y`` holds
    outcome codes, and ``original_y`` the events and durations in ``duration_unit``.
    """

    loss: Loss
    y: np.ndarray
    weights: np.ndarray
    original_y: np.ndarray
    original_weights: np.ndarray
    shift: float = 0.0
    scale: float = 1.0
    classes: np.ndarray | None = None
    offset: np.ndarray | None = None
    counts: np.ndarray | None = None
    duration_unit: str | None = None

    @property
    def is_discrete(self) -> bool:
        """Whether y holds classes or outcome codes, which cannot absorb an offset."""
        return self.classes is not None or isinstance(self.loss, CoxLoss)

    def get_strata(self) -> np.ndarray | None:
        """Return each row's class or event indicator; None for a regression."""
        if isinstance(self.loss, CoxLoss):
            return np.asarray(self.original_y["event"])
        return None if self.classes is None else self.y

    def compute_responses(self) -> np.ndarray:
        """Return a number for each row whose conditional mean shows an effect.

        For survival it is the martingale residual, which is independent of censoring.
        """
        if not isinstance(self.loss, CoxLoss):
            return self.y
        scores = np.zeros((1, len(self.y)))
        self.loss.fit_baseline_hazard(RiskSets(self.y, self.weights), scores[0])
        return next(self.loss.iter_derivatives(self.y, scores))[0]

    def select_rows(self, rows: np.ndarray | slice) -> "Target":
        """Return the target of the rows that a mask or an index array selects."""
        arrays = {name: getattr(self, name) for name in _PER_ROW_FIELDS}
        return self._replace(
            **{name: array[rows] for name, array in arrays.items() if array is not None}
        )


class LossConfig(NamedTuple):
    """The name of a loss, and the estimator parameters that configure it.

    ``link`` is that of a regression; None selects the loss's own. ``horizon`` is the
    time at which a survival model's calibration is measured.
    """

    name: str
    quantile: float
    epsilon: float
    power: float
    link: str | None = None
    horizon: float | None = None

    def build_loss(self, classes: np.ndarray | None = None) -> Loss:
        """Return the log-loss for ``classes``, or else the named loss."""
        if classes is not None:
            if len(classes) == 2:
                return BinaryLogLoss()
            return MulticlassLogLoss(len(classes))
        if self.name in LOG_LINK_LOSSES:
            return TweedieDeviance(get_variance_power(self.name, self.power))
        loss = {
            "squared_error": SquaredError(),
            "huber": SmoothedPinball(0.5, self.epsilon),
            "quantile": SmoothedPinball(self.quantile, QUANTILE_SMOOTHING),
            COX_LOSS: CoxLoss(),
        }[self.name]
        if self.link == "log" and loss.link == "identity":
            return LogLinkLoss(loss)
        return loss


@dataclass(frozen=True)
class FixedColumns:
    """The indices of the exposure and the offset, whose effects are not fitted."""

    exposure: int | None
    offset: int | None

    @cached_property
    def indices(self) -> list[int]:
        """The indices that are not None."""
        return [index for index in (self.exposure, self.offset) if index is not None]

    def get_offset(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's offset; zeros without an offset column."""
        if self.offset is None:
            return np.zeros(len(codes))
        return check_offset(codes[:, self.offset])

    def get_exposure(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's exposure; ones without an exposure column."""
        if self.exposure is None:
            return np.ones(len(codes))
        return check_exposure(codes[:, self.exposure])

    def compute_fixed_scores(self, codes: np.ndarray) -> np.ndarray:
        """Return each row's offset plus the logarithm of its exposure."""
        if self.exposure is None:
            return self.get_offset(codes)
        with np.errstate(divide="ignore"):
            log_exposure = np.log(self.get_exposure(codes))
        return np.asarray(self.get_offset(codes) + log_exposure)


def infer_loss_name(y: Any, row_mask: np.ndarray) -> str:
    """Resolve ``loss="auto"`` from the masked rows of y."""
    dtype_name = str(getattr(y, "dtype", None)).lower()
    if dtype_name.startswith(("categor", "enum")):
        return "log_loss"
    values, _ = encode_labels(read_vector(y, len(row_mask))[row_mask])
    if values.dtype.kind not in "iuf" or len(values) == 2:
        return "log_loss"
    if 3 <= len(values) <= MAX_AMBIGUOUS_VALUES and (values == values.round()).all():
        raise ValueError(
            f"y has {len(values)} distinct integers, which could be classes or counts. "
            "Use GA2MClassifier or GA2MRegressor."
        )
    return "squared_error"


def resolve_link(
    link: str | None, loss_name: str, has_exposure: bool, has_offset: bool
) -> str | None:
    """Check ``link`` against the loss and the fixed columns.

    Returns "auto" only if both links are possible, and None unless y is a number.
    """
    own_link = "log" if loss_name in LOG_LINK_LOSSES else "identity"
    if loss_name in ("log_loss", COX_LOSS):
        if link not in (None, "auto") or has_exposure:
            raise ValueError(
                "link and exposure_column are only for regression; the loss is "
                f"{loss_name!r}."
            )
        return None
    if link == "identity" and own_link == "log":
        raise ValueError(
            f"loss={loss_name!r} needs positive predictions, so link cannot be "
            "'identity'."
        )
    if link == "auto" and (has_exposure or own_link == "log"):
        return "log"
    if link == "auto" and has_offset:
        raise ValueError(
            "offset_column is in the units of the link, so link cannot be 'auto'. Set "
            "link to 'identity' or 'log'."
        )
    link = link or own_link
    if has_exposure and link != "log":
        raise ValueError(
            f"exposure_column needs link='log' or a loss among {LOG_LINK_LOSSES}; got "
            f"{loss_name!r} with the identity link."
        )
    return link


def find_fixed_columns(
    table: Table, exposure: str | int | None, offset: str | int | None
) -> FixedColumns:
    """Resolve ``exposure_column`` and ``offset_column`` to column indices."""
    parameters = {"exposure_column": exposure, "offset_column": offset}
    indices = {
        parameter: table.find_column(column, parameter)
        for parameter, column in parameters.items()
        if column is not None
    }
    if len(set(indices.values())) < len(indices) or len(indices) == len(table.labels):
        raise ValueError(
            "exposure_column and offset_column must differ, and leave a column of X as "
            f"a feature; got {exposure!r} and {offset!r} for {len(table.labels)} "
            "columns."
        )
    return FixedColumns(indices.get("exposure_column"), indices.get("offset_column"))


def read_target(
    table: Table,
    y: Any,
    weights: np.ndarray,
    loss_config: LossConfig,
    fixed_columns: FixedColumns,
    class_weight: Any,
) -> tuple[Target, np.ndarray]:
    """Return the target of the rows with positive weight, and a mask of those rows."""
    exposure = _read_fixed_column(table, fixed_columns.exposure, "exposure_column")
    offset = _read_fixed_column(table, fixed_columns.offset, "offset_column")
    if offset is not None:
        check_offset(offset[weights > 0])
    if loss_config.name == COX_LOSS:
        return _read_survival_target(y, weights, offset, loss_config.horizon)
    y = read_vector(y, table.n_rows)
    if loss_config.name == "log_loss":
        return _read_class_target(loss_config, y, weights, class_weight, offset)
    if class_weight is not None:
        raise ValueError(
            f"class_weight requires loss='log_loss'; got {loss_config.name!r}."
        )
    return _read_regression_target(
        loss_config.build_loss(), y, weights, exposure, offset
    )


def check_offset(offset: np.ndarray) -> np.ndarray:
    """Return ``offset`` if it has no missing values."""
    if np.isnan(offset).any():
        raise ValueError("offset_column must hold a number in every row.")
    return offset


def check_support(loss: Loss, y: np.ndarray) -> np.ndarray:
    """Return a numeric target if its values are in the support of the loss."""
    if isinstance(loss, TweedieDeviance):
        return check_tweedie_support(y, loss.power)
    return y


def weight_by_exposure(
    loss: Loss, weights: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """Return weights for the loss of y under which each rate weighs its exposure.

    This is a GLM's weighting: y sums ``exposure`` independent units.
    """
    return np.asarray(weights * exposure ** (1 - loss.degree))


def _read_fixed_column(
    table: Table, index: int | None, parameter: str
) -> np.ndarray | None:
    if index is None:
        return None
    return table.read_numbers([index], f"{parameter} must be numeric.")[:, 0]


def _read_class_target(
    loss_config: LossConfig,
    y: np.ndarray,
    weights: np.ndarray,
    class_weight: Any,
    offset: np.ndarray | None,
) -> tuple[Target, np.ndarray]:
    row_mask = weights > 0
    classes, labels = read_classes(y[row_mask])
    if len(classes) * len(labels) > MAX_ROWS_TIMES_CLASSES:
        raise ValueError(
            f"{len(labels):,} rows times {len(classes):,} classes exceeds the limit of "
            f"{MAX_ROWS_TIMES_CLASSES:,}, as each takes about 100 bytes of memory."
        )
    weights = compute_training_weights(class_weight, classes, labels, weights[row_mask])
    has_weight = weights > 0  # class_weight may be 0
    row_mask[row_mask] = has_weight
    labels = labels[has_weight]
    weights = weights[has_weight]
    if offset is not None:
        if len(classes) > 2:
            raise ValueError(
                "offset_column is not supported for more than two classes; y has "
                f"{len(classes)}."
            )
        offset = offset[row_mask]
    target = Target(
        loss=loss_config.build_loss(classes),
        y=labels,
        weights=weights,
        original_y=labels,
        original_weights=weights,
        classes=classes,
        offset=offset,
    )
    return target, row_mask


def _read_survival_target(
    y: Any, weights: np.ndarray, offset: np.ndarray | None, horizon: float | None
) -> tuple[Target, np.ndarray]:
    row_mask = weights > 0
    outcomes, unit = read_outcomes(y, row_mask)
    _check_row_count(len(outcomes))
    check_has_events(outcomes)
    max_duration = outcomes["duration"].max()
    if horizon is not None and horizon > max_duration:
        raise ValueError(
            f"horizon={horizon:g} is after the longest duration in y, "
            f"{max_duration:g}, so no outcome at that time is known."
        )
    if offset is not None:
        offset = offset[row_mask]
        if np.abs(offset).max() > MAX_HAZARD_OFFSET:
            raise ValueError(
                f"offset_column must hold log hazard ratios, of at most "
                f"{MAX_HAZARD_OFFSET} in absolute value; got {np.abs(offset).max():g}."
            )
    target = Target(
        loss=CoxLoss(),
        y=encode_outcomes(outcomes)[0],
        weights=weights[row_mask],
        original_y=outcomes,
        original_weights=weights[row_mask],
        offset=offset,
        duration_unit=unit,
    )
    return target, row_mask


def _check_row_count(n_rows: int) -> None:
    if n_rows < 2:
        raise ValueError(f"Fitting needs 2 or more rows; n_samples={n_rows}.")


def _read_regression_target(
    loss: Loss,
    y: np.ndarray,
    weights: np.ndarray,
    exposure: np.ndarray | None,
    offset: np.ndarray | None,
) -> tuple[Target, np.ndarray]:
    """Like ``read_target``; rows with zero exposure are excluded too."""
    row_mask = weights > 0
    if exposure is not None:
        row_mask = find_exposed_rows(y, exposure, row_mask)
    n_rows = int(row_mask.sum())
    _check_row_count(n_rows)
    offset = np.zeros(n_rows) if offset is None else offset[row_mask]
    exposure = np.ones(n_rows) if exposure is None else exposure[row_mask]
    y = check_support(loss, read_numeric_target(y[row_mask], n_rows))
    weights = weights[row_mask]
    if loss.link == "log":
        return scale_log_link_target(loss, y, weights, exposure, offset), row_mask
    return _scale_identity_link_target(loss, y, weights, offset), row_mask


def _scale_identity_link_target(
    loss: Loss, y: np.ndarray, weights: np.ndarray, offset: np.ndarray
) -> Target:
    """Subtract the offset, and standardise y so that it suits float32."""
    residuals = y - offset
    center = float(np.median(residuals))
    if isinstance(loss, SmoothedPinball):
        scale = estimate_robust_scale(residuals) or 1
    else:
        scale = residuals.std() or 1
    return Target(
        loss=loss,
        y=(residuals - center) / scale,
        weights=weights,
        original_y=y,
        original_weights=weights,
        shift=center,
        scale=scale,
    )


def scale_log_link_target(
    loss: Loss,
    y: np.ndarray,
    weights: np.ndarray,
    exposure: np.ndarray,
    offset: np.ndarray,
) -> Target:
    """Convert y to rates, with a weighted mean of 1 so that they suit float32."""
    if np.abs(offset + np.log(exposure)).max() > MAX_LOG_OFFSET:
        raise ValueError(
            "offset_column is too large. Under a log link it is added to the log "
            "of the mean: pass logarithms, or use exposure_column."
        )
    factors = exposure * np.exp(offset)
    rates = y / factors
    # With these weights, the loss of the rates equals that of y.
    rate_weights = weight_by_exposure(loss, weights, exposure) * factors**loss.degree
    mean_rate = float(compute_mean_rate(rates, rate_weights))
    return Target(
        loss=loss,
        y=rates / mean_rate,
        weights=rate_weights,
        original_y=y,
        original_weights=weights,
        shift=float(np.log(mean_rate)),
    )
