"""Out-of-distribution detection by Mahalanobis distance."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.estimator import atomic_fit, atomic_update
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    Constraint,
    InstanceOf,
    ListOf,
    Options,
    RealRange,
)
from skdigest._base.partitions import PartitionedTable
from skdigest._base.serialization import to_fitted_attributes
from skdigest._estimators.tables import TextContributionsMixin
from skdigest._inputs import (
    Table,
    is_image_stack,
    project_text_columns,
    to_array_keeping_types,
)
from skdigest.outlier._base import BaseOutlierDetector
from skdigest.outlier._gaussian import ClassMoments
from skdigest.outlier._mahalanobis_model import BaseMahalanobisModel, MahalanobisConfig
from skdigest.outlier._mahalanobis_partitions import (
    check_unambiguous_labels,
    extend_sample_model,
)
from skdigest.outlier._mahalanobis_table import MahalanobisTableModel
from skdigest.outlier._migrations import (
    migrate_mahalanobis_detector,
    retain_legacy_penalty,
)
from skdigest.outlier._model import ScoreComponents
from skdigest.outlier._normal_rows import NormalRows


class MahalanobisOODDetector(TextContributionsMixin, BaseOutlierDetector):
    """Flag rows that lie far from every class, in Mahalanobis distance.

    Each class is a Gaussian, and all share one covariance. On a table, a row's score
    is −½d², where d is its distance to the nearest class mean; without labels, all
    rows are one class. With ``estimator``, distances are measured in the layers of
    a network and combined.

    Parameters
    ----------
    estimator : network, default=None
        A ``NeuralClassifier``, a skorch net, or a pipeline that ends in one. A copy
        is fitted, unless it is wrapped in ``FrozenEstimator``. A bare torch module
        is taken as pretrained, and is given X as it is.
    false_alarm_rate : float, default=0.05
        The fraction of new normal rows that ``predict`` flags.
    outlier_label : "auto", label or None, default="auto"
        The value of y that marks a known outlier; with None, no value does. ``"auto"``
        is -1, and rejects as ambiguous a 0/1 y with a value in under 20% of the rows.
    shrinkage : "auto" or float in [0, 1], default="auto"
        How far correlations are shrunk towards zero. ``"auto"`` estimates it.
    relative : "auto" or bool, default="auto"
        Subtract d² under one Gaussian of all rows. This emphasises what separates
        the classes, and needs two or more. ``"auto"`` does so in a network.
    layers : list of str, default=None
        The submodules to read, or ``"input"``; by default its top-level blocks.
    pooling : {"mean", "max", "first", "flatten"}, default="mean"
        How feature maps and token sequences become vectors.
    perturbation : float, default=0
        Before scoring a layer, step the input towards its nearest class by this
        fraction of the inputs' scale. It costs two more passes per layer.
    forgetting_factor : float in (0, 1], default=1
        Each call of ``partial_fit`` multiplies the weight of all earlier rows by this,
        so that the model follows a stream that drifts.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, if there is no ``estimator``.
    text_features : "auto", list of str, int or bool, or None, default=None
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    shuffle : "auto" or bool, default="auto"
        False holds out contiguous blocks, for rows in time order. ``"auto"`` does so if
        adjacent rows of a table are correlated.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray or None
        The labels of the normal rows.
    means_ : ndarray
        On a table: the class means. The columns are ``encoder_``'s without its missing
        indicators, and with numbers in X's units.
    shrinkage_ : float
        The shrinkage that was used.
    estimator_ : network
        The fitted network, if there is one.
    layers_ : list of str
        The layers that are read.
    layer_weights_ : ndarray
        Learned from the known outliers or, without any, from FGSM attacks.
    calibration_scores_ : ndarray
        Scores of held-out normal rows, in ascending order.
    offset_ : float
        The threshold on ``score_samples``.

    Notes
    -----
    On a table, both detectors follow these rules:

    - The threshold comes from ten-fold cross-validation, and the final model has all
      rows. For correlated rows, the held-out blocks are separated from the training
      rows by the decorrelation lag.
    - Checks for data errors need 20 training rows. In a column that spans several
      orders of magnitude, a value divided by 100 can pass. So can a small negative
      count, if training had no zeros.
    - Linear relations need ten rows for each of up to 200 numeric columns, of which
      half may be missing. A residual is an error if it is extreme or, given 8/r
      training rows per relation at a rate r, just outside its range. It is attributed
      to the total, unless a part is extreme or exceeds the total.
    - A relation is not checked if over 5% of the training rows violate it, or if their
      errors exceed a tenth of each term's variance. Rarer exceptions count as errors,
      even valid ones such as discounts, unless they share one amount.
    - If held-out normal rows often have unseen values, as in sparse data, each only
      lowers the score by ``departure_penalty_``.
    - A column is an identifier if it has distinct integers that increase or are too
      dense to differ by chance, ids that adjacent rows share, or ordered timestamps.
      Missing values and 1% of duplicates are tolerated.
    - Similarity to known outliers comes from the distance to the nearest one and a
      logistic regression, and never raises a score. The model stores up to 1,000
      outliers and 1,000 normal rows for it.

    This detector leaves out the training rows that a reweighted minimum covariance
    determinant rejects; a nearly constant column is only searched for extreme values.
    An incomplete row is measured on its observed numbers. A rare category adds at most
    about 20 to d², and so does a rare 0/1 flag unless ``shrinkage=0``.
    ``relative=True`` hides a shift in a column that does not separate the classes.

    The limit is 10,000 encoded columns, or features in a layer. With over 200 columns
    and fewer rows, the covariance is stored as the centred training rows. Time and size
    are then linear in the columns, but incomplete rows take several times as long to
    score.

    With a network, at most half of the rows are held out, and ``y`` is not checked for
    a rare value. A 3-D output of a layer is read as (rows, steps, features), unless its
    second size is that of a ``Conv1d``'s channels. A bare torch module stays on its
    device.

    References
    ----------
    Lee, Lee, Lee and Shin, "A Simple Unified Framework for Detecting
    Out-of-Distribution Samples and Adversarial Attacks", NeurIPS 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import MahalanobisOODDetector
    >>> X, y = load_iris(return_X_y=True)
    >>> detector = MahalanobisOODDetector(random_state=0).fit(X, y)
    >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.0, 0.2]])
    array([ 1, -1])
    """

    classes_: np.ndarray | None
    moments_: dict[str, np.ndarray]

    _constraints = BaseOutlierDetector._constraints | {
        "estimator": Constraint(
            "a network", lambda value: hasattr(value, "fit") or callable(value)
        )
        | NONE,
        "shrinkage": RealRange(0, 1, brackets="[]") | AUTO,
        "relative": BOOLEAN | AUTO,
        "layers": ListOf(InstanceOf(str, "a name")) | NONE,
        "pooling": Options("mean", "max", "first", "flatten"),
        "perturbation": RealRange(0, brackets="[)"),
        "forgetting_factor": RealRange(0, 1, brackets="(]"),
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        false_alarm_rate: float = 0.05,
        outlier_label: Any = "auto",
        shrinkage: float | str = "auto",
        relative: bool | str = "auto",
        layers: Any = None,
        pooling: str = "mean",
        perturbation: float = 0.0,
        forgetting_factor: float = 1.0,
        categorical_features: Any = None,
        text_features: Any = None,
        shuffle: bool | str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.estimator = estimator
        self.false_alarm_rate = false_alarm_rate
        self.outlier_label = outlier_label
        self.shrinkage = shrinkage
        self.relative = relative
        self.layers = layers
        self.pooling = pooling
        self.perturbation = perturbation
        self.forgetting_factor = forgetting_factor
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.shuffle = shuffle
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit on the normal rows, and calibrate the threshold on held-out rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The training rows, of which up to 15% may be anomalies.
        y : array-like of shape (n_samples,), default=None
            The classes, with ``outlier_label`` for a known outlier. On a table,
            rows that are similar to one score lower.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Complete groups are then held out, so that
            ``false_alarm_rate`` applies to new groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        config = self._make_config()
        model: BaseMahalanobisModel
        if self.estimator is None:
            model, held_out_scores = self._fit_table_model(X, y, groups, config)
        else:
            model, held_out_scores = self._fit_network_model(X, y, groups, config)
        calibration = config.calibrator.calibrate_threshold(held_out_scores)
        self._store_state(model.to_state() | to_fitted_attributes(calibration))
        return self

    def _check_partition_support(self) -> None:
        if self.estimator is not None:
            raise ValueError(
                "fit_partitions needs estimator=None, as a network trains in memory; "
                f"got {type(self.estimator).__name__}."
            )

    @atomic_fit
    def _fit_partitions(self, table: PartitionedTable) -> Self:
        """Fit on the table's sample, and then take the moments of all rows."""
        config = replace(self._make_config(), is_sample=True)
        check_unambiguous_labels(table.sample, self.outlier_label)
        rows = table.sample.rows
        model, _ = self._fit_table_model(rows.X, rows.y, rows.groups, config)
        model, scores = extend_sample_model(model, table, self.outlier_label, config)
        calibration = config.calibrator.calibrate_threshold(scores)
        self._store_state(model.to_state() | to_fitted_attributes(calibration))
        return self

    def _make_config(self) -> MahalanobisConfig:
        return MahalanobisConfig(
            calibrator=self._make_calibrator(),
            shrinkage=self.shrinkage,
            relative=self.relative,
            forgetting_factor=self.forgetting_factor,
            random_state=self.random_state,
            verbose=self.verbose,
            progress_title=type(self).__name__,
        )

    def _fit_table_model(
        self, X: Any, y: Any, groups: Any, config: MahalanobisConfig
    ) -> tuple[MahalanobisTableModel, ScoreComponents]:
        if self.layers is not None or self.perturbation:
            raise ValueError(
                f"layers={self.layers!r} and perturbation={self.perturbation!r} need "
                "a network as estimator; got estimator=None."
            )
        if is_image_stack(X):
            raise ValueError(
                "Images need a network as estimator; got estimator=None. Pass one, or "
                "use GeometricAnomalyDetector."
            )
        table, n_rows = self._validate_fit_input(X)
        normal = NormalRows.from_training_labels(n_rows, y, self.outlier_label, groups)
        normal.check_unambiguous(self.outlier_label)
        project_text_columns(table, self.categorical_features, self.text_features)
        return MahalanobisTableModel.fit(
            table, normal, config, self.categorical_features
        )

    def _fit_network_model(
        self, X: Any, y: Any, groups: Any, config: MahalanobisConfig
    ) -> tuple[BaseMahalanobisModel, ScoreComponents]:
        # Imported here, so that a detector of tables does not load torch.
        from skdigest.outlier._mahalanobis_network import MahalanobisNetworkModel

        for name in ("categorical_features", "text_features"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"{name} must be None if estimator is given; got "
                    f"{getattr(self, name)!r}. Set it on the network."
                )
        if not hasattr(X, "shape"):
            X = to_array_keeping_types(X)
        self.n_features_in_ = int(np.prod(X.shape[1:]))
        if hasattr(X, "columns"):
            self._record_columns(Table(X))
        normal = NormalRows.from_training_labels(
            X.shape[0], y, self.outlier_label, groups
        )
        has_layers = self.layers is not None and len(self.layers) > 0
        return MahalanobisNetworkModel.fit(
            X,
            normal,
            config,
            estimator=self.estimator,
            layers=list(self.layers) if has_layers else None,
            pooling=self.pooling,
            perturbation=self.perturbation,
        )

    @atomic_update
    def partial_fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Add a batch of rows, which may bring new classes.

        The first batch determines the columns' kinds and categories, and each batch is
        screened for anomalies separately. Keep all rows of a group in one batch. A
        network is not trained again. ``forgetting_factor`` discounts earlier batches.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The batch.
        y : array-like of shape (n_samples,), default=None
            The classes, with ``outlier_label`` for a known outlier. After the first
            batch those are only excluded.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Complete groups are then held out, so that
            ``false_alarm_rate`` applies to new groups.

        Returns
        -------
        self
            The fitted estimator.

        Notes
        -----
        On clean, complete numeric data the means and the covariance equal those of
        ``fit``. A batch of under 20 rows is screened by the model so far. The first
        batch also determines the imputation, and needs two or more groups if any are
        passed; later categories share one indicator. The threshold comes from a bounded
        sample of held-out scores of the later half of the stream, and is conservative
        while rows are few. The limits for data errors only widen. With a network, the
        layers' weights stay fixed.
        """
        if not hasattr(self, "gaussians_"):
            return self.fit(X, y, groups)
        rows = self._validate_and_encode(X)
        normal = NormalRows.from_labels(len(rows), y, self.outlier_label, groups)
        if not normal.size:
            return self
        config = self._make_config()
        model, held_out_scores = self._model.add_batch(
            rows, normal, config, self.calibration_scores_
        )
        calibration = config.calibrator.calibrate_threshold(held_out_scores)
        calibration = retain_legacy_penalty(vars(self), calibration)
        self._store_state(model.to_state() | to_fitted_attributes(calibration))
        return self

    def predict_class(self, X: Any) -> np.ndarray:
        """Return each row's nearest class, as a classifier with equal priors.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        rows = self._validate_and_encode(X)
        if self.classes_ is None:
            raise ValueError("predict_class needs a detector that was fitted with y.")
        class_indices = apply_in_chunks(self._model.find_nearest_classes, rows)
        return np.asarray(self.classes_[class_indices])

    @property
    def covariance_(self) -> np.ndarray:
        """On a table: the pooled covariance, before shrinkage and divided by n."""
        return np.asarray(ClassMoments.from_state(self.moments_).covariance)

    def _validate_and_encode(self, X: Any) -> np.ndarray:
        return self._model.encode_input(X, self._validate_table)

    @property
    def _model(self) -> BaseMahalanobisModel:
        return self._get_cached(self._restore_model, "model")

    def _restore_model(self) -> BaseMahalanobisModel:
        check_is_fitted(self, "gaussians_")
        if not hasattr(self, "estimator_"):
            return MahalanobisTableModel.from_state(vars(self))
        from skdigest.outlier._mahalanobis_network import MahalanobisNetworkModel

        return MahalanobisNetworkModel.from_state(vars(self))

    def _migrate(self, version: int) -> None:
        migrate_mahalanobis_detector(self.__dict__, version)
