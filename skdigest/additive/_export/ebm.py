"""Convert a model to interpret's Explainable Boosting Machine (EBM)."""

from typing import Any

import numpy as np

from skdigest._base.extras import import_extra
from skdigest.additive._binning import map_to_coarse_bins
from skdigest.additive._losses import LOG_HAZARD_LINK
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm

N_HISTOGRAM_BARS = 20
_EBM_LINKS = {"softmax": "mlogit", LOG_HAZARD_LINK: "identity"}

# By feature and number of features in the term. An EBM has one binning for a feature's
# main effect, and one for all of its pairs.
SharedEdges = dict[tuple[int, int], np.ndarray]


def convert_to_ebm(model: AdditiveModel) -> Any:
    """Return an EBM whose documented attributes hold the model's nonzero terms."""
    model.check_no_text_terms("to_interpret")
    model = model.drop_zero_terms()
    ebm = _create_ebm(model)
    features = range(len(model.features.names))
    is_nominal = [model.features.get_levels(index) is not None for index in features]
    ebm.n_features_in_ = len(features)
    ebm.feature_names_in_ = list(model.features.names)
    ebm.feature_types_in_ = [
        "nominal" if nominal else "continuous" for nominal in is_nominal
    ]
    ebm.feature_bounds_ = np.where(np.c_[is_nominal], np.nan, model.feature_bounds)

    shared_edges = _merge_term_edges(model.terms)
    ebm.bins_ = [
        [_convert_edges(model, feature, np.empty(0))] * 2 for feature in features
    ]
    for (feature, term_size), edges in shared_edges.items():
        ebm.bins_[feature][term_size - 1] = _convert_edges(model, feature, edges)

    terms = [_rebin_term(term, shared_edges, is_nominal) for term in model.terms]
    ebm.term_features_ = [term.features for term in terms]
    ebm.term_names_ = list(model.term_names)
    ebm.term_scores_ = [term.scores.copy() for term in terms]
    ebm.standard_deviations_ = [term.errors.astype(np.float64) for term in terms]
    ebm.bin_weights_ = [term.weights.copy() for term in terms]
    _set_histograms(ebm)

    # interpret's edits require bags, so a single bag holds the average.
    ebm.bagged_scores_ = [term.scores[None].copy() for term in terms]
    ebm.bagged_intercept_ = np.array([model.intercept])
    ebm.bag_weights_ = np.ones(1)
    ebm.has_fitted_ = True
    return ebm


def _create_ebm(model: AdditiveModel) -> Any:
    """Return a classifier or regressor with the model's link and intercept."""
    glassbox = import_extra("interpret.glassbox", "interpret")
    if model.classes is not None:
        ebm = glassbox.ExplainableBoostingClassifier()
        ebm.classes_ = np.array(model.classes.tolist())
        ebm.intercept_ = np.array(model.intercept, ndmin=1)
    else:
        objective = "poisson_deviance" if model.link == "log" else "rmse"
        ebm = glassbox.ExplainableBoostingRegressor(objective=objective)
        ebm.intercept_ = float(model.intercept)
    ebm.link_ = _EBM_LINKS.get(model.link, model.link)
    ebm.link_param_ = np.nan
    return ebm


def _merge_term_edges(terms: list[ModelTerm]) -> SharedEdges:
    shared_edges: SharedEdges = {}
    for term in terms:
        for feature, edges in zip(term.features, term.edges, strict=True):
            key = (feature, len(term.features))
            shared_edges[key] = np.union1d(shared_edges.get(key, edges), edges)
    return shared_edges


def _convert_edges(
    model: AdditiveModel, feature: int, edges: np.ndarray
) -> np.ndarray | dict[str, int]:
    """Return an EBM's cut points, or its bin index for each category."""
    levels = model.features.get_levels(feature)
    if levels is None:  # an EBM's bin includes its lower edge, a GA2M's its upper
        return np.nextafter(edges, np.inf)
    return {level: code + 1 for code, level in enumerate(levels[: len(edges)])}


def _rebin_term(
    term: ModelTerm, shared_edges: SharedEdges, is_nominal: list[bool]
) -> ModelTerm:
    """Return the term with its arrays on the EBM's bins; ``edges`` is unchanged."""
    scores = term.scores
    errors = term.errors
    weights = term.weights
    for axis, feature in enumerate(term.features):
        fine_edges = shared_edges[feature, len(term.features)]
        source_bins = map_to_coarse_bins(fine_edges, term.edges[axis]).astype(np.intp)
        # A bin's weight is divided equally among the finer bins.
        fractions = 1 / np.bincount(source_bins)[source_bins]
        if not is_nominal[feature]:
            # Every EBM axis ends with a bin for unseen values, as only categories do.
            source_bins = np.append(source_bins, source_bins[-1])
            fractions = np.append(fractions, 0)
        scores = scores.take(source_bins, axis)
        errors = errors.take(source_bins, axis)
        weights = weights.take(source_bins, axis).swapaxes(axis, -1) * fractions
        weights = weights.swapaxes(axis, -1)
    if not term.is_pair:  # monotonize gives NaN for an outer bin without weight
        weights[1:-1] = weights[1:-1].clip(1e-12 * weights.sum())
    return term._replace(scores=scores, errors=errors, weights=weights)


def _set_histograms(ebm: Any) -> None:
    """Set the histograms that interpret's dashboard draws under each main effect."""
    ebm.histogram_edges_ = [None] * ebm.n_features_in_
    ebm.histogram_weights_ = [None] * ebm.n_features_in_
    ebm.unique_val_counts_ = np.zeros(ebm.n_features_in_, int)
    for features, weights in zip(ebm.term_features_, ebm.bin_weights_, strict=True):
        if len(features) > 1:
            continue
        (feature,) = features
        ebm.unique_val_counts_[feature] = len(weights) - 2
        if ebm.feature_types_in_[feature] == "nominal":
            ebm.histogram_weights_[feature] = weights
            continue
        low, high = ebm.feature_bounds_[feature]
        bar_edges = np.linspace(low, high, N_HISTOGRAM_BARS + 1)
        edges = np.concatenate([[low], ebm.bins_[feature][0], [high]]).clip(low, high)
        cumulative_weights = np.cumsum([0, *weights[1:-1]])
        heights = np.diff(np.interp(bar_edges, edges, cumulative_weights))
        ebm.histogram_edges_[feature] = bar_edges
        ebm.histogram_weights_[feature] = np.concatenate([weights[:1], heights, [0]])
