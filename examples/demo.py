"""
The six lead estimators
=======================

Run the six lead estimators on real data, each beside a scikit-learn baseline.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from statsmodels.datasets import fair, macrodata

import skdigest


def print_results(task: str, results: dict[str, float]) -> None:
    """Print a task and each method's result."""
    print(f"\n{task}")
    for method, value in results.items():
        print(f"  {method:<44}{value:8.3f}", flush=True)


def run_ga2m() -> None:
    """Predict a survey answer, with a small grid search."""
    X = fair.load_pandas().data
    y = X.pop("affairs") > 0
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=0
    )
    ours = skdigest.GA2MClassifier(
        categorical_features=["occupation", "occupation_husb"], random_state=0
    )
    grid = {"ga2mclassifier__interactions": [0, 5]}
    models = {
        "GA2MClassifier": GridSearchCV(
            make_pipeline(ours), grid, scoring="neg_log_loss"
        ),
        "HistGradientBoostingClassifier": HistGradientBoostingClassifier(
            early_stopping=True, random_state=0
        ),
    }
    print_results(
        "Fair's marriage survey: test log-loss (lower is better)",
        {
            name: log_loss(y_test, model.fit(X_train, y_train).predict_proba(X_test))
            for name, model in models.items()
        },
    )


def run_detectors() -> None:
    """Learn the digits 0 to 4, and spot the others."""
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    is_inlier = y_train < 5
    models = {
        "MahalanobisOODDetector": skdigest.MahalanobisOODDetector(random_state=0),
        "GeometricAnomalyDetector": skdigest.GeometricAnomalyDetector(random_state=0),
        "IsolationForest": IsolationForest(random_state=0),
    }
    for model in models.values():
        model.fit(X_train[is_inlier], y_train[is_inlier])
    print_results(
        "Digits that training never showed: AUROC (higher is better)",
        {
            name: roc_auc_score(y_test < 5, model.score_samples(X_test))
            for name, model in models.items()
        },
    )


def run_imputer() -> None:
    """Hide a fifth of the values of twelve quarterly series."""
    complete = macrodata.load_pandas().data.drop(columns=["year", "quarter"])
    complete = (complete - complete.mean()) / complete.std()
    hidden = np.random.default_rng(0).random(complete.shape) < 0.2
    incomplete = complete.mask(hidden)
    filled = {
        "GRUIImputer": skdigest.GRUIImputer(random_state=0).fit_transform(incomplete),
        "KNNImputer": KNNImputer().fit_transform(incomplete),
        "linear interpolation": incomplete.interpolate(limit_direction="both"),
    }
    print_results(
        "US macroeconomic series: error of the fills (lower is better)",
        {
            name: np.abs(values - complete).to_numpy()[hidden].mean()
            for name, values in filled.items()
        },
    )


def run_flow_gmm() -> None:
    """Keep 100 labels, and mark the other rows with -1."""
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, stratify=y, random_state=0
    )
    y_train[100:] = -1
    models = {
        "FlowGMMClassifier": skdigest.FlowGMMClassifier(random_state=0),
        "SelfTrainingClassifier": make_pipeline(
            StandardScaler(), SelfTrainingClassifier(LogisticRegression())
        ),
    }
    print_results(
        "Digits from 100 labels: test accuracy (higher is better)",
        {
            name: model.fit(X_train, y_train).score(X_test, y_test)
            for name, model in models.items()
        },
    )


def run_selector() -> None:
    """Compress digits that lack a fifth of their pixels, and restore those pixels."""
    X = load_digits().data
    hidden = np.random.default_rng(0).random(X.shape) < 0.2
    incomplete = np.where(hidden, np.nan, X)
    selector = skdigest.PIPDimensionSelector().fit(incomplete)
    pca = make_pipeline(SimpleImputer(), PCA(0.95)).fit(incomplete)
    restored = {
        f"PIPDimensionSelector, {selector.n_components_} dimensions": (
            selector.inverse_transform(selector.transform(incomplete))
        ),
        f"Mean filling and PCA(0.95), {pca[-1].n_components_} dimensions": (
            pca[-1].inverse_transform(pca.transform(incomplete))
        ),
    }
    errors = {name: np.std((rows - X)[hidden]) for name, rows in restored.items()}
    print_results(
        "Digits with missing pixels: error in those pixels (lower is better)", errors
    )


if __name__ == "__main__":
    for task in (run_ga2m, run_detectors, run_imputer, run_flow_gmm, run_selector):
        task()
