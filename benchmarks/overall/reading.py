"""What reading dates as text, and looking for copies, cost beside their yardsticks."""

import numpy as np
import pandas as pd

import skdigest
from benchmarks.data.tables import split_table
from benchmarks.harness import Metrics, Suite, format_table, measure_milliseconds
from skdigest._base.duplicates import find_duplicates

PATTERNS = ("%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y", "%b %d, %Y")
TABLES = ("german_credit", "telco_churn", "adult", "spambase", "magic")


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return our milliseconds, and those of pandas or of the whole fit."""
    if dataset in TABLES:
        X, _, y, _ = split_table(dataset, seed)
        codes = skdigest.TableEncoder(encoding="ordinal").fit_transform(X)
        labels = pd.factorize(y)[0]
        model = skdigest.GA2MClassifier(random_state=seed)
        model.fit(X, y)  # loads the kernels
        return {
            "ours": measure_milliseconds(lambda: find_duplicates(codes, labels)),
            "theirs": measure_milliseconds(lambda: model.fit(X, y)),
        }
    seconds = np.random.default_rng(seed).integers(1.5e9, 1.7e9, 1_000_000)
    X = pd.DataFrame({"when": pd.to_datetime(seconds, unit="s").strftime(dataset)})
    encoder = skdigest.TableEncoder(encoding="ordinal")
    return {
        "ours": measure_milliseconds(lambda: encoder.fit(X)),
        "theirs": measure_milliseconds(
            lambda: pd.to_datetime(X["when"], format=dataset)
        ),
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate both times and their ratio."""
    table = results.groupby("dataset", sort=False)[["ours", "theirs"]].mean()
    table["ratio"] = table["ours"] / table["theirs"]
    is_table = table.index.isin(TABLES)
    dates = table[~is_table].set_axis(["TableEncoder.fit", "pandas", "Ratio"], axis=1)
    copies = table[is_table].set_axis(["Finding copies", "GA2M fit", "Ratio"], axis=1)
    dates.index = [f"`{pattern}`" for pattern in dates.index]
    return "\n".join(format_table(part, "Milliseconds") for part in (dates, copies))


SUITE = Suite(
    name="reading",
    methods=("skdigest",),
    datasets=(*PATTERNS, *TABLES),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
