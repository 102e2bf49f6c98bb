"""ConstituencyParser on the Penn Treebank sample."""

import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_summary, measure_cpu_time
from skdigest.sequence import ConstituencyParser, tree_words

VARIANTS = {
    "Pointer and attention (default)": {},
    "Pointer, no attention": {"attention": False},
    "Attention, no pointer (the paper's)": {"pointer": False},
    "Neither": {"attention": False, "pointer": False},
}


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on the first 169 articles, and test on the last 30."""
    table = pd.read_parquet(get_data_path(f"other/{dataset}.parquet"))
    X = table["tree"].map(tree_words)
    y = table["tree"]
    test_mask = table["document"] >= "wsj_0170"
    metrics = {}
    model = ConstituencyParser(device="cpu", random_state=seed, **VARIANTS[method])
    with measure_cpu_time(metrics, "fit"):
        model.fit(X[~test_mask], y[~test_mask])
    with measure_cpu_time(metrics, "parse"):
        metrics["f1"] = 100 * model.score(X[test_mask], y[test_mask])
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate F1 and time."""
    return format_summary(
        results, {"f1": "Labelled F1", "fit": "Fit, CPU s", "parse": "Parse, CPU s"}
    )


SUITE = Suite(
    "sequence_parsing",
    tuple(VARIANTS),
    ("ptb_sample",),
    run_trial,
    format_report,
    n_seeds=1,
)
