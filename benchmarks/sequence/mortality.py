"""Death in hospital from PhysioNet's hourly series, in one pipeline."""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.data.series import HOURS, load_mortality, load_series, summarize_series
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import GRUIImputer, SequenceClassifier

METHODS = (
    "GRUI, SequenceClassifier",
    "SequenceClassifier alone",
    "GRUI, summaries, logistic",
)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit on the raw values of 70% of the stays."""
    stays = load_series(dataset)
    metrics = {}
    series = stays.to_numpy().reshape(-1, HOURS, stays.shape[1])
    y = load_mortality(stays)
    X, X_test, y, y_test = train_test_split(
        series, y, test_size=0.3, random_state=seed, stratify=y
    )
    options = {"device": "cpu", "random_state": seed}
    steps = [GRUIImputer(**options)] if "GRUI" in method else []
    if "logistic" in method:
        steps += [
            FunctionTransformer(summarize_series),
            StandardScaler(),
            LogisticRegression(C=0.01),
        ]
    else:
        steps.append(SequenceClassifier(**options))
    with measure_cpu_time(metrics, "Fit, CPU s"):
        model = make_pipeline(*steps).fit(X, y)
    return metrics | {
        "AUC, %": 100 * roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate AUC and time."""
    return format_mean_and_std(results, ["AUC, %", "Fit, CPU s"])


SUITE = Suite(
    "sequence_mortality",
    METHODS,
    ("physionet hourly",),
    run_trial,
    format_report,
    n_seeds=2,
)
