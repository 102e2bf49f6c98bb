"""The methods of a fitted additive estimator, which delegate to its model object."""

import copy
import operator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skdigest._base.parameters import (
    IntegerRange,
    RealRange,
    check_parameters,
)
from skdigest._estimators.output import SetOutputMixin
from skdigest._estimators.tables import BaseTableEstimator
from skdigest._inputs import (
    LOG_LINK_LOSSES,
    Table,
    fill_absent_keys,
    is_keyed,
    read_vector,
)
from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.export import ONNXExportMixin
from skdigest._onnx.serialization import Output
from skdigest.additive._export.ebm import convert_to_ebm
from skdigest.additive._export.json_format import write_json
from skdigest.additive._export.metadata import EstimatorMetadata
from skdigest.additive._export.onnx import build_onnx_outputs
from skdigest.additive._export.report import render_report, render_summary
from skdigest.additive._export.sql import write_sql
from skdigest.additive._model import editing
from skdigest.additive._model.consistency import check_model
from skdigest.additive._model.explanations import (
    build_feature_table,
    build_reason_table,
    build_term_table,
    compute_column_contributions,
    find_unused_columns,
)
from skdigest.additive._model.metrics import ValidationResult
from skdigest.additive._model.model import AdditiveModel, TermKey
from skdigest.additive._model.scorecard import (
    PointScale,
    build_scorecard,
    compute_points,
)
from skdigest.additive._target import COX_LOSS
from skdigest.preprocessing.table_encoder import replace_schema


