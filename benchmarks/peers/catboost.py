"""CatBoost with its defaults, on one thread."""

from typing import Any

import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer


def name_missing_text(X: pd.DataFrame) -> pd.DataFrame:
    """CatBoost takes no missing categories."""
    return X.fillna(dict.fromkeys(X.select_dtypes("str"), "(missing)"))


def make_catboost(kind: str, X: pd.DataFrame, seed: int) -> Any:
    """Build it for a ``kind``: "Classifier", "Regressor" or "Poisson"."""
    import catboost

    last = getattr(catboost, "CatBoost" + kind.replace("Poisson", "Regressor"))(
        cat_features=list(X.select_dtypes("str")),
        thread_count=1,
        random_seed=seed,
        silent=True,
        allow_writing_files=False,
        **({"loss_function": "Poisson"} if kind == "Poisson" else {}),
    )
    return make_pipeline(FunctionTransformer(name_missing_text), last)
