"""The GA2M estimator: its parameters, and the outline of a fit."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    COLUMN,
    NONE,
    DictOf,
    InstanceOf,
    IntegerRange,
    ListOf,
    Options,
    RealRange,
    make_rng,
)
from skdigest._base.partitions import PartitionedTable
from skdigest._base.progress import track_progress
from skdigest._inputs import HOLIDAYS, Table, read_weights
from skdigest.additive._binning import MAX_PAIR_BINS
from skdigest.additive._estimator import BaseAdditiveEstimator
from skdigest.additive._export.json_format import read_json
from skdigest.additive._fit.holidays import refine_named_days
from skdigest.additive._fit.link_selection import select_link
from skdigest.additive._fit.options import ColumnResolver, FitOptions
from skdigest.additive._fit.outliers import (
    find_outlying_rows,
    mask_extreme_values,
    warn_about_dropped_rows,
)
from skdigest.additive._fit.partitions.reading import OutlierFilter
from skdigest.additive._fit.partitions.training import fit_partitioned_model
from skdigest.additive._fit.text_rows import tokenize_columns
from skdigest.additive._fit.text_terms import fit_text_terms
from skdigest.additive._fit.training import (
    TrainingData,
    bin_features,
    boost_model,
    calibrate_model,
    read_training_data,
)
from skdigest.additive._fit.trends import extrapolate_trends
from skdigest.additive._migrations import migrate_ga2m
from skdigest.additive._model.features import FeatureSchema
from skdigest.additive._model.model import AdditiveModel
from skdigest.additive._target import REGRESSION_LOSSES

_COLUMN_VALUE = InstanceOf(object, "a value of the column")
_COLUMN_VALUES = ListOf(_COLUMN_VALUE) | InstanceOf(range, "a range")
_SIGN = IntegerRange(-1, 1)
_SMOOTHNESS = RealRange(0, brackets="[)")


class GA2M(BaseAdditiveEstimator):
    """A glass-box model: one lookup table per feature, and one per pair of features.

    link(E[y]) = intercept + Σ f(xᵢ) + Σ f(xᵢ, xⱼ). The tables are boosted in eight
    bags, each of which holds out an eighth of the rows to decide when to stop.
    Prefer :class:`GA2MClassifier` and :class:`GA2MRegressor`, whose estimator type
    cross-validation and meta-estimators can see before fitting.

    Parameters
    ----------
    loss : str, default="auto"
        ``"log_loss"`` classifies. ``"squared_error"``, ``"huber"`` and
        ``"quantile"`` regress; so do ``"poisson"``, ``"gamma"`` and ``"tweedie"``,
        with a log link. ``"auto"`` classifies text, categorical, boolean and
        two-valued targets, rejects 3 to 20 distinct integers as ambiguous, and
        takes the squared error for other numbers.
    link : {"identity", "log", "auto"}, default=None
        A regression's link; by default the loss's own. Under ``"log"`` the terms
        multiply. ``"auto"`` takes the one that suits held-out rows, and ``"identity"``
        if y has a negative value.
    quantile : float, default=0.5
        The quantile that ``loss="quantile"`` estimates.
    epsilon : float, default=1.35
        Huber's loss is linear beyond this many residual standard deviations.
    power : float in (1, 2), default=1.5
        The variance of ``loss="tweedie"`` grows with this power of the mean.
    exposure_column : str or int, default=None
        For a log link: a column of X, such as time at risk, that multiplies the
        prediction and is not a feature.
    offset_column : str or int, default=None
        A column of X that is added to the raw score unchanged, such as another model's
        log-odds. Not for more than two classes.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. ``"balanced"`` gives all classes the same
        total.
    interactions : "auto", int or list of pairs, default="auto"
        The number of pairs, or the pairs themselves by column name or index.
        ``"auto"`` keeps as many as held-out rows can distinguish from noise.
    max_terms : int, default=None
        The maximum number of terms, counting main effects and pairs. A pair comes with
        the main effects of its features. Other features then have no term at all.
    required_terms : list of columns or pairs, default=None
        Terms that are always kept. A required main effect is fitted first, so it
        takes the effect that it shares with a correlated feature.
    monotonic_cst : dict or list of {-1, 0, 1}, default=None
        The whole model, pairs included, is non-decreasing (1) or non-increasing (-1) in
        these numeric or ordered categorical features. Not for more than two classes.
    smoothness : float, dict or list, default=None
        A positive value makes a numeric feature's curve a penalised spline: 0.6 is
        pyGAM's default, and a huge value gives a line. ``interactions="auto"``
        leaves such features out.
    bin_edges : dict of lists, default=None
        The only cut points of these numeric features. A bin includes its upper edge.
    special_values : dict of lists, or list, default=None
        Codes such as -999, by column or for all numeric columns. Each has its own bin,
        outside the curve and any constraint.
    holidays : list of dates, or mapping from dates to names, default=None
        Such as ``holidays.US()``. Each name that occurs in training gets an effect.
    trend_extrapolation : {"auto", "constant", "linear"}, default="auto"
        How a date's trend continues after the last training date. ``"auto"`` damps its
        slope as far as forecasts within the training period call for.
    summarized : "auto" or bool, default="auto"
        Whether each row aggregates as many observations as its weight or exposure says.
    max_bins : int, default=1024
        The maximum number of bins of a numeric feature in a main effect.
    max_pair_bins : int, default=64
        The maximum number of bins of a numeric feature in a pair.
    learning_rate : float in (0, 1], default=0.4
        The fraction of each boosting step that is taken.
    l2_regularization : float, default=15
        Each leaf is shrunk as if it had this many more rows with no residual.
    max_iter : int, default=1000
        The maximum number of rounds in each phase of boosting. A round updates every
        term once.
    n_iter_no_change : int, default=6
        A phase ends after this many rounds without a relative gain of ``tol``.
    tol : float, default=1e-4
        The minimum relative decrease of the held-out loss that counts as a gain.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text; each gets a term of word scores if held-out rows
        support it. ``"auto"`` detects them, and None uses no text.
    shuffle : bool, default=True
        False holds out contiguous blocks, for rows in time order.
    n_jobs : int, default=None
        The number of threads for tables of 100,000 rows or more; by default numba's.
        The model does not depend on it.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    intercept_ : float, or ndarray for more than two classes
        The raw score of an average row.
    term_names_ : list of str
        The main effects in column order, those of the dates' calendar parts,
        then the pairs, best first. A feature without effect has a zero term.
    term_features_ : list of tuple of int
        The indices of each term's features.
    term_importances_ : ndarray of shape (n_terms,)
        Each term's mean absolute contribution over the training rows.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of those; a pair's importance is split evenly.
    term_edges_, term_scores_, term_errors_, term_weights_ : list
        Each term's bin edges per axis and, per bin, its score, the score's jackknife
        standard error and the training weight. Bin 0 holds missing values.
        ``term_table`` gives the same with labels, and ``replace_term`` edits it.
    pair_ranking_ : list of (str, str, float)
        Every pair that was measured, with its FAST gain, best first.
    monotonic_cst_ : dict
        By feature index, the sign of each constraint that the model satisfies.
    summarized_ : bool
        Whether the table was treated as a summary.
    dropped_rows_ : ndarray of int
        The indices of the rows that were left out for an extreme target, which only
        the squared error does.
    validation_ : dict or None
        What ``compute_metrics`` gives for held-out rows. An edit removes it.
    backtest_ : dict or None
        For a regression with a date's trend: the ``"errors"``, by horizon, of forecasts
        within the training period. An edit removes it.
    edits_ : list of dict
        The edits that were applied after ``fit``.
    loss_, link_ : str
        The loss that was used, and its link function.
    classes_ : ndarray
        The class labels, sorted.
    n_iter_ : int
        The number of boosting rounds in the model.

    References
    ----------
    Lou, Caruana, Gehrke and Hooker, "Accurate Intelligible Models with Pairwise
    Interactions", KDD 2013.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skdigest import GA2M
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = GA2M(random_state=0).fit(X, y)
    >>> model.loss_
    'squared_error'
    >>> sorted(model.term_names_[i] for i in model.term_importances_.argsort()[-2:])
    ['s1', 's5']
    """

    _encoder_options = {"encoding": "ordinal"}
    _constraints = {
        "loss": Options("auto", "log_loss", *REGRESSION_LOSSES),
        "link": Options("auto", "identity", "log") | NONE,
        "quantile": RealRange(0, 1),
        "epsilon": RealRange(0),
        "power": RealRange(1, 2),
        "exposure_column": COLUMN | NONE,
        "offset_column": COLUMN | NONE,
        "holidays": HOLIDAYS,
        "trend_extrapolation": Options("auto", "constant", "linear"),
        "summarized": BOOLEAN | AUTO,
        "bin_edges": DictOf(_COLUMN_VALUES) | NONE,
        "special_values": DictOf(_COLUMN_VALUES) | ListOf(RealRange(-np.inf)) | NONE,
        "interactions": AUTO | IntegerRange(0) | ListOf(ListOf(COLUMN)),
        "max_terms": IntegerRange(1) | NONE,
        "required_terms": ListOf(COLUMN | ListOf(COLUMN)) | NONE,
        "monotonic_cst": DictOf(_SIGN) | ListOf(_SIGN) | NONE,
        "smoothness": _SMOOTHNESS | DictOf(_SMOOTHNESS) | ListOf(_SMOOTHNESS) | NONE,
        "max_bins": IntegerRange(2, 2**15),
        "max_pair_bins": IntegerRange(2, MAX_PAIR_BINS),
        "learning_rate": RealRange(0, 1, brackets="(]"),
        "l2_regularization": RealRange(0, brackets="[)"),
    }

    def __init__(
        self,
        loss: str = "auto",
        *,
        link: str | None = None,
        quantile: float = 0.5,
        epsilon: float = 1.35,
        power: float = 1.5,
        exposure_column: str | int | None = None,
        offset_column: str | int | None = None,
        class_weight: Any = None,
        interactions: Any = "auto",
        max_terms: int | None = None,
        required_terms: Any = None,
        monotonic_cst: Any = None,
        smoothness: Any = None,
        bin_edges: Any = None,
        special_values: Any = None,
        holidays: Any = None,
        trend_extrapolation: str = "auto",
        summarized: bool | str = "auto",
        max_bins: int = 1024,
        max_pair_bins: int = 64,
        learning_rate: float = 0.4,
        l2_regularization: float = 15.0,
        max_iter: int = 1000,
        n_iter_no_change: int = 6,
        tol: float = 1e-4,
        categorical_features: Any = None,
        text_features: Any = "auto",
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.loss = loss
        self.link = link
        self.quantile = quantile
        self.epsilon = epsilon
        self.power = power
        self.exposure_column = exposure_column
        self.offset_column = offset_column
        self.class_weight = class_weight
        self.interactions = interactions
        self.max_terms = max_terms
        self.required_terms = required_terms
        self.monotonic_cst = monotonic_cst
        self.smoothness = smoothness
        self.bin_edges = bin_edges
        self.special_values = special_values
        self.holidays = holidays
        self.trend_extrapolation = trend_extrapolation
        self.summarized = summarized
        self.max_bins = max_bins
        self.max_pair_bins = max_pair_bins
        self.learning_rate = learning_rate
        self.l2_regularization = l2_regularization
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the main effects and the pairs.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The training rows: numbers, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The labels, or the numbers to predict.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of zero is the same as leaving the row out. Weights are
            relative, except in a table that aggregates rows by X, such as counts by
            class or means by cell. There they are the numbers of observations.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row; the bags then hold out whole entities.
        X_val, y_val, sample_weight_val : like X, y and sample_weight, default=None
            Rows that give ``validation_`` and the intervals, in place of the bags'
            held-out rows. They have no effect on the predictions. After the last
            training date, an interval is the wider of theirs and the backtest's.

        Returns
        -------
        self
            The fitted estimator.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        options = FitOptions.from_parameters(vars(self))
        table = self._record_columns(Table(X))
        weights = read_weights(sample_weight, table.n_rows)

        model = self._fit_without_outliers(table, y, weights, groups, options)
        warn_about_dropped_rows(model.dropped_rows)

        if X_val is not None:
            validation_codes = model.encode_table(self._validate_table(X_val))
            validation_rows = model.score_rows(
                validation_codes, y_val, sample_weight_val
            )
            model = model.record_errors(validation_rows, "X_val")
        self._store_model(model)
        return self

    def _check_partition_support(self) -> None:
        if self.summarized != "auto" and self.summarized:
            raise ValueError(
                "fit_partitions does not support summarized=True, as it treats weights "
                "as relative. Call fit on the summary."
            )

    @atomic_fit
    def _fit_partitions(self, partitions: PartitionedTable) -> Self:
        """Fit on the sample of ``partitions``, and refine the scores on all rows."""
        options = replace(FitOptions.from_parameters(vars(self)), summarized=False)
        rows = partitions.sample.weighted_rows
        table = self._record_columns(Table(rows.X))
        weights = read_weights(rows.weights, table.n_rows)
        data = read_training_data(table, rows.y, weights, rows.groups, options)

        outlier_filter = None
        is_squared_error = data.loss_config.name == "squared_error"
        if is_squared_error and mask_extreme_values(data.target.y).any():
            model = self._fit_without_outliers(
                table, rows.y, weights, rows.groups, options
            )
            outlier_filter = OutlierFilter.from_model(model, rows)
        if outlier_filter is not None:
            weights = weights * ~outlier_filter.mask_outliers(rows)
            data = read_training_data(table, rows.y, weights, rows.groups, options)

        features, codes = self._encode_training_rows(data)
        rng = make_rng(self.random_state)
        name = type(self).__name__
        with track_progress(self.verbose, name, None, "round") as update_progress:
            model = fit_partitioned_model(
                partitions,
                data,
                features,
                codes,
                outlier_filter,
                options,
                rng,
                update_progress,
            )
        warn_about_dropped_rows(model.dropped_rows)
        self._store_model(model)
        return self

    def _fit_without_outliers(
        self,
        table: Table,
        y: Any,
        weights: np.ndarray,
        groups: Any,
        options: FitOptions,
    ) -> AdditiveModel:
        """Refit without the outlying rows, until the model has none."""
        is_dropped = np.zeros(table.n_rows, bool)
        while True:
            data = read_training_data(table, y, weights * ~is_dropped, groups, options)
            features, codes = self._encode_training_rows(data)
            model, codes = self._fit_model(data, features, codes, options)
            outliers = find_outlying_rows(model, codes, data.target)
            if not len(outliers):
                return replace(model, dropped_rows=np.flatnonzero(is_dropped))
            is_dropped[np.flatnonzero(data.row_mask)[outliers]] = True

    def _fit_model(
        self,
        data: TrainingData,
        features: FeatureSchema,
        codes: np.ndarray,
        options: FitOptions,
    ) -> tuple[AdditiveModel, np.ndarray]:
        """Fit a model to the encoded training rows; return it with its own codes."""
        rng = make_rng(self.random_state)
        resolver = ColumnResolver(data.table, features)
        text_columns = tokenize_columns(data, resolver, options)
        data = select_link(data, codes, text_columns, resolver, options, rng)

        name = type(self).__name__
        with track_progress(self.verbose, name, None, "round") as update_progress:
            # Each of the eight bags holds out one fold, to select terms and to stop
            # early. Text is fitted first, and ``rows`` have the target that it leaves.
            rows, text = fit_text_terms(
                data, codes, text_columns, resolver, options, rng, update_progress
            )
            resolver = ColumnResolver(data.table, text.features)
            binned = bin_features(rows, resolver, options)
            constraints = resolver.read_term_constraints(options, binned.axes)

            # Boost the main effects, rank and boost the pairs, keep the useful terms,
            # and average the bags.
            model, held_out_scores = boost_model(
                rows,
                binned,
                text.require_terms(constraints),
                data.loss_config,
                options,
                rng,
                update_progress,
            )

        model, held_out_scores = text.insert_terms(model, held_out_scores, rows.target)
        codes = text.append_scores(codes)
        model, held_out_rows = calibrate_model(
            model, codes, data.target, rows, held_out_scores
        )
        model = refine_named_days(model, codes, data.target)
        model = extrapolate_trends(
            model, codes, data.target, held_out_rows, binned, options
        )
        return model, codes

    def _encode_training_rows(
        self, data: TrainingData
    ) -> tuple[FeatureSchema, np.ndarray]:
        """Fit ``encoder_``; return the features, and the codes of the weighted rows."""
        # An aggregation key would otherwise be excluded as an identifier.
        categorical = data.categorical_columns if data.key_columns else None
        codes = self._fit_encoder(
            data.table,
            data.row_mask,
            categorical,
            target=data.target.compute_responses(),
            holidays=self.holidays,
            projects_text=False,
        )
        if not data.row_mask.all():
            codes = codes[data.row_mask]
        features = FeatureSchema.from_columns(
            self._schema, getattr(self, "feature_names_in_", None), data.fixed_columns
        )
        return features, self._schema.append_calendar_parts(codes)

    @staticmethod
    def from_json(text: str | bytes) -> "GA2M":
        """Rebuild the estimator that wrote ``text`` with ``to_json``.

        Parameters
        ----------
        text : str
            What ``to_json`` returned, in this version or an earlier one.

        Returns
        -------
        GA2M
            The fitted estimator.
        """
        # The subclasses import this module.
        from skdigest.additive.ga2m import GA2MClassifier, GA2MRegressor, GA2MSurvival

        classes = [GA2M, GA2MClassifier, GA2MRegressor, GA2MSurvival]
        estimator: GA2M = read_json(text, classes)
        return estimator

    def _migrate(self, version: int) -> None:
        migrate_ga2m(self.__dict__, version)
