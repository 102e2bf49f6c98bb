"""Turn sequences into vectors, with the encoder of an encoder-decoder."""

import copy
from collections.abc import Sized
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.arrays import normalize_rows
from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import AUTO, NONE, Constraint, IntegerRange, Options
from skdigest._inputs import Ragged, set_document_tags
from skdigest.nn.sequences import POOLINGS
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._input.readers import fit_reader, restore_reader
from skdigest.sequence._input.rows import list_sequences
from skdigest.sequence._migrations import migrate_sequence_encoder
from skdigest.sequence._networks.translator import SourceEncoder
from skdigest.sequence._vectorization import (
    SequenceVectorizer,
    make_context_pairs,
    train_source_encoder,
)
from skdigest.sequence.seq2seq import Seq2Seq

# A memory bound: ``score`` compares all pairs of rows.
MAX_SCORED_ROWS = 2000


class SequenceEncoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseSequenceEstimator
):
    """Encode each sequence, or each of its steps, as a vector.

    With a ``translator``, the vectors are CoVe: its word vectors joined with its
    encoder's states. Without, ``fit`` trains an encoder from whose mean state a decoder
    can reconstruct the sequence or, as in Speech2Vec, its neighbours. X is as for
    :class:`SequenceClassifier`.

    Parameters
    ----------
    translator : fitted Seq2Seq, default=None
        Cloning keeps it fitted. Of the other parameters, only ``pooling``,
        ``max_length`` and ``device`` then matter.
    window : int, default=0
        0 reconstructs each sequence. Otherwise the rows of X are in order, such as
        spoken words, and each learns to predict those up to this many rows away.
    pooling : {"mean", "max", "last"}, default="mean"
        How the steps' vectors become one; "last" keeps the encoder's final states only.
    hidden_size : int, default=64
        The size of a state, rounded up to even. A token's vector also holds its own
        embedding, of up to 128 numbers. Without a translator it holds that once more,
        weighted by its position, so that the mean depends on the tokens' order.
    dropout : float, default=0.1
        The fraction of hidden units that is zeroed in training.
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
    learning_rate : float, default=0.005
        The optimiser's largest step size.
    batch_size : "auto" or int, default="auto"
        The sequences in a batch, on average; by default from 16 to 64.
    max_iter : "auto" or int, default="auto"
        The epochs: by default enough for a million steps, from 3 to 40. 0 leaves the
        encoder random, which serves as a baseline.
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
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    McCann, Bradbury, Xiong and Socher, "Learned in Translation: Contextualized Word
    Vectors", NeurIPS 2017. Chung and Glass, "Speech2Vec", Interspeech 2018.

    Examples
    --------
    >>> import numpy as np
    >>> from skdigest import SequenceEncoder
    >>> X = [np.sin(np.arange(length) / 3) for length in (20, 31, 45)]
    >>> encoder = SequenceEncoder(hidden_size=16, random_state=0).fit(X)
    >>> encoder.transform(X).shape, encoder.transform_steps(X)[1].shape
    ((3, 16), (31, 16))
    """

    _network_class = SourceEncoder
    _constraints = {
        "translator": Constraint(
            "a fitted Seq2Seq",
            lambda value: isinstance(getattr(value, "estimator", value), Seq2Seq),
        )
        | NONE,
        "window": IntegerRange(0),
        "pooling": Options(*POOLINGS),
        "max_iter": IntegerRange(0) | AUTO,
    }

    def __init__(
        self,
        translator: Any = None,
        *,
        window: int = 0,
        pooling: str = "mean",
        hidden_size: int = 64,
        dropout: float = 0.1,
        max_words: int | None = 10_000,
        max_length: int = 10_000,
        tokenizer: Any = None,
        step_kind: str = "auto",
        learning_rate: float = 5e-3,
        batch_size: int | str = "auto",
        max_iter: int | str = "auto",
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.translator = translator
        self.window = window
        self.pooling = pooling
        self.hidden_size = hidden_size
        self.dropout = dropout
        self.max_words = max_words
        self.max_length = max_length
        self.tokenizer = tokenizer
        self.step_kind = step_kind
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None, utterances: Any = None) -> Self:
        """Train the encoder, or take the translator's.

        Parameters
        ----------
        X : list of sequences
            Strings, lists of tokens, or measurements, without padding.
        y : None, default=None
            Ignored.
        utterances : array-like of shape (n_sequences,), default=None
            An id for each row. With ``window``, only rows of one id are neighbours.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.translator is not None:
            self._store_state(_copy_translator_state(self.translator))
            return self

        reader, sequences = fit_reader(
            list_sequences(X),
            step_kind=self.step_kind,
            tokenizer=self.tokenizer,
            max_words=self.max_words,
            max_length=self.max_length,
        )
        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            sequences.lengths,
            hidden_size=self.hidden_size,
            steps=reader.step_spec,
            n_layers=1,
            dropout=self.dropout,
        )
        if self.max_iter:
            pairs = make_context_pairs(len(sequences), self.window, utterances)
            train_source_encoder(
                trainer, network, self.architecture_, sequences, pairs, self.max_iter
            )
        self.has_position_features_ = reader.step_spec["kind"] == "tokens"
        self._store_state(reader.to_state() | trainer.to_state(network))
        return self

    def fit_transform(
        self, X: Any, y: Any = None, utterances: Any = None
    ) -> np.ndarray:
        """Fit, and return the vectors of the same sequences.

        Parameters
        ----------
        X : list of sequences
            Strings, lists of tokens, or measurements, without padding.
        y : None, default=None
            Ignored.
        utterances : array-like of shape (n_sequences,), default=None
            An id for each row. With ``window``, only rows of one id are neighbours.

        Returns
        -------
        ndarray of shape (n_sequences, n_dimensions)
            The result of ``transform(X)``.
        """
        # An iterator can be read only once; anything else keeps its index.
        rows = list_sequences(X)
        self.fit(rows, y, utterances)
        return self.transform(X if isinstance(X, Sized) else rows)

    def transform(self, X: Any) -> np.ndarray:
        """Return a vector for each sequence.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.

        Returns
        -------
        ndarray of shape (n_sequences, n_dimensions)
            Zeros for an empty sequence.
        """
        sequences = self._encode_sequences(X)
        return self._vectorizer.transform_sequences(sequences)

    def transform_steps(self, X: Any) -> list[np.ndarray]:
        """Return a vector for each step of each sequence.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.

        Returns
        -------
        list of ndarray of shape (n_steps, n_dimensions)
            An array for each sequence.
        """
        sequences = self._encode_sequences(X)
        return self._vectorizer.transform_steps(sequences)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Measure whether the two halves of a sequence get similar vectors.

        Up to 2,000 sequences are split in half. To tune for a task, score a
        pipeline instead.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.
        y : None, default=None
            Ignored.
        sample_weight : None, default=None
            Ignored.

        Returns
        -------
        float
            The probability that a first half is nearer, by cosine, to its own second
            half than to another sequence's. 0.5 is chance.
        """
        sequences = self._encode_sequences(X)
        starts = sequences.starts[: MAX_SCORED_ROWS + 1]
        midpoints = (starts[:-1] + starts[1:]) // 2
        halves = Ragged(sequences.values, np.sort(np.concatenate([starts, midpoints])))
        vectors = self._vectorizer.transform_sequences(halves)
        vectors = normalize_rows(vectors - vectors.mean(axis=0))
        # Rounding makes equal vectors tie.
        cosines = (vectors[::2] @ vectors[1::2].T).round(9)
        comparisons = np.sign(cosines.diagonal()[:, None] - cosines)
        n_pairs = max(comparisons.size - len(comparisons), 1)
        return float(0.5 + 0.5 * comparisons.sum() / n_pairs)

    def _encode_sequences(self, X: Any) -> Ragged:
        check_is_fitted(self)
        tokenizer = self.tokenizer
        if self.translator is not None:
            tokenizer = self.translator.tokenizer
        reader = restore_reader(vars(self), tokenizer, self.max_length)
        return reader.encode_rows(list_sequences(X))

    @property
    def _vectorizer(self) -> SequenceVectorizer:
        return SequenceVectorizer(
            self._network, self.pooling, self.has_position_features_
        )

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return int(self._vectorizer.n_features_out)

    def _migrate(self, version: int) -> None:
        migrate_sequence_encoder(self.__dict__, version)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(translator=self.translator)

    def __sklearn_tags__(self) -> Tags:
        return set_document_tags(super().__sklearn_tags__())


def _copy_translator_state(translator: Any) -> dict[str, Any]:
    """Return an encoder's fitted attributes from a fitted, or frozen, ``Seq2Seq``."""
    check_is_fitted(
        getattr(translator, "estimator", translator),
        msg="translator must be fitted. In a grid, wrap it in FrozenEstimator.",
    )
    state = {
        name: copy.deepcopy(getattr(translator, name))
        for name in ("vocabulary_", "encoder_", "columns_", "device_")
    }
    state["architecture_"] = {
        name: translator.architecture_[name]
        for name in ("steps", "hidden_size", "n_layers", "dropout")
    }
    state["weights_"] = {
        name.removeprefix("source."): array.copy()
        for name, array in translator.weights_.items()
        if name.startswith("source.")
    }
    return state | {"history_": [], "n_iter_": 0, "has_position_features_": False}
