"""noise_test on pure noise, and on oil prices."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from skdigest import noise_test

COLUMNS = [
    "score",
    "majority",
    "persistence",
    "corrected_p_value",
    "net_return",
    "break_even_cost",
]


def run_trial(autocorrelation: str, dataset: str, seed: int) -> Metrics:
    """Return whether any of 40 noise series is significant, as 0 or 100."""
    noise = lfilter(
        [1],
        [1, -float(autocorrelation)],
        np.random.default_rng(seed).normal(size=(600, 43)),
        axis=0,
    )
    result = noise_test(LinearRegression(), noise[:, :3], noise[:, 3:], n_splits=2)
    return {
        "corrected": 100 * result.beats_luck.any(),
        "plain": 100 * (result.p_value <= 0.05).any(),
    }


def evaluate_oil_prices() -> pd.DataFrame:
    """Test two models on both prices, in differences, as one was once negative."""
    prices = pd.read_parquet(get_data_path("other/oil_prices_daily.parquet"))
    changes = prices[["wti", "brent"]].dropna().diff()
    X = pd.concat(
        [changes.shift(lag).add_suffix(str(lag)) for lag in range(5)], axis=1
    )[5:-1]
    returns = changes.shift(-1)[5:-1]
    models = {
        "logistic": LogisticRegression(),
        "tree": DecisionTreeClassifier(max_depth=4, random_state=0),
    }
    result = noise_test(models, X, returns > 0, returns=returns, cost=0.02)
    return pd.DataFrame(result.to_table()).set_index("candidate")[COLUMNS]


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the false alarms, and the oil prices."""
    rates = pd.concat(
        [
            pivot_metric(results, name).set_axis([name])
            for name in ("corrected", "plain")
        ]
    )
    return (
        format_table(rates, "Noise that passes, %, by autocorrelation")
        + "\n"
        + format_table(evaluate_oil_prices(), "Oil")
    )


SUITE = Suite("luck", ("0", "0.8"), ("noise",), run_trial, format_report, n_seeds=200)
