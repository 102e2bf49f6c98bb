"""What only models that were saved in an older format need."""

from typing import Any

import numpy as np


def migrate_prediction_depth(state: dict[str, Any], version: int) -> None:
    """Convert a ``PredictionDepth``'s ``__dict__``, in place."""
    if version < 2:  # a uniform prior leaves the votes unweighted
        n_classes = len(state["classes_"])
        state["class_prior_"] = np.full(n_classes, 1 / n_classes)
    if version < 3:  # without cells, every probe's search is exact
        state["reference_cells_"] = [
            [None] * state["n_probes_"] for _ in state["estimators_"]
        ]
