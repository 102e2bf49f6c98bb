"""Check that the parts of a loaded or edited model agree with each other."""

import math
import sys
from collections.abc import Mapping

import numpy as np

from skdigest._inputs import LOG_LINK_LOSSES
from skdigest.additive._binning import map_to_coarse_bins
from skdigest.additive._model.bins import find_special_bins
from skdigest.additive._model.intervals import PREDICTION
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._survival.hazard import BaselineHazard
from skdigest.additive._target import COX_LOSS, REGRESSION_LOSSES

# A violation of a constraint up to this fraction of the scores' size is rounding error.
MONOTONIC_TOLERANCE = 1e-6


def check_model(model: AdditiveModel) -> None:
    """Raise a ``ValueError`` that names the first inconsistency."""
    if not _has_consistent_outputs(model):
        raise ValueError(
            f"the loss {model.loss_config.name!r}, the link {model.link!r}, the "
            "classes and the intercept do not agree"
        )
    if model.baseline_hazard and not _is_valid_hazard(model.baseline_hazard):
        raise ValueError("the baseline hazard must rise with its sorted times")
    if np.shape(model.feature_bounds) != (len(model.features.names), 2):
        raise ValueError("the features and their bounds do not agree")
    if not _has_valid_fixed_columns(model):
        raise ValueError(
            "the exposure or offset is incompatible with the link or the columns"
        )
    if len({frozenset(term.features) for term in model.terms}) < len(model.terms):
        raise ValueError("two terms have the same features")
    for term in model.terms:
        description = f"the term of features {term.features}"
        if not (_has_valid_shapes(model, term) and _has_valid_axes(model, term)):
            raise ValueError(f"{description} does not match its edges")
        if min(term.weights.min(), term.errors.min()) < 0:
            raise ValueError(f"{description} has a negative weight or error")
        if not term.weights.any():
            raise ValueError(f"{description} has no weight")
    _check_feature_indices(model)
    if model.validation is not None:
        curve = [model.validation[key] for key in ("share", "predicted", "observed")]
        if len(set(map(len, curve))) > 1:
            raise ValueError("the arrays of the validation differ in length")
        if model.is_survival and {"horizon", "risk_groups"} - set(model.validation):
            raise ValueError("the validation lacks its horizon or its risk groups")
    if find_satisfied_signs(model, model.monotonic_signs) != model.monotonic_signs:
        raise ValueError("the terms break a monotonic constraint")


def check_score_range(model: AdditiveModel) -> None:
    """Raise a ``ValueError`` if the terms' extreme scores add up to an overflow."""
    tables = [model.intercept, *(term.scores for term in model.terms)]
    largest_float = sys.float_info.max
    # The softmax subtracts one raw score from another.
    overflows = 2 * sum(float(np.abs(table).max()) for table in tables) > largest_float
    if model.link == "log":
        largest_score = sum(float(np.max(table)) for table in tables)
        overflows |= largest_score > math.log(largest_float)
    if overflows:
        raise ValueError("the intercept and the scores are so large that they overflow")


def _check_feature_indices(model: AdditiveModel) -> None:
    """Check the features of the special values, constraints and intervals."""
    features = range(len(model.features.names))
    for feature in model.special_values:
        if feature not in features or model.features.get_levels(feature) is not None:
            raise ValueError(f"feature {feature} cannot have special values")
    for feature, sign in model.monotonic_signs.items():
        if feature not in features or sign not in (-1, 1):
            raise ValueError(f"feature {feature} cannot have the constraint {sign}")
    for intervals in model.list_intervals():
        if model.classes is not None:
            raise ValueError("a classifier has intervals")
        for table in intervals["tables"]:
            feature = table["feature"]
            if feature != PREDICTION and feature not in features:
                raise ValueError(f"the intervals use the absent feature {feature}")


def find_satisfied_signs(
    model: AdditiveModel, signs: Mapping[int, int]
) -> dict[int, int]:
    """Return those of the monotonic constraints in ``signs`` that the terms satisfy."""
    return {
        feature: sign
        for feature, sign in signs.items()
        if _is_monotonic(model, feature, sign)
    }


