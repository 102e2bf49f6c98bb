"""MAMLClassifier on five unseen characters, from one drawing of each."""

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_summary, measure_cpu_time
from skdigest import MAMLClassifier

N_EPISODES = 1000
VARIANTS = {"MAML": {}, "MAML, no inner step": {"n_inner_steps": 0}}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on the 30 background alphabets, and draw episodes from the other 20."""
    data = np.load(get_data_path(f"other/{dataset}.npz"))
    rng = np.random.default_rng(seed)
    X = data["X"]
    y = data["y"]
    test_mask = data["is_evaluation"]
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        if method in VARIANTS:
            model = MAMLClassifier(device="cpu", random_state=seed, **VARIANTS[method])
            adapt = model.fit(X[~test_mask], y[~test_mask]).adapt
        else:
            X = X.reshape(len(X), -1)
            adapt = KNeighborsClassifier(1).fit
    drawings = np.flatnonzero(test_mask)[np.argsort(y[test_mask])].reshape(-1, 20)
    scores = []
    for _ in range(N_EPISODES):
        rows = rng.permuted(rng.choice(drawings, 5, replace=False), axis=1)
        support = rows[:, 0]
        query = rows[:, 1:6].ravel()
        scores.append(100 * adapt(X[support], y[support]).score(X[query], y[query]))
    return metrics | {
        "accuracy": np.mean(scores),
        "error": np.std(scores) / N_EPISODES**0.5,
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate accuracy and time."""
    return format_summary(
        results,
        {"accuracy": "Accuracy, %", "error": "Its standard error", "fit": "Fit, CPU s"},
    )


SUITE = Suite(
    "transfer_omniglot",
    (*VARIANTS, "Nearest image"),
    ("omniglot",),
    run_trial,
    format_report,
    n_seeds=1,
)
