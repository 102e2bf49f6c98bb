"""Convert the state of a saved DRAGANSampler to the current format."""

from typing import Any

import numpy as np

from skdigest._base.migrations import name_values, rename_keys
from skdigest._estimators._migrations import migrate_table_output


def migrate_sampler(state: dict[str, Any], version: int) -> None:
    """Convert the estimator's ``__dict__`` from format ``version``, in place."""
    if version < 2:
        _migrate_format_1(state)
    migrate_table_output(state, version)
    if version < 3:
        rename_keys(
            state,
            {
                "category_rules_": "category_constraints_",
                "number_rules_": "linear_constraints_",
            },
        )
        for constraint in state.get("category_constraints_", []):
            rename_keys(constraint, {"shares": "frequencies"})
        for constraint in state.get("linear_constraints_", []):
            rename_keys(constraint, {"gaps": "residuals"})


def _migrate_format_1(state: dict[str, Any]) -> None:
    """Convert format 1, which has no convolutions and no constraints, to format 2."""
    architecture = name_values(
        "n_tags n_numbers sizes hidden_size bounded", state.pop("sizes_")
    )
    state["architecture_"] = architecture | {"image_shape": None}
    columns = state.pop("columns_", None)
    if columns:
        observed_values = columns["outcomes"]
        max_codes = {
            j: int(np.nan_to_num(values).max()) for j, values in observed_values.items()
        }
        state["outcomes_"] = {"caps": max_codes, "known": observed_values}
        state["quantiles_"] = columns["quantiles"]
        state["category_rules_"] = []
        state["number_rules_"] = []
        state["serial_starts_"] = {}
