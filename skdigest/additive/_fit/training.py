"""The steps of ``GA2M.fit``, in the order in which it calls them."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from skdigest._inputs import (
    Table,
    find_categorical_columns,
    find_isolated_dates,
    find_text_columns,
    is_free_text,
    read_groups,
)
from skdigest._stats.extremes import compute_column_bounds
from skdigest.additive._binning import (
    MAX_PAIR_BINS,
    Axis,
    get_max_cells,
    make_categorical_axis,
    make_fixed_axis,
    make_numeric_axis,
)
from skdigest.additive._fit.bags import Bags, count_threads
from skdigest.additive._fit.boosting import Booster
from skdigest.additive._fit.dates import (
    find_redundant_features,
    mask_mistyped_calendar_parts,
)
from skdigest.additive._fit.finalization import FittedTerm, finalize_terms
from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.phases import BoostingPhases
from skdigest.additive._fit.rows import (
    TrainingRows,
    assign_rows_to_folds,
    sample_trial_rows,
)
from skdigest.additive._fit.selection import TermConstraints
from skdigest.additive._fit.special_values import (
    extract_special_values,
    restore_special_values,
)
from skdigest.additive._fit.summaries import thin_summary
from skdigest.additive._fit.summary_detection import (
    detect_summary,
    find_aggregation_keys,
)
from skdigest.additive._model.bins import include_float32_rounding
from skdigest.additive._model.calibration import compute_intercept_shift
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.metrics import ScoredRows
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._model.terms import ModelTerm
from skdigest.additive._survival.hazard import fit_baseline_hazard
from skdigest.additive._target import (
    FixedColumns,
    LossConfig,
    Target,
    find_fixed_columns,
    infer_loss_name,
    read_target,
    resolve_link,
)

# With very many classes, memory may reduce the bins per feature down to this.
MIN_BINS = 8
MIN_L2_REGULARIZATION = 1e-3


class TrainingData(NamedTuple):
    """The validated input of ``fit``.

    ``row_mask`` selects the rows of ``table`` that have weight; ``target``,
    ``sample_weight`` and ``groups`` hold only those. A table is a summary if each row
    aggregates many observations, and its ``key_columns`` then identify the rows. With
    ``selects_link``, the target has the identity link and also suits the log link.
    ``folds``, if given, are used as they are.
    """

    table: Table
    loss_config: LossConfig
    selects_link: bool
    fixed_columns: FixedColumns
    feature_columns: list[int]
    categorical_columns: list[int]
    row_mask: np.ndarray
    target: Target
    sample_weight: np.ndarray
    groups: np.ndarray | None
    is_summary: bool
    key_columns: list[int]
    folds: np.ndarray | None = None


class BinnedFeatures(NamedTuple):
    """The binned training rows, and the per-feature settings that the model keeps.

    ``special_axes`` indicate which special value a row has; ``axes`` treat those values
    as missing. ``bounds`` has shape (n_features, 2). ``free_dates`` are the dates
    whose shape no parameter restricts; their special values are their isolated dates.
    """

    features: FeatureSchema
    axes: dict[int, Axis]
    special_axes: dict[int, Axis]
    special_values: dict[int, np.ndarray]
    monotonic_signs: dict[int, int]
    bounds: np.ndarray
    max_bins: int
    free_dates: list[int]
    redundant_features: set[int]

    def select_boosted_axes(self, constraints: TermConstraints) -> dict[int, Axis]:
        """Return all axes but those of the redundant features in no required term."""
        excluded = self.redundant_features.difference(*constraints.required)
        axes = self.axes | self.special_axes
        return {j: axis for j, axis in axes.items() if j not in excluded}


def read_training_data(
    table: Table, y: Any, weights: np.ndarray, groups: Any, options: FitOptions
) -> TrainingData:
    """Validate the arguments of ``fit``, and choose the loss."""
    loss_name = options.loss
    if loss_name == "auto":
        loss_name = infer_loss_name(y, weights > 0)
    link = resolve_link(
        options.link,
        loss_name,
        has_exposure=options.exposure_column is not None,
        has_offset=options.offset_column is not None,
    )
    loss_config = LossConfig(
        loss_name,
        options.quantile,
        options.epsilon,
        options.power,
        link="identity" if link == "auto" else link,
        horizon=options.horizon,
    )
    fixed_columns = find_fixed_columns(
        table, options.exposure_column, options.offset_column
    )
    target, row_mask = read_target(
        table, y, weights, loss_config, fixed_columns, options.class_weight
    )
    groups = read_groups(groups, table.n_rows)
    feature_columns = sorted(set(range(len(table.labels))) - set(fixed_columns.indices))
    categorical_columns = find_categorical_columns(table, options.categorical_features)

    can_be_summary = groups is None and loss_name not in ("huber", "quantile")
    if options.summarized == "auto":
        is_summary = (
            can_be_summary
            and options.shuffle
            and detect_summary(
                table,
                row_mask,
                feature_columns,
                categorical_columns,
                target,
                weights[row_mask],
                fixed_columns.exposure,
            )
        )
    else:
        is_summary = bool(options.summarized)
    if is_summary and not can_be_summary:
        raise ValueError(
            "summarized=True needs groups=None and a loss that models a mean; the loss "
            f"is {loss_name!r}."
        )
    key_columns = []
    if is_summary:
        keys = find_aggregation_keys(table, feature_columns, categorical_columns)
        text_columns = find_text_columns(table, options.text_features)
        if isinstance(options.text_features, str):
            undeclared_keys = set(keys) - categorical_columns
            text_columns = {j for j in undeclared_keys if is_free_text(table, j)}
        key_columns = sorted(set(keys) - text_columns)
    return TrainingData(
        table=table,
        loss_config=loss_config,
        selects_link=link == "auto"
        and bool(0 <= target.original_y.min() < target.original_y.max()),
        fixed_columns=fixed_columns,
        feature_columns=feature_columns,
        categorical_columns=sorted({*categorical_columns, *key_columns}),
        row_mask=row_mask,
        target=target,
        sample_weight=weights[row_mask],
        groups=None if groups is None else groups[row_mask],
        is_summary=is_summary,
        key_columns=key_columns,
    )


def split_into_folds(
    data: TrainingData, codes: np.ndarray, shuffle: bool, rng: np.random.Generator
) -> TrainingRows:
    """Assign each row to a fold or, for a summary, divide it among all folds."""
    if data.folds is not None:
        return TrainingRows(codes, data.target, data.folds)
    if data.is_summary:
        return thin_summary(
            codes, data.feature_columns, data.target, data.sample_weight, rng
        )
    n_columns = len(data.table.labels)
    return assign_rows_to_folds(
        codes, n_columns, data.target, data.groups, shuffle, rng
    )


def bin_features(
    rows: TrainingRows, resolver: ColumnResolver, options: FitOptions
) -> BinnedFeatures:
    """Bin every feature that may have a term, with its constraint and smoothness."""
    features = resolver.features
    special_values = resolver.read_value_lists("special_values", options.special_values)
    signs = resolver.read_settings("monotonic_cst", options.monotonic_cst)
    smoothness = resolver.read_settings("smoothness", options.smoothness)
    n_outputs = 1
    if rows.target.classes is not None and len(rows.target.classes) > 2:
        n_outputs = len(rows.target.classes)
        if signs.any():
            raise ValueError(
                "monotonic_cst is not supported for more than two classes; y has "
                f"{n_outputs}."
            )
    fixed_edges = _read_bin_edges(resolver, options, smoothness)
    bins_in_memory = get_max_cells(n_outputs) // len(features.names)
    max_bins = int(min(options.max_bins, max(bins_in_memory, MIN_BINS)))
    candidates = _find_candidate_features(features, signs, smoothness)
    free_features = [
        j
        for j in candidates
        if not (signs[j] or j in fixed_edges or len(special_values.get(j, ())))
    ]
    free_dates = [j for j in free_features if features.get_kind(j) == "date"]
    codes = rows.codes
    for date in free_dates:
        isolated_dates = find_isolated_dates(codes[:, date])
        if len(isolated_dates):
            special_values[date] = isolated_dates
            codes = mask_mistyped_calendar_parts(features, codes, date, isolated_dates)
    codes, special_axes = extract_special_values(codes, special_values)

    def make_axis(feature: int) -> Axis:
        values = codes[:, feature]
        sign = int(signs[feature])
        levels = features.get_levels(feature)
        if levels is not None:
            return _bin_categories(feature, values, len(levels), sign)
        if feature in fixed_edges:
            return make_fixed_axis(feature, values, fixed_edges[feature], sign)
        return make_numeric_axis(feature, values, max_bins, sign, smoothness[feature])

    n_threads = count_threads(options.n_jobs, len(codes))
    with ThreadPoolExecutor(n_threads) as pool:
        map_features = pool.map if n_threads > 1 else map
        axes = dict(zip(candidates, map_features(make_axis, candidates), strict=True))
    bounds, _ = compute_column_bounds(codes)
    return BinnedFeatures(
        features=features,
        axes=axes,
        special_axes=special_axes,
        special_values=special_values,
        monotonic_signs={
            feature: int(sign) for feature, sign in enumerate(signs) if sign
        },
        bounds=np.nan_to_num(bounds).T,
        max_bins=max_bins,
        free_dates=free_dates,
        redundant_features=find_redundant_features(
            features, codes, free_features, free_dates
        ),
    )


def boost_model(
    rows: TrainingRows,
    binned: BinnedFeatures,
    constraints: TermConstraints,
    loss_config: LossConfig,
    options: FitOptions,
    rng: np.random.Generator,
    update_progress: Callable[[], object],
    refine_terms: Callable[[Booster], int] | None = None,
) -> tuple[AdditiveModel, np.ndarray]:
    """Boost and average the bags; return the model and each row's held-out raw score.

    The held-out scores include any offset and log exposure. ``refine_terms`` may boost
    further before the bags are averaged, and returns the number of its rounds.
    """
    target = rows.target
    axes = binned.select_boosted_axes(constraints)
    start_phases = partial(
        open_phases, rows, axes, constraints, options, rng, update_progress
    )
    with ExitStack() as stack:
        sample = sample_trial_rows(target, axes, rng)
        trial = stack.enter_context(start_phases(sample))
        trial.run_trial(options.searches_pairs)
        selection = trial.select_terms()

        phases = trial
        if trial.booster.bags.n_rows < len(target.y):
            phases = stack.enter_context(start_phases(slice(None)))
            phases.booster.decay_exponent = np.sqrt(
                len(target.y) / trial.booster.bags.n_rows
            )
        held_out_scores = phases.boost_selection(selection)
        if refine_terms is not None:
            phases.n_rounds += refine_terms(phases.booster)
        terms, intercept = finalize_terms(
            phases.booster,
            set(selection.common_terms),
            binned.axes,
            target.weights,
            binned.max_bins,
        )
    terms = restore_special_values(
        terms, binned.special_values, rows.codes, target.weights
    )
    if options.max_terms is not None:
        terms = [
            term
            for term in terms
            if term.scores.any() or term.features in constraints.required
        ]

    # Boosting always has an axis of outputs; the model has one only for softmax.
    outputs = slice(None) if target.loss.link == "softmax" else 0
    model = AdditiveModel(
        features=binned.features,
        feature_bounds=binned.bounds,
        special_values=binned.special_values,
        monotonic_signs=binned.monotonic_signs,
        loss_config=loss_config,
        link=target.loss.link,
        classes=target.classes,
        intercept=(target.shift + target.scale * intercept)[outputs],
        terms=[_unscale_term(term, target.scale, outputs) for term in terms],
        pair_ranking=_name_ranked_pairs(trial, binned.features.names),
        n_iter=phases.n_rounds,
        is_summarized=rows.is_thinned,
    )
    held_out_scores = held_out_scores.astype(np.float64)
    held_out_scores = held_out_scores.T[:, outputs]
    if not target.is_discrete:  # otherwise the scores already include any offset
        fixed_scores = model.fixed_columns.compute_fixed_scores(rows.codes)
        held_out_scores = target.shift + target.scale * held_out_scores + fixed_scores
    return model, held_out_scores


@contextmanager
def open_phases(
    rows: TrainingRows,
    axes: Mapping[int, Axis],
    constraints: TermConstraints,
    options: FitOptions,
    rng: np.random.Generator,
    update_progress: Callable[[], object],
    sample: np.ndarray | slice,
) -> Iterator[BoostingPhases]:
    """Set up boosting on a ``sample`` of the rows, and stop its threads afterwards."""
    folds = rows.folds[sample]
    n_threads = count_threads(options.n_jobs, len(folds))
    with Bags(rows.target.select_rows(sample), folds, n_threads) as bags:
        booster = Booster(
            bags,
            max(options.l2_regularization, MIN_L2_REGULARIZATION),
            options.max_iter,
            options.n_iter_no_change,
            options.tol,
            rng,
            update_progress,
        )
        sample_axes = {
            feature: axis.select_rows(sample) for feature, axis in axes.items()
        }
        yield BoostingPhases(
            booster,
            sample_axes,
            constraints,
            options.learning_rate,
            options.max_pair_bins,
        )


def calibrate_model(
    model: AdditiveModel,
    codes: np.ndarray,
    target: Target,
    rows: TrainingRows,
    held_out_scores: np.ndarray,
) -> tuple[AdditiveModel, ScoredRows | None]:
    """Shift the intercept to match ``target``, and record the held-out errors.

    ``codes`` and ``target`` are the training data before ``split_into_folds``. The
    held-out rows are returned too, if they have errors to record. A survival model gets
    its baseline hazard, which replaces the intercept.
    """
    held_out_y = rows.target.original_y
    held_out_weights = rows.target.original_weights
    has_text_factors = model.link == "log" and bool(model.text_terms)
    if model.is_survival:
        shift = -model.intercept
        baseline_hazard = fit_baseline_hazard(
            target.original_y,
            model.compute_total_scores(codes) + shift,
            target.original_weights,
            target.duration_unit,
        )
        model = replace(model, baseline_hazard=baseline_hazard)
    elif model.loss_config.name == "huber":
        shift = np.zeros(())
    elif model.loss_config.name == "quantile" or has_text_factors:
        # Training residuals would be too small, and word scores that fit the largest
        # training targets would leave the mean of new rows too low.
        shift = compute_intercept_shift(
            target.loss, held_out_scores, held_out_y, held_out_weights
        )
    else:
        raw_scores = model.compute_total_scores(codes)
        shift = compute_intercept_shift(
            target.loss, raw_scores, target.original_y, target.original_weights
        )
    model = replace(model, intercept=model.intercept + shift)
    if rows.is_thinned and not target.is_discrete:
        return model, None  # the errors of aggregates are not those of single rows
    held_out_rows = ScoredRows(
        rows.codes, held_out_scores + shift, held_out_y, held_out_weights
    )
    return model.record_errors(held_out_rows, "bags"), held_out_rows


def _read_bin_edges(
    resolver: ColumnResolver, options: FitOptions, smoothness: np.ndarray
) -> Mapping[int, np.ndarray]:
    fixed_edges = resolver.read_value_lists("bin_edges", options.bin_edges)
    for feature, edges in fixed_edges.items():
        _check_edge_count(edges, "bin_edges")
        # A single number as smoothness applies to the remaining columns.
        if smoothness[feature] and not isinstance(options.smoothness, Real):
            name = resolver.table.columns[feature].name
            raise ValueError(
                f"Column {name} cannot have both bin_edges and smoothness."
            )
    return {
        feature: include_float32_rounding(edges)
        for feature, edges in fixed_edges.items()
    }


def _check_edge_count(edges: np.ndarray, parameter: str) -> None:
    if len(edges) >= MAX_PAIR_BINS:
        raise ValueError(
            f"{parameter} supports columns of up to {MAX_PAIR_BINS} bins; got "
            f"{len(edges) + 1}."
        )


def _bin_categories(feature: int, codes: np.ndarray, n_levels: int, sign: int) -> Axis:
    """Return a categorical axis; under a constraint, each level has its own bin."""
    if not sign:
        return make_categorical_axis(feature, codes)
    edges = np.arange(n_levels) + 0.5
    _check_edge_count(edges, "monotonic_cst")
    return replace(make_fixed_axis(feature, codes, edges, sign), is_categorical=True)


def _find_candidate_features(
    features: FeatureSchema, signs: np.ndarray, smoothness: np.ndarray
) -> list[int]:
    """Return the features that may have a term."""
    candidates = []
    for feature in range(len(features.names)):
        columns = features.get_source_columns(feature)
        is_calendar_part = feature not in columns
        if is_calendar_part and (signs[columns].any() or smoothness[columns].any()):
            continue  # its term would make the date's effect non-monotonic or rough
        if features.is_eligible(feature):
            candidates.append(feature)
    if not candidates:
        raise ValueError(
            "X has only identifiers or free text beside its exposure or offset."
        )
    return candidates


def _unscale_term(term: FittedTerm, scale: float, outputs: slice | int) -> ModelTerm:
    """Convert a term from the scaled target's units to those of the raw score."""
    return ModelTerm(
        features=term.features,
        edges=term.edges,
        scores=scale * term.scores[..., outputs],
        errors=(scale * term.errors[..., outputs]).astype(np.float32),
        weights=term.weights,
    )


def _name_ranked_pairs(
    phases: BoostingPhases, names: list[str]
) -> list[tuple[str, str, float]]:
    """Return each measured pair's feature names and mean gain over the bags."""
    ranking = phases.pair_ranking
    gains = ranking.gains.mean(axis=1).tolist()
    return [
        (names[first], names[second], gain)
        for (first, second), gain in zip(ranking.pairs, gains, strict=True)
    ]
