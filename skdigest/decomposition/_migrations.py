"""Convert the fitted attributes of older formats, in place."""

from typing import Any

import numpy as np

from skdigest._base.serialization import from_fitted_attributes
from skdigest._inputs import Table
from skdigest.decomposition._pip.probabilistic_pca import ProbabilisticPCA
from skdigest.preprocessing.table_encoder import fit_encoder


def migrate_selector(state: dict[str, Any], version: int) -> None:
    """Migrate a ``PIPDimensionSelector``."""
    if version < 2 and "components_" in state:
        # Format 1 lacks the column variances, so use those that the model implies.
        signal = state["explained_variance_"] @ state["loadings_"] ** 2
        noise = state["residual_variance_"] * state["used_"] * state["scale_"] ** 2
        state["variance_"] = signal + noise
        # It accepted only finite numbers, and had no encoder.
        numeric_table = Table(np.zeros((1, state["n_features_in_"])))
        encoder, _ = fit_encoder(numeric_table, encoding="ordinal")
        encoder.bounds_ = None
        state["encoder_"] = encoder
    if version < 3 and "spectrum_" in state:
        state["n_factors_"] = state["n_components_"]
        state["singular_values_"] = _restore_singular_values(state)
    if version < 3 and "components_" in state:
        pca = from_fitted_attributes(ProbabilisticPCA, state)
        state["factor_loadings_"] = pca.compute_factor_loadings()
        state["limits_"] = None
        state["answer_scales_"] = {}


def _restore_singular_values(state: dict[str, Any]) -> np.ndarray:
    """Invert the denoising of the spectrum; a value within the noise becomes NaN."""
    n_rows, n_columns = state["shape_"]
    noise_level = state["noise_level_"]
    signal = np.where(state["spectrum_"] > 0, state["spectrum_"] / noise_level, np.nan)
    if "embedding_" in state:
        return np.asarray(noise_level * (signal + 2 * np.sqrt(n_rows)))
    products = (signal**2 + n_rows) * (signal**2 + n_columns)
    return np.asarray(noise_level * np.sqrt(products) / signal)


def migrate_supervised_lda(state: dict[str, Any], version: int) -> None:
    """Migrate a ``SupervisedLDAClassifier`` or ``SupervisedLDARegressor``."""
    if version < 2:
        state["architecture_"] = state.pop("sizes_")
