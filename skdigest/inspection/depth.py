"""Prediction depth: each row's difficulty for a network, and its label's quality."""

from dataclasses import fields
from typing import Any, Self

import numpy as np
from joblib import delayed
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.duplicates import find_duplicates
from skdigest._base.estimator import atomic_fit
from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import NONE, InstanceOf, IntegerRange, make_rng
from skdigest._base.progress import track_progress
from skdigest._base.serialization import from_fitted_attributes, to_fitted_attributes
from skdigest._base.splits import assign_folds
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import Table, read_classes, read_groups, read_vector, read_weights
from skdigest._training.inputs import MIN_EMBEDDED_ROWS
from skdigest.inspection._depth_ensemble import (
    MAX_REFERENCE_ROWS,
    ProbeEnsemble,
    RowDifficulty,
    audit_fold,
    summarize_audits,
)
from skdigest.inspection._migrations import migrate_prediction_depth
from skdigest.neural import NeuralClassifier

# An epoch over more training rows than this is long enough to detect a plateau alone.
LARGE_TABLE_ROWS = 8000
LARGE_TABLE_STEPS_PER_EPOCH = 40
MAX_BATCH_SIZE = 1024


class PredictionDepth(TransformerMixin, BaseTableOrImageEstimator):
    """Rate each row's difficulty, and find wrong labels, with an ensemble of networks.

    A nearest-neighbour probe is applied to the input, each layer and the output. A
    row's depth is the first probe from which all agree with the network: 0 is easy.
    Each row is trained on by some networks, and held out from others. Votes against a
    row's class are discounted by as much as their class is more frequent.

    Parameters
    ----------
    estimator : NeuralClassifier, default=None
        By default, one with three hidden layers for a table. Pass a custom network
        as ``NeuralClassifier(module=...)``; each of its children gets a probe.
    n_splits : int, default=3
        The folds of each repeat. There are ``n_splits * n_repeats`` networks.
    n_repeats : int, default=3
        The networks from which each row is held out.
    n_neighbors : int, default=30
        The neighbours that vote in a probe, but at most a third of the rows of a mean
        class. They come from up to 4,000 training rows, which the model stores.
        Among thousands of rows, the search is approximate.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.
    text_features : "auto", list of str, int or bool, or None, default="auto"
        The columns to read as text. ``"auto"`` detects them, and None uses no text.
    shuffle : bool, default=True
        If False, rows are held out in contiguous blocks.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    label_quality_ : ndarray of shape (n_samples,)
        The held-out probes' and networks' mean vote for the label. Low is suspect.
    training_depth_, held_out_depth_ : ndarray of shape (n_samples,)
        Each row's mean depth, in probes, when it is trained on and when it is held out.
    group_ : ndarray of shape (n_samples,)
        By which of the two is above half of ``n_probes_``: "easy" (neither), "looks
        like another class" (training), "ambiguous without its label" (held-out), or
        "ambiguous". A label that training does not learn counts as deep in training.
    consistency_ : ndarray of shape (n_samples,)
        The fraction of held-out networks that predict the label.
    consensus_class_, consensus_consistency_, entropy_ : ndarray of shape (n_samples,)
        Their most frequent prediction, its fraction, and their predictions' entropy.
    output_margin_, input_margin_ : ndarray of shape (n_samples,)
        The held-out margin of the top logit, and the first-order distance to a tie in
        scaled inputs.
    learned_epoch_ : ndarray of shape (n_samples,)
        The mean epoch since which a training row has had its final prediction.
    classes_ : ndarray
        The class labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
        The class frequencies among the training rows.
    n_probes_ : int
        The greatest possible depth.
    estimators_ : list of NeuralClassifier
        The fitted networks.

    References
    ----------
    Baldock, Maennel and Neyshabur, "Deep Learning Through the Lens of Example
    Difficulty", NeurIPS 2021.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skdigest import PredictionDepth
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> audit = PredictionDepth(n_repeats=1, random_state=0).fit(X, y)
    >>> int(audit.label_quality_.argmin())
    7
    """

    classes_: np.ndarray
    estimators_: list[NeuralClassifier]
    n_probes_: int
    label_quality_: np.ndarray
    training_depth_: np.ndarray
    held_out_depth_: np.ndarray
    group_: np.ndarray

    _encoder_options = {"min_extra_count": MIN_EMBEDDED_ROWS}
    _constraints = {
        "estimator": InstanceOf(NeuralClassifier, "a NeuralClassifier") | NONE,
        "n_splits": IntegerRange(2),
        "n_repeats": IntegerRange(1),
        "n_neighbors": IntegerRange(1),
    }

    def __init__(
        self,
        estimator: NeuralClassifier | None = None,
        *,
        n_splits: int = 3,
        n_repeats: int = 3,
        n_neighbors: int = 30,
        image_shape: Any = None,
        categorical_features: Any = None,
        text_features: Any = "auto",
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.estimator = estimator
        self.n_splits = n_splits
        self.n_repeats = n_repeats
        self.n_neighbors = n_neighbors
        self.image_shape = image_shape
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the networks, and rate every row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or images
            The rows to audit.
        y : array-like of shape (n_samples,)
            Their labels.
        groups : array-like of shape (n_samples,), default=None
            The group of each row, such as a customer. Complete groups are held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        template = self._make_template()
        data, n_rows = self._validate_fit_input(X)
        classes, labels = read_classes(read_vector(y, n_rows))
        groups = read_groups(groups, n_rows)
        rng = make_rng(self.random_state)
        if isinstance(data, Table):
            # One encoder serves all networks, so that they agree on each column's kind.
            data = self._fit_encoder(data)
            self._configure_table_template(template, n_rows)

        held_out_masks = self._make_held_out_masks(data, labels, groups, rng)
        n_neighbors = self._resolve_n_neighbors(n_rows, len(classes))
        row_order = rng.permutation(n_rows)
        seeds = rng.integers(2**31, size=len(held_out_masks)).tolist()
        rows = self._to_network_input(data)
        jobs = (
            delayed(audit_fold)(
                template,
                rows,
                labels,
                groups,
                is_held_out=is_held_out,
                row_order=row_order,
                n_neighbors=n_neighbors,
                seed=seed,
            )
            for is_held_out, seed in zip(held_out_masks, seeds, strict=True)
        )
        audits = []
        with track_progress(
            self.verbose, type(self).__name__, len(held_out_masks), "network"
        ) as update_progress:
            for audit in run_jobs(jobs, self.n_jobs):
                audits.append(audit)
                update_progress()

        difficulty = summarize_audits(audits, labels, classes, self.n_repeats)
        ensemble = ProbeEnsemble.from_audits(audits, rows, labels, n_neighbors)
        self._store_state(
            {"classes_": classes}
            | to_fitted_attributes(difficulty)
            | to_fitted_attributes(ensemble)
        )
        return self

    def _make_template(self) -> NeuralClassifier:
        """Return the unfitted network that is cloned for each fold."""
        template = clone(self.estimator or NeuralClassifier(n_iter_no_change=5))
        for name in ("image_shape", "categorical_features"):
            if getattr(template, name) is not None:
                raise ValueError(
                    f"estimator.{name} must be None; got {getattr(template, name)!r}. "
                    f"Pass {name} to PredictionDepth."
                )
        if template.text_features is not None and np.ndim(template.text_features):
            raise ValueError(
                "estimator.text_features must not name columns; got "
                f"{template.text_features!r}. Pass text_features to PredictionDepth."
            )
        return template.set_params(shuffle=self.shuffle, verbose=False)

    def _configure_table_template(
        self, template: NeuralClassifier, n_rows: int
    ) -> None:
        """Let ``template`` read the encoder's codes, and size the default network."""
        is_categorical = [levels is not None for levels in self._schema.categories]
        is_categorical += [False] * len(self._schema.calendar)
        template.set_params(categorical_features=is_categorical)
        if self.estimator is None:
            template.set_params(hidden_layer_sizes=[64] * 3, n_members=1)
            n_training_rows = n_rows - n_rows // self.n_splits
            template.set_params(**_select_training_parameters(n_training_rows))

    def _make_held_out_masks(
        self,
        data: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> list[np.ndarray]:
        """Return a mask of the held-out rows for each fold of each repeat."""
        duplicates = find_duplicates(data, labels)
        masks = []
        for _ in range(self.n_repeats):
            folds = assign_folds(
                len(labels),
                self.n_splits,
                rng,
                classes=labels,
                groups=groups,
                duplicates=duplicates,
                shuffle=self.shuffle,
            )
            masks += [folds == fold for fold in np.unique(folds)]
        if any(len(np.unique(labels[~mask])) < 2 for mask in masks):
            raise ValueError(
                f"With n_splits={self.n_splits}, a training fold has only one class. "
                "Pass more rows of the rare classes, or set shuffle=True."
            )
        return masks

    def _resolve_n_neighbors(self, n_rows: int, n_classes: int) -> int:
        """Return ``n_neighbors``, but at most a third of the references per class."""
        n_references = min(n_rows * (1 - 1 / self.n_splits), MAX_REFERENCE_ROWS)
        return int(np.clip(n_references / n_classes / 3, 1, self.n_neighbors))

    def transform(self, X: Any) -> np.ndarray:
        """Return the mean depth of new rows, which need no labels.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, with the columns that ``fit`` had.

        Returns
        -------
        ndarray of shape (n_samples, 1)
            In probes, from 0 for an easy row to ``n_probes_``.
        """
        rows = self._to_network_input(self._validate_and_encode(X))
        ensemble = self._get_cached(
            lambda: from_fitted_attributes(ProbeEnsemble, vars(self)), "ensemble"
        )
        if not len(rows):
            return np.empty((0, 1))
        return ensemble.compute_mean_depths(rows)[:, None]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the networks' mean accuracy.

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
            The fraction of correct predictions, from 0 to 1.
        """
        rows = self._to_network_input(self._validate_and_encode(X))
        predicted = self.classes_[[model.predict(rows) for model in self.estimators_]]
        accuracies = (predicted == read_vector(y, len(rows))).mean(axis=0)
        weights = read_weights(sample_weight, len(rows))
        return float(np.average(accuracies, weights=weights))

    def to_table(self) -> dict[str, np.ndarray]:
        """Return the columns for a frame with a row for each training row.

        Returns
        -------
        dict of ndarray of shape (n_samples,)
            Each attribute that has a value for every row, without its last underscore.
        """
        check_is_fitted(self)
        names = [field.name for field in fields(RowDifficulty)]
        return {name: getattr(self, f"{name}_") for name in names}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of the one column.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input's columns; they must match those of ``fit``, if it had
            any.

        Returns
        -------
        ndarray of str of shape (1,)
            The name.
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(["depth"], object)

    def _to_network_input(self, data: np.ndarray) -> np.ndarray:
        """Return images with channels last, or codes with their calendar parts."""
        if self._is_image_input:
            return data.transpose(0, 2, 3, 1)
        return self._schema.append_calendar_parts(data)

    def _migrate(self, version: int) -> None:
        migrate_prediction_depth(self.__dict__, version)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _select_training_parameters(n_training_rows: int) -> dict[str, Any]:
    """Return the default network's training parameters for a large table."""
    if n_training_rows <= LARGE_TABLE_ROWS:
        return {}
    batch_size = min(n_training_rows // LARGE_TABLE_STEPS_PER_EPOCH, MAX_BATCH_SIZE)
    return {"batch_size": batch_size, "n_iter_no_change": 1, "tol": 1e-3}
