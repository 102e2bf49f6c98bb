"""Answer a question about a document."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import BOOLEAN, Options
from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._inputs import (
    Ragged,
    read_classes,
    read_vector,
    read_weights,
    set_document_tags,
)
from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor
from skdigest.preprocessing import Vocabulary
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._batching import PaddedSequences, apply_in_batches
from skdigest.sequence._classification import LabeledSequences, compute_cross_entropy
from skdigest.sequence._input.readers import TokenSequenceReader
from skdigest.sequence._input.rows import contains_text, list_sequences, to_cell_array
from skdigest.sequence._networks.embeddings import UNKNOWN_ID
from skdigest.sequence._networks.reader import ReaderNetwork


class AttentiveReader(ProbabilisticClassifierMixin, BaseSequenceEstimator):
    """Choose the answer to a question by attending to a document.

    Each row of X is a document and then a question, as strings or lists of tokens: a
    table of two columns, or a list of pairs. The answers are those seen in training.
    If each of them was a word of its own document, the answer is one of those that
    the document has, provided that it has any.

    Parameters
    ----------
    hidden_size : int, default=32
        The size of the word vectors, and of the state in each direction.
    attention : {"attentive", "impatient", "uniform"}, default="attentive"
        Attend to the document once, once per word of the question, or uniformly.
    shuffle_entities : bool, default=False
        Treat the answers as arbitrary markers, and permute them at random in each
        training row, so that they cannot be memorised. Each must be one word.
    dropout : float, default=0.1
        The fraction of hidden units that is zeroed in training.
    max_words : int or None, default=10000
        The most frequent tokens to keep. All others share one vector with unseen ones.
    max_length : int, default=10000
        A sequence of more steps raises a ``ValueError``.
    tokenizer : callable, default=None
        Splits a string into tokens; by default into words and punctuation marks.
        Strings are read in lower case, and lists of tokens in their own.
    learning_rate : float, default=0.008
        The optimiser's largest step size.
    batch_size : "auto" or int, default="auto"
        The sequences in a batch, on average; by default from 16 to 64.
    max_iter : int, default=100
        The maximum number of epochs.
    validation_fraction : float, default=0.1
        The fraction of the rows that is held out to decide when to stop.
    n_iter_no_change : int, default=12
        Stop after this many epochs without a decrease of the validation loss.
    shuffle : bool, default=True
        False holds out the last rows, for rows in time order.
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
    classes_ : ndarray
        The class labels, sorted.
    vocabulary_ : Vocabulary
        The known tokens.
    extractive_ : bool
        Whether an answer must occur in its document.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    Hermann et al., "Teaching Machines to Read and Comprehend", NeurIPS 2015.

    Examples
    --------
    >>> from skdigest import AttentiveReader
    >>> story = "Tea is hot. Ice is cold."
    >>> X = [(story, "How is tea?"), (story, "How is ice?")] * 20
    >>> reader = AttentiveReader(max_iter=10, random_state=0)
    >>> _ = reader.fit(X, ["hot", "cold"] * 20)
    >>> reader.predict([("Ice is cold.", "How is ice?")]).tolist()
    ['cold']
    """

    # Not a parameter here, as measurements are not supported.
    step_kind = "tokens"

    _network_class = ReaderNetwork
    _constraints = {
        "attention": Options("attentive", "impatient", "uniform"),
        "shuffle_entities": BOOLEAN,
    }

    def __init__(
        self,
        hidden_size: int = 32,
        *,
        attention: str = "attentive",
        shuffle_entities: bool = False,
        dropout: float = 0.1,
        max_words: int | None = 10_000,
        max_length: int = 10_000,
        tokenizer: Any = None,
        learning_rate: float = 8e-3,
        batch_size: int | str = "auto",
        max_iter: int = 100,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 12,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_size = hidden_size
        self.attention = attention
        self.shuffle_entities = shuffle_entities
        self.dropout = dropout
        self.max_words = max_words
        self.max_length = max_length
        self.tokenizer = tokenizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Train the reader.

        Parameters
        ----------
        X : table of two columns, or list of pairs
            Each document, and then its question.
        y : array-like of shape (n_samples,)
            The answers.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The story of each question. Entire stories are held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        document_rows, question_rows = _split_pairs(X)
        classes, labels = read_classes(read_vector(y, len(document_rows)))
        weights = read_weights(sample_weight, len(labels))

        is_text = contains_text(document_rows) or contains_text(question_rows)
        vocabulary = Vocabulary(max_words=self.max_words, lowercase=is_text)
        reader = TokenSequenceReader(vocabulary, self.tokenizer, self.max_length)
        document_tokens = reader.tokenize_rows(document_rows)
        question_tokens = reader.tokenize_rows(question_rows)
        vocabulary.fit(document_tokens + question_tokens)
        documents = reader.encode_tokens(document_tokens)
        questions = reader.encode_tokens(question_tokens)
        answer_ids = _encode_answers(classes, reader)
        if self.shuffle_entities:
            _check_answers_are_words(classes, answer_ids)
        is_extractive = _are_answers_in_documents(answer_ids[labels], documents)

        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            documents.lengths,
            hidden_size=self.hidden_size,
            steps=reader.step_spec,
            attention=self.attention,
            n_classes=len(classes),
            answer_ids=answer_ids.tolist() if is_extractive else None,
            dropout=self.dropout,
        )
        dataset = LabeledSequences([documents, questions], labels, weights)

        def make_batch(rows: np.ndarray) -> Batch:
            batch = dataset.make_batch(rows, network)
            if self.shuffle_entities and network.training:
                return _permute_entities(batch, answer_ids, network.n_ids, trainer.rng)
            return batch

        split = dataset.split_rows(
            self.validation_fraction, groups, self.shuffle, trainer.rng
        )
        trainer.train_with_early_stopping(
            network,
            compute_cross_entropy,
            make_batch,
            documents.lengths,
            split,
            max_epochs=self.max_iter,
            patience=self.n_iter_no_change,
            weight_decay=0.1,
            classes=range(len(classes)),
        )

        self.columns_ = _get_column_names(X)
        self.classes_ = classes
        self.vocabulary_ = vocabulary
        self.extractive_ = is_extractive
        self._store_state(trainer.to_state(network))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : table of two columns, or list of pairs
            Each document, and then its question.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        check_is_fitted(self)
        _, inputs = self._encode_pairs(X)
        network = self._network
        logits = apply_in_batches(lambda *pair: network(pair), network, inputs)
        return np.asarray(softmax(np.array(logits), axis=1))

    def attention_weights(self, X: Any) -> list[list[tuple[str, float]]]:
        """Return the tokens of each document, with their attention weights.

        For the impatient reader, that is after the question's last word.

        Parameters
        ----------
        X : table of two columns, or list of pairs
            Each document, and then its question.

        Returns
        -------
        list of list of (str, float)
            For each row, the document's tokens with weights that sum to 1.
        """
        check_is_fitted(self)
        document_tokens, inputs = self._encode_pairs(X)
        network = self._network

        def compute_weights(*pair: PaddedSequences) -> Tensor:
            return network.attend_to_document(*pair).weights

        padded_weights = apply_in_batches(compute_weights, network, inputs)
        return [
            list(zip(tokens, weights.tolist(), strict=False))
            for tokens, weights in zip(document_tokens, padded_weights, strict=True)
        ]

    def _encode_pairs(self, X: Any) -> tuple[list[list[str]], list[Ragged]]:
        """Return the documents' tokens, and the ids of documents and of questions."""
        column_names = _get_column_names(X)
        if column_names and self.columns_ not in (None, column_names):
            raise ValueError(
                f"X must have the columns {self.columns_} in the same order as in fit; "
                f"got {column_names}."
            )
        reader = TokenSequenceReader(self.vocabulary_, self.tokenizer, self.max_length)
        document_rows, question_rows = _split_pairs(X)
        document_tokens = reader.tokenize_rows(document_rows)
        documents = reader.encode_tokens(document_tokens)
        return document_tokens, [documents, reader.encode_rows(question_rows)]

    def __sklearn_tags__(self) -> Tags:
        return set_document_tags(super().__sklearn_tags__())