class BaseAdditiveEstimator(ONNXExportMixin, SetOutputMixin, BaseTableEstimator):
    """Predicts with, explains, edits and exports the model that ``fit`` stores."""

    loss: str
    monotonic_cst: Any

    # Prediction

    def _is_classifier(self) -> bool:
        return getattr(self, "loss_", self.loss) == "log_loss"

    def _is_regressor(self) -> bool:
        return getattr(self, "loss_", self.loss) not in ("log_loss", COX_LOSS)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class, or the predicted value.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``, or values in the units of y.
        """
        return self._get_model().predict(self._validate_and_encode(X))

    @available_if(_is_classifier)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        return self._get_model().predict_response(self._validate_and_encode(X))

    @available_if(_is_classifier)
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of the second class, or one raw score per class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher means more likely. The columns follow ``classes_``.
        """
        return self.raw_score(X)

    def raw_score(self, X: Any) -> np.ndarray:
        """Return the intercept plus all contributions and any offset.

        With an exposure, this is the log of the rate per unit of it.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Log-odds, the prediction, or under a log link its logarithm.
        """
        return self._get_model().compute_raw_scores(self._validate_and_encode(X))

    @available_if(_is_regressor)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return conformal prediction intervals for a regression.

        They come from held-out errors, are wider where those were larger, and miss
        equally often on both sides. Under a log link they are never negative. After the
        last training date they come from ``backtest_``, and widen with the horizon.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        coverage : float, default=0.9
            The fraction of true values that the intervals should contain.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper bounds, in the units of y.
        """
        codes = self._validate_and_encode(X)
        check_parameters(
            "predict_interval", {"coverage": coverage}, {"coverage": RealRange(0, 1)}
        )
        return self._get_model().predict_interval(codes, coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            The fraction of correct labels, or R² in the units of y for every loss. At
            most 1.
        """
        predictions = self.predict(X)
        if self._is_regressor():
            return float(r2_score(y, predictions, sample_weight=sample_weight))
        # accuracy_score rejects two classes such as 0.5 and 1.5.
        is_correct = predictions == read_vector(y, len(predictions))
        return float(np.average(is_correct, weights=sample_weight))

    def compute_metrics(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> ValidationResult:
        """Measure the model on any rows, without changing it.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        dict
            Like ``validation_``: the metrics by name (``"figures"``), and for each
            decile of the prediction its ``"share"`` of the weight and its
            ``"predicted"`` and ``"observed"`` means.
        """
        model = self._get_model()
        rows = model.score_rows(self._validate_and_encode(X), y, sample_weight)
        return model.measure_rows(rows, "X")

    # Explanation

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of ``term_importances_``; a pair's is split evenly."""
        return self._get_model().column_importances.copy()

    @property
    def term_names_(self) -> list[str]:
        """Each term's name: a feature's, or two joined by " & "."""
        return list(self._get_model().term_names)

    @property
    def term_importances_(self) -> np.ndarray:
        """Each term's mean absolute contribution over the training rows."""
        return self._get_model().term_importances.copy()

    def column_table(self) -> dict[str, np.ndarray]:
        """Return how each column of X is read.

        Returns
        -------
        dict of ndarray of shape (n_features_in_,)
            Columns for a data frame: the ``"column"``'s name, its ``"kind"``, what it
            is ``"read_as"`` in words, whether it is ``"used"``, and whether it
            ``"has_missing"`` values. A text column without a term is not used.
        """
        table = super().column_table()
        model = self._get_model()
        for column in range(model.features.n_columns):
            if model.features.is_text(column) and column not in model.text_terms:
                table["used"][column] = False
                table["read_as"][column] = "left out"
        return table

    def term_table(self, term: TermKey) -> dict[str, np.ndarray]:
        """Return a term's lookup table as columns, ready for a data frame.

        Each row is a bin, or for a pair a cell. A numeric bin holds the values above
        ``"lower"``, up to and including ``"upper"``. The bins of a text column are its
        tokens, from the most important: a text adds the scores of its distinct known
        tokens, divided by the square root of their number, and that of "(every row)".

        Parameters
        ----------
        term : str, int or tuple
            A term's name, its index in ``term_names_``, or its features.

        Returns
        -------
        dict of ndarray
            The ``"bin"`` label with its ``"lower"`` and ``"upper"`` bounds; for a
            pair, the same three with ``_2`` for its second feature; with more than two
            classes, the ``"class"``; then the ``"score"``, its standard ``"error"``,
            and the ``"weight"`` of the training rows.
        """
        model = self._get_model()
        return build_term_table(model, model.find_term(term))

    def feature_table(self, X: Any) -> dict[str, np.ndarray]:
        """Return the values that the terms look up, ready for a data frame.

        Numbers are parsed, times are seconds, and categories are written as in
        ``fit``; those that the model does not store are "(other)". After the columns
        of X come each date's calendar parts.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            The values of each feature, by its name.
        """
        codes = self._validate_and_encode(X)
        features = self._get_model().features
        return build_feature_table(features, self._validate_table(X), codes)

    def contributions(self, X: Any) -> np.ndarray:
        """Return what each term adds to each row's raw score.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_terms)
            In the units of ``raw_score`` and the order of ``term_names_``. With more
            than two classes there is a last axis of classes.
        """
        model = self._get_model()
        contributions = model.compute_contributions(self._validate_and_encode(X))
        return contributions if model.is_multiclass else contributions[..., 0]

    def feature_contributions(self, X: Any, label: Any = None) -> Any:
        """Return what each column of X adds to each row's raw score.

        Each feature of a pair gets half of it, and a date gets the terms of its parts.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        label : class label, default=None
            With more than two classes, the one to report. A frame needs it.

        Returns
        -------
        ndarray or frame of shape (n_samples, n_features)
            A row sums to ``raw_score`` less ``intercept_``. With more than two classes
            and no ``label``, there is a last axis of classes.
        """
        model = self._get_model()
        codes = self._validate_and_encode(X)
        contributions = compute_column_contributions(model, codes, label)
        if contributions.ndim > 2 and self._output_library != "default":
            raise ValueError(
                "A frame holds the contributions to one class: pass label."
            )
        return self._wrap_output(contributions, model.features.column_names, X)

    def reasons(
        self, X: Any, n: int = 4, *, adverse: Any = None
    ) -> dict[str, np.ndarray]:
        """Return the features that count most against each row.

        A feature counts against a row if it moves the row from the training average
        towards the adverse outcome.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        n : int, default=4
            The maximum number of reasons for each row.
        adverse : class label, "high" or "low", default=None
            The adverse outcome; by default the second of two classes, or ``"high"`` for
            a regression.

        Returns
        -------
        dict of ndarray
            Columns for a data frame, with one entry per reason: the ``"row"``'s
            index, a ``"rank"`` from 1, the ``"feature"``, its ``"value"`` in X, and
            its ``"contribution"`` to the raw score. If the model uses text, ``"words"``
            lists the most adverse tokens of a text.
        """
        check_parameters("reasons", {"n": n}, {"n": IntegerRange(1)})
        codes = self._validate_and_encode(X)
        return build_reason_table(
            self._get_model(), self._validate_table(X), codes, n, adverse
        )

    def scorecard(
        self, points: float = 600, odds: float = 50, points_to_double: float = 20
    ) -> dict[str, np.ndarray]:
        """Return the model as a scorecard of integer points, or of relativities.

        A row's score is the points of the ``"(base)"`` entry plus those of its bin in
        each term. Under a log link each bin has a relativity instead, which multiplies
        the base and is 1 for each main effect's most frequent bin.

        Parameters
        ----------
        points : float, default=600
            The points of a row at the given odds.
        odds : float, default=50
            The odds against the second class, to 1, at which a row scores ``points``.
        points_to_double : float, default=20
            The points that a row gains each time that those odds double.

        Returns
        -------
        dict of ndarray
            Columns for a data frame: the ``"term"``, its bin as in ``term_table``, and
            the ``"points"`` or the ``"relativity"``. Neighbouring bins with equal
            points are merged.
        """
        scale = PointScale(points, odds, points_to_double)
        return build_scorecard(self._get_model(), scale)

    def points(
        self,
        X: Any,
        points: float = 600,
        odds: float = 50,
        points_to_double: float = 20,
    ) -> np.ndarray:
        """Return each row's total on the ``scorecard``, with that of any offset.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        points : float, default=600
            The points of a row at the given odds.
        odds : float, default=50
            The odds against the second class, to 1, at which a row scores ``points``.
        points_to_double : float, default=20
            The points that a row gains each time that those odds double.

        Returns
        -------
        ndarray of shape (n_samples,)
            The points. More means that the second class is less likely.
        """
        scale = PointScale(points, odds, points_to_double)
        return compute_points(self._get_model(), self._validate_and_encode(X), scale)

    # Editing

    def drop_term(self, term: TermKey) -> Self:
        """Return a copy of the model without a term.

        It warns if that is a main effect, and other terms still use its column.

        Parameters
        ----------
        term : str, int or tuple
            A term's name, its index in ``term_names_``, or its features.

        Returns
        -------
        GA2M
            The edited copy. This model is unchanged.
        """
        return self._copy_with_model(editing.drop_term(self._get_model(), term))

    def drop_feature(self, feature: int | str) -> Self:
        """Return a copy of the model without any term that uses a feature.

        For a date, the terms of its calendar parts are removed too. A dict of values
        and the exports do not need the column; a frame or an array keeps it.

        Parameters
        ----------
        feature : str or int
            A column of X, by name or index.

        Returns
        -------
        GA2M
            The edited copy. This model is unchanged.
        """
        return self._copy_with_model(editing.drop_feature(self._get_model(), feature))

    def scale_term(self, term: TermKey, factor: float) -> Self:
        """Return a copy of the model in which a term's scores are multiplied.

        Parameters
        ----------
        term : str, int or tuple
            A term's name, its index in ``term_names_``, or its features.
        factor : float
            The multiplier; 0.5 halves the term's effect on the raw score.

        Returns
        -------
        GA2M
            The edited copy. This model is unchanged.
        """
        edited = editing.scale_term(self._get_model(), term, factor)
        return self._copy_with_model(edited)

    def replace_term(self, term: TermKey, scores: Any) -> Self:
        """Return a copy of the model with other scores for a term.

        Parameters
        ----------
        term : str, int or tuple
            A term's name, its index in ``term_names_``, or its features.
        scores : array-like
            Shaped like the term's entry in ``term_scores_``, or like the ``"score"``
            column of ``term_table``. They are used unchanged, without centring, and
            their standard errors are 0.

        Returns
        -------
        GA2M
            The edited copy. This model is unchanged.
        """
        edited = editing.replace_term(self._get_model(), term, scores)
        return self._copy_with_model(edited)

    def recalibrate(
        self, X: Any, y: Any, sample_weight: Any = None, *, scale: bool = True
    ) -> Self:
        """Return a copy that is calibrated on new rows, such as after an edit.

        ``validation_`` and the intervals then come from these rows, so they should be
        ones that ``fit`` has not seen.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.
        y : array-like of shape (n_samples,)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        scale : bool, default=True
            Whether to fit one positive factor for all terms, besides a new intercept.

        Returns
        -------
        GA2M
            The recalibrated copy. This model is unchanged.
        """
        model = self._get_model()
        codes = self._validate_and_encode(X)
        edited = editing.recalibrate_model(model, codes, y, sample_weight, scale)
        return self._copy_with_model(edited)

    def _copy_with_model(self, model: AdditiveModel) -> Self:
        """Return an independent copy of the estimator that holds an edited model."""
        estimator = copy.deepcopy(self)
        if model.monotonic_signs != estimator.monotonic_cst_:
            # The parameter must not claim a constraint that the edit violated.
            signs: dict[Any, int] = dict(model.monotonic_signs)
            if hasattr(self, "feature_names_in_"):
                names = model.features.names
                signs = {names[feature]: sign for feature, sign in signs.items()}
            estimator.monotonic_cst = signs or None
        estimator._store_model(copy.deepcopy(model))
        return estimator

    # Export

    def to_json(self) -> str:
        """Return the whole model as JSON text, which ``from_json`` reads back.

        Returns
        -------
        str
            The JSON text.
        """
        return write_json(self._get_model(), self._get_metadata())

    def to_sql(
        self,
        method: str = "predict",
        label: Any = None,
        table: str | None = None,
        *,
        dialect: str | None = None,
    ) -> str:
        """Return an SQL expression over the columns of X.

        A row with a cell that cannot be read gives NULL.

        Parameters
        ----------
        method : {"predict", "predict_proba", "raw_score"}, default="predict"
            The method whose result the expression gives.
        label : class label, default=None
            The class whose probability or raw score is returned. With two classes it is
            the second by default.
        table : str, default=None
            A table's name or alias, to put before each column.
        dialect : {"sqlite", "duckdb", "postgresql", "mysql", "mariadb"}, default=None
            By default the expression runs in SQLite and in DuckDB.

        Returns
        -------
        str
            One expression, to put after ``SELECT``.
        """
        return write_sql(self._get_model(), method, label, table, dialect)

    def to_onnx(self, *, contributions: bool = False) -> Any:
        """Return the model as an ONNX graph. It needs the ``onnx`` extra.

        Each column that the model uses is a one-dimensional input of its name: doubles
        with NaN if missing, or for categories that are text, strings with "". Dates and
        times are seconds. The outputs are ``predictions`` and, for a classifier,
        ``probabilities``.

        Parameters
        ----------
        contributions : bool, default=False
            Whether to add the output ``contributions``, which is that of the method.

        Returns
        -------
        onnx.ModelProto
            The graph. Its metadata has the ``"terms"`` and any ``"classes"``, as JSON.
        """
        metadata = {"terms": self.term_names_}
        return self._build_onnx_model(metadata, contributions=contributions)

    def _build_onnx_outputs(
        self, source: ColumnSource, contributions: bool = False
    ) -> dict[str, Output]:
        return build_onnx_outputs(self._get_model(), source, contributions)

    def to_interpret(self) -> Any:
        """Return the model as an interpret ``ExplainableBoosting*`` estimator.

        It reads numbers and categories; for a table with dates or with numbers as
        text, give it ``feature_table(X)``. With an exposure it predicts the rate, and
        it takes an offset as ``init_score``.

        Returns
        -------
        ExplainableBoostingClassifier or ExplainableBoostingRegressor
            A fitted estimator with the same predictions.
        """
        return convert_to_ebm(self._get_model())

    def to_html(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        title: str = "GA2M model report",
    ) -> str:
        """Return a report as one self-contained page. It needs the ``plot`` extra.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), default=None
            The rows whose metrics are reported; by default those of ``validation_``.
        y : array-like of shape (n_samples,), default=None
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        title : str, default="GA2M model report"
            The heading of the page.

        Returns
        -------
        str
            The HTML, with its images embedded.
        """
        if (X is None) != (y is None):
            raise ValueError("X and y must be given together. Pass a title as title=.")
        model = self._get_model()
        if X is not None:
            model = replace(model, validation=self.compute_metrics(X, y, sample_weight))
        return render_report(model, self._get_metadata(), self.column_table(), title)

    def _repr_html_inner(self) -> str:
        return str(super()._repr_html_inner()) + self._render_summary()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if "text/html" in bundle:
            bundle["text/html"] += self._render_summary()
        return bundle

    def _render_summary(self) -> str:
        if not hasattr(self, "term_scores_"):
            return ""
        return render_summary(self._get_model(), self._get_metadata())

    def _get_metadata(self) -> EstimatorMetadata:
        return EstimatorMetadata(
            class_name=type(self).__name__,
            parameters=self.get_params(),
            has_feature_names=hasattr(self, "feature_names_in_"),
            column_labels=self.column_labels_,
            skdigest_version=self.skdigest_version_,
        )

    # Fitted state

    def _store_model(self, model: AdditiveModel) -> None:
        """Set the fitted attributes. An unused level may be personal data."""
        model = model.drop_unused_levels()
        encoder = replace_schema(self.encoder_, model.features.schema)
        self._store_state(model.to_state() | {"encoder_": encoder})

    def _get_model(self) -> AdditiveModel:
        """Return the cached model object of the fitted attributes."""
        if not hasattr(self, "term_scores_"):  # check_is_fitted is slow
            check_is_fitted(self, "term_scores_")
        # A user may have assigned to an attribute, or to an entry of term_scores_.
        sources = [*vars(self).values(), *self.term_scores_]
        model, cached_sources = self._get_cached(
            lambda: (AdditiveModel.from_state(vars(self)), sources)
        )
        has_same_length = len(sources) == len(cached_sources)
        if has_same_length and all(map(operator.is_, sources, cached_sources)):
            return model
        self._clear_cache()
        return self._get_model()

    def _validate_table(self, X: Any) -> Table:
        """Like the base method, but a dict needs no key for a column without terms."""
        if is_keyed(X) and hasattr(self, "term_scores_") and self.column_labels_:
            model = self._get_model()
            columns = self._get_cached(lambda: find_unused_columns(model), "unused")
            X = fill_absent_keys(X, [self.column_labels_[j] for j in columns])
        return super()._validate_table(X)

    def _validate_and_encode(self, X: Any) -> np.ndarray:
        return self._get_model().encode_table(self._validate_table(X))

    def _check_state(self) -> None:
        check_model(self._get_model())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        loss = getattr(self, "loss_", self.loss)
        if loss == "log_loss":
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags()
        elif loss not in ("auto", COX_LOSS):
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags()
            tags.target_tags.positive_only = loss in LOG_LINK_LOSSES
        return tags
