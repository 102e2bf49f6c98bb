"""Detect the unlabelled rows that belong to a class without any label.

Such rows receive little mass from the labels. If every class has labels, a held-out
label receives as much as the other rows of its class. So the evidence for a further
class is the absence of labels among the rows of least mass.

Labels from a part of the data, such as its earliest rows, also give the other rows
little mass. Unlike a further class, those rows still resemble the known classes in the
directions that separate these classes.
"""

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin_min

from skdigest._stats.gaussian import compute_class_means
from skdigest.semi_supervised._graph import LabelMasses

# A hypothesis is a logistic function of the quantile of a row's mass, with one of these
# midpoints and one of these widths.
MIDPOINTS = np.linspace(0.05, 0.8, 16)
WIDTHS = np.array([0.02, 0.05, 0.1])
# The prior odds of all these hypotheses against the one that every class has labels.
PRIOR_ODDS = 0.03
# A mislabelled or atypical label must not refute a hypothesis on its own.
MIN_KNOWN_PROBABILITY = 0.03
# The AUROC above which rows count as new, interpolated by their fraction of all rows:
# where the labels reach few rows, drift is the likelier cause. Selected on the design
# sets of the "Few labels" benchmark, and on generated drift.
AUROC_THRESHOLDS = {0.4: 0.66, 0.8: 0.77}
# The width of the logistic step at that threshold.
AUROC_WIDTH = 0.01


def estimate_novelty(
    masses: LabelMasses, probabilities: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the probability that each unlabelled row is of none of the known classes.

    ``probabilities`` are the unlabelled rows' among the known classes, and ``labels``
    are the one-hot classes of the validation rows.
    """
    n_labels = len(labels)
    largest_masses = np.vstack([masses.validation, masses.unlabeled]).max(axis=1)
    quantiles = rankdata(largest_masses) / len(largest_masses)
    # Shape (n_hypotheses, n_rows).
    known = expit((quantiles - MIDPOINTS[:, None]) / WIDTHS[:, None, None])
    known = known.reshape(-1, len(quantiles)).clip(MIN_KNOWN_PROBABILITY)

    # A label is drawn from the rows of its class, in proportion to ``known``.
    memberships = np.vstack([labels, probabilities])
    class_means = known @ memberships / memberships.sum(axis=0).clip(1e-12)
    log_ratios = np.log(known[:, :n_labels] / (class_means @ labels.T)).sum(axis=1)
    log_odds = log_ratios + np.log(PRIOR_ODDS / len(known))
    posterior = softmax(np.append(log_odds, 0))[:-1]
    return np.asarray(posterior @ (1 - known[:, n_labels:]))


def discount_covariate_shift(
    novelty: np.ndarray,
    probabilities: np.ndarray,
    features: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    """Shrink ``novelty`` to 0 if its rows fit the known classes as the others do.

    The fit is measured by the largest of a row's ``probabilities``, and by its distance
    to the nearest class mean along the differences between those means. ``features``
    and ``targets`` include the labelled rows; an unlabelled row's targets are 0.
    """
    labeled_mask = targets.any(axis=1)
    classes = targets[labeled_mask].argmax(axis=1)
    means = compute_class_means(features[labeled_mask], classes, targets.shape[1])
    directions = (means - means.mean(axis=0)).T
    _, distances = pairwise_distances_argmin_min(
        features[~labeled_mask] @ directions, means @ directions
    )
    distance_auroc = _compute_soft_auroc(distances, novelty)
    confidence_auroc = _compute_soft_auroc(-probabilities.max(axis=1), novelty)
    auroc = (distance_auroc + confidence_auroc) / 2
    threshold = np.interp(
        novelty.mean(), list(AUROC_THRESHOLDS), list(AUROC_THRESHOLDS.values())
    )
    return np.asarray(novelty * expit((auroc - threshold) / AUROC_WIDTH))


def _compute_soft_auroc(scores: np.ndarray, positive_weights: np.ndarray) -> float:
    """Return the AUROC, where a row is positive with its weight and else negative."""
    quantiles = rankdata(scores) / len(scores)
    positive_mean = np.average(quantiles, weights=positive_weights + 1e-12)
    negative_mean = np.average(quantiles, weights=1 - positive_weights)
    return float(0.5 + positive_mean - negative_mean)