def _is_monotonic(model: AdditiveModel, feature: int, sign: int) -> bool:
    """Return whether the raw score follows ``sign`` for all other features' values."""
    term_edges = []
    term_scores = []  # with the feature on the first axis
    for term in model.terms:
        if feature in term.features:
            axis = term.features.index(feature)
            term_edges.append(term.edges[axis])
            term_scores.append(term.scores.swapaxes(0, axis))
    merged_edges = np.unique(np.concatenate([np.empty(0), *term_edges]))

    # Missing values, special values and unseen categories are not constrained.
    special_bins = find_special_bins(model.special_values, feature, merged_edges)
    ordered_bins = np.setdiff1d(np.arange(1, len(merged_edges) + 2), [*special_bins])
    levels = model.features.get_levels(feature)
    if levels is not None:
        ordered_bins = ordered_bins[: len(levels)]

    smallest_steps = 0.0
    magnitude = 0.0
    for edges, scores in zip(term_edges, term_scores, strict=True):
        term_bins = map_to_coarse_bins(merged_edges, edges)[ordered_bins]
        steps = sign * np.diff(scores[term_bins], axis=0)
        smallest_steps += steps.min(axis=tuple(range(1, steps.ndim)))
        magnitude += np.abs(scores).max()
    return bool(np.all(smallest_steps >= -MONOTONIC_TOLERANCE * magnitude))


def _has_consistent_outputs(model: AdditiveModel) -> bool:
    loss_name = model.loss_config.name
    intercept_shape = np.shape(model.intercept)
    is_survival = [
        loss_name == COX_LOSS,
        model.is_survival,
        bool(model.baseline_hazard),
    ]
    if any(is_survival):
        return all(is_survival) and model.classes is None and intercept_shape == ()
    if model.classes is None:
        links = ["log"] if loss_name in LOG_LINK_LOSSES else ["identity", "log"]
        is_regression = loss_name in REGRESSION_LOSSES
        return is_regression and model.link in links and intercept_shape == ()
    n_classes = len(model.classes)
    if loss_name != "log_loss" or len(set(model.classes.tolist())) < n_classes:
        return False
    if n_classes > 2:
        return model.link == "softmax" and intercept_shape == (n_classes,)
    return n_classes == 2 and model.link == "logit" and intercept_shape == ()


def _is_valid_hazard(baseline: BaselineHazard) -> bool:
    times = baseline["times"]
    hazards = baseline["cumulative_hazard"]
    bounded_times = np.concatenate([[0], times, [baseline["max_duration"]]])
    return bool(
        len(times) == len(hazards) > 0
        and np.diff(bounded_times).min() >= 0
        and np.diff(hazards, prepend=0).min() >= 0
    )


def _has_valid_fixed_columns(model: AdditiveModel) -> bool:
    fixed_columns = model.fixed_columns
    if fixed_columns.exposure is not None and model.link != "log":
        return False
    if fixed_columns.offset is not None and model.is_multiclass:
        return False
    numeric_columns = set(model.features.schema.numeric_columns.tolist())
    n_numeric = len(numeric_columns.intersection(fixed_columns.indices))
    return n_numeric == len(fixed_columns.indices)


def _has_valid_shapes(model: AdditiveModel, term: ModelTerm) -> bool:
    bin_shape = tuple(len(edges) + 2 for edges in term.edges)
    score_shape = (*bin_shape, *np.shape(model.intercept))
    return (
        len(bin_shape) in (1, 2)
        and len(bin_shape) == len(term.features) == len(set(term.features))
        and term.weights.shape == bin_shape
        and term.scores.shape == term.errors.shape == score_shape
    )


def _is_valid_text_term(model: AdditiveModel, term: ModelTerm) -> bool:
    """Return whether a term is zero, or has a score for each token of its column."""
    if term.is_pair:
        return False
    (feature,) = term.features
    if not len(term.edges[0]):
        return not term.scores.any()
    n_tokens = len(model.features.get_levels(feature) or ())
    has_scale = "importance_scale" in model.features.get_format(feature)
    return has_scale and len(term.edges[0]) == n_tokens


def _has_valid_axes(model: AdditiveModel, term: ModelTerm) -> bool:
    """Return whether each feature may have a term, and has edges of its kind."""
    for feature, edges in zip(term.features, term.edges, strict=True):
        exists = feature in range(len(model.features.names))
        if not (exists and model.features.is_eligible(feature)):
            return False
        levels = model.features.get_levels(feature)
        if model.features.is_text(feature) and not _is_valid_text_term(model, term):
            return False
        if levels is None:
            if not (np.diff(edges) > 0).all():
                return False
        elif not np.array_equal(edges, np.arange(len(levels))[: len(edges)] + 0.5):
            return False
    return True
