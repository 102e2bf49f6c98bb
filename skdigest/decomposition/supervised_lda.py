"""Topics that are learned to predict a target."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import IntegerRange, RealRange, make_rng
from skdigest._base.splits import make_subset_validation_mask
from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._inputs import (
    compute_training_weights,
    read_classes,
    read_groups,
    read_numeric_target,
    read_vector,
    read_weights,
)
from skdigest._stats.scaling import compute_mean_and_scale, standardize_targets
from skdigest._training.batches import Batch
from skdigest._training.devices import StepCost
from skdigest._training.engine import OptimizerConfig, count_steps, train_steps
from skdigest._training.inference import prepare_inference
from skdigest._training.tensors import as_tensor
from skdigest._training.weights import save_weights
from skdigest.decomposition._migrations import migrate_supervised_lda
from skdigest.decomposition._topics.counts import CountInputMixin, set_count_tags
from skdigest.decomposition._topics.mirror_descent import (
    OUTPUT_SCALE,
    BagsOfWords,
    DocumentLoss,
    LabeledDocuments,
    TopicNetwork,
    compute_joint_loss,
)
from skdigest.nn.losses import compute_squared_error

# As ``validation_fraction`` in scikit-learn.
VALIDATION_FRACTION = 0.1
# A time bound on validation.
MAX_VALIDATION_ROWS = 1000
# Epochs without improvement before early stopping.
PATIENCE = 4
# Non-zero counts in a batch, which trade a step's time against its gradient noise.
ENTRIES_PER_BATCH = 6000
# A memory bound on the documents of one prediction pass.
CHUNK_ROWS = 256


class BaseSupervisedLDA(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    CountInputMixin,
    BaseTorchEstimator,
):
    """Trains a ``TopicNetwork``, and infers topic proportions with it."""

    _network_class = TopicNetwork
    _constraints = {
        "n_layers": IntegerRange(1),
        "doc_topic_prior": RealRange(1, brackets="[)"),
        "generative_weight": RealRange(0, brackets="[)"),
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        n_layers: int = 5,
        doc_topic_prior: float = 1.001,
        generative_weight: float = 0.3,
        dropout: float = 0.5,
        max_iter: int = 5000,
        learning_rate: float = 0.02,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.n_components = n_components
        self.n_layers = n_layers
        self.doc_topic_prior = doc_topic_prior
        self.generative_weight = generative_weight
        self.dropout = dropout
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def transform(self, X: Any) -> np.ndarray:
        """Return each document's topic proportions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
            Each row sums to 1.
        """
        return self._infer_proportions(X)

    @property
    def components_(self) -> np.ndarray:
        """Each topic's word probabilities."""
        check_is_fitted(self)
        logits = self.weights_["logits"].T.astype(np.float64)
        return np.asarray(softmax(logits, axis=1))

    def _fit_network(
        self,
        counts: sparse.csr_array,
        targets: np.ndarray,
        weights: np.ndarray,
        *,
        n_outputs: int,
        supervised_loss: DocumentLoss,
        groups: Any,
        classes: np.ndarray | None = None,
    ) -> np.ndarray:
        """Train the network; return its coefficients, shape (n_topics, n_outputs)."""
        groups = read_groups(groups, len(weights))
        is_used = weights > 0
        normalized_weights = weights[is_used] / weights[is_used].mean()
        documents = LabeledDocuments(
            counts[is_used], targets[is_used], normalized_weights.astype(np.float32)
        )
        n_rows = documents.counts.shape[0]
        rng = make_rng(self.random_state)
        network = self._initialize_network(documents.counts, n_outputs, rng)

        fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / n_rows)
        validation_mask = make_subset_validation_mask(
            counts, targets, is_used, fraction, rng, classes, groups, self.shuffle
        )
        training_indices = np.flatnonzero(~validation_mask)
        validation_batches = None
        if validation_mask.any():
            indices = np.flatnonzero(validation_mask)
            validation_batches = [documents.make_batch(indices, network.logits, rng)]
        batch_rows = ENTRIES_PER_BATCH * n_rows / max(documents.counts.nnz, 1)
        batch_size = int(np.clip(batch_rows, 32, 256))

        def sample_batch() -> Batch:
            indices = rng.choice(training_indices, batch_size)
            return documents.make_batch(
                indices, network.logits, rng, self.dropout, self.generative_weight
            )

        self.history_ = train_steps(
            network,
            partial(compute_joint_loss, supervised_loss),
            sample_batch,
            self.max_iter,
            OptimizerConfig(self.learning_rate, patience=PATIENCE),
            validation=validation_batches,
            **self._monitoring_options,
        )
        self.n_iter_ = count_steps(self.history_)
        self.weights_ = save_weights(network)
        return OUTPUT_SCALE * self.weights_["weights"].astype(np.float64)

    def _initialize_network(
        self, counts: sparse.csr_array, n_outputs: int, rng: np.random.Generator
    ) -> TopicNetwork:
        """Return a network whose topics are close to the corpus's word frequencies."""
        n_words = counts.shape[1]
        operations_per_topic = n_words + 3 * self.n_layers * ENTRIES_PER_BATCH
        step_cost = StepCost(self.n_components * operations_per_topic, 260)
        generator = self._start_training(rng, step_cost)
        self.architecture_ = {
            "n_words": n_words,
            "n_topics": self.n_components,
            "n_outputs": n_outputs,
            "n_layers": self.n_layers,
            "prior": self.doc_topic_prior,
        }
        network: TopicNetwork = self._build_network(generator)
        log_counts = as_tensor(np.log1p(counts.sum(axis=0))).to(network.logits)
        network.logits.data += log_counts[:, None]
        return network

    def _infer_proportions(self, X: Any) -> np.ndarray:
        counts = self._validate_counts(X)
        network = self._network
        topics = self._get_cached(network.compute_topics, "topics")

        def infer_chunk(indices: np.ndarray) -> np.ndarray:
            bags = BagsOfWords.from_counts(counts[indices], like=topics)
            proportions, _ = network.infer_proportions(bags, topics)
            return np.asarray(proportions.cpu().numpy())

        with prepare_inference(network, counts.nnz):
            return apply_in_chunks(infer_chunk, np.arange(counts.shape[0]), CHUNK_ROWS)

    def _migrate(self, version: int) -> None:
        migrate_supervised_lda(self.__dict__, version)

    @property
    def _n_features_out(self) -> int:
        return int(self.architecture_["n_topics"])

    def __sklearn_tags__(self) -> Tags:
        return set_count_tags(super().__sklearn_tags__())


