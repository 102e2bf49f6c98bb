"""Edits of a fitted model. Each returns a new model that lists it in ``edits``.

Warnings are attributed to the caller of the ``GA2M`` method of the same name.
"""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from skdigest.additive._model.calibration import (
    MAX_FACTOR,
    MIN_FACTOR,
    compute_intercept_shift,
    fit_term_factor,
)
from skdigest.additive._model.consistency import find_satisfied_signs
from skdigest.additive._model.model import AdditiveModel, TermKey
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._survival.hazard import encode_outcomes, fit_baseline_hazard
from skdigest.additive._survival.outcomes import check_has_events
from skdigest.additive._target import weight_by_exposure


def drop_term(model: AdditiveModel, key: TermKey) -> AdditiveModel:
    """Remove a term; warn if it is a main effect whose feature other terms use."""
    index = model.find_term(key)
    term = model.terms[index]
    name = model.term_names[index]
    edited = _remove_terms(model, [index])
    if not term.is_pair:
        dependent_names = [
            edited.term_names[other_index]
            for other_index in edited.find_terms_using(term.features[0])
            if edited.terms[other_index].scores.any()
        ]
        if dependent_names:
            warnings.warn(
                f"{dependent_names} still use {name!r}. drop_feature removes them too.",
                stacklevel=3,
            )
    return _record_edit(edited, "drop_term", term=name)


def drop_feature(model: AdditiveModel, feature: int | str) -> AdditiveModel:
    """Remove every term that uses a feature or one of its calendar parts."""
    names = model.features.names
    index = feature
    if isinstance(feature, str) and feature in names:
        index = names.index(feature)
    if index not in range(len(names)) or index in model.fixed_columns.indices:
        raise ValueError(f"The model has no feature {feature!r}.")
    edited = _remove_terms(model, model.find_terms_using(int(index)))
    return _record_edit(edited, "drop_feature", feature=names[int(index)])


def scale_term(model: AdditiveModel, key: TermKey, factor: float) -> AdditiveModel:
    """Multiply a term's scores and standard errors."""
    index = model.find_term(key)
    scaled_term = _multiply_term(model.terms[index], factor)
    _validate_scores(scaled_term.scores, model.terms[index])
    edited = _substitute_term(model, index, scaled_term)
    name = model.term_names[index]
    return _record_edit(edited, "scale_term", term=name, factor=float(factor))


def replace_term(model: AdditiveModel, key: TermKey, scores: Any) -> AdditiveModel:
    """Replace a term's scores, and set their standard errors to 0."""
    index = model.find_term(key)
    term = model.terms[index]
    scores = _validate_scores(scores, term)
    is_text = model.features.is_text(term.features[0])
    if is_text and index not in model.text_terms.values():
        raise ValueError(
            f"The text column {model.term_names[index]!r} has no tokens to give scores "
            "to. Name it in required_terms."
        )
    new_term = term._replace(scores=scores, errors=np.zeros_like(term.errors))
    return _record_edit(
        _substitute_term(model, index, new_term),
        "replace_term",
        term=model.term_names[index],
        largest_change=float(np.abs(scores - term.scores).max()),
    )


def recalibrate_model(
    model: AdditiveModel, codes: np.ndarray, y: Any, sample_weight: Any, scale: bool
) -> AdditiveModel:
    """Refit the intercept or baseline hazard and, with ``scale``, a common factor."""
    rows = model.score_rows(codes, y, sample_weight)
    if model.classes is not None and len(np.unique(rows.y)) < len(model.classes):
        raise ValueError(
            f"recalibrate needs rows of every class; y has {len(np.unique(rows.y))} of "
            f"the {len(model.classes)} classes."
        )
    y = rows.y
    if model.is_survival:
        check_has_events(rows.y)
        y, _ = encode_outcomes(rows.y)
    term_sums = model.sum_terms(rows.codes)
    base_scores = rows.raw_scores - term_sums
    factor = 1.0
    if scale:
        exposure = model.fixed_columns.get_exposure(rows.codes)
        loss_weights = weight_by_exposure(model.loss, rows.weights, exposure)
        factor = fit_term_factor(model.loss, term_sums, base_scores, y, loss_weights)
    if not 1.01 * MIN_FACTOR < factor < 0.99 * MAX_FACTOR:
        warnings.warn(
            f"The factor that recalibrate found for the terms, {factor:.2g}, is at its "
            "limit. X has too few rows, or they differ from the training rows.",
            stacklevel=3,
        )
    raw_scores = factor * term_sums + base_scores
    shift = compute_intercept_shift(model.loss, raw_scores, y, rows.weights)

    edited = replace(
        model,
        intercept=model.intercept + shift,
        terms=[_multiply_term(term, factor) for term in model.terms],
    )
    if model.baseline_hazard is not None:
        unit = model.baseline_hazard["unit"]
        baseline_hazard = fit_baseline_hazard(rows.y, raw_scores, rows.weights, unit)
        edited = replace(edited, baseline_hazard=baseline_hazard)
    edited = _record_edit(
        edited, "recalibrate", factor=factor, shift=shift.tolist(), n_rows=len(rows.y)
    )
    return edited.record_errors(
        rows._replace(raw_scores=raw_scores + shift), "recalibrate"
    )


def _validate_scores(scores: Any, term: ModelTerm) -> np.ndarray:
    """Return a float64 copy of ``scores`` in the shape of the term's scores."""
    array = np.array(scores, dtype=np.float64)
    shape = term.scores.shape
    flat_shape = (term.scores.size,)
    if array.shape not in (shape, flat_shape) or not np.isfinite(array).all():
        raise ValueError(
            f"scores must be finite numbers of shape {shape} or {flat_shape}; "
            f"got shape {array.shape}."
        )
    return array.reshape(shape)


def _multiply_term(term: ModelTerm, factor: float) -> ModelTerm:
    return term._replace(
        scores=term.scores * factor, errors=term.errors * np.float32(abs(factor))
    )


def _substitute_term(
    model: AdditiveModel, index: int, term: ModelTerm
) -> AdditiveModel:
    terms = list(model.terms)
    terms[index] = term
    return replace(model, terms=terms)


def _remove_terms(model: AdditiveModel, indices: Collection[int]) -> AdditiveModel:
    terms = [term for index, term in enumerate(model.terms) if index not in indices]
    return replace(model, terms=terms)


def _record_edit(model: AdditiveModel, action: str, **details: Any) -> AdditiveModel:
    """Append an edit; remove the validation, intervals and violated constraints."""
    satisfied_signs = find_satisfied_signs(model, model.monotonic_signs)
    violated_names = [
        model.features.names[feature]
        for feature in model.monotonic_signs
        if feature not in satisfied_signs
    ]
    if violated_names:
        details["broke_monotonic"] = violated_names
    return replace(
        model,
        monotonic_signs=satisfied_signs,
        edits=[*model.edits, {"action": action, **details}],
        validation=None,
        intervals=None,
        backtest=None,
    )
