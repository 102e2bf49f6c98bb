"""How often the bands that ShapeDisplay draws cover the true effect."""

import numpy as np
import pandas as pd
from scipy.special import expit

import skdigest
from benchmarks.harness import Metrics, Suite, format_table

N_SAMPLES = 20
EFFECTS = {
    "sine": lambda x: np.sin(np.pi * x),
    "step": lambda x: 1.0 * (x > 0),
    "line": lambda x: x,
    "nothing": lambda x: 0 * x,
    "8 categories": lambda x: np.cos(3 * x),
}
CASES = {
    f"{kind.lower()}, {n_rows:,} rows": (kind, n_rows)
    for kind in ("Regressor", "Classifier")
    for n_rows in (500, 5000)
}


def make_dataset(
    kind: str, n_rows: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, y and the centred true effects, which have the shape of X."""
    X = rng.uniform(-1, 1, size=(n_rows, len(EFFECTS)))
    X[:, -1] = rng.integers(8, size=n_rows)
    effects = np.column_stack(
        [effect(column) for effect, column in zip(EFFECTS.values(), X.T, strict=True)]
    )
    effects -= effects.mean(axis=0)
    scores = effects.sum(axis=1)
    if kind == "Regressor":
        return X, scores + rng.normal(size=n_rows), effects
    return X, rng.random(n_rows) < expit(scores), effects


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the percentage of rows whose band contains their centred true effect."""
    from skdigest.additive._panels import BAND_ERRORS

    kind, n_rows = CASES[dataset]
    estimator_class = getattr(skdigest, f"GA2M{kind}")
    rng = np.random.default_rng(seed)
    n_terms = len(EFFECTS)
    coverage_sums = np.zeros(n_terms)
    for _ in range(N_SAMPLES):
        X, y, effects = make_dataset(kind, n_rows, rng)
        model = estimator_class(categorical_features=[4], random_state=rng).fit(X, y)
        # A model whose scores are the bands' half-widths looks them up for each row.
        width_model = model
        for term in range(n_terms):
            half_widths = BAND_ERRORS * model.term_errors_[term]
            width_model = width_model.replace_term(term, half_widths)
        errors = np.abs(model.contributions(X)[:, :n_terms] - effects)
        is_covered = errors <= width_model.contributions(X)[:, :n_terms]
        coverage_sums += is_covered.mean(axis=0)
    return dict(zip(EFFECTS, 100 * coverage_sums / N_SAMPLES, strict=True))


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the coverage by kind of effect."""
    table = results.groupby("dataset", sort=False)[list(EFFECTS)].mean()
    return format_table(table.round(), "Coverage, %")


SUITE = Suite(
    name="additive_bands",
    methods=("GA2M",),
    datasets=tuple(CASES),
    trial=run_trial,
    report=format_report,
    n_seeds=1,
)
