"""Anomaly detection by classifying transformations of normal rows."""

from typing import Any, Self

import numpy as np
import torch

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import AUTO, IntegerRange, Options, make_rng
from skdigest._base.serialization import to_fitted_attributes
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import (
    BaseTableOrImageEstimator,
    TextContributionsMixin,
)
from skdigest._inputs import project_text_columns
from skdigest._training.threads import default_to_one_thread
from skdigest.outlier._base import BaseOutlierDetector
from skdigest.outlier._geometric_images import GeometricImageModel
from skdigest.outlier._geometric_table import GeometricTableModel
from skdigest.outlier._geometric_training import GeometricTrainer
from skdigest.outlier._image_transformations import TransformationNet
from skdigest.outlier._legacy import LegacyProjectionNet, LegacyTableModel
from skdigest.outlier._migrations import migrate_geometric_detector
from skdigest.outlier._normal_rows import NormalRows
from skdigest.outlier._projections import ProjectionNet

GeometricModel = GeometricImageModel | GeometricTableModel | LegacyTableModel


class GeometricAnomalyDetector(
    TextContributionsMixin,
    BaseTorchEstimator,
    BaseOutlierDetector,
    BaseTableOrImageEstimator,
):
    """Flag rows or images whose transformations look unfamiliar to a network.

    A network learns to predict which of several fixed transformations was applied to a
    normal input: flips, shifts and rotations of an image, or random projections of
    a table's row. Its outputs differ for an anomaly. On a table, that is combined with
    two distances to up to 2,048 training rows, which the model stores: a local one, to
    the affine hull of a row's neighbours, and a global one, to the nearest of a few
    random rows. Cross-validation sets a table's threshold; of images, about a fifth are
    held out for it.

    Parameters
    ----------
    false_alarm_rate : float, default=0.05
        The fraction of new normal rows that ``predict`` flags.
    outlier_label : "auto", label or None, default="auto"
        The value of y that marks a known outlier; with None, no value does. ``"auto"``
        is -1, and rejects as ambiguous a 0/1 y with a value in under 20% of the rows.
    n_transformations : int, default=8
        For images, 8 (flips and rotations) or the paper's 72 (with shifts).
    image_score : {"dirichlet", "softmax"}, default="dirichlet"
        Scores how typical the network's probabilities are, or the correct class's.
    image_network : {"small", "wide_resnet"}, default="small"
        Three convolutions, or the paper's WRN-10-4, which is slow without a GPU.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    hidden_size : "auto" or int, default="auto"
        The width of the dense layers: by default 16 for tables, 128 for images.
    max_iter : "auto" or int, default="auto"
        The number of training steps: by default 25 for tables, 1,000 for images.
        With 0, the network stays untrained.
    learning_rate : float, default=0.003
        The optimiser's largest step size.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes.
    text_features : "auto", list of str, int or bool, or None, default=None
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    shuffle : "auto" or bool, default="auto"
        False holds out contiguous blocks, for rows in time order. ``"auto"`` does so if
        adjacent rows of a table are correlated.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the fit is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    calibration_scores_ : ndarray
        Scores of held-out normal rows, in ascending order.
    offset_ : float
        The threshold on ``score_samples``.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The training loss of each epoch of 25 steps.
    n_iter_ : int
        The steps taken.

    Notes
    -----
    The notes of :class:`MahalanobisOODDetector` list the rules that both detectors
    follow on tables. Images are resized to a square of at most 64 pixels, and at most
    half of them are held out.

    References
    ----------
    Golan and El-Yaniv, "Deep Anomaly Detection Using Geometric Transformations",
    NeurIPS 2018. Bergman and Hoshen, "Classification-Based Anomaly Detection for
    General Data", ICLR 2020.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import GeometricAnomalyDetector
    >>> X, _ = load_iris(return_X_y=True)
    >>> detector = GeometricAnomalyDetector(random_state=0).fit(X)
    >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.0, 0.2]])
    array([ 1, -1])
    """

    references_: np.ndarray | None

    _constraints = BaseOutlierDetector._constraints | {
        "n_transformations": IntegerRange(2),
        "image_score": Options("dirichlet", "softmax"),
        "image_network": Options("small", "wide_resnet"),
        "max_iter": IntegerRange(0) | AUTO,
        "hidden_size": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        *,
        false_alarm_rate: float = 0.05,
        outlier_label: Any = "auto",
        n_transformations: int = 8,
        image_score: str = "dirichlet",
        image_network: str = "small",
        image_shape: Any = None,
        hidden_size: int | str = "auto",
        max_iter: int | str = "auto",
        learning_rate: float = 3e-3,
        categorical_features: Any = None,
        text_features: Any = None,
        shuffle: bool | str = "auto",
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.outlier_label = outlier_label
        self.n_transformations = n_transformations
        self.image_score = image_score
        self.image_network = image_network
        self.image_shape = image_shape
        self.hidden_size = hidden_size
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    @default_to_one_thread()
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit on the normal rows, and calibrate the threshold on held-out rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The training rows, of which up to 15% may be anomalies.
        y : array-like of shape (n_samples,), default=None
            ``outlier_label`` marks a known outlier. On a table, rows that are similar
            to one score lower.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Complete groups are then held out, so that
            ``false_alarm_rate`` applies to new groups.

        Returns
        -------
        self
            The fitted estimator.
        """
        data, n_rows = self._validate_fit_input(X)
        normal = NormalRows.from_training_labels(n_rows, y, self.outlier_label, groups)
        normal.check_unambiguous(self.outlier_label)
        rng = make_rng(self.random_state)
        calibrator = self._make_calibrator()
        trainer = GeometricTrainer(
            n_transformations=self.n_transformations,
            hidden_size=self.hidden_size,
            max_iter=self.max_iter,
            learning_rate=self.learning_rate,
            device=self.device,
            monitoring_options=self._monitoring_options,
        )
        model: GeometricImageModel | GeometricTableModel
        if self._is_image_input:
            model, held_out_scores = GeometricImageModel.fit(
                data,
                normal,
                trainer,
                calibrator,
                rng,
                image_network=self.image_network,
                image_score=self.image_score,
            )
        else:
            project_text_columns(data, self.categorical_features, self.text_features)
            model, held_out_scores = GeometricTableModel.fit(
                data, normal, trainer, calibrator, rng, self.categorical_features
            )
        calibration = calibrator.calibrate_threshold(held_out_scores)
        self._store_state(model.to_state() | to_fitted_attributes(calibration))
        return self

    @property
    def _model_class(self) -> type[GeometricModel]:
        if self._is_image_input:
            return GeometricImageModel
        return LegacyTableModel if self.references_ is None else GeometricTableModel

    @property
    def _model(self) -> GeometricModel:
        return self._get_cached(self._restore_model, "model")

    def _restore_model(self) -> GeometricModel:
        return self._model_class.from_state(vars(self), self._network)

    def _build_network(self, generator: torch.Generator) -> torch.nn.Module:
        if self._is_image_input:
            return TransformationNet(**self.architecture_, generator=generator)
        if self.references_ is None:
            return LegacyProjectionNet(self.weights_, generator)
        return ProjectionNet(**self.architecture_, generator=generator)

    @property
    def _dtype(self) -> torch.dtype:
        return self._model_class.DTYPE

    def _migrate(self, version: int) -> None:
        migrate_geometric_detector(self.__dict__, version)