class SupervisedLDAClassifier(ProbabilisticClassifierMixin, BaseSupervisedLDA):
    """Classify documents by topics that are learned for that purpose (BP-sLDA).

    A few steps of mirror descent find a document's topic proportions, and a linear
    model maps those to logits. The topics are trained by backpropagation through the
    steps, with early stopping on a held-out tenth of the documents. X contains word
    counts.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    n_layers : int, default=5
        The steps of mirror descent.
    doc_topic_prior : float >= 1, default=1.001
        The Dirichlet prior on the proportions; larger values make them more uniform.
    generative_weight : float, default=0.3
        The weight of the log-likelihood of the words, which keeps topics interpretable.
        The paper uses 0.
    dropout : float, default=0.5
        The fraction of a document's distinct words that is dropped in training.
    max_iter : int, default=5000
        The maximum number of training steps.
    learning_rate : float, default=0.02
        The optimiser's largest step size.
    shuffle : bool, default=True
        If False, the last documents are held out.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the problem is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray
        The class labels, sorted.
    components_ : ndarray of shape (n_components, n_features_in_)
        Each topic's word probabilities.
    coef_ : ndarray of shape (n_classes, n_components)
        The logits are ``transform(X) @ coef_.T``.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The training steps taken.

    References
    ----------
    Chen et al., "End-to-end Learning of LDA by Mirror-Descent Back Propagation over a
    Deep Architecture", NeurIPS 2015.

    Examples
    --------
    >>> from skdigest import SupervisedLDAClassifier
    >>> X, y = [[3, 0, 1], [0, 2, 1]] * 20, ["sport", "trade"] * 20
    >>> model = SupervisedLDAClassifier(2, max_iter=100, random_state=0).fit(X, y)
    >>> model.predict([[0, 1, 0]]).tolist()
    ['trade']
    """

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit the topics and the classifier together.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row, such as a customer. Whole entities are held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        counts = self._validate_fit_counts(X)
        self.classes_, labels = read_classes(read_vector(y, counts.shape[0]))
        weights = read_weights(sample_weight, len(labels))
        weights = compute_training_weights(None, self.classes_, labels, weights)
        cross_entropy = partial(torch.nn.functional.cross_entropy, reduction="none")
        coefficients = self._fit_network(
            counts,
            labels,
            weights,
            n_outputs=len(self.classes_),
            supervised_loss=cross_entropy,
            groups=groups,
            classes=labels,
        )
        self.coef_ = coefficients.T
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_words)
            Word counts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        return np.asarray(softmax(self._infer_proportions(X) @ self.coef_.T, axis=1))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the checks' data are not counts
        return tags


