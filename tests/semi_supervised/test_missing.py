"""Conditioning on the observed numbers, and the cost of incomplete rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skdigest import FlowGMMClassifier
from skdigest.semi_supervised._categories import CategoricalNADE
from skdigest.semi_supervised._missing import MissingValueModel


@pytest.mark.parametrize("n_columns", [1, 5, 50])
def test_condition_rows_matches_partitioned_covariance(n_columns):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(200, n_columns)) @ rng.normal(size=(n_columns,) * 2)
    scales = numbers.std(axis=0)
    imputer = MissingValueModel.from_numbers(numbers, scales, rng)
    weights = {name: array.astype(float) for name, array in imputer.weights.items()}
    mean = weights["mean"] * scales
    covariance = weights["loadings"] @ weights["loadings"].T + np.diag(weights["noise"])
    covariance *= np.outer(scales, scales)
    directions = rng.normal(size=(n_columns, 2))
    # From complete rows to empty ones.
    is_missing = rng.random((12, n_columns)) < np.linspace(0, 1, 12)[:, None]
    rows = np.where(is_missing, np.nan, numbers[:12])

    results = imputer.condition_rows(rows, directions)
    for row, mask, imputed, variance in zip(rows, is_missing, *results, strict=True):
        cross = covariance[~mask][:, mask]
        slopes = np.linalg.solve(covariance[~mask][:, ~mask], cross)
        expected = mean[mask] + (row - mean)[~mask] @ slopes
        assert_allclose(imputed[mask], expected, atol=1e-7)
        assert_allclose(imputed[~mask], row[~mask])
        conditional = covariance[mask][:, mask] - cross.T @ slopes
        expected = np.trace(directions[mask].T @ conditional @ directions[mask])
        assert variance == pytest.approx(expected)


def test_incomplete_rows_take_one_pass_in_bounded_batches(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 40)) < 0.2, np.nan, rng.normal(size=(200, 40)))
    model = FlowGMMClassifier(max_iter=1, hidden_size=8, random_state=0)
    model.fit(X, np.arange(200) % 20)
    batch_sizes = []
    forward = CategoricalNADE.forward

    def record_batch_size(self, codes):
        batch_sizes.append(len(codes))
        return forward(self, codes)

    monkeypatch.setattr(CategoricalNADE, "forward", record_batch_size)
    model.predict_proba(X)
    assert sum(batch_sizes) == 200
    assert max(batch_sizes) < 100
