"""Functions that ONNX lacks in float64, and the last steps of a prediction."""

import numpy as np
from scipy.special import ndtr

from skdigest._onnx.graph import STRING, Tensor, require_condition, take_entries
from skdigest._onnx.serialization import Output

# The normal distribution function is tabulated in these steps, up to this bound.
_NORMAL_STEP = 1 / 256
_NORMAL_BOUND = 8.5


def compute_asinh(values: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine, also where the square would overflow."""
    magnitudes = values.apply_operator("Abs")
    bounded = magnitudes.clip(0, 1e100)
    roots = (
        (bounded * bounded + 1).apply_operator("Sqrt").apply_operator("Max", magnitudes)
    )
    logarithms = (magnitudes * 0.5 + roots * 0.5).apply_operator("Log") + np.log(2)
    return values.apply_operator("Sign") * logarithms


def compute_normal_cdf(values: Tensor) -> Tensor:
    """Return the nearest tabulated value plus a midpoint integral; error 2e-10."""
    values = values.clip(-_NORMAL_BOUND, _NORMAL_BOUND)
    n_steps = round(_NORMAL_BOUND / _NORMAL_STEP)
    table = ndtr(_NORMAL_STEP * np.arange(-n_steps, n_steps + 1))
    steps = (values / _NORMAL_STEP).apply_operator("Round")
    distances = values - steps * _NORMAL_STEP
    midpoints = values - distances * 0.5
    densities = (midpoints * midpoints * -0.5).apply_operator("Exp") / np.sqrt(
        2 * np.pi
    )
    return take_entries(table, steps + n_steps) + distances * densities


def check_exposure(exposure: Tensor, name: str) -> Tensor:
    """Return ``exposure``; a missing or negative value makes the run fail."""
    message = f"The exposure {name!r} must be a number >= 0."
    return require_condition(exposure, exposure >= 0, message)


def build_class_outputs(logits: Tensor, classes: np.ndarray) -> dict[str, Output]:
    """Return the most probable label, and the softmax of one logit per class."""
    probabilities = logits.apply_operator("Softmax", axis=1)
    return {
        "predictions": Output(select_labels(logits, convert_labels(classes))),
        "probabilities": Output(probabilities, (len(classes),), logits),
    }


def select_labels(logits: Tensor, labels: np.ndarray) -> Tensor:
    """Return the label of each row's largest logit."""
    indices = logits.apply_operator("ArgMax", dtype=np.int64, axis=1, keepdims=0)
    return take_entries(labels, indices)


def convert_labels(classes: np.ndarray) -> np.ndarray:
    """Return labels as bool, int64 or float64, and those of other types as strings."""
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind == "b":
        return labels
    if labels.dtype.kind == "f":
        return labels.astype(np.float64)
    if labels.dtype.kind in "iu" and labels.max() <= np.iinfo(np.int64).max:
        return labels.astype(np.int64)
    return np.array(list(map(str, classes)), STRING)
