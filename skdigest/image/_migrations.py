"""Convert the state of image estimators that were saved in an older format."""

from typing import Any

import numpy as np

from skdigest._base.migrations import name_values, rename_keys


def migrate_segmenter(state: dict[str, Any], version: int) -> None:
    """Convert an ``ImageSegmenter``'s attributes from format ``version``, in place."""
    if version < 2:
        names = "n_channels n_outputs width depth upsampling skip residual"
        state["architecture_"] = name_values(names, state.pop("sizes_"))


def migrate_locator(state: dict[str, Any], version: int) -> None:
    """Convert a ``ViewportLocator``'s attributes from format ``version``, in place."""
    if version < 3:
        rename_keys(state, {"least_similarity_": "min_similarity_"})
        # With one cell, the search is exact.
        state["cells_"] = np.zeros(len(state["vectors_"]), np.uint8)
