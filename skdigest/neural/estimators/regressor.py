"""A neural network for regression."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from skdigest._base.parameters import COLUMN, NONE, Options, RealRange
from skdigest._inputs import (
    LOG_LINK_LOSSES,
    Table,
    get_variance_power,
    read_numeric_target,
)
from skdigest.neural._calibration import calibrate_variance
from skdigest.neural._model import NeuralModel
from skdigest.neural._targets import (
    ExposureColumn,
    RateEncoder,
    RegressionCodec,
    TargetCodec,
    TargetStandardizer,
    load_regression_codec,
)
from skdigest.neural._torch_objects import needs_positive_predictions
from skdigest.neural._trainer import EncodedSamples
from skdigest.neural._trend import NetworkTrend, fit_trend
from skdigest.neural.estimators.base import BaseNeuralNetwork, RawSamples


class NeuralRegressor(RegressorMixin, BaseNeuralNetwork):
    """A neural network regressor for mixed tables and for images.

    It predicts one or more targets, in their own units. A table gets an ensemble of
    small networks and images get a convolutional network, unless ``module`` gives your
    own. Inputs are scaled automatically. After the last training date, the level and
    the slope of each series are forecast.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or list of int, default="auto"
        The widths of the dense layers: (64, 32) in each member for tables, and (128,)
        for images.
    loss : str, default="squared_error"
        ``"squared_error"`` or, with a log link, ``"poisson"``, ``"gamma"`` or
        ``"tweedie"``. Early stopping monitors it; ``score`` is R² for every loss.
    power : float in (1, 2), default=1.5
        The variance of ``loss="tweedie"`` grows with this power of the mean.
    exposure_column : str or int, default=None
        For a log link: a column of X, such as time at risk, that multiplies the
        prediction and is not a feature.
    techniques : technique or list of them, default=None
        Such as ``[VariationalDropout(), Pruning()]``, from ``skdigest.neural``. Their
        nested parameters have names like ``techniques__pruning__kept_share``.
    module : torch.nn.Module, its class or a function, default=None
        Your own network, which returns one value for each target. It is given and built
        as for :class:`NeuralClassifier`.
    criterion : torch loss, its class or a function, default=None
        Compares predictions with targets in the units of y, and replaces the squared
        error. One that is undefined for negative predictions gets a log link.
    optimizer : class of a torch optimizer, default=None
        It gets one parameter group and ``lr``; set others as ``optimizer__momentum``.
        By default the ensemble is trained by SOAP, and other networks by AdamW.
    n_members : int, default=4
        The number of networks in a table's ensemble. Each has its own validation rows.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    dropout : "auto" or float, default="auto"
        The dropout rate: 0.04 for the ensemble's inputs, or 0.15 for another network's
        hidden units.
    weight_decay : float, default=0.1
        The default optimizer's decoupled weight decay.
    learning_rate : "auto" or float, default="auto"
        The initial rate, which is halved on each plateau of the loss: 0.01 for SOAP,
        and otherwise 0.003.
    batch_size : "auto" or int, default="auto"
        The number of rows in a training step; by default it grows with n_samples.
    max_iter : int, default=200
        The maximum number of epochs, each of which is one pass over the training rows.
    early_stopping : bool, default=True
        Whether to monitor the loss of held-out rows, or else the training loss. The
        weights of the best epoch are kept or, if each member has its own held-out rows,
        those after a quarter more epochs.
    validation_fraction : float, default=0.1
        The fraction of the rows that is held out for early stopping.
    n_iter_no_change : int, default=10
        Stop after this many epochs without an improvement of ``tol``.
    tol : float, default=0.0001
        The minimum decrease of the monitored loss that counts as an improvement.
    warm_start : bool, default=False
        Whether another ``fit`` continues from the fitted network, encoding and loss.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    holidays : list of dates, or mapping from dates to names, default=None
        Such as ``holidays.US()``. Each name that occurs in training gets an input.
    shuffle : bool, default=True
        False holds out the last rows, for rows in time order.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the workload is large.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    layer_names_ : list of str
        The layers that ``layer_features`` reports.
    input_shape_ : tuple of int
        The shape of one input to the network.
    module_ : torch.nn.Module
        A float32 copy of the fitted network.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.
    target_mean_, target_scale_ : ndarray
        An output of ``module_`` predicts ``mean + scale * output`` or, under a log
        link, ``exposure * mean * exp(scale * output)``.
    log_link_ : dict or None
        Under a log link, the variance's ``"power"`` and the ``"exposure"`` column.
    trend_ : dict or None
        The forecast that ``predict`` adds after the last training date, and ``module_``
        does not. It is None without a date, and after ``partial_fit``.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from skdigest import NeuralRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = NeuralRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.9
    True
    """

    target_mean_: np.ndarray
    target_scale_: np.ndarray
    log_link_: dict[str, Any] | None
    trend_: dict[str, Any] | None

    _constraints = BaseNeuralNetwork._constraints | {
        "loss": Options("squared_error", *LOG_LINK_LOSSES),
        "power": RealRange(1, 2),
        "exposure_column": COLUMN | NONE,
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        loss: str = "squared_error",
        power: float = 1.5,
        exposure_column: str | int | None = None,
        techniques: Any = None,
        module: Any = None,
        criterion: Any = None,
        optimizer: Any = None,
        n_members: int = 4,
        image_shape: Any = None,
        dropout: float | str = "auto",
        weight_decay: float = 0.1,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        warm_start: bool = False,
        categorical_features: Any = None,
        text_features: Any = "auto",
        holidays: Any = None,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        super().__init__(
            hidden_layer_sizes,
            techniques=techniques,
            module=module,
            criterion=criterion,
            optimizer=optimizer,
            n_members=n_members,
            warm_start=warm_start,
            image_shape=image_shape,
            dropout=dropout,
            weight_decay=weight_decay,
            learning_rate=learning_rate,
            batch_size=batch_size,
            max_iter=max_iter,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            tol=tol,
            categorical_features=categorical_features,
            text_features=text_features,
            holidays=holidays,
            shuffle=shuffle,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.loss = loss
        self.power = power
        self.exposure_column = exposure_column

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over a batch, and hold none of it out.

        The first batch determines the scales of the columns and of the target.

        Parameters
        ----------
        X : table or images
            The batch.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Its targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._partial_fit(RawSamples(X, y, sample_weight))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predicted targets.

        Parameters
        ----------
        X : table or images
            The samples, in the form that ``fit`` takes.
        return_std : bool, default=False
            Whether to return ``std`` too, which needs ``VariationalDropout`` and
            the squared error.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units of y.
        std : ndarray of the same shape
            Only with ``return_std``: standard deviations that include the target's own
            noise, scaled to fit the errors of the held-out rows.
        """
        rows, table = self._read_rows(X)
        model = self._model
        network = self._network
        if self.trend_ is None:
            outputs = model.inputs.evaluate_network(network, rows)
        else:
            trend = NetworkTrend.from_state(self.trend_)
            outputs = trend.predict_rows(network, model.inputs, rows)
        mean = self._load_target_codec().decode_outputs(outputs, table)
        if not return_std:
            return mean
        compute_variance = model.find_variance_function()
        if compute_variance is None or self.log_link_ is not None:
            raise ValueError(
                "return_std needs a fit with techniques=VariationalDropout(), and "
                "without a log link."
            )
        network_variance = model.inputs.evaluate_network(
            network, rows, partial(compute_variance, network)
        )
        variance = self.noise_variance_ + self.variance_factor_ * network_variance
        return mean, self.target_scale_ * np.sqrt(variance).reshape(mean.shape)

    def column_table(self) -> dict[str, np.ndarray]:
        """Return how each column of X is read.

        Returns
        -------
        dict of ndarray of shape (n_features_in_,)
            As for ``TableEncoder``. The ``exposure_column`` is read as "exposure".
        """
        table = super().column_table()
        exposure = getattr(self._load_target_codec(), "exposure", None)
        if exposure is not None:
            # The encoder skips the column, as it is no input of the network.
            table["kind"][exposure.column] = "number"
            table["read_as"][exposure.column] = "exposure"
            table["used"][exposure.column] = True
        return table

    def _fit_target_codec(
        self, y: Any, weights: np.ndarray, table: Table | None, classes: Any
    ) -> TargetCodec:
        y = read_numeric_target(y, len(weights))
        power = self._select_variance_power(y[weights > 0])
        if power is None:
            return TargetStandardizer.fit(y, weights)
        return RateEncoder.fit(y, weights, table, power, self._find_exposure(table))

    def _select_variance_power(self, y: np.ndarray) -> float | None:
        """Return the ``power`` of a ``RateEncoder``; None without a log link."""
        if self.loss in LOG_LINK_LOSSES:
            if self.criterion is not None:
                raise ValueError(
                    f"loss={self.loss!r} and criterion do not combine: each sets the "
                    "loss."
                )
            return get_variance_power(self.loss, self.power)
        if self.exposure_column is not None:
            raise ValueError(
                f"exposure_column needs a loss among {LOG_LINK_LOSSES}; got "
                f"{self.loss!r}."
            )
        if self.criterion is not None and needs_positive_predictions(self.criterion, y):
            return 1
        return None

    def _find_exposure(self, X: Any) -> ExposureColumn | None:
        if self.exposure_column is None:
            return None
        if not isinstance(X, Table) or len(X.labels) < 2:
            raise ValueError(
                "exposure_column needs X to be a table with another column as a "
                "feature."
            )
        column = X.find_column(self.exposure_column, "exposure_column")
        return ExposureColumn(column, X.infer_number_formats([column]))

    def _find_non_features(self, X: Any) -> list[int]:
        exposure = self._find_exposure(X)
        return [] if exposure is None else [exposure.column]

    def _load_target_codec(self) -> RegressionCodec:
        return load_regression_codec(vars(self))

    def _calibrate_model(
        self, model: NeuralModel, samples: EncodedSamples
    ) -> dict[str, Any]:
        if isinstance(model.target_codec, RateEncoder):
            return {}
        return calibrate_variance(model, samples)

    def _fit_trend(
        self, model: NeuralModel, samples: EncodedSamples, is_partial_fit: bool
    ) -> dict[str, Any]:
        # One batch is not a history.
        trend = None if is_partial_fit else fit_trend(model, samples)
        return {"trend_": None if trend is None else trend.to_state()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in LOG_LINK_LOSSES
        return tags
