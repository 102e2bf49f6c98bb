"""Test each feature alone against the target, on each bag's training rows.

With few informative rows, the pooled held-out loss is too noisy to select features:
among many noise columns it often prefers dozens, and then overstates the model.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from skdigest.additive._binning import Axis
from skdigest.additive._fit.bags import Bags
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.terms import make_cell_indexer

FALSE_DISCOVERY_RATE = 0.35
# A numeric feature is tested for a trend, and for differences between its quantiles.
N_QUANTILES = 4
MAX_WEIGHT_QUANTILE = 0.99


def screen_features(
    bags: Bags, axes: Mapping[int, Axis], l2_regularization: float
) -> dict[int, np.ndarray]:
    """Return, by feature, a mask of the bags in which it is significant."""
    # By feature, test (trend, groups), quantity (chi-square, its mean) and bag.
    statistics = np.zeros((len(axes), 2, 2, N_LANES))
    # A row of extreme weight would make every feature significant.
    weights = bags.weights / bags.counts
    factors = np.minimum(
        np.quantile(weights, MAX_WEIGHT_QUANTILE) / weights.clip(1e-30), 1
    )
    bags.reset_scores()
    for _ in bags.iter_outputs():
        bags.gradients *= factors[:, None]
        bags.hessians *= factors[:, None]
        curvature = max(float(bags.hessians.mean()), 1e-12)
        gradient_variance = np.mean(bags.gradients**2 / bags.counts[:, None])
        dispersion = max(float(gradient_variance) / curvature, 1e-14)
        l2 = l2_regularization * curvature
        for axis, sums in zip(axes.values(), statistics, strict=True):
            histogram = bags.build_histogram(make_cell_indexer([axis]), axis.n_bins)
            tests = _compute_score_tests(histogram, axis.is_ordered, l2)
            tests[:, 0] /= dispersion
            sums += tests
    p_values = chdtrc(statistics[:, :, 1].clip(1), statistics[:, :, 0])
    n_tests = np.array([[1 + axis.is_ordered] for axis in axes.values()])
    is_significant = _control_false_discoveries(n_tests * p_values.min(axis=1))
    return dict(zip(axes, is_significant, strict=True))


def _compute_score_tests(
    histogram: np.ndarray, is_ordered: bool, l2: float
) -> np.ndarray:
    """Return a trend's and the groups' gain and degrees of freedom, by bag."""
    G, H = histogram.astype(np.float64).swapaxes(0, 1)
    total_H = H.sum(axis=0) + 1e-12
    G -= H * G.sum(axis=0) / total_H
    tests = np.zeros((2, 2, N_LANES))
    if is_ordered:
        weights = H[1:].mean(axis=1)
        ranks = (weights.cumsum() - weights / 2) / (weights.sum() + 1e-12)
        trend = np.append(0, ranks - 0.5)
        tests[0, 0] = (trend @ G) ** 2 / (trend**2 @ H + 1e-12)
        tests[0, 1] = 1
        groups = np.append(-1, (N_QUANTILES * ranks).astype(int))
        starts = np.flatnonzero(np.diff(groups, prepend=-2))
        G = np.add.reduceat(G, starts)
        H = np.add.reduceat(H, starts)
    # The penalty mutes the small groups, whose gains are far from chi-square.
    tests[1, 0] = np.sum(G**2 / (H + l2), axis=0)
    tests[1, 1] = np.sum(H * (1 - H / total_H) / (H + l2), axis=0)
    return tests


def _control_false_discoveries(p_values: np.ndarray) -> np.ndarray:
    """Mask the discoveries of Benjamini and Hochberg's procedure, in each column."""
    sorted_p_values = np.sort(p_values, axis=0)
    ranks = np.arange(1, len(p_values) + 1)[:, None]
    passes = sorted_p_values <= FALSE_DISCOVERY_RATE * ranks / len(p_values)
    return np.asarray(p_values <= np.where(passes, sorted_p_values, -1).max(axis=0))
