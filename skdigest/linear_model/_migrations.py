"""Convert the fitted attributes of linear models that were saved in older formats."""

from typing import Any

import numpy as np


def migrate_linear_model(state: dict[str, Any], version: int) -> None:
    """Convert a NewSamp estimator's ``__dict__`` from format ``version``, in place."""
    if version < 2:
        state["dropped_rows_"] = np.zeros(0, np.intp)
