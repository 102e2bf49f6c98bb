"""GA2M and the neural classifier on tables with text, against skrub and TF-IDF."""

from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import skdigest
from benchmarks.data.text_tables import DESIGN, RESERVED, load_text_table
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from benchmarks.harness.measure import measure_cpu_time

# For the TF-IDF model, a string column with more distinct values is text.
MAX_CATEGORIES = 200


def make_tfidf_model(X: pd.DataFrame) -> Any:
    """Return logistic regression on words and pairs, with C chosen by three folds."""
    steps = []
    for name, column in X.items():
        if pd.api.types.is_numeric_dtype(column):
            steps.append((make_pipeline(SimpleImputer(), StandardScaler()), [name]))
        elif column.nunique() <= MAX_CATEGORIES:
            steps.append((OneHotEncoder(handle_unknown="ignore"), [name]))
        else:
            words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
            steps.append((words, name))
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"C": [1, 10, 100]},
        scoring="roc_auc_ovr",
        cv=3,
    )
    return make_pipeline(make_column_transformer(*steps), search)


def make_model(method: str, X: pd.DataFrame, seed: int) -> Any:
    """Return an unfitted model."""
    if method == "skrub":
        import skrub

        model = skrub.tabular_pipeline("classifier")
        model[-1].set_params(random_state=seed)
        return model
    if method == "TF-IDF":
        return make_tfidf_model(X)
    return getattr(skdigest, f"{method}Classifier")(random_state=seed)


def warm_up(method: str) -> None:
    """Pay for imports and compilation."""
    X, y = load_text_table("course_levels")
    make_model(method, X, 0).fit(X[::10], y[::10])


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Return the test AUC, one class against the rest, and the time of the fit."""
    X, y = load_text_table(dataset)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    model = make_model(method, X, seed)
    metrics: Metrics = {}
    with measure_cpu_time(metrics, "fit"):
        model.fit(X, y)
    probabilities = model.predict_proba(X_test)
    metrics["accuracy"] = 100 * float(
        (model.classes_[probabilities.argmax(axis=1)] == y_test).mean()
    )
    if probabilities.shape[1] == 2:
        probabilities = probabilities[:, 1]
    metrics["auc"] = 100 * roc_auc_score(y_test, probabilities, multi_class="ovr")
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each metric, with its means over the design and reserved tables."""
    titles = {"auc": "AUC, %", "accuracy": "Accuracy, %", "fit": "Fit, CPU s"}
    tables = []
    for metric, title in titles.items():
        table = pivot_metric(results, metric)
        means = {
            f"Mean, {label}": table[table.index.isin(names)].mean(skipna=False)
            for label, names in {"design": DESIGN, "reserved": RESERVED}.items()
        }
        tables.append(format_table(pd.concat([table, pd.DataFrame(means).T]), title))
    return "\n".join(tables)


SUITE = Suite(
    name="text_columns",
    methods=("GA2M", "Neural", "skrub", "TF-IDF"),
    datasets=(*DESIGN, *RESERVED),
    trial=run_trial,
    report=format_report,
    warm_up=warm_up,
    n_seeds=1,
    stored={"skrub": "skrub", "TF-IDF": "scikit-learn"},
)
