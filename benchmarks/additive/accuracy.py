"""GA2M against interpret's EBM, pyGAM and pairwise gradient boosting."""

import warnings
from typing import Any

import pandas as pd
from sklearn import ensemble
from sklearn.datasets import make_classification
from sklearn.metrics import mean_poisson_deviance
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skdigest
from benchmarks.data.generated import GENERATED
from benchmarks.data.tables import CLASSIFICATION, REGRESSION, has_classes, split_table
from benchmarks.harness import (
    N_SEEDS,
    Metrics,
    Suite,
    compute_ratios,
    format_table,
    measure_cpu_time,
)
from benchmarks.harness.supervised import fit_and_test
from benchmarks.peers.pygam import PyGAM

MULTICLASS = ("satimage", "pendigits", "letter")


def convert_text_to_categories(X: pd.DataFrame) -> pd.DataFrame:
    """Return X with text columns as categoricals, which gradient boosting handles."""
    return X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))


def make_model(method: str, kind: str, seed: int) -> Any:
    """Return a method's estimator; ``kind`` is "Classifier" or "Regressor"."""
    if method == "GA2M":
        return getattr(skdigest, f"GA2M{kind}")(random_state=seed)
    if method == "pyGAM":
        return PyGAM("log_loss" if kind == "Classifier" else "squared_error")
    if method == "Pairwise HGB":
        boosting = getattr(ensemble, f"HistGradientBoosting{kind}")
        options = {"interaction_cst": "pairwise", "early_stopping": True}
        model = boosting(max_iter=2000, random_state=seed, **options)
        return make_pipeline(FunctionTransformer(convert_text_to_categories), model)
    from interpret import glassbox

    fast_options = {
        "outer_bags": 2,
        "learning_rate": 0.3,
        "early_stopping_rounds": 20,
        "smoothing_rounds": 10,
        "interaction_smoothing_rounds": 10,
    }
    options = fast_options if method == "Loosened EBM" else {}
    ebm = getattr(glassbox, f"ExplainableBoosting{kind}")
    return ebm(n_jobs=1, random_state=seed, **options)


def warm_up(method: str) -> None:
    """Fit a tiny table, so that imports and compilation are not timed."""
    warnings.simplefilter("ignore")  # the peers' warnings about plots and overflows
    X, y = make_classification(60, 4, random_state=0)
    X = pd.DataFrame(X).add_prefix("x").assign(a=list("abc") * 20, b=list("de") * 30)
    make_model(method, "Classifier", 0).fit(X, y).predict_proba(X)


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Fit and test on one split."""
    if dataset == "belgian_mtpl":
        return fit_claim_counts(make_model(method, "Regressor", seed), method, seed)
    kind = "Classifier" if has_classes(dataset) else "Regressor"
    return fit_and_test(make_model(method, kind, seed), dataset, seed)


def fit_claim_counts(model: Any, method: str, seed: int) -> Metrics:
    """Fit counts with an exposure, and return the test Poisson deviance."""
    X_train, X_test, y_train, y_test = split_table("belgian_mtpl", seed)
    test_exposure = 1.0
    options = {}
    if method == "GA2M":
        model.set_params(loss="poisson", exposure_column="exposure")
    else:  # Rates weighted by their exposure have the same likelihood.
        exposure = X_train.pop("exposure")
        test_exposure = X_test.pop("exposure")
        y_train = y_train / exposure
        if isinstance(model, Pipeline):
            name, final_step = model.steps[-1]
            final_step.set_params(loss="poisson")
            options = {f"{name}__sample_weight": exposure}
        elif isinstance(model, PyGAM):
            model.set_params(loss="poisson")
            options = {"sample_weight": exposure}
        else:
            model.set_params(objective="poisson_deviance")
            options = {"sample_weight": exposure}
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X_train, y_train, **options)
    with measure_cpu_time(metrics, "predict"):
        predicted = model.predict(X_test)
    deviance = mean_poisson_deviance(y_test, predicted * test_exposure)
    return metrics | {"loss": float(deviance)}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each peer's loss as a multiple of GA2M's."""
    is_real = ~results["dataset"].isin(GENERATED)
    return "\n".join(
        format_table(compute_ratios(part, "loss", "GA2M"), f"Loss / GA2M's, {kind}")
        for kind, part in (("real", results[is_real]), ("generated", results[~is_real]))
        if not part.empty
    )


def count_seeds(method: str, dataset: str) -> int:
    """Run the slowest fits on one split only."""
    is_multiclass = dataset in MULTICLASS
    if method == "pyGAM":
        if is_multiclass:
            return 0
        return 1 if dataset == "spambase" else N_SEEDS
    is_slow = dataset in ("california_housing", "many_levels", "smooth")
    return 1 if is_multiclass or (method == "EBM" and is_slow) else N_SEEDS


SUITE = Suite(
    name="additive",
    methods=("GA2M", "EBM", "Loosened EBM", "pyGAM", "Pairwise HGB"),
    datasets=(*CLASSIFICATION, *REGRESSION, "belgian_mtpl", *GENERATED),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=count_seeds,
    stored={
        "EBM": "interpret-core",
        "Loosened EBM": "interpret-core",
        "pyGAM": "pygam",
    },
)
