"""Impute missing values in multivariate series with a GRUI network."""

import warnings
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    COLUMN,
    NONE,
    IntegerRange,
    ListOf,
    RealRange,
    make_rng,
)
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.output import SetOutputMixin
from skdigest._inputs import Table, set_table_tags
from skdigest._training.devices import StepCost
from skdigest._training.engine import count_steps
from skdigest._training.threads import default_to_one_thread
from skdigest.impute._core.channels import fit_channel_encoding
from skdigest.impute._core.training import ImputerTrainingConfig
from skdigest.impute._filler import Filler
from skdigest.impute._migrations import migrate_imputer
from skdigest.impute._output import OutputWriter
from skdigest.impute._rows.model import RowModel, fit_row_model
from skdigest.impute._scoring import compute_masked_error
from skdigest.impute._series.model import MAX_BATCH_ROWS, SeriesModel, fit_series_model
from skdigest.impute._summary import summarize_variables
from skdigest.impute._tables.columns import fit_variable_columns
from skdigest.impute._tables.encoded_input import EncodedInput
from skdigest.impute._tables.layout import read_layout
from skdigest.impute._tables.order import (
    fit_row_sorter,
)
from skdigest.impute._tables.resampling import resample_input
from skdigest.impute._tables.sentinels import (
    fit_sentinel_filter,
)
from skdigest.impute.stream import ImputationStream

NO_HISTORY_MESSAGE = (
    "Each series in X has only one row, and transform remembers no earlier rows, so "
    "the fills have no history. Pass the recent rows too, or fit with causal=True and "
    "fill row by row with create_stream()."
)
# Kernel launches per training step; a series is processed step by step.
SERIES_LAUNCHES = 1660
ROW_LAUNCHES = 240


