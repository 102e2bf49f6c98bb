"""A neural network for classification."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax

from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._inputs import Table, find_class_indices
from skdigest.neural._targets import ClassIndexEncoder, TargetCodec
from skdigest.neural.estimators.base import BaseNeuralNetwork, RawSamples


class NeuralClassifier(ProbabilisticClassifierMixin, BaseNeuralNetwork):
    """A neural network classifier for mixed tables and for images.

    A table gets an ensemble of small networks and images get a convolutional network,
    unless ``module`` gives your own. Inputs are scaled automatically.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or list of int, default="auto"
        The widths of the dense layers: (64, 32) in each member for tables, and (128,)
        for images.
    techniques : technique or list of them, default=None
        Such as ``[Focal(), Pruning()]``, from ``skdigest.neural``. Their nested
        parameters have names like ``techniques__focal__gamma``.
    module : torch.nn.Module, its class or a function, default=None
        Your own network, which returns a logit or a probability for each class. A
        module is copied, and training starts from its current weights. A function is
        called with the shape of one input and the number of outputs, and so is a class
        that requires them; set other arguments as in ``module__width``. The network
        receives the one-hot encoded table, or images as (n, channels, height, width).
    criterion : torch loss, its class or a function, default=None
        Takes logits and class indices, and replaces the cross-entropy.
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
    tol : float, default=1e-4
        The minimum decrease of the monitored loss that counts as an improvement.
    warm_start : bool, default=False
        Whether another ``fit`` continues from the fitted network and encoding.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. ``"balanced"`` gives all classes the same
        total.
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
    classes_ : ndarray
        The class labels, sorted.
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

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skdigest import NeuralClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = NeuralClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    >>> model.layer_features(X)["hidden2"].shape
    (178, 128)
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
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
        class_weight: Any = None,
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
        self.class_weight = class_weight

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train for one pass over a batch, and hold none of it out.

        The first batch determines the columns' scales and categories.

        Parameters
        ----------
        X : table or images
            The batch.
        y : array-like of shape (n_samples,)
            Its labels.
        classes : array-like, default=None
            All classes, if the first batch lacks some.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all rows at once. Pass a dict of "
                "weights to use partial_fit."
            )
        if classes is not None and hasattr(self, "classes_"):
            # Raises for a class that is not in classes_.
            find_class_indices(np.asarray(classes), self.classes_)
        return self._partial_fit(RawSamples(X, y, sample_weight), classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table or images
            The samples, in the form that ``fit`` takes.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        rows = self._validate_and_encode(X)
        logits = self._model.inputs.evaluate_network(self._network, rows)
        return np.asarray(softmax(logits, axis=1))

    def _fit_target_codec(
        self, y: Any, weights: np.ndarray, table: Table | None, classes: Any
    ) -> TargetCodec:
        return ClassIndexEncoder.fit(y, weights, classes, self.class_weight)

    def _load_target_codec(self) -> TargetCodec:
        return ClassIndexEncoder(self.classes_, self.class_weight)
