"""Parse sentences by translating them into brackets."""

import re
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import BOOLEAN, check_parameters
from skdigest._inputs import Ragged, read_weights, set_document_tags
from skdigest.preprocessing.vocabulary import fit_vocabulary, to_word_ids
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._decoding.metrics import compute_f1
from skdigest.sequence._decoding.trees import (
    WORD,
    WellFormedTreeConstraint,
    count_consecutive_opens,
    escape_brackets,
    format_tree,
    iterate_labeled_spans,
    linearize_tree,
)
from skdigest.sequence._input.readers import make_token_spec, offset_word_ids
from skdigest.sequence._input.rows import (
    check_lengths,
    list_sequences,
    stringify_tokens,
    tokenize_rows,
)
from skdigest.sequence._networks.embeddings import FIRST_WORD_ID
from skdigest.sequence._networks.translator import TranslatorNetwork
from skdigest.sequence._translation import (
    TRANSLATION_CONSTRAINTS,
    TargetVocabulary,
    TranslationModel,
    list_targets,
    resolve_hidden_size,
)

# The length of the result of ``_get_word_features``.
N_WORD_FEATURES = 4


class ConstituencyParser(BaseSequenceEstimator):
    """Parse each sentence into a tree of labelled phrases.

    A sentence is a list of words, or a string with spaces between all of them, and a
    tree is a string such as ``"(S (NP (NN Rain)) (VP (VBZ falls)))"``.
    The search admits only well-formed trees over exactly the given words. Penn Treebank
    labels lose their function tags, and traces are dropped.

    Parameters
    ----------
    hidden_size : "auto" or int, default="auto"
        The size of the encoder's and the decoder's states: 128, or 256 from 100,000
        target tokens.
    n_layers : int, default=1
        The encoder's bidirectional layers.
    attention : bool, default=True
        Without it, the decoder sees only the mean of the encoder's states.
    pointer : bool, default=True
        Give the decoder the state of the next word that is not in the tree. The paper
        leaves that to attention, which needs far more trees.
    beam_size : int, default=5
        1 is greedy search. It can be changed after ``fit``.
    dropout : float, default=0.2
        The fraction of hidden units that is zeroed in training.
    max_words : int or None, default=20000
        The most frequent words, suffixes and word shapes to keep.
    max_length : int, default=300
        A sentence of more words raises a ``ValueError``.
    tokenizer : callable, default=None
        Splits a string into words; by default at its spaces.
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
    vocabulary_ : Vocabulary
        The known tokens.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    Vinyals, Kaiser, Koo, Petrov, Sutskever and Hinton, "Grammar as a Foreign Language",
    NeurIPS 2015.

    Examples
    --------
    >>> from skdigest.sequence import ConstituencyParser, tree_words
    >>> trees = ["(S (NP (N rain)) (VP (V falls)))",
    ...          "(S (NP (D a) (N dog)) (VP (V barks)))"]
    >>> parser = ConstituencyParser(random_state=0).fit(map(tree_words, trees), trees)
    >>> parser.predict(["a dog falls"]).tolist()
    ['(S (NP (D a) (N dog)) (VP (V falls)))']
    """

    # Not a parameter here, as measurements are not supported.
    step_kind = "tokens"

    _network_class = TranslatorNetwork
    _constraints = TRANSLATION_CONSTRAINTS | {"pointer": BOOLEAN}

    def __init__(
        self,
        hidden_size: int | str = "auto",
        *,
        n_layers: int = 1,
        attention: bool = True,
        pointer: bool = True,
        beam_size: int = 5,
        dropout: float = 0.2,
        max_words: int | None = 20_000,
        max_length: int = 300,
        tokenizer: Any = None,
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
        self.pointer = pointer
        self.beam_size = beam_size
        self.dropout = dropout
        self.max_words = max_words
        self.max_length = max_length
        self.tokenizer = tokenizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from sentences and their trees.

        Parameters
        ----------
        X : list of str or of lists of str
            The sentences.
        y : list of str
            Their trees, in brackets.

        Returns
        -------
        self
            The fitted estimator.
        """
        sentences = self._read_sentences(X)
        trees = _read_trees(y, sentences)
        vocabulary, corpus = fit_vocabulary(
            _extract_features(sentences), max_words=self.max_words, lowercase=False
        )
        sources = _group_features_by_word(corpus)
        target_vocabulary, targets = TargetVocabulary.fit_encode(trees, max_words=None)
        is_word = [False] * FIRST_WORD_ID
        is_word += [symbol[0] == WORD for symbol in target_vocabulary.tokens]

        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            targets.lengths,
            hidden_size=resolve_hidden_size(self.hidden_size, targets),
            steps=make_token_spec(vocabulary),
            target_steps=target_vocabulary.step_spec,
            n_layers=self.n_layers,
            dropout=self.dropout,
            attention=bool(self.attention),
            advances_pointer=is_word if self.pointer else None,
        )
        model = TranslationModel(network, target_vocabulary)
        model.fit(trainer, sources, targets, self.max_iter)

        self.vocabulary_ = vocabulary
        self.target_tokens_ = target_vocabulary.tokens
        self.max_consecutive_opens_ = max(map(count_consecutive_opens, trees))
        self._store_state(trainer.to_state(network))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each sentence's tree; a bracket in a word becomes -LRB- or -RRB-.

        Parameters
        ----------
        X : list of str or of lists of str
            The sentences.

        Returns
        -------
        ndarray of str of shape (n_sentences,)
            The trees, in brackets.
        """
        check_is_fitted(self)
        sentences = self._read_sentences(X)
        trees = self._parse_sentences(sentences)
        return np.fromiter(map(format_tree, trees, sentences), object)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the F1 of the predicted trees' labelled phrases.

        Parameters
        ----------
        X : list of str or of lists of str
            The sentences.
        y : list of str
            Their true trees.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            From 0 to 1. The words' tags and the ROOT do not count.
        """
        check_is_fitted(self)
        sentences = self._read_sentences(X)
        references = list(map(iterate_labeled_spans, _read_trees(y, sentences)))
        predictions = list(map(iterate_labeled_spans, self._parse_sentences(sentences)))
        weights = read_weights(sample_weight, len(sentences))
        return compute_f1(predictions, references, weights)

    def _read_sentences(self, X: Any) -> list[list[str]]:
        """Return the words of each sentence, with escaped brackets."""
        tokenizer = self.tokenizer or str.split
        sentences = stringify_tokens(tokenize_rows(list_sequences(X), tokenizer))
        check_lengths([len(words) for words in sentences], self.max_length)
        for index, words in enumerate(sentences):
            if not words or " ".join(words).split() != words:
                raise ValueError(
                    f"Sentence {index} is empty, or has a word that is empty or "
                    f"contains whitespace; got {words!r:.60}."
                )
        return [[escape_brackets(word) for word in words] for words in sentences]

    def _parse_sentences(self, sentences: list[list[str]]) -> list[list[str]]:
        """Return the linearised tree of each sentence."""
        parameters = {"beam_size": self.beam_size}  # it can be changed after fit
        check_parameters(type(self).__name__, parameters, self._constraints)
        model = TranslationModel(self._network, TargetVocabulary(self.target_tokens_))
        corpus = to_word_ids(self.vocabulary_, _extract_features(sentences))
        sources = _group_features_by_word(corpus)
        make_constraint = partial(
            WellFormedTreeConstraint,
            symbols=self.target_tokens_,
            max_consecutive_opens=self.max_consecutive_opens_,
        )
        return model.translate(
            sources, make_constraint, self.beam_size, length_exponent=0
        )

    def __sklearn_tags__(self) -> Tags:
        tags = set_document_tags(super().__sklearn_tags__())
        tags.target_tags.required = True
        return tags


def tree_words(tree: str) -> list[str]:
    """Return the words of a bracketed tree, without the Penn Treebank's traces.

    Parameters
    ----------
    tree : str
        A tree such as ``"(S (NP (NN Rain)) (VP (VBZ falls)))"``.

    Returns
    -------
    list of str
        The words, in their order.

    Examples
    --------
    >>> tree_words("(S (NP-SBJ (-NONE- *)) (VP (VB Go) (ADVP (RB home))))")
    ['Go', 'home']
    """
    _, words = linearize_tree(tree)
    return words


def _read_trees(y: Any, sentences: list[list[str]]) -> list[list[str]]:
    """Return the linearised trees of ``y``; their words must equal ``sentences``."""
    trees = []
    for index, tree in enumerate(list_targets(y, len(sentences))):
        symbols, words = linearize_tree(tree)
        if words != sentences[index]:
            raise ValueError(
                f"Tree {index} is over the words {words!r:.80}, but its sentence has "
                f"{sentences[index]!r:.80}. skdigest.sequence.tree_words returns a "
                "tree's words."
            )
        trees.append(symbols)
    return trees


def _extract_features(sentences: list[list[str]]) -> list[list[str]]:
    """Return, for each sentence, the concatenated features of its words."""
    features = {word: _get_word_features(word) for word in set().union(*sentences)}
    return [
        [feature for word in words for feature in features[word]] for words in sentences
    ]


def _get_word_features(word: str) -> list[str]:
    """Return the word, and two suffixes and a shape that generalise to unseen ones."""
    character_classes = "".join(map(_get_character_class, word))
    shape = re.sub(r"(.)\1+", r"\1", character_classes)
    word = word.lower()
    return [word, f"ends {word[-3:]}", f"last {word[-2:]}", f"shape {shape}"]


def _get_character_class(character: str) -> str:
    if character.isupper():
        return "A"
    if character.isalpha():
        return "a"
    if character.isdigit():
        return "0"
    return character


def _group_features_by_word(corpus: Ragged) -> Ragged:
    """Return sequences whose values have shape (n_words, N_WORD_FEATURES)."""
    ids = offset_word_ids(corpus).values.reshape(-1, N_WORD_FEATURES)
    return Ragged(ids, corpus.starts // N_WORD_FEATURES)
