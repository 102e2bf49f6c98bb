import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy.special import expit, logit
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression

from skdigest import FlowGMMClassifier
from skdigest.semi_supervised import _dataset
from skdigest.semi_supervised._objective import FlowObjective, FlowTrainingConfig

X, Y = make_moons(400, noise=0.06, random_state=0)
LABELED_MASK = np.arange(400) < 12
FAST_PARAMS = {"max_iter": 5, "hidden_size": 8, "random_state": 0}


def test_unlabeled_rows_improve_accuracy_on_moons():
    new_data = make_moons(400, noise=0.06, random_state=1)
    model = FlowGMMClassifier(random_state=0).fit(X, np.where(LABELED_MASK, Y, -1))
    assert model.score(*new_data) > 0.95
    assert (
        LogisticRegression().fit(X[LABELED_MASK], Y[LABELED_MASK]).score(*new_data)
        < 0.88
    )


@pytest.mark.slow
def test_paper_objective_separates_moons_with_fixed_means():
    # This objective can converge to a cut across the moons, more often with few labels.
    y = np.where(np.arange(400) < 200, Y, -1)
    scores = []
    paper = {
        "teacher": False,
        "means": "fixed",
        "n_couplings": 8,
        "learning_rate": 0.002,
    }
    for seed in range(3):
        model = FlowGMMClassifier(**paper, max_iter=400, random_state=seed).fit(X, y)
        scores.append(model.score(X[200:], Y[200:]))
    assert np.median(scores) > 0.9
    untrained = FlowGMMClassifier(**paper, max_iter=1, random_state=seed).fit(X, y)
    assert_array_equal(model.means_, untrained.means_)
    assert_array_equal(model.covariances_, [np.eye(2)] * 2)


def test_paper_objective_fits_labels_unless_unlabeled_weight_is_large():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 12))
    y = np.arange(600) % 4
    rows[:, :4] += 2 * np.eye(4)[y]
    y_partial = np.where(np.arange(600) < 40, y, -1)
    paper = FlowGMMClassifier(
        teacher=False, means="fixed", max_iter=100, random_state=0
    )
    training_accuracy = paper.fit(rows, y_partial).score(rows, y_partial)
    assert training_accuracy > 0.9
    assert (
        paper.set_params(unlabeled_weight=50)
        .fit(rows, y_partial)
        .score(rows, y_partial)
        < training_accuracy - 0.15
    )


def test_consistency_loss_learns_augmentation_invariance():
    rng = np.random.default_rng(0)
    rows = rng.normal(np.column_stack([4 * Y, 0 * Y]), 0.3)

    def perturb_second_column(batch, rng):
        return batch + rng.normal(0, [0, 6], batch.shape)

    X_perturbed = rng.normal(np.column_stack([4 * Y, 0 * Y]), [0.3, 6])
    model = FlowGMMClassifier(
        teacher=False,
        consistency_weight=1,
        augmentation=perturb_second_column,
        max_iter=150,
        random_state=0,
    )
    model.fit(rows, np.where(LABELED_MASK, Y, -1))
    assert model.score(X_perturbed, Y) > 0.98
    assert model.sample(500)[0][:, 1].std() > 0.5
    with pytest.raises(ValueError, match="as many rows"):
        model.set_params(augmentation=lambda batch, _: batch[:1]).fit(rows, Y)


def test_consistency_loss_equals_likelihood_of_second_view():
    config = FlowTrainingConfig(
        batch_size=1,
        labeled_batch_size=1,
        n_numbers=1,
        noise=0,
        n_steps=2,
        unlabeled_weight=1,
        posterior_weight=0,
        consistency_weight=2.0,
    )
    objective = FlowObjective(torch.zeros(1, 1), *[None] * 6, config, None, None, None)
    objective.step_count += 1
    log_joint = torch.tensor([[-1.0, -3.0], [-5.0, -2.0]])
    expected = -np.logaddexp(-1, -3) + 2 * 5
    assert objective.compute_loss(
        log_joint, torch.zeros(1, 2), torch.ones(1)
    ).item() == pytest.approx(expected)


