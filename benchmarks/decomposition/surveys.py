"""How often each rule counts the planted factors of binary and ordinal items."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.data.surveys import (
    ITEM_KINDS,
    Questionnaire,
    discretize_answers,
    make_latent_answers,
)
from benchmarks.decomposition.planted import preprocess_table
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from benchmarks.peers.parallel_analysis import (
    compute_polychoric_spectrum,
    run_parallel_analysis,
)
from skdigest import PIPDimensionSelector

QUESTIONNAIRES = {
    "reserved": [
        Questionnaire(2, 7, (0.5, 0.8)),
        Questionnaire(4, 4, (0.6, 0.8)),
        Questionnaire(6, 7, (0.5, 0.8)),
    ],
    "design": [
        Questionnaire(1, 10, (0.5, 0.8)),
        Questionnaire(3, 8, (0.7, 0.85)),
        Questionnaire(3, 6, (0.45, 0.7)),
        Questionnaire(4, 10, (0.5, 0.8)),
        Questionnaire(5, 5, (0.55, 0.8)),
    ],
}
ROW_COUNTS = (200, 500, 3000, 20_000)
# The correlation of the factors, and the number of minor factors.
STRUCTURES = {
    "independent factors": (0.0, 0),
    "correlated by 0.3, minor factors": (0.3, 20),
    "correlated by 0.5, minor factors": (0.5, 50),
}
CASES = {
    " / ".join(map(str, case)): (part, *case)
    for part, questionnaires in QUESTIONNAIRES.items()
    for case in product(questionnaires, ITEM_KINDS, ROW_COUNTS, STRUCTURES)
}
N_SHUFFLES = 20
RULES: dict[str, Callable[[Any], int]] = {
    "PIP": lambda X: PIPDimensionSelector(1).fit(X).n_factors_,
    "Parallel analysis, Pearson": lambda X: run_parallel_analysis(
        preprocess_table(X), N_SHUFFLES
    ),
    "Parallel analysis, polychoric": lambda X: run_parallel_analysis(
        X, N_SHUFFLES, compute_polychoric_spectrum
    ),
}


def make_answers(dataset: str) -> tuple[np.ndarray, int]:
    """Return the answers of a case, and its number of factors."""
    _, questionnaire, item_kind, n_rows, structure = CASES[dataset]
    rng = np.random.default_rng([1, list(CASES).index(dataset)])
    latent = make_latent_answers(questionnaire, n_rows, *STRUCTURES[structure], rng)
    return discretize_answers(latent, item_kind, rng), questionnaire.n_factors


def warm_up(method: str) -> None:
    """Count the factors of the first case."""
    RULES[method](make_answers(next(iter(CASES)))[0])


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Time one rule, and check its count."""
    answers, n_factors = make_answers(dataset)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        count = RULES[method](answers)
    return metrics | {"right": 100.0 * (count == n_factors)}


def format_real_and_large_fits() -> str:
    """Count the factors of two real surveys, and time 50 items in 10,000 rows."""
    rng = np.random.default_rng(0)
    latent = make_latent_answers(Questionnaire(5, 10, (0.5, 0.8)), 10_000, 0.3, 20, rng)
    answers = pd.DataFrame(discretize_answers(latent, "skewed", rng))
    words = dict(enumerate(["never", "rarely", "sometimes", "often", "always"]))
    tables = {
        "bfi, 25 items": pd.read_parquet(get_data_path("structured/bfi.parquet")).iloc[
            :, :25
        ],
        "gss_spending": pd.read_parquet(
            get_data_path("structured/gss_spending.parquet")
        ),
        "10,000 by 50, 5 factors": answers,
        "the same as text": answers.map(words.get),
        "the same, 5% missing": answers.mask(rng.random(answers.shape) < 0.05),
    }
    rows: dict[str, Metrics] = {name: {} for name in tables}
    for name, table in tables.items():
        with measure_cpu_time(rows[name], "Fit, CPU s"):
            rows[name]["Factors"] = PIPDimensionSelector().fit(table).n_factors_
    return format_table(pd.DataFrame(rows).T, "PIP")


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the accuracy by each property of the cases, and the time."""
    keys = ["part", "questionnaire", "items", "rows", "structure"]
    results = results.join(pd.DataFrame([*results["dataset"].map(CASES)], columns=keys))
    results["items"] += " items"
    results["rows"] = results["rows"].map("{:,} rows".format)
    keys.remove("questionnaire")
    right = [results.pivot_table("right", key, "method", sort=False) for key in keys]
    times = 1000 * results.pivot_table("fit", "rows", "method", sort=False)
    tables = [
        format_table(pd.concat(right).round(), "True count found, %"),
        format_table(times.round(), "Fit, CPU ms"),
        format_real_and_large_fits(),
    ]
    return "\n".join(tables)


SUITE = Suite(
    name="decomposition_surveys",
    methods=tuple(RULES),
    datasets=tuple(CASES),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=1,
)
