"""Load the tables by name, and split them."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import train_test_split

from benchmarks.data.files import get_data_path
from benchmarks.data.generated import GENERATED

CLASSIFICATION = (
    "german_credit",
    "telco_churn",
    "adult",
    "spambase",
    "magic",
    "satimage",
    "pendigits",
    "letter",
)
REGRESSION = ("wine_quality", "california_housing", "bike_sharing")
MORE_CLASSIFICATION = (
    *("mlc_churn", "attrition", "stackoverflow", "cells", "ad_data"),
    *("hmda", "oj", "crabs", "email"),
)
MORE_REGRESSION = ("ames", "concrete", "meats", "computers", "hitters", "college")
# A third of the tables, which no setting was chosen on.
RESERVED = (
    *("adult", "satimage", "wine_quality", "belgian_mtpl", "concrete"),
    *("hitters", "attrition", "cells", "oj"),
)


def has_classes(name: str) -> bool:
    """Tell whether a table's target is a class."""
    return name in (
        *CLASSIFICATION,
        *MORE_CLASSIFICATION,
        "rare_class",
        "digits",
        "moons",
        "mnist",
    )


def load_table(name: str) -> pd.DataFrame:
    """Return a table with its ``target``."""
    if name in GENERATED:
        return GENERATED[name]()
    if name == "digits":
        X, y = load_digits(return_X_y=True)
    elif name == "moons":
        X, y = make_moons(1250, noise=0.1, random_state=0)
    elif name == "mnist":
        images = np.load(get_data_path("other/mnist_10k.npz"))
        X = images["X"].reshape(-1, 784)
        y = images["y"]
    else:
        is_more = name in (*MORE_CLASSIFICATION, *MORE_REGRESSION)
        directory = "tabular_more" if is_more else "tabular"
        return pd.read_parquet(get_data_path(f"{directory}/{name}.parquet"))
    return pd.DataFrame(X).add_prefix("x").assign(target=y)


def split_table(name: str, seed: int) -> list[Any]:
    """Return X_train, X_test, y_train, y_test: 80 to 20, stratified for classes."""
    X = load_table(name)
    y = X.pop("target").to_numpy()
    stratify = y if has_classes(name) else None
    return train_test_split(X, y, test_size=0.2, random_state=seed, stratify=stratify)
