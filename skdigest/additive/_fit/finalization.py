"""Turn the bags' tables into one compact, centred model with standard errors."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from skdigest.additive._binning import Axis
from skdigest.additive._fit.boosting import Booster
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.purification import (
    BaggedTable,
    average_bags,
    extract_tables,
    purify_tables,
)
from skdigest.additive._fit.simplification import (
    simplify_constrained_pair,
    simplify_tables,
    tabulate_linear_effect,
)
from skdigest.additive._fit.terms import Features

# A table with no larger value holds only rounding errors, and is set to zero.
_ZERO_TOLERANCE = 1e-9


class FittedTerm(NamedTuple):
    """A term of the final model.

    ``scores`` and their standard ``errors`` have shape (*n_bins, n_outputs), and the
    training ``weights`` have shape (*n_bins).
    """

    features: Features
    edges: list[np.ndarray]
    scores: np.ndarray
    errors: np.ndarray
    weights: np.ndarray


def finalize_terms(
    booster: Booster,
    selected: Collection[Features],
    axes: Mapping[int, Axis],
    weights: np.ndarray,
    max_bins: int,
) -> tuple[list[FittedTerm], np.ndarray]:
    """Return the terms and the intercept. An unselected feature gets a zero term."""
    bags = booster.bags
    tables_by_term = {
        features: simplify_constrained_pair(table, bags)
        for features, table in extract_tables(booster.terms, weights).items()
    }
    intercepts = np.zeros((bags.n_outputs, N_LANES)) + bags.baseline[:, None]
    intercepts += purify_tables(tables_by_term, booster.linear_part)
    tables = [
        tabulate_linear_effect(table, weights, max_bins)
        for table in tables_by_term.values()
    ]
    tables = simplify_tables(tables, bags, max_bins)

    # The variance of a score that is estimated from a weight of 1.
    noise_variance = bags.dispersion / bags.compute_mean_curvature() * bags.mean_weight
    terms = []
    for table in tables:
        intercepts += table.center_values()
        if not table.is_pair and (table.axes[0].feature,) not in selected:
            continue
        # The bin of missing values also holds a feature's special values.
        if (-1 - table.axes[0].feature,) not in selected:
            _shrink_pooled_bins(table)
            intercepts += table.center_values()
        terms.append(_average_table(table, noise_variance))

    for feature in set(axes) - {term.features[0] for term in terms}:
        terms.append(_make_zero_term(axes[feature], weights, bags.n_outputs))
    # Main effects by feature, then the pairs in their current order.
    terms.sort(key=lambda term: term.features[0] if len(term.features) == 1 else np.inf)
    return terms, intercepts.mean(axis=1)


def _shrink_pooled_bins(table: BaggedTable) -> None:
    """Shrink the bins of missing values and of rare levels in a centred table.

    They score many later rows that the few training rows may not represent.
    """
    for dimension, axis in enumerate(table.axes):
        has_other_bin = axis.is_categorical and not axis.has_fixed_edges
        for index in [0, axis.n_bins - 1] if has_other_bin else [0]:
            values = table.values.swapaxes(0, dimension)[index]
            if table.is_pair:
                values *= np.count_nonzero(axis.bins == index) >= N_LANES
                continue
            # James and Stein's factor, with the jackknife variance. It is 0 if one row
            # made the score, as the bag that holds that row out has none.
            variance = (N_LANES - 1) * values.var(axis=-1).sum()
            squared_score = np.sum(average_bags(values) ** 2)
            scores = values.mean(axis=-1, keepdims=True)
            values -= scores * min(variance / (squared_score + 1e-300), 1)


def _make_zero_term(axis: Axis, weights: np.ndarray, n_outputs: int) -> FittedTerm:
    """Return a zero term with one bin for missing values and one for all others."""
    return FittedTerm(
        features=(axis.feature,),
        edges=[np.empty(0)],
        scores=np.zeros((2, n_outputs)),
        errors=np.zeros((2, n_outputs)),
        weights=np.bincount(axis.bins > 0, weights, minlength=2),
    )


def _average_table(table: BaggedTable, noise_variance: float) -> FittedTerm:
    """Average a centred table over the bags, overwriting its values."""
    _zero_unseen_bins(table)
    values = table.values
    weights = table.weights
    values *= np.abs(values).max() > _ZERO_TOLERANCE
    scores = average_bags(values)

    # Each bag leaves out one fold, so together they are a grouped jackknife.
    values -= scores[..., None]
    variances = np.einsum("...i,...i->...", values, values) * (N_LANES - 1) / N_LANES
    if not table.is_pair and not table.axes[0].is_ordered:
        # All bags shrink a rare level alike, so its jackknife variance is too small.
        posterior_variances = _compute_posterior_variances(
            scores, variances, weights, noise_variance
        )
        variances = np.maximum(variances, posterior_variances)
    errors = np.sqrt(variances)

    axes = sorted(table.axes, key=lambda axis: axis.feature)
    if axes[0] is not table.axes[0]:
        scores = np.ascontiguousarray(scores.swapaxes(0, 1))
        errors = np.ascontiguousarray(errors.swapaxes(0, 1))
        weights = np.ascontiguousarray(weights.swapaxes(0, 1))
    features = tuple(axis.feature for axis in axes)
    return FittedTerm(features, [axis.edges for axis in axes], scores, errors, weights)


def _zero_unseen_bins(table: BaggedTable) -> None:
    """Set the missing-value bin and the levels without training weight to 0."""
    for dimension, axis in enumerate(table.axes):
        weights = table.weights.swapaxes(0, dimension).reshape(axis.n_bins, -1)
        is_unseen = weights.sum(axis=1) == 0
        if axis.is_ordered:  # a curve interpolates between its training rows
            is_unseen[1:-1] = False
        if not axis.is_categorical:  # the last bin is not that of unseen levels
            is_unseen[-1] = False
        table.values.swapaxes(0, dimension)[is_unseen] = 0


def _compute_posterior_variances(
    scores: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray,
    noise_variance: float,
) -> np.ndarray:
    """Return the variance of each level's centred score as a random effect."""
    level_weights = weights[:, None]
    fractions = level_weights / weights.sum()
    prior = np.sum(fractions * (scores**2 + variances), axis=0)
    posterior = prior * noise_variance / (noise_variance + prior * level_weights)
    return np.asarray(posterior * (1 - fractions) * (fractions > 0))
