"""The selector uses a table's text column only if it is named."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from skdigest import PIPDimensionSelector
from tests.text_data import NEUTRAL_WORDS, make_reviews


def test_named_text_joins_the_factor_of_a_correlated_column():
    X, y = make_reviews()
    X["stars"] = y + 0.2 * X["amount"] ** 2
    assert PIPDimensionSelector().fit(X).components_.shape[1] == 2
    selector = PIPDimensionSelector(text_features=["review"]).fit(X)
    columns = selector.loading_table()["column"].tolist()
    assert columns[:3] == ["amount", "stars", "review (text 1)"]
    scores = selector.transform(X.assign(stars=np.nan))
    assert LogisticRegression().fit(scores, y).score(scores, y) > 0.9


def test_unrelated_text_adds_no_factor():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(400, 1))
    X = pd.DataFrame(factor + rng.normal(0, 0.5, (400, 3)), columns=["a", "b", "c"])
    words = [first + second for first in NEUTRAL_WORDS for second in "xyz"]
    X["note"] = list(map(" ".join, rng.choice(words, (400, 12))))
    selector = PIPDimensionSelector(text_features=["note"]).fit(X)
    assert selector.n_components_ == 1
    components = selector.encoder_.transform(X)[:, 4:]
    assert np.abs(np.corrcoef(components.T) - np.eye(64)).max() < 1e-4
    assert selector.communalities_[3:].max() < 0.2
