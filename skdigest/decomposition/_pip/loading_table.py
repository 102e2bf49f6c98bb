"""Tabulate the loadings of a matrix's columns."""

from collections.abc import Sequence

import numpy as np

from skdigest.decomposition._pip.matrix_model import MatrixModel
from skdigest.decomposition._pip.rotation import rotate_promax, rotate_varimax


def build_loading_table(
    model: MatrixModel,
    column_names: list[str],
    component_names: Sequence[str],
    rotate: bool | str,
) -> dict[str, np.ndarray]:
    """Return the result of ``PIPDimensionSelector.loading_table``."""
    used = model.pca.used
    correlations = model.pca.compute_correlations()
    factor_names = [f"factor{i}" for i in range(len(correlations))]
    factor_rows = []
    if rotate == "promax":
        pattern, factor_correlations = rotate_promax(model.factor_loadings, used)
        loadings = np.hstack([pattern, factor_correlations])
        factor_rows = factor_names
    elif rotate:
        loadings = rotate_varimax(correlations, used)
    else:
        loadings = correlations
    padding = np.full(len(factor_rows), np.nan)
    return {
        "column": np.array(column_names + factor_rows, object),
        **dict(zip(factor_names if rotate else component_names, loadings, strict=True)),
        "explained": np.append(np.square(correlations).sum(axis=0), padding),
        "communality": np.append(model.communalities, padding),
        "used": np.pad(used, (0, len(factor_rows))),
    }
