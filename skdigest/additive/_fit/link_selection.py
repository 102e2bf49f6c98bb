"""Resolve ``link="auto"`` by the held-out loss of a trial under each link."""

import numpy as np

from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.rows import sample_trial_rows
from skdigest.additive._fit.text_rows import TextColumns
from skdigest.additive._fit.text_terms import fit_text_terms
from skdigest.additive._fit.training import TrainingData, bin_features, open_phases
from skdigest.additive._losses import apply_inverse_link
from skdigest.additive._target import Target, scale_log_link_target


def select_link(
    data: TrainingData,
    codes: np.ndarray,
    text_columns: TextColumns,
    resolver: ColumnResolver,
    options: FitOptions,
    rng: np.random.Generator,
) -> TrainingData:
    """Return ``data`` under the better link, if it has a choice."""
    if not data.selects_link:
        return data
    log_config = data.loss_config._replace(link="log")
    y = data.target.original_y
    log_target = scale_log_link_target(
        log_config.build_loss(),
        y,
        data.sample_weight,
        exposure=np.ones_like(y),
        offset=np.zeros_like(y),
    )
    candidates = [data, data._replace(loss_config=log_config, target=log_target)]
    seed = rng.integers(2**32)  # both links get the same folds
    losses = [
        _compute_trial_loss(
            candidate,
            data.target,
            codes,
            text_columns,
            resolver,
            options,
            np.random.default_rng(seed),
        )
        for candidate in candidates
    ]
    return candidates[np.argmin(losses)]


def _compute_trial_loss(
    data: TrainingData,
    reference: Target,
    codes: np.ndarray,
    text_columns: TextColumns,
    resolver: ColumnResolver,
    options: FitOptions,
    rng: np.random.Generator,
) -> float:
    """Return a trial's held-out loss, in the units of the ``reference`` target."""
    rows, text = fit_text_terms(
        data, codes, text_columns, resolver, options, rng, lambda: None
    )
    resolver = ColumnResolver(data.table, text.features)
    binned = bin_features(rows, resolver, options)
    constraints = resolver.read_term_constraints(options, binned.axes)
    constraints = text.require_terms(constraints)
    axes = binned.select_boosted_axes(constraints)
    sample = sample_trial_rows(rows.target, axes, rng)
    with open_phases(
        rows, axes, constraints, options, rng, lambda: None, sample
    ) as trial:
        trial.run_trial(options.searches_pairs)
        scores = trial.booster.bags.get_held_out_scores(slice(None))[0]

    if text.terms:
        scores = scores + text.held_out_scores[sample, 0]
    target = text.target.select_rows(sample)

    def convert_to_reference(values: np.ndarray) -> np.ndarray:
        if target.loss.link == "log":
            return (np.exp(target.shift) * values - reference.shift) / reference.scale
        return values

    predictions = apply_inverse_link(target.loss.link, scores.astype(np.float64))
    losses = reference.loss.compute_losses(
        convert_to_reference(target.y), convert_to_reference(predictions)[None]
    )
    return float(np.average(losses, weights=target.weights))
