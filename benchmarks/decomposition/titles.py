"""Vectors of short documents: how many are zero, and how well they classify."""

import warnings

import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table
from skdigest import FrageEmbedding, PIPDimensionSelector

MODELS = {
    "PIP": PIPDimensionSelector,
    "FRAGE": lambda: FrageEmbedding(random_state=0),
    "LSA, 100 dimensions": lambda: make_pipeline(
        TfidfVectorizer(), TruncatedSVD(100, random_state=0)
    ),
}
LENGTHS = {"whole titles": None, "three words": 3}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit vectors and a classifier on some titles, and score them on others."""
    news = pd.read_parquet(get_data_path("text/ag_news_test.parquet"))
    news = news.sample(5000, random_state=seed)
    titles = [" ".join(title.split()[: LENGTHS[dataset]]) for title in news["title"]]
    with warnings.catch_warnings(action="ignore"):
        Z = MODELS[method]().fit(titles[:3000]).transform(titles)
    y = news["target"]
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return {
        "Accuracy, %": 100 * model.fit(Z[:3000], y[:3000]).score(Z[3000:], y[3000:]),
        "Zero vectors, %": 100 * (~Z[3000:].any(axis=1)).mean(),
        "Dimensions": Z.shape[1],
    }


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the means over seeds."""
    names = results["dataset"] + ": " + results["method"]
    metrics = results.drop(columns=["method", "dataset", "seed", "peak_mb"])
    return format_table(metrics.groupby(names).mean().round(1), "")


SUITE = Suite(
    "decomposition_titles", tuple(MODELS), tuple(LENGTHS), run_trial, format_report
)
