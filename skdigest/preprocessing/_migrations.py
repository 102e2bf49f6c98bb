"""Convert the state of encoders that were saved in an older format."""

from typing import Any

import numpy as np

from skdigest._base.migrations import rename_keys
from skdigest._inputs import migrate_formats


def migrate_table_encoder(state: dict[str, Any], version: int) -> None:
    """Convert a ``TableEncoder``'s attributes from format ``version``, in place."""
    if version < 2:
        n_columns = len(state["categories_"])
        state["formats_"] = [
            {"kind": kind, "literal": True} for kind in state.pop("kinds_")
        ]
        state["bounds_"] = None
        state["calendar_"] = []
        state.pop("numeric_columns_", None)
        state.pop("constant_outputs_", None)
        # An encoder from GA2M's JSON has none of these.
        state.setdefault("column_labels_", None)
        state.setdefault("column_formats_", {})
        state.setdefault("category_counts_", [None] * n_columns)
        state.setdefault("has_missing_", np.zeros(n_columns, bool))
        if "mean_" in state:
            state["asinh_center_"] = state.pop("median_", None)
            state["asinh_scale_"] = state.pop("spread_", None)
    if version < 3:
        state["holidays"] = None
        state["text_projections_"] = {}
        rename_keys(state, {"indicator_shares_": "indicator_fractions_"})
    migrate_formats(state["formats_"], version)
