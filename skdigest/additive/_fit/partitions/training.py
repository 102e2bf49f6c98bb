"""The steps of a fit on a partitioned table.

The sample takes the steps of ``GA2M.fit``. Before its bags are averaged, passes over
all rows refine their tables.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skdigest._base.partition_folds import FoldAssigner
from skdigest._base.partitions import PartitionedTable
from skdigest.additive._fit.holidays import refine_named_days
from skdigest.additive._fit.lanes import N_LANES
from skdigest.additive._fit.link_selection import select_link
from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.partitions.history import sample_history
from skdigest.additive._fit.partitions.reading import OutlierFilter, RowReader
from skdigest.additive._fit.partitions.refinement import Refiner
from skdigest.additive._fit.partitions.totals import apply_totals
from skdigest.additive._fit.text_rows import tokenize_columns
from skdigest.additive._fit.text_terms import TextFit, fit_text_terms
from skdigest.additive._fit.training import TrainingData, bin_features, boost_model
from skdigest.additive._fit.trends import extrapolate_trends
from skdigest.additive._model.calibration import compute_intercept_shift
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.metrics import ScoredRows
from skdigest.additive._model.model import AdditiveModel


def fit_partitioned_model(
    table: PartitionedTable,
    data: TrainingData,
    features: FeatureSchema,
    codes: np.ndarray,
    outlier_filter: OutlierFilter | None,
    options: FitOptions,
    rng: np.random.Generator,
    update_progress: Callable[[], object],
) -> AdditiveModel:
    """Fit a model to ``table``, given the ``data`` and ``codes`` of its sample."""
    sample_rows = table.sample.rows.select_rows(data.row_mask)
    column_codes = codes[:, : features.n_columns]
    fold_assigner = FoldAssigner.fit(
        sample_rows, column_codes, N_LANES, options.shuffle, rng
    )
    folds = fold_assigner.assign_rows(sample_rows, column_codes)
    data = data._replace(folds=folds)

    resolver = ColumnResolver(data.table, features)
    text_columns = tokenize_columns(data, resolver, options)
    data = select_link(data, codes, text_columns, resolver, options, rng)
    rows, text = fit_text_terms(
        data, codes, text_columns, resolver, options, rng, update_progress
    )
    rows = rows._replace(folds=folds)  # those of the text may differ
    resolver = ColumnResolver(data.table, text.features)
    binned = bin_features(rows, resolver, options)
    constraints = resolver.read_term_constraints(options, binned.axes)

    reader = RowReader(
        text_model=_make_text_model(data, text),
        shift=data.target.shift,
        scale=data.target.scale,
        class_weights=_compute_class_weights(data),
        fold_assigner=fold_assigner,
        outlier_filter=outlier_filter,
    )
    refiner = Refiner(table, reader, binned, table.sample.counts[data.row_mask])
    model, sample_scores = boost_model(
        rows,
        binned,
        text.require_terms(constraints),
        data.loss_config,
        options,
        rng,
        update_progress,
        refiner.refine_terms,
    )
    model, _ = text.insert_terms(model, sample_scores, rows.target)

    validation_rows = table.validation_sample.weighted_rows
    held_out_rows = refiner.scorer.score_held_out_rows(validation_rows)
    if model.loss_config.name == "quantile":
        model, held_out_rows = _match_quantile(model, held_out_rows)
    model = model.record_errors(held_out_rows, "bags")

    codes = text.append_scores(codes)
    codes, target = sample_history(table, reader, binned, codes, data.target, rng)
    model = refine_named_days(model, codes, target)
    model = extrapolate_trends(model, codes, target, held_out_rows, binned, options)
    shifts_mean = model.loss_config.name not in ("huber", "quantile")
    return apply_totals(model, table, reader, shifts_mean)


def _make_text_model(data: TrainingData, text: TextFit) -> AdditiveModel:
    """Return a model that has only the text terms."""
    target = data.target
    n_classes = 0 if target.classes is None else len(target.classes)
    model = AdditiveModel(
        features=text.features,
        feature_bounds=np.zeros((len(text.features.names), 2)),
        special_values={},
        monotonic_signs={},
        loss_config=data.loss_config,
        link=target.loss.link,
        classes=target.classes,
        intercept=np.zeros(n_classes if n_classes > 2 else ()),
        terms=[],
        pair_ranking=[],
        n_iter=0,
        is_summarized=False,
    )
    return text.insert_terms(model, np.zeros(()), target)[0]


def _compute_class_weights(data: TrainingData) -> np.ndarray | None:
    """Return the factor that ``class_weight`` gave each class; None in a regression."""
    target = data.target
    if target.classes is None:
        return None
    class_weights = np.zeros(len(target.classes))
    class_weights[target.y] = target.weights / data.sample_weight
    return class_weights


def _match_quantile(
    model: AdditiveModel, rows: ScoredRows
) -> tuple[AdditiveModel, ScoredRows]:
    """Shift the model and its held-out ``rows``, so that they cover the quantile."""
    shift = compute_intercept_shift(model.loss, rows.raw_scores, rows.y, rows.weights)
    shifted_rows = rows._replace(raw_scores=rows.raw_scores + shift)
    return replace(model, intercept=model.intercept + shift), shifted_rows