def make_overlapping_classes(n_rows, positive_rate, seed):
    """Return two unit Gaussians, and the true probability of the second."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < positive_rate).astype(int)
    rows = rng.normal(size=(n_rows, 4))
    rows[:, 0] += 2.5 * y
    return rows, y, expit(2.5 * rows[:, 0] - 2.5**2 / 2 + logit(positive_rate))


@pytest.mark.parametrize(
    ("positive_rate", "n_labels"), [(0.5, 2000), (0.5, 100), (0.1, 200)]
)
@pytest.mark.slow
def test_predict_proba_approximates_true_posterior(positive_rate, n_labels):
    rows, y, _ = make_overlapping_classes(2000, positive_rate, 0)
    y[n_labels:] = -1
    new_data, _, expected = make_overlapping_classes(2000, positive_rate, 1)
    probabilities = (
        FlowGMMClassifier(random_state=0).fit(rows, y).predict_proba(new_data)[:, 1]
    )
    assert np.abs(probabilities - expected).mean() < 0.06


def test_fit_on_categorical_columns_only():
    rng = np.random.default_rng(0)
    matches_class = rng.random((400, 6)) < 0.9
    frame = pd.DataFrame(np.where(matches_class == Y[:, None], "a", "b"))
    model = FlowGMMClassifier(random_state=0).fit(frame, np.where(LABELED_MASK, Y, -1))
    assert model.score(frame, Y) > 0.95
    assert np.isinf(model.boundary_distance(frame)).all()


STRING_LABELS = np.array(["no", "yes"], object)[Y]


@pytest.mark.parametrize(
    "y",
    [
        np.where(LABELED_MASK, Y, np.nan),
        np.where(LABELED_MASK, STRING_LABELS, None),
        np.where(LABELED_MASK, STRING_LABELS, -1),
        np.where(LABELED_MASK, STRING_LABELS, "-1").astype(str),
        np.where(LABELED_MASK, STRING_LABELS, np.nan).tolist(),
        np.where(LABELED_MASK, STRING_LABELS, np.nan).astype(str),
        pd.Series(Y, dtype="Int64").where(LABELED_MASK),
        pd.Series(STRING_LABELS, dtype="string").where(LABELED_MASK),
        pd.Series(STRING_LABELS, dtype="category").where(LABELED_MASK),
        np.where(LABELED_MASK, 2 * Y - 1, np.nan),
    ],
)
def test_unlabeled_markers_are_equivalent(y):
    expected = FlowGMMClassifier(**FAST_PARAMS).fit(X, np.where(LABELED_MASK, Y, -1))
    model = FlowGMMClassifier(**FAST_PARAMS).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.score(X, y) == np.mean(
        expected.predict(X[LABELED_MASK]) == Y[LABELED_MASK]
    )


def test_labels_minus_one_and_one_are_two_classes():
    model = FlowGMMClassifier(**FAST_PARAMS).fit(X, 2 * Y - 1)
    assert model.classes_.tolist() == [-1, 1]
    assert model.score(X, 2 * Y - 1) == np.mean(model.predict(X) == 2 * Y - 1)


def test_all_unlabeled_raises_value_error():
    with pytest.raises(ValueError, match="no labelled rows"):
        FlowGMMClassifier(**FAST_PARAMS).fit(X, np.full(400, -1))
    with pytest.raises(ValueError, match="no labelled rows to score"):
        FlowGMMClassifier(**FAST_PARAMS).fit(X, Y).score(X, np.full(400, -1))


def test_teacher_subsample_contains_every_class(monkeypatch):
    monkeypatch.setattr(_dataset, "MAX_TEACHER_LABELED_ROWS", 5)
    monkeypatch.setattr(_dataset, "MAX_UNLABELED_ROWS", 50)
    y = np.where(np.arange(400) < 200, Y, -1)
    y[0] = 2
    assert FlowGMMClassifier(**FAST_PARAMS).fit(X, y).predict_proba(X).shape == (400, 3)


def test_fit_with_duplicate_rows_and_one_label_per_class():
    rows = np.repeat([[0.0], [1.0]], 30, axis=0)
    y = np.r_[0, [-1] * 58, 1]
    assert FlowGMMClassifier(**FAST_PARAMS).fit(rows, y).predict(
        [[0], [1]]
    ).tolist() == [
        0,
        1,
    ]


def make_correlated_columns(n_rows, missing_rate, seed):
    """Return two noisy copies of three columns, of which the first has the signal."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    factors = rng.normal(size=(n_rows, 3)) + np.outer(y, [3.5, 0, 0])
    rows = np.hstack([factors, factors + rng.normal(0, 0.1, factors.shape)])
    return np.where(rng.random(rows.shape) < missing_rate, np.nan, rows), y


@pytest.mark.parametrize("training_missing_rate", [0, 0.2])
@pytest.mark.slow
def test_missing_values_are_imputed_from_correlated_columns(training_missing_rate):
    rows, y = make_correlated_columns(1000, training_missing_rate, 0)
    y[100:] = -1
    model = FlowGMMClassifier(random_state=0).fit(rows, y)
    assert model.score(*make_correlated_columns(2000, 0.2, 1)) > 0.87  # at best 0.94
    complete = make_correlated_columns(500, 0, 1)[0]
    incomplete = np.where(np.arange(6) == 0, np.nan, complete)
    # The column's mean instead of the correlated column changes them by 0.1 or more.
    assert (
        np.abs(model.predict_proba(incomplete) - model.predict_proba(complete)).mean()
        < 0.05
    )


def test_extreme_value_does_not_disable_its_column():
    rows = X.copy()
    rows[100, 0] = 1e9
    y = np.where(np.arange(400) < 100, Y, -1)
    model = FlowGMMClassifier(random_state=0).fit(rows, y)
    assert model.score(X, Y) > 0.92  # 0.83 without the column


def test_contiguous_holdout_keeps_every_class_in_training():
    y = np.repeat([0, 1, 2], [270, 270, 61])
    rows = np.random.default_rng(0).normal(4 * np.eye(3)[y])
    model = FlowGMMClassifier(shuffle=False, random_state=0).fit(rows, y)
    assert model.score(rows[y == 2], y[y == 2]) > 0.9


def test_nullable_integer_labels_stay_integers():
    model = FlowGMMClassifier(**FAST_PARAMS).fit(
        X, pd.Series(Y, dtype="Int64").where(LABELED_MASK)
    )
    assert model.classes_.dtype.kind == "i"


@pytest.mark.parametrize("n_nonzero", range(1, 7))
def test_nearly_constant_column_gives_finite_density(n_nonzero):
    rows = np.column_stack([X, np.where(np.arange(400) < n_nonzero, 7, 0)])
    model = FlowGMMClassifier(**FAST_PARAMS).fit(rows, np.where(LABELED_MASK, Y, -1))
    assert np.isfinite(model.score_samples(rows)).all()
