"""The lookup tables of a GA2M: reading, editing and plotting them."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skdigest import GA2MRegressor
from skdigest.additive import ContributionDisplay, ShapeDisplay
from skdigest.additive._binning import bin_values
from skdigest.additive._fit import finalization, training


def test_contributions_and_the_intercept_sum_to_the_raw_score(model, new_rows):
    total = model.contributions(new_rows).sum(axis=1) + model.intercept_
    assert_allclose(total, model.raw_score(new_rows), atol=1e-12)


def test_importances_are_mean_absolute_contributions(model, training_rows):
    magnitudes = np.abs(model.contributions(training_rows))
    weights = training_rows["select"] if model.link_ == "log" else None
    expected = np.average(
        magnitudes.reshape(*magnitudes.shape[:2], -1).mean(axis=2), 0, weights
    )
    assert_allclose(model.term_importances_, expected)


def test_terms_are_centred_and_pairs_are_pure(model):
    for scores, weights in zip(model.term_scores_, model.term_weights_, strict=True):
        weighted = (
            scores.reshape(*weights.shape, -1) * weights[..., None] / weights.sum()
        )
        for axis in range(weights.ndim):
            assert_allclose(weighted.sum(axis=axis), 0, atol=1e-8)


def test_purification_preserves_predictions(monkeypatch):
    boosters = []

    def record_booster(booster, *arguments):
        boosters.append(booster)
        return finalization.finalize_terms(booster, *arguments)

    monkeypatch.setattr(finalization, "simplify_tables", lambda tables, *_: tables)
    monkeypatch.setattr(training, "finalize_terms", record_booster)
    X = np.random.default_rng(0).normal(size=(800, 3))
    X[:, 1] += X[:, 0]
    X[:, 2] = X[:, 0]
    y = X[:, 0] * X[:, 1]
    model = GA2MRegressor(interactions=3, random_state=0).fit(X, y)
    boosted = boosters[0].bags.scores[0].mean(axis=1, dtype=float)
    assert np.corrcoef(boosted, model.predict(X))[0, 1] == pytest.approx(1, abs=1e-6)


def test_term_table_reproduces_the_contributions(model, new_rows):
    name = 'the "size"'
    table = pd.DataFrame(model.term_table(name))
    for value, expected in zip(
        new_rows[name], model.contributions(new_rows)[:, 0], strict=True
    ):
        match = (table["lower"] < value) & (value <= table["upper"])
        matching_bin = table[table["bin"] == "(missing)" if np.isnan(value) else match]
        assert_array_equal(matching_bin["score"], expected)


def test_term_table_of_a_pair_labels_both_features(model, new_rows):
    table = pd.DataFrame(model.term_table(("code", "it's; DROP")))
    row = new_rows[:1].assign(**{"it's; DROP": "größe", "code": 2})
    expected = model.contributions(row)[0, model.term_names_.index("it's; DROP & code")]
    assert_array_equal(
        table.query("bin == 'größe' and bin_2 == '2'")["score"], expected
    )


@pytest.mark.filterwarnings("ignore:.*still use")
def test_edits_return_a_copy_and_leave_the_original_unchanged(model, new_rows):
    original = model.contributions(new_rows)
    raw_scores = model.raw_score(new_rows)
    last = len(model.term_names_) - 1
    assert_allclose(
        model.drop_term(0).raw_score(new_rows), raw_scores - original[:, 0], atol=1e-12
    )
    assert model.drop_term(0).term_names_ == model.term_names_[1:]
    scaled = model.scale_term(model.term_names_[last], -2)
    assert_allclose(
        scaled.raw_score(new_rows), raw_scores - 3 * original[:, last], atol=1e-12
    )
    assert_allclose(scaled.term_importances_[last], 2 * model.term_importances_[last])
    capped = model.replace_term(0, model.term_table(0)["score"].clip(max=0.05))
    assert_array_equal(
        capped.contributions(new_rows)[:, 0], original[:, 0].clip(max=0.05)
    )
    assert_array_equal(model.contributions(new_rows), original)


def test_model_without_terms_predicts_its_intercept(model, new_rows):
    for name in model.term_names_[::-1]:
        model = model.drop_term(name)
    assert (model.raw_score(new_rows) == model.intercept_).all()


def test_predictions_follow_assignments_to_fitted_attributes(model, new_rows):
    model = copy.deepcopy(model)
    model.predict(new_rows)
    with pytest.raises(ValueError, match="read-only"):
        model.term_scores_[0][:] = 0
    model.term_scores_[0] = 0 * model.term_scores_[0]
    assert_array_equal(model.contributions(new_rows)[:, 0], 0)
    expected = model.raw_score(new_rows) + 1
    model.intercept_ = model.intercept_ + 1
    assert_allclose(model.raw_score(new_rows), expected, atol=1e-12)


def test_invalid_edits_raise_value_error(model):
    with pytest.raises(ValueError, match="no term 'nope'"):
        model.drop_term("nope")
    with pytest.raises(ValueError, match="scores must be finite numbers of shape"):
        model.replace_term(0, [1.0, 2.0])
    with pytest.raises(ValueError, match="scores must be finite"):
        model.scale_term(0, np.nan)


def test_standard_errors_match_the_sampling_deviation():
    X = np.repeat([["a"], ["b"]], 200, axis=0)
    errors = np.empty(30)
    for seed in range(30):
        y = 3 * (X[:, 0] == "a") + np.random.default_rng(seed).normal(size=400)
        errors[seed] = GA2MRegressor(random_state=0).fit(X, y).term_errors_[0][1]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1 / np.sqrt(400), rel=0.25)


@pytest.mark.slow
def test_shape_display_draws_every_term_and_escapes_names(model):
    display = ShapeDisplay.from_estimator(model, model.term_names_)
    display.figure_.canvas.draw()  # "$flag^$" would fail here as mathtext
    n_outputs = np.size(model.intercept_)
    assert len(display.axes_) == sum(
        n_outputs if len(features) == 2 else 1 for features in model.term_features_
    )
    curve = next(line for line in display.axes_[0].lines if len(line.get_xdata()) > 9)
    x, y = curve.get_data()
    scores = model.term_scores_[0].reshape(-1, n_outputs)[:, 0]
    midpoints = (x[:-1] + x[1:]) / 2
    expected = scores[bin_values(midpoints, model.term_edges_[0][0])]
    has_width = np.diff(x) > 0
    assert_array_equal(y[:-1][has_width], expected[has_width])


def test_waterfall_ends_at_the_raw_score(model, new_rows):
    display = ContributionDisplay.from_estimator(model, new_rows[:1], max_terms=4)
    display.figure_.canvas.draw()
    bar = display.ax_.patches[-1]
    assert bar.get_x() + bar.get_width() == pytest.approx(
        model.raw_score(new_rows[:1]).max()
    )
    with pytest.raises(ValueError, match="explains one row"):
        ContributionDisplay.from_estimator(model, new_rows)


def test_importances_are_drawn_in_order(model):
    display = ContributionDisplay.from_estimator(model, max_terms=3)
    widths = [bar.get_width() for bar in display.ax_.patches]
    assert widths == sorted(model.term_importances_, reverse=True)[:3]
