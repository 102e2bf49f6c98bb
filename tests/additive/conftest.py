import numpy as np
import pandas as pd
import pytest

from skdigest import GA2MClassifier, GA2MRegressor

LEVELS_TO_ESCAPE = ["it's", 'say "hi"', "a;b --", "$x^$", "größe", "back\\slash", "%_"]


def make_mixed_table(n_rows, seed):
    """Return X and y. X has every column kind, and names that need quoting."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            'the "size"': rng.normal(size=n_rows).round(2),
            "it's; DROP": rng.choice(LEVELS_TO_ESCAPE, n_rows).astype(object),
            "select": rng.exponential(size=n_rows),
            "$flag^$": rng.random(n_rows) < 0.4,
            "day": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(rng.integers(90, size=n_rows), "D"),
            "code": rng.integers(4, size=n_rows).astype(float),
        }
    )
    size, level, wait, flag, day, code = (X[name] for name in X)
    signal = (
        size * wait.clip(upper=2)
        + level.str.len() / 4 * flag
        + (day > "2021-02-10")
        + (code == 2) * np.sign(size)
    )
    for name in ('the "size"', "it's; DROP", "day", "code"):
        X.loc[rng.random(n_rows) < 0.05, name] = None
    return X, signal.to_numpy() + 0.3 * rng.normal(size=n_rows)


@pytest.fixture(
    scope="session", params=["regression", "poisson", "binary", "multiclass"]
)
def model(request):
    X, y = make_mixed_table(1200, 0)
    pairs = [(0, 2), (1, 3), (0, 5), (1, 5), (2, 4)]
    parameters = {
        "interactions": pairs,
        "categorical_features": ["code"],
        "random_state": 0,
    }
    if request.param == "regression":
        return GA2MRegressor(**parameters).fit(X, y)
    if request.param == "poisson":
        parameters |= {"interactions": pairs[1:4], "exposure_column": "select"}
        counts = np.random.default_rng(0).poisson(X["select"] * np.exp(y / 3))
        return GA2MRegressor("poisson", **parameters).fit(X, counts)
    if request.param == "binary":
        return GA2MClassifier(**parameters).fit(X, y > 1)
    labels = np.array(["o'k", "$b^$", "c"])[np.digitize(y, [0.5, 2])]
    return GA2MClassifier(**parameters).fit(X, labels)


@pytest.fixture(scope="session")
def training_rows():
    return make_mixed_table(1200, 0)[0]


@pytest.fixture(scope="session")
def new_rows():
    X = make_mixed_table(300, 1)[0]
    X.loc[:4, "it's; DROP"] = ["never seen", "", " ", "IT'S", "it's "]
    X.loc[5:6, 'the "size"'] = [-1e9, 1e9]
    X.loc[7, "code"] = 99
    return X