class GRUIImputer(
    SetOutputMixin,
    TransformerMixin,
    BaseTorchEstimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """Impute series from their neighbours in time and from the other variables.

    A recurrent network, whose memory decays with the time since each variable was
    last observed, learns to correct linear interpolation on randomly masked
    cells. Held-out cells choose whether it reads a variable as a level, a difference or
    an angle, and how much of its correction is applied. Where observed cells of the
    rows to fill show that the correction is too large, less of it is applied.

    X is an ordinary table, a long table, a single series with time down the
    rows, an array of shape (n_series, n_times, n_variables), or a list with a frame or
    an array for each series. Columns may hold numbers, text, categories and booleans.
    The output has the same rows in the same order, with observed values unchanged.

    Parameters
    ----------
    id_column : str or int, default=None
        The column that names each row's series. Without it, repeated labels in a pandas
        index are the ids.
    time_column : str or int, default=None
        The column of numeric or datetime timestamps, which may be unsorted and
        irregular. Without it, times in a pandas index are used, also as text; or else
        the row order.
    ordered : "auto" or bool, default="auto"
        Whether a 2-D input without keys is a series. If not, each row is filled
        from itself alone. ``"auto"`` infers it in ``fit``.
    categorical_features : list of str, int or bool, default=None
        Columns of codes that are to be filled as categories, by name, position or mask.
        Text, categorical and boolean columns are found without it.
    text_features : list of str, int or bool, default=None
        Text columns whose topics help to fill the others. They are never filled.
    causal : bool, default=False
        Whether a fill may use earlier rows only, as features for a forecast must.
    keep_keys : bool, default=False
        Whether to return the key columns too. A data frame then gives a data frame.
    add_indicator : bool, default=False
        Whether to append a column of 0 and 1 for each variable that had missing values
        in ``fit``, which marks the filled cells.
    adversarial_weight : float, default=0
        The weight of a GRUI critic, which in the second half of training tries to
        distinguish the generator's draws from real values.
    window : int, default=48
        The rows that the network sees at once. Longer series are covered by
        overlapping windows. Above 24, it is limited to an eighth of the training rows.
    hidden_size : int, default=40
        The width of the recurrent state.
    max_iter : "auto" or int, default="auto"
        The number of training steps; by default 40 to 1,000, by the size of X.
    learning_rate : float, default=0.01
        The optimiser's largest step size.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the job is large enough.
        Series are trained on it, and always filled on the CPU.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    ordered_ : bool
        Whether the rows are treated as series.
    trust_ : float
        The largest fraction of the network's correction that any numeric variable
        gets; ``column_table`` has each one's. 0 means plain interpolation.
    widening_ : float
        The factor on the scale of draws with which 90% intervals cover 90% of the
        held-out cells. In series, each variable has a further factor.
    error_factors_ : ndarray of shape (n_variables, n_factors)
        The factor loadings of the errors within a row, which draws reproduce.
    is_constant_ : ndarray of bool of shape (n_variables,)
        For series: the variables that never changed within one, and are kept so.
    period_ : int
        For series: the length of their cycle in steps of time, or 1 if none was found.
    center_, scale_ : ndarray of shape (n_variables,)
        Each variable's median, and its scale without extreme values.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The training loss of each epoch of 25 steps.
    n_iter_ : int
        The number of training steps.

    Notes
    -----
    Each kind of column is filled as follows. Numeric output is float32 if every
    variable is, and otherwise float64.

    - Categories, booleans and columns of two integers get the most probable level, and
      ordered categories the median one. The network distinguishes the 63 most frequent
      levels; rarer ones are drawn by their frequencies. An unseen level is kept, but is
      filled in only as a series' own constant.
    - Integers, and up to 20 recurring values, get an integer or one of those values.
      Above 2⁵³, only observed values, constants and levels are exact.
    - Numeric text comes back as floats.
    - Dates get a date. Without a time key, set ``ordered``, or the column is refused as
      a likely key.
    - A variable that is constant within each series gets that series' value, or one
      value for all its rows. With ``causal=True``, it may change once, when the series
      first shows it.
    - A variable that was empty or constant in training is interpolated, and its draws
      do not vary. If a series never shows it, it gets that constant, or 0.
    - Identifiers, free text, and categorical columns that were empty in training pass
      through, with their missing values.

    A variable of a series is read as a *difference* if it changes at over a tenth of
    its readings and is monotonic or drifts. It is read as an *angle* if it lies within
    360 or 2π and circular interpolation is clearly better; fills and ``score`` then
    take the shorter arc. Otherwise it is a *level*. A fill stays within the training
    range unless the variable drifts or its neighbours have left that range. A variable
    that was never negative stops at 0.

    A monotonic variable stays monotonic in fills and draws. Up to 1% of its changes may
    be resets, and an outage across a reset is not constrained. Causal fills continue
    the recent rate, so if a meter stalls during an outage, the next reading lies below
    them. Use ``causal=False`` if the completed column must never decrease.

    A sentinel is a conventional code (-99, ±999, ±9999 and so on, or the limit of a
    16-bit or 32-bit integer), or one of a variable's eight most frequent extreme values
    in ``fit``, where the variable cannot plausibly have reached it. Other codes count
    as readings.

    Interpolating a table that is sorted by class would leak the label. So
    ``ordered="auto"`` compares rows within the classes of ``y``; without ``y``, runs of
    rows that do not drift raise an error that asks for ``ordered``. Rows with the same
    id and time stay separate. Their order matters only if ``causal=True``, or if
    ``fit`` found such rows to be in sequence.

    With ``window=48``, one window is probed every 12 rows after up to 768 training
    rows, every 157 after 10,000, and every 768 after 50,000 or more. A shorter series
    is not probed. The densest probes evaluate up to three times as many windows as the
    fills. They never raise a trust, narrow an interval or change ``column_table``, and
    a causal fill uses only earlier ones.

    References
    ----------
    Luo, Cai, Zhang, Xu and Yuan, "Multivariate Time Series Imputation with
    Generative Adversarial Networks", NeurIPS 2018.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import GRUIImputer
    >>> time = np.arange(200) / 5
    >>> X = np.column_stack([np.sin(time), np.cos(time)])
    >>> X[50:53, 0] = np.nan
    >>> filled = GRUIImputer(random_state=0).fit_transform(X)
    >>> bool(np.abs(filled[:, 0] - np.sin(time)).max() < 0.05)
    True
    """

    ordered_: bool
    has_missing_: np.ndarray

    _constraints = {
        "text_features": ListOf(COLUMN | BOOLEAN) | NONE,
        "id_column": COLUMN | NONE,
        "time_column": COLUMN | NONE,
        "ordered": AUTO | BOOLEAN,
        "causal": BOOLEAN,
        "keep_keys": BOOLEAN,
        "add_indicator": BOOLEAN,
        "adversarial_weight": RealRange(0, brackets="[)"),
        "window": IntegerRange(2, 10_000),
        "max_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        *,
        id_column: str | int | None = None,
        time_column: str | int | None = None,
        ordered: bool | str = "auto",
        categorical_features: Any = None,
        text_features: Any = None,
        causal: bool = False,
        keep_keys: bool = False,
        add_indicator: bool = False,
        adversarial_weight: float = 0.0,
        window: int = 48,
        hidden_size: int = 40,
        max_iter: int | str = "auto",
        learning_rate: float = 0.01,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.id_column = id_column
        self.time_column = time_column
        self.ordered = ordered
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.causal = causal
        self.keep_keys = keep_keys
        self.add_indicator = add_indicator
        self.adversarial_weight = adversarial_weight
        self.window = window
        self.hidden_size = hidden_size
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    @default_to_one_thread()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn to impute missing values; X need not have any.

        Parameters
        ----------
        X : table, array of shape (n_series, n_times, n_variables), or list of series
            The training data, with NaN or None for missing values.
        y : array-like of shape (n_samples,), default=None
            Labels, which are used only to detect that the rows are sorted by class.

        Returns
        -------
        self
            The fitted estimator.
        """
        layout = read_layout(
            X,
            lambda rows: self._record_columns(Table(rows)),
            id_column=self.id_column,
            time_column=self.time_column,
            reads_keys=bool(self.ordered),
        )
        columns, is_nominal = fit_variable_columns(
            layout,
            self.categorical_features,
            self.text_features,
            accepts_dates=self.ordered != "auto" or layout.times is not None,
        )
        codes = columns.encode_table(layout.table)
        has_missing = np.isnan(codes).any(axis=0)
        codes = columns.drop_unstored_levels(codes)
        if np.isnan(codes).all():
            raise ValueError("X has no observed values to learn from.")
        encoding = fit_channel_encoding(codes, is_nominal, columns.kinds)
        sorter = fit_row_sorter(
            layout,
            encoding.standardize_codes(codes),
            y,
            columns.categorical_indices,
            ordered=self.ordered,
            causal=bool(self.causal),
        )
        order = sorter.sort_rows(layout, codes, encoding.standardize_codes)
        is_quantity = ~is_nominal & (np.array(columns.kinds) == "number")
        sentinels = fit_sentinel_filter(codes, order, is_quantity)
        readings = sentinels.remove_sentinels(codes, order)
        if readings is not codes:
            encoding = fit_channel_encoding(readings, is_nominal, columns.kinds)

        model: RowModel | SeriesModel
        shape = (len(codes), encoding.n_channels)
        if sorter.ordered:
            model, history = fit_series_model(
                readings,
                order,
                encoding,
                self._configure_training(shape, SERIES_LAUNCHES),
                is_nominal=is_nominal,
                causal=bool(self.causal),
                max_window=self.window,
                has_aligned_times=layout.times is not None or layout.is_stack,
            )
        else:
            config = self._configure_training(shape, ROW_LAUNCHES)
            channels = encoding.encode_codes(readings)
            model, history = fit_row_model(channels, encoding, config)

        self._store_state(Filler(columns, sorter, sentinels, model).to_state())
        self.has_missing_ = has_missing
        self.history_ = history
        self.n_iter_ = count_steps(history)
        return self

    def _configure_training(
        self, shape: tuple[int, int], n_launches: int
    ) -> ImputerTrainingConfig:
        """Select the device for channels of ``shape``, and collect the parameters."""
        n_rows, n_channels = shape
        # Each row of a batch is multiplied by about 15 weight matrices.
        matrix_size = self.hidden_size * (self.hidden_size + n_channels)
        n_operations = 15 * min(MAX_BATCH_ROWS, 4 * n_rows) * matrix_size
        step_cost = StepCost(n_operations, n_launches)
        return ImputerTrainingConfig(
            hidden_size=self.hidden_size,
            max_iter=self.max_iter,
            learning_rate=self.learning_rate,
            adversarial_weight=self.adversarial_weight,
            monitoring_options=self._monitoring_options,
            generator=self._start_training(make_rng(self.random_state), step_cost),
        )

    def transform(self, X: Any) -> Any:
        """Return the variables of X with every missing value filled.

        Parameters
        ----------
        X : table, array of series or list of series
            The data to fill, laid out as in ``fit``.

        Returns
        -------
        ndarray, frame or list
            The same rows in the same order, without the key columns unless
            ``keep_keys`` is set. Numbers and booleans give an array of floats. With
            text, categories, dates or very large integers among the variables, with
            ``keep_keys`` or with ``set_output``, a frame gives a frame with its dtypes.
            A list of series gives a list.
        """
        data = self._validate_and_encode(X)
        if self._filler.lacks_history(data):
            warnings.warn(NO_HISTORY_MESSAGE, UserWarning, stacklevel=2)
        filled = self._filler.fill_codes(data.codes, data.order, self.verbose)
        return self._writer.write_fills(data, filled)

    def sample(
        self,
        X: Any,
        n_draws: int = 20,
        random_state: Any = None,
        *,
        as_frame: bool = False,
    ) -> Any:
        """Draw multiple imputations, whose variation reflects the uncertainty.

        Parameters
        ----------
        X : table, array of series or list of series
            The data to fill, laid out as in ``fit``.
        n_draws : int, default=20
            The number of completed copies. Take hundreds for an interval.
        random_state : int, numpy generator or None, default=None
            None selects the imputer's ``random_state``.
        as_frame : bool, default=False
            Whether each draw is a data frame with the dtypes of X; of pandas, unless X
            or ``set_output`` says otherwise.

        Returns
        -------
        ndarray or list
            For numbers and booleans, a stack of ``n_draws`` float arrays, never with
            key columns. For other columns, for series of unequal length, and with
            ``as_frame``, a list of ``n_draws`` results like that of ``transform``.

        See Also
        --------
        skdigest.impute.pool_estimates : Combine the analyses of the draws.
        """
        rng = self._make_sampling_rng(random_state, n_draws=n_draws)
        data = self._validate_and_encode(X)
        draws = islice(self._filler.generate_draws(data, rng), n_draws)
        return self._writer.write_draws(data, draws, as_frame)

    def resample_series(self, X: Any, frequency: Any = "auto") -> tuple[Any, Any]:
        """Return each series on a regular grid of times, with all values filled.

        A grid spans the times of its series. A row within a tenth of a step of a grid
        time gets that time. Other rows inform the fills, but are not returned; of rows
        with the same time, one is returned. Nothing is aggregated. The grid is in phase
        with most rows, and follows calendar days or months if the times do.

        Parameters
        ----------
        X : table or list of series
            The data, laid out as in ``fit``, with a time column or times in its index.
        frequency : "auto", str, timedelta, pandas offset or float, default="auto"
            The step of the grid: a pandas frequency such as ``"15min"`` or ``"MS"``, or
            a number if the times are numbers. ``"auto"`` is the shortest common step of
            X, or the step in ``fit`` if that is shorter.

        Returns
        -------
        resampled : frame, ndarray or list
            The rows sorted by series and time, always with the key columns.
        is_added : ndarray of bool of shape (n_rows,), or a list of them
            Whether each row was absent from X.
        """
        data = self._validate_and_encode(X)
        model = self._filler.model
        if (
            not isinstance(model, SeriesModel)
            or self._filler.sorter.time_kind == "absent"
        ):
            raise ValueError(
                "resample_series needs an imputer that was fitted on series with "
                "times. Set time_column, or pass a frame with a DatetimeIndex."
            )
        data, is_added, codes, order = resample_input(
            data, frequency, model.structure.time_step
        )
        filled = self._filler.fill_codes(codes, order, self.verbose)[: len(is_added)]
        resampled = replace(self._writer, includes_keys=True).write_fills(data, filled)
        return resampled, data.layout.split_series(is_added)

    def create_stream(self) -> ImputationStream:
        """Return an object that fills rows as they arrive, from their series' history.

        An imputer of series must have been fitted with ``causal=True``.

        Returns
        -------
        ImputationStream
            A stream without rows. Its ``transform`` remembers each series' recent
            rows, and gives the fills that this imputer gives on the whole table.
        """
        check_is_fitted(self)
        return ImputationStream(self)

    def column_table(self) -> dict[str, np.ndarray]:
        """Return how each variable is represented, and how well it is filled.

        Returns
        -------
        dict of ndarray of shape (n_variables,)
            Columns for a data frame, with a row for each column of X but the keys:

            - ``"column"`` and ``"kind"``: its name, and what it is read as.
            - ``"representation"``: "level", "difference", "angle", "category",
              "constant" within a series, or "none" if it is not filled.
            - ``"monotonic"``: 1 if its fills never decrease, -1 if they never
              increase, and otherwise 0.
            - ``"trust"``: the fraction of the network's correction that is applied.
            - ``"error"`` and ``"baseline_error"``: the mean absolute error on held-out
              cells, in the column's unit, or the fraction of wrong categories. The
              baseline is linear interpolation, the last value if ``causal``, or a
              Gaussian's conditional mean in an ordinary table. Both are NaN without
              held-out cells, and in a model that was saved before version 0.3.0.
        """
        check_is_fitted(self)
        names = self.column_labels_ or self._writer.input_names.tolist()
        return summarize_variables(self._filler.model, self._filler.columns, names)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Mask a fixed tenth of the observed cells, and score their fills.

        Parameters
        ----------
        X : table, array of series or list of series
            The data, laid out as in ``fit``.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; for a 3-D array or a list, of each series.

        Returns
        -------
        float
            Minus the mean error, so higher is better. A number's error is absolute, in
            units of its variable's scale. A category's is 1 if it is wrong.
        """
        data = self._validate_and_encode(X)
        return -compute_masked_error(self._filler, data, sample_weight, self.verbose)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that ``transform`` gives.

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
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        writer = replace(self._writer, input_names=names)
        return np.array(writer.get_output_names(), object)

    def _validate_and_encode(self, X: Any) -> EncodedInput:
        """Check that X matches the training input, and return it with its codes."""
        check_is_fitted(self)
        sorter = self._filler.sorter
        layout = read_layout(
            X,
            lambda rows: self._check_columns(
                Table.from_new_rows(rows, self.column_labels_)
            ),
            id_column=self.id_column,
            time_column=self.time_column,
            reads_keys=bool(self.ordered),
            time_format=sorter.time_format,
            index_is_id=sorter.index_is_id,
        )
        return self._filler.encode_layout(layout, is_inferred=self.ordered == "auto")

    @property
    def _has_dependent_rows(self) -> bool:
        return getattr(self, "ordered_", False)

    @property
    def _filler(self) -> Filler:
        return self._get_cached(lambda: Filler.from_state(vars(self), self._device))

    @property
    def _writer(self) -> OutputWriter:
        has_keys = len(self._filler.columns.variable_indices) < self.n_features_in_
        return OutputWriter(
            self._filler,
            input_names=self._get_cached(
                lambda: OneToOneFeatureMixin.get_feature_names_out(self), "names"
            ),
            indicator_mask=self.has_missing_ & self.add_indicator,
            includes_keys=self.keep_keys and has_keys,
            library=self._output_library,
        )

    def _migrate(self, version: int) -> None:
        migrate_imputer(self.__dict__, version)

    def _check_state(self) -> None:
        Filler.from_state(vars(self), self._device)

    def __sklearn_tags__(self) -> Tags:
        tags = set_table_tags(super().__sklearn_tags__())
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
