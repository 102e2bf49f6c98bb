"""Convert the fitted attributes of older formats, in place."""

from typing import Any

from skdigest._base.migrations import rename_keys
from skdigest._training._migrations import pop_format_1_inputs


def migrate_maml(state: dict[str, Any], version: int) -> None:
    """Migrate a ``MAMLClassifier`` or ``MAMLRegressor``."""
    if version < 2:
        state["inputs_"] = pop_format_1_inputs(state)
        state["awaits_adapt_"] = False
    if version < 3:
        rename_keys(state, {"awaits_adapt_": "needs_adaptation_"})


def migrate_selective_transfer(state: dict[str, Any], version: int) -> None:
    """Migrate a ``SelectiveTransferClassifier``."""
    if version < 2:
        state["inputs_"] = pop_format_1_inputs(state) | {
            "center": state.pop("centre_", None),
            "scale": state.pop("spread_", None),
        }
