"""Convert the fitted state of saved neural estimators to the current format."""

from typing import Any

import numpy as np

from skdigest._base.migrations import rename_keys
from skdigest._training._migrations import pop_format_1_inputs


def migrate_neural_estimator(state: dict[str, Any], version: int) -> None:
    """Convert an estimator's ``__dict__`` from format ``version``, in place."""
    if version < 2:
        state["inputs_"] = pop_format_1_inputs(state)
        state["n_members_"] = 1
        state["ramps_"] = None
        state["gives_probabilities_"] = False
        state["split_seed_"] = 0
        state["optimizer_state_"] = {}
    if version < 3:
        state["holidays"] = None
        if "target_mean_" in state:
            state["trend_"] = None
            state["log_link_"] = None
        rename_keys(state, {"gives_probabilities_": "outputs_probabilities_"})
        state["architecture_"] = _pop_format_2_architecture(state)
        _expand_zero_moments(state["optimizer_state_"])


def _pop_format_2_architecture(state: dict[str, Any]) -> dict[str, Any]:
    """Return ``architecture_``; in format 2, only an ensemble has ``ramps_``."""
    n_members = state.pop("n_members_")
    ramps = state.pop("ramps_")
    if state["module"] is not None:
        kind = "user_module"
    elif ramps is None:
        kind = "single_network"
    else:
        kind = "ensemble"
    return {"kind": kind, "n_members": n_members, "ramps": ramps, "activation": "relu"}


def _expand_zero_moments(optimizer_state: dict[str, Any]) -> None:
    """Replace by a matrix the number 0 that SOAP has as a moment after one step."""
    for state in optimizer_state.get("state", {}).values():
        for side, moment in state.get("moments", {}).items():
            if np.ndim(moment) == 0:
                shape = state["mean"].shape
                matrix_shape = (*shape[:-2], shape[side], shape[side])
                state["moments"][side] = np.zeros(matrix_shape, state["mean"].dtype)
