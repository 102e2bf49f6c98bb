"""Special values, such as -999, which get separate bins outside a feature's curve.

Boosting sees them as missing values, and a categorical indicator feature says which one
a row has. In the final model each is a narrow bin among the others, so prediction needs
no special case.
"""

import numpy as np

from skdigest.additive._binning import Axis, bin_values, map_to_coarse_bins
from skdigest.additive._fit.finalization import FittedTerm
from skdigest.additive._model.bins import (
    SpecialValues,
    compute_special_edges,
    find_special_bins,
)


def extract_special_values(
    codes: np.ndarray, special_values: SpecialValues
) -> tuple[np.ndarray, dict[int, Axis]]:
    """Return ``codes`` with NaN for the special values, and the indicators' axes.

    The indicator of feature j has the index -1 - j.
    """
    if not special_values:
        return codes, {}
    masked_codes = codes.copy()
    indicator_axes = {}
    for feature, values in special_values.items():
        levels = _encode_special_values(codes[:, feature], values)
        if not levels.any():
            continue
        masked_codes[levels > 0, feature] = np.nan
        indicator = -1 - feature
        edges = np.arange(len(values) + 1) + 0.5
        indicator_axes[indicator] = Axis(
            feature=indicator,
            is_ordered=False,
            edges=edges,
            bins=bin_values(levels, edges),
            values=levels,
            is_categorical=True,
        )
    return masked_codes, indicator_axes


def restore_special_values(
    terms: list[FittedTerm],
    special_values: SpecialValues,
    codes: np.ndarray,
    weights: np.ndarray,
) -> list[FittedTerm]:
    """Return the terms with bins for the special values, and without the indicators."""
    indicator_terms = {
        -1 - term.features[0]: term for term in terms if term.features[0] < 0
    }
    restored_terms = []
    for term in terms:
        if term.features[0] < 0:
            continue
        if any(feature in special_values for feature in term.features):
            term = _insert_special_bins(term, special_values, indicator_terms)
            term = term._replace(weights=_compute_cell_weights(term, codes, weights))
            _zero_unseen_special_bins(term, special_values)
        restored_terms.append(term)
    return restored_terms


def _encode_special_values(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return 0 for an ordinary or a missing value, and k for the k-th special one."""
    bins = bin_values(column.copy(), compute_special_edges(values))
    return np.where(bins % 2, 0.0, bins // 2)


def _insert_special_bins(
    term: FittedTerm,
    special_values: SpecialValues,
    indicator_terms: dict[int, FittedTerm],
) -> FittedTerm:
    """Give each special value the missing values' score, plus its indicator's score."""
    scores = term.scores
    errors = term.errors
    all_edges = []
    for dimension, feature in enumerate(term.features):
        values = special_values.get(feature, np.empty(0))
        edges = np.union1d(term.edges[dimension], compute_special_edges(values))
        all_edges.append(edges)
        special_bins = bin_values(values, edges)
        source_bins = map_to_coarse_bins(edges, term.edges[dimension])
        source_bins[special_bins] = 0
        scores = scores.take(source_bins, axis=dimension)
        errors = errors.take(source_bins, axis=dimension)

        if len(term.features) == 1 and feature in indicator_terms:
            indicator = indicator_terms[feature]
            # The indicator has ordinary values in bin 1, and the special ones after it.
            indicator_bins = np.ones(len(source_bins), int)
            indicator_bins[special_bins] = 2 + np.arange(len(values))
            scores = scores + indicator.scores[indicator_bins]
            combined_errors = np.hypot(errors, indicator.errors[indicator_bins])
            errors[special_bins] = combined_errors[special_bins]
    return term._replace(edges=all_edges, scores=scores, errors=errors)


def _compute_cell_weights(
    term: FittedTerm, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    cells = tuple(
        bin_values(codes[:, feature].copy(), edges)
        for feature, edges in zip(term.features, term.edges, strict=True)
    )
    cell_weights = np.zeros(term.scores.shape[:-1])
    np.add.at(cell_weights, cells, weights)
    return cell_weights


def _zero_unseen_special_bins(term: FittedTerm, special_values: SpecialValues) -> None:
    """Set the bins of missing and special values without training weight to 0."""
    for dimension, feature in enumerate(term.features):
        special_bins = find_special_bins(special_values, feature, term.edges[dimension])
        for bin_index in [0, *special_bins]:
            if not term.weights.take(bin_index, axis=dimension).any():
                term.scores.swapaxes(0, dimension)[bin_index] = 0
                term.errors.swapaxes(0, dimension)[bin_index] = 0
