"""Map sequences to sequences of tokens."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import check_parameters
from skdigest._inputs import Ragged, read_weights, set_document_tags
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._decoding.beam_search import MaxLengthConstraint
from skdigest.sequence._decoding.metrics import compute_bleu
from skdigest.sequence._input.readers import (
    TokenSequenceReader,
    fit_reader,
    restore_reader,
)
from skdigest.sequence._input.rows import (
    JOINER,
    check_lengths,
    contains_text,
    list_sequences,
    stringify_tokens,
    tokenize_rows,
)
from skdigest.sequence._networks.embeddings import UNKNOWN_ID
from skdigest.sequence._networks.translator import TranslatorNetwork
from skdigest.sequence._translation import (
    TRANSLATION_CONSTRAINTS,
    TargetVocabulary,
    TranslationModel,
    list_targets,
    resolve_hidden_size,
)


class UnknownTokenWarning(UserWarning):
    """An input has tokens that are unseen in training, or beyond ``max_words``."""


class Seq2Seq(BaseSequenceEstimator):
    """An attentional encoder-decoder with beam search.

    X is as for :class:`SequenceClassifier`. ``y`` holds strings or lists of
    tokens, and predictions come in the same form, from the tokens of training only.

    Parameters
    ----------
    hidden_size : "auto" or int, default="auto"
        The size of the encoder's and the decoder's states: 128, or 256 from 100,000
        target tokens.
    n_layers : int, default=1
        The encoder's bidirectional layers.
    attention : bool, default=True
        Without it, the decoder sees only the mean of the encoder's states.
    beam_size : int, default=5
        1 is greedy search. It can be changed after ``fit``.
    dropout : float, default=0.2
        The fraction of hidden units that is zeroed in training.
    max_words : int or None, default=8000
        The most frequent tokens to keep on each side. Time grows with it.
    max_length : int, default=500
        A sequence of more steps raises a ``ValueError``.
    tokenizer : callable, default=None
        Splits the strings of X and y; by default into words and punctuation marks.
        Predictions are spaced as y was, unless the tokenizer loses that.
    step_kind : {"auto", "tokens", "measurements"}, default="auto"
        As for :class:`SequenceClassifier`.
    learning_rate : float, default=0.005
        The optimiser's step size at the peak of its one cycle.
    batch_size : "auto" or int, default="auto"
        The sequences in a batch, on average; by default from 16 to 64.
    max_iter : "auto" or int, default="auto"
        The epochs: by default enough for 2.5 million target tokens, from 3 to 40.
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
    vocabulary_ : Vocabulary or None
        The known tokens.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    Luong, Pham and Manning, "Effective Approaches to Attention-based Neural Machine
    Translation", EMNLP 2015.

    Examples
    --------
    >>> from skdigest import Seq2Seq
    >>> X, y = ["one cat", "two cats", "one dog"], ["un chat", "deux chats", "un chien"]
    >>> Seq2Seq(random_state=0).fit(X, y).predict(["Two cats"]).tolist()
    ['deux chats']
    """

    _network_class = TranslatorNetwork
    _constraints = TRANSLATION_CONSTRAINTS

    def __init__(
        self,
        hidden_size: int | str = "auto",
        *,
        n_layers: int = 1,
        attention: bool = True,
        beam_size: int = 5,
        dropout: float = 0.2,
        max_words: int | None = 8000,
        max_length: int = 500,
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
        self.hidden_size = hidden_size
        self.n_layers = n_layers
        self.attention = attention
        self.beam_size = beam_size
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
    def fit(self, X: Any, y: Any) -> Self:
        """Learn to map each sequence of X to that of ``y``.

        Parameters
        ----------
        X : list of sequences
            The inputs: strings, lists of tokens, or measurements.
        y : list of str or of lists of tokens
            The output for each.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows = list_sequences(X)
        target_rows = list_targets(y, len(rows))
        token_lists = tokenize_rows(target_rows, self.tokenizer, JOINER)
        check_lengths([len(tokens) for tokens in token_lists], self.max_length, "y")
        if not any(token_lists):
            raise ValueError("Every sequence of y is empty.")
        reader, sources = fit_reader(
            rows,
            step_kind=self.step_kind,
            tokenizer=self.tokenizer,
            max_words=self.max_words,
            max_length=self.max_length,
        )
        target_vocabulary, targets = TargetVocabulary.fit_encode(
            token_lists, self.max_words
        )

        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            targets.lengths,
            hidden_size=resolve_hidden_size(self.hidden_size, targets),
            steps=reader.step_spec,
            target_steps=target_vocabulary.step_spec,
            n_layers=self.n_layers,
            dropout=self.dropout,
            attention=bool(self.attention),
        )
        model = TranslationModel(network, target_vocabulary)
        model.fit(trainer, sources, targets, self.max_iter)

        self.target_tokens_ = target_vocabulary.tokens
        self.max_target_length_ = int(targets.lengths.max()) - 1  # without the boundary
        self.separator_ = self._infer_separator(target_rows, token_lists)
        self._store_state(reader.to_state() | trainer.to_state(network))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable output for each sequence.

        An output has at most twice the tokens of its input, or as many as the longest
        target of training. A token of X that the model does not know gives an
        ``UnknownTokenWarning``, as its part of the output is unreliable.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.

        Returns
        -------
        ndarray of shape (n_sequences,)
            Strings or lists of tokens, as y was in ``fit``.
        """
        check_is_fitted(self)
        rows = list_sequences(X)
        reader = restore_reader(vars(self), self.tokenizer, self.max_length)
        sources = reader.encode_rows(rows)
        if isinstance(reader, TokenSequenceReader) and UNKNOWN_ID in sources.values:
            _warn_about_unknown_tokens(reader.tokenize_rows(rows), sources)
        outputs = self._translate_sources(sources)
        if self.separator_ is None:
            return np.fromiter(outputs, object)
        texts = (_join_tokens(tokens, self.separator_) for tokens in outputs)
        return np.fromiter(texts, object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the corpus BLEU of the predictions, over their tokens.

        Parameters
        ----------
        X : list of sequences
            Inputs of the same kind as in ``fit``.
        y : list of str or of lists of tokens
            The true outputs.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            From 0 to 1. Higher is better.
        """
        check_is_fitted(self)
        reader = restore_reader(vars(self), self.tokenizer, self.max_length)
        outputs = self._translate_sources(reader.encode_rows(list_sequences(X)))
        predictions = [
            [token.lstrip(JOINER) for token in tokens]
            for tokens in stringify_tokens(outputs)
        ]
        target_rows = list_targets(y, len(outputs))
        references = stringify_tokens(tokenize_rows(target_rows, self.tokenizer))
        weights = read_weights(sample_weight, len(outputs))
        return compute_bleu(predictions, references, weights)

    def _infer_separator(
        self, target_rows: list[Any], token_lists: list[list[Any]]
    ) -> str | None:
        """Return the string that joins output tokens; None if ``y`` is not text."""
        if not contains_text(target_rows):
            return None
        if self.tokenizer is None:
            return " "
        concatenated = ["".join(map(str, tokens)) for tokens in token_lists]
        return "" if concatenated == target_rows else " "

    def _translate_sources(self, sources: Ragged) -> list[list[Any]]:
        """Return the output tokens of each source."""
        parameters = {"beam_size": self.beam_size}  # it can be changed after fit
        check_parameters(type(self).__name__, parameters, self._constraints)
        model = TranslationModel(self._network, TargetVocabulary(self.target_tokens_))

        def make_constraint(source_lengths: np.ndarray) -> MaxLengthConstraint:
            max_lengths = np.maximum(2 * source_lengths, self.max_target_length_)
            return MaxLengthConstraint(max_lengths, model.vocabulary.n_ids)

        return model.translate(
            sources, make_constraint, self.beam_size, length_exponent=1
        )

    def __sklearn_tags__(self) -> Tags:
        tags = set_document_tags(super().__sklearn_tags__())
        tags.target_tags.required = True
        return tags


def _join_tokens(tokens: list[Any], separator: str) -> str:
    text = separator.join(map(str, tokens))
    return text.replace(f" {JOINER}", "").lstrip(JOINER)


def _warn_about_unknown_tokens(token_lists: list[list[str]], sources: Ragged) -> None:
    indices = np.flatnonzero(sources.values == UNKNOWN_ID)
    rows = np.unique(sources.starts.searchsorted(indices, side="right") - 1)
    flat_tokens = [token for tokens in token_lists for token in tokens]
    unknown_tokens = list(dict.fromkeys(flat_tokens[index] for index in indices))
    warnings.warn(
        f"{len(rows)} of {len(sources)} sequences of X, such as rows "
        f"{rows[:5].tolist()}, have tokens that are not in vocabulary_, such as "
        f"{unknown_tokens[:5]}. The output for those tokens is unreliable.",
        UnknownTokenWarning,
        stacklevel=3,
    )
