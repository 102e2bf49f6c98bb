"""Encode a mixed table as numbers."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator, atomic_fit
from skdigest._base.parameters import BOOLEAN, IntegerRange, Options, resolve_auto
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._inputs import (
    EXCLUDED_KINDS,
    HOLIDAYS,
    MAX_CATEGORIES,
    TEXT_COMPONENTS,
    LevelOptions,
    OneHotEncoding,
    Schema,
    Table,
    compute_indicator_fractions,
    extend_calendar,
    fit_encoding,
    fit_schema,
    set_table_tags,
)
from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.encoding import expand_features
from skdigest._onnx.export import ONNXExportMixin
from skdigest._onnx.features import encode_features
from skdigest._onnx.serialization import Output
from skdigest.preprocessing._migrations import migrate_table_encoder
from skdigest.preprocessing._summary import summarize_schema


class TableEncoder(ONNXExportMixin, TransformerMixin, Estimator):
    """Turn a table of numbers, text, dates and missing values into a float matrix.

    Numbers, booleans, dates and times (as seconds) are numeric, and so is text that
    represents them, such as ``"$1,200.50"`` or ``"Jan 05, 2020"``. Other text and
    categorical dtypes are categories. Free text, and strings with many spellings, give
    the leading components of their TF-IDF vectors. Identifiers are left out.
    ``column_table`` shows how each column was read.

    Parameters
    ----------
    categorical_features : list of str, int or bool, default=None
        Further columns to treat as categories, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text, by name, position or mask. ``"auto"`` detects them,
        unless the encoding is ``"ordinal"``. None or an empty list uses no text.
    text_components : int, default=64
        The most components of one text column; it has at most one for five rows.
    encoding : {"onehot", "ordinal"}, default="onehot"
        ``"onehot"`` leaves no NaN. Numeric columns and text components come first,
        standardised and with missing values at the mean. Then come indicators: of a
        missing value, for each column that had one in training; of each common
        category; and of any other. A column that was constant in training gives 1
        where it differs, else 0.
        Last come harmonics of each date's hour, weekday and season, and its holidays.
    scaling : {"standard", "robust"}, default="standard"
        For ``"onehot"``. ``"robust"`` first compresses heavy tails with asinh, so that
        a few extreme values do not dominate the scale.
    max_categories : int, default=64
        The most categories of one column that get an indicator of their own.
        A category seen only once never does.
    date_trend : bool, default=True
        For ``"onehot"``. False gives 0 for a date itself, and keeps only its harmonics.
    holidays : list of dates, or mapping from dates to names, default=None
        Such as ``holidays.US()``. Each name that occurs in training gets an indicator.

    Attributes
    ----------
    kinds_ : list of str
        Each column's kind: "number", "numeric text", "date", "time", "duration",
        "category", "identifier" or "free text".
    formats_ : list of dict
        Each column's kind and format, such as its unit or time zone.
    categories_ : list of (list of str or None)
        Each column's categories, most frequent first; None for a numeric column. For
        ``"onehot"``, only those with an indicator are stored. For ``"ordinal"``, those
        of an ordered dtype are all there, in their order.
    category_counts_ : list of (ndarray or None)
        The training rows of each category.
    mean_, scale_ : ndarray of shape (n_features_in_,)
        For ``"onehot"``: each numeric column's mean and standard deviation (0 if
        constant), taken after the asinh if there is one.
    bounds_ : ndarray of shape (2, n_features_in_)
        The lowest and highest finite code of each column in training.
    calendar_ : list of (int, str)
        A date's column index with the name of a part, such as "weekday", for each part
        that its resolution and span support.
    has_missing_ : ndarray of shape (n_features_in_,)
        Whether the column had missing values in training.
    text_projections_ : dict of dict
        By the index of a text column: its ``"vocabulary"`` of tokens that occur in five
        rows, their ``"idf"``, and their ``"loadings"`` on each component. Except for
        ``kinds_``, the attributes that describe each column end with these components.

    Examples
    --------
    >>> from skdigest import TableEncoder
    >>> rows = [[1.0, "a"], [3.0, "a"], [None, "b"], [2.0, "b"]]
    >>> encoder = TableEncoder().fit(rows)
    >>> encoder.get_feature_names_out().tolist()
    ['x0', 'x0 is missing', 'x1=a', 'x1=b', 'x1 is other']
    >>> encoder.transform([[2.0, "b"], [None, "new"]])
    array([[0., 0., 0., 1., 0.],
           [0., 1., 0., 0., 1.]])
    """

    formats_: list[dict[str, Any]]
    categories_: list[list[str] | None]
    calendar_: list[tuple[int, str]]
    category_counts_: list[Any]
    indicator_fractions_: dict[int, np.ndarray]
    bounds_: Any
    mean_: np.ndarray

    _constraints = {
        "encoding": Options("onehot", "ordinal"),
        "scaling": Options("standard", "robust"),
        "max_categories": IntegerRange(1),
        "text_components": IntegerRange(1),
        "date_trend": BOOLEAN,
        "holidays": HOLIDAYS,
    }

    def __init__(
        self,
        *,
        categorical_features: Any = None,
        text_features: Any = "auto",
        text_components: int = TEXT_COMPONENTS,
        encoding: str = "onehot",
        scaling: str = "standard",
        max_categories: int = MAX_CATEGORIES,
        date_trend: bool = True,
        holidays: Any = None,
    ) -> None:
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.text_components = text_components
        self.encoding = encoding
        self.scaling = scaling
        self.max_categories = max_categories
        self.date_trend = date_trend
        self.holidays = holidays

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, categories and scale.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The training rows: numbers, text, dates and missing values.
        y : None, default=None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit_and_encode(Table(X))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the encoded table.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, n_encoded)
            Floats. ``get_feature_names_out`` names the columns.
        """
        check_is_fitted(self)
        table = read_new_rows(self, X)
        schema = get_schema(self)
        if self.encoding == "ordinal":
            return schema.encode_table(table, localize=False).copy()
        return get_encoding(self).expand_codes(schema.encode_table(table))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the encoded columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input's columns; they must match those of ``fit``, if it had
            any.

        Returns
        -------
        ndarray of str of shape (n_columns,)
            The names, in the order of the columns.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if self.encoding == "ordinal":
            return get_schema(self).get_code_names(names)
        return np.array(get_encoding(self).get_feature_names(names), dtype=object)

    @property
    def kinds_(self) -> list[str]:
        """Each column's kind."""
        formats = self.formats_[: self.n_features_in_]
        return [column_format["kind"] for column_format in formats]

    def column_table(self) -> dict[str, np.ndarray]:
        """Return how each column is read.

        Returns
        -------
        dict of ndarray of shape (n_features_in_,)
            Columns for a data frame: the ``"column"``'s name, its ``"kind"``, what it
            is ``"read_as"`` in words, whether it is ``"used"``, and whether it
            ``"has_missing"`` values.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self).tolist()
        return summarize_schema(get_schema(self), self.column_labels_ or names)

    @atomic_fit
    def _fit_and_encode(
        self,
        table: Table,
        training_mask: np.ndarray | None = None,
        min_extra_count: float | None = None,
        identifiers: Sequence[int] = (),
        target: np.ndarray | None = None,
        projects_text: bool = True,
    ) -> np.ndarray:
        """Fit on the rows in ``training_mask``; return the codes of all rows."""
        rows = (
            slice(None)
            if training_mask is None or training_mask.all()
            else training_mask
        )
        self._record_columns(table)
        is_ordinal = self.encoding == "ordinal"
        if min_extra_count is None:
            min_extra_count = 1 if is_ordinal else math.inf
        options = LevelOptions(
            self.max_categories, min_extra_count, keeps_order=is_ordinal
        )
        text_features = self.text_features
        if is_ordinal and projects_text:  # by default it gives one output per column
            text_features = resolve_auto(text_features, None)
        schema, codes = fit_schema(
            table,
            self.categorical_features,
            rows,
            options,
            identifiers,
            text_features,
            self.text_components if projects_text else 0,
        )
        for column_format in schema.formats:
            if column_format["kind"] == "date" and not self.date_trend:
                column_format["trend"] = False
        if "date" in schema.kinds or self.holidays is not None:
            schema = extend_calendar(schema, codes[rows], target, self.holidays)
        state = to_fitted_attributes(schema)
        if self.encoding == "onehot":
            is_robust = self.scaling == "robust"
            encoding = fit_encoding(schema, codes[rows], is_robust, self.max_categories)
            state |= to_fitted_attributes(encoding)
            del state["schema_"]
        self._store_state(state)
        return codes

    def _build_onnx_outputs(self, source: ColumnSource) -> dict[str, Output]:
        schema = get_schema(self)
        columns = range(len(schema.formats))
        if self.encoding == "ordinal":
            codes = encode_features(source, schema, columns).select_features(columns)
            return {"codes": Output(codes, (len(columns),))}
        features = range(len(columns) + len(schema.calendar))
        encoding = get_encoding(self)
        encoded = expand_features(encode_features(source, schema, features), encoding)
        return {"encoded": Output(encoded, (encoding.width,))}

    def _migrate(self, version: int) -> None:
        migrate_table_encoder(self.__dict__, version)

    def _check_state(self) -> None:
        schema = from_fitted_attributes(Schema, vars(self))
        kinds = schema.kinds
        has_levels = [levels is not None for levels in self.categories_]
        if has_levels != [kind in ("category", *EXCLUDED_KINDS) for kind in kinds]:
            raise ValueError("the columns' kinds and categories do not agree")
        if not schema.has_valid_calendar():
            raise ValueError("the calendar does not match the columns")

    def __sklearn_tags__(self) -> Tags:
        return set_table_tags(super().__sklearn_tags__())


# Other estimators use an encoder through these functions. They check the columns
# themselves, and set_output must not turn their arrays into frames.


def fit_encoder(
    table: Table,
    training_mask: np.ndarray | None = None,
    min_extra_count: float | None = None,
    identifiers: Sequence[int] = (),
    target: np.ndarray | None = None,
    projects_text: bool = True,
    **parameters: Any,
) -> tuple[TableEncoder, np.ndarray]:
    """Fit an encoder on the masked rows; return it with the codes of all rows.

    A model that uses levels without an indicator passes their ``min_extra_count``.
    The columns with an index in ``identifiers`` are left out, whatever they hold. With
    a ``target``, a number for each masked row, dates get the parts that it supports.
    Text is used only if ``text_features`` is passed. Without ``projects_text``, text
    columns are marked in the schema and get no components.
    """
    parameters.setdefault("text_features", None)
    encoder = TableEncoder(**parameters)
    return encoder, encoder._fit_and_encode(
        table, training_mask, min_extra_count, identifiers, target, projects_text
    )


def read_new_rows(encoder: TableEncoder, X: Any) -> Table:
    """Return X as a table, which must have the columns of a fitted encoder."""
    return encoder._check_columns(Table.from_new_rows(X, encoder.column_labels_))


def get_schema(encoder: TableEncoder) -> Schema:
    """Return how a fitted encoder reads tables into codes."""
    return encoder._get_cached(
        lambda: from_fitted_attributes(Schema, vars(encoder)), "schema"
    )


def replace_schema(encoder: TableEncoder, schema: Schema) -> TableEncoder:
    """Return a copy of an ordinal encoder that reads tables by ``schema``."""
    replaced = copy.copy(encoder)
    replaced._store_state(to_fitted_attributes(schema))
    return replaced


def get_encoding(encoder: TableEncoder) -> OneHotEncoding:
    """Return how a fitted one-hot encoder expands codes."""
    return encoder._get_cached(
        lambda: from_fitted_attributes(
            OneHotEncoding, vars(encoder) | {"schema_": get_schema(encoder)}
        ),
        "encoding",
    )


def redact_encoder(
    encoder: TableEncoder,
    n_levels: dict[int, int],
    bounds: np.ndarray,
    cleared_columns: np.ndarray,
) -> TableEncoder:
    """Return a copy of a one-hot encoder without rare levels or the true bounds.

    Column ``j`` keeps its ``n_levels[j]`` most frequent levels. The columns in the
    mask ``cleared_columns`` also lose their mean.
    """
    redacted = copy.deepcopy(encoder)
    redacted.bounds_ = np.where(cleared_columns, 0, bounds)
    redacted.mean_ = np.where(cleared_columns, 0, encoder.mean_)
    for j, level_count in n_levels.items():
        counts = encoder.category_counts_[j][:level_count]
        redacted.categories_[j] = (encoder.categories_[j] or [])[:level_count]
        redacted.category_counts_[j] = counts
        redacted.indicator_fractions_[j] = compute_indicator_fractions(
            counts, encoder.max_categories
        )
    return redacted
