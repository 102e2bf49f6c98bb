"""Every display stores its data, and ``plot`` redraws the same figure from them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import skdigest
from skdigest import (
    additive,
    decomposition,
    impute,
    inspection,
    model_selection,
    outlier,
    semi_supervised,
    sequence,
)

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
y = (X[:, 0] + 0.3 * X[:, 1] > 0).astype(int)
X_MISSING = np.where(rng.random(X.shape) < 0.1, np.nan, X)
LOG = pd.DataFrame({"student": np.arange(120) % 20, "skill": "sums", "outcome": y})
DAYS = pd.DataFrame({"day": pd.date_range("2024", periods=120)})
QUESTIONS = [("ann has it", "who"), ("bob has it", "who")] * 10
FAST_PARAMS = {"max_iter": 2, "random_state": 0}


def fit_ga2m():
    return skdigest.GA2MClassifier(interactions=0, random_state=0).fit(X, y)


def make_network():
    return skdigest.NeuralClassifier(**FAST_PARAMS)


# Each display's class, with a function that gives the arguments of its constructor.
ESTIMATORS = {
    additive.ShapeDisplay: lambda: [fit_ga2m()],
    additive.ContributionDisplay: lambda: [fit_ga2m(), X[:1]],
    additive.ForecastDisplay: lambda: [
        skdigest.GA2MRegressor(random_state=0).fit(DAYS[:90], X[:90, 0].cumsum()),
        DAYS,
    ],
    outlier.ScoreDisplay: lambda: [skdigest.MahalanobisOODDetector().fit(X), X],
    impute.ImputationDisplay: lambda: [
        skdigest.GRUIImputer(**FAST_PARAMS).fit(X),
        X_MISSING,
    ],
    semi_supervised.LatentDisplay: lambda: [
        skdigest.FlowGMMClassifier(**FAST_PARAMS).fit(X, y),
        X,
    ],
    decomposition.PIPLossDisplay: lambda: [skdigest.PIPDimensionSelector().fit(X)],
    decomposition.ScreeDisplay: lambda: [skdigest.PIPDimensionSelector().fit(X)],
    inspection.DepthDisplay: lambda: [
        skdigest.PredictionDepth(make_network(), n_repeats=1).fit(X, y)
    ],
    sequence.MasteryDisplay: lambda: [
        skdigest.KnowledgeTracer(**FAST_PARAMS).fit(LOG),
        LOG[::20],
    ],
    sequence.AttentionDisplay: lambda: [
        skdigest.AttentiveReader(**FAST_PARAMS).fit(QUESTIONS, ["ann", "bob"] * 10),
        *QUESTIONS[0],
    ],
}
RESULTS = {
    inspection.DriftDisplay: lambda: skdigest.feature_drift(X, X + 1),
    inspection.DependencyDisplay: lambda: inspection.feature_dependencies(
        LogisticRegression(), X, y
    ),
    model_selection.NoiseDisplay: lambda: model_selection.noise_test(
        LogisticRegression(), X, y
    ),
}


def render_pixels(display):
    display.figure_.canvas.draw()
    return np.array(display.figure_.canvas.buffer_rgba())


def assert_replot_is_identical(display):
    original_pixels = render_pixels(display)
    figure = display.figure_
    assert display.plot() is display
    assert display.figure_ is not figure
    np.testing.assert_array_equal(render_pixels(display), original_pixels)
    assert original_pixels.std() > 0


@pytest.mark.parametrize("display_class", ESTIMATORS)
def test_display_from_estimator_replots_identically(display_class):
    assert_replot_is_identical(
        display_class.from_estimator(*ESTIMATORS[display_class]())
    )


@pytest.mark.parametrize("display_class", RESULTS)
def test_display_from_result_replots_identically(display_class):
    assert_replot_is_identical(display_class.from_result(RESULTS[display_class]()))


def test_embedding_display_replots_identically():
    assert_replot_is_identical(inspection.EmbeddingDisplay(X[:, :2], y, None).plot())


def test_refit_does_not_change_shape_display():
    model = fit_ga2m()
    display = additive.ShapeDisplay.from_estimator(model, 0)
    original_pixels = render_pixels(display)
    scores = model.term_table(0)["score"]
    model.fit(X, 1 - y)
    np.testing.assert_array_equal(render_pixels(display.plot()), original_pixels)
    np.testing.assert_array_equal(display.tables_["x0"]["score"], scores)
