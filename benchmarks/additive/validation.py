"""GA2M's reported AUC against its test AUC, with a rare class and noise columns."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import skdigest
from benchmarks.harness import Metrics, Suite, format_table

N_TRAINING_ROWS = 2000
N_TEST_ROWS = 20_000
N_COLUMNS = 100
N_INFORMATIVE = 3
# The slope of each informative column, and the intercept that gives 3% positives.
SIGNALS = {
    "none": (0, -3.48),
    "weak": (0.4, -3.7),
    "medium": (0.7, -4.13),
    "strong": (1.2, -5.15),
}
# The seeds below this were used in the design.
FIRST_SEED = 1000


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return both AUCs, and the number of noise columns that the model uses."""
    slope, intercept = SIGNALS[dataset]
    rng = np.random.default_rng(FIRST_SEED + seed)
    X = rng.normal(size=(N_TRAINING_ROWS + N_TEST_ROWS, N_COLUMNS))
    y = rng.random(len(X)) < expit(intercept + slope * X[:, :N_INFORMATIVE].sum(axis=1))
    X_train, X_test = np.split(X, [N_TRAINING_ROWS])
    y_train, y_test = np.split(y, [N_TRAINING_ROWS])
    model = skdigest.GA2MClassifier(random_state=seed).fit(X_train, y_train)
    true_scores = X[:, :N_INFORMATIVE].sum(axis=1)
    true_train, true_test = np.split(true_scores, [N_TRAINING_ROWS])
    return {
        "sampling error": roc_auc_score(y_train, true_train)
        - roc_auc_score(y_test, true_test),
        "reported": model.validation_["figures"]["AUC"],
        "test": roc_auc_score(y_test, model.decision_function(X_test)),
        "noise": np.count_nonzero(model.feature_importances_[N_INFORMATIVE:]),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means over the seeds, and the most noise columns in any."""
    differences = results["reported"] - results["test"]
    # The true scores' difference has a mean of 0, so it is a control variate.
    for _, rows in results.groupby("dataset"):
        errors = rows["sampling error"]
        differences[rows.index] -= errors * errors.cov(differences) / errors.var()
    by_signal = results.assign(difference=differences).groupby("dataset", sort=False)
    table = pd.DataFrame(
        {
            "Reported AUC": by_signal["reported"].mean(),
            "Test AUC": by_signal["test"].mean(),
            "Difference": by_signal["difference"].mean().round(3),
            "Its standard error": by_signal["difference"].sem().round(3),
            "Most noise columns kept": by_signal["noise"].max(),
        }
    )
    return format_table(table, "Signal")


def count_seeds(method: str, dataset: str) -> int:
    """Run more seeds without a signal, where selection can flatter most."""
    return 40 if dataset == "none" else 20


SUITE = Suite(
    name="additive_validation",
    methods=("GA2M",),
    datasets=tuple(SIGNALS),
    trial=run_trial,
    report=format_report,
    n_seeds=count_seeds,
)
