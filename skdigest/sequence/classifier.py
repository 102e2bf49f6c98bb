"""Classify texts, event logs and series with a recurrent network."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import AUTO, NONE, IntegerRange, Options, resolve_auto
from skdigest._estimators.classifiers import SemiSupervisedMixin
from skdigest._inputs import (
    Ragged,
    compute_training_weights,
    read_vector,
    read_weights,
    set_document_tags,
)
from skdigest._training.batches import Batch
from skdigest.nn.sequences import CELLS, mask_real_steps
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._batching import apply_in_batches, pad_sequences
from skdigest.sequence._classification import LabeledSequences, compute_cross_entropy
from skdigest.sequence._input.readers import fit_reader, restore_reader
from skdigest.sequence._input.rows import list_sequences
from skdigest.sequence._networks.classifier import (
    NextStepObjective,
    RecurrentClassifierNetwork,
)
from skdigest.sequence._trainer import SequenceTrainer, resolve_n_epochs

# A time budget: the sequence steps that pretrain_iter="auto" processes.
PRETRAINING_STEP_BUDGET = 3e6
# Factors of the learning rate; a high rate in fine-tuning would undo the pretraining.
# Selected on another split of the "Sequences" benchmark's AG News articles.
PRETRAINING_RATE_FACTOR = 2
FINE_TUNING_RATE_FACTOR = 1 / 3


class SequenceClassifier(SemiSupervisedMixin, BaseSequenceEstimator):
    """A recurrent classifier, which can first learn from unlabelled sequences.

    A sequence is a string, a list of tokens (strings or integers), or measurements:
    numbers of shape (steps,), or an array or data frame of shape (steps, variables).
    Lengths may differ. Measurements are scaled for you and may be missing.

    Parameters
    ----------
    hidden_size : "auto" or int, default="auto"
        The size of the state, by default 128; or of each of a relational memory's four
        slots, by default 32.
    cell : {"lstm", "gru", "relational"}, default="lstm"
        The recurrent cell; ``"relational"`` is a relational memory.
    pretrain : {"language_model", "autoencoder"} or None, default=None
        First learn to predict each next step, or to repeat each sequence. This also
        uses the rows whose label is -1 or missing.
    pretrain_iter : "auto" or int, default="auto"
        Its epochs: by default enough for 3 million steps, from 3 to 40.
    dropout : float, default=0.3
        The fraction of hidden units that is zeroed in training, which also hides half
        this fraction of the tokens.
    max_words : int or None, default=10000
        The most frequent tokens to keep. All others share one vector with unseen ones.
    max_length : int, default=10000
        A sequence of more steps raises a ``ValueError``.
    tokenizer : callable, default=None
        Splits a string into tokens; by default into words and punctuation marks.
        Strings are read in lower case, and lists of tokens in their own.
    step_kind : {"auto", "tokens", "measurements"}, default="auto"
        What a list of numbers holds. By default fractions are measurements, and so are
        autocorrelated integers; others are tokens. The dtype does not matter, and an
        ambiguous case raises a ``ValueError``.
    learning_rate : float, default=0.003
        Pretraining peaks at twice this rate, and is followed by a third of it.
    batch_size : "auto" or int, default="auto"
        The sequences in a batch, on average; by default from 16 to 64.
    max_iter : int, default=100
        The maximum number of supervised epochs.
    validation_fraction : float, default=0.1
        The fraction of the rows that is held out to decide when to stop.
    n_iter_no_change : int, default=6
        Stop after this many epochs without a decrease of the validation loss.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows. ``"balanced"`` gives all classes the same
        total.
    shuffle : bool, default=True
        False holds out the last rows, for rows in time order.
    callbacks : list of skorch callbacks, default=None
        They are also called during pretraining.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the fit is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    classes_ : ndarray
        The class labels, sorted.
    vocabulary_ : Vocabulary or None
        The known tokens.
    encoder_ : TableEncoder or None
        The scaling of measurements.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch, those of pretraining first.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    Dai and Le, "Semi-supervised Sequence Learning", NeurIPS 2015. Santoro et al.,
    "Relational Recurrent Neural Networks", NeurIPS 2018.

    Examples
    --------
    >>> from skdigest import SequenceClassifier
    >>> X = [["open", "pay", "close"], ["pay", "open", "close"]] * 20
    >>> model = SequenceClassifier(random_state=0).fit(X, ["usual", "odd"] * 20)
    >>> model.predict([["pay", "open"]]).tolist()
    ['odd']
    """

    _network_class = RecurrentClassifierNetwork
    _constraints = {
        "cell": Options(*CELLS),
        "hidden_size": IntegerRange(1) | AUTO,
        "pretrain": Options("language_model", "autoencoder") | NONE,
        "pretrain_iter": IntegerRange(1) | AUTO,
    }

    def __init__(
        self,
        hidden_size: int | str = "auto",
        *,
        cell: str = "lstm",
        pretrain: str | None = None,
        pretrain_iter: int | str = "auto",
        dropout: float = 0.3,
        max_words: int | None = 10_000,
        max_length: int = 10_000,
        tokenizer: Any = None,
        step_kind: str = "auto",
        learning_rate: float = 3e-3,
        batch_size: int | str = "auto",
        max_iter: int = 100,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 6,
        class_weight: Any = None,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_size = hidden_size
        self.cell = cell
        self.pretrain = pretrain
        self.pretrain_iter = pretrain_iter
        self.dropout = dropout
        self.max_words = max_words
        self.max_length = max_length
        self.tokenizer = tokenizer
        self.step_kind = step_kind
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : list of sequences
            Strings, lists of tokens, or measurements, without padding.
        y : array-like of shape (n_samples,)
            The labels, with -1, None or NaN for an unlabelled sequence.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row, such as a customer. Entire entities are held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows = list_sequences(X)
        labels = self._read_labels(read_vector(y, len(rows)))
        sample_weight = read_weights(sample_weight, len(rows))
        labeled_mask = labels >= 0
        weights = np.zeros(len(rows))
        weights[labeled_mask] = compute_training_weights(
            self.class_weight,
            self.classes_,
            labels[labeled_mask],
            sample_weight[labeled_mask],
        )

        # A word that occurs only outside the training rows would keep a random vector.
        train_mask = sample_weight > 0 if self.pretrain else weights > 0
        reader, sequences = fit_reader(
            rows,
            step_kind=self.step_kind,
            tokenizer=self.tokenizer,
            max_words=self.max_words,
            max_length=self.max_length,
            train_mask=train_mask,
        )
        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            sequences.lengths[train_mask],
            hidden_size=self._resolve_hidden_size(),
            steps=reader.step_spec,
            cell=self.cell,
            n_classes=len(self.classes_),
            dropout=self.dropout,
        )
        if self.pretrain:
            train_rows = np.flatnonzero(train_mask)
            self._pretrain_network(trainer, network, sequences, train_rows)

        dataset = LabeledSequences([sequences], labels, weights)
        split = dataset.split_rows(
            self.validation_fraction, groups, self.shuffle, trainer.rng
        )
        trainer.train_with_early_stopping(
            network,
            compute_cross_entropy,
            partial(dataset.make_batch, network=network),
            sequences.lengths,
            split,
            max_epochs=self.max_iter,
            patience=self.n_iter_no_change,
            weight_decay=0.01,
            learning_rate_factor=FINE_TUNING_RATE_FACTOR if self.pretrain else 1,
            classes=range(len(self.classes_)),
        )
        self._store_state(reader.to_state() | trainer.to_state(network))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        check_is_fitted(self)
        reader = restore_reader(vars(self), self.tokenizer, self.max_length)
        sequences = reader.encode_rows(list_sequences(X))
        network = self._network
        logits = np.array(apply_in_batches(network, network, [sequences]))
        return np.asarray(softmax(logits, axis=1))

    def _resolve_hidden_size(self) -> Any:
        is_relational = self.cell == "relational"
        hidden_size = resolve_auto(self.hidden_size, 32 if is_relational else 128)
        if is_relational and hidden_size % 4:
            raise ValueError(
                "hidden_size must be a multiple of 4 if cell='relational'; got "
                f"{hidden_size}."
            )
        return hidden_size

    def _pretrain_network(
        self,
        trainer: SequenceTrainer,
        network: RecurrentClassifierNetwork,
        sequences: Ragged,
        rows: np.ndarray,
    ) -> None:
        """Train next-step prediction, which on duplicated sequences is autoencoding."""
        is_autoencoder = self.pretrain == "autoencoder"
        inputs = _duplicate_sequences(sequences) if is_autoencoder else sequences

        def make_batch(batch_rows: np.ndarray) -> Batch:
            batch = pad_sequences(inputs, batch_rows, network)
            loss_mask = batch.mask
            if is_autoencoder:  # only the steps of the duplicate have a loss
                prefix_lengths = (batch.lengths + 1) // 2
                loss_mask = loss_mask & ~mask_real_steps(
                    prefix_lengths, loss_mask.shape[1]
                )
            return batch, loss_mask

        n_steps = sequences.lengths[rows].sum()
        n_epochs = resolve_n_epochs(
            self.pretrain_iter, n_steps, PRETRAINING_STEP_BUDGET
        )
        trainer.train_one_cycle(
            NextStepObjective(network),
            make_batch,
            inputs.lengths,
            rows,
            n_epochs=n_epochs,
            weight_decay=0.1,
            learning_rate_factor=PRETRAINING_RATE_FACTOR,
        )

    def __sklearn_tags__(self) -> Tags:
        return set_document_tags(super().__sklearn_tags__())


def _duplicate_sequences(sequences: Ragged) -> Ragged:
    """Return each sequence followed by a step of zeros and by itself."""
    boundary = np.zeros((1, *sequences.values.shape[1:]), sequences.values.dtype)
    parts = []
    for steps in np.split(sequences.values, sequences.starts[1:-1]):
        parts += [steps, boundary, steps]
    return Ragged.from_lengths(np.concatenate(parts), 2 * sequences.lengths + 1)
