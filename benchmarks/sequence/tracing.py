"""KnowledgeTracer on ASSISTments 2009, split by student."""

from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_summary, measure_cpu_time
from skdigest import KnowledgeTracer

TRACER = "KnowledgeTracer"
RAW = "KnowledgeTracer, unmerged file"
LEAKING = "The same, detect_repeats=False (leaks)"


def merge_repeated_rows(log: pd.DataFrame) -> pd.DataFrame:
    """Join the rows of one answer into one, under a joint skill.

    The file has no question ids. A row counts as a repeat if it agrees with the one
    before, under a pair of skills that does so in 90% of 30 or more training rows.
    """
    pair = (1000 * log["skill"].shift() + log["skill"]).where(
        (log["student"].diff() == 0) & (log["skill"].diff() != 0)
    )
    agrees = log["target"].diff() == 0
    rates = agrees[log["split"] == "train"].groupby(pair).agg(["mean", "size"])
    repeats = agrees & pair.isin(rates.query("mean >= 0.9 and size >= 30").index)
    skills = (log["skill"].astype(str) + " ").groupby((~repeats).cumsum()).sum()
    return log[~repeats].assign(skill=skills.to_numpy())


def predict_logistic(log: pd.DataFrame, test_mask: pd.Series) -> np.ndarray:
    """Regress on the skill, and on earlier outcomes in it and overall."""
    skills = OneHotEncoder().fit_transform(log[["skill"]])
    outcomes = pd.DataFrame({"right": log["target"], "wrong": 1 - log["target"]})
    skill_counts, total_counts = (
        np.log1p(outcomes.groupby(keys).cumsum() - outcomes).to_numpy()
        for keys in ([log["student"], log["skill"]], log["student"])
    )
    by_skill = [skills.multiply(skill_counts[:, [j]]) for j in range(2)]
    X = sparse.hstack([skills, *by_skill, skill_counts, total_counts], "csr")
    model = LogisticRegression(max_iter=2000).fit(
        X[~test_mask.to_numpy()], log["target"][~test_mask]
    )
    return model.predict_proba(X[test_mask.to_numpy()])[:, 1]


def predict_bkt(log: pd.DataFrame, test_mask: pd.Series, forgets: bool) -> np.ndarray:
    """Fit a hidden Markov model for each skill; an unseen one gets the mean."""
    # On import, pyBKT calls every name of scikit-learn that looks like a metric.
    with mock.patch("re.search", return_value=None):
        from pyBKT.fit import EM_fit
        from pyBKT.models import Model
    expectation = EM_fit.run

    def run_em(*args: object, **options: object) -> dict:
        # It stores a 1 × 1 array as a number, which recent numpy rejects.
        result = expectation(*args, **options)
        return result | {"total_loglike": result["total_loglike"].item()}

    table = pd.DataFrame(
        {
            "user_id": log["student"],
            "skill_name": "s" + log["skill"].factorize()[0].astype(str).astype(object),
            "correct": log["target"],
            "order_id": np.arange(len(log)),
        }
    )
    model = Model(seed=0, num_fits=1, parallel=False)
    with mock.patch.object(EM_fit, "run", run_em):
        model.fit(data=table[~test_mask].copy(), forgets=forgets)
    predictions = model.predict(data=table[test_mask].copy())[
        "correct_predictions"
    ].reindex(table.index[test_mask])
    seen_skill_mask = table["skill_name"][test_mask].isin(
        table["skill_name"][~test_mask]
    )
    return (
        predictions.where(seen_skill_mask)
        .fillna(log["target"][~test_mask].mean())
        .to_numpy()
    )


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Predict each answer of the test students from their earlier ones."""
    log = pd.read_parquet(get_data_path(f"other/{dataset}.parquet"))
    metrics = {}
    log = log if method in (RAW, LEAKING) else merge_repeated_rows(log)
    test_mask = log["split"] == "test"
    with measure_cpu_time(metrics, "seconds"):
        if method == "Logistic":
            probabilities = predict_logistic(log, test_mask)
        elif method.startswith("pyBKT"):
            probabilities = predict_bkt(log, test_mask, forgets="forget" in method)
        else:
            model = KnowledgeTracer(
                outcome_column="target",
                detect_repeats=method != LEAKING,
                device="cpu",
                random_state=seed,
            )
            probabilities = model.fit(log[~test_mask]).predict_proba(log[test_mask])[
                :, 1
            ]
    return metrics | {
        "auc": roc_auc_score(log["target"][test_mask], probabilities),
        "rows": len(log) / 1000,
    }


def get_n_seeds(method: str, dataset: str) -> int:
    return 3 if method == TRACER else 1


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the AUC over all test rows."""
    return format_summary(
        results,
        {"auc": "AUC", "rows": "Rows, thousands", "seconds": "Fit and predict, CPU s"},
    )


SUITE = Suite(
    "sequence_tracing",
    (TRACER, "Logistic", "pyBKT", "pyBKT with forgetting", RAW, LEAKING),
    ("assistments2009",),
    run_trial,
    format_report,
    n_seeds=get_n_seeds,
    stored={"pyBKT": "pyBKT", "pyBKT with forgetting": "pyBKT"},
)