class SupervisedLDARegressor(RegressorMixin, BaseSupervisedLDA):
    """Predict a number from topics that are learned for that purpose (BP-sLDA).

    A few steps of mirror descent find a document's topic proportions, and a linear
    model maps those to y, under a squared loss. X contains word counts.

    Parameters
    ----------
    n_components : int, default=10
        The number of topics.
    n_layers : int, default=5
        The steps of mirror descent.
    doc_topic_prior : float >= 1, default=1.001
        The Dirichlet prior on the proportions; larger values make them more uniform.
    generative_weight : float, default=0.3
        The weight of the log-likelihood of the words, which keeps topics interpretable.
        The paper uses 0.
    dropout : float, default=0.5
        The fraction of a document's distinct words that is dropped in training.
    max_iter : int, default=5000
        The maximum number of training steps.
    learning_rate : float, default=0.02
        The optimiser's largest step size.
    shuffle : bool, default=True
        If False, the last documents are held out.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the problem is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features_in_)
        Each topic's word probabilities.
    coef_ : ndarray of shape (n_components,) or (n_targets, n_components)
        A prediction is ``transform(X) @ coef_.T``.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The training steps taken.

    Examples
    --------
    >>> from skdigest import SupervisedLDARegressor
    >>> X, y = [[3, 0, 1], [0, 2, 1]] * 20, [10, 50] * 20
    >>> model = SupervisedLDARegressor(2, random_state=0).fit(X, y)
    >>> model.score(X, y) > 0.9
    True
    """

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit the topics and the regression together.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_documents, n_words)
            Word counts.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The numbers to predict.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row, such as a customer. Whole entities are held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        counts = self._validate_fit_counts(X)
        y = read_numeric_target(y, counts.shape[0])
        weights = read_weights(sample_weight, len(y))
        mean, scale = compute_mean_and_scale(y, weights)
        targets = standardize_targets(y, mean, scale)
        coefficients = self._fit_network(
            counts,
            targets.astype(np.float32),
            weights,
            n_outputs=targets.shape[1],
            supervised_loss=compute_squared_error,
            groups=groups,
        )
        # The proportions sum to 1, so the coefficients can absorb the intercept.
        self.coef_ = (coefficients.reshape(-1, *y.shape[1:]) * scale + mean).T
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_words)
            Word counts.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units of y.
        """
        return np.asarray(self._infer_proportions(X) @ self.coef_.T)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # the checks' data are not counts
        return tags
