"""Write a forecast into a model's terms, as bins after the last training date."""

from dataclasses import replace

import numpy as np

from skdigest._forecasting.forecast import Forecast, FutureTable
from skdigest.additive._binning import bin_values, map_to_coarse_bins
from skdigest.additive._model.bins import compute_special_edges, find_special_bins
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm


def append_future_bins(
    model: AdditiveModel,
    codes: np.ndarray,
    weights: np.ndarray,
    date: int,
    paired_features: list[int],
    forecast: Forecast,
) -> AdditiveModel:
    """Return the model with ``forecast`` in the terms of ``date``.

    A drift may add a pair. A pair with one of ``paired_features`` that has no drift is
    zero in the future.
    """
    terms = {term.features: term for term in model.terms}
    zero_table = FutureTable(
        date_edges=forecast.trend.date_edges[:1],
        feature_edges=np.empty(0),
        scores=np.zeros((1, 2, model.n_outputs)),
    )
    tables: dict[tuple[int, ...], FutureTable] = {(date,): forecast.trend}
    for feature in paired_features:
        pair = tuple(sorted((date, feature)))
        if pair in terms or feature in forecast.drifts:
            tables[pair] = forecast.drifts.get(feature, zero_table)
    for features, table in tables.items():
        term = terms.get(features) or _make_zero_term(features, model)
        term = _extend_term(term, date, table, model)
        terms[features] = term._replace(
            weights=count_cell_weights(term, codes, weights)
        )
    return replace(model, terms=list(terms.values()))


def _make_zero_term(features: tuple[int, ...], model: AdditiveModel) -> ModelTerm:
    bin_shape = (2,) * len(features)
    scores = np.zeros((*bin_shape, *np.shape(model.intercept)))
    edges = [np.empty(0) for _ in features]
    return ModelTerm(
        features, edges, scores, scores.astype(np.float32), np.zeros(bin_shape)
    )


def _extend_term(
    term: ModelTerm,
    date: int,
    table: FutureTable,
    model: AdditiveModel,
) -> ModelTerm:
    """Return the term with the table's bins after its own; ``weights`` is unchanged.

    The future bins have the standard errors of the last bin before them. A special
    value after them, such as 9999-12-31, keeps its bin.
    """
    special_edges = compute_special_edges(model.special_values.get(date, np.empty(0)))
    all_edges = []
    source_bins = []
    paired_bins = np.zeros(1, np.intp)
    for feature, old_edges in zip(term.features, term.edges, strict=True):
        if feature == date:
            edges = np.append(
                old_edges[old_edges < table.date_edges[0]], table.date_edges
            )
            edges = np.union1d(edges, special_edges)
        else:
            edges = np.union1d(old_edges, table.feature_edges)
            paired_bins = map_to_coarse_bins(edges, table.feature_edges)
        all_edges.append(edges)
        source_bins.append(map_to_coarse_bins(edges, old_edges))
    scores = term.scores[np.ix_(*source_bins)]
    errors = term.errors[np.ix_(*source_bins)]

    future_scores = table.scores[:, paired_bins]
    if not model.is_multiclass:
        future_scores = future_scores[..., 0]
    if not term.is_pair:
        future_scores = future_scores[:, 0]
    date_axis = term.features.index(date)
    date_edges = all_edges[date_axis]
    # The table's first row follows the bins of missing values and of the past.
    table_rows = map_to_coarse_bins(date_edges, table.date_edges).astype(np.intp) - 2
    table_rows[list(find_special_bins(model.special_values, date, date_edges))] = -1
    is_future = table_rows >= 0
    scores.swapaxes(0, date_axis)[is_future] = future_scores[table_rows[is_future]]
    return term._replace(edges=all_edges, scores=scores, errors=errors)


def count_cell_weights(
    term: ModelTerm, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the sum of ``weights`` in each of the term's cells."""
    shape = [len(edges) + 2 for edges in term.edges]
    bins = [
        bin_values(codes[:, feature].copy(), edges)
        for feature, edges in zip(term.features, term.edges, strict=True)
    ]
    cells = np.ravel_multi_index(bins, shape)
    return np.bincount(cells, weights, np.prod(shape)).reshape(shape)