def _get_column_names(X: Any) -> list[str] | None:
    return list(map(str, X.columns)) if hasattr(X, "columns") else None


def _split_pairs(X: Any) -> tuple[list[Any], list[Any]]:
    """Return the documents and the questions of ``X``."""
    pairs = list_sequences(to_cell_array(X).tolist() if hasattr(X, "shape") else X)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise ValueError("Each row of X must be a pair: a document and a question.")
    documents, questions = zip(*pairs, strict=True)
    return list_sequences(documents), list_sequences(questions)


def _encode_answers(classes: np.ndarray, reader: TokenSequenceReader) -> np.ndarray:
    """Return each class's token id; ``UNKNOWN_ID`` unless it is one unique word."""
    rows = [label if isinstance(label, str) else [label] for label in classes.tolist()]
    single_tokens = [
        tokens if len(tokens) == 1 else [""] for tokens in reader.tokenize_rows(rows)
    ]
    ids = reader.encode_tokens(single_tokens).values
    is_duplicate = np.bincount(ids)[ids] > 1
    return np.where(is_duplicate, UNKNOWN_ID, ids)


def _check_answers_are_words(classes: np.ndarray, answer_ids: np.ndarray) -> None:
    invalid_classes = classes[answer_ids == UNKNOWN_ID].tolist()
    if invalid_classes:
        raise ValueError(
            "shuffle_entities=True requires each answer to be one word of the "
            f"vocabulary, and {invalid_classes[0]!r} is not."
        )


def _are_answers_in_documents(row_answer_ids: np.ndarray, documents: Ragged) -> bool:
    """Return whether each row's answer is a vocabulary word of its document."""
    if (row_answer_ids <= UNKNOWN_ID).any():
        return False
    match_mask = documents.values == row_answer_ids.repeat(documents.lengths)
    return bool(documents.filter_values(match_mask).lengths.all())


def _permute_entities(
    batch: Batch, answer_ids: np.ndarray, n_ids: int, rng: np.random.Generator
) -> Batch:
    """Apply a random permutation of the classes to each row's tokens and label."""
    pair, labels, weights = batch
    n_rows = len(labels)
    permutations = rng.random((n_rows, len(answer_ids))).argsort(axis=1)
    new_ids = np.tile(np.arange(n_ids), (n_rows, 1))
    new_ids[:, answer_ids] = answer_ids[permutations]
    id_map = as_tensor(new_ids, labels.device)
    new_pair = [
        replace(padded, values=id_map.gather(1, padded.values)) for padded in pair
    ]
    new_labels = as_tensor(permutations, labels.device).gather(1, labels[:, None])
    return new_pair, new_labels[:, 0], weights
