"""The Mahalanobis detector on sorted partitions, against a fit in memory."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.data.anomaly import load_dataset
from benchmarks.distributed.tables import TASKS
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from skdigest import MahalanobisOODDetector
from skdigest.distributed import fit_partitions

# The anomaly sets with the most rows. Their sample is this fraction of the table.
REAL_SETS = ("shuttle", "magic_gamma", "mammography", "annthyroid", "pendigits")
SAMPLE_FRACTION = 0.4
GENERATED = "payments, 1,000,000"
N_PARTITIONS = 8
MAX_CONTAMINATION = 0.02


def split_rows(dataset: str, seed: int) -> tuple[pd.DataFrame, ...]:
    """Return training rows with a few anomalies, normal test rows and anomalies."""
    if dataset == GENERATED:
        rng = np.random.default_rng(seed)
        rows = TASKS["payments"].make_rows(np.zeros(1_220_000), rng)
        rows = rows.drop(columns=["y", "mean"])
        rows.loc[:19_999, "x13"] = rng.normal(size=20_000)  # breaks a correlation
        anomalies = rows[:20_000]
        normal = rows[20_000:]
        n_training_rows = 990_000
    else:
        X, normal_indices, anomaly_indices = load_dataset(dataset, seed)
        rows = pd.DataFrame(X).add_prefix("x")
        anomalies = rows.iloc[anomaly_indices]
        normal = rows.iloc[normal_indices]
        n_training_rows = len(normal) * 2 // 3
    n_mixed = min(int(MAX_CONTAMINATION * n_training_rows), len(anomalies) // 2)
    training = pd.concat([normal[:n_training_rows], anomalies[:n_mixed]])
    return training, normal[n_training_rows:], anomalies[n_mixed:]


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the AUROC and the false-alarm rate, in percent."""
    training, normal, anomalies = split_rows(dataset, seed)
    training = training.sort_values("x0", ignore_index=True)
    detector = MahalanobisOODDetector(random_state=seed)
    if method == "In memory":
        detector.fit(training)
    else:
        options = {"sample_size": int(SAMPLE_FRACTION * len(training))}
        with dask.config.set(scheduler="synchronous"):
            detector = fit_partitions(
                detector,
                dd.from_pandas(training, npartitions=N_PARTITIONS),
                **({} if dataset == GENERATED else options),
            )
    margins = detector.decision_function(pd.concat([normal, anomalies]))
    is_normal = np.arange(len(margins)) < len(normal)
    return {
        "AUROC, %": 100 * roc_auc_score(is_normal, margins),
        "False alarms, %": 100 * np.mean(margins[is_normal] < 0),
    }


def count_seeds(method: str, dataset: str) -> int:
    """Repeat the small sets, whose false-alarm rates are noisy."""
    return 1 if dataset == GENERATED else 5


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both metrics, with the difference between the methods."""
    tables = []
    for metric in ("AUROC, %", "False alarms, %"):
        table = pivot_metric(results, metric)
        table["Difference"] = (table["Partitions"] - table["In memory"]).round(2) + 0
        tables.append(format_table(table, metric))
    return "\n".join(tables)


SUITE = Suite(
    name="distributed_outlier",
    methods=("In memory", "Partitions"),
    datasets=(*REAL_SETS, GENERATED),
    trial=run_trial,
    report=format_report,
    n_seeds=count_seeds,
)
