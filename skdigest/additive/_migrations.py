"""Convert the state of GA2M models that older releases saved, as pickles or JSON."""

from typing import Any

import numpy as np

from skdigest.additive._model.consistency import find_satisfied_signs
from skdigest.additive._model.model import AdditiveModel


def migrate_ga2m(state: dict[str, Any], version: int) -> None:
    """Convert an estimator's ``__dict__`` from format ``version``, in place."""
    if version < 3:
        state["link"] = None  # a classifier stores it too
        state.update(holidays=None, trend_extrapolation="auto", backtest_=None)
        state["dropped_rows_"] = np.zeros(0, np.intp)
    if version < 2:
        state.update(
            offset_feature_=None,
            special_values_={},
            monotonic_cst_={},
            summarized_=False,
            edits_=[],
            validation_=None,
            intervals_=None,
        )
        state["monotonic_cst_"] = _recover_monotonic_signs(state)
    if version < 3 and state["validation_"] is not None:
        state["validation_"]["source"] = (
            "recalibrate" if state["edits_"] else "selection"
        )
    if version < 3 and state["intervals_"] is not None:
        intervals = state["intervals_"]  # they are symmetric
        intervals.update(lower_ratios=intervals["ratios"], is_logarithmic=False)


def read_json_version_1_schema(columns: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the format-1 attributes of an encoder, which migrates them on loading."""
    return {
        "categories_": [column["categories"] for column in columns],
        "kinds_": [column["kind"] for column in columns],
    }


def _recover_monotonic_signs(state: dict[str, Any]) -> dict[int, int]:
    """Return the constraints of ``monotonic_cst`` that the saved terms satisfy.

    Format 1 has only the parameter, which an edit or ``set_params`` may have outdated.
    """
    model = AdditiveModel.from_state(state)
    names = model.features.names
    requested = state["monotonic_cst"]
    if requested is None:
        return {}
    if not isinstance(requested, dict):
        requested = dict(enumerate(requested))
    signs = {}
    for column, sign in requested.items():
        feature = names.index(column) if column in names else column
        if sign and feature in range(len(names)):
            signs[feature] = int(sign)
    return find_satisfied_signs(model, signs)
