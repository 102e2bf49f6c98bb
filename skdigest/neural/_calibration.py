"""Calibrate the predictive variance of a neural regressor."""

from functools import partial
from typing import Any

import numpy as np

from skdigest.neural._model import NeuralModel
from skdigest.neural._trainer import EncodedSamples

# A time bound: each row's variance takes many forward passes.
MAX_CALIBRATION_ROWS = 2000


def calibrate_variance(model: NeuralModel, samples: EncodedSamples) -> dict[str, Any]:
    """Fit ``noise_variance_ + variance_factor_ * network variance`` to the errors.

    The two attributes have shape (n_targets,), and maximise the Gaussian likelihood
    of ``samples`` over a grid. The result is empty if no technique gives a variance.
    """
    compute_variance = model.find_variance_function()
    if compute_variance is None:
        return {}
    rows, targets, _ = samples.select_rows(slice(-MAX_CALIBRATION_ROWS, None))
    network = model.load_inference_network(model.device)
    predictions = model.inputs.evaluate_network(network, rows)
    squared_errors = (predictions - targets) ** 2 + 1e-12
    variances = model.inputs.evaluate_network(
        network, rows, partial(compute_variance, network)
    )
    mean_variance = variances.mean(axis=0)

    # The candidate fractions of the variance that come from the network.
    fractions = np.linspace(0, 0.9, 10)[:, None, None]
    # Shape (n_fractions, n_samples, n_targets).
    relative_variances = 1 - fractions + fractions * variances / mean_variance
    scales = (squared_errors / relative_variances).mean(axis=1)
    deviances = np.log(relative_variances).mean(axis=1) + np.log(scales)
    best_indices = deviances.argmin(axis=0)
    fraction = fractions[best_indices, 0, 0]
    scale = scales[best_indices, np.arange(len(best_indices))]
    # Widen for the uncertainty of the estimate itself, as Student's t does.
    scale *= (len(rows) + 2) / max(len(rows) - 2, 1)
    return {
        "noise_variance_": (1 - fraction) * scale,
        "variance_factor_": fraction * scale / mean_variance,
    }
